"""A drug's absorption lag, rates and volume, from noisy samples over repeated oral doses.

Each dose reaches the gut after the same unknown lag, so the fit needs the derivative with respect
to the time of an event. The samples are synthetic: the model at the true values, plus seeded noise.
"""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import retrodict as rd

DOSE_TIMES = np.array([0.0, 12.0, 24.0, 36.0])  # h
DOSES = np.array([200.0, 100.0, 100.0, 100.0])  # mg
SAMPLE_TIMES = (DOSE_TIMES[:, None] + [0.25, 0.5, 0.75, 1, 1.5, 2, 4, 8, 11.5]).ravel()
TRUE = {"lag": 0.4, "ka": 1.5, "ke": 0.1, "volume": 30.0}
GUESS = {"lag": 0.1, "ka": 1.0, "ke": 0.2, "volume": 20.0}
NOISE = 0.1  # mg/L


def swallow(t: float, y: np.ndarray, amount: float) -> np.ndarray:
    y[0] += amount
    return y


def model(t: np.ndarray, lag: float, ka: float, ke: float, volume: float) -> np.ndarray:
    """The concentration in the body."""

    def rates(t: float, y: np.ndarray) -> list:
        gut, body = y
        return [-ka * gut, ka * gut - ke * body]

    doses = rd.Event.at(DOSE_TIMES + lag, swallow, DOSES)
    return rd.solve_ivp(rates, (0, t.max()), [0, 0], t_eval=t, events=doses).y[1] / volume


def main(out: Path) -> None:
    noise = np.random.default_rng(0).normal(0, NOISE, len(SAMPLE_TIMES))
    data = {"t": SAMPLE_TIMES, "concentration": model(SAMPLE_TIMES, **TRUE) + noise}
    result = rd.fit(model, data, start={k: rd.Param(v, lower=0) for k, v in GUESS.items()})
    print(f"The samples are synthetic: noise of {NOISE} mg/L on the model at {TRUE}.\n")
    print(result.summary())
    result.save(out / "dosing.json")

    figure = Figure(figsize=(12, 4.2), layout="constrained")
    whole, first = figure.subplots(1, 2, width_ratios=(3, 1), sharey=True)
    for axes, end, title in ((whole, 48, "Four doses"), (first, 2.2, "The lag of the first")):
        t, shown = np.linspace(0, end, 1000), end > SAMPLE_TIMES
        axes.plot(t, model(t, **GUESS), "--", color="C3", linewidth=1, label="first guess")
        axes.plot(t, model(t, **result.params), color="C0", label="fit")
        axes.plot(*(column[shown] for column in data.values()), "k.", label="synthetic samples")
        axes.set(title=title, xlabel="time (h)")
    whole.set_ylabel("concentration (mg/L)")
    whole.legend(frameon=False, ncols=3, loc="lower right")
    figure.savefig(out / "dosing.png", dpi=130)


if __name__ == "__main__":
    main(Path())
