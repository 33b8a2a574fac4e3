"""A function's slots as expressions: tables in which to match patterns, many slots at a time."""

from collections.abc import Callable
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...graph import operations as ops
from ...graph.dependence import flow
from ...graph.derivatives import COPY
from ...graph.function import Function
from ...graph.graph import Block, Floats, Indices, Slots, joined, spread
from ...graph.structure import TAKE, Node, Sum
from ...trace.library.numpy.products import Product

Mask: TypeAlias = NDArray[np.bool_]

KINKS = (ops.MAX, ops.MIN, ops.ABS)
# Bits: what a value passes through on its way from the time and the state.
BENT, CURVED, QUOTIENT, LAYERED, OPAQUE = 1, 2, 4, 8, 16

_LINEAR = ops.ADD, ops.SUB, ops.NEG, ops.SELECT, ops.FROZEN, COPY
_POWERS = {ops.NEG: 1.0, ops.ABS: 1.0, ops.SQRT: 0.5, ops.POW15: 1.5, ops.CBRT: 1 / 3}


def leading_to(
    function: Function, targets: Callable[[Block], tuple[Slots, ...]], *ends: Indices
) -> Mask:
    """A mask of the slots that some block's `targets` depend on, or any of the `ends`."""
    mask = np.zeros(len(function.values), bool)
    mask[joined(ends)] = True
    for block in reversed(function.blocks):
        for slots in targets(block):
            mask[slots] = True
        if (wanted := mask[block.span]).any():
            for slots in block.operands:
                mask[slots[wanted] if block.op.elementwise and np.ndim(slots) else slots] = True
    return mask


class Expressions:
    """Each slot's operation, with `a` and `b` its first and last operands if it is elementwise.

    `moving` masks the slots that change continuously with the time or the state.
    """

    def __init__(self, function: Function, moving: Mask) -> None:
        self.function, self.moving = function, moving
        self._codes: dict[object, int] = {}
        self._code, self.a, self.b = np.zeros((3, len(moving)), np.intp)
        for op, operands, start, size in function.blocks:
            span, kind = slice(start, start + size), op if op.elementwise else type(op)
            self._code[span] = self._codes.setdefault(kind, 1 + len(self._codes))
            if op.elementwise:
                self.a[span], self.b[span] = operands[0], operands[-1]

    def of(self, *kinds: object) -> Mask:
        """The moving results of these elementwise operations, or of these classes of others."""
        chosen = np.zeros(1 + len(self._codes), bool)
        chosen[[self._codes[kind] for kind in kinds if kind in self._codes]] = True
        return chosen[self._code] & self.moving

    @cached_property
    def passes(self) -> NDArray[np.uint8]:
        """The bits of each slot. One without any is affine."""
        moving, bits = self.moving, np.zeros(len(self.moving), np.uint8)
        scaled = self.of(ops.MUL) & ~(moving[self.a] & moving[self.b])
        scaled |= self.of(ops.DIV) & ~moving[self.b]
        bits[moving & (self._code > 0) & ~scaled & ~self.of(*_LINEAR, Sum, type(TAKE))] = CURVED
        bits[self.of(*KINKS)] = BENT
        bits[self.of(ops.DIV) & ~scaled] |= QUOTIENT
        for block in self.function.blocks:
            if isinstance(block.op, Node):
                bits[block.span] |= LAYERED if isinstance(block.op, Product) else OPAQUE
        return flow(self.function, bits, through_jumps=True)

    @cached_property
    def carrier(self) -> Indices:
        """For each moving slot, the earliest one of which it is a function, with no other."""
        carrier, moving = np.arange(len(self.moving)), self.moving
        for block in self.function.blocks:
            if block.op.elementwise and moving[block.span].any():
                operands = np.array([spread(slots, (block.size,)) for slots in block.operands])
                carriers = np.where(moving[operands], carrier[operands], -1)
                common = carriers.max(axis=0)
                single = ((carriers == common) | (carriers < 0)).all(axis=0) & (common >= 0)
                carrier[block.span][single] = common[single]
        return carrier

    @cached_property
    def powers(self) -> tuple[Indices, Floats]:
        """For each slot an x and a fixed n, such that its size is that of xⁿ."""
        root, power = np.arange(len(self.moving)), np.ones(len(self.moving))
        for block in self.function.blocks:
            span = block.span
            a, b = self.a[span], self.b[span]
            if block.op in _POWERS:
                root[span], power[span] = root[a], power[a] * _POWERS[block.op]
            elif block.op is ops.MUL:
                same = root[a] == root[b]
                root[span][same], power[span][same] = root[a[same]], (power[a] + power[b])[same]
        return root, power

    def factors(self, products: Indices) -> Mask:
        """These slots, and those that they are products, quotients or powers of."""
        mask = np.zeros(len(self.moving), bool)
        both = self.of(ops.MUL, ops.DIV)
        unary = both | self.of(ops.POW, *_POWERS)
        while len(products := products[~mask[products]]):
            mask[products] = True
            products = np.append(
                self.a[products[unary[products]]], self.b[products[both[products]]]
            )
        return mask

    def summands(self, sums: Indices) -> tuple[Indices, Indices]:
        """The terms of results of `Sum` blocks, each with the position of its sum among these."""
        terms, first, count = self._sums
        owners = np.repeat(np.arange(len(sums)), count[sums])
        places = np.arange(len(owners)) - (count[sums].cumsum() - count[sums])[owners]
        return terms[first[sums][owners] + places], owners

    @cached_property
    def _sums(self) -> tuple[Indices, Indices, Indices]:
        first, count = np.zeros((2, len(self.moving)), np.intp)
        terms, total = [first[:0]], 0
        for block in self.function.blocks:
            if isinstance(block.op, Sum):
                first[block.span], count[block.span] = total + block.op.starts, block.op.counts
                terms.append(block.operands[0])
                total += len(block.operands[0])
        return np.concatenate(terms), first, count
