"""Implicit time steps: each frame minimises an energy that reads the two frames before it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ...errors import GradientWarning, SolveError, warn
from ...graph.graph import Floats
from ...kernels.cuda.runtime import namespace
from ..assembly.connectivity import Tables
from .directions import Stats, Stuck
from .inexact import Relaxed
from .line_search import Line
from .potential import Balance, Objective
from .solver import Newton

NOW, PREVIOUS, BEFORE = range(3)  # The first three arrays of the energy.


@dataclass
class RunStats(Stats):
    """The work of all frames together."""

    unconverged: list[int] = field(default_factory=list)  # The frames that are.
    most_iterations: int = 0  # In one frame.
    growth: float = 0.0  # Of the adjoint, beside that of bodies in free flight.


@dataclass(frozen=True)
class Schedule:
    """What stays the same from one run to another with other numbers."""

    balance: Balance
    frames: int
    timed: frozenset[int]  # The arrays that hold the values of every frame, in a row.
    max_iterations: int
    projected: bool  # Whether derivatives solve with the projected Hessian.


class _Frame(Newton):
    """One frame, under its whole load. `failure` says why it did not converge, if it did not."""

    failure = ""

    def __init__(self, directions: Relaxed, goal: Floats, guess: Floats, limit: int) -> None:
        self._guess, self._limit = guess, limit
        super().__init__(directions, goal)

    def _reach(self, goal: Floats) -> None:
        try:
            self.x = self._converge(self._start(goal), goal, self._limit)
        except Stuck as stuck:
            self.x, self.failure = self._latest, str(stuck)
            if (self.x != goal)[self.balance.held].any():
                raise SolveError(
                    f"what is held could not be moved to its place: {stuck}. Check that it crushes "
                    "nothing against an obstacle, and enters none itself; or take shorter steps."
                ) from None

    def _start(self, goal: Floats) -> Floats:
        """Part of the way to the guess, if that is lower."""
        x = self.x
        line = Line(self.objective, x, np.where(self.balance.pinned, 0.0, self._guess - x))
        return line.at(line.bound) if line.change(line.bound) < 0 else x


class Trajectory:
    """Runs the frames, and keeps the positions and the found elements of each.

    Args:
        arrays: Those of the energy, with the two frames that precede the first.
        goals: For each frame, the values of the held entries.
    """

    def __init__(
        self, schedule: Schedule, arrays: Sequence[Floats], goals: Floats, stats: RunStats
    ) -> None:
        self.schedule, self.balance, self.stats = schedule, schedule.balance.working(), stats
        self._arrays, frames, xp = arrays, schedule.frames, namespace(goals)
        self.x = xp.empty((frames + 2, len(arrays[NOW])))  # Frame k is row k + 1.
        self.x[0], self.x[1] = arrays[BEFORE], arrays[PREVIOUS]
        self.reactions = xp.empty((frames, len(goals) // frames))
        self._found: list[list[Tables]] = []
        self._run(goals.reshape(self.reactions.shape))

    def part(self, array: int, values: Floats, frame: int) -> Floats:
        """What a frame reads of an array's values, as a view."""
        if array not in self.schedule.timed:
            return values
        return values.reshape(self.schedule.frames, -1)[frame - 1]

    def _at(self, frame: int, x: Floats) -> list[Floats]:
        others = (self.part(i, a, frame) for i, a in enumerate(self._arrays) if i > BEFORE)
        return [x, self.x[frame], self.x[frame - 1], *others]

    def directions(self) -> Relaxed:
        """The linear algebra for one pass over the frames."""
        arrays = self._at(1, self.x[1])
        (inertia,) = self.balance.residual.pushed([BEFORE])([*arrays, np.ones_like(arrays[NOW])])
        return Relaxed(Objective(self.balance), self.stats, inertia)

    def _guess(self, frame: int) -> Floats:
        """With the last acceleration, which is exact in free flight and at rest."""
        x1, x2 = self.x[frame], self.x[frame - 1]
        return 2 * x1 - x2 if frame == 1 else 3 * (x1 - x2) + self.x[frame - 2]

    def _run(self, goals: Floats) -> None:
        balance, stats, held = self.balance, self.stats, self.balance.held
        directions, failure = self.directions(), ""
        objective = directions.objective
        objective.scale = balance.extent(self.x[1])
        for frame, values in enumerate(goals, 1):
            previous, counted = self.x[frame], stats.iterations
            goal = previous.copy()
            goal[held] = values
            objective.pose(self._at(frame, previous))
            if frame == 1:
                objective.check()
            try:
                solved = _Frame(directions, goal, self._guess(frame), self.schedule.max_iterations)
            except SolveError as error:
                raise SolveError(f"In frame {frame}, {error}") from None
            self.x[frame + 1] = solved.x
            arrays = objective.arrays(solved.x)
            self._found.append([s.finder.tables(s.given(arrays)) for s in balance.sources])
            if len(values):
                self.reactions[frame - 1] = objective.gradient(solved.x)[held]
            stats.most_iterations = max(stats.most_iterations, stats.iterations - counted)
            if solved.failure:
                stats.unconverged.append(frame)
                failure = failure or solved.failure
        if stats.unconverged:
            first, *others = stats.unconverged
            more = f", nor did {len(others)} later frames (see stats.unconverged)" * bool(others)
            warn(
                f"Frame {first} did not converge{more}: {failure}. The motion and its derivatives "
                "are not exact from there on. Take shorter time steps, or raise max_iterations.",
                GradientWarning,
            )

    def restore(self, frame: int) -> list[Floats]:
        """The arrays at the end of a frame. Its elements then need not be found again."""
        arrays = self._at(frame, self.x[frame + 1])
        for source, tables in zip(self.balance.sources, self._found[frame - 1], strict=True):
            source.finder.restore(source.given(arrays), tables)
        return arrays

    def solver(
        self, directions: Relaxed, frame: int, arrays: Sequence[Floats]
    ) -> Callable[[Floats, bool], Floats]:
        """Solves with a restored frame's Hessian, or its transpose, for the free entries."""
        directions.objective.pose(arrays)
        pinned = self.balance.pinned
        inverse = None if pinned.all() else directions.solver(arrays[NOW], self.schedule.projected)

        def solve(b: Floats, transposed: bool) -> Floats:
            b = np.where(pinned, 0.0, b)
            if inverse is None or not b.any() or not np.isfinite(b).all():
                return b
            if (x := inverse(b, transposed)) is None:
                raise SolveError(
                    f"The Hessian of frame {frame} is singular, so the motion has no derivative "
                    "there. Take shorter time steps, which give inertia more weight."
                )
            return x

        return solve
