"""The saltation matrix: how derivatives jump at an event (Kong et al., arXiv 2306.06862).

    Ξ = ∂R/∂x + (f⁺ − ∂R/∂x f⁻ − ∂R/∂t) ∇gᵀ / (∂g/∂t + ∇g·f⁻)

R is the reset, g the guard, and f⁻ and f⁺ the rates before and after. No code forms that matrix.
The jump is a graph, whose value is R(t, x) and whose Jacobian is that of the exact jump:

    τ = crossing_time(g, t, x, f⁻)      the time at which the guard is zero
    x = flow(τ, x, f⁻, +1)              the state at τ
    x = R(τ, x)
    x = flow(τ, x, f⁺, −1)              the state back at the fixed time t

The shift δ = τ − t has the value zero, so the Euler step x + δf is exact for first derivatives.
Second ones apply the same jump to the variational system (`sensitivity/variational.py`).

Which resets come between the two flows is known only as the solve runs, so the three functions are
separate kernels. Forward mode runs them on dual numbers, on a CPU or a GPU, and the adjoint runs
their pullbacks. The start and the samples use `flow` too, if their times are differentiated.
"""

from collections.abc import Callable, Sequence

import numpy as np

from ...graph.derivatives import Steep, forward, independent
from ...graph.graph import ONE, Graph, Indices
from ...graph.operations import FROZEN, Op, Term

OfState = Callable[[Indices, Indices], Indices]  # A function of (t, x).

# δ·v, which is zero where δ is, even if v is undefined. Being `steep`, so are its derivatives.
_SCALED = Op(
    "scaled",
    lambda delta, v: np.where(delta == 0, 0.0, delta * v),
    (lambda y, delta, v: v, lambda y, delta, v: delta),
    "{r}.c = fcmp oeq {T} {0}, zeroinitializer\n"
    "{r}.p = fmul {T} {0}, {1}\n"
    "{r} = select {B} {r}.c, {T} zeroinitializer, {T} {r}.p",
    c="{0} == 0 ? 0.0 : {0} * {1}",
    steep=True,
)


def directional(
    graph: Graph, body: Callable[..., Indices], arguments: Sequence[Indices], seeds: Indices
) -> Indices:
    """The derivatives of body(*arguments) in the direction of each row of seeds."""
    fresh = [independent(graph, slots) for slots in arguments]
    start = len(graph.blocks)
    return forward(graph, start, np.concatenate(fresh), seeds, body(*fresh), Steep.DROP)[1]


def _along(graph: Graph, function: OfState, t: Indices, x: Indices, rate: Indices) -> Indices:
    """The total derivative of a function of (t, x) by time, where x′ is the rate."""
    return directional(graph, function, (t, x), np.append(ONE, rate)[None])[0]


def crossing_time(graph: Graph, guard: OfState, t: Indices, x: Indices, rate: Indices) -> Indices:
    """The time τ at which a guard has the value that it has now, as the state and p change.

    It is one step of Newton's method, whose residual g − frozen(g) has the value zero.
    """
    fixed = [graph.apply(FROZEN, slots) for slots in (t, x, rate)]
    speed = FROZEN(Term(graph, _along(graph, guard, *fixed)))
    g = Term(graph, guard(t, x))
    return (Term(graph, t) + (FROZEN(g) - g) / speed).slots


def flow(graph: Graph, time: Indices, x: Indices, rate: Indices, sign: Indices) -> Indices:
    """The state at a moving time, from that at its fixed value; for the sign −1, the reverse."""
    tau = Term(graph, time)
    delta = Term(graph, sign) * (tau - FROZEN(tau))
    return (Term(graph, x) + _SCALED(delta, FROZEN(Term(graph, rate)))).slots
