"""Point-triangle and edge-edge distances, and the test of a segment against a triangle."""

import numpy as np

from ....kernels.kernel import Doubles
from ....kernels.native.tools import loop

Vector = tuple[float, float, float]
Pair = tuple[Vector, Vector, Vector, Vector]

_PARALLEL = 2.5e-16  # The squared sine of an angle that rounding cannot tell from none.


@loop
def point(x: Doubles, i: int) -> Vector:
    return x[3 * i], x[3 * i + 1], x[3 * i + 2]


@loop
def points(x: Doubles, i: int, j: int, k: int, m: int) -> Pair:
    return point(x, i), point(x, j), point(x, k), point(x, m)


@loop
def minus(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@loop
def along(a: Vector, t: float, b: Vector) -> Vector:
    return a[0] + t * b[0], a[1] + t * b[1], a[2] + t * b[2]


@loop
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@loop
def closest(x: Pair, edges: int) -> tuple[Vector, int, tuple[int, int, int, int]]:
    """The shortest vector between the two, and the `dimension` and order that `barrier.gap` takes.

    The vector may point either way.
    """
    order = (0, 1, 2, 3) if edges else (0, 3, 1, 2)
    r, v = minus(x[0], x[order[2]]), minus(x[order[3]], x[order[2]])
    u = minus(x[0], x[1]) if edges else minus(x[3], x[1])
    slant = dot(u, v) / dot(v, v)
    across = along(u, -slant, v)
    if dot(across, across) >= _PARALLEL * dot(u, u):
        first = dot(r, v) / dot(v, v)
        rest = along(r, -first, v)
        beta = dot(rest, across) / dot(across, across)
        alpha = first - beta * slant
        if alpha > 0 and beta > 0 and (max(alpha, beta) if edges else alpha + beta) < 1:
            return along(rest, -beta, across), 2, order
    best, gap, dimension = np.inf, r, 0
    for side in range(3 + edges):
        if edges:
            p, other, a, b = side, side ^ 1, 2 & ~side, 3 - (side & 2)
        else:
            p, other, a, b = 0, 1 + (side + 2) % 3, 1 + side, 1 + (side + 1) % 3
        r, v = minus(x[p], x[a]), minus(x[b], x[a])
        t = dot(r, v) / dot(v, v)
        if t >= 1:
            r, a, b = minus(x[p], x[b]), b, a
        elif t > 0:
            r = along(r, -t, v)
        if dot(r, r) < best:
            best, gap, dimension, order = dot(r, r), r, int(0 < t < 1), (p, other, a, b)
    return gap, dimension, order


@loop
def pierces(p: Vector, q: Vector, a: Vector, b: Vector, c: Vector) -> bool:
    """Whether a segment passes from one side of a triangle, through it, to the other."""
    u, v = minus(b, a), minus(c, a)
    n = u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], u[0] * v[1] - u[1] * v[0]
    first, last = dot(minus(p, a), n), dot(minus(q, a), n)
    if not first * last < 0:
        return False
    gap = closest((along(p, first / (first - last), minus(q, p)), a, b, c), 0)[0]
    return dot(gap, gap) <= 1e-24 * (dot(u, u) + dot(p, p))
