"""The linear systems of a Rosenbrock step, W u = r with W = I/(γh) − J, and their derivatives.

Differentiating gives W du = dr + (dJ) u, so every derivative reuses the step's factorisation.
These three kernels are all that the steps know of the matrix.
"""

import math
from typing import Any

from ...kernels.native.tools import at, copy, doubles, integers, loop
from ...linalg.native.state import FACTORISE, SOLVE, TRANSPOSED
from ..native import records as s
from ..native.calls import call, plain, row, run_at
from ..native.elimination import eliminate


def factorise(arguments: Any) -> int:
    """(t, 1/(γh), y, p): LU with partial pivoting. The diagonal holds the pivots' reciprocals."""
    run = run_at(integers(arguments[0])[1])
    n, matrix, y = run.n, run.matrix, doubles(arguments[3])
    run.njev += 1
    t, x = doubles(arguments[1]), plain(run, y)
    call(run, s.ENTRIES if run.sparse else s.JACOBIAN, run.motion, (t, x, run.p, matrix))
    if run.switching:
        _estimate_radius(run, t, x)
    if run.sparse:  # Those are the factors of −W, whose entries are nearly J's.
        for k in range(n):
            matrix[k] -= doubles(arguments[2])[0]
        _sparsely(run, FACTORISE, matrix)
        return run.status == s.RAISED
    for i in range(n * n):
        matrix[i] = -matrix[i]
    for k in range(n):
        matrix[k * n + k] += doubles(arguments[2])[0]
    eliminate(matrix, run.pivots, n, n, n, n)
    return run.status == s.RAISED


@loop
def _sparsely(run: Any, asked: int, vector: Any) -> None:
    run.scalars[s.ASKED] = asked
    call(run, s.FACTORS, run.motion, (at(run.scalars, s.ASKED), vector))
    for i in range(run.n if asked != FACTORISE else 0):
        vector[i] = -vector[i]


@loop
def _estimate_radius(run: Any, t: Any, x: Any) -> None:
    """The Jacobian's spectral radius, by two more rounds of a power iteration at each step."""
    n, vector, product = run.n, run.mode, row(run, s.SPARE)
    run.radius = 1.0
    for _ in range(2):
        length = 0.0
        if run.sparse:
            call(run, s.TANGENT, run.motion, (t, x, vector, run.p, product))
        for i in range(n):
            if not run.sparse:
                total = 0.0
                for j in range(n):
                    total += run.matrix[i * n + j] * vector[j]
                product[i] = total
            length = max(length, abs(product[i]))
        run.radius *= math.sqrt(length)
        for i in range(n):
            vector[i] = product[i] / length if 0 < length < math.inf else math.sin(1.0 + i * i)


@loop
def _substitute(run: Any, x: Any) -> None:
    """Overwrite the plain vector x with W⁻¹x."""
    n = run.n
    if run.sparse:
        _sparsely(run, SOLVE, x)
        return
    for i in range(n):
        entries, total = at(run.matrix, i * n), x[run.pivots[i]]
        x[run.pivots[i]] = x[i]
        for j in range(i):
            total -= entries[j] * x[j]
        x[i] = total
    for i in range(n - 1, -1, -1):
        entries, total = at(run.matrix, i * n), x[i]
        for j in range(n - 1, i, -1):
            total -= entries[j] * x[j]
        x[i] = total * entries[i]


def solve(arguments: Any) -> int:
    """(t, y, r, factors, p) to u."""
    run = run_at(integers(arguments[0])[1])
    t, y, r, u = (
        doubles(arguments[1]),
        doubles(arguments[2]),
        doubles(arguments[3]),
        doubles(arguments[6]),
    )
    n, lanes, bend = run.n, run.lanes, row(run, s.SPARE)
    x = plain(run, r)
    _substitute(run, x)
    for i in range(n):
        u[i * lanes] = x[i]
    if lanes > 1:
        call(run, s.CURVATURE, run.motion, (t, y, x, run.p, bend))
        for lane in range(1, run.directions + 1):
            for i in range(n):
                x[i] = r[i * lanes + lane] + bend[i * lanes + lane]
            _substitute(run, x)
            for i in range(n):
                u[i * lanes + lane] = x[i]
    return run.status == s.RAISED


def solve_pull(arguments: Any) -> int:
    """(t, y, u, ū, totals, p) to (ȳ, r̄, totals): r̄ = W⁻ᵀū, and ȳ and p̄ are those of r̄ᵀJu."""
    run = run_at(integers(arguments[0])[1])
    t, y, u = doubles(arguments[1]), doubles(arguments[2]), doubles(arguments[3])
    x = doubles(arguments[8])
    copy(x, doubles(arguments[4]), run.n)
    if run.sparse:
        _sparsely(run, TRANSPOSED, x)
    else:
        _substitute_transposed(run, x)
    pointers = (t, y, u, x, run.totals, run.p, doubles(arguments[7]), run.totals)
    call(run, s.CURVATURE_PULL, run.motion, pointers)
    return run.status == s.RAISED


@loop
def _substitute_transposed(run: Any, x: Any) -> None:
    n = run.n
    for i in range(n):
        entries = at(run.matrix, i * n)
        x[i] *= entries[i]
        for j in range(i + 1, n):
            x[j] -= entries[j] * x[i]
    for i in range(n - 1, -1, -1):
        for j in range(i):
            x[j] -= run.matrix[i * n + j] * x[i]
    for i in range(n - 1, -1, -1):
        x[i], x[run.pivots[i]] = x[run.pivots[i]], x[i]
