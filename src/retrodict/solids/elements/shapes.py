"""Reference cells: the line, triangle, quadrilateral, tetrahedron and hexahedron.

Each lies in the unit cube, with its corners, edges and faces in the order of VTK and meshio.
"""

from dataclasses import dataclass
from functools import cache
from itertools import product
from math import factorial, sqrt
from typing import NamedTuple

import numpy as np
from scipy.special import roots_sh_jacobi

from ...graph.graph import Floats

Table = tuple[tuple[int, ...], ...]


@dataclass(frozen=True, eq=False)
class Shape:
    """A reference cell.

    Attributes:
        face: The shape of its faces. Those of a plane cell are its edges.
        faces: The corners of each, anticlockwise from outside; in a plane, round the cell.
        between: For each further node of order 2, the corners whose mean it is.
        children: The cells of a uniform refinement, by the numbers of the nodes of order 2.
    """

    name: str
    corners: Table
    face: "Shape | None"
    faces: Table
    between: Table
    children: Table

    @property
    def dimension(self) -> int:
        return len(self.corners[0])

    @property
    def is_simplex(self) -> bool:
        return len(self.corners) == self.dimension + 1

    def outside(self, points: Floats) -> Floats:
        """How far reference points lie outside the cell; negative within it."""
        beyond = points.sum(axis=-1) if self.is_simplex else points.max(axis=-1)
        return np.maximum(beyond - 1, -points.min(axis=-1))


LINE = Shape("edge", ((0,), (1,)), None, (), between=((0, 1),), children=((0, 2), (2, 1)))

TRIANGLE = Shape(
    "triangle",
    corners=((0, 0), (1, 0), (0, 1)),
    face=LINE,
    faces=((0, 1), (1, 2), (2, 0)),
    between=((0, 1), (1, 2), (2, 0)),
    children=((0, 3, 5), (3, 1, 4), (5, 4, 2), (3, 4, 5)),
)

QUADRILATERAL = Shape(
    "quadrilateral",
    corners=((0, 0), (1, 0), (1, 1), (0, 1)),
    face=LINE,
    faces=((0, 1), (1, 2), (2, 3), (3, 0)),
    between=((0, 1), (1, 2), (2, 3), (3, 0), (0, 1, 2, 3)),
    children=((0, 4, 8, 7), (4, 1, 5, 8), (8, 5, 2, 6), (7, 8, 6, 3)),
)

TETRAHEDRON = Shape(
    "tetrahedron",
    corners=((0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1)),
    face=TRIANGLE,
    faces=((0, 2, 1), (0, 1, 3), (1, 2, 3), (0, 3, 2)),
    between=((0, 1), (1, 2), (0, 2), (0, 3), (1, 3), (2, 3)),
    # Bey's (1995) children, whose shapes do not degenerate however often they are refined.
    children=(
        (0, 4, 6, 7), (4, 1, 5, 8), (6, 5, 2, 9), (7, 8, 9, 3),
        (4, 6, 7, 8), (5, 6, 4, 8), (6, 7, 8, 9), (8, 5, 6, 9),
    ),
)  # fmt: skip

HEXAHEDRON = Shape(
    "hexahedron",
    corners=tuple((*corner, z) for z in (0, 1) for corner in QUADRILATERAL.corners),
    face=QUADRILATERAL,
    faces=((0, 4, 7, 3), (1, 2, 6, 5), (0, 1, 5, 4), (3, 7, 6, 2), (0, 3, 2, 1), (4, 5, 6, 7)),
    between=(
        (0, 1), (1, 2), (2, 3), (3, 0), (4, 5), (5, 6), (6, 7), (7, 4),
        (0, 4), (1, 5), (2, 6), (3, 7),
        (0, 4, 7, 3), (1, 2, 6, 5), (0, 1, 5, 4), (3, 7, 6, 2), (0, 3, 2, 1), (4, 5, 6, 7),
        (0, 1, 2, 3, 4, 5, 6, 7),
    ),
    children=(
        (0, 8, 24, 11, 16, 22, 26, 20), (8, 1, 9, 24, 22, 17, 21, 26),
        (24, 9, 2, 10, 26, 21, 18, 23), (11, 24, 10, 3, 20, 26, 23, 19),
        (16, 22, 26, 20, 4, 12, 25, 15), (22, 17, 21, 26, 12, 5, 13, 25),
        (26, 21, 18, 23, 25, 13, 6, 14), (20, 26, 23, 19, 15, 25, 14, 7),
    ),
)  # fmt: skip


class Quadrature(NamedTuple):
    """Points of a reference cell, and their weights, which are positive."""

    points: Floats
    weights: Floats


@cache
def quadrature(shape: Shape, degree: int) -> Quadrature:
    """A rule that is exact to this degree: in all for a simplex, and along each axis otherwise.

    It is a product of SciPy's Gauss rules. On a simplex, which is a cube with collapsed sides,
    they are Gauss-Jacobi rules (Stroud's conical product). Degree 2 needs only d + 1 points.
    """
    d = shape.dimension
    if shape.is_simplex and degree == 2:
        near = (1 - 1 / sqrt(d + 2)) / (d + 1)
        points = near + np.array(shape.corners) / sqrt(d + 2)
        return Quadrature(points, np.full(d + 1, 1 / factorial(d + 1)))
    powers = range(d - 1, -1, -1) if shape.is_simplex else [0] * d  # Of the weight 1 − x.
    rules = [zip(*roots_sh_jacobi(degree // 2 + 1, k + 1, 1), strict=True) for k in powers]
    points, weights = np.array(list(product(*rules))).transpose(2, 0, 1)
    if shape.is_simplex:
        points[:, 1:] *= np.cumprod(1 - points[:, :-1], axis=1)
    return Quadrature(points, weights.prod(axis=1))
