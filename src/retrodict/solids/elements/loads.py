"""Inertia and a dead load on one node, and a follower pressure at one point of a face."""

import numpy as np

from ...graph.graph import Floats
from ..materials.tensors import normals


def inertia(u: Floats, u1: Floats, u2: Floats, mass: float, g: Floats, h: float) -> Floats:
    """The inertia term of implicit Euler's incremental potential: m |u − ũ|²/(2h²).

    ũ = 2u₁ − u₂ + h²g is where the node would fly in a step h, from its last two displacements.
    """
    lag = (u - u1) - (u1 - u2) - h**2 * g
    return mass / (2 * h**2) * (lag @ lag)


def dead_load(u: Floats, force: Floats) -> Floats:
    """−f·u of a force whose direction is fixed."""
    return -(u @ force)


def follower_pressure(u: Floats, dX: Floats, weight: float, p: float) -> Floats:
    """The force −p n da. The first row of u is the displacement, and the others are ∂u/∂ξ."""
    force = -p * weight * normals(dX + u[1:])
    return np.concatenate([force[None], np.zeros(dX.shape)])
