"""The α-pinene fit as a SciPy user would script it: `python scipy_pinene.py pinene.csv`."""

import sys

import numpy as np
import pandas as pd
from scipy.integrate import odeint
from scipy.optimize import least_squares

table = pd.read_csv(sys.argv[1])
times = np.append(0, table.pop("t"))
measured = table.to_numpy()


def rates(y, t, k1, k2, k3, k4, k5):
    pinene, _, alloocimene, _, dimer = y
    return [
        -(k1 + k2) * pinene,
        k1 * pinene,
        k2 * pinene - (k3 + k4) * alloocimene + k5 * dimer,
        k3 * alloocimene,
        k4 * alloocimene - k5 * dimer,
    ]


def residuals(k):
    y = odeint(rates, [100, 0, 0, 0, 0], times, args=tuple(k), rtol=1e-8, atol=1e-10)
    return (y[1:] - measured).ravel()


fit = least_squares(residuals, np.full(5, 1e-4), bounds=(0, np.inf), x_scale=1e-4)
sse = 2 * fit.cost
covariance = sse / (measured.size - 5) * np.linalg.inv(fit.jac.T @ fit.jac)
for i, (value, error) in enumerate(zip(fit.x, np.sqrt(np.diag(covariance)), strict=True), 1):
    print(f"k{i} = {value:.6g} ± {error:.4g}")
print(f"SSE {sse:.7g}")
