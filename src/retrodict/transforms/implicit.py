"""Implicit differentiation: x(θ), defined by R(x, θ) = 0, as one node of the graph.

By the implicit function theorem, with the Jacobian J = ∂R/∂x at the solution,

    forward:  J dx = −(∂R/∂θ) dθ          adjoint:  Jᵀλ = −x̄,  and  θ̄ = (∂R/∂θ)ᵀ λ

The products with ∂R/∂θ are generated from the residual's graph, and the solver's iterations are
never differentiated. It is the idea of JAX's `custom_root`.

A linear solve J u = b is an implicit function too, of (θ, x, b), with the residual J u − b and the
same Jacobian. So it is a node of the same kind, and derivatives exist to any order that R's do.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from ..graph.derivatives import Steep, forward, identity, independent, reverse
from ..graph.function import extract
from ..graph.graph import SYMBOLIC, VARIABLE, ZERO, Block, Floats, Graph, Indices
from ..graph.operations import negative, plus
from ..trace.array import Traced
from ..trace.library.scipy.factorisations import solution
from ..trace.tape import Tape, using
from .solver_node import SolverNode, T


class ImplicitNode(SolverNode[T]):
    """From the inputs θ to x, and then to any statuses. θ may be a model's time and state.

    A subclass sets `size`, and defines `residual` and `solve`. J is then generated as a dense
    matrix, which suits a few unknowns. A large system sets `has_linear_solver`, and defines
    `solve_linear`. An input that R does not read, such as a guess, has the derivative zero.
    """

    has_linear_solver = False

    def residual(self, graph: Graph, x: Indices, inputs: Indices) -> Indices:
        """Add R(x, θ) to a graph. It has as many entries as x."""
        raise NotImplementedError

    def solve_linear(self, tape: T, b: Floats, transposed: bool) -> Floats:
        """J⁻¹b or J⁻ᵀb, at the solution that left this tape."""
        raise NotImplementedError

    def push(self, graph: Graph, block: Block, tangents: Indices) -> Indices:
        def products(inner: Graph, x: Indices, inputs: Indices, seeds: Indices) -> Indices:
            residual = self.residual(inner, x, inputs)
            return forward(inner, 0, inputs, seeds, residual, _steep(graph, block))[1]

        changes = self._generated(products, graph, block, tangents)
        pushed = self._cancelling(graph, block, changes, transposed=False)
        return np.pad(pushed, [(0, 0), (0, self.statuses)], constant_values=ZERO)

    def pull(
        self, graph: Graph, block: Block, cotangents: Indices, wanted: NDArray[np.bool_]
    ) -> Indices:
        def products(inner: Graph, x: Indices, inputs: Indices, seeds: Indices) -> Indices:
            residual = self.residual(inner, x, inputs)
            return reverse(inner, 0, inputs[wanted], seeds, residual, _steep(graph, block))

        seeds = cotangents[:, : self.size - self.statuses]
        multipliers = self._cancelling(graph, block, seeds, transposed=True)
        pulled = np.full((len(seeds), len(wanted)), ZERO)
        pulled[:, wanted] = self._generated(products, graph, block, multipliers)
        return pulled

    def _point(self, block: Block) -> tuple[Indices, Indices]:
        """The slots of x and of θ."""
        return block.start + np.arange(self.size - self.statuses), block.operands[0]

    def _generated(
        self,
        body: Callable[[Graph, Indices, Indices, Indices], Indices],
        graph: Graph,
        block: Block,
        seeds: Indices,
    ) -> Indices:
        """Add `body(graph, x, θ, seeds)` at the block's solution.

        It is written in a graph of its own, and only what its result needs is copied. So R itself
        is not evaluated again, and the cost of a sweep does not grow with the caller's graph.
        """
        inner, present = Graph(), seeds != ZERO
        given = *self._point(block), seeds[present]
        x, inputs, own = (inner.source(np.zeros(len(slots)), VARIABLE) for slots in given)
        rows = np.full(seeds.shape, ZERO)
        rows[present] = own
        results = body(inner, x, inputs, rows)
        function = extract(inner, [x, inputs, own], [results])[0]
        return function.inline(graph, *given)[0].reshape(results.shape)

    def _cancelling(self, graph: Graph, block: Block, rows: Indices, transposed: bool) -> Indices:
        """−J⁻¹b or −J⁻ᵀb, for each row b."""
        (x, inputs), steep = self._point(block), _steep(graph, block)
        solved, used = np.full(rows.shape, ZERO), rows.any(axis=1)

        def jacobian(inner: Graph, x: Indices, inputs: Indices, seeds: Indices) -> Indices:
            return forward(inner, 0, x, identity(len(x)), self.residual(inner, x, inputs), steep)[1]

        if not used.any():
            return solved
        if self.has_linear_solver:
            node = _LinearSolve(self, len(inputs), transposed)
            solved[used] = [node(graph, inputs, x, b) for b in rows[used]]
        else:
            columns = self._generated(jacobian, graph, block, rows[:0])
            with using(tape := Tape(graph)):
                matrix = Traced(tape, columns if transposed else columns.T)
                solved[used] = solution(matrix, Traced(tape, rows[used].T)).array.T
        return negative(graph, solved)


def _steep(graph: Graph, block: Block) -> Steep:
    """What an infinite slope means inside R: the same as it does round the node."""
    return Steep.ZERO_WINS if graph.level(block.start) == SYMBOLIC else Steep.KEEP


class _LinearSolve(ImplicitNode[Floats]):
    """From (θ, x, b) to u, where J u = b or Jᵀu = b. Its tape is θ, which leads to its parent's."""

    has_linear_solver = True

    def __init__(self, parent: ImplicitNode[T], inputs: int, transposed: bool) -> None:
        self.parent, self.transposed = parent, transposed
        self.size = parent.size - parent.statuses
        self.ends = [inputs, inputs + self.size]  # Of θ and of x, among the inputs.

    def residual(self, graph: Graph, x: Indices, inputs: Indices) -> Indices:
        theta, point, b = np.split(inputs, self.ends)
        point, start = independent(graph, point), len(graph.blocks)
        outer = self.parent.residual(graph, point, theta)
        if self.transposed:
            product = reverse(graph, start, point, x[None], outer)
        else:
            product = forward(graph, start, point, x[None], outer)[1]
        return plus(graph, product[0], negative(graph, b))

    def solve(self, inputs: Floats) -> tuple[Floats, Floats]:
        theta, _, b = np.split(inputs, self.ends)
        return self.solve_linear(theta, b, False), theta

    def solve_linear(self, tape: Floats, b: Floats, transposed: bool) -> Floats:
        with self.parent.tape(tape) as factors:
            return self.parent.solve_linear(factors, b, transposed != self.transposed)
