"""What users give as `fixed`: indices of rows, or a mask of rows or of entries."""

from collections.abc import Callable, Set
from typing import Any

import numpy as np

from ...errors import DataError
from ...trace.array import concrete


def _rows(given: np.ndarray, count: int) -> np.ndarray:
    if given.dtype.kind not in "iu":
        raise DataError(
            f"`fixed` is {given.dtype} of shape {given.shape}. Give integer indices of rows, or "
            "a boolean mask."
        )
    if len(outside := given[(given < -count) | (given >= count)]):
        raise DataError(
            f"`fixed` has the index {outside[0]}, but the field has {count} rows. "
            "Number the rows from 0."
        )
    return given


def held_entries(
    fixed: Any, shape: tuple[int, ...], rows: Callable[[np.ndarray, int], np.ndarray] = _rows
) -> np.ndarray:
    """A mask of this shape. `rows` checks indices against the number of rows."""
    held = np.zeros(shape, bool)
    listed = [] if fixed is None else list(fixed) if isinstance(fixed, Set) else fixed
    try:
        given = np.asarray(concrete(listed))
    except ValueError:
        raise DataError("`fixed` holds lists of unequal length. Use np.concatenate.") from None
    # As indices, more than two zeros and ones make no sense.
    binary = given.dtype == bool or (given.size > 2 and np.isin(given, (0, 1)).all())
    if binary and given.shape in (shape, shape[:1]):
        held[given.astype(bool)] = True
    elif given.dtype == bool:
        raise DataError(f"`fixed` is a mask of shape {given.shape}, not {shape[:1]} or {shape}.")
    elif given.size:
        held[rows(given, shape[0] if shape else 0)] = True
    return held
