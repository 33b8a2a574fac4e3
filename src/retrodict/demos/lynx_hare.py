"""Predator and prey in the fur trade's records: a bad start, many starts, and two kinds of noise.

lynx_hare.csv holds the Hudson's Bay Company's pelts, in thousands, from Howard (2009) by way of
B. Carpenter's Stan case study.

This file is also a model for the command: retrodict fit lynx_hare.py lynx_hare.csv --starts 20
"""

from pathlib import Path

import numpy as np

import retrodict as rd

DATA = Path(__file__).with_suffix(".csv")


def model(
    year: np.ndarray,
    alpha: float = 1.0,
    beta: float = 0.05,
    gamma: float = 1.0,
    delta: float = 0.05,
    hare0: float = 30.0,
    lynx0: float = 4.0,
) -> dict:
    def rates(t: float, y: np.ndarray) -> list:
        hare, lynx = y
        return [(alpha - beta * lynx) * hare, (delta * hare - gamma) * lynx]

    hare, lynx = rd.solve_ivp(rates, (1900, year.max()), [hare0, lynx0], t_eval=year).y
    return {"hare": hare, "lynx": lynx}


def main(out: Path) -> None:
    # This start is out of phase with the cycles, so the fit begins again on the first years.
    single = rd.fit(model, DATA, start={"alpha": 2, "beta": 0.1, "delta": 0.03, "lynx0": 20})
    print(f"From one bad start, the SSE is {single.sse:.7g}.", *single.warnings, sep="\n")

    normal = rd.fit(model, DATA, starts=20)
    print(f"\nFrom twenty starts:\n{normal}")
    normal.plot(out / "lynx_hare.png")
    normal.report(out / "lynx_hare.html", "Lynx and hare")

    # Counts of animals tend to err by a factor, not by an amount.
    lognormal = rd.fit(model, DATA, noise="lognormal", starts=20)
    print(f"\nWith log-normal noise:\n{lognormal}")
    better = "normal" if normal.aic < lognormal.aic else "log-normal"
    print(f"\nAIC prefers {better} noise, by {abs(normal.aic - lognormal.aic):.1f}.")


if __name__ == "__main__":
    main(Path())
