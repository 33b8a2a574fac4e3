"""Which unknowns each equation reads, and Jacobians that compute no more than that.

All functions take (t, y, p).
"""

from itertools import chain
from typing import NamedTuple

import numpy as np

from ...graph.dependence import flow
from ...graph.function import Function, extract
from ...graph.graph import Graph, Indices
from ...graph.sparse import sparse_jacobian
from ...graph.structure import Search

Pairs = tuple[Indices, Indices]  # Entries of the first output, in order, and unknowns.


class JacobianEntries(NamedTuple):
    """The entries that are not structurally zero, row by row."""

    function: Function
    rows: Indices
    columns: Indices


def _sets(function: Function, unknowns: Indices) -> np.ndarray:
    sets = np.full(len(function.values), frozenset())
    sets[function.inputs[1][unknowns]] = [frozenset((j,)) for j in range(len(unknowns))]
    return flow(function, sets, True)


def _pairs(sets: np.ndarray) -> Pairs:
    rows = np.arange(len(sets)).repeat([len(members) for members in sets])
    return rows, np.fromiter(chain.from_iterable(sets), np.intp)


def reads(function: Function, unknowns: Indices) -> Pairs:
    """Which of these entries of y each entry of the first output depends on."""
    return _pairs(_sets(function, unknowns)[function.outputs[0]])


def jumps_with(function: Function, unknowns: Indices) -> Pairs:
    """As `reads`, but only by way of a comparison, a floor or a table's knots."""
    jumping = np.full(len(function.values), frozenset())
    blocks = [b for b in function.blocks if getattr(b.op, "jumps", isinstance(b.op, Search))]
    if blocks:
        sets = _sets(function, unknowns)
        for block in blocks:
            jumping[block.span] = sets[block.span]
        flow(function, jumping, True)
    return _pairs(jumping[function.outputs[0]])


def jacobian(function: Function, unknowns: Indices) -> JacobianEntries:
    """Of the first output, by these entries of y."""
    graph = Graph()
    inputs = [graph.symbols(len(slots)) for slots in function.inputs]
    outputs = function.inline(graph, *inputs)[0]
    rows, columns, slots, _ = sparse_jacobian(graph, 0, inputs[1][unknowns], outputs)
    return JacobianEntries(extract(graph, inputs, [slots])[0], rows, columns)
