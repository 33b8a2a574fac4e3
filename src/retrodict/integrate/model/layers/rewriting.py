"""A model with a layer in each of its square-root flows."""

import math

import numpy as np

from ....graph import operations as ops
from ....graph.dependence import flow
from ....graph.function import Function, define
from ....graph.graph import ZERO, Block, Graph, Indices, Slots, joined, spread
from ....graph.operations import Term
from ...native.codes import LAYER_CELLS
from ..expressions import Expressions, Mask
from .layer import UNDER, Layer
from .roots import POWERS, ROOTS, Heads
from .valves import Valve, residual, valves

MAX_LAYERS = 100  # Each has a guard, and steps that close in on it.
_MAX_READ = 1000  # With more roots or equations than this, none is looked at.
_DEPTH = 12  # Of the formulas that are taken again at a layer's edge.
_TINY = 1e-300
_COMPARISONS = ops.LT, ops.LE, ops.EQ


def with_layers(function: Function, moving: Mask, n: int, fractional: bool) -> Function:
    """From (t, y, p) to (rate, constraint, guards); `moving` masks what the state moves.

    The result also gives each layer's guard, and has their cells at the end of p, but before the
    flag of a constraint. Powers count as roots only if one is `fractional`.
    """
    if not (len(function.outputs[1]) or any(block.op in ROOTS for block in function.blocks)):
        return function
    slots = Expressions(function, moving)
    roots = slots.of(ops.SQRT, ops.CBRT, *[ops.POW] * fractional)
    roots |= slots.of(ops.POW15) & slots.factors(slots.b[slots.of(ops.DIV)])
    roots &= moving[slots.a] & (np.count_nonzero(roots) <= _MAX_READ)
    constrained = 0 < len(function.outputs[1]) <= _MAX_READ
    if not (constrained or roots.any()):
        return function
    heads = Heads(slots, roots, function.inputs[1][n:], MAX_LAYERS)
    found = list(valves(heads, function.inputs[1][n:])) if constrained else []
    found = found if len(found) <= MAX_LAYERS else []
    if not (count := len(heads.found) + len(found)):
        return function
    t, y, p = map(len, function.inputs)
    return define(_Rewriter(heads, found).body, t, y, p + LAYER_CELLS * count)


class _Rewriter:
    def __init__(self, heads: Heads, found: list[Valve]) -> None:
        self.heads, self.valves, self.function = heads, found, heads.slots.function
        self.layers: dict[int, Layer] = {}
        self.root_of = {root: i for i, head in enumerate(heads.found) for root in head.roots}
        self.blocks = np.full(len(self.function.values), -1)  # That of each elementwise result.
        self.reads = np.full(len(self.function.values), frozenset())  # The heads in each slot.
        for i, block in enumerate(self.function.blocks):
            self.blocks[block.span] = i if block.op.elementwise else -1
        for slot, number in heads.number.items():
            self.reads[slot] = frozenset((number,))
        flow(self.function, self.reads)

    def body(self, graph: Graph, t: Indices, y: Indices, p: Indices) -> list[Indices]:
        function, self.graph = self.function, graph
        first = len(function.inputs[-1]) - bool(len(function.outputs[1]))
        cells = np.arange(first, first + len(p) - len(function.inputs[-1]))
        self.cells, given = p[cells].reshape(-1, LAYER_CELLS), (t, y, np.delete(p, cells))
        self.placed = np.arange(len(function.values))
        self.placed[joined(function.inputs)] = joined(given)
        rate, constraint, guards = function.inline(graph, *given, rewrite=self._rewritten)
        for number, valve in enumerate(self.valves, len(self.heads.found)):
            constraint[valve.row] = self._valve(valve, number).slots
        layers = [self.layers[i].guard.slots for i in range(len(self.cells))]
        return [rate, constraint, guards, np.array(layers)]

    def _term(self, slot: int) -> Term:
        return Term(self.graph, self.placed.item(slot))

    def _layer(self, number: int, head: Term, sign: int) -> Layer:
        if number not in self.layers:
            self.layers[number] = Layer.about(head if sign > 0 else -head, self.cells[number])
        return self.layers[number]

    def _rewritten(self, block: Block, operands: tuple[Slots, ...]) -> Slots:
        op, heads = block.op, self.heads
        for own, placed in zip(block.operands, operands, strict=True):
            self.placed[own] = placed
            for slot in heads.number.keys() & np.ravel(own).tolist() if heads.number else ():
                number = heads.number[slot]
                self._layer(number, self._term(slot), heads.found[number].copies[slot])
        results = spread(self.graph.repeat(block, operands), (block.size,))
        if heads.found and op in (*ROOTS, *_COMPARISONS, ops.ABS, ops.MAX, ops.MIN, ops.DIV):
            for i, row in enumerate(block.rows()):
                usual = Term(self.graph, results.item(i))
                results[i] = (self._changed(op, block.start + i, row, usual) or usual).slots
        return results

    def _changed(self, op: ops.Op, slot: int, row: tuple[int, ...], usual: Term) -> Term | None:
        heads, a, b = self.heads, row[0], row[-1]
        if slot in self.root_of:
            layer, head = self.layers[self.root_of[slot]], heads.found[self.root_of[slot]]
            edge = self._at(slot, self.root_of[slot], layer.width)
            # A stage may stray beyond zero, or lag at it. The guard sees if the step does.
            side = self._at(a, self.root_of[slot], layer.side())
            if op is not ops.CBRT:
                astray = UNDER(self._term(a), _TINY * ops.LT(0, side)) * ops.LE(0, side)
                usual = ops.SELECT(astray, 0, usual)
            shape = layer.shape(self._power(slot), len(head.signs) > 1)
            return ops.SELECT(layer.inside, edge * shape, usual)
        if op is ops.DIV and self.reads[b]:
            number = heads.number.get(heads.bare(b))
            if number is not None and number == heads.number.get(heads.bare(a)):  # v/|v| is a sign.
                return self._at(slot, number, self.layers[number].side(ops.LT))
            divisor = self._term(b)
            for number in sorted(
                self.reads[b]
            ):  # It may vanish with the head, as a cone's area does.
                edge = self._at(b, number, self.layers[number].width)
                divisor = ops.SELECT(self.layers[number].inside, edge, divisor)
            return self._term(a) / divisor
        if op in _COMPARISONS and ZERO not in row and (known := heads.difference(a, b)):
            layer = self._layer(known[0], self._term(a) - self._term(b), known[1])
            return op(layer.side(ops.LT) * known[1], 0)
        x = heads.signed(slot) or (a + b if ZERO in row else ZERO)
        if op in ROOTS or op is ops.DIV or (number := heads.number.get(heads.unscaled(x))) is None:
            return None
        layer, value = self.layers[number], self._term(x)
        if op in _COMPARISONS:
            side = self._at(x, number, layer.side(ops.LT))
            return op(side, 0) if b == ZERO else op(0, side)
        negative = ops.LT(self._at(x, number, layer.side()), 0)
        if heads.signed(slot):
            return ops.SELECT(negative, -value, value)
        return ops.SELECT(negative, *((0, value) if op is ops.MAX else (value, 0)))

    def _power(self, root: int) -> Term | float:
        """That of its head, which a root goes as."""
        op, inner = self.heads.op[root], self.heads.bare(self.heads.slots.a.item(root))
        own = self._term(self.heads.slots.b.item(root)) if op is ops.POW else POWERS[op]
        return own * self._power(inner) if inner in self.root_of else own

    def _at(self, slot: int, number: int, value: Term) -> Term:
        """A slot's formula, with another value in the place of one head."""
        copies = self.heads.found[number].copies
        return self._again(slot, {x: value if sign > 0 else -value for x, sign in copies.items()})

    def _again(self, slot: int, known: dict[int, Term], depth: int = _DEPTH) -> Term:
        """A slot's formula, from these values of earlier slots."""
        if slot in known or self.blocks[slot] < 0 or not depth:
            return known.get(slot) or self._term(slot)
        block = self.function.blocks[self.blocks[slot]]
        row = [x if type(x) is int else x.item(slot - block.start) for x in block.operands]
        terms = [self._again(x, known, depth - 1) for x in row]
        same = all(term.slots == self.placed[x] for term, x in zip(terms, row, strict=True))
        known[slot] = self._term(slot) if same else block.op(*terms)
        return known[slot]

    def _valve(self, valve: Valve, number: int) -> Term:
        def law(q: float) -> Term:
            return self._again(valve.law, {valve.flow: Term(self.graph, self.graph.number(q))})

        terms = [self._term(x) if sign > 0 else -self._term(x) for x, sign in valve.heads]
        layer, forward = self._layer(number, sum(terms[1:], terms[0]), 1), law(1.0)
        power: Term | float = valve.power
        if math.isnan(valve.power):
            power = ops.LOG(law(2.0) / forward) * (1 / math.log(2))
        return residual(layer, self._term(valve.flow), power, forward, law(-1.0))
