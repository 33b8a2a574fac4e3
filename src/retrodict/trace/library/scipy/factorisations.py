"""Dense factorisations: expanded into operations if small, and otherwise calls of LAPACK.

Each works on the last two axes, and gives NaN or infinity for a matrix that it cannot factorise.
The derivatives of the LAPACK routines follow Giles (2008) and, for Cholesky's, Murray (2016).
"""

from itertools import combinations
from typing import Any

import numpy as np

from ....graph.graph import SYMBOLIC, is_zero
from ...array import Array, Operand, Traced, lift
from ..elementwise import as_complex, astype, where
from ..routines import Routine

MAX_EXPANDED, MAX_EXPANDED_IN_MODELS = 3, 12
_JACOBI_SWEEPS = 6  # Convergence is quadratic: four reach rounding for a 3 × 3 matrix.


def _is_small(a: Traced) -> bool:
    return a.shape[-1] <= (MAX_EXPANDED_IN_MODELS if a.level == SYMBOLIC else MAX_EXPANDED)


def _size(z: Traced) -> Any:
    return abs(z.real) + abs(z.imag) if z.kind == "c" else abs(z)


def _eliminated(a: Any) -> tuple[list[Any], Any]:
    """Gaussian elimination, pivoting by selects: the rows from the diagonal on, and their sign."""
    rows, sign, done = list(np.moveaxis(a, -2, 0)), lift(1.0), []
    while rows:
        pivot, *rows = rows
        active = [i for i, row in enumerate(rows) if not is_zero(row[..., 0].flat_slots)]
        for i in active:
            swap = _size(pivot[..., :1]) < _size(rows[i][..., :1])
            pivot, rows[i] = where(swap, rows[i], pivot), where(swap, pivot, rows[i])
            sign = where(swap[..., 0], -sign, sign)
        rows = [
            row[..., 1:] - row[..., :1] / pivot[..., :1] * pivot[..., 1:]
            if i in active
            else row[..., 1:]
            for i, row in enumerate(rows)
        ]
        done.append(pivot)
    return done, sign


def _pull_solve(x: Any, a: Any, b: Any, g: Any) -> tuple[Any, Any]:
    z = solution(a.mT, g)
    return -z @ x.mT, z


_SOLVE = Routine(np.linalg.solve, lambda x, a, b, da, db: solution(a, db - da @ x), _pull_solve)


def solution(a: Any, b: Any) -> Any:
    """X with A X = B, for matrices with the same leading axes."""
    n = a.shape[-1]
    if _is_small(a):
        x = b[..., :0, :]
        for k, row in reversed(list(enumerate(_eliminated(np.concatenate([a, b], -1))[0]))):
            row = row[..., None, :]
            x = np.concatenate(
                [(row[..., n - k :] - row[..., 1 : n - k] @ x) / row[..., :1], x], -2
            )
        return x
    if "c" not in (a.kind, b.kind):
        return _SOLVE(b.shape, a, b)
    parts = solution(
        np.block([[a.real, -a.imag], [a.imag, a.real]]), np.block([[b.real], [b.imag]])
    )
    return as_complex(parts[..., :n, :], parts[..., n:, :])


def inverse(a: Any) -> Any:
    return solution(a, lift(np.broadcast_to(np.eye(a.shape[-1], dtype=bool), a.shape)))


_SIGN = Routine(lambda a: np.linalg.slogdet(a)[0], None)
_LOG_DETERMINANT = Routine(
    lambda a: np.linalg.slogdet(a)[1], lambda y, a, da: (inverse(a).mT * da).sum((-2, -1))
)


def determinant(a: Traced) -> Any:
    n = a.shape[-1]
    if n <= 4:  # By cofactors, whose derivative is right for a singular matrix too.
        minors: dict[tuple[int, ...], Any] = {(j,): a[..., -1, j] for j in range(n)}
        for k in range(2, n + 1):
            for columns in combinations(range(n), k):
                terms = [
                    a[..., n - k, j] * minors[columns[:i] + columns[i + 1 :]]
                    for i, j in enumerate(columns)
                ]
                minors[columns] = sum(terms[::2]) - sum(terms[1::2])
        return +minors[tuple(range(n))]
    if _is_small(a) or a.kind == "c":
        rows, sign = _eliminated(a)
        return sign * np.prod(lift([row[..., 0] for row in rows]), axis=0)
    sign, logarithm = log_determinant(a)
    return sign * np.exp(logarithm)


def log_determinant(a: Traced) -> tuple[Any, Any]:
    if _is_small(a) or a.kind == "c":
        rows, sign = _eliminated(a)
        pivots = lift([row[..., 0] for row in rows])
        return sign * np.sign(pivots).prod(0), np.log(abs(pivots)).sum(0)
    return _SIGN(a.shape[:-2], a), _LOG_DETERMINANT(a.shape[:-2], a)


def mirrored(a: Operand) -> Any:
    """The Hermitian matrix with this lower triangle."""
    return np.tril(a) + np.conj(np.tril(a, -1)).mT


def _push_cholesky(factor: Any, a: Any, da: Any) -> Any:
    inner = solution(factor, solution(factor, mirrored(da)).mT)
    n = a.shape[-1]
    return factor @ (inner * (np.tri(n) - np.eye(n) / 2))


_CHOLESKY = Routine(np.linalg.cholesky, _push_cholesky)


def cholesky(a: Traced) -> Any:
    """The lower factor, from the lower triangle."""
    if not _is_small(a) and a.kind != "c":
        return np.tril(_CHOLESKY(a.shape, a))
    factor = np.zeros_like(a)
    for j in range(a.shape[-1]):
        done = factor[..., j:, :j]
        column = a[..., j:, j] - (done @ np.conj(done[..., :1, :]).mT)[..., 0]
        factor[..., j, j] = root = np.sqrt(column[..., 0].real)
        factor[..., j + 1 :, j] = column[..., 1:] / root[..., None]
    return factor


def _eigenpairs(a: Operand) -> Any:
    values, vectors = np.linalg.eigh(a)
    return np.concatenate([values[..., None, :], vectors], -2)


def _push_eigenpairs(pairs: Any, a: Array, da: Operand) -> Any:
    values, vectors = pairs[..., :1, :], pairs[..., 1:, :]
    rotated = vectors.mT @ mirrored(da) @ vectors
    apart = ~np.eye(a.shape[-1], dtype=bool)
    turn = where(apart, rotated / (values - values.mT + ~apart), 0.0)
    return np.concatenate([np.diagonal(rotated, 0, -2, -1)[..., None, :], vectors @ turn], -2)


def _push_eigenvalues(values: Operand, a: Any, da: Any) -> Any:
    vectors = eigenpairs(a)[1]
    return (vectors * (mirrored(da) @ vectors)).sum(-2)


_EIGENPAIRS = Routine(_eigenpairs, _push_eigenpairs)
_EIGENVALUES = Routine(np.linalg.eigvalsh, _push_eigenvalues)


def eigenpairs(a: Array) -> tuple[Any, Any]:
    """Of a real symmetric matrix, from its lower triangle. The vectors have LAPACK's signs."""
    pairs = _EIGENPAIRS((*a.shape[:-2], a.shape[-1] + 1, a.shape[-1]), a)
    return pairs[..., 0, :], pairs[..., 1:, :]


def eigenvalues(a: Any) -> Any:
    n = a.shape[-1]
    if n > 3 or a.level < SYMBOLIC:
        return _EIGENVALUES(a.shape[:-1], a)
    a = mirrored(astype(a, float))
    for p, q in list(combinations(range(n), 2)) * (_JACOBI_SWEEPS if n > 2 else 1):
        off, gap = a[..., p, q], a[..., q, q] - a[..., p, p]
        reach = gap + where(gap < 0, -1.0, 1.0) * np.hypot(gap, 2 * off)
        tangent = where(reach == 0, 0.0, 2 * off / reach)
        cosine = 1 / np.sqrt(1 + tangent * tangent)
        # Equal eigenvalues have no second derivative. The root, which is zero, makes that NaN.
        shift, sine = tangent * off + where(reach == 0, abs(off) ** 1.5, 0.0), tangent * cosine
        a[..., p, p], a[..., q, q] = a[..., p, p] - shift, a[..., q, q] + shift
        a[..., p, q] = a[..., q, p] = 0.0
        for r in set(range(n)) - {p, q}:
            u, v = +a[..., r, p], +a[..., r, q]
            a[..., r, p] = a[..., p, r] = cosine * u - sine * v
            a[..., r, q] = a[..., q, r] = sine * u + cosine * v
    return np.sort(np.diagonal(a, 0, -2, -1))


def orthogonalised(a: Array) -> tuple[Any, Any]:
    """Q and R of a tall matrix, by Gram-Schmidt done twice, which keeps Q orthogonal."""
    q = a[:, :0]
    for column in a.T:
        for _ in range(2):
            column = column - q @ (np.conj(q).T @ column)
        q = np.column_stack([q, column / np.linalg.norm(column)])
    return q, np.triu(np.conj(q).T @ a)
