"""The state-space form of a DAE: z as a function of (t, x, p), so that the loops see an ODE in x.

Linear blocks are operations of the graph. Torn unknowns are read from the model's memory, where a
wrapper round each kernel has just put their solution.
"""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from ...graph.dependence import flow
from ...graph.function import Function, define, extract
from ...graph.graph import ZERO, Floats, Graph, Indices
from ...graph.operations import Term
from ...graph.structure import Node, sum_last
from ...kernels.compiler import Maker, compiled
from ...kernels.interpreter import interpret
from ...kernels.kernel import Kernel
from ...kernels.loops import native_loop
from .blt import EquationBlock, ordered_blocks
from .linear import frozen
from .native import records as a
from .stages import Stage

_MAX_COMPILED = 16  # With more stages than this, compiling each takes longer than it saves.

View = Callable[[Graph, Indices], Indices]  # From p to p in another mode.


class AlgebraicVariables:
    """The solution of a constraint g(t, y, p), where y is n states and then z.

    `loose` is the place in p of the flag that frees the switches, if there are any. p is extended
    by a record for Newton's method, which ends with the torn unknowns. With `mirrored` a second
    record comes before it, for the far side of a switch that the solution slides along.
    """

    def __init__(self, constraint: Function, n: int, loose: int | None, mirrored: bool) -> None:
        self.n, self.loose = n, loose
        self.observed, self.latched = map(len, constraint.inputs[1:])
        self.continuous = not any(isinstance(block.op, Node) for block in constraint.blocks)
        graph = Graph()
        inputs = [graph.symbols(len(slots)) for slots in constraint.inputs]
        (g,) = constraint.inline(graph, *inputs)
        self.stages = [
            Stage(blocks, n, lambda rows: extract(graph, inputs, [g[rows]])[0])
            for level in ordered_blocks(constraint, n)
            for linear in (True, False)
            if (blocks := [block for block in level if block.linear == linear])
        ]
        self.iterated = [stage for stage in self.stages if not stage.linear]
        self.torn = np.concatenate([g[:0], *[stage.torn for stage in self.iterated]])
        length = a.ANCHOR + 1 + n + len(self.torn) if self.iterated else 0
        self.record = self.latched + mirrored * length
        self.size = self.record + length
        self.guesses = np.arange(self.size - len(self.torn), self.size)

    @property
    def blocks(self) -> list[EquationBlock]:
        return [block for stage in self.stages for block in stage.blocks]

    def _start(self, x: Indices, p: Indices) -> Indices:
        y = np.concatenate([x, np.full(self.observed - self.n, ZERO)])
        y[self.torn] = p[self.guesses]
        return y

    def complete(self, graph: Graph, t: Indices, x: Indices, p: Indices, order: int) -> Indices:
        """y = (x, z), right to `order` derivatives."""
        y = self._start(x, p)
        for stage in self.stages:
            y = stage.solved(graph, t, y, p[: self.latched], order)
        return y

    def poison(self, graph: Graph, y: Indices) -> Indices:
        """Zero, or NaN unless all of z is finite. It has no derivatives."""
        total = Term(graph, frozen(graph, sum_last(graph, y[None, self.n :])))
        return (total - total).slots

    def is_read_by(self, function: Function) -> bool:
        """Whether a function whose last input starts with p reads a torn unknown."""
        bits = np.zeros(len(function.values), bool)
        bits[function.inputs[-1][self.latched : self.size]] = True
        return bool(flow(function, bits, True)[np.concatenate(function.outputs)].any())

    def mirror(self, p: Indices) -> Indices:
        """p with the torn unknowns of the second record."""
        p = p.copy()
        p[self.guesses] = p[self.guesses - (self.record - self.latched)]
        return p

    @cached_property
    def _newton(self) -> list[Function]:
        """What Newton's method needs of each stage that it solves, and then any angles."""
        graph, functions, angles = Graph(), [], []
        t, x, p = inputs = [graph.symbols(size) for size in (1, self.n, self.size)]
        y = self._start(x, p)
        for stage in self.stages:
            if not stage.linear:
                outputs = stage.newton.inline(graph, t, y, p[: self.latched])
                functions.append(extract(graph, inputs, outputs)[0])
                if len(stage.angles.outputs[0]):
                    angles += stage.angles.inline(graph, t, y, p[: self.latched])
            y = stage.solved(graph, t, y, p[: self.latched], 0)
        if angles:
            functions.append(extract(graph, inputs, [np.concatenate(angles)])[0])
        return functions

    def _makers(self, functions: list[Function]) -> list[Maker]:
        if len(functions) <= _MAX_COMPILED:
            return [compiled(function) for function in functions]
        return [partial(interpret, function) for function in functions]

    @cached_property
    def _own_makers(self) -> list[Maker]:
        return self._makers(self._newton)

    def wrap(
        self, inner: Maker, inputs: int, lanes: int, resets: bool = False, view: View | None = None
    ) -> Maker:
        """A kernel that solves for the torn unknowns and then calls one of (t, x, ..., p).

        One that `resets` moves the state in a jump. With a `view`, it is the second record's.
        """
        if not self.iterated:
            return inner

        def viewed(function: Function, view: View) -> Function:
            return define(
                lambda graph, t, x, p: function.inline(graph, t, x, view(graph, p)),
                *map(len, function.inputs),
            )

        makers = self._makers([viewed(f, view) for f in self._newton]) if view else self._own_makers
        sizes = np.concatenate([stage.sizes for stage in self.iterated])
        angles = sum(len(stage.angles.outputs[0]) for stage in self.iterated)

        def make() -> Kernel:
            kernel, *stages = (maker() for maker in (inner, *makers))
            state = a.NewtonState(0, kernel.handle, lanes, inputs, self.n, len(self.torn))
            state.stages, state.angles, state.resets = len(self.iterated), angles, resets
            state.record, state.guesses = self.latched if view else self.record, self.guesses[0]
            state.loose = -1 if view or self.loose is None else self.loose
            state.latched, state.continuous = self.latched, self.continuous and not view
            state.hold(
                kernels=np.array([stage.handle for stage in stages], np.int64),
                first_blocks=np.cumsum([0, *[len(stage.blocks) for stage in self.iterated]]),
                starts=np.cumsum([0, *sizes]),
                points=np.zeros(a.POINTS * (1 + self.n)),
                phases=np.zeros(2 * angles),
                work=np.zeros(a.ROWS * len(self.torn)),
            )
            loop = native_loop("integrate.algebraic.native.newton", "newton", "Newton's method")
            return Kernel(loop.address, kernel, stages, state=state)

        return make

    def last_failure(self, p: Floats) -> tuple[EquationBlock | None, float]:
        """The block on which Newton's method last failed, if any, and at what time."""
        if not self.iterated or not p[self.record + a.FAILED]:
            return None, 0.0
        blocks = [block for stage in self.iterated for block in stage.blocks]
        return blocks[int(p[self.record + a.FAILED]) - 1], p[self.record + a.FAILED_AT]
