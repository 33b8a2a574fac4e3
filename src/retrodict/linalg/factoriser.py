"""Inverses of sparse symmetric matrices, exact or approximate: Cholesky, LU and multigrid."""

import warnings
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from ..energy.assembly.element_loop import Table
from ..graph.graph import Floats
from .banded import SINGULAR, Analysis, Band
from .krylov import Inverse
from .superlu import Factors, factorised

_MAX_BAND = 2**27  # Numbers: 1 GiB.
# For each entry, a solve by multigrid takes as long as this many operations on a band.
_MULTIGRID_WORK = 15_000


_analysis = lru_cache(4)(Analysis)


class Factoriser:
    """Inverts symmetric, positive definite BSR matrices that have one pattern.

    Args:
        method: "cholesky", "pcg" for multigrid, or "auto" for the one that should be faster.
    """

    def __init__(self, indptr: Any, indices: Any, block: int, method: str = "auto") -> None:
        self.analysis = _analysis(Table(indptr), Table(indices), block)
        numbers, depth = self.analysis.size * self.analysis.depth, self.analysis.depth
        self._fits = numbers <= _MAX_BAND
        narrow = self._fits and numbers * depth <= _MULTIGRID_WORK * self.analysis.entries
        self.exact = method == "cholesky" or (method == "auto" and narrow)
        self._band: Band | None = None

    @property
    def name(self) -> str:
        return "cholesky" if self.exact else "pcg"

    @property
    def patience(self) -> int:
        """How many iterations of CG on an old inverse cost less than a new inverse."""
        return self.analysis.depth // 30 if self.exact else 0

    def __call__(self, matrix: Any, modes: Callable[[], Floats] | None = None) -> Inverse | None:
        """The inverse, which is good until the next call; or None if the matrix is not definite.

        Multigrid's is approximate, and may be given for an indefinite matrix. It needs the motions
        that cost little energy, which `modes` gives as columns; by default, the uniform ones.
        """
        diagonal = matrix.diagonal()
        if not (diagonal > 0).all():
            return None
        if not self.exact:
            return _multigrid(matrix, modes and modes())
        if not self._fits:
            return _ldl(matrix, diagonal)
        # After Ctrl-C, LAPACK may still be writing to the band, so it is not used again.
        band, self._band = self._band or Band(self.analysis), None
        definite, self._band = band.factorise(matrix.data.reshape(-1)), band
        return band.solve if definite else None


def _nearly_symmetric(matrix: Any, threshold: float) -> Factors | None:
    """A pivot stays on the diagonal if it is this share of its column's largest entry."""
    options = {"SymmetricMode": True}
    return factorised(matrix.tocsc(), "MMD_AT_PLUS_A", threshold, options=options)


def _ldl(matrix: Any, diagonal: Floats) -> Inverse | None:
    """SuperLU without pivoting, in a minimum-degree order. The diagonal of U is that of LDLᵀ."""
    if (factors := _nearly_symmetric(matrix, 0.0)) is None:
        return None
    unmoved = (factors.rows == factors.columns).all()
    return factors.solve if unmoved and (factors.pivots > SINGULAR * diagonal).all() else None


def pivoted(matrix: Any) -> Factors | None:
    """SuperLU's factors of any square matrix, or None if it is singular."""
    matrix = matrix.tocsc()
    if (factors := _nearly_symmetric(matrix, 0.1)) is None:
        return None
    # Rounding hides a singular matrix from elimination. This estimates its condition number.
    x = factors.solve(abs(matrix).sum(axis=1) * irregular(matrix.shape[0]))
    return factors if np.abs(x).max() < 10 / SINGULAR else None


def equilibrated(matrix: Any) -> tuple[Floats, Floats]:
    """Powers of 2 for rows and for columns, which bring the largest entry of each near 1 (Ruiz)."""
    entries = abs(matrix).tocoo()
    scales = np.ones((2, matrix.shape[0]))
    for _ in range(12):
        scaled = entries.data * scales[0, entries.row] * scales[1, entries.col]
        largest = np.zeros(scales.shape)
        np.maximum.at(largest[0], entries.row, scaled)
        np.maximum.at(largest[1], entries.col, scaled)
        scales /= np.sqrt(np.where(largest > 0, largest, 1))
    rows, columns = 2 ** np.round(np.log2(scales))
    return rows, columns


def irregular(size: int) -> Floats:
    """A fixed vector that has a share in every mode of a mesh."""
    return np.random.default_rng(0).standard_normal(size)


def _multigrid(matrix: Any, modes: Floats | None) -> Inverse | None:
    """One V-cycle of smoothed aggregation, symmetric as conjugate gradients need."""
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


def rigid_modes(points: Floats) -> Floats:
    """As columns: translations, and for points in a plane or in space, small rotations."""
    count, dimension = points.shape
    modes = [np.broadcast_to(axis, points.shape) for axis in np.eye(dimension)]
    if dimension <= 3 and (extent := np.ptp(points, axis=0).max()) > 0:
        arms = (points - points.mean(axis=0)) / extent
        for i, j in zip(*np.triu_indices(dimension, 1), strict=True):
            modes.append(turn := np.zeros(points.shape))
            turn[:, i], turn[:, j] = -arms[:, j], arms[:, i]
    return np.stack(modes, axis=-1).reshape(count * dimension, -1)
