"""`rd.simulate`: the dynamics of elastic bodies, by implicit Euler steps."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ..energy.dynamics import solve_motion
from ..energy.fields import Field
from ..errors import DataError, SolveError
from ..graph.graph import Floats
from ..runtime.memory import check_memory, within_memory
from .checks import count, positive, present, some
from .contact.energies import Contact
from .contact.obstacles import Plane
from .mesh.mesh import Mesh
from .output.run import Run
from .scene import Scene
from .solid import Solid
from .terms import PlacedBody, applied_loads, inertia_term, load_values

_COPIES = 4  # Of the positions of all frames, while a run is made.
_BYTES = 450  # For each tetrahedron, in a step.


@within_memory
def simulate(
    bodies: Solid | Sequence[Solid],
    *,
    dt: float,
    frames: int,
    gravity: ArrayLike = (0, 0, 0),
    obstacles: Sequence[Plane | Mesh] = (),
    contact: Contact | None = None,
    gradient: str = "exact",
    device: str = "cpu",
    max_iterations: int = 500,
) -> Run:
    """The positions of bodies after each of `frames` time steps. No two ever intersect.

    Positions and reactions are differentiable, in both modes, for every number that goes in.

    Args:
        bodies: One `Solid`, or a list of them, whose vertices are stacked in order.
        dt: The time step. Frame k is at the time k × dt.
        frames: How many steps to take.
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
    if not isinstance(gradient, str) or gradient.lower() not in ("exact", "projected"):
        raise DataError(f'gradient={gradient!r:.60} is unknown. Choose "exact" or "projected".')
    for body, name, *_ in scene.placed:
        _check_body(body, name)
    options = scene.vertices, count(max_iterations, "max_iterations"), gradient.lower() != "exact"
    size = 8 * _COPIES * frames * scene.start.size + _BYTES * scene.tets
    check_memory(size, f"A run of {frames:,} frames", "Take fewer frames, or a coarser mesh")

    velocity = scene.stacked([body.velocity for body in scene.bodies])
    fields = Field(present(scene.start)), Field(scene.start), Field(scene.start - dt * velocity)
    terms, fixed, goals = scene.internal_terms(fields[0], fields[1], dt), scene.fixed.copy(), []
    timed: dict[Field, Floats] = {}
    for placed in scene.placed:
        body = placed.body
        moments = body.moments(k * dt for k in range(1, frames + 1)) if body.is_timed else [body]
        loads = _load_fields(moments, timed if body.is_timed else None)
        terms += applied_loads(placed._replace(body=moments[0]), fields[0], scene.rest, loads)
        terms.append(inertia_term(placed, fields, scene.gravity, dt))
        fixed[np.delete(placed.rows, body.used)] = True  # What has no mass stays.
        goal = _goals(placed, moments, fixed)
        goals.append(np.broadcast_to(goal, (frames, goal.shape[1])))
    try:
        motion = solve_motion(terms, fields, fixed, np.hstack(goals), timed, *options, scene.gpu)
    except SolveError as error:
        raise scene.explained(error) from None
    return Run(scene, dt, fixed, motion)


def _load_fields(moments: Sequence[Solid], timed: dict[Field, Floats] | None) -> list[Field]:
    """A field for each of a body's loads. `timed` gets their values at all moments."""
    fields = []
    for values in zip(*map(load_values, moments), strict=True):
        series = np.stack(np.broadcast_arrays(*values))
        fields.append(Field(series[0] if timed is None else present(series[0]), series.ndim == 1))
        if timed is not None:
            timed[fields[-1]] = series
    return fields


def _goals(placed: PlacedBody, moments: Sequence[Solid], fixed: np.ndarray) -> Floats:
    """For each moment, where a body's fixed entries are, in the order of the fields' rows."""
    by_row = placed.rows.argsort()
    vertex, axis = np.nonzero(fixed[placed.rows[by_row]])
    entries, body = (by_row[vertex], axis), placed.body
    goals = np.stack([moment.prescribed[entries] for moment in moments])
    return np.where(body.fixed[entries], goals, body.position[entries])


def _check_body(body: Solid, name: str) -> None:
    if body.is_wholly_fixed:
        if body.displacement is None and present(body.velocity).any():
            raise DataError(
                f"{name.capitalize()} is wholly fixed, so its `velocity` cannot move it. Give "
                "displacement=lambda t: t * velocity."
            )
    elif np.any(body.density <= 0):
        light = np.flatnonzero(present(body.density) <= 0)
        place = f" in {some('tetrahedron', light)}" if body.density.ndim else ""
        raise DataError(f"The `density` of {name} is 0{place}. A motion needs a positive one.")
