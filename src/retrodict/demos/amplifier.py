"""Three components of a transistor amplifier, a circuit with a singular mass matrix.

The circuit is that of Mazzia and Magherini's Test Set for IVP Solvers (2008): M v′ = f(t, v) for
eight node voltages, where M has rank five. The data are synthetic: its output, with 20 mV of noise.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import retrodict as rd

TRUE = {"C3": 3e-6, "R4": 9000.0, "R7": 9000.0}
GUESS = {"C3": 1e-6, "R4": 5000.0, "R7": 15000.0}
CAPACITORS = [(0, 1), (2, None), (3, 4), (5, None), (6, 7)]  # Their nodes. None is the ground.
R, SUPPLY = 9000.0, 6.0


def currents(t: float, v: np.ndarray, R4: float, R7: float) -> list:
    """What flows into each node's capacitors."""
    first, second = (1e-6 * np.expm1(u / 0.026) for u in (v[1] - v[2], v[4] - v[5]))
    return [
        (0.1 * np.sin(200 * np.pi * t) - v[0]) / 1000,
        (SUPPLY - 2 * v[1]) / R - 0.01 * first,
        first - v[2] / R,
        (SUPPLY - v[3]) / R4 - 0.99 * first,
        (SUPPLY - 2 * v[4]) / R - 0.01 * second,
        second - v[5] / R7,
        (SUPPLY - v[6]) / R - 0.99 * second,
        -v[7] / R,
    ]


def model(t: np.ndarray, C3: float, R4: float, R7: float) -> np.ndarray:
    M = np.zeros((8, 8))
    for C, (i, j) in zip((1e-6, 2e-6, C3, 4e-6, 5e-6), CAPACITORS, strict=True):
        M[i, i] = C
        if j is not None:
            M[j, j], M[i, j], M[j, i] = C, -C, -C
    v0 = [0, 3, 3, 6, 3, 3, 6, 0]
    return rd.solve_ivp(currents, (0, 0.05), v0, args=(R4, R7), mass=M, t_eval=t).y[7]


def main(out: Path) -> None:
    t = np.linspace(0, 0.05, 201)
    measured = model(t, **TRUE) + np.random.default_rng(0).normal(0, 0.02, len(t))
    start = {name: rd.Param(value, log=True) for name, value in GUESS.items()}
    result = rd.fit(model, {"t": t, "output": measured}, start=start)
    print(result.summary())
    print("True values:", ", ".join(f"{name} = {value:g}" for name, value in TRUE.items()))
    result.save(out / "amplifier.json")

    figure = Figure(figsize=(9, 4), layout="constrained")
    axes, fine = figure.subplots(), np.linspace(0, 0.05, 2001)
    axes.plot(1e3 * fine, model(fine, **GUESS), "--", color="C3", linewidth=1, label="first guess")
    axes.plot(1e3 * fine, result.predict(t=fine), color="C0", label="fit")
    axes.plot(1e3 * t, measured, "k.", markersize=3, label="samples")
    axes.set(xlabel="time (ms)", ylabel="output (V)", title="A two-stage amplifier, overdriven")
    figure.legend(frameon=False, loc="outside right center")
    figure.savefig(out / "amplifier.png", dpi=130)


if __name__ == "__main__":
    main(Path())
