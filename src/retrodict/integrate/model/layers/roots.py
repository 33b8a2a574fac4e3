"""Flows that are written out: the roots of a model, and the heads that they are roots of.

The head of √(2g·max(a − b, 0)) is a − b. A model may write one head several times, and as b − a.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np

from ....graph import operations as ops
from ....graph.function import Function, formulas
from ....graph.graph import ZERO, Graph, Indices, joined, mix
from ....graph.structure import Sum
from ..expressions import LAYERED, OPAQUE, Expressions, Mask

POWERS = {ops.SQRT: 0.5, ops.CBRT: 1 / 3, ops.POW15: 1.5, ops.POW: np.nan}
ROOTS = tuple(POWERS)


@dataclass
class Head:
    """`copies` are the slots that hold it, each with its sign."""

    copies: dict[int, int]
    roots: list[int] = field(default_factory=list)
    signs: set[int] = field(default_factory=set)  # Those of the head at which a root has a value.


def has_fractional_power(function: Function, graph: Graph, parameters: Indices) -> bool:
    """Whether an exponent is between 0 and 1, where these slots of a graph are the last input."""
    if not (slots := [np.ravel(b.operands[1]) for b in function.blocks if b.op is ops.POW]):
        return False
    exponents = graph.value(parameters[np.isin(function.inputs[-1], joined(slots))])
    return bool(((exponents > 0) & (exponents < 1)).any())


class Heads:
    """Those of a function's roots that move with the state. An algebraic variable is none."""

    def __init__(self, slots: Expressions, roots: Mask, unknowns: Indices, most: int) -> None:
        function = slots.function
        self.slots, self.found = slots, list[Head]()
        self.hashes = formulas(function, np.arange(len(slots.moving), dtype=np.uint64))
        foreign = np.flatnonzero(slots.passes & (OPAQUE | LAYERED))  # Their hashes may be alike.
        self.hashes[foreign] = mix(self.hashes[foreign], foreign.astype(np.uint64))
        kinds = ops.ADD, ops.SUB, ops.MUL, ops.DIV, ops.NEG, ops.ABS, ops.MAX, ops.MIN, ops.SELECT
        self.op = np.full(len(slots.moving), None)
        for op in (*kinds, *ROOTS, ops.EXP, Sum):
            self.op[slots.of(op)] = op
        self.middle = np.zeros(len(slots.moving), np.intp)  # A select's second operand.
        for block in function.blocks:
            if block.op is ops.SELECT:
                self.middle[block.span] = block.operands[1]
        self.number: dict[int, int] = {}  # Of the head that each copy is.
        self._numbers: dict[Hashable, tuple[int, int]] = {}
        for root in np.flatnonzero(roots).tolist():
            head, _ = self._under(root)
            new = self.difference(*self._sides(head)) is None
            if new and head not in unknowns and not self._is_positive(head):
                self._add(head)
            if len(self.found) > most:
                self.found, self._numbers = [], {}
                return
        for root in np.flatnonzero(
            slots.of(*ROOTS) & slots.moving[slots.a] & bool(self.found)
        ).tolist():
            head, signs = self._under(root)
            if known := self.difference(*self._sides(head)):
                self.found[known[0]].roots.append(root)
                self.found[known[0]].signs |= {known[1] * sign for sign in signs}
        self.number = {slot: i for i, head in enumerate(self.found) for slot in head.copies}

    def _sides(self, slot: int) -> tuple[int, int]:
        difference = self.op[slot] is ops.SUB
        return (self.slots.a.item(slot), self.slots.b.item(slot)) if difference else (slot, ZERO)

    def difference(self, a: int, b: int) -> tuple[int, int] | None:
        """If a − b is a head or its negative: which, and the sign."""
        return self._numbers.get((self.hashes.item(a), self.hashes.item(b)))

    def _add(self, head: int) -> None:
        slots, hashes, number = self.slots, self.hashes, len(self.found)
        a, b = hashes[list(self._sides(head))].tolist()
        self._numbers |= {(a, b): (number, 1), (b, a): (number, -1)}
        opposite = slots.of(ops.SUB) & (hashes[slots.a] == b) & (hashes[slots.b] == a)
        copies = dict.fromkeys(np.flatnonzero(hashes == hashes[head]).tolist(), 1)
        self.found.append(Head(copies | dict.fromkeys(np.flatnonzero(opposite).tolist(), -1)))

    def unscaled(self, slot: int) -> int:
        """What a slot is a fixed multiple of."""
        while (op := self.op[slot]) in (ops.NEG, ops.MUL, ops.DIV):
            a, b, moving = self.slots.a.item(slot), self.slots.b.item(slot), self.slots.moving
            if op is not ops.NEG and moving[b] and (moving[a] or op is ops.DIV):
                break
            slot = a if moving[a] else b
        return slot

    def signed(self, slot: int) -> int:
        """x, if a slot is |x| or max(x, −x); or else ZERO."""
        a, b = self.slots.a.item(slot), self.slots.b.item(slot)
        for x, other in ((a, b), (b, a)) if self.op[slot] is ops.MAX else ():
            if self.op[other] is ops.NEG and self.slots.a[other] == x:
                return x
        return a if self.op[slot] is ops.ABS else ZERO

    def bare(self, slot: int) -> int:
        """What a slot is a fixed multiple of, whatever its sign."""
        while inner := self.signed(slot := self.unscaled(slot)):
            slot = inner
        return slot

    def _under(self, slot: int) -> tuple[int, set[int]]:
        """The head under roots, factors, `abs` and clamps; and its signs that give a flow."""
        signs, moving = {1}, self.slots.moving
        while True:
            op, a, b = self.op[slot], self.slots.a.item(slot), self.slots.b.item(slot)
            a = self.middle.item(slot) if op is ops.SELECT else a
            clamp = op in (ops.MAX, ops.SELECT) and ZERO in (a, b) and moving[a + b]
            cap = op is ops.MIN and moving[a] != moving[b]
            if self.signed(slot) or op is ops.CBRT:
                slot, signs = self.signed(slot) or a, {-1, 1}
            elif (op in ROOTS and moving[a]) or clamp or cap or self.unscaled(slot) != slot:
                slot, signs = a if moving[a] else b, {-x for x in signs} if op is ops.NEG else signs
            else:
                return slot, signs

    def _is_positive(self, head: int) -> bool:
        """Whether it is a sum of constants, squares and exponentials, as in a norm."""
        terms, seen = [head], set[int]()
        while terms:
            slot = self.unscaled(terms.pop())
            op, a, b = self.op[slot], self.slots.a.item(slot), self.slots.b.item(slot)
            if slot in seen or op is ops.EXP or not self.slots.moving[slot]:
                continue
            seen.add(slot)
            if op is ops.ADD or op is Sum:
                terms += (
                    [a, b] if op is ops.ADD else self.slots.summands(np.array([slot]))[0].tolist()
                )
            elif op is not ops.MUL or len(set(self.hashes[[*map(self.unscaled, (a, b))]])) > 1:
                return False
        return True
