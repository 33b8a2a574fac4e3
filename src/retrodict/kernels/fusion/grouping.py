"""Loop fusion: find the loops in a large function.

A value is *kept* in memory if it is an output, or if several kept values read it and it is not
cheap. Each kept value is then a formula of inputs and of other kept values. The 40,000 rates of a
grid have a handful of distinct formulas, and each of those becomes one loop over its *members*.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...graph import operations as ops
from ...graph.derivatives import COPY
from ...graph.function import Function
from ...graph.graph import ONE, ZERO, Block, Floats, Indices, Slots, mix, spread
from ...graph.operations import Op
from ...graph.structure import Sum
from ...trace.library.numpy.products import by_columns
from ..blas import BlasProduct, StridedMatrix, products_of
from ..unrolled import Port

OWN = 0  # In place of an argument's number: the kernel's own memory.
DUAL = Op("dual", np.positive, (None, None))  # A row of lanes, with a value in the first.

_TERMS = 8  # A longer sum is a sum of sums.
_DEPTH = 64  # Of one formula.
_CHEAP = 6  # A value that costs no more than this from the inputs is computed again at each use.
_COSTS = dict.fromkeys((ops.ADD, ops.SUB, ops.MUL, ops.LT, ops.LE, ops.EQ, ops.SELECT), 1)
_COSTS |= dict.fromkeys((ops.NEG, ops.FROZEN, COPY), 0) | {ops.ABS: 1, ops.MAX: 2, ops.MIN: 2}
_UNREAD, _SHARED = -1, -2


class Leaf(NamedTuple):
    """What a formula reads or writes: for each member, a position in an argument."""

    argument: int
    wide: bool
    positions: Indices
    constant: bool = False


Formula = tuple[int | tuple[Op, tuple[int, ...]], ...]


class FusedLoop(NamedTuple):
    """Each step of the formula is a leaf's number, or an operation and earlier steps' numbers."""

    formula: Formula
    leaves: list[Leaf]
    target: Leaf


class Fusion:
    """A function as loops, products, and other blocks on places in its own memory.

    If `plain`, nothing is computed twice and no term is computed inside its sum. That keeps the
    formulas few where no two sums have their terms alike, as in a reaction network.
    """

    def __init__(self, function: Function, ports: Sequence[Port], lanes: int, plain: bool) -> None:
        self.function, self.lanes, self.plain = function, lanes, plain
        self.size = len(function.values)
        self.blocks: list[Block] = []
        self.forced: list[Indices] = []
        self.pins: list[tuple[Indices, int, Indices]] = []  # Slots, their argument, and where.
        self.memory = 2 + len(function.constants)
        self.names = np.arange(self.size)
        self.products: dict[int, list[BlasProduct]] = {}

        given = np.concatenate([[ZERO, ONE], function.constants])
        self.constants: Floats = function.values[given]
        self.pins.append((given, OWN, np.arange(self.memory)))
        self.source = np.full((2, self.size), OWN)  # The argument of each input, and its position.
        for slots, port in zip(function.inputs, ports, strict=False):
            self.source[0, slots], self.source[1, slots] = port.argument, _places(port, len(slots))
            self.pins.append((slots, port.argument, self.source[1, slots]))
        for block in function.blocks:
            self._lower(block)
        self._write(ports[len(function.inputs) :])

        self.wide = np.zeros(self.size, bool)
        for slots, port in zip(function.inputs, ports, strict=False):
            self.wide[slots] = port.wide
        self.argument = np.full(self.size, OWN, np.int8)
        self.position = np.full(self.size, -1)
        for slots, argument, positions in self.pins:
            self.argument[slots], self.position[slots] = argument, positions
        self.kept = self.position >= 0
        self._keep_shared()
        self._describe()

    def _add(self, op: Op, *operands: Slots) -> Indices:
        size = max(np.size(slots) for slots in operands)
        flat = tuple([slots if np.ndim(slots) else spread(slots, (size,)) for slots in operands])
        self.blocks.append(Block(op, flat, self.size, size))
        self.size += size
        return np.arange(self.size - size, self.size)

    def _reserve(self, count: int) -> int:
        """Room in the kernel's memory, from the start of a cache line."""
        start = self.memory + -self.memory % 8
        self.memory = start + count
        return start

    def _gathered(self, slots: Indices) -> tuple[Indices, int]:
        """Copies of these values in a row of the kernel's memory, and where it starts."""
        copies, start = self._add(COPY, slots), self._reserve(len(slots))
        self.pins.append((copies, OWN, start + np.arange(len(slots))))
        return copies, start

    def _lower(self, block: Block) -> None:
        op, names = block.op, self.names
        if op.elementwise:
            names[block.span] = self._add(op, *[names[slots] for slots in block.operands])
            return
        if isinstance(op, Sum):
            names[block.span] = self._sums(names[block.operands[0]], op.counts)
            return
        start, read = self._reserve(block.size), [np.empty(0, np.intp)]
        if products := products_of(block):
            self.products[self.size] = [
                BlasProduct(
                    self._matrix(a, read), self._matrix(b, read), start + i * len(a) * len(b.T)
                )
                for i, (a, b) in enumerate(products)
            ]
            operands: tuple[Indices, ...] = (np.concatenate(read),)
        else:
            operands = tuple([self._gathered(names[slots])[0] for slots in block.operands])
        names[block.span] = results = np.arange(self.size, self.size + block.size)
        self.blocks.append(Block(op, operands, self.size, block.size))
        self.pins.append((results, OWN, start + np.arange(block.size)))
        self.size += max(block.size, 1)

    def _matrix(self, slots: Indices, read: list[Indices]) -> StridedMatrix:
        """A factor where BLAS can read it: in its argument if it lies evenly there."""
        arguments, positions = self.source[:, slots]
        argument = arguments.item(0)
        whole = argument != OWN and (arguments == argument).all()
        if whole and (matrix := StridedMatrix.at(argument, positions)) is not None:
            return matrix
        order: Any = "F" if by_columns(slots) else "C"
        copies, start = self._gathered(self.names[slots.ravel(order)])
        read.append(copies)
        places = start + np.arange(slots.size).reshape(slots.shape, order=order)
        matrix = StridedMatrix.at(OWN, places)
        assert matrix is not None
        return matrix

    def _sums(self, terms: Indices, counts: Indices) -> Indices:
        """Sums of runs, by additions. Part j of a long run has its terms j, j + m, j + 2m..."""
        if self.plain:
            terms = terms.copy()
            given = terms < len(self.names)
            if given.any():
                terms[given] = self._add(COPY, terms[given])
            self.forced.append(terms)
        while True:
            parts = -(-counts // _TERMS)
            run = np.arange(len(counts)).repeat(parts)
            j = np.arange(len(run)) - (parts.cumsum() - parts)[run]
            # Members are neighbours along a long run, and otherwise from one run to the next.
            order = np.argsort(np.where(parts[run] < _TERMS, j, _TERMS), kind="stable")
            run, j = run[order], j[order]
            first, step, left = (counts.cumsum() - counts)[run] + j, parts[run], counts[run] - j
            totals = terms[first]
            for k in range(1, _TERMS):
                if len(more := np.flatnonzero(k * step < left)):
                    next_terms = terms[first[more] + k * step[more]]
                    totals[more] = self._add(ops.ADD, totals[more], next_terms)
            if len(run) == len(counts):
                return totals
            self.forced.append(totals[step > 1])
            terms, counts = totals[order.argsort()], parts

    def _write(self, ports: Sequence[Port]) -> None:
        """Each entry of an output is a value of its own, whose place is in the argument."""
        outputs = list(zip(ports, self.function.outputs, strict=True))
        while outputs:
            port, slots = outputs.pop()
            places, operands = _places(port, len(slots)), [self.names[slots]]
            if port.wide:
                operands = [self.names[outputs.pop()[1]], *operands]
            else:  # What is updated in place may be unchanged.
                argument, position = self.source[:, slots]
                changed = (argument != port.argument) | (position != places)
                places, operands = places[changed], [operands[0][changed]]
            if len(places):
                written = self._add(DUAL if port.wide else COPY, *operands)
                self.pins.append((written, port.argument, places))

    def _keep_shared(self) -> None:
        costs = np.zeros(self.size, np.int8)
        for block in self.blocks:
            cost: Any = _COSTS.get(block.op, _CHEAP + 1) if block.op.elementwise else _CHEAP + 1
            if cost <= _CHEAP:
                cost = sum((costs[slots] for slots in block.operands), cost)
            costs[block.span] = np.minimum(cost, _CHEAP + 1)
        dear = costs > (0 if self.plain else _CHEAP)
        for slots in self.forced:
            self.kept[slots] = True
        owners = np.full(self.size, _UNREAD, np.int32)  # The kept value whose formula reads it.
        for block in reversed(self.blocks):
            if block.op.elementwise:
                span = block.span
                self.kept[span] |= (owners[span] == _SHARED) & dear[span]
                mine = np.where(self.kept[span], np.arange(span.start, span.stop), owners[span])
                for slots in block.operands:
                    before = owners[slots]
                    owners[slots] = mine
                    clash = (owners[slots] != mine) | ((before != mine) & (before != _UNREAD))
                    owners[slots[clash]] = _SHARED

    def _describe(self) -> None:
        """For each value, a hash of its formula, and how many loops must run before its own."""
        self.hashes, self.levels = np.zeros(self.size, np.uint64), np.zeros(self.size, np.int32)
        self.operands = np.zeros((3, self.size), np.int32)
        self.block_of = np.full(self.size, -1, np.int32)
        depths, codes = np.zeros(self.size, np.int8), dict[Op, int]()
        # What readers see of a value: its formula, or if it is kept, only the kind of its place.
        seen = (4 * self.argument + self.wide).astype(np.uint64)
        seen[self.pins[0][0]] = 2
        for i, block in enumerate(self.blocks):
            op, operands, span = block.op, block.operands, block.span
            if not op.elementwise:
                last = max(self.levels[slots].max(initial=0) for slots in operands)
                self.levels[block.start : block.start + max(block.size, 1)] = last + 1
                continue
            self.block_of[span] = i
            hashes = np.full(block.size, 1000 + codes.setdefault(op, len(codes)), np.uint64)
            self.wide[span] = op is DUAL
            for k, slots in enumerate(operands):
                self.operands[k, span] = slots
                hashes = mix(hashes, seen[slots])
                self.wide[span] |= self.wide[slots]
                np.maximum(self.levels[span], self.levels[slots], out=self.levels[span])
                np.maximum(depths[span], depths[slots] + 1, out=depths[span])
            self.kept[span] |= depths[span] >= _DEPTH
            kept = self.kept[span]
            self.levels[span] += kept
            depths[span] *= ~kept
            self.hashes[span] = hashes + self.argument[span].astype(np.uint64)
            seen[span] = np.where(kept, self.wide[span].astype(np.uint64), hashes)

    def groups(self) -> list[Indices]:
        """The members of each loop, in an order in which the loops can run."""
        slots = np.flatnonzero(self.kept & (self.block_of >= 0))
        pinned = self.position[slots] >= 0
        keys = self.hashes[slots] + pinned * np.uint64(64), self.levels[slots]
        order = np.lexsort(keys)
        changes = np.any([key[order][1:] != key[order][:-1] for key in keys], axis=0)
        return np.split(slots[order], 1 + np.flatnonzero(changes)) if len(slots) else []

    def steps(self, groups: list[Indices]) -> Iterator[FusedLoop | BlasProduct | Block]:
        others = [block for block in self.blocks if not block.op.elementwise]
        firsts = [group[0] for group in groups] + [block.start for block in others]
        for i in np.argsort(self.levels[firsts], kind="stable"):
            if i < len(groups):
                yield self._loop(groups[i])
            elif (block := others[i - len(groups)]).start in self.products:
                yield from self.products[block.start]
            else:
                operands = tuple([self.position[slots] for slots in block.operands])
                start = self.position.item(block.start) if block.size else 0
                yield Block(block.op, operands, start, block.size)

    def _leaf(self, slots: Indices) -> Leaf:
        argument, positions = self.argument.item(slots[0]), self.position[slots]
        constant = argument == OWN and positions.item(0) < len(self.constants)
        return Leaf(argument, self.wide.item(slots[0]), positions, constant)

    def _loop(self, members: Indices) -> FusedLoop:
        formula: list[Any] = []
        leaves: list[Leaf] = []
        known: dict[tuple[int, int], list[tuple[Indices, int]]] = {}

        def step(slots: Indices, inside: bool = True) -> int:
            """Two places in the formula are one step if they are the same for every member."""
            alike = known.setdefault((slots.item(0), slots.item(-1)), [])
            for other, number in alike:
                if np.array_equal(slots, other):
                    return number
            if inside and self.kept[slots[0]]:
                formula.append(len(leaves))
                leaves.append(self._leaf(slots))
            else:
                block = self.blocks[self.block_of[slots[0]]]
                rows = self.operands[: len(block.operands)]
                formula.append((block.op, tuple([step(row[slots]) for row in rows])))
            alike.append((slots, len(formula) - 1))
            return len(formula) - 1

        if self.position[members[0]] < 0:
            stride = self.lanes if self.wide[members[0]] else 1
            start = self._reserve(stride * len(members))
            self.position[members] = start + stride * np.arange(len(members))
        step(members, inside=False)
        return FusedLoop(tuple(formula), leaves, self._leaf(members))


def _places(port: Port, count: int) -> Indices:
    return port.offset + port.stride * np.arange(count)
