"""Extension past a domain's edge: one side of a jump, carried on where its functions end.

The step that finds the jump in `where(y < 1, 2 + √(1 − y), 0)` reaches beyond y = 1. Given the
other side's rate there, it would be rejected until it was tiny, and then look like grazing.
"""

import math
import sys
from collections.abc import Callable

import numpy as np

from ...graph import operations as ops
from ...graph.function import substituted
from ...graph.graph import Block, Graph, Indices, Slots
from ...graph.operations import Term

# Each function's value at the edge that its operand has passed.
_EDGES: dict[ops.Op, Callable[[Term], Term | float]] = {
    ops.SQRT: lambda x: 0.0,
    ops.POW15: lambda x: 0.0,
    ops.POW: lambda x: 0.0,
    ops.LOG: lambda x: math.log(sys.float_info.min),
    ops.ASIN: lambda x: ops.SELECT(ops.LT(x, 0), -math.pi / 2, math.pi / 2),
    ops.ACOS: lambda x: ops.SELECT(ops.LT(x, 0), math.pi, 0.0),
    ops.ACOSH: lambda x: 0.0,
}


def past_edges(graph: Graph, slots: Indices) -> Indices:
    """These slots again, with each function kept at its last value beyond its domain."""

    def kept(block: Block, operands: tuple[Slots, ...], usual: Indices) -> Indices:
        if getattr(block.op, "guarded", False):  # Foreign code is called once.
            return np.ravel(block.results)
        if (edge := _EDGES.get(block.op)) is None:
            return usual
        value = Term(graph, usual)
        finite = ops.LT(ops.ABS(value), np.inf)
        return ops.SELECT(finite, value, edge(Term(graph, operands[0]))).slots

    return substituted(graph, 0, slots, kept)
