"""Any function as a program for the interpreter: nothing to compile, and one loop per block."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from ..graph.function import Function
from ..graph.graph import Block, Floats, Slots, spread
from ..graph.operations import MUL, Op
from ..graph.structure import Check, Node, Sum, Take
from .emit import Emitter
from .kernel import Kernel, address, callback
from .loops import native_loop
from .machine import once
from .native import program as instructions
from .native.program import Bytecode

_LONG = 256
_LONGEST = 1 << 16  # Of one instruction, since Ctrl-C is noticed between them.


@once
def _elementwise(op: Op) -> Kernel:
    """results[i] = op(values[slots[i]], values[slots[size + i]], ...) for i below size."""
    code = Emitter()
    values, slots, results, where_size = map(code.argument, (1, 2, 3, 4))
    size = code.set(f"load i64, ptr {where_size}")
    runs = [slots]
    for _ in op.slopes[1:]:
        runs.append(code.offset(runs[-1], size, "i32"))
    with code.loop(size) as i:
        found = [code.set(f"load i32, ptr {code.offset(run, i, 'i32')}") for run in runs]
        operands = [code.load(values, code.set(f"zext i32 {slot} to i64")) for slot in found]
        code.store(code.apply(op, operands), results, i)
    return code.finish()


def _calling(node: Node, size: int, shared: dict[Hashable, Any]) -> Kernel:
    def call(inputs: Floats, results: Floats) -> None:
        with np.errstate(all="ignore"):
            results[:] = node.value(inputs.copy())

    return node.native_among(shared) or callback(call, (size, node.size))


def _inner_products(function: Function) -> dict[int, Block]:
    """The long products that are read only by one sum, by that sum's start."""
    long = {b.start: b for b in function.blocks if b.size >= _LONG and b.op is MUL}
    pairs = [
        (product, total)
        for total in (function.blocks if long else ())
        if isinstance(total.op, Sum) and (product := long.get(total.operands[0].item(0)))
        if np.array_equal(total.operands[0], product.results)
    ]
    if not pairs:
        return {}
    read = [np.ravel(slots) for block in function.blocks for slots in block.operands]
    uses = np.bincount(np.concatenate([*read, *function.outputs]))
    return {total.start: product for product, total in pairs if uses[product.span].max() == 1}


class Assembler:
    """A program, instruction by instruction."""

    def __init__(self) -> None:
        self.code: list[int] = []
        self.runs: list[Slots] = []
        self.scalars: list[int] = []
        self.keep: list[Any] = []
        self.shared: dict[Hashable, Any] = {}
        self.checks: dict[int, Check] = {}
        self.position = self.longest = 0

    def add(self, kind: int, kernel: int, size: int, start: int, *operands: Slots) -> None:
        length = 1 if type(operands[0]) is int else len(operands[0])
        self.code.extend((kind, kernel, size, start, self.position, length))
        for slots in operands:
            if type(slots) is int:
                self.scalars += [slots] * size
                self.position += size
            else:
                self.runs.extend((self.scalars, slots) if self.scalars else (slots,))
                self.scalars = []
                self.position += len(slots)

    def block(self, block: Block) -> None:
        op, operands, start, size = block
        if op.elementwise and size > _LONGEST:
            for first in range(0, size, _LONGEST):
                part = [x if type(x) is int else x[first : first + _LONGEST] for x in operands]
                self.block(Block(op, tuple(part), start + first, min(size - first, _LONGEST)))
        elif op.elementwise:
            self.add(instructions.APPLY, _elementwise(op).handle, size, start, *operands)
        elif isinstance(op, Sum):
            self.add(instructions.SUM, 0, size, start, operands[0], op.counts)
        elif isinstance(op, Check):
            self.checks[len(self.code) // instructions.WORDS] = op
            self.add(instructions.CHECK, 0, 0, 0, *operands)
        elif isinstance(op, Node):
            self.keep.append(kernel := _calling(op, len(operands[0]), self.shared))
            self.longest = max(self.longest, len(operands[0]))
            self.add(instructions.CALL, kernel.handle, size, start, *operands)
        else:
            kind = instructions.TAKE if isinstance(op, Take) else instructions.SEARCH
            self.add(kind, 0, size, start, *operands)

    def loop(self, kernel: Kernel, table: np.ndarray) -> None:
        """Call kernel(the program's arguments, its values, table)."""
        self.keep.append(kernel)
        self.add(instructions.LOOP, kernel.handle, 0, 0, table)

    def kernel(self, values: Floats) -> Kernel:
        memory: tuple[np.ndarray, ...] = (
            np.array(self.code, np.int64),
            np.concatenate([*self.runs, [*self.scalars, 0]], dtype=np.int32),
            values,
            np.empty(self.longest + 1),
        )
        checks = self.checks
        python = callback(lambda step: None if step[0] < 0 else checks[int(step[0])].fail(), (1,))
        count = len(self.code) // instructions.WORDS
        state = Bytecode(0, count, *map(address, memory), python.handle)
        loop = native_loop("kernels.native.interpret", "interpret", "the interpreter")
        return Kernel(loop.address, memory, self.keep, python, state=state)


def interpret(function: Function, values: Floats | None = None) -> Kernel:
    """A kernel for one thread at a time. Its memory is `values`, or a copy of the function's."""
    program = Assembler()
    for i, slots in enumerate(function.inputs, 1):
        program.add(instructions.READ, i, 0, 0, slots)
    products = _inner_products(function)
    fused = {product.start for product in products.values()}
    for block in function.blocks:
        op, operands, start, size = block
        if start in products:
            factors = [spread(slots, operands[0].shape) for slots in products[start].operands]
            program.add(instructions.DOT, 0, size, start, *factors, op.counts)
        elif start not in fused:
            program.block(block)
    for i, slots in enumerate(function.outputs, 1 + len(function.inputs)):
        program.add(instructions.WRITE, i, 0, 0, slots)
    return program.kernel(function.values.copy() if values is None else values)
