"""Mesh topology: which tetrahedra share a face, the boundary, and the connected components."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ...errors import MeshError
from ...graph.graph import Indices
from ..checks import some
from ..elements.tetrahedron import FACES


class Topology(NamedTuple):
    """How the tetrahedra of a mesh meet."""

    surface: Indices  # The triangles that belong to one tetrahedron only, facing out.
    owners: Indices  # That tetrahedron, for each.
    components: Indices  # For each tetrahedron, a label shared by all that its faces lead to.


def match_faces(tets: np.ndarray, flipped: np.ndarray) -> Topology:
    """Match the faces of tetrahedra of positive volume, of which some were `flipped` to be so.

    Two neighbours run round their common face in opposite senses, unless they lie on the same side
    of it. That tells a tangle from a mesh that is merely wound inconsistently.
    """
    sides = tets[:, FACES].reshape(-1, 3)
    keys = labels(sides)
    order = np.argsort(2 * keys + _sense(sides))
    keys = keys[order]
    shared = np.flatnonzero(keys[1:] == keys[:-1])
    first, second = order[shared], order[shared + 1]
    clash = _sense(sides[first]) == _sense(sides[second])
    if clash.any():
        raise _tangle(first[clash] // 4, second[clash] // 4, flipped)
    outer = np.ones(len(sides), bool)
    outer[first] = outer[second] = False
    neighbours = coo_array((np.ones(len(first), bool), (first // 4, second // 4)), (len(tets),) * 2)
    components = connected_components(neighbours, directed=False)[1]
    return Topology(sides[outer], np.flatnonzero(outer) // 4, components)


def _tangle(first: np.ndarray, second: np.ndarray, flipped: np.ndarray) -> MeshError:
    """Blame the tetrahedra that are wound unlike most, or else those that overlap the most."""
    involved, overlaps = np.unique([first, second], return_counts=True)
    odd = flipped[involved] != (flipped.mean() > 0.5)
    culprits = involved[odd if odd.any() else overlaps == overlaps.max()]
    other = np.concatenate([second[first == culprits[0]], first[second == culprits[0]]])[0]
    return MeshError(
        f"The mesh is tangled at {some('tetrahedron', culprits)}: {culprits[0]} overlaps its "
        f"neighbour {other}, so one is inside out or repeated. Move its vertices, or remesh."
    )


def _sense(triangles: np.ndarray) -> np.ndarray:
    """Whether each triangle is an odd permutation of its sorted corners."""
    a, b, c = triangles.T
    return (a > b) ^ (b > c) ^ (a > c)


def labels(cells: np.ndarray) -> np.ndarray:
    """An integer for each row, equal for rows that hold the same vertices in any order."""
    base = int(cells.max(initial=0)) + 1
    keys = np.zeros(len(cells), np.int64)
    for column in np.sort(cells, axis=1).T:
        if (int(keys.max(initial=0)) + 1) * base >= 2**62:
            keys = np.unique(keys, return_inverse=True)[1]
        keys = keys * base + column
    return keys


def locate(triangles: np.ndarray, among: np.ndarray) -> np.ndarray:
    """For each triangle, the row of `among` with the same corners, or −1."""
    keys = np.unique(labels(np.concatenate([among, triangles])), return_inverse=True)[1]
    rows = np.full(len(keys), -1)
    rows[keys[: len(among)]] = np.arange(len(among))
    return rows[keys[len(among) :]]
