"""Arrays of slots, laid out in memory like the arrays of numbers that they stand for."""

from typing import Any

import numpy as np

from ..graph.graph import Floats

DTYPES = {"b": np.bool_, "i": np.int64, "f": np.float64, "c": np.complex128}

# The slots of a complex number. Its parts, and its view as two floats, are then true views.
PAIR = np.dtype([("real", np.intp), ("imag", np.intp)])


def is_wide(dtype: np.dtype) -> bool:
    """Whether a type of integer holds every index and count, so that nothing wraps round in it."""
    return dtype.kind == "i" and dtype.itemsize >= 4


def paired(real: Any, imaginary: Any) -> np.ndarray:
    pairs = np.empty(np.broadcast(real, imaginary).shape, PAIR)
    pairs["real"], pairs["imag"] = real, imaginary
    return pairs


def unpack(values: Floats, shape: tuple[int, ...], kind: str) -> Any:
    """The plain value whose `flat_slots` hold these numbers."""
    if kind != "f":
        values = values.view(complex) if kind == "c" else values.astype(DTYPES[kind])
    return values.reshape(shape) if shape else values[0]


def laid_out_like(slots: np.ndarray, *operands: Any) -> np.ndarray:
    """The slots, in the order in memory that NumPy gives the result of these operands.

    That order decides whether a later `ravel` or `reshape` is a view.
    """
    flags: Any = [["readonly"]] * len(operands) + [["writeonly", "allocate"]]
    dtypes = [None] * len(operands) + [slots.dtype]
    result = np.nditer([*operands, None], ["zerosize_ok"], flags, dtypes).operands[-1]
    result[...] = slots
    return result


def owner_of(array: np.ndarray) -> np.ndarray:
    return array.base if type(array.base) is np.ndarray else array


def same_view(view: np.ndarray, owner: np.ndarray, slots: np.ndarray) -> np.ndarray:
    """What `view` is of `owner`, of an array of slots that is laid out like `owner`."""
    if view is owner:
        return slots
    scale = slots.itemsize / owner.itemsize
    offset = view.__array_interface__["data"][0] - owner.__array_interface__["data"][0]
    strides = [int(stride * scale) for stride in view.strides]
    dtype = PAIR if view.dtype.kind == "c" else np.intp
    return np.ndarray(view.shape, dtype, slots.ravel("K"), int(offset * scale), strides)
