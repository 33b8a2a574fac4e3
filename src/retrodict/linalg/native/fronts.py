"""Multifrontal LU in a fixed order of pivots (Duff & Reid 1983; Liu, SIAM Review 34, 1992)."""

import math

from ...kernels.kernel import Doubles, Integers
from ...kernels.native.tools import at, copy, doubles, fill, integers, invoke, loop, reader
from . import state as f
from .state import FrontalFactors
from .vectors import dot, padded, subtract

factors_at = reader(FrontalFactors)

_PANEL = 12
_SMALL = 600  # Products of fewer terms than this are not worth a call of BLAS.
_SPELL, _ROWS = 100_000_000, 512  # Terms between calls of the assistant; rows in one of BLAS.
_BACKWARD_ERROR = 1e-11
_EPSILON = 2.0**-52


def serve(arguments: Integers) -> int:
    """(what is asked, vector). Factors that fail their test are left to the assistant."""
    lu, asked, vector = factors_at(arguments[0]), doubles(arguments[1]), doubles(arguments[2])
    if asked[0] == f.FACTORISE:
        copy(lu.values, vector, lu.entries)
        lu.raised = 0
        lu.pivoted = not (_factorise(lu) and not lu.raised and _is_accurate(lu))
        if lu.raised:
            lu.values[0] = math.nan  # So that no later call takes these factors for done.
            return lu.raised
    if lu.pivoted:
        return invoke(lu.assistant, (asked, vector))
    if asked[0] != f.FACTORISE:
        transposed = asked[0] == f.TRANSPOSED
        before = lu.column_order if transposed else lu.row_order
        after = lu.row_order if transposed else lu.column_order
        fill(lu.work, 0.0, lu.size if lu.given < lu.size else 0)
        for i in range(lu.given):
            lu.work[before[i]] = vector[i]
        _substitute(lu, lu.work, transposed)
        for i in range(lu.given):
            vector[i] = lu.work[after[i]]
    return 0


def solve_each(arguments: Integers) -> int:
    """(entries, right-hand sides) to solutions.

    The state has a `serve` kernel, the number of sides, and what to ask for each of the two steps.
    """
    state, given, solutions = integers(arguments[0]), doubles(arguments[1]), doubles(arguments[2])
    handle, count, asked = state[1], state[2], at(state, 3)
    lu = factors_at(handle)
    for k in range(lu.entries):
        if given[k] != lu.values[k]:
            if invoke(handle, (asked, given)):
                return 1
            break
    copy(solutions, at(given, lu.entries), count * lu.size)
    for i in range(count):
        if invoke(handle, (at(asked, 1), at(solutions, i * lu.size))):
            return 1
    return 0


@loop
def _factorise(lu: FrontalFactors) -> bool:
    """False if a pivot is lost to rounding, or Python has raised."""
    front, top, depth, first = lu.front, 0, 0, 0
    for index in range(lu.count):
        facts = at(lu.fronts, index * f.FACTS)
        k, m = facts[f.PIVOTS], facts[f.ROWS]
        width = padded(m)
        fill(front, 0.0, m * width)
        for entry in range(facts[f.FIRST_ENTRY], facts[f.FACTS + f.FIRST_ENTRY]):
            front[lu.targets[entry]] = lu.values[lu.sources[entry]]
        for p in range(k):
            lu.reciprocals[first + p] = lu.size * _EPSILON * abs(front[p * width + p])
        for _ in range(facts[f.CHILDREN]):
            depth -= 1
            child = at(lu.fronts, lu.pending[depth] * f.FACTS)
            r = child[f.ROWS] - child[f.PIVOTS]
            places = at(lu.places, child[f.FIRST_ROW] + child[f.PIVOTS])
            top -= r * r
            for i in range(r):
                target, update = at(front, places[i] * width), at(lu.stack, top + i * r)
                for j in range(r):
                    target[places[j]] += update[j]

        upper = at(lu.factors, facts[f.FIRST_FACTOR])
        lower = at(upper, k * width)
        copy(upper, front, k * width)
        for i in range(m):
            for p in range(k):
                lower[p * width + i] = front[i * width + p]
        if not _eliminate(lu, upper, lower, at(lu.reciprocals, first), k, m):
            return False
        if m > k:
            _update(lu, at(front, k * width), lower, upper, k, k, m, m)
            for i in range(k, m):
                copy(at(lu.stack, top), at(front, i * width + k), m - k)
                top += m - k
            lu.pending[depth] = index
            depth += 1
        first += k
    return True


@loop
def _eliminate(
    lu: FrontalFactors, upper: Doubles, lower: Doubles, reciprocals: Doubles, k: int, m: int
) -> bool:
    """Factorise the pivots' rows and columns. `reciprocals` comes with each pivot's least size."""
    width = padded(m)
    for start in range(0, k, _PANEL):
        end = min(start + _PANEL, k)
        for p in range(start, end):
            u, l = at(upper, p * width), at(lower, p * width)  # noqa: E741
            if lu.raised or not abs(u[p]) > reciprocals[p]:
                return False
            reciprocals[p] = scale = 1 / u[p]
            for j in range(p + 1):
                u[j] = l[j] = 0.0
            for j in range(p + 1, m):
                l[j] *= scale
            for q in range(p + 1, end):
                subtract(at(upper, q * width), l[q], u, q, m)
                subtract(at(lower, q * width), u[q], l, q, m)
        if end < k:
            rows, columns = at(upper, start * width), at(lower, start * width)
            _update(lu, at(upper, end * width), columns, rows, end - start, end, k, m)
            _update(lu, at(lower, end * width), rows, columns, end - start, end, k, m)
    return True


@loop
def _update(
    lu: FrontalFactors,
    target: Doubles,
    a: Doubles,
    b: Doubles,
    count: int,
    start: int,
    end: int,
    m: int,
) -> None:
    """target[i − start, j] −= Σₚ a[p, i] b[p, j], for i from start to end, and j from start."""
    width = padded(m)
    if count * (end - start) * (m - start) < _SMALL:
        for i in range(start, end):
            for p in range(count):
                row = at(target, (i - start) * width)
                subtract(row, a[p * width + i], at(b, p * width), start, m)
        return
    sizes = lu.sizes  # It starts with the letters N and T.
    sizes[2], sizes[4], sizes[5] = m - start, count, width
    shape, stride = (sizes, at(sizes, 1), at(sizes, 2), at(sizes, 3), at(sizes, 4)), at(sizes, 5)
    for first in range(start, end, _ROWS):
        if lu.raised:
            return
        sizes[3] = rows = min(end - first, _ROWS)
        factors = (lu.signs, at(b, start), stride, at(a, first), stride, at(lu.signs, 1))
        invoke(lu.dgemm, (*shape, *factors, at(target, (first - start) * width + start), stride))
        lu.effort += count * rows * (m - start)
        if lu.effort > _SPELL:
            lu.effort, lu.raised = 0, invoke(lu.assistant, (lu.nothing, lu.work))


@loop
def _substitute(lu: FrontalFactors, x: Doubles, transposed: bool) -> None:
    """Overwrite x, which is in the new order, with the solution."""
    local, first = lu.front, 0
    for index in range(lu.count):
        facts = at(lu.fronts, index * f.FACTS)
        k, m, rows = facts[f.PIVOTS], facts[f.ROWS], at(lu.rows, facts[f.FIRST_ROW])
        width = padded(m)
        factors = at(lu.factors, facts[f.FIRST_FACTOR] + (0 if transposed else k * width))
        for i in range(m):
            local[i] = x[rows[i]]
        for p in range(k):
            x[first + p] = value = local[p] * lu.reciprocals[first + p] if transposed else local[p]
            subtract(local, value, at(factors, p * width), p + 1, m)
        for i in range(k, m):
            x[rows[i]] = local[i]
        first += k
    for index in range(lu.count - 1, -1, -1):
        facts = at(lu.fronts, index * f.FACTS)
        k, m, rows = facts[f.PIVOTS], facts[f.ROWS], at(lu.rows, facts[f.FIRST_ROW])
        width, first = padded(m), first - k
        factors = at(lu.factors, facts[f.FIRST_FACTOR] + (k * width if transposed else 0))
        for i in range(width):
            local[i] = x[rows[i]] if k <= i < m else 0.0
        # The rows that are known go first, since none of those products waits for another.
        for p in range(k - 1, -1, -1):
            x[first + p] -= dot(at(factors, p * width), local, k, m)
        for p in range(k - 1, -1, -1):
            total, row = x[first + p], at(factors, p * width)
            for q in range(k - 1, p, -1):
                total -= row[q] * x[first + q]
            x[first + p] = total if transposed else total * lu.reciprocals[first + p]


@loop
def _is_accurate(lu: FrontalFactors) -> bool:
    """Whether a trial solution has a small backward error in each row (Oettli & Prager 1964)."""
    n, x = lu.size, lu.work
    residual, scale = at(x, n), at(x, 2 * n)
    fill(x, 0.0, 3 * n)
    for k in range(lu.entries):
        residual[lu.entry_rows[k]] += lu.values[k] * lu.trial[lu.entry_columns[k]]
    copy(x, residual, n)
    _substitute(lu, x, False)
    for k in range(lu.entries):
        term = lu.values[k] * x[lu.entry_columns[k]]
        residual[lu.entry_rows[k]] -= term
        scale[lu.entry_rows[k]] += abs(term)
    accurate = True
    for i in range(n):
        accurate &= abs(residual[i]) <= _BACKWARD_ERROR * scale[i]
    return accurate
