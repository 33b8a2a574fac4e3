"""Preconditioned Krylov methods: conjugate gradients (CG), GMRES and BiCGSTAB."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from scipy.sparse.linalg import LinearOperator, gmres

from ..graph.graph import Floats
from ..kernels.cuda.runtime import is_remote

Inverse = Callable[[Floats], Floats]  # r ↦ M⁻¹r, for a preconditioner M that may be exact.

MAX_ITERATIONS = 1000
FLAT = 1e-9  # Curvature this small, relative to the preconditioner's, counts as none.


class Operator(Protocol):
    """A matrix, as far as a Krylov method needs one."""

    def __matmul__(self, x: Floats, /) -> Floats: ...


class KrylovResult(NamedTuple):
    x: Floats
    iterations: int
    converged: bool
    negative_curvature: Floats | None = None  # A direction with pᵀAp ≤ 0, if CG met one.


def conjugate_gradients(
    matrix: Operator, b: Floats, inverse: Inverse, rtol: float, limit: int = MAX_ITERATIONS
) -> KrylovResult:
    """Solve until |b − Ax| ≤ rtol |b|. Unlike SciPy's, this reports negative curvature."""
    if is_remote(b):  # The preconditioner is then a `BlockJacobi`, which has the whole loop.
        return inverse.iterate(matrix, b, rtol, limit)  # type: ignore[attr-defined]
    x, size = np.zeros(len(b)), np.abs(b).max(initial=0)
    if size == 0:
        return KrylovResult(x, 0, True)
    r, p = b / size, np.zeros(len(b))
    goal, previous, length = rtol * np.linalg.norm(r), np.inf, 0.0
    for iteration in range(1, limit + 1):
        z = inverse(r)
        if not (rz := r @ z) > 0:  # The preconditioner is not definite.
            return KrylovResult(size * x, iteration, False)
        beta, previous = rz / previous, rz
        p, length = z + beta * p, rz + beta**2 * length  # pᵀMp, where z = M⁻¹r.
        product = matrix @ p
        if not (curvature := p @ product) > FLAT * length:
            return KrylovResult(size * x, iteration, False, size * p)
        x += rz / curvature * p
        r -= rz / curvature * product
        if np.linalg.norm(r) <= goal:
            return KrylovResult(size * x, iteration, True)
    return KrylovResult(size * x, limit, False)


def nonsymmetric_solve(matrix: Operator, b: Floats, inverse: Inverse, rtol: float) -> KrylovResult:
    """GMRES on M⁻¹Ax = M⁻¹b or, on a GPU, BiCGSTAB."""
    if is_remote(b):
        return _bicgstab(matrix, b, inverse, rtol)
    errors: list[float] = []
    operator = LinearOperator((len(b),) * 2, lambda v: inverse(matrix @ v), dtype=float)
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
    return KrylovResult(x, len(errors), not errors or errors[-1] <= rtol)


def _bicgstab(matrix: Operator, b: Floats, inverse: Inverse, rtol: float) -> KrylovResult:
    """BiCGSTAB on M⁻¹Ax = M⁻¹b, for a GPU, where a weak M would make GMRES restart too often."""
    shadow = r = p = inverse(b)
    x, goal = np.zeros_like(b), rtol * float(np.linalg.norm(r))
    rho = shadow @ r
    for iteration in range(20 * MAX_ITERATIONS):
        if not (error := float(np.linalg.norm(r))) > goal:
            return KrylovResult(x, iteration, error <= goal)
        v = inverse(matrix @ p)
        alpha = rho / (shadow @ v)
        s = r - alpha * v
        t = inverse(matrix @ s)
        omega = (t @ s) / np.maximum(t @ t, np.finfo(float).tiny)
        x, r, before = x + alpha * p + omega * s, s - omega * t, rho
        rho = shadow @ r
        p = r + rho / before * alpha / omega * (p - omega * v)
    return KrylovResult(x, iteration, False)


def probe_vector(size: int) -> Floats:
    """A fixed pseudo-random vector, which has a share in every eigenvector."""
    return np.random.default_rng(0).standard_normal(size)
