"""`rd.simulate`: the dynamics of elastic bodies, by implicit Euler steps."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ..energy.dynamics import solve_motion
from ..energy.fields import Field
from ..energy.terms import EnergyTerm
from ..errors import DataError, SolveError
from ..graph.graph import Floats
from ..runtime.memory import check_memory, within_memory
from .checks import count, positive, present, some
from .conditions import LoadCase
from .contact.energies import Contact
from .contact.obstacles import Plane
from .loads import dead_loads, follower_loads
from .mesh.mesh import Mesh
from .output.run import Run
from .scene import Scene
from .solid import Solid
from .terms import PlacedBody, dead_load_term, inertia_term, pressure_term

_COPIES = 4  # Of the positions of all frames, while a run is made.
_BYTES = 28  # For each block of each cell's matrix, in a step.
_METHODS = ("auto", "euler")


@within_memory
def simulate(
    bodies: Solid | Sequence[Solid],
    *,
    dt: float,
    frames: int,
    method: str = "auto",
    gravity: ArrayLike = (0, 0, 0),
    obstacles: Sequence[Plane | Mesh] = (),
    contact: Contact | None = None,
    gradient: str = "exact",
    device: str = "cpu",
    max_iterations: int = 500,
) -> Run:
    """The positions of bodies after each of `frames` time steps. No two ever intersect.

    Its results are differentiable, in both modes, for every number that goes in.

    Args:
        bodies: One `Solid`, or a list of them, whose vertices are stacked in order.
        dt: The time step. Frame k is at the time k × dt.
        frames: How many steps to take.
        method: "euler" for implicit Euler steps, which "auto" also takes.
        gravity: An acceleration, such as (0, -9.8, 0).
        obstacles: Planes, and meshes that stay where they are.
        contact: With obstacles or several bodies, it is `Contact()` by default. Otherwise a body
            touches itself only if this is given.
        gradient: "exact", or "projected" for the approximation that solves with each element's
            Hessian made definite.
        device: "cpu", or "cuda" or "cuda:1" for a GPU. Results are NumPy arrays either way.
        max_iterations: Of Newton's method, in one frame. A frame that needs more gives a warning.

    Raises:
        DataError: If the start touches or intersects, or a number is out of range.
        SolveError: If what is fixed cannot be moved as prescribed.
        DeviceError: If the GPU cannot be used.
    """
    scene = Scene(bodies, gravity, obstacles, contact, device, renumbered=True)
    dt, frames = positive(dt, "dt"), count(frames, "frames")
    if not isinstance(method, str) or method.lower() not in _METHODS:
        raise DataError(f"method={method!r:.60} is unknown. Choose from {str(_METHODS)[1:-1]}.")
    if not isinstance(gradient, str) or gradient.lower() not in ("exact", "projected"):
        raise DataError(f'gradient={gradient!r:.60} is unknown. Choose "exact" or "projected".')
    for body, name, *_ in scene.placed:
        _check_body(body, name)
    options = scene.nodes, count(max_iterations, "max_iterations"), gradient.lower() != "exact"
    size = 8 * _COPIES * frames * scene.start.size + _BYTES * scene.couplings
    check_memory(size, f"A run of {frames:,} frames", "Take fewer frames, or a coarser mesh")

    velocity = scene.stacked([body.space.on_nodes(body.velocity) for body in scene.bodies])
    fields = Field(present(scene.start)), Field(scene.start), Field(scene.start - dt * velocity)
    terms, fixed, goals = scene.internal_terms(fields[0], fields[1], dt), scene.fixed.copy(), []
    timed: dict[Field, Floats] = {}
    for placed in scene.placed:
        loading = placed.body.loading
        cases = [loading.at(k * dt) for k in range(1, frames + 1 if loading.is_timed else 2)]
        terms += _loads(placed, cases, fields[0], timed)
        terms.append(inertia_term(placed, fields, scene.gravity, dt))
        fixed[np.delete(placed.nodes, placed.body.space.used)] = True  # What has no mass stays.
        goal = _goals(placed, cases, fixed)
        goals.append(np.broadcast_to(goal, (frames, goal.shape[1])))
    try:
        ends = np.hstack(goals)
        motion = solve_motion(terms, fields, fixed, ends, timed, scene.dofs, *options, scene.gpu)
    except SolveError as error:
        raise scene.explained(error) from None
    return Run(scene, dt, fixed, velocity, motion)


def _loads(
    placed: PlacedBody, cases: Sequence[LoadCase], u: Field, timed: dict[Field, Floats]
) -> list[EnergyTerm]:
    """The terms of a body's loads. If there are several cases, `timed` gets their values."""

    def field(values: Sequence[Floats | None]) -> Field:
        """A load that is missing at some time is zero then."""
        zero = np.zeros(next(value.shape for value in values if value is not None))
        series = np.stack([zero if value is None else value for value in values])
        if len(series) == 1:
            return Field(series[0])
        timed[changing := Field(present(series[0]))] = series
        return changing

    body, terms = placed.body, []
    followers = [follower_loads(body, case) for case in cases]
    for name, faces in {n: load.faces for each in followers for n, load in each.items()}.items():
        pressures = [each[name].value if name in each else None for each in followers]
        terms.append(pressure_term(placed, u, faces, field(pressures)))
    forces = [dead_loads(body, case) for case in cases]
    if any(each is not None for each in forces):
        terms.append(dead_load_term(placed, u, field(forces)))
    return terms


def _goals(placed: PlacedBody, cases: Sequence[LoadCase], fixed: np.ndarray) -> Floats:
    """For each case, the values of a body's fixed entries, in the order of the fields' rows."""
    body, by_row = placed.body, placed.rows.argsort()
    node, axis = np.nonzero(fixed[placed.rows[by_row]])
    padding = (0, 0), (0, len(placed.rows) - body.space.count), (0, 0)  # Of volumetric unknowns.
    ends = np.stack([body.start if c.displacement is None else c.displacement for c in cases])
    ends = body.space.on_nodes(np.where(body.fixed, ends, body.start))
    return np.pad(ends, padding)[:, by_row[node], axis]


def _check_body(body: Solid, name: str) -> None:
    if body.is_wholly_fixed:
        if not body.loading.is_displaced and present(body.velocity).any():
            raise DataError(
                f"{name.capitalize()} is wholly fixed, so its `velocity` cannot move it. Give "
                "displacement=lambda t: t * velocity."
            )
    elif np.any(body.density <= 0):
        light = np.flatnonzero(present(body.density) <= 0)
        place = f" in {some(body.space.element.shape.name, light)}" if body.density.ndim else ""
        raise DataError(f"The `density` of {name} is 0{place}. A motion needs a positive one.")
