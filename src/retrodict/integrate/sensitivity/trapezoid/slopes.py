"""A system's functions with their sparse derivatives by (t, x, the active parameters)."""

from functools import lru_cache

import numpy as np

from ....graph.derivatives import Steep, forward, identity, reverse
from ....graph.function import define
from ....graph.graph import ZERO, Floats, Graph, Indices
from ....kernels.compiler import compiled
from ....kernels.interpreter import interpret
from ....kernels.kernel import Kernel
from ....kernels.loops import native_loop
from ...model.system import BY_GUARD, System
from ...native import codes

LOOPS = "integrate.sensitivity.trapezoid.native"


class _SlopePattern:
    """A kernel's maker, and where its entries lie. Those of the derivative by x come first."""

    def __init__(self, system: System, kind: int, index: int, motion: int, active: bytes) -> None:
        function = system.function(kind, index)
        self.size, timing = len(function.outputs[0]), kind == codes.CROSSING_TIME

        # Infinite slopes are dropped: the solve carried probes, and fails if one meets any.
        def body(graph: Graph, t: Indices, x: Indices, p: Indices) -> list[Indices]:
            inputs = np.concatenate([t, x, p[np.frombuffer(active, np.intp)]])
            rate = system.function(codes.RATE, motion).inline(graph, t, x, p) if timing else []
            (values,) = function.inline(graph, t, x, *rate, p)
            if len(values) < len(inputs) / 2:
                matrix = reverse(graph, 0, inputs, identity(len(values)), values, Steep.DROP)
            else:
                matrix = forward(graph, 0, inputs, identity(len(inputs)), values, Steep.DROP)[1].T
            places, rows = np.nonzero(matrix.T != ZERO)
            outer = (places == 0) | (places > system.n)
            order = outer.argsort(kind="stable")
            self.rows, self.places = rows[order], places[order]
            self.inner = int(np.count_nonzero(~outer))
            return [np.concatenate([values, matrix[self.rows, self.places]])]

        both = define(body, 1, system.n, system.size)
        maker = (lambda: interpret(both)) if kind in BY_GUARD else compiled(both)
        self.maker = system.prepare(maker, both, motion, resets=kind == codes.RESET)


_pattern = lru_cache(maxsize=1024)(_SlopePattern)


class Slopes:
    """One of RATE, OBSERVE, CROSSING_TIME and RESET, in one motion, with memory of its own."""

    def __init__(self, system: System, kind: int, index: int, motion: int, active: Indices) -> None:
        self.system = system
        self.pattern = _pattern(system, kind, index, motion, active.tobytes())
        self.kernel = self.pattern.maker()
        self.outputs = self.pattern.size + len(self.pattern.rows)
        loop = native_loop(f"{LOOPS}.table", "tabulate", "the tables of slopes")
        self._tabulate = Kernel(loop.address)

    def at(self, points: Floats, p: Floats) -> tuple[Floats, Floats]:
        """The values and the entries, at rows of (t, x, memory). The memory of p is overwritten."""
        system, size = self.system, self.pattern.size
        points, results = np.ascontiguousarray(points), np.empty((len(points), self.outputs))
        sizes = system.n, system.size - system.memory, system.memory, self.outputs
        facts = np.array([self.kernel.handle, len(points), *sizes, 0])
        while facts[-1] < len(points):
            self._tabulate(facts, p, points, results)
        return results[:, :size], results[:, size:]

    def matrix(self, point: Floats, p: Floats, width: int) -> Floats:
        """The derivative at one point, padded to this width."""
        matrix = np.zeros((self.pattern.size, width))
        matrix[self.pattern.rows, self.pattern.places] = self.at(point[None], p)[1][0]
        return matrix
