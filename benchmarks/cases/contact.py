"""A bunny that lands with friction, against JAX, the IPC Toolkit and SuperLU together."""

import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import retrodict as rd
from retrodict.demos import bunny

from ..report import Row, Table, duration
from .equilibrium import in_new_process

FRAMES, DT, VELOCITY, GRAVITY = 25, 0.01, (0.5, -1, 0), (0, -9.8, 0)
DISTANCE, STIFFNESS, FRICTION, SLIP = 1e-3, 6e8, 0.3, 1e-3
REQUIRED = 1e-9  # Metres, in the last frame.


def bunny_mesh(folder: Path | None, size: str) -> rd.Mesh:
    """Stanford's, scaled by 4; without the folder, a generated one of about as many tetrahedra."""
    if folder is None:
        return bunny.placed(bunny.bunny({"small": 0.0375, "large": 0.0148}[size]))
    mesh = rd.Mesh.read(folder / f"bunny_{size}.msh")
    return bunny.placed(mesh, 4 * np.ptp(mesh.points, axis=0).max())


def landing(folder: Path | None) -> rd.Mesh:
    mesh = bunny_mesh(folder, "small")
    return mesh.with_points(mesh.points - np.array([0, mesh.points[:, 1].min() - 0.005, 0]))


def ours(folder: Path | None) -> tuple[np.ndarray, float, float, int]:
    """The last positions, the best times of the run and of its replay, and Newton's iterations."""
    mesh, runs, times = landing(folder), [], []

    def loss(material: dict[str, np.ndarray]) -> float:
        density = bunny.MASS / mesh.volumes.sum()
        body = rd.Solid(
            mesh, material["young"], material["poisson"], density, order=1, velocity=VELOCITY
        )
        scene = {"gravity": GRAVITY, "obstacles": [bunny.FLOOR]}
        contact = rd.Contact(DISTANCE, STIFFNESS, FRICTION, SLIP)
        runs.append(
            rd.simulate(body, dt=DT, frames=FRAMES, method="euler", contact=contact, **scene)
        )
        return np.sum(runs[-1].x[-1] ** 2)

    for _ in range(4):
        times.append(forward_and_backward(loss, bunny.uniform(mesh)))
    return runs[-1].x[-1], *np.min(times, axis=0), runs[-1].stats.iterations


def forward_and_backward(loss, material) -> tuple[float, float]:
    start = time.perf_counter()
    _, pullback = rd.vjp(loss, material)
    middle = time.perf_counter()
    pullback(1.0)
    return middle - start, time.perf_counter() - middle


def theirs(folder: Path | None, exact: np.ndarray) -> Row:
    """At the loosest tolerance that is accurate enough."""
    from ..ipc_baseline import Baseline

    mesh = landing(folder)
    material = *bunny.START.values(), bunny.MASS / mesh.volumes.sum()
    baseline = Baseline(mesh, *material, DT, DISTANCE, STIFFNESS, FRICTION, SLIP)
    baseline.run(mesh.points, VELOCITY, GRAVITY, 1, 1e-3)  # To compile the kernels.
    name = "JAX, ipctk and SuperLU"
    for tolerance in (1e-5, 1e-6, 1e-7, 1e-8):
        print(f"Timing {name} at {tolerance:g}", file=sys.stderr)
        start = time.perf_counter()
        x = baseline.run(mesh.points, VELOCITY, GRAVITY, FRAMES, tolerance)
        seconds, error = time.perf_counter() - start, np.abs(x - exact).max()
        if error <= REQUIRED:
            break
    setting = f"steps to {tolerance:g} m, {baseline.iterations} iterations"
    return Row(name, setting, seconds, error, target=10)


def run(bunnies: Path | None = None) -> Iterator[Table]:
    x, forward, backward, iterations = in_new_process(ours, bunnies)
    rows = [
        Row(
            "Retrodict", f"defaults, {iterations} iterations, with the gradient", forward + backward
        )
    ]
    try:
        rows.append(in_new_process(theirs, bunnies, x))
    except ModuleNotFoundError as missing:
        rows.append(Row("Baseline", f"{missing.name} is not installed"))
    caption = (
        f"{len(landing(bunnies).tets):,} tetrahedra, {FRAMES} frames from the impact. The baseline "
        "only runs forwards. Its error is the distance of its last frame from Retrodict's, and its "
        f"tolerance is the loosest that keeps this within {REQUIRED:g} m. Retrodict's run takes "
        f"{duration(forward)}, and its backward pass {backward / forward:.0%} of that."
    )
    yield Table("Contact", caption, rows)
