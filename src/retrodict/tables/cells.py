"""What a cell means: a number in some locale's spelling, a missing value, or neither."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

_MISSING = frozenset(
    ("", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "-nan", "null", "none", "\\n", "missing")
) | frozenset(("-", "--", "–", "—", ".", "?"))

_PLAIN_MARKS = str.maketrans("−－．，", "--.,")
_EXPONENT = r"(?:[eE][+-]?\d+)?"
_POINT = re.compile(
    rf"[+-]?(?:\d+(?:\.\d*)?|\.\d+){_EXPONENT}|[+-]?[1-9]\d?\d?(?:,\d\d\d)+(?:\.\d*)?"
)
_COMMA = re.compile(
    rf"[+-]?(?:\d+(?:,\d*)?|,\d+){_EXPONENT}|[+-]?[1-9]\d?\d?(?:\.\d\d\d)+(?:,\d*)?"
)
_SPACED_THOUSANDS = re.compile(r"[+-]?[1-9]\d?\d?(?:[\s'’]\d\d\d)+(?:[.,]\d*)?")
_QUANTITY = re.compile(r"[<>≤≥~]?\s*[+−-]?[.,]?\d")


@dataclass(frozen=True)
class Unreadable:
    """A cell of a workbook that holds no value. It is an error only in a column that is used."""

    cause: str


class Merged(float):
    """A number that is repeated over a merged range of a workbook: it was measured only once."""


def folded(name: object) -> str:
    """A name without what users vary by accident: letter case, spaces and a comment's mark."""
    return "".join(unicodedata.normalize("NFKC", str(name)).casefold().split()).lstrip("#")


def is_missing(cell: object) -> bool:
    """Whether a stripped cell is empty, or a usual marker of a missing value."""
    return cell.lower() in _MISSING if isinstance(cell, str) else cell is None or cell != cell


def is_word(cell: object) -> bool:
    """Whether a stripped cell is text, and no attempt at a number or a time."""
    return isinstance(cell, str) and not _QUANTITY.match(cell) and not is_missing(cell)


def is_quantity(cell: object) -> bool:
    """Whether a stripped cell is a number or a time, or an attempt at one, as <0.1 and 5 h are."""
    return bool(_QUANTITY.match(cell)) if isinstance(cell, str) else not is_missing(cell)


def readings(text: str) -> tuple[float | None, float | None]:
    """A stripped cell's value if decimals follow a point, and if they follow a comma."""
    if text.isdecimal():
        return float(text), float(text)
    text = text.translate(_PLAIN_MARKS)
    if _SPACED_THOUSANDS.fullmatch(text):
        text = re.sub(r"[\s'’]", "", text)
    return (
        float(text.replace(",", "")) if _POINT.fullmatch(text) else None,
        float(text.replace(".", "").replace(",", ".")) if _COMMA.fullmatch(text) else None,
    )


def is_number(cell: object) -> bool:
    """Whether a cell is a number, in any spelling."""
    if isinstance(cell, str):
        return readings(cell.strip()) != (None, None)
    return isinstance(cell, int | float) and cell == cell


class Spelling:
    """What some cells show of how their numbers are written.

    Attributes:
        decimal: The decimal marks of the cells that can be read in only one way, as 0,5 can.
        grouping: The marks that are seen to group thousands, as the point does in 1.234,5.
        has_integers: Whether a number other than zero is written with no mark at all.
    """

    def __init__(self, cells: Iterable[object]) -> None:
        self.decimal: set[str] = set()
        self.grouping: set[str] = set()
        self.has_integers = False
        for cell in set(cells):
            text = cell.strip() if isinstance(cell, str) else str(cell)
            with_point, with_comma = readings(text)
            if with_point == with_comma:
                self.has_integers |= bool(with_point)
            elif isinstance(cell, str) and None in (with_point, with_comma):
                decimal, other = ".," if with_comma is None else ",."
                self.decimal.add(decimal)
                self.grouping.update(other if other in text else "")


def decimal_mark(mark: str, column: Spelling, seen: set[str], separator: str | None) -> str | None:
    """The decimal mark of a cell such as 1,234 or 1.234, which holds `mark`; or None, if in doubt.

    `seen` are the decimal marks in the cell's column or, if it shows none, in the whole table.
    A lone mark is taken to group thousands only beside others that surely do, or in a
    comma-separated file: there the cell had to be quoted, so it is no slip in typing.
    """
    other = "." if mark == "," else ","
    if seen == {mark}:
        return mark
    if seen == {other}:
        return other if mark in column.grouping or mark == separator else None
    if separator == ",":
        return "." if mark == "." else None
    if seen or column.has_integers:  # Beside 600, 1.200 may well be a count.
        return None
    return mark if mark == ("," if separator == ";" else ".") else None
