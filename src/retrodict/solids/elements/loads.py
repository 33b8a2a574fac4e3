"""A dead load on one node, and a follower pressure at one point of a face."""

import numpy as np

from ...graph.graph import Floats
from ..materials.tensors import normals


def dead_load(u: Floats, force: Floats) -> Floats:
    """−f·u of a force whose direction is fixed."""
    return -(u @ force)


def follower_pressure(u: Floats, dX: Floats, weight: float, p: float) -> Floats:
    """The force −p n da. The first row of u is the displacement, and the others are ∂u/∂ξ."""
    force = -p * weight * normals(dX + u[1:])
    return np.concatenate([force[None], np.zeros(dX.shape)])
