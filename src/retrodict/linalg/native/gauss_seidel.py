"""Symmetric Gauss-Seidel sweeps over 3 × 3 blocks. `../gauss_seidel.py` has the mathematics."""

import numpy as np

from ...kernels.kernel import Doubles, Integers
from ...kernels.native.tools import at, copy, loop, reader
from .state import ENTER, MULTIPLY, PREPARE, GaussSeidelSweeps

sweeps_at = reader(GaussSeidelSweeps)
Triple = tuple[float, float, float]


def sweeps(arguments: Integers) -> int:
    job = sweeps_at(arguments[0])
    vector, work, size = job.vector, job.work, 3 * job.rows
    if job.task == PREPARE:
        job.definite = _take_roots(job)
        if job.definite:
            _scale(job)
    elif job.task == ENTER:
        for i in range(job.rows):
            v = at(vector, 3 * i)
            v[0], v[1], v[2] = _lower(at(job.roots, 6 * i), v[0], v[1], v[2])
        _forward(job, vector)
    elif job.task == MULTIPLY:
        copy(work, vector, size)
        _backward(job, work)
        for i in range(size):
            vector[i] -= work[i]
        _forward(job, vector)
        for i in range(size):
            vector[i] += work[i]
    else:
        _backward(job, vector)
        for i in range(job.rows):
            v, c = at(vector, 3 * i), at(job.roots, 6 * i)
            x, y, z = v[0], v[1], v[2]
            v[0], v[1], v[2] = c[0] * x + c[1] * y + c[3] * z, c[2] * y + c[4] * z, c[5] * z
    return 0


@loop
def _lower(c: Doubles, x: float, y: float, z: float) -> Triple:
    """A lower triangle, stored by rows, times a vector."""
    return c[0] * x, c[1] * x + c[2] * y, c[3] * x + c[4] * y + c[5] * z


@loop
def _take_roots(job: GaussSeidelSweeps) -> int:
    """Invert the Cholesky factor C of each diagonal block. Zero if one is not definite."""
    for i in range(job.rows):
        a, c = at(job.blocks, 9 * job.diagonal[i]), at(job.roots, 6 * i)
        c[0] = 1 / np.sqrt(a[0])
        yx, zx = a[3] * c[0], a[6] * c[0]
        c[2] = 1 / np.sqrt(a[4] - yx * yx)
        zy = (a[7] - zx * yx) * c[2]
        c[5] = 1 / np.sqrt(a[8] - zx * zx - zy * zy)
        c[1], c[4] = -yx * c[0] * c[2], -zy * c[2] * c[5]
        c[3] = -(zx * c[0] + zy * c[1]) * c[5]
        if not c[5] < np.inf:
            return 0
    return 1


@loop
def _scale(job: GaussSeidelSweeps) -> None:
    """Uᵢⱼ = Cᵢ⁻¹ Aᵢⱼ Cⱼ⁻ᵀ, for the blocks above the diagonal."""
    count = 0
    for i in range(job.rows):
        job.firsts[i], left = count, at(job.roots, 6 * i)
        for place in range(job.diagonal[i] + 1, job.starts[i + 1]):
            a, u = at(job.blocks, 9 * place), at(job.upper, 9 * count)
            job.columns[count] = 3 * job.neighbours[place]
            right = at(job.roots, 6 * job.neighbours[place])
            x = _lower(left, a[0], a[3], a[6])
            y = _lower(left, a[1], a[4], a[7])
            z = _lower(left, a[2], a[5], a[8])
            u[0], u[1], u[2] = _lower(right, x[0], y[0], z[0])
            u[3], u[4], u[5] = _lower(right, x[1], y[1], z[1])
            u[6], u[7], u[8] = _lower(right, x[2], y[2], z[2])
            count += 1
    job.firsts[job.rows] = count


@loop
def _backward(job: GaussSeidelSweeps, vector: Doubles) -> None:
    """(I + U)⁻¹, in place."""
    firsts, columns, upper = job.firsts, job.columns, job.upper
    for i in range(job.rows - 1, -1, -1):
        v = at(vector, 3 * i)
        x, y, z = v[0], v[1], v[2]
        for k in range(firsts[i + 1] - 1, firsts[i] - 1, -1):
            u, w = at(upper, 9 * k), at(vector, columns[k])
            x -= u[0] * w[0] + u[1] * w[1] + u[2] * w[2]
            y -= u[3] * w[0] + u[4] * w[1] + u[5] * w[2]
            z -= u[6] * w[0] + u[7] * w[1] + u[8] * w[2]
        v[0], v[1], v[2] = x, y, z


@loop
def _forward(job: GaussSeidelSweeps, vector: Doubles) -> None:
    """(I + Uᵀ)⁻¹, in place."""
    firsts, columns, upper = job.firsts, job.columns, job.upper
    for i in range(job.rows):
        x, y, z = vector[3 * i], vector[3 * i + 1], vector[3 * i + 2]
        for k in range(firsts[i], firsts[i + 1]):
            u, w = at(upper, 9 * k), at(vector, columns[k])
            w[0], w[1], w[2] = (
                w[0] - (u[0] * x + u[3] * y + u[6] * z),
                w[1] - (u[1] * x + u[4] * y + u[7] * z),
                w[2] - (u[2] * x + u[5] * y + u[8] * z),
            )
