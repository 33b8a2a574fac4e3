"""Dependence analysis: which slots of a function depend on which, as in a sparsity pattern.

The dependences are bits or frozen sets that flow along its blocks.
"""

import numpy as np

from . import operations as ops
from .function import Function
from .graph import Indices
from .structure import TAKE, Node, Search, Sum


def flow(function: Function, bits: np.ndarray, through_jumps: bool = False) -> np.ndarray:
    """Add to each slot's bits those of the slots that it has a derivative by.

    With `through_jumps`, also those of the slots that change it only in steps.
    """
    for block in function.blocks:
        op, operands = block.op, block.operands
        if op.elementwise:
            if through_jumps or not op.jumps or op is ops.MOD:
                for slots in operands[op is ops.SELECT and not through_jumps :]:
                    bits[block.span] |= bits[slots]
        elif isinstance(op, Sum):
            bits[block.span] |= _united(bits[operands[0]], op.starts)
        elif op is TAKE or isinstance(op, Node) or (isinstance(op, Search) and through_jumps):
            bits[block.span] |= _united(bits[operands[0]], np.zeros(1, np.intp))
            if through_jumps and len(operands) > 1:
                bits[block.span] |= bits[operands[1]]
    return bits


def _united(bits: np.ndarray, starts: Indices) -> np.ndarray:
    """The union of each run. Sets taken two at a time would cost the square of its length."""
    if bits.dtype != object:
        return np.bitwise_or.reduceat(bits, starts)
    return np.array([frozenset().union(*run) for run in np.split(bits, starts[1:])])
