"""The convergence test of Newton's method. It has no units, and no absolute tolerance.

Each connected component must pass on its own, in one of two ways. Either the error that is left is
small relative to the distance travelled, or the residual is shown to be rounding error.
"""

import numpy as np

from ...graph.graph import Floats
from ..assembly.vectors import Mask
from .directions import NewtonStep
from .dirichlet import Stiffness
from .potential import Potential

TOLERANCE = 1e-11  # The error that is left, relative to the distance travelled.
_ROUNDING = 4 * float(np.finfo(float).eps)
_STEADY = 1e-2  # A change of stiffness, over one step, that leaves Newton's model good.
_FORCES = 1e-6  # The residual that is left, relative to the forces of contact.
_PRESTRESS = 1e-2  # The stiffness of a stress that is left, relative to inertia.
_DEGENERATE = 10  # Steps of linear convergence, which show a minimum that has no curvature.
STALL = 3  # Steps that do not halve the residual.


class ConvergenceTest:
    """The history of steps, residuals and stiffnesses in one solve. Arrays are by component."""

    def __init__(self, potential: Potential) -> None:
        self.potential, self.balance = potential, potential.balance
        self._components = components = self.balance.components
        self.relative = 1.0  # The last step over the distance travelled, in the worst component.
        self.small = False  # Whether rounding may be all that the last step saw.
        self.settled = False  # Whether the last step, if taken, ends within the tolerance.
        count = components.count
        self._extent = np.full(count, potential.extent)
        if not potential.extent:
            self._extent = components.extent(self.balance.positions(potential.start))
        self._relative = np.ones(count)
        self._size = self._residual = self._least = np.full(count, np.inf)
        self._stalled = self._gaining = np.zeros(count, int)
        self._asked = self._small_steps = 0
        self._was_quiet: Mask = np.zeros(count, bool)
        self._diagonal = np.full_like(potential.start, np.nan)

    @property
    def rtol(self) -> float:
        """The forcing term: the relative tolerance for an iterative solve of the next step."""
        return min(max(self.relative, 1e-6), 1e-2)

    @property
    def near(self) -> bool:
        """Whether the Hessian has changed little, and the next step is unlikely to be the last."""
        return 1e-4 < self.relative < 0.2

    def negligible(self, x: Floats, b: Floats, stiffness: Stiffness) -> Floats:
        """For each entry, a residual that is negligible next to `b`, or is rounding error."""
        components, x = self._components, self.balance.magnitudes(x)
        noise = components.spread(_ROUNDING * components.largest(x)) * self._diagonal_of(stiffness)
        return np.maximum(noise, components.spread(1e-8 * components.largest(b)))

    def converged(self, x: Floats, b: Floats, stiffness: Stiffness, step: NewtonStep) -> bool:
        """Record an iteration, with the residual −b, and say whether every component passes."""
        components, diagonal = self._components, self._diagonal_of(stiffness)
        size, residual = components.largest(step.newton), components.largest(b)
        sizes = self.balance.magnitudes(x)
        steady, digit = self._is_steady(diagonal), _ROUNDING * components.largest(sizes)
        gains = (size < self._size) & (residual < self._residual / 2)
        self._gaining = (self._gaining + 1) * gains
        self._stalled = (self._stalled + 1) * (residual >= self._least / 2)
        slowed, last_digits = size > self._size / 2, size <= 250 * digit
        self._size, self._residual = size, residual
        self._least = np.minimum(self._least, residual)

        # Near a barrier, a step that is tiny next to the distance travelled may span the gap.
        done = self._is_short(x, step) & (steady | (self._gaining >= _DEGENERATE) | (size == 0))
        self.small = bool(((self._relative <= 1e-6) | last_digits).all())
        self._small_steps = (self._small_steps + 1) * self.small
        self.settled = bool(done.all())
        # A component is quiet if its residual is no more than the rounding of x would cause.
        quiet = ~done & components.all(np.abs(b) <= components.spread(digit) * diagonal)
        if quiet.any():
            magnitudes = stiffness.sparsity.pattern.matrix(np.abs(stiffness.matrix.data))
            quiet &= components.all(np.abs(b) <= _ROUNDING * (magnitudes @ sizes))
        # A slender body goes far under forces that small, so its steps must have ended too.
        done |= quiet & (last_digits | (self._was_quiet & slowed & steady) | (not step.definite))
        self._was_quiet = quiet
        if done.all() or not (done | (steady & (self._stalled >= STALL))).all():
            return bool(done.all())
        if self.balance.detections and not self.small:
            return False  # The rounding of positions has been allowed for, and no other is hidden.
        condition = self.potential.condition
        if condition and (size > max(_ROUNDING * condition, 1e-9) * self._extent)[~done].any():
            return False  # Rounding cannot move it so far against its inertia. It is still turning.
        if condition and self._small_steps > 2 * STALL:
            return True  # A stiff body that has turned keeps more rounding than x shows.
        return not (~done & self._resolves(x, b, stiffness, step.newton)).any()

    def has_settled_contact(self, end: Floats, stiffness: Stiffness) -> bool:
        """Whether the residual is negligible next to the forces of contact, or is rounding.

        Between stiff bodies those forces may still be wrong when the positions are right, and the
        next frame's friction reads them.
        """
        self._asked += 1
        force = float(np.abs(self.balance.contact(self.potential.arrays(end))[0]).max())
        if force == 0 or self._asked > 2 * STALL:
            return True
        left = self.balance.on_free(np.abs(self.potential.gradient(end)))
        noise = _ROUNDING * self.balance.magnitudes(end).max() * self._diagonal_of(stiffness)
        return bool((left <= noise + _FORCES * force).all())

    def _diagonal_of(self, stiffness: Stiffness) -> Floats:
        diagonal = np.abs(stiffness.diagonal())
        if (multipliers := self.balance.multipliers) is not None:  # Theirs is zero.
            diagonal[multipliers] = diagonal.mean()
        return self.balance.on_free(diagonal)

    def _is_steady(self, diagonal: Floats) -> Mask:
        """Whether the last step left the stiffness of every entry almost as it was."""
        components, before, self._diagonal = self._components, self._diagonal, diagonal
        floor = components.spread(1e-12 * components.largest(diagonal))
        return components.all(np.abs(diagonal - before) <= _STEADY * diagonal + floor)

    def _is_short(self, x: Floats, step: NewtonStep) -> Mask:
        """Whether the error after this step is within the tolerance, if Newton's model holds."""
        components, before, end = self._components, self._relative, x + step.newton
        travelled = components.largest(end - self.potential.start)
        if not (extent := self._extent).all():
            extent = np.maximum(extent, components.extent(end))
        length = np.where(extent > 0, np.minimum(travelled, extent), travelled)
        length = np.maximum(length, self.potential.scale)
        self._relative = relative = np.where(self._size > 0, self._size / length, 0.0)
        self.relative = float(relative.max())
        error = relative * np.maximum(np.fmin(relative / before, 1) ** 2, 0.1 * step.error)
        # The stress that a step removes resists rotation, and hides what inertia still asks of it.
        short = (relative <= 1e-6) & (self._size * self.potential.condition <= _PRESTRESS * extent)
        return short & (error <= TOLERANCE) & (step.downhill is None)

    def _resolves(self, x: Floats, b: Floats, stiffness: Stiffness, step: Floats) -> Mask:
        """Whether the forces follow the Hessian over some small fraction of the step.

        If they do not, the residual is the size of their rounding. This finds the rounding that
        x does not show: that of the positions that a displacement is added to, for one.
        """
        components, expected = self._components, stiffness.matrix @ step
        resolved: Mask = np.zeros(components.count, bool)
        for t in (-16.0) ** -np.arange(1, 9):
            change = self.balance.on_free(self.potential.gradient(x + t * step) + b)
            resolved |= components.largest(change / t - expected) < components.largest(expected) / 4
        return resolved
