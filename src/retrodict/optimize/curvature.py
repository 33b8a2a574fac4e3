"""The second-order test of a minimum. The gradient is zero at a maximum and a saddle too."""

import numpy as np

from .objective import Objective, Point

_STEP = 1e-5  # Of the differences of the gradient, as a share of each value's size.
_MOST_DIRECTIONS = 20
_LENGTHS = _STEP * 10.0 ** np.arange(18)

Bounds = tuple[np.ndarray, np.ndarray]


def lower_point(objective: Objective, end: Point, x0: np.ndarray, bounds: Bounds) -> Point | None:
    """A point below `end`, along which the function curves downwards, if one is found."""
    pressed = (end.x == np.where(end.gradient > 0, *bounds)) & (end.gradient != 0)
    size = np.maximum(np.abs(end.x), np.abs(x0))
    sizes = [np.where(size, size, 1.0)]
    if sizes[0].min() < 1e-3:  # A value may be small for its units, or for lying beside zero.
        sizes.append(np.maximum(size, 1.0))
    with objective.probing():
        for size in sizes:
            scale = np.minimum(size, bounds[1] - bounds[0]) * ~pressed
            direction = _least_curved(objective, end, scale, bounds)
            for side in () if direction is None else (direction, -direction):
                if (found := _downhill(objective, end, side * scale, bounds)) is not None:
                    return found
    return None


def _least_curved(
    objective: Objective, end: Point, scale: np.ndarray, bounds: Bounds
) -> np.ndarray | None:
    """The Hessian's eigenvector of least eigenvalue, in x / scale, by Lanczos's method.

    Each product with the Hessian is a difference of gradients, which any function has.
    """
    x = np.clip(end.x, bounds[0] + _STEP * scale, bounds[1] - _STEP * scale)
    centre = end if np.array_equal(x, end.x) else objective.at_trial(x)
    v = np.cos(np.arange(1.0, len(x) + 1) ** 2) * (scale > 0)
    basis, products, least = np.empty((0, len(x))), np.empty((0, len(x))), None
    for _ in range(min(int(np.count_nonzero(scale)), _MOST_DIRECTIONS)):
        v = v / np.linalg.norm(v)
        if centre is None or (moved := objective.at_trial(x + _STEP * scale * v)) is None:
            break
        Hv = (moved.gradient - centre.gradient) * scale
        basis, products = np.vstack([basis, v]), np.vstack([products, Hv])
        projected = basis @ products.T
        least = np.linalg.eigh(projected + projected.T)[1][:, 0] @ basis
        v = Hv - basis @ Hv @ basis
        if np.linalg.norm(v) <= 1e-9 * np.linalg.norm(Hv):
            break
    return least


def _downhill(
    objective: Objective, end: Point, direction: np.ndarray, bounds: Bounds
) -> Point | None:
    """Take ever longer steps, while the slope is steeper than at `end`.

    One counts if it gains more than a solver's noise, or if several slopes in a row vouch for it.
    """
    steeper: list[Point] = []
    for length in _LENGTHS:
        step = (x := np.clip(end.x + length * direction, *bounds)) - end.x
        point = objective.at_trial(x) if step.any() else None
        if point is None or point.gradient @ step >= min(end.gradient @ step, 0):
            break
        if point.value < end.value - 1e-7 * abs(end.value):
            return point
        steeper.append(point)
    if len(steeper) > 2 and steeper[-1].value < end.value - 1e-13 * abs(end.value):
        return steeper[-1]
    return None


def lower_neighbour(objective: Objective, end: Point, bounds: Bounds) -> Point | None:
    """As `lower_point`, from values alone: two points on an axis whose mean is below `end`."""
    with objective.probing():
        for length in (1e-4, 1e-2):
            for shift in np.diag(length * np.maximum(np.abs(end.x), 1.0)):
                a, b = (objective.at_trial(np.clip(end.x + s, *bounds)) for s in (shift, -shift))
                if a and b and (a.value + b.value) / 2 < end.value - 1e-7 * abs(end.value):
                    return a if a.value < b.value else b
    return None
