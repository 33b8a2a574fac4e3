"""Algebraic multigrid by smoothed aggregation, from PyAMG, as a preconditioner."""

import warnings

import numpy as np
from scipy import sparse

from ..graph.graph import Floats
from .krylov import Inverse


def v_cycle(matrix: sparse.bsr_array, modes: Floats | None) -> Inverse | None:
    """One V-cycle, symmetric as conjugate gradients need; or None if the set-up fails.

    The columns of `modes` span the near-nullspace. By default those are the constant vectors.
    """
    import pyamg

    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        try:
            levels = pyamg.smoothed_aggregation_solver(
                matrix if matrix.blocksize[0] > 1 else matrix.tocsr(),
                modes,
                smooth=("jacobi", {"weighting": "local"}),  # The default draws random numbers.
                presmoother=("gauss_seidel", {"sweep": "forward"}),
                postsmoother=("gauss_seidel", {"sweep": "backward"}),
                improve_candidates=None,
                max_coarse=60,
            )
        except (np.linalg.LinAlgError, ValueError):
            return None

    def cycle(b: Floats, depth: int = 0) -> Floats:
        level = levels.levels[depth]
        if depth + 1 == len(levels.levels):
            return levels.coarse_solver(level.A, b)
        x = np.zeros(len(b))
        level.presmoother(level.A, x, b)
        x += level.P @ cycle(level.R @ (b - level.A @ x), depth + 1)
        level.postsmoother(level.A, x, b)
        return x

    return cycle


def rigid_body_modes(points: Floats) -> Floats:
    """The near-nullspace of elasticity, as columns: translations, and in 2D or 3D rotations."""
    count, dimension = points.shape
    modes = [np.broadcast_to(axis, points.shape) for axis in np.eye(dimension)]
    if dimension <= 3 and (extent := np.ptp(points, axis=0).max()) > 0:
        arms = (points - points.mean(axis=0)) / extent
        for i, j in zip(*np.triu_indices(dimension, 1), strict=True):
            modes.append(turn := np.zeros(points.shape))
            turn[:, i], turn[:, j] = -arms[:, j], arms[:, i]
    return np.stack(modes, axis=-1).reshape(count * dimension, -1)
