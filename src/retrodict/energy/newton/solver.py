"""Newton's method with a line search on the energy, and with adaptive load stepping.

A full step that bends a slender body also stretches it, and so raises the energy, though the next
step undoes the stretch. Such a step is therefore taken on trust, and taken back unless the energy
soon falls below where it was: the watchdog technique (Nocedal & Wright 2006, §15.6).
"""

from typing import NamedTuple

import numpy as np

from ...errors import SolveError
from ...graph.graph import Floats
from ...kernels.cuda.runtime import fetch
from ...linalg.system import KrylovSystem
from ...runtime.parallel import serial_blas
from .convergence import STALL, TOLERANCE, ConvergenceTest
from .directions import Directions, NewtonStep, NoConvergence
from .dirichlet import Stiffness
from .line_search import LineSearch

_MAX_ITERATIONS = 200  # For one load.
_BUDGET = 500  # Iterations on loads that failed.
_MAX_BLIND = 12  # Steps for one load that no line search checks.
# Steps on an indefinite Hessian, before a smaller load is tried. With multipliers no energy has to
# fall, so a long detour may end on a spurious branch.
_DETOURS = 1
_MIN_INCREMENT = 2.0**-8
_ESCAPE = 1e6  # A body that has gone this many times its size, and curves down, has no minimum.
_WAIT = 2  # Steps for the free entries, after a collision has stopped the fixed ones.
_UNDEFINED = "the prescribed values make the energy infinite or undefined"


class _Trusted(NamedTuple):
    """The watchdog's record of a full step that did not lower the energy enough."""

    line: LineSearch
    slope: float
    iteration: int


class DampedNewton:
    """One solve. Afterwards it has `x` and `stable`, and solves with the Hessian there."""

    patience = 3  # Steps, in which a rise of the energy must be made good.

    def __init__(self, directions: Directions, goal: Floats) -> None:
        """Fixed entries go from the start to their values in `goal`."""
        self._directions, potential = directions, directions.potential
        self.potential, self.balance, self.stats = potential, potential.balance, directions.stats
        self.x, self.stable = potential.start, True
        self._system: KrylovSystem | None = None
        self._trusted: _Trusted | None = None
        self._trusting, self._blind, self._detours = False, 0, _MAX_ITERATIONS
        if self.balance.constrained.all():
            self.x = np.where(self.balance.fixed, goal, self.x)
            if not np.isfinite(potential.energy(self.x)):
                raise SolveError(f"{_UNDEFINED}. Check that they invert or collapse no element.")
            return
        with serial_blas(), np.errstate(all="ignore"):
            self._step_loads(goal)

    def solve(self, b: Floats, transposed: bool) -> Floats:
        """Solve with the exact Hessian at `x`, for the free entries, on the last factorisation."""
        b = self.balance.on_free(b)
        if not b.any():
            return b
        if self._system is None:
            exact = self.potential.stiffness(self.potential.hessian(self.x))
            inverse = self._directions.inverse if self.stable else None
            self._system = self._directions.system(exact, inverse, TOLERANCE)
        if (x := self._system.solve(b, transposed)) is None:
            raise SolveError(
                "the Hessian is singular at this equilibrium, so it has no derivative: some part "
                "can move at no cost. Hold more rows fixed, or add a term that resists the motion."
            )
        return x

    def _step_loads(self, goal: Floats) -> None:
        """Load stepping. The increment halves after a failure, and doubles after a success."""
        start, reached, increment, wasted = self.potential.start, 0.0, 1.0, 0
        while reached < 1:
            self.potential.load = load = min(reached + increment, 1.0)
            self._trusted, self._trusting = None, not self.balance.detections
            # Where small increments fail too, the path of equilibria ends, and only descent helps.
            self._blind, before = _MAX_BLIND * (load - reached > 1 / 64), self.stats.iterations
            wary = self._blind and self.balance.multipliers is not None
            self._detours = _DETOURS if wary and not self.balance.detections else _MAX_ITERATIONS
            prescribed = goal if load == 1 else start + load * (goal - start)
            try:
                self.x = self._converge(self.x, prescribed)
            except NoConvergence as cause:
                wasted += self.stats.iterations - before
                increment = (load - reached) / 2
                if increment < _MIN_INCREMENT or wasted > _BUDGET:
                    raise SolveError(
                        f"no equilibrium was found beyond {reached:.1%} of the load: {cause}. "
                        "Check that enough is held to stop rigid motion (the Hessian is singular "
                        "otherwise), that the energy has a minimum, and the size of the loads."
                    ) from None
            else:
                self.stats.load_steps += 1
                reached, increment = load, 2 * increment

    def _converge(self, x: Floats, goal: Floats, limit: int = _MAX_ITERATIONS) -> Floats:
        """Newton's iteration under one load, from x to an equilibrium."""
        potential, test = self.potential, ConvergenceTest(self.potential)
        negligible, motionless, blocked = None, 0, 0
        for _ in range(limit):
            self._latest = x
            gap = np.where(self.balance.fixed & (not blocked), goal - x, 0.0)
            b, stiffness = self._linearised(x, gap)
            step = self._directions.step(x, stiffness, b, test.rtol, test.near, self._blind > 0)
            potential.foresee(x, step.newton + gap)
            if negligible is None:
                negligible = test.negligible(x, b, stiffness)
            if gap.any():
                x, blocked = self._move_fixed(x, step.newton + gap, goal)
                continue
            if blocked:  # Let what a fixed part has run into give way, before that part goes on.
                x, blocked = self._advance(x, step, b, test.small), blocked - 1
                continue
            done = test.converged(x, b, stiffness, step)
            # A body that nothing holds falls so far that its load is lost in rounding.
            done &= step.definite or bool((np.abs(b) <= negligible).all())
            end = x
            if done and (step.definite or test.settled):
                free = potential.step_bound(x, step.newton) == 1
                end = x + step.newton if free else x
                done = free and bool(np.isfinite(potential.energy(end)))
                if done and self.balance.detections:
                    done = test.has_settled_contact(end, stiffness)
            if self._watchdog_fails(x, step, done):
                x, test = self._take_back(), ConvergenceTest(potential)
            elif not done:
                x = self._advance(x, step, b, test.small)
                motionless = (motionless + 1) * bool(np.array_equal(x, end))
                if motionless > STALL:  # Until then, it may yet prove to be rounding.
                    raise NoConvergence("no step lowers the energy")
            else:
                self.stable, downhill = self._directions.stability(x, stiffness, step)
                lower = self._follow(end, downhill) if stiffness.is_symmetric else None
                if lower is None:
                    return end
                x, test = lower, ConvergenceTest(potential)
        self._latest = x
        raise NoConvergence(f"Newton's method did not converge in {limit} iterations")

    def _linearised(self, x: Floats, gap: Floats) -> tuple[Floats, Stiffness]:
        """The equations of a step in which fixed entries move by `gap`."""
        self.stats.iterations += 1
        self.stats.evaluations += 1
        gradient, hessian = self.potential.gradient(x), self.potential.hessian(x, primal_dual=True)
        b = self.balance.on_free(-gradient - (hessian @ gap if gap.any() else 0))
        stiffness = self.potential.stiffness(hessian)
        if np.isfinite(b.sum() + hessian.data.sum()):
            return b, stiffness
        row = fetch(np.isfinite(b + hessian @ np.ones_like(b))).argmin() // self.balance.width
        cause = f"the derivatives of the energy are not finite at row {self.balance.labels[row]}"
        if x is self.potential.start:
            raise SolveError(
                f"{cause}, at the start. A root or a norm has no slope at zero: start elsewhere, "
                "or smooth it, as in np.sqrt(x + 1e-12)."
            )
        raise NoConvergence(cause)

    def _move_fixed(self, x: Floats, step: Floats, goal: Floats) -> tuple[Floats, int]:
        """A tangent predictor: the free entries follow the fixed ones, so that no element inverts.

        If a collision cuts the move short, the second result is how many steps to wait.
        """
        t = self.potential.step_bound(x, step)
        x = x + t * step if t < 1 else np.where(self.balance.fixed, goal, x + step)
        if not np.isfinite(self.potential.energy(x)):
            raise NoConvergence(_UNDEFINED)
        return x, _WAIT * (t < 1)

    def _advance(self, x: Floats, step: NewtonStep, b: Floats, small: bool) -> Floats:
        """The next iterate: by a full step, blind or on trust, or else by the line search."""
        line, start = LineSearch(self.potential, x, step.newton), self.potential.start
        slope, size = line.initial_slope(b), np.ptp(self.balance.positions(start))
        if not step.definite and np.abs(x - start).max() > _ESCAPE * size > 0:
            raise NoConvergence("the energy falls without end")
        if step.blind:
            self._blind -= 1
            if self._blind == 0 or line.change(line.bound) == np.inf:
                raise NoConvergence("Newton's method did not converge under the follower forces")
            return line.at(line.bound)
        self._detours -= not step.definite
        if self._detours < 0:
            raise NoConvergence("the Hessian is not definite")
        may_trust = self._trusting and self._trusted is None and step.definite and line.bound == 1
        if may_trust and not small and line.change(1.0) < np.inf and not line.accepts(1.0, slope):
            self._trusted = _Trusted(line, slope, self.stats.iterations)
            return line.at(1.0)
        t = line.backtrack(slope)
        lower = self._follow(line.at(t), step.downhill)
        return line.at(t) if lower is None else lower

    def _watchdog_fails(self, x: Floats, step: NewtonStep, done: bool) -> bool:
        """Whether a step taken on trust must be taken back. One that has paid off is forgotten."""
        if self._trusted is None:
            return False
        line, slope, iteration = self._trusted
        if step.blind or line.is_bettered_by(x, slope):
            self._trusted = None
            return False
        return done or not step.definite or self.stats.iterations > iteration + self.patience

    def _take_back(self) -> Floats:
        assert self._trusted is not None
        (line, slope, _), self._trusted, self._trusting = self._trusted, None, False
        return line.at(line.backtrack(slope))

    def _follow(self, x: Floats, downhill: Floats | None) -> Floats | None:
        """A lower point along a direction of negative curvature, if there is one."""
        if downhill is None:
            return None
        sign = -1 if self.potential.gradient(x) @ downhill > 0 else 1
        step = sign * self.balance.extent(x) / np.abs(downhill).max() * downhill
        line = LineSearch(self.potential, x, step)
        return line.at(t) if (t := line.descend()) else None
