"""The least effort that swings up a pendulum, posed as a DAE of index 3.

The bob moves in the plane, and its rod is the constraint x² + y² = 1. The motor is too weak to lift
it directly, so it has to pump. `rd.minimize` has the upright rest at the end as a constraint.
"""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import retrodict as rd

END, STRONGEST = 5.0, 4.0  # In seconds, and in m/s² along the circle. Gravity is 9.81.
KNOTS = np.linspace(0, END, 21)


def swing(push: np.ndarray, t: Any) -> np.ndarray:
    def rates(t: float, state: np.ndarray, tension: np.ndarray) -> list:
        (x, y, u, v), a = state, np.interp(t, KNOTS, push)
        return [u, v, -tension[0] * x - a * y, -tension[0] * y + a * x - 9.81]

    def rod(t: float, state: np.ndarray, tension: np.ndarray) -> float:
        return state[0] ** 2 + state[1] ** 2 - 1

    return rd.solve_dae(rates, rod, (0, END), [0, -1, 0, 0], [0], t_eval=t).x


@rd.jit
def miss(push: np.ndarray) -> list:
    """The angle from upright and its rate, at the end."""
    x, y, u, v = swing(push, [END])[:, 0]
    return [np.arctan2(-x, y), x * v - y * u]


def effort(push: np.ndarray) -> float:
    return np.trapezoid(push**2, KNOTS)


def main(out: Path) -> None:
    guess = 0.8 * STRONGEST * np.sin(2.6 * KNOTS)
    at_rest = {"type": "eq", "fun": miss}
    result = rd.minimize(effort, guess, lower=-STRONGEST, upper=STRONGEST, constraints=at_rest)
    t = np.linspace(0, END, 501)
    x, y, _, _ = swing(result.x, t)
    print(f"{result.message} Effort {result.fun:.3f} after {result.nit} steps.")
    print(f"It ends at ({x[-1]:.6f}, {y[-1]:.6f}).")
    print(f"The rod's length is off by at most {np.abs(np.hypot(x, y) - 1).max():.0e}.")

    figure = Figure(figsize=(10, 4.5), layout="constrained")
    panels = figure.subplot_mosaic("ab;ac", width_ratios=[1, 1.3])
    last = t >= END - 2
    for shade, at in zip(np.linspace(0.1, 1, 21), np.flatnonzero(last)[::10], strict=True):
        panels["a"].plot([0, x[at]], [0, y[at]], "o-", color="C0", alpha=shade, markevery=[1])
    panels["a"].set(aspect="equal", xlim=(-1.1, 1.1), ylim=(-1.1, 1.1))
    panels["a"].set_axis_off()
    panels["b"].plot(t, y)
    panels["b"].set(ylabel="height (m)", xticklabels=[])
    panels["c"].plot(KNOTS, guess, "--", color="C3", linewidth=1, label="first guess")
    panels["c"].plot(KNOTS, result.x, color="C0", label="best")
    panels["c"].set(xlabel="time (s)", ylabel="push (m/s²)")
    panels["c"].legend(frameon=False, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
    figure.suptitle("A swing up: its last two seconds, its height and its control")
    figure.savefig(out / "swing_up.png", dpi=130)


if __name__ == "__main__":
    main(Path())
