"""The trust-region subproblem of least squares: minimise ‖r + J p‖² for p within a radius."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from ...graph.graph import Floats
from .group_regions import Regions
from .schur import RANK_TOLERANCE, Arrow, significant

_SQUARABLE = 1e-8  # The least ratio of the eigenvalues of JᵀJ at which they keep eight digits.
_LARGE = 2**21  # Entries of a Jacobian.
_ROWS = 512


def condensed(r: Floats, J: Any) -> tuple[Floats, Any]:
    """The same model ‖r + J p‖² in few rows, if J is large: the triangle of the QR of [J r].

    It is taken a few rows at a time, so that J is never copied.
    """
    if isinstance(J, Arrow) or J.size < _LARGE or not 64 < J.shape[1] < len(J):
        return r, J
    from scipy.linalg.lapack import dtpqrt  # The QR of a triangle with more rows below it.

    R = np.zeros((size := J.shape[1] + 1, size), order="F")
    for first in range(0, len(J), _ROWS):
        rows = np.column_stack([J[first : first + _ROWS], r[first : first + _ROWS]])
        R = dtpqrt(0, min(size, 32), R, rows, overwrite_a=True)[0]
    return R[:, -1], R[:, :-1]


def spectrum(J: Floats, r: Floats | None = None) -> tuple[Floats, Floats, Any]:
    """s, Vt and Uᵀr of the singular value decomposition, from JᵀJ where that is safe."""
    if len(J) >= J.shape[1] > 0:
        squares, V = np.linalg.eigh(J.T.dot(J))
        if squares[0] > _SQUARABLE * squares[-1] + 1e-290:
            s, Vt = np.sqrt(squares[::-1]), V.T[::-1]
            return s, Vt, None if r is None else Vt.dot(r.dot(J)) / s
    U, s, Vt = np.linalg.svd(J, full_matrices=False)
    return s, Vt, None if r is None else r.dot(U)


def _damped(solve: Callable[[float], tuple[Floats, float]], radius: float) -> Floats:
    """The step q(λ) of the given length, to within a tenth, by Newton's method on 1/‖q‖.

    `solve` gives q and qᵀ (JᵀJ + λ)⁻¹ q. The iterates approach λ from below.
    """
    damping = 0.0
    for _ in range(30):
        q, slope = solve(damping)
        length = math.sqrt(q.dot(q))
        if length <= 1.1 * radius:
            break
        damping += (length / radius - 1) * length * length / slope
    return q


def _is_mild(ww: Any, zp: Any) -> Any:
    """Whether a secant term changes the curvature along its direction by a bearable factor."""
    return (ww * zp > -0.45 * zp * zp) & (ww * zp < 3 * zp * zp)


class DensePlane:
    """The model of the free variables, scaled by D.

    A full step of a well-conditioned problem needs only the inverse of JᵀJ. Any other is found in
    the singular basis of J D⁻¹.

    Attributes:
        offset: The length of the part of r that lies in the plane.
        truncated: Whether directions were left out, for singular values below `tolerance`.
    """

    def __init__(self, r: Floats, J: Floats, D: Floats, free: np.ndarray, tolerance: float) -> None:
        self._tolerance, self.truncated = tolerance, False
        self.free = None if np.count_nonzero(free) == len(free) else free
        if self.free is not None:
            J, D = J[:, free], D[free]
        self.r, self.J, self.D = r, J / D, D
        self._inverse = _inverse(self.J.T.dot(self.J))
        if self._inverse is None:
            s, Vt, c = self._basis
            self.aim, self.offset = (c / s).dot(Vt), math.sqrt(c.dot(c))
            self.truncated = len(s) < min(J.shape)
        else:
            self.aim = self._inverse.dot(gradient := r.dot(self.J))
            self.offset = math.sqrt(max(self.aim.dot(gradient), 0))

    @cached_property
    def _basis(self) -> tuple[Floats, Floats, Floats]:
        s, Vt, c = spectrum(self.J, self.r)
        if len(s) and s[-1] <= RANK_TOLERANCE * s[0]:
            keep = significant(self.J, s, self._tolerance)
            return s[keep], Vt[keep], c[keep]
        return s, Vt, c

    def bend(self, p: Floats, z: Floats) -> None:
        """Aim a full step as if JᵀJ had the term z zᵀ / zᵀp added, unless that changes it much.

        Gauss-Newton converges only linearly, for want of the term S = Σ rᵢ ∇²rᵢ. The last step p
        measured S p ≈ z = (J − J_before)ᵀ r (the secant idea of NL2SOL), and this is the
        symmetric matrix of rank one that agrees.
        """
        zp, z = float(z.dot(p)), (z if self.free is None else z[self.free]) / self.D
        if self._inverse is None:
            s, Vt, _ = self._basis
            w = (Vt.dot(z) / s / s).dot(Vt)
        else:
            w = self._inverse.dot(z)
        if _is_mild(zw := float(z.dot(w)), zp):
            self.aim = self.aim - w * (z.dot(self.aim) / (zp + zw))

    def _solve(self, damping: float) -> tuple[Floats, float]:
        s, _, c = self._basis
        curvature = s * s + damping
        q = s * c / curvature
        return q, q.dot(q / curvature)

    def step(self, radius: float) -> Floats:
        """The p that minimises the model, subject to ‖D p‖ ≤ radius, to within a tenth."""
        q = self.aim
        if math.sqrt(q.dot(q)) > 1.1 * radius:  # Damped, a bent step may go uphill.
            q = _damped(self._solve, radius).dot(self._basis[1])
        if self.free is None:
            return -q / self.D
        whole = np.zeros(len(self.free))
        whole[self.free] = -q / self.D
        return whole


def _inverse(gram: Floats) -> np.ndarray | None:
    try:
        inverse = np.linalg.inv(gram)
    except np.linalg.LinAlgError:
        return None
    # The product of the two norms is at least the ratio of the eigenvalues.
    sound = np.vdot(gram, gram) * np.vdot(inverse, inverse) < _SQUARABLE**-2
    return inverse if sound else None


class ArrowPlane:
    """As DensePlane, with each group's own variables eliminated, bent and limited apart."""

    def __init__(
        self, r: Floats, J: Arrow, D: Floats, free: np.ndarray, tolerance: float, regions: Regions
    ) -> None:
        self._regions = regions
        self.layout, self.scale = J.layout, free / np.where(free, D, 1)
        scaled = J * self.scale
        self.s, self.Vt, self.kept, C, self.c, E, e = scaled.eliminate(r, tolerance)
        U, t, Wt = np.linalg.svd(E, full_matrices=False)
        keep = significant(E, t, tolerance, scaled.norms()[J.layout.shared])
        self.t, self.Wt, self.e = t[keep], Wt[keep], e.dot(U[:, keep])
        self.C = C.reshape(self.s.size, C.shape[-1]).dot(self.Wt.T)
        self.offset = math.sqrt(np.vdot(self.c, self.c) + self.e.dot(self.e))
        self.truncated = self.kept.sum() + len(self.t) < np.count_nonzero(free)
        self.secant: tuple[Floats, Floats] | None = None

    def bend(self, p: Floats, z: Floats) -> None:
        local = self.layout.local
        w = np.einsum("gij,gj->gi", self.Vt, (z * self.scale)[local]) / self.s * self.kept
        ww, zp = (w * w).sum(axis=1), (z * p)[local].sum(axis=1)
        mild = _is_mild(ww, zp)
        self.secant = w, w * (mild / np.where(mild, zp + ww, 1))[:, None]

    def _solve(self, own: Floats, damping: float) -> tuple[Floats, float]:
        """With `damping` on all variables, and more on each group's own."""
        s, c, C, t = self.s.ravel(), self.c.ravel(), self.C, self.t
        local = own.repeat(self.s.shape[1]) + damping
        curvature = s * s + local
        weighted = C.T * (local / curvature)
        schur = weighted.dot(C) + np.diag(t * t + damping)
        a = np.linalg.solve(schur, t * self.e + weighted.dot(c))
        y = s * (c - C.dot(a)) / curvature
        left = a - (s * y / curvature).dot(C)
        return np.append(y, a), y.dot(y / curvature) + left.dot(np.linalg.solve(schur, left))

    def stragglers(self) -> np.ndarray:
        """The few groups, if there are such, that hold most of what is left to gain."""
        gains = (self.c * self.c).sum(axis=1)
        tenth = len(gains) - 1 - len(gains) // 10
        slow = np.flatnonzero(gains > 10 * np.partition(gains, tenth)[tenth])
        return slow if gains[slow].sum() > 0.8 * self.offset**2 else slow[:0]

    def _aim(self, a: Floats) -> Floats:
        return self.c - self.C.dot(a).reshape(self.c.shape)

    def _rein_in(self, own: Floats, a: Floats) -> bool:
        """Raise the damping of each group whose step is too long for its region, as `_damped`."""
        gradient, radii, chosen = self.s * self._aim(a), self._regions.radii, np.arange(len(own))
        for _ in range(30):
            curvature = self.s[chosen] ** 2 + own[chosen, None]
            squares = (gradient[chosen] / curvature) ** 2
            length, slope = np.sqrt(squares.sum(axis=1)), (squares / curvature).sum(axis=1)
            if not (long := length > 1.1 * radii[chosen]).any():
                break
            chosen, length = chosen[long], length[long]
            own[chosen] += (length / radii[chosen] - 1) * length * length / slope[long]
        return bool(own.any())

    def step(self, radius: float) -> Floats:
        a, own = self.e / self.t, np.zeros(len(self.s))
        if self._rein_in(own, a):  # That changes the shared step, which changes theirs.
            a = self._solve(own, 0.0)[0][self.s.size :]
            self._rein_in(own, a)
            a = self._solve(own, 0.0)[0][self.s.size :]
        aim, self._regions.binding = self._aim(a), own > 0
        if self.secant is not None:
            along = (self.secant[0] * aim).sum(axis=1) * (own == 0)
            aim = aim - self.secant[1] * along[:, None]
        q = np.append(self.s * aim / (self.s**2 + own[:, None]), a)
        if math.sqrt(q.dot(q)) > 1.1 * radius:
            q = _damped(partial(self._solve, own), radius)
        p = np.empty(self.layout.size)
        y = q[: self.s.size].reshape(self.s.shape)
        p[self.layout.local] = np.einsum("gij,gi->gj", self.Vt, y)
        p[self.layout.shared] = q[self.s.size :].dot(self.Wt)
        return -p * self.scale
