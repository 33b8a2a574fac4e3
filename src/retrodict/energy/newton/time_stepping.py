"""Implicit time stepping by optimisation: each step minimises an incremental potential.

Its inertia term reads the weights of `multistep.py`, applied to the steps before. Friction takes
its normal forces from a *lagged* displacement, which is that of the step before. For second order,
that solve is only a predictor, and is repeated with its own result as the lagged one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ...errors import GradientWarning, SolveError, warn
from ...graph.graph import Floats
from ...kernels.cuda.runtime import fetch, is_remote, namespace, put
from ..assembly.connectivity import IndexTables
from .directions import NoConvergence, Stats
from .inexact import InexactNewton
from .line_search import LineSearch
from .multistep import REACH, Multistep, Weights
from .potential import Balance, Potential
from .solver import DampedNewton

# The first arrays of the energy, which `StepFields` describes.
NOW, HISTORY, WEIGHT, PREVIOUS, BEFORE, LAGGED = range(6)


@dataclass
class RunStats(Stats):
    """The work of all frames together."""

    unconverged: list[int] = field(default_factory=list)  # The numbers of such frames.
    limited: list[int] = field(default_factory=list)  # Those whose order an impact has lowered.
    most_iterations: int = 0  # In one solve.
    growth: float = 0.0  # Of the adjoint, relative to that of bodies in free flight.


@dataclass(frozen=True)
class Schedule:
    """What stays the same from one run to another with other numbers."""

    balance: Balance
    method: Multistep
    timed: frozenset[int]  # The arrays that hold the values of every step, in a row.
    corrected: bool  # Whether a step with contact is solved twice.
    members: Sequence[slice]  # The rows of each body that the limiter watches.
    max_iterations: int
    projected: bool  # Whether derivatives solve with the projected Hessian.


class RunArrays(NamedTuple):
    """The numbers of a run, beside those of its energy. Each is flat."""

    start: Floats  # The `REACH` rows that end with it.
    goals: Floats  # For each step, the values of the fixed entries.
    inertia: Floats  # For each row, its lumped mass over dt². It only guides the linear solves.
    shares: Floats  # For each row, its weight in its body's centre, for the limiter.


class Solve(NamedTuple):
    """One minimisation in a step: its result, and the dynamic connectivities there."""

    x: Floats
    tables: list[IndexTables]


class _TimeStep(DampedNewton):
    """One step, under its whole load. `failure` says why it did not converge, if it did not."""

    failure, patience = "", 8  # A stiff body needs several steps to undo the stretch of a turn.

    def __init__(self, directions: InexactNewton, goal: Floats, guess: Floats, limit: int) -> None:
        self._guess, self._limit = guess, limit
        super().__init__(directions, goal)

    def _step_loads(self, goal: Floats) -> None:
        self._trusting = True  # Else a stiff body turns by hundreds of tiny steps.
        try:
            self.x = self._converge(self._start(goal), goal, self._limit)
        except NoConvergence as cause:
            self.x, self.failure = self._latest, str(cause)
            if (self.x != goal)[self.balance.fixed].any():
                raise SolveError(
                    f"what is held could not be moved to its place: {cause}. Check that it crushes "
                    "nothing against an obstacle, and enters none itself; or take shorter steps."
                ) from None

    def _start(self, goal: Floats) -> Floats:
        """The guess, or as near to it as collisions allow, if the energy is lower there."""
        x = self.x
        if self._guess is x:
            return x
        line = LineSearch(self.potential, x, self.balance.on_free(self._guess - x))
        return line.at(line.bound) if line.change(line.bound) < 0 else x


class Trajectory:
    """Runs the steps, and keeps the displacements and the dynamic connectivities of each.

    Attributes:
        x: The start's rows, and then one for each step.
        solves: For each step, its predictor if it had one, and then its last solve.
        limits: For each step, the limiter's θ.
    """

    def __init__(
        self, schedule: Schedule, arrays: Sequence[Floats], given: RunArrays, stats: RunStats
    ) -> None:
        self.schedule, self.balance, self.stats = schedule, schedule.balance.working(), stats
        self.method, self.given, self._arrays = schedule.method, given, arrays
        steps, xp = self.method.steps, namespace(given.goals)
        self.x = xp.empty((REACH + steps, len(arrays[NOW])))
        self.x[:REACH] = given.start.reshape(REACH, -1)
        self.reactions = xp.empty((steps, len(given.goals) // steps))
        remote = is_remote(self.x)
        self._schemes = [Weights(*[put(w, remote) for w in each]) for each in self.method.weights]
        self.solves: list[list[Solve]] = []
        self.limits, self._failure = np.ones(steps), ""
        self._run(given.goals.reshape(self.reactions.shape))

    def part(self, array: int, values: Floats, step: int) -> Floats:
        """What a step reads of an array's values, as a view."""
        if array not in self.schedule.timed:
            return values
        return values.reshape(self.method.steps, -1)[step]

    def window(self, step: int) -> Floats:
        """The displacements that a step reads, the latest last."""
        return self.x[step : step + REACH]

    def weights(self, step: int) -> Floats:
        """Those of the acceleration: on a step's window, and then on its own displacement."""
        low, correction, _ = self.scheme(step)
        return low + float(self.limits[step]) * correction

    def scheme(self, step: int) -> Weights:
        """The method's, on the device of the run."""
        return self._schemes[min(step, len(self._schemes) - 1)]

    def centres(self, window: Floats) -> Floats:
        """Of each body, in each row of a window. They are on the host."""
        rows, shares = window.reshape(REACH, -1, self.balance.width), self.given.shares
        return fetch(np.stack([shares[own] @ rows[:, own] for own in self.schedule.members], 1))

    def _at(self, step: int, x: Floats, lagged: Floats | None) -> list[Floats]:
        window, weights = self.window(step), self.weights(step)
        previous, before = window[-1], window[-2]
        others = (self.part(i, a, step) for i, a in enumerate(self._arrays) if i > LAGGED)
        lagged = previous if lagged is None else lagged
        return [x, weights[:-1] @ window, weights[-1:], previous, before, lagged, *others]

    def directions(self) -> InexactNewton:
        """The linear algebra for one pass over the steps."""
        inertia = self.given.inertia.repeat(self.balance.width)
        return InexactNewton(Potential(self.balance), self.stats, inertia)

    def _pose(self, directions: InexactNewton, arrays: Sequence[Floats]) -> None:
        directions.potential.pose(arrays)
        directions.weight = float(arrays[WEIGHT][0])

    def _run(self, goals: Floats) -> None:
        balance, stats, fixed = self.balance, self.stats, self.balance.fixed
        directions = self.directions()
        potential = directions.potential
        potential.extent = balance.extent(self.x[REACH - 1])
        for step, values in enumerate(goals):
            window = self.window(step)
            if self.schedule.members:
                self.limits[step] = self.method.limiter(self.centres(window), step)[0]
                if self.limits[step] < 1 and self.method.frame(step) not in stats.limited[-1:]:
                    stats.limited.append(self.method.frame(step))
            goal = window[-1].copy()
            goal[fixed] = values
            self._pose(directions, self._at(step, window[-1], None))
            # Errors are measured by the motion so far. Gaps have only the digits of positions.
            moved = np.inf if balance.detections else float(np.abs(window[-1]).max())
            potential.scale = min(max(potential.scale, moved), potential.extent)
            if step == 0:
                potential.check()
            guess = self.scheme(step).guess @ window
            solves = [self._solved(directions, step, goal, guess)]
            x = solves[0].x
            arrays = potential.arrays(x)
            if self.schedule.corrected and any(t.at(arrays).count for t in balance.contact.terms):
                self._pose(directions, self._at(step, x, x))
                solves.append(self._solved(directions, step, goal, x))
            self.x[REACH + step] = x = solves[-1].x
            self.solves.append([*solves[:-1], solves[-1]._replace(x=self.x[REACH + step])])
            if len(values):
                self.reactions[step] = potential.gradient(x)[fixed]
        if stats.unconverged:
            first, *others = stats.unconverged
            more = f", nor did {len(others)} later frames (see stats.unconverged)" * bool(others)
            warn(
                f"Frame {first} did not converge{more}: {self._failure}. The motion and its "
                "derivatives are not exact from there on. Take shorter time steps, or raise "
                "max_iterations.",
                GradientWarning,
            )

    def _solved(self, directions: InexactNewton, step: int, goal: Floats, guess: Floats) -> Solve:
        stats, frame, counted = self.stats, self.method.frame(step), self.stats.iterations
        try:
            solved = _TimeStep(directions, goal, guess, self.schedule.max_iterations)
        except SolveError as error:
            raise SolveError(f"In frame {frame}, {error}") from None
        stats.most_iterations = max(stats.most_iterations, stats.iterations - counted)
        if solved.failure and frame not in stats.unconverged[-1:]:
            stats.unconverged.append(frame)
            self._failure = self._failure or solved.failure
        arrays = directions.potential.arrays(solved.x)
        return Solve(solved.x, [d.finder.tables(d.given(arrays)) for d in self.balance.detections])

    def restore(self, step: int, number: int) -> list[Floats]:
        """The arrays at the end of one of a step's solves. Its elements need not be found again."""
        solves = self.solves[step]
        arrays = self._at(step, solves[number].x, solves[number - 1].x if number else None)
        for detection, tables in zip(self.balance.detections, solves[number].tables, strict=True):
            detection.finder.restore(detection.given(arrays), tables)
        return arrays

    def solver(
        self, directions: InexactNewton, step: int, arrays: Sequence[Floats]
    ) -> Callable[[Floats, bool], Floats]:
        """Solves with a restored Hessian, or its transpose, for the free entries."""
        self._pose(directions, arrays)
        free = not self.balance.constrained.all()
        inverse = directions.solver(arrays[NOW], self.schedule.projected) if free else None

        def solve(b: Floats, transposed: bool) -> Floats:
            b = self.balance.on_free(b)
            if inverse is None or not b.any() or not np.isfinite(b).all():
                return b
            if (x := inverse(b, transposed)) is None:
                raise SolveError(
                    f"The Hessian of frame {self.method.frame(step)} is singular, so the motion "
                    "has no derivative there. Take shorter steps, which give inertia more weight."
                )
            return x

        return solve
