"""The velocity with which a soft block, after it has bounced and slid, ends on a target.

The adjoint carries the miss back through every frame, with its contact and friction. For speed, the
elements and the steps are of first order.
"""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import retrodict as rd

BOX = rd.Mesh.box(size=(0.2, 0.1, 0.1), cells=(4, 2, 2))
MESH = BOX.with_points(BOX.points + np.array([-0.1, 0.25, -0.05]))
FLOOR = rd.Plane(point=(0, 0, 0), normal=(0, 1, 0))
TARGET = np.array([1.0, 0.4])  # On the floor, as (x, z).
GUESS = np.array([0.5, -0.3])  # The level part of the velocity.


def throw(velocity: Any) -> Any:
    block = rd.Solid(MESH, 5e4, 0.3, 500, order=1, velocity=(velocity[0], 1.0, velocity[1]))
    contact = rd.Contact(friction=0.3)
    return rd.simulate(
        block,
        dt=0.02,
        frames=60,
        method="euler",
        gravity=(0, -9.8, 0),
        obstacles=[FLOOR],
        contact=contact,
    )


def miss(velocity: Any) -> float:
    return np.sum((throw(velocity).x[-1].mean(axis=0)[::2] - TARGET) ** 2)


def main(out: Path) -> None:
    tried = [GUESS]
    result = rd.minimize(miss, GUESS, callback=tried.append)
    print(f"The first throw misses by {np.sqrt(result.history[0]):.3f} m.")
    print(
        f"After {result.nit} steps, {result.x.round(4)} m/s misses by {np.sqrt(result.fun):.1e} m."
    )

    figure = Figure(figsize=(12, 4.5), layout="constrained")
    above, side = figure.add_subplot(1, 2, 1), figure.add_subplot(1, 2, 2, projection="3d")
    for step, velocity in enumerate(tried):
        run = throw(velocity)
        x, _, z = run.x.mean(axis=1).T
        last = step == len(tried) - 1
        label = "found" if last else "guess" if step == 0 else None
        above.plot(
            x, z, "o-", markevery=[-1], color="C3" if last else "0.7" if step else "C0", label=label
        )
    above.plot(*TARGET, "k+", markersize=18, label="target")
    above.set(title="Each throw, from above", xlabel="x (m)", ylabel="z (m)", aspect=1)
    above.legend()
    side.view_init(vertical_axis="y", azim=20, elev=20)
    run.plot(frames=[0, 8, 16, 24, 60], axes=side)
    figure.savefig(out / "throw.png", dpi=130)
    run.animate(out / "throw.gif")


if __name__ == "__main__":
    main(Path())
