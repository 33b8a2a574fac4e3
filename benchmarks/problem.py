"""An ODE whose loss and gradient are raced, and an independent reference for them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.integrate import solve_ivp


@dataclass(frozen=True)
class Problem:
    """The loss Σ (y − 1)² over all states and `times`, as a function of `p`. Time starts at 0.

    Each library gets the right-hand side in the form that suits it.
    """

    y0: np.ndarray
    p: np.ndarray
    times: np.ndarray
    rates: Callable  # f(t, y, p) in NumPy, as written for SciPy.
    jax_rates: Callable  # The same on JAX arrays.
    heyoka_rates: Callable  # The same on lists of heyoka expressions.
    diffsl: str  # The whole model in diffsol's language.


def reference(problem: Problem) -> np.ndarray:
    """The loss, then its gradient, by complex steps through SciPy's DOP853 at tolerance 1e-13."""
    step = 1e-30

    def loss(p: np.ndarray) -> complex:
        span, y0 = (0, problem.times[-1]), problem.y0.astype(complex)
        solution = solve_ivp(
            problem.rates, span, y0, "DOP853", problem.times, args=(p,), rtol=1e-13, atol=1e-13
        )
        return np.sum((solution.y - 1) ** 2)

    losses = np.array([loss(problem.p + 1j * step * axis) for axis in np.eye(len(problem.p))])
    return np.append(losses[0].real, losses.imag / step)


def relative_error(exact: np.ndarray, result: tuple[float, np.ndarray]) -> float:
    """The largest relative error of the loss or of any one component of the gradient."""
    return float(np.max(np.abs(np.append(*result) / exact - 1)))
