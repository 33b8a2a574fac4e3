"""Line searches on the energy. No test in them has units."""

import numpy as np

from ..graph.graph import Floats
from .objective import Objective

_ARMIJO = 1e-4
_MAX_TRIALS = 40


class Line:
    """The energy along x + t·step."""

    def __init__(self, objective: Objective, x: Floats, step: Floats) -> None:
        self.objective, self.x, self.step = objective, x, step
        self.start = objective.energy(x)

    def at(self, t: float) -> Floats:
        return self.x + t * self.step

    def change(self, t: float) -> float:
        """From t = 0. It is infinite where the energy is not defined."""
        change = self.objective.energy(self.at(t)) - self.start
        change += self.objective.work(self.x, t * self.step)
        return change if np.isfinite(change) else np.inf

    def slope(self, t: float) -> float:
        return self.objective.gradient(self.at(t)) @ self.step

    def backtrack(self, slope: float) -> float:
        """A fraction of the step that lowers the energy enough, or 0. `slope` is that at t = 0."""
        t = self.objective.step_bound(self.x, self.step)
        for _ in range(_MAX_TRIALS):
            change = self.change(t)
            if change <= _ARMIJO * t * slope or (change < np.inf and self._falls(t, slope)):
                return t
            vertex = -slope * t / (2 * (change - slope * t))  # Of the parabola that fits.
            t *= min(max(vertex, 0.25), 0.5)
        return 0.0

    def _falls(self, t: float, slope: float) -> bool:
        """Whether slopes show a parabola that falls: near a minimum, rounding hides it in values."""
        mean = (slope + self.slope(t)) / 2
        return mean <= 0.1 * slope and abs(self.slope(t / 2) - mean) <= 0.05 * abs(slope)

    def descend(self) -> float:
        """Along negative curvature, where no length is natural: the best power of 2, or 0."""
        best, lowest = 0.0, 0.0
        t = bound = self.objective.step_bound(self.x, self.step)
        while t > 1e-6 * bound:
            change = self.change(t)
            if change < lowest and self.slope(t / 2) < 0:
                best, lowest = t, change
            elif best:
                break
            t /= 2
        return best
