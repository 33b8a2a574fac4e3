"""A solve, linearised as a chain of trapezoidal segments and event blocks.

The method is that of Matei, Zhenirovskyy and Wong (arXiv 2605.05395), with z eliminated by the
implicit function theorem. A segment ends where a constraint φ = τ − t = 0 holds, where τ is a given
time or a guard's `crossing_time` (events/saltation.py). The rule's own nodes stretch with the
segment, which takes the place of that module's `flow`. The length L is the unknown that goes with
φ, so neither sweep knows all that it needs when it enters:

    forward, one more column carries δL = 1, and δφ = 0 then fixes δL;
    backward, one more carries the pending multiplier c = 1 of φ, and ∂Λ/∂L = 0 then fixes c.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import coo_array

from ....graph.graph import Floats
from ....kernels.kernel import Kernel, callback
from ....kernels.loops import native_loop
from ...driver.plan import SolvePlan
from ...driver.solver import Solver
from ...methods.rosenbrock import RODAS5P
from ...native import codes
from .mesh import CLOSED, TapedSolution, TimeMesh
from .native.records import END, LENGTH, SegmentMarch
from .slopes import LOOPS, Slopes

_FIELDS = "kind", "motion", "guard", "event"


@dataclass
class _LinearMap:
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

    sweep: "TrapezoidalAdjoint"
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


class TrapezoidalAdjoint:
    """Derivatives of a plan's outputs by its times, state and active parameters.

    The plan's lanes carry probes, which make the steps resolve the derivatives too, and tell
    simultaneous events that move together from those that do not.
    """

    def __init__(self, plan: SolvePlan) -> None:
        self.plan, self.n = plan, plan.system.n
        self.width = self.n + len(plan.active) + 3
        self.solution = TapedSolution(plan)
        options = replace(plan.options, method=RODAS5P)  # Only its linear algebra is used.
        self.stiff = stiff = Solver(replace(plan, options=options, lanes=1, directions=0))
        self.p = self.stiff.arena["model.p"]
        self.state = state = SegmentMarch()
        self._is_fresh = False  # Whether the last solve has not been linearised yet.
        loop = native_loop(f"{LOOPS}.march", "march", "the trapezoidal adjoint")
        self._kernel = Kernel(loop.address, state=state)
        self._slopes: dict[tuple[int, int, int], Slopes] = {}
        self.state.hold(p=self.p, work=np.zeros(3 * self.n + 3), spare=np.zeros(self.width))

        def provide() -> None:
            kinds = codes.FACTORISE, codes.SOLVE, codes.SOLVE_PULL
            state.factorise, state.solve, state.solve_pull = (stiff.handle(i, 0) for i in kinds)

        self._provider = callback(provide, ())
        state.n, state.width, state.provider = self.n, self.width, self._provider.handle

    def slopes(self, kind: int, motion: int, guard: int | None = None) -> Slopes:
        if (key := (kind, motion if guard is None else guard, motion)) not in self._slopes:
            self._slopes[key] = Slopes(self.plan.system, *key, self.plan.active)
        return self._slopes[key]

    def solve(self, inputs: Floats) -> Floats:
        """The plan's outputs. The next sweep uses this solve up, so that a second solves again."""
        self.solution.solve(inputs.copy())
        self._is_fresh = True
        return self.solution.solver.outputs

    def push(self, tangents: Floats) -> Floats:
        """For each row of tangents, those of the outputs."""
        samples = self.plan.samples
        blocks, readout = self._linearise()
        columns, points = self._start(len(tangents), transposed=False)
        columns[:-1, 0], columns[:-1, END] = tangents[:, 0], tangents[:, samples]
        columns[:-1, 1:END] = tangents[:, 1 + samples :]
        points[:-1, : samples - 1, 0] = tangents[:, 1:samples]
        for block in blocks:
            block.push(columns, points)
        read = np.hstack([points[:-1].reshape(len(tangents), -1), columns[:-1, 1 + self.n : END]])
        return (readout @ read.T).T.reshape(len(tangents), -1)

    def pull(self, cotangents: Floats) -> Floats:
        """For each row of cotangents of the outputs, those of the times, state and parameters."""
        blocks, readout = self._linearise()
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
        self.stiff.state.progress.status = codes.RUNNING
        columns = np.zeros((rows + 1, self.width))
        points = np.zeros((rows + 1, state.point_count, 1 + self.n))
        self.state.hold(columns=columns, points=points, rates=np.zeros((rows + 1, self.n)))
        return columns, points

    def _linearise(self) -> tuple[list[_Note | _LinearMap | _Segment], coo_array]:
        """The blocks in order of time, and the matrix from the points to the outputs."""
        plan, n = self.plan, self.n
        if not self._is_fresh:
            self.solution.solve(self.solution.inputs)
        self._is_fresh = False
        self.p[: plan.system.size] = self.solution.solver.arena["model.p"][: plan.system.size]
        self.mesh = mesh = TimeMesh(self.solution, self.p, lambda i: self.slopes(codes.RATE, i))
        self.state.hold(times=mesh.times, states=mesh.states, fractions=mesh.fractions)
        self.state.hold(sample_starts=mesh.sample_starts)

        kinds, unit = mesh.records["kind"], np.eye(1, self.width)
        flowing = np.isin(kinds, (codes.STARTED, codes.STEPPED, codes.LEFT))
        blocks: list[_Note | _LinearMap | _Segment] = []
        first, ended = None, False
        noted = {plan.samples - 1: len(kinds) - 1}  # For each point, its record.
        breaks = (kinds != codes.STEPPED) | mesh.changes | ~np.roll(flowing, 1)
        for r in np.flatnonzero(breaks).tolist():
            kind, motion, guard, event = (mesh.records[name].item(r) for name in _FIELDS)
            at = mesh.points[r], self.p, self.width
            if first is not None:
                constraint = -unit[0]  # The time stays, as where a smooth change comes.
                if kind == codes.ARRIVED:
                    constraint += self.slopes(codes.CROSSING_TIME, motion, guard).matrix(*at)[0]
                elif kind == CLOSED:
                    constraint[END] = 1
                blocks.append(_Segment(self, first, r, constraint, ended))
            first = r if flowing[r] else None
            if kind == codes.ENDED:
                blocks.append(_LinearMap(slice(END, END + 1), unit))
                ended = True
            if kind in (codes.BEFORE_RESET, codes.AFTER_RESET) and event < plan.event_rows:
                noted[point := plan.samples + 2 * event + (kind == codes.AFTER_RESET)] = r
                blocks.append(_Note(point))
            if kind == codes.BEFORE_RESET and plan.system.guards[guard].acts:
                reset = self.slopes(codes.RESET, 0, guard).matrix(*at)
                blocks.append(_LinearMap(slice(1, 1 + n), reset))
        return [*blocks, _Note(plan.samples - 1)], self._readout(noted)

    def _readout(self, noted: dict[int, int]) -> coo_array:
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
            observe, chosen = self.slopes(codes.OBSERVE, motion), mesh.motions[records] == motion
            rows, places = observe.pattern.rows, observe.pattern.places
            places = np.where(places < size, points[chosen, None], count - 1) * size + places
            entries = observe.at(states[chosen], self.p)[1]
            triples.append((entries, starts[chosen, None] + rows, places))
        entries, rows, places = (np.concatenate(x, axis=None) for x in zip(*triples, strict=True))
        shape = plan.outputs // plan.lanes - codes.SUMMARY, count * size + len(plan.active)
        return coo_array((entries, (rows, places)), shape=shape)

    def march(self, segment: _Segment) -> None:
        """Carry the columns across a segment."""
        state, mesh, system = self.state, self.mesh, self.plan.system
        self.stiff.state.events.motion = motion = int(mesh.motions[segment.first])
        rate = self.slopes(codes.RATE, motion)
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
