"""The body of a loop, and those of its tangent and adjoint loops, as JAX derives for `scan`."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from ...graph.derivatives import Steep, dependents, forward, reverse
from ...graph.function import Function, extract, needed_blocks
from ...graph.graph import ZERO, Graph, Indices, joined
from ...graph.operations import plus
from ...graph.structure import Node
from ..cache import BoundedDict
from .composite import Mask, by_sparsity, seeded, unknowns

_SHORT = 32  # A variable with more entries depends on an input as a whole, or not at all.


@dataclass(eq=False)
class Body:
    """`function(carry, parameters, x)` gives the next carry and y.

    Attributes:
        sizes: Those of the variables that make up the carry.
        place: The line that errors name, with their step; or empty, to leave them as they are.
        eager: Whether it is compiled at once, and not interpreted until it proves hot.
        steep: Whether its slopes may be infinite on the way to a finite derivative.
        loops: By length, the nodes that repeat it.
    """

    function: Function
    sizes: list[int]
    place: str = ""
    eager: bool = False
    steep: bool = False
    loops: BoundedDict[Node] = field(default_factory=partial(BoundedDict, 8), init=False)
    _derived: dict[Hashable, tuple["Body", Mask, Mask]] = field(default_factory=dict, init=False)

    def tangent(self, carry: Mask, parameters: Mask, x: Mask) -> tuple["Body", Mask, Mask]:
        """A body in which each argument and result is followed by its rows of tangents.

        The masks say which tangents are not structural zeros; that of the carry serves all rows.
        Those of the carry at any step, and of y, come with the result.
        """
        return by_sparsity(self._derived, self._tangent, carry, parameters, x)

    def adjoint(self, carry: Mask, y: Mask, wanted: Mask) -> tuple["Body", Mask, Mask]:
        """A body that takes (its carry, parameters, cotangents of y, this body's carry, x).

        Its carry is rows of cotangents of this body's carry and parameters, and its y is those of
        x. `carry` and `y` say which cotangents are given, and `wanted` which of all arguments need
        them. The result's masks are those of its carry, and of its y.
        """
        return by_sparsity(self._derived, self._adjoint, carry, y, wanted)

    def _inlined(self) -> tuple[Graph, list[Indices], list[Indices]]:
        graph = Graph()
        inputs = [unknowns(graph, len(slots)) for slots in self.function.inputs]
        return graph, inputs, self.function.inline(graph, *inputs)

    def _fixed_point(self, entries: Mask, reach: Callable[[Mask], Mask]) -> Mask:
        """These entries of the carry, and all that they reach in any number of steps."""
        sizes = [n for size in self.sizes for n in ([1] * size if size <= _SHORT else [size])]
        while sizes:
            entries = np.logical_or.reduceat(entries, np.cumsum(sizes) - sizes).repeat(sizes)
            if not (more := reach(entries) & ~entries).any():
                break
            entries = entries | more
        return entries

    def _moved(self, graph: Graph, carry: Indices, new: Indices, at: Mask, by: Indices) -> Mask:
        """The entries of the carry that depend on those `at` the start, or on the slots `by`."""
        size, blocks = graph.size, graph.blocks
        return self._fixed_point(
            at, lambda m: dependents(size, blocks, joined([carry[m], by]))[new]
        )

    def _tangent(self, moved: Mask, *patterns: Mask) -> tuple["Body", Mask, Mask]:
        graph, inputs, (new, y) = self._inlined()
        others = joined(inputs[1:])[np.hstack(patterns).any(axis=0)]
        moved, rows = self._moved(graph, inputs[0], new, moved, others), len(patterns[0])
        seeds = [seeded(graph, pattern) for pattern in (np.tile(moved, (rows, 1)), *patterns)]
        values, tangents = forward(
            graph, 0, joined(inputs), np.hstack(seeds), joined([new, y]), Steep.ZERO_WINS
        )
        n = len(new)
        d_new, d_y = tangents[:, :n][:, moved], tangents[:, n:]
        inputs = [np.append(x, d[d != ZERO]) for x, d in zip(inputs, seeds, strict=True)]
        outputs = [np.append(values[:n], d_new), np.append(values[n:], d_y[d_y != ZERO])]
        sizes = [int(part.sum()) for part in np.split(moved, np.cumsum(self.sizes))]
        function, sizes = extract(graph, inputs, outputs)[0], self.sizes + sizes * rows
        return replace(self, function=function, sizes=sizes, steep=False), moved, d_y != ZERO

    def _adjoint(self, seen: Mask, pattern: Mask, wanted: Mask) -> tuple["Body", Mask, Mask]:
        graph, (carry, parameters, x), (new, y) = self._inlined()
        graph.blocks = [block for block in graph.blocks if block.size]  # The value has the checks.
        inputs, n, read = joined([carry, parameters, x]), len(carry), y[pattern.any(axis=0)]
        live = self._moved(graph, carry, new, wanted[:n], inputs[n:][wanted[n:]])
        live &= self._fixed_point(seen, lambda m: needed_blocks(graph, 0, [new[m], read])[1][carry])
        wanted, count = np.append(live, wanted[n:]), np.count_nonzero(live)
        carried, of_x = wanted[: n + len(parameters)], wanted[n + len(parameters) :]
        bars = seeded(graph, np.ones((len(pattern), np.count_nonzero(carried)), bool))
        y_bar, width = seeded(graph, pattern), bars.shape[1]
        seeds = np.hstack([bars[:, :count], y_bar])
        pulled = reverse(graph, 0, inputs[wanted], seeds, joined([new[live], y]))
        pulled[:, count:width] = plus(graph, pulled[:, count:width], bars[:, count:])
        arguments = [bars, parameters, y_bar[pattern], carry, x]
        function = extract(graph, arguments, [pulled[:, :width], pulled[:, width:]])[0]
        return replace(self, function=function), carried, of_x
