"""NumPy's everyday functions, each against NumPy itself."""

import bisect
import cmath
import functools
import math

import numpy as np
import pandas as pd
import pytest

DATA = np.array([0.5, np.nan, 1.5, -1.0, np.nan, 2.0])
GRID = np.array([0.0, 0.4, 1.0, 1.3, 2.2, 3.0])
TABLE = np.arange(24.0).reshape(4, 6) ** 1.5
SERIES = pd.Series(GRID)


def z(y):
    return y[:3] + 1j * y[3:]


def m(y):
    return y.reshape(2, 3)


def changed(change):
    def f(y):
        a = y * 1.0
        change(a, y)
        return a

    return f


IDIOMS = {
    "arithmetic": lambda y: (y * 2 - 1 / y + y**3, abs(y) ** 1.5, 2**y, y % 0.7, y // 0.7, -y),
    "constant entries": lambda y: np.exp(np.array([y[0], 2.0]))[1] * 3 * y,
    "ufuncs of lists": lambda y: (np.exp([y[0], 1.0]), np.maximum([y[0], y[1]], 0)),
    "signs": lambda y: (np.sign(y), np.copysign(y, y[::-1]), np.heaviside(y, 0.5), np.signbit(y)),
    "rounding": lambda y: (
        np.round(y, 1),
        np.round(90 * y, -1),
        np.ceil(y),
        np.modf(y),
        np.trunc(y),
    ),
    "logaddexp": lambda y: (np.logaddexp(y, 0.2), np.logaddexp2(y, y[0]), np.logaddexp.reduce(y)),
    "where and out": lambda y: np.divide(1, y, out=np.zeros(6), where=y > 0),
    "positional out": lambda y: np.multiply(y, y, np.empty(6)),
    "out of a function": lambda y: (
        np.clip(y, 0, 1, out=np.empty(6)),
        np.dot(TABLE, y, out=np.empty(4)),
    ),
    "sinc": lambda y: (np.sinc(y), np.sinc(y / 300), np.sinc(y - y)),
    "isclose": lambda y: (np.isclose(y, 0.3, atol=0.2), np.allclose(y, y), np.array_equal(y, -y)),
    "select": lambda y: np.select([y < 0, y < 1], [y**2, np.sin(y)], default=y),
    "piecewise": lambda y: np.piecewise(y, [y < 0, y > 1], [lambda x: -x, np.sqrt, 0.5]),
    "vectorize": lambda y: np.vectorize(lambda a, b: math.exp(a) if a < b else a * b)(
        y, y[0] + 0.1
    ),
    "apply_along_axis": lambda y: np.apply_along_axis(lambda r: r[:2] * max(r), 1, m(y)),
    "fromiter": lambda y: np.fromiter((v * v for v in y), float),
    "sums": lambda y: (
        m(y).sum(0),
        y.sum(where=y > 0),
        y.prod(),
        np.max(y, initial=2.5),
        np.ptp(y),
    ),
    "ordered reductions": lambda y: (np.subtract.reduce(y), np.divide.accumulate(y)),
    "running": lambda y: (np.cumsum(y), m(y).cumprod(1), np.maximum.accumulate(np.tile(y, 3))),
    "statistics": lambda y: (y.var(ddof=1), m(y).std(axis=1), np.average(m(y), 1, y[:3] ** 2)),
    "missing data": lambda y: (
        np.nansum((y - DATA) ** 2),
        np.nanmean(y * DATA),
        np.nanstd(y * DATA),
    ),
    "nan_to_num": lambda y: (np.nan_to_num(y * DATA, nan=2.0), np.nanmax(y * DATA)),
    "sort": lambda y: (np.sort(y), np.argsort(m(y), axis=0), y[np.argsort(-y)], sorted(y)),
    "long sort": lambda y: np.sort(np.outer(y, np.arange(1, 15) ** 0.1), None)[::9],
    "argmax": lambda y: (y.argmax(), np.argmin(m(y), axis=1), GRID[np.argmax(y)] * y[y.argmin()]),
    "median": lambda y: (np.median(y), np.median(m(y), axis=1), np.percentile(y, [10, 75])),
    "searchsorted": lambda y: (np.searchsorted(GRID, y), GRID.searchsorted(y[0], side="right")),
    "digitize": lambda y: (
        np.digitize(y, GRID),
        np.digitize(y, GRID[::-1]),
        bisect.bisect([0, 1], y[0]),
    ),
    "diff": lambda y: (np.diff(y, 2), np.diff(m(y), axis=0), np.diff(y, prepend=0, append=y[:1])),
    "gradient": lambda y: (
        np.gradient(y, 0.1),
        np.gradient(y, GRID, edge_order=2),
        np.gradient(m(y)),
    ),
    "unwrap": lambda y: np.unwrap(3 * y),
    "trapezoid": lambda y: (
        np.trapezoid(y, GRID),
        np.trapezoid(m(y), dx=y[0]),
        np.trapezoid(GRID, y),
    ),
    "linspace": lambda y: (np.linspace(y[0], y[1], 5), np.logspace(0, y[0], 3, endpoint=False)),
    "polynomials": lambda y: (
        np.polyval(y, GRID),
        np.polyval([1, 2, 3], y),
        np.poly1d([2, 0, 1])(y),
    ),
    "traced polynomials": lambda y: (np.poly1d(y).deriv()(0.3), np.polynomial.Polynomial(y)(GRID)),
    "series": lambda y: (
        np.polynomial.Chebyshev([1, 2, 3], [0, 4])(y),
        np.polynomial.polynomial.polyval(y, y[:3]),
    ),
    "polyfit": lambda y: np.polyfit(GRID, y, 2),
    "outer": lambda y: (np.outer(y, y[:2]), np.subtract.outer(y, y[:2]), np.inner(m(y), m(y))),
    "cross": lambda y: (np.cross(y[:3], y[3:]), np.cross(m(y), [0, 0, 1])),
    "kron and trace": lambda y: (np.kron(m(y), np.eye(2)), np.trace(m(y).T @ m(y)), np.vdot(y, y)),
    "tensordot": lambda y: (
        np.tensordot(m(y), m(y)),
        np.tensordot(TABLE, y, ([1], [0])),
        TABLE.dot(y),
    ),
    "einsum": lambda y: (
        np.einsum("ij,kj,k->i", m(y), m(y), y[:2]),
        np.einsum("ii", np.outer(y, y)),
        np.einsum("...j,...j->...", m(y), y[:3]),
        np.einsum("ji", m(y)),
        np.einsum("i,j", y[:2], y),
    ),
    "convolve": lambda y: [np.convolve(y[:4], y, mode) for mode in ("full", "same", "valid")],
    "correlate": lambda y: (np.correlate(y, y[:4], "same"), np.correlate(y[:4], y, "same")),
    "pad": lambda y: (
        np.pad(y, 1),
        np.pad(m(y), (1, 2), "wrap"),
        np.pad(y, 1, constant_values=(y[2], 3)),
    ),
    "insert": lambda y: (
        np.insert(y, [1, 3], 7.0),
        np.insert(GRID, 0, y[0]),
        np.append(y, 1),
        np.delete(y, 2),
    ),
    "block": lambda y: np.block([[m(y), np.eye(2)], [y[:5]]]),
    "r_ and c_": lambda y: (np.r_[0.0, y[:2], 1:3, y[5]], np.c_[y, GRID]),
    "meshgrid": lambda y: np.meshgrid(y[:2], GRID),
    "like": lambda y: (
        np.full_like(y, y[0]),
        np.ones_like(y[0]),
        np.full((2, 2), y[1]),
        np.zeros_like(y, int),
    ),
    "fill_diagonal": changed(lambda a, y: np.fill_diagonal(a.reshape(2, 3), y[4:] ** 2)),
    "copyto": changed(lambda a, y: np.copyto(a, y**2, where=y > 0.5)),
    "put": changed(lambda a, y: (np.put(a, [0, 3], y[1] ** 2), np.putmask(a, y < 0, 2 * y))),
    "sort in place": changed(lambda a, y: a.sort()),
    "add.at": changed(lambda a, y: np.add.at(a, [0, 0, 3, 0], y[:4] ** 2)),
    "at a traced index": changed(lambda a, y: np.multiply.at(a, abs(y).astype(int), y)),
    "bincount": lambda y: (np.bincount([0, 2, 2, 0, 1, 2], y, 5), np.add.reduceat(y, [0, 2, 5])),
    "take": lambda y: (np.take(y, [0, -1]), np.take(TABLE, (3 * y).astype(int), 1, mode="wrap")),
    "integers": lambda y: ((3 * y).astype(int) // 2, (y > 0) + 1, (3 * y).astype(int) ** 2 / 4),
    "index in a tuple": lambda y: (
        TABLE[int(abs(y[0])), 2] * y[1],
        TABLE[1:, int(y[3])],
        m(y)[int(y[0] > 0), -1],
    ),
    "index arrays": lambda y: TABLE[abs(y).astype(int), np.arange(6)] * y,
    "index into a list": lambda y: [1.5, y[1], 4.0][int(y[0])] * [[1, 2], [3, 4]][int(y[0])][1],
    "index into a dict": lambda y: {0: y[1], 1: 2.0}[int(y[0])] + {1: y[2]}.get(int(y[0]), 5.0),
    "list of functions": lambda y: [math.sin, math.cos, math.exp][int(y[3])](y[0]),
    "masked sums": lambda y: (
        y[y > 0].sum(),
        np.mean(y[y > 0] ** 2),
        y[y < 0].max(),
        len(y[y > 0]),
    ),
    "last sample before": lambda y: GRID[np.where(y[0] + 1 >= GRID)[0][-1]] * y[y > 0][1],
    "masked constants": lambda y: (np.sum(GRID[y > 0] * y[y > 0]), TABLE[:, y > 0].sum(axis=1)),
    "pandas": lambda y: (
        SERIES * y,
        (y - SERIES).values,
        np.exp(y[0] * SERIES),
        SERIES.iloc[int(y[3])] * y[0],
    ),
    "math": lambda y: (
        math.hypot(*y),
        math.dist(y[:3], y[3:]),
        math.prod(y),
        math.fsum(y),
        math.atan2(*y[:2]),
    ),
    "math special": lambda y: (
        math.erf(y[0]),
        math.gamma(y[1]),
        math.lgamma(y[2]),
        math.log(y[0] ** 2, 3),
    ),
    "built-ins": lambda y: (
        max(y),
        min(0, *y),
        sum(y),
        sum(v * v for v in y),
        abs(y[1]),
        float(y[0]),
        round(y[0]),
    ),
    "quantifiers": lambda y: (any(v > 2.5 for v in y), all(v > -1 for v in y), max(y, key=abs)),
    "reduce and map": lambda y: functools.reduce(lambda a, b: math.sin(a) * b, map(math.cos, y)),
    "types": lambda y: (
        isinstance(y[0], float),
        hasattr(y[0], "__len__"),
        np.isscalar(y[0]),
        np.iterable(y),
    ),
    "object arrays": lambda y: (
        np.polyadd(y[:2], y[3:]),
        np.tril(np.vander(y[:3])),
        np.cumulative_sum(y),
    ),
    "complex arithmetic": lambda y: (
        z(y) * z(y)[::-1] - 1j,
        2 / z(y),
        z(y) ** 3,
        z(y) ** 0.3,
        2j**y,
        z(y) / y[0],
    ),
    "complex parts": lambda y: (
        abs(z(y)),
        np.angle(z(y)),
        z(y).conj(),
        np.real(z(y)),
        z(y).imag,
        z(y).std(),
    ),
    "complex functions": lambda y: [
        f(z(y)) for f in (np.exp, np.log, np.sqrt, np.sin, np.cos, np.tan, np.tanh)
    ],
    "inverse complex functions": lambda y: [f(z(y)) for f in (np.arctan, np.arcsinh, np.arctanh)],
    "cmath": lambda y: (
        cmath.exp(1j * y[0]),
        cmath.polar(complex(y[0], y[1])),
        cmath.sqrt(y[1]),
        cmath.rect(*y[:2]),
    ),
    "complex views": lambda y: (y.view(complex) ** 2).view(float),
    "complex joins": lambda y: (
        np.concatenate([z(y), y]),
        np.array([y[0], 1j]),
        np.diag(z(y)) @ z(y),
        TABLE[:, :3] @ z(y),
    ),
    "write through a view": changed(
        lambda a, y: np.multiply(a.view(complex), 1j, out=a.view(complex))
    ),
}


@pytest.mark.parametrize("name", IDIOMS)
def test_idiom(check, name):
    check(IDIOMS[name])


def masked_assignment(y):
    dy, positive = np.zeros(6), y > 0
    dy[positive] = np.sqrt(y[positive]) * GRID[positive]
    dy[y < 0] -= np.log(-y[y < 0])
    dy[np.where(y > 2)] = 7.0
    dy[np.where(y < -1)[0]] *= 2
    return dy


def masked_rows(y):
    a = np.outer(y, [1.0, 2.0])
    a[y < 0] = a[y < 0] ** 2
    a[y > 1, 1] = 0
    a[a > 2] = np.sin(a[a > 2])
    return a


def assignment_at_traced_index(y):
    a, items, i = np.ones((3, 2)), [1.0, 2.0, 3.0], int(abs(y[3]))
    a[i] += y[:2]
    a[int(y[0]), 1] = y[2] ** 2
    items[i] = y[0]
    return a, items


def complex_buffer(y):
    out = np.zeros(3, complex)
    out[0] = y[0] * 1j
    out[1:] = y[1:3]
    out.imag[2] = y[5] ** 2
    out.real *= 2
    wave = np.exp(1j * y).real
    wave[0] = 0
    return out, out.view(float), wave


def flags_and_counts(y):
    flags, counts = np.zeros(6, bool), np.zeros(6, int)
    for i in range(6):
        flags[i], counts[i] = y[i] > 0, int(abs(y[i]))
    counts[0] = 2.9
    return np.where(~flags, y, 0), GRID[counts] * y


@pytest.mark.parametrize(
    "f",
    [masked_assignment, masked_rows, assignment_at_traced_index, complex_buffer, flags_and_counts],
)
def test_assignment(check, f):
    check(f)


def test_length_that_depends_on_values(check):
    check(lambda y: np.arange(0, 3 + y[0], 0.5 + y[1] ** 2).sum() + y[y > 0][-1], model=False)
