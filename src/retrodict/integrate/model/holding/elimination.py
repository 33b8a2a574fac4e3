"""Gaussian elimination as part of a graph, without pivoting and without structural zeros.

Its pivots are ratios of leading principal minors, so for a P-matrix they are all positive.
"""

import numpy as np

from ....graph import operations as ops
from ....graph.graph import Graph, Indices


def _less(graph: Graph, total: Indices, a: Indices, b: Indices) -> Indices:
    """total − a·b."""
    return ops.plus(graph, total, ops.negative(graph, ops.times(graph, a, b)))


def factorised(graph: Graph, matrix: Indices) -> Indices:
    """L below the diagonal, and U on and above it."""
    a = matrix.copy()
    for k in range(len(a)):
        below, right = (k + 1 + np.flatnonzero(line[k + 1 :]) for line in (a[:, k], a[k]))
        if len(below):
            a[below, k] = graph.apply(ops.DIV, a[below, k], a.item(k, k))
        if len(below) and len(right):
            rest = np.ix_(below, right)
            a[rest] = _less(graph, a[rest], a[below, k][:, None], a[k, right])
    return a


def solved(graph: Graph, factors: Indices, side: Indices) -> Indices:
    """The u of LUu = side."""
    u = side.copy()
    for k in range(len(u)):
        if len(below := k + 1 + np.flatnonzero(factors[k + 1 :, k])):
            u[below] = _less(graph, u[below], factors[below, k], u[[k]])
    for k in reversed(range(len(u))):
        u[k] = graph.apply(ops.DIV, u.item(k), factors.item(k, k))
        if len(above := np.flatnonzero(factors[:k, k])):
            u[above] = _less(graph, u[above], factors[above, k], u[[k]])
    return u
