"""Outlining: a traced function as one `Call` node of a larger graph, like JAX's `pjit`.

A function that is called a thousand times is then traced and differentiated once. Its derivatives
are subgraphs too, which the graph's own sweeps generate.
"""

from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property

import numpy as np

from ...graph.derivatives import forward, reverse
from ...graph.function import Function, extract
from ...graph.graph import CONSTANT, ONE, ZERO, Block, Floats, Graph, Indices, Slots
from ...graph.structure import ASSUME
from ...kernels.compiler import compiled
from ...kernels.interpreter import interpret
from ...kernels.kernel import Kernel, address
from .composite import (
    HOT,
    IDLE,
    WIDE,
    Composite,
    Mask,
    Workspace,
    borrowed,
    by_sparsity,
    seeded,
    unknowns,
)

_FEW_BLOCKS = 2  # A node costs as much to trace and differentiate as these.
_WIDE_BLOCK = 64
_FEW_USES = 4


class Subgraph:
    """How some outputs of a graph follow from its inputs, ready to be called or inlined.

    Outputs that are inputs or constants stay so, and `function` computes only the others.
    `layout` picks the outputs from a table: zero, one, the inputs, the constants, its results.
    """

    def __init__(
        self, graph: Graph, inputs: Indices, outputs: Indices, derived: bool = False
    ) -> None:
        self.derived = derived  # The derivative of a `Call`, and so used as often as that.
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

        # A last result of one, which an assumption reads, keeps a node's checks from being dropped.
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
        """The outputs, for what has been written into `inputs`. For one thread at a time."""
        if len(self.results):
            self.node.run(self.inputs[self.read], self.results)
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
                graph.append(ASSUME, (results[-1:].copy(),), 0)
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


class _Buffered:
    """A kernel, with arguments that are bound once for calls from Python."""

    def __init__(self, kernel: Kernel, inputs: int, results: int) -> None:
        self.kernel, self.inputs, self.results = kernel, np.empty(inputs), np.empty(results)
        self.run = kernel.bind(address(self.inputs), address(self.results))


class Call(Composite[_Buffered]):
    """A function of one flat input. It is interpreted, unless it is wide and runs often."""

    def __init__(self, function: Function) -> None:
        super().__init__(function, len(function.outputs[0]))
        self.function = function
        self.repeated = False  # Whether it is a node of some graph.
        self._last: tuple[Workspace, _Buffered] | None = None  # Saves a look-up in each replay.
        self._derived: dict[Hashable, Subgraph] = {}

    def build(self, workspace: Workspace) -> _Buffered:
        function = self.function
        wide = function.work >= max(WIDE, _WIDE_BLOCK * len(function.blocks))
        hot = wide and self.repeated and HOT.get()
        kernel = compiled(function)() if hot else interpret(function)
        return _Buffered(kernel, len(function.inputs[0]), self.size)

    def run(self, inputs: Floats, results: Floats) -> None:
        workspace = borrowed()
        try:
            if (last := self._last) is None or last[0] is not workspace:
                last = self._last = workspace, self.built(workspace)
            built = last[1]
            built.inputs[...] = inputs
            built.run()
            results[...] = built.results
        finally:
            IDLE.append(workspace)

    def value(self, *operands: Floats) -> Floats:
        self.run(operands[0], results := np.empty(self.size))
        return results

    def _tangent(self, pattern: Mask) -> Subgraph:
        graph = Graph()
        inputs, seeds = unknowns(graph, pattern.shape[1]), seeded(graph, pattern)
        (results,) = self.function.inline(graph, inputs)
        outputs = np.append(*forward(graph, 0, inputs, seeds, results))
        return Subgraph(graph, np.append(inputs, seeds[pattern]), outputs, True)

    def _adjoint(self, pattern: Mask, wanted: Mask) -> Subgraph:
        graph = Graph()
        inputs, seeds = unknowns(graph, len(wanted)), seeded(graph, pattern)
        pulled = reverse(graph, 0, inputs[wanted], seeds, self.function.inline(graph, inputs)[0])
        graph.blocks = [block for block in graph.blocks if block.size]  # The value has the checks.
        return Subgraph(graph, np.append(inputs, seeds[pattern]), pulled.ravel(), True)

    def linearise(self, graph: Graph, block: Block, tangents: Indices) -> tuple[Slots, Indices]:
        pattern = tangents != ZERO
        subgraph = by_sparsity(self._derived, self._tangent, pattern)
        outputs = subgraph.apply(graph, np.concatenate([block.operands[0], tangents[pattern]]))
        return outputs[: self.size], outputs[self.size :].reshape(len(tangents), -1)

    def pull(self, graph: Graph, block: Block, cotangents: Indices, wanted: Mask) -> Indices:
        pattern, wanted = cotangents != ZERO, wanted & (block.operands[0] > ONE)
        subgraph = by_sparsity(self._derived, self._adjoint, pattern, wanted)
        outputs = subgraph.apply(graph, np.concatenate([block.operands[0], cotangents[pattern]]))
        pulled = np.full((len(cotangents), len(wanted)), ZERO)
        pulled[:, wanted] = outputs.reshape(len(cotangents), -1)
        return pulled
