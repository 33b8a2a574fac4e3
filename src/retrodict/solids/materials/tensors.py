"""Algebra of 3 × 3 tensors, in closed forms that have few operations and no branches."""

import numpy as np

from ...graph.graph import Floats


def det(A: Floats) -> float:
    """The determinant of a 3 × 3 matrix, as a polynomial, so smooth even where A is singular."""
    return A[0] @ np.cross(A[1], A[2])


def inverse(A: Floats) -> Floats:
    """The inverse of a 3 × 3 matrix, by cofactors."""
    cofactors = [np.cross(A[1], A[2]), np.cross(A[2], A[0]), np.cross(A[0], A[1])]
    return np.stack(cofactors, axis=1) / det(A)
