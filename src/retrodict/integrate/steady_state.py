"""`steady_state`: where a model comes to rest from a given start.

The model is solved over ever longer spans, until Newton's step to f(y) = 0 is within the tolerance.
That step is the implicit node. Where the Jacobian J is singular, the rest state depends on the
start. With the left null space L of J, and the rest U of its rows, the node then solves

    U f(y) = 0        L (y − y(T)) = 0

L holds the conservation laws, or the gradients of nonlinear ones, which the solve to T has kept.
"""

from collections.abc import Iterable
from math import isqrt
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..errors import DataError, SolveError
from ..graph.dependence import depends_on
from ..graph.function import Function, define
from ..graph.graph import Floats, Graph, Indices, joined
from ..graph.structure import Node
from ..runtime.memory import within_memory
from ..trace.array import Traced, lift
from ..trace.tape import Tape, refuse, using
from ..transforms.derivatives import in_trace
from ..transforms.roots import MAX_UNKNOWNS, Root, with_jacobian
from ..transforms.trials import strictly
from .driver.options import MAX_STEPS
from .ivp import extra_arguments, initial_state, solve_ivp
from .model.event import UserFunction
from .model.tracing import UserModel, trace_function

_NULL, _NOISY_NULL = 1e-13, 1e-8  # A scaled singular value that is rounding; or differences' noise.
_GROWTH = 8.0  # Of the span.
_LONGEST, _INPUTS_END = 1e40, 1e12  # In units of the model's shortest time scale.


class _Linearised(NamedTuple):
    """Newton's step at a point, within the conservation laws."""

    U: Floats
    L: Floats
    step: Floats
    is_balanced: bool  # Whether nothing drifts along the null space.
    growth: float  # The largest real part of an eigenvalue, relative to the largest eigenvalue.


def _square(entries: Floats) -> Floats:
    """A Jacobian, without the infinite slopes that roots have at zero."""
    return np.nan_to_num(entries, posinf=0, neginf=0).reshape(isqrt(len(entries)), -1)


def _linearised(f: Floats, J: Floats, scale: Floats, null: float) -> _Linearised:
    rows = np.abs(J) @ scale
    rows = np.where(rows > 0, rows, 1.0)
    left, values, _ = np.linalg.svd(J * scale / rows[:, None])
    U, L = np.split(left.T / rows, [np.count_nonzero(values > null * len(f))])
    matrix = np.vstack([U @ J, L]) * scale
    sizes = np.abs(matrix).max(axis=1)
    step = (
        scale * np.linalg.lstsq(matrix / sizes[:, None], np.pad(U @ f, (0, len(L))) / sizes, 0)[0]
    )
    is_balanced = (np.abs(L @ f) <= 100 * null * (np.abs(L) @ (np.abs(J) @ scale))).all()
    rates = np.linalg.eigvals(J)
    return _Linearised(U, L, step, bool(is_balanced), rates.real.max() / (np.abs(rates).max() or 1))


def _at_rest(
    tape: Tape, rate: Function, p: Indices, y: Traced, rest: Floats, near: _Linearised
) -> Traced:
    """The node for the rest state, after a solve to y. `p` is the time and the parameters."""
    n = len(y)

    def equations(graph: Graph, x: Indices, inputs: Indices) -> list[Indices]:
        (f,) = rate.inline(graph, inputs[:1], x, inputs[1 : len(p)])
        if not len(near.L):
            return [f]
        with using(own := Tape(graph)):
            moved = Traced(own, x) - Traced(own, inputs[len(p) :])
            return [joined([lift(near.U @ Traced(own, f)).slots, lift(near.L @ moved).slots])]

    inputs = joined([p, y.slots]) if len(near.L) else p
    node = Root(define(equations, n, len(inputs)), lambda _: rest, None)
    return Traced(tape, node(tape.graph, inputs))


@within_memory
def steady_state(
    fun: UserFunction,
    y0: ArrayLike,
    args: Iterable[object] | None = (),
    *,
    rtol: float = 1e-8,
    max_steps: int = MAX_STEPS // 4,
    **options: Any,
) -> Any:
    """Where y′ = fun(t, y, *args) comes to rest, from y0 at t = 0. It can be differentiated.

    Conservation laws need not be stated. A model that oscillates or diverges raises SolveError.

    Args:
        rtol: Of the solve, and of how near to rest it must come.
        max_steps: For all of the solve. It limits how lightly damped the model may be.
        options: Others of `solve_ivp`: `method`, `atol` and `max_step`.
    """
    start, more = initial_state("y0", y0), extra_arguments(args)
    if unknown := options.keys() - {"method", "atol", "max_step", "first_step"}:
        raise DataError(f"steady_state has no option {', '.join(sorted(unknown))}.")
    if len(start) > MAX_UNKNOWNS:
        raise DataError(
            f"steady_state takes up to {MAX_UNKNOWNS:,} states, and y0 has {len(start):,}. Solve "
            "to a late time with rd.solve_ivp."
        )

    def search(tape: Tape) -> Traced:
        if tape.paths is not None:
            raise refuse("steady_state is called inside a model or a step of rd.scan", "Use fsolve")
        tape.replayable, graph, y = False, tape.graph, lift(start)
        model = UserModel(fun, None, [], lambda f, t, y: f(t, y, *more), len(y))
        traced = trace_function(tape, model, 0.0, y.peek())
        rate, p = traced.function, graph.value(traced.parameters)
        slopes = with_jacobian(
            define(lambda g, x, q: rate.inline(g, q[:1], x, q[1:]), len(y), 1 + len(p))
        )
        reads_time = depends_on(rate, rate.inputs[0]).any()

        is_opaque = any(isinstance(block.op, Node) for block in rate.blocks)

        def linearised(t: float, y: Floats, size: Floats) -> _Linearised | None:
            """If y is within the tolerance of rest."""
            f, J = slopes(y, np.append(t, p))
            if not np.isfinite(f).all():
                return None
            scale = np.where(size > 0, size, size.max() or 1.0)
            near = _linearised(f, _square(J), scale, _NOISY_NULL if is_opaque else _NULL)
            is_near = near.is_balanced and (np.abs(near.step) <= rtol * size).all()
            return near if is_near and (near.growth <= 1e-9 or not f.any()) else None  # No saddle.

        t, steps, peak = 0.0, 0, np.abs(y.peek())
        unit = 1 / (
            np.abs(np.linalg.eigvals(_square(slopes(y.peek(), np.append(t, p))[1]))).max() or 1
        )
        while True:
            size = np.abs(now := y.peek()) + 1e-4 * peak
            near = linearised(t, now, size) if t >= _INPUTS_END * unit or not reads_time else None
            # The Jacobian may be singular only at rest, as where an epidemic has ended.
            if near and (near := linearised(t, rest := now - near.step, size)):
                clock = np.append(graph.number(t), traced.parameters)
                return _at_rest(tape, rate, clock, y, rest - near.step, near)
            if t > _LONGEST * unit or np.abs(now).max() > 1e100:
                raise SolveError(_diverges(t, now))
            end, left = max(_GROWTH * t, _GROWTH * unit), max(max_steps - steps, 1)
            try:
                with strictly():
                    solution = solve_ivp(
                        fun,
                        (t, end),
                        y,
                        args=more,
                        t_eval=[end],
                        rtol=rtol,
                        max_steps=left,
                        **options,
                    )
            except SolveError as error:
                raise SolveError(_failure(error, t, steps > max_steps / 100)) from None
            t, y, steps = end, lift(solution.y[:, 0]), steps + int(solution.nsteps)
            peak = np.maximum(peak, np.abs(y.peek()))

    return in_trace(search)


def _diverges(t: float, y: Floats) -> str:
    return (
        f"The model has no steady state from this start: it diverges. At t = {t:.3g}, "
        f"y[{np.abs(y).argmax()}] is {y[np.abs(y).argmax()]:.3g}. Check its signs and parameters."
    )


def _failure(error: SolveError, t: float, is_busy: bool) -> str:
    if is_busy:
        return (
            f"The model does not come to rest: it still oscillates after t = {t:.3g}. If it is "
            "only lightly damped, raise max_steps."
        )
    return f"The model does not come to rest: it diverges, or cannot be solved. {error}"
