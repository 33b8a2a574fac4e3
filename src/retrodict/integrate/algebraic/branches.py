"""Witnesses of a branch: numbers whose signs tell one solution of 0 = g from its neighbours.

Along a regular branch det ∂g/∂z keeps its sign, and so does each divisor, since g has a pole where
one vanishes. The two roots of (x − z)(1 − z) = Kz differ in the first, however close they come,
and those of z − K/z = x in the second. Two such hops at once leave a determinant as it was, and
that of a large block is not computed, so the entries of ∂g/∂z that matter are watched too.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...graph import operations as ops
from ...graph.function import Function, define
from ...graph.graph import Graph, Indices, joined
from ...graph.operations import ABS, Term
from ...graph.structure import sum_runs
from .linear import MAX_EXPANDED, BlockDiagonal
from .native import records as a
from .sparsity import reads


class Witnesses(NamedTuple):
    """Block by block. `function` takes (t, y, p) and the entries of ∂g/∂z."""

    function: Function
    kinds: Indices
    counts: Indices  # For each block.


def witnesses(
    residual: Function, slopes: Function, matrix: BlockDiagonal, torn: Indices, sizes: Indices
) -> Witnesses:
    """For the blocks of these sizes, whose unknowns are the entries `torn` of y."""
    block_of = np.arange(len(sizes)).repeat(sizes)
    divisors = [np.ravel(block.operands[1]) for block in residual.blocks if block.op is ops.DIV]
    candidates = np.unique(joined(divisors))
    which, unknowns = reads(replace(residual, outputs=(candidates,)), torn)
    which, first = np.unique(which, return_index=True)
    poles = replace(residual, outputs=(candidates[which],))
    small = np.flatnonzero(sizes <= MAX_EXPANDED)
    varying = np.unique(reads(slopes, torn)[0])
    varying = varying[sizes[block_of[matrix.rows[varying]]] > 1]

    owners = [block_of[unknowns[first]], small, block_of[matrix.rows[varying]]]
    kinds = np.repeat([a.DIVISOR, a.DETERMINANT, a.ENTRY], [len(owner) for owner in owners])
    order = joined(owners).argsort(kind="stable")

    def body(graph: Graph, t: Indices, y: Indices, p: Indices, entries: Indices) -> list[Indices]:
        # An entry counts by its share of its row, which has no units.
        terms = Term(graph, entries) * ABS(Term(graph, y[torn][matrix.columns]))
        totals = sum_runs(graph, ABS(terms).slots[None], np.bincount(matrix.rows))[0]
        shares = Term(graph, terms.slots[varying]) / Term(graph, totals[matrix.rows[varying]])
        found = [*poles.inline(graph, t, y, p), matrix.determinants(graph, entries), shares.slots]
        return [joined(found)[order]]

    function = define(body, *map(len, residual.inputs), len(matrix.rows))
    return Witnesses(function, kinds[order], np.bincount(joined(owners), minlength=len(sizes)))
