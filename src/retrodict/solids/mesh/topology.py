"""The shapes of tetrahedra, and how they join. Formulas take plain or traced values."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ...errors import MeshError
from ..checks import some

# The faces of a tetrahedron of positive volume, anticlockwise from outside.
SIDES = np.array([[0, 2, 1], [0, 1, 3], [1, 2, 3], [0, 3, 2]])

_FLAT = 1e-12  # A volume below this fraction of the longest edge cubed is taken for none.


def det(A: Any) -> Any:
    """The determinant of a 3 × 3 matrix, as a polynomial, so smooth even where A is singular."""
    return A[0] @ np.cross(A[1], A[2])


def inverse(A: Any) -> Any:
    """The inverse of a 3 × 3 matrix, by cofactors."""
    cofactors = [np.cross(A[1], A[2]), np.cross(A[2], A[0]), np.cross(A[0], A[1])]
    return np.stack(cofactors, axis=1) / det(A)


def edges(x: Any) -> Any:
    """The matrix whose columns run from the first of four corners to the others."""
    return (x[1:] - x[0]).T


def signed_volumes(points: Any, tets: np.ndarray) -> Any:
    origin = points[tets[:, 0]]
    a, b, c = (points[tets[:, corner]] - origin for corner in (1, 2, 3))
    return np.sum(a * np.cross(b, c), axis=1) / 6


def winding(points: np.ndarray, tets: np.ndarray) -> np.ndarray:
    """Which tetrahedra have a positive volume. Raises if one has none."""
    corners = points.T.take(tets.T, axis=1)  # By axis and corner, so that rows are contiguous.
    spans = corners[:, 1:] - corners[:, :1]
    volumes = np.sum(spans[0] * np.cross(spans[1], spans[2], axis=0), axis=0) / 6
    length = np.abs(spans).max(axis=(0, 1))
    rounding = np.finfo(float).eps * np.abs(corners[:, 0]).max(axis=0)
    flat = np.flatnonzero(np.abs(volumes) <= (_FLAT * length + rounding) * length**2)
    if len(flat):
        raise MeshError(
            f"There is no volume in {some('tetrahedron', flat)}: "
            f"{some('vertex', tets[flat[0]])} lie in one plane. Remove what is flat, or remesh."
        )
    return volumes > 0


class Joints(NamedTuple):
    """How the tetrahedra of a mesh meet."""

    surface: np.ndarray  # The triangles that belong to one tetrahedron only, facing out.
    owners: np.ndarray  # That tetrahedron, for each.
    pieces: np.ndarray  # For each tetrahedron, a label shared by all that its faces lead to.


def join(tets: np.ndarray, flipped: np.ndarray) -> Joints:
    """Match the faces of tetrahedra of positive volume, of which some were `flipped` to be so.

    Two neighbours run round their common face in opposite senses, unless they lie on the same side
    of it. That tells a tangle from a mesh that is merely wound inconsistently.
    """
    sides = tets[:, SIDES].reshape(-1, 3)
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
    pieces = connected_components(neighbours, directed=False)[1]
    return Joints(sides[outer], np.flatnonzero(outer) // 4, pieces)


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
