"""What users say about contact: its constants, and the planes that bodies may meet."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...energy.energy import Energy
from ...energy.fields import Field
from ...errors import DataError
from ..checks import positive, vector
from ..mesh.mesh import Mesh


class Plane:
    """An endless obstacle through `point`. Bodies stay on the side that `normal` points to."""

    def __init__(self, point: Any, normal: Any) -> None:
        self.point, normal = vector(point, "point"), vector(normal, "normal")
        if not np.any(normal != 0):
            raise DataError("A plane's `normal` cannot be zero. For a floor, give (0, 1, 0).")
        normal = normal / np.abs(normal).max()
        self.normal = normal / np.sqrt(normal @ normal)

    def __repr__(self) -> str:
        return f"Plane(point={self.point}, normal={self.normal})"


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
        distance: Any = 1e-3,
        stiffness: Any = None,
        friction: Any = 0.0,
        slip_speed: Any = 1e-3,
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
        dt: Any = 0.01,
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
        from .energies import mesh_energy

        return mesh_energy(self, mesh, position, previous, positive(dt, "dt"), obstacles)
