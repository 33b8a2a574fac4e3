"""What a cell of text means: a number in some locale's spelling, a missing value, or neither."""

import re
from collections.abc import Iterable
from functools import cached_property
from typing import Any

_MISSING = frozenset(
    ("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "-nan", "null", "none", "\\n", "missing")
) | frozenset(("-", "--", "–", "—", ".", "?"))

_PLAIN_MARKS = str.maketrans("−－．，", "--.,")
_EXPONENT = r"(?:[eE][+-]?\d+)?"
_POINT = re.compile(rf"[+-]?(?:\d+\.?\d*|\.\d+){_EXPONENT}|[+-]?[1-9]\d?\d?(?:,\d\d\d)+(?:\.\d*)?")
_COMMA = re.compile(rf"[+-]?(?:\d+,?\d*|,\d+){_EXPONENT}|[+-]?[1-9]\d?\d?(?:\.\d\d\d)+(?:,\d*)?")
_SPACED_THOUSANDS = re.compile(r"[+-]?[1-9]\d?\d?(?:[\s'’]\d\d\d)+(?:[.,]\d*)?")
_DATE_OR_TIME = re.compile(r"\d{1,4}([-/.])\w{1,3}\1\d{1,4}\b.*|\d+:\d\d.*")


def is_missing(text: str) -> bool:
    """Whether a stripped cell is empty, or a usual marker of a missing value."""
    return text.lower() in _MISSING


def is_date(text: str) -> bool:
    """Whether a stripped cell looks like a date or a time of day."""
    return _DATE_OR_TIME.fullmatch(text) is not None


def readings(text: str) -> tuple[float | None, float | None]:
    """A stripped cell's value if decimals follow a point, and if they follow a comma."""
    text = text.translate(_PLAIN_MARKS)
    if text.isdecimal():
        return float(text), float(text)
    if _SPACED_THOUSANDS.fullmatch(text):
        text = re.sub(r"[\s'’]", "", text)
    return (
        float(text.replace(",", "")) if _POINT.fullmatch(text) else None,
        float(text.replace(".", "").replace(",", ".")) if _COMMA.fullmatch(text) else None,
    )


def is_number(cell: Any) -> bool:
    """Whether a cell is a number, in any spelling."""
    if isinstance(cell, str):
        return readings(cell.strip()) != (None, None)
    return isinstance(cell, int | float) and cell == cell


class Spelling:
    """How one table writes its numbers, which settles cells such as 1,234 and 1.234.

    Args:
        columns: All the table's cells. They are read only when needed.
        separator: What parts the cells, if they came from a text file.
    """

    def __init__(self, columns: Iterable[Iterable[Any]], separator: str | None) -> None:
        self._columns = columns
        self._separator = separator

    @cached_property
    def _marks(self) -> set[str]:
        """The decimal marks of the cells that can be read in only one way."""
        cells = {cell for column in self._columns for cell in column if isinstance(cell, str)}
        if self._separator != ";" and not any("," in cell for cell in cells):
            return {"."}
        both = (readings(cell.strip()) for cell in cells)
        return {"." if c is None else "," for p, c in both if (p is None) != (c is None)}

    @property
    def is_plain(self) -> bool:
        """Whether the cells are all text, and a point in one is surely a decimal point."""
        return self._separator is not None and self._marks != {","}

    def choose(self, text: str, with_point: float, with_comma: float) -> float | None:
        """The reading of a cell that has two, or None if the table does not settle it.

        A lone mark is taken to group thousands only in a comma-separated file. There the cell
        had to be quoted, so a spreadsheet wrote it, and it is no slip in typing.
        """
        if "." in text:
            return None if self._marks == {","} else with_point
        if self._marks == {","} or (not self._marks and self._separator == ";"):
            return with_comma
        return with_point if self._marks == {"."} and self._separator == "," else None
