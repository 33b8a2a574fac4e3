"""Inertia and nodal forces on one vertex, and a follower pressure on one triangle."""

import numpy as np

from ...graph.graph import Floats


def inertia(x: Floats, x1: Floats, x2: Floats, mass: float, g: Floats, h: float) -> Floats:
    """The inertia term of implicit Euler's incremental potential: m |x − x̃|²/(2h²).

    x̃ = 2x₁ − x₂ + h²g is where the vertex would fly in a step h, from its last two positions.
    """
    lag = (x - x1) - (x1 - x2) - h**2 * g
    return mass / (2 * h**2) * (lag @ lag)


def nodal_force(x: Floats, X: Floats, force: Floats) -> float:
    """−f·u of a force on one vertex."""
    return -np.sum((x - X) @ force)


def follower_pressure(x: Floats, p: float) -> Floats:
    """The forces of a pressure on a triangle's corners: each takes a third of −p n A."""
    area = np.cross(x[1] - x[0], x[2] - x[0]) / 2
    return np.stack([-p * area / 3] * 3)
