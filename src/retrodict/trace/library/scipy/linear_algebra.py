"""`numpy.linalg` and `scipy.linalg`."""

import math
import sys
from collections import namedtuple
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from numpy.typing import ArrayLike

from ....graph.graph import CONSTANT, SYMBOLIC
from ...array import Array, Axes, Operand, concrete, has_traced, lift
from ...registry import replaces
from ...symbolic.branches import require
from ...tape import OPAQUE, refuse
from ..elementwise import astype, root_of_squares, where
from ..numpy.products import matmul
from . import factorisations as dense

MAX_SQUARINGS = 20  # Of a matrix exponential in a model.
_TAYLOR_TERMS = 18  # 1/19! is below rounding, for a matrix of norm 1.
_Eigenpairs = namedtuple("_Eigenpairs", ["eigenvalues", "eigenvectors"])
_LogDeterminant = namedtuple("_LogDeterminant", ["sign", "logabsdet"])


def _both(*names: str) -> Any:
    """Replace NumPy's function, and SciPy's with its options that change no result."""

    def register(function: Callable[..., Any]) -> Any:
        replaces("scipy.linalg", *names)(_lenient(function))
        return replaces("numpy.linalg", *names)(function)

    return register


def _lenient(function: Callable[..., Any]) -> Any:
    def call(*args: Any, **options: Any) -> Any:
        hints = ("check_finite", "overwrite_")
        return function(*args, **{k: v for k, v in options.items() if not k.startswith(hints)})

    return call


def _scipy(*names: str) -> Any:
    return lambda function: replaces("scipy.linalg", *names)(_lenient(function))


def _square(a: ArrayLike) -> Any:
    a = lift(a)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise LinAlgError(f"the last two axes of the array must be square, not {a.shape}")
    return a if a.kind in "fc" else astype(a, float)


def _is_constant(a: ArrayLike) -> bool:
    return not has_traced(a) or lift(a).level == CONSTANT


def _checked(result: Any, problem: str, *inputs: Any) -> Any:
    """The result, which must be finite unless an input is not."""
    spoiled = ~np.isfinite(sum(x.sum() for x in inputs))
    require(np.isfinite(result.sum()) | spoiled, LinAlgError(problem))
    return result


@_both("inv")
def inv(a: Operand) -> Any:
    if _is_constant(a):
        return np.linalg.inv(concrete(a))
    a = _square(a)
    return _checked(dense.inverse(a), "Singular matrix", a)


@replaces("numpy.linalg", "solve")
def solve(a: Any, b: Any) -> Any:
    b = lift(b)
    if b.ndim == 1:
        return solve(a, b[:, None])[..., 0]
    if _is_constant(a) or lift(a).level < SYMBOLIC == b.level:
        return matmul(inv(a), b)  # Factorised once, outside the model.
    a = _square(a)
    if a.shape[-1] != b.shape[-2]:
        raise ValueError(f"solve: shapes {a.shape} and {b.shape} do not match")
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (np.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b))
    return _checked(dense.solution(a, b), "Singular matrix", a, b)


def _lower(a: Operand, lower: bool) -> Any:
    """The matrix, with the triangle that is to be read below the diagonal."""
    return _square(a) if lower else np.conj(_square(a)).mT


@_scipy("solve")
def _scipy_solve(a: Any, b: Operand, lower: bool = False, *, assume_a: Any = None) -> Any:
    if assume_a in ("pos", "positive definite", "her", "hermitian") or (
        assume_a in ("sym", "symmetric") and lift(a).kind != "c"
    ):
        a = dense.mirrored(_lower(a, lower))
    elif assume_a not in (None, "gen", "general"):
        raise refuse(f"assume_a={assume_a!r} is not traced", "Leave the option out")
    return solve(a, b)


@_scipy("solve_triangular")
def _solve_triangular(
    a: Array, b: Operand, trans: Any = 0, lower: bool = False, unit_diagonal: bool = False
) -> Any:
    a, skip = _square(a), int(unit_diagonal)
    a = (np.tril(a, -skip) if lower else np.triu(a, skip)) + skip * np.eye(len(a))
    return solve(a if trans in (0, "N") else a.T if trans in (1, "T") else np.conj(a).T, b)


@_scipy("solve_banded")
def _solve_banded(l_and_u: tuple[int, int], ab: ArrayLike, b: Operand) -> Any:
    ab, (lower, upper) = lift(ab), l_and_u
    i, j = np.indices((ab.shape[1],) * 2)
    inside = (i - j <= lower) & (j - i <= upper)
    return solve(where(inside, ab[np.where(inside, upper + i - j, 0), j], 0), b)


@replaces("numpy.linalg", "cholesky")
def _cholesky(a: Any, *, upper: bool = False) -> Any:
    a = _lower(a, not upper)
    factor = dense.cholesky(a)
    _checked(1 / np.diagonal(factor, 0, -2, -1), "Matrix is not positive definite", np.tril(a))
    return np.conj(factor).mT if upper else factor


_scipy("cholesky")(lambda a, lower=False: _cholesky(a, upper=not lower))
_scipy("cho_factor")(lambda a, lower=False: (_cholesky(a, upper=not lower), lower))


@_scipy("cho_solve")
def _cho_solve(c_and_lower: tuple[Any, bool], b: Operand) -> Any:
    factor = np.tril(_lower(*c_and_lower))
    return solve(np.conj(factor).T, solve(factor, b))


@_scipy("lu_solve")
def _lu_solve(lu_and_piv: tuple[Any, Any], b: Operand, trans: int = 0) -> Any:
    if not _is_constant(lu_and_piv[0]):
        raise refuse("lu_solve is traced with constant factors only", "Use np.linalg.solve")
    identity = np.eye(len(lu_and_piv[0]))
    return matmul(sys.modules["scipy.linalg"].lu_solve(concrete(lu_and_piv), identity, trans), b)


_both("det")(lambda a: dense.determinant(_square(a)))
replaces("numpy.linalg", "slogdet")(lambda a: _LogDeterminant(*dense.log_determinant(_square(a))))
replaces("numpy.linalg", "multi_dot")(lambda arrays: reduce(matmul, arrays))


def _symmetric(a: Any, lower: bool) -> Any:
    if lift(a).kind == "c":
        raise refuse(
            "eigenvalues are traced for real symmetric matrices only",
            f"Use the real matrix [[Re, -Im], [Im, Re]], which has each of them twice, {OPAQUE}",
        )
    return _lower(a, lower)


@replaces("numpy.linalg", "eigh")
def _eigh(a: ArrayLike, UPLO: str = "L") -> Any:
    return _Eigenpairs(*dense.eigenpairs(_symmetric(a, UPLO.upper() == "L")))


@replaces("numpy.linalg", "eigvalsh")
def _eigvalsh(a: ArrayLike, UPLO: str = "L") -> Any:
    return dense.eigenvalues(_symmetric(a, UPLO.upper() == "L"))


@_scipy("eigh")
def _scipy_eigh(a: Operand, *, lower: bool = True, eigvals_only: bool = False) -> Any:
    return (_eigvalsh if eigvals_only else _eigh)(a, "L" if lower else "U")


_scipy("eigvalsh")(lambda a, *, lower=True: _eigvalsh(a, "L" if lower else "U"))


@replaces("numpy.linalg", "matrix_power")
def _matrix_power(a: ArrayLike, n: int) -> Any:
    a, n = lift(a), concrete(n)
    if n < 2:
        identity = np.broadcast_to(np.eye(_square(a).shape[-1], dtype=a.dtype), a.shape)
        return a if n == 1 else identity.copy() if n == 0 else _matrix_power(inv(a), -n)
    half = _matrix_power(a, n // 2)
    return half @ half @ a if n % 2 else half @ half


@replaces("scipy.linalg", "expm")
def _expm(A: ArrayLike) -> Any:
    """By scaling, Taylor's series and squaring."""
    A = _square(A)
    halvings = np.ceil(np.log2(np.maximum(abs(A).sum(-2).max(), 1.0)))
    if symbolic := halvings.level == SYMBOLIC:
        too_large = OverflowError(f"expm of a matrix with a norm above 2**{MAX_SQUARINGS}")
        require(~(halvings > MAX_SQUARINGS), too_large)
    else:
        halvings = concrete(where(np.isfinite(halvings), halvings, 0.0))
    scaled = A * 0.5**halvings
    result = scaled / _TAYLOR_TERMS
    for k in range(_TAYLOR_TERMS - 1, 0, -1):
        result = (scaled + scaled @ result) / k
    result = result + np.eye(A.shape[-1])
    for k in range(MAX_SQUARINGS if symbolic else int(halvings)):
        result = where(k < halvings, result @ result, result)
    return result


@_both("pinv")
def _pinv(a: ArrayLike) -> Any:
    if _is_constant(a):
        return np.linalg.pinv(concrete(a))
    if (a := lift(a)).ndim != 2:
        raise refuse("pinv and lstsq are traced for one matrix at a time", "Loop over the others")
    if a.shape[0] < a.shape[1]:
        return _pinv(a.T).T
    q, r = dense.orthogonalised(a)
    diagonal = abs(np.diagonal(r))
    require(
        diagonal > len(a) * np.finfo(float).eps * abs(r).max(),
        LinAlgError("the matrix is not of full rank, where its pseudo-inverse has no derivative"),
    )
    return dense.solution(r, np.conj(q).T)


def _singular_values(a: ArrayLike) -> Any:
    if _is_constant(a):
        return np.linalg.svd(concrete(a), compute_uv=False)
    a = lift(a)
    # They are the positive eigenvalues of [[0, A], [Aᵀ, 0]], which does not square the condition.
    m, n = a.shape
    return _eigvalsh(np.block([[np.zeros((m, m)), a], [a.T, np.zeros((n, n))]]))[
        : -min(m, n) - 1 : -1
    ]


_both("svdvals")(_singular_values)


@_both("lstsq")
def _lstsq(a: Operand, b: Operand, rcond: Any = None) -> tuple[Any, ...]:
    if rcond not in (None, -1):
        raise refuse("lstsq is traced with the default `rcond` only", "Leave the option out")
    (m, n), x = np.shape(a), matmul(_pinv(a), b)
    rank = np.linalg.matrix_rank(concrete(a)) if _is_constant(a) else min(m, n)
    squares = np.atleast_1d((abs(b - matmul(a, x)) ** 2).sum(0))
    return x, squares if m > n == rank else np.empty(0), rank, _singular_values(a)


@replaces("numpy", "polyfit")
def _polyfit(x: ArrayLike, y: ArrayLike, deg: int) -> Any:
    powers = np.stack([lift(x) ** k for k in range(deg, -1, -1)], -1)
    scale = np.linalg.norm(powers, axis=0)
    return (matmul(_pinv(powers / scale), y).T / scale).T


@_both("norm")
def norm(x: ArrayLike, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Any:
    x = lift(x)
    x = x if x.kind in "fc" else astype(x, float)
    axes = tuple(range(x.ndim)) if axis is None else axis if type(axis) is tuple else (axis,)
    total = partial(np.sum, axis=axis, keepdims=keepdims)
    if ord is None or ord == ("fro" if len(axes) == 2 else 2):
        return root_of_squares(total((x * np.conj(x)).real if x.kind == "c" else x * x))
    if len(axes) == 1:
        if abs(ord) == math.inf:
            return (np.max if ord > 0 else np.min)(abs(x), axis, keepdims=keepdims)
        return total(1.0 * (x != 0)) if ord == 0 else total(abs(x) ** ord) ** (1 / ord)
    if len(axes) == 2 and ord in (1, -1, math.inf, -math.inf):
        sums = abs(x).sum(axes[abs(ord) != 1], keepdims=True)
        return (np.max if ord > 0 else np.min)(sums, axes, keepdims=keepdims)
    if x.ndim != 2 or ord not in (2, -2, "nuc"):
        raise ValueError(f"invalid norm order {ord!r} for an array of shape {x.shape}")
    values = _singular_values(x)
    value = values.sum() if ord == "nuc" else values[0 if ord == 2 else -1]
    return value.reshape(1, 1) if keepdims else value
