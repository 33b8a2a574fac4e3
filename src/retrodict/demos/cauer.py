"""Seven components of a Cauer filter, a DAE in which a capacitor is discharged at a threshold.

The circuit, its true values and the first guess are those of Matei, Zhenirovskyy and Wong (arXiv
2605.05395). The data are synthetic: the states at the true values, without noise. The loss jumps
whenever a discharge passes a sample time, so `rd.fit` starts on the earliest samples.
"""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import retrodict as rd

STATES = ("v1", "v3", "v5", "i1", "i2")
TIMES = 0.04 * np.arange(501)
NAMES = ("C1", "C2", "C3", "C4", "C5", "L1", "L2")
TRUE = (1.072, 1 / (1.704992**2 * 1.304), 1.682, 1 / (1.179945**2 * 0.8586), 0.7262, 1.304, 0.8586)
GUESS = np.array([1.10177, 0.251931, 1.53446, 0.759437, 0.773155, 1.416215, 0.877108])


def rates(t: float, x: np.ndarray, z: np.ndarray, p: np.ndarray) -> list:
    """The algebraic variables z are the rates of the three voltages."""
    v1, v3, v5, _, _ = x
    L1, L2 = p[5:]
    return [*z, (v1 - v3) / L1, (v3 - v5) / L2]


def currents(t: float, x: np.ndarray, z: np.ndarray, p: np.ndarray) -> list:
    """Kirchhoff's law at each node. The source and the load have 1 Ω each."""
    (v1, _, v5, i1, i2), (z1, z3, z5) = x, z
    C1, C2, C3, C4, C5 = p[:5]
    source = (1 + np.tanh(50 * (t - 1))) / 2
    return [
        C1 * z1 + C2 * (z1 - z3) + i1 - (source - v1),
        C3 * z3 - C2 * (z1 - z3) + C4 * (z3 - z5) - i1 + i2,
        C5 * z5 - C4 * (z3 - z5) - i2 + v5,
    ]


def discharge(t: float, x: np.ndarray, z: np.ndarray, p: np.ndarray) -> np.ndarray:
    x[1] = 0
    return x


THRESHOLD = rd.Event(lambda t, x, z, p: x[1] - 0.5, discharge, direction=1)


def simulate(t: np.ndarray, p: Any, **options: Any) -> np.ndarray:
    """The states at the times t, a row for each."""
    x0, z0 = np.zeros(5), np.zeros(3)
    return rd.solve_dae(
        rates, currents, (0, t.max()), x0, z0, args=(p,), t_eval=t, events=THRESHOLD, **options
    ).x


def model(t: np.ndarray, p: np.ndarray = GUESS) -> dict:
    return dict(zip(STATES, simulate(t, p), strict=True))


def main(out: Path) -> None:
    measured = simulate(TIMES, TRUE, rtol=1e-12, atol=1e-14)
    data = {"t": TIMES, **dict(zip(STATES, measured, strict=True))}
    result = rd.fit(model, data)
    found = result.params["p"]

    print("Fitted to synthetic, noiseless samples of the five states.")
    print(f"{'':4}{'guess':>12}{'fitted':>12}{'true':>12}")
    for name, *values in zip(NAMES, GUESS, found, TRUE, strict=True):
        print(f"{name:4}" + "".join(f"{value:12.8f}" for value in values))
    print(f"Mean squared error {np.mean(result.residuals**2):.1e}")
    result.save(out / "cauer.json")

    figure = Figure(figsize=(10, 8), layout="constrained")
    panels, fine = figure.subplots(5, sharex=True), np.linspace(0, TIMES[-1], 4000)
    curves = zip(STATES, panels, simulate(fine, GUESS), simulate(fine, found), strict=True)
    for name, axes, guessed, fitted in curves:
        axes.plot(fine, guessed, "--", color="C3", linewidth=1, label="first guess")
        axes.plot(fine, fitted, color="C0", label="fit")
        axes.plot(TIMES[::3], data[name][::3], "k.", markersize=3, label="every third sample")
        axes.set_ylabel(name)
    panels[0].legend(frameon=False, ncols=3, loc="lower right")
    panels[0].set_title("Cauer filter: v3 is discharged each time it reaches 0.5")
    panels[-1].set_xlabel("time")
    figure.savefig(out / "cauer.png", dpi=130)


if __name__ == "__main__":
    main(Path())
