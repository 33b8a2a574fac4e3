"""Mutation under `jit`: what a function writes into its arguments must reach its caller."""

from functools import partial
from typing import Any

import numpy as np

from ..trace.array import Traced, lift
from ..trace.python.hooks import Items
from ..trace.registry import is_labelled
from ..trace.snapshot import Snapshot
from ..trace.tape import current, refuse


def make_plain(holder: object) -> None:
    """Put plain values in the place of the traced ones that a function or a container holds."""
    Snapshot(holder).make_plain()


class Arguments:
    """The traced copies of a call's arguments, whose changes must reach the caller."""

    def __init__(self, given: object, copy: object) -> None:
        self.pairs: list[tuple[Any, Any, Any]] = []  # Each original, its copy, and the contents.
        self._pair(given, copy)

    def _pair(self, given: Any, copy: Any) -> None:
        self.pairs.append((given, copy, _identities(copy)))
        if isinstance(copy, dict):
            given, copy = tuple(given.values()), tuple(copy.values())
        if isinstance(copy, list | tuple):
            for pair in zip(given, copy, strict=True):
                self._pair(*pair)

    def write_back(self) -> None:
        originals = {id(copy): given for given, copy, _ in self.pairs}
        tape, arrays = current(), [x for x, *_ in self.pairs if type(x) is np.ndarray]
        for given, copy, before in self.pairs:
            if _identities(copy) == before:
                continue
            tape.replayable = False
            if isinstance(copy, dict):
                given.clear()
                given.update({key: originals.get(id(x), x) for key, x in copy.items()})
            elif isinstance(given, list):
                given[:] = [originals.get(id(x), x) for x in copy]
            elif is_labelled(given):
                raise refuse("a pandas argument is changed in place", "Change a copy of it")
            elif type(given) is np.ndarray and sum(np.shares_memory(given, x) for x in arrays) > 1:
                raise refuse("an array that was passed twice is changed in place", "Pass a copy")
            else:
                Items(given)[...] = copy
            tape.on_close.append(partial(make_plain, given))


def _identities(value: object) -> object:
    """Equal for a traced array or a container as long as it holds the very same items."""
    if isinstance(value, dict | list):
        return [*map(id, value), *map(id, getattr(value, "values", list)())]
    if is_labelled(value):
        return (traced := lift(value)).shape, traced.flat_slots.tobytes()
    return value.flat_slots.tobytes() if type(value) is Traced else None
