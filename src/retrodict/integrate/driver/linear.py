"""A stiff method's linear systems W u = r, with the iteration matrix W = I/(γh) − J.

Differentiating gives W du = dr + (dJ) u, so every derivative reuses the step's LU factors. These
three kernels are all that a method knows of the matrix, which is dense or sparse.
"""

import math

from ...kernels.kernel import Doubles, Integers
from ...kernels.native.tools import at, copy, doubles, integers, loop
from ...linalg.native.state import FACTORISE, SOLVE, TRANSPOSED
from ..native import codes
from ..native.elimination import eliminate
from ..native.host import call, solver_at
from ..native.records import SolverState
from ..native.solution import plain


def factorise(arguments: Integers) -> int:
    """(t, 1/(γh), y, p): LU with partial pivoting. The diagonal holds the pivots' reciprocals."""
    solver = solver_at(integers(arguments[0])[1])
    n, matrix, sparse = solver.size.n, solver.linear.matrix, solver.settings.sparse
    t, shift = doubles(arguments[1]), doubles(arguments[2])[0]
    x = plain(solver, doubles(arguments[3]))
    solver.counts.njev += 1
    kind = codes.ENTRIES if sparse else codes.JACOBIAN
    call(solver, kind, solver.events.motion, (t, x, solver.model.p, matrix))
    if solver.settings.switching:
        _estimate_radius(solver, t, x)
    if sparse:  # Those are the factors of −W, whose entries are nearly J's.
        for k in range(n):
            matrix[k] -= shift
        _sparsely(solver, FACTORISE, matrix)
    else:
        for i in range(n * n):
            matrix[i] = -matrix[i]
        for k in range(n):
            matrix[k * n + k] += shift
        eliminate(matrix, solver.linear.pivots, n, n, n, n)
    return solver.progress.status == codes.RAISED


@loop
def _sparsely(solver: SolverState, asked: int, vector: Doubles) -> None:
    solver.linear.task[0] = asked
    call(solver, codes.FACTORS, solver.events.motion, (solver.linear.task, vector))
    for i in range(solver.size.n if asked != FACTORISE else 0):
        vector[i] = -vector[i]


@loop
def _estimate_radius(solver: SolverState, t: Doubles, x: Doubles) -> None:
    """The Jacobian's spectral radius, by two more rounds of a power iteration at each step."""
    n, vector, product = solver.size.n, solver.control.mode, solver.work.spare
    solver.control.radius = 1.0
    for _ in range(2):
        length = 0.0
        if solver.settings.sparse:
            pointers = (t, x, vector, solver.model.p, product)
            call(solver, codes.TANGENT, solver.events.motion, pointers)
        for i in range(n):
            if not solver.settings.sparse:
                total = 0.0
                for j in range(n):
                    total += solver.linear.matrix[i * n + j] * vector[j]
                product[i] = total
            length = max(length, abs(product[i]))
        solver.control.radius *= math.sqrt(length)
        for i in range(n):
            vector[i] = product[i] / length if 0 < length < math.inf else math.sin(1.0 + i * i)


@loop
def _substitute(solver: SolverState, x: Doubles) -> None:
    """Overwrite the plain vector x with W⁻¹x."""
    n, matrix, pivots = solver.size.n, solver.linear.matrix, solver.linear.pivots
    if solver.settings.sparse:
        _sparsely(solver, SOLVE, x)
        return
    for i in range(n):
        entries, total = at(matrix, i * n), x[pivots[i]]
        x[pivots[i]] = x[i]
        for j in range(i):
            total -= entries[j] * x[j]
        x[i] = total
    for i in range(n - 1, -1, -1):
        entries, total = at(matrix, i * n), x[i]
        for j in range(n - 1, i, -1):
            total -= entries[j] * x[j]
        x[i] = total * entries[i]


def solve(arguments: Integers) -> int:
    """(t, y, r, factors, p) to u."""
    solver = solver_at(integers(arguments[0])[1])
    t, y = doubles(arguments[1]), doubles(arguments[2])
    r, u = doubles(arguments[3]), doubles(arguments[6])
    n, lanes, bend, x = solver.size.n, solver.size.lanes, solver.work.spare, plain(solver, r)
    _substitute(solver, x)
    for i in range(n):
        u[i * lanes] = x[i]
    if lanes > 1:
        call(solver, codes.CURVATURE, solver.events.motion, (t, y, x, solver.model.p, bend))
        for lane in range(1, solver.size.directions + 1):
            for i in range(n):
                x[i] = r[i * lanes + lane] + bend[i * lanes + lane]
            _substitute(solver, x)
            for i in range(n):
                u[i * lanes + lane] = x[i]
    return solver.progress.status == codes.RAISED


def solve_pull(arguments: Integers) -> int:
    """(t, y, u, ū, p̄, p) to (ȳ, r̄, p̄): r̄ = W⁻ᵀū, and ȳ and what p̄ gains are those of r̄ᵀJu."""
    solver = solver_at(integers(arguments[0])[1])
    t, y, u = doubles(arguments[1]), doubles(arguments[2]), doubles(arguments[3])
    x, totals = doubles(arguments[8]), solver.adjoint.parameters
    copy(x, doubles(arguments[4]), solver.size.n)
    if solver.settings.sparse:
        _sparsely(solver, TRANSPOSED, x)
    else:
        _substitute_transposed(solver, x)
    pointers = (t, y, u, x, totals, solver.model.p, doubles(arguments[7]), totals)
    call(solver, codes.CURVATURE_PULL, solver.events.motion, pointers)
    return solver.progress.status == codes.RAISED


@loop
def _substitute_transposed(solver: SolverState, x: Doubles) -> None:
    n, matrix, pivots = solver.size.n, solver.linear.matrix, solver.linear.pivots
    for i in range(n):
        entries = at(matrix, i * n)
        x[i] *= entries[i]
        for j in range(i + 1, n):
            x[j] -= entries[j] * x[i]
    for i in range(n - 1, -1, -1):
        for j in range(i):
            x[j] -= matrix[i * n + j] * x[i]
    for i in range(n - 1, -1, -1):
        x[i], x[pivots[i]] = x[pivots[i]], x[i]
