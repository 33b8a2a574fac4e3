"""Entrywise kernels: a function of scalars, mapped over long vectors, between calls of kernels.

This is how one description of a method's step serves states of any size, with any number of
derivative lanes. The kernel takes (rows, scalars, context, *more vectors): vectors of one length,
each after the last; plain numbers; and a `CallContext`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from ..graph.function import Function
from ..graph.graph import ZERO, Block
from ..graph.operations import ADD, Op
from ..graph.structure import Node
from .emit import Emitter, Register, number
from .kernel import Kernel
from .native.context import CallContext


@dataclass(frozen=True)
class InRow:
    index: int


@dataclass(frozen=True)
class InScalars:
    index: int


@dataclass(frozen=True)
class InSums:
    """An output that is summed over the vectors, lane by lane, into one of the context's sums."""

    index: int


@dataclass(frozen=True)
class InArgument:
    """A vector that is a further argument of the kernel."""

    index: int


Place = InRow | InScalars | InSums | InArgument


@dataclass(frozen=True, eq=False)
class KernelCall(Node):
    """Calls kernel(*operands, [accumulator], parameters, *results, [accumulator]) on vectors."""

    callee: int
    scalars: int  # How many of the operands, from the first, are plain numbers.
    size: int = 1
    accumulates: bool = False  # It adds to the context's accumulator.


def entrywise(
    function: Function, places: Sequence[Place], width: int, spare: int, apart: bool = False
) -> tuple[Kernel, int]:
    """The kernel, and how many rows it needs, of which it may overwrite those from `spare` on.

    Each input and output of the function is one slot, and has its place in `places`. If the lanes
    are `apart`, each has scalars of its own, so that every entry of the scalars is `width` numbers.
    """
    emitter = _EntrywiseEmitter(function, places, width, spare, apart)
    return emitter.kernel(), emitter.spare


class _EntrywiseEmitter(Emitter):
    def __init__(
        self, function: Function, places: Sequence[Place], width: int, spare: int, apart: bool
    ) -> None:
        super().__init__(width)
        self.function, self.spare, self.apart = function, spare, apart
        self.scalar_size = width if apart else 1
        self.rows, self.scalars, self.context = map(self.argument, (1, 2, 3))
        self.length = self.field("length", "i64")
        inputs = [slots.item() for slots in function.inputs]
        self.stored = dict(zip(inputs, places, strict=False))
        outputs = [slots.item() for slots in function.outputs]
        self.outputs = list(zip(outputs, places[len(inputs) :], strict=True))
        self.varying = {slot for slot, place in self.stored.items() if type(place) is not InScalars}
        self.formulas: dict[int, tuple[Op, tuple[int, ...]]] = {}
        for block in function.blocks:
            if isinstance(block.op, KernelCall):
                self.varying.update(range(block.start, block.start + block.size))
                continue
            for slot, operands in enumerate(block.rows(), block.start):
                self.formulas[slot] = block.op, operands
                if self.varying.intersection(operands):
                    self.varying.add(slot)
        self.known: dict[int, Register] = {}
        self.calls = [block for block in function.blocks if isinstance(block.op, KernelCall)]
        self.last_reads = self._last_reads()
        self.borrowed: dict[int, InRow] = {}  # The spare rows in use, by slot.
        self.free: list[InRow] = []

    def _last_reads(self) -> dict[int, int]:
        """For each slot, the last call that it is read by or before. The outputs come after all."""
        first, last = dict[int, int](), dict[int, int]()
        for i, block in enumerate(self.calls):
            for slot in block.operands[0].tolist():
                last[slot] = i
            for slot in block.operands[0][block.op.scalars :].tolist():
                first.setdefault(slot, i)
        last.update({slot: len(self.calls) for slot, _ in self.outputs})
        for slot, (_, operands) in reversed(self.formulas.items()):
            # A call's operand is stored from then on.
            computed = first.get(slot, last.get(slot, 0))
            for operand in operands:
                last[operand] = max(last.get(operand, 0), computed)
        return last

    def field(self, name: str, kind: str = "ptr") -> str:
        where = self.offset(self.context, CallContext.word_of(name), kind)
        return self.set(f"load {kind}, ptr {where}")

    def pointer(self, place: Place) -> str:
        if type(place) is InRow:
            return self.offset(self.rows, self.set(f"mul i64 {self.length}, {place.index}"))
        if type(place) is InArgument:
            return self.argument(4 + place.index)
        if type(place) is InSums:
            return self.offset(self.field("sums"), place.index * self.width)
        return self.offset(self.scalars, place.index * self.scalar_size)

    def home(self, slot: int) -> Place:
        """Where to keep a vector: in its output, unless that would overwrite an input."""
        for output, place in self.outputs:
            if output == slot and type(place) is InRow and place not in self.stored.values():
                return place
        if not self.free:
            self.free.append(InRow(self.spare))
            self.spare += 1
        self.borrowed[slot] = self.free.pop()  # The last one used is likeliest to be in the cache.
        return self.borrowed[slot]

    def get(self, slot: int, index: str, known: dict[int, Register]) -> Register:
        if slot not in known:
            if slot in self.stored:
                varying = slot in self.varying
                pointer = self.pointer(self.stored[slot])
                wide = (varying or self.apart) and self.width > 1
                known[slot] = self.load(pointer, index if varying else 0, wide)
            elif slot in self.formulas:
                op, operands = self.formulas[slot]
                values = [self.get(operand, index, known) for operand in operands]
                known[slot] = self.apply(op, values, fuse=slot in self.varying)
            else:
                return number(self.function.values[slot])
        return known[slot]

    def widen(self, value: Register) -> Register:
        return self.splat(value) if self.width > 1 else value

    def write(self, targets: list[tuple[int, Place]]) -> None:
        """One loop that computes these vectors from those that are stored."""
        if not targets:
            return
        wide = self.width > 1
        for _, place in targets:
            if type(place) is InSums:
                self.store(self.widen(number(0.0)), self.pointer(place), 0)
        targets = [(x, place) for x, place in targets if x != ZERO or type(place) is not InSums]
        pointers = [self.pointer(place) for _, place in targets]
        for slot in sorted(self.stored.keys() - self.varying):
            self.get(slot, "", self.known)
        with self.loop(self.length, self.width) as i:
            known = dict(self.known)
            values = [self.widen(self.get(slot, i, known)) for slot, _ in targets]
            for (_, place), pointer, value in zip(targets, pointers, values, strict=True):
                if type(place) is InSums:
                    total = self.apply(ADD, [self.load(pointer, 0, wide), value], fuse=True)
                    self.store(total, pointer, 0)
                else:
                    self.store(value, pointer, i)

    def call(self, block: Block) -> str:
        op, operands = block.op, block.operands[0].tolist()
        vectors = operands[op.scalars :]
        missing = {slot: None for slot in vectors if slot not in self.stored}
        targets = [(slot, self.home(slot)) for slot in missing]
        self.write(targets)
        self.stored.update(targets)
        results = range(block.start, block.start + block.size)
        for slot in results:
            self.stored[slot] = self.home(slot)

        numbers = [self.reserve("double", self.scalar_size) for _ in range(op.scalars)]
        for slot, pointer in zip(operands, numbers, strict=False):
            value = self.get(slot, "", self.known)
            self.store(self.widen(value) if self.apart else value, pointer, 0)
        handle = self.set(f"load ptr, ptr {self.offset(self.field('callees'), op.callee, 'ptr')}")
        totals = [self.field("accumulator")] * op.accumulates
        inputs = [self.pointer(self.stored[slot]) for slot in vectors]
        outputs = [self.pointer(self.stored[slot]) for slot in results]
        words = [handle, *numbers, *inputs, *totals, self.field("parameters"), *outputs, *totals]
        arguments = self.reserve("ptr", len(words))
        for i, word in enumerate(words):
            self.lines.append(f"store ptr {word}, ptr {self.offset(arguments, i, 'ptr')}")
        return self.set(f"call i64 {self.set(f'load ptr, ptr {handle}')}(ptr {arguments})")

    def kernel(self) -> Kernel:
        for i, block in enumerate(self.calls):
            failed = self.set(f"icmp ne i64 {self.call(block)}, 0")
            self.block = f"next{self._count}"
            self.lines.append(f"br i1 {failed}, label %raised, label %{self.block}\n{self.block}:")
            done = [slot for slot in self.borrowed if self.last_reads.get(slot, 0) <= i]
            self.free += map(self.borrowed.pop, done)
        self.write([output for output in self.outputs if output not in self.stored.items()])
        self.lines.append("ret i64 0\nraised:")
        return self.finish("1")
