"""The fields of a solution: displacement, strain and stress, at the vertices or between them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...errors import DataError
from ...graph.graph import Floats
from ...trace.array import asarray
from ...trace.tape import Tape, active
from ..scene import Scene
from ..terms import PlacedBody
from .probes import NodalField, interpolated
from .recovery import recovered, von_mises


class Solution:
    """What a `State` and a `Run` share. Each array of a run has the frames as its first axis.

    The bodies' vertices are stacked in order. A solution that is kept after a derivative or
    `rd.jit` has returned gives plain arrays.
    """

    def __init__(self, scene: Scene, unknown: Floats) -> None:
        self.bodies, self.obstacles, self.gravity = scene.bodies, scene.obstacles, scene.gravity
        self._scene, self._unknown = scene, unknown
        self._recovered: dict[tuple[str, Tape | None], Floats] = {}

    @property
    def u(self) -> Any:
        """The displacements from the rest shape, shaped like `mesh.points`."""
        return self._on_vertices(asarray(self._unknown))

    @property
    def x(self) -> Any:
        """The positions, shaped like `mesh.points`."""
        return np.concatenate([body.mesh.points for body in self.bodies]) + self.u

    @property
    def strain(self) -> Any:
        """Green's strain at the vertices, shaped (n, 3, 3); for "linear", the small strain."""
        return self._field("strain")

    @property
    def stress(self) -> Any:
        """Cauchy's stress at the vertices, shaped (n, 3, 3)."""
        return self._field("stress")

    @property
    def von_mises(self) -> Any:
        """Von Mises's equivalent stress at the vertices."""
        return von_mises(self.stress)

    def at(self, points: ArrayLike, field: str = "u") -> Any:
        """The displacement, strain or stress of the material that lies at these points at rest.

        Args:
            points: One point, or an array of them. They may be differentiated.
            field: "u", "strain" or "stress".

        Raises:
            DataError: If a point lies outside the bodies.
        """
        if not isinstance(field, str) or field not in ("u", "strain", "stress"):
            raise DataError(f'`field` must be "u", "strain" or "stress", not {field!r:.60}.')
        unknown = asarray(self._unknown)

        def nodal(placed: PlacedBody) -> NodalField:
            space, mesh = placed.body.space, placed.body.mesh
            if field == "u":
                return NodalField(space, space.element, space.cells, unknown[..., placed.nodes, :])
            tensors = recovered(placed, unknown, field)
            return NodalField(
                space, mesh.element, mesh.cells, tensors.reshape(*tensors.shape[:-2], 9)
            )

        values = interpolated(points, [nodal(placed) for placed in self._scene.placed])
        return self._with_z(values) if field == "u" else values.reshape(*values.shape[:-1], 3, 3)

    @property
    def reactions(self) -> Any:
        raise NotImplementedError

    def _point_data(self) -> dict[str, Floats]:
        """What files hold for each vertex."""
        vectors = {"displacement": self.u, "reactions": self.reactions}
        return vectors | {"strain": self.strain, "stress": self.stress, "von_mises": self.von_mises}

    def _on_vertices(self, rows: Floats) -> Floats:
        """From vectors for the rows of the unknown."""
        return self._stacked(lambda p: p.body.space.on_vertices(rows[..., p.nodes, :]))

    def _shared_reactions(self, rows: Floats) -> Floats:
        def shared(placed: PlacedBody) -> Floats:
            held = np.ravel(placed.body.fixed_nodes.any(axis=1))
            return placed.body.space.forces_on_vertices(rows[..., placed.nodes, :], held)

        return self._stacked(shared)

    def _stacked(self, of_body: Callable[[PlacedBody], Floats]) -> Floats:
        """Vectors for the vertices of all bodies."""
        return self._with_z(np.concatenate([of_body(p) for p in self._scene.placed], axis=-2))

    def _with_z(self, vectors: Floats) -> Floats:
        """In a plane, if the mesh's points have one."""
        if self.bodies[0].mesh.points.shape[1] == vectors.shape[-1]:
            return vectors
        return np.concatenate([vectors, np.zeros((*vectors.shape[:-1], 1))], axis=-1)

    def _field(self, name: str) -> Floats:
        if (key := (name, active())) not in self._recovered:
            unknown = asarray(self._unknown)
            parts = [recovered(placed, unknown, name) for placed in self._scene.placed]
            self._recovered[key] = np.concatenate(parts, axis=unknown.ndim - 2)
        return self._recovered[key].copy()
