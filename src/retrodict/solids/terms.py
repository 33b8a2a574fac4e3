"""The energies and loads of a body, each written for one element."""

from collections.abc import Sequence
from functools import partial, update_wrapper
from typing import Any, NamedTuple

import numpy as np

from ..energy.energy import Energy, Forces
from ..energy.fields import Connectivity, Field
from ..energy.terms import Term
from ..graph.graph import Indices
from ..trace.adapt import adapt
from ..trace.array import has_traced
from .materials.hyperelastic import Material, lame
from .mesh.topology import det, edges, inverse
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


def inertia(x: Any, x1: Any, x2: Any, mass: Any, g: Any, h: Any) -> Any:
    """m |x − x̃|²/(2h²), where x̃ = 2x₁ − x₂ + h²g is where a vertex would fly in a step h."""
    lag = (x - x1) - (x1 - x2) - h**2 * g
    return mass / (2 * h**2) * (lag @ lag)


def work(x: Any, X: Any, force: Any) -> Any:
    """−f·u of a force on one vertex."""
    return -np.sum((x - X) @ force)


def push(x: Any, p: Any) -> Any:
    """The forces of a pressure on a triangle's corners: each takes a third of −p n A."""
    area = np.cross(x[1] - x[0], x[2] - x[0]) / 2
    return np.stack([-p * area / 3] * 3)


class Placed(NamedTuple):
    """A body among others."""

    body: Solid
    name: str
    rows: Indices  # For each of its vertices, the row in the fields of all.
    order: Indices  # Of its tetrahedra.


def elastic_energy(placed: Placed, position: Field, rest: Field) -> Energy:
    body, _, rows, order = placed
    tets = Connectivity(rows[body.mesh.tets[order]])
    E, nu = (_each(value[order] if value.ndim else value) for value in (body.young, body.poisson))
    # The material's name stands for the term in messages.
    energy = update_wrapper(partial(strain_energy, body.material), body.material, ["__name__"], [])
    return Energy._of([Term(energy, (position[tets], rest[tets], E, nu), "abs", labels=order)])


def loads(placed: Placed, position: Field, rest: Field, gravity: Any) -> list[Energy]:
    """The terms for its weight, its forces and its pressures."""
    body = placed.body
    terms = applied(placed, position, rest, [_each(value) for value in load_values(body)])
    if has_traced(gravity) or gravity.any():
        tets = Connectivity(placed.rows[body.mesh.tets])
        g = Field(gravity, shared=True)
        terms.insert(0, Energy(weight, position[tets], rest[tets], _each(body.density), g))
    return terms


def load_values(body: Solid) -> list[Any]:
    """Its pressures, and then its forces if it has any."""
    forces = [] if body.forces is None else [body.forces[body.used]]
    return [pressure for _, pressure in body.pressure.values()] + forces


def applied(placed: Placed, position: Field, rest: Field, values: Sequence[Field]) -> list[Energy]:
    """The terms for its pressures and forces, from a field for each of its `load_values`."""
    body, rows = placed.body, placed.rows
    terms: list[Energy] = []
    for (triangles, _), pressure in zip(body.pressure.values(), values, strict=False):
        terms.append(Forces(push, position[Connectivity(rows[triangles])], pressure))
    if body.forces is not None:
        vertices = Connectivity(rows[body.used, None])
        terms.append(Energy(work, position[vertices], rest[vertices], values[-1]))
    return terms


def _each(value: Any) -> Any:
    """An element function's argument, from one number or one for each element."""
    return Field(value) if value.ndim else Field(value, shared=True)
