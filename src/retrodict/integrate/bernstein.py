"""Bounds on a polynomial from its values at Chebyshev points, for the search for crossings."""

from functools import cache, reduce
from math import comb

import numpy as np

from ..graph.function import define
from ..graph.graph import Floats, Graph, Indices
from ..graph.operations import MAX, MIN, Term
from ..kernels.kernel import Kernel
from ..kernels.machine import simd_width
from ..kernels.sweep import Row, sweep
from .native import state as s


@cache
def points_and_matrix() -> Floats:
    """A row of points in [0, 1], then the matrix from values there to Bernstein coefficients."""
    degree, powers = s.SCAN_POINTS - 1, np.arange(s.SCAN_POINTS)
    x = np.sin(np.pi / 2 * powers / degree)[:, None] ** 2
    basis = [comb(degree, k) for k in powers] * x**powers * (1 - x) ** (degree - powers)
    return np.vstack([x.T, np.linalg.inv(basis)])


@cache
def hull_kernel() -> Kernel:
    """The least and the greatest coefficient of each guard, which enclose its polynomial."""

    def body(graph: Graph, *samples: Indices) -> list[int]:
        values = [Term(graph, slots.item()) for slots in samples]
        inner = [
            reduce(Term.__add__, map(Term.__mul__, values, row))
            for row in points_and_matrix()[2:-1].tolist()
        ]
        return [reduce(op, [values[0], *inner, values[-1]]).slots for op in (MIN, MAX)]

    rows = [*map(Row, range(s.SCAN_POINTS)), Row(s.LOWS), Row(s.HIGHS)]
    return sweep(define(body, *[1] * s.SCAN_POINTS), rows, simd_width(), s.SCAN_ROWS)[0]
