"""`rd.equilibrium`: the statics of elastic bodies."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ..energy.fields import Field
from ..energy.statics import Equilibrium, solve_equilibrium
from ..energy.terms import EnergyTerm
from ..errors import DataError, SolveError, warn
from ..graph.graph import Floats
from ..runtime.memory import check_memory, within_memory
from ..trace.array import asarray
from .attachments import UsersEnergy, attached_terms
from .checks import DoubtfulModel, positive, present, some
from .conditions import LoadCase
from .contact.continuation import with_closed_gaps
from .contact.energies import Contact
from .contact.obstacles import Plane
from .loads import dead_loads, follower_loads
from .materials.inelastic import Viscoelastic
from .materials.tensors import det
from .mesh.mesh import Mesh
from .output.state import State
from .rigid_modes import check_supports
from .scene import Scene
from .solid import Solid
from .terms import PlacedBody, dead_load_term, pressure_term

_BYTES = (
    90  # For each block of each cell's matrix, at least. The factors of a bulky body take more.
)


@within_memory
def equilibrium(
    bodies: Solid | Sequence[Solid],
    *,
    gravity: ArrayLike = (0, 0, 0),
    obstacles: Sequence[Plane | Mesh] = (),
    contact: Contact | None = None,
    energy: UsersEnergy | None = None,
    after: State | None = None,
    dt: float | None = None,
    device: str = "cpu",
) -> State:
    """The static equilibrium that is reached from the starting shape as the loads rise.

    Its displacements, stresses and reactions are differentiable, in both modes, for every number in
    the bodies and for gravity.

    Args:
        bodies: One `Solid`, or a list of them, whose vertices are stacked in order.
        gravity: An acceleration, such as (0, 0, -9.81).
        obstacles: Planes, and meshes that stay where they are.
        contact: It has no friction here. With obstacles or several bodies, it is `Contact()` by
            default. Otherwise a body touches itself only if this is given.
        energy: Your own, such as a spring's. It is a function that takes the `Field` of the
            vertices' displacements, and returns an `Energy` on it.
        after: The state of the same bodies under the load before. The solve starts from its shape,
            in place of any `position`, and from the history of its materials.
        dt: The time over which the loads change from those of `after`, at a constant rate. Only a
            `Viscoelastic` material reads it. The first load is sudden, unless this is given.
        device: "cpu", or "cuda" or "cuda:1" for a GPU. Results are NumPy arrays either way.

    Raises:
        DataError: If the start touches or intersects, or an argument is none of these.
        SolveError: If a body can move rigidly, or no equilibrium is found.
        DeviceError: If the GPU cannot be used.
    """
    scene = Scene(bodies, gravity, obstacles, contact, device)
    check_memory(_BYTES * scene.couplings, f"An equilibrium of {scene.cells}", "Use a coarser mesh")
    _start_after(scene, after, dt)
    for body, name, *_ in scene.placed:
        if body.loading.is_timed:
            raise DataError(
                f"The loads or displacement of {name} are functions of time, which an equilibrium "
                "does not have. Give their values, or use rd.simulate."
            )
        may_be_propped = scene.obstacles or (len(scene.bodies) > 1 and body.fixed.any())
        if energy is None and not may_be_propped:
            check_supports(body, name.capitalize())
    if contact is not None and np.any(contact.friction > 0):
        raise DataError("An equilibrium has no friction. Set friction=0, or use rd.simulate.")

    u, cases = Field(scene.start), [body.loading.at(0.0) for body in scene.bodies]
    external = [_loads(*each, u, scene.gravity) for each in zip(scene.placed, cases, strict=True)]
    internal, attached = scene.internal_terms(u), attached_terms(energy, scene, u)
    elastic, barriers = internal[: len(scene.placed)], internal[len(scene.placed) :]

    def solve() -> Equilibrium:
        return solve_equilibrium(
            internal + attached,
            u,
            loads=[term for each in external for term in each],
            fixed=scene.fixed,
            prescribed=scene.prescribed(cases),
            dofs=scene.dofs,
            gpu=scene.gpu,
        )

    # Linear elements are too stiff for a gap to matter.
    accurate = any(body.order > 1 and not body.is_wholly_fixed for body in scene.bodies)
    closes = barriers and accurate and (contact is None or contact.stiffness is None)
    try:
        found = (
            with_closed_gaps(solve, u, elastic, barriers, scene.size, scene.gpu)
            if closes
            else solve()
        )
    except SolveError as error:
        raise scene.explained(error) from None
    for placed in scene.placed:
        _warn_if_inverted(placed.body, present(found.x)[placed.nodes], placed.name.capitalize())
    return State(scene, found)


def _start_after(scene: Scene, after: State | None, dt: float | None) -> None:
    if not isinstance(after, State | None):
        raise DataError(f"`after` must be a result of rd.equilibrium, not {after!r:.60}.")
    relaxes = any(isinstance(body.continuum.material, Viscoelastic) for body in scene.bodies)
    if relaxes and after is not None and dt is None:
        raise DataError("A viscoelastic solid needs `dt`, the time since `after`. It may be 0.")
    dt = positive(0 if dt is None else dt, "dt", or_zero=True)
    scene.placed = [placed._replace(dt=dt) for placed in scene.placed]
    if after is not None:
        scene.follow(after._scene, asarray(after._unknown))


def _loads(placed: PlacedBody, case: LoadCase, u: Field, gravity: Floats) -> list[EnergyTerm]:
    terms = [
        pressure_term(placed, u, faces, Field(pressure))
        for faces, pressure in follower_loads(placed.body, case).values()
    ]
    if (forces := dead_loads(placed.body, case, gravity)) is not None:
        terms.append(dead_load_term(placed, u, Field(forces)))
    return terms


def _warn_if_inverted(body: Solid, u: Floats, name: str) -> None:
    space, material = body.space, body.continuum.material
    if material.small_strain or not material.invertible:
        return
    x = space.on_nodes(present(space.points)) + u
    jacobians = det(space.element.tangents(x[space.cells], space.quadrature.points))
    if len(inverted := np.flatnonzero(jacobians.min(axis=1) <= 0)):
        warn(
            f"{name} rests with {some(space.element.shape.name, inverted)} inside out. Spread the "
            "load, or use material='neo-hookean', which resists being crushed.",
            DoubtfulModel,
        )
