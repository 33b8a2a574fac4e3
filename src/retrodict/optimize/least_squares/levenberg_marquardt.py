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
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from .group_regions import Regions
from .linearisation import NOISE, Evaluate, Linearisation
from .schur import RANK_TOLERANCE, Arrow, Layout, column_norms
from .trust_region import ArrowPlane, DensePlane, condensed

_OFFSET = 3e-6  # Converged when this fraction of the residuals lies in the tangent plane.
_NOISY_OFFSET = 3e-3  # The fraction that is still acceptable once no step helps.
_MOST_EVALUATIONS = 5000
_PATIENCE = 12  # Steps.
_MOST_ALONE = 30  # Evaluations of a few groups, between two of all.

Status = Literal["converged", "stalled", "exhausted"]


class Solution(NamedTuple):
    x: np.ndarray
    at: Linearisation
    status: Status
    steps: int
    evaluations: int
    given_up: tuple[int, ...] = ()  # The groups that found no minimum, and were left as they were.
    truncated: bool = False  # Whether directions were left alone, for being below the tolerance.


def rounding(x: np.ndarray, norms: np.ndarray) -> float:
    """How far rounding moves the residuals, where large terms cancel. `norms` are J's columns'."""
    return 2e-16 * float(np.abs(x).dot(norms))


def _gain(r: np.ndarray, J: Any, p: np.ndarray) -> float:
    """‖r‖² − ‖r + J p‖², without the cancellation."""
    change = J @ p
    return -(2 * r.dot(change) + change.dot(change))


def _within(
    x: np.ndarray,
    p: np.ndarray,
    box: tuple[np.ndarray, np.ndarray],
    r: np.ndarray,
    J: Any,
    D: np.ndarray,
    free: np.ndarray,
    radius: float,
    linear_model: Callable[..., DensePlane | ArrowPlane],
) -> np.ndarray:
    """A point in the box that lowers the linear model, given a step `p` that leaves the box.

    Clipping usually serves. Otherwise walk to the first wall, hold that variable there and solve
    for the rest, as in Stark and Parker's bounded linear least squares.
    """
    low, high = box
    clipped = np.minimum(np.maximum(x + p, low), high)
    if _gain(r, J, clipped - x) >= 0.9 * _gain(r, J, p):
        return clipped
    point, whole, at_first, free = x, p, free, free.copy()
    if isinstance(J, Arrow):
        # A wall at a time would cost a solve for each group, so all that are hit are held at once.
        for _ in range(8):
            reached = np.clip(point + p, low, high)
            hit = reached != point + p
            if not hit.any():
                break
            point, free = np.where(hit, reached, point), free & ~hit
            p = linear_model(r + J @ (point - x), J, D, free).step(radius)
        if _gain(r, J, reached - x) > 0.1 * _gain(r, J, whole):
            return reached
        point, p, free = x, whole, at_first.copy()
    for _ in range(50 if isinstance(J, Arrow) else len(x) + 1):
        wall = np.where(p < 0, low, high)
        fraction = np.divide(wall - point, p, out=np.full(len(p), np.inf), where=p != 0)
        nearest = min(fraction.min(), 1.0)
        hit = fraction <= nearest
        point = np.where(hit, wall, np.clip(point + nearest * p, low, high))
        free &= ~hit
        left = radius - float(np.linalg.norm(D * (point - x)))
        if not hit.any() or not free.any() or left <= 0:
            break
        p = linear_model(r + J @ (point - x), J, D, free).step(left)
    return point


def _alone(
    groups: np.ndarray,
    evaluate: Evaluate,
    x: np.ndarray,
    at: Linearisation,
    bounds: tuple[np.ndarray, np.ndarray],
    logarithmic: np.ndarray,
    tolerance: float,
) -> tuple[np.ndarray, Linearisation, Status]:
    """Fit a few groups' own parameters, with all else held. Only their models run again."""
    whole = at.J.layout
    own, rows = whole.local[groups].ravel(), np.flatnonzero(np.isin(whole.owners, groups))
    index = np.arange(len(own)).reshape(len(groups), -1)
    layout = Layout(index, np.ones(index.shape[1], bool), groups.searchsorted(whole.owners[rows]))

    def cut(at: Linearisation) -> Linearisation:
        J = Arrow(at.J.values[rows][:, whole.is_local], layout)
        sigma = None if at.sigma is None else at.sigma[rows[rows < len(at.sigma)]]
        return Linearisation(at.r[rows], J, at.cost, at.data_norm, sigma)

    def placed(part: np.ndarray) -> np.ndarray:
        (point := x.copy())[own] = part
        return point

    found = least_squares(
        lambda part: (new := evaluate(placed(part))) and cut(new),
        x[own],
        cut(at),
        (bounds[0][own], bounds[1][own]),
        logarithmic[own],
        local=np.ones(len(own), bool),
        most=_MOST_ALONE,
        tolerance=tolerance,
    )
    new = evaluate(placed(found.x))
    return (x, at, "stalled") if new is None else (placed(found.x), new, found.status)


def least_squares(
    evaluate: Evaluate,
    x: np.ndarray,
    first: Linearisation | None,
    bounds: tuple[np.ndarray, np.ndarray],
    logarithmic: np.ndarray,
    report: Callable[[int, float], None] = lambda steps, cost: None,
    local: np.ndarray | None = None,
    most: int = _MOST_EVALUATIONS,
    rtol: float = 0.0,
    tolerance: float = RANK_TOLERANCE,
) -> Solution:
    """Minimise a cost, such as ‖r(x)‖², within bounds.

    Args:
        evaluate: Gives finite r and ∂r/∂x at a point, or None to reject it.
        x: The start, within the bounds.
        first: What `evaluate` gives there, if the caller has kept that.
        bounds: The lower and upper bounds, which may be infinite.
        logarithmic: Which variables are logarithms, for which 1 is a large step at any value.
        report: Called before each trial with the steps taken and the cost.
        local: Which variables belong to one group. Where the best value of one is infinite, its
            effect fades into a solver's noise, and the fit of the rest still converges.
        most: A limit on the evaluations.
        rtol: The tolerance of the model's solves. A step is not worth taking if it would move the
            predictions by less, and the variables by under a hundredth of a standard error.
        tolerance: The least singular value of J that counts, with columns of unit length.
    """
    start, (lower, upper) = first or evaluate(x), bounds
    assert start is not None
    at, first_norms = start, column_norms(start.J) if local is not None else 0.0
    del start  # A Jacobian may be large.
    bounded = np.count_nonzero(np.isfinite(bounds)) > 0
    size = np.where(logarithmic, 1.0, np.abs(x))
    least_size, linear = np.where(size > 0, size, np.inf), ~logarithmic
    D, p, gradient_before = np.zeros((3, len(x)))
    pressed, leash = np.zeros(len(x), dtype=bool), np.ones(len(x))
    radius, steps, evaluations, noisy_failures, apart_at = math.nan, 0, 1, 0, 0

    regions = Regions(at) if isinstance(at.J, Arrow) else None
    linear_model: Any = partial(DensePlane, tolerance=tolerance)
    if regions is not None:
        linear_model = partial(ArrowPlane, tolerance=tolerance, regions=regions)

    def finish(status: Status) -> Solution:
        left = () if regions is None else tuple(regions.given_up.tolist())
        status = "exhausted" if left else status
        return Solution(x, at, status, steps, evaluations, left, bool(plane.truncated))

    while True:
        (r, J), cost, data_norm = condensed(at.r, at.J), at.cost, at.data_norm
        sse = float(r.dot(r))
        r_norm, gradient, norms = math.sqrt(sse), r @ J, column_norms(J)
        # Moré's scaling, with a memory that fades. The floor keeps a parameter with little
        # effect from leaping to where it has none.
        reach = 0.1 * r_norm if regions is None else regions.reach(r)
        magnitude = np.maximum(np.abs(x) * linear, least_size)
        floor = reach / magnitude
        if steps > _PATIENCE and regions is None:
            # One that still creeps the same way is let go, or it would take hundreds of steps.
            creeping = (p * gradient < 0) & (norms < floor * leash)
            leash = np.where(creeping, leash / 2, np.minimum(2 * leash, 1))
            floor = floor * leash
        present = np.maximum(norms, floor)
        D = np.maximum(present, np.minimum(0.5 * D, 1e3 * present))
        free = norms > 0
        if bounded:
            free &= x != np.where(gradient > 0, lower, upper)
        if regions is not None:
            free[J.layout.local[regions.given_up]] = False
        plane = linear_model(r, J, D, free)
        unseen = min(rtol * data_norm, 0.01 * r_norm / math.sqrt(len(at.r) + 100))
        if plane.offset <= max(_OFFSET * r_norm + 1e-15 * data_norm, unseen):
            return finish("converged")
        if regions is not None and steps > max(apart_at, 1) and len(slow := plane.stragglers()):
            x, at, status = _alone(slow, evaluate, x, at, bounds, logarithmic, tolerance)
            apart_at = steps
            regions.setbacks[slow] += status != "converged"
            p[J.layout.local[slow]] = 0  # The last step no longer says how those curve.
            continue
        if not steps:
            radius = max(math.hypot(*(norms * size)), 0.1 * r_norm)
            if tolerance < RANK_TOLERANCE:  # A short step along such directions gains only noise.
                radius = math.inf
                if regions is not None:
                    regions.radii[:] = 1e150
        noise = NOISE * data_norm
        if plane.offset <= noise and np.all(np.abs(plane.step(math.inf)) <= 1e-10 * np.abs(x)):
            return finish("converged")
        if steps and plane.offset < 0.1 * r_norm:
            plane.bend(p, gradient - gradient_before)
        near = plane.offset <= _NOISY_OFFSET * r_norm
        acceptable = near or plane.offset <= max(0.1 * noise, rounding(x, norms))

        while True:
            if evaluations >= min(200 * (len(x) + 2), most):
                return finish("converged" if near else "exhausted")
            report(steps, cost)
            p = plane.step(radius)
            trial = x + p
            outside = pressed
            if bounded:
                # A bound often switches part of a model off, so the first step to press on one
                # stops short. Only a second in a row lands on it.
                box = x + 0.9 * (lower - x), x + 0.9 * (upper - x)
                outside = (trial < box[0]) | (trial > box[1])
                if np.count_nonzero(outside):
                    box = np.where(pressed, lower, box[0]), np.where(pressed, upper, box[1])
                    trial = _within(x, p, box, r, J, D, free, radius, linear_model)
            p = trial - x
            predicted = _gain(r, J, p)
            if not predicted > 1e-15 * sse or noisy_failures >= 3:
                if not acceptable and local is not None and steps:
                    faded = (norms * magnitude < noise) & (first_norms * size > noise)
                    rest = linear_model(r, J, D, free & ~(local & faded))
                    acceptable = rest.offset <= _NOISY_OFFSET * r_norm
                return finish("converged" if acceptable else "stalled")

            evaluations += 1
            result, actual = evaluate(trial), -math.inf
            if regions is not None and result is None:
                regions.failed(p, D, magnitude)
            elif regions is not None and result is not None:
                (kept := p.copy())[harmed := regions.judge(at, result, p, D)] = 0
                if len(harmed) and (left := _gain(r, J, kept)) > 0:  # Those groups stay behind.
                    trial[harmed], p, predicted = x[harmed], kept, left
                    result = evaluate(trial)
            if result is not None:
                actual = cost - result.cost
                if near and max(predicted, abs(actual)) <= at.noise:
                    # The trapezoidal rule on the slope: exact for a quadratic, and far less noisy.
                    actual = -p.dot(gradient + result.r @ result.J)
                    noisy_failures += actual <= 0
            ratio, scaled = actual / predicted, D * p
            length = math.sqrt(scaled.dot(scaled))
            if ratio < 0.25:
                radius = min(radius, length) * (0.5 if ratio > 0 else 0.25)
            elif ratio > 0.75:
                radius = max(radius, (4 if abs(ratio - 1) < 0.05 else 2) * length)
            if result is not None and ratio > 1e-4:
                gradient_before = result.r @ at.J  # With the new residuals.
                x, at, pressed = trial, result, outside
                steps += 1
                break
            pressed = np.zeros_like(pressed)
