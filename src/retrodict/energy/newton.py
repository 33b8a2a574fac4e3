"""Newton's method with a line search, under loads that grow in steps if they must.

The exact Hessian is tried first. If it is not definite, conjugate gradients run on it, with the
projected or shifted Hessian as their preconditioner, until they meet negative curvature. That
direction is then searched too (Nocedal & Wright 2006, §7.1).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..errors import SolveError
from ..graph.graph import Floats
from .factors import Factoriser, Inverse, irregular
from .krylov import MAX_ITERATIONS, Iterated, conjugate_gradients, minimal_residual
from .linear import System
from .objective import Objective, Stiffness
from .search import Line
from .threads import serial_blas

_TOLERANCE = 1e-7  # The last step, beside the distance travelled. Its square is the error left.
_ROUNDING = 4 * float(np.finfo(float).eps)
_MAX_ITERATIONS = 200  # For one load.
_MIN_INCREMENT = 2.0**-8
_SHIFTS = 10.0 ** np.arange(-6, 7, 2)  # Beside the mean diagonal entry.
_DERIVATIVE_TOLERANCE = 1e-11


@dataclass
class Stats:
    """The work of a solve. The last two counts grow when its derivatives are evaluated."""

    solver: str = ""  # "cholesky" or "pcg".
    iterations: int = 0
    load_steps: int = 0
    factorisations: int = 0  # For "pcg", set-ups of multigrid.
    cg_iterations: int = 0
    evaluations: int = 0  # Of Hessians.
    forward_solves: int = 0  # One for each parameter, by the direct method.
    adjoint_solves: int = 0  # One for each output.


class _Step(NamedTuple):
    newton: Floats
    downhill: Floats | None  # A direction of negative curvature.
    definite: bool  # As far as is known, the Hessian is.


class _Stuck(Exception):
    """No equilibrium was reached under this load."""


class Newton:
    """One solve. Afterwards it has `x` and `stable`, and solves with the Hessian there."""

    def __init__(self, objective: Objective, goal: Floats, stats: Stats) -> None:
        """Held entries go from the start to `goal`."""
        self.objective, self.balance, self.stats = objective, objective.balance, stats
        self.x, self.stable = objective.start, True
        self._factoriser: Factoriser | None = None
        self._inverse: Inverse | None = None
        self._system: System | None = None
        self._shift = 0
        if self.balance.pinned.all():
            self.x = np.where(self.balance.held, goal, self.x)
            return
        with serial_blas(), np.errstate(all="ignore"):
            self._step_loads(goal)

    def solve(self, b: Floats, transposed: bool) -> Floats:
        """With the exact Hessian at `x`, on the last factorisation. Pinned entries are zero."""
        b = np.where(self.balance.pinned, 0.0, b)
        if not b.any():
            return b
        if self._system is None:
            stiffness = self.balance.constrained(self.objective.hessian(self.x))
            how = self._inverse, stiffness.is_symmetric, _DERIVATIVE_TOLERANCE
            self._system = System(stiffness.matrix, *how)
        if (x := self._system.solve(b, transposed)) is None:
            raise SolveError(
                "the Hessian is singular at this equilibrium, so it has no derivative: some part "
                "can move at no cost. Hold more rows fixed, or add a term that resists the motion."
            )
        return x

    def _step_loads(self, goal: Floats) -> None:
        start, reached, increment = self.objective.start, 0.0, 1.0
        while reached < 1:
            self.objective.load = load = min(reached + increment, 1.0)
            try:
                self.x = self._converge(
                    self.x, goal if load == 1 else start + load * (goal - start)
                )
            except _Stuck as stuck:
                increment = (load - reached) / 2
                if increment < _MIN_INCREMENT:
                    raise SolveError(
                        f"no equilibrium was found beyond {reached:.1%} of the load: {stuck}. Check "
                        "that enough is held to stop rigid motion (the Hessian is singular "
                        "otherwise), that the energy has a minimum, and the size of the loads."
                    ) from None
            else:
                self.stats.load_steps += 1
                reached, increment = load, 2 * increment

    def _converge(self, x: Floats, goal: Floats) -> Floats:
        objective, balance = self.objective, self.balance
        least, stalled, progress = np.inf, 0, 1.0
        for _ in range(_MAX_ITERATIONS):
            self.stats.iterations += 1
            self.stats.evaluations += 1
            gradient, hessian = objective.gradient(x), objective.hessian(x)
            gap = np.where(balance.held, goal - x, 0.0)
            b = np.where(balance.pinned, 0.0, -gradient - (hessian @ gap if gap.any() else 0))
            stiffness = balance.constrained(hessian)
            self._check_finite(x, b, stiffness)
            step = self._direction(x, stiffness, b, min(max(progress, 1e-5), 1e-2))
            if gap.any():
                x = self._move_held(x, step.newton + gap, goal)
                continue

            size, imbalance = np.abs(step.newton).max(), np.abs(b).max()
            travelled = np.abs(x + step.newton - objective.start).max()
            progress = size / travelled if size else 0.0
            stalled, least = (stalled + 1) * (imbalance > 0.9 * least), min(least, imbalance)
            noise = _ROUNDING * np.abs(x).max() * np.abs(hessian.data.reshape(-1)[balance.diagonal])
            small = size <= max(1e-6 * max(travelled, np.abs(x).max()), 1e-12 * objective.largest)
            settled = progress <= _TOLERANCE and step.downhill is None
            if settled or (np.abs(b) <= noise).all() or (small and stalled >= 3):
                if step.definite or settled:
                    x = x + objective.step_bound(x, step.newton) * step.newton
                if (lower := self._leave_saddle(x, stiffness, step)) is None:
                    return x
                x, least = lower, np.inf
            else:
                x = self._advance(x, step, b, stiffness.is_symmetric, small)
        raise _Stuck(f"Newton's method did not converge in {_MAX_ITERATIONS} iterations")

    def _check_finite(self, x: Floats, b: Floats, stiffness: Stiffness) -> None:
        if np.isfinite(b.sum() + stiffness.matrix.data.sum()):
            return
        row = np.isfinite(b + stiffness.matrix @ np.ones(len(b))).argmin() // self.balance.width
        cause = f"the derivatives of the energy are not finite at row {row}"
        if x is self.objective.start:
            raise SolveError(
                f"{cause}, at the start. A root or a norm has no slope at zero: start elsewhere, "
                "or smooth it, as in np.sqrt(x + 1e-12)."
            )
        raise _Stuck(cause)

    def _direction(self, x: Floats, stiffness: Stiffness, b: Floats, rtol: float) -> _Step:
        """`rtol` is for iterative solves."""
        if (inverse := self._factorise(x, stiffness.symmetric)) is not None:
            assert self._factoriser is not None
            if self._factoriser.exact and stiffness.is_symmetric:
                return _Step(inverse(b), None, True)
            found = self._iterate(stiffness, b, rtol)
            if found.converged:
                return _Step(found.x, None, True)
            if found.iterations == MAX_ITERATIONS and not self._factoriser.exact:
                self._factoriser.exact = True  # Multigrid does not suit this problem.
                return self._direction(x, stiffness, b, rtol)
        self._factorise_modified(x, stiffness, b)
        if not stiffness.is_symmetric and (found := self._iterate(stiffness, b, rtol)).converged:
            return _Step(found.x, None, False)
        found = self._iterate(Stiffness(stiffness.symmetric, stiffness.symmetric), b, rtol, 100)
        if found.x.any() or found.downhill is None:
            return _Step(found.x, found.downhill, False)
        return _Step(found.downhill, found.downhill, False)

    def _iterate(
        self, stiffness: Stiffness, b: Floats, rtol: float, limit: int = MAX_ITERATIONS
    ) -> Iterated:
        assert self._inverse is not None
        if stiffness.is_symmetric:
            found = conjugate_gradients(stiffness.matrix, b, self._inverse, rtol, limit)
        else:
            found = minimal_residual(stiffness.matrix, b, self._inverse, rtol**2)
        self.stats.cg_iterations += found.iterations
        return found

    def _factorise(self, x: Floats, matrix: object) -> Inverse | None:
        self._factoriser = self._factoriser or Factoriser(matrix)
        self._inverse = None  # Frees its memory first.
        self._inverse = self._factoriser(matrix, lambda: self.balance.modes(x))
        self.stats.solver = self._factoriser.name
        self.stats.factorisations += 1
        return self._inverse

    def _factorise_modified(self, x: Floats, stiffness: Stiffness, b: Floats) -> None:
        """Of a definite matrix near the Hessian: projected if terms ask, and shifted if need be."""
        assert self._factoriser is not None
        balance, matrix = self.balance, stiffness.symmetric.copy()
        if balance.jacobian.projects:
            self.stats.evaluations += 1
            matrix = balance.constrained(self.objective.hessian(x, projected=True)).symmetric
            if self._factorise(x, matrix) is not None:
                return
        entries = matrix.data.reshape(-1)
        diagonal = entries[balance.diagonal]
        scale = np.abs(diagonal[~balance.pinned]).mean() or np.abs(b).max() / self._extent(x) or 1.0
        if not self._factoriser.exact:  # Multigrid cannot tell, so make the diagonal dominant.
            diagonal = np.maximum(diagonal, _excess(matrix, diagonal))
        for shift in range(max(self._shift - 1, 0), len(_SHIFTS)):
            entries[balance.diagonal] = diagonal + _SHIFTS[shift] * scale
            if self._factorise(x, matrix) is not None:
                self._shift = shift
                return
        raise _Stuck("no shift makes the Hessian definite")

    def _extent(self, x: Floats) -> float:
        """A length that is natural to the unknown."""
        return np.ptp(x.reshape(-1, self.balance.width), axis=0).max() or np.abs(x).max() or 1.0

    def _move_held(self, x: Floats, step: Floats, goal: Floats) -> Floats:
        """The rest follows the held entries to first order, so that no element between inverts."""
        t = self.objective.step_bound(x, step)
        x = x + t * step if t < 1 else np.where(self.balance.held, goal, x + step)
        if not np.isfinite(self.objective.energy(x)):
            raise _Stuck("the prescribed values make the energy infinite or undefined")
        return x

    def _advance(self, x: Floats, step: _Step, b: Floats, symmetric: bool, small: bool) -> Floats:
        line, slope = Line(self.objective, x, step.newton), -b @ step.newton
        if not symmetric and not step.definite:
            # Follower forces may have an equilibrium that no descent leads to.
            left = np.where(self.balance.pinned, 0, self.objective.gradient(line.at(1)))
            if np.linalg.norm(left) < np.linalg.norm(b) and line.change(1) < np.inf:
                return line.at(self.objective.step_bound(x, step.newton))
            line.step, slope = -np.sign(slope) * step.newton, -abs(slope)
        t = line.backtrack(slope)
        lower = None if step.downhill is None else self._follow(line.at(t), step.downhill)
        if t == 0 and lower is None and not small:
            raise _Stuck("no step lowers the energy")
        return line.at(t) if lower is None else lower

    def _follow(self, x: Floats, downhill: Floats) -> Floats | None:
        """A lower point along a direction of negative curvature, if there is one."""
        sign = -1 if self.objective.gradient(x) @ downhill > 0 else 1
        line = Line(self.objective, x, sign * self._extent(x) / np.abs(downhill).max() * downhill)
        return line.at(t) if (t := line.descend()) else None

    def _leave_saddle(self, x: Floats, stiffness: Stiffness, step: _Step) -> Floats | None:
        """A lower point, if x is a saddle that can be left. Sets `stable`."""
        assert self._factoriser is not None
        self.stable = True
        if step.definite and self._factoriser.exact:
            return None
        # With a share in every mode, conjugate gradients cannot converge past a negative one.
        matrix = stiffness.symmetric
        probe = np.abs(matrix.diagonal()).max() or 1.0
        probe = np.where(self.balance.pinned, 0, probe * irregular(len(x)))
        found = self._iterate(Stiffness(matrix, matrix), probe, 1e-2 / np.sqrt(len(x)))
        self.stable = found.converged
        if found.downhill is None or not stiffness.is_symmetric:
            return None
        curvature = found.downhill @ (matrix @ found.downhill)
        if curvature >= -1e-12 * (found.downhill**2 @ np.abs(matrix.diagonal())):
            return None  # Flat, as for a body that floats.
        return self._follow(x, found.downhill)


def _excess(matrix: object, diagonal: Floats) -> Floats:
    """For each row, the sum of the sizes of its entries off the diagonal."""
    return abs(matrix) @ np.ones(len(diagonal)) - np.abs(diagonal)  # type: ignore[arg-type]
