"""Bounded nonlinear least squares, by a scaled trust-region Levenberg-Marquardt method.

This follows Moré (1978), doi:10.1007/BFb0067700, with an active set for the bounds. SciPy's
`least_squares` is not used, for three reasons. A compiled model costs tens of microseconds, less
than SciPy spends on each iteration, and importing it takes longer than hundreds of fits. Its
bounded method stays inside the bounds, whereas a standard error depends on whether a parameter is
exactly on one. And near the optimum, the change in the sum of squares is smaller than an adaptive
solver's noise, so steps there must be judged by the gradient.
"""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

RANK_TOLERANCE = 1e-8  # Of singular values, with unit columns: the accuracy of a solve.
_OFFSET = 3e-6  # Converged when this fraction of the residuals lies in the tangent plane.
_NOISY_OFFSET = 3e-3  # The fraction that is still acceptable once no step helps.
_NOISE = 1e-7  # How far a solver's error may move the predictions, relative to the data.

Linearisation = tuple[np.ndarray, np.ndarray]  # Residuals, and their Jacobian.
Status = Literal["converged", "stalled", "exhausted"]


class Solution(NamedTuple):
    x: np.ndarray
    residuals: np.ndarray
    jacobian: np.ndarray
    status: Status
    steps: int
    evaluations: int


class _Plane:
    """The linear model ‖r + J p‖² of the free variables, in the singular basis of J D⁻¹."""

    def __init__(self, r: np.ndarray, J: np.ndarray, D: np.ndarray, free: np.ndarray) -> None:
        self.free = None if np.count_nonzero(free) == len(free) else free
        if self.free is not None:
            J, D = J[:, free], D[free]
        U, s, Vt = np.linalg.svd(J / D, full_matrices=False)
        if len(s) and s[-1] <= RANK_TOLERANCE * s[0]:
            # D may make a column small, so the rank is taken with all at unit length.
            unit = np.linalg.svd(J / np.linalg.norm(J, axis=0), compute_uv=False)
            keep = (unit > RANK_TOLERANCE * unit[0]) & (s > 1e-50 * s[0])
            U, s, Vt = U[:, keep], s[keep], Vt[keep]
        self.D, self.s, self.Vt = D, s, Vt
        self.c = self.aim = r.dot(U)
        self.offset = math.sqrt(self.c.dot(self.c))

    def bend(self, p: np.ndarray, z: np.ndarray) -> None:
        """Aim a full step as if JᵀJ had the term z zᵀ / zᵀp added, unless that changes it much.

        Gauss-Newton converges only linearly, for want of the term S = Σ rᵢ ∇²rᵢ. The last step p
        measured S p ≈ z = (J − J_before)ᵀ r (the secant idea of NL2SOL), and this is the
        symmetric matrix of rank one that agrees.
        """
        w = self.Vt.dot((z if self.free is None else z[self.free]) / self.D) / self.s
        ww, zp = w.dot(w), z.dot(p)
        if zp and -0.45 < ww / zp < 3:
            self.aim = self.c - w * (w.dot(self.c) / (zp + ww))

    def step(self, radius: float) -> np.ndarray:
        """The p that minimises the model, subject to ‖D p‖ ≤ radius, to within a tenth.

        It is −D⁻¹ V q with q = s c / (s² + λ). Newton's method on 1/‖q‖ finds λ from below.
        """
        q = self.aim / self.s
        length = math.sqrt(q.dot(q))
        if length > 1.1 * radius and self.aim is not self.c:  # Damped, a bent step may go uphill.
            q = self.c / self.s
            length = math.sqrt(q.dot(q))
        if length > 1.1 * radius:
            gradient, curvature = self.s * self.c, self.s * self.s
            for _ in range(30):
                shift = (length / radius - 1) * length * length / q.dot(q / curvature)
                curvature = curvature + shift
                q = gradient / curvature
                length = math.sqrt(q.dot(q))
                if length <= 1.1 * radius:
                    break
        p = -q.dot(self.Vt) / self.D
        if self.free is None:
            return p
        whole = np.zeros(len(self.free))
        whole[self.free] = p
        return whole


def _gain(r: np.ndarray, J: np.ndarray, p: np.ndarray) -> float:
    """‖r‖² − ‖r + J p‖², without the cancellation."""
    change = J.dot(p)
    return -(2 * r.dot(change) + change.dot(change))


def _within(
    x: np.ndarray,
    p: np.ndarray,
    box: tuple[np.ndarray, np.ndarray],
    at: Linearisation,
    D: np.ndarray,
    free: np.ndarray,
    radius: float,
) -> np.ndarray:
    """A point in the box that lowers the linear model, given a step `p` that leaves the box.

    Clipping usually serves. Otherwise walk to the first wall, hold that variable there and solve
    for the rest, as in Stark and Parker's bounded linear least squares.
    """
    (r, J), (low, high) = at, box
    clipped = np.minimum(np.maximum(x + p, low), high)
    if _gain(r, J, clipped - x) >= 0.9 * _gain(r, J, p):
        return clipped
    point, free = x, free.copy()
    while True:
        wall = np.where(p < 0, low, high)
        fraction = np.divide(wall - point, p, out=np.full(len(p), np.inf), where=p != 0)
        nearest = min(fraction.min(), 1.0)
        hit = fraction <= nearest
        point = np.where(hit, wall, np.clip(point + nearest * p, low, high))
        free &= ~hit
        left = radius - float(np.linalg.norm(D * (point - x)))
        if not hit.any() or not free.any() or left <= 0:
            return point
        p = _Plane(r + J.dot(point - x), J, D, free).step(left)


def least_squares(
    evaluate: Callable[[np.ndarray], Linearisation | None],
    x: np.ndarray,
    first: Linearisation,
    bounds: tuple[np.ndarray, np.ndarray],
    logarithmic: np.ndarray,
    data_norm: float,
    report: Callable[[int, float], None],
) -> Solution:
    """Minimise ‖r(x)‖² within bounds.

    Args:
        evaluate: Gives finite r and ∂r/∂x at a point, or None to reject it.
        x: The start, within the bounds.
        first: What `evaluate` gives there.
        bounds: The lower and upper bounds, which may be infinite.
        logarithmic: Which variables are logarithms, for which 1 is a large step at any value.
        data_norm: The norm of the values that were subtracted to make r. It sets the noise.
        report: Called before each trial with the steps taken and the sum of squares.
    """
    (r, J), (lower, upper) = first, bounds
    sse = r.dot(r)
    size = np.where(logarithmic, 1.0, np.abs(x))
    least_size, linear = np.where(size > 0, size, np.inf), ~logarithmic
    D, p, J_before = np.zeros(len(x)), np.zeros(len(x)), J
    pressed = np.zeros(len(x), dtype=bool)
    radius, steps, evaluations, noisy_failures = math.nan, 0, 1, 0

    def finish(status: Status) -> Solution:
        return Solution(x, r, J, status, steps, evaluations)

    while True:
        r_norm, gradient = math.sqrt(sse), r.dot(J)
        norms = np.sqrt(np.einsum("ij,ij->j", J, J))
        # Moré's scaling, with a memory that fades. The floor keeps a parameter with little
        # effect from leaping to where it has none.
        floor = 0.1 * r_norm / np.maximum(np.abs(x) * linear, least_size)
        present = np.maximum(norms, floor)
        D = np.maximum(present, np.minimum(0.5 * D, 1e3 * present))
        free = (x != np.where(gradient > 0, lower, upper)) & (norms > 0)
        plane = _Plane(r, J, D, free)
        if plane.offset <= _OFFSET * r_norm + 1e-15 * data_norm:
            return finish("converged")
        if not steps:
            radius = max(math.hypot(*(norms * size)), 0.1 * r_norm)
        noise = _NOISE * data_norm
        sse_noise = noise * (2 * r_norm + noise)
        if plane.offset <= noise and np.all(np.abs(plane.step(math.inf)) <= 1e-10 * np.abs(x)):
            return finish("converged")
        if steps and plane.offset < 0.1 * r_norm:
            plane.bend(p, gradient - r.dot(J_before))
        near = plane.offset <= _NOISY_OFFSET * r_norm
        acceptable = near or plane.offset <= 0.1 * noise

        while True:
            if evaluations >= 200 * (len(x) + 2):
                return finish("converged" if near else "exhausted")
            report(steps, sse)
            p = plane.step(radius)
            trial = x + p
            # A bound often switches part of a model off, so the first step to press on one
            # stops short. Only a second in a row lands on it.
            box = x + 0.9 * (lower - x), x + 0.9 * (upper - x)
            outside = (trial < box[0]) | (trial > box[1])
            if np.count_nonzero(outside):
                box = np.where(pressed, lower, box[0]), np.where(pressed, upper, box[1])
                trial = _within(x, p, box, (r, J), D, free, radius)
            p = trial - x
            predicted = _gain(r, J, p)
            if not predicted > 1e-15 * sse or noisy_failures >= 3:
                return finish("converged" if acceptable else "stalled")

            evaluations += 1
            result, actual = evaluate(trial), -math.inf
            if result is not None:
                new_sse = result[0].dot(result[0])
                actual = sse - new_sse
                if near and max(predicted, abs(actual)) <= sse_noise:
                    # The trapezoidal rule on the slope: exact for a quadratic, and far less noisy.
                    actual = -p.dot(gradient + result[0].dot(result[1]))
                    noisy_failures += actual <= 0
            ratio, scaled = actual / predicted, D * p
            length = math.sqrt(scaled.dot(scaled))
            if ratio < 0.25:
                radius = min(radius, length) * (0.5 if ratio > 0 else 0.25)
            elif ratio > 0.75:
                radius = max(radius, (4 if abs(ratio - 1) < 0.05 else 2) * length)
            if result is not None and ratio > 1e-4:
                J_before = J
                x, (r, J), sse, pressed = trial, result, new_sse, outside
                steps += 1
                break
            pressed = np.zeros_like(pressed)
