"""Vectorisation of straight-line code (SLP): many small blocks as a few large ones.

A Python loop over cells leaves a block for each operation on each cell. Those of one operation and
one depth do not depend on each other, so they can be one block, as if written with slices. All that
is done to the function afterwards then takes a few calls of NumPy, however many cells there are.
"""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from .function import Function, define
from .graph import Block, Graph, Indices, Slots, spread
from .operations import ADD, MUL, NEG, SUB
from .structure import Sum

MANY_BLOCKS = 1000


def regrouped(function: Function) -> Function:
    """The same function. One with few blocks is returned as it is."""
    if len(function.blocks) < MANY_BLOCKS:
        return function
    blocks, size = _with_sums(function)
    groups = _by_depth(blocks, size)
    names = np.arange(size)

    def body(graph: Graph, *inputs: Indices) -> list[Indices]:
        ends = replace(function, blocks=[], outputs=(function.constants,))
        (names[function.constants],) = ends.inline(graph, *inputs)
        for slots, given in zip(function.inputs, inputs, strict=True):
            names[slots] = given
        for group in groups:
            op, operands = group[0].op, group[0].operands
            results = _column([block.results for block in group], group)
            if op.elementwise:
                columns = [[block.operands[i] for block in group] for i in range(len(operands))]
                names[results] = graph.apply(op, *[names[_column(c, group)] for c in columns])
                continue
            if isinstance(op, _Chain | Sum):
                op = Sum(np.concatenate([block.op.counts for block in group]))
                operands = (np.concatenate([block.operands[0] for block in group]),)
            names[results] = graph.append(op, tuple([names[s] for s in operands]), len(results))
        return [names[slots] for slots in function.outputs]

    return define(body, *map(len, function.inputs))


class _Chain:
    """A sum of one run, which is quicker to make than `Sum`."""

    elementwise = False

    def __init__(self, count: int) -> None:
        self.counts = (count,)


def _column(parts: list[Slots], group: list[Block]) -> Indices:
    """One slot for each result of the blocks."""
    if all(block.size == 1 for block in group):
        return np.array(parts, np.intp)
    return np.concatenate([spread(s, (b.size,)) for s, b in zip(parts, group, strict=True)])


def _with_sums(function: Function) -> tuple[list[Block], int]:
    """The blocks, with each running total as one sum; and the number of slots."""
    read = [slots for block in function.blocks for slots in block.operands]
    arrays = [slots for slots in read if type(slots) is not int]
    scalars = np.array([slots for slots in read if type(slots) is int], np.intp)
    size = len(function.values)
    uses = np.bincount(np.concatenate([scalars, *arrays, *function.outputs]), minlength=size).data
    adding = {b.start: b for b in function.blocks if b.size == 1 and (b.op is ADD or b.op is SUB)}
    absorbed: set[int] = set()
    blocks = []

    def is_link(slot: int) -> bool:
        return slot in adding and uses[slot] == 1

    for block in reversed(function.blocks):
        if block.size != 1 or block.start not in adding:
            blocks.append(block)
            continue
        if block.start in absorbed:
            continue
        links, link = [], block
        while True:
            rest, term = link.operands
            if link.op is ADD and is_link(term) and not is_link(rest):
                rest, term = term, rest
            links.append((term, link.op is SUB))
            if not is_link(rest):
                break
            absorbed.add(rest)
            link = adding[rest]
        if len(links) == 1:
            blocks.append(block)
            continue
        terms, negations = [rest], []
        for term, subtracted in reversed(links):
            if subtracted:
                negations.append(Block(NEG, (term,), size, 1))
                term, size = size, size + 1
            terms.append(term)
        blocks += [Block(_Chain(len(terms)), (terms,), block.start, 1), *negations]
    return blocks[::-1], size


def _by_depth(blocks: list[Block], size: int) -> list[list[Block]]:
    """Blocks that can be one, in an order in which they can run."""
    depths = np.zeros(size, np.intp)
    depth_of: Any = depths.data  # Quicker than the array for one slot at a time.
    groups: dict[tuple[int, Hashable], list[Block]] = defaultdict(list)
    for position, block in enumerate(blocks):
        op, operands, start, count = block
        kind: Hashable
        if op.elementwise and count == 1:
            depth = 1 + max([depth_of[slot] for slot in operands])
            kind = op, op is MUL and operands[0] == operands[1]  # A square has a cheaper slope.
        elif type(op) is _Chain:
            depth, kind = 1 + max([depth_of[slot] for slot in operands[0]]), Sum
        else:
            depth = 1 + max(int(np.max(depths[slots], initial=0)) for slots in operands)
            kind = (op, False) if op.elementwise else Sum if isinstance(op, Sum) else position
        if count == 1:
            depth_of[start] = depth
        else:
            depths[block.span] = depth
        groups[depth, kind].append(block)
    return [groups[key] for key in sorted(groups, key=lambda key: key[0])]
