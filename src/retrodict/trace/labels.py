"""pandas labels. A traced array has none, so code whose result would depend on them is refused."""

from typing import Any

import numpy as np

from ..graph.function import needed_blocks
from ..graph.graph import ONE
from .tape import Tape, refuse

_CURE = "Take .to_numpy() of each Series before the arithmetic, after aligning them if need be"


def reordered(a: Any, b: Any) -> bool:
    """Whether two indexes hold the same labels in different orders."""
    return len(a) == len(b) and not a.equals(b) and set(a) == set(b)


def drop_labels(tape: Tape, index: Any, slots: np.ndarray) -> None:
    """Note that `slots` stand for a Series with this index."""
    if any(reordered(index, other) for other, _ in tape.pandas):
        raise refuse(
            "two pandas Series have the same labels in different orders, and tracing pairs their "
            "entries by position",
            _CURE,
        )
    tape.pandas.append((index, slots))


def check_position(tape: Tape, slots: Any, key: int) -> None:
    """Refuse `array[key]` if the array comes of a Series in which that label is elsewhere."""
    for index, source in tape.pandas:
        if np.shape(slots) != source.shape or source.ndim != 1 or key not in index:
            continue
        if 0 <= key < len(index) and index[key] == key:
            continue
        if needed_blocks(tape.graph, 0, [slots])[1][source[source > ONE]].any():
            raise refuse(
                f"this array comes of a pandas Series, in which [{key}] is a label and not a "
                "position, and tracing keeps no labels",
                _CURE,
            )
