"""Implicit time stepping by optimisation: each frame minimises an incremental potential.

That energy reads the two frames before it. With the inertia term of `solids/`, this is the implicit
(backward) Euler method.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from ...errors import GradientWarning, SolveError, warn
from ...graph.graph import Floats
from ...kernels.cuda.runtime import namespace
from ..assembly.connectivity import IndexTables
from .directions import NoConvergence, Stats
from .inexact import InexactNewton
from .line_search import LineSearch
from .potential import Balance, Potential
from .solver import DampedNewton

NOW, PREVIOUS, BEFORE = range(3)  # The first three arrays of the energy.


@dataclass
class RunStats(Stats):
    """The work of all frames together."""

    unconverged: list[int] = field(default_factory=list)  # The numbers of such frames.
    most_iterations: int = 0  # In one frame.
    growth: float = 0.0  # Of the adjoint, relative to that of bodies in free flight.


@dataclass(frozen=True)
class Schedule:
    """What stays the same from one run to another with other numbers."""

    balance: Balance
    frames: int
    timed: frozenset[int]  # The arrays that hold the values of every frame, in a row.
    max_iterations: int
    projected: bool  # Whether derivatives solve with the projected Hessian.


class _TimeStep(DampedNewton):
    """One frame, under its whole load. `failure` says why it did not converge, if it did not."""

    failure = ""

    def __init__(self, directions: InexactNewton, goal: Floats, guess: Floats, limit: int) -> None:
        self._guess, self._limit = guess, limit
        super().__init__(directions, goal)

    def _step_loads(self, goal: Floats) -> None:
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
        line = LineSearch(self.potential, x, self.balance.on_free(self._guess - x))
        return line.at(line.bound) if line.change(line.bound) < 0 else x


class Trajectory:
    """Runs the frames, and keeps the positions and the dynamic connectivities of each.

    Args:
        arrays: Those of the energy, with the two frames that precede the first.
        goals: For each frame, the values of the fixed entries.
    """

    def __init__(
        self, schedule: Schedule, arrays: Sequence[Floats], goals: Floats, stats: RunStats
    ) -> None:
        self.schedule, self.balance, self.stats = schedule, schedule.balance.working(), stats
        self._arrays, frames, xp = arrays, schedule.frames, namespace(goals)
        self.x = xp.empty((frames + 2, len(arrays[NOW])))  # Frame k is row k + 1.
        self.x[0], self.x[1] = arrays[BEFORE], arrays[PREVIOUS]
        self.reactions = xp.empty((frames, len(goals) // frames))
        self._tables: list[list[IndexTables]] = []
        self._run(goals.reshape(self.reactions.shape))

    def part(self, array: int, values: Floats, frame: int) -> Floats:
        """What a frame reads of an array's values, as a view."""
        if array not in self.schedule.timed:
            return values
        return values.reshape(self.schedule.frames, -1)[frame - 1]

    def _at(self, frame: int, x: Floats) -> list[Floats]:
        others = (self.part(i, a, frame) for i, a in enumerate(self._arrays) if i > BEFORE)
        return [x, self.x[frame], self.x[frame - 1], *others]

    def directions(self) -> InexactNewton:
        """The linear algebra for one pass over the frames."""
        arrays = self._at(1, self.x[1])
        # Only inertia reads the frame before last, with the same diagonal as it has in the Hessian.
        (inertia,) = self.balance.residual.pushed([BEFORE])([*arrays, np.ones_like(arrays[NOW])])
        return InexactNewton(Potential(self.balance), self.stats, inertia)

    def _guess(self, frame: int) -> Floats:
        """A predictor with the last acceleration, which is exact in free flight and at rest."""
        x1, x2 = self.x[frame], self.x[frame - 1]
        return 2 * x1 - x2 if frame == 1 else 3 * (x1 - x2) + self.x[frame - 2]

    def _run(self, goals: Floats) -> None:
        balance, stats, fixed = self.balance, self.stats, self.balance.fixed
        directions, limit, failure = self.directions(), self.schedule.max_iterations, ""
        potential = directions.potential
        potential.extent = balance.extent(self.x[1])
        for frame, values in enumerate(goals, 1):
            previous, counted = self.x[frame], stats.iterations
            goal = previous.copy()
            goal[fixed] = values
            potential.pose(self._at(frame, previous))
            # Errors are measured by the motion so far. Gaps in contact have the digits of positions.
            moved = np.inf if balance.detections else float(np.abs(previous).max())
            potential.scale = min(max(potential.scale, moved), potential.extent)
            if frame == 1:
                potential.check()
            try:
                solved = _TimeStep(directions, goal, self._guess(frame), limit)
            except SolveError as error:
                raise SolveError(f"In frame {frame}, {error}") from None
            self.x[frame + 1] = solved.x
            arrays = potential.arrays(solved.x)
            self._tables.append([d.finder.tables(d.given(arrays)) for d in balance.detections])
            if len(values):
                self.reactions[frame - 1] = potential.gradient(solved.x)[fixed]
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
        for detection, tables in zip(self.balance.detections, self._tables[frame - 1], strict=True):
            detection.finder.restore(detection.given(arrays), tables)
        return arrays

    def solver(
        self, directions: InexactNewton, frame: int, arrays: Sequence[Floats]
    ) -> Callable[[Floats, bool], Floats]:
        """Solves with a restored frame's Hessian, or its transpose, for the free entries."""
        directions.potential.pose(arrays)
        free = not self.balance.constrained.all()
        inverse = directions.solver(arrays[NOW], self.schedule.projected) if free else None

        def solve(b: Floats, transposed: bool) -> Floats:
            b = self.balance.on_free(b)
            if inverse is None or not b.any() or not np.isfinite(b).all():
                return b
            if (x := inverse(b, transposed)) is None:
                raise SolveError(
                    f"The Hessian of frame {frame} is singular, so the motion has no derivative "
                    "there. Take shorter time steps, which give inertia more weight."
                )
            return x

        return solve
