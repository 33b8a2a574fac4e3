"""A run of implicit steps as one node of a graph, differentiated by replaying its frames.

Frame k solves g(xₖ, xₖ₋₁, xₖ₋₂, θ) = 0 on its free entries, and g on the held ones is their
reaction. With H = ∂g/∂xₖ, the adjoint goes backwards: it solves Hᵀz = Λₖ, and subtracts zᵀ∂g from
Λₖ₋₁, Λₖ₋₂ and the cotangent of θ. Tangents go forwards through the same equations.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..errors import GradientWarning, TraceError, warn
from ..graph.graph import ZERO, Block, Floats, Graph, Indices
from ..graph.structure import Node
from ..kernels.cuda.runtime import fetch, namespace, put, using
from ..runtime.parallel import serial_blas
from ..trace.array import Traced
from ..trace.tape import current
from .assembly import Layout, is_slots
from .fields import Field, operand
from .objective import Balance, Mask
from .relaxation import Relaxed
from .stepping import BEFORE, NOW, PREVIOUS, RunStats, Schedule, Trajectory
from .terms import Reading

if TYPE_CHECKING:
    from .energy import Energy

EXPLODED = 1e5  # An adjoint that has grown this much more than free flight would make it.


class Marched(NamedTuple):
    x: Any  # For each frame after the start, flat.
    reactions: Any  # Likewise, for the held entries only.
    stats: RunStats


def march(
    energy: "Energy",
    fields: Sequence[Field],
    held: Mask,
    goals: Any,
    timed: Mapping[Field, Any],
    labels: Indices,
    max_iterations: int,
    projected: bool,
    gpu: int | None,
) -> Marched:
    """Minimise `energy` once for each row of `goals`, which are the values of the held entries.

    Args:
        fields: The unknown, and its values one and two frames earlier, as they are at first.
        timed: For fields that change with time, their values in each frame.
        labels: What messages call the unknown's rows.
        gpu: The number of the one to run on. Frames stay there until the last is done.
    """
    reading, frames = Reading(energy.terms, *fields, guided=True), len(goals)
    operands = [*reading.operands, operand(goals)]
    for changing, values in timed.items():
        operands[reading.numbers[changing]] = operand(values)
    balance = Balance(replace(reading.assembly, gpu=gpu), fields[NOW].width, held.ravel(), labels)
    numbers = frozenset(reading.numbers[changing] for changing in timed)
    node = _March(Schedule(balance, frames, numbers, max_iterations, projected), Layout(operands))
    results: Any
    if any(map(is_slots, operands)):
        tape = current()
        results = Traced(tape, node(tape.graph, node.layout.slots(operands)))
        tape.graph.settle()  # A failure is raised here, where the caller can catch it.
    else:
        results = node.value(np.empty(0))
    rows = results.reshape(frames, node.width)
    return Marched(rows[:, : held.size], rows[:, held.size :], node.stats)


class _March(Node):
    """From the arrays and the goals, to each frame's positions and reactions."""

    adjoint_cost = 0.99  # It costs what one tangent does, and watches its own growth.

    def __init__(self, schedule: Schedule, layout: Layout) -> None:
        self.schedule, self.layout, self.stats = schedule, layout, RunStats()
        held, self.gpu = schedule.balance.held, schedule.balance.energy.gpu
        self.width = len(held) + int(np.count_nonzero(held))
        self.size, self.goals = schedule.frames * self.width, len(layout.known) - 1
        self._latest: tuple[Floats, Trajectory] | None = None

    def _run(self, inputs: Floats) -> Trajectory:
        self._latest = None
        vars(self.stats).update(vars(RunStats()))
        *arrays, goals = (put(a, self.gpu is not None) for a in self.layout.operands(inputs))
        run = Trajectory(self.schedule, arrays, goals, self.stats)
        self._latest = inputs, run
        return run

    def trajectory(self, inputs: Floats) -> Trajectory:
        """The run with these inputs, which is almost always the one just done."""
        latest = self._latest
        if latest is not None and latest[0].tobytes() == inputs.tobytes():
            return latest[1]
        return self._run(inputs)

    def value(self, *operands: Any) -> Floats:
        with using(self.gpu):
            run = self._run(operands[0])
            return np.hstack([fetch(run.x[2:]), fetch(run.reactions)]).ravel()

    def push(self, graph: Graph, block: Block, tangents: Indices) -> Indices:
        pushed, live = np.full((len(tangents), self.size), ZERO), tangents.any(axis=1)
        if live.any():
            node = _Tangents(self, tangents[live])
            pushed[live] = node(graph, block.operands[0], tangents[live]).reshape(-1, self.size)
        return pushed

    def pull(self, graph: Graph, block: Block, cotangents: Indices, wanted: Any) -> Indices:
        pulled, live = np.full((len(cotangents), self.layout.size), ZERO), cotangents.any(axis=1)
        if live.any():
            read = np.flatnonzero(cotangents.any(axis=0))
            seeds = cotangents[np.ix_(live, read)]
            node = _Adjoints(self, len(seeds), read, self.layout.wanted(wanted))
            pulled[live] = node(graph, block.operands[0], seeds).reshape(len(seeds), -1)
        return pulled


class _Replay(Node):
    """From a run's inputs and rows of seeds, to as many rows of derivatives."""

    def __init__(self, march: _March, rows: int) -> None:
        self.march, self.rows, self.layout = march, rows, march.layout
        self.frames = march.schedule.frames

    def value(self, *operands: Any) -> Floats:
        inputs, seeds = np.split(operands[0], [self.layout.size])
        with using(gpu := self.march.gpu), serial_blas(), np.errstate(all="ignore"):
            run, seeds = self.march.trajectory(inputs), put(seeds, gpu is not None)
            return fetch(self._replay(run, run.directions(), seeds.reshape(self.rows, -1))).ravel()

    def _replay(self, run: Trajectory, directions: Relaxed, seeds: Floats) -> Floats:
        raise NotImplementedError

    def push(self, *arguments: Any) -> Indices:
        raise TraceError(
            "a simulation has first derivatives only. Take differences of the gradient instead."
        )

    pull = push  # type: ignore[assignment]


class _Tangents(_Replay):
    def __init__(self, march: _March, tangents: Indices) -> None:
        super().__init__(march, len(tangents))
        self.size = self.rows * march.size
        varied = self.layout.wanted(tangents.any(axis=0))
        self.parameters = [i for i in varied if BEFORE < i < march.goals]

    def _replay(self, run: Trajectory, directions: Relaxed, seeds: Floats) -> Floats:
        xp = namespace(seeds)
        held, count = run.balance.held, len(run.balance.held)
        pushed = run.balance.residual.pushed([NOW, PREVIOUS, BEFORE, *self.parameters])
        results = xp.zeros((self.rows, self.frames, self.march.width))
        given, zero = [self.layout.parts(row) for row in seeds], xp.zeros(count)
        earlier = [[parts.get(PREVIOUS, zero), parts.get(BEFORE, zero)] for parts in given]
        for frame in range(1, self.frames + 1):
            arrays = run.restore(frame)
            solve = run.solver(directions, frame, arrays)
            for row, parts, last in zip(results[:, frame - 1], given, earlier, strict=True):
                dx, others = row[:count], [run.part(i, parts[i], frame) for i in self.parameters]
                if (goals := parts.get(self.march.goals)) is not None:
                    dx[held] = goals.reshape(self.frames, -1)[frame - 1]
                dx -= solve(pushed([*arrays, dx, *last, *others])[0], False)
                run.stats.forward_solves += 1
                if len(row) > count:
                    row[count:] = pushed([*arrays, dx, *last, *others])[0][held]
                last[:] = dx, last[0]
        return results


class _Adjoints(_Replay):
    """Its seeds are the cotangents of the results that are `read`."""

    def __init__(self, march: _March, rows: int, read: Indices, wanted: Sequence[int]) -> None:
        super().__init__(march, rows)
        self.size, self.read = rows * self.layout.size, read
        self.parameters = [i for i in wanted if BEFORE < i < march.goals]
        self.through_held = [NOW] * (march.goals in wanted)

    def _replay(self, run: Trajectory, directions: Relaxed, seeds: Floats) -> Floats:
        xp = namespace(seeds)
        held, count, width = run.balance.held, len(run.balance.held), self.march.width
        wanted = [PREVIOUS, BEFORE, *self.parameters, *self.through_held]
        pulled, of_reactions = (run.balance.residual.pulled(w) for w in (wanted, [NOW]))
        results = xp.zeros((self.rows, self.layout.size))
        pending = xp.zeros((self.rows, 2, count))  # Λ of this frame, and of the one before.
        growth = _Growth(self.rows)
        entries = xp.asarray(self.read % width)
        bounds = np.searchsorted(self.read, width * np.arange(self.frames + 1))
        for frame in range(self.read[-1] // width + 1, 0, -1):
            arrays, span = run.restore(frame), slice(*bounds[frame - 1 : frame + 1])
            solve = run.solver(directions, frame, arrays)
            for i, (result, later) in enumerate(zip(results, pending, strict=True)):
                seed, weights = xp.zeros(width), xp.zeros(count)
                seed[entries[span]] = seeds[i, span]
                direct, weights[held] = seed[:count], seed[count:]
                if weights.any():
                    direct = direct + of_reactions([*arrays, weights])[0]
                weights -= solve(later[0] + direct, True)
                run.stats.adjoint_solves += 1
                back = dict(zip(wanted, pulled([*arrays, weights]), strict=True))
                parts = self.layout.parts(result)
                for array in self.parameters:
                    run.part(array, parts[array], frame)[:] += back[array]
                if self.through_held:
                    moved = (later[0] + seed[:count] + back[NOW])[held]
                    parts[self.march.goals].reshape(self.frames, -1)[frame - 1] = moved
                growth.record(i, frame, direct, back[BEFORE])
                later[0] = later[1] + back[PREVIOUS]
                later[1] = back[BEFORE]
        for result, later in zip(results, pending, strict=True):
            for array, part in self.layout.parts(result).items():
                if array in (PREVIOUS, BEFORE):
                    part[:] = later[array - PREVIOUS]
        growth.report(run.stats)
        return results


class _Growth:
    """In free flight, a cotangent adds itself once more to the adjoint in each earlier frame.

    What is measured is the part that inertia carries back. Stiff terms may make the rest large for
    one frame, after which the solve removes it.
    """

    def __init__(self, rows: int) -> None:
        self._seeded, self._flight = np.zeros(rows), np.zeros(rows)
        self._most, self._frame = 0.0, 0

    def record(self, row: int, frame: int, seed: Floats, carried: Floats) -> None:
        self._seeded[row] += float(np.abs(seed).sum())
        self._flight[row] += self._seeded[row]
        if self._flight[row] > 0 and np.isfinite(self._flight[row]):
            ratio = np.nan_to_num(float(np.abs(carried).sum()) / self._flight[row], nan=np.inf)
            self._most = max(self._most, float(ratio))
            if ratio > EXPLODED:
                self._frame = max(self._frame, frame)

    def report(self, stats: RunStats) -> None:
        stats.growth = self._most
        if self._frame:
            warn(
                f"The adjoint explodes on its way back through frame {self._frame}: it grows "
                f"{self._most:.1e} times more than in free flight. The motion is so sensitive that "
                "the gradient describes only tiny changes. Shorten the run, or let the loss read "
                "earlier frames.",
                GradientWarning,
            )
