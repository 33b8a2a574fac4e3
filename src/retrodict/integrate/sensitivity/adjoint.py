"""The discrete adjoint of a solve, in bounded memory.

The forward pass fills a tape of limited length again and again, and keeps a checkpoint at some
of the times when it empties it. Going back, each stretch is solved again from its checkpoint,
which gives the very same steps. If checkpoints get too many, every other one is dropped, and the
longer stretches are reversed in the same way.
"""

import ctypes
from dataclasses import replace
from typing import Any

import numpy as np

from ...graph.graph import Floats
from ...kernels.kernel import Kernel, address
from ...kernels.loops import native_loop
from ...runtime import parallel
from ..driver.solver import Plan, Run
from ..native import records as s

TAPE_BYTES = 8 << 20
CHECKPOINT_BYTES = 32 << 20
# A large model has room for this many steps and checkpoints, if each set fits in so many bytes.
_RECORDS, _CHECKPOINTS, _MOST_BYTES = 256, 32, 512 << 20


class Adjoint:
    """The plan's lanes carry probes: tangents that make error control cover the derivatives.

    If `quiet`, it neither raises nor warns: `ending` is the last state of the forward run.
    """

    def __init__(self, plan: Plan, quiet: bool = False) -> None:
        system, self.quiet = plan.system, quiet
        stages = system.layered * (plan.options.explicit_method(system.rough).last + 1)
        record = 8 * (s.HEADER + (1 + stages) * system.n + system.memory)
        records = max(TAPE_BYTES // record, min(_RECORDS, _MOST_BYTES // record), 16)
        self.forward = Run(plan, tape_limit=records, stages=stages)
        self.backward = Run(replace(plan, lanes=1, directions=0), switching=0, stages=stages)
        pair = 2 * self.forward.snapshot()[1].nbytes + 2000
        roomy = min(_CHECKPOINTS // 2, _MOST_BYTES // pair)
        self.checkpoints = 2 * max(CHECKPOINT_BYTES // pair, roomy, 4)
        loop = native_loop("integrate.sensitivity.backward", "backward", "the adjoint's loop")
        self.sweep = Kernel(loop.address).bind(ctypes.addressof(self.backward.state))
        self._solved: Any = None  # The checkpoints of a forward pass that is yet to be reversed.

    def solve(self, inputs: Floats) -> Floats:
        """The plan's outputs. If the next call has the same inputs, it only has to go back."""
        self.inputs, self._solved = inputs.copy(), None
        solved = self._advance(None, None)
        if self.quiet:
            self.ending = type(state := self.forward.state).from_buffer_copy(state)
        else:
            self.forward.complete()
        self.backward.state.terminal, self._solved = self.forward.state.terminal, solved
        return self.forward.outputs

    def __call__(self, inputs: Floats, cotangents: Floats) -> Floats:
        """For each row of cotangents, those of the times, the state and the active parameters."""
        plan, backward = self.forward.plan, self.backward
        system, times = plan.system, (1 + plan.samples) * plan.lanes
        backward.part("times")[:] = inputs[: times : plan.lanes]
        backward.part("p")[: system.size] = inputs[times + system.n * plan.lanes :][: system.size]
        if self._solved is None or self.inputs.tobytes() != inputs.tobytes():
            self.solve(inputs)
        solved, self._solved, self.cotangents = self._solved, None, cotangents
        self.sums = np.zeros((len(cotangents), 1 + plan.samples + system.n + len(plan.active)))
        self.pending = np.zeros((len(cotangents), 2))
        self._reverse(*solved)
        return self.sums

    def _fill_tape(self, checkpoint: Any, first: bool) -> bool:
        """Solve until the tape is full, and say whether there is more."""
        run, state = self.forward, self.forward.state
        if first and checkpoint is None:
            run.start(self.inputs)
        else:
            if first:
                run.restore(checkpoint)
            state.taped = 0
        while state.status == s.PAUSED and state.taped < state.tape_limit:
            run.resume()
        return bool(state.status == s.PAUSED)

    def _advance(self, checkpoint: Any, stretches: int | None) -> tuple[list[Any], int, int]:
        """Solve for so many tapes' worth from a checkpoint; by default all, from the start."""
        kept, stride, count = [checkpoint], 1, 0
        while self._fill_tape(checkpoint, first=count == 0) and count + 1 != stretches:
            count += 1
            if count % stride == 0:
                kept.append(self.forward.snapshot())
                if len(kept) > self.checkpoints:
                    kept, stride = kept[::2], 2 * stride
        return kept, stride, count

    def _reverse(self, kept: list[Any], stride: int, count: int) -> None:
        """Reverse the tape as it is, and the `count` before it, of which some have checkpoints."""
        self._sweep_tape()
        while kept:
            checkpoint = kept.pop()
            if left := min(stride, count - len(kept) * stride):
                self._reverse(*self._advance(checkpoint, left))

    def _sweep_tape(self) -> None:
        run, state = self.backward, self.backward.state
        run.use_log(s.TAPE, self.forward.logs[s.TAPE])
        parts = run.part("time_adjoints"), run.row(s.ADJOINT), run.part("totals")
        first, second = len(parts[0]), len(parts[0]) + len(parts[1])
        for cotangent, sums, pending in zip(self.cotangents, self.sums, self.pending, strict=True):
            parts[0][:], parts[1][:], parts[2][:] = sums[:first], sums[first:second], sums[second:]
            state.shift_adjoint, state.end_adjoint = pending
            state.cotangents, state.taped = address(cotangent), self.forward.state.taped
            while state.taped:
                parallel.checkpoint()
                self.sweep()
            np.concatenate(parts, out=sums)
            pending[:] = state.shift_adjoint, state.end_adjoint
