"""A solve, linearised as a chain of trapezoidal segments and event blocks.

The method is that of Matei, Zhenirovskyy and Wong (arXiv 2605.05395), with z eliminated by the
implicit function theorem. A segment ends where a constraint φ holds: a guard, or a given time. Its
length L is the unknown that goes with φ, so neither sweep knows all that it needs when it enters:

    forward, one more column carries δL = 1, and δφ = 0 then fixes δL;
    backward, one more carries the pending multiplier c = 1 of φ, and ∂Λ/∂L = 0 then fixes c.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import coo_array

from ....graph.graph import Floats
from ....kernels.kernel import Kernel, callback
from ....kernels.loops import native_loop
from ...driver.solver import Plan, Run
from ...native import records as s
from .mesh import CLOSED, Mesh, Solution
from .native.records import END, LENGTH, March
from .slopes import Slopes


@dataclass
class _Assign:
    """A part of each column becomes a linear function of the column, as in a reset."""

    part: slice
    matrix: Floats

    def push(self, columns: Floats, points: Floats) -> None:
        columns[:, self.part] = columns @ self.matrix.T

    def pull(self, columns: Floats, points: Floats) -> None:
        pulled = columns[:, self.part] @ self.matrix
        columns[:, self.part] = 0
        columns += pulled


@dataclass
class _Note:
    """The present time and state are a point that the outputs read."""

    point: int

    def push(self, columns: Floats, points: Floats) -> None:
        points[:-1, self.point] = columns[:-1, : points.shape[2]]

    def pull(self, columns: Floats, points: Floats) -> None:
        columns[:-1, : points.shape[2]] += points[:-1, self.point]


@dataclass
class _Segment:
    """The steps between two records, and the gradient of the constraint that ends them."""

    sweep: "Sweep"
    first: int
    last: int
    constraint: Floats
    ended: bool

    def push(self, columns: Floats, points: Floats) -> None:
        columns[:, LENGTH], columns[-1] = 0, 0
        columns[-1, LENGTH] = 1
        self.sweep.march(self)
        gaps = columns @ self.constraint
        stretch = -gaps[:-1, None] / gaps[-1]
        columns[:-1] += stretch * columns[-1]
        mesh = self.sweep.mesh
        inside = slice(*mesh.sample_starts[mesh.nodes[[self.first, self.last]] + 1])
        points[:-1, inside] += stretch[:, None] * points[-1, inside]

    def pull(self, columns: Floats, points: Floats) -> None:
        columns[:, LENGTH], columns[-1] = 0, self.constraint
        self.sweep.march(self)
        multipliers = -columns[:-1, LENGTH, None] / columns[-1, LENGTH]
        columns[:-1] += multipliers * columns[-1]


class Sweep:
    """Derivatives of a plan's outputs by its times, state and active parameters.

    The plan's lanes carry probes, which make the steps resolve the derivatives too, and tell
    simultaneous events that move together from those that do not.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan, self.n = plan, plan.system.n
        self.width = self.n + len(plan.active) + 3
        self.solution = Solution(plan)
        options = replace(plan.options, ida=False, switching=False)
        self.stiff = stiff = Run(replace(plan, options=options, lanes=1, directions=0))
        self.p = self.stiff.part("p")
        state: Any = March()
        self.state = state
        loop = native_loop(
            "integrate.sensitivity.trapezoid.native.march", "march", "the trapezoidal adjoint"
        )
        self._kernel = Kernel(loop.address, state=state)
        self._slopes: dict[tuple[int, int], Slopes] = {}
        self.state.hold(p=self.p, work=np.zeros(3 * self.n + 3), spare=np.zeros(self.width))

        def provide() -> None:
            kinds = s.FACTORISE, s.SOLVE, s.SOLVE_PULL
            state.factorise, state.solve, state.solve_pull = (stiff.handle(i, 0) for i in kinds)

        self._provider = callback(provide, ())
        state.n, state.width, state.provider = self.n, self.width, self._provider.handle

    def slopes(self, kind: int, index: int) -> Slopes:
        if (kind, index) not in self._slopes:
            self._slopes[kind, index] = Slopes(self.plan.system, kind, index, self.plan.active)
        return self._slopes[kind, index]

    def push(self, inputs: Floats, tangents: Floats) -> Floats:
        """For each row of tangents, those of the outputs."""
        samples = self.plan.samples
        blocks, readout = self._linearise(inputs)
        columns, points = self._start(len(tangents), transposed=False)
        columns[:-1, 0], columns[:-1, END] = tangents[:, 0], tangents[:, samples]
        columns[:-1, 1:END] = tangents[:, 1 + samples :]
        points[:-1, : samples - 1, 0] = tangents[:, 1:samples]
        for block in blocks:
            block.push(columns, points)
        read = np.hstack([points[:-1].reshape(len(tangents), -1), columns[:-1, 1 + self.n : END]])
        return (readout @ read.T).T.reshape(len(tangents), -1)

    def pull(self, inputs: Floats, cotangents: Floats) -> Floats:
        """For each row of cotangents of the outputs, those of the times, state and parameters."""
        blocks, readout = self._linearise(inputs)
        columns, points = self._start(len(cotangents), transposed=True)
        read = (readout.T @ cotangents.T).T.reshape(len(cotangents), -1)
        points[:-1] = read[:, : points[0].size].reshape(points[:-1].shape)
        columns[:-1, 1 + self.n : END] = read[:, points[0].size :]
        for block in reversed(blocks):
            block.pull(columns, points)
        by_samples = points[:, : self.plan.samples - 1, 0]
        return np.column_stack([columns[:, 0], by_samples, columns[:, END], columns[:, 1:END]])[:-1]

    def _start(self, rows: int, transposed: bool) -> tuple[Floats, Floats]:
        state = self.state
        state.transposed, state.count, state.raised = transposed, rows + 1, 0
        state.point_count = self.plan.samples + 2 * self.plan.event_rows
        self.stiff.state.status = s.RUNNING
        columns = np.zeros((rows + 1, self.width))
        points = np.zeros((rows + 1, state.point_count, 1 + self.n))
        self.state.hold(columns=columns, points=points, rates=np.zeros((rows + 1, self.n)))
        return columns, points

    def _linearise(self, inputs: Floats) -> tuple[list[Any], Any]:
        """Solve. The blocks in order of time, and the matrix from the points to the outputs."""
        plan, n = self.plan, self.n
        self.solution.solve(inputs)
        self.p[: plan.system.size] = self.solution.run.part("p")[: plan.system.size]
        self.mesh = mesh = Mesh(self.solution, self.p, lambda i: self.slopes(s.RATE, i))
        self.state.hold(times=mesh.times, states=mesh.states, fractions=mesh.fractions)
        self.state.hold(sample_starts=mesh.sample_starts)

        kinds, unit = mesh.records[:, s.KIND], np.eye(1, self.width)
        flowing = (kinds == s.STEPPED) | (kinds == s.LEFT)
        blocks: list[Any] = []
        first, ended = None, False
        noted = {plan.samples - 1: len(kinds) - 1}  # For each point, its record.
        for r in np.flatnonzero(
            (kinds != s.STEPPED) | mesh.changes | ~np.roll(flowing, 1)
        ).tolist():
            record, point = mesh.records[r], mesh.points[r]
            guard, event = int(record[s.FIRST]), int(record[s.LAST])
            if first is not None:
                constraint = unit[0].copy()  # The time stays, as where a smooth change comes.
                if kinds[r] == s.ARRIVED:
                    (constraint,) = self.slopes(s.GRADIENT, guard).matrix(point, self.p, self.width)
                elif kinds[r] == CLOSED:
                    constraint[END] = -1
                blocks.append(_Segment(self, first, r, constraint, ended))
            first = r if flowing[r] else None
            if kinds[r] == s.FIRED:  # Two records stand round each reset, and END says which.
                after = bool(record[s.END])
                if event < plan.event_rows:
                    noted[plan.samples + 2 * event + after] = r
                    blocks.append(_Note(plan.samples + 2 * event + after))
                if record[s.STOP]:
                    blocks.append(_Assign(slice(END, END + 1), unit))
                    ended = True
                if not after and plan.system.guards[guard].acts:
                    reset = self.slopes(s.RESET, guard).matrix(point, self.p, self.width)
                    blocks.append(_Assign(slice(1, 1 + n), reset))
        return [*blocks, _Note(plan.samples - 1)], self._readout(noted)

    def _readout(self, noted: dict[int, int]) -> Any:
        """The derivatives of the outputs by the points, and then by the active parameters."""
        plan, mesh, size = self.plan, self.mesh, 1 + self.n
        observed, count = plan.system.observed, plan.samples + 2 * plan.event_rows
        points = np.concatenate([np.arange(len(mesh.samples)), list(noted)])
        event, after = np.divmod(points - plan.samples, 2)
        table = plan.samples * observed + 1 + event * (2 + 2 * observed)
        starts = np.where(event < 0, points * observed, table + 2 + after * observed)
        timed = (points == plan.samples - 1) | ((event >= 0) & (after == 0))
        times = np.where(event < 0, plan.samples * observed, table + 1)[timed]

        triples = [(np.ones(len(times)), times, points[timed] * size)]
        records = np.concatenate([mesh.sample_records, list(noted.values())])
        states = np.vstack([mesh.samples, mesh.points[list(noted.values())]])
        for motion in set(mesh.motions[records].tolist()):
            observe, chosen = self.slopes(s.OBSERVE, motion), mesh.motions[records] == motion
            rows, places = observe.pattern.rows, observe.pattern.places
            places = np.where(places < size, points[chosen, None], count - 1) * size + places
            triples.append(
                (observe.at(states[chosen], self.p)[1], starts[chosen, None] + rows, places)
            )
        entries, rows, places = (
            np.concatenate(part, axis=None) for part in zip(*triples, strict=True)
        )
        shape = plan.outputs // plan.lanes, count * size + len(plan.active)
        return coo_array((entries, (rows, places)), shape=shape)

    def march(self, segment: _Segment) -> None:
        """Carry the columns across a segment."""
        state, mesh, system = self.state, self.mesh, self.plan.system
        self.stiff.state.motion = motion = int(mesh.motions[segment.first])
        rate = self.slopes(s.RATE, motion)
        if state.slopes != rate.kernel.handle:
            pattern, state.slopes = rate.pattern, rate.kernel.handle
            state.hold(rows=pattern.rows, places=pattern.places, results=np.empty(2 * rate.outputs))
            state.entries, state.inner = len(pattern.rows), pattern.inner
        state.first, state.last = mesh.nodes[[segment.first, segment.last]]
        state.done, state.stiff_for, state.ended = 0, 0, segment.ended
        entered = segment.last - 1 if state.transposed else segment.first
        self.p[system.size - system.memory : system.size] = mesh.points[entered, 1 + self.n :]
        self.state.arrays["rates"][:] = 0
        while state.done <= state.last - state.first:
            self._kernel()
