"""A stiff lump hidden in a soft block, found from how the block's surface moves.

The block is pushed in four ways. Its surface displacements are simulated, with noise, and then one
Young's modulus for each tetrahedron is fitted to them. The adjoint gives all those derivatives for
one more linear solve per push. Surface data cannot fix every modulus, so a penalty on total
variation chooses the simplest field that fits. The data and the fit both use linear
tetrahedra (`order=1`).
"""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.spatial import KDTree

import retrodict as rd

MESH = rd.Mesh.box(size=(0.1, 0.1, 0.05), cells=(8, 8, 4))
CENTRES = MESH.points[MESH.tets].mean(axis=1)
NEIGHBOURS = KDTree(CENTRES).query_pairs(0.008, output_type="ndarray").T
SURFACE = np.unique(MESH.triangles)
PUSHES = [{"zmax": 1e3}, {"xmin": 1e3, "xmax": 1e3}, {"ymin": 1e3, "ymax": 1e3}, {"xmin": 1e3}]
SOFT, NOISE = 1e4, 5e-6  # Pa and m.

LUMP = np.array([0.06, 0.04, 0.025])
INSIDE = np.linalg.norm(CENTRES - LUMP, axis=1) < 0.02
TRUTH = np.where(INSIDE, 5 * SOFT, SOFT)


def push(young: Any, pressure: dict[str, float]) -> Any:
    return rd.equilibrium(
        rd.Solid(MESH, young, 0.35, 1000, order=1, fixed="zmin", pressure=pressure)
    )


def surfaces(young: Any) -> np.ndarray:
    return np.stack([push(young, pressure).x[SURFACE] for pressure in PUSHES])


@rd.jit
def loss(log_ratio: np.ndarray, measured: np.ndarray) -> float:
    misfit = np.mean(((surfaces(SOFT * np.exp(log_ratio)) - measured) / NOISE) ** 2)
    jumps = log_ratio[NEIGHBOURS[0]] - log_ratio[NEIGHBOURS[1]]
    return misfit + 10 * np.mean(np.sqrt(jumps**2 + 0.05**2))


def recover(steps: int) -> tuple[np.ndarray, np.ndarray]:
    """The moduli that explain noisy measurements, and the loss after each step."""
    measured = np.random.default_rng(0).normal(surfaces(TRUTH), NOISE)
    result = rd.minimize(loss, np.zeros(len(TRUTH)), (measured,), lower=-2, upper=3, steps=steps)
    return SOFT * np.exp(result.x), result.history


def main(out: Path, steps: int = 80) -> None:
    young, history = recover(steps)
    stiff = young > 2 * SOFT
    print(f"Fitted {len(young)} moduli; the loss fell from {history[0]:.0f} to {history[-1]:.2f}.")
    print(f"Median inside the lump {np.median(young[INSIDE]):.0f} Pa (truly {TRUTH.max():.0f}),")
    print(f"and outside it {np.median(young[~INSIDE]):.0f} Pa (truly {SOFT:.0f}).")
    print(f"The stiff region's centre is at {CENTRES[stiff].mean(axis=0).round(4)} (truly {LUMP}).")
    push(young, PUSHES[0]).write(out / "inclusion.vtu")

    figure = Figure(figsize=(13, 4.2), layout="constrained")
    *slices, losses = figure.subplots(1, 3)
    x, y = np.meshgrid(*[np.linspace(0, 0.1, 200)] * 2)
    nearest = KDTree(CENTRES).query(np.stack([x, y, np.full_like(x, LUMP[2])], axis=-1))[1]
    for axes, field, title in zip(slices, (TRUTH, young), ("Hidden", "Recovered"), strict=True):
        image = axes.pcolormesh(x, y, field[nearest] / 1e3, vmin=5, vmax=55)
        axes.set(title=f"{title}, at half height", xlabel="x (m)", ylabel="y (m)", aspect=1)
    figure.colorbar(image, ax=slices, label="E (kPa)")
    losses.semilogy(history)
    losses.set(title="Convergence", xlabel="step", ylabel="loss")
    figure.savefig(out / "inclusion.png", dpi=130)


if __name__ == "__main__":
    main(Path())
