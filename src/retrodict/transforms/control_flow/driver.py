"""The driver of a loop's native code: its memory, its checkpoints, and what it asks of Python."""

from dataclasses import replace

import numpy as np

from ...errors import Error
from ...graph.graph import Floats, joined
from ...graph.structure import Check, Node, Stale
from ...kernels.compiler import compiled, is_small
from ...kernels.interpreter import interpret
from ...kernels.kernel import Kernel, address, aligned, callback, take_error
from ...kernels.loops import native_loop
from ...runtime import parallel
from ...runtime.memory import check_memory
from .body import Body
from .composite import HOT, WIDE, Workspace, building
from .native import state as s

CHECKPOINT_BYTES = 32 << 20
_FEW_CHECKPOINTS = 64  # There is always room for these, however large the carry.
_SPELL = 20_000  # Operations between looks at the clock.
_MUCH = 50_000_000  # A wide body is compiled once it is to do so many operations in all.


class StaleStep(Stale):
    """A step that leaves the path on which its body was traced, from this `carry`."""

    def __init__(self, step: int, carry: Floats) -> None:
        self.step, self.carry = step, carry


def checkpoint_levels(length: int, room: int) -> tuple[int, int]:
    """The fewest levels that reverse so many steps within `room` checkpoints, and their bits."""
    needed = max((length - 1).bit_length(), 1)
    for levels in range(1, needed + 1):
        if length <= room or levels << -(-needed // levels) <= room:
            break
    return levels, -(-needed // levels)


class LoopDriver:
    """Takes `length` steps of a body; backwards, if it is the adjoint of a `primal` loop."""

    def __init__(self, body: Body, length: int, primal: "LoopDriver | None" = None) -> None:
        code = native_loop("transforms.control_flow.native.steps", "take_steps", "rd.scan's loop")
        self.state = state = s.LoopState()
        self.kernel, function = Kernel(code.address, code, self, primal, state=state), body.function
        # Checks would keep a body from being compiled, so their conditions become results. Not so
        # beside a node, which may rely on a check before it.
        nodes = any(isinstance(block.op, Node) for block in function.blocks)
        blocks = [block for block in function.blocks if nodes or block.size]
        checks = [block for block in function.blocks if not (nodes or block.size)]
        self._checks: list[Check] = [block.op for block in checks for _ in block.operands[0]]
        holds = joined(block.operands[0] for block in checks)
        self._function = replace(function, blocks=blocks, outputs=(*function.outputs, holds))
        self._place, self._work = body.place, 0
        state.length, state.checks, state.y_size = length, len(holds), len(function.outputs[1])
        state.carry_size, state.parameter_size, state.x_size = map(len, function.inputs[:3])
        state.spell = 0 if nodes else _SPELL // (1 + function.work + state.carry_size)
        state.hold(carry=aligned(state.carry_size), next_carry=aligned(state.carry_size))
        state.hold(holds=np.empty(len(holds)))
        self._python = callback(self._assist, ())
        state.python, state.warming = self._python.handle, function.work >= WIDE and not body.eager
        if body.eager and (state.parameter_size < 10 * function.work or is_small(self._function)):
            self._use(compiled(self._function)())
        else:  # The parameters may be long tables, which an interpreter would copy at every step.
            carry, places, *rest = function.inputs
            state.hold(places=places.astype(np.int64), memory=(memory := function.values.copy()))
            state.residents, inputs = len(places), (carry, places[:0], *rest)
            self._use(interpret(replace(self._function, inputs=inputs), memory))
        if primal is not None:
            primal._keep_checkpoints()
            state.primal = primal.kernel.handle

    def _use(self, body: Kernel) -> None:
        self._body, self.state.body = body, body.handle

    def _keep_checkpoints(self) -> None:
        if (state := self.state).levels:
            return
        room = max(CHECKPOINT_BYTES // (8 * state.carry_size or 1), _FEW_CHECKPOINTS)
        levels, state.bits = checkpoint_levels(state.length, room)
        size = (state.length if levels == 1 else levels << state.bits) * state.carry_size
        check_memory(8 * size, "the checkpoints of this loop", "Carry less from step to step")
        inputs = 1 + state.carry_size + state.parameter_size + state.length * state.x_size
        state.hold(checkpoints=np.empty(size), saved_inputs=np.empty(inputs))
        state.hold(unwanted=np.empty(state.y_size))
        state.levels = levels

    def _assist(self) -> None:
        state = self.state
        try:
            if state.reason == s.RAISED:
                raise take_error()
            if state.reason == s.CHECK:
                for i in np.flatnonzero(state.arrays["holds"] == 0):
                    self._checks[i].fail()
        except Stale:
            buffers = state.arrays["carry"], state.arrays["next_carry"]  # They take turns.
            raise StaleStep(
                state.step, next(x for x in buffers if address(x) == state.carry).copy()
            ) from None
        except Exception as error:
            if self._place:
                name_step(error, self._place, state.step)
            raise
        if state.reason == s.WARM_UP:
            self._work += state.length * self._function.work
            if HOT.get() or self._work >= _MUCH:
                with building(Workspace()):
                    self._use(compiled(self._function)())
                state.warming = state.residents = 0
        parallel.checkpoint()


def name_step(error: Exception, place: str, step: int) -> None:
    """Say where in a loop an error arose: in our own message, or in a note to another's."""
    where = f"{place}: in step {step:,} of rd.scan"
    if isinstance(error, Error):
        error.args = (f"{where}: {error}",)
    else:
        error.add_note(f"{where}.")
