"""A solve on dual numbers as a plain solve of its variational system, which has derivatives."""

from dataclasses import replace

import numpy as np

from ...errors import TraceError
from ...graph import operations as ops
from ...graph.derivatives import independent
from ...graph.graph import ZERO, Graph, Indices, joined
from ..driver.options import Options
from ..driver.plan import SolvePlan
from ..native import codes
from .variational import Layout, has_moving_jumps, variational


class Unfolded:
    """Of a plan with lanes, which is `folded`.

    Attributes:
        plan: The plan without lanes.
        places: For each of its inputs, which of the folded plan's that is; −1 for zero.
        times: Which of those are the tangents of the samples' times, by sample and direction.
    """

    def __init__(self, folded: SolvePlan) -> None:
        base, lanes, k, self.folded = folded.system, folded.lanes, folded.directions, folded
        if base.shifts:
            raise TraceError(
                "third derivatives are not available through times that move, as those of events "
                "do. Take differences of the Hessian instead."
            )
        moving = folded.moving_start or folded.moving_samples
        moving = moving or has_moving_jumps(base, folded.active)
        system = variational(base, k, tuple(folded.active.tolist()), moving)
        self.layout = layout = system.layout
        options = _options(folded.options, layout)
        self.plan = SolvePlan(system, options, folded.samples, folded.event_rows, folded.failures)

        duals = np.arange((1 + folded.samples + base.n) * lanes).reshape(-1, lanes)[:, : 1 + k]
        (times, start), p = np.split(duals, [1 + folded.samples]), duals[-1, 0] + lanes
        states, memory = np.full(system.n, -1), np.full(system.memory, -1)
        states[: start.size] = start.T.ravel()
        if moving:
            states[layout.shift], states[layout.ending] = times[[0, -1], 1:]
        seeds = p + base.size + lanes * np.arange(len(folded.active)) + np.arange(1, 1 + k)[:, None]
        guesses = np.full(layout.observed, -1)
        given = p + np.arange(base.size - len(base.guessed), base.size)
        guesses[layout.variables[0, base.n + base.guessed]] = given
        memory[system.memory - len(system.guessed) :] = guesses[system.n + system.guessed]
        parameters = p + np.arange(base.equations.parameters)
        self.places = joined([times[:, 0], states, parameters, seeds.ravel(), memory])
        self.times = times[1:-1, 1:]

    def arranged(self, rows: Indices) -> Indices:
        """Rows like the folded plan's inputs, as rows like this one's."""
        return np.where(self.places < 0, ZERO, rows[..., self.places])

    def folding(
        self, graph: Graph, results: Indices, inputs: Indices
    ) -> tuple[Indices, Indices, Indices]:
        """The folded plan's outputs from these results, as a formula to differentiate.

        First come the slots that it starts from: copies of the results, and then of some of the
        folded plan's inputs, which are given second.
        """
        layout, samples, k = self.layout, self.plan.samples, self.layout.directions
        moved = inputs[self.times] != ZERO
        read = self.times[moved]
        copies = independent(graph, np.append(results, inputs[read]))
        ends = np.cumsum([samples * layout.observed, 1])
        states, end, table = np.split(copies[: len(results) - codes.SUMMARY], ends)
        states, table = states.reshape(samples, -1), table.reshape(-1, 2 + 2 * layout.observed)

        # From here on the last axis is that of the lanes.
        places, observed = layout.variables[: 1 + k].T, self.folded.system.observed
        sampled, ending = states[:, places], np.append(end, np.full(k, ZERO))
        events = np.full((len(table), 2 + 2 * observed, 1 + k), ZERO)
        events[:, :2, 0] = table[:, :2]
        events[:, 2:] = table[:, 2 + np.vstack([places, layout.observed + places])]
        if layout.moving:
            ending[1:], events[:, 1, 1:] = states[-1, layout.ending], table[:, 2 + layout.shift]
            times = np.full(self.times.shape, ZERO)
            times[moved] = copies[len(results) :]
            times = np.vstack([times, ending[1:]])[:, None]
            change = ops.times(graph, states[:, layout.variables[-1], None], times)
            sampled[..., 1:] = ops.plus(graph, sampled[..., 1:], change)
        outputs = np.full(self.folded.outputs, ZERO).reshape(-1, self.folded.lanes)
        parts = [part.reshape(-1, 1 + k) for part in (sampled, ending, events)]
        outputs[: -codes.SUMMARY, : 1 + k] = np.vstack(parts)
        outputs[-codes.SUMMARY :, 0] = results[-codes.SUMMARY :]
        return copies, read, outputs.ravel()


def _options(options: Options, layout: Layout) -> Options:
    """Each tangent has its state's tolerance. The steps follow z, and not its tangents."""
    rows, n = len(layout.variables), layout.base.n
    atol, fields = np.zeros(layout.n), None
    atol[: rows * n] = np.tile(options.atol, rows)
    if options.fields is not None:
        fields = np.arange(layout.n, dtype=float)
        fields[: rows * n] = (options.fields + n * np.arange(rows)[:, None]).ravel()
    auxiliary = options.auxiliary + (rows - 1) * (layout.base.observed - n)
    return replace(options, atol=atol, fields=fields, invariants=None, auxiliary=auxiliary)
