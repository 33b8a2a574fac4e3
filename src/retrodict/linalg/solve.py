"""Sparse linear systems behind one interface: Cholesky, multigrid with CG, or pivoted LU."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from ..energy.fields import real_array
from ..errors import DataError, SolveError
from ..graph.graph import Block, Floats, Graph, Indices
from ..graph.structure import Node
from ..runtime.parallel import serial_blas
from ..trace.array import Traced, has_traced
from ..trace.tape import refuse
from .cuda.blocks import BlockMatrix
from .factoriser import Factoriser, Inverse, equilibrated, pivoted
from .krylov import conjugate_gradients, minimal_residual
from .superlu import Factors

_METHODS = ("auto", "cholesky", "pcg")
_SYMMETRY = 1e-12  # An asymmetry this small, beside the largest entry, is rounding.


@dataclass
class System:
    """A matrix with an approximate inverse, if it has one, and LU factors if that fails."""

    matrix: Any
    inverse: Inverse | None
    symmetric: bool
    rtol: float
    may_pivot: bool = True
    iterations: int = 0
    factors: Factors | None = None

    def solve(self, b: Floats, transposed: bool = False) -> Floats | None:
        """The solution, or None if none is found."""
        if not np.isfinite(b).all():
            return np.full_like(b, np.nan)
        with serial_blas():
            if self.inverse is not None:
                if self.symmetric:
                    found = conjugate_gradients(self.matrix, b, self.inverse, self.rtol)
                else:
                    matrix = self.matrix.T if transposed else self.matrix
                    found = minimal_residual(matrix, b, self.inverse, self.rtol)
                self.iterations += found.iterations
                if found.converged:
                    return found.x
            if isinstance(self.matrix, BlockMatrix):  # A GPU has no LU, so this stands in for it.
                matrix = self.matrix.T if transposed else self.matrix
                found = minimal_residual(matrix, b, self.inverse or np.positive, self.rtol)
                return found.x if found.converged else None
            if self.may_pivot:
                self.inverse, self.may_pivot, self.factors = None, False, pivoted(self.matrix)
            if self.factors is None:
                return None
            matrix = self.matrix.T if transposed else self.matrix
            x = self.factors.solve(b, transposed)
            return x + self.factors.solve(b - matrix @ x, transposed)


def is_symmetric(entries: Floats, differences: Floats) -> bool:
    """Whether a matrix differs from its transpose by no more than rounding."""
    return not differences.size or bool(
        np.abs(differences).max() <= _SYMMETRY * np.abs(entries).max()
    )


def linear_solve(matrix: Any, b: ArrayLike, method: str = "auto", rtol: float = 1e-10) -> Any:
    """The solution x of `matrix @ x = b`, shaped like `b`, and differentiable with respect to it.

    Args:
        matrix: A square SciPy sparse matrix, or an array.
        b: A vector, a matrix of columns, or an array shaped like a field that flattens to a vector.
        method: "cholesky", or "pcg" for conjugate gradients with multigrid. Both need a symmetric,
            positive definite matrix. "auto" takes the faster, and pivoted LU for any other matrix.
        rtol: Iterations stop when |b − Ax| ≤ rtol |b|.
    """
    if method not in _METHODS:
        raise DataError(
            f"method={method!r} is unknown. Choose from {', '.join(map(repr, _METHODS))}."
        )
    if not 0 < rtol < 1:
        raise DataError(f"rtol={rtol!r} is not a relative tolerance. Choose one between 0 and 1.")
    matrix, b = _square(matrix), real_array(b, "the right-hand side")
    size = matrix.shape[0]
    if b.size != size and (b.ndim != 2 or len(b) != size):
        raise DataError(
            f"the right-hand side has shape {b.shape}. Give it {size} rows, as the matrix has."
        )
    if b.size == 0:
        return np.zeros(b.shape)
    if not isinstance(b, Traced) and not np.isfinite(b).all():
        raise DataError("the right-hand side has entries that are not finite. Check its source.")
    solve, columns = _solver(matrix, method, rtol), b.reshape(size, -1).T
    if isinstance(b, Traced):
        slots = _Inverse(solve, size, False).each(b.tape.graph, columns.array)
        return Traced(b.tape, slots.T.reshape(b.shape))
    return np.column_stack([solve(column.copy(), False) for column in columns]).reshape(b.shape)


def _square(given: Any) -> Any:
    """A checked copy, in CSR form."""
    if has_traced(given):
        raise refuse(
            "rd.linear_solve cannot differentiate by its matrix",
            "Use np.linalg.solve for a dense matrix, or Energy.minimize",
        )
    given = given if sparse.issparse(given) else real_array(given, "a matrix")
    if given.ndim != 2 or given.shape[0] != given.shape[1] or given.dtype.kind == "c":
        raise DataError(
            f"the matrix is {given.dtype} of shape {given.shape}. Give a real, square one."
        )
    matrix = sparse.csr_array(given, dtype=float, copy=True)
    try:
        matrix.check_format()
    except ValueError as error:
        raise DataError(f"the sparse matrix is malformed: {error}. Build it again.") from None
    matrix.sum_duplicates()
    if not np.isfinite(matrix.data).all():
        raise DataError("the matrix has entries that are not finite. Check for inverted elements.")
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    return matrix


def _in_blocks(matrix: Any) -> Any:
    """In the blocks that points in space or in a plane give it, which multigrid keeps together."""
    for size in (3, 2):
        if (
            matrix.shape[0] % size == 0
            and (blocks := matrix.tobsr((size, size))).nnz <= 1.3 * matrix.nnz
        ):
            return blocks
    return matrix.tobsr((1, 1))


def _solver(matrix: Any, method: str, rtol: float) -> Callable[[Floats, bool], Floats]:
    symmetric, inverse = is_symmetric(matrix.data, (matrix - matrix.T).data), None
    if symmetric:
        matrix = _in_blocks(matrix)
        with serial_blas():
            inverse = Factoriser(matrix.indptr, matrix.indices, matrix.blocksize[0], method)(matrix)
    system = System(matrix, inverse, symmetric, rtol, may_pivot=method == "auto")

    @cache
    def rescaled() -> tuple[System, Floats, Floats]:
        """A matrix may look singular only because its unknowns have different units."""
        rows, columns = equilibrated(matrix)
        scaled = sparse.diags_array(rows) @ matrix.tocsr() @ sparse.diags_array(columns)
        return System(scaled, None, False, rtol), rows, columns

    def solve(b: Floats, transposed: bool) -> Floats:
        if (x := system.solve(b, transposed)) is not None:
            return x
        if method == "auto":
            scaled, rows, columns = rescaled()
            before, after = (columns, rows) if transposed else (rows, columns)
            if (x := scaled.solve(before * b, transposed)) is not None:
                return after * x
            raise SolveError(
                "the matrix is singular. If it is a Hessian, some part can move freely: remove "
                "the rows and columns of what is held, or add a term such as inertia."
            )
        raise SolveError(
            f"method={method!r} found no solution: it needs a symmetric, positive definite matrix "
            'that is not close to singular. Use method="auto", or a projected Hessian.'
        )

    return solve


class _Inverse(Node):
    """A solve with a constant matrix."""

    def __init__(self, solve: Callable[[Floats, bool], Floats], size: int, transposed: bool):
        self.solve, self.size, self.transposed = solve, size, transposed

    def each(self, graph: Graph, rows: Indices) -> Indices:
        return np.array([self(graph, row) if row.any() else row for row in rows])

    def value(self, *operands: Any) -> Floats:
        return self.solve(operands[0], self.transposed)

    def push(self, graph: Graph, block: Block, tangents: Indices) -> Indices:
        return self.each(graph, tangents)

    def pull(self, graph: Graph, block: Block, cotangents: Indices, wanted: Any) -> Indices:
        return _Inverse(self.solve, self.size, not self.transposed).each(graph, cotangents)
