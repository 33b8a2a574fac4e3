"""A step's sweep: its length over the longest that would surely see each feature of the model.

Each inner value is known at both ends of the step, with its slope. Its course in between is
foreseen three ways: along the chord, and along the tangent at either end. The tangents find what
a chord hides, since a convex function reaches its least value no sooner than they do.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ....graph.function import Function, define
from ....graph.graph import ONE, ZERO, Graph, Indices, joined
from ....graph.operations import ABS, EXP, LT, MAX, MIN, SELECT, SQRT, Term
from ....graph.structure import sum_runs
from ...events.saltation import directional
from ..expressions import Mask
from .search import Features, Kind

_HALF_WIDTH, _STRIDE = 4.0, 2.5  # Of a window, and of a step within it, in units of 1/n.
_REACH = 0.6  # Of a tangent, in steps. From both ends they cover all of it.
_HALVED = 2.0  # The tangent at the end says that a step is too long, but not by how much.
_AIM, _APPROACH = 0.8, 0.9999  # Of a stride and of a gap, so that the next step is not rejected.
_RADIANS, _KNOTS = 1.5, 2.0  # In a step.
_HOP = 30.0  # From so many times its noise, a step passes a kink.
_ROUNDING = 2.0**-49
_LEAST_EXPONENT, _LEAST_POWER, _LOW_POWER = -700.0, -70.0, 8.0
_HUGE = 1e300


class InnerValue(NamedTuple):
    u: Term
    move: Term  # Its slope by time; in a rule, that times the step.
    noise: Term  # How far rounding in the time and the state may move it.
    n: Term


# From both ends of a step to its sweep, and to that of the next if it is as long.
Rule = Callable[[InnerValue, InnerValue], tuple[Term, Term | None]]


def stored(features: Features) -> Mask:
    """By field of `InnerValue` and by feature, which numbers are not known beforehand."""
    direct = ~features.layered
    return np.array([np.ones_like(direct), direct, direct, features.inner.outputs[1] != ONE])


def inner_values(
    graph: Graph,
    features: Features,
    inner: Callable[[Indices, Indices], list[Indices]],
    t: Indices,
    x: Indices,
    slope: Indices,
) -> Indices:
    """The `stored` numbers at (t, x), where x has this slope and `inner` gives u and n."""
    u, n = inner(t, x)
    derivatives, direct = np.full((2, len(u)), ZERO), ~features.layered
    if direct.any():
        point = np.append(t, x)
        # The weights are irregular, so that the rounding in a difference does not cancel.
        weights = graph.constants(_ROUNDING * (2 + np.sin(np.arange(len(point)) ** 2)))
        seeds = np.array([np.append(ONE, slope), (Term(graph, point) * Term(graph, weights)).slots])
        derivatives[:, direct] = directional(
            graph, lambda *at: inner(*at)[0][direct], (t, x), seeds
        )
    return np.array([u, *derivatives, n])[stored(features)]


def _chord(start: InnerValue, end: InnerValue) -> Term:
    return end.u - start.u


def _window(start: InnerValue, end: InnerValue) -> tuple[Term, Term]:
    """A step may go up to a window and one stride into it. Beyond the last it is free."""
    n = end.n
    half, stride = _HALF_WIDTH / n, _STRIDE / n + end.noise

    def share(u: Term, move: Term, stride: Term) -> Term:
        travelled = SELECT(LT(move, 0), -u, u) + half
        gap = SELECT(LT(2 * half - 1, travelled), 1, -1) - travelled
        return SELECT(LT(gap, -2 * half), 0, ABS(move) / (MAX(gap, 0) + stride))

    shares = (
        share(start.u, _chord(start, end), stride),
        share(start.u, _REACH * start.move, stride),
        MIN(share(end.u, -_REACH * end.move, stride), _HALVED),
    )
    return _greatest_of(*shares), share(end.u, end.move, _AIM * stride) * (1 / _APPROACH)


def _top(start: InnerValue, end: InnerValue, sign: Term | float) -> tuple[Term, Term]:
    """A bound on ±u over the step, if that is concave; and the greater of its ends."""
    first, last = start.u * sign, end.u * sign
    top = MIN(first + MAX(start.move * sign, 0), last + MAX(-(end.move * sign), 0))
    return top - end.noise, MAX(first, last)


def _crest(start: InnerValue, end: InnerValue) -> tuple[Term, None]:
    """An end must see most of the greatest exp(u), however small that is."""
    top, ends = _top(start, end, 1)
    return MIN(SQRT(top - MAX(ends, _LEAST_EXPONENT)), 3), None


def _power(start: InnerValue, end: InnerValue) -> tuple[Term, None]:
    """And most of the greatest uⁿ. Low powers are wide enough, and a u near zero may be noise."""
    top, ends = _top(start, end, SELECT(LT(start.u + end.u, 0), -1, 1))
    excess = end.n * (top / MAX(ends, EXP(_LEAST_POWER / end.n)) - 1)
    return LT(_LOW_POWER, end.n) * MIN(SQRT(excess), 3), None


def _phase(start: InnerValue, end: InnerValue) -> tuple[Term, Term]:
    stride = _RADIANS + end.noise
    return ABS(_chord(start, end)) / stride, ABS(end.move) / (_AIM * stride)


def _dip(start: InnerValue, end: InnerValue) -> tuple[Term, None]:
    """If both ends are on one side of zero, no tangent may reach it."""
    side = SELECT(LT(0, start.u * end.u), SELECT(LT(start.u, 0), -_REACH, _REACH), 0)
    falls = -(side * start.move) / (ABS(start.u) + end.noise)
    rises = side * end.move / (ABS(end.u) + end.noise)
    return MIN(_greatest_of(falls, rises), 3), None


def _bends(groups: Indices) -> Rule:
    """A step may pass only one of a group's kinks, so it should end among them."""

    def total(terms: Term) -> Term:
        return Term(terms.graph, sum_runs(terms.graph, terms.slots[None], groups)[0])

    def share(u: Term, move: Term, noise: Term) -> Term:
        crosses = LT(u * (u + move), 0) * LT(noise, ABS(move))
        when = SELECT(crosses, -u / move, 0)
        mean = total(when) / total(crosses)
        apart = ABS(when - Term(u.graph, mean.slots.repeat(groups))) - 1e-9 - noise / ABS(move)
        return SELECT(total(crosses * LT(0, apart)), 1 / mean, 0)

    def rule(start: InnerValue, end: InnerValue) -> tuple[Term, Term]:
        shares = (
            share(start.u, _chord(start, end), end.noise),
            share(start.u, _REACH * start.move, end.noise),
            MIN(share(end.u, -_REACH * end.move, end.noise), _HALVED),
        )
        return _greatest_of(*shares), 0.1 * share(end.u, 10 * end.move, end.noise)

    return rule


def _kink(start: InnerValue, end: InnerValue) -> tuple[Term, Term]:
    """Steps close in on a kink by Newton's method, and hop over it.

    Estimates of error are too low across one, and most of all for derivatives, whose rates jump.
    """
    chord, speed, distance = _chord(start, end), ABS(end.move), ABS(end.u)
    clear = LT(end.noise, MIN(ABS(start.u), distance)) * LT(10 * _HOP * end.noise, ABS(chord))
    past = SELECT(LT(start.u * end.u, 0) * clear, -chord / start.u, 0)
    bend = MAX(ABS(end.move - chord) - 4 * end.noise, 0) / speed
    short = distance * (1 - 1e-6 - MIN(2 * bend * distance / speed, 0.5)) - _HOP / 3 * end.noise
    reach = SELECT(LT(distance, _HOP * end.noise), 2 * _HOP * end.noise, short)
    # A value that decays towards zero is never steady.
    return past, SELECT(LT(end.u * end.move, 0) * LT(bend, 0.2), speed / reach, 0)


def _knots(start: InnerValue, end: InnerValue) -> tuple[Term, Term]:
    """A bump in a table has three knots."""
    passed = ABS(_chord(start, end)) / _KNOTS
    return MIN(passed, 3), MIN(passed, 1)


def _defined(share: Term) -> Term:
    """A value that is undefined or infinite tells nothing."""
    return SELECT(LT(share, _HUGE), share, 0)


def _greatest_of(first: Term, *others: Term) -> Term:
    return MAX(_defined(first), _greatest_of(*others)) if others else _defined(first)


def _greatest(graph: Graph, shares: list[Term], exact: bool) -> Indices:
    """A bound is NaN if any share is, and so clears nothing."""
    slots = np.append(joined(np.ravel((_defined(x) if exact else x).slots) for x in shares), ZERO)
    while len(slots) > 1:
        half = len(slots) // 2
        slots = np.append(graph.apply(MAX, slots[:half], slots[half : 2 * half]), slots[2 * half :])
    return slots


def _window_bound(start: InnerValue, end: InnerValue) -> tuple[Term, Term]:
    farthest = MAX(ABS(_chord(start, end)), _REACH * MAX(ABS(start.move), ABS(end.move)))
    return farthest * end.n * (1 / _STRIDE), ABS(end.move) * end.n * (
        1 / (_AIM * _APPROACH * _STRIDE)
    )


def _crest_bound(start: InnerValue, end: InnerValue) -> tuple[Term, None]:
    return MIN(start.move, -end.move), None


def sweep_function(features: Features, exact: bool) -> Function:
    """(h, the inner values at the start, those at the end) to the two numbers of a `Rule`.

    A third is the sweep over what may be a jump, without regard to rounding. Unless `exact`, they
    are bounds that cost less, and that clear most steps.
    """
    rules: dict[Kind, Rule] = {
        Kind.WINDOW: _window if exact else _window_bound,
        Kind.CREST: _crest if exact else _crest_bound,
        Kind.POWER: _power,
        Kind.PHASE: _phase,
        Kind.DIP: _dip,
        Kind.BEND: _bends(features.groups),
        Kind.KINK: _kink,
        Kind.KNOTS: _knots,
        Kind.NORM: _dip,
    }
    kept = stored(features)

    def body(graph: Graph, h: Indices, *ends: Indices) -> list[Indices]:
        first, last = tables = np.full((2, *kept.shape), ZERO)
        tables[:, 3] = ONE
        first[kept], last[kept] = ends
        chord = Term(graph, last[0]) - Term(graph, first[0])
        for table in tables:
            move = Term(graph, table[1]) * Term(graph, h.item())
            table[1] = np.where(features.layered, chord.slots, move.slots)
            table[2, kept[2]] = _defined(ABS(Term(graph, table[2, kept[2]]))).slots
        results, leaps = [], []
        for kind, rule in rules.items():
            if (chosen := features.kinds == kind).any():
                rows = [[Term(graph, row) for row in table[:, chosen]] for table in tables]
                start, end = (InnerValue(*row) for row in rows)
                results.append(rule(start, end))
                if exact and kind in (Kind.WINDOW, Kind.NORM):
                    leaps.append(rule(start, end._replace(noise=Term(graph, ZERO)))[0])
        columns = [[x for x in column if x is not None] for column in zip(*results, strict=True)]
        return [joined(_greatest(graph, column, exact) for column in [*columns, leaps])]

    return define(body, 1, *[int(kept.sum())] * 2)
