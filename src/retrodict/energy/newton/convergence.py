"""When Newton's method has converged. No test has units, and each part passes on its own."""

import numpy as np

from ...graph.graph import Floats
from .directions import Step
from .potential import Mask, Objective, Stiffness

TOLERANCE = 1e-11  # The error that is left, beside the distance travelled.
_ROUNDING = 4 * float(np.finfo(float).eps)
_STEADY = 1e-2  # A change of stiffness, over one step, that leaves Newton's model good.
_FORCES = 1e-6
_DEGENERATE = 10  # Steps of steady gain, which show a minimum that has no curvature.
STALL = 3  # Steps without gain.


class Progress:
    """What steps, imbalances and stiffnesses say about convergence. Arrays are by part."""

    def __init__(self, objective: Objective) -> None:
        self.objective, self.balance = objective, objective.balance
        self._parts = parts = self.balance.parts
        self.relative = 1.0  # The last step, beside the distance travelled, in the worst part.
        self.small = False  # Whether rounding may be all that the last step saw.
        self.settled = False  # Whether the last step, if taken, ends within the tolerance.
        scale = objective.scale
        self._extent = np.full(parts.count, scale) if scale else parts.extent(objective.start)
        self._relative = np.ones(parts.count)
        self._size = self._imbalance = self._least = np.full(parts.count, np.inf)
        self._stalled = self._gaining = np.zeros(parts.count, int)
        self._asked = 0
        self._was_quiet: Mask = np.zeros(parts.count, bool)
        self._diagonal = np.full_like(objective.start, np.nan)

    @property
    def rtol(self) -> float:
        """For an iterative solve of the next step."""
        return min(max(self.relative, 1e-6), 1e-2)

    @property
    def near(self) -> bool:
        """Whether the Hessian has changed little, and the next step is unlikely to be the last."""
        return 1e-4 < self.relative < 0.2

    def negligible(self, x: Floats, b: Floats, stiffness: Stiffness) -> Floats:
        """For each entry, an imbalance that is nothing beside this one, or is rounding."""
        parts = self._parts
        noise = parts.spread(_ROUNDING * parts.largest(x)) * self._diagonal_of(stiffness)
        return np.maximum(noise, parts.spread(1e-8 * parts.largest(b)))

    def converged(self, x: Floats, b: Floats, stiffness: Stiffness, step: Step) -> bool:
        """Records an iteration. Whether every part is within the tolerance, or at rounding."""
        parts, diagonal = self._parts, self._diagonal_of(stiffness)
        size, imbalance = parts.largest(step.newton), parts.largest(b)
        steady, digit = self._is_steady(diagonal), _ROUNDING * parts.largest(x)
        gains = (size < self._size) & (imbalance < self._imbalance / 2)
        self._gaining = (self._gaining + 1) * gains
        self._stalled = (self._stalled + 1) * (imbalance >= self._least / 2)
        slowed, last_digits = size > self._size / 2, size <= 250 * digit
        self._size, self._imbalance = size, imbalance
        self._least = np.minimum(self._least, imbalance)

        # Near a barrier, a step that is nothing beside the journey may be as long as the gap.
        done = self._is_short(x, step) & (steady | (self._gaining >= _DEGENERATE) | (size == 0))
        self.small = bool(((self._relative <= 1e-6) | last_digits).all())
        self.settled = bool(done.all())
        quiet = ~done & parts.all(np.abs(b) <= parts.spread(digit) * diagonal)
        if quiet.any():
            magnitudes = stiffness.sparsity.pattern.matrix(np.abs(stiffness.matrix.data))
            quiet &= parts.all(np.abs(b) <= _ROUNDING * (magnitudes @ np.abs(x)))
        # A slender body goes far under forces that small, so its steps must have ended too.
        done |= quiet & (last_digits | (self._was_quiet & slowed & steady) | (not step.definite))
        self._was_quiet = quiet
        if done.all() or not (done | (steady & (self._stalled >= STALL))).all():
            return bool(done.all())
        if (self.balance.sources or self.objective.scale) and not self.small:
            return False  # These unknowns are positions, which hide no rounding.
        return not (~done & self._resolves(x, b, stiffness, step.newton)).any()

    def has_settled_contact(self, end: Floats, stiffness: Stiffness) -> bool:
        """Whether the imbalance is nothing beside the forces of contact, or is rounding.

        Between stiff bodies those forces may still be wrong when the positions are right, and the
        next frame's friction reads them.
        """
        self._asked += 1
        force = float(np.abs(self.balance.contact(self.objective.arrays(end))[0]).max())
        if force == 0 or self._asked > 2 * STALL:
            return True
        left = np.where(self.balance.pinned, 0.0, np.abs(self.objective.gradient(end)))
        noise = _ROUNDING * np.abs(end).max() * self._diagonal_of(stiffness)
        return bool((left <= noise + _FORCES * force).all())

    def _diagonal_of(self, stiffness: Stiffness) -> Floats:
        diagonal = stiffness.matrix.data.reshape(-1)[stiffness.sparsity.diagonal]
        return np.where(self.balance.pinned, 0.0, np.abs(diagonal))

    def _is_steady(self, diagonal: Floats) -> Mask:
        """Whether the last step left the stiffness of every entry almost as it was."""
        parts, before, self._diagonal = self._parts, self._diagonal, diagonal
        floor = parts.spread(1e-12 * parts.largest(diagonal))
        return parts.all(np.abs(diagonal - before) <= _STEADY * diagonal + floor)

    def _is_short(self, x: Floats, step: Step) -> Mask:
        """Whether the error after this step is within the tolerance, if Newton's model holds."""
        parts, before, end = self._parts, self._relative, x + step.newton
        travelled = parts.largest(end - self.objective.start)
        extent = self._extent if self._extent.all() else np.maximum(self._extent, parts.extent(end))
        length = np.where(extent > 0, np.minimum(travelled, extent), travelled)
        length = np.maximum(length, self.objective.scale)
        self._relative = relative = np.where(self._size > 0, self._size / length, 0.0)
        self.relative = float(relative.max())
        error = relative * np.maximum(np.fmin(relative / before, 1) ** 2, 0.1 * step.error)
        return (relative <= 1e-6) & (error <= TOLERANCE) & (step.downhill is None)

    def _resolves(self, x: Floats, b: Floats, stiffness: Stiffness, step: Floats) -> Mask:
        """Whether the forces follow the Hessian over some small fraction of the step.

        If they do not, the imbalance is the size of their rounding. This finds the rounding that
        x does not show: that of the positions that a displacement is added to, for one.
        """
        parts, expected = self._parts, stiffness.matrix @ step
        resolved: Mask = np.zeros(parts.count, bool)
        for t in (-16.0) ** -np.arange(1, 9):
            change = np.where(self.balance.pinned, 0.0, self.objective.gradient(x + t * step) + b)
            resolved |= parts.largest(change / t - expected) < parts.largest(expected) / 4
        return resolved
