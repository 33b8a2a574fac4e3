"""Lagged, smoothed Coulomb friction (Li et al. 2020, §5), for one pair or one vertex on a plane.

The normal force N, the normal and the closest points are those of x₁, a step earlier. A slip u is
measured in δ, the slip in one step at the slip speed, so its energy is μ N δ f₀(|u|). Both x
and x₁ are measured from each point's origin.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...graph.graph import Floats
from ...transforms.derivatives import grad
from .barrier import barrier, crossing, gap, placed, spans


class LaggedFriction(NamedTuple):
    """What friction takes from the step before."""

    strength: Floats  # μ N δ.
    slip: Callable[[Floats], Floats]  # u, from the element's positions.


Where = Callable[..., LaggedFriction]  # `on_plane` or `in_pair`, perhaps within `second_order`.
_SLIDING = 10  # A slip below this has no direction that is worth following.


def _lagged(
    d: Floats,
    moved: Callable[[Floats], Floats],
    distance: float,
    kappa: float,
    mu: float,
    delta: float,
) -> LaggedFriction:
    """For the gap d of the step before. `moved(x)` is the relative motion across it since then."""
    s = d @ d
    N = -2 * kappa * np.sqrt(s) * grad(barrier)(s, distance)
    return LaggedFriction(mu * N * delta, lambda x: (moved(x) - (moved(x) @ d) / s * d) / delta)


def on_plane(x1: Floats, origin: Floats, plane: Floats, *constants: float) -> LaggedFriction:
    height = (origin + x1) @ plane[:3] - plane[3]
    return _lagged(height * plane[:3], lambda x: x - x1, *constants)


def in_pair(
    x1: Floats, origin: Floats, X: Floats, obstacle: Floats, kind: Floats, *constants: float
) -> LaggedFriction:
    """Edges that are almost parallel have no friction."""
    points = placed(origin + x1, obstacle)
    d, alpha, beta = gap(points, kind)

    def moved(x: Floats) -> Floats:
        r, v, u = spans((x - x1) * obstacle[:, 3:], kind[0])
        return r - alpha * v - beta * u

    strength, slip = _lagged(d, moved, *constants)
    parallel = crossing(points, placed(X, obstacle), kind[0]) < 1
    return LaggedFriction(np.where(parallel, 0, strength), slip)


def second_order(
    where: Where, x1: Floats, x2: Floats, step: Floats, *lagged: Floats
) -> LaggedFriction:
    """With the slip since x₁, whatever is lagged. `step` is a row of `Multistep.rates`.

    The slip over a step points the way that the pair moved in its middle. Stretching the part that
    is across the slip before turns the force to the way at its end. Unlike a velocity that is
    extrapolated, that leaves a pair which stops at rest at once.
    """
    (strength, moved), (length, _, lead) = where(*lagged), step
    last = (moved(x1) - moved(x2)) / length
    stretch = (np.sqrt(1 + lead) - 1) / (last @ last + _SLIDING**2)

    def slip(x: Floats) -> Floats:
        u = (moved(x) - moved(x1)) / length
        return u + stretch * ((last @ last) * u - (last @ u) * last)

    return LaggedFriction(length * strength, slip)


def _length(u: Floats) -> Floats:
    """|u|, with no slope at zero, where it has no derivative."""
    return np.where(u @ u > 1e-40, np.sqrt(u @ u), 0)


def friction(where: Where, x: Floats, *lagged: Floats) -> Floats:
    """f₀ = 1/3 + y² − y³/3 for y = |u| below 1, and y beyond."""
    strength, slip = where(*lagged)
    u = slip(x)
    return strength * np.where(u @ u < 1, 1 / 3 + (u @ u) * (1 - _length(u) / 3), _length(u))


# A primal-dual Newton method.
# Sliding friction has no stiffness along the slip, so Newton's steps overshoot the point where a
# pair would stick, again and again. Write the force as w = u/ψ(u), and linearise ψw = u in both u
# and w (Chan, Golub & Mulet 1999). That changes the path to a solution, and not the solution.


def _psi(u: Floats) -> Floats:
    """y/f₀′(y)."""
    return np.where(u @ u < 1, 1 / (2 - _length(u)), _length(u))


def _change(u: Floats, du: Floats, w: Floats) -> Floats:
    """dw, from the linearised ψw = u."""
    return (du - w * (grad(_psi)(u) @ du)) / _psi(u)


def model(where: Where, x: Floats, anchor: Floats, w: Floats, *lagged: Floats) -> Floats:
    """The quadratic about `anchor` whose Hessian stands in for friction's."""
    strength, slip = where(*lagged)
    u = slip(anchor)
    du = slip(x) - u
    return strength / 2 * du @ _change(u, du, w)


def update(where: Where, x: Floats, anchor: Floats, w: Floats, *lagged: Floats) -> Floats:
    """The dual variable w after a step from `anchor` to x, kept within the unit ball."""
    slip = where(*lagged).slip
    u = slip(anchor)
    w = u / _psi(u) + _change(u, slip(x) - u, w)
    return w / np.maximum(_length(w), 1)
