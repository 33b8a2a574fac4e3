"""`rd.modes`: the natural frequencies of elastic bodies, and their mode shapes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...energy.fields import Field
from ...energy.vibration import solve_vibration
from ...errors import SolveError
from ...graph.graph import Floats
from ...runtime.memory import check_memory, within_memory
from ...trace.array import asarray
from .. import checks
from ..attachments import UsersEnergy, attached_terms
from ..output.solution import Solution
from ..scene import Scene
from ..solid import Solid
from ..terms import elastic_term
from .inertia import check_density, mass_term

_BYTES = 150  # For each block of each cell's matrix, at least.
_VECTORS = 8  # For each mode, while they are sought.


class Modes:
    """Natural vibrations, from the lowest up.

    One that is kept after a derivative or `rd.jit` has returned gives plain arrays.
    """

    def __init__(self, scene: Scene, frequencies: Floats, shapes: Callable[[], Floats]) -> None:
        self.bodies, self._scene = scene.bodies, scene
        self._frequencies, self._shapes = frequencies, shapes

    @property
    def frequencies(self) -> Any:
        """In cycles per unit of time. Those of rigid motions are zero."""
        return asarray(self._frequencies).copy()

    @property
    def shapes(self) -> Any:
        """For each mode, a displacement shaped like `mesh.points`, with a modal mass of 1.

        The bodies' vertices are stacked in order. Equal frequencies have any orthogonal shapes that
        span their motions.
        """
        return Solution(self._scene, self._shapes()).u

    def __repr__(self) -> str:
        return f"<Modes with the frequencies {checks.present(self._frequencies)}>"


@within_memory
def modes(
    bodies: Solid | Sequence[Solid], count: int, *, energy: UsersEnergy | None = None
) -> Modes:
    """The lowest natural frequencies of small, undamped vibration about the rest shape.

    What is `fixed` is held. Loads, the start, damping and contact play no part. The results are
    differentiable, in both modes, for the materials and the rest shape.

    Args:
        bodies: One `Solid`, or a list of them, whose vertices are stacked in order.
        count: How many, with any rigid motions: six for a free body, or three in a plane.
        energy: Your own, such as a spring's, as for `equilibrium`. Its stiffness at rest is added.

    Raises:
        DataError: If a density is zero, or there are not so many modes.
    """
    scene, count = Scene(bodies, (0, 0, 0), (), None, "cpu"), checks.count(count, "count")
    for body, name, *_ in scene.placed:
        if not body.is_wholly_fixed:
            check_density(body, name)
    size = _BYTES * scene.couplings + 8 * _VECTORS * min(count, scene.fixed.size) * scene.fixed.size
    check_memory(size, f"{count:,} modes of {scene.cells}", "Ask for fewer, or use a coarser mesh")
    u, shift = Field(np.zeros(scene.fixed.shape)), Field(0.0, shared=True)
    terms = [elastic_term(placed, u) for placed in scene.placed]
    terms += [mass_term(placed, u, shift) for placed in scene.placed]
    terms += attached_terms(energy, scene, u)
    try:
        return Modes(scene, *solve_vibration(terms, u, shift, scene.fixed, scene.dofs, count))
    except SolveError as error:
        raise scene.explained(error) from None
