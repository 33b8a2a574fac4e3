"""The launch velocity of a circular orbit, by gradient descent and by Nelder-Mead.

A satellite of mass 1 starts 10 from a body of mass 100, with G = 1. At the first guess it escapes.
The loss is its mean squared departure from that distance, and the gradient passes through 20,000
Euler steps. The exact answer is (0, √10.1); Euler's error moves the optimum a little.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import retrodict as rd

HEAVY, LIGHT, RADIUS = 100.0, 1.0, 10.0
TIMES = np.linspace(0.1, 20, 200)


def gravity(t: float, state: np.ndarray) -> np.ndarray:
    x1, x2, v1, v2 = state.reshape(4, 2)
    pull = (x2 - x1) / np.sum((x2 - x1) ** 2) ** 1.5
    return np.concatenate([v1, v2, LIGHT * pull, -HEAVY * pull])


def trajectory(velocity: np.ndarray) -> np.ndarray:
    """The satellite's position relative to the heavy body, at each of TIMES."""
    start = [0, 0, RADIUS, 0, 0, 0, velocity[0], velocity[1]]
    y = rd.solve_ivp(gravity, (0, 20), start, method="Euler", dt=0.001, t_eval=TIMES).y
    return y[2:4] - y[0:2]


@rd.jit
def loss(velocity: np.ndarray) -> float:
    x, y = trajectory(velocity)
    return np.mean((np.sqrt(x**2 + y**2) - RADIUS) ** 2)


def main(out: Path) -> None:
    guess = np.array([1.0, 5.0])
    value, gradient = rd.value_and_grad(loss)(guess)
    print(f"At v = {guess} the satellite escapes: loss {value:.6f}, gradient {gradient}")
    results = {
        "gradient descent": rd.minimize(loss, guess, method="GD", learning_rate=1e-3, steps=2000),
        "Nelder-Mead": rd.minimize(loss, guess, method="Nelder-Mead"),
    }

    figure = Figure(figsize=(13, 4.2), layout="constrained")
    escape, orbit, losses = figure.subplots(1, 3)
    escape.plot(*trajectory(guess), color="C3")
    for (name, result), style in zip(results.items(), ("-", "--"), strict=True):
        print(f"By {name}: v = {result.x}, loss {result.fun:.6e}, after {result.nit} steps")
        orbit.plot(*trajectory(result.x), style, label=name)
        losses.loglog(np.arange(result.nit + 1) + 1, result.history, style, label=name)
    for axes, title in ((escape, "The first guess escapes"), (orbit, "The orbits found")):
        axes.plot(0, 0, "ko", RADIUS, 0, "k.")
        axes.set(title=title, xlabel="x", ylabel="y")
        axes.axis("equal")
    losses.set(title="Convergence", xlabel="step", ylabel="loss")
    losses.legend(frameon=False)
    figure.savefig(out / "orbit.png", dpi=130)


if __name__ == "__main__":
    main(Path())
