"""`solve_dae`, for semi-explicit systems of index 1."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from ..graph.graph import Floats
from ..runtime.memory import within_memory
from ..trace.array import Traced
from .driver.options import check_options, with_gradient
from .in_scan import solution
from .ivp import extra_arguments, initial_state
from .model.event import Events, UserFunction, as_events
from .model.tracing import UserModel
from .problem import real_vector
from .result import OdeResult


@within_memory
def solve_dae(
    f: UserFunction,
    g: UserFunction,
    t_span: ArrayLike,
    x0: ArrayLike,
    z0: ArrayLike,
    *,
    args: Iterable[object] | None = (),
    t_eval: ArrayLike | None = None,
    events: Events = None,
    method: str = "auto",
    gradient: str = "auto",
    adjoint_step: float | None = None,
    blend: float | None = None,
    dense_output: bool = False,
    rtol: float = 1e-8,
    atol: ArrayLike = 1e-10,
    dt: float | None = None,
    first_step: float | None = None,
    max_step: float = np.inf,
    max_steps: int | None = None,
) -> OdeResult:
    """Solve x′ = f(t, x, z, *args), 0 = g(t, x, z, *args) from x0. `z0` is a guess.

    Guards and resets take the arguments of `f`, and a reset returns the new x. The options and the
    result are those of `solve_ivp`; the result also has `x` and `z`, which `y` stacks.

    Args:
        method: One of `solve_ivp`'s, or "IDA" for SUNDIALS, which needs the extra `ida`.
        gradient: "solver" differentiates the solver's own steps, to its tolerances. "trapezoidal"
            is the discrete adjoint of the trapezoidal rule along the solution. "auto" is the
            former, unless the method is IDA or `adjoint_step` is given.
        adjoint_step: The longest step of the trapezoidal rule, whose error goes as its square. By
            default the steps follow the solution, for an error of about 10⁻⁵.
        blend: The steepness β, per unit of time, of logistic weights that blend `y` across each
            declared event. That makes a sampled loss continuous, and biases a fit to data that
            were not blended alike. `sol` and `y_events` stay sharp.
    """
    x, z, more = initial_state("x0", x0), real_vector("z0", z0), extra_arguments(args)
    n, start = len(x), np.concatenate([x, z])
    options = check_options(n, len(start), method, rtol, atol, dt, first_step, max_step, max_steps)
    options = with_gradient(options, gradient, adjoint_step, blend)

    def call(function: UserFunction, t: object, y: Floats | Traced, *last: object) -> object:
        return function(t, y[:n], y[n:], *more, *last)

    model = UserModel(f, g if len(z) else None, as_events(events), call, n)
    result = solution(model, t_span, start, options, t_eval, dense_output, events is not None)
    result.x, result.z = result.y[:n], result.y[n:]
    return result
