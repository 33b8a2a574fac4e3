"""Elements that are found from the values of fields, as the pairs in contact are."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from ...graph.graph import Floats
from .element_loop import Table

Tables = Mapping[str, Table]


class Finder(Protocol):
    """Chooses elements from some arrays, the first of which moves."""

    def tables(self, arrays: Sequence[Floats]) -> Tables:
        """The rows of each element, by the name of the connectivity."""

    def restore(self, arrays: Sequence[Floats], tables: Tables) -> None:
        """Take these for what a search at these values would find."""

    def step_bound(self, arrays: Sequence[Floats], step: Floats) -> float:
        """The fraction of a step, up to 1, that the first array may take."""

    def check(self, arrays: Sequence[Floats]) -> None:
        """Raise unless a solve may start from these values."""


class Source(NamedTuple):
    """A finder, and which of an assembly's arrays it reads."""

    finder: Finder
    arrays: tuple[int, ...]

    def given(self, arrays: Sequence[Floats]) -> list[Floats]:
        return [arrays[i] for i in self.arrays]
