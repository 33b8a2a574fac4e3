"""Subscripts whose index or mask is itself traced."""

from typing import Any

import numpy as np

from ...graph.graph import CONSTANT
from ...graph.structure import take
from ..array import Traced, concrete, lift
from ..registry import replaces_method
from .elementwise import as_complex, where
from .moving import TRACED


def look_up(table: Any, index: Any) -> Any:
    """table[index] along the first axis, for a traced index. Outside the table it is NaN."""
    tape = lift(index).tape
    if isinstance(table, np.ndarray) and table.dtype.kind == "f":
        # A column stays one run of slots, which native code can index directly.
        table = Traced(tape, tape.graph.source(table.T, CONSTANT).T)
    table, index = lift(table), lift(index)
    if table.kind == "c":
        return as_complex(look_up(table.real, index), look_up(table.imag, index))
    columns = table.array.reshape(len(table), -1).T
    found = np.stack([take(tape.graph, column, index.array) for column in columns], axis=-1)
    return table.like(found.reshape(index.shape + table.shape[1:]))


def _is_number(key: Any) -> bool:
    return isinstance(key, Traced) and key.kind == "i" and key.level > CONSTANT


def _plain_key(key: Any) -> Any:
    if isinstance(key, slice):
        return slice(*concrete((key.start, key.stop, key.step)))
    return tuple(map(_plain_key, key)) if isinstance(key, tuple) else concrete(key)


@replaces_method(TRACED, "__getitem__")
@replaces_method("numpy.ndarray", "__getitem__")
@replaces_method("builtins.list", "__getitem__")
@replaces_method("builtins.tuple", "__getitem__")
def _get(container: Any, key: Any) -> Any:
    if _is_number(key):
        return look_up(container, where(key < 0, key + len(container), key))
    return container[_plain_key(key)]


@replaces_method(TRACED, "__setitem__")
def _set(array: Traced, key: Any, value: Any) -> None:
    if isinstance(key, Traced) and key.kind == "b" and np.ndim(value) == 0:
        mask = key.like(key.array.reshape(key.shape + (1,) * (array.ndim - key.ndim)))
        array[...] = where(mask, value, array)
    else:
        array[_plain_key(key)] = value
