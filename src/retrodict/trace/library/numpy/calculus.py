"""Grids, differences, quadrature and polynomials."""

import math
import sys
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ....graph.graph import CONSTANT
from ...array import Axes, common_kind, concrete, has_traced, lift
from ...python.library_calls import call_foreign
from ...registry import replaces, replaces_method
from ...substitutes import Substitute, traced_anywhere
from ..elementwise import astype, moveaxis
from .products import matmul


@replaces("numpy", "linspace")
def _linspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, retstep: Any = False
) -> Any:
    num = concrete(num)
    if not has_traced((start, stop)):
        return np.linspace(start, stop, num, endpoint, retstep)
    step = (lift(stop) - start) / max(num - endpoint, 1)
    points = np.multiply.outer(np.arange(num), step) + start
    if endpoint and num > 1:
        points[-1] = stop
    return (points, step) if retstep else points


@replaces("numpy", "logspace")
def _logspace(
    start: ArrayLike, stop: ArrayLike, num: Any = 50, endpoint: bool = True, base: ArrayLike = 10.0
) -> Any:
    return base ** _linspace(start, stop, num, endpoint)


@replaces("numpy", "geomspace")
def _geomspace(start: ArrayLike, stop: ArrayLike, num: Any = 50, endpoint: bool = True) -> Any:
    return start * np.exp(_linspace(0.0, np.log(lift(stop) / start), num, endpoint))


@replaces("numpy", "arange")
def _arange(
    start: ArrayLike,
    stop: ArrayLike | None = None,
    step: ArrayLike = 1,
    dtype: DTypeLike | None = None,
) -> Any:
    start, stop, step = map(lift, (0, start, step) if stop is None else (start, stop, step))
    if common_kind(start, stop, step) in "bi":
        return np.arange(*concrete((start, stop, step)), dtype=dtype)
    points = start + np.arange(float(np.ceil((stop - start) / step).concrete())) * step
    return points if dtype is None else astype(points, dtype)


@replaces("numpy", "diff")
def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    a = lift(a).swapaxes(axis, -1)

    def end(values: Any) -> Any:
        if values is None:
            return a[..., :0]
        values = lift(values)
        return values.swapaxes(axis, -1) if values.ndim else np.full((*a.shape[:-1], 1), values)

    if n and (prepend is not None or append is not None):
        a = np.concatenate([end(prepend), a, end(append)], -1)
    for _ in range(n):
        a = a[..., 1:] != a[..., :-1] if a.kind == "b" else a[..., 1:] - a[..., :-1]
    return a.swapaxes(axis, -1)


replaces("numpy", "ediff1d")(lambda ary: _diff(lift(ary).ravel()))


@replaces("numpy", "unwrap")
def _unwrap(p: ArrayLike, *, axis: int = -1, period: float = 2 * math.pi) -> Any:
    p = lift(p).swapaxes(axis, -1)
    turns = np.ceil(abs(steps := _diff(p, prepend=p[..., :1])) / period - 0.5) * np.sign(steps)
    return (p - period * turns.cumsum(-1)).swapaxes(axis, -1)


def _slopes(f: Any, spacing: Any, edge_order: int) -> Any:
    """Along the last axis, the slope of the parabola through each point and its neighbours."""
    n = f.shape[-1]
    if n <= edge_order:
        raise ValueError("a numerical gradient needs at least edge_order + 1 points")
    h = _diff(spacing) if np.ndim(spacing) else np.broadcast_to(lift(spacing), n - 1)
    chords = _diff(f) / h
    bends = _diff(chords) / (h[:-1] + h[1:])
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:
        first, last = first - bends[..., :1] * h[0], last + bends[..., -1:] * h[-1]
    if np.ndim(spacing):
        return np.concatenate([first, chords[..., :-1] + bends * h[:-1], last], -1)
    return np.concatenate([first, (f[..., 2:] - f[..., :-2]) / (2 * spacing), last], -1)


@replaces("numpy", "gradient")
def _gradient(f: Any, *spacings: Any, axis: Axes = None, edge_order: int = 1) -> Any:
    f = lift(f)
    axes = range(f.ndim) if axis is None else np.atleast_1d(axis).tolist()
    spacings = (spacings or (1.0,)) * (len(axes) if len(spacings) < 2 else 1)
    slopes = tuple(
        _slopes(f.swapaxes(i, -1), spacing, edge_order).swapaxes(i, -1)
        for i, spacing in zip(axes, spacings, strict=True)
    )
    return slopes if len(slopes) > 1 else slopes[0]


def _trapezia(y: Any, x: Any, dx: Any, axis: int) -> Any:
    y = moveaxis(lift(y), axis, -1)
    if x is not None:
        dx = _diff(x if np.ndim(x) == 1 else moveaxis(lift(x), axis, -1))
    return dx * (y[..., 1:] + y[..., :-1]) / 2.0


@replaces("numpy", "trapezoid", "trapz")
@replaces("scipy.integrate", "trapezoid")
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    return _trapezia(y, x, dx, axis).sum(-1)


@replaces("scipy.integrate", "cumulative_trapezoid")
def _cumulative(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None) -> Any:
    sums = _trapezia(y, x, dx, axis).cumsum(-1)
    if initial is not None:
        sums = np.concatenate([np.full((*sums.shape[:-1], 1), initial), sums], -1)
    return moveaxis(sums, -1, axis)


@replaces("scipy.integrate", "simpson")
def _simpson(
    y: ArrayLike, x: ArrayLike | None = None, *, dx: ArrayLike = 1.0, axis: int = -1
) -> Any:
    simpson, y = sys.modules["scipy.integrate"].simpson, moveaxis(lift(y), axis, -1)
    if x is not None and (np.ndim(x) > 1 or lift(x).level > CONSTANT):
        return call_foreign(simpson, y, x=x if np.ndim(x) == 1 else moveaxis(x, axis, -1))
    weights = simpson(np.eye(y.shape[-1]), x=concrete(x))
    return matmul(y, weights) * (dx if x is None else 1.0)


@replaces("numpy", "polyval")
def polyval(p: Any, x: Any) -> Any:
    x, coefficients = lift(x), list(getattr(p, "coeffs", p))
    value = np.zeros(x.shape, int) + coefficients[0] if coefficients else np.zeros_like(x)
    for coefficient in coefficients[1:]:
        value = value * x + coefficient
    return lift(value)


class _Polynomial(Substitute):
    """A polynomial with traced coefficients, the highest first."""

    def __init__(self, coefficients: ArrayLike) -> None:
        self.coeffs = lift(coefficients)

    @traced_anywhere
    def __call__(self, x: ArrayLike) -> Any:
        return polyval(self.coeffs, x)

    @traced_anywhere
    def deriv(self, m: int = 1) -> "_Polynomial":
        return _Polynomial(_polyder(self.coeffs, m))


@replaces("numpy", "polyder")
def _polyder(p: ArrayLike, m: int = 1) -> Any:
    p = lift(p)
    return p[: len(p) - m] * [float(math.perm(k, m)) for k in range(len(p) - 1, m - 1, -1)]


replaces("numpy", "poly1d")(_Polynomial)
replaces("numpy.polynomial", "Polynomial")(lambda coef: _Polynomial(lift(coef)[::-1]))
replaces("numpy.polynomial.polynomial", "polyval")(
    lambda x, c: polyval(np.expand_dims(c, tuple(range(-np.ndim(x), 0)))[::-1], x)
)
replaces_method("numpy.poly1d", "__call__")(polyval)


@replaces_method("numpy.polynomial._polybase.ABCPolyBase", "__call__")
def _series(series: Any, x: ArrayLike) -> Any:
    """NumPy's own recurrence for each basis needs nothing but arithmetic on x."""
    offset, scale = series.mapparms()
    return series._val(offset + scale * lift(x), series.coef)
