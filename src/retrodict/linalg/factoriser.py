"""The choice of a solver for a symmetric positive definite matrix: Cholesky or multigrid.

The cost of a factorisation follows from the pattern. That of multigrid also depends on the values:
near ν = 0.5 it converges tens of times more slowly. So where it might win, it is first tried on a
random vector, for a small part of the time that a factorisation would take. Costs are counts of
operations, not times, so the choice is the same on every run and for any number of threads.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy import sparse

from ..graph.graph import Floats
from ..runtime.memory import SURELY_FITS, memory_limit
from .cholesky import Cholesky, CholeskyAnalysis
from .krylov import MAX_ITERATIONS, Inverse, conjugate_gradients, probe_vector
from .multigrid import v_cycle
from .pattern import Rows
from .symbolic import DISSECTION_WORK

# Multigrid: the operations of a factorisation that take as long as an iteration, for each entry of
# the matrix and besides; and the iterations for its set-up, and for each digit at best.
_CYCLE_WORK, _CYCLE_OVERHEAD = 250, 5e6
_SET_UP, _BEST_PACE = 8, 3.5
_TRIAL_DIGITS = 2
_SOLVE_WORK = 40  # Likewise for a solve with a factor, for each of its numbers.

_analysis = lru_cache(4)(CholeskyAnalysis)


class Factoriser:
    """Inverts symmetric, positive definite BSR matrices that have one pattern.

    Args:
        method: "cholesky", "pcg" for multigrid, or "auto" for the one that should be faster.
        digits: How many the solves with each matrix will gain between them. The default suits
            Newton's method, with its test of stability and an adjoint.
        negative: For saddle-point matrices instead, their number of negative eigenvalues. Those
            are always factorised, and "definite" then means that they have just so many.

    Attributes:
        exact: Whether it factorises. With "auto", a call may turn this on, for good.
    """

    def __init__(
        self,
        indptr: Rows,
        indices: Rows,
        block: int,
        method: str = "auto",
        digits: float = 20,
        negative: int = 0,
    ) -> None:
        self._pattern = *(np.asarray(x, np.int32).tobytes() for x in (indptr, indices)), block
        method = "cholesky" if negative else method
        self.exact, self._digits, self._negative = method == "cholesky", digits, negative
        self._cholesky: Cholesky | None = None
        self._budget = np.inf  # The iterations of multigrid that cost as much as a factorisation.
        self._suits, self._cycles = False, 0
        if method == "auto":
            cycle = _CYCLE_WORK * len(indices) * block**2 + _CYCLE_OVERHEAD
            least = _SET_UP + _BEST_PACE * digits
            # Multigrid may be done before a nested dissection would be, as on large scalar grids.
            dissect = least * cycle > DISSECTION_WORK * len(indices)
            self._budget = _analysis(*self._pattern, dissect).work / cycle
            if self._budget <= least:
                self._prefer_cholesky()

    def _prefer_cholesky(self) -> None:
        """If it fits in memory. Either way, the choice is final."""
        needed, self._budget = self.analysis.bytes, np.inf
        self.exact = needed <= SURELY_FITS or needed <= memory_limit()

    @property
    def analysis(self) -> CholeskyAnalysis:
        return self._cholesky.analysis if self._cholesky else _analysis(*self._pattern, True)

    @property
    def name(self) -> str:
        """As `stats.solver` reports it."""
        return "cholesky" if self.exact else "pcg"

    @property
    def patience(self) -> int:
        """How many iterations of CG on an old inverse cost less than a new inverse."""
        return int(self.analysis.work / (_SOLVE_WORK * self.analysis.stored)) if self.exact else 0

    def __call__(
        self, matrix: sparse.bsr_array, modes: Callable[[], Floats] | None = None
    ) -> Inverse | None:
        """The inverse, which is good until the next call; or None if the matrix is not definite.

        Multigrid's is approximate, and may be given for an indefinite matrix. Only it calls
        `modes`, for the near-nullspace.
        """
        if not (self._negative or (matrix.diagonal() > 0).all()):
            return None
        if self._cycles > self._budget:  # Multigrid passed its trial, but has slowed since.
            self._prefer_cholesky()
        if not self.exact:
            inverse = self._multigrid(matrix, modes and modes())
            if not self.exact:
                return inverse
            del inverse
        # After Ctrl-C, other threads may still be writing to the factor, so it is not used again.
        cholesky, self._cholesky = self._cholesky or Cholesky(self.analysis, self._negative), None
        definite, self._cholesky = cholesky.factorise(matrix), cholesky
        return cholesky.solve if definite else None

    def _multigrid(self, matrix: sparse.bsr_array, modes: Floats | None) -> Inverse | None:
        """A V-cycle that counts its calls. If it fails its trial, Cholesky's method takes over."""
        if (cycle := v_cycle(matrix, modes)) is None:
            return None
        if self._budget < np.inf and not self._suits:
            pace = min(self._budget - _SET_UP, MAX_ITERATIONS) / self._digits
            probe, limit = probe_vector(matrix.shape[0]), int(_TRIAL_DIGITS * pace)
            trial = conjugate_gradients(matrix, probe, cycle, 10.0**-_TRIAL_DIGITS, limit)
            self._suits = trial.converged
            if not trial.converged and trial.iterations == limit:
                self._prefer_cholesky()

        def counted(r: Floats) -> Floats:
            self._cycles += 1
            return cycle(r)

        self._cycles = 0
        return counted
