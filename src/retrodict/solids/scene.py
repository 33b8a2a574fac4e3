"""A scene: bodies and obstacles together, checked and numbered, for statics or dynamics."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse.csgraph import reverse_cuthill_mckee

from ..energy.assembly.sparsity import incidence
from ..energy.fields import Field
from ..energy.newton.potential import DegreesOfFreedom
from ..energy.terms import EnergyTerm
from ..errors import DataError, DeviceError, SolveError
from ..graph.graph import Floats, Indices
from ..kernels.cuda.runtime import check_device
from .checks import plural, present, vector
from .conditions import LoadCase
from .contact.energies import Contact, Displacements, contact_terms
from .contact.intersections import CollisionMesh
from .contact.obstacles import Plane, listed, shifted
from .elements.shapes import TETRAHEDRON
from .mesh.mesh import Mesh
from .mixed import COMPRESSIBLE, volumetric_space
from .solid import Solid
from .terms import PlacedBody, elastic_term, history_after

_DISTANT = 100  # Times the size of a scene.


class Scene:
    """The arguments that `equilibrium` and `simulate` share.

    All bodies' nodes are rows of the same fields. The unknown is their displacement, beside any
    volumetric unknowns. `nodes` has the node of each row, counted through all bodies.

    If `renumbered`, fields keep neighbouring nodes in neighbouring rows. That suits the caches,
    and lets each thread have a part of the mesh to itself.
    """

    def __init__(
        self,
        bodies: Solid | Sequence[Solid],
        gravity: ArrayLike,
        obstacles: Sequence[Plane | Mesh],
        contact: Contact | None,
        device: str,
        renumbered: bool = False,
    ) -> None:
        given = tuple(bodies) if isinstance(bodies, list | tuple) else (bodies,)
        if not given or not all(isinstance(body, Solid) for body in given):
            raise DataError(f"`bodies` must be an rd.Solid or a list of them, not {bodies!r:.80}.")
        if not isinstance(contact, Contact | None):
            raise DataError(f"`contact` must be an rd.Contact or None, not {contact!r:.60}.")
        self.gpu = check_device(device)
        self.bodies: tuple[Solid, ...] = given
        self.dimension = min(body.mesh.dimension for body in given)
        self.gravity = vector(gravity, "gravity", self.dimension)
        self.obstacles = listed(obstacles)
        self.contact = contact or (Contact() if self.obstacles or len(given) > 1 else None)
        self.placed: list[PlacedBody] = []
        for number, body in enumerate(given):
            name = f"body {number}" if len(given) > 1 else "the body"
            first = sum(len(placed.rows) for placed in self.placed)
            self.placed.append(_placed(body, name, first, renumbered))
        self.nodes = np.concatenate([placed.rows for placed in self.placed]).argsort()
        self._refuse_unsupported()
        self.start = self.stacked([body.space.on_nodes(body.start) for body in given])
        self.fixed = self.stacked([body.fixed_nodes for body in given]) > 0
        multipliers = np.zeros(self.fixed.shape, bool)
        self._origin = _local_origin(given)
        self._rest = self.stacked([b.space.on_nodes(b.space.points - self._origin) for b in given])
        rest = present(self._rest).copy()
        for placed in self.placed:
            if placed.volumetric is not None:
                rows, mixed = placed.rows[len(placed.nodes) :], placed.volumetric.share is not None
                self.fixed[rows, 1 + mixed :], multipliers[rows, 1] = True, mixed
                rest[rows] = rest[placed.rows[placed.body.space.used[0]]]
        self.size = float(np.abs(rest + present(self.start)).max())  # The largest coordinate.
        self.dofs = DegreesOfFreedom(
            rest.ravel(), multipliers.ravel() if multipliers.any() else None
        )

    def _refuse_unsupported(self) -> None:
        if self.dimension == 2 and self.contact is not None:
            raise DataError(
                "A plane body has no contact, so it is solved alone, with no obstacles. For "
                "contact, mesh one layer of cells in space, and hold z with fixed."
            )
        if self.gpu is not None and self.dimension == 2:
            raise DeviceError('device="cuda" does not solve plane bodies. Use device="cpu".')
        if self.gpu is not None and any(placed.volumetric for placed in self.placed):
            raise DeviceError(
                f'device="cuda" does not solve for a pressure, which order=2 and hexahedra need '
                f"in plastic flow and where Poisson's ratio is above {COMPRESSIBLE}. Use "
                'device="cpu", or order=1 on tetrahedra.'
            )

    @property
    def cells(self) -> str:
        """How many the bodies have, in words."""
        counts: Counter[str] = Counter()
        for body in self.bodies:
            counts[plural(body.space.element.shape.name)] += len(body.space.cells)
        return " and ".join(f"{count:,} {name}" for name, count in counts.items())

    @property
    def couplings(self) -> int:
        """The blocks of all cells' matrices, to which the memory of a solve is proportional."""
        return sum(body.space.cells.size * body.space.cells.shape[1] for body in self.bodies)

    def stacked(self, arrays: Sequence[np.ndarray]) -> np.ndarray:
        """Vectors for each body's nodes, as one array in the order of the fields' rows."""
        padded = [
            np.pad(array, ((0, len(placed.rows) - len(array)), (0, 0)))
            for array, placed in zip(arrays, self.placed, strict=True)
        ]
        return np.concatenate(padded)[self.nodes]

    def prescribed(self, cases: Sequence[LoadCase]) -> Floats:
        """For the load case of each body, the displacement that what is fixed must end with."""
        ends = [
            self.start[placed.nodes] if given is None else placed.body.space.on_nodes(given)
            for placed, (given, *_) in zip(self.placed, cases, strict=True)
        ]
        return self.stacked(ends)

    def follow(self, earlier: "Scene", unknown: Floats) -> None:
        """Start from a solution of an earlier scene, with what its materials remember of it."""
        if len(earlier.placed) != len(self.placed):
            raise DataError(
                f"`after` is a state of {len(earlier.placed)} bodies, not {len(self.placed)}. "
                "Give the same bodies, with their new loads."
            )
        starts = []
        for number, (then, now) in enumerate(zip(earlier.placed, self.placed, strict=True)):
            if not _is_same_body(then.body, now.body):
                raise DataError(
                    f"`after` has {then.body!r} for {now.name}, which is now {now.body!r}. Keep "
                    "its cells, its order and its kind of material, and change only numbers."
                )
            self.placed[number] = now._replace(history=history_after(then, unknown))
            starts.append(unknown[then.rows if len(then.rows) == len(now.rows) else then.nodes])
        self.start = self.stacked(starts)

    def internal_terms(
        self, u: Field, previous: Field | None = None, dt: float = np.inf, *earlier: Field
    ) -> list[EnergyTerm]:
        """Those of strain and of contact. There is friction if there is a previous displacement."""
        terms = [elastic_term(placed, u) for placed in self.placed]
        moving = [body for body in self.bodies if not body.is_wholly_fixed]
        if self.contact is not None and moving:
            if (kappa := self.contact.stiffness) is None:
                kappa = _node_stiffness(moving, dt) / self.contact.distance**2
            members, rest = [_surface(placed) for placed in self.placed], Field(self._rest)
            fields = Displacements(u, previous, rest, rest, earlier)
            start = self.start if earlier else None  # Euler's method keeps the whole distance.
            obstacles = [shifted(obstacle, -self._origin) for obstacle in self.obstacles]
            terms += contact_terms(self.contact, members, obstacles, fields, kappa, dt, start)
        return terms

    def explained(self, error: SolveError) -> SolveError:
        """With advice on users' own materials, if there are any."""
        if any(not body.continuum.material.hookean for body in self.bodies):
            error.args = (
                f"{error} If your material uses principal stretches, write it in invariants of F, "
                "or use rd.Ogden: eigenvalues have no derivatives where two are equal.",
            )
        return error


def _local_origin(bodies: Sequence[Solid]) -> Floats:
    """What positions are measured from, so that gaps in a distant scene keep their digits."""
    spaces = [body.space for body in bodies]
    points = np.concatenate([present(s.points)[s.used[s.used < s.vertices]] for s in spaces])
    return points[0] * (np.abs(points[0]).max() > _DISTANT * np.ptp(points, axis=0).max())


def _placed(body: Solid, name: str, first: int, renumbered: bool) -> PlacedBody:
    cells, count, volumetric = body.space.cells, body.space.count, volumetric_space(body)
    if volumetric is not None:
        cells, count = np.hstack([cells, count + volumetric.cells]), count + volumetric.size
    rows, order = np.arange(count), np.arange(len(cells))
    if renumbered:
        rows = _renumbered(cells, count)
        order = rows[cells].min(axis=1).argsort(kind="stable")
    return PlacedBody(body, name, first + rows, order, volumetric)


def _is_same_body(then: Solid, now: Solid) -> bool:
    """As far as the layout of its nodes and of its history goes."""
    layouts = {(b.space.count, b.space.geometry, b.continuum.material.history) for b in (then, now)}
    return len(layouts) == 1 and np.array_equal(then.space.cells, now.space.cells)


def _renumbered(cells: Indices, count: int) -> Indices:
    """New numbers for the nodes, by reverse Cuthill-McKee, so that neighbours are close."""
    members = incidence(cells, count)
    links = (members.T @ members).tocsr().sorted_indices()
    return reverse_cuthill_mckee(links, symmetric_mode=True).argsort()


def _surface(placed: PlacedBody) -> CollisionMesh:
    """Flat triangles between all nodes of the surface."""
    body, space = placed.body, placed.body.space
    triangles = placed.rows[body.mesh.skin(space.cells, space.element)[0]]
    own = placed.nodes, space.vertices
    return CollisionMesh(placed.name, *own, triangles, solid=True, static=body.is_wholly_fixed)


def _node_stiffness(bodies: list[Solid], dt: float) -> float:
    """The mean of E ℓ + ρ ℓ³/dt², where ℓ is the spacing of nodes. Six tetrahedra fill a cube."""
    each = []
    for body in bodies:
        cube = (6 if body.space.element.shape is TETRAHEDRON else 1) * body.mesh.volumes
        cube = cube / body.order**3
        each.append(body.young * cube ** (1 / 3) + body.density / dt**2 * cube)
    return np.mean(np.concatenate(each))
