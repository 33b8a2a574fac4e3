"""Five reaction rates, with standard errors, from the heating of α-pinene.

pinene.csv holds the percentages of five species over time, in minutes. The table is that of Box,
Hunter, MacGregor and Erjavec (1973), as kept in the COPS test set.

This file is also a model for the command: retrodict fit pinene.py pinene.csv --out out
"""

from pathlib import Path

import numpy as np

import retrodict as rd

SPECIES = ("pinene", "dipentene", "alloocimene", "pyronene", "dimer")
RATE = rd.Param(1e-4, lower=0)


def rates(t: float, y: np.ndarray, k1: float, k2: float, k3: float, k4: float, k5: float) -> list:
    pinene, _, alloocimene, _, dimer = y
    return [
        -(k1 + k2) * pinene,
        k1 * pinene,
        k2 * pinene - (k3 + k4) * alloocimene + k5 * dimer,
        k3 * alloocimene,
        k4 * alloocimene - k5 * dimer,
    ]


def model(
    t: np.ndarray,
    k1: float = RATE,
    k2: float = RATE,
    k3: float = RATE,
    k4: float = RATE,
    k5: float = RATE,
) -> dict:
    sol = rd.solve_ivp(rates, (0, t.max()), [100, 0, 0, 0, 0], args=(k1, k2, k3, k4, k5), t_eval=t)
    return dict(zip(SPECIES, sol.y, strict=True))


def main(out: Path) -> None:
    result = rd.fit(model, Path(__file__).with_name("pinene.csv"))
    print(result.summary())
    result.save(out / "pinene.json")
    result.plot(out / "pinene.png")


if __name__ == "__main__":
    main(Path())
