"""The nodes of the trapezoidal rule, which subdivide a solve's steps and lie on its solution."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ....errors import DataError
from ....graph.graph import Floats, Indices
from ...driver.plan import SolvePlan
from ...driver.solver import Solver
from ...methods.ida import IdaStepper
from ...native import codes
from ...native.records import TapeRecord
from .slopes import Slopes

CLOSED = -1  # The kind of a record that is added after the last.
DEFECT = 1e-5  # By default, the sum of the rule's local errors, relative to the states' sizes.
LEAST_PARTS, MOST_PARTS = 16, 2048  # Of an adaptive step, by default.
MAX_BYTES = 2 << 30
_BRIEF = 1e-10  # Relative to the time. Inside such a step a node could pass for one after it.


class TapedSolution:
    """A solver with a tape, and its states inside its steps. It can solve again."""

    def __init__(self, plan: SolvePlan) -> None:
        self.solver = Solver(plan)
        self.solver.keep_tape()
        self.solver.state.logs.tape_limit = 2**62
        self._sampler: Solver | None = None

    def solve(self, inputs: Floats) -> None:
        self.inputs = inputs
        self.solver.start(inputs)
        self.solver.complete()

    def states(self, times: Floats) -> Floats:
        """Solving again takes the same steps. With spare samples, that solver can be kept."""
        plan, inputs, count = self.solver.plan, self.inputs, len(times)
        lanes = plan.lanes
        if isinstance(stepper := self.solver.steppers[0], IdaStepper):
            return stepper.states(times)
        if self._sampler is None or not count < self._sampler.plan.samples <= 2 * count + 1:
            samples = count + count // 8 + 1
            sampling = replace(plan, samples=samples, event_rows=0, moving_samples=False)
            self._sampler = Solver(sampling)
        rows, end = np.zeros((self._sampler.plan.samples - 1, lanes)), plan.samples * lanes
        rows[:count, 0], rows[count:, 0] = times, inputs[end]
        outputs = self._sampler.start(np.concatenate([inputs[:lanes], rows.ravel(), inputs[end:]]))
        self._sampler.finish()
        values = outputs[:: plan.lanes][: count * plan.system.observed]
        return values.reshape(-1, plan.system.observed)[:, : plan.system.n]


class TimeMesh:
    """The records of a finished solve's tape, and nodes. Record r is at node `nodes[r]`.

    Attributes:
        records: Their headers, as a structured array of `TapeRecord`.
        points: For each record, (t, x, memory).
        samples: The same for each sample that the solve reached, but for the end.
        changes: For each record, whether its equations differ from those of the one before.
    """

    def __init__(self, solution: TapedSolution, p: Floats, rate: Callable[[int], Slopes]) -> None:
        self.solver = solver = solution.solver
        system, size = solver.plan.system, solver.state.logs.record_size
        header = len(TapeRecord.kinds)
        tape = solver.logs[codes.TAPE][: solver.state.counts.records * size].reshape(-1, size)
        # A step without length before each crossing, and one at the end, keep segments non-empty.
        copies = 1 + (tape[:, TapeRecord.word_of("kind")].view(np.int64) == codes.ARRIVED)
        tape = np.vstack([tape.repeat(copies, axis=0), tape[-1:]])
        self.records = records = tape[:, :header].copy().view(TapeRecord)[:, 0]
        added = copies.cumsum()[copies > 1] - 2
        records["kind"][added], records["kind"][-1] = codes.STEPPED, CLOSED
        records["first_sample"][added] = records["end_sample"][added]
        states = tape[:, header : header + system.n + system.memory]
        self.points = np.column_stack([records["t"], states])
        self.motions = records["motion"]
        latched = system.latched_size - system.equations.parameters  # Not Newton's part.
        cells = self.points[:, 1 + system.n :][:, :latched].view(np.int64)
        switched = np.any(cells[1:] != cells[:-1], axis=1)
        self.changes = np.append(True, switched | (np.diff(self.motions) != 0))

        starts = self.points[:, 0]
        lengths = np.diff(starts, append=starts[-1])
        parts = self._parts(lengths, p, rate)
        self.nodes = parts.cumsum() - parts
        owners = np.arange(len(parts)).repeat(parts)
        within = np.arange(len(owners)) - self.nodes[owners]
        self.times = starts[owners] + within * (lengths / parts)[owners]
        self.states = np.empty((len(owners), system.n))
        self.states[self.nodes] = self.points[:, 1 : 1 + system.n]
        self.states[within > 0] = solution.states(self.times[within > 0])
        self._place_samples(solution.inputs, lengths, parts)

    def _parts(self, lengths: Floats, p: Floats, rate: Callable[[int], Slopes]) -> Indices:
        """Into how many equal parts each record's step is cut."""
        plan, options = self.solver.plan, self.solver.plan.options
        if options.adjoint_step:
            # Halving adjoint_step then halves each part, so the error falls regularly.
            parts = 2 ** np.ceil(np.log2(np.abs(lengths) / options.adjoint_step) - 1e-12)
        else:
            # A defect d falls to d/m² in m parts, and m ∝ ∛d meets the total with the fewest.
            roots = np.cbrt(self._defects(lengths, p, rate))
            parts = roots * np.sqrt(roots.sum() / DEFECT)
            parts = parts.clip(1 if options.dt else LEAST_PARTS, MOST_PARTS)
        parts[np.abs(lengths) <= _BRIEF * np.abs(self.points[:, 0])] = 1
        parts[self.records["kind"] != codes.STEPPED] = 1  # A jump's sides are a little apart.
        parts = np.ceil(parts).clip(1)
        if 8 * parts.sum() * (plan.lanes + 2) * (plan.system.observed + 2) > MAX_BYTES:
            raise DataError(
                f"the trapezoidal adjoint's mesh would have {parts.sum():.3g} nodes, and take over "
                f'{MAX_BYTES >> 30} GB. Pass a longer adjoint_step, or use gradient="solver".'
            )
        return parts.astype(np.intp)

    def _defects(self, lengths: Floats, p: Floats, rate: Callable[[int], Slopes]) -> Floats:
        """How far each whole step is from satisfying the rule, relative to the states' sizes."""
        plan = self.solver.plan
        moving = slice(0, 1 + plan.system.n)
        x, defects = self.points[:, moving][:, 1:], np.zeros(len(lengths))
        sizes = np.abs(x).max(axis=0) + 1e3 * plan.options.atol[: plan.system.n] + 1e-300
        for motion in set(self.motions.tolist()):
            steps = np.flatnonzero((self.motions == motion) & (lengths != 0))
            ends = self.points[steps]
            f0 = rate(motion).at(ends, p)[0]
            ends[:, moving] = self.points[steps + 1, moving]
            f1 = rate(motion).at(ends, p)[0]
            gaps = x[steps + 1] - x[steps] - lengths[steps, None] / 2 * (f0 + f1)
            defects[steps] = np.fmin((np.abs(gaps) / sizes).max(axis=1), 1)
        return defects

    def _place_samples(self, inputs: Floats, lengths: Floats, parts: Indices) -> None:
        """Find each sample's step, and how far into it the sample is."""
        plan, records = self.solver.plan, self.records
        stepped = records["kind"] == codes.STEPPED
        counts = stepped * (records["end_sample"] - records["first_sample"])
        owners = np.arange(len(records)).repeat(counts)[:-1]
        times = inputs[plan.lanes :: plan.lanes][: len(owners)]
        spans = np.where(lengths[owners] == 0, np.inf, lengths[owners])
        along = ((times - self.points[owners, 0]) / spans).clip(0, 1) * parts[owners]
        part = np.minimum(along.astype(np.intp), parts[owners] - 1)
        self.fractions = along - part
        steps = self.nodes[owners] + part + 1
        self.sample_starts = steps.searchsorted(np.arange(len(self.times) + 1))

        n, observed = plan.system.n, plan.system.observed
        values = self.solver.outputs[:: plan.lanes][: len(owners) * observed].reshape(-1, observed)
        self.samples, self.sample_records = self.points[owners], owners
        self.samples[:, 0], self.samples[:, 1 : 1 + n] = times, values[:, :n]
