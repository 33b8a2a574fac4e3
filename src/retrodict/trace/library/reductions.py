"""Sums, extremes and the like."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ...graph.structure import sum_last
from ..array import Traced, lift
from ..registry import replaces, replaces_method
from .elementwise import as_complex, truth


def _along(rule: Callable[[Any], Any], a: Any, axis: Any, keepdims: bool) -> Any:
    """Apply a rule that reduces the last axis, over any axes."""
    a = lift(a)
    axes = normalize_axis_tuple(range(a.ndim) if axis is None else axis, a.ndim)
    kept = [i for i in range(a.ndim) if i not in axes]
    shape = [a.shape[i] for i in kept]
    count = int(np.prod([a.shape[i] for i in axes])) if kept else a.size
    result = lift(rule(a.like(a.array.transpose(*kept, *axes).reshape(*shape, count))))
    return np.expand_dims(result, axes) if keepdims else result


def _sum_last(a: Traced) -> Any:
    if a.kind == "c":
        return as_complex(_sum_last(a.real), _sum_last(a.imag))
    return Traced(a.tape, sum_last(a.tape.graph, a.slots), "f" if a.kind == "f" else "i")


@replaces("numpy", "sum")
def total(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return _along(_sum_last, a, axis, keepdims)


def _pairwise(ufunc: np.ufunc, a: Any) -> Any:
    if a.shape[-1] == 0:
        return ufunc.reduce(np.empty(a.shape, a.dtype), axis=-1)
    while (count := a.shape[-1]) > 1:
        paired = ufunc(a[..., 0 : count - 1 : 2], a[..., 1::2])
        a = np.concatenate([paired, a[..., count - count % 2 :]], axis=-1)
    return a[..., 0]


@replaces_method("numpy.ufunc", "reduce")
def reduce(ufunc: np.ufunc, a: Any, axis: Any = 0, *, keepdims: bool = False) -> Any:
    return _along(_sum_last if ufunc is np.add else partial(_pairwise, ufunc), a, axis, keepdims)


for _names, _ufunc in {"prod": np.multiply, "max amax": np.maximum, "min amin": np.minimum}.items():
    replaces("numpy", *_names.split())(
        lambda a, axis=None, *, _ufunc=_ufunc, **options: reduce(_ufunc, a, axis, **options)
    )


@replaces("numpy", "all")
def _all(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduce(np.logical_and, truth(a), axis, keepdims=keepdims)


@replaces("numpy", "any")
def _any(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduce(np.logical_or, truth(a), axis, keepdims=keepdims)


@replaces("numpy", "mean")
def _mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return _along(lambda rows: _sum_last(rows) / rows.shape[-1], a, axis, keepdims)
