"""Bernstein's basis: bounds on a polynomial from its values at Chebyshev points.

A polynomial lies within the convex hull of its coefficients, which is how `location.py` clears an
interval of crossings.
"""

from functools import cache, reduce
from math import comb

import numpy as np

from ...graph.function import Function, define
from ...graph.graph import Floats, Graph, Indices
from ...graph.operations import ABS, MAX, MIN, Term
from ...kernels.entrywise import InRow, entrywise
from ...kernels.kernel import Kernel
from ...kernels.machine import simd_width
from ..native.layout import SAMPLE_POINTS


@cache
def points_and_matrix() -> Floats:
    """Points in [0, 1]; the matrix from values there to Bernstein's basis; two error estimates."""
    degree, powers = SAMPLE_POINTS - 1, np.arange(SAMPLE_POINTS)
    x = np.sin(np.pi / 2 * powers / degree)[:, None] ** 2
    basis = [comb(degree, k) for k in powers] * x**powers * (1 - x) ** (degree - powers)
    # Four times the last two Chebyshev coefficients: more than a kink can hide between two points.
    halved = np.where(powers % degree, 1.0, 0.5) * 4 / degree
    tail = [2 * halved * np.cos(np.pi * powers * (degree - 1) / degree), halved * (-1.0) ** powers]
    return np.vstack([x.T, np.linalg.inv(basis), *tail])


@cache
def hull_function() -> Function:
    """From a guard's values to its least and greatest coefficient, widened by their error."""

    def body(graph: Graph, *samples: Indices) -> list[int]:
        values = [Term(graph, slots.item()) for slots in samples]
        rows = points_and_matrix()[1:].tolist()
        *coefficients, a, b = (reduce(Term.__add__, map(Term.__mul__, values, row)) for row in rows)
        hull, error = [values[0], *coefficients[1:-1], values[-1]], ABS(a) + ABS(b)
        return [(reduce(MIN, hull) - error).slots, (reduce(MAX, hull) + error).slots]

    return define(body, *[1] * SAMPLE_POINTS)


@cache
def hull_kernel() -> Kernel:
    """That function for all guards: a row of values for each point, and then the two of bounds."""
    rows = [*map(InRow, range(SAMPLE_POINTS + 2))]
    return entrywise(hull_function(), rows, simd_width(), len(rows))[0]
