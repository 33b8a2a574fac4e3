"""Matrix and tensor products. In a small one, a structural zero in either factor drops its term."""

import math
import string
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ....graph.graph import CONSTANT, SYMBOLIC, Block, Graph, Indices, is_zero
from ....graph.operations import times
from ....graph.structure import sum_last
from ...array import Array, Operand, Traced, common_kind, has_traced, lift
from ...registry import replaces
from ...tape import Tape, current, using
from ..elementwise import COMPLEX, REAL, as_complex, moveaxis
from ..routines import Routine, RoutineCall, linear
from .reductions import sum_by

# Beyond this many terms a transform is one call of a library, for which a model leaves native code.
MAX_TERMS, MAX_TERMS_IN_MODELS = 2**13, 2**16
# A model calls BLAS from native code, so there it pays sooner, unless the matrices are tiny.
_MAX_DENSE_TERMS, _MIN_DENSE_TERMS = 2**12, 2**9
_SPARSE = 0.1  # A plain matrix with a smaller share of entries is taken entry by entry.


def _pushed(y: Operand, a: Operand, b: Operand, da: Traced, db: Traced) -> Any:
    if is_zero(da.slots):
        return matmul(a, db)
    return matmul(da, b) if is_zero(db.slots) else matmul(da, b) + matmul(a, db)


def _laid_out(like: Any, a: Any, b: Any) -> Any:
    """a @ b, with its slots by columns if those of `like` are, so that loops run along both."""
    if a.shape[-1] == 1:  # Each entry is one term, and joins whatever is done to it next.
        return (b.mT * a.mT).mT if by_columns(like.slots) else a * b
    return matmul(b.mT, a.mT).mT if by_columns(like.slots) else matmul(a, b)


_PRODUCT = Routine(
    np.matmul,
    _pushed,
    lambda y, a, b, g: (lambda: _laid_out(a, g, b.mT), lambda: _laid_out(b, a.mT, g)),
    home=f"{__name__}:_PRODUCT",
)


def by_columns(places: Indices) -> bool:
    """Whether the entries of a matrix's columns are nearer to each other than those of its rows."""
    if min(places.shape[-2:]) == 1:
        return False
    first = places[(0,) * (places.ndim - 2)]
    return bool(abs(first[1, 0] - first[0, 0]) < abs(first[0, 1] - first[0, 0]))


class Product(RoutineCall):
    """a @ b, for stacks of matrices."""

    def push(self, graph: Graph, block: Block, tangents: Indices) -> Indices:
        """If only one factor moves, all its tangents side by side make one product."""
        a, b = self.split(block.operands[0])
        da, db = np.split(tangents, [a.size], axis=1)
        if len(tangents) == 1 or a.ndim > 2 or not (is_zero(da) or is_zero(db)):
            return super().push(graph, block, tangents)
        with using(tape := Tape(graph)):
            if is_zero(db):
                pushed = matmul(Traced(tape, da.reshape(-1, len(b))), Traced(tape, b))
                return pushed.slots.reshape(len(tangents), -1)
            columns = db.reshape(-1, *b.shape).swapaxes(1, 2).reshape(-1, len(b))
            pushed = matmul(Traced(tape, columns), Traced(tape, a.T))
            return pushed.slots.reshape(len(db), -1, len(a)).swapaxes(1, 2).reshape(len(db), -1)

    def partials(self, block: Block, moved: Any, allow: Callable[[int], None]) -> Any:
        slots, results = block.operands[0], np.arange(self.size).reshape(self.shape)
        a, b = self.split(np.arange(len(slots)))
        allow(moved[a].sum() * b.shape[-1] + moved[b].sum() * a.shape[-2])
        parts = []
        for own, other, product in ((a, b, results), (b.mT, a.mT, results.mT)):
            *stack, i, k = where = np.nonzero(moved[own])
            slopes = slots[other[(*stack, k)]]
            parts.append((product[(*stack, i)], own[where].repeat(other.shape[-1]), slopes))
        return [np.concatenate(both, axis=None) for both in zip(*parts, strict=True)]


def _in_model(*factors: Any) -> bool:
    return any(has_traced(x) and x.level == SYMBOLIC for x in factors)


def fits(terms: int, *factors: Operand) -> bool:
    """Whether so many terms are few enough to become operations of the graph."""
    return terms <= MAX_TERMS or (terms <= MAX_TERMS_IN_MODELS and _in_model(*factors))


def _is_large(a: Array, b: Array) -> bool:
    terms = max(a.size * b.shape[-1] if b.ndim > 1 else a.size, b.size)
    if terms <= _MAX_DENSE_TERMS or not _in_model(a, b):
        return terms > MAX_TERMS
    each = math.prod(a.shape[-2:]) * (b.shape[-1] if b.ndim > 1 else 1)
    return each >= _MIN_DENSE_TERMS


def _is_sparse(a: Any, b: Any) -> bool:
    """Whether a @ b is best taken entry by entry of a. Traced zeros count if structural."""
    if a.ndim != 2 or b.ndim > 2 or type(b) is not Traced:
        return False
    entries = int(np.count_nonzero(a.slots if type(a) is Traced else a))
    if _in_model(a, b):
        return entries < _SPARSE * a.size or entries <= 3 * len(a)
    return type(a) is np.ndarray and entries * (b.size // len(b)) <= MAX_TERMS


def sparse_product(rows: Any, columns: Any, values: Any, height: int, b: Any) -> Any:
    """A @ b for a vector or matrix b, where A[rows, columns] = values and the rest is zero."""
    return sum_by(rows, lift(values) * b[columns].T, height).T


def matmul(a: ArrayLike, b: ArrayLike) -> Any:
    a, b = (lift(x) if has_traced(x) or isinstance(x, np.matrix) else np.asarray(x) for x in (a, b))
    if a.ndim == 0 or b.ndim == 0 or a.shape[-1] != b.shape[-2 if b.ndim > 1 else 0]:
        raise ValueError(f"matmul: shapes {a.shape} and {b.shape} do not match")
    if "c" in (a.dtype.kind, b.dtype.kind):
        a, b = (x if type(x) is Traced or x.dtype.kind == "c" else x + 0j for x in (a, b))
        real = matmul(a.real, b.real) - matmul(a.imag, b.imag)
        return as_complex(real, matmul(a.real, b.imag) + matmul(a.imag, b.real))
    if _is_large(a, b):
        return _large_product(a, b)
    a, b = lift(a), lift(b)
    left, right = a.slots, b.slots
    if b.ndim > 1:
        right = right.swapaxes(-1, -2)
        if a.ndim > 1:
            left, right = left[..., :, None, :], right[..., None, :, :]
    graph, kind = a.tape.graph, common_kind(a, b)
    product = Traced(a.tape, sum_last(graph, times(graph, left, right)), kind.replace("b", "i"))
    return product > 0 if kind == "b" else product


def _large_product(a: Any, b: Any) -> Any:
    if _is_sparse(a, b):
        rows, columns = np.nonzero(a.slots if type(a) is Traced else a)
        return sparse_product(rows, columns, a[rows, columns], len(a), b)
    if _is_sparse(b.T, a.T):
        return _large_product(b.T, a.T).T
    if _in_model(a, b):  # With a slot for each zero too, a plain matrix is read where it lies.
        graph = current().graph
        a, b = (
            x if type(x) is Traced else Traced(current(), graph.source(x, CONSTANT)) for x in (a, b)
        )
    elif type(b) is np.ndarray and b.ndim == 2 and type(a) is Traced and a.ndim <= 2:
        return _large_product(b.T, a.T).T
    elif type(a) is np.ndarray and a.ndim == 2 and type(b) is Traced and b.ndim <= 2:
        matrix = np.array(a, float)
        return linear(b, (len(a), *b.shape[1:]), matrix.__matmul__, matrix.T.__matmul__)
    a, b = lift(a), lift(b)
    left, right = (a[None] if a.ndim == 1 else a), (b[:, None] if b.ndim == 1 else b)
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    shape = (*batch, *a.shape[-2:-1], *b.shape[1:][-1:])
    if is_zero(a.slots) or is_zero(b.slots):
        return lift(np.zeros(shape))
    left, right = (np.broadcast_to(x, batch + x.shape[-2:]) for x in (left, right))
    return _PRODUCT((*left.shape[:-1], right.shape[-1]), left, right, node=Product).reshape(shape)


REAL["matmul"] = COMPLEX["matmul"] = matmul
REAL["vecdot"] = COMPLEX["vecdot"] = lambda a, b: (np.conj(a) * b).sum(-1)
REAL["matvec"] = COMPLEX["matvec"] = lambda a, b: matmul(a, b[..., None])[..., 0]
REAL["vecmat"] = lambda a, b: matmul(a[..., None, :], b)[..., 0, :]


@replaces("numpy", "tensordot")
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = (lift(x) if has_traced(x) else np.asarray(x) for x in (a, b))
    if isinstance(axes, int):
        axes = range(-axes, 0), range(axes)
    over_a, over_b = (list(np.atleast_1d(side)) for side in axes)
    count = len(over_a)
    a, b = moveaxis(a, over_a, range(-count, 0)), moveaxis(b, over_b, range(count))
    if a.shape[a.ndim - count :] != b.shape[:count]:
        raise ValueError("shape-mismatch for sum")
    size = math.prod(b.shape[:count])
    product = matmul(a.reshape(-1, size), b.reshape(size, -1))
    return product.reshape(a.shape[: a.ndim - count] + b.shape[count:])


@replaces("numpy", "dot")
def _dot(a: ArrayLike, b: ArrayLike) -> Any:
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return lift(a) * b
    return matmul(a, b) if np.ndim(b) <= 2 else tensordot(a, b, (-1, -2))


@replaces("numpy", "inner")
def _inner(a: ArrayLike, b: ArrayLike) -> Any:
    a, b = lift(a), lift(b)
    return a * b if a.ndim == 0 or b.ndim == 0 else tensordot(a, b, (-1, -1))


replaces("numpy", "vdot")(lambda a, b: matmul(np.conj(lift(a)).ravel(), lift(b).ravel()))
replaces("numpy", "outer")(lambda a, b: lift(a).reshape(-1, 1) * lift(b).ravel())


@replaces("numpy", "trace")
def _trace(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return np.diagonal(lift(a), offset, axis1, axis2).sum(-1)


@replaces("numpy", "kron")
def _kron(a: ArrayLike, b: ArrayLike) -> Any:
    a, b = lift(a), lift(b)
    from_a = np.kron(np.arange(a.size).reshape(a.shape), np.ones(b.shape, int))
    from_b = np.kron(np.ones(a.shape, int), np.arange(b.size).reshape(b.shape))
    a, b = a.ravel()[from_a], b.ravel()[from_b]
    if (kind := common_kind(a, b)) == "c":
        return a * b
    return Traced(a.tape, times(a.tape.graph, a.slots, b.slots), kind)


@replaces("numpy", "cross")
@replaces("numpy.linalg", "cross")
def _cross(a: ArrayLike, b: ArrayLike, *, axis: int = -1) -> Any:
    a, b = (moveaxis(lift(x), axis, -1) for x in (a, b))
    if a.shape[-1] == b.shape[-1] == 2:
        return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise ValueError("a cross product needs two vectors of 3 entries, or two of 2")
    after, before = [1, 2, 0], [2, 0, 1]
    return moveaxis(a[..., after] * b[..., before] - a[..., before] * b[..., after], -1, axis)


def _spelled_out(subscripts: str, operands: list[Any]) -> tuple[list[str], str]:
    """The letters of each operand's axes and of the result's, without ellipses."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    spare = "".join(c for c in string.ascii_letters if c not in subscripts)
    terms, longest = inputs.split(","), 0
    for i, (term, operand) in enumerate(zip(terms, operands, strict=True)):
        count = operand.ndim - len(term.replace("...", ""))
        terms[i], longest = term.replace("...", spare[:count][::-1]), max(longest, count)
    if not arrow:
        output = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    return terms, output.replace("...", spare[:longest][::-1])


def _arranged(a: Operand, have: str, want: str, sizes: dict[str, int]) -> Any:
    """The array with the axes `want`: diagonals of repeated letters, summed over the rest."""
    letters = "".join(dict.fromkeys(want + have))
    grids = dict(zip(letters, np.indices([sizes[c] for c in letters], sparse=True), strict=True))
    a = np.broadcast_to(a, [sizes[c] for c in have])[tuple(grids[c] for c in have)]
    return a.sum(tuple(range(len(want), len(letters)))) if len(letters) > len(want) else a


@replaces("numpy", "einsum")
def _einsum(subscripts: str, *arrays: ArrayLike, optimize: object = False) -> Any:
    operands = [lift(array) for array in arrays]
    terms, output = _spelled_out(subscripts, operands)
    sizes: dict[str, int] = {}
    for term, operand in zip(terms, operands, strict=True):
        for letter, size in zip(term, operand.shape, strict=True):
            sizes[letter] = np.broadcast_shapes(sizes.get(letter, 1), size)[0]
    result, have = operands[0], terms[0]
    if len(operands) == 1 and set(have) == set(output):  # NumPy's result is then a view.
        return result.like(np.einsum(subscripts, result.array))
    for i, (operand, term) in enumerate(zip(operands[1:], terms[1:], strict=True), 2):
        later = output + "".join(terms[i:])
        batch, left, inner, right = (
            "".join(c for c in sizes if (c in have, c in term, c in later) == role)
            for role in ((1, 1, 1), (1, 0, 1), (1, 1, 0), (0, 1, 1))
        )
        n, p, q, r = (math.prod(sizes[c] for c in group) for group in (batch, left, inner, right))
        a = _arranged(result, have, batch + left + inner, sizes).reshape(n, p, q)
        b = _arranged(operand, term, batch + inner + right, sizes).reshape(n, q, r)
        have = batch + left + right
        result = matmul(a, b).reshape([sizes[c] for c in have])
    return _arranged(result, have, output, sizes)


@replaces("numpy", "convolve")
def convolve(a: ArrayLike, v: ArrayLike, mode: str = "full") -> Any:
    a, v = sorted((lift(a).ravel(), lift(v).ravel()), key=len, reverse=True)
    m, n = len(v), len(a)
    start, count = {"full": (0, n + m - 1), "same": ((m - 1) // 2, n), "valid": (m - 1, n - m + 1)}[
        mode
    ]
    windows = np.arange(start, start + count)[:, None] + np.arange(m)
    return matmul(np.pad(a, m - 1)[windows], v[::-1])


@replaces("numpy", "correlate")
def _correlate(a: ArrayLike, v: ArrayLike, mode: str = "valid") -> Any:
    a, v = lift(a), np.conj(lift(v))
    return convolve(a, v[::-1], mode) if len(a) >= len(v) else convolve(v, a[::-1], mode)[::-1]
