"""An arena: one allocation for all the arrays that a structure of records points to.

A *path* names a record of the structure, as "work" does, or a field of one, as "work.y".
"""

import ctypes
from collections.abc import Mapping
from typing import Generic

import numpy as np

from ...graph.graph import Floats
from ..kernel import S, Structure, address, aligned

Lengths = Mapping[str, Mapping[str, int]]  # By record and field, in words.
PADDING = "padding"  # In place of a field: words to leave unused.


class ArenaLayout:
    """Where the arrays lie. Those of one record follow each other, from a new cache line."""

    def __init__(self, structure: type[Structure], lengths: Lengths) -> None:
        self.spans: dict[str, slice] = {}
        pointers, end = {}, 0
        for record, fields in lengths.items():
            first = end = end + -end % 8
            for name, length in fields.items():
                if name != PADDING:
                    self.spans[f"{record}.{name}"] = slice(end, end + length)
                    pointers[structure.word_of(f"{record}.{name}")] = 8 * end
                end += length
            self.spans[record] = slice(first, end)
        self.size, (self.words, self.offsets) = end, np.array([*pointers.items()]).T


class Arena(Generic[S]):
    """Gives a structure its arrays, filled with zeros. Pages that nothing touches cost nothing."""

    def __init__(self, state: S, layout: ArenaLayout) -> None:
        self.state, self._spans, self._memory = state, layout.spans, aligned(layout.size)
        self._words = np.frombuffer(memoryview(state).cast("B"), np.int64)
        self._words[layout.words] = address(self._memory) + layout.offsets
        self._held: dict[str, np.ndarray] = {}

    def __getitem__(self, path: str) -> Floats:
        """An array, or all those of a record."""
        return self._held[path] if path in self._held else self._memory[self._spans[path]]

    def hold(self, path: str, array: np.ndarray) -> None:
        """Point a field to an array from elsewhere, and keep that alive."""
        self._held[path], self._words[self.state.word_of(path)] = array, address(array)

    def field(self, path: str) -> Floats:
        """A field that is a float, as an array of one."""
        return self._words[self.state.word_of(path) :][:1].view(float)

    def parts(self, path: str) -> list[np.ndarray]:
        """All the memory of a path, as integers: its arrays, and a record's own fields."""
        parts = [self[path].view(np.int64)] if path in self._spans else []
        if "." not in path:
            size = ctypes.sizeof(getattr(self.state, path)) // 8
            parts.append(self._words[self.state.word_of(path) :][:size])
        return parts
