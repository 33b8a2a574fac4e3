"""Blocks that do not depend on each other, solved side by side as operations of a graph.

Derivatives come from chord steps z ← z − J⁻¹g(t, x, z, p), with the solution and its Jacobian J
held constant. Each step leaves the value alone and makes one more order of derivatives right; the
first gives dz = −J⁻¹dg, the implicit function theorem. No factorisation is ever differentiated.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ...graph import operations as ops
from ...graph.function import Function, define, needed_blocks
from ...graph.graph import ZERO, Graph, Indices, is_zero
from ...graph.operations import ABS, Gate, Term
from ...graph.structure import Sum, sum_last, sum_runs
from .blt import EquationBlock
from .linear import BlockDiagonal, frozen
from .sparsity import jacobian, reads


class Stage:
    """Blocks that are all linear, or all torn. `part` gives rows of g(t, y, p)."""

    def __init__(
        self, blocks: list[EquationBlock], n: int, part: Callable[[Indices], Function]
    ) -> None:
        self.blocks, self.linear = blocks, blocks[0].linear
        self.torn = n + np.concatenate([block.torn for block in blocks])  # As entries of y.
        self.sizes = np.array([len(block.torn) for block in blocks])
        self.assignments = [
            Stage([b for block in blocks for r in block.assignments[i : i + 1] for b in r], n, part)
            for i in range(max(len(block.assignments) for block in blocks))
        ]
        self.residual = residual = part(np.concatenate([block.residuals for block in blocks]))
        if self.assignments:
            self.residual = define(
                lambda graph, t, y, p: residual.inline(graph, t, self._assigned(graph, t, y, p), p),
                *map(len, residual.inputs),
            )
        self.slopes, rows, columns = jacobian(self.residual, self.torn)
        self.matrix = BlockDiagonal(rows, columns, self.sizes)

    def _assigned(self, graph: Graph, t: Indices, y: Indices, p: Indices) -> Indices:
        for stage in self.assignments:
            y = stage.solved(graph, t, y, p, 0)
        return y

    def solved(self, graph: Graph, t: Indices, y: Indices, p: Indices, order: int) -> Indices:
        """y with this stage's unknowns, right to `order` derivatives. Torn ones must be there."""
        y = y.copy()

        def residual() -> Indices:
            return self.residual.inline(graph, t, y, p)[0]

        if self.linear:
            y[self.torn] = ZERO
            if self.sizes.max() == 1:
                slope = Term(graph, self.slopes.inline(graph, t, y, p)[0])
                y[self.torn] = ((0 - Term(graph, residual())) / slope).slots
                return y
        if self.linear or order:
            (entries,) = self.slopes.inline(graph, *[frozen(graph, slots) for slots in (t, y, p)])
            solve = self.matrix.solver(graph, frozen(graph, entries))
            if self.linear:
                y[self.torn] = frozen(graph, (0 - Term(graph, solve(residual()))).slots)
            for _ in range(order):
                y[self.torn] = (Term(graph, y[self.torn]) - Term(graph, solve(residual()))).slots
        return self._assigned(graph, t, y, p)

    @cached_property
    def angles(self) -> Function:
        """The arguments of sines, cosines and tangents, if an unknown is in any of them."""
        blocks = [b for b in self.residual.blocks if b.op in (ops.SIN, ops.COS, ops.TAN)]
        slots = np.hstack([self.torn[:0], *[block.operands[0] for block in blocks]])
        if len(slots) and not len(reads(replace(self.residual, outputs=(slots,)), self.torn)[0]):
            slots = slots[:0]
        return replace(self.residual, outputs=(slots,))

    @cached_property
    def newton(self) -> Function:
        """Newton's correction J⁻¹r, the residual r, |J||J⁻¹r|, and r's rounding error over ε."""

        def body(graph: Graph, t: Indices, y: Indices, p: Indices) -> list[Indices]:
            (r,) = self.residual.inline(graph, t, y, p)
            noise = _rounding(graph, y[self.torn], r)
            (entries,) = self.slopes.inline(graph, t, y, p)
            correction = self.matrix.solver(graph, entries)(r)
            terms = ABS(Term(graph, entries) * Term(graph, correction[self.matrix.columns]))
            weight = sum_runs(graph, terms.slots[None], np.bincount(self.matrix.rows))
            return [correction, r, weight, noise]

        return define(body, *map(len, self.residual.inputs))


def _rounding(graph: Graph, inputs: Indices, outputs: Indices) -> Indices:
    """A running bound, in units of ε, on the rounding errors that change with the inputs.

    Higham, Accuracy and Stability of Numerical Algorithms (2002), §3.3: e(y) = |y| + Σ|∂y/∂u| e(u).
    It lets Newton's method stop where nothing more can be gained, whatever the units.
    """
    blocks, _ = needed_blocks(graph, 0, [outputs])
    errors = np.full(graph.size, ZERO)
    errors[inputs] = ABS(Term(graph, inputs)).slots
    for block in blocks:
        op, operands = block.op, block.operands
        terms = [Term(graph, slots) for slots in (block.results, *operands)]
        total: Any = Term(graph, ZERO)
        if op.elementwise:
            for formula, slots in zip(op.slopes, operands, strict=True):
                if formula is None or is_zero(error := errors[np.atleast_1d(slots)]):
                    continue
                slope = formula(*terms)
                if isinstance(slope, Gate):
                    sides = (error, ZERO) if slope.when else (ZERO, error)
                    total += Term(graph, ops.choose(graph, slope.condition.slots, *sides))
                else:
                    total += Term(graph, error) * (ABS if isinstance(slope, Term) else abs)(slope)
        elif isinstance(op, Sum):
            total = Term(graph, sum_runs(graph, errors[None, operands[0]], op.counts)[0])
        else:
            total = Term(graph, sum_last(graph, errors[None, operands[0]]))
        if not is_zero(total.slots):
            errors[block.span] = np.where(total.slots == ZERO, ZERO, (total + ABS(terms[0])).slots)
    return errors[outputs]
