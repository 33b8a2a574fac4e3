"""Garbage collection for the trace of a whole program, which would grow with each epoch.

It is a copying collector. The roots are the traced values that are still alive, to each of which
the tape holds a weak reference.
"""

from collections.abc import Callable

import numpy as np

from ...graph.derivatives import COPY, dependents
from ...graph.function import needed_blocks, renamed
from ...graph.graph import Graph, Indices, joined
from ...trace.array import Traced
from ...trace.slots import owner_of
from ...trace.tape import Tape, active
from .watching import history, watch_slots

_GROWTH = 2_000_000  # Slots that the trace may gain between collections.


class Compactor:
    """Is called after each iteration of a training loop. Make it before any traced value."""

    def __init__(self, tape: Tape) -> None:
        self.tape, self.limit = tape, _GROWTH
        self.live: dict[int, Callable[[], Traced | None]] = {}
        tape.live = self.live

    def __call__(self) -> None:
        """Start a new graph, of the live values and how they depend on live watched ones."""
        tape = self.tape
        if tape.graph.size + 200 * len(tape.graph.blocks) < self.limit:
            return
        if tape.derivatives or active() is not tape:
            return
        old, new = tape.graph, Graph()
        old.settle()
        live = [
            x for ref in list(self.live.values()) if (x := ref()) is not None and x.tape is tape
        ]
        owners = {
            id(owner_of(x.array)): owner_of(x.slots) for x in live if type(x.slots) is not int
        }
        arrays = [owner.ravel("K").view(np.intp) for owner in owners.values()]
        scalars = [x for x in live if type(x.slots) is int]
        slots = np.unique(joined([*arrays, np.array([x.slots for x in scalars], np.intp)]))
        names = _carried_over(old, new, slots)
        for array in arrays:
            array[:] = names[array]
        for x in scalars:
            x.slots = names.item(x.slots)
        tape.graph = new
        tape.squares.clear()
        tape.tables.clear()
        self.limit = _GROWTH + 2 * (new.size + 200 * len(new.blocks))


def _carried_over(old: Graph, new: Graph, slots: Indices) -> Indices:
    """Put the live slots into a new graph, and give each old slot's name there."""
    before, after = history(old), history(new)
    watched = slots[before.filled[slots] >= 0]
    seeing = watched[~before.is_data(watched)]
    steps = {old.blocks[time - 1].start for time in before.steps}
    old.blocks = [block for block in old.blocks if block.size]
    seen = dependents(old.size, old.blocks, seeing) if steps else slots
    old.blocks = [b for b in old.blocks if b.start not in steps or seen[b.operands[0]].any()]
    blocks = needed_blocks(old, 0, [slots])[0]
    moving = dependents(old.size, blocks, watched)
    sources = np.isin(np.arange(old.size), watched)
    blocks = [b for b in blocks if any(np.any(moving[operand]) for operand in b.operands)]
    kept = np.union1d(slots, joined(np.ravel(x) for b in blocks for x in b.operands))
    names = np.zeros(old.size, np.intp)
    names[kept] = new.constants(old.values[kept])
    names[watched] = watch_slots(new, new.constants(old.values[watched]))
    for block in blocks:
        if block.op is COPY and (block.start in steps or sources[block.span].any()):
            operands = np.broadcast_to(renamed(block, names)[0], block.size)
            names[block.span] = watch_slots(new, operands, block.start in steps)
        else:
            names[block.span] = new.repeat(block, renamed(block, names))
    after.asked.note(names[watched], before.asked[watched])
    after.clock = before.clock
    return names
