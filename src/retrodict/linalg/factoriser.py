"""The choice of a solver for a symmetric positive definite matrix: Cholesky or multigrid."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy import sparse

from ..graph.graph import Floats
from .banded import SINGULAR, BandedCholesky, BandOrdering
from .krylov import Inverse
from .multigrid import v_cycle
from .pattern import Rows
from .superlu import factorised

_MAX_BAND = 2**27  # Numbers: 1 GiB.
# For each entry, a solve by multigrid takes as long as this many operations on a band.
_MULTIGRID_WORK = 15_000


_ordering = lru_cache(4)(BandOrdering)


class Factoriser:
    """Inverts symmetric, positive definite BSR matrices that have one pattern.

    Args:
        method: "cholesky", "pcg" for multigrid, or "auto" for the one that should be faster.
    """

    def __init__(self, indptr: Rows, indices: Rows, block: int, method: str = "auto") -> None:
        pattern = (np.asarray(x, np.int32).tobytes() for x in (indptr, indices))
        self.ordering = _ordering(*pattern, block)
        numbers, depth = self.ordering.size * self.ordering.depth, self.ordering.depth
        self._fits = numbers <= _MAX_BAND
        narrow = self._fits and numbers * depth <= _MULTIGRID_WORK * self.ordering.entries
        self.exact = method == "cholesky" or (method == "auto" and narrow)
        self._band: BandedCholesky | None = None

    @property
    def name(self) -> str:
        """As `stats.solver` reports it."""
        return "cholesky" if self.exact else "pcg"

    @property
    def patience(self) -> int:
        """How many iterations of CG on an old inverse cost less than a new inverse."""
        return self.ordering.depth // 30 if self.exact else 0

    def __call__(
        self, matrix: sparse.bsr_array, modes: Callable[[], Floats] | None = None
    ) -> Inverse | None:
        """The inverse, which is good until the next call; or None if the matrix is not definite.

        Multigrid's is approximate, and may be given for an indefinite matrix. Only it calls
        `modes`, for the near-nullspace.
        """
        diagonal = matrix.diagonal()
        if not (diagonal > 0).all():
            return None
        if not self.exact:
            return v_cycle(matrix, modes and modes())
        if not self._fits:
            return _ldl(matrix, diagonal)
        # After Ctrl-C, LAPACK may still be writing to the band, so it is not used again.
        band, self._band = self._band or BandedCholesky(self.ordering), None
        definite, self._band = band.factorise(matrix.data.reshape(-1)), band
        return band.solve if definite else None


def _ldl(matrix: sparse.bsr_array, diagonal: Floats) -> Inverse | None:
    """Sparse LDLᵀ, where no band fits: SuperLU without pivoting has D on U's diagonal."""
    if (factors := factorised(matrix.tocsc(), 0.0)) is None:
        return None
    unmoved = (factors.rows == factors.columns).all()
    return factors.solve if unmoved and (factors.pivots > SINGULAR * diagonal).all() else None
