"""Subscripts whose index or mask is itself traced."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ....graph.graph import CONSTANT, SYMBOLIC
from ...array import Array, Operand, Traced, as_pythons, concrete, has_traced, lift, map_traced, see
from ...blame import as_python_would
from ...registry import TRACED, replaces, replaces_method
from ...symbolic.branches import require
from ...tape import refuse
from ..elementwise import where
from ..lookup_tables import entries, rows, table_of
from .masks import Masked, nonzero


def look_up(table: ArrayLike, index: Operand) -> Any:
    """table[index] along the first axis, unchecked: outside the table it is NaN."""
    return rows(table_of(table), index)


def _parts(key: Any, ndim: int) -> list[Any]:
    """A key as slices, None and one index for each axis. What is constant in it becomes plain."""
    parts: list[Any] = []
    for part in key if type(key) is tuple else (key,):
        if has_traced(part) and not isinstance(part, Masked):
            part = concrete(part) if type(part) is slice else lift(part)
            if type(part) is Traced and part.kind in "fc":
                raise IndexError("only integers, slices and masks are valid indices")
            part = part.peek() if type(part) is Traced and part.level == CONSTANT else part
        elif not isinstance(part, Masked | slice | int) and part is not None and part is not ...:
            part = np.asarray(part)
        if getattr(part, "dtype", None) == np.bool_ and not isinstance(part, Masked):
            parts += nonzero(part) if part.ndim else [concrete(part)]
        else:
            parts.append(part)
    missing = [slice(None)] * (ndim - sum(p is not None and p is not ... for p in parts))
    at = next((i for i, part in enumerate(parts) if part is ...), len(parts))
    return parts[:at] + missing + parts[at + 1 :]


def _check_mask(array: Array, key: Any) -> None:
    if type(key) is Traced and key.kind == "b" and key.shape != array.shape[: key.ndim]:
        raise IndexError(f"a mask of shape {key.shape} does not match the shape {array.shape}")


def wrapped(index: Operand, length: int) -> Any:
    """An index counted from the start, which must lie inside an axis of this length."""
    inside = (index >= -length) & (index < length)
    require(inside, IndexError(f"an index is out of bounds for an axis of size {length}"))
    return where(index < 0, index + length, index)


def _positions(shape: tuple[int, ...], parts: list[Any]) -> Any:
    """The flat positions that a key with traced integers selects."""
    indices = [part for part in parts if part is not None]
    # NumPy lays out the result, for a stand-in array with one entry for each traced index.
    sizes = [x.size if type(x) is Traced else n for x, n in zip(indices, shape, strict=True)]
    key = tuple(np.arange(x.size).reshape(x.shape) if type(x) is Traced else x for x in parts)
    plain, traced, stride = 0, lift(0), 1
    grids = np.indices(sizes, sparse=True)
    for index, length, grid in reversed(list(zip(indices, shape, grids, strict=True))):
        along = np.broadcast_to(grid, sizes)[key]
        if type(index) is Traced:
            index = wrapped(index, length)
            traced = traced + (index if stride == 1 else index * stride).reshape(-1)[along]
        else:
            plain = plain + along * stride
        stride *= length
    return traced + plain


def _selection(array: Array, parts: list[Any]) -> tuple[Masked, tuple[Any, ...]]:
    """What a key with masked indices selects, and the key that selects every candidate."""
    first = next(part for part in parts if isinstance(part, Masked))
    indices = [first.aligned(x) if isinstance(x, Masked | np.ndarray) else x for x in parts]
    key = concrete(tuple(indices))
    none = tuple(k[:0] if isinstance(x, Masked) else k for x, k in zip(parts, key, strict=True))
    shape = np.broadcast_to(0, array.shape)[none].shape
    return Masked(array[key], first.mask, shape.index(0) - len(shape)), key


@replaces_method(TRACED, "__getitem__")
@replaces_method("numpy.ndarray", "__getitem__")
def get(array: Any, key: Any) -> Any:
    _check_mask(array, key)
    parts = _parts(key, array.ndim)
    if any(isinstance(part, Masked) for part in parts):
        return _selection(array, parts)[0]
    traced = [part for part in parts if type(part) is Traced]
    scalars = all(part.ndim == 0 for part in traced)
    is_view = scalars and any(part is None or type(part) is slice for part in parts)
    numeric = array.dtype.kind in "biufc"
    if not traced or ((is_view or not numeric) and all(x.level < SYMBOLIC for x in traced)):
        return see(array[concrete(tuple(parts))])
    if not numeric:
        return _get_item(list(array), key)
    found = entries(table_of(array), _positions(array.shape, parts))
    if is_view:
        found.slots.flags.writeable = False
    return found


@replaces_method(TRACED, "__setitem__")
def _set(array: Traced, key: Any, value: Any) -> None:
    _check_mask(array, key)
    if type(key) is Traced and key.kind == "b" and np.ndim(value) == 0:
        mask = key.reshape(key.shape + (1,) * (array.ndim - key.ndim))
        array[...] = where(mask, value, array)
        return
    parts = _parts(key, array.ndim)
    if any(isinstance(part, Masked) for part in parts):
        old, candidates = _selection(array, parts)
        targets = np.arange(array.size).reshape(array.shape)[candidates]
        if len(np.unique(targets)) < targets.size:
            raise refuse("this selection may name an entry twice", "Assign through a mask")
        array[candidates] = where(old.chosen, old.aligned(value), old.whole)
    elif any(type(part) is Traced and part.level == SYMBOLIC for part in parts):
        positions = _positions(array.shape, parts)
        everywhere = np.arange(array.size).reshape(array.shape)
        values = np.broadcast_to(lift(value), positions.shape).flatten()
        for position, entry in zip(positions.flat, values, strict=True):
            array[...] = where(position == everywhere, entry, array)
    else:
        array[concrete(tuple(parts))] = value


@replaces_method("builtins.list", "__key__")
@replaces_method("builtins.dict", "__key__")
def _plain_key(container: Any, key: Any) -> Any:
    """The plain key that a traced one equals. In a model, each that it may equal is a path."""
    if type(key) is not Traced or key.level < SYMBOLIC:
        return map_traced(Traced.as_key, key)
    if isinstance(container, dict):
        numbers = (k for k in container if isinstance(k, int | float | np.number))
        found = next((k for k in numbers if key == k), None)
        if found is None and hasattr(container, "__missing__"):
            return concrete(key)  # Refused: the dict would make an entry for it.
        if found is None:
            raise as_python_would(KeyError("a key that depends on the time or the state"))
        return found
    key = wrapped(key, len(container))
    return next((i for i in range(len(container) - 1) if key == i), len(container) - 1)


def _as_table(items: Any) -> Any:
    """Items that are numbers, or arrays of one shape, as an array; otherwise None."""
    try:
        table = lift(items) if has_traced(items) else np.asarray(items)
    except (TypeError, ValueError):
        return None
    return table if table.dtype.kind in "biufc" else None


@replaces_method("builtins.list", "__getitem__")
@replaces_method("builtins.tuple", "__getitem__")
@replaces_method("builtins.dict", "__getitem__")
def _get_item(container: Any, key: Any) -> Any:
    if type(key) is Traced and key.level == SYMBOLIC and not isinstance(container, dict):
        if key.kind not in "bi":
            raise TypeError(f"{type(container).__name__} indices must be integers, not float")
        if (table := _as_table(container)) is not None:
            return get(table, key.astype(int))
    if type(key) is Traced and key.tape.pure and key.kind == "i" and type(container) is list:
        kinds = set(map(type, container))  # So that one trace serves every index.
        if kinds in ({float}, {np.float64}) and not key.ndim:
            item = get(np.array(container), key)
            return as_pythons(item) if float in kinds else item
    return see(container[_plain_key(container, key)])


@replaces_method("builtins.dict", "__contains__")
@replaces_method("builtins.set", "__contains__")
@replaces_method("builtins.frozenset", "__contains__")
@replaces_method("builtins.range", "__contains__")
@replaces_method("pandas.Index", "__contains__")
def contains(keys: Any, key: Traced) -> Any:
    numbers = [k for k in keys if isinstance(k, int | float | np.number)]
    return np.any(key == np.array(numbers, float))


@replaces_method("builtins.dict", "get")
def _dict_get(container: Any, key: Any, default: Any = None) -> Any:
    try:
        return _get_item(container, key) if type(key) is Traced else container.get(key, default)
    except KeyError:
        return default


@replaces("numpy", "take")
def _take(a: ArrayLike, indices: ArrayLike, axis: int | None = None, *, mode: str = "raise") -> Any:
    a, indices = lift(a), lift(indices)
    a, axis = (a.ravel(), 0) if axis is None else (a, axis % a.ndim)
    length = a.shape[axis]
    if mode != "raise":
        indices = indices % length if mode == "wrap" else np.clip(indices, 0, length - 1)
    return +get(a, (slice(None),) * axis + (indices,))


@replaces("numpy", "take_along_axis")
def take_along_axis(arr: ArrayLike, indices: ArrayLike, axis: int | None = -1) -> Any:
    arr, axis = (lift(arr).ravel(), 0) if axis is None else (lift(arr), axis)
    key = list(np.indices(arr.shape, sparse=True))
    key[axis] = lift(indices)
    return get(arr, tuple(key))
