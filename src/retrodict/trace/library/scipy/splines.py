"""SciPy's piecewise polynomials and B-splines, at traced points and through traced values."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ....graph.graph import CONSTANT
from ...array import Array, Operand, Traced, concrete, has_traced, lift
from ...registry import replaces, replaces_method
from ...substitutes import Substitute, traced_anywhere
from ...symbolic.branches import require
from ...tape import OPAQUE, refuse
from ..elementwise import astype, moveaxis, where
from ..lookup_tables import beside, count_up_to, entries, interval, placed, rows, table_of
from ..numpy.products import tensordot


def _scipy() -> Any:
    return sys.modules["scipy.interpolate"]


def _wrapped(x: Operand, first: Operand, last: Operand) -> Any:
    return first + (x - first) % (last - first)


def _or_nan(values: Any, x: Any, first: Any, last: Any) -> Any:
    return where(beside((x >= first) & (x <= last), values), values, np.nan)


@replaces_method("scipy.interpolate.PPoly", "__call__")
def _piecewise(poly: Any, x: ArrayLike, nu: int = 0, extrapolate: bool | str | None = None) -> Any:
    extrapolate = poly.extrapolate if extrapolate is None else extrapolate
    x, breaks, (order, count, *_) = astype(x, float), poly.x, poly.c.shape
    if extrapolate == "periodic":
        x = _wrapped(x, breaks[0], breaks[-1])
    knots, table = table_of(breaks), table_of(poly.c)
    ascending = breaks[0] < breaks[-1]
    joined = nu <= 1 and isinstance(poly, _scipy().CubicHermiteSpline) and order == 4
    i = interval(knots, x, joined) if ascending else interval(table_of(-breaks), -x)
    table = table.reshape(order * count, *table.shape[2:])
    offset, values = x - entries(knots, i), lift(np.zeros(x.shape + table.shape[1:]))
    for k in range(order - nu):
        term = rows(table, i + k * count)
        term = term * float(np.prod(np.arange(order - k - nu, order - k))) if nu else term
        values = term if k == 0 else values * beside(offset, term) + term
    if not extrapolate:
        values = _or_nan(values, x, *sorted([breaks[0], breaks[-1]]))
    return placed(values, x, poly.axis)


def _de_boor(t: Any, k: int, x: Any, nu: int, coefficient: Callable[[Traced], Any]) -> Any:
    """Derivative `nu` of a B-spline, by de Boor's recurrence. The end pieces are extended."""
    knots, n = table_of(t), len(t) - k - 1
    joined = nu < k and not has_traced(t) and (np.diff(t[k : n + 1]) > 0).all()
    i = np.clip(count_up_to(knots, x, joined) - 1, k, n - 1)
    near = {j: entries(knots, i + j) for j in range(1 - k, k + 1)}
    d = {j: coefficient(i + j) for j in range(-k, 1)}
    for r in range(k, 0, -1):
        for j in range(0, -r, -1):
            factor = (r if k - r < nu else x - near[j]) / (near[j + r] - near[j])
            step = (d[j] - d[j - 1]) * beside(factor, d[j])
            d[j] = step if k - r < nu else d[j - 1] + step
    return d[0] if nu <= k else np.zeros_like(d[0])


def tensor_spline(
    t: Sequence[Any], c: ArrayLike, k: Sequence[int], x: Sequence[Any], nu: Sequence[int]
) -> Any:
    """A tensor product of B-splines, whose coefficients have an axis for each coordinate."""
    table = table_of(c)
    sizes, flat = table.shape, table.reshape(-1, *table.shape[len(t) :])

    def along(axis: int, before: Any, i: Operand) -> Any:
        place = before * sizes[axis] + i
        if (axis := axis + 1) == len(t):
            return rows(flat, place)
        return _de_boor(t[axis], k[axis], x[axis], nu[axis], partial(along, axis, place))

    return _de_boor(t[0], k[0], x[0], nu[0], partial(along, 0, 0))


@replaces_method("scipy.interpolate.BSpline", "__call__")
def b_spline(spline: Any, x: ArrayLike, nu: int = 0, extrapolate: bool | str | None = None) -> Any:
    extrapolate = spline.extrapolate if extrapolate is None else extrapolate
    x, k, ends = astype(x, float), spline.k, spline.t[[spline.k, -spline.k - 1]]
    x = _wrapped(x, *ends) if extrapolate == "periodic" else x
    values = _de_boor(spline.t, k, x, nu, partial(rows, table_of(spline.c)))
    return placed(values if extrapolate else _or_nan(values, x, *ends), x, spline.axis)


@replaces("scipy.interpolate", "splev")
def _splev(x: ArrayLike, tck: Any, der: int = 0, ext: int = 0) -> Any:
    t, c, k = (tck.t, tck.c, tck.k) if hasattr(tck, "t") else tck
    if np.ndim(c) > 1:
        return [_splev(x, (t, part, k), der, ext) for part in c]
    x, first, last = astype(x, float), t[k], t[-k - 1]
    outside = (x < first) | (x > last)
    if ext == 2:
        require(~outside, ValueError("a value of x is outside the spline's range"))
    values = tensor_spline([t], c, [k], [np.clip(x, first, last) if ext == 3 else x], [der])
    return where(outside, 0.0, values) if ext == 1 else values


@replaces_method("scipy.interpolate.UnivariateSpline", "__call__")
def _univariate(spline: Any, x: Any, nu: int = 0, ext: Any = None) -> Any:
    modes = {"extrapolate": 0, "zeros": 1, "raise": 2, "const": 3}
    ext = spline.ext if ext is None else ext
    return _splev(x, spline._eval_args, nu, modes.get(ext, ext))


@replaces_method("scipy.interpolate.BivariateSpline", "__call__")
def _bivariate(
    spline: Any, x: ArrayLike, y: ArrayLike, dx: int = 0, dy: int = 0, grid: bool = True
) -> Any:
    """FITPACK moves a point outside the table to its edge."""
    *t, c = spline.tck
    point = [astype(x, float), astype(y, float)]
    if grid:
        for side in point:
            require(np.diff(side.ravel()) >= 0, ValueError("x and y must be increasing on a grid"))
        point = [point[0].reshape(-1, 1), point[1].reshape(1, -1)]
    k = spline.degrees
    point = [np.clip(point[i], t[i][k[i]], t[i][-k[i] - 1]) for i in range(2)]
    c = c.reshape(len(t[0]) - k[0] - 1, -1)
    return tensor_spline(t, c, k, np.broadcast_arrays(*point), (dx, dy))


replaces_method("scipy.interpolate.BivariateSpline", "ev")(partial(_bivariate, grid=False))


@replaces("scipy.interpolate", "bisplev")
def _bisplev(x: ArrayLike, y: ArrayLike, tck: Any, dx: int = 0, dy: int = 0) -> Any:
    values = _Bivariate(tck[:3], tck[3:])(x, y, dx, dy)
    return values if len(values) > 1 else values[0] if values.size > 1 else values[0, 0]


@replaces_method("scipy.interpolate.PPoly", "integrate")
@replaces_method("scipy.interpolate.BSpline", "integrate")
def _integrate(spline: Any, a: ArrayLike, b: ArrayLike) -> Any:
    if spline.extrapolate is not True:
        raise refuse("an integral is traced only of a spline that extrapolates", "Let it")
    primitive = spline.antiderivative()
    evaluate = _piecewise if hasattr(primitive, "x") else b_spline
    return evaluate(primitive, b) - evaluate(primitive, a)


@replaces_method("scipy.interpolate.UnivariateSpline", "integral")
def _integral(spline: Any, a: ArrayLike, b: ArrayLike) -> Any:
    """FITPACK takes a spline for zero beyond its knots."""
    t, c, k = spline._eval_args
    ends = [np.clip(lift(x), t[k], t[-k - 1]) for x in (a, b)]
    return _integrate(_BSpline(t, c[: len(t) - k - 1], k), *ends)


# The splines below have traced coefficients, and the attributes that their evaluation reads.


class _Piecewise(Substitute):
    def __init__(
        self, c: ArrayLike, x: ArrayLike, extrapolate: bool | str | None = None, axis: int = 0
    ) -> None:
        self.c, self.x, self.axis = lift(c), _fixed(x), axis
        self.extrapolate = True if extrapolate is None else extrapolate

    __call__, integrate = traced_anywhere(_piecewise), traced_anywhere(_integrate)

    def _powers(self) -> np.ndarray:
        return np.arange(len(self.c), 0.0, -1).reshape(-1, *[1] * (self.c.ndim - 1))

    @traced_anywhere
    def derivative(self, nu: int = 1) -> "_Piecewise":
        c = (self.c * (self._powers() - 1))[: max(len(self.c) - 1, 1)]
        return _Piecewise(c, self.x, self.extrapolate, self.axis).derivative(nu - 1) if nu else self

    @traced_anywhere
    def antiderivative(self) -> "_Piecewise":
        c, widths = self.c / self._powers(), np.diff(self.x).reshape(-1, *[1] * (self.c.ndim - 2))
        areas = (c * widths ** self._powers()).sum(0)
        extrapolate = self.extrapolate != "periodic" and self.extrapolate
        return _Piecewise([*c, areas.cumsum(0) - areas], self.x, extrapolate, self.axis)


class _BSpline(Substitute):
    def __init__(
        self,
        t: ArrayLike,
        c: ArrayLike,
        k: int,
        extrapolate: bool | str | None = True,
        axis: int = 0,
    ) -> None:
        self.t, self.c, self.k = _fixed(t), moveaxis(lift(c), axis, 0), k
        self.extrapolate, self.axis = extrapolate, axis % self.c.ndim

    __call__, integrate = traced_anywhere(b_spline), traced_anywhere(_integrate)

    def _like(self, change: Callable[[Any], Any]) -> "_BSpline":
        """What SciPy does to each of the basis functions."""
        units = change(_scipy().BSpline(self.t, np.eye(len(self.c)), self.k, self.extrapolate))
        c = moveaxis(tensordot(units.c, self.c, 1), 0, self.axis)
        return _BSpline(units.t, c, units.k, units.extrapolate, self.axis)

    @traced_anywhere
    def derivative(self, nu: int = 1) -> "_BSpline":
        return self._like(lambda units: units.derivative(nu))

    @traced_anywhere
    def antiderivative(self, nu: int = 1) -> "_BSpline":
        return self._like(lambda units: units.antiderivative(nu))


class _Univariate(Substitute):
    def __init__(
        self,
        x: ArrayLike,
        y: ArrayLike,
        *,
        k: int = 3,
        ext: int | str | None = 0,
        s: float | None = 0,
    ) -> None:
        self._eval_args, self.ext = _splrep(x, y, k=k, s=s), ext

    __call__, integral = traced_anywhere(_univariate), traced_anywhere(_integral)

    def derivative(self, n: int = 1) -> Callable[[Any], Any]:
        return partial(self.__call__, nu=n, ext=1 if self.ext in (3, "const") else self.ext)


class _Bivariate(Substitute):
    def __init__(self, tck: Any, degrees: Any) -> None:
        self.tck, self.degrees = tck, degrees

    __call__ = traced_anywhere(_bivariate)

    def ev(self, xi: Operand, yi: Operand, dx: int = 0, dy: int = 0) -> Any:
        return self(xi, yi, dx, dy, grid=False)


replaces("scipy.interpolate", "PPoly")(lambda c, x, extrapolate=None: _Piecewise(c, x, extrapolate))
replaces("scipy.interpolate", "BSpline")(_BSpline)
replaces("scipy.interpolate", "InterpolatedUnivariateSpline")(_Univariate)
replaces("scipy.interpolate", "UnivariateSpline")(partial(_Univariate, s=None))


def _fixed(x: ArrayLike) -> np.ndarray:
    if has_traced(x) and lift(x).level > CONSTANT:
        raise refuse(
            "a spline is traced in its values and its argument, but not in its knots",
            "Shift or scale the argument instead of the knots, or use np.interp",
        )
    return np.asarray(concrete(x), float)


def _fitpack_units(x: Any, k: int, s: Any) -> Any:
    """The splines through unit vectors, on the knots that FITPACK chooses."""
    if s != 0:
        raise refuse("a smoothing spline chooses its knots by its values", f"Pass s=0, {OPAQUE}")
    x = _fixed(x)
    knots = _scipy().splrep(x, np.zeros(len(x)), k=k, s=0)[0]
    return _scipy().make_interp_spline(x, np.eye(len(x)), k, knots)


@replaces("scipy.interpolate", "make_interp_spline")
def make_spline(
    x: ArrayLike, y: ArrayLike, k: int = 3, *, bc_type: Any = None, axis: int = 0
) -> _BSpline:
    """A spline is linear in its values, so SciPy finds its coefficients for each unit vector."""
    x, y = _fixed(x), lift(y)
    units = _scipy().make_interp_spline(x, _units(len(x), bc_type), k, bc_type=bc_type)
    c = moveaxis(tensordot(units.c, y, (-1, axis)), 0, axis)
    return _BSpline(units.t, c, k, units.extrapolate, axis)


def _units(count: int, bc_type: Any) -> np.ndarray:
    if bc_type is not None and not all(isinstance(side, str) for side in bc_type):
        raise refuse(
            "a spline through traced values takes only named boundary conditions",
            f"Use 'not-a-knot', 'natural', 'clamped' or 'periodic', {OPAQUE}",
        )
    units = np.eye(count)
    if bc_type == "periodic":
        units[-1] = units[0]
    return units


@replaces("scipy.interpolate", "splrep")
def _splrep(x: Any, y: Any, *, k: int = 3, s: Any = 0) -> tuple[np.ndarray, Any, int]:
    units = _fitpack_units(x, k, s)
    return units.t, np.pad(units.c @ lift(y), (0, k + 1)), k


@replaces("scipy.interpolate", "RectBivariateSpline")
def _rectangular(x: Any, y: Any, z: Any, *, kx: int = 3, ky: int = 3, s: Any = 0) -> _Bivariate:
    across, along = _fitpack_units(x, kx, s), _fitpack_units(y, ky, s)
    return _Bivariate((across.t, along.t, across.c @ lift(z) @ along.c.T), (kx, ky))


@replaces("scipy.interpolate", "CubicSpline")
def _cubic_spline(
    x: ArrayLike,
    y: ArrayLike,
    axis: int = 0,
    bc_type: Any = "not-a-knot",
    extrapolate: bool | str | None = None,
) -> _Piecewise:
    x, y = _fixed(x), moveaxis(lift(y), axis, 0)
    if isinstance(bc_type, str):
        columns = _units(len(x), bc_type)
    else:  # It is as linear in the derivatives that are given at its ends.
        ends = [0.0 if isinstance(side, str) else side[1] for side in bc_type]
        y = np.concatenate([y, lift([np.broadcast_to(lift(end), y.shape[1:]) for end in ends])])
        columns, extra = np.split(np.eye(len(y)), [len(x)])
        sides = zip(bc_type, extra, strict=True)
        bc_type = [side if isinstance(side, str) else (side[0], row) for side, row in sides]
    units = _scipy().CubicSpline(x, columns, 0, bc_type, extrapolate)
    return _Piecewise(tensordot(units.c, y, 1), x, units.extrapolate, axis % y.ndim)


def _hermite(
    slopes: Callable[[Any, Any], Any], x: Array, y: ArrayLike, axis: int, beyond: Any
) -> _Piecewise:
    """The cubic pieces whose slopes at the knots follow from the widths h and the chords m."""
    x, y = _fixed(x), moveaxis(lift(y), axis, 0)
    if len(x) != len(y) or not (np.diff(x) > 0).all():
        raise ValueError("x must be strictly increasing, and as long as y")
    h = np.diff(x).reshape(-1, *[1] * (y.ndim - 1))
    d = slopes(h, m := np.diff(y, axis=0) / h)
    bend = (d[:-1] + d[1:] - 2 * m) / h
    return _Piecewise([bend / h, (m - d[:-1]) / h - bend, d[:-1], y[:-1]], x, beyond, axis % y.ndim)


@replaces("scipy.interpolate", "CubicHermiteSpline")
def _cubic_hermite(x: Any, y: Any, dydx: Any, axis: int = 0, extrapolate: Any = None) -> _Piecewise:
    return _hermite(lambda h, m: moveaxis(lift(dydx), axis, 0), x, y, axis, extrapolate)


def _monotone_slopes(h: Array, m: Array) -> Any:
    """Fritsch & Butland (1984), with the ends of Moler's Numerical Computing with MATLAB, §3.6."""
    if len(m) == 1:
        return np.concatenate([m, m])
    before, after = 2 * h[1:] + h[:-1], h[1:] + 2 * h[:-1]
    inner = where(m[:-1] * m[1:] > 0, (before + after) / (before / m[:-1] + after / m[1:]), 0.0)

    def end(i: int, j: int) -> Any:
        d = ((2 * h[i] + h[j]) * m[i] - h[i] * m[j]) / (h[i] + h[j])
        overshoots = (m[i] * m[j] <= 0) & (abs(d) > 3 * abs(m[i]))
        return where(d * m[i] <= 0, 0.0, where(overshoots, 3 * m[i], d))[None]

    return np.concatenate([end(0, 1), inner, end(-1, -2)])


@replaces("scipy.interpolate", "PchipInterpolator")
def _pchip(x: Any, y: Any, axis: int = 0, extrapolate: Any = None) -> _Piecewise:
    return _hermite(_monotone_slopes, x, y, axis, extrapolate)


replaces("scipy.interpolate", "pchip_interpolate")(lambda xi, yi, x: _pchip(xi, yi)(x))


def _akima_slopes(h: Operand, m: Array) -> Any:
    """Akima (1970). Where both weights are negligible, SciPy takes the mean of the outer chords."""
    if len(m) == 1:
        return np.concatenate([m, m])
    for _ in range(2):
        m = np.concatenate([2 * m[:1] - m[1:2], m, 2 * m[-1:] - m[-2:-1]])
    bends = abs(np.diff(m, axis=0))
    weights = bends[2:] + bends[:-2]
    weighted = (bends[2:] * m[1:-2] + bends[:-2] * m[2:-1]) / weights
    return where(weights > 1e-9 * weights.max(), weighted, (m[3:] + m[:-3]) / 2)


@replaces("scipy.interpolate", "Akima1DInterpolator")
def _akima(x: Any, y: Any, axis: int = 0, *, extrapolate: Any = False) -> _Piecewise:
    return _hermite(_akima_slopes, x, y, axis, extrapolate or False)
