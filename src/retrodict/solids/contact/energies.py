"""`rd.Contact`: the constants of contact, and its energies on pairs that follow the positions."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, update_wrapper
from typing import NamedTuple

import numpy as np

from ...energy.energy import Energy
from ...energy.fields import DynamicConnectivity, Field, Gathered
from ...energy.terms import EnergyTerm, PrimalDual
from ...errors import DataError, MeshError, warn
from ...graph.graph import Floats
from ...trace.array import concrete, has_traced
from ...trace.library.routines import Routine
from ..checks import DoubtfulModel, positive, present, some
from ..mesh.mesh import Mesh
from . import friction
from .barrier import KINDS, pair_barrier, plane_barrier
from .bvh import BVH
from .detection import CollisionDetector
from .intersections import CollisionMesh
from .native.state import APART
from .obstacles import Plane, listed

_WATER = 1000.0  # Its density.
_SHRINK, _MOST_SHRINKS = 0.95, 90  # To a hundredth.
_CLEAR = 0.997  # At this share of its distance, a barrier pushes too little to matter.


class Displacements(NamedTuple):
    """Of all members' nodes, stacked."""

    now: Field
    previous: Field | None  # Where friction takes its normal forces from.
    origin: Field  # What they are measured from.
    rest: Field  # The positions at rest.
    earlier: tuple[Field, ...] = ()  # For friction of second order: its x₁, x₂ and `step`.


class Contact:
    """How surfaces meet. Each number may be a differentiated one.

    Args:
        distance: The gap d̂ below which surfaces repel each other. They never touch.
        stiffness: κ of the barrier −κ (d² − d̂²)² ln(d²/d̂²) on each pair at the distance d. By
            default κd̂² is the stiffness of a typical vertex, which suits most problems.
        friction: Coulomb's coefficient.
        slip_speed: Below this speed, friction is smoothed: a body that should stick creeps.
        self_contact: Whether a body can touch itself.
    """

    def __init__(
        self,
        distance: float = 1e-3,
        stiffness: float | None = None,
        friction: float = 0.0,
        slip_speed: float = 1e-3,
        self_contact: bool = True,
    ) -> None:
        self.distance = positive(distance, "distance")
        self.stiffness = None if stiffness is None else positive(stiffness, "stiffness")
        self.friction = positive(friction, "friction", or_zero=True)
        self.slip_speed = positive(slip_speed, "slip_speed")
        if not isinstance(self_contact, bool | np.bool_ | int):
            raise DataError(f"`self_contact` must be True or False, not {self_contact!r:.60}.")
        self.self_contact = bool(self_contact)

    def __repr__(self) -> str:
        return f"Contact({', '.join(f'{name}={value}' for name, value in vars(self).items())})"

    def energy(
        self,
        mesh: Mesh,
        position: Field,
        previous: Field | None = None,
        dt: float = 0.01,
        obstacles: Sequence[Plane | Mesh] = (),
    ) -> Energy:
        """Barrier and friction times dt², to add to ½ Σ m |x − x̃|² + dt² Σ V Ψ.

        Its pairs follow the fields' values, and `minimize` takes no step that passes through
        anything. For statics, leave out `previous` and give dt=1. No material is known here, so the
        default stiffness is that of the inertia of water in the mesh's cells.

        Args:
            mesh: The shape at rest, whose `triangles` touch.
            position: The positions of its vertices.
            previous: Their positions a step earlier, which friction reads.
            dt: The time step.
            obstacles: Planes, and meshes that stay where they are.
        """
        dt = positive(dt, "dt")
        if not isinstance(mesh, Mesh):
            raise DataError(f"A contact energy needs an rd.Mesh, not {mesh!r:.60}.")
        earlier = position if previous is None else previous
        for name, field in (("position", position), ("previous", earlier)):
            if not isinstance(field, Field) or field.shared or field._shape != mesh.points.shape:
                raise DataError(
                    f"`{name}` must be an rd.Field shaped {mesh.points.shape}, like the mesh's "
                    f"points, not {field!r:.60}."
                )
        if previous is None and np.any(self.friction > 0):
            raise DataError("Friction needs `previous`, the positions a step earlier.")
        if (stiffness := self.stiffness) is None:
            sides = mesh.points[mesh.triangles[:, 0]] - mesh.points[mesh.triangles[:, 1]]
            stiffness = _WATER * np.mean(sides**2 * 3) ** 1.5 / (dt * self.distance) ** 2
        members = [_whole("the mesh", mesh, 0, static=False)]
        fields = Displacements(
            position, previous, Field(np.zeros(position._shape)), Field(mesh.points)
        )
        kappa = dt**2 * stiffness
        return Energy._of(contact_terms(self, members, listed(obstacles), fields, kappa, dt))


def contact_terms(
    contact: Contact,
    members: Sequence[CollisionMesh],
    obstacles: Sequence[Plane | Mesh],
    fields: Displacements,
    stiffness: float,
    dt: float,
    start: Floats | None = None,
) -> list[EnergyTerm]:
    """The barrier terms and, if there are previous positions, the friction terms.

    If the displacement at the `start` of a motion is given, a default barrier is fitted to it.
    """
    x, x1, origin, X, earlier = fields
    parts, rows = list(members), list[Floats]()
    for number, mesh in enumerate(obstacles):
        if isinstance(mesh, Mesh):  # Its vertices are numbered after the bodies' nodes.
            first = x._shape[0] + sum(map(len, rows))
            parts.append(_whole(f"obstacle {number}", mesh, first, static=True))
            rows.append(np.pad(mesh.points, ((0, 0), (0, 1))))
    planes = [np.append(o.normal, o.normal @ o.point) for o in obstacles if isinstance(o, Plane)]
    # Row 0 stands for no obstacle and for no plane.
    obstacle = Field(np.concatenate([[[0, 0, 0, 1.0]], *rows]))
    plane = Field(np.stack([np.array([0, 1.0, 0, 0]), *planes]))
    distance, kappa = Field(contact.distance, shared=True), Field(stiffness, shared=True)
    kinds = Field(KINDS)
    still = present(obstacle.value)[1:, :3]
    rest = np.concatenate([present(X.value), still])
    points = np.concatenate([present(origin.value) + present(x.value), still])
    for part in parts:
        _check_triangles(part.name, rest[part.triangles])
    bvh, exposed = _hierarchy(parts, points, contact.self_contact)
    touching = [part for part in parts if contact.self_contact and not part.static]
    swollen = [_warn_if_fine(part, rest, float(present(contact.distance))) for part in touching]
    if start is not None and contact.stiffness is None and not any(swollen):
        arrays = start, obstacle.value, plane.value, distance.value, origin.value
        share = _share_of_distance(CollisionDetector(parts, bvh, exposed), arrays)
        distance.value, kappa.value = share * contact.distance, stiffness / share**2
    finder = CollisionDetector(parts, bvh, exposed)

    def found(at: Field, name: str, shape: tuple[int, ...] = ()) -> DynamicConnectivity:
        return DynamicConnectivity(finder, (at, obstacle, plane, distance, origin), name, shape)

    def on_planes(at: Field, *fields: Field) -> list[Gathered]:
        return [*[field[found(at, "vertex")] for field in fields], plane[found(at, "plane")]]

    def in_pairs(at: Field, *fields: Field) -> list[Gathered]:
        corners = [field[found(at, "corners", (4,))] for field in fields]
        return [*corners, obstacle[found(at, "obstacle", (4,))], kinds[found(at, "kind")]]

    terms = []
    if planes or bvh is None:
        terms.append(
            EnergyTerm(plane_barrier, (*on_planes(x, x, origin), distance, kappa), "clamp")
        )
    if bvh is not None:
        terms.append(
            EnergyTerm(pair_barrier, (*in_pairs(x, x, origin, X), distance, kappa), "clamp")
        )
    if x1 is not None and (has_traced(contact.friction) or contact.friction > 0):
        slip = (Field(value, shared=True) for value in (contact.friction, contact.slip_speed * dt))
        constants = distance, kappa, *slip
        if planes:
            gathered = on_planes(x1, x, x1, origin)
            terms.append(_friction(friction.on_plane, earlier, *gathered, *constants))
        if bvh is not None:
            gathered = in_pairs(x1, x, x1, origin, X)
            terms.append(_friction(friction.in_pair, earlier, *gathered, *constants))
    return terms


def _share_of_distance(finder: CollisionDetector, arrays: Sequence[Floats]) -> float:
    """How much of the contact distance leaves a start outside the barrier, which would launch it.

    It is a power of a constant, so that it has no derivative, nor a kink where several gaps tie.
    """

    def power(*given: Floats) -> int:
        *shapes, distance, origin = (np.ravel(array) for array in given)

        def is_clear(k: int) -> bool:
            tables = finder.tables([*shapes, _CLEAR * _SHRINK**k * distance, origin])
            return not any(len(table.indices) for table in tables.values())

        return 0 if is_clear(0) else bisect_left(range(_MOST_SHRINKS), True, key=is_clear)

    traced = any(map(has_traced, arrays))
    return _SHRINK ** float(
        concrete(Routine(power, None)((), *arrays)) if traced else power(*arrays)
    )


def _friction(
    where: friction.Where, earlier: Sequence[Field], x: Gathered, *lagged: Field | Gathered
) -> EnergyTerm:
    """It is convex in x, and so needs no projection."""
    if earlier:
        (x1, x2, step), where = earlier, partial(friction.second_order, where)
        lagged = x1[x.connectivity], x2[x.connectivity], step, *lagged
    anchor, dual = Field(np.zeros(x.field._shape)), Field(np.zeros((1, 3)))

    def term(function: Callable[..., Floats | float], *arguments: Field | Gathered) -> EnergyTerm:
        named = update_wrapper(partial(function, where), function, ["__name__"], [])
        return EnergyTerm(named, arguments)

    inputs = x, anchor[x.connectivity], dual, *lagged
    model, update = term(friction.model, *inputs), term(friction.update, *inputs)
    primal_dual = PrimalDual(model, update, x.field, anchor, dual)
    return replace(term(friction.friction, x, *lagged), primal_dual=primal_dual)


def _whole(name: str, mesh: Mesh, first: int, static: bool) -> CollisionMesh:
    """A mesh whose vertices are the rows from `first` on."""
    if mesh.points.shape[1] != 3:
        raise MeshError(f"Contact is in space, so the points of {name} must be shaped (n, 3).")
    solid, count = bool(len(mesh.cells)) and mesh.dimension == 3, len(mesh.points)
    triangles = mesh.skin(mesh.cells, mesh.element)[0] if solid else mesh.triangles
    return CollisionMesh(name, first + np.arange(count), count, first + triangles, solid, static)


def _hierarchy(
    parts: Sequence[CollisionMesh], points: np.ndarray, self_contact: bool
) -> tuple[BVH | None, np.ndarray]:
    """Over the parts' triangles, if any two can touch; and the nodes that planes can touch."""
    groups = [0 if p.static else APART if self_contact else k for k, p in enumerate(parts, 1)]
    moving = [part.triangles.ravel() for part in parts if not part.static]
    exposed = np.unique(np.concatenate([np.empty(0, int), *moving]))
    if APART not in groups and len(set(groups)) == 1:
        return None, exposed
    triangles = np.concatenate([part.triangles for part in parts])
    each = np.repeat(groups, [len(part.triangles) for part in parts])
    return BVH(points, triangles, each), exposed


def _warn_if_fine(part: CollisionMesh, rest: np.ndarray, distance: float) -> bool:
    """Whether a body at rest repels itself, along its surface or through its own thickness."""
    bvh = BVH(rest, part.triangles, np.full(len(part.triangles), APART))
    size = f"edges of {part.name}, which are about {bvh.edge:.3g} long"
    if distance <= bvh.edge / 2:
        pairs = bvh.near(rest, distance)
        pairs = pairs[pairs[:, 4] == 0, :4]
        p, a, b, c = rest[pairs.T]
        behind = np.unique(pairs[np.sum((p - a) * np.cross(b - a, c - a), axis=1) < 0, 0])
        if not part.solid or len(behind) < len(bvh.vertices) / 4:
            return False
        size = f"thickness of {part.name}"
    warn(
        f"The contact distance, {distance:.3g}, is not small beside the {size}, so it swells "
        "by repelling itself. Give rd.Contact a smaller `distance`, or self_contact=False.",
        DoubtfulModel,
    )
    return True


def _check_triangles(name: str, corners: np.ndarray) -> None:
    if not len(corners):
        raise MeshError(f"There are no triangles in {name}. Give rd.Mesh its cells or triangles.")
    lengths = np.linalg.norm(corners - np.roll(corners, 1, axis=1), axis=2)
    if len(collapsed := np.flatnonzero(lengths.min(axis=1) == 0)):
        raise MeshError(
            f"Two corners coincide in {some('triangle', collapsed)} of {name}. Remove these."
        )
