"""A function as a kernel: unrolled if it is small, and otherwise interpreted."""

from collections.abc import Callable, Collection

import numpy as np

from ..graph.derivatives import Steep, forward
from ..graph.function import Function, define
from ..graph.graph import Graph, Indices
from ..graph.structure import Check, Node
from .interpreter import interpret
from .kernel import Kernel
from .unrolled import Port, unroll

# LLVM takes about 0.1 ms an operation, and more than that beyond this size.
MAX_UNROLLED = 5000

# Gives a kernel for one thread: always the same one, unless kernels need memory of their own.
Maker = Callable[[], Kernel]


def is_small(function: Function) -> bool:
    return function.work + sum(map(len, function.outputs)) <= MAX_UNROLLED and not any(
        isinstance(block.op, Node | Check) for block in function.blocks
    )


def compiled(function: Function, updates: int | None = None) -> Maker:
    """If `updates` numbers an input, the last output is always given that input's memory."""
    if not is_small(function):
        return lambda: interpret(function)
    count = len(function.inputs) + len(function.outputs)
    ports = [Port(i + 1) for i in range(count)]
    kernel = unroll(function, ports if updates is None else [*ports[:-1], ports[updates]])
    return lambda: kernel


def on_duals(function: Function, lanes: int, active: Indices, plain: Collection[int]) -> Function:
    """The function on dual numbers: rows of `lanes`, a value and then its derivatives.

    The inputs numbered in `plain` stay plain. So does the last, the parameters, but a row for each
    `active` one follows them; its first lane is not read.
    """
    sizes = [len(slots) * (1 if i in plain else lanes) for i, slots in enumerate(function.inputs)]
    count = len(function.inputs[-1])
    sizes[-1] = count + len(active) * lanes

    def body(graph: Graph, *inputs: Indices) -> list[Indices]:
        rows = {
            i: slots.reshape(-1, lanes) for i, slots in enumerate(inputs[:-1]) if i not in plain
        }
        values = [rows[i][:, 0] if i in rows else slots for i, slots in enumerate(inputs[:-1])]
        parameters, tangents = inputs[-1][:count], inputs[-1][count:].reshape(-1, lanes)
        tangents = np.column_stack([parameters[active], tangents[:, 1:]])
        duals = np.concatenate([*rows.values(), tangents])
        outputs = function.inline(graph, *values, parameters)
        results, derivatives = forward(
            graph, 0, duals[:, 0], duals[:, 1:].T, np.concatenate(outputs), Steep.ZERO_WINS
        )
        whole = np.column_stack([results, derivatives.T])
        return np.split(whole, np.cumsum([len(slots) for slots in outputs])[:-1])

    return define(body, *sizes)


def compiled_on_duals(
    function: Function, lanes: int, active: Indices, plain: Collection[int]
) -> Maker:
    """A kernel for `on_duals`, which takes all derivatives of a number in one SIMD operation."""
    if lanes == 1:
        return compiled(function)
    if is_small(function) and is_small(pair := on_duals(function, 2, active, plain)):
        inputs: list[Indices] = []
        outputs: list[Indices] = []
        ports = []
        count, last = len(function.inputs[-1]), len(function.inputs) - 1
        for i, slots in enumerate((*pair.inputs, *pair.outputs)):
            if i in plain:
                parts = [(slots, Port(i + 1))]
            elif i == last:
                parts = [
                    (slots[:count], Port(i + 1)),
                    (slots[count + 1 :: 2], Port(i + 1, count, lanes, True)),
                ]
            else:
                parts = [
                    (slots[0::2], Port(i + 1, 0, lanes)),
                    (slots[1::2], Port(i + 1, 0, lanes, True)),
                ]
            for part, port in parts:
                (inputs if i <= last else outputs).append(part)
                ports.append(port)
        split = Function(pair.blocks, pair.values, pair.constants, tuple(inputs), tuple(outputs))
        kernel = unroll(split, ports, lanes)
        return lambda: kernel
    wide = on_duals(function, lanes, active, plain)
    return lambda: interpret(wide)
