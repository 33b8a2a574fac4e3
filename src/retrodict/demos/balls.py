"""Gravity and two restitutions, from the paths of 3, 7 and 15 balls that collide in a box.

The laws are those of Matei, Zhenirovskyy and Wong (arXiv 2605.05395): a wall multiplies a ball's
normal velocity by −e_w, and a collision multiplies both balls' whole velocities by −e_b. The data
are synthetic: the positions at the true values, without noise. Fifteen balls have 165 guards.
"""

from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import retrodict as rd

SIDE, CONTACT = 10.0, 0.05  # The box's side, and the squared distance at which two balls touch.
TRUE = {"g": 9.81, "e_w": 0.5, "e_b": 0.6}
GUESS = {"g": 10.2, "e_w": 0.47, "e_b": 0.56}
DURATIONS = {3: 1.8, 7: 1.8, 15: 1.4}  # By the number of balls.


def start(count: int) -> np.ndarray:
    """(x, y, vx, vy) of each ball in turn: a ragged grid that spreads as it falls."""
    columns = int(np.ceil(np.sqrt(count)))
    row, column = np.divmod(np.arange(count), columns)
    k = np.arange(1, count + 1)
    x = SIDE * (column + 0.5) / columns + 0.05 * np.sin(k)
    y = SIDE / 2 * (1 + (row + 0.5) / (row[-1] + 1)) + 0.2 * np.cos(k)
    vx = 1.5 * (2 * column / (columns - 1) - 1)
    return np.column_stack([x, y, vx, 0.5 * np.sin(2 * k)]).ravel()


def fly(t: float, y: np.ndarray, g: float, e_w: float, e_b: float) -> np.ndarray:
    rate = np.zeros_like(y)
    rate[0::4], rate[1::4], rate[3::4] = y[2::4], y[3::4], -g
    return rate


def wall(i: int, place: float) -> rd.Event:
    """The coordinate y[i] reaches `place` from inside the box."""

    def bounce(t: float, y: np.ndarray, g: float, e_w: float, e_b: float) -> np.ndarray:
        y[i], y[i + 2] = place, -e_w * y[i + 2]
        return y

    return rd.Event(lambda t, y, *p: y[i] - place, bounce, direction=1 if place else -1)


def collision(i: int, j: int) -> rd.Event:
    """The balls whose states begin at y[i] and y[j] touch."""

    def gap(t: float, y: np.ndarray, *p: float) -> float:
        return (y[i] - y[j]) ** 2 + (y[i + 1] - y[j + 1]) ** 2 - CONTACT

    def rebound(t: float, y: np.ndarray, g: float, e_w: float, e_b: float) -> np.ndarray:
        y[[i + 2, i + 3, j + 2, j + 3]] *= -e_b
        return y

    return rd.Event(gap, rebound, direction=-1)


def simulate(count: int, t: np.ndarray, p: Any, **options: Any) -> np.ndarray:
    """The rows x0, y0, x1, y1, … at the times t, for p = (g, e_w, e_b)."""
    balls = range(0, 4 * count, 4)
    events = [wall(i + axis, place) for i in balls for axis in (1, 0) for place in (0, SIDE)]
    events += [collision(i, j) for i, j in combinations(balls, 2)]
    sol = rd.solve_ivp(fly, (0, t.max()), start(count), t_eval=t, events=events, args=p, **options)
    return sol.y[np.arange(4 * count) % 4 < 2]


def sample_times(count: int) -> np.ndarray:
    return np.arange(1, 501) * DURATIONS[count] / 500


def recover(count: int) -> rd.FitResult:
    columns = [f"{axis}{ball}" for ball in range(count) for axis in "xy"]

    def model(t: np.ndarray, g: float, e_w: float, e_b: float) -> dict:
        return dict(zip(columns, simulate(count, t, (g, e_w, e_b)), strict=True))

    t = sample_times(count)
    return rd.fit(model, {"t": t, **model(t, **TRUE)}, start=GUESS)


def main(out: Path) -> None:
    print("Fitted to synthetic, noiseless positions.")
    print(f"True: {TRUE}\nFirst guess: {GUESS}")
    figure = Figure(figsize=(13, 8), layout="constrained")
    for count, (box, heights) in zip(DURATIONS, figure.subplots(2, 3).T, strict=True):
        result = recover(count)
        print(f"{count:2} balls:", ", ".join(f"{k} = {v:.8f}" for k, v in result.params.items()))
        result.save(out / f"balls_{count}.json")

        t, lines = sample_times(count), []
        for p, style, every in ((GUESS, "C3--", 1), (result.params, "C0-", 1), (TRUE, "k.", 10)):
            paths = simulate(count, t[::every], [p[name] for name in TRUE]).T
            box.plot(paths[:, 0::2], paths[:, 1::2], style, linewidth=1, markersize=2)
            lines.append(heights.plot(t[::every], paths[:, 1::2], style, lw=1, markersize=2)[0])
        box.set(title=f"{count} balls", xlabel="x", ylabel="y", xlim=(0, SIDE), ylim=(0, SIDE))
        heights.set(title="The bounces", xlabel="time", ylabel="y", xlim=(1, t[-1]), ylim=(0, 4))
    labels = ["first guess", "fit", "every tenth sample"]
    figure.legend(lines, labels, loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(out / "balls.png", dpi=130)


if __name__ == "__main__":
    main(Path())
