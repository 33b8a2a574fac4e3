"""Multifrontal Cholesky factorisation on BLAS and LAPACK, and substitution with its factor.

A front is the lower triangle of a dense matrix, stored by columns. Those of its pivots are in the
*panel*, and the rest are its *update matrix*, which its parent adds in. Each of the two is cut into
tiles of columns, which start at their own first row. Step 0 assembles a tile, and step s subtracts
what the pivots of tile s − 1 contribute. After its last step, a tile of pivots is factorised.

If pivots may be negative, the factorisation is L S Lᵀ, where S holds their signs.
"""

from typing import NamedTuple

import numpy as np

from ...kernels.kernel import Doubles, Integers, Pointer
from ...kernels.native.tools import (
    at,
    clock,
    doubles,
    fill,
    integers,
    invoke,
    loop,
    overdue,
    reader,
    reference,
    word,
)
from .state import END, FORWARD, FRONT, STEP, TILE, VECTOR, WHICH, WHOLE, CholeskyFactors
from .vectors import dot, padded, subtract

factors_at = reader(CholeskyFactors)

_L, _N, _R, _T = map(ord, "LNRT")


class _Tile(NamedTuple):
    """Columns `first` to `end` of a front, from row `first` down."""

    first: int
    end: int
    height: int
    entries: Doubles


def factorise(arguments: Integers) -> int:
    """(what to do, workspace). It may return early, having moved FRONT on, for Python to run."""
    job, asked, work = factors_at(arguments[0]), integers(arguments[1]), doubles(arguments[2])
    since = clock()
    while asked[FRONT] < asked[END] and not job.failed:
        front = asked[FRONT]
        asked[FRONT] += 1
        if asked[STEP] != WHOLE:
            _step(job, front, work, asked[STEP], asked[WHICH])
            break
        leading = _tiles(job.pivots[front])
        for which in range(leading + _tiles(job.heights[front] - job.pivots[front])):
            for step in range(min(which, leading) + 1):
                _step(job, front, work, step, which)
        if front & 7 == 7 and overdue(since):
            break
    return 0


@loop
def _tiles(columns: int) -> int:
    return (columns + TILE - 1) // TILE


@loop
def _column(entries: Doubles, height: int, j: int) -> Doubles:
    """Column j of a panel or an update matrix, to be indexed by its rows."""
    first = j // TILE * TILE
    before = first * (2 * height - first + TILE) // 2
    return at(entries, before + (j - first) * (height - first) - first)


@loop
def _tile(job: CholeskyFactors, front: int, work: Doubles, which: int) -> _Tile:
    k, m, first = job.pivots[front], job.heights[front], which * TILE
    if first < k:
        entries = at(_column(at(work, job.panels[front]), m, first), first)
        return _Tile(first, min(first + TILE, k), m - first, entries)
    first = (which - _tiles(k)) * TILE
    entries = at(_column(at(work, job.updates[front]), m - k, first), first)
    return _Tile(k + first, min(k + first + TILE, m), m - k - first, entries)


@loop
def _step(job: CholeskyFactors, front: int, work: Doubles, step: int, which: int) -> None:
    tile = _tile(job, front, work, which)
    if step == 0:
        _assemble(job, front, work, tile)
    else:
        diagonal = at(job.diagonal, job.first_pivots[front])
        _update(job, tile, _tile(job, front, work, step - 1), diagonal)
    if step == which and tile.first < job.pivots[front]:
        _eliminate(job, front, tile)


@loop
def _assemble(job: CholeskyFactors, front: int, work: Doubles, tile: _Tile) -> None:
    """The matrix's own entries, and the children's updates by extend-add."""
    first, height, block = tile.first, tile.height, job.block
    start = job.first_pivots[front]
    fill(tile.entries, 0.0, (tile.end - first) * height)
    for j in range(first, min(tile.end, job.pivots[front])):
        target = at(tile.entries, (j - first) * height - first)
        vertex, within = divmod(job.order[start + j], block)
        for entry in range(job.starts[vertex], job.starts[vertex + 1]):
            row, values = (
                word(job.entry_rows[entry]),
                at(job.blocks, (entry * block + within) * block),
            )
            for i in range(max(row, j), row + block):
                target[i] += values[i - row]
        job.diagonal[start + j] = target[j]

    child = front - 1
    while child > front - job.subtrees[front]:
        size, update = job.heights[child] - job.pivots[child], at(work, job.updates[child])
        places = at(job.places, job.first_rows[child] + job.pivots[child])
        for j in range(size):
            if first <= places[j] < tile.end:
                target = at(tile.entries, (places[j] - first) * height - first)
                source = _column(update, size, j)
                for i in range(j, size):
                    target[places[i]] += source[i]
        child -= job.subtrees[child]


@loop
def _update(job: CholeskyFactors, tile: _Tile, pivots: _Tile, diagonal: Doubles) -> None:
    """tile −= L S Lᵀ, for the columns L of an earlier tile, whose positive ones come first."""
    count, negative = pivots.end - pivots.first, 0
    for j in range(count):
        negative += diagonal[pivots.first + j] < 0
    top = at(pivots.entries, tile.first - pivots.first)
    _add_product(job, tile, top, pivots.height, count - negative, -1.0)
    if negative:
        top = at(top, (count - negative) * pivots.height)
        _add_product(job, tile, top, pivots.height, negative, 1.0)


@loop
def _add_product(
    job: CholeskyFactors, tile: _Tile, top: Doubles, stride: int, count: int, sign: float
) -> None:
    """tile += sign · L Lᵀ, for `count` columns L that start at `top`."""
    width = tile.end - tile.first
    n, k, lda = reference(width), reference(count), reference(stride)
    alpha, one, ldc = reference(sign), reference(1.0), reference(tile.height)
    lower, plain = reference(_L), reference(_N)
    invoke(job.dsyrk, (lower, plain, n, k, alpha, top, lda, one, tile.entries, ldc))
    if tile.height > width:
        shape = plain, reference(_T), reference(tile.height - width), n, k
        below = at(tile.entries, width)
        invoke(job.dgemm, (*shape, alpha, at(top, width), lda, top, lda, one, below, ldc))


@loop
def _eliminate(job: CholeskyFactors, front: int, tile: _Tile) -> None:
    """Factorise a tile of pivots, and keep its part of L and D."""
    width, entries, info = tile.end - tile.first, tile.entries, reference(0)
    lower, n, stride = reference(_L), reference(width), reference(tile.height)
    if job.signed:
        _signed_cholesky(entries, width, tile.height)
    else:
        invoke(job.dpotrf, (lower, n, entries, stride, info))
    diagonal = at(job.diagonal, job.first_pivots[front] + tile.first)
    for j in range(width):
        root = entries[j * tile.height + j]
        if info[0] or not root * root > job.singular * abs(diagonal[j]):
            job.failed = 1
            return
        diagonal[j] = root * abs(root)
    if tile.height > width:
        shape = (
            reference(_R),
            lower,
            reference(_T),
            reference(_N),
            reference(tile.height - width),
            n,
        )
        invoke(job.dtrsm, (*shape, reference(1.0), entries, stride, at(entries, width), stride))
    for j in range(width):  # The rows below take the sign that their column has in the triangle.
        if diagonal[j] < 0:
            below = at(entries, j * tile.height + width)
            for i in range(tile.height - width):
                below[i] = -below[i]
    if job.rounded:
        _keep(at(job.singles, job.first_factors[front]), tile)
    else:
        _keep(at(job.factors, job.first_factors[front]), tile)
    _positive_first(tile, diagonal)


@loop
def _signed_cholesky(entries: Doubles, width: int, stride: int) -> None:
    """As dpotrf, with no pivoting. Each diagonal entry of L gets the sign of its pivot."""
    for j in range(width):
        column = at(entries, j * stride)
        root = np.sqrt(abs(column[j]))
        for k in range(j + 1, width):
            later, factor = at(entries, k * stride + k), column[k] / column[j]
            source = at(column, k)
            for i in range(width - k):
                later[i] -= factor * source[i]
        for i in range(j, width):
            column[i] /= root


@loop
def _positive_first(tile: _Tile, diagonal: Doubles) -> None:
    """Below the pivots, exchange columns until those of the positive ones come first."""
    width, positive = tile.end - tile.first, 0
    for j in range(width):
        if diagonal[j] > 0 and positive < j:
            a, b = at(tile.entries, positive * tile.height), at(tile.entries, j * tile.height)
            for i in range(width, tile.height):
                a[i], b[i] = b[i], a[i]
        positive += diagonal[j] > 0


@loop
def _stored(factor: Pointer[float], height: int, j: int) -> Pointer[float]:
    """Column j of a front's part of L, to be indexed by its rows."""
    first, full = j & -VECTOR, padded(height)
    return at(factor, j * full - first * (first - VECTOR) // 2 - (j - first + 1) * first)


@loop
def _keep(factor: Pointer[float], tile: _Tile) -> None:
    """Copy columns, divided by their diagonal entries. Those and the padding become zeros."""
    height = tile.first + tile.height
    for j in range(tile.first, tile.end):
        source = at(tile.entries, (j - tile.first) * tile.height - tile.first)
        target, scale = _stored(factor, height, j), 1 / source[j]
        for i in range(VECTOR):
            target[(j & -VECTOR) + i] = target[padded(height) - VECTOR + i] = 0.0
        for i in range(j + 1, height):
            target[i] = scale * source[i]


def substitute(arguments: Integers) -> int:
    """(what to do, work, x). Forward substitution reads x, and backward substitution writes it."""
    job, asked = factors_at(arguments[0]), integers(arguments[1])
    work, x = doubles(arguments[2]), doubles(arguments[3])
    if job.rounded:
        _sweep(job, job.singles, asked, work, x)
    else:
        _sweep(job, job.factors, asked, work, x)
    asked[FRONT] = asked[END]
    return 0


@loop
def _sweep(
    job: CholeskyFactors, factors: Pointer[float], asked: Integers, work: Doubles, x: Doubles
) -> None:
    for i in range(asked[END] - asked[FRONT]):
        front = asked[FRONT] + i if asked[STEP] == FORWARD else asked[END] - 1 - i
        if asked[STEP] == FORWARD:
            _forward(job, front, at(factors, job.first_factors[front]), work, x)
        else:
            _backward(job, front, at(factors, job.first_factors[front]), work, x)


@loop
def _vector(job: CholeskyFactors, front: int, work: Doubles) -> Doubles:
    """A number for each row of a front, in memory of its own, so that threads share none."""
    return at(work, padded(job.first_rows[front]) + VECTOR * front)


@loop
def _forward(
    job: CholeskyFactors, front: int, factor: Pointer[float], work: Doubles, b: Doubles
) -> None:
    """D⁻¹L⁻¹b at the pivots. The other rows are an update, for the parent to add in."""
    k, m, start = job.pivots[front], job.heights[front], job.first_pivots[front]
    y = _vector(job, front, work)
    fill(y, 0.0, padded(m))
    for j in range(k):
        y[j] = b[job.order[start + j]]
    child = front - 1
    while child > front - job.subtrees[front]:
        places, update = at(job.places, job.first_rows[child]), _vector(job, child, work)
        for i in range(job.pivots[child], job.heights[child]):
            y[places[i]] += update[i]
        child -= job.subtrees[child]
    for j in range(k):
        subtract(y, y[j], _stored(factor, m, j), j + 1, m)
    for j in range(k):
        y[j] /= job.diagonal[start + j]


@loop
def _backward(
    job: CholeskyFactors, front: int, factor: Pointer[float], work: Doubles, x: Doubles
) -> None:
    """The solution at the pivots, from that at the other rows, which is then handed down."""
    k, m, start = job.pivots[front], job.heights[front], job.first_pivots[front]
    y = _vector(job, front, work)
    for j in range(k - 1, -1, -1):
        y[j] = x[job.order[start + j]] = y[j] - dot(_stored(factor, m, j), y, j + 1, m)
    child = front - 1
    while child > front - job.subtrees[front]:
        places, known = at(job.places, job.first_rows[child]), _vector(job, child, work)
        for i in range(job.pivots[child], job.heights[child]):
            known[i] = y[places[i]]
        child -= job.subtrees[child]
