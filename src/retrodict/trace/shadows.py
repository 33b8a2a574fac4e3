"""Shadow memory, for plain arrays that are assigned traced values, such as `np.zeros(n)`.

An array of floats cannot hold them, so the tape keeps an array of slots beside it: its *shadow*.
"""

from typing import Any

import numpy as np

from .array import Traced, lift, see
from .slots import owner_of
from .tape import Shadow, current, refuse


def slots_like(owner: np.ndarray, contents: Traced) -> np.ndarray:
    slots = np.empty_like(owner, contents.array.dtype)
    slots[...] = contents.slots
    return slots


def shadow(array: Any) -> Any:
    """Let a plain array, and every view of it, hold traced values until the trace ends.

    Meanwhile it reads as NaN, so code that tracing does not reach cannot use old contents quietly.
    """
    if type(array) is not np.ndarray:
        return array
    tape, owner = current(), owner_of(array)
    if id(owner) not in tape.shadows:
        if not array.flags.writeable:
            raise ValueError("assignment destination is read-only")
        if owner.dtype.kind not in "biufcO":
            raise refuse(
                f"a traced value is assigned into an array of {owner.dtype}",
                "Use an array of floats, or a dict of them",
            )
        if id(owner) in tape.aliases:
            tape.touch_plain(owner)
        contents = lift(owner)
        slots = slots_like(owner, contents)
        tape.shadows[id(owner)] = Shadow(owner, owner.copy(), slots, contents.kind)
        if owner.dtype.kind in "fc":
            owner[...] = np.nan
    return see(array)
