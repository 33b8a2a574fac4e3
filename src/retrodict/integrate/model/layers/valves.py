"""Flows that an equation implies: c·q·|q|ᵐ⁻¹ = v, where m > 1 and nothing else in it holds q."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ....graph import operations as ops
from ....graph.dependence import flow
from ....graph.graph import ZERO, Indices
from ....graph.operations import ABS, FROZEN, Term
from ....graph.structure import Sum
from .layer import UNDER, Layer
from .roots import POWERS, Heads

_DEPTH = 12  # Of the sums and products that are looked into.


class Valve(NamedTuple):
    row: int  # Of the constraint.
    flow: int  # The slots of q,
    law: int  # of the term in q,
    heads: list[tuple[int, int]]  # and of the terms of v, with their signs.
    power: float  # m, or NaN if it is a parameter.


class _Law(NamedTuple):
    """A term that is homogeneous in one unknown."""

    flow: int
    power: float
    even: bool


def valves(heads: Heads, unknowns: Indices) -> Iterator[Valve]:
    """Those of a function whose second output is a constraint on these slots."""
    function = heads.slots.function
    sets = np.full(len(function.values), frozenset())
    sets[unknowns] = [frozenset((slot,)) for slot in unknowns.tolist()]
    reader = _Reader(heads, flow(function, sets, True))
    for row, equation in enumerate(function.outputs[1].tolist()):
        terms = list(reader.terms(heads.unscaled(equation), 1, _DEPTH))
        laws = [(slot, sign, reader.law(slot, _DEPTH)) for slot, sign in terms if sets[slot]]
        steep = [(x, s, law) for x, s, law in laws if law and not (law.even or law.power <= 1)]
        if len(steep) == 1:
            ((slot, sign, law),) = steep
            others = [(other, -sign * its) for other, its in terms if other != slot]
            alone = len(others) == len(terms) - 1 and not any(
                law.flow in sets[x] for x, _ in others
            )
            if alone and any(heads.slots.moving[other] for other, _ in others):
                yield Valve(row, law.flow, slot, others, law.power)


class _Reader:
    """`sets` has the unknowns that each slot depends on."""

    def __init__(self, heads: Heads, sets: np.ndarray) -> None:
        self.heads, self.slots, self.sets = heads, heads.slots, sets
        self.compares = np.zeros(len(sets), bool)
        for block in self.slots.function.blocks:
            self.compares[block.span] = block.op is ops.LT or block.op is ops.LE

    def terms(self, slot: int, sign: int, depth: int) -> Iterator[tuple[int, int]]:
        """Those of a sum that hold unknowns are taken apart."""
        op, a, b = self.heads.op[slot], self.slots.a.item(slot), self.slots.b.item(slot)
        if not (depth and self.sets[slot] and op in (ops.ADD, ops.SUB, ops.NEG, Sum)):
            yield slot, sign
            return
        parts = [(a, -1)] if op is ops.NEG else [(a, 1), (b, -1 if op is ops.SUB else 1)]
        if op is Sum:
            parts = [(x, 1) for x in self.slots.summands(np.array([slot]))[0].tolist()]
        for part, its in parts:
            yield from self.terms(part, sign * its, depth - 1)

    def law(self, slot: int, depth: int) -> _Law | None:
        if len(self.sets[slot]) != 1 or not depth:
            return None
        (q,) = self.sets[slot]
        op, a, b = self.heads.op[slot], self.slots.a.item(slot), self.slots.b.item(slot)
        if slot == q:
            return _Law(q, 1, False)
        if x := self.heads.signed(slot):
            return (inner := self.law(x, depth - 1)) and inner._replace(even=True)
        if self.compares[slot]:
            return _Law(q, 0, False) if ZERO in (a, b) and self.law(a + b, depth - 1) else None
        first, last = (self.law(x, depth - 1) if self.sets[x] else _Law(q, 0, True) for x in (a, b))
        if first is None or last is None:
            return None
        if op is ops.NEG:
            return first
        if op is ops.MUL and ZERO in (a, b):  # As in sign(0).
            return _Law(q, 0, True)
        if op is ops.MUL or (op is ops.DIV and not self.sets[b]):
            return _Law(q, first.power + last.power, first.even == last.even)
        if op in POWERS and not (op is ops.POW and self.sets[b]):
            return first._replace(power=first.power * POWERS[op])
        return self._chosen(slot, first, last, depth)

    def _chosen(self, slot: int, condition: _Law, last: _Law, depth: int) -> _Law | None:
        """A choice by the sign of q. Whether it is odd is known only from the parameters."""
        if not (self.heads.middle[slot] and self.compares[self.slots.a[slot]]):
            return None
        middle = self.heads.middle.item(slot)
        first = self.law(middle, depth - 1) if self.sets[middle] else last._replace(power=0)
        same = first and (first.power == last.power or math.isnan(first.power + last.power))
        return last._replace(even=False) if same and not condition.power else None


def residual(layer: Layer, q: Term, power: Term | float, forward: Term, backward: Term) -> Term:
    """The valve's equation with its layer. The last two are its law's values at q = 1 and −1."""
    size, edge = ops.SELECT(UNDER(q, 0), -q, q), ABS(layer.width / forward)
    if isinstance(power, Term) or power != 2:
        law, edge = ops.POW(size, power), ops.POW(edge, 1 / power)
    else:
        law, edge = size * size, ops.SQRT(edge)
    edge = FROZEN(edge * ops.EQ(forward, -backward))
    law = law * ops.SELECT(UNDER(q, 0), backward, forward)
    law = ops.SELECT(
        UNDER(size, edge), forward * FROZEN(ABS(layer.width / forward) / edge) * q, law
    )
    s = layer.head / layer.width
    return law - ops.SELECT(UNDER(s * s, 1), layer.width * layer.shape(1 / power, True), layer.head)
