"""The material that brings a hanging beam's tip to a target, by the direct and adjoint methods.

Both methods give the same gradient from one factorisation. The direct method then takes a solve for
each parameter, and the adjoint one solve in all. Only E/ρ affects the shape, so the search keeps ρ.
The target is where the tip hangs with E = 2 MPa and ν = 0.4.

The elements are linear (`order=1`), as in the reference values. The real beam would sag far more.
"""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import retrodict as rd

MESH = rd.Mesh.box(size=(1.0, 0.2, 0.1), cells=(10, 2, 1))
TIP = 63  # The middle of the free end's top edge.
TARGET = np.array([0.999064695365, 0.125005924552, -0.019165423297])


def hang(E: Any, density: Any, nu: Any) -> Any:
    beam = rd.Solid(MESH, E, nu, density, material="neo-hookean", order=1, fixed="xmin")
    return rd.equilibrium(beam, gravity=(0, 0, -9.81))


def miss(state: Any) -> float:
    return 100 * np.sum((state.x[TIP] - TARGET) ** 2)


def material(p: np.ndarray) -> tuple[float, float, float]:
    """E, ρ and ν, from two numbers of like effect that may take any value."""
    return 1e6 * np.exp(p[0]), 1000.0, 0.5 / (1 + np.exp(-p[1]))


@rd.jit
def loss(p: np.ndarray) -> float:
    return miss(hang(*material(p)))


def compare_methods() -> None:
    states = []

    def watched(theta: np.ndarray) -> float:
        states.append(hang(*theta))
        return miss(states[-1])

    for name, mode in (("direct", "forward"), ("adjoint", "adjoint")):
        gradient = rd.grad(watched, mode=mode)(np.array([1e6, 1000, 0.3]))
        solves = states[-1].stats.forward_solves + states[-1].stats.adjoint_solves
        print(f"{name:>7}: dL/d(E, ρ, ν) = {gradient}, linear solves: {solves}")


def main(out: Path, steps: int = 2000) -> None:
    compare_methods()
    start = np.array([0.0, np.log(1.5)])  # E = 1 MPa and ν = 0.3.
    results = {
        "gradient descent": rd.minimize(loss, start, method="GD", learning_rate=0.3, steps=steps),
        "BFGS": rd.minimize(loss, start, method="BFGS"),
    }

    figure = Figure(figsize=(15, 4.4), layout="constrained")
    for column, (title, p) in enumerate([("Start", start), ("After BFGS", results["BFGS"].x)], 1):
        axes: Any = figure.add_subplot(1, 3, column, projection="3d", title=title)
        state = hang(*material(p))
        state.plot(axes=axes, label="displacement (m)")
        axes.plot(*TARGET, "r*", markersize=12, label="target")
        axes.plot(*state.x[TIP], "k.", label="tip")
        axes.legend(frameon=False)
    state.write(out / "beam.vtu")

    losses = figure.add_subplot(1, 3, 3, title="Convergence", xlabel="step", ylabel="loss")
    for name, result in results.items():
        E, _, nu = material(result.x)
        print(f"By {name}: E = {E:.4e}, ν = {nu:.4f}, loss {result.fun:.1e}, {result.nit} steps")
        losses.loglog(np.arange(result.nit + 1) + 1, result.history, label=name)
    losses.legend(frameon=False)
    figure.savefig(out / "beam.png", dpi=130)


if __name__ == "__main__":
    main(Path())
