"""Tables of measurements: finding a column by name, and reading its cells as numbers."""

import math
import numbers
import os
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import DataError, first_few
from ..trace.labels import reordered
from .cells import Spelling, is_date, is_missing, is_number, readings

DATE_CURE = "Replace dates and clock times by the time elapsed, as a number."


def folded(name: Any) -> str:
    """A name without what users vary by accident: letter case and spaces."""
    return "".join(unicodedata.normalize("NFKC", str(name)).casefold().split())


def _seen(label: Any) -> Any:
    """A label as it looks, whichever spaces and accents it is written with."""
    return " ".join(unicodedata.normalize("NFC", label).split()) if type(label) is str else label


class Table:
    """Named columns of equal length, each converted only when a model asks for it.

    Attributes:
        source: What messages call the table.
        headers: The columns' names, as written.
        length: The number of rows.
        notes: What the user should know about how it was read.
        index: The rows' labels, if it came from pandas.
    """

    def __init__(
        self,
        source: str,
        headers: Sequence[Any],
        columns: Sequence[np.ndarray],
        file_rows: Sequence[int] | None = None,
        separator: str | None = None,
        index: Any = None,
    ) -> None:
        self.source, self.index = source, index
        self.headers = [str(header) for header in headers]
        self.length = len(columns[0]) if len(columns) else 0
        self.notes: list[str] = []
        self._columns = columns
        self._file_rows = file_rows
        self._spelling = Spelling(columns, separator)
        if not self.length:
            raise DataError(f"{source} has no rows of measurements.")

    def matches(self, name: Any) -> list[int]:
        """The columns with exactly this name or, failing that, with one that folds to it."""
        name = str(name)
        exact = [i for i, header in enumerate(self.headers) if header == name]
        return exact or [i for i, h in enumerate(self.headers) if folded(h) == folded(name)]

    def find(self, header: Any, purpose: str, cure: str) -> int:
        """The one column called `header`. `purpose` and `cure` complete the error if none is."""
        found = self.matches(header)
        if not found:
            raise DataError(
                f"{self.source} has no column {header!r}, {purpose}. "
                f"Its columns are {first_few(self.headers, 20, repr)}. {cure}"
            )
        if len(found) > 1:
            raise DataError(
                f"{self.source} has {len(found)} columns that could be {header!r}: "
                f"{first_few([self.headers[i] for i in found], 20, repr)}. "
                "Give each a name of its own."
            )
        return found[0]

    def place(self, column: int, row: int) -> str:
        """A cell's place, for a message: the row of a file, or the index into an array."""
        where = f"index {row}" if self._file_rows is None else f"row {self._file_rows[row]}"
        return f"{self.source}, {where}, column {self.headers[column]!r}"

    def numbers(self, column: int) -> np.ndarray:
        """A column as floats, with NaN for missing values. Any other text is an error."""
        cells = self._columns[column]
        if cells.dtype.kind in "fiub":
            values = cells.astype(float)
        elif cells.dtype.kind in "mM":
            raise DataError(f"{self.place(column, 0)}: {cells[0]} is not a number. {DATE_CURE}")
        elif (plain := self._plain(column)) is not None:
            values = plain
        else:
            values = np.array([self._number(c, column, i) for i, c in enumerate(cells.tolist())])
        if np.count_nonzero(infinite := np.isinf(values)):
            raise DataError(
                f"{self.place(column, int(infinite.argmax()))}: the value is infinite. "
                "Correct it, or leave the cell empty to mark it as missing."
            )
        return values

    def values(self, column: int) -> np.ndarray:
        """A column as a model receives it: floats, or else truth values or labels.

        Text among cells that are mostly numbers is a mistake, not a label.
        """
        cells = self._columns[column]
        if cells.dtype.kind == "b":
            return cells
        if cells.dtype.kind in "OUT" and self._plain(column) is None:
            texts = [cell.strip() if isinstance(cell, str) else cell for cell in cells.tolist()]
            words = [cell for cell in texts if isinstance(cell, str) and not is_missing(cell)]
            filled = len(words) + sum(is_number(c) for c in texts if not isinstance(c, str))
            labels = sum(not is_number(word) for word in words)
            meant_as_text = self._file_rows is None and not labels and len(words) == len(texts)
            if meant_as_text or (labels and 2 * labels >= filled):
                return np.array(["" if c is None or c != c else str(c) for c in texts])
        return self.numbers(column)

    def labels(self, column: int) -> list[Any]:
        """A column that names groups: numbers if a file's cells all are, and otherwise text."""
        cells = self._columns[column]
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
        if numeric and self._file_rows is not None:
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
        spelled: dict[float, str] = {}
        for cell in rows:
            text = str(labels[cell])
            number = int(text) if text.isdecimal() else self._number(cell, column, rows[cell])
            found[cell] = int(number) if number % 1 == 0 else number
            if (other := spelled.setdefault(number, text)) != text:
                raise DataError(
                    f"{self.place(column, rows[cell])}: {text!r} and {other!r} may be one group "
                    "or two. Spell them alike, or put a letter in each."
                )
        return found

    def _plain(self, column: int) -> np.ndarray | None:
        """A column of a text file, converted at once if it holds only ordinary numbers."""
        if not self._spelling.is_plain:
            return None
        cells = self._columns[column]
        try:  # float() would also take 1_000.
            return None if "_" in "".join(cells) else np.where(cells, cells, "nan").astype(float)
        except ValueError:
            return None

    def _number(self, cell: Any, column: int, row: int) -> float:
        if cell is None:
            return math.nan
        if isinstance(cell, numbers.Number) and not isinstance(cell, complex):
            return float(cell)  # type: ignore[arg-type]
        text = str(cell).strip()
        if is_missing(text):
            return math.nan
        with_point, with_comma = readings(text)
        if with_point is None or with_comma is None or with_point == with_comma:
            value = with_comma if with_point is None else with_point
            if value is not None:
                return value
            cure = "Correct it, or leave the cell empty to mark it as missing."
            raise DataError(
                f"{self.place(column, row)}: {text[:60]!r} is not a number. "
                f"{DATE_CURE if is_date(text) else cure}"
            )
        value = self._spelling.choose(text, with_point, with_comma)
        if value is None:
            raise DataError(
                f"{self.place(column, row)}: {text!r} could be {with_point:g} or {with_comma:g}. "
                "Save the table with decimal points, and no mark between thousands."
            )
        return value


def as_table(data: Any, expected: Collection[str] = (), labelled: bool = False) -> Table:
    """A table from a path, a DataFrame or a dict.

    `expected` names help find a file's header. In a `labelled` table, integers stay integers.
    """
    if isinstance(data, str | os.PathLike):
        from .layout import read_table

        return read_table(data, expected)
    if isinstance(data, Mapping):
        return _from_dict(data)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return _from_dict({name: data[name] for name in data.dtype.names})
    if hasattr(data, "columns") and hasattr(data, "iloc"):
        index = data.index
        if any(name in expected and name not in data.columns for name in data.index.names):
            data = data.reset_index()
        block = data.to_numpy()
        whole = block.dtype.kind in "fiu" and not labelled  # Faster than taking each column.
        columns = list(block.T) if whole else [_cells(c) for _, c in data.items()]
        return Table("The DataFrame", data.columns.tolist(), columns, index=index)
    raise DataError(
        "The data must be the path of a CSV, TSV or xlsx file, a pandas DataFrame, or a dict of "
        f"columns such as {{'t': times, 'y': values}}, not {type(data).__name__}."
    )


def _cells(column: Any) -> np.ndarray:
    """A column as an array. Masked cells, and pandas' missing ones, become None."""
    if isinstance(column, np.ma.MaskedArray):
        return np.array(column.tolist(), dtype=object)
    cells = np.asarray(column)
    if cells.dtype.kind == "O" and hasattr(column, "isna"):
        return np.where(np.asarray(column.isna()), np.array(None), cells)
    if cells.dtype.kind == "U" and isinstance(column, list | tuple):
        return np.array(column, dtype=object)
    return cells


def _from_dict(data: Mapping[Any, Any]) -> Table:
    columns = {}
    series = [name for name, column in data.items() if hasattr(column, "iloc")]
    for name in series[1:]:
        if reordered(data[series[0]].index, data[name].index):
            raise DataError(
                f"The data's columns {series[0]!r} and {name!r} have the same labels in different "
                "orders. Pass pd.DataFrame(data) to pair them by label, or take .to_numpy() of "
                "each to pair them by position."
            )
    for name, column in data.items():
        try:
            columns[name] = cells = _cells(column)
        except ValueError as error:
            raise DataError(f"The data's column {name!r} is not an array: {error}") from None
        if cells.ndim > 1:
            raise DataError(
                f"The data's column {name!r} has shape {cells.shape}. A column has one value "
                "for each row: split it into columns with names of their own."
            )
    lengths = {name: len(cells) for name, cells in columns.items() if cells.ndim}
    length = max(lengths.values(), default=1)
    if min(lengths.values(), default=1) != length:
        raise DataError(
            f"The data's columns differ in length: {lengths}. Give every column a value for "
            "each row, with NaN where one is missing."
        )
    filled = [cells if cells.ndim else np.full(length, cells) for cells in columns.values()]
    return Table("The data", list(columns), filled, index=data[series[0]].index if series else None)
