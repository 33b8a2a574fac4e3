"""Minimising a function of numbers, arrays, or containers of them."""

import math
import numbers
import os
from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np
from scipy.optimize import OptimizeResult

from ..errors import DataError, listing, warn
from ..runtime.memory import check_memory, within_memory
from ..runtime.progress import Progress
from ..transforms.trees import flatten, ravel
from ..transforms.trials import held_warnings
from .checkpoint import Checkpoint, digest
from .descent import adam, gradient_descent
from .objective import STOPPED, Objective, limits
from .options import checked_options
from .param import holds_options
from .resuming import MOST_RETRACED, RetracedSearch, SavedDescent
from .scipy_methods import nelder_mead, quasi_newton

_METHODS = {name.lower(): name for name in ("L-BFGS-B", "BFGS", "GD", "Adam", "Nelder-Mead")}
_DESCENTS = {"GD": gradient_descent, "Adam": adam}
_MATRICES = 6  # Square ones that SciPy holds at once, in BFGS or Nelder-Mead.


@within_memory
def minimize(
    f: Callable[..., Any],
    x0: Any,
    args: Any = (),
    method: str = "L-BFGS-B",
    *,
    bounds: Any = None,
    lower: Any = None,
    upper: Any = None,
    tol: float | None = None,
    options: Mapping[str, Any] | None = None,
    steps: int | None = None,
    learning_rate: float | None = None,
    callback: Callable[..., Any] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | Literal["auto"] = "auto",
) -> OptimizeResult:
    """Minimise `f(x, *args)`, with exact gradients.

    A trial point where a solve fails, or where `f` is not finite, is rejected.

    Args:
        f: Returns one number. It runs at every point, unless it is wrapped in `rd.jit`.
        x0: The start: a number, an array, or a tuple, list or dict of them.
        args: Further arguments of `f`, which are not varied.
        method: "L-BFGS-B", "BFGS", "GD", "Adam" or "Nelder-Mead".
        bounds: As in SciPy: a `Bounds`, or a (lower, upper) pair for each value.
        lower: In place of `bounds`: a number, or bounds with the structure of `x0`.
        upper: Likewise.
        tol: As in SciPy: each of the method's tolerances that `options` does not set.
        options: As in SciPy, such as `maxiter` and `gtol`. GD and Adam take those two, and `disp`.
        steps: How many steps GD and Adam take (1,000), or the most that the others may.
        learning_rate: For GD and Adam (0.001).
        callback: Called after each step with `x` or, if its argument is named
            `intermediate_result`, with `x`, `fun` and `nit`. It may raise StopIteration.
        checkpoint: A file that is rewritten after each step. If it exists, the run carries on
            from it, to the result that an unbroken run gives.
        progress: Whether to show progress on standard error; "auto" does so for long work.

    Returns:
        SciPy's `OptimizeResult`. `x` and `jac` have the structure of `x0`, and `history` holds
        the value at the start and after each step.
    """
    name = _METHODS.get(str(method).lower())
    if name is None:
        raise DataError(f"There is no method {method!r}. Choose from {listing(_METHODS.values())}.")
    if holds_options(flatten(x0)[0]):
        raise DataError("A Param is for rd.fit. Give x0 plain numbers, with `lower` and `upper`.")
    x, unravel = ravel(x0)
    if not len(x) or not np.isfinite(x).all():
        raise DataError(f"x0 must hold at least one number, and only finite ones, not {x0!r:.60}.")
    box = limits(unravel(x), x, bounds, lower, upper)
    if name == "BFGS" and np.isfinite(box).any():
        raise DataError("BFGS takes no bounds. Use method='L-BFGS-B'.")
    if learning_rate is not None and name not in _DESCENTS:
        raise DataError(f"{name} chooses its own steps. `learning_rate` is for 'GD' and 'Adam'.")
    rate = 1e-3 if learning_rate is None else learning_rate
    if not (isinstance(rate, numbers.Real) and 0 < float(rate) < math.inf):
        raise DataError(f"`learning_rate` must be a positive number, not {rate!r}.")
    options = checked_options(name, tol, options, len(x))
    display_end, return_all = options.pop("disp", False), options.pop("return_all", False)
    if steps is None:
        steps = options.pop("maxiter", 1000 if name in _DESCENTS else max(15000, 400 * len(x)))
    elif "maxiter" in options:
        raise DataError("Give either `steps` or the option `maxiter`, which is the same.")
    if not isinstance(steps, int | np.integer) or steps < 1:
        raise DataError(f"`steps` must be a positive integer, not {steps!r}.")
    if name in ("BFGS", "Nelder-Mead"):
        cure = "Use method='L-BFGS-B', which keeps no matrix"
        check_memory(8 * _MATRICES * len(x) ** 2, f"{name} on {len(x):,} values", cure)
    elif memory := options.get("maxcor"):
        what = f"L-BFGS-B with maxcor={memory:,}"
        check_memory(8 * memory * (2 * len(x) + 11 * memory), what, "Lower `maxcor`")

    file = None
    if checkpoint is not None:
        if name not in _DESCENTS and len(x) > MOST_RETRACED:
            raise DataError(
                f"{name} takes a `checkpoint` for up to {MOST_RETRACED:,} values, and x0 has "
                f"{len(x):,}. Use method='Adam', whose checkpoint does not grow."
            )
        problem = {"`method`": name, "x0": digest(x), "its bounds": digest(*box)}
        file = Checkpoint(checkpoint, problem | {"`learning_rate`": float(rate)})

    args = args if isinstance(args, tuple) else (args,)
    differentiate = name != "Nelder-Mead"
    display = Progress(progress, name, "value", steps if name in _DESCENTS else None)
    with display, held_warnings() as held:
        setting = (f, args, x, unravel, differentiate, callback, display, held)
        if file is None:
            objective = Objective(*setting)
        elif name in _DESCENTS:
            objective = SavedDescent(steps, file, *setting)
        else:
            objective = RetracedSearch(file, *setting)
        objective.iterates = [x] if return_all else None
        if name in _DESCENTS:
            try:
                verdict = _DESCENTS[name](objective, box, steps, rate, options.get("gtol"))
            except StopIteration:
                verdict = STOPPED
        elif differentiate:
            verdict = quasi_newton(objective, name, box, steps, options)
        else:
            verdict = nelder_mead(objective, box, steps, options)
        if isinstance(objective, RetracedSearch):
            objective.finish()

    # At a fixed rate Adam never settles: it ends somewhere in an oscillation round the minimum.
    end = objective.best if name == "Adam" else objective.current
    for warning in end.warnings:
        warn(str(warning), type(warning))
    result = OptimizeResult(
        x=unravel(end.x),
        fun=end.value,
        success=verdict.status == 0,
        status=verdict.status,
        message=verdict.message,
        nit=len(objective.history) - 1,
        nfev=objective.evaluations,
        history=np.array(objective.history),
    )
    if differentiate:
        result.update(jac=unravel(end.gradient), njev=objective.evaluations)
    if objective.iterates is not None:
        result.update(allvecs=list(map(unravel, objective.iterates)))
    if display_end:
        print(
            f"{result.message} Value {result.fun:g}, steps {result.nit}, evaluations {result.nfev}."
        )
    return result
