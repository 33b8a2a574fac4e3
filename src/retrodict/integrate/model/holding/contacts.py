"""Resting contact, as the limit of a bounce whose flights have shrunk to nothing.

An event is a *bounce* if its guard g reads positions, and its reset R changes their velocities.
At a small speed u = dg/dt, such a reset is an impulse: R(x) − x = −(1 + e)·u·b, where ∇u·b = 1 and
e is the coefficient of restitution. If 0 ≤ e < 1 the bounces accumulate, and their impulses become
a force along b that keeps u at zero. A reset that does anything else there, as one that counts the
bounces does, has no such limit.
"""

from collections.abc import Callable

import numpy as np

from ....graph import operations as ops
from ....graph.derivatives import Steep, identity, independent, reverse
from ....graph.function import Function
from ....graph.graph import ONE, ZERO, Graph, Indices
from ....graph.operations import ABS, LE, LT, Term
from ....graph.structure import Search, sum_last
from ...events.saltation import directional
from ..equations import Equations, EventFunctions
from ..expressions import KINKS, leading_to
from ..switches import motions

OfState = Callable[[Indices], Indices]


def _states_read(function: Function, outputs: Indices) -> np.ndarray:
    """A mask of the states that these slots of a function of (t, x, ...) depend on."""
    mask = leading_to(function, lambda block: (outputs,))
    mask[outputs] = True
    return mask[function.inputs[1]]


def is_bounce(equations: Equations, event: EventFunctions) -> bool:
    """Whether an event has the structure of one, and nothing but its guard decides if it fires."""
    if event.reset is None or event.when or event.facts.terminal or equations.constraint:
        return False
    guard, rate, reset = event.guard.function, equations.rate.function, event.reset.function
    positions = _states_read(guard, guard.outputs[0])
    if not positions.any():
        return False
    read = _states_read(rate, rate.outputs[0][positions])
    changed = (reset.outputs[0] != reset.inputs[1]) & (rate.outputs[0] != ZERO)
    return bool((read & ~positions & changed).any() and not read[positions].all())


def has_branches(reset: Function) -> bool:
    """Whether a reset has a jump or a kink that moves with time or the state."""
    bits = motions(reset, np.ones(len(reset.inputs[1]), bool))
    return any(
        (isinstance(op, Search) or op in KINKS or getattr(op, "jumps", False))
        and any(bits[slots].any() for slots in operands)
        for op, operands, _, _ in reset.blocks
    )


def all_of(graph: Graph, truths: Indices) -> Term:
    failures = ops.choose(graph, np.append(ONE, truths), ZERO, ONE)
    return ops.EQ(Term(graph, sum_last(graph, failures[None]).item()), 0)


def _with_gradient(graph: Graph, function: OfState, x: Indices) -> tuple[Term, Indices]:
    x, start = independent(graph, x), len(graph.blocks)
    value = function(x)
    return Term(graph, value), reverse(graph, start, x, identity(1), value, Steep.DROP)[0]


def impulse(
    graph: Graph,
    x: Indices,
    guard: OfState,
    speed: OfState,
    reset: OfState,
    side: Term,
    branches: bool,
) -> tuple[Indices, Indices]:
    """b, and whether the reset is such an impulse. A speed of the sign of `side` moves away."""

    def dot(a: Indices, b: Indices) -> Term:
        return Term(graph, sum_last(graph, ops.times(graph, a, b)[None]))

    (g, normal), (u, slopes) = (_with_gradient(graph, f, x) for f in (guard, speed))
    w = np.where(normal == ZERO, slopes, ZERO)  # It changes the speed, and not the guard.
    size = ABS(u) + dot(ABS(Term(graph, slopes)).slots, ABS(Term(graph, x)).slots)
    # The reset may ask whether the body approaches, so it is read where that only just holds.
    creep = ops.FROZEN(1e-12 * size + 1e-100)
    near = (Term(graph, x) + Term(graph, w) * (-(u + side * creep) / dot(w, w))).slots
    after = directional(graph, reset, (near,), w[None])[0]
    change = np.where(after == w, ZERO, ops.plus(graph, after, ops.negative(graph, w)))
    moved, b = change != ZERO, change.copy()
    # Friction in an impact turns b with the slip, and no switch would follow that.
    if not moved.any() or normal[moved].any() or (branches and moved.sum() > 1):
        return np.full(len(x), ZERO), np.array([ZERO])
    b[moved] = (Term(graph, change[moved]) / dot(w, change)).slots

    e = -dot(w, change) / dot(w, w) - 1
    jump = ABS(Term(graph, reset(near)) - Term(graph, near))
    allowed = 1e-9 * ABS(Term(graph, x)) + ABS(Term(graph, b)) * (4 * creep + 1e-6 * size)
    snaps = LE((jump - allowed) * ABS(Term(graph, normal)), 4 * ABS(g))  # It may put g at zero.
    stays = np.where(normal == ZERO, LE(jump, allowed).slots, snaps.slots)
    truths = np.concatenate([stays, LT(-1e-9, e).slots, LT(e, 1 - 1e-9).slots])
    return b, np.array([all_of(graph, truths).slots])
