"""Sparse LU with partial pivoting, from SciPy's SuperLU.

It runs on another thread, so that Ctrl-C works. SciPy ties the factors' memory to the thread that
took it (`_superlu_utils.c`), so they are copied out there, and the substitutions are ours.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csc_array, diags_array
from scipy.sparse.linalg import splu

from ..graph.graph import Floats, Indices
from ..kernels.kernel import Kernel
from ..kernels.loops import native_loop
from ..runtime.interrupts import aside
from .native.state import TriangularMatrix


def _triangle(matrix: csc_array, lower: bool) -> Kernel:
    """A kernel of (whether to transpose, vector) that solves in place with a triangular matrix."""
    state = TriangularMatrix()
    state.size, state.lower = matrix.shape[0], lower
    state.hold(
        starts=np.asarray(matrix.indptr, np.int32),
        rows=np.asarray(matrix.indices, np.int32),
        values=matrix.data,
        diagonal=matrix.diagonal(),
    )
    loop = native_loop("linalg.native.triangles", "substitute", "the triangular solver")
    return Kernel(loop.address, state=state)


@dataclass(frozen=True)
class SuperLUFactors:
    """LU = PAQ, where P and Q move A's rows and columns to the places in `rows` and `columns`."""

    rows: Indices
    columns: Indices
    lower: Kernel
    upper: Kernel
    pivots: Floats  # Of each of the matrix's columns.

    def solve(self, b: Floats, transposed: bool = False) -> Floats:
        order = -1 if transposed else 1
        before, after = (self.rows, self.columns)[::order]
        x = np.empty(len(before))
        x[before] = b
        for triangle in (self.lower, self.upper)[::order]:
            triangle(np.array([transposed], np.int64), x)
        return x[after]


def factorised(matrix: csc_array, threshold: float | None = None) -> SuperLUFactors | None:
    """The factors, or None if a pivot is exactly zero.

    With a `threshold`, SuperLU is in its symmetric mode, with a minimum-degree order: a pivot stays
    on the diagonal if it is at least this share of its column's largest entry.
    """
    order, options = (None, {}) if threshold is None else ("MMD_AT_PLUS_A", {"SymmetricMode": True})

    def copied(a: csc_array) -> tuple[Indices, Indices, csc_array, csc_array] | None:
        try:
            factors = splu(a.astype(float, copy=False), order, threshold, options=options)
        except RuntimeError:
            return None
        return factors.perm_r.astype(np.intp), factors.perm_c.astype(np.intp), factors.L, factors.U

    if (found := aside([lambda: copied(matrix)])[0]) is None:
        # SciPy raises the same error for a zero pivot and for a failed allocation. Only the second
        # can happen to a diagonally dominant matrix with the same entries.
        dominant = abs(matrix) + diags_array(1 + 2 * np.ravel(abs(matrix).sum(axis=0)))
        if np.isfinite(dominant.data).all() and not aside([lambda: copied(dominant.tocsc())])[0]:
            raise MemoryError("SuperLU has run out of memory. Use a coarser grid.")
        return None
    rows, columns, lower, upper = found
    pivots = upper.diagonal()[columns]
    return SuperLUFactors(rows, columns, _triangle(lower, True), _triangle(upper, False), pivots)
