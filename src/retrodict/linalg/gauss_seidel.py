"""Conjugate gradients with a symmetric block Gauss-Seidel preconditioner, by Eisenstat's trick.

Scale the diagonal blocks to the identity, so that the matrix is I + U + Uᵀ. With t = (I + U)⁻¹p,
the preconditioned product is t + (I + Uᵀ)⁻¹(p − t), which costs no more than a plain one
(Eisenstat 1981).
"""

import numpy as np
from scipy import sparse

from ..graph.graph import Floats
from ..kernels.kernel import Kernel
from ..kernels.loops import native_loop
from .krylov import KrylovResult, conjugate_gradients
from .native.state import ENTER, LEAVE, MULTIPLY, PREPARE, GaussSeidelSweeps
from .pattern import BlockPattern

_PATIENCE = 600  # Iterations that cost about as much as a factorisation or a multigrid solve.


class GaussSeidel:
    """A symmetric matrix of 3 × 3 blocks, preconditioned from both sides."""

    def __init__(self, matrix: sparse.bsr_array, pattern: BlockPattern) -> None:
        rows, above = pattern.shape[0], len(pattern.neighbours) // 2
        self._vector = np.empty(3 * rows)
        self._job = GaussSeidelSweeps(rows=rows, task=PREPARE)
        self._job.hold(
            starts=pattern.starts,
            neighbours=pattern.neighbours,
            diagonal=pattern.diagonal,
            blocks=matrix.data,
            roots=np.empty(6 * rows),
            upper=np.empty(9 * above),
            firsts=np.empty(rows + 1, np.int32),
            columns=np.empty(above, np.int32),
            vector=self._vector,
            work=np.empty(3 * rows),
        )
        loop = native_loop("linalg.native.gauss_seidel", "sweeps", "the Gauss-Seidel sweeps")
        self._call = Kernel(loop.address, state=self._job).bind()
        self._call()

    def _apply(self, task: int, vector: Floats) -> Floats:
        """The result is good until the next call."""
        self._vector[:], self._job.task = vector, task
        self._call()
        return self._vector

    def __matmul__(self, vector: Floats) -> Floats:
        return self._apply(MULTIPLY, vector)

    def solve(self, b: Floats, rtol: float) -> KrylovResult:
        """Its `negative_curvature` only says whether the matrix proved indefinite."""
        if not self._job.definite:
            return KrylovResult(b, 0, False, b)
        found = conjugate_gradients(self, self._apply(ENTER, b), lambda r: r, rtol, _PATIENCE)
        return found._replace(x=self._apply(LEAVE, found.x).copy())
