"""`solve_ivp`, as SciPy's."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..errors import DataError, warn
from ..runtime.memory import within_memory
from ..trace.array import Array, asarray
from ..trace.python.adapt import adapt
from ..trace.python.hooks import matmul
from .driver.options import check_options, for_states
from .in_scan import solution
from .model.complex_states import in_parts, parts_of
from .model.event import Events, UserFunction, as_events
from .model.tracing import UserModel, as_numbers
from .problem import holds_complex, real_vector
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


class _Implicit(NamedTuple):
    """In the place of a right-hand side: F(t, y, y′, *args), and a guess of y′ at the start."""

    residual: UserFunction
    rates0: Array | None


def _with_mass(fun: UserFunction, mass: object, n: int) -> UserFunction:
    def residual(t: object, y: Array, rates: Array, *more: object) -> object:
        M: Any = adapt(mass)(t, y.copy(), *more) if callable(mass) else mass
        M = M if hasattr(M, "shape") and not isinstance(M, np.matrix) else asarray(M)
        if M.shape != (n, n):
            raise DataError(f"mass must be a matrix of shape {(n, n)}, and has shape {M.shape}.")
        return matmul(M, rates) - as_numbers(adapt(fun)(t, y, *more), n, "the right-hand side", fun)

    return residual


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
    atol: ArrayLike | None = None,
    dt: float | None = None,
    first_step: float | None = None,
    max_step: float = np.inf,
    max_steps: int | None = None,
    mass: object = None,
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
        rtol, atol: Local error tolerances, for the derivatives as for the state. With no `atol`,
            each state is held to `rtol` of its own size, so no digit depends on a unit.
        dt: A fixed step.
        max_steps: After so many steps the solve fails; by default 2,000,000 adaptive ones.
        mass: The M of M y′ = fun: a matrix, dense or sparse, or a function `mass(t, y, *args)`.
            Where it is singular, what the equations determine in `y0` is a guess.
        unneeded: SciPy's `jac`, `jac_sparsity`, `lband`, `uband` and `min_step` are ignored.

    Returns:
        SciPy's fields, and `nsteps`. A solve that fails warns and has `success=False`; under a
        derivative it raises `rd.SolveError`.
    """
    if unknown := sorted(unneeded.keys() - _UNNEEDED):
        warn(f"solve_ivp has no option {', '.join(unknown)}, so it has no effect.")
    is_complex = holds_complex(y0) and np.ndim(y0) < 2
    start, more = initial_state("y0", parts_of(y0) if is_complex else y0), extra_arguments(args)
    n = len(start) // (1 + is_complex)
    steps = dt, first_step, max_step, max_steps
    options = check_options(n, n, method, rtol, atol, *steps)

    def call(function: UserFunction, t: object, y: object, *last: object) -> object:
        return function(t, y, *more, *last)

    rate = (lambda t, y, *more: adapt(fun)(t, y[:, None], *more)) if vectorized else fun
    model = UserModel(rate, None, as_events(events), call, n)
    is_implicit = mass is not None or isinstance(fun, _Implicit)
    if is_complex and is_implicit:
        raise DataError("y0 is complex. For implicit equations, solve for its two parts as states.")
    if is_complex:
        model, options = in_parts(model), replace(options, atol=np.tile(options.atol, 2))
    if is_implicit:
        from .implicit.forms import semi_explicit  # It imports scipy.sparse.

        form = fun if isinstance(fun, _Implicit) else _Implicit(_with_mass(rate, mass, n), None)
        residual = lambda t, y, rates: adapt(form.residual)(t, y, rates, *more)  # noqa: E731
        model, start, states = semi_explicit(model, residual, t_span, start, form.rates0)
        tolerances = options.rtol, for_states(atol, states)
        options = check_options(model.n, len(start), method, *tolerances, *steps)
    return solution(model, t_span, start, options, t_eval, dense_output, events is not None)


def solve_implicit(
    F: UserFunction,
    t_span: ArrayLike,
    y0: ArrayLike,
    yp0: ArrayLike | None = None,
    *,
    args: Iterable[object] | None = (),
    **options: Any,
) -> OdeResult:
    """Solve F(t, y, y′, *args) = 0 from y0. The result can be differentiated.

    What the equations determine in `y0` and `yp0` is a guess. The options and the result are those
    of `solve_ivp`, and events take (t, y, *args) as they do there.
    """
    rates0 = None if yp0 is None else real_vector("yp0", yp0)
    if rates0 is not None and len(rates0) != len(initial_state("y0", y0)):
        raise DataError(f"yp0 has {len(rates0)} numbers. Give one for each of y0, or leave it out.")
    if unknown := options.keys() & {"mass", "vectorized"}:
        raise DataError(f"solve_implicit has no option {', '.join(sorted(unknown))}.")
    return solve_ivp(_Implicit(F, rates0), t_span, y0, args=args, **options)  # type: ignore[arg-type]
