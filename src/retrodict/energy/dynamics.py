"""A run of implicit time steps as one node of the graph, with its discrete adjoint.

Each solve finds g(x, earlier x, p) = 0 on its free entries, and g on the fixed ones is their
reaction. With H = ∂g/∂x, the adjoint goes backwards: it solves Hᵀz = Λ, and subtracts zᵀ∂g from the
Λ of the earlier x and from the cotangent of p. Tangents go forwards through the same equations. The
tape holds only each solve's result and dynamic connectivities, and H is assembled again from those.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..errors import GradientWarning, warn
from ..graph.graph import Floats, Indices
from ..kernels.cuda.runtime import fetch, is_remote, namespace, put, using
from ..runtime.parallel import serial_blas
from ..trace.tape import suspended
from ..transforms.derivatives import grad
from ..transforms.solver_node import Seeds, SolverNode
from .assembly.vectors import Mask, OperandLayout
from .fields import Field, operand
from .newton.multistep import REACH, Multistep
from .newton.potential import Balance, DegreesOfFreedom
from .newton.time_stepping import (
    BEFORE,
    HISTORY,
    LAGGED,
    NOW,
    PREVIOUS,
    WEIGHT,
    RunArrays,
    RunStats,
    Schedule,
    Trajectory,
)
from .terms import EnergyTerm, TracedEnergy, results_of

EXPLODED = 1e5  # An adjoint that has grown this much more than free flight would make it.
_EARLIER = HISTORY, WEIGHT, PREVIOUS, BEFORE, LAGGED


class StepFields(NamedTuple):
    """What an incremental potential may read of a run. Their values serve only to trace it."""

    now: Field  # The unknown.
    history: Field  # The acceleration is (weight × now + history)/dt².
    weight: Field
    previous: Field  # The unknown a step earlier.
    before: Field  # And two steps earlier.
    lagged: Field  # The unknown a step earlier; or where a step is corrected, its predictor.

    @staticmethod
    def like(start: Floats) -> "StepFields":
        rows = [Field(start) for _ in range(4)]
        return StepFields(rows[0], Field(-start), Field(1.0, shared=True), *rows[1:])


class Motion(NamedTuple):
    x: Floats  # For each step, flat.
    reactions: Floats  # Likewise, for the fixed entries only.
    stats: RunStats


def solve_motion(
    terms: Sequence[EnergyTerm],
    fields: StepFields,
    timed: Mapping[Field, Floats],
    given: RunArrays,
    *,
    method: Multistep,
    members: Sequence[slice],
    fixed: Mask,
    dofs: DegreesOfFreedom,
    labels: Indices,
    max_iterations: int,
    projected: bool,
    gpu: int | None,
) -> Motion:
    """Minimise the terms' sum for each step of the method.

    Args:
        timed: For fields that change with time, their values in each step.
        members: The rows of each body that the limiter watches.
        labels: What messages call the unknown's rows.
        gpu: The number of the one to run on. Steps stay there until the last is done.
    """
    traced = TracedEnergy(terms, fields.now, primal_dual=True, optional=[*fields[1:], *timed])
    operands = [*traced.operands, *map(operand, given)]
    for changing, values in timed.items():
        operands[traced.numbers[changing]] = operand(values)
    assembly = replace(traced.assembly, gpu=gpu)
    balance = Balance(assembly, fields.now.width, fixed.ravel(), dofs, labels)
    numbers = frozenset(traced.numbers[changing] for changing in timed)
    corrected = any(term.positions([LAGGED]) for term in assembly.terms)
    schedule = Schedule(balance, method, numbers, corrected, members, max_iterations, projected)
    node = _MotionNode(schedule, OperandLayout(operands))
    rows = results_of(node, node.layout, operands).reshape(method.steps, node.width)
    return Motion(rows[:, : fixed.size], rows[:, fixed.size :], node.stats)


class _MotionNode(SolverNode[Trajectory]):
    """From the energy's arrays and the `RunArrays`, to each step's displacements and reactions."""

    adjoint_cost = 0.99  # It costs what one tangent does, and watches its own growth.
    first_order_only = "a simulation has first derivatives only. Take differences of the gradient."

    def __init__(self, schedule: Schedule, layout: OperandLayout) -> None:
        self.schedule, self.layout, self.stats = schedule, layout, RunStats()
        fixed, self.gpu = schedule.balance.fixed, schedule.balance.energy.gpu
        self.steps, self.width = schedule.method.steps, len(fixed) + int(np.count_nonzero(fixed))
        self.size = self.steps * self.width
        self.start, self.goals, _, self.shares = range(len(layout.known))[-4:]

    def solve(self, inputs: Floats) -> tuple[Floats, Trajectory]:
        vars(self.stats).update(vars(RunStats()))
        with using(self.gpu), serial_blas():
            arrays = [put(a, self.gpu is not None) for a in self.layout.operands(inputs)]
            given = RunArrays(*arrays[self.start :])
            run = Trajectory(self.schedule, arrays[: self.start], given, self.stats)
            return np.hstack([fetch(run.x[REACH:]), fetch(run.reactions)]).ravel(), run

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
        directions, parameters = run.directions(), [i for i in varied if LAGGED < i < self.start]
        xp, fixed, count = namespace(seeds), run.balance.fixed, len(run.balance.fixed)
        pushed = run.balance.residual.pushed([NOW, *_EARLIER, *parameters])
        results = xp.zeros((len(seeds), self.steps, self.width))
        given = [self.layout.parts(row) for row in seeds]
        windows = [p.get(self.start, xp.zeros(REACH * count)).reshape(REACH, -1) for p in given]
        for step in range(self.steps):
            stencil = _Stencil(run, step)
            earlier = [
                stencil.push(window, parts.get(self.shares))
                for window, parts in zip(windows, given, strict=True)
            ]
            for number in range(len(run.solves[step])):
                arrays = run.restore(step, number)
                solve = run.solver(directions, step, arrays)
                for row, parts, known in zip(results[:, step], given, earlier, strict=True):
                    dx, others = xp.zeros(count), [run.part(i, parts[i], step) for i in parameters]
                    if (goals := parts.get(self.goals)) is not None:
                        dx[fixed] = goals.reshape(self.steps, -1)[step]
                    dx -= solve(pushed([*arrays, dx, *known, *others])[0], False)
                    run.stats.forward_solves += 1
                    if len(row) > count:
                        row[count:] = pushed([*arrays, dx, *known, *others])[0][fixed]
                    row[:count] = known[-1] = dx  # A corrector has it as its lagged one.
            latest = results[:, step, None, :count]
            windows = [np.concatenate([w[1:], dx]) for w, dx in zip(windows, latest, strict=True)]
        return results

    def _backwards(
        self, run: Trajectory, seeds: Floats, read: Indices, sought: list[int]
    ) -> Floats:
        """The seeds are the cotangents of the results that are `read`."""
        directions, parameters = run.directions(), [i for i in sought if LAGGED < i < self.start]
        xp, fixed, count = namespace(seeds), run.balance.fixed, len(run.balance.fixed)
        wanted, width = [*_EARLIER, *parameters, *[NOW] * (self.goals in sought)], self.width
        pulled, of_reactions = (run.balance.residual.pulled(w) for w in (wanted, [NOW]))
        results = xp.zeros((len(seeds), self.layout.size))
        windows = xp.zeros((len(seeds), REACH, count))  # Λ of this step, last, and of those before.
        growth, entries = _AdjointGrowth(len(seeds)), xp.asarray(read % width)
        bounds = np.searchsorted(read, width * np.arange(self.steps + 1))
        for step in range(read[-1] // width, -1, -1):
            stencil, span = _Stencil(run, step), slice(*bounds[step : step + 2])
            own = xp.zeros((len(seeds), width))  # The cotangents of a solve's results.
            own[:, entries[span]] = seeds[:, span]
            later = windows[:, -1]
            windows = np.concatenate([xp.zeros((len(seeds), 1, count)), windows[:, :-1]], axis=1)
            last = len(run.solves[step]) - 1
            for number in range(last, -1, -1):
                arrays = run.restore(step, number)
                solve = run.solver(directions, step, arrays)
                for i, (result, window, seed) in enumerate(zip(results, windows, own, strict=True)):
                    direct, weights = seed[:count], xp.zeros(count)
                    weights[fixed] = seed[count:]
                    if weights.any():
                        direct = direct + of_reactions([*arrays, weights])[0]
                    weights -= solve(later[i] + direct, True)
                    run.stats.adjoint_solves += 1
                    back = dict(zip(wanted, pulled([*arrays, weights]), strict=True))
                    parts = self.layout.parts(result)
                    for array in parameters:
                        run.part(array, parts[array], step)[:] += back[array]
                    if NOW in back:
                        moved = (later[i] + seed[:count] + back[NOW])[fixed]
                        parts[self.goals].reshape(self.steps, -1)[step] += moved
                    if number == last:
                        growth.record(i, run.method.frame(step), direct, back[HISTORY])
                    stencil.pull(back, window, parts.get(self.shares))
                    seed[:], later[i] = 0, back[LAGGED]
            windows[:, -1] += later
        for result, window in zip(results, windows, strict=True):
            if (start := self.layout.parts(result).get(self.start)) is not None:
                start[:] = window.ravel()
        growth.report(run.stats)
        return results


class _Stencil:
    """How what a step reads depends on its window of displacements, and on the limiter's shares.

    It is linear in the window, but for the limiter's θ, which is in the weights.
    """

    def __init__(self, run: Trajectory, step: int) -> None:
        self._weights, self._limited = run.weights(step)[:-1], 0 < run.limits[step] < 1
        if self._limited:
            window, correction = run.window(step), run.scheme(step).correction
            self._history, self._weight = correction[:-1] @ window, correction[-1:]  # By θ.
            with suspended():
                slopes = grad(lambda c: run.method.limiter(c, step)[0])(run.centres(window))
            sizes = [own.stop - own.start for own in run.schedule.members]
            by_row = put(slopes.repeat(sizes, axis=1), is_remote(window))
            self._by_window = (by_row * run.given.shares[:, None]).reshape(window.shape)  # Of θ.
            self._by_shares = np.sum(by_row * window.reshape(by_row.shape), axis=(0, 2))

    def push(self, window: Floats, shares: Floats | None) -> list[Floats]:
        """From their tangents, those of the `_EARLIER` arrays."""
        history, weight = self._weights @ window, 0 * self._weights[:1]
        if self._limited:
            theta = np.vdot(self._by_window, window)
            theta += 0 if shares is None else self._by_shares @ shares
            history, weight = history + theta * self._history, theta * self._weight
        return [history, weight, window[-1], window[-2], window[-1]]

    def pull(self, back: Mapping[int, Floats], window: Floats, shares: Floats | None) -> None:
        """Add to their cotangents, from those of all these arrays but the lagged one."""
        window += self._weights[:, None] * back[HISTORY]
        window[-1] += back[PREVIOUS]
        window[-2] += back[BEFORE]
        if self._limited:
            theta = back[HISTORY] @ self._history + back[WEIGHT] @ self._weight
            window += theta * self._by_window
            if shares is not None:
                shares += theta * self._by_shares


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
