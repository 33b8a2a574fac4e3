"""Jumps that hide in smooth formulas, written out so that they can be latched.

√(v²) is |v|, by which v/√(v²) jumps. And a bounded function jumps where its argument has a pole,
as arctan(y/x) and arctan(tan x) do.
"""

from dataclasses import replace

import numpy as np

from ...graph import operations as ops
from ...graph.function import Function, define, formulas
from ...graph.graph import ONE, ZERO, Block, Graph, Indices, Slots, spread
from ...graph.operations import Op, Term
from .expressions import Expressions, Mask

_BOUNDED = ops.ATAN, ops.TANH, ops.ERF, ops.ERFC
_RATIONAL = ops.ADD, ops.SUB, ops.MUL, ops.DIV, ops.NEG
_MAX_POLES = 100  # More are those of a grid, such as tanh(E/T), and none is ever reached.
_DEPTH = 6  # Of the arithmetic in which a pole is looked for.
_TINY = 1e-150

BEFORE_POLE = replace(ops.LT, name="before_pole")  # A comparison that only finds a pole.
_ANGLE = replace(ops.ATAN2, name="angle")  # These two are not latched.
_AT_LEAST = replace(ops.MAX, name="at_least")


def with_open_jumps(function: Function, moving: Mask) -> Function:
    """The same function, with `abs` and comparisons for those jumps. `moving` masks its slots."""
    if not any(b.op in (*_BOUNDED, ops.SQRT, ops.POW15, ops.HYPOT) for b in function.blocks):
        return function
    rewriter = _Rewriter(Expressions(function, moving))
    if not rewriter.hidden.any():
        return function
    return define(rewriter.body, *map(len, function.inputs))


class _Rewriter:
    def __init__(self, slots: Expressions) -> None:
        self.slots, function = slots, slots.function
        self.roots: dict[int, tuple[int, list[tuple[Op, int]]]] = {}
        roots = np.flatnonzero(slots.of(ops.SQRT, ops.POW15))
        if len(roots := roots[slots.of(ops.MUL, ops.DIV)[slots.a[roots]]]):
            self.hashes = formulas(function, np.arange(len(slots.moving), dtype=np.uint64))
            self.kinds = slots.of(ops.MUL), slots.of(ops.DIV)
            for root in roots.tolist():
                if (square := self._square(slots.a.item(root))) is not None:
                    self.roots[root] = square
        self.hidden = slots.of(ops.HYPOT) & ((slots.a == ZERO) | (slots.b == ZERO))
        self.hidden[list(self.roots)] = True
        poles = slots.of(ops.TAN) | slots.of(ops.DIV) & slots.moving[slots.b]
        self.rational = slots.of(*_RATIONAL)
        for _ in range(_DEPTH):
            poles |= self.rational & (poles[slots.a] | poles[slots.b])
        self.poles, bounded = poles, slots.of(*_BOUNDED) & poles[slots.a]
        self.hidden |= bounded & (np.count_nonzero(bounded) <= _MAX_POLES)
        self.operation = {op: slots.of(op) for op in (*_RATIONAL, ops.TAN)}

    def _square(self, product: int) -> tuple[int, list[tuple[Op, int]]] | None:
        """If a product is v² times constants: v, and how each of those enters."""
        slots, (products, quotients) = self.slots, self.kinds
        pending, variables, constants = [product], list[int](), list[tuple[Op, int]]()
        while pending and len(pending) + len(variables) <= 2:
            slot = pending.pop()
            a, b = slots.a.item(slot), slots.b.item(slot)
            if products[slot] and a == b and not (pending or variables):
                variables += [a, b]
            elif products[slot] or (quotients[slot] and not slots.moving[b]):
                op = ops.MUL if products[slot] else ops.DIV
                pending += [x for x in (a, b) if slots.moving[x]]
                constants += [(op, x) for x in (a, b) if not slots.moving[x]]
            else:
                variables.append(slot)
        if pending or len(variables) != 2 or len(set(self.hashes[variables])) > 1:
            return None
        return variables[0], constants

    def body(self, graph: Graph, *inputs: Indices) -> list[Indices]:
        self.graph, function = graph, self.slots.function
        self.placed = np.arange(len(function.values))
        for slots, given in zip(function.inputs, inputs, strict=True):
            self.placed[slots] = given
        return function.inline(graph, *inputs, rewrite=self._rewritten)

    def _rewritten(self, block: Block, operands: tuple[Slots, ...]) -> Slots:
        for own, placed in zip(block.operands, operands, strict=True):
            self.placed[own] = placed
        results = self.graph.repeat(block, operands)
        if self.hidden[block.span].any():
            results = spread(results, (block.size,))
            for i in np.flatnonzero(self.hidden[block.span]).tolist():
                results[i] = self._opened(block.op, block.start + i).slots
        return results

    def _term(self, slot: int) -> Term:
        return Term(self.graph, self.placed.item(slot))

    def _opened(self, op: Op, slot: int) -> Term:
        a, b = self.slots.a.item(slot), self.slots.b.item(slot)
        if op is ops.HYPOT:
            return ops.ABS(self._term(a + b))
        if slot in self.roots:
            variable, constants = self.roots[slot]
            k = Term(self.graph, ONE)
            for by, constant in constants:
                k = by(k, self._term(constant))
            root = ops.ABS(self._term(variable)) * (ops.SQRT(k) if constants else 1)
            return root if op is ops.SQRT else root * self._term(a)
        # Each side of the pole is carried on smoothly, for the step that finds it.
        numerator, denominator = self._fraction(a)
        side = ops.SELECT(BEFORE_POLE(denominator, 0), -1, 1)
        if op is ops.ATAN:
            return _ANGLE(side * numerator, side * denominator)
        return op(side * numerator / _AT_LEAST(side * denominator, _TINY))

    def _fraction(self, slot: int) -> tuple[Term, Term]:
        """A numerator and a denominator, neither of which has a pole."""
        if not self.poles[slot]:
            return self._term(slot), Term(self.graph, ONE)
        op = next(op for op, results in self.operation.items() if results[slot])
        if op is ops.TAN:
            angle = self._term(self.slots.a.item(slot))
            return ops.SIN(angle), ops.COS(angle)
        (a, b), (c, d) = (self._fraction(x.item(slot)) for x in (self.slots.a, self.slots.b))
        if op is ops.NEG:
            return -a, b
        if op is ops.MUL or op is ops.DIV:
            return (a * c, b * d) if op is ops.MUL else (a * d, b * c)
        return op(a * d, c * b), b * d
