"""Logistic blending of the segments round each event (Matei et al., arXiv 2605.05395)."""

from typing import Any

import numpy as np

from ..graph.graph import Floats
from ..trace.array import Traced, concrete
from .native.formulas import COINCIDENT

_REACH = 37.0  # The logistic function of −37 is below rounding.


def _logistic(x: Any) -> Any:
    return (1 + np.tanh(x / 2)) / 2


def _plain(values: Floats | Traced) -> Floats:
    return values.peek() if isinstance(values, Traced) else values


def blended(beta: float, t: Any, y: Any, span: Any, terminated: bool, table: Any) -> Any:
    """Samples y (states by times t), blended with the states before and after the events.

    Segment [a, b] gives its state at clip(t, a, b), with the weight σ(β(t − a)) σ(β(b − t)),
    normalised over the segments. β has the sign of the span, and `table` is that of the events.

    Each sample reads only the events near it, so the cost does not grow with their total. They
    are chosen with as much again to spare, and a replay checks that the others stay out of reach.
    """
    _, times, before, after = table
    events = len(times) - terminated  # No segment follows the event that ends a solve.
    if events == 0 or len(t) == 0:
        return y
    direction, beta, reach = np.sign(beta), abs(beta), _REACH / abs(beta)
    t, edges = direction * t, direction * np.concatenate([span[:1], times, span[1:]])[: events + 2]
    low, high = _plain(edges)[1:-1].searchsorted(_plain(t) + np.array([[-2], [2]]) * reach)
    count = max(np.max(high - low), 1)
    first = np.minimum(low, events - count)
    past, coming = first > 0, first + count < events
    gaps = [t[past] - edges[first[past]], edges[first[coming] + count + 1] - t[coming]]
    concrete(np.all(np.concatenate(gaps) > reach))

    near = first[:, None] + np.arange(count)
    bounds = edges[first[:, None] + np.arange(count + 2)]
    since = t[:, None] - bounds
    weights = _logistic(beta * since[:, :-1]) * _logistic(-beta * since[:, 1:])
    weights = weights / weights.sum(axis=1, keepdims=True)
    # An event that has passed ends another segment, and one that is to come starts one.
    passed = since[:, 1:-1] >= -COINCIDENT * np.abs(bounds[:, 1:-1])
    shares = np.where(passed, weights[:, :-1], weights[:, 1:])
    others = np.where(passed, before.T[:, near], after.T[:, near])
    return (1 - shares.sum(axis=1)) * y + (shares * others).sum(axis=2)
