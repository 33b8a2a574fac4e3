"""A loop of fixed length as one `Loop` node, like JAX's `scan`. Its derivatives are loops too."""

from dataclasses import replace

import numpy as np

from ...graph.derivatives import independent, reverse
from ...graph.graph import CONSTANT, ONE, ZERO, Block, Floats, Graph, Indices, Slots
from ...graph.structure import Node
from ..cache import BoundedDict
from .body import Body
from .composite import IDLE, Composite, Mask, Workspace, borrowed, by_sparsity
from .driver import LoopDriver


def _used(derivatives: np.ndarray) -> Mask:
    """Which entries are not structurally zero all along the first axis."""
    return derivatives.max(axis=0) != ZERO


class _Steps(Composite[LoopDriver]):
    """What a loop and its adjoint share."""

    guarded = True

    def __init__(self, body: Body, length: int) -> None:
        carry, y = map(len, body.function.outputs)
        super().__init__(body.function, carry + length * y)
        self.body, self.length, self.carried = body, length, carry

    def value(self, *operands: Floats) -> Floats:
        workspace, results = borrowed(), np.empty(self.size)
        try:
            self.built(workspace).kernel(np.ascontiguousarray(operands[0]), results)
        finally:
            IDLE.append(workspace)
        return results

    def by_step(self, rows: np.ndarray) -> np.ndarray:
        """Rows of derivatives of all the xs or all the ys, with axes for step, row and entry."""
        return rows.reshape(len(rows), self.length, -1).swapaxes(0, 1)


class Loop(_Steps):
    """From (enabled, carry, parameters, xs) to (the last carry, ys), with xs and ys step by step.

    Unless it is `enabled`, it takes no step and gives zeros. That is for a loop on the side of a
    branch that is not taken, where it might fail.
    """

    def __init__(self, body: Body, length: int) -> None:
        super().__init__(body, length)
        self._ends = 1 + self.carried, 1 + self.carried + len(body.function.inputs[1])
        nodes = [block.op for block in body.function.blocks if isinstance(block.op, Node)]
        self.adjoint_cost = max([node.adjoint_cost for node in nodes], default=1)
        self._adjoints: BoundedDict[LoopAdjoint] = BoundedDict(8)

    def __reduce__(self) -> tuple[object, ...]:
        """Only the graph travels to a worker, which makes its own kernels."""
        return Loop, (replace(self.body), self.length)

    def build(self, workspace: Workspace) -> LoopDriver:
        return LoopDriver(self.body, self.length)

    def _parted(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Rows over the inputs, as those over the carry, the parameters, and the xs by step."""
        first, second = self._ends
        return rows[:, 1:first], rows[:, first:second], self.by_step(rows[:, second:])

    def linearise(self, graph: Graph, block: Block, tangents: Indices) -> tuple[Slots, Indices]:
        inputs, n, rows = block.operands[0], self.carried, len(tangents)
        carry, parameters, xs = self._parted(inputs[None])
        d_carry, d_parameters, d_xs = self._parted(tangents)
        of_parameters, of_x = d_parameters != ZERO, _used(d_xs)
        body, moved, of_y = self.body.tangent(_used(d_carry), of_parameters, of_x)
        loop = loop_of(body, self.length)
        table = np.hstack([xs[:, 0], d_xs[:, of_x]])
        given = carry, d_carry[:, moved], parameters, d_parameters[of_parameters], table
        results = loop(graph, inputs[:1], *given)
        table, width = results[loop.carried :].reshape(self.length, -1), of_y.shape[1]
        pushed = np.full((rows, self.size), ZERO)
        pushed[:, :n][:, moved] = results[n : loop.carried].reshape(rows, -1)
        self.by_step(pushed[:, n:])[:, of_y] = table[:, width:]
        return np.append(results[:n], table[:, :width]), pushed

    def pull(self, graph: Graph, block: Block, cotangents: Indices, wanted: Mask) -> Indices:
        inputs = block.operands[0]
        wanted = wanted & (inputs > ONE)
        pulled = np.full((len(cotangents), len(inputs)), ZERO)
        if self.body.steep:
            # An infinite slope, as of √x at 0, does no harm where no input moves x. Only tangents
            # show that, so this is the transpose of the tangent loop, in one arbitrary direction.
            start, probe = len(graph.blocks), np.full(len(inputs), ZERO)
            direction = 1.5 + np.sin(np.arange(np.count_nonzero(wanted)) ** 2)
            probe[wanted] = independent(graph, graph.constants(direction))
            (moved,) = self.push(graph, block, probe[None])
            pulled[:, wanted] = reverse(graph, start, probe[wanted], cotangents, moved)
            return pulled
        adjoint = by_sparsity(self._adjoints, self._adjoint, cotangents != ZERO, wanted)
        if adjoint.size:
            seeds = np.append(cotangents, ZERO)[adjoint.seed_positions]
            pulled.flat[adjoint.result_positions] = adjoint(graph, inputs, seeds)
        return pulled

    def _adjoint(self, seeded: Mask, wanted: Mask) -> "LoopAdjoint":
        carry, parameters, xs = self._parted(wanted[None])
        sought, n = np.concatenate([carry[0], parameters[0], _used(xs[:, 0])]), self.carried
        of_y = _used(self.by_step(seeded[:, n:]))
        body, carried, of_x = self.body.adjoint(_used(seeded[:, :n]), of_y, sought)
        return LoopAdjoint(body, self, carried, of_y, of_x)


def loop_of(body: Body, length: int) -> Loop:
    """The same node for the same loop, so that its kernels and derivatives are made once."""
    if not isinstance(loop := body.loops.get(length), Loop):
        loop = body.loops[length] = Loop(body, length)
    return loop


class LoopAdjoint(_Steps):
    """From the inputs u of a loop f and rows of cotangents c, to the gradients of c·f(u).

    Both leave out their structural zeros. Its own derivatives follow from the symmetry of second
    derivatives: the change of ∇(c·f) along v is ∇(c·f′v), which is the adjoint of a tangent loop.
    So they too need bounded memory, and pass through a solver whose adjoint has no derivative.
    """

    def __init__(self, body: Body, loop: Loop, carried: Mask, of_y: Mask, of_x: Mask) -> None:
        super().__init__(body, loop.length)
        self.loop, rows, n, end = loop, len(of_y), loop.carried, 1 + len(carried)
        self._shape = rows, end + loop.length * len(of_x)  # Of the gradients.
        # Where its seeds are in c, flattened. The sums for the parameters start at −1, for zero.
        c = np.arange(rows * loop.size).reshape(rows, -1)
        first = np.hstack([c[:, :n], np.full((rows, len(carried) - n), -1)])
        self.seed_positions = np.append(first[:, carried], self.by_step(c[:, n:])[:, of_y])
        # Where its results are in the gradients, flattened.
        g = np.arange(np.prod(self._shape)).reshape(self._shape)
        xs = self.by_step(g[:, end:])[:, :, of_x]
        self.result_positions = np.append(g[:, 1:end][:, carried], xs)

    def build(self, workspace: Workspace) -> LoopDriver:
        return LoopDriver(self.body, self.length, self.loop.built(workspace))

    def _cotangents(self, inputs: Indices) -> Indices:
        """All of c, or of its tangent, from this node's inputs or theirs."""
        c = np.full(self._shape[0] * self.loop.size + 1, ZERO)
        c[self.seed_positions] = inputs[self._shape[1] :]
        return c[:-1].reshape(self._shape[0], -1)

    def _along(self, graph: Graph, block: Block, by: Mask, v: Indices) -> tuple[Indices, Indices]:
        """New slots for u[by], to differentiate by; and rows of f(u) and f′(u)v from those."""
        u = block.operands[0][: self._shape[1]].copy()
        u[by] = independent(graph, u[by])
        value, tangents = self.loop.linearise(graph, Block(self.loop, (u,), 0, 0), v)
        return u[by], np.vstack([value, tangents])

    def linearise(self, graph: Graph, block: Block, tangents: Indices) -> tuple[Slots, Indices]:
        c, positions = self._cotangents(block.operands[0]), self.result_positions
        by = np.isin(np.arange(self._shape[1]), positions)
        # With the same structural zeros, all the rows share one pair of loops.
        blank = (tangents == ZERO) & _used(tangents)
        pushed, gradients = [], np.full(self._shape, ZERO)
        for row in np.where(blank, graph.source(0.0, CONSTANT), tangents):
            start, seeds = len(graph.blocks), np.hstack([self._cotangents(row), c])
            u, results = self._along(graph, block, by, row[None, : self._shape[1]])
            gradients[:, by] = reverse(graph, start, u, seeds, results.ravel())
            pushed.append(gradients.flat[positions])
        return block.results, np.array(pushed)

    def pull(self, graph: Graph, block: Block, cotangents: Indices, wanted: Mask) -> Indices:
        c, size = self._cotangents(block.operands[0]).reshape(1, -1), self._shape[1]
        pulled, by = np.full((len(cotangents), len(wanted)), ZERO), wanted[:size]
        for row, result in zip(cotangents, pulled, strict=True):
            start, v = len(graph.blocks), np.full(self._shape, ZERO)
            v.flat[self.result_positions] = row
            u, results = self._along(graph, block, by, v)
            result[:size][by] = reverse(graph, start, u, c, results[1:].ravel())[0]
            result[size:] = np.append(results[1:], ZERO)[self.seed_positions]
        return pulled
