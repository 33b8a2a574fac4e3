"""Bodies and obstacles together, checked and stacked: what statics and dynamics both start from."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from ..energy.energy import Energy
from ..energy.fields import Field
from ..errors import DataError, SolveError
from ..graph.graph import Indices
from ..kernels.cuda.runtime import check_device
from .checks import vector
from .contact.energies import Member, Positions, contact_energy, listed
from .contact.settings import Contact
from .materials.hyperelastic import MATERIALS
from .solid import Solid
from .terms import Placed, elastic_energy


class Scene:
    """The arguments that `equilibrium` and `simulate` share.

    If `renumbered`, fields keep neighbouring vertices in neighbouring rows. That suits the caches,
    and lets each thread have a part of the mesh to itself.
    """

    def __init__(
        self,
        bodies: Any,
        gravity: Any,
        obstacles: Any,
        contact: Any,
        device: Any,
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
        self.placed: list[Placed] = []
        first = 0
        for number, body in enumerate(given):
            name, tets = f"body {number}" if len(given) > 1 else "the body", body.mesh.tets
            rows, order = np.arange(len(body.position)), np.arange(len(tets))
            if renumbered:
                rows = _neighbourly(tets, len(rows))
                order = rows[tets].min(axis=1).argsort(kind="stable")
            self.placed.append(Placed(body, name, first + rows, order))
            first += len(rows)
        self.rows = np.concatenate([placed.rows for placed in self.placed])
        self.vertices = self.rows.argsort()  # For each row.
        self.start = self.stacked([body.position for body in given])
        self.rest = Field(self.stacked([body.mesh.points for body in given]))
        self.held = self.stacked([body.fixed for body in given])

    def stacked(self, arrays: list[Any]) -> Any:
        """An array for each body's vertices, as one in the order of the fields' rows."""
        return np.concatenate(arrays)[self.vertices]

    def internal_energy(
        self, position: Field, previous: Field | None = None, dt: Any = np.inf
    ) -> Energy:
        """Of strain and contact. There is friction if there are previous positions."""
        first, *others = (elastic_energy(placed, position, self.rest) for placed in self.placed)
        moving = [body for body in self.bodies if not body.is_wholly_fixed]
        if self.contact is not None and moving:
            if (kappa := self.contact.stiffness) is None:
                kappa = _vertex_stiffness(moving, dt) / self.contact.distance**2
            members = [
                Member(p.name, p.body.mesh, p.rows, p.body.is_wholly_fixed) for p in self.placed
            ]
            positions = Positions(position, previous, self.rest)
            others.append(
                contact_energy(self.contact, members, self.obstacles, positions, kappa, dt)
            )
        return sum(others, first)

    def explained(self, error: SolveError) -> SolveError:
        """With advice on users' own materials, if there are any."""
        if any(body.material not in MATERIALS.values() for body in self.bodies):
            error.args = (
                f"{error} If your material uses principal stretches, write it in invariants of F: "
                "eigenvalues have no derivatives where two are equal.",
            )
        return error


def _vertex_stiffness(bodies: list[Solid], dt: Any) -> Any:
    """The mean of E ℓ + ρ ℓ³/dt², where six tetrahedra fill a cube of side ℓ."""
    cubes = [(body, 6 * body.mesh.volumes) for body in bodies]
    each = [body.young * cube ** (1 / 3) + body.density / dt**2 * cube for body, cube in cubes]
    return np.mean(np.concatenate(each))


def _neighbourly(tets: Indices, count: int) -> Indices:
    """New numbers for the vertices, such that neighbours have close ones."""
    pairs = tets.repeat(4, axis=1).ravel(), np.tile(tets, 4).ravel()
    links = sparse.csr_array((np.ones(len(pairs[0]), bool), pairs), (count, count))
    return reverse_cuthill_mckee(links, symmetric_mode=True).argsort()
