"""A trust region for each group's own parameters.

With one region for all, a single group may spend the radius of a thousand. It leaps onto a plateau
or into another minimum, and the others' gains hide its loss. So each group is judged by itself.
"""

import numpy as np

from ...graph.graph import Floats, Indices
from .linearisation import Linearisation

_LEAST = 0.02  # Of a group's residuals: the least radius, from which it can still recover.


class Regions:
    """For each group, the most that ‖D p‖ may be over its own parameters.

    Attributes:
        binding: Which of them shortened the last step.
        setbacks: How often each group has been fitted alone without converging.
    """

    def __init__(self, first: "Linearisation") -> None:
        self._layout = first.J.layout
        self.radii = np.sqrt(self._by_group(first.r**2)) + 1e-300
        self.binding = np.zeros(len(self.radii), bool)
        self.setbacks = np.zeros(len(self.radii), int)

    @property
    def given_up(self) -> Indices:
        """The groups whose values run off without end, and must not hold up the others."""
        return np.flatnonzero(self.setbacks >= 8)

    def _by_group(self, terms: Floats) -> np.ndarray:
        return np.bincount(self._layout.owners[: len(terms)], terms, len(self._layout.local))

    def reach(self, r: Floats) -> Floats:
        """For each unknown, the least that a move by its own size counts for in ‖D p‖."""
        reach = np.full(self._layout.size, np.sqrt(r.dot(r)))
        reach[self._layout.local] = np.sqrt(self._by_group(r * r))[:, None]
        return reach

    def judge(self, at: "Linearisation", new: "Linearisation", p: Floats, D: Floats) -> Indices:
        """Set the radii by how well the step p was foreseen. Returns the unknowns it harmed."""
        after = new.r
        if at.sigma is not None and new.sigma is not None:  # Compare at the same σ.
            after = after[: len(at.sigma)] * new.sigma / at.sigma
        before, change = at.r[: len(after)], (at.J @ p)[: len(after)]
        foreseen, actual = (self._by_group(before**2 - r**2) for r in (before + change, after))
        noise = at.noise / len(actual)
        size = np.maximum(np.abs(foreseen), self._by_group(change**2))
        ratio = 1 - (foreseen - actual - noise) / (size + 1e-300)
        length = np.linalg.norm((D * p)[self._layout.local], axis=1)
        used = np.where(self.binding, self.radii, length)
        grown = np.maximum(np.where(ratio > 0.95, 4, 2) * used, self.radii / 2)
        shrunk = np.where(ratio > 0, 0.5, 0.25) * np.clip(length, self.radii / 100, self.radii)
        # What goes wrong in most groups is the shared step's doing, and the whole radius shrinks.
        usual = min(np.sort(ratio)[len(ratio) // 2], 1) if len(self._layout.shared) else 1
        poor = (ratio < 0.25) & (1 - ratio > 3 * (1 - usual))
        radii = np.select([poor, ratio > 0.75], [shrunk, grown], self.radii)
        self.radii = np.maximum(radii, _LEAST * np.sqrt(self._by_group(before**2))) + 1e-150
        harmed = poor & (ratio < 0) & (actual < -noise) & (length > 0)
        return self._layout.local[harmed].ravel()

    def failed(self, p: Floats, D: Floats, size: Floats) -> None:
        """After a step to where the model fails, rein in the groups that went furthest."""
        local = self._layout.local
        far = np.abs(p / size)[local].max(axis=1)
        blamed, length = far > 0.25 * far.max(), np.linalg.norm((D * p)[local], axis=1)
        self.radii[blamed] = 0.25 * length[blamed]
