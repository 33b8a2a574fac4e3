"""The terms of a body's energy: each element formula, on the body's connectivity and constants."""

from collections.abc import Sequence
from functools import partial, update_wrapper
from typing import NamedTuple

from ..energy.fields import Connectivity, Field
from ..energy.terms import EnergyTerm
from ..graph.graph import Floats, Indices
from ..trace.array import has_traced
from .elements.loads import follower_pressure, inertia, nodal_force
from .elements.tetrahedron import lumped_masses, strain_energy, weight
from .solid import Solid


class PlacedBody(NamedTuple):
    """A body among others, with its numbering in the fields that they share."""

    body: Solid
    name: str
    rows: Indices  # For each of its vertices, the row in the fields of all.
    order: Indices  # In which its tetrahedra are assembled.


def elastic_term(placed: PlacedBody, position: Field, rest: Field) -> EnergyTerm:
    body, _, rows, order = placed
    tets = Connectivity(rows[body.mesh.tets[order]])
    E, nu = (_each(value[order] if value.ndim else value) for value in (body.young, body.poisson))
    # The material's name stands for the term in messages.
    energy = update_wrapper(partial(strain_energy, body.material), body.material, ["__name__"], [])
    return EnergyTerm(energy, (position[tets], rest[tets], E, nu), "abs", labels=order)


def inertia_term(placed: PlacedBody, fields: Sequence[Field], g: Floats, dt: float) -> EnergyTerm:
    """The fields are the positions now, and one and two steps earlier. It includes gravity, g."""
    body = placed.body
    mass = Field(lumped_masses(body.mesh.tets, body.density * body.mesh.volumes)[body.used])
    vertices = Connectivity(placed.rows[body.used])
    shared = Field(g, shared=True), Field(dt, shared=True)
    return EnergyTerm(inertia, (*[field[vertices] for field in fields], mass, *shared))


def static_loads(placed: PlacedBody, position: Field, rest: Field, g: Floats) -> list[EnergyTerm]:
    """The terms for a body's weight under the gravity g, and for its forces and pressures."""
    body = placed.body
    terms = applied_loads(placed, position, rest, [_each(value) for value in load_values(body)])
    if has_traced(g) or g.any():
        tets = Connectivity(placed.rows[body.mesh.tets])
        arguments = position[tets], rest[tets], _each(body.density), Field(g, shared=True)
        terms.insert(0, EnergyTerm(weight, arguments))
    return terms


def load_values(body: Solid) -> list[Floats]:
    """Its pressures, and then its forces if it has any."""
    forces = [] if body.forces is None else [body.forces[body.used]]
    return [pressure for _, pressure in body.pressure.values()] + forces


def applied_loads(
    placed: PlacedBody, position: Field, rest: Field, values: Sequence[Field]
) -> list[EnergyTerm]:
    """The terms for a body's pressures and forces, from a field for each of its `load_values`."""
    body, rows, terms = placed.body, placed.rows, []
    for (triangles, _), pressure in zip(body.pressure.values(), values, strict=False):
        corners = position[Connectivity(rows[triangles])]
        terms.append(EnergyTerm(follower_pressure, (corners, pressure), conservative=False))
    if body.forces is not None:
        vertices = Connectivity(rows[body.used, None])
        terms.append(EnergyTerm(nodal_force, (position[vertices], rest[vertices], values[-1])))
    return terms


def _each(value: Floats) -> Field:
    """An element function's argument, from one number or one for each element."""
    return Field(value, shared=not value.ndim)
