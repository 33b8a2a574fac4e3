"""Young's modulus and Poisson's ratio, with standard errors, from a tensile test.

A short rubber strip is clamped at both ends and pulled, while the force and the width of its waist
are read. The clamps keep the strain from being uniform, so the textbook formulas are off, and the
model is a mesh. The readings here are simulated, with noise, from E = 1.5 MPa and ν = 0.42; for a
real test, give `rd.fit` the path of a table with the columns pull, force and width.
"""

from pathlib import Path
from typing import Any

import numpy as np

import retrodict as rd

MESH = rd.Mesh.box(size=(40, 20, 4), cells=(12, 6, 2))  # In mm, so that E is in MPa and force in N.
GRIP = MESH.groups["xmax"]
WAIST = np.flatnonzero(np.all(np.isclose(MESH.points[:, [0, 2]], (20, 2)), axis=1))[[0, -1]]
NOISE = {"force": 0.3, "width": 0.02}
MODULUS, RATIO = rd.Param(1.0, log=True), rd.Param(0.3, lower=0, upper=0.49)


def stretch(pull: float, E: Any, nu: Any) -> Any:
    moved = np.zeros(MESH.points.shape)
    moved[GRIP, 0] = pull
    strip = rd.Solid(MESH, E, nu, 1e-9, "neo-hookean", fixed=["xmin", "xmax"], displacement=moved)
    return rd.equilibrium(strip)


def model(pull: np.ndarray, E: float = MODULUS, nu: float = RATIO) -> dict:
    states = [stretch(distance, E, nu) for distance in pull]
    return {
        "force": np.array([state.reactions[GRIP, 0].sum() for state in states]),
        "width": np.array([state.x[WAIST[1], 1] - state.x[WAIST[0], 1] for state in states]),
    }


def readings() -> dict:
    pull, random = np.linspace(2, 20, 10), np.random.default_rng(0)
    exact = model(pull, E=1.5, nu=0.42)
    return {"pull": pull} | {name: random.normal(exact[name], NOISE[name]) for name in exact}


def main(out: Path) -> None:
    result = rd.fit(model, readings(), sigma=NOISE)
    print(result.summary())
    result.plot(out / "stretch.png")
    state = stretch(20, **result.params)
    state.plot(out / "stretch_strip.png", label="displacement (mm)")
    state.write(out / "stretch.vtu")


if __name__ == "__main__":
    main(Path())
