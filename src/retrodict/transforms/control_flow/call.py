"""A traced piece of a program as one node of a larger graph.

A step that is taken a thousand times is then traced and differentiated once. Its derivatives are
pieces too, which the graph's own sweeps generate.
"""

import threading
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ...graph.derivatives import forward, reverse
from ...graph.function import Function, extract
from ...graph.graph import CONSTANT, ONE, VARIABLE, ZERO, Block, Floats, Graph, Indices, Slots
from ...graph.structure import GUARD, Node
from ...kernels import compiler
from ...kernels.interpreter import interpret
from ...kernels.kernel import Kernel, address

# Pieces share their kernels' memory, so one thread at a time runs them.
LOCK = threading.RLock()
_BUILDING = threading.local()

_FEW_BLOCKS = 2  # A node costs as much to trace and differentiate as these.
_WIDE_BLOCK = 64
_FEW_USES = 4
WIDE = 5000  # A function of so many operations is worth compiling, if it runs often.

OFTEN: ContextVar[bool] = ContextVar("often", default=False)  # Whether many epochs are under way.


def compiled(function: Function, native: bool = False) -> Kernel:
    """A kernel for use under LOCK, which calls those of the pieces inside it directly.

    It is interpreted, unless `native` asks for code of its own.
    """
    before, _BUILDING.ours = getattr(_BUILDING, "ours", False), True
    try:
        return compiler.compiled(function)() if native else interpret(function)
    finally:
        _BUILDING.ours = before


def unknowns(graph: Graph, size: int) -> Indices:
    return graph.source(np.zeros(size), VARIABLE)


def seeded(graph: Graph, pattern: Any) -> Indices:
    """Rows of derivatives that are unknown where the pattern is true, and otherwise zero."""
    seeds = np.full(pattern.shape, ZERO)
    seeds[pattern] = unknowns(graph, int(np.count_nonzero(pattern)))
    return seeds


class Piece:
    """How the outputs of a graph follow from its inputs.

    Outputs that are inputs or constants stay so, and `function` computes only the others.
    `layout` picks the outputs from a table: zero, one, the inputs, the constants, its results.
    """

    def __init__(
        self, graph: Graph, inputs: Indices, outputs: Indices, derived: bool = False
    ) -> None:
        self.derived = derived  # From a node, and so used as often.
        self._uses = 0, 0
        position = np.full(graph.size, -1)
        position[:2], position[inputs] = (ZERO, ONE), np.arange(2, 2 + len(inputs))
        others = np.zeros(graph.size, bool)
        others[outputs] = True
        others &= position < 0
        fixed = graph.levels[: graph.size] == CONSTANT
        constants, computed = np.flatnonzero(others & fixed), np.flatnonzero(others & ~fixed)
        self.constants = graph.values[constants]
        start = 2 + len(inputs) + len(constants)
        position[constants] = np.arange(2 + len(inputs), start)
        position[computed] = np.arange(start, start + len(computed))
        self.layout = position[outputs]

        # A last result of one, which a guard reads, keeps a node's checks from being dropped.
        self.checked = any(block.size == 0 for block in graph.blocks)
        results = np.append(computed, ONE) if self.checked else computed
        self.function, read = extract(graph, [], [results])
        self.function = replace(self.function, inputs=self.function.inputs or (read,))
        self.read = position[read] - 2
        assert (self.read >= 0).all()
        self.table: Floats = np.concatenate(
            [[0, 1], np.empty(len(inputs)), self.constants, results]
        )
        self.inputs, self.results = self.table[2 : 2 + len(inputs)], self.table[start:]

    @cached_property
    def node(self) -> "Call":
        return Call(self.function)

    def run(self) -> Floats:
        """The outputs, for what has been written into `inputs`."""
        if len(self.results):
            self.results[:] = self.node.run(self.inputs, self.read)
        return self.table[self.layout]

    def apply(self, graph: Graph, inputs: Indices, whole: bool = True) -> Indices:
        """The outputs, in a graph: from one node if `whole` allows that and it pays."""
        read = inputs[self.read]
        if not len(self.results):
            results = self.layout[:0]
        elif whole and self._pays(graph):
            self.node.repeated = True
            results = self.node(graph, read)
            if self.checked:
                graph.append(GUARD, (results[-1:].copy(),), 0)
        else:
            (results,) = self.function.inline(graph, read)
        constants = graph.constants(self.constants) if len(self.constants) else results[:0]
        return np.concatenate([(ZERO, ONE), inputs, constants, results])[self.layout]

    def _pays(self, graph: Graph) -> bool:
        """Whether a node is better than the blocks themselves."""
        blocks, work = self.function.blocks, self.function.work
        if len(blocks) <= _FEW_BLOCKS:
            return False
        if work < _WIDE_BLOCK * len(blocks):
            return True
        # Blocks on large arrays may be fused with their neighbours, unless they come very often.
        self._uses = id(graph), 1 + self._uses[1] * (self._uses[0] == id(graph))
        many = self._uses[1] > _FEW_USES or self.derived
        return many and work > len(self.read) + len(self.results)


class Composite(Node):
    """A node that stands for the blocks which `expand` adds."""

    may_go_stale = True

    def __init__(self, size: int) -> None:
        self.size = size
        self._derived: dict[Hashable, Any] = {}

    def expand(self, graph: Graph, inputs: Indices) -> Indices:
        raise NotImplementedError

    def derived(self, build: Callable[..., Any], *patterns: Any) -> Any:
        key = build.__name__, *[(pattern.shape, pattern.tobytes()) for pattern in patterns]
        if key not in self._derived:
            self._derived[key] = build(*patterns)
        return self._derived[key]

    def _pushing(self, pattern: Any) -> Piece:
        graph = Graph()
        inputs, seeds = unknowns(graph, pattern.shape[1]), seeded(graph, pattern)
        results, tangents = forward(graph, 0, inputs, seeds, self.expand(graph, inputs))
        return Piece(graph, np.append(inputs, seeds[pattern]), np.append(results, tangents), True)

    def _pulling(self, pattern: Any, wanted: Any) -> Piece:
        graph = Graph()
        inputs, seeds = unknowns(graph, len(wanted)), seeded(graph, pattern)
        pulled = reverse(graph, 0, inputs[wanted], seeds, self.expand(graph, inputs))
        graph.blocks = [block for block in graph.blocks if block.size]  # The value is checked.
        return Piece(graph, np.append(inputs, seeds[pattern]), pulled.ravel(), True)

    def linearise(self, graph: Graph, block: Block, tangents: Indices) -> tuple[Slots, Indices]:
        pattern = tangents != ZERO
        piece = self.derived(self._pushing, pattern)
        outputs = piece.apply(graph, np.concatenate([block.operands[0], tangents[pattern]]))
        return outputs[: self.size], outputs[self.size :].reshape(len(tangents), -1)

    def push(self, graph: Graph, block: Block, tangents: Indices) -> Indices:
        return self.linearise(graph, block, tangents)[1]

    def pull(self, graph: Graph, block: Block, cotangents: Indices, wanted: Any) -> Indices:
        pattern, wanted = cotangents != ZERO, wanted & (block.operands[0] > ONE)
        piece = self.derived(self._pulling, pattern, wanted)
        outputs = piece.apply(graph, np.concatenate([block.operands[0], cotangents[pattern]]))
        pulled = np.full((len(cotangents), len(wanted)), ZERO)
        pulled[:, wanted] = outputs.reshape(len(cotangents), -1)
        return pulled


class Call(Composite):
    """A function of one flat input."""

    def __init__(self, function: Function) -> None:
        super().__init__(len(function.outputs[0]))
        self.function = function
        self.repeated = False  # Whether it is a node of some graph.

    def expand(self, graph: Graph, inputs: Indices) -> Indices:
        return self.function.inline(graph, inputs)[0]

    @cached_property
    def _kernel(self) -> Kernel:
        wide = self.function.work >= max(WIDE, _WIDE_BLOCK * len(self.function.blocks))
        return compiled(self.function, wide and self.repeated and OFTEN.get())

    @cached_property
    def _bound(self) -> tuple[Floats, Floats, Callable[[], None]]:
        inputs, results = np.empty(len(self.function.inputs[0])), np.empty(self.size)
        return inputs, results, self._kernel.bind(address(inputs), address(results))

    def run(self, values: Floats, read: Any) -> Floats:
        """The results for values[read], in memory that the next call overwrites."""
        inputs, results, call = self._bound
        inputs[:] = values[read]
        call()
        return results

    def value(self, *operands: Any) -> Floats:
        with LOCK:
            return self.run(operands[0], ...).copy()

    def native(self) -> Kernel | None:
        return self._kernel if getattr(_BUILDING, "ours", False) else None
