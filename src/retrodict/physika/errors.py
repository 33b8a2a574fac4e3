"""Source locations, and the errors that point at them with a caret."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ..errors import Error

_WIDTH = 120  # Of the part of a line that is quoted.


@dataclass(frozen=True, eq=False)
class SourceFile:
    name: str
    lines: Sequence[str]


class Place(NamedTuple):
    """Lines and columns count from 1."""

    source: SourceFile
    line: int
    column: int
    length: int = 1

    def __str__(self) -> str:
        return f"{self.source.name}:{self.line}"

    def excerpt(self) -> str:
        """The line, with carets under this place."""
        text, start = self.source.lines[self.line - 1].rstrip(), self.column - 1
        first = start - _WIDTH // 2 if start >= _WIDTH else len(text) - len(text.lstrip())
        first = min(first, start)
        shown = "".join(c if c.isprintable() else " " for c in text[first : first + _WIDTH])
        margin = sum(not unicodedata.combining(c) for c in text[first:start])
        carets = max(1, min(self.length, len(shown) - (start - first)))
        return f"    {shown}\n    {' ' * margin}{'^' * carets}"


class Diagnostic(NamedTuple):
    place: Place
    cause: str
    function: str = ""

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}\n{self.place.excerpt()}"


class PhysikaError(Error):
    """A fault in a Physika program. The message quotes its line."""


class TypeErrors(PhysikaError):
    """All that the checker found."""

    def __init__(self, problems: Sequence[Diagnostic]) -> None:
        super().__init__("\n".join(map(str, problems)))
        self.problems = problems

    def report(self) -> str:
        """The summary that the language prescribes."""
        lines = [
            f"  ✗ {f'In function {function!r}' if function else f'Line {place.line}'}: {cause}"
            for place, cause, function in self.problems
        ]
        return "\n".join(["Type errors found:", *lines, f"{len(lines)} type error(s) found."])


class Trap(Exception):
    """A run-time error, with only its cause. Its place is then found from the stack."""


def fault_at(place: Place, cause: str) -> PhysikaError:
    return PhysikaError(str(Diagnostic(place, cause)))
