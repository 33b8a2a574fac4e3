"""`rd.linear_solve`: Cholesky, multigrid with conjugate gradients, or LU, behind one function."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from ..errors import DataError, SolveError
from ..graph.graph import Floats
from ..runtime.parallel import serial_blas
from ..trace.array import Traced, asarray, has_traced
from ..trace.library.routines import linear
from ..trace.tape import refuse
from .factoriser import Factoriser
from .system import KrylovSystem, equilibrated, is_symmetric

_METHODS = ("auto", "cholesky", "pcg")


def linear_solve(
    matrix: sparse.sparray | ArrayLike, b: ArrayLike, method: str = "auto", rtol: float = 1e-10
) -> Any:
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
    columns = b.reshape(size, -1).T
    solve = _solver(matrix, method, rtol, len(columns))
    if isinstance(b, Traced):
        maps = (lambda b: solve(b, False)), (lambda b: solve(b, True))
        return np.column_stack([linear(x, (size,), *maps) for x in columns]).reshape(b.shape)
    return np.column_stack([solve(column.copy(), False) for column in columns]).reshape(b.shape)


def real_array(value: ArrayLike | None, what: str) -> Any:
    """A plain or traced array of floats."""
    try:
        if value is not None and not np.iscomplexobj(value):
            return asarray(value)
    except (TypeError, ValueError):
        pass
    raise DataError(f"{what} needs an array of real numbers, not {value!r:.60}.")


def _square(given: sparse.sparray | ArrayLike) -> sparse.csr_array:
    """A checked copy, in CSR form."""
    if has_traced(given):
        raise refuse(
            "rd.linear_solve cannot differentiate by its matrix",
            "Use np.linalg.solve for a dense matrix, or Energy.minimize",
        )
    array: sparse.sparray = given if sparse.issparse(given) else real_array(given, "a matrix")
    if array.ndim != 2 or array.shape[0] != array.shape[1] or array.dtype.kind == "c":
        raise DataError(
            f"the matrix is {array.dtype} of shape {array.shape}. Give a real, square one."
        )
    matrix = sparse.csr_array(array, dtype=float, copy=True)
    try:
        matrix.check_format()
    except ValueError as error:
        raise DataError(f"the sparse matrix is malformed: {error}. Build it again.") from None
    matrix.sum_duplicates()
    if not np.isfinite(matrix.data).all():
        raise DataError("the matrix has entries that are not finite. Check for inverted elements.")
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    return matrix


def _in_blocks(matrix: sparse.csr_array) -> sparse.bsr_array:
    """In 3 × 3 or 2 × 2 blocks if it has them, as from points in space or in a plane."""
    for size in (3, 2):
        if (
            matrix.shape[0] % size == 0
            and (blocks := matrix.tobsr((size, size))).nnz <= 1.3 * matrix.nnz
        ):
            return blocks
    return matrix.tobsr((1, 1))


def _solver(
    matrix: sparse.sparray, method: str, rtol: float, count: int
) -> Callable[[Floats, bool], Floats]:
    """A function of one of `count` right-hand sides, and of whether to solve with the transpose."""
    symmetric, inverse = is_symmetric(matrix.data, (matrix - matrix.T).data), None
    if symmetric:
        matrix, digits = _in_blocks(matrix), count * max(-np.log10(rtol), 1)
        factoriser = Factoriser(matrix.indptr, matrix.indices, matrix.blocksize[0], method, digits)
        with serial_blas():
            inverse = factoriser(matrix)
    system = KrylovSystem(matrix, inverse, symmetric, rtol, may_pivot=method == "auto")

    @cache
    def rescaled() -> tuple[KrylovSystem, Floats, Floats]:
        """A matrix may look singular only because its unknowns have different units."""
        rows, columns = equilibrated(matrix)
        scaled = sparse.diags_array(rows) @ matrix.tocsr() @ sparse.diags_array(columns)
        return KrylovSystem(scaled, None, False, rtol), rows, columns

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
