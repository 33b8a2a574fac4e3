"""Algebra of 2 × 2 and 3 × 3 tensors, in closed forms that have few operations and no branches.

Each function also takes a stack of matrices.
"""

import numpy as np

from ...graph.graph import Floats


def det(A: Floats) -> Floats:
    """The determinant, as a polynomial, so smooth even where A is singular."""
    if A.shape[-1] == 2:
        return A[..., 0, 0] * A[..., 1, 1] - A[..., 0, 1] * A[..., 1, 0]
    return np.sum(A[..., 0, :] * np.cross(A[..., 1, :], A[..., 2, :]), axis=-1)


def second_invariant(A: Floats) -> Floats:
    """The sum of the principal 2 × 2 minors of a 3 × 3 matrix."""
    i, j = [0, 1, 2], [1, 2, 0]
    return np.sum(A[..., i, i] * A[..., j, j] - A[..., i, j] * A[..., j, i], axis=-1)


def deviator(A: Floats) -> Floats:
    """The part of a 3 × 3 matrix that has no trace."""
    return A - np.trace(A, axis1=-2, axis2=-1)[..., None, None] / 3 * np.eye(3)


def dilatation(H: Floats) -> Floats:
    """det(I + H) − 1, with all its digits however small H is."""
    return np.trace(H, axis1=-2, axis2=-1) + second_invariant(H) + det(H)


def inverse(A: Floats) -> Floats:
    """The inverse, by cofactors."""
    if A.shape[-1] == 2:
        adjugate = A[..., ::-1, ::-1].mT * np.array([[1, -1], [-1, 1]])
    else:
        a, b, c = (A[..., i, :] for i in range(3))
        adjugate = np.stack([np.cross(b, c), np.cross(c, a), np.cross(a, b)], axis=-1)
    return adjugate * (1 / det(A))[..., None, None]


def normals(tangents: Floats) -> Floats:
    """The vector area that two tangents span in space, or that one has on its right in a plane."""
    if tangents.shape[-1] == 2:
        return tangents[..., 0, ::-1] * np.array([1, -1])
    return np.cross(tangents[..., 0, :], tangents[..., 1, :])
