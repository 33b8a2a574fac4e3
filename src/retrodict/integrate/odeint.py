"""`odeint`, as SciPy's."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..errors import DataError
from ..graph.graph import SYMBOLIC, Floats
from ..runtime.memory import within_memory
from ..trace.array import Traced, as_pythons, concrete
from ..transforms.recurring import recurring
from . import in_scan
from .driver.options import MAX_STEPS, check_options
from .ivp import extra_arguments, initial_state
from .model.event import UserFunction
from .model.tracing import UserModel
from .problem import real_vector
from .result import OdeResult


def _end(times: np.ndarray | Traced) -> float | Traced:
    if isinstance(times, Traced) and times.level == SYMBOLIC:  # They must be in order.
        return times[-1]
    if concrete((times >= times[0]).all()):
        return times.max()
    if concrete((times <= times[0]).all()):
        return times.min()
    raise DataError("t[0] is the initial time, so all of t must be numbers on one side of it.")


def _solved(
    func: UserFunction,
    y0: ArrayLike,
    t: ArrayLike,
    args: Iterable[object] | None,
    rtol: ArrayLike | None,
    atol: ArrayLike | None,
    h0: float,
    hmax: float,
    mxstep: int,
    tfirst: bool,
) -> tuple[Floats, OdeResult]:
    start, times, more = initial_state("y0", y0), real_vector("t", t), extra_arguments(args)
    if len(times) == 0:
        raise DataError("t is empty. Give the initial time, then the times to sample.")
    n, span = len(start), [times[0], _end(times)]
    tolerances = 1e-8 if rtol is None else rtol, 1e-10 if atol is None else atol
    steps = abs(h0) or None, hmax or np.inf, max(MAX_STEPS, mxstep * len(times))
    options = check_options(n, n, "auto", *tolerances, None, *steps)

    def call(function: UserFunction, t: float | Traced, y: object) -> object:
        t = as_pythons(t) if type(t) is Traced else float(t)  # SciPy passes Python's own float.
        return function(t, y, *more) if tfirst else function(y, t, *more)

    solution = in_scan.solution(UserModel(func, None, [], call, n), span, start, options, times)
    y = solution.y.T
    if len(y) < len(times):
        y = np.full((len(times), n), np.nan)
        y[np.isin(concrete(times), concrete(solution.t))] = solution.y.T
    return y.copy(), solution


def _states(*given: Any) -> Floats:
    return _solved(*given)[0]


@within_memory
def odeint(
    func: UserFunction,
    y0: ArrayLike,
    t: ArrayLike,
    args: Iterable[object] | None = (),
    Dfun: UserFunction | None = None,
    col_deriv: int = 0,
    full_output: int = 0,
    ml: int | None = None,
    mu: int | None = None,
    rtol: ArrayLike | None = None,
    atol: ArrayLike | None = None,
    tcrit: ArrayLike | None = None,
    h0: float = 0.0,
    hmax: float = 0.0,
    hmin: float = 0.0,
    ixpr: int = 0,
    mxstep: int = 0,
    mxhnil: int = 0,
    mxordn: int = 12,
    mxords: int = 5,
    printmessg: int = 0,
    tfirst: bool = False,
) -> Any:
    """Solve y′ = func(y, t, *args) from y(t[0]) = y0, and return times by states.

    This is `solve_ivp` with method "auto", so the options that tune LSODA have no effect. If the
    first sample is not the initial time, use `solve_ivp`, whose span states it. Times that a failed
    solve did not reach get NaN. With `full_output`, a dict follows with `message` and, for the
    whole solve, `nst`, `nfe` and `nje`. Its other keys describe LSODA, and hold NaN or zero.
    """
    given = func, y0, t, args, rtol, atol, h0, hmax, mxstep, tfirst
    if not (full_output or printmessg):
        return recurring(_states, *given)
    y, solution = _solved(*given)
    if printmessg:
        print(solution.message)
    if not full_output:
        return y
    counts = {"nst": solution.nsteps, "nfe": solution.nfev, "nje": solution.njev}
    message = "Integration successful." if solution.success else solution.message
    counts |= dict.fromkeys(("hu", "tcur", "tolsf", "tsw"), np.nan) | {"nqu": 0, "mused": 0}
    info = {key: np.full(len(y) - 1, value) for key, value in counts.items()}
    return y, {"message": message, "imxer": -1, "lenrw": 0, "leniw": 0} | info
