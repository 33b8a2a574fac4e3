"""Element functions: generated derivatives (JVP, VJP and Jacobian), and their machine code.

Each is cached under the function that it comes from, so a new trace of the same formula costs no
differentiation and no compilation.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from ...graph.derivatives import Steep, forward, identity, reverse
from ...graph.function import Function, define
from ...graph.graph import ONE, Graph, Indices, joined
from ...graph.operations import ABS, LT, MIN, SELECT, SQRT, Term, negative
from ...graph.structure import Check, Node, sum_last
from ...kernels.interpreter import interpret
from ...kernels.kernel import Kernel
from ...kernels.lanes import across_lanes
from ...kernels.machine import simd_width
from ...kernels.unrolled import Port
from .native.state import BATCH

Positions = tuple[int, ...]  # Of some of a function's inputs.

KEPT = 512  # Entries in each cache.
_SCALAR = 100  # The cost of a library call or an interpreted step, in operations on one lane.
_MAX_UNROLLED = 30_000  # Operations. Beyond this LLVM takes more than ten seconds.


@dataclass(frozen=True)
class _Keyed:
    key: Hashable
    function: Function = field(compare=False)


@lru_cache(KEPT)
def _first(keyed: _Keyed) -> Function:
    return keyed.function


def interned(function: Function) -> Function:
    """The first function like this one, under which its derivatives and kernels are kept."""
    return _first(_Keyed(function.key, function))


def _split(slots: Indices, like: list[Indices]) -> list[Indices]:
    return np.split(slots, np.cumsum([len(part) for part in like])[:-1])


@lru_cache(KEPT)
def pushed(function: Function, positions: Positions) -> Function:
    """The JVP: from the inputs and the tangents of those at `positions`, to the outputs'."""
    count = len(function.inputs)

    def body(graph: Graph, *inputs: Indices) -> list[Indices]:
        outputs = function.inline(graph, *inputs[:count])
        varied, seeds = joined([inputs[i] for i in positions]), joined(inputs[count:])[None]
        _, tangents = forward(graph, 0, varied, seeds, joined(outputs), Steep.ZERO_WINS)
        return _split(tangents[0], outputs)

    return define(body, *map(len, function.inputs), *[len(function.inputs[i]) for i in positions])


@lru_cache(KEPT)
def pulled(function: Function, positions: Positions, seeded: bool = False) -> Function:
    """The VJP: from the inputs and the outputs' cotangents, to those at `positions`.

    If `seeded`, the one output's cotangent is 1, and the result is its gradient.
    """
    count = len(function.inputs)

    def body(graph: Graph, *inputs: Indices) -> list[Indices]:
        outputs = function.inline(graph, *inputs[:count])
        wanted = [inputs[i] for i in positions]
        seeds = np.array([[ONE]]) if seeded else joined(inputs[count:])[None]
        return _split(reverse(graph, 0, joined(wanted), seeds, joined(outputs))[0], wanted)

    return define(body, *map(len, function.inputs + (() if seeded else function.outputs)))


@lru_cache(KEPT)
def written(function: Function) -> list[tuple[int, int]]:
    """The outputs that are not all zero, each with the number of results before it."""
    firsts = np.cumsum([0, *map(len, function.outputs)]).tolist()
    return [(i, firsts[i]) for i, slots in enumerate(function.outputs) if slots.any()]


@lru_cache(KEPT)
def negated(function: Function) -> Function:
    return define(
        lambda graph, *inputs: [negative(graph, y) for y in function.inline(graph, *inputs)],
        *map(len, function.inputs),
    )


@lru_cache(KEPT)
def jacobian(
    function: Function, positions: Positions, block: tuple[int, int], symmetric: bool
) -> Function:
    """The derivative of all outputs by some inputs, block by block.

    Of a symmetric matrix, only the upper triangle is computed.
    """

    def body(graph: Graph, *inputs: Indices) -> list[Indices]:
        outputs = joined(function.inline(graph, *inputs))
        varied = joined([inputs[i] for i in positions])
        matrix = forward(graph, 0, varied, identity(len(varied)), outputs)[1].T
        if symmetric:
            matrix = np.triu(matrix) + np.triu(matrix, 1).T
        return [by_blocks(matrix, *block)]

    return define(body, *map(len, function.inputs))


def by_blocks(matrix: Indices, height: int, width: int) -> Indices:
    """The entries of a matrix, block by block, as BSR stores them."""
    return matrix.reshape(len(matrix) // height, height, -1, width).swapaxes(1, 2).ravel()


class ElementKernel(NamedTuple):
    """A kernel from (inputs that differ between elements, shared inputs) to all outputs."""

    make: Callable[[], Kernel]  # Gives a kernel for one thread.
    lanes: int
    batch: int
    read: Positions  # The inputs that it needs, of those that differ.
    calls_python: bool
    work: int  # For one element, in the time of one operation on one lane.


@lru_cache(KEPT)
def read_inputs(function: Function) -> Positions:
    """Those that the outputs depend on."""
    used = np.zeros(len(function.values), bool)
    for slots in (*function.outputs, *[s for block in function.blocks for s in block.operands]):
        used[slots] = True
    return tuple(i for i, slots in enumerate(function.inputs) if used[slots].any())


@lru_cache(KEPT)
def compiled(function: Function, shared: tuple[bool, ...]) -> ElementKernel:
    read = tuple(i for i in read_inputs(function) if not shared[i])
    given = joined([function.inputs[i] for i in read])
    common = joined([slots for i, slots in enumerate(function.inputs) if shared[i]])
    packed = replace(function, inputs=(given, common), outputs=(joined(function.outputs),))
    calls_python = any(isinstance(block.op, Node | Check) for block in function.blocks)
    if calls_python or function.work > _MAX_UNROLLED:
        work = _SCALAR * function.work
        return ElementKernel(lambda: interpret(packed), 1, 1, read, calls_python, work)
    kernel = across_lanes(packed, [_wide(1), Port(2), _wide(3)], simd_width())
    calls = sum(b.size for b in function.blocks if b.op.elementwise and not b.op.llvm)
    work = function.work + _SCALAR * calls
    return ElementKernel(lambda: kernel, simd_width(), BATCH, read, False, work)


def _wide(argument: int) -> Port:
    return Port(argument, 0, BATCH, True)


@cache
def rotation(order: int) -> Kernel:
    """A Jacobi rotation of the columns a and b that makes a·b = 0. It counts the lanes it turns.

    A lane that is orthogonal already is left exactly as it is, so no element affects another.
    """

    def body(graph: Graph, *inputs: Indices) -> list[Indices]:
        a, b, turned = (Term(graph, slots) for slots in inputs)
        aa, bb, ab = (Term(graph, sum_last(graph, x.slots[None])) for x in (a * a, b * b, a * b))
        turn = LT(1e-28 * aa * bb, ab * ab) * LT(1e-30, MIN(aa, bb))
        half = 0.5 * (bb - aa)
        tangent = SELECT(LT(half, 0), -ab, ab) / (ABS(half) + SQRT(half * half + ab * ab))
        tangent = SELECT(turn, tangent, 0)
        cosine = 1 / SQRT(1 + tangent * tangent)
        columns = cosine * (a - tangent * b), cosine * (b + tangent * a)
        return [result.slots for result in (*columns, turned + turn)]

    return across_lanes(define(body, order, order, 1), [*map(_wide, (1, 2, 3))] * 2, simd_width())
