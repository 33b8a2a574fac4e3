"""A run of implicit time steps as one node of the graph, with its discrete adjoint.

Frame k solves g(xₖ, xₖ₋₁, xₖ₋₂, θ) = 0 on its free entries, and g on the fixed ones is their
reaction. With H = ∂g/∂xₖ, the adjoint goes backwards: it solves Hᵀz = Λₖ, and subtracts zᵀ∂g from
Λₖ₋₁, Λₖ₋₂ and the cotangent of θ. Tangents go forwards through the same equations. The tape holds
only each frame's positions and dynamic connectivities, and H is assembled again from those.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..errors import GradientWarning, warn
from ..graph.graph import Floats, Indices
from ..kernels.cuda.runtime import fetch, namespace, put, using
from ..runtime.parallel import serial_blas
from ..transforms.solver_node import Seeds, SolverNode
from .assembly.vectors import Mask, OperandLayout
from .fields import Field, operand
from .newton.potential import Balance, DegreesOfFreedom
from .newton.time_stepping import BEFORE, NOW, PREVIOUS, RunStats, Schedule, Trajectory
from .terms import EnergyTerm, TracedEnergy, results_of

EXPLODED = 1e5  # An adjoint that has grown this much more than free flight would make it.


class Motion(NamedTuple):
    x: Floats  # For each frame after the start, flat.
    reactions: Floats  # Likewise, for the fixed entries only.
    stats: RunStats


def solve_motion(
    terms: Sequence[EnergyTerm],
    fields: Sequence[Field],
    fixed: Mask,
    goals: Floats,
    timed: Mapping[Field, Floats],
    dofs: DegreesOfFreedom,
    labels: Indices,
    max_iterations: int,
    projected: bool,
    gpu: int | None,
) -> Motion:
    """Minimise the terms' sum once for each row of `goals`, the values of the fixed entries.

    Args:
        fields: The unknown, and its values one and two frames earlier, as they are at first.
        timed: For fields that change with time, their values in each frame.
        labels: What messages call the unknown's rows.
        gpu: The number of the one to run on. Frames stay there until the last is done.
    """
    traced, frames = TracedEnergy(terms, *fields, primal_dual=True), len(goals)
    operands = [*traced.operands, operand(goals)]
    for changing, values in timed.items():
        operands[traced.numbers[changing]] = operand(values)
    assembly = replace(traced.assembly, gpu=gpu)
    balance = Balance(assembly, fields[NOW].width, fixed.ravel(), dofs, labels)
    numbers = frozenset(traced.numbers[changing] for changing in timed)
    schedule = Schedule(balance, frames, numbers, max_iterations, projected)
    node = _MotionNode(schedule, OperandLayout(operands))
    rows = results_of(node, node.layout, operands).reshape(frames, node.width)
    return Motion(rows[:, : fixed.size], rows[:, fixed.size :], node.stats)


class _MotionNode(SolverNode[Trajectory]):
    """From the arrays and the goals, to each frame's positions and reactions."""

    adjoint_cost = 0.99  # It costs what one tangent does, and watches its own growth.
    first_order_only = "a simulation has first derivatives only. Take differences of the gradient."

    def __init__(self, schedule: Schedule, layout: OperandLayout) -> None:
        self.schedule, self.layout, self.stats = schedule, layout, RunStats()
        fixed, self.gpu = schedule.balance.fixed, schedule.balance.energy.gpu
        self.frames, self.width = schedule.frames, len(fixed) + int(np.count_nonzero(fixed))
        self.size, self.goals = self.frames * self.width, len(layout.known) - 1

    def solve(self, inputs: Floats) -> tuple[Floats, Trajectory]:
        vars(self.stats).update(vars(RunStats()))
        with using(self.gpu):
            *arrays, goals = (put(a, self.gpu is not None) for a in self.layout.operands(inputs))
            run = Trajectory(self.schedule, arrays, goals, self.stats)
            return np.hstack([fetch(run.x[2:]), fetch(run.reactions)]).ravel(), run

    def forward(self, inputs: Floats, tangents: Seeds) -> Floats:
        varied = self.layout.wanted(np.isin(np.arange(len(inputs)), tangents.columns))
        with self.tape(inputs) as run, using(self.gpu), serial_blas(), np.errstate(all="ignore"):
            return fetch(self._forwards(run, put(tangents.dense(), self.gpu is not None), varied))

    def adjoint(self, inputs: Floats, cotangents: Seeds, wanted: Mask) -> Floats:
        with self.tape(inputs) as run, using(self.gpu), serial_blas(), np.errstate(all="ignore"):
            seeds, arrays = put(cotangents.values, self.gpu is not None), self.layout.wanted(wanted)
            return fetch(self._backwards(run, seeds, cotangents.columns, arrays))

    def _forwards(self, run: Trajectory, seeds: Floats, varied: Sequence[int]) -> Floats:
        """The seeds are the tangents of all inputs, but only the `varied` arrays have any."""
        directions, parameters = run.directions(), [i for i in varied if BEFORE < i < self.goals]
        xp = namespace(seeds)
        fixed, count = run.balance.fixed, len(run.balance.fixed)
        pushed = run.balance.residual.pushed([NOW, PREVIOUS, BEFORE, *parameters])
        results = xp.zeros((len(seeds), self.frames, self.width))
        given, zero = [self.layout.parts(row) for row in seeds], xp.zeros(count)
        earlier = [[parts.get(PREVIOUS, zero), parts.get(BEFORE, zero)] for parts in given]
        for frame in range(1, self.frames + 1):
            arrays = run.restore(frame)
            solve = run.solver(directions, frame, arrays)
            for row, parts, last in zip(results[:, frame - 1], given, earlier, strict=True):
                dx, others = row[:count], [run.part(i, parts[i], frame) for i in parameters]
                if (goals := parts.get(self.goals)) is not None:
                    dx[fixed] = goals.reshape(self.frames, -1)[frame - 1]
                dx -= solve(pushed([*arrays, dx, *last, *others])[0], False)
                run.stats.forward_solves += 1
                if len(row) > count:
                    row[count:] = pushed([*arrays, dx, *last, *others])[0][fixed]
                last[:] = dx, last[0]
        return results

    def _backwards(
        self, run: Trajectory, seeds: Floats, read: Indices, sought: list[int]
    ) -> Floats:
        """The seeds are the cotangents of the results that are `read`."""
        directions, parameters = run.directions(), [i for i in sought if BEFORE < i < self.goals]
        through_fixed = [NOW] * (self.goals in sought)
        xp = namespace(seeds)
        fixed, count, width = run.balance.fixed, len(run.balance.fixed), self.width
        wanted = [PREVIOUS, BEFORE, *parameters, *through_fixed]
        pulled, of_reactions = (run.balance.residual.pulled(w) for w in (wanted, [NOW]))
        results = xp.zeros((len(seeds), self.layout.size))
        pending = xp.zeros((len(seeds), 2, count))  # Λ of this frame, and of the one before.
        growth = _AdjointGrowth(len(seeds))
        entries = xp.asarray(read % width)
        bounds = np.searchsorted(read, width * np.arange(self.frames + 1))
        for frame in range(read[-1] // width + 1, 0, -1):
            arrays, span = run.restore(frame), slice(*bounds[frame - 1 : frame + 1])
            solve = run.solver(directions, frame, arrays)
            for i, (result, later) in enumerate(zip(results, pending, strict=True)):
                seed, weights = xp.zeros(width), xp.zeros(count)
                seed[entries[span]] = seeds[i, span]
                direct, weights[fixed] = seed[:count], seed[count:]
                if weights.any():
                    direct = direct + of_reactions([*arrays, weights])[0]
                weights -= solve(later[0] + direct, True)
                run.stats.adjoint_solves += 1
                back = dict(zip(wanted, pulled([*arrays, weights]), strict=True))
                parts = self.layout.parts(result)
                for array in parameters:
                    run.part(array, parts[array], frame)[:] += back[array]
                if through_fixed:
                    moved = (later[0] + seed[:count] + back[NOW])[fixed]
                    parts[self.goals].reshape(self.frames, -1)[frame - 1] = moved
                growth.record(i, frame, direct, back[BEFORE])
                later[0] = later[1] + back[PREVIOUS]
                later[1] = back[BEFORE]
        for result, later in zip(results, pending, strict=True):
            for array, part in self.layout.parts(result).items():
                if array in (PREVIOUS, BEFORE):
                    part[:] = later[array - PREVIOUS]
        growth.report(run.stats)
        return results


class _AdjointGrowth:
    """A monitor for an exploding adjoint, which compares it with that of bodies in free flight.

    There a cotangent adds itself once more to the adjoint in each earlier frame.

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
