"""Sets of vertices and faces, and which of the nodes between vertices belong to them."""

from collections.abc import Mapping

import numpy as np
from scipy import sparse

from ...energy.assembly.sparsity import incidence
from ...energy.assembly.vectors import Mask
from ...errors import MeshError
from ...graph.graph import Indices
from ..checks import some, unknown
from ..elements.element import Element
from .topology import locate


class UnknownName(MeshError, KeyError):
    """A set that a mesh lacks."""

    __str__ = MeshError.__str__  # A KeyError would put its message in quotes.


class NamedSets(dict[str, np.ndarray]):
    """Named sets of one kind. A name that is missing gets an error that lists the others."""

    def __init__(self, kind: str, sets: Mapping[str, np.ndarray]) -> None:
        super().__init__(sets)
        self.kind = kind

    def __missing__(self, name: str) -> np.ndarray:
        raise UnknownName(unknown(self.kind, name, self))


def face_nodes(name: str, faces: Indices, cells: Indices, element: Element) -> Indices:
    """All nodes of the faces of a set, which are given by their corners."""
    corners = faces.shape[1]
    if len(element.face.nodes) == corners:
        return faces
    near = cells[np.isin(cells, faces).any(axis=1)]
    sides = near[:, element.faces].reshape(-1, len(element.face.nodes))
    rows = locate(faces, sides[:, :corners])
    if len(stray := np.flatnonzero(rows < 0)):
        raise MeshError(
            f"Face set {name!r} has {some('row', stray)}, whose vertices are no face of a cell. "
            "List each face by its corners."
        )
    return sides[rows]


def lying_on(parts: Indices, prolongation: sparse.csr_array) -> Mask:
    """Which nodes lie on some of these faces or cells, each a row of its vertices."""
    parents = (prolongation != 0).astype(int)
    shared = (parents @ incidence(parts, parents.shape[1]).T).tocoo()
    inside = shared.row[shared.data == np.diff(parents.indptr)[shared.row]]
    return np.bincount(inside, minlength=parents.shape[0]) > 0


def spanned(
    members: Mask, prolongation: sparse.csr_array, surface: Indices, patches: Indices
) -> Mask:
    """Which nodes belong to a set of vertices that says nothing of faces.

    A node belongs if all the vertices that it lies between do. The exception is an edge that cuts
    across from one whole patch of the surface to another, as at the corner between two walls.
    """

    def between(vertices: Mask) -> Mask:
        return abs(prolongation) @ ~vertices == 0

    broken = patches[~members[surface].all(axis=1)]
    walls = surface[~np.isin(patches, broken)]
    on_walls = lying_on(walls, prolongation)
    return between(members) & (on_walls | ~between(on_walls[: len(members)]))
