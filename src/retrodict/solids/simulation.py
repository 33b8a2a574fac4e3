"""The motion of elastic bodies, by implicit Euler steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..energy.dynamics import march
from ..energy.energy import Energy
from ..energy.fields import Connectivity, Field
from ..errors import DataError, SolveError
from ..runtime.memory import check_memory
from .checks import count, positive, present, some
from .contact.settings import Contact, Plane
from .mesh.mesh import Mesh
from .output.run import Run
from .scene import Scene
from .solid import Solid
from .terms import Placed, applied, inertia, load_values

_COPIES = 4  # Of the positions of all frames, while a run is made.


def simulate(
    bodies: Solid | Sequence[Solid],
    *,
    dt: Any,
    frames: int,
    gravity: Any = (0, 0, 0),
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
        SolveError: If what is held cannot be moved as prescribed.
        DeviceError: If the GPU cannot be used.
    """
    scene = Scene(bodies, gravity, obstacles, contact, device, renumbered=True)
    dt, frames = positive(dt, "dt"), count(frames, "frames")
    if not isinstance(gradient, str) or gradient.lower() not in ("exact", "projected"):
        raise DataError(f'gradient={gradient!r:.60} is unknown. Choose "exact" or "projected".')
    for body, name, *_ in scene.placed:
        _check_body(body, name)
    options = scene.vertices, count(max_iterations, "max_iterations"), gradient.lower() != "exact"
    size = 8 * _COPIES * frames * scene.start.size
    check_memory(size, f"A run of {frames:,} frames", "Take fewer frames, or a coarser mesh")

    velocity = scene.stacked([body.velocity for body in scene.bodies])
    fields = Field(present(scene.start)), Field(scene.start), Field(scene.start - dt * velocity)
    energy, held, goals = scene.internal_energy(fields[0], fields[1], dt), scene.held.copy(), []
    timed: dict[Field, Any] = {}
    for placed in scene.placed:
        body = placed.body
        moments = body.moments(k * dt for k in range(1, frames + 1)) if body.is_timed else [body]
        loads = _load_fields(moments, timed if body.is_timed else None)
        energy = sum(
            applied(placed._replace(body=moments[0]), fields[0], scene.rest, loads), energy
        )
        energy += _inertia(placed, fields, scene.gravity, dt)
        held[np.delete(placed.rows, body.used)] = True  # What has no mass stays.
        goal = _goals(placed, moments, held)
        goals.append(np.broadcast_to(goal, (frames, goal.shape[1])))
    try:
        marched = march(
            energy, fields, held, np.concatenate(goals, axis=1), timed, *options, scene.gpu
        )
    except SolveError as error:
        raise scene.explained(error) from None
    return Run(scene, dt, held, marched)


def _load_fields(moments: Sequence[Solid], timed: dict[Field, Any] | None) -> list[Field]:
    """A field for each of a body's loads. `timed` gets their values at all moments."""
    fields = []
    for values in zip(*map(load_values, moments), strict=True):
        series = np.stack(np.broadcast_arrays(*values))
        fields.append(Field(series[0] if timed is None else present(series[0]), series.ndim == 1))
        if timed is not None:
            timed[fields[-1]] = series
    return fields


def _goals(placed: Placed, moments: Sequence[Solid], held: np.ndarray) -> Any:
    """For each moment, where a body's held entries are, in the order of the fields' rows."""
    by_row = placed.rows.argsort()
    vertex, axis = np.nonzero(held[placed.rows[by_row]])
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


def _inertia(placed: Placed, fields: Sequence[Field], gravity: Any, dt: Any) -> Energy:
    """Each vertex has a quarter of the mass of each of its tetrahedra."""
    body = placed.body
    quarters = np.repeat(body.density * body.mesh.volumes / 4, 4)
    mass = Field(np.bincount(body.mesh.tets.ravel(), quarters)[body.used])
    vertices = Connectivity(placed.rows[body.used])
    shared = Field(gravity, shared=True), Field(dt, shared=True)
    return Energy(inertia, *[field[vertices] for field in fields], mass, *shared)
