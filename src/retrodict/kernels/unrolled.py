"""A small function as straight-line machine code."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..graph.function import Function
from ..graph.graph import Block, Indices
from ..graph.operations import ADD, LE, SELECT, Op
from ..graph.structure import Sum, Take
from .emit import Emitter, Register, number
from .kernel import Kernel


class Port(NamedTuple):
    """Where an input or an output is: entry i at `offset + i * stride` of an argument."""

    argument: int
    offset: int = 0
    stride: int = 1
    wide: bool = False


def unroll(function: Function, ports: Sequence[Port], width: int = 1) -> Kernel:
    """`ports` are those of the inputs, then of the outputs. Lanes follow the wide inputs.

    A scalar output at the same place as a later wide one takes its first lane.
    """
    return Unroller(function, ports, width).kernel()


def formulas_of(block: Block) -> Iterable[tuple[int, tuple[Any, Sequence[int]]]]:
    """For each result of a block, its slot, its operation and the slots that it reads."""
    op, operands = block.op, block.operands
    rows: Iterable[Sequence[int]]
    if op.elementwise:
        rows = block.rows()
    elif isinstance(op, Sum):
        rows = [run.tolist() for run in np.split(operands[0], op.starts[1:])]
    else:
        rows = [[*operands[0].tolist(), key] for key in operands[1].tolist()]
    return enumerate(((op, row) for row in rows), block.start)


class Unroller(Emitter):
    def __init__(self, function: Function, ports: Sequence[Port], width: int) -> None:
        super().__init__(width)
        self.function = function
        self.ports = ports
        self.pointers = {port.argument: self.argument(port.argument) for port in ports}
        self.known: dict[int, Register] = {}
        self.source = np.full(len(function.values), -1)  # Which input a slot is, and which entry.
        self.entry = np.zeros(len(function.values), int)
        for position, slots in enumerate(function.inputs):
            self.source[slots], self.entry[slots] = position, np.arange(len(slots))

    def get(self, slot: int) -> Register:
        if slot not in self.known:
            if self.source[slot] < 0:
                return number(self.function.values[slot])
            port = self.ports[self.source[slot]]
            index = port.offset + self.entry[slot] * port.stride
            self.known[slot] = self.load(self.pointers[port.argument], index, port.wide)
        return self.known[slot]

    def place(self, slot: int) -> tuple[int, int] | None:
        """The argument that an input is in, and where."""
        if self.source[slot] < 0:
            return None
        port = self.ports[self.source[slot]]
        return port.argument, port.offset + self.entry[slot] * port.stride

    def compute(self, wanted: list[int]) -> None:
        """Depth first, each value just before its use: few are then held in registers at once."""
        formulas = dict(formula for block in self.function.blocks for formula in formulas_of(block))
        stack = wanted[::-1]
        while stack:
            op, operands = formulas.get(stack[-1], (None, ()))
            if waiting := [slot for slot in operands if slot in formulas]:
                stack += reversed(waiting)
                continue
            slot = stack.pop()
            if op is not None:
                del formulas[slot]
                self.known[slot] = self.result(op, operands)

    def kernel(self) -> Kernel:
        self.compute(np.concatenate(self.function.outputs).tolist())
        ports = self.ports[len(self.function.inputs) :]
        stores: dict[tuple[int, int], Register] = {}
        for port, slots in zip(ports, self.function.outputs, strict=True):
            for i, slot in enumerate(slots.tolist()):
                place = port.argument, port.offset + i * port.stride
                if self.place(slot) == place:  # An input that is updated in place, and unchanged.
                    continue
                value = self.splat(self.get(slot)) if port.wide else self.get(slot)
                stores[place] = (
                    self.with_first_lane(value.name, stores[place]) if place in stores else value
                )
        # All loads come before any store, so an output may be in the same memory as an input.
        for (argument, index), value in stores.items():
            self.store(value, self.pointers[argument], index)
        return self.finish()

    def result(self, op: Any, operands: Sequence[int]) -> Register:
        if op.elementwise:
            return self.operate(op, *map(self.get, operands))
        if isinstance(op, Sum):
            return self.total(list(operands))
        *slots, key = operands
        look_up = self.take if isinstance(op, Take) else self.search
        return look_up(*self.table(np.array(slots)), len(slots), self.get(key))

    def operate(self, op: Op, *operands: Register) -> Register:
        return self.apply(op, operands, fuse=any(value.wide for value in operands))

    def total(self, terms: list[int]) -> Register:
        if len(terms) > 8:  # Two shorter chains of additions run side by side.
            half = len(terms) // 2
            return self.operate(ADD, self.total(terms[:half]), self.total(terms[half:]))
        result = self.get(terms[0])
        for term in terms[1:]:
            result = self.operate(ADD, result, self.get(term))
        return result

    def table(self, slots: Indices) -> tuple[str, int, bool]:
        """A pointer to evenly spaced entries, their stride, and whether they are wide."""
        source, steps = self.source[slots], np.diff(self.entry[slots])
        if source[0] >= 0 and (source == source[0]).all() and len(set(steps.tolist())) == 1:
            port = self.ports[source[0]]
            first = port.offset + self.entry[slots[0]] * port.stride
            pointer = self.offset(self.pointers[port.argument], first)
            return pointer, steps[0] * port.stride, port.wide
        values = [self.get(slot) for slot in slots.tolist()]
        wide = any(value.wide for value in values)
        stride = self.width if wide else 1
        pointer = self.reserve("double", stride * len(values))
        for i, value in enumerate(values):
            self.store(self.splat(value) if wide else value, pointer, i * stride)
        return pointer, stride, wide

    def take(self, table: str, stride: int, wide: bool, length: int, index: Register) -> Register:
        low = self.set(f"fcmp oge double {index.name}, 0.0")
        high = self.set(f"fcmp olt double {index.name}, {number(length).name}")
        inside = self.set(f"and i1 {low}, {high}")
        safe = self.set(f"select i1 {inside}, double {index.name}, double 0.0")
        position = self.set(f"mul i64 {self.set(f'fptosi double {safe} to i64')}, {stride}")
        found = self.load(table, position, wide)
        holds = Register(self.set(f"uitofp i1 {inside} to double"))
        return self.operate(SELECT, holds, found, number(np.nan))

    def search(self, table: str, stride: int, wide: bool, length: int, x: Register) -> Register:
        """A binary search without branches: each probe halves the range that is left."""
        base = "0"
        while True:
            half = length // 2
            probe = self.set(f"add i64 {base}, {half}")
            entry = self.load(table, self.set(f"mul i64 {probe}, {stride}"))
            if length == 1:
                break
            passed = self.set(f"fcmp ole double {entry.name}, {x.name}")
            base = self.set(f"select i1 {passed}, i64 {probe}, i64 {base}")
            length -= half
        below = Register(self.set(f"sitofp i64 {base} to double"))
        count = self.operate(ADD, below, self.operate(LE, entry, x))
        return self.operate(SELECT, self.operate(LE, x, x), count, x)
