"""SciPy's sparse matrices, times traced vectors and scaled by traced numbers."""

import sys
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...array import Traced, lift
from ...registry import replaces, replaces_method
from ...substitutes import Deferred, traced_anywhere
from ...tape import refuse
from ..elementwise import as_complex
from ..numpy.products import matmul, sparse_product
from ..routines import linear

_SPARSE = "scipy.sparse._base._spbase"


def _unsupported() -> Exception:
    return refuse(
        "a sparse matrix is traced only in sums, scalar multiples and products with dense arrays",
        "Apply it to the vector first, as in d * (L @ u), or make it dense with .toarray()",
    )


class Sparse(Deferred):
    """A sum of entries, which may be traced, at fixed places of a matrix."""

    ndim = 2

    def __init__(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        data: Any,
        shape: tuple[int, int],
        starred: bool,
    ) -> None:
        self.rows, self.columns, self.data, self.shape = rows, columns, data, shape
        self.starred = starred  # Whether `*` is the matrix product, as for csr_matrix.

    @staticmethod
    def of(matrix: Any) -> "Sparse":
        if isinstance(matrix, Sparse):
            return matrix
        if getattr(matrix, "ndim", 0) != 2 or not hasattr(matrix, "tocoo"):
            raise _unsupported()
        coo, starred = matrix.tocoo(), isinstance(matrix, sys.modules["scipy.sparse"].spmatrix)
        return Sparse(coo.row, coo.col, coo.data, coo.shape, starred)

    @property
    def T(self) -> "Sparse":
        return Sparse(self.columns, self.rows, self.data, self.shape[::-1], self.starred)

    @traced_anywhere
    def dot(self, other: Any) -> Any:
        if isinstance(other, Sparse) or hasattr(other, "tocoo"):
            raise _unsupported()
        if (other := lift(other)).ndim not in (1, 2) or len(other) != self.shape[1]:
            raise ValueError(f"matmul: shapes {self.shape} and {other.shape} do not match")
        return sparse_product(self.rows, self.columns, self.data, self.shape[0], other)

    @traced_anywhere
    def toarray(self) -> Any:
        dense = lift(np.zeros(self.shape, self.data.dtype))
        np.add.at(dense, (self.rows, self.columns), self.data)
        return dense

    def __mul__(self, other: Any) -> Any:
        if np.ndim(other) == 0 and not hasattr(other, "tocoo"):
            return Sparse(self.rows, self.columns, self.data * other, self.shape, self.starred)
        if not self.starred:
            raise _unsupported()
        return self.dot(other)

    def __rmul__(self, other: Any) -> Any:
        return (self.T * np.transpose(other)).T

    def __add__(self, other: Any) -> "Sparse":
        if (other := Sparse.of(other)).shape != self.shape:
            raise ValueError("inconsistent shapes")
        rows, columns = np.append(self.rows, other.rows), np.append(self.columns, other.columns)
        return Sparse(rows, columns, np.append(self.data, other.data), self.shape, self.starred)

    __radd__ = __add__
    __matmul__ = dot

    def __rmatmul__(self, other: Any) -> Any:
        return self.T.dot(np.transpose(other)).T

    def __neg__(self) -> "Sparse":
        return self * -1

    def __sub__(self, other: Any) -> "Sparse":
        return self + -Sparse.of(other)

    def __rsub__(self, other: Any) -> "Sparse":
        return -self + other

    def __truediv__(self, other: Any) -> "Sparse":
        if np.ndim(other):
            raise _unsupported()
        return self * (1 / other)

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise _unsupported()


@replaces_method(_SPARSE, "__array_ufunc__")
@replaces_method(f"{__name__}.Sparse", "__array_ufunc__")
def _reflected(matrix: Any, ufunc: np.ufunc, inputs: tuple[Any, ...]) -> Any:
    """A traced array on the left of a sparse matrix."""
    if ufunc not in (np.multiply, np.matmul) or inputs[1] is not matrix:
        raise _unsupported()
    matrix = Sparse.of(matrix)
    return matrix.__rmul__(inputs[0]) if ufunc is np.multiply else matrix.__rmatmul__(inputs[0])


replaces_method(_SPARSE, "__matmul__", "dot")(lambda matrix, x: Sparse.of(matrix).dot(x))
replaces_method(_SPARSE, "__mul__")(lambda matrix, x: Sparse.of(matrix) * x)


@replaces_method("scipy.sparse.linalg.SuperLU", "solve")
def _solve_factored(factors: Any, b: ArrayLike) -> Any:
    b = lift(b)
    if len(b) <= 64 or factors.L.dtype.kind == "c":
        return matmul(factors.solve(np.eye(len(b), dtype=factors.L.dtype)), b)
    if b.kind == "c":
        return as_complex(_solve_factored(factors, b.real), _solve_factored(factors, b.imag))
    return linear(b, b.shape, factors.solve, lambda g: factors.solve(g, "T"))


@replaces("scipy.sparse.linalg", "spsolve")
def _spsolve(A: Any, b: Any) -> Any:
    if isinstance(A, Sparse | Traced):
        return np.linalg.solve(A.toarray() if isinstance(A, Sparse) else A, b)
    return _solve_factored(sys.modules["scipy.sparse.linalg"].splu(1.0 * A.tocsc()), b)
