"""Which numbers of a model may be moved by a rounding error, to measure the noise in its rates.

States that move are. So are the constants that it adds to something, for they hide what is small:
1 − exp(y) is a staircase near y = 0, whose stairs no rounding error of y reveals. A flag, an index
or whatever else is compared must stay exact.
"""

import numpy as np

from ...graph import operations as ops
from ...graph.function import Function
from ...graph.graph import ZERO, Indices
from ...graph.structure import TAKE, Node, Sum


def rounded_numbers(latched: Function, parameters: int) -> Indices:
    """For each state of a system's latched function whether it moves, and then places in p."""
    added, exact = np.zeros((2, len(latched.values)), bool)
    for block in reversed(latched.blocks):
        op, operands = block.op, block.operands
        for slots in operands if op in (ops.ADD, ops.SUB) or isinstance(op, Sum) else ():
            added[slots] = True
        if op is TAKE or op is ops.POW:
            exact[operands[1]] = True
        jumps = op.jumps and op is not ops.LT if op.elementwise else isinstance(op, Node)
        for slots in operands if jumps or exact[block.span].any() else ():
            exact[slots] = True
    places = np.flatnonzero((added & ~exact)[latched.inputs[-1][:parameters]])
    return np.append(latched.outputs[0] != ZERO, places).astype(np.intp)
