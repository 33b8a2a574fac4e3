"""The linearised trapezoidal rule along a segment of length L, or its transpose.

A step keeps its share of the segment, so δh = (h/L) δL. With δf = Df (δt, δx, δp),

    δx₁ = δx₀ + h/2 (δf₀ + δf₁) + δh/2 (f₀ + f₁).

Under that rule the cubic Hermite interpolant is x(θ) = x₀ + h (α f₀ + β f₁), with β = θ²/2 and
α = θ − β. A sample at the time s has h δθ = δs − δt₀ − θ δh.

A step is a product of elementary linear maps, each of which can act as its transpose. Taken in the
opposite order they are the adjoint, so the two modes agree to rounding.
"""

import math

from .....kernels.kernel import Doubles, Integers
from .....kernels.native.tools import at, clock, copy, fill, invoke, loop, overdue, reader
from .records import LENGTH, SegmentMarch

march_at = reader(SegmentMarch)
_STAGES = 6
_TERMS = 20  # Of the series, before the step counts as stiff.


def march(arguments: Integers) -> int:
    """Take steps for a while. The one to the first node has no length, and only sets δf."""
    m, since = march_at(arguments[0]), clock()
    while m.done <= m.last - m.first:
        k = m.last - m.done if m.transposed else m.first + m.done
        before = max(k - 1, m.first)
        if not m.transposed or not m.done:
            _evaluate(m, k)
        if m.transposed and before < k:
            _evaluate(m, before)
        h, length = m.times[k] - m.times[before], m.times[m.last] - m.times[m.first]
        share = h / length if length else (k - before) / (m.last - m.first)
        m.factorised, m.stiff_for = 0, max(m.stiff_for - 1, 0)
        for column in range(m.count):
            for i in range(_STAGES):
                _stage(m, _STAGES - 1 - i if m.transposed else i, column, before, k, h, share)
        if m.raised:
            break
        m.done += 1
        if m.done & 7 == 0 and overdue(since):
            break
    return m.raised


@loop
def _results(m: SegmentMarch, node: int) -> Doubles:
    return at(m.results, node % 2 * (m.n + m.entries))


@loop
def _call(m: SegmentMarch, handle: int, pointers: tuple[Doubles, ...]) -> None:
    if not m.raised:
        m.raised = invoke(handle, pointers)


@loop
def _evaluate(m: SegmentMarch, node: int) -> None:
    results = _results(m, node)
    _call(m, m.slopes, (at(m.times, node), at(m.states, node * m.n), m.p, results))
    for i in range(m.n + m.entries if m.ended else 0):
        if not abs(results[i]) < math.inf:
            results[i] = 0.0


@loop
def _add(m: SegmentMarch, target: Doubles, weight: float, source: Doubles, size: int) -> None:
    """target += weight · source."""
    if m.transposed:
        target, source = source, target
    for i in range(size):
        target[i] += weight * source[i]


@loop
def _advance(
    m: SegmentMarch, target: Doubles, time: Doubles, a: float, f0: Doubles, b: float, f1: Doubles
) -> None:
    """target += (a f₀ + b f₁) · time."""
    if m.transposed:
        total = 0.0
        for i in range(m.n):
            total += (a * f0[i] + b * f1[i]) * target[i]
        time[0] += total
    elif time[0] != 0:
        for i in range(m.n):
            target[i] += (a * f0[i] + b * f1[i]) * time[0]


@loop
def _multiply(
    m: SegmentMarch, target: Doubles, weight: float, entries: Doubles, count: int, source: Doubles
) -> None:
    """target += weight · Df source, with the first `count` entries of Df."""
    rows, places = m.rows, m.places
    if m.transposed:
        target, source, rows, places = source, target, places, rows
    for i in range(count):
        target[rows[i]] += weight * entries[i] * source[places[i]]


@loop
def _stage(
    m: SegmentMarch, stage: int, column: int, before: int, k: int, h: float, share: float
) -> None:
    n, f0, f1 = m.n, _results(m, before), _results(m, k)
    dt, df = at(m.columns, column * m.width), at(m.rates, column * n)
    dx, dL = at(dt, 1), at(dt, m.width + LENGTH)
    if stage == 0 or stage == 5:
        for sample in range(m.sample_starts[k], m.sample_starts[k + 1] if before < k else 0):
            ds = at(m.points, (column * m.point_count + sample) * (1 + n))
            theta = m.fractions[sample]
            point, beta = at(ds, 1), theta * theta / 2
            if stage == 5:
                _add(m, point, h * beta, df, n)
                continue
            _add(m, point, 1.0, dx, n)
            _add(m, point, h * (theta - beta), df, n)
            _advance(m, point, ds, 1 - theta, f0, theta, f1)
            _advance(m, point, dt, theta - 1, f0, -theta, f1)
            _advance(m, point, dL, share * beta, f0, -share * beta, f1)
    if stage == 1 or stage == 5:
        _add(m, dx, h / 2, df, n)
    if stage == 1:
        _advance(m, dx, dL, share / 2, f0, share / 2, f1)
        _add(m, dt, share, dL, 1)
    elif stage == 2:
        fill(df, 0.0, n)
    elif stage == 3:
        _multiply(m, df, 1.0, at(f1, n), m.entries, dt)
    elif stage == 4 and h != 0 and (m.stiff_for or not _sum_series(m, k, h, df)):
        _substitute(m, k, h, df)


@loop
def _sum_series(m: SegmentMarch, node: int, h: float, u: Doubles) -> bool:
    """u ← (I − h/2 ∂f/∂x)⁻¹ u by Neumann's series, which keeps sparsity. False if it is slow."""
    n, entries = m.n, at(_results(m, node), m.n)
    total, term, following = m.work, at(m.work, n + 1), at(m.work, 2 * n + 2)
    largest = 0.0
    for i in range(n):
        total[i] = term[i] = u[i]
        largest = max(largest, abs(u[i]))
    for _ in range(_TERMS):
        fill(following, 0.0, n)
        if m.transposed:
            _multiply(m, term, h / 2, entries, m.inner, at(following, -1))
        else:
            _multiply(m, following, h / 2, entries, m.inner, at(term, -1))
        term, following, settled = following, term, True
        for i in range(n):
            total[i] += term[i]
            settled &= abs(term[i]) <= 1e-14 * abs(total[i]) + 1e-32 * largest
        if settled:
            copy(u, total, n)
            return True
    m.stiff_for = 32
    return False


@loop
def _substitute(m: SegmentMarch, node: int, h: float, u: Doubles) -> None:
    """The same by the stiff method's factors of 2/h I − ∂f/∂x."""
    if not m.factorise:
        _call(m, m.provider, (m.work,))
    t, x, solution, unused = at(m.times, node), at(m.states, node * m.n), m.work, m.spare
    if not m.factorised:
        m.factorised, solution[0] = 1, 2 / h
        _call(m, m.factorise, (t, solution, x, m.p, unused))
    if m.transposed:
        _call(m, m.solve_pull, (t, x, x, u, unused, m.p, at(m.work, m.n), solution, unused))
    else:
        _call(m, m.solve, (t, x, u, unused, m.p, solution))
    for i in range(m.n):
        u[i] = 2 / h * solution[i]
