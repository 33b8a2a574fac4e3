"""The contact of some meshes, as energies on pairs that follow their positions."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, update_wrapper
from typing import Any, NamedTuple

import numpy as np

from ...energy.energy import Energy
from ...energy.fields import Field, Found, Gathered
from ...energy.terms import Guide, Term
from ...errors import DataError, MeshError, warn
from ...graph.graph import Indices
from ...trace.array import has_traced
from ..checks import present, some
from ..mesh.mesh import Mesh
from ..solid import DoubtfulModel
from . import barrier, friction
from .bvh import Surface
from .detection import Proximity
from .intersections import Part
from .native.state import APART
from .settings import Contact, Plane

_WATER = 1000.0


class Member(NamedTuple):
    """A mesh that takes part in contact."""

    name: str
    mesh: Mesh
    rows: Indices  # For each of its vertices, the row in the fields of positions.
    scenery: bool = False  # Whether nothing moves it.


class Positions(NamedTuple):
    """Of all members' vertices, stacked."""

    now: Field
    previous: Field | None
    rest: Field


def listed(obstacles: Any) -> tuple[Plane | Mesh, ...]:
    """Checked, from one obstacle or several."""
    given = tuple(obstacles) if isinstance(obstacles, list | tuple) else (obstacles,)
    for obstacle in given:
        if not isinstance(obstacle, Plane | Mesh):
            raise DataError(
                f"An obstacle is an rd.Plane or an rd.Mesh, not {obstacle!r:.60}. One that moves "
                "is an rd.Solid that is wholly fixed, and belongs among the bodies."
            )
    return given


def mesh_energy(
    contact: Contact, mesh: Mesh, position: Field, previous: Field | None, dt: Any, obstacles: Any
) -> Energy:
    """See `Contact.energy`."""
    if not isinstance(mesh, Mesh):
        raise DataError(f"A contact energy needs an rd.Mesh, not {mesh!r:.60}.")
    for name, field in (
        ("position", position),
        ("previous", position if previous is None else previous),
    ):
        if not isinstance(field, Field) or field.shared or field._shape != mesh.points.shape:
            raise DataError(
                f"`{name}` must be an rd.Field shaped {mesh.points.shape}, like the mesh's points, "
                f"not {field!r:.60}."
            )
    if previous is None and np.any(contact.friction > 0):
        raise DataError("Friction needs `previous`, the positions a step earlier.")
    if (stiffness := contact.stiffness) is None:
        sides = mesh.points[mesh.triangles[:, 0]] - mesh.points[mesh.triangles[:, 1]]
        stiffness = _WATER * np.mean(sides**2 * 3) ** 1.5 / (dt * contact.distance) ** 2
    members, positions = (
        [Member("the mesh", mesh, np.arange(len(mesh.points)))],
        Positions(position, previous, Field(mesh.points)),
    )
    return contact_energy(contact, members, listed(obstacles), positions, dt**2 * stiffness, dt)


def contact_energy(
    contact: Contact,
    members: Sequence[Member],
    obstacles: Sequence[Plane | Mesh],
    positions: Positions,
    kappa: Any,
    dt: Any,
) -> Energy:
    """With friction if there are previous positions."""
    x, x1, X = positions
    still, first = [], x._shape[0]
    for number, mesh in enumerate(obstacles):
        if isinstance(mesh, Mesh):
            still.append(
                Member(f"obstacle {number}", mesh, first + np.arange(len(mesh.points)), True)
            )
            first += len(mesh.points)
    planes = [np.append(o.normal, o.normal @ o.point) for o in obstacles if isinstance(o, Plane)]
    rows = [np.pad(each.mesh.points, ((0, 0), (0, 1))) for each in still]
    # Row 0 stands for no obstacle and for no plane.
    obstacle = Field(np.concatenate([[[0, 0, 0, 1.0]], *rows]))
    plane = Field(np.stack([np.array([0, 1.0, 0, 0]), *planes]))
    distance, kappa = Field(contact.distance, shared=True), Field(kappa, shared=True)
    kinds = Field(barrier.KINDS)
    points = np.concatenate([present(x.value), present(obstacle.value)[1:, :3]])
    parts, surface, exposed = _surfaces([*members, *still], points, contact.self_contact)
    for part in parts:
        if contact.self_contact and not part.scenery:
            _warn_if_fine(part, present(X.value), float(present(contact.distance)))
    finder = Proximity(parts, surface, exposed)

    def found(at: Field, name: str, shape: tuple[int, ...] = ()) -> Found:
        return Found(finder, (at, obstacle, plane, distance), name, shape)

    def on_planes(at: Field, *fields: Field) -> list[Gathered]:
        return [*[field[found(at, "vertex")] for field in fields], plane[found(at, "plane")]]

    def in_pairs(at: Field, *fields: Field) -> list[Gathered]:
        corners = [field[found(at, "corners", (4,))] for field in fields]
        return [*corners, obstacle[found(at, "obstacle", (4,))], kinds[found(at, "kind")]]

    terms = []
    if planes or surface is None:
        terms.append(Term(barrier.plane_barrier, (*on_planes(x, x), distance, kappa), "clamp"))
    if surface is not None:
        terms.append(Term(barrier.pair_barrier, (*in_pairs(x, x, X), distance, kappa), "clamp"))
    if x1 is not None and (has_traced(contact.friction) or contact.friction > 0):
        slip = (Field(value, shared=True) for value in (contact.friction, contact.slip_speed * dt))
        constants = distance, kappa, *slip
        if planes:
            terms.append(_friction(friction.on_plane, *on_planes(x1, x, x1), *constants))
        if surface is not None:
            terms.append(_friction(friction.in_pair, *in_pairs(x1, x, x1, X), *constants))
    return Energy._of(terms)


def _friction(where: Callable[..., friction.Rubbing], x: Gathered, *lagged: Any) -> Term:
    """It is convex in x, and so needs no projection."""
    anchor, dual = Field(np.zeros(x.field._shape)), Field(np.zeros((1, 3)))

    def term(function: Callable[..., Any], *arguments: Any) -> Term:
        return Term(update_wrapper(partial(function, where), function, ["__name__"], []), arguments)

    guiding = x, anchor[x.connectivity], dual, *lagged
    model, update = term(friction.model, *guiding), term(friction.update, *guiding)
    guide = Guide(model, update, x.field, anchor, dual)
    return replace(term(friction.friction, x, *lagged), guide=guide)


def _surfaces(
    members: Sequence[Member], points: np.ndarray, self_contact: bool
) -> tuple[list[Part], Surface | None, np.ndarray]:
    """The parts, their triangles if any two can touch, and the vertices that planes can touch."""
    parts, groups = [], []
    for number, (name, mesh, rows, scenery) in enumerate(members, 1):
        solid = bool(len(mesh.tets))
        triangles = mesh.joints.surface if solid else mesh.triangles
        _check_triangles(name, present(mesh.points)[triangles])
        parts.append(Part(name, rows, rows[triangles], solid, scenery))
        groups.append(0 if scenery else APART if self_contact else number)
    moving = [part.triangles.ravel() for part in parts if not part.scenery]
    exposed = np.unique(np.concatenate([np.empty(0, int), *moving]))
    if APART not in groups and len(set(groups)) == 1:
        return parts, None, exposed
    triangles = np.concatenate([part.triangles for part in parts])
    each = np.repeat(groups, [len(part.triangles) for part in parts])
    return parts, Surface(points, triangles, each), exposed


def _warn_if_fine(part: Part, rest: np.ndarray, distance: float) -> None:
    """If a body at rest repels itself, along its surface or through its own thickness."""
    surface = Surface(rest, part.triangles, np.full(len(part.triangles), APART))
    size = f"edges of {part.name}, which are about {surface.edge:.3g} long"
    if distance <= surface.edge / 2:
        pairs = surface.near(rest, distance)
        pairs = pairs[pairs[:, 4] == 0, :4]
        p, a, b, c = rest[pairs.T]
        behind = np.unique(pairs[np.sum((p - a) * np.cross(b - a, c - a), axis=1) < 0, 0])
        if not part.solid or len(behind) < len(surface.vertices) / 4:
            return
        size = f"thickness of {part.name}"
    warn(
        f"The contact distance, {distance:.3g}, is not small beside the {size}, so it swells "
        "by repelling itself. Give rd.Contact a smaller `distance`, or self_contact=False.",
        DoubtfulModel,
    )


def _check_triangles(name: str, corners: np.ndarray) -> None:
    if not len(corners):
        raise MeshError(f"There are no triangles in {name}. Give rd.Mesh its tets or triangles.")
    lengths = np.linalg.norm(corners - np.roll(corners, 1, axis=1), axis=2)
    if len(collapsed := np.flatnonzero(lengths.min(axis=1) == 0)):
        raise MeshError(
            f"Two corners coincide in {some('triangle', collapsed)} of {name}. Remove these."
        )
