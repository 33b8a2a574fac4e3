"""Gradient descent and Adam: a set number of steps, each from the gradient alone."""

from collections.abc import Callable

import numpy as np

from .curvature import lower_point
from .objective import CONVERGED, Objective, Point, Verdict, projected_gradient

_HALVINGS = 30  # Of a step that lands where the function fails.
_OFF_THE_BOUND = 1e-3  # Where a logit starts, as a share of the range, if x0 is on a bound.

Bounds = tuple[np.ndarray, np.ndarray]


def gradient_descent(
    objective: Objective, bounds: Bounds, steps: int, rate: float, gtol: float | None
) -> Verdict:
    """x ← x − rate ∇f, clipped to the bounds."""
    x, done = objective.current.x, _flat_within(gtol, bounds)
    verdict = _descend(objective, x, bounds, steps, done, lambda z: z, lambda z, g, _: -rate * g)
    return _unless_on_a_crest(verdict, objective, objective.current, bounds)


def adam(
    objective: Objective, bounds: Bounds, steps: int, rate: float, gtol: float | None
) -> Verdict:
    """Adam (Kingma & Ba 2015, arXiv:1412.6980), with β₁ = 0.9, β₂ = 0.999 and ε = 10⁻⁸.

    Between two finite bounds it steps in z, where x = lower + (upper − lower) / (1 + exp(−z)).
    """
    lower, upper = (bound.copy() for bound in bounds)
    boxed = np.isfinite(lower) & np.isfinite(upper) & (lower < upper)
    low, high = lower[boxed], upper[boxed]
    lower[boxed], upper[boxed] = -np.inf, np.inf

    z = objective.current.x.copy()
    share = (z[boxed] - low) / (high - low)
    share = np.select([share == 0, share == 1], [_OFF_THE_BOUND, 1 - _OFF_THE_BOUND], share)
    z[boxed] = np.log(share / (1 - share))
    m, v = (objective.memory.setdefault(name, np.zeros(len(z))) for name in "mv")

    def natural(z: np.ndarray) -> np.ndarray:
        x = z.copy()
        x[boxed] = np.minimum(low + (high - low) / (1 + np.exp(-z[boxed])), high)
        return x

    def step(z: np.ndarray, gradient: np.ndarray, k: int) -> np.ndarray:
        g = gradient.copy()
        g[boxed] *= (high - low) / (2 * np.cosh(z[boxed] / 2)) ** 2
        m[:] = 0.9 * m + 0.1 * g
        v[:] = 0.999 * v + 0.001 * g * g
        return -rate * m / (1 - 0.9**k) / (np.sqrt(v / (1 - 0.999**k)) + 1e-8)

    done = _flat_within(gtol, bounds)
    verdict = _descend(objective, z, (lower, upper), steps, done, natural, step)
    if verdict is CONVERGED:
        objective.best = objective.current  # The point that meets the tolerance.
    return _unless_on_a_crest(verdict, objective, objective.best, bounds)


def _flat_within(gtol: float | None, bounds: Bounds) -> Callable[[Point], bool] | None:
    if gtol is None:
        return None
    return lambda point: np.abs(projected_gradient(point, bounds)).max() <= gtol


def _unless_on_a_crest(
    verdict: Verdict, objective: Objective, end: Point, bounds: Bounds
) -> Verdict:
    """A descent that has come to rest, or has hardly moved, may be at a maximum or a saddle."""
    start = objective.start
    first, last = (np.abs(projected_gradient(point, bounds)).max() for point in (start, end))
    at_rest = verdict is CONVERGED or last <= 1e-3 * first
    at_rest |= np.allclose(end.x, start.x, rtol=1e-4, atol=1e-4)
    if verdict.status or not at_rest or lower_point(objective, end, start.x, bounds) is None:
        return verdict
    return Verdict(
        2,
        "The function curves downwards from here, as at a maximum or a saddle. Start elsewhere, "
        "or use method='L-BFGS-B'.",
    )


def _descend(
    objective: Objective,
    z: np.ndarray,
    bounds: Bounds,
    steps: int,
    done: Callable[[Point], bool] | None,
    natural: Callable[[np.ndarray], np.ndarray],
    step: Callable[[np.ndarray, np.ndarray, int], np.ndarray],
) -> Verdict:
    z = objective.memory.setdefault("z", z.copy())
    for k in range(len(objective.history), steps + 1):
        if done and done(objective.current):
            break
        move = step(z, objective.current.gradient, k)
        for _ in range(_HALVINGS):
            trial = np.clip(z + move, *bounds)
            if (point := objective.at_trial(natural(trial))) is not None:
                break
            move = move / 2
        else:
            return objective.blocked()
        z[:] = trial
        objective.accept(point)
    first, last = objective.history[0], objective.history[-1]
    if done and done(objective.current):
        return CONVERGED
    if objective.failed_at == steps:
        return objective.blocked()
    if last > first:
        return Verdict(2, f"The value rose from {first:g} to {last:g}. Lower `learning_rate`.")
    if done:
        return Verdict(1, f"Not converged after {steps} steps. Raise `steps` or `learning_rate`.")
    return Verdict(0, f"Took all {steps} steps. `history` shows whether the value has settled.")
