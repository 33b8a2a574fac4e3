"""Iterative solvers that lean on an approximate inverse."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse.linalg import LinearOperator, gmres

from ..graph.graph import Floats
from ..kernels.cuda.runtime import is_remote

Inverse = Callable[[Floats], Floats]

MAX_ITERATIONS = 1000
FLAT = 1e-9  # Curvature this small, beside the preconditioner's, counts as none.


class Iterated(NamedTuple):
    x: Floats
    iterations: int
    converged: bool
    downhill: Floats | None = None  # A direction without positive curvature, if one was met.


def conjugate_gradients(
    matrix: Any, b: Floats, inverse: Inverse, rtol: float, limit: int = MAX_ITERATIONS
) -> Iterated:
    """Solve until |b − Ax| ≤ rtol |b|. Unlike SciPy's, this reports negative curvature."""
    if is_remote(b):
        return inverse.iterate(matrix, b, rtol, limit)  # type: ignore[attr-defined]
    x, size = np.zeros(len(b)), np.abs(b).max(initial=0)
    if size == 0:
        return Iterated(x, 0, True)
    r, p = b / size, np.zeros(len(b))
    goal, previous, length = rtol * np.linalg.norm(r), np.inf, 0.0
    for iteration in range(1, limit + 1):
        z = inverse(r)
        if not (rz := r @ z) > 0:  # The preconditioner is not definite.
            return Iterated(size * x, iteration, False)
        beta, previous = rz / previous, rz
        p, length = z + beta * p, rz + beta**2 * length  # pᵀMp, where z = M⁻¹r.
        product = matrix @ p
        if not (curvature := p @ product) > FLAT * length:
            return Iterated(size * x, iteration, False, size * p)
        x += rz / curvature * p
        r -= rz / curvature * product
        if np.linalg.norm(r) <= goal:
            return Iterated(size * x, iteration, True)
    return Iterated(size * x, limit, False)


def minimal_residual(matrix: Any, b: Floats, inverse: Inverse, rtol: float) -> Iterated:
    """GMRES on M⁻¹Ax = M⁻¹b, for a matrix that is not symmetric."""
    if is_remote(b):
        return _stabilised(matrix, b, inverse, rtol)
    errors: list[float] = []
    operator = LinearOperator(matrix.shape, lambda v: inverse(matrix @ v), dtype=float)
    x, _ = gmres(
        operator,
        inverse(b),
        rtol=rtol,
        restart=100,
        maxiter=3,
        callback=errors.append,
        callback_type="pr_norm",
    )
    # SciPy's verdict is on the true residual, which rounding may keep above a tight tolerance.
    return Iterated(x, len(errors), not errors or errors[-1] <= rtol)


def _stabilised(matrix: Any, b: Floats, inverse: Inverse, rtol: float) -> Iterated:
    """BiCGSTAB on M⁻¹Ax = M⁻¹b, for a GPU, where a weak M would make GMRES restart too often."""
    shadow = r = p = inverse(b)
    x, goal = np.zeros_like(b), rtol * float(np.linalg.norm(r))
    rho = shadow @ r
    for iteration in range(20 * MAX_ITERATIONS):
        if not (error := float(np.linalg.norm(r))) > goal:
            return Iterated(x, iteration, error <= goal)
        v = inverse(matrix @ p)
        alpha = rho / (shadow @ v)
        s = r - alpha * v
        t = inverse(matrix @ s)
        omega = (t @ s) / np.maximum(t @ t, np.finfo(float).tiny)
        x, r, before = x + alpha * p + omega * s, s - omega * t, rho
        rho = shadow @ r
        p = r + rho / before * alpha / omega * (p - omega * v)
    return Iterated(x, iteration, False)
