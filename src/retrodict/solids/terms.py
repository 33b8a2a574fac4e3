"""The terms of a body's energy: each formula of `elements/`, on the body's nodes and constants."""

from typing import NamedTuple

import numpy as np

from ..energy.assembly.connectivity import Basis
from ..energy.fields import Connectivity, Field, Gathered
from ..energy.terms import EnergyTerm, element_values
from ..graph.graph import Floats, Indices
from ..trace.array import asarray
from .checks import present
from .elements.loads import dead_load, follower_pressure
from .loads import face_quadrature
from .mixed import VolumetricSpace
from .solid import Solid


class PlacedBody(NamedTuple):
    """A body among others, with its numbering in the fields that they share."""

    body: Solid
    name: str
    rows: Indices  # In the fields of all: for each of its nodes, and then each of `volumetric`.
    order: Indices  # In which its cells are assembled.
    volumetric: VolumetricSpace | None
    history: Floats | None = None  # Of its material at each quadrature point, before this step.
    dt: Floats | float = 0.0  # The time since then.

    @property
    def nodes(self) -> Indices:
        """The rows of its displacements."""
        return self.rows[: self.body.space.count]


def elastic_term(placed: PlacedBody, u: Field) -> EnergyTerm:
    body, space = placed.body, placed.body.space
    weights = space.quadrature.weights
    du, dX, *constants = point_arguments(placed, u)
    if len(weights) > 1:
        weight: Field | Gathered = _weights(weights, body.thickness, len(space.cells))
        arguments = du, dX, weight, *constants

        def energy(*arguments: Floats) -> Floats:
            return body.continuum.energy(*arguments)

    else:  # A linear simplex is small enough to be one function of its corners, which is faster.
        weight = Field(weights[0] * body.thickness, shared=True)
        given = du, dX, weight, *constants
        arguments = tuple(a._replace(basis=None) if isinstance(a, Gathered) else a for a in given)

        def energy(*arguments: Floats) -> Floats:
            u, X, *others = arguments
            return body.continuum.energy(u[1:] - u[0], X[1:] - X[0], *others)

    energy.__name__ = body.continuum.material.name  # It stands for the term in messages.
    # Flipping eigenvalues would undo a pressure's constraint.
    project = "abs" if placed.volumetric is None or placed.volumetric.share is None else None
    return EnergyTerm(energy, arguments, project, labels=placed.order.repeat(len(weights)))


def point_arguments(placed: PlacedBody, u: Field) -> list[Field | Gathered]:
    """What the formulas of `Continuum` read at each quadrature point."""
    body, _, rows, order, volumetric, history, dt = placed
    space, material = body.space, body.continuum.material
    points = space.quadrature.points

    def by_cell(value: Floats) -> Field | Gathered:
        return _at_points(Field(value), order, np.ones((len(points), 1)))

    def number(value: Floats) -> Field | Gathered:
        return by_cell(value) if value.ndim else Field(value, shared=True)

    rest = Field(_near_origin(body))
    arguments = [
        _at_points(u, rows[space.cells[order]], space.element.gradients(points)),
        _at_points(rest, space.geometry_cells[order], space.geometry.gradients(points)),
        number(body.young),
        number(body.poisson),
        *[by_cell(c.value) if c.by_cell else Field(c.value, True) for c in material.constants],
    ]
    if material.history:
        none = np.zeros((len(order) * len(points), *material.history))
        arguments += [Field(none if history is None else history), Field(dt, shared=True)]
    if volumetric is not None:
        nodes = rows[space.count + volumetric.cells[order]]
        arguments.append(
            _at_points(u, nodes[:, 0] if len(points) == 1 else nodes, volumetric.basis)
        )
        # In these units the unknowns are lengths, like the displacements beside them.
        size = np.ptp(present(space.points)[space.cells[:, :2]], axis=1).max(axis=1).mean()
        arguments.append(Field(np.stack([1.0, np.mean(asarray(body.young))]) / size, shared=True))
        arguments += [] if volumetric.share is None else [number(volumetric.share)]
    return arguments


def history_after(placed: PlacedBody, unknown: Floats) -> Floats | None:
    """What the material remembers at each quadrature point, if anything, of a solution."""
    continuum = placed.body.continuum
    if not continuum.material.history:
        return None
    arguments = point_arguments(placed, Field(unknown))
    return element_values(continuum.history, *arguments, shape=continuum.material.history)


def dead_load_term(placed: PlacedBody, u: Field, forces: Field) -> EnergyTerm:
    """`forces` has a row for each of the body's nodes."""
    used = placed.body.space.used
    return EnergyTerm(dead_load, (u[Connectivity(placed.rows[used])], forces[Connectivity(used)]))


def pressure_term(placed: PlacedBody, u: Field, faces: Indices, pressure: Field) -> EnergyTerm:
    """A pressure that follows some faces of the surface, with a row for each of them."""
    body, space = placed.body, placed.body.space
    face, geometry = space.element.face, space.geometry.face
    nodes = space.surface[faces]
    points, weights = face_quadrature(face)
    jet = np.concatenate([face.basis(points)[:, None], face.gradients(points)], axis=1)
    vertices = nodes[:, : len(geometry.nodes)]
    arguments = (
        _at_points(u, placed.rows[nodes], jet),
        _at_points(Field(_near_origin(body)), vertices, geometry.gradients(points)),
        _weights(weights, body.thickness, len(faces)),
        _at_points(pressure, np.arange(len(faces)), np.ones((len(points), 1))),
    )
    return EnergyTerm(follower_pressure, arguments, conservative=False)


def _near_origin(body: Solid) -> Floats:
    """The rest shape, moved so that its gradients lose no digits."""
    points = asarray(body.space.points)
    return points - present(points)[body.space.cells[0, 0]]


def _at_points(field: Field, rows: Indices, table: Floats) -> Gathered:
    return Gathered(field, Connectivity(rows), Basis(table))


def _weights(weights: Floats, thickness: Floats, cells: int) -> Gathered:
    """The quadrature weight of each point, times the thickness."""
    return _at_points(Field(np.reshape(thickness, 1)), np.zeros(cells, int), weights[:, None])
