"""An ODE whose loss and gradient are raced, and an independent reference for them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.integrate import solve_ivp

_STEP = 1e-30  # Of complex-step derivatives.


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
    heyoka_rates: Callable | None  # The same on lists of heyoka expressions.
    diffsl: str  # The whole model in diffsol's language.
    stiff: bool = False
    atol_ratios: tuple[float, ...] = (1.0,)  # The values of atol / rtol that each contender tries.


def reference(problem: Problem) -> np.ndarray:
    """The loss, then its gradient, by complex steps through SciPy's DOP853 at tolerance 1e-13."""
    if problem.stiff:
        return _stiff_reference(problem)

    def loss(p: np.ndarray) -> complex:
        span, y0 = (0, problem.times[-1]), problem.y0.astype(complex)
        solution = solve_ivp(
            problem.rates, span, y0, "DOP853", problem.times, args=(p,), rtol=1e-13, atol=1e-13
        )
        return np.sum((solution.y - 1) ** 2)

    losses = np.array([loss(problem.p + 1j * _STEP * axis) for axis in np.eye(len(problem.p))])
    return np.append(losses[0].real, losses.imag / _STEP)


def _stiff_reference(problem: Problem) -> np.ndarray:
    """The same from SciPy's LSODA, on y and the equations of its derivatives by log p."""
    n, p = len(problem.y0), problem.p

    def rates(t: float, state: np.ndarray) -> np.ndarray:
        y, *slopes = state.reshape(-1, n)
        steps = zip(1j * _STEP * np.array(slopes), 1j * _STEP * np.diag(p), strict=True)
        moved = np.array([problem.rates(t, y + dy, p + dp) for dy, dp in steps])
        return np.append(moved[0].real, moved.imag / _STEP)

    span, start = (0, problem.times[-1]), np.append(problem.y0, np.zeros(n * len(p)))
    solution = solve_ivp(rates, span, start, "LSODA", problem.times, rtol=1e-13, atol=1e-18)
    y, *slopes = solution.y.reshape(len(p) + 1, -1)
    return np.append(np.sum((y - 1) ** 2), 2 * (slopes @ (y - 1)) / p)


def relative_error(exact: np.ndarray, result: tuple[float, np.ndarray]) -> float:
    """The largest relative error of the loss or of any one component of the gradient."""
    return float(np.max(np.abs(np.append(*result) / exact - 1)))
