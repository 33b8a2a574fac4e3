"""The graph: numbered slots that hold one number each, filled by blocks of one operation.

An array of numbers is an integer array of slots, so whatever only moves data (a slice, a
transpose, a concatenation) is NumPy acting on that array and adds nothing to the graph.
"""

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..errors import TraceError, user_place
from ..runtime.memory import SURELY_FITS, check_memory

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Slots = Any  # One slot as an int, or Indices.

# Every graph starts with these two slots. A derivative in slot ZERO is structurally zero.
ZERO, ONE = 0, 1

# What a slot depends on: nothing; an argument with a value; or the time and state of a model,
# which have no value while it is traced. A result has the highest level among its operands.
CONSTANT, VARIABLE, SYMBOLIC = 0, 1, 2

MAX_SLOTS = 200_000_000  # About 8 GB, with their operands.
_SMALLER = "Use fewer samples or smaller arrays, or differentiate the work in parts"


def check_size(count: int, limit: int, cure: str) -> None:
    if count > limit:
        raise TraceError(
            f"{user_place()}: this needs {count:,} traced numbers, and the limit is {limit:,}. "
            f"{cure}."
        )


def _check_room(slots: int) -> None:
    """So many more slots take a value and two operands each, and room to grow."""
    if 32 * slots > SURELY_FITS:
        check_memory(32 * slots, f"{user_place()}: tracing {slots:,} more numbers", _SMALLER)


class Primitive:
    """What a block does."""

    elementwise = False

    def value(self, *operands: Any) -> Any:
        """The results, from the values of the operands."""
        raise NotImplementedError

    def levels(self, size: int, *operands: Any) -> Any:
        """The levels of the results, from those of the operands."""
        return max(np.max(operand, initial=CONSTANT) for operand in operands)

    @property
    def key(self) -> Hashable:
        """Equal for primitives that do the same."""
        return self


class Block(NamedTuple):
    """Fills `size` slots from `start`. An operand is one slot for all, or a flat array."""

    op: Any
    operands: tuple[Slots, ...]
    start: int
    size: int

    @property
    def results(self) -> Slots:
        return self.start if self.size == 1 else np.arange(self.start, self.start + self.size)

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.size)

    def rows(self) -> Iterable[tuple[int, ...]]:
        """For each result of an elementwise block, the slots of its operands."""
        if self.size == 1:
            return [self.operands]
        return zip(*[spread(slots, (self.size,)).tolist() for slots in self.operands], strict=True)


def evaluate(blocks: Iterable[Block], values: Floats) -> None:
    """Fill in `values` with NumPy."""
    with np.errstate(all="ignore"):
        for op, operands, start, size in blocks:
            values[start : start + size] = op.value(*[values[slots] for slots in operands])


class Graph:
    """A growing list of blocks. Values are computed when they are asked for."""

    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self.size = 2
        self.values = np.zeros(256)
        self.values[ONE] = 1.0
        self._levels = bytearray(256)  # Quicker than an array for one slot at a time.
        self.levels = np.frombuffer(self._levels, np.uint8)
        self._evaluated = 0
        self._known: dict[Hashable, int] = {}
        self._numbers: dict[int, tuple[int, Any]] = {}

    def _allocate(self, size: int) -> int:
        start = self.size
        if start + size > MAX_SLOTS:
            check_size(start + size, MAX_SLOTS, _SMALLER)
        self.size += size
        if self.size > len(self._levels):
            _check_room(self.size)
            self.values = np.concatenate([self.values, np.zeros(self.size)])
            self._levels = self._levels + bytes(self.size)
            self.levels = np.frombuffer(self._levels, np.uint8)
        return start

    def source(self, values: ArrayLike, level: int) -> Indices:
        """A run of new slots that no block fills, shaped like `values`."""
        values = np.asarray(values, dtype=float)
        start = self._allocate(values.size)
        self.values[start : self.size] = values.ravel()
        if level:
            self.levels[start : self.size] = level
        return np.arange(start, self.size).reshape(values.shape)

    def symbols(self, *shape: int) -> Indices:
        return self.source(np.zeros(shape), SYMBOLIC)

    def constants(self, values: ArrayLike) -> Indices:
        """Slots for an array, in which zeros are structural."""
        slots = self.source(values, CONSTANT)
        slots[np.equal(values, 0)] = ZERO
        return slots

    def number(self, value: Any) -> int:
        """The slot of a constant.

        Numbers are matched by identity, never by value: were two merged because they happen to
        be equal, changing one would change the graph's structure and so recompile it.
        """
        if value == 0:
            return ZERO
        if (known := self._numbers.get(id(value))) is not None:
            return known[0]
        slot = self._allocate(1)
        self.values[slot] = value
        self._numbers[id(value)] = slot, value
        return slot

    def level(self, slots: Slots) -> int:
        if type(slots) is int:
            return self._levels[slots]
        return int(self.levels[slots].max(initial=CONSTANT))

    def append(self, op: Primitive, operands: tuple[Slots, ...], size: int) -> Indices:
        """Add a block with `size` results. A block of constants is evaluated instead."""
        levels = op.levels(size, *[self.levels[slots] for slots in operands])
        if not op.elementwise and np.count_nonzero(levels == SYMBOLIC):
            levels = SYMBOLIC  # Such a block cannot be split between a model and its caller.
        block = Block(op, operands, self._allocate(size), size)
        self.levels[block.span] = levels
        if varying := np.count_nonzero(levels):
            self.blocks.append(block)
        if varying < getattr(levels, "size", 1):  # Whatever is constant has its value at once.
            evaluate([block], self.values)
        return np.arange(block.start, self.size)

    def apply(self, op: Primitive, *operands: Slots) -> Slots:
        """An elementwise operation, with NumPy's broadcasting."""
        level = CONSTANT
        for operand in operands:
            if type(operand) is not int:
                return self._apply_to_arrays(op, operands)
            if self._levels[operand] > level:
                level = self._levels[operand]
        key = op, operands
        if (slot := self._known.get(key)) is None:
            self._known[key] = slot = self._allocate(1)
            block = Block(op, operands, slot, 1)
            if level:
                self._levels[slot] = level
                self.blocks.append(block)
            else:
                evaluate([block], self.values)
        return slot

    def _apply_to_arrays(self, op: Primitive, operands: tuple[Slots, ...]) -> Indices:
        together = np.broadcast(*operands)
        shape, size = together.shape, together.size
        check_size(size, MAX_SLOTS, _SMALLER)
        _check_room(size)
        if size <= 1:
            scalars = [slots if type(slots) is int else slots.item() for slots in operands if size]
            return np.full(shape, self.apply(op, *scalars) if size else ZERO, np.intp)
        flat = tuple([slots if type(slots) is int else spread(slots, shape) for slots in operands])
        return self.append(op, flat, size).reshape(shape)

    def repeat(self, block: Block, operands: tuple[Slots, ...]) -> Slots:
        """Add a block like `block`, on other operands."""
        if block.op.elementwise and block.size == 1:
            return self.apply(block.op, *operands)
        return self.append(block.op, operands, block.size)

    def value(self, slots: Slots) -> Any:
        """The values in slots that are not symbolic."""
        self.settle()
        return self.values[slots]

    def settle(self) -> None:
        """Evaluate the blocks added since the last call. One that raises is not tried again."""
        if self._evaluated < len(self.blocks):
            evaluate(self._pending(), self.values)

    def _pending(self) -> Iterable[Block]:
        while self._evaluated < len(self.blocks):
            block = self.blocks[self._evaluated]
            self._evaluated += 1
            if block.size == 1:
                if self._levels[block.start] < SYMBOLIC:
                    yield block
            elif block.size == 0 or self.levels[block.span].min() < SYMBOLIC:
                yield block


def mix(hashes: np.ndarray, operands: Any) -> np.ndarray:
    """The 64-bit hashes of formulas, with one more operand in each."""
    hashes = (hashes * np.uint64(0x9E3779B97F4A7C15)) ^ operands
    return (hashes ^ (hashes >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)


def spread(slots: Slots, shape: tuple[int, ...]) -> Indices:
    """A flat copy of `slots`, broadcast to `shape`."""
    copy = np.empty(shape, np.intp)
    copy[...] = slots
    return copy.ravel()


def joined(parts: Iterable[Indices]) -> Indices:
    """Flat arrays of slots in a row, of which there may be none."""
    return np.concatenate([np.empty(0, np.intp), *parts])


def is_zero(slots: Slots) -> bool:
    return not (np.count_nonzero(slots) if type(slots) is np.ndarray else slots)
