"""Which numbers of a model may be moved by a rounding error, to measure the noise in its rates.

States that move are. So are the constants that it adds to something, for they hide what is small:
1 − exp(y) is a staircase near y = 0, whose stairs no rounding error of y reveals. A flag, an index
or whatever else is compared must stay exact. A difference of saturated values, tanh a − tanh b, has
such stairs and no constant, so it is given one: the size of the direction of time, which is 1.
So is a balance of the forces that hold a state on surfaces, in a model that `holds`.
"""

import itertools

import numpy as np

from ...graph import operations as ops
from ...graph.function import Function, define, substituted
from ...graph.graph import ZERO, Block, Graph, Indices, Slots
from ...graph.structure import TAKE, Node, Sum

_BOUNDED = ops.TANH, ops.ERF, ops.ERFC, ops.ATAN


def with_shaken_limits(latched: Function, direction: int) -> Function:
    """The function, in whose rate each saturated value moves in its own way with p[direction]."""
    count = sum(block.size for block in latched.blocks if block.op in _BOUNDED)
    if count < 2 or any(isinstance(block.op, Node) for block in latched.blocks):
        return latched

    def body(graph: Graph, *inputs: Indices) -> list[Indices]:
        rate, *others = latched.inline(graph, *inputs)
        sign = ops.Term(graph, inputs[-1].item(direction))  # It is 0 before a solve.
        error, turns = ops.SELECT(sign, ops.ABS(sign) - 1, 0), itertools.count()

        def shaken(block: Block, operands: tuple[Slots, ...], usual: Indices) -> Indices:
            if block.op not in _BOUNDED:
                return usual
            weights = 2 * np.cos(2.4 * np.fromiter(turns, float, block.size))
            return (
                ops.Term(graph, usual) * (1 + error * ops.Term(graph, graph.constants(weights)))
            ).slots

        return [substituted(graph, 0, rate, shaken), *others]

    return define(body, *map(len, latched.inputs))


def rounded_numbers(latched: Function, parameters: int, holds: bool) -> Indices:
    """For each state whether it moves, and then the places of those constants in p."""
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
    direction = latched.inputs[-1][parameters]
    if holds or any(
        block.op is ops.ABS and np.any(block.operands[0] == direction) for block in latched.blocks
    ):
        places = np.append(places, parameters)
    return np.append(latched.outputs[0] != ZERO, places).astype(np.intp)
