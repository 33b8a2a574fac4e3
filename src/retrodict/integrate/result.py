"""What a solve returns."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np


class Later:
    """A field that is computed when it is first read."""

    def __init__(self, compute: Callable[[], object]) -> None:
        self.compute = compute


class OdeResult(dict[str, Any]):
    """SciPy's fields, as attributes or as keys.

    In a trace, the fields of events and of the outcome wait until they are read: only a replay that
    uses them depends on which events happen, or has to solve to learn the outcome.
    """

    def __getitem__(self, name: str) -> Any:
        value = super().__getitem__(name)
        if isinstance(value, Later):
            self[name] = value = value.compute()
        return value

    def __iter__(self) -> Iterator[str]:
        for name in self.keys():
            self[name]
        return super().__iter__()

    def get(self, name: str, default: object = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def items(self) -> Any:
        iter(self)
        return super().items()

    def values(self) -> Any:
        iter(self)
        return super().values()

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(
                f"a solution has no field {name!r}; it has {', '.join(self.keys())}"
            )
        return self[name]

    def __setattr__(self, name: str, value: object) -> None:
        self[name] = value

    def __dir__(self) -> list[str]:
        return list(self.keys())

    def __repr__(self) -> str:
        indent = "\n" + " " * 10
        with np.printoptions(threshold=12, edgeitems=2, precision=4):
            fields = [f"{name:>8}: {self[name]!s}".replace("\n", indent) for name in self]
        return "\n".join(fields)
