"""SciPy's SuperLU, for matrices that need pivots.

It runs aside, so that Ctrl-C works. SciPy ties its memory to the thread that took it
(`_superlu_utils.c`), so the factors are copied out there, and the substitutions are ours.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse.linalg import splu

from ..graph.graph import Floats, Indices
from ..kernels.kernel import Kernel
from ..kernels.loops import native_loop
from ..runtime.interrupts import aside
from .native.state import Triangle


def _triangle(matrix: Any, lower: bool) -> Kernel:
    """A kernel of (whether to transpose, vector) that solves in place with a triangular matrix."""
    state: Any = Triangle()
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
class Factors:
    """LU is the matrix with its rows and its columns moved to these places."""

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


def factorised(matrix: Any, *arguments: Any, **options: Any) -> Factors | None:
    """The factors that `splu` finds with these arguments, or None if a pivot is exactly zero."""

    def copied() -> tuple[Indices, Indices, Any, Any]:
        factors = splu(matrix.astype(float, copy=False), *arguments, **options)
        return factors.perm_r.astype(np.intp), factors.perm_c.astype(np.intp), factors.L, factors.U

    try:
        [(rows, columns, lower, upper)] = aside([copied])
    except RuntimeError as error:
        if "malloc" in str(error).lower():
            raise MemoryError("SuperLU has run out of memory. Use a coarser grid.") from error
        return None
    pivots = upper.diagonal()[columns]
    return Factors(rows, columns, _triangle(lower, True), _triangle(upper, False), pivots)
