"""Interpolation by `np.interp`, `interp1d` and regular grids, each with one search of the knots."""

from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...array import concrete, has_traced, lift
from ...registry import replaces, replaces_method
from ...substitutes import Substitute, traced_anywhere
from ...symbolic.branches import require
from ...tape import OPAQUE, refuse
from ..elementwise import astype, where
from ..lookup_tables import (
    beside,
    count_below,
    count_up_to,
    entries,
    interval,
    placed,
    rows,
    table_of,
)
from .splines import b_spline, make_spline, tensor_spline


def _array(values: ArrayLike) -> Any:
    return lift(values) if has_traced(values) else np.asarray(values)


def _on_line(knots: Any, table: Any, i: Any, x: Any) -> Any:
    left, low = entries(knots, i), rows(table, i)
    slope = (rows(table, after := i + 1) - low) / beside(entries(knots, after) - left, low)
    return slope * beside(x - left, low) + low


@replaces("numpy", "interp")
def _interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    x, xp, fp = astype(x, float), _array(xp), _array(fp)
    if xp.ndim != 1 or xp.shape != fp.shape or not len(xp):
        raise ValueError("xp and fp must be one-dimensional, of one length and not empty")
    if period is not None:
        period = abs(period)
        x, xp, left, right = x % period, xp % period, None, None
        order = np.argsort(xp)
        xp, fp = xp[order], (lift(fp) if has_traced(order) else fp)[order]
        xp = np.concatenate([xp[-1:] - period, xp, xp[:1] + period])
        fp = np.concatenate([fp[-1:], fp, fp[:1]])
    if not has_traced(xp) and (xp[1:] < xp[:-1]).any():
        raise refuse(
            "np.interp needs increasing points, and gives meaningless values for these",
            "Sort them first, with order = np.argsort(xp) and np.interp(x, xp[order], fp[order])",
        )
    if has_traced(xp):
        require(~(xp[1:] < xp[:-1]), ValueError("np.interp needs increasing points"))
    knots, table, n = table_of(xp), table_of(fp), len(xp)
    joined = left is None and right is None and not has_traced(xp) and (xp[1:] > xp[:-1]).all()
    count = count_up_to(knots, x, joined)
    inside = _on_line(knots, table, np.clip(count - 1, 0, n - 2), x) if n > 1 else x
    last = table[-1] if right is None else where(x > knots[-1], right, table[-1])
    return where(count == 0, table[0] if left is None else left, where(count == n, last, inside))


@replaces_method("scipy.interpolate.interp1d", "__call__")
def _interp1d(f: Any, x: ArrayLike) -> Any:
    x, kind, n = astype(x, float), f._kind, len(f.x)
    knots, y = table_of(f.x), np.moveaxis(f.y, f.axis, 0) if f.axis else f.y
    if kind == "linear":
        values = _on_line(knots, table_of(y), interval(knots, x), x)
    elif kind in ("nearest", "nearest-up"):
        middles = f.x[1:] / 2 + f.x[:-1] / 2
        i = count_below(middles, x) if kind == "nearest" else count_up_to(table_of(middles), x)
        values = rows(table_of(y), i)
    elif kind in ("previous", "next"):
        i = count_up_to(knots, x) - 1 if kind == "previous" else count_below(f.x, x)
        values = rows(table_of(y), np.clip(i, 0, n - 1))
        values = where(beside((i < 0) | (i == n), values), np.nan, values)
    else:
        values = b_spline(f._spline, x).reshape(x.shape + y.shape[1:])
    if not f._extrapolate:
        below, above = x < knots[0], x > knots[-1]
        if f.bounds_error:
            require(~(below | above), ValueError("a value is outside the interpolation range"))
        else:
            low, high = (
                np.reshape(fill, y.shape[1:] if np.size(fill) > 1 else ())
                for fill in (f._fill_value_below, f._fill_value_above)
            )
            values = where(beside(above, values), high, values)
            values = where(beside(below, values), low, values)
    return placed(values, x, f.axis)


def _multilinear(grids: Any, values: ArrayLike, point: list[Any], nearest: bool) -> Any:
    table = table_of(values)
    table = table.reshape(-1, *table.shape[len(grids) :])
    sides, stride = [], len(table)
    for x, grid in zip(point, grids, strict=True):
        knots, stride = table_of(grid), stride // len(grid)
        i = interval(knots, x)
        weight = (x - entries(knots, i)) / (entries(knots, i + 1) - entries(knots, i))
        weight = 1.0 * (weight > 0.5) if nearest else weight
        sides.append([(i * stride, 1 - weight), ((i + 1) * stride, weight)])
    total: Any = 0
    for corner in product(*sides):
        found = rows(table, sum(position for position, _ in corner))
        total = total + found * beside(np.prod(lift([w for _, w in corner]), axis=0), found)
    return total


@replaces_method("scipy.interpolate.RegularGridInterpolator", "__call__")
def _on_grid(f: Any, xi: ArrayLike, method: str | None = None) -> Any:
    spline = getattr(f, "_spline", None) if method in (None, f.method) else None
    if (method := method or f.method) not in ("linear", "nearest") and spline is None:
        raise refuse(f"method={method!r} is not traced here", f"Use the linear method, {OPAQUE}")
    count = len(f.grid)
    if type(xi) is tuple and len(xi) > 1:
        xi = np.stack(np.broadcast_arrays(*map(lift, xi)), -1)
    elif (xi := lift(xi[0] if type(xi) is tuple else xi)).ndim < 2:
        xi = xi.reshape(-1, count)
    if xi.shape[-1] != count:
        raise ValueError(f"the points have {xi.shape[-1]} coordinates, and the grid {count}")
    point, outside = [xi[..., axis] for axis in range(count)], lift(False)
    for x, grid in zip(point, f.grid, strict=True):
        outside = outside | (x < grid[0]) | (x > grid[-1])
    if spline is None:
        values = _multilinear(f.grid, f.values, point, nearest=method == "nearest")
    else:
        values = tensor_spline(spline.t, spline.c, spline.k, point, [0] * count)
    if f.bounds_error:
        require(~outside, ValueError("a point is outside the grid"))
    elif f.fill_value is not None:
        values = where(beside(outside, values), f.fill_value, values)
    return values


class _Grid(Substitute):
    """A `RegularGridInterpolator` of traced values."""

    def __init__(
        self,
        points: Any,
        values: Any,
        method: str = "linear",
        bounds_error: bool = True,
        fill_value: Any = np.nan,
    ) -> None:
        self.grid, self.values = [np.asarray(concrete(x), float) for x in points], _array(values)
        if has_traced(points) or self.values.shape[: len(points)] != tuple(map(len, points)):
            raise ValueError("the grid must be plain, with a point for each value")
        for axis, x in enumerate(self.grid):
            if x[0] > x[-1]:
                self.grid[axis], self.values = x[::-1], np.flip(self.values, axis)
        self.method, self.bounds_error, self.fill_value = method, bounds_error, fill_value

    __call__ = traced_anywhere(_on_grid)


replaces("scipy.interpolate", "RegularGridInterpolator")(_Grid)
replaces("scipy.interpolate", "interpn")(
    lambda points, values, xi, *args, **kwargs: _Grid(points, values, *args, **kwargs)(xi)
)


@replaces("scipy.interpolate", "interp1d")
class _Interp1d(Substitute):
    """An `interp1d` of traced values, with the attributes that its evaluation reads."""

    def __init__(
        self,
        x: ArrayLike,
        y: ArrayLike,
        kind: Any = "linear",
        axis: int = -1,
        copy: bool = True,
        bounds_error: bool | None = None,
        fill_value: ArrayLike = np.nan,
        assume_sorted: bool = False,
    ) -> None:
        x, y = _array(x), +lift(y)
        if len(x) != y.shape[axis]:
            raise ValueError("x and y arrays must be equal in length along interpolation axis.")
        if not assume_sorted:
            order = np.argsort(x)
            x, y = (lift(x) if has_traced(order) else x)[order], np.take(y, order, axis)
        self.x, self.y, self.axis, self._kind = x, y, axis % y.ndim, kind
        self.bounds_error = bounds_error is None or bounds_error
        degree = {"zero": 0, "slinear": 1, "quadratic": 2, "cubic": 3}.get(kind, kind)
        if degree not in ("linear", "nearest", "nearest-up", "previous", "next"):
            self._spline = make_spline(x, np.moveaxis(y, axis, 0), degree)
        self._extrapolate = isinstance(fill_value, str)
        sides = fill_value if type(fill_value) is tuple else (fill_value, fill_value)
        self._fill_value_below, self._fill_value_above = sides

    __call__ = traced_anywhere(_interp1d)
