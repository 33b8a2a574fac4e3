"""The log barrier of IPC, for one pair of primitives (Li et al. 2020).

A pair is four points: two edges (0, 1) and (2, 3), or the vertex 0 and a triangle. They come in
such an order that the closest points are given by `dimension` numbers:

    0: the points 0 and 2;  1: the point 0 and the line (2, 3);  2: the two lines, or the plane.

Each point lies at its origin plus its displacement u.
"""

import numpy as np

from ...graph.graph import Floats

# A row for each kind of pair: whether it is two edges, and its dimension.
KINDS = np.array([(edges, dimension) for edges in (0, 1) for dimension in (0, 1, 2)], float)


def barrier(s: Floats, distance: float) -> Floats:
    """b = −(s − ŝ)² ln(s/ŝ), for a squared distance s below ŝ."""
    return -((s - distance**2) ** 2) * np.log(s / distance**2)


def spans(x: Floats, edges: float) -> tuple[Floats, Floats, Floats]:
    """The vectors r, v and u, such that r − αv − βu joins a point of one side to the other."""
    return x[0] - x[2], x[3] - x[2], np.where(edges > 0, x[0] - x[1], x[1] - x[2])


def gap(x: Floats, kind: Floats) -> tuple[Floats, Floats, Floats]:
    """The shortest vector r − αv − βu between a pair, with α and β, by Gram-Schmidt."""
    edges, dimension = kind
    r, v, u = spans(x, edges)
    first, slant = np.where(dimension > 0, r @ v / (v @ v), 0), u @ v / (v @ v)
    rest, across = r - first * v, u - slant * v
    beta = np.where(dimension > 1, rest @ across / (across @ across), 0)
    return rest - beta * across, first - beta * slant, beta


def crossing(x: Floats, X: Floats, edges: float) -> Floats:
    """The mollifier's argument c: below 1 for edges that are almost parallel. X is at rest."""
    normal, U, V = np.cross(x[1] - x[0], x[3] - x[2]), X[1] - X[0], X[3] - X[2]
    return np.where(edges > 0, normal @ normal / (1e-3 * (U @ U) * (V @ V)), 1)


def placed(x: Floats, obstacle: Floats) -> Floats:
    """The four points of a pair, of which some may be an obstacle's.

    A row of `obstacle` is (0, 0, 0, 1) for a body's vertex, and (x, y, z, 0) for its own.
    """
    return x * obstacle[:, 3:] + obstacle[:, :3]


def pair_barrier(
    u: Floats,
    origin: Floats,
    X: Floats,
    obstacle: Floats,
    kind: Floats,
    distance: float,
    kappa: float,
) -> Floats:
    """κ m(c) b(s). The mollifier m smooths the energy where two edges turn parallel."""
    x, X = placed(origin + u, obstacle), placed(X, obstacle)
    d, c = gap(x, kind)[0], crossing(x, X, kind[0])
    return kappa * np.where(c < 1, (2 - c) * c, 1) * barrier(d @ d, distance)


def plane_barrier(
    u: Floats, origin: Floats, plane: Floats, distance: float, kappa: float
) -> Floats:
    """A plane is its unit normal, and then its offset."""
    height = (origin + u) @ plane[:3] - plane[3]
    return np.where(height > 0, kappa * barrier(height**2, distance), np.inf)
