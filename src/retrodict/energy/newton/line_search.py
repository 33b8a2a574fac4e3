"""Backtracking line search on the energy, with Armijo's condition. No test in it has units.

It starts from the longest step that collision detection allows. With Lagrange multipliers, the
merit function is the Lagrangian, with the multipliers that the full step predicts.
"""

import numpy as np

from ...graph.graph import Floats
from .potential import Potential

_ARMIJO = 1e-4
_MAX_TRIALS = 40


class LineSearch:
    """The energy along x + t·step, for t up to `bound`. A `slope` is that at t = 0."""

    def __init__(self, potential: Potential, x: Floats, step: Floats) -> None:
        self.potential, self.x, self.step = potential, x, step
        self.bound = potential.step_bound(x, step)
        self._origin = self._predicted(x)
        self._start = potential.energy(self._origin)
        self._changes: dict[float, float] = {}
        self._latest = 0.0, x

    def at(self, t: float) -> Floats:
        """The point at t. It is the same array each time, so that caches recognise it."""
        if self._latest[0] != t:
            self._latest = t, self.x + t * self.step
        return self._latest[1]

    def _predicted(self, x: Floats) -> Floats:
        """A point, with the multipliers of the full step."""
        multipliers = self.potential.balance.multipliers
        return x if multipliers is None else np.where(multipliers, self.x + self.step, x)

    def initial_slope(self, b: Floats) -> float:
        """From the residual −b at x."""
        return -float(b @ self.step) if self._origin is self.x else self._slope(0.0)

    def change(self, t: float) -> float:
        """The change of energy from t = 0, which is infinite where the energy is undefined."""
        if t not in self._changes:
            self._changes[t] = self._change_to(self.at(t))
        return self._changes[t]

    def _change_to(self, x: Floats) -> float:
        x = self._predicted(x)
        change = self.potential.energy(x) - self._start + self.potential.work(self._origin, x)
        return change if np.isfinite(change) else np.inf

    def is_bettered_by(self, x: Floats, slope: float) -> bool:
        """Whether another point is as low as the full step should have been."""
        return self._change_to(x) <= _ARMIJO * slope

    def _slope(self, t: float) -> float:
        slopes = self.potential.gradient(self._predicted(self.at(t)))
        if (multipliers := self.potential.balance.multipliers) is not None:
            slopes[multipliers] = 0
        return float(slopes @ self.step)

    def accepts(self, t: float, slope: float) -> bool:
        """Armijo's condition of sufficient decrease.

        Near a minimum, rounding hides the change of energy. So slopes pass too, if they are those
        of a parabola that falls.
        """
        if (change := self.change(t)) <= _ARMIJO * t * slope or change == np.inf:
            return change < np.inf
        mean = (slope + self._slope(t)) / 2
        return mean <= 0.1 * slope and abs(self._slope(t / 2) - mean) <= 0.05 * abs(slope)

    def backtrack(self, slope: float) -> float:
        """A fraction of the step that lowers the energy enough, or 0."""
        t = self.bound
        if slope >= 0 and self._origin is not self.x:  # Meeting constraints may take it uphill.
            lengths = t / 2.0 ** np.arange(_MAX_TRIALS)
            return next((t for t in lengths if self.change(t) < np.inf), 0.0)
        for _ in range(_MAX_TRIALS if slope < 0 else 0):
            if self.accepts(t, slope):
                return t
            vertex = -slope * t / (2 * (self.change(t) - slope * t))  # Of the parabola that fits.
            t *= min(max(0.25, vertex), 0.5)
        return 0.0

    def descend(self) -> float:
        """Along negative curvature, where no length is natural: the best power of 2, or 0."""
        best, lowest, t = 0.0, 0.0, self.bound
        while t > 1e-6 * self.bound:
            if self.change(t) < lowest and self._slope(t / 2) < 0:
                best, lowest = t, self.change(t)
            elif best:
                break
            t /= 2
        return best
