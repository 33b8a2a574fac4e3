"""Bounds on a polynomial from its values at Chebyshev points, for the search for crossings."""

from functools import cache, reduce
from math import comb

import numpy as np

from ...graph.function import define
from ...graph.graph import Floats, Graph, Indices
from ...graph.operations import ABS, MAX, MIN, Term
from ...kernels.entrywise import Row, sweep
from ...kernels.kernel import Kernel
from ...kernels.machine import simd_width
from ..native import records as s


@cache
def points_and_matrix() -> Floats:
    """Points in [0, 1]; the matrix from values there to Bernstein's basis; two error estimates."""
    degree, powers = s.SCAN_POINTS - 1, np.arange(s.SCAN_POINTS)
    x = np.sin(np.pi / 2 * powers / degree)[:, None] ** 2
    basis = [comb(degree, k) for k in powers] * x**powers * (1 - x) ** (degree - powers)
    # Four times the last two Chebyshev coefficients: more than a kink can hide between two points.
    halved = np.where(powers % degree, 1.0, 0.5) * 4 / degree
    tail = [2 * halved * np.cos(np.pi * powers * (degree - 1) / degree), halved * (-1.0) ** powers]
    return np.vstack([x.T, np.linalg.inv(basis), *tail])


@cache
def hull_kernel() -> Kernel:
    """The least and the greatest coefficient of each guard, widened by the error estimates."""

    def body(graph: Graph, *samples: Indices) -> list[int]:
        values = [Term(graph, slots.item()) for slots in samples]
        rows = points_and_matrix()[1:].tolist()
        *coefficients, a, b = (reduce(Term.__add__, map(Term.__mul__, values, row)) for row in rows)
        hull, error = [values[0], *coefficients[1:-1], values[-1]], ABS(a) + ABS(b)
        return [(reduce(MIN, hull) - error).slots, (reduce(MAX, hull) + error).slots]

    rows = [*map(Row, range(s.SCAN_POINTS)), Row(s.LOWS), Row(s.HIGHS)]
    return sweep(define(body, *[1] * s.SCAN_POINTS), rows, simd_width(), s.SCAN_ROWS)[0]
