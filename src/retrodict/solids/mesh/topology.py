"""Mesh topology: which cells share a face, the boundary, and the connected components.

The faces of a plane cell are its edges.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ...errors import MeshError
from ...graph.graph import Floats, Indices
from ..checks import some
from ..elements.element import Element
from ..elements.shapes import Shape
from ..materials.tensors import normals


class Topology(NamedTuple):
    """How the cells of a mesh meet."""

    surface: Indices  # The corners of the faces that belong to one cell only, facing out.
    owners: Indices  # That cell, for each.
    sides: Indices  # Which of that cell's faces it is.
    components: Indices  # For each cell, a label shared by all that its faces lead to.

    def surface_nodes(self, cells: Indices, element: Element) -> Indices:
        """All nodes of each face of the surface, for these cells as elements of any order."""
        return cells[self.owners[:, None], element.faces[self.sides]]


def match_faces(cells: Indices, element: Element, flipped: np.ndarray) -> Topology:
    """Match the faces of cells of positive volume, of which some were `flipped` to be so.

    Two neighbours run round their common face in opposite senses, unless they lie on the same side
    of it. That tells a tangle from a mesh that is merely wound inconsistently.
    """
    shape, each = element.shape, len(element.faces)
    sides = cells[:, shape.faces].reshape(-1, len(shape.faces[0]))
    keys, sense = labels(sides), _sense(sides)
    order = np.argsort(2 * keys + sense)
    keys = keys[order]
    shared = np.flatnonzero(keys[1:] == keys[:-1])
    first, second = order[shared], order[shared + 1]
    pairs = np.stack([first, second]) // each
    if (clash := sense[first] == sense[second]).any():
        raise _tangle(shape, pairs[:, clash], flipped)
    if element.order > 1:
        nodes = np.sort(cells[:, element.faces].reshape(len(sides), -1), axis=1)
        if (torn := (nodes[first] != nodes[second]).any(axis=1)).any():
            both = some(shape.name, np.sort(pairs[:, torn.argmax()]))
            raise MeshError(
                f"The {both} share the corners of a face, but not the nodes between them. Merge "
                "nodes that coincide, and check their order."
            )
    outer = np.ones(len(sides), bool)
    outer[first] = outer[second] = False
    return Topology(sides[outer], *divmod(np.flatnonzero(outer), each), joined(pairs, len(cells)))


def joined(pairs: Indices, count: int) -> Indices:
    """A label for each of `count` things, shared by all that the two rows of `pairs` link."""
    links = coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), (count, count))
    return connected_components(links, directed=False)[1]


def _tangle(shape: Shape, pairs: Indices, flipped: np.ndarray) -> MeshError:
    """Blame the cells that are wound unlike most, or else those that overlap the most."""
    involved, overlaps = np.unique(pairs, return_counts=True)
    odd = flipped[involved] != (flipped.mean() > 0.5)
    culprits = involved[odd if odd.any() else overlaps == overlaps.max()]
    other = pairs[::-1][pairs == culprits[0]][0]
    return MeshError(
        f"The mesh is tangled at {some(shape.name, culprits)}: {culprits[0]} overlaps its "
        f"neighbour {other}, so one is inside out or repeated. Move its vertices, or remesh."
    )


def _sense(faces: Indices) -> np.ndarray:
    """Which way each face runs from its lowest corner: to the higher of its neighbours, or not."""
    if faces.shape[1] == 2:
        return faces[:, 0] > faces[:, 1]
    rows, lowest = np.arange(len(faces)), faces.argmin(axis=1)
    return faces[rows, (lowest + 1) % faces.shape[1]] > faces[rows, lowest - 1]


def folds(points: Floats, surface: Indices, face: Element) -> tuple[Indices, Indices, Floats]:
    """Where the faces of a closed surface meet.

    Returns:
        Each junction's corners, its two faces in two rows, and the cosine between their normals.
    """
    linear = face.of_order(1)
    normal = normals(linear.tangents(points[surface], linear.nodes.mean(axis=0)[None]))[:, 0]
    normal /= np.linalg.norm(normal, axis=1, keepdims=True)
    ends = np.array(face.shape.faces or [[0], [1]])
    junctions = surface[:, ends].reshape(-1, ends.shape[1])
    both = np.argsort(labels(junctions), kind="stable").reshape(-1, 2).T
    pairs = both // len(ends)
    return junctions[both[0]], pairs, np.sum(normal[pairs[0]] * normal[pairs[1]], axis=1)


def labels(cells: np.ndarray) -> np.ndarray:
    """An integer for each row, equal for rows that hold the same vertices in any order."""
    base = int(cells.max(initial=0)) + 1
    keys = np.zeros(len(cells), np.int64)
    for column in np.sort(cells, axis=1).T:
        if (int(keys.max(initial=0)) + 1) * base >= 2**62:
            keys = np.unique(keys, return_inverse=True)[1]
        keys = keys * base + column
    return keys


def locate(faces: np.ndarray, among: np.ndarray) -> np.ndarray:
    """For each face, the row of `among` with the same corners, or −1."""
    keys = np.unique(labels(np.concatenate([among, faces])), return_inverse=True)[1]
    rows = np.full(len(keys), -1)
    rows[keys[: len(among)]] = np.arange(len(among))
    return rows[keys[len(among) :]]
