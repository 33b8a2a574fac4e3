"""Singular values that no input moves, such as the root of a residual that is always zero.

The chain rule gives 0·∞ there, and for exp(n log t) at t = 0. But a value that stays the same when
the inputs move has the derivative zero, whatever the slopes on the way to it.
"""

import numpy as np

from ..errors import Error
from .function import needed_blocks, substituted
from .graph import SYMBOLIC, Block, Graph, Indices, Slots, evaluate
from .operations import EQ, FROZEN, choose
from .structure import Stale

_NUDGE = 1e-5


def with_fixed_singularities(
    graph: Graph, start: int, inputs: Indices, outputs: Indices
) -> Indices:
    """The same outputs, with no derivative passing through such values."""
    blocks = graph.blocks[start:]
    if not blocks or graph.level(outputs) == SYMBOLIC:
        return outputs
    graph.settle()
    values, singular = graph.values[: graph.size], np.zeros(graph.size, bool)
    singular[blocks[0].start :] = np.isinf(values[blocks[0].start :])
    for block in blocks:
        if getattr(block.op, "steep", False):  # The edges of the roots, and of arcsin and its kin.
            singular[block.span] |= (values[block.span] == 0) | (
                abs(values[block.operands[0]]) == 1
            )
    singular &= (graph.levels[: graph.size] > 0) & (graph.levels[: graph.size] < SYMBOLIC)
    if (
        not singular.any()
        or not (singular := singular & needed_blocks(graph, start, [outputs])[1]).any()
    ):
        return outputs
    blocks = [b for b in needed_blocks(graph, start, [np.flatnonzero(singular)])[0] if b.size]
    point = values[inputs]
    move = _NUDGE * np.where(point == 0, 1, point) * (1.5 + np.sin(np.arange(len(point)) ** 2))
    tried = False
    for sign in (1, -1):
        moved = values.copy()
        moved[inputs] = point + sign * move
        try:
            evaluate(blocks, moved)
        except (Error, Stale, ValueError, ArithmeticError):  # The point is at the domain's edge.
            continue
        singular, tried = singular & (moved == values), True
    if not (tried and singular.any()):
        return outputs

    def freeze(block: Block, operands: tuple[Slots, ...], usual: Indices) -> Indices:
        if (fixed := singular[block.span]).any():
            slots = usual[fixed]
            same = graph.apply(EQ, slots, graph.constants(values[block.span][fixed]))
            usual[fixed] = choose(graph, same, graph.apply(FROZEN, slots), slots)
        return usual

    return substituted(graph, start, outputs, freeze)
