"""Dynamic shapes: arrays whose length may differ in a replay, as a solver's own steps do.

Such a traced array has no `slots` until something asks for them, and that holds replays to the
present length. Only indexing avoids it: of the first or last entry, or along the other axes.
"""

from typing import Any, NamedTuple

import numpy as np

from ..graph.operations import EQ
from ..graph.structure import ASSUME
from .tape import Tape


class Length:
    """A length that a node checks whenever a replay needs its result `witness`."""

    def __init__(self, tape: Tape, witness: int) -> None:
        self.tape, self.witness, self.held = tape, witness, False

    def hold(self) -> None:
        if self.tape.open and not self.held:
            graph = self.tape.graph
            graph.append(ASSUME, (np.array([graph.apply(EQ, self.witness, self.witness)]),), 0)
        self.held = True


class Elastic(NamedTuple):
    """The slots of a vector or a matrix, whose `axis` has that length."""

    length: Length
    slots: np.ndarray
    ends: np.ndarray  # The first and last along the axis. They differ even if it has one entry.
    axis: int

    def transposed(self) -> "Elastic":
        return Elastic(self.length, self.slots.T, self.ends.T, self.slots.ndim - 1 - self.axis)

    def pick(self, key: Any) -> Any:
        """The slots at `key`, or an Elastic; or None if they depend on the length."""
        parts = list(key) if type(key) is tuple else [key]
        missing = [slice(None)] * (self.slots.ndim - len(parts))
        parts = (
            [slice(None), *missing, *parts[1:]] if parts and parts[0] is ... else parts + missing
        )
        if self.length.held or len(parts) != self.slots.ndim or not all(map(_is_basic, parts)):
            return None
        along, key = parts[self.axis], tuple(parts)
        if along == slice(None):
            axis = sum(type(part) is slice for part in parts[: self.axis])
            return Elastic(self.length, self.slots[key], self.ends[key], axis)
        if along not in (0, -1):
            return None
        return (self.ends if self.slots.shape[self.axis] == 1 else self.slots)[key]


def _is_basic(part: Any) -> bool:
    if type(part) is slice:
        return all(x is None or type(x) is int for x in (part.start, part.stop, part.step))
    return type(part) is int or isinstance(part, np.integer)
