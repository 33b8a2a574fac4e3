"""Saving and restoring the contents of whatever code can change: lists, dicts, arrays and cells."""

from collections import deque
from types import CellType
from typing import Any

import numpy as np


class _Unbound:
    def __repr__(self) -> str:
        return "<a variable that was not assigned>"


UNBOUND = _Unbound()


class AttributeCell:
    """An attribute that lies in no dict of its own, as a slot's or a class's, seen as a cell."""

    def __init__(self, owner: object, name: str) -> None:
        self.owner, self.name = owner, name

    @property
    def cell_contents(self) -> Any:
        return getattr(self.owner, self.name, UNBOUND)

    @cell_contents.setter
    def cell_contents(self, value: Any) -> None:
        if value is not UNBOUND:
            setattr(self.owner, self.name, value)
        elif hasattr(self.owner, self.name):
            delattr(self.owner, self.name)


Cell = CellType | AttributeCell


def contents_of(container: Any) -> Any:
    if isinstance(container, set | deque):
        return list(container)
    if not isinstance(container, Cell):
        return container.copy()
    try:
        return container.cell_contents
    except ValueError:
        return UNBOUND


def put(container: Any, contents: Any) -> None:
    if isinstance(container, dict):
        for key in container.keys() - contents.keys():
            del container[key]
        dict.update(container, contents)
    elif isinstance(container, Cell):
        container.cell_contents = contents
    elif isinstance(container, set | deque):
        container.clear()
        (container.update if isinstance(container, set) else container.extend)(contents)
    else:
        container[... if isinstance(container, np.ndarray) else slice(None)] = contents
