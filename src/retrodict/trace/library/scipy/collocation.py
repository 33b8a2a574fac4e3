"""The spline through many traced values, by one sparse solve (de Boor 2001, ch. 13).

Its coefficients are linear in the values. For a few of those the matrix of that map is written
out, but for n it would have n² entries.
"""

from collections.abc import Sequence
from math import factorial
from typing import Any

from ....graph.graph import SYMBOLIC, Floats
from ...array import Traced
from ..routines import linear

_MANY = 200
ORDERS = {"clamped": 1, "natural": 2}  # Of the derivative that such an end sets.


def are_many(x: Floats, y: Traced) -> bool:
    """A model's own values are never many: it could not be compiled with a solve in it."""
    return len(x) > _MANY and y.level < SYMBOLIC and y.kind != "c"


def _basis(x: Floats, knots: Floats, k: int, order: int = 0) -> Any:
    """The matrix from a spline's coefficients to one of its derivatives at x."""
    from scipy import interpolate, sparse

    if not order:
        return interpolate.BSpline.design_matrix(x, knots, k, extrapolate=True)
    factors = k / (knots[k + 1 : -1] - knots[1 : -k - 1])
    shape = len(factors), len(factors) + 1
    differences = sparse.diags_array([-factors, factors], offsets=[0, 1], shape=shape)
    return _basis(x, knots[1:-1], k - 1, order - 1) @ differences


def coefficients(
    x: Floats, y: Any, knots: Floats, k: int, ends: Sequence[int] | None, by_piece: bool = False
) -> Any:
    """Those of the B-splines, or `by_piece` those of the powers between each two of x.

    `ends` are the orders of the derivatives that are given at each end, or 0 for none. The rows of
    y are the values, and then those derivatives. Without `ends` the spline is periodic.
    """
    from scipy import sparse
    from scipy.sparse.linalg import splu

    size = len(knots) - k - 1
    if ends is None:
        y, wrapped = y[:-1], sparse.eye_array(k, size) - sparse.eye_array(k, size, k=size - k)
        rows = [_basis(x[:-1], knots, k), wrapped]
    else:
        given = [(at, order) for at, order in zip((x[:1], x[-1:]), ends, strict=True) if order]
        rows = [_basis(x, knots, k), *[_basis(at, knots, k, order) for at, order in given]]
    matrix = sparse.vstack(rows, "csr")
    scales = sparse.diags_array(1 / abs(matrix).sum(axis=1))  # Derivatives have units.
    factors, sides = splu((scales @ matrix).tocsc()), scales @ sparse.eye_array(size, len(y))
    result = sparse.eye_array(size)
    if by_piece:
        powers = [_basis(x[:-1], knots, k, j) / factorial(j) for j in range(k, -1, -1)]
        result = sparse.vstack(powers, "csr")
    columns = y.reshape(len(y), -1)
    found = linear(
        columns,
        (result.shape[0], columns.shape[1]),
        lambda values: result @ factors.solve(sides @ values),
        lambda weights: sides.T @ factors.solve(result.T @ weights, "T"),
    )
    return found.reshape(*[k + 1] * by_piece, -1, *y.shape[1:])
