"""The energies and loads of a body, each written for one element."""

from functools import partial, update_wrapper
from typing import Any

import numpy as np

from ..energy.energy import Energy, Forces
from ..energy.fields import Connectivity, Field
from ..trace.adapt import adapt
from ..trace.array import has_traced
from .geometry import det, edges, inverse
from .materials import Material, lame
from .solid import Solid


def strain_energy(psi: Material, x: Any, X: Any, E: Any, nu: Any) -> Any:
    """V Ψ(F) of a tetrahedron with corners x, and X at rest."""
    Ds, Dm = edges(x), edges(X)
    F = np.eye(3) + (Ds - Dm) @ inverse(Dm)  # Dₛ Dₘ⁻¹, and exactly I at rest.
    V = det(Dm) / 6
    # A replay skips the mesh's checks. Failing on a tangled rest shape makes them run again.
    return np.where(V > 0, V, np.nan) * adapt(psi)(F, *lame(E, nu))


def weight(x: Any, X: Any, density: Any, g: Any) -> Any:
    """−m g·u, with a quarter of the tetrahedron's mass at each corner."""
    mass = density * det(edges(X)) / 6
    return -mass / 4 * np.sum((x - X) @ g)


def work(x: Any, X: Any, force: Any) -> Any:
    """−f·u of a force on one vertex."""
    return -np.sum((x - X) @ force)


def push(x: Any, p: Any) -> Any:
    """The forces of a pressure on a triangle's corners: each takes a third of −p n A."""
    area = np.cross(x[1] - x[0], x[2] - x[0]) / 2
    return np.stack([-p * area / 3] * 3)


def elastic_energy(body: Solid, position: Field, rest: Field, first: int) -> Energy:
    """The strain energy of a body whose vertices are the fields' rows from `first` on."""
    tets = Connectivity(body.mesh.tets + first)
    E, nu = _each(body.young), _each(body.poisson)
    # The material's name stands for the term in messages.
    energy = update_wrapper(partial(strain_energy, body.material), body.material, ["__name__"], [])
    return Energy(energy, position[tets], rest[tets], E, nu, project="abs")


def loads(body: Solid, position: Field, rest: Field, first: int, gravity: Any) -> list[Energy]:
    """The terms for its weight, its forces and its pressures."""
    terms = []
    if has_traced(gravity) or gravity.any():
        tets = Connectivity(body.mesh.tets + first)
        g = Field(gravity, shared=True)
        terms.append(Energy(weight, position[tets], rest[tets], _each(body.density), g))
    if body.forces is not None:
        # A vertex in no tetrahedron is no part of the body, and carries nothing.
        used = np.flatnonzero(np.bincount(body.mesh.tets.ravel()))
        vertices = Connectivity(used[:, None] + first)
        terms.append(Energy(work, position[vertices], rest[vertices], Field(body.forces[used])))
    for triangles, pressure in body.pressure.values():
        terms.append(Forces(push, position[Connectivity(triangles + first)], _each(pressure)))
    return terms


def _each(value: Any) -> Any:
    """An element function's argument, from one number or one for each element."""
    return Field(value) if value.ndim else Field(value, shared=True)
