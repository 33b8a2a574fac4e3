"""A material for each tetrahedron that makes a dropped bunny tumble away from the origin.

This is the inverse simulation of YASPS's third example, with its start, bounds, loss and Adam.
Each round is a run with friction and self-contact, and one exact backward replay. A run that is
stopped carries on from its checkpoint. `retrodict demo bunny --mesh FILE` drops your own mesh.
Like that example, it has linear tetrahedra and implicit Euler steps: `order=1`, `method="euler"`.
"""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy import sparse

import retrodict as rd

START = {"young": 15_259.25455816859, "poisson": 0.3045697005781997}
LOWER, UPPER = {"young": 500.0, "poisson": 0.1}, {"young": 500_000.0, "poisson": 0.49}
MASS, SIZE = 10.0, 0.62  # kg and m.
FLOOR = rd.Plane(point=(0, 0, 0), normal=(0, 1, 0))

# The centres and half axes of ellipsoids: body, chest, head, two ears, tail and forepaws.
LUMPS = np.array([
    [[0.06, 0.17, 0.0], [0.21, 0.19, 0.17]],
    [[-0.11, 0.20, 0.0], [0.13, 0.15, 0.12]],
    [[-0.20, 0.35, 0.0], [0.12, 0.09, 0.09]],
    [[-0.13, 0.49, 0.08], [0.05, 0.14, 0.04]],
    [[-0.13, 0.49, -0.08], [0.05, 0.14, 0.04]],
    [[0.27, 0.12, 0.0], [0.06, 0.06, 0.06]],
    [[-0.15, 0.04, 0.0], [0.10, 0.05, 0.11]],
])  # fmt: skip


def bunny(cell: float = 0.055) -> rd.Mesh:
    """The cells of a grid that lie in the ellipsoids, with their steps smoothed."""
    cells = 2 * np.ceil(np.array([0.36, 0.33, 0.2]) / cell).astype(int) + 1
    grid = rd.Mesh.box(cells * cell, cells)
    points = grid.points - cells * cell * (0.5, 0, 0.5)
    centres = points[grid.tets].reshape(-1, 24, 3).mean(axis=1)
    inside = np.linalg.norm((centres[:, None] - LUMPS[:, 0]) / LUMPS[:, 1], axis=2).min(axis=1) < 1
    used, tets = np.unique(grid.tets[inside.repeat(6)], return_inverse=True)
    mesh = rd.Mesh(points[used], tets.reshape(-1, 4))
    pairs = mesh.triangles.ravel(), np.roll(mesh.triangles, 1, axis=1).ravel()
    links = sparse.csr_array((np.ones(len(pairs[0])), pairs), (len(used), len(used)))
    for _ in range(4):
        pull = (links @ mesh.points - links.sum(axis=1)[:, None] * mesh.points) / 30
        pull[mesh.tets[mesh.volumes < cell**3 / 12]] = 0
        mesh.points = mesh.points + pull
    return mesh


def placed(mesh: rd.Mesh, size: float = SIZE) -> rd.Mesh:
    """Scaled, with the centre of its bounding box at (0, 1, 0)."""
    low, high = mesh.points.min(axis=0), mesh.points.max(axis=0)
    return mesh.with_points((mesh.points - (low + high) / 2) * size / max(high - low) + (0, 1, 0))


def drop(material: dict[str, Any], mesh: rd.Mesh, frames: int, **options: Any) -> Any:
    body = rd.Solid(
        mesh, material["young"], material["poisson"], MASS / mesh.volumes.sum(), order=1
    )
    return rd.simulate(
        body,
        method="euler",
        dt=0.01,
        frames=frames,
        gravity=(0, -9.8, 0),
        obstacles=[FLOOR],
        contact=rd.Contact(distance=1e-3, friction=0.3),
        **options,
    )


def loss(material: dict[str, Any], mesh: rd.Mesh, frames: int, gradient: str = "exact") -> float:
    return -10 * np.sum(drop(material, mesh, frames, gradient=gradient).x[-1] ** 2)


def uniform(mesh: rd.Mesh) -> dict[str, np.ndarray]:
    return {name: np.full(len(mesh.tets), value) for name, value in START.items()}


def design(*setting: Any, rounds: int = 20, checkpoint: Path | None = None) -> Any:
    """`setting` is the mesh and the other arguments of `loss`."""
    return rd.minimize(
        loss,
        uniform(setting[0]),
        setting,
        "Adam",
        lower=LOWER,
        upper=UPPER,
        steps=rounds,
        learning_rate=0.8,
        checkpoint=checkpoint,
    )


def main(out: Path, path: Path | None = None, frames: int = 100, rounds: int = 20) -> None:
    mesh = placed(bunny() if path is None else rd.Mesh.read(path))
    checkpoint = out / f"bunny_{len(mesh.tets)}_{frames}.checkpoint"
    result = design(mesh, frames, rounds=rounds, checkpoint=checkpoint)
    runs = {"uniform": drop(START, mesh, frames), "optimised": drop(result.x, mesh, frames)}
    print(f"{len(mesh.tets)} tetrahedra, {frames} frames, {rounds} rounds of Adam.")
    print(f"The loss fell from {result.history[0]:.0f} to {result.fun:.0f}.")

    figure = Figure(figsize=(13, 8), layout="constrained")
    paths, losses = figure.add_subplot(2, 3, 3), figure.add_subplot(2, 3, 6)
    for place, (name, run) in enumerate(runs.items(), 1):
        centre = run.x.mean(axis=1)
        away = np.hypot(centre[:, 0], centre[:, 2])
        print(f"With the {name} material, the centre ends {away[-1]:.3f} m from the y axis.")
        paths.plot(away, centre[:, 1], "o-", markevery=[-1], label=name)
        run.plot(axes=_axes(figure, place, f"The {name} bunny's fall"))
    paths.set(title="The path of the centre", xlabel="from the y axis (m)", ylabel="height (m)")
    paths.legend()
    losses.plot(result.history, "o-")
    losses.set(title="Convergence", xlabel="round", ylabel="loss")
    stiffness = {"color": np.log10(result.x["young"]), "label": "log₁₀ E"}
    still = drop(result.x, mesh, 1)
    still.plot(frames=[0], axes=_axes(figure, 4, "Young's modulus"), **stiffness)
    still.plot(
        frames=[0], axes=_axes(figure, 5, "Poisson's ratio"), color=result.x["poisson"], label="ν"
    )
    figure.savefig(out / "bunny.png", dpi=110)
    runs["optimised"].animate(out / "bunny.gif", **stiffness)
    runs["optimised"].write(out / "bunny.pvd")
    checkpoint.unlink()


def _axes(figure: Figure, place: int, title: str) -> Any:
    axes: Any = figure.add_subplot(2, 3, place, projection="3d", title=title)
    axes.view_init(vertical_axis="y", azim=-25, elev=15)
    return axes


if __name__ == "__main__":
    main(Path())
