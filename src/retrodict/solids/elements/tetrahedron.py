"""The linear tetrahedron (P1, or C3D4 in Abaqus), whose deformation gradient is constant."""

import numpy as np

from ...graph.graph import Floats, Indices
from ...trace.adapt import adapt
from ..materials.hyperelastic import Material, lame
from ..materials.tensors import det, inverse


def edges(x: Floats) -> Floats:
    """The matrix whose columns run from the first of four corners to the others."""
    return (x[1:] - x[0]).T


def signed_volumes(points: Floats, tets: Indices) -> Floats:
    origin = points[tets[:, 0]]
    a, b, c = (points[tets[:, corner]] - origin for corner in (1, 2, 3))
    return np.sum(a * np.cross(b, c), axis=1) / 6


def strain_energy(psi: Material, x: Floats, X: Floats, E: float, nu: float) -> Floats:
    """V Ψ(F) of a tetrahedron with corners x, and X at rest."""
    Ds, Dm = edges(x), edges(X)
    F = np.eye(3) + (Ds - Dm) @ inverse(Dm)  # Dₛ Dₘ⁻¹, and exactly I at rest.
    V = det(Dm) / 6
    # A replay skips the mesh's checks. Failing on a tangled rest shape makes them run again.
    return np.where(V > 0, V, np.nan) * adapt(psi)(F, *lame(E, nu))


def weight(x: Floats, X: Floats, density: float, g: Floats) -> Floats:
    """−m g·u, with a quarter of the tetrahedron's mass at each corner."""
    mass = density * det(edges(X)) / 6
    return -mass / 4 * np.sum((x - X) @ g)


def lumped_masses(tets: Indices, masses: Floats) -> np.ndarray:
    """The diagonal mass matrix: each vertex has a quarter of each of its tetrahedra's `masses`."""
    return np.bincount(tets.ravel(), np.repeat(masses / 4, 4))
