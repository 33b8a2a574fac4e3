"""Watched variables: those of `grad(y, x)`, like tensors with `requires_grad` in PyTorch.

To differentiate a value that was computed earlier, the variable must have had slots of its own
all along. So each variable that a program uses in that way is *watched* whenever it is assigned.

A field that is replaced after `grad` by it has taken a training *step*. A variable that `grad`
asked about before some step is *data*, and sees through no step. Otherwise a network's slope by its
input would include how that input had trained the network, at a cost that doubles with each epoch.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import takewhile
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ...graph.derivatives import dependents, independent
from ...graph.graph import CONSTANT, ZERO, Graph, Indices, joined
from ...trace.array import Traced, from_flat, lift
from ...trace.tape import active
from .values import Value, is_numeric, numeric


class _Times:
    """For each slot, when something first happened to it; or −1."""

    def __init__(self) -> None:
        self.times = np.full(64, -1, np.int32)

    def __getitem__(self, slots: Indices) -> Any:
        if (missing := slots.max(initial=0) + 1 - len(self.times)) > 0:
            self.times = np.pad(self.times, (0, missing + len(self.times)), constant_values=-1)
        return self.times[slots]

    def note(self, slots: Indices, time: int | Indices) -> None:
        before = self[slots]
        self.times[slots] = np.where(before < 0, time, before)


class History:
    """When slots were filled for a variable, in blocks, and asked about by `grad`, in steps."""

    def __init__(self) -> None:
        self.filled, self.asked = _Times(), _Times()
        self.steps: dict[int, None] = {}  # The times of filling that were steps, in order.
        self.clock = 0  # All the steps so far, with those that have left the graph.

    def is_data(self, slots: Indices) -> Any:
        asked = self.asked[slots]
        return (asked >= 0) & (asked < self.clock)


_HISTORIES: WeakKeyDictionary[Graph, History] = WeakKeyDictionary()


def history(graph: Graph) -> History:
    return _HISTORIES.get(graph) or _HISTORIES.setdefault(graph, History())


def any_watched(graph: Graph, values: Iterable[Value]) -> bool:
    slots = joined(x.flat_slots for x in values if type(x) is Traced)
    return bool((history(graph).filled[slots] >= 0).any())


def watch_sources(graph: Graph) -> None:
    """Watch all the inputs of a trace that has just begun."""
    history(graph).filled.note(np.arange(2, graph.size), 0)


def watch_slots(graph: Graph, slots: Indices, step: bool = False) -> Indices:
    """New slots with the same values, to differentiate by."""
    slots, known = independent(graph, slots), history(graph)
    known.filled.note(slots, len(graph.blocks))
    if step and len(slots):
        known.steps[len(graph.blocks)] = None
    return slots


def watch_copy(value: Value, replaced: Value = None) -> Any:
    """A copy that shares its slots with no other value. It may replace the value of a field."""
    if not is_numeric(value) or (tape := active()) is None:
        return value
    value = lift(numeric(value))
    old = replaced.flat_slots if type(replaced) is Traced and replaced.tape is tape else joined(())
    step = bool((history(tape.graph).asked[old] >= 0).any())
    history(tape.graph).clock += step
    slots = watch_slots(tape.graph, value.flat_slots, step)
    return from_flat(tape, slots, value.shape, value.kind).__copy__()


def watch(value: Value, given: bool = False) -> Any:
    """The value for a watched variable. An array stays the same array.

    A parameter, which is `given`, stays the variable that the caller watches.
    """
    if not is_numeric(value) or (tape := active()) is None:
        return value
    if type(value) is not Traced or not (value.shape or given):
        return watch_copy(value)
    slots = value.flat_slots.copy()
    new = history(tape.graph).filled[slots] < 0
    if not new.all():
        new[np.setdiff1d(np.arange(len(slots)), np.unique(slots, return_index=True)[1])] = True
    if not new.any():
        return value
    if not value.shape:
        return watch_copy(value)
    slots[new] = watch_slots(tape.graph, slots[new])
    value.slots[...] = from_flat(tape, slots, value.shape, value.kind).slots
    return value


@contextmanager
def cut_off(graph: Graph, times: Iterable[int]) -> Iterator[None]:
    """Let the variables that were filled at these times depend on nothing."""
    copies = {time - 1: graph.blocks[time - 1] for time in times}
    if copies:
        graph.settle()
    try:
        for i, block in copies.items():
            graph.blocks[i] = block._replace(operands=(ZERO,))
        yield
    finally:
        for i, block in copies.items():
            graph.blocks[i] = block


def steps_unseen(graph: Graph, variables: Indices) -> list[int]:
    """The times of the steps that these variables do not see through."""
    known = history(graph)
    if not known.is_data(variables).any():
        return []
    return list(takewhile(int(known.filled[variables].min()).__lt__, reversed(known.steps)))


def entangled(graph: Graph, variables: Indices, others: Indices) -> bool:
    """Whether one of these watched slots, which are distinct, is seen in a slot of either list."""
    known, others = history(graph), others[graph.levels[others] > CONSTANT]
    times, data = np.unique(known.filled[variables]).tolist(), known.is_data(variables)
    for chosen, blind in ((variables[~data], False), (variables[data], True)):
        if not len(chosen):
            continue
        first, rest = int(known.filled[chosen].min()), others[others >= chosen.min()]
        later = [time for time in times if time > first and not (blind and time in known.steps)]
        if later or len(rest):
            with cut_off(graph, steps_unseen(graph, chosen)):
                moved = dependents(graph.size, graph.blocks[first:], chosen)
            operands = [graph.blocks[time - 1].operands[0] for time in later]
            if any(moved[slots].any() for slots in (rest, *operands)):
                return True
    return False
