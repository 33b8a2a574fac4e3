"""Continuous collision detection (CCD): how far a pair can move along a step, and stay apart.

It is additive CCD (Li, Kaufman & Jiang 2021), which advances by what the distance and the speed
make safe. It ends early once a plane separates the pair over all the rest of the step.
"""

import numpy as np

from ....kernels.native.tools import loop
from .distances import Pair, Vector, along, closest, dot

KEPT = 0.1  # The share of its distance that a pair keeps over a step.
MAX_ADVANCES = 20_000


@loop
def moved(x: Pair, t: float, p: Pair) -> Pair:
    return along(x[0], t, p[0]), along(x[1], t, p[1]), along(x[2], t, p[2]), along(x[3], t, p[3])


@loop
def _separation(x: Pair, edges: int, n: Vector) -> tuple[float, float]:
    """The least and the most by which the first of the two lies beyond the second, along n."""
    a, b, c, d = dot(x[0], n), dot(x[1], n), dot(x[2], n), dot(x[3], n)
    if edges:
        return min(a, b) - max(c, d), max(a, b) - min(c, d)
    return a - max(b, c, d), a - min(b, c, d)


@loop
def clearance(x: Pair, end: Pair, edges: int, gap: Vector) -> float:
    """|gap| times a distance that a pair keeps on a straight path, by a plane between the two."""
    low, high = _separation(x, edges, gap)
    last_low, last_high = _separation(end, edges, gap)
    return max(min(low, last_low), -max(high, last_high))


@loop
def safe_fraction(x: Pair, p: Pair, edges: int, reach: float, limit: float) -> float:
    """A lower bound on the time of impact of a pair x that moves by p, up to `limit`.

    A pair that starts far apart goes on until it is within `reach`, where the barrier acts.
    """
    total = along(along(along(p[0], 1.0, p[1]), 1.0, p[2]), 1.0, p[3])
    p = moved(p, -0.25, (total, total, total, total))
    a, b, c, d = dot(p[0], p[0]), dot(p[1], p[1]), dot(p[2], p[2]), dot(p[3], p[3])
    speed = np.sqrt(max(a, b) if edges else a) + np.sqrt(max(c, d) if edges else max(b, c, d))
    gap, end, t = closest(x, edges)[0], moved(x, limit, p), 0.0
    distance = np.sqrt(dot(gap, gap))
    least = KEPT * min(distance, 0.9 * reach)
    for _ in range(MAX_ADVANCES):
        if speed == 0 or clearance(moved(x, t, p), end, edges, gap) > least * distance:
            return limit
        later = t + (1 - KEPT) * distance / speed
        gap = closest(moved(x, later, p), edges)[0]
        distance = np.sqrt(dot(gap, gap))
        if t > 0 and not distance >= least:
            return t
        if later >= limit:
            return limit
        t = later
    return t
