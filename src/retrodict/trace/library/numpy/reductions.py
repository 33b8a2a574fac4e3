"""Sums, extremes, statistics and running totals."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import ArrayLike, DTypeLike

from ....graph.graph import SYMBOLIC
from ....graph.structure import sum_last, sum_runs
from ...array import Array, Axes, Traced, concrete, lift
from ...registry import replaces, replaces_method
from ...shadows import shadow
from ..elementwise import as_complex, astype, moveaxis, truth
from ..elementwise import where as choose

_ASSOCIATIVE = {np.add, np.multiply, np.maximum, np.minimum, np.fmax, np.fmin, np.logaddexp}
_ASSOCIATIVE |= {np.logical_and, np.logical_or, np.logical_xor, np.hypot}
_NEUTRAL: dict[Any, float] = {
    np.maximum: -np.inf,
    np.minimum: np.inf,
    np.fmax: np.nan,
    np.fmin: np.nan,
}


def along(rule: Callable[[Any], Any], a: ArrayLike, axis: Axes, keepdims: bool = False) -> Any:
    """Apply a rule that reduces the last axis, over any axes."""
    a = lift(a)
    if axis is None and not keepdims:
        return lift(rule(a.like(a.array.reshape(-1))))
    axes = normalize_axis_tuple(range(a.ndim) if axis is None else axis, a.ndim)
    kept = [i for i in range(a.ndim) if i not in axes]
    shape = [a.shape[i] for i in kept]
    count = math.prod(a.shape[i] for i in axes)
    result = lift(rule(a.like(a.array.transpose(*kept, *axes).reshape(*shape, count))))
    return np.expand_dims(result, axes) if keepdims else result


def _sum_last(a: Traced) -> Any:
    if a.kind == "c":
        return as_complex(_sum_last(a.real), _sum_last(a.imag))
    return Traced(a.tape, sum_last(a.tape.graph, a.slots), "f" if a.kind == "f" else "i")


def _reduce_last(ufunc: np.ufunc, a: Array) -> Any:
    if a.shape[-1] == 0:
        return ufunc.reduce(np.empty(a.shape, a.dtype), axis=-1)
    if ufunc not in _ASSOCIATIVE:
        return _scan(ufunc, a)[..., -1]
    while (count := a.shape[-1]) > 1:
        paired = ufunc(a[..., 0 : count - 1 : 2], a[..., 1::2])
        a = np.concatenate([paired, a[..., -1:]], axis=-1) if count % 2 else paired
    return +a[..., 0]


@replaces_method("numpy.ufunc", "reduce")
def reduce(
    ufunc: np.ufunc,
    a: Any,
    axis: Any = 0,
    dtype: Any = None,
    *,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    a = lift(a) if dtype is None else astype(a, dtype)
    if where is not True:
        a = choose(where, a, _NEUTRAL.get(ufunc, ufunc.identity))

    def rule(rows: Any) -> Any:
        if initial is not None:
            rows = np.concatenate([np.broadcast_to(lift(initial), (*rows.shape[:-1], 1)), rows], -1)
        return _sum_last(rows) if ufunc is np.add else _reduce_last(ufunc, rows)

    result = along(rule, a, axis, keepdims)
    return result if out is None else shadow(out[0]).store(result)


def _reducing(ufunc: np.ufunc, first: Callable[[Any], Any] = lift) -> Callable[..., Any]:
    def function(a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Any:
        return reduce(ufunc, first(a), axis, dtype, **options)

    return function


def _without_nan(neutral: int, a: ArrayLike) -> Any:
    a = lift(a)
    return choose(a == a, a, neutral)


total = replaces("numpy", "sum")(_reducing(np.add))
replaces("numpy", "prod")(_reducing(np.multiply))
replaces("numpy", "max", "amax")(_reducing(np.maximum))
replaces("numpy", "min", "amin")(_reducing(np.minimum))
replaces("numpy", "all")(_reducing(np.logical_and, truth))
replaces("numpy", "any")(_reducing(np.logical_or, truth))
replaces("numpy", "count_nonzero")(_reducing(np.add, truth))
replaces("numpy", "nansum")(_reducing(np.add, partial(_without_nan, 0)))
replaces("numpy", "nanprod")(_reducing(np.multiply, partial(_without_nan, 1)))
replaces("numpy", "nanmax")(_reducing(np.fmax))
replaces("numpy", "nanmin")(_reducing(np.fmin))
replaces("numpy", "ptp")(lambda a, axis=None, **k: np.max(a, axis, **k) - np.min(a, axis, **k))


def _count(a: Array, axis: Axes, keepdims: bool, where: ArrayLike) -> Any:
    if where is True:
        axes = normalize_axis_tuple(range(a.ndim) if axis is None else axis, a.ndim)
        return math.prod(a.shape[i] for i in axes)
    return total(np.broadcast_to(lift(where), a.shape), axis, keepdims=keepdims)


@replaces("numpy", "mean")
def _mean(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    where: ArrayLike = True,
) -> Any:
    a = lift(a)
    return total(a, axis, keepdims=keepdims, where=where) / _count(a, axis, keepdims, where)


@replaces("numpy", "var")
def _var(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: int = 0,
    keepdims: bool = False,
    where: ArrayLike = True,
) -> Any:
    a = lift(a)
    deviation = a - _mean(a, axis, keepdims=True, where=where)
    squares = total((deviation * np.conj(deviation)).real, axis, keepdims=keepdims, where=where)
    return squares / (_count(a, axis, keepdims, where) - ddof)


@replaces("numpy", "std")
def _std(*args: Any, **options: Any) -> Any:
    return np.sqrt(_var(*args, **options))


for _name, _rule in {"nanmean": _mean, "nanvar": _var, "nanstd": _std}.items():
    replaces("numpy", _name)(
        lambda a, *args, _rule=_rule, **k: _rule(a := lift(a), *args, where=a == a, **k)
    )


@replaces("numpy", "average")
def _average(
    a: ArrayLike, axis: Axes = None, weights: ArrayLike | None = None, *, keepdims: bool = False
) -> Any:
    if weights is None:
        return _mean(a, axis, keepdims=keepdims)
    a, weights = lift(a), lift(weights)
    if weights.shape != a.shape:
        weights = moveaxis(np.broadcast_to(weights, moveaxis(a, axis, -1).shape), -1, axis)
    return total(a * weights, axis, keepdims=keepdims) / total(weights, axis, keepdims=keepdims)


def _scan(ufunc: np.ufunc, a: Array) -> Any:
    """Running results along the last axis: in log n blocks by Brent and Kung's scheme, if long."""
    result, count = +a, a.shape[-1]
    if count <= 4 or ufunc not in _ASSOCIATIVE:
        for i in range(1, count):
            result[..., i] = ufunc(result[..., i - 1], a[..., i])
    else:
        result[..., 1::2] = _scan(ufunc, ufunc(a[..., 0 : count - 1 : 2], a[..., 1::2]))
        result[..., 2::2] = ufunc(result[..., 1 : count - 1 : 2], a[..., 2::2])
    return result


@replaces_method("numpy.ufunc", "accumulate")
def accumulate(
    ufunc: np.ufunc, a: ArrayLike, axis: Axes = 0, dtype: DTypeLike | None = None
) -> Any:
    a = lift(a) if dtype is None else astype(a, dtype)
    a = astype(a, int) if a.kind == "b" and ufunc in (np.add, np.multiply) else a
    a, axis = (a.ravel(), 0) if axis is None else (a, axis)
    return _scan(ufunc, a.swapaxes(axis, -1)).swapaxes(axis, -1)


replaces("numpy", "cumsum")(lambda a, axis=None, dtype=None: accumulate(np.add, a, axis, dtype))
replaces("numpy", "cumprod")(
    lambda a, axis=None, dtype=None: accumulate(np.multiply, a, axis, dtype)
)
replaces("numpy", "nancumsum")(lambda a, axis=None: accumulate(np.add, _without_nan(0, a), axis))


@replaces_method("numpy.ufunc", "outer")
def _outer(ufunc: np.ufunc, a: ArrayLike, b: ArrayLike) -> Any:
    a, b = lift(a), lift(b)
    return ufunc(a.reshape(a.shape + (1,) * b.ndim), b)


def sum_by(groups: np.ndarray, values: Any, count: int) -> Any:
    """For each of `count` groups, the sum of the values in it, along their last axis."""
    if values.kind == "c":
        return as_complex(*[sum_by(groups, part, count) for part in (values.real, values.imag)])
    sums = np.zeros((math.prod(values.shape[:-1]), count), np.intp)
    if len(groups):
        present, counts = np.unique(groups, return_counts=True)
        rows = values.array.reshape(len(sums), -1)[:, groups.argsort(kind="stable")]
        sums[:, present] = sum_runs(values.tape.graph, rows, counts)
    return Traced(
        values.tape, sums.reshape(*values.shape[:-1], count), values.kind.replace("b", "i")
    )


@replaces_method("numpy.ufunc", "at")
def _at(ufunc: np.ufunc, a: Any, indices: Any, *operands: Any) -> None:
    a = shadow(a)
    everywhere = np.arange(a.size).reshape(a.shape)
    targets = lift(everywhere)[indices]
    values = [np.broadcast_to(lift(x), targets.shape).ravel() for x in operands]
    if ufunc in (np.add, np.subtract) and targets.level < SYMBOLIC:
        sums = sum_by(np.ravel(targets.concrete()), values[0], a.size)
        a[...] = ufunc(a, sums.reshape(a.shape))
        return
    for target, *others in zip(targets.flat, *values, strict=True):
        a[...] = choose(target == everywhere, ufunc(a, *others), a)


@replaces_method("numpy.ufunc", "reduceat")
def _reduceat(ufunc: np.ufunc, a: ArrayLike, indices: ArrayLike, axis: int = 0) -> Any:
    a, starts = moveaxis(lift(a), axis, 0), list(concrete(indices))
    runs = zip(starts, [*starts[1:], len(a)], strict=True)
    return np.stack([reduce(ufunc, a[i : max(j, i + 1)]) for i, j in runs], axis)


@replaces("numpy", "bincount")
def _bincount(x: ArrayLike, weights: ArrayLike | None = None, minlength: int = 0) -> Any:
    groups = np.asarray(concrete(x))
    counts = np.bincount(groups, minlength=minlength)
    return counts if weights is None else sum_by(groups, astype(weights, float), len(counts))
