"""A function as a kernel: unrolled if it is small, as loops if it is large, or else interpreted."""

from collections.abc import Callable, Collection

import numpy as np

from ..graph.derivatives import Steep, dependents, forward
from ..graph.function import Function, define
from ..graph.graph import Graph, Indices
from ..graph.structure import TAKE, Check, Node
from .blas import products_of
from .fusion.vector_loops import fuse
from .interpreter import interpret
from .kernel import Kernel
from .unrolled import Port, unroll

# LLVM takes about 0.1 ms an operation, and more than that beyond this size.
MAX_UNROLLED = 5000
_VECTOR, _MAX_VECTORS = 64, 1500  # The length of a long vector, and operations on such.

# Gives a kernel for one thread: always the same one, unless kernels need memory of their own.
Maker = Callable[[], Kernel]


def _size(function: Function) -> int:
    return function.work + sum(map(len, function.outputs))


def is_small(function: Function) -> bool:
    calls = any(isinstance(block.op, Node | Check) for block in function.blocks)
    return _size(function) <= MAX_UNROLLED and not calls


def _unrolls(function: Function) -> bool:
    """A small function that is mostly long vectors compiles sooner as loops, and runs no slower."""
    if function.work <= _MAX_VECTORS:
        return is_small(function)
    vectors = sum(b.size for b in function.blocks if b.op.elementwise and b.size >= _VECTOR)
    return is_small(function) and vectors < 0.8 * function.work


def _is_long(function: Function) -> bool:
    """Whether loops repay their compiling, which they do not round a few calls of Python."""
    return _size(function) > _MAX_VECTORS or any(map(products_of, function.blocks))


def compiled(function: Function, updates: int | None = None) -> Maker:
    """If `updates` numbers an input, the last output is always given that input's memory."""
    count = len(function.inputs) + len(function.outputs)
    ports = [Port(i + 1) for i in range(count)]
    ports = ports if updates is None else [*ports[:-1], ports[updates]]
    if _unrolls(function):
        kernel = unroll(function, ports)
        return lambda: kernel
    return (_is_long(function) and fuse(function, ports)) or (lambda: interpret(function))


def on_duals(
    function: Function,
    lanes: int,
    active: Indices,
    plain: Collection[int],
    seeds: Indices | None = None,
) -> Function:
    """The function on dual numbers: rows of `lanes`, a value and then its derivatives.

    The inputs numbered in `plain` stay plain. So does the last, the parameters, but a row for each
    `active` one follows them; its first lane is not read, nor any if `seeds` of ZERO and ONE say
    what the derivatives are.
    """
    sizes = [len(slots) * (1 if i in plain else lanes) for i, slots in enumerate(function.inputs)]
    count = len(function.inputs[-1])
    sizes[-1] = count + len(active) * lanes

    def body(graph: Graph, *inputs: Indices) -> list[Indices]:
        rows = {i: x.reshape(-1, lanes) for i, x in enumerate(inputs[:-1]) if i not in plain}
        values = [rows[i][:, 0] if i in rows else slots for i, slots in enumerate(inputs[:-1])]
        parameters, tangents = inputs[-1][:count], inputs[-1][count:].reshape(-1, lanes)
        given = tangents[:, 1:] if seeds is None else seeds
        tangents = np.column_stack([parameters[active], given])
        duals = np.concatenate([*rows.values(), tangents])
        outputs = function.inline(graph, *values, parameters)
        ends = duals[:, 0], duals[:, 1:].T, np.concatenate(outputs)
        results, derivatives = forward(graph, 0, *ends, Steep.ZERO_WINS)
        whole = np.column_stack([results, derivatives.T])
        return np.split(whole, np.cumsum([len(slots) for slots in outputs])[:-1])

    return define(body, *sizes)


def compiled_on_duals(
    function: Function, lanes: int, active: Indices, plain: Collection[int]
) -> Maker:
    """A kernel for `on_duals`, which takes all derivatives of a number in one SIMD operation."""
    if lanes == 1:
        return compiled(function)
    if not any(isinstance(block.op, Node | Check) for block in function.blocks):
        pair, ports = _in_lanes(function, lanes, active, plain)
        if _unrolls(function) and is_small(pair):
            kernel = unroll(pair, ports, lanes)
            return lambda: kernel
        if not _looks_up_lanes(pair, ports) and (maker := fuse(pair, ports, lanes)):
            return maker
    return compiled(on_duals(function, lanes, active, plain))


def _in_lanes(
    function: Function, lanes: int, active: Indices, plain: Collection[int]
) -> tuple[Function, list[Port]]:
    """The function with one derivative, and the ports that make it stand for all of them."""
    pair = on_duals(function, 2, active, plain)
    inputs: list[Indices] = []
    outputs: list[Indices] = []
    ports = []
    count, last = len(function.inputs[-1]), len(function.inputs) - 1
    for i, slots in enumerate((*pair.inputs, *pair.outputs)):
        if i in plain:
            parts = [(slots, Port(i + 1))]
        elif i == last:
            tangents = slots[count + 1 :: 2], Port(i + 1, count, lanes, True)
            parts = [(slots[:count], Port(i + 1)), tangents]
        else:
            parts = [(slots[k::2], Port(i + 1, 0, lanes, wide=k == 1)) for k in range(2)]
        for part, port in parts:
            (inputs if i <= last else outputs).append(part)
            ports.append(port)
    return Function(pair.blocks, pair.values, pair.constants, tuple(inputs), tuple(outputs)), ports


def _looks_up_lanes(function: Function, ports: list[Port]) -> bool:
    """Whether a table holds derivatives."""
    tables = [block.operands[0] for block in function.blocks if block.op is TAKE]
    if not tables:
        return False
    wide = [slots for slots, port in zip(function.inputs, ports, strict=False) if port.wide]
    moved = dependents(len(function.values), function.blocks, np.concatenate(wide))
    return bool(moved[np.concatenate(tables)].any())
