"""Young's modulus and Poisson's ratio, with standard errors, from a tensile test.

A short rubber strip is clamped at both ends and pulled, while the force and the width of its waist
are read. The clamps keep the strain from being uniform, so the textbook formulas are off, and the
model is a mesh. The readings here are simulated, with noise, from E = 1.5 MPa and ν = 0.47 on a
finer mesh of other elements, so the fit also tests whether its own mesh is fine enough. For a real
test, give `rd.fit` the path of a table with the columns pull, force and width.
"""

from pathlib import Path
from typing import Any

import numpy as np

import retrodict as rd

TRUE = {"E": 1.5, "nu": 0.47}
NOISE = {"force": 0.3, "width": 0.02}
MODULUS, RATIO = rd.Param(1.0, log=True), rd.Param(0.45, lower=0, upper=0.4999)


def eighth(cells: tuple[int, int, int], cell_type: str) -> rd.Mesh:
    """Of a strip 40 × 20 × 4 mm, so that E is in MPa and force in N. Cells shrink to the clamp."""
    box = rd.Mesh.box(1, cells, cell_type)
    return box.with_points((20, 10, 2) * (1 - (1 - box.points) ** (2.5, 1.5, 1.5)))


MESH = eighth((6, 3, 2), "tetra")


def stretch(pull: float, E: Any, nu: Any, mesh: rd.Mesh = MESH) -> Any:
    held = {"xmin": "x", "ymin": "y", "zmin": "z", "xmax": "xyz"}  # Three mirrors, and the clamp.
    moved = mesh.points * (pull / 40, 0, 0)
    return rd.equilibrium(rd.Solid(mesh, E, nu, 0, "neo-hookean", fixed=held, displacement=moved))


def measured(pull: np.ndarray, E: Any, nu: Any, mesh: rd.Mesh) -> dict:
    states, clamp = [stretch(distance, E, nu, mesh) for distance in pull], mesh.groups["xmax"]
    return {
        "force": np.array([4 * state.reactions[clamp, 0].sum() for state in states]),
        "width": np.array([20 + 2 * state.at((0, 10, 0))[1] for state in states]),
    }


def model(pull: np.ndarray, E: float = MODULUS, nu: float = RATIO) -> dict:
    return measured(pull, E, nu, MESH)


def readings() -> dict:
    pull, random = np.linspace(2, 20, 10), np.random.default_rng(0)
    exact = measured(pull, TRUE["E"], TRUE["nu"], eighth((8, 4, 3), "hexahedron"))
    return {"pull": pull} | {name: random.normal(exact[name], NOISE[name]) for name in exact}


def main(out: Path) -> None:
    result = rd.fit(model, readings(), sigma=NOISE)
    print(result.summary())
    for name, truth in TRUE.items():
        miss = abs(result.params[name] - truth) / result.stderr[name]
        print(f"{name} is {miss:.1f} standard errors from its true value, {truth}.")
    result.plot(out / "stretch.png")
    state = stretch(20, **result.params)
    state.plot(out / "stretch_strip.png", color=state.von_mises, label="von Mises stress (MPa)")
    state.write(out / "stretch.vtu")


if __name__ == "__main__":
    main(Path())
