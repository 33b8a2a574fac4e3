"""Structured grids: a box or a rectangle as bricks, which may be cut into simplices."""

import numpy as np

from ...graph.graph import Indices
from ..elements.shapes import HEXAHEDRON, QUADRILATERAL, TETRAHEDRON, TRIANGLE, Shape

# The cells of one brick, whose corner (dx, dy, dz) is number 4 dx + 2 dy + dz, and (dx, dy) is
# 2 dx + dy. The tetrahedra are Kuhn's six, round the diagonal.
BRICKS: dict[Shape, list[tuple[int, ...]]] = {
    TRIANGLE: [(0, 2, 3), (0, 3, 1)],
    QUADRILATERAL: [(0, 2, 3, 1)],
    TETRAHEDRON: [
        (0, 4, 6, 7), (0, 4, 7, 5), (0, 2, 7, 6), (0, 2, 3, 7), (0, 1, 5, 7), (0, 1, 7, 3),
    ],
    HEXAHEDRON: [(0, 4, 6, 2, 1, 5, 7, 3)],
}  # fmt: skip


def grid(counts: Indices, shape: Shape) -> tuple[Indices, Indices]:
    """The whole coordinates of each vertex, and the cells. The last axis varies fastest."""
    d = len(counts)
    vertices = np.indices(tuple(counts + 1)).reshape(d, -1).T
    number = np.arange(len(vertices)).reshape(counts + 1)
    origins, offsets = number[(slice(-1),) * d], number[(slice(2),) * d].ravel()
    cells = origins.reshape(-1, 1, 1) + offsets[BRICKS[shape]]
    return vertices, cells.reshape(-1, len(shape.corners))
