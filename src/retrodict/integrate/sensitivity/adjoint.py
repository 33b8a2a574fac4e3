"""The discrete adjoint of a solve, in bounded memory by checkpointing.

The forward pass fills a tape of limited length again and again, and keeps a checkpoint at some
of the times when it empties it. Going back, each stretch is solved again from its checkpoint,
which gives the very same steps. If checkpoints get too many, every other one is dropped, and the
longer stretches are reversed in the same way.
"""

from dataclasses import replace

import numpy as np

from ...graph.graph import Floats
from ...runtime import parallel
from ..driver.plan import SolvePlan
from ..driver.solver import Checkpoint, Solver
from ..native import codes
from ..native.layout import loop_kernel
from ..native.records import SolveProgress

TAPE_BYTES = 8 << 20
CHECKPOINT_BYTES = 32 << 20
# A large model has room for this many steps and checkpoints, if each set fits in so many bytes.
_RECORDS, _CHECKPOINTS, _MOST_BYTES = 256, 32, 512 << 20

_Pass = tuple[list[Checkpoint | None], int, int]  # Checkpoints, their stride, and the tapes filled.


class DiscreteAdjoint:
    """The plan's lanes carry probes: tangents that make error control cover the derivatives.

    If `quiet`, it neither raises nor warns: `ending` and `doubted` say how the solve went.
    """

    def __init__(self, plan: SolvePlan, quiet: bool = False) -> None:
        traits, self.quiet = plan.methods[0].traits, quiet
        stages = (traits.stages + 2) * (plan.system.layered and traits.stages_are_rates)
        self.forward, self.backward = Solver(plan), Solver(replace(plan, lanes=1, directions=0))
        self.backward.state.settings.switching = False  # The tape says which method to use.
        self.backward.keep_tape(stages)
        record = 8 * self.forward.keep_tape(stages)
        records = max(TAPE_BYTES // record, min(_RECORDS, _MOST_BYTES // record), 16)
        self.forward.state.logs.tape_limit = records
        pair = 2 * sum(part.nbytes + 150 for part in self.forward.checkpoint())
        roomy = min(_CHECKPOINTS // 2, _MOST_BYTES // pair)
        self.checkpoints = 2 * max(CHECKPOINT_BYTES // pair, roomy, 4)
        loop = "sensitivity.backward", "backward", "the adjoint's loop"
        self._sweep = loop_kernel(self.backward.state, *loop).bind()
        self._pass: _Pass | None = None  # A forward pass that is yet to be reversed.

        # What one row of cotangents carries from tape to tape. The first three are its results.
        arena, size, state = self.backward.arena, self.backward.state.size, self.backward.state
        self._cotangents = [
            arena["adjoint.times"],
            arena["work.adjoint"][: size.n],
            arena["adjoint.parameters"],
            arena["work.history_adjoint"][: state.logs.history * size.length],
            *map(arena.field, ("adjoint.crossing_time", "adjoint.ending")),
        ]
        self._ends = np.cumsum([len(part) for part in self._cotangents]).tolist()

    def solve(self, inputs: Floats) -> Floats:
        """The forward pass, and the plan's outputs."""
        self.inputs, self._pass, state = inputs.copy(), None, self.forward.state
        solved = self._advance(None, None)
        if self.quiet:
            self.ending = SolveProgress.from_buffer_copy(state.progress)
            self.doubted = state.events.doubted
        else:
            self.forward.complete()
        self.backward.state.events.terminal, self._pass = state.events.terminal, solved
        return self.forward.outputs

    def pull(self, cotangents: Floats) -> Floats:
        """For each row of cotangents, those of the times, the state and the active parameters.

        It uses up the forward pass, so that a second call solves again.
        """
        plan, arena, inputs = self.forward.plan, self.backward.arena, self.inputs
        system, times = plan.system, (1 + plan.samples) * plan.lanes
        arena["span.times"][:] = inputs[: times : plan.lanes]
        arena["model.p"][: system.size] = inputs[times + system.n * plan.lanes :][: system.size]
        if self._pass is None:
            self.solve(inputs)
        solved, self._pass = self._pass, None
        assert solved is not None
        self._seeds, self._sums = cotangents, np.zeros((len(cotangents), self._ends[-1]))
        self._reverse(*solved)
        return self._sums[:, : self._ends[2]]

    def _fill_tape(self, checkpoint: Checkpoint | None, first: bool) -> bool:
        """Solve until the tape is full, and say whether there is more."""
        solver, counts = self.forward, self.forward.state.counts
        if first and checkpoint is None:
            solver.start(self.inputs)
        else:
            if first and checkpoint is not None:
                solver.restore(checkpoint)
            counts.records = 0
        while solver.status == codes.PAUSED and counts.records < solver.state.logs.tape_limit:
            solver.resume()
        return solver.status == codes.PAUSED

    def _advance(self, checkpoint: Checkpoint | None, tapes: int | None) -> _Pass:
        """Solve for so many tapes' worth from a checkpoint; by default all, from the start."""
        kept, stride, count = [checkpoint], 1, 0
        while self._fill_tape(checkpoint, first=count == 0) and count + 1 != tapes:
            count += 1
            if count % stride == 0:
                kept.append(self.forward.checkpoint())
                if len(kept) > self.checkpoints:
                    kept, stride = kept[::2], 2 * stride
        return kept, stride, count

    def _reverse(self, kept: list[Checkpoint | None], stride: int, count: int) -> None:
        """Reverse the tape as it is, and the `count` before it, of which some have checkpoints."""
        self._sweep_tape()
        while kept:
            checkpoint = kept.pop()
            if left := min(stride, count - len(kept) * stride):
                self._reverse(*self._advance(checkpoint, left))

    def _sweep_tape(self) -> None:
        solver, counts = self.backward, self.backward.state.counts
        solver.use_log(codes.TAPE, self.forward.logs[codes.TAPE])
        for seeds, sums in zip(self._seeds, self._sums, strict=True):
            for part, end in zip(self._cotangents, self._ends, strict=True):
                part[:] = sums[end - len(part) : end]
            solver.arena.hold("adjoint.outputs", seeds)
            counts.records = self.forward.state.counts.records
            while counts.records:
                parallel.checkpoint()
                self._sweep()
            np.concatenate(self._cotangents, out=sums)
