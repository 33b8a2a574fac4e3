"""A table of measurements: finding a column by name, and reading its cells."""

import math
import numbers
import re
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from ..errors import DataError, first_few
from .cells import (
    Merged,
    Spelling,
    Unreadable,
    decimal_mark,
    folded,
    is_missing,
    is_number,
    readings,
)
from .times import time_cure

UNNAMED = "Unnamed: "  # With its position from 0, what pandas calls a column that has no name.

_CORRECT = "Correct it, or leave the cell empty to mark it as missing."
_PERHAPS_GROUPED = re.compile(r"[+-]?[1-9]\d?\d?\.\d\d\d")


def _seen(label: Any) -> Any:
    """A label as it looks, whichever spaces and accents it is written with."""
    return " ".join(unicodedata.normalize("NFC", label).split()) if type(label) is str else label


class Table:
    """Named columns of equal length, each converted only when a model asks for it.

    Attributes:
        source: What messages call the table.
        headers: The columns' names, as written.
        columns: Their cells, as they came.
        length: The number of rows.
        from_file: Whether it was read from one.
        notes: What the user should know about how it was read.
        index: The rows' labels, if it came from pandas.
        unnamed: How to ask for the columns that were set aside for having no name.
        presumed: Likewise for the first column, if it was taken to be the model's first input.
    """

    def __init__(
        self,
        source: str,
        headers: Sequence[object],
        columns: Sequence[np.ndarray],
        file_rows: Sequence[int] | None = None,
        separator: str | None = None,
        index: Any = None,
    ) -> None:
        self.source, self.index = source, index
        self.headers, self.columns = [str(header) for header in headers], list(columns)
        self.length = len(columns[0]) if len(columns) else 0
        self.notes: list[str] = []
        self.unnamed: list[str] = []
        self.presumed: str | None = None
        self.from_file = file_rows is not None
        self._file_rows, self._separator = file_rows, separator
        self._is_workbook = self.from_file and separator is None
        if not self.length:
            raise DataError(f"{source} has no rows of measurements.")

    def matches(self, name: object) -> list[int]:
        """The columns with exactly this name or, failing that, with one that folds to it."""
        name = str(name)
        exact = [i for i, header in enumerate(self.headers) if header == name]
        return exact or [i for i, h in enumerate(self.headers) if folded(h) == folded(name)]

    def find(self, header: object, purpose: str, cure: str) -> int:
        """The one column called `header`. `purpose` and `cure` complete the error if none is."""
        found = self.matches(header)
        if not found:
            listed = first_few(self.headers, 20, repr)
            if self.unnamed:
                listed += f"; those with no name go by {first_few(self.unnamed, 5, repr)}"
            raise DataError(
                f"{self.source} has no column {header!r}, {purpose}. "
                f"Its columns are {listed}. {cure}"
            )
        if len(found) > 1:
            raise DataError(
                f"{self.source} has {len(found)} columns that could be {header!r}: "
                f"{first_few([self.headers[i] for i in found], 20, repr)}. "
                "Give each a name of its own."
            )
        return found[0]

    def where(self, row: int) -> str:
        """A row's place, for a message: its number in a file, or its index into an array."""
        where = f"index {row}" if self._file_rows is None else f"row {self._file_rows[row]}"
        return f"{self.source}, {where}"

    def place(self, column: int, row: int) -> str:
        return f"{self.where(row)}, column {self.headers[column]!r}"

    def readable(self, column: int) -> np.ndarray:
        """A column's cells, unless one is a workbook's error or a formula without a value."""
        for row, cell in enumerate(self.columns[column] if self._is_workbook else ()):
            if type(cell) is Unreadable:
                raise DataError(f"{self.place(column, row)}: {cell.cause}")
        return self.columns[column]

    def repeats(self, column: int) -> np.ndarray:
        """Which cells only continue a merged cell of a workbook."""
        if not self._is_workbook:
            return np.zeros(self.length, bool)
        return np.array([type(cell) is Merged for cell in self.columns[column]])

    def numbers(self, column: int, ignored: np.ndarray | None = None) -> np.ndarray:
        """A column as floats, with NaN in missing cells and `ignored` rows. Text is an error."""
        rows = np.arange(self.length) if ignored is None else np.flatnonzero(~ignored)
        cells, values = self.columns[column][rows], np.full(self.length, np.nan)
        if cells.dtype.kind in "fiub":
            values[rows] = cells
        elif (plain := self._plain(cells)) is not None:
            values[rows] = plain
        else:
            values[rows] = self._spelled(column, rows.tolist())
        if np.count_nonzero(infinite := np.isinf(values)):
            place = self.place(column, int(infinite.argmax()))
            raise DataError(f"{place}: the value is infinite. {_CORRECT}")
        return values

    def values(self, column: int) -> np.ndarray:
        """A column as a model receives it: floats, or else truth values or labels.

        Text among cells that are mostly numbers is a mistake, not a label.
        """
        cells = self.readable(column)
        if cells.dtype.kind == "b":
            return cells
        if cells.dtype.kind in "OUT" and self._plain(cells) is None:
            texts = [cell.strip() if isinstance(cell, str) else cell for cell in cells.tolist()]
            words = [cell for cell in texts if isinstance(cell, str) and not is_missing(cell)]
            filled = len(words) + sum(is_number(c) for c in texts if not isinstance(c, str))
            labels = sum(not is_number(word) for word in words)
            meant_as_text = not self.from_file and not labels and len(words) == len(texts)
            if meant_as_text or (labels and 2 * labels >= filled):
                return np.array(["" if c is None or c != c else str(c) for c in texts])
        return self.numbers(column)

    def labels(self, column: int) -> list[Any]:
        """A column that names groups: numbers if a file's cells all are, and otherwise text."""
        cells = self.readable(column)
        if cells.dtype.kind in "mM":
            texts = np.datetime_as_string(cells, "auto") if cells.dtype.kind == "M" else cells
            cells = np.where(np.isnat(cells), "", texts.astype(str))
        items = cells.tolist()
        distinct = {c: c.strip() if isinstance(c, str) else c for c in dict.fromkeys(items)}
        filled = [c for c in distinct.values() if not (isinstance(c, str) and is_missing(c))]
        numeric = all(is_number(cell) or cell is None or cell != cell for cell in filled)
        numeric = numeric and any(map(is_number, filled))
        for cell, label in distinct.items():
            missing = is_missing(label) and (numeric or not label) if type(label) is str else False
            if missing or label is None or label != label:
                raise DataError(
                    f"{self.place(column, items.index(cell))}: the cell is empty, so its row has "
                    "no group. Fill in the group on every row."
                )
            if isinstance(label, np.generic):
                label = distinct[cell] = label.item()
            if not numeric:
                distinct[cell] = str(label)
        if numeric and self.from_file:
            distinct = self._as_numbers(column, items, distinct)
        elif len({type(label) is str for label in distinct.values()}) > 1:
            distinct = {cell: str(label) for cell, label in distinct.items()}
        spellings: dict[Any, Any] = {}  # Those that look the same are one label: the first.
        found = {
            cell: spellings.setdefault(_seen(distinct[cell]), distinct[cell]) for cell in distinct
        }
        return [found[cell] for cell in items]

    def _as_numbers(self, column: int, items: list[Any], labels: dict[Any, Any]) -> dict[Any, Any]:
        rows, found = {cell: row for row, cell in enumerate(items)}, {}
        values = dict(zip(rows, self._spelled(column, list(rows.values())), strict=True))
        spelled: dict[float, str] = {}
        for cell in rows:
            text = str(labels[cell])
            number = int(text) if text.isdecimal() else values[cell]
            found[cell] = int(number) if number % 1 == 0 else number
            if (other := spelled.setdefault(number, text)) != text:
                raise DataError(
                    f"{self.place(column, rows[cell])}: {text!r} and {other!r} may be one group "
                    "or two. Spell them alike, or put a letter in each."
                )
        return found

    def _plain(self, cells: np.ndarray) -> np.ndarray | None:
        """Cells of a text file, converted at once if they hold only ordinary numbers."""
        if self._separator is None or "_" in (text := "".join(cells)):  # float() takes 1_000.
            return None
        if "." in text and all(_PERHAPS_GROUPED.fullmatch(cell) for cell in cells if "." in cell):
            return None
        try:
            return np.where(cells, cells, "nan").astype(float)
        except ValueError:
            return None

    @cached_property
    def _spelling(self) -> Spelling:
        return Spelling(cell for cell in chain(*self.columns) if isinstance(cell, str))

    def _spelled(self, column: int, rows: list[int]) -> list[float]:
        """Some cells of a column as numbers, however they are written."""
        cells, values = self.columns[column], []
        own: Spelling | None = None
        for row in rows:
            cell = cells[row]
            if type(cell) is Unreadable:
                raise DataError(f"{self.place(column, row)}: {cell.cause}")
            if isinstance(cell, numbers.Number) and not isinstance(cell, complex | np.timedelta64):
                values.append(float(cell))  # type: ignore[arg-type]
                continue
            text = str(cell).strip()
            with_point, with_comma = (math.nan, None) if is_missing(text) else readings(text)
            value = with_comma if with_point is None else with_point
            if value is None:
                cure = time_cure(cell, self.headers[column]) or _CORRECT
                raise DataError(f"{self.place(column, row)}: {text[:60]!r} is not a number. {cure}")
            if with_comma is not None and with_comma != value:
                own = own or Spelling(cells.tolist())
                seen = own.decimal or self._spelling.decimal
                mark = decimal_mark("." if "." in text else ",", own, seen, self._separator)
                if mark is None:
                    raise DataError(
                        f"{self.place(column, row)}: {text!r} could be {value:g} or "
                        f"{with_comma:g}. Put no mark between thousands; or, if these are "
                        f"decimals, write one such cell as {text}0."
                    )
                value = with_comma if mark == "," else value
            values.append(value)
        return values
