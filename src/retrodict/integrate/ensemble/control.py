"""Step size control without branches, as graphs, so that each lane can decide for itself.

These are the rules of `native/control.py` for a step in which nothing happens. The error counts
the derivatives as further states, without averaging over them.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from ...graph.function import define, extract
from ...graph.graph import Graph, Indices
from ...graph.operations import ABS, EQ, EXP, LE, LOG, LT, MAX, MIN, SELECT, SQRT, Term
from ...kernels.entrywise import Row, Scalar, sweep
from ...kernels.kernel import Kernel
from ...kernels.lanes import across_lanes
from ...kernels.unrolled import Port
from ..driver.solver import method_facts
from ..methods.butcher import Tableau
from ..native import records as s
from .native import records as e

Terms = Sequence[Term] | Mapping[int, Term]


def _window(t: Term, shared: Terms) -> Term:
    return s.COINCIDENT * MAX(ABS(t), ABS(shared[e.START]))


def aim(lane: Terms, shared: Terms) -> dict[int, Term]:
    """Where the next step starts and ends."""
    t = SELECT(lane[e.VERDICT], lane[s.T_NEW], lane[s.T])
    end, direction = shared[e.END], shared[e.DIRECTION]
    h = MIN(lane[e.SIZE], shared[e.MAX_STEP])
    new, slack = t + direction * h, MIN(0.01 * h, shared[e.MAX_STEP] - h)
    new = SELECT(LE(direction * (end - new), slack + _window(end, shared)), end, new)
    return {s.T: t, s.T_NEW: new, s.H: new - t}


def _root(x: Term, exponent: float) -> Term:
    """x to a power below 1. Square roots have a fraction of the latency of exp and log."""
    if exponent == 1:
        return x
    return _root(SQRT(x), 2 * exponent) if np.log2(exponent) % 1 == 0 else EXP(exponent * LOG(x))


def weigh(
    explicit: Tableau, method: int, lane: Terms, shared: Terms, radius: Term
) -> tuple[Term, Term, Term, Term]:
    """Whether a step is finite; whether it is taken; the next size; and the streak if it is."""
    facts = method_facts(explicit).reshape(2, -1)
    stability, h = facts[s.EXPLICIT, s.STABILITY], ABS(lane[s.H])
    error, direction = lane[s.ERROR], shared[e.DIRECTION]
    total = lane[s.SIZE] + error
    if facts[method, s.ESTIMATES] == 2:
        second = lane[s.SECOND_ERROR]
        total = total + second
        blended = SELECT(error, error * (error / (error + 0.01 * second)), 0)
        error = MAX(error, second) if method == s.STIFF else blended
    error = error * (1 / shared[e.STATES])
    factor = s.SAFETY / _root(MAX(error, 1e-40), 0.5 * facts[method, s.EXPONENT])
    size = h * MIN(MAX(factor, 0.2), SELECT(lane[e.REJECTED], 1, 10))

    if method == s.STIFF:
        other = LT(h * radius, shared[e.COSTLIER] * stability)
    else:
        limited = LT((0.25 * stability) ** 2 * lane[s.STATE_GAP], h * h * lane[s.RATE_GAP])
        other = limited * LT(shared[e.WORTHWHILE] * h, direction * (shared[e.END] - lane[s.T]))
    streak = SELECT(other * shared[e.SWITCHING], lane[e.STREAK] + 2, MAX(lane[e.STREAK] - 1, 0))
    return LT(total, np.inf), LE(error, 1), size, streak


def judge(
    explicit: Tableau, method: int, lane: Terms, shared: Terms, radius: Term
) -> dict[int, Term]:
    """The verdict on a step, and the size of the next. Lanes of another method keep theirs."""
    finite, taken, size, streak = weigh(explicit, method, lane, shared, radius)
    h, new, direction = ABS(lane[s.H]), lane[s.T_NEW], shared[e.DIRECTION]
    usual = (
        finite
        * LT(lane[e.STEPS], shared[e.MAX_STEPS])
        * LE(streak, 2 * lane[e.PATIENCE])
        * LT(4 * s.COINCIDENT * ABS(new) + 1e-190, h)
    )
    due = MAX(EQ(new, shared[e.END]), LT(_window(new, shared), direction * (new - lane[e.DUE])))
    mine = EQ(lane[e.METHOD], method)
    return {
        e.VERDICT: mine * SELECT(usual, taken * SELECT(due, e.SAMPLED, e.TAKEN), e.TROUBLE),
        e.SIZE: SELECT(mine, size, lane[e.SIZE]),
        e.REJECTED: SELECT(mine, 1 - taken, lane[e.REJECTED]),
        e.STEPS: lane[e.STEPS] + mine,
        e.STREAK: SELECT(mine * usual * taken, streak, lane[e.STREAK]),
    }


def _kernel(rule: Callable[[Terms, Terms, Term], Mapping[int, Term]], width: int) -> Kernel:
    """A kernel of (wide scalars, settings, radius), which changes the first in place."""
    graph = Graph()
    inputs = [graph.symbols(size) for size in (e.SCALARS, e.SETTINGS, 1)]
    lane, shared, (radius,) = ([Term(graph, slot) for slot in x.tolist()] for x in inputs)
    changes = rule(lane, shared, radius)
    function, _ = extract(graph, inputs, [term.slots for term in changes.values()])
    ports = [Port(1, 0, width, True), Port(2), Port(3, 0, width, True)]
    return across_lanes(function, ports + [Port(1, i * width, 1, True) for i in changes], width)


@cache
def aim_kernel(width: int) -> Kernel:
    return _kernel(lambda lane, shared, _: aim(lane, shared), width)


@cache
def judge_kernel(explicit: Tableau, method: int, width: int) -> Kernel:
    return _kernel(lambda *terms: judge(explicit, method, *terms), width)


@cache
def commit_kernel(width: int) -> Kernel:
    """Moves the lanes whose step was taken to its end."""

    def body(graph: Graph, *inputs: Indices) -> list[Any]:
        verdict, y, rate, new, new_rate = (Term(graph, slots.item()) for slots in inputs)
        return [SELECT(verdict, new, y).slots, SELECT(verdict, new_rate, rate).slots]

    now, then = [Row(s.Y), Row(s.RATE_NOW)], [Row(s.Y_NEW), Row(s.RATE_NEW)]
    places: list[Any] = [Scalar(e.VERDICT), *now, *then, *now]
    return sweep(define(body, *[1] * 5), places, width, s.ROWS, apart=True)[0]
