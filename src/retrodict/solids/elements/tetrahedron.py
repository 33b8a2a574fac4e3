"""The linear tetrahedron (P1, or C3D4 in Abaqus), whose deformation gradient is constant."""

import numpy as np

from ...errors import MeshError
from ...graph.graph import Floats, Indices
from ...trace.python.adapt import adapt
from ..checks import some
from ..materials.hyperelastic import Material, lame
from ..materials.tensors import det, inverse

# The faces of a tetrahedron of positive volume, anticlockwise from outside.
FACES = np.array([[0, 2, 1], [0, 1, 3], [1, 2, 3], [0, 3, 2]])

_FLAT = 1e-12  # A volume below this fraction of the longest edge cubed is taken for none.


def edges(x: Floats) -> Floats:
    """The matrix whose columns run from the first of four corners to the others."""
    return (x[1:] - x[0]).T


def signed_volumes(points: Floats, tets: Indices) -> Floats:
    origin = points[tets[:, 0]]
    a, b, c = (points[tets[:, corner]] - origin for corner in (1, 2, 3))
    return np.sum(a * np.cross(b, c), axis=1) / 6


def winding(points: Floats, tets: Indices) -> np.ndarray:
    """Which tetrahedra have a positive volume. Raises if one has none."""
    corners = points.T.take(tets.T, axis=1)  # By axis and corner, so that rows are contiguous.
    spans = corners[:, 1:] - corners[:, :1]
    volumes = np.sum(spans[0] * np.cross(spans[1], spans[2], axis=0), axis=0) / 6
    length = np.abs(spans).max(axis=(0, 1))
    rounding = np.finfo(float).eps * np.abs(corners[:, 0]).max(axis=0)
    flat = np.flatnonzero(np.abs(volumes) <= (_FLAT * length + rounding) * length**2)
    if len(flat):
        raise MeshError(
            f"There is no volume in {some('tetrahedron', flat)}: "
            f"{some('vertex', tets[flat[0]])} lie in one plane. Remove what is flat, or remesh."
        )
    return volumes > 0


def strain_energy(psi: Material, x: Floats, X: Floats, E: float, nu: float) -> float:
    """V Ψ(F) of a tetrahedron with corners x, and X at rest."""
    Ds, Dm = edges(x), edges(X)
    F = np.eye(3) + (Ds - Dm) @ inverse(Dm)  # Dₛ Dₘ⁻¹, and exactly I at rest.
    V = det(Dm) / 6
    # A replay skips the mesh's checks. Failing on a tangled rest shape makes them run again.
    return np.where(V > 0, V, np.nan) * adapt(psi)(F, *lame(E, nu))


def weight(x: Floats, X: Floats, density: float, g: Floats) -> float:
    """−m g·u, with a quarter of the tetrahedron's mass at each corner."""
    mass = density * det(edges(X)) / 6
    return -mass / 4 * np.sum((x - X) @ g)


def lumped_masses(tets: Indices, masses: Floats) -> np.ndarray:
    """The diagonal mass matrix: each vertex has a quarter of each of its tetrahedra's `masses`."""
    return np.bincount(tets.ravel(), np.repeat(masses / 4, 4))
