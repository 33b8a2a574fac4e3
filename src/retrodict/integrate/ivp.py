"""`solve_ivp`, as SciPy's."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..errors import DataError, warn
from ..runtime.memory import within_memory
from ..trace.python.adapt import adapt
from .driver.options import check_options
from .in_scan import solution
from .model.event import Events, UserFunction, as_events
from .model.tracing import UserModel
from .problem import real_vector
from .result import OdeResult

_UNNEEDED = {"jac", "jac_sparsity", "lband", "uband", "min_step"}


def extra_arguments(args: Iterable[object] | None) -> tuple[object, ...]:
    try:
        return () if args is None else tuple(args)
    except TypeError:
        raise DataError(
            f"args must be a tuple. For one argument, write args=({args!r:.40},)."
        ) from None


def initial_state(name: str, value: object) -> Any:
    state = real_vector(name, value)
    if len(state) == 0:
        raise DataError(f"{name} is empty. Give a number for each state.")
    return state


@within_memory
def solve_ivp(
    fun: UserFunction,
    t_span: ArrayLike,
    y0: ArrayLike,
    method: str = "auto",
    t_eval: ArrayLike | None = None,
    dense_output: bool = False,
    events: Events = None,
    vectorized: bool = False,
    args: Iterable[object] | None = None,
    *,
    rtol: float = 1e-8,
    atol: ArrayLike = 1e-10,
    dt: float | None = None,
    first_step: float | None = None,
    max_step: float = np.inf,
    max_steps: int | None = None,
    **unneeded: object,
) -> OdeResult:
    """Solve y′ = fun(t, y, *args) from y(t_span[0]) = y0. The result can be differentiated.

    Args:
        method: "auto" moves between an explicit and a stiff method as the problem demands. Others
            are "Tsit5", "RK23", "RK45", "DOP853", "Rodas5P" (which also serves "Radau" and "BDF"),
            "LSODA" (served by "auto"), and "Euler" and "RK4", which need `dt`.
        t_eval: Times within the span, in any order. By default, the solver's own steps.
        dense_output: Whether the result's `sol` is the solution as a function of time.
        events: One or several of `rd.Event`, or of SciPy's event functions.
        vectorized: Whether `fun` takes the state as a column.
        rtol, atol: Local error tolerances, for the derivatives as for the state.
        dt: A fixed step.
        max_steps: After so many steps the solve fails; by default 2,000,000 adaptive ones.
        unneeded: SciPy's `jac`, `jac_sparsity`, `lband`, `uband` and `min_step` are ignored.

    Returns:
        SciPy's fields, and `nsteps`. A solve that fails warns and has `success=False`; under a
        derivative it raises `rd.SolveError`.
    """
    if unknown := sorted(unneeded.keys() - _UNNEEDED):
        warn(f"solve_ivp has no option {', '.join(unknown)}, so it has no effect.")
    start, more = initial_state("y0", y0), extra_arguments(args)
    n = len(start)
    options = check_options(n, n, method, rtol, atol, dt, first_step, max_step, max_steps)

    def call(function: UserFunction, t: object, y: object, *last: object) -> object:
        return function(t, y, *more, *last)

    rate = (lambda t, y, *more: adapt(fun)(t, y[:, None], *more)) if vectorized else fun
    model = UserModel(rate, None, as_events(events), call, n)
    return solution(model, t_span, start, options, t_eval, dense_output, events is not None)
