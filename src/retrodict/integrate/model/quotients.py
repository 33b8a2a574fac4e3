"""Quotients whose divisor vanishes at a switch, as in v/|v| and sin(v)/v.

Their values are sound, but their derivatives there are differences of huge terms. Only variational
equations are evaluated at the switch itself, so only they need what is here.
"""

from collections.abc import Iterator

import numpy as np

from ...graph import operations as ops
from ...graph.function import Function, define, formulas
from ...graph.graph import ONE, ZERO, Block, Graph, Indices, Slots, joined, mix, spread
from ...graph.operations import Term
from .expressions import KINKS, Expressions, Mask

_DEPTH = 6  # Of the products in which a sign is looked for.


def _hashes(function: Function) -> np.ndarray:
    leaves = np.arange(len(function.values), dtype=np.uint64)
    return formulas(function, mix(leaves + np.uint64(1), leaves))


def at_zero_divisors(function: Function, moving: Mask) -> Mask:
    """A mask of the comparisons and kinks that turn just where a divisor is zero."""
    slots, hashes = Expressions(function, np.ones_like(moving)), _hashes(function)
    factors = slots.factors(slots.b[slots.of(ops.DIV)]) & moving
    pairs = hashes[slots.a] ^ np.where(slots.of(ops.ABS), hashes[ZERO], hashes[slots.b])
    zeros = np.append(hashes[factors] ^ hashes[ZERO], pairs[factors & slots.of(ops.SUB)])
    return slots.of(ops.LT, ops.LE, ops.EQ, *KINKS) & np.isin(pairs, zeros)


def with_signs(function: Function) -> Function:
    """The same function, with sign(v) for the factors v/|v| and |v|/v of any quotient."""
    if not {ops.ABS, ops.SQRT} & {block.op for block in function.blocks if block.op.elementwise}:
        return function
    slots, hashes = Expressions(function, np.ones(len(function.values), bool)), _hashes(function)
    (roots, powers), products, quotients = slots.powers, slots.of(ops.MUL), slots.of(ops.DIV)
    sizes, negations = slots.of(ops.ABS, ops.SQRT) & (powers == 1), slots.of(ops.NEG)
    if not (sizes & slots.factors(np.flatnonzero(quotients))).any():
        return function

    def factors(slot: int, power: int, depth: int) -> Iterator[tuple[int, int]]:
        """Each with the power 1 or −1. The slot −1 stands for that number."""
        if depth and (products[slot] or quotients[slot]):
            yield from factors(slots.a.item(slot), power, depth - 1)
            yield from factors(slots.b.item(slot), -power if quotients[slot] else power, depth - 1)
        elif depth and negations[slot]:
            yield from ((-1, 1), *factors(slots.a.item(slot), power, depth - 1))
        else:
            yield slot, power

    def body(graph: Graph, *inputs: Indices) -> list[Indices]:
        placed = np.append(np.arange(len(function.values)), graph.number(-1.0))
        placed[function.constants] = graph.constants(function.values[function.constants])
        placed[joined(function.inputs)] = joined(inputs)

        def signed(slot: int, usual: int) -> int:
            found, result = list(factors(slot, 1, _DEPTH)), Term(graph, ONE)
            for size, power in [pair for pair in found if pair[0] >= 0 and sizes[pair[0]]]:
                same = [x for x, n in found if x >= 0 and hashes[x] == hashes[roots[size]]]
                if (v := next((x for x in same if (x, -power) in found), None)) is not None:
                    found.remove((size, power))
                    found.remove((v, -power))
                    term = Term(graph, placed.item(v))
                    result *= ops.LT(0, term) - ops.LT(term, 0)
            if result.slots == ONE:
                return usual
            for x, power in found:
                result = (ops.MUL if power > 0 else ops.DIV)(result, Term(graph, placed.item(x)))
            return result.slots

        def rewritten(block: Block, operands: tuple[Slots, ...]) -> Slots:
            results = spread(graph.repeat(block, operands), (block.size,))
            for i in range(block.size if block.op is ops.DIV else 0):
                results[i] = signed(block.start + i, results.item(i))
            placed[block.span] = results
            return results

        return function.inline(graph, *inputs, rewrite=rewritten)

    return define(body, *map(len, function.inputs))
