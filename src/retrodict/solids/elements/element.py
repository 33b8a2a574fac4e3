"""Lagrange elements of order 1 and 2, each as one record: a shape, its nodes, and polynomials.

The basis, its gradients, the quadrature and the faces all follow from that record. Elements have
meshio's names, and its order of nodes: the corners first, then edges, faces and the centre.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from ...graph.graph import Floats, Indices
from ..materials.tensors import det
from .shapes import (
    HEXAHEDRON,
    LINE,
    QUADRILATERAL,
    TETRAHEDRON,
    TRIANGLE,
    Quadrature,
    Shape,
    quadrature,
)


@dataclass(frozen=True, eq=False)
class Element:
    """A finite element.

    Attributes:
        serendipity: Whether it lacks the nodes in the middle of its faces and of the cell. Such an
            element only describes geometry, and the solver completes it.
    """

    name: str
    shape: Shape
    order: int
    serendipity: bool = False

    @cached_property
    def nodes(self) -> Floats:
        """Their reference coordinates."""
        corners = np.array(self.shape.corners, float)
        between = [list(c) for c in self.shape.between if len(c) == 2 or not self.serendipity]
        return np.array([*corners, *[corners[c].mean(axis=0) for c in between if self.order > 1]])

    @cached_property
    def _powers(self) -> Indices:
        """The exponents of the monomials that the basis spans."""
        powers = np.array(list(product(range(self.order + 1), repeat=self.shape.dimension)))
        if self.shape.is_simplex:
            return powers[powers.sum(axis=1) <= self.order]
        return powers[np.sum(powers == 2, axis=1) <= 1] if self.serendipity else powers

    @cached_property
    def _coefficients(self) -> Floats:
        """Of each basis function, which is 1 at its own node. They are whole numbers."""
        return np.rint(np.linalg.inv(_monomials(self.nodes, self._powers)), dtype=float)

    def basis(self, points: Floats) -> Floats:
        """N at reference points, which may be traced; shaped (points, nodes)."""
        return _monomials(points, self._powers) @ self._coefficients

    def gradients(self, points: Floats) -> Floats:
        """∂N/∂ξ at reference points, shaped (points, axes, nodes)."""
        lowered = np.maximum(self._powers - np.eye(self.shape.dimension, dtype=int)[:, None], 0)
        slopes = [p * _monomials(points, q) for p, q in zip(self._powers.T, lowered, strict=True)]
        return np.stack(slopes, axis=1) @ self._coefficients

    def tangents(self, x: Floats, points: Floats) -> Floats:
        """∂x/∂ξ in cells with the nodes x, shaped (cells, points, reference axes, coordinates)."""
        table = self.gradients(points).reshape(-1, len(self.nodes))
        # Differences lose no digits far from the origin.
        tangents = table[:, 1:] @ (x[:, 1:] - x[:, :1])
        return tangents.reshape(len(x), len(points), self.shape.dimension, x.shape[2])

    def volumes(self, x: Floats) -> Floats:
        """The signed volumes of cells with the nodes x."""
        points, weights = quadrature(self.shape, self.volume_degree)
        return det(self.tangents(x, points)) @ weights

    @property
    def volume_degree(self) -> int:
        """The degree of det ∂x/∂ξ, as `quadrature` counts it."""
        d = self.shape.dimension
        return d * (self.order - 1) if self.shape.is_simplex else d * self.order - 1

    def quadrature(self, geometry: "Element") -> Quadrature:
        """Full integration of its stiffness, which also passes the patch test on curved cells."""
        degree = 2 * (self.order - self.shape.is_simplex)
        return quadrature(self.shape, max(degree, geometry.volume_degree))

    def of_order(self, order: int) -> "Element":
        """The complete element with its shape."""
        return _find(self.shape, order)

    @property
    def face(self) -> "Element":
        assert self.shape.face is not None
        return _find(self.shape.face, self.order, self.serendipity and self.shape.dimension == 3)

    @cached_property
    def faces(self) -> Indices:
        """For each face, its nodes in the order of `face`."""
        weights = self.face.of_order(1).basis(self.face.nodes)
        return np.array([self._numbers(weights @ self.nodes[list(c)]) for c in self.shape.faces])

    @cached_property
    def mirrored(self) -> Indices:
        """The order of nodes that turns a cell inside out, by exchanging its last two axes."""
        *first, a, b = range(self.shape.dimension)
        return self._numbers(self.nodes[:, [*first, b, a]])

    @cached_property
    def triangles(self) -> Indices:
        """For an element of two dimensions, flat triangles between its nodes that cover it."""
        complete = self.order == 2 and not self.serendipity
        cells = np.array(self.shape.children if complete else [range(len(self.shape.corners))])
        fan = [[0, k, k + 1] for k in range(1, cells.shape[1] - 1)]
        return cells[:, fan].reshape(-1, 3)

    def _numbers(self, points: Floats) -> Indices:
        """The nodes that lie at these reference points."""
        return self.basis(points).argmax(axis=1)


def _monomials(points: Floats, powers: Indices) -> Floats:
    table = np.stack([np.ones(points.shape), points, points * points], axis=-1)
    return np.prod(table[:, np.arange(points.shape[1]), powers], axis=-1)


ELEMENTS = {
    element.name: element
    for element in (
        Element("line", LINE, 1),
        Element("line3", LINE, 2),
        Element("triangle", TRIANGLE, 1),
        Element("triangle6", TRIANGLE, 2),
        Element("quad", QUADRILATERAL, 1),
        Element("quad8", QUADRILATERAL, 2, serendipity=True),
        Element("quad9", QUADRILATERAL, 2),
        Element("tetra", TETRAHEDRON, 1),
        Element("tetra10", TETRAHEDRON, 2),
        Element("hexahedron", HEXAHEDRON, 1),
        Element("hexahedron20", HEXAHEDRON, 2, serendipity=True),
        Element("hexahedron27", HEXAHEDRON, 2),
    )
}


def _find(shape: Shape, order: int, serendipity: bool = False) -> Element:
    wanted = shape, order, serendipity
    return next(e for e in ELEMENTS.values() if (e.shape, e.order, e.serendipity) == wanted)
