"""A body's finite element space: its nodes, and the maps between those and the mesh's vertices.

Users give and get arrays by vertex. Order 2 adds nodes after the vertices of a linear mesh. Order 1
on a second-order mesh uses only the corners, and the vertices between them follow.
"""

import numpy as np
from scipy import sparse

from ..energy.assembly.vectors import Mask
from ..graph.graph import Floats, Indices
from ..trace.python.adapt import adapt
from .elements.shapes import quadrature
from .materials.tensors import det
from .mesh.mesh import Mesh
from .mesh.refinement import elevated, straightened


class Discretisation:
    """Elements of one order on a mesh.

    Attributes:
        element: That of the displacement, on the nodes of `cells`.
        geometry: That of the rest shape, on the first nodes of each cell, which are vertices.
        points: The vertices at rest, with as many coordinates as the cells have dimensions.
        prolongation: The matrix from values at the vertices to values at all `count` nodes.
        used: The nodes that are in a cell. Any other is no part of the body.
    """

    def __init__(self, mesh: Mesh, order: int) -> None:
        self.mesh, self.points = mesh, mesh.points[:, : mesh.dimension]
        self.element = mesh.element.of_order(order)
        self.geometry = self.element if order == 1 else mesh.element
        self.vertices, self.quadrature = len(self.points), self.element.quadrature(self.geometry)
        given = mesh.cells[:, : len(self.geometry.nodes)]
        self.cells, self.prolongation = elevated(given, self.geometry, self.element, self.vertices)
        self.count: int = self.prolongation.shape[0]
        self.used = np.flatnonzero(np.bincount(self.cells.ravel()))
        self._follow = None
        if order < mesh.element.order:
            self._follow = straightened(mesh.cells, mesh.element, self.vertices)

    @property
    def geometry_cells(self) -> Indices:
        return self.cells[:, : len(self.geometry.nodes)]

    @property
    def surface(self) -> Indices:
        """The nodes of each face of the mesh's surface."""
        return self.mesh.topology.surface_nodes(self.cells, self.element)

    def on_nodes(self, values: Floats) -> Floats:
        """Vectors at the vertices, interpolated."""
        if self.count == self.vertices:
            return values
        return np.concatenate([values, _product(self.prolongation[self.vertices :], values)], -2)

    def on_vertices(self, values: Floats) -> Floats:
        """Vectors at the nodes, read at the vertices."""
        values = values[..., : self.vertices, :]
        return values if self._follow is None else _product(self._follow, values)

    def forces_on_nodes(self, forces: Floats) -> Floats:
        """Point forces at the vertices, which do the same work."""
        forces = forces if self._follow is None else _product(self._follow.T, forces)
        return np.pad(forces, ((0, self.count - self.vertices), (0, 0)))

    def forces_on_vertices(self, forces: Floats, loaded: Mask) -> Floats:
        """Forces on the `loaded` nodes, shared among the vertices with their sum and moment."""
        own, added = forces[..., : self.vertices, :], np.flatnonzero(loaded[self.vertices :])
        if not len(added):
            return own
        added += self.vertices
        return own + _product(self.prolongation[added].T, forces[..., added, :])

    def integrals(self, power: int) -> Floats:
        """∫ Nᵖ dV of each basis function of each cell, for p = 1 or 2."""
        element, geometry = self.element, self.geometry
        degree = max(power * element.order, geometry.volume_degree)
        points, weights = quadrature(element.shape, degree)
        table = weights[:, None] * element.basis(points) ** power
        if geometry.volume_degree == 0:  # The Jacobian is the same at all points.
            points, table = points[:1], table.sum(axis=0, keepdims=True)
        return det(geometry.tangents(self.points[self.geometry_cells], points)) @ table

    def summed(self, nodes: Indices, values: Floats) -> Floats:
        """For each node, the sum of the values, or of the vectors, that `nodes` gives to it."""
        columns = values.reshape(nodes.size, -1).T
        sums = [np.bincount(nodes.ravel(), column, self.count) for column in columns]
        return np.stack(sums, axis=1, dtype=float).reshape(self.count, *values.shape[nodes.ndim :])


def _product(matrix: sparse.sparray, values: Floats) -> Floats:
    """A sparse matrix times vectors, which may be traced, and may have frames before their rows."""
    rows = np.moveaxis(values, -2, 0)
    product = adapt(matrix.dot)(rows.reshape(len(rows), -1))
    return np.moveaxis(product.reshape(-1, *rows.shape[1:]), 0, -2)
