"""A scene: bodies and obstacles together, checked and numbered, for statics or dynamics."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from ..energy.fields import Field
from ..energy.terms import EnergyTerm
from ..errors import DataError, SolveError
from ..graph.graph import Indices
from ..kernels.cuda.runtime import check_device
from .checks import vector
from .contact.energies import Contact, ContactBody, Positions, contact_terms
from .contact.obstacles import Plane, listed
from .materials.hyperelastic import MATERIALS
from .mesh.mesh import Mesh
from .solid import Solid
from .terms import PlacedBody, elastic_term


class Scene:
    """The arguments that `equilibrium` and `simulate` share.

    All bodies' vertices are rows of the same fields: `rows` has the row of each vertex, and
    `vertices` the vertex of each row.

    If `renumbered`, fields keep neighbouring vertices in neighbouring rows. That suits the caches,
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
        self.gravity, self.obstacles = vector(gravity, "gravity"), listed(obstacles)
        self.contact = contact or (Contact() if self.obstacles or len(given) > 1 else None)
        self.placed: list[PlacedBody] = []
        first = 0
        for number, body in enumerate(given):
            name, tets = f"body {number}" if len(given) > 1 else "the body", body.mesh.tets
            rows, order = np.arange(len(body.position)), np.arange(len(tets))
            if renumbered:
                rows = _renumbered(tets, len(rows))
                order = rows[tets].min(axis=1).argsort(kind="stable")
            self.placed.append(PlacedBody(body, name, first + rows, order))
            first += len(rows)
        self.rows = np.concatenate([placed.rows for placed in self.placed])
        self.vertices = self.rows.argsort()  # For each row.
        self.start = self.stacked([body.position for body in given])
        self.rest = Field(self.stacked([body.mesh.points for body in given]))
        self.fixed = self.stacked([body.fixed for body in given])

    @property
    def tets(self) -> int:
        """How many tetrahedra the bodies have."""
        return sum(len(body.mesh.tets) for body in self.bodies)

    def stacked(self, arrays: list[np.ndarray]) -> np.ndarray:
        """An array for each body's vertices, as one in the order of the fields' rows."""
        return np.concatenate(arrays)[self.vertices]

    def internal_terms(
        self, position: Field, previous: Field | None = None, dt: float = np.inf
    ) -> list[EnergyTerm]:
        """Those of strain and of contact. There is friction if there are previous positions."""
        terms = [elastic_term(placed, position, self.rest) for placed in self.placed]
        moving = [body for body in self.bodies if not body.is_wholly_fixed]
        if self.contact is not None and moving:
            if (kappa := self.contact.stiffness) is None:
                kappa = _vertex_stiffness(moving, dt) / self.contact.distance**2
            members = [
                ContactBody(name, body.mesh, rows, body.is_wholly_fixed)
                for body, name, rows, _ in self.placed
            ]
            positions = Positions(position, previous, self.rest)
            terms += contact_terms(self.contact, members, self.obstacles, positions, kappa, dt)
        return terms

    def explained(self, error: SolveError) -> SolveError:
        """With advice on users' own materials, if there are any."""
        if any(body.material not in MATERIALS.values() for body in self.bodies):
            error.args = (
                f"{error} If your material uses principal stretches, write it in invariants of F: "
                "eigenvalues have no derivatives where two are equal.",
            )
        return error


def _vertex_stiffness(bodies: list[Solid], dt: float) -> float:
    """The mean of E ℓ + ρ ℓ³/dt², where six tetrahedra fill a cube of side ℓ."""
    cubes = [(body, 6 * body.mesh.volumes) for body in bodies]
    each = [body.young * cube ** (1 / 3) + body.density / dt**2 * cube for body, cube in cubes]
    return np.mean(np.concatenate(each))


def _renumbered(tets: Indices, count: int) -> Indices:
    """New numbers for the vertices, by reverse Cuthill-McKee, so that neighbours are close."""
    pairs = tets.repeat(4, axis=1).ravel(), np.tile(tets, 4).ravel()
    links = sparse.csr_array((np.ones(len(pairs[0]), bool), pairs), (count, count))
    return reverse_cuthill_mckee(links, symmetric_mode=True).argsort()
