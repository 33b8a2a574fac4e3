"""Young's modulus and Poisson's ratio from a full-field measurement of a plate with a hole.

A strip is pulled with a known force, and digital image correlation gives the displacement at each
point of a grid. The fit also finds how far the camera has drifted. What it leaves over should be
noise alone: a pattern in the residual field shows a fault of the model, as it does here for
elements of order 1.

The readings are simulated, with noise, on a much finer mesh of triangles, from E = 70 GPa and
ν = 0.33. For a real test, give `rd.fit` the path of a table with the columns x, y, u and v.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import retrodict as rd

LENGTH, WIDTH, THICKNESS, RADIUS = 60.0, 20.0, 2.0, 4.0  # In mm, so that E is in MPa.
FORCE, NOISE, PITCH = 4000.0, 2e-4, 0.5
MODULUS, RATIO = rd.Param(1e5, log=True), rd.Param(0.25, lower=0, upper=0.49)


def quarter(cells: int, cell_type: str) -> rd.Mesh:
    """A box, bent round the hole. Its x runs outward, and its y round a quarter turn."""
    box = rd.Mesh.box(1, (cells, 2 * cells), cell_type)
    out, turn = box.points.T
    edge = (
        np.column_stack([np.minimum(2 - 2 * turn, 1) * LENGTH, np.minimum(2 * turn, 1) * WIDTH]) / 2
    )
    angle = np.pi / 2 * turn**1.5
    hole = RADIUS * np.column_stack([np.cos(angle), np.sin(angle)])
    points = hole + (out * (0.3 + 0.7 * out))[:, None] * (edge - hole)
    end = np.flatnonzero(np.isclose(points[:, 0], LENGTH / 2))
    return rd.Mesh(points, box.cells, groups=box.groups | {"end": end}, cell_type=cell_type)


MESH = quarter(8, "quad9")


def model_on(mesh: rd.Mesh, order: int) -> Callable[..., dict]:
    def model(
        x: np.ndarray,
        y: np.ndarray,
        E: float = MODULUS,
        nu: float = RATIO,
        drift_x: float = 0.0,
        drift_y: float = 0.0,
    ) -> dict:
        plate = rd.Solid(
            mesh,
            E,
            nu,
            0,
            "linear",
            order=order,
            plane="stress",
            thickness=THICKNESS,
            fixed={"ymin": "y", "ymax": "x"},  # The two lines of symmetry.
            traction={"end": (FORCE / (WIDTH * THICKNESS), 0)},
        )
        u, v = rd.equilibrium(plate).at(np.abs(np.column_stack([x, y]))).T
        return {"u": np.sign(x) * u + drift_x, "v": np.sign(y) * v + drift_y}

    return model


def readings() -> dict:
    grid = np.meshgrid(np.arange(-19.75, 20, PITCH), np.arange(-9.75, 10, PITCH))
    x, y = (each[np.hypot(*grid) > RADIUS + PITCH] for each in grid)
    exact = model_on(quarter(32, "triangle6"), 2)(x, y, 7e4, 0.33, 3e-3, -1e-3)
    random = np.random.default_rng(0)
    return {"x": x, "y": y} | {name: random.normal(exact[name], NOISE) for name in exact}


def draw(path: Path, data: dict, fitted: dict[str, dict[str, Any]]) -> None:
    """A row for the measured field, and one for each model's residuals."""
    rows = {"measured": data} | {
        f"residual of {title}": {name: data[name] - fields[name] for name in fields}
        for title, fields in fitted.items()
    }
    (xs, i), (ys, j) = (np.unique(data[axis], return_inverse=True) for axis in "xy")
    figure = Figure((10, 2.4 * len(rows)), layout="constrained")
    for panels, (title, fields) in zip(figure.subplots(len(rows), 2), rows.items(), strict=True):
        for axes, name in zip(panels, "uv", strict=True):
            image = np.full((len(ys), len(xs)), np.nan)
            image[j, i] = 1e3 * fields[name]
            most = np.nanmax(np.abs(image)) if fields is data else 4e3 * NOISE
            drawn = axes.pcolormesh(xs, ys, image, cmap="RdBu_r", vmin=-most, vmax=most)
            axes.set(
                aspect=1,
                title=f"{name}, {title}",
                xlabel="x (mm)",
                ylabel="y (mm)",
                facecolor="0.6",
            )
            figure.colorbar(drawn, label="µm")
    figure.savefig(path, dpi=120)


def main(out: Path) -> None:
    data, fitted = readings(), {}
    for order in (2, 1):
        model = model_on(MESH, order)
        result = rd.fit(model, data, sigma=NOISE)
        print(f"Elements of order {order}\n{result.summary()}\n")
        fitted[f"order {order}"] = model(data["x"], data["y"], **result.params)
    draw(out / "plate.png", data, fitted)


if __name__ == "__main__":
    main(Path())
