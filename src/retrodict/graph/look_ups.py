"""Long tables among a function's inputs, of which one evaluation reads only a few entries.

A model with n doses or knots is evaluated about n times. So no evaluation may copy such a table,
or give a cotangent for each of its entries: that would cost n².
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from .derivatives import Steep, independent, reverse
from .function import Function
from .graph import ZERO, Block, Graph, Indices, Slots, joined
from .operations import FROZEN, LE, LT, SELECT, Term
from .structure import TAKE, Search

_LONG = 32


def input_places(function: Function) -> Indices:
    """Two rows: for each slot the number of its input, from 1, or else 0; and its place there."""
    places = np.zeros((2, len(function.values)), np.intp)
    for number, slots in enumerate(function.inputs, 1):
        places[0, slots], places[1, slots] = number, np.arange(len(slots))
    return places


def is_long_look_up(block: Block) -> bool:
    return (block.op is TAKE or isinstance(block.op, Search)) and len(block.operands[0]) > _LONG


def table_in(block: Block, places: Indices) -> tuple[int, Indices] | None:
    """The input that holds all of a long look-up's table, and where; by rows of `places`."""
    if not is_long_look_up(block):
        return None
    numbers, positions = places[:, block.operands[0]]
    return (numbers.item(0), positions) if numbers[0] and (numbers == numbers[0]).all() else None


def long_tables(function: Function) -> Iterator[Indices]:
    """The entries of the last input that make up each."""
    if blocks := [block for block in function.blocks if is_long_look_up(block)]:
        places = input_places(function)
        for found in (table_in(block, places) for block in blocks):
            if found and found[0] == len(function.inputs):
                yield found[1]


def tabulated(function: Function) -> NDArray[np.bool_]:
    """A mask of the entries of the last input that are in a long table."""
    mask = np.zeros(len(function.inputs[-1]), bool)
    mask[joined(long_tables(function))] = True
    return mask


def sparse_pullback(
    graph: Graph,
    function: Function,
    arguments: list[Indices],
    inputs: Indices,
    active: Indices,
    cotangent: Indices,
) -> tuple[Indices, Indices, Indices]:
    """The cotangents of the `inputs`; and terms to add to those of the active parameters.

    The parameters are the last argument. The terms come after their places among the `active` ones,
    which are −1 for an index outside its table. Infinite slopes are dropped.
    """
    rank = np.full(len(arguments[-1]), -1)
    rank[active] = np.arange(len(active))
    sources, found, places = input_places(function), list[Indices](), list[Indices]()

    def cut(block: Block, operands: tuple[Slots, ...]) -> Slots:
        results, table = graph.repeat(block, operands), table_in(block, sources)
        if block.op is not TAKE or not table or table[0] != len(arguments):
            return results
        first, length, index = rank[table[1][0]], len(table[1]), Term(graph, operands[1])
        if first < 0 or not np.array_equal(rank[table[1]], first + np.arange(length)):
            return results
        inside = LE(0, index) * LT(index, length)
        places.append(np.ravel(SELECT(inside, index + float(first), -1.0).slots))
        found.append(independent(graph, graph.apply(FROZEN, results)))
        return found[-1]

    (result,) = function.inline(graph, *arguments, rewrite=cut)
    wanted = joined([inputs, arguments[-1][active], *found])
    pulled = reverse(graph, 0, wanted, cotangent[None], result, Steep.DROP)[0]
    terms = pulled[len(inputs) :]
    fixed = np.flatnonzero(terms[: len(active)] != ZERO)
    kept = np.append(fixed, np.arange(len(active), len(terms)))
    return pulled[: len(inputs)], joined([graph.constants(fixed), *places]), terms[kept]
