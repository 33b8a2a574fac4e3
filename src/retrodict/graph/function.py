"""Functions: the part of a graph that leads from given inputs to given outputs."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .graph import (
    CONSTANT,
    ONE,
    SYMBOLIC,
    ZERO,
    Block,
    Floats,
    Graph,
    Indices,
    Slots,
    evaluate,
    mix,
)


@dataclass(frozen=True, eq=False)
class Function:
    """Blocks on slots of their own. Inputs and outputs are flat arrays of slots."""

    blocks: list[Block]
    values: Floats  # One for each slot; those of the constants are set.
    constants: Indices
    inputs: tuple[Indices, ...]
    outputs: tuple[Indices, ...]

    @cached_property
    def key(self) -> Hashable:
        """Equal for functions that compute the same from the same inputs."""
        blocks = [
            (op.key, *[slots if type(slots) is int else slots.tobytes() for slots in operands])
            for op, operands, _, _ in self.blocks
        ]
        ends = [slots.tobytes() for slots in (*self.inputs, *self.outputs)]
        return (*blocks, *ends, self.values[self.constants].tobytes())

    @cached_property
    def work(self) -> int:
        """About how many operations one evaluation takes."""
        return sum(block.size for block in self.blocks) + sum(
            len(block.operands[0]) for block in self.blocks if hasattr(block.op, "counts")
        )

    def __call__(self, *arguments: ArrayLike) -> list[Floats]:
        """Evaluate with NumPy."""
        values = self.values.copy()
        for slots, argument in zip(self.inputs, arguments, strict=True):
            values[slots] = argument
        evaluate(self.blocks, values)
        return [values[slots] for slots in self.outputs]

    def inline(
        self,
        graph: Graph,
        *arguments: Slots,
        rewrite: Callable[[Block, tuple[Slots, ...]], Slots] | None = None,
    ) -> list[Indices]:
        """Add the blocks to a graph. `rewrite` may put something else in a block's place."""
        placed = np.empty(len(self.values), np.intp)
        placed[:2] = ZERO, ONE
        placed[self.constants] = graph.source(self.values[self.constants], CONSTANT)
        for slots, argument in zip(self.inputs, arguments, strict=True):
            placed[slots] = argument
        for block in self.blocks:
            placed[block.span] = (rewrite or graph.repeat)(block, renamed(block, placed))
        return [placed[slots] for slots in self.outputs]


def renamed(block: Block, names: Indices) -> tuple[Slots, ...]:
    """The block's operands, with slot s called names[s]."""
    return tuple([names.item(s) if type(s) is int else names[s] for s in block.operands])


def formulas(function: Function, leaves: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """For each slot a hash of the formula that it holds, from such hashes of the given slots."""
    hashes = leaves.copy()
    for block in function.blocks:
        op = block.op
        name = repr(op) if op.elementwise else type(op).__name__
        mixed = np.full(block.size, crc32(name.encode()), np.uint64)
        for slots in block.operands:
            if op.elementwise:
                mixed = mix(mixed, hashes[slots])
                continue
            placed = mix(np.arange(np.size(slots), dtype=np.uint64), hashes[slots])
            mixed = mix(mixed + np.arange(block.size, dtype=np.uint64), placed.sum())
        hashes[block.span] = mixed
    return hashes


def needed_blocks(
    graph: Graph, start: int, outputs: Sequence[Slots], level: int = CONSTANT
) -> tuple[list[Block], NDArray[np.bool_]]:
    """The blocks from `start` on that the outputs or a check need, and a mask of their slots.

    Results below `level` are taken as given. Of an elementwise block, only the wanted entries
    are followed, though the block is returned whole.
    """
    needed = np.zeros(graph.size, bool)
    for slots in outputs:
        needed[slots] = True
    blocks, levels = [], graph.levels
    for block in reversed(graph.blocks[start:]):
        op, operands, first, size = block
        if size == 1:
            if not (needed[first] and levels[first] >= level):
                continue
        elif size == 0:
            if level == SYMBOLIC:
                continue
        else:
            wanted = needed[block.span] & (levels[block.span] >= level)
            count = np.count_nonzero(wanted)
            if count == 0:
                continue
            if not op.elementwise:
                needed[block.span] = True
            elif count < size:
                operands = tuple([s if type(s) is int else s[wanted] for s in operands])
        for slots in operands:
            needed[slots] = True
        blocks.append(block)
    blocks.reverse()
    return blocks, needed


def substituted(
    graph: Graph,
    start: int,
    outputs: Indices,
    change: Callable[[Block, tuple[Slots, ...], Indices], Indices],
) -> Indices:
    """The outputs again, where `change` may put other slots in the place of a block's results.

    It is given the block, its present operands, and the slots that its results would be.
    """
    names = np.arange(graph.size)
    for block in needed_blocks(graph, start, [outputs])[0]:
        if block.size:
            operands = renamed(block, names)
            if not all(map(np.array_equal, operands, block.operands)):
                names[block.span] = graph.repeat(block, operands)
            names[block.span] = change(block, operands, names[block.span].copy())
    return names[outputs]


def extract(
    graph: Graph,
    inputs: Sequence[Slots],
    outputs: Sequence[Slots],
    *,
    start: int = 0,
    level: int = CONSTANT,
) -> tuple[Function, Indices]:
    """The function that the blocks from `start` on compute, and the other slots that it reads.

    If it reads any, they are one more input. With `level=SYMBOLIC` that input is always there,
    and holds everything that the time and state do not affect, constants included.
    """
    blocks, needed = needed_blocks(graph, start, outputs, level)
    levels = graph.levels[: graph.size]
    given = needed.copy()
    needed[:2], given[:2] = True, False
    for slots in inputs:
        needed[slots], given[slots] = True, False
    computed = needed & (levels >= level)

    # Slots that are computed here are renumbered in order, after those that are given.
    kept = []
    for block in blocks:
        if block.size > 1 and block.op.elementwise and not computed[block.span].all():
            wanted = computed[block.span]
            results = block.start + np.flatnonzero(wanted)
            operands: Any = tuple([s if type(s) is int else s[wanted] for s in block.operands])
            if len(results) == 1:
                operands = tuple([np.asarray(s).item() for s in operands])
            given[results] = False
            kept.append(Block(block.op, operands, results.item(0), len(results)))
        else:
            given[block.span] = False
            kept.append(block)
    read = np.flatnonzero(given)
    names = (needed & ~given).cumsum() + (len(read) - 1)
    size = names.item(-1) + 1
    names[:2] = ZERO, ONE
    names[read] = np.arange(2, 2 + len(read))

    fixed = (levels[read] == CONSTANT) & (level != SYMBOLIC)
    constants, captured = read[fixed], read[~fixed]
    values = np.zeros(size)
    values[ONE] = 1.0
    values[names[constants]] = graph.values[constants]
    if level == SYMBOLIC or len(captured):
        inputs = [*inputs, captured]
    function = Function(
        [
            Block(b.op, renamed(b, names), names.item(b.start) if b.size else 0, b.size)
            for b in kept
        ],
        values,
        names[constants],
        tuple([names[np.ravel(slots)] for slots in inputs]),
        tuple([names[np.ravel(slots)] for slots in outputs]),
    )
    return function, captured


def define(body: Callable[..., Sequence[Slots]], *sizes: int) -> Function:
    """The function `body(graph, *inputs)`, of flat inputs with the given sizes."""
    graph = Graph()
    inputs = [graph.symbols(size) for size in sizes]
    return extract(graph, inputs, body(graph, *inputs))[0]
