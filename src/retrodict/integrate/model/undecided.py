"""Conditions that NaN leaves undecided, and whether any result depends on one.

A comparison with NaN is false, so a model with a NaN threshold would run on as if nothing were
wrong. But many such comparisons decide nothing: those in a branch that is not taken, those beside
another that settles an `and` or an `or`, and the tests for NaN and infinity themselves.
"""

from dataclasses import replace
from functools import reduce

import numpy as np

from ...graph import operations as ops
from ...graph.function import Function
from ...graph.graph import ZERO, Block, Graph, Indices, joined, spread
from ...graph.operations import Term
from ...graph.structure import Search, Sum, sum_last, sum_runs
from .expressions import Mask


def undecided(graph: Graph, function: Function, *inputs: Indices) -> Term:
    """How many times the outputs of a function depend on a condition that is NaN."""
    whole = replace(function, outputs=(np.arange(len(function.values)),))
    (values,) = whole.inline(graph, *inputs)
    doubts = np.full(len(values), ZERO)
    truths = np.zeros(len(values), bool)
    for block in function.blocks:
        doubts[block.span] = _doubts(graph, block, values, doubts, truths)
    return Term(graph, sum_last(graph, doubts[joined(function.outputs)][None]))


def _doubts(graph: Graph, block: Block, values: Indices, doubts: Indices, truths: Mask) -> Indices:
    """Those of a block's results. It also notes which of them are truth values."""
    op, result = block.op, Term(graph, values[block.span])
    if isinstance(op, Sum):
        return sum_runs(graph, doubts[block.operands[0]][None], op.counts)[0]
    if not op.elementwise:
        inherited = Term(
            graph, sum_last(graph, doubts[joined(map(np.ravel, block.operands))][None])
        )
        own = _is_nan(result).slots if isinstance(op, Search) else ZERO
        return ops.plus(graph, inherited.slots, own)
    operands = [spread(slots, (block.size,)) for slots in block.operands]
    x, doubt = ([Term(graph, table[slots]) for slots in operands] for table in (values, doubts))
    if op is ops.SELECT:
        chosen = ops.choose(graph, x[0].slots, doubt[1].slots, doubt[2].slots)
        return ops.plus(graph, doubt[0].slots, chosen)
    inherited = reduce(Term.__add__, doubt)
    if op in (ops.LT, ops.LE, ops.EQ):
        truths[block.span] = True
        own = ops.MAX(_is_nan(x[0]), _is_nan(x[1])) * (1 - _is_infinite(x[0]) - _is_infinite(x[1]))
        return (
            inherited + Term(graph, np.where(operands[0] == operands[1], ZERO, own.slots))
        ).slots
    if op is ops.MUL or op is ops.MAX:
        truths[block.span] = truths[operands[0]] & truths[operands[1]]
        for value, its_doubt, slots in zip(x, doubt, operands, strict=True):
            if (may_settle := truths[block.span if op is ops.MAX else slots]).any():
                settles = ops.EQ(value, float(op is ops.MAX)) * ops.EQ(its_doubt, 0)
                inherited = inherited * (1 - Term(graph, np.where(may_settle, settles.slots, ZERO)))
    if op is ops.MAX or op is ops.MIN or op.jumps:
        return (inherited + _is_nan(result)).slots
    return inherited.slots


def _is_nan(x: Term) -> Term:
    return 1 - ops.EQ(x, x)


def _is_infinite(x: Term) -> Term:
    return ops.EQ(ops.ABS(x), np.inf)
