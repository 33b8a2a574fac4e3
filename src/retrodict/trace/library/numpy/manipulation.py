"""Functions that only make arrays or move their entries: NumPy's own, applied to the slots."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ...array import (
    Array,
    Operand,
    Traced,
    as_pythons,
    common_kind,
    concrete,
    converted,
    has_traced,
    lift,
)
from ...registry import TRACED, replaces, replaces_method
from ...shadows import shadow
from ...slots import PAIR
from ...symbolic.branches import require
from ...tape import refuse
from ..elementwise import astype, where


def _wrapped(result: Any, source: Traced, kind: str) -> Any:
    if isinstance(result, tuple | list):
        return type(result)(_wrapped(item, source, kind) for item in result)
    return Traced(source.tape, np.asarray(result, PAIR if kind == "c" else np.intp), kind)


def on_slots(function: Callable[..., Any], a: ArrayLike, /, *args: Any, **kwargs: Any) -> Any:
    """A function that moves the entries of its first argument; any others are plain."""
    a = lift(a)
    return _wrapped(function(a.array, *concrete(args), **concrete(kwargs)), a, a.kind)


def mixing(move: Callable[..., Any], *arrays: Any) -> Any:
    """A function that moves the entries of several arrays into its result."""
    parts = [lift(array) for array in arrays]
    kind = common_kind(*parts)
    return _wrapped(move(*[np.asarray(part.slots_as(kind)) for part in parts]), parts[0], kind)


def _joining(function: Any, arrays: Any, /, *args: Any, dtype: Any = None, **kwargs: Any) -> Any:
    joined = mixing(lambda *slots: function(slots, *args, **kwargs), *arrays)
    return joined if dtype is None else astype(joined, dtype)


def _each(function: Callable[..., Any], *arrays: Operand, **kwargs: Any) -> Any:
    parts = [lift(array) for array in arrays]
    moved = function(*[part.array for part in parts], **kwargs)
    if isinstance(moved, np.ndarray):
        return parts[0].like(moved)
    return tuple(part.like(slots) for part, slots in zip(parts, moved, strict=True))


def _dummy(a: Traced) -> Any:
    """A plain value of the same shape and type."""
    zero = a.dtype.type(0)
    return np.broadcast_to(zero, a.shape) if a.ndim else zero


def _asking(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return function(*[_dummy(lift(x)) if has_traced(x) else x for x in args], **kwargs)


_RULES: dict[Callable[..., Any], str] = {
    on_slots: "array_split broadcast_to copy delete diag diagflat diagonal dsplit expand_dims flip "
    "fliplr flipud hsplit matrix_transpose moveaxis ravel repeat reshape resize roll rollaxis "
    "rot90 split squeeze swapaxes tile transpose tril triu unstack vsplit",
    _joining: "column_stack concatenate dstack hstack stack vstack",
    _each: "atleast_1d atleast_2d atleast_3d broadcast_arrays meshgrid",
    _asking: "iscomplexobj isrealobj isscalar iterable ndim result_type shape size",
}
for _rule, _names in _RULES.items():
    for _name in _names.split():
        replaces("numpy", _name)(partial(_rule, getattr(np, _name, None)))
for _name in ("copy", "flatten", "ravel", "reshape", "transpose"):
    replaces_method(TRACED, _name)(partial(on_slots, getattr(np.ndarray, _name)))
replaces("numpy.lib.stride_tricks", "sliding_window_view")(
    partial(on_slots, np.lib.stride_tricks.sliding_window_view)
)
replaces("numpy.fft", "fftshift")(lambda x, axes=None: on_slots(np.fft.fftshift, x, axes))
replaces("numpy.fft", "ifftshift")(lambda x, axes=None: on_slots(np.fft.ifftshift, x, axes))
replaces("scipy.fft", "fftshift")(lambda x, axes=None: on_slots(np.fft.fftshift, x, axes))
replaces("scipy.fft", "ifftshift")(lambda x, axes=None: on_slots(np.fft.ifftshift, x, axes))


@replaces_method(TRACED, "view")
def _view(a: Traced, dtype: DTypeLike | None = None) -> Any:
    if dtype is None or dtype is np.ndarray or np.dtype(dtype) == a.dtype:
        return a.like(a.array.view())
    if a.kind not in "fc" or np.dtype(dtype) not in (np.float64, np.complex128):
        raise refuse("only views between float64 and complex128 are traced", "Use .astype")
    kind = np.dtype(dtype).kind
    return Traced(a.tape, a.array.view(PAIR if kind == "c" else np.intp), kind)


@replaces("numpy", "asarray", "asanyarray")
def _asarray(
    a: ArrayLike,
    dtype: DTypeLike | None = None,
    order: Any = None,
    *,
    copy: bool | None = None,
    ndmin: int = 0,
) -> Any:
    a = lift(a) if dtype is None else astype(a, dtype, copy=False)
    array = a.like(slots := np.array(a.slots, order=order or "K", copy=copy or None, ndmin=ndmin))
    array.slots = slots  # With no dimensions it is still an array, which can be changed in place.
    return array


@replaces("numpy", "asarray_chkfinite")
def _finite_array(a: ArrayLike, dtype: DTypeLike | None = None, order: Any = None) -> Any:
    require(np.isfinite(a := _asarray(a, dtype, order)), ValueError("array must be finite"))
    return a


replaces("numpy", "ascontiguousarray")(partial(_asarray, order="C", ndmin=1))
replaces("numpy", "asfortranarray")(partial(_asarray, order="F", ndmin=1))
replaces_method(TRACED, "conj", "conjugate")(lambda a: np.conj(a) if a.kind == "c" else a)
replaces("numpy", "array")(partial(_asarray, copy=True))
for _name in ("float64", "float32", "complex128", "int64", "int32", "bool"):
    replaces("numpy", _name)(partial(astype, dtype=_name))
replaces("numpy", "real")(lambda val: lift(val).real)
replaces("numpy", "imag")(lambda val: lift(val).imag)


@replaces("numpy", "full")
def _full(
    shape: Any, fill_value: ArrayLike, dtype: DTypeLike | None = None, order: Any = None
) -> Any:
    if not has_traced(fill_value):
        return np.full(concrete(shape), fill_value, dtype)
    value = _asarray(fill_value, dtype)
    return value.like(np.full(concrete(shape), value.slots))


@replaces("numpy", "full_like")
def _full_like(
    a: ArrayLike, fill_value: ArrayLike, dtype: DTypeLike | None = None, *, shape: Any = None
) -> Any:
    a = lift(a)
    shape = concrete(a.shape if shape is None else shape)
    new = lift(np.zeros((), a.dtype if dtype is None else dtype))
    new = new.like(np.full((1, *np.atleast_1d(shape).astype(int)), new.slots))
    new[...] = fill_value
    return new[0]


@replaces("numpy", "zeros_like", "empty_like")
def _zeros_like(a: ArrayLike, dtype: DTypeLike | None = None, *, shape: Any = None) -> Any:
    return _full_like(a, 0, dtype, shape=shape)


@replaces("numpy", "ones_like")
def _ones_like(a: ArrayLike, dtype: DTypeLike | None = None, *, shape: Any = None) -> Any:
    return _full_like(a, 1, dtype, shape=shape)


@replaces("numpy", "append")
def _append(arr: Any, values: Any, axis: int | None = None) -> Any:
    return mixing(partial(np.append, axis=axis), arr, values)


@replaces("numpy", "insert")
def _insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    values = converted(lift(values), lift(arr).kind)
    return mixing(lambda a, new: np.insert(a, concrete(obj), new, axis), arr, values)


@replaces("numpy", "pad")
def _pad(array: ArrayLike, pad_width: Any, mode: str = "constant", **options: Any) -> Any:
    array, widths = lift(array), concrete(pad_width)
    fill = lift(options.pop("constant_values", 0))
    if options or mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise refuse(
            "np.pad is traced with the modes constant, edge, reflect, symmetric and wrap only",
            "Join the padding on with np.concatenate",
        )
    if mode == "constant":
        options["constant_values"] = array.size + np.arange(fill.size).reshape(fill.shape)
    sources = np.pad(np.arange(array.size).reshape(array.shape), widths, mode, **options)  # type: ignore[call-overload]
    return _append(array, fill if array.kind in "fc" else astype(fill, array.dtype))[sources]


@replaces("numpy", "block")
def _block(arrays: ArrayLike) -> Any:
    def leaves(tree: Any) -> list[Any]:
        return [x for item in tree for x in leaves(item)] if type(tree) is list else [tree]

    def rebuilt(tree: Any, slots: Any) -> Any:
        return [rebuilt(item, slots) for item in tree] if type(tree) is list else next(slots)

    return mixing(lambda *slots: np.block(rebuilt(arrays, iter(slots))), *leaves(arrays))


@replaces("scipy.linalg", "block_diag")
def _block_diag(*arrays: ArrayLike) -> Any:
    parts = [np.atleast_2d(lift(array)) for array in arrays]
    return _block([[a if a is b else np.zeros((len(a), b.shape[1])) for b in parts] for a in parts])


@replaces_method("numpy.lib._index_tricks_impl.AxisConcatenator", "__getitem__")
def _r_or_c(joiner: Any, key: Any) -> Any:
    key = key if type(key) is tuple else (key,)
    directives = key[: isinstance(key[0], str)]
    parts = [np.r_[concrete(x)] if type(x) is slice else x for x in key[len(directives) :]]
    return mixing(lambda *slots: joiner[(*directives, *slots)], *parts)


def _writing(function: Callable[..., None], a: Array, /, *args: Any, **kwargs: Any) -> None:
    """A function that assigns its last argument into entries of its first."""
    a, (*others, values) = shadow(a), args
    values = lift(values)
    sources = np.full(a.shape, -1)
    function(sources, *concrete(others), np.arange(values.size).reshape(values.shape), **kwargs)
    a[sources >= 0] = values.ravel()[sources[sources >= 0]]


for _name in ("fill_diagonal", "place", "put"):
    replaces("numpy", _name)(partial(_writing, getattr(np, _name)))


@replaces("numpy", "copyto")
def _copyto(dst: Any, src: Any, casting: str = "", where: ArrayLike = True) -> None:
    dst = shadow(dst)
    dst[...] = src if where is True else np.where(lift(where), src, dst)


@replaces("numpy", "putmask")
def _putmask(a: ArrayLike, mask: ArrayLike, values: ArrayLike) -> None:
    a = shadow(a)
    a[...] = where(mask, np.resize(lift(values), a.shape), a)


@replaces_method(TRACED, "fill")
def _fill(a: Traced, value: Any) -> None:
    a[...] = value


@replaces_method(TRACED, "item")
def _item(a: Traced, *index: ArrayLike) -> Any:
    return as_pythons(a[index] if len(index) > 1 else a.flat[index[0]] if index else a.reshape(()))


@replaces_method(TRACED, "tolist")
def _tolist(a: Traced) -> Any:
    return [_tolist(row) for row in a] if a.ndim else as_pythons(a)


@replaces_method(TRACED, "resize", "partition")
def _in_place(a: Traced, *args: Any, **kwargs: Any) -> None:
    raise refuse("this method is not traced", "Use NumPy's function of the same name")
