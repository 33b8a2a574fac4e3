"""Functions that only make arrays or move their entries: NumPy's own, applied to the slots."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..array import Traced, common_kind, concrete, lift
from ..registry import replaces, replaces_method
from .elementwise import astype

TRACED = "retrodict.trace.array.Traced"


def _wrapped(result: Any, *sources: Traced) -> Any:
    if isinstance(result, tuple | list):
        return type(result)(_wrapped(item, *sources) for item in result)
    kind = common_kind(*sources)
    slots = np.asarray(result, complex if kind == "c" else np.intp)
    return Traced(sources[0].tape, slots, kind)


def on_slots(function: Callable[..., Any], a: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A function that moves the entries of its first argument; any others are plain."""
    a = lift(a)
    return _wrapped(function(a.array, *concrete(args), **concrete(kwargs)), a)


def _joining(function: Callable[..., Any], arrays: Any, /, *args: Any, **kwargs: Any) -> Any:
    parts = [lift(array) for array in arrays]
    kwargs.pop("dtype", None)
    return _wrapped(function([part.array for part in parts], *args, **kwargs), *parts)


def _each(function: Callable[..., Any], *arrays: Any, **kwargs: Any) -> Any:
    parts = [lift(array) for array in arrays]
    return _wrapped(function(*[part.array for part in parts], **kwargs), *parts)


def _asking(function: Callable[..., Any], a: Any, /, *args: Any) -> Any:
    a = lift(a)
    return function(
        np.empty(a.shape, a.dtype)[()]
        if a.ndim == 0
        else np.broadcast_to(np.empty((), a.dtype), a.shape),
        *args,
    )


for _rule, _names in {
    on_slots: "array_split broadcast_to copy delete diag diagflat diagonal dsplit expand_dims flip "
    "fliplr flipud hsplit matrix_transpose moveaxis ravel repeat reshape resize roll rollaxis "
    "rot90 split squeeze swapaxes take_along_axis tile transpose tril triu vsplit",
    _joining: "column_stack concatenate dstack hstack stack vstack",
    _each: "atleast_1d atleast_2d atleast_3d broadcast_arrays meshgrid",
    _asking: "iscomplexobj isrealobj isscalar ndim shape size",
}.items():
    for _name in _names.split():
        replaces("numpy", _name)(partial(_rule, getattr(np, _name)))
for _name in ("copy", "flatten", "ravel", "reshape", "transpose", "view"):
    replaces_method(TRACED, _name)(partial(on_slots, getattr(np.ndarray, _name)))


@replaces("numpy", "asarray", "asanyarray", "ascontiguousarray", "asarray_chkfinite")
def _asarray(
    a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None, ndmin: int = 0
) -> Any:
    a = lift(a) if dtype is None else astype(a, dtype, copy=False)
    return a.like(np.array(a.slots, copy=copy or None, ndmin=ndmin))


replaces("numpy", "array")(partial(_asarray, copy=True))
replaces("numpy", "float64")(partial(astype, dtype=float))
replaces("numpy", "real")(lambda a: lift(a).real)
replaces("numpy", "imag")(lambda a: lift(a).imag)


@replaces("numpy", "full")
def _full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = None) -> Any:
    value = _asarray(fill_value, dtype)
    return value.like(np.full(concrete(shape), value.slots))


@replaces("numpy", "full_like")
def _full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    a = lift(a)
    if dtype is None and a.kind in "fc":
        dtype = a.dtype
    return _full(a.shape if shape is None else shape, fill_value, dtype)


@replaces("numpy", "zeros_like", "empty_like")
def _zeros_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return _full_like(a, 0, dtype, shape=shape)


@replaces("numpy", "ones_like")
def _ones_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return _full_like(a, 1, dtype, shape=shape)


@replaces("numpy", "append")
def _append(arr: Any, values: Any, axis: int | None = None) -> Any:
    return _each(partial(np.append, axis=axis), arr, values)


@replaces_method(TRACED, "fill")
def _fill(a: Traced, value: Any) -> None:
    a[...] = value


@replaces_method(TRACED, "item")
def _item(a: Traced, *index: Any) -> Traced:
    return a.like(np.asarray(a.array.item(*index)))


@replaces_method(TRACED, "tolist")
def _tolist(a: Traced) -> Any:
    return a.objects().tolist()
