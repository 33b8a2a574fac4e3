"""`rd.equilibrium`: the statics of elastic bodies."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ..energy.fields import Field
from ..energy.statics import solve_equilibrium
from ..errors import DataError, SolveError, warn
from ..runtime.memory import check_memory, within_memory
from .checks import DoubtfulModel, present, some
from .contact.energies import Contact
from .contact.obstacles import Plane
from .elements.tetrahedron import signed_volumes
from .materials.hyperelastic import linear, neo_hookean
from .mesh.mesh import Mesh
from .output.state import State
from .rigid_modes import check_supports
from .scene import Scene
from .solid import Solid
from .terms import static_loads

_BYTES = 1500  # For each tetrahedron, at least. The factors of a bulky body take more.


@within_memory
def equilibrium(
    bodies: Solid | Sequence[Solid],
    *,
    gravity: ArrayLike = (0, 0, 0),
    obstacles: Sequence[Plane | Mesh] = (),
    contact: Contact | None = None,
    device: str = "cpu",
) -> State:
    """The static equilibrium that is reached from the starting shape as the loads rise.

    Its positions and reactions are differentiable, in both modes, for every number in the bodies
    and for gravity.

    Args:
        bodies: One `Solid`, or a list of them, whose vertices are stacked in order.
        gravity: An acceleration, such as (0, 0, -9.81).
        obstacles: Planes, and meshes that stay where they are.
        contact: It has no friction here. With obstacles or several bodies, it is `Contact()` by
            default. Otherwise a body touches itself only if this is given.
        device: "cpu", or "cuda" or "cuda:1" for a GPU. Results are NumPy arrays either way.

    Raises:
        DataError: If the start touches or intersects, or an argument is none of these.
        SolveError: If a body can move rigidly, or no equilibrium is found.
        DeviceError: If the GPU cannot be used.
    """
    scene = Scene(bodies, gravity, obstacles, contact, device)
    what = f"An equilibrium of {scene.tets:,} tetrahedra"
    check_memory(_BYTES * scene.tets, what, "Use a coarser mesh")
    for body, name, *_ in scene.placed:
        if body.is_timed:
            raise DataError(
                f"The loads or displacement of {name} are functions of time, which an equilibrium "
                "does not have. Give their values, or use rd.simulate."
            )
        if not scene.obstacles and (len(scene.bodies) == 1 or not body.fixed.any()):
            check_supports(body, name.capitalize())
    if contact is not None and np.any(contact.friction > 0):
        raise DataError("An equilibrium has no friction. Set friction=0, or use rd.simulate.")

    position = Field(scene.start)
    external = [static_loads(each, position, scene.rest, scene.gravity) for each in scene.placed]
    try:
        found = solve_equilibrium(
            scene.internal_terms(position),
            position,
            loads=[term for each in external for term in each],
            fixed=scene.fixed,
            prescribed=scene.stacked([body.prescribed for body in scene.bodies]),
            gpu=scene.gpu,
        )
    except SolveError as error:
        raise scene.explained(error) from None
    for body, name, rows, _ in scene.placed:
        _warn_if_inverted(body, present(found.x)[rows], name.capitalize())
    return State(scene, found)


def _warn_if_inverted(body: Solid, x: np.ndarray, name: str) -> None:
    if body.material in (linear, neo_hookean):  # One knows no volume; the other cannot invert.
        return
    if len(inverted := np.flatnonzero(signed_volumes(x, body.mesh.tets) <= 0)):
        warn(
            f"{name} rests with {some('tetrahedron', inverted)} inside out. Spread the load, or "
            "use material='neo-hookean', which resists being crushed.",
            DoubtfulModel,
        )
