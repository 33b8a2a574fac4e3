"""`rd.simulate`: the motion of elastic bodies, by implicit time steps."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import ArrayLike

from ...energy.dynamics import StepFields, solve_motion
from ...energy.fields import Field
from ...energy.newton.multistep import REACH, Multistep
from ...energy.newton.time_stepping import RunArrays
from ...energy.terms import EnergyTerm
from ...errors import DataError, SolveError
from ...graph.graph import Floats
from ...runtime.memory import check_memory, within_memory
from ..attachments import UsersEnergy, attached_terms
from ..checks import count, positive, present
from ..conditions import LoadCase
from ..contact.energies import Contact
from ..contact.obstacles import Plane
from ..loads import dead_loads, follower_loads
from ..mesh.mesh import Mesh
from ..output.run import Run
from ..scene import Scene
from ..solid import Solid
from ..terms import PlacedBody, dead_load_term, pressure_term
from .inertia import check_density, damping_terms, inertia_term, lumped_masses

_COPIES = 4  # Of the positions of all frames, while a run is made.
_BYTES = 28  # For each block of each cell's matrix, in a step.
_ORDERS = {"auto": 2, "bdf2": 2, "euler": 1}
_NEGLIGIBLE = 1e-3  # Of the contact distance: a motion in one frame that the limiter passes over.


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
    energy: UsersEnergy | None = None,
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
        method: "auto" takes "bdf2", which is of second order, and gives way to implicit Euler for
            three steps after an impact that `dt` does not resolve. "euler" is of first order, damps
            vibration strongly, and gives a new contact no friction in its first step.
        gravity: An acceleration, such as (0, -9.8, 0).
        obstacles: Planes, and meshes that stay where they are.
        contact: With obstacles or several bodies, it is `Contact()` by default. Otherwise a body
            touches itself only if this is given.
        energy: Your own, such as a spring's, as for `equilibrium`.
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
    if not isinstance(method, str) or method.lower() not in _ORDERS:
        raise DataError(f'method={method!r:.60} is unknown. Choose "auto", "bdf2" or "euler".')
    if not isinstance(gradient, str) or gradient.lower() not in ("exact", "projected"):
        raise DataError(f'gradient={gradient!r:.60} is unknown. Choose "exact" or "projected".')
    for body, name, *_ in scene.placed:
        _check_body(body, name)
    max_iterations = count(max_iterations, "max_iterations")
    size = 8 * _COPIES * frames * scene.start.size + _BYTES * scene.couplings
    check_memory(size, f"A run of {frames:,} frames", "Take fewer frames, or a coarser mesh")

    steps = Multistep(frames, _ORDERS[method.lower()])
    fields, step = StepFields.like(present(scene.start)), Field(steps.rates[0], shared=True)
    timed, fixed, goals = {step: steps.rates}, scene.fixed.copy(), []
    earlier = (fields.previous, fields.before, step) if steps.order > 1 else ()
    terms = scene.internal_terms(
        fields.now, fields.lagged if earlier else fields.previous, dt, *earlier
    )
    terms += attached_terms(energy, scene, fields.now)
    for placed in scene.placed:
        loading = placed.body.loading
        cases = [
            loading.at(t * dt) for t in steps.times[: None if loading.is_timed else 1].tolist()
        ]
        terms += _loads(placed, cases, fields.now, timed)
        terms.append(inertia_term(placed, fields, scene.gravity, dt))
        terms += damping_terms(placed, fields, step, dt)
        fixed[np.delete(placed.nodes, placed.body.space.used)] = True  # What has no mass stays.
        goal = _goals(placed, cases, fixed)
        goals.append(np.broadcast_to(goal, (steps.steps, goal.shape[1])))

    velocity = scene.stacked([body.space.on_nodes(body.velocity) for body in scene.bodies])
    start = scene.start + np.arange(1 - REACH, 1)[:, None, None] * (dt * velocity)
    masses = [lumped_masses(body)[:, None] for body in scene.bodies]
    members, shares = _watched(scene, masses) if steps.order > 1 else ([], np.zeros(0))
    given = RunArrays(start, np.hstack(goals), scene.stacked(masses) / dt**2, shares)
    try:
        motion = solve_motion(
            terms,
            fields,
            timed,
            given,
            method=steps,
            members=members,
            fixed=fixed,
            dofs=scene.dofs,
            labels=scene.nodes,
            max_iterations=max_iterations,
            projected=gradient.lower() != "exact",
            gpu=scene.gpu,
        )
    except SolveError as error:
        raise scene.explained(error) from None
    return Run(scene, dt, fixed, steps, given, motion)


def _watched(scene: Scene, masses: Sequence[Floats]) -> tuple[list[slice], Floats]:
    """For the limiter: the rows of each body, and their weights in its centre of mass."""
    if scene.contact is None:
        return [], np.zeros(0)
    unit, sizes = _NEGLIGIBLE * scene.contact.distance, [len(p.rows) for p in scene.placed]
    shares = [
        np.zeros(own.shape) if body.is_wholly_fixed else own / (unit * own.sum())
        for body, own in zip(scene.bodies, masses, strict=True)
    ]
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))], scene.stacked(shares)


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
    if body.continuum.material.history:
        raise DataError(
            f"{name.capitalize()} is {body.continuum.material.name}, and a motion carries no "
            "history of a material. For slow loads, use rd.equilibrium(..., after=state)."
        )
    if body.is_wholly_fixed:
        if not body.loading.is_displaced and present(body.velocity).any():
            raise DataError(
                f"{name.capitalize()} is wholly fixed, so its `velocity` cannot move it. Give "
                "displacement=lambda t: t * velocity."
            )
    else:
        check_density(body, name)
