"""Finding the table in a file as people save them: its separator, its header and its rows."""

import io
import os
import re
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..errors import DataError
from .cells import is_missing, is_number
from .table import Table, folded

_WORKBOOKS = (".xlsx", ".xlsm")
_OTHER_WORKBOOKS = (".xls", ".xlsb", ".ods", ".numbers")
_SPACES = r"\s+"
_HEADER_WITHIN = 200  # Rows: instruments write long preambles.

Rows = list[tuple[int, list[Any]]]  # Each row that is not empty, with its number in the file.


def read_table(path: str | os.PathLike[str], expected: Collection[str]) -> Table:
    """The table in a CSV, TSV or xlsx file, whose header should hold the `expected` names."""
    file, names = Path(path).expanduser(), {folded(name) for name in expected}
    if file.suffix.lower() in _OTHER_WORKBOOKS:
        raise DataError(f"{file}: {file.suffix} files are not read. Save it as xlsx or CSV.")
    try:
        if file.suffix.lower() in _WORKBOOKS:
            return _read_workbook(file, names)
        return _read_text(file, names)
    except OSError as error:
        raise DataError(f"Cannot read {file}: {error.strerror or error}.") from None


def _read_text(file: Path, names: set[str]) -> Table:
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise DataError(
            f"{file} is not UTF-8 text (at byte {error.start}). Save it as 'CSV UTF-8' or xlsx."
        ) from None
    if "\0" in text:
        raise DataError(f"{file} is not UTF-8 text. Save it as 'CSV UTF-8' or xlsx.")
    lines = text.rstrip("\x1a").split("\n")
    separator = _separator(lines)
    try:
        frame = pd.read_csv(
            io.StringIO("\n".join(lines)),
            sep=separator,
            header=None,
            names=range(1 + _most_separators(lines, separator)),
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=separator != "\t",
        )
    except (pd.errors.ParserError, pd.errors.EmptyDataError) as error:
        raise DataError(
            f"{file} cannot be split into cells. Check that its quotation marks are closed. "
            f"({str(error).strip()})"
        ) from None
    return _table(str(file), _rows(frame), names, separator)


def _separator(lines: list[str]) -> str:
    """The mark that most lines hold. Commas come late, since they may be decimal marks."""
    filled = [line for line in lines if line.strip() and not line.startswith("#")]
    sample = [re.sub(r'"[^"]*"', "", line) for line in filled[-_HEADER_WITHIN:]]
    numeric = [line for line in sample if re.search(r"\d", line)] or sample
    counts = {mark: sum(mark in line for line in numeric) for mark in "\t;|,"}
    counts[_SPACES] = sum(len(line.split()) > 1 for line in numeric)
    for mark, count in counts.items():
        if 2 * count > len(numeric):
            return mark
    return max(",;\t|", key=counts.__getitem__)


def _most_separators(lines: list[str], separator: str) -> int:
    """At least as many as any row has, even one that a quoted line break splits."""
    most = count = quotes = 0
    for line in lines:
        count += len(line.split()) if separator == _SPACES else line.count(separator)
        quotes += line.count('"')
        most = max(most, count)
        if quotes % 2 == 0 or count > 10_000:
            count = quotes = 0
    return most


def _read_workbook(file: Path, names: set[str]) -> Table:
    content = io.BytesIO(file.read_bytes())
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # About styles that it drops.
            frames = pd.read_excel(
                content, None, header=None, dtype=object, na_filter=False, engine="openpyxl"
            )
    except Exception as error:  # A damaged workbook can fail in the zip, XML or sheet reader.
        raise DataError(
            f"{file} is not a readable xlsx workbook ({error}). Save it again as xlsx or CSV."
        ) from None
    sheets = {sheet: rows for sheet, frame in frames.items() if (rows := _rows(frame))}
    if not sheets:
        raise DataError(f"{file} is empty.")
    found = {sheet: max(_hits(row, names) for _, row in rows) for sheet, rows in sheets.items()}
    first, *others = [sheet for sheet in sheets if found[sheet] == max(found.values())]
    source = f"{file}, sheet {first!r}" if len(frames) > 1 else str(file)
    table = _table(source, sheets[first], names, None)
    if others:
        table.notes.append(
            f"Only sheet {first!r} of {file} was read, though {others[0]!r} would also serve. "
            "To fit another sheet, move it to the front."
        )
    return table


def _rows(frame: pd.DataFrame) -> Rows:
    cells = frame.to_numpy(dtype=object, na_value="").tolist()
    stripped = ([c.strip() if isinstance(c, str) else c for c in row] for row in cells)
    return [(i, row) for i, row in enumerate(stripped, 1) if any(cell != "" for cell in row)]


def _hits(row: list[Any], names: set[str]) -> int:
    return len(names & {folded(cell).lstrip("#") for cell in row})


def _header(rows: Rows, names: set[str]) -> int:
    """The first row with the most expected names, and then with the most text."""

    def merit(index: int) -> tuple[int, int]:
        row = rows[index][1]
        words = sum(not (is_number(cell) or is_missing(str(cell))) for cell in row)
        return _hits(row, names), words

    return max(range(min(len(rows), _HEADER_WITHIN)), key=merit)


def _is_comment(row: list[Any]) -> bool:
    first = str(row[0])
    alone = all(cell == "" for cell in row[1:])
    return first.startswith("#") and (alone or first[1:2] in ("", " ")) and not is_missing(first)


def _table(source: str, rows: Rows, names: set[str], separator: str | None) -> Table:
    if not rows:
        raise DataError(f"{source} is empty.")
    index = _header(rows, names)
    header_row, cells = rows[index]
    if not _hits(cells, names) and all(is_number(c) or is_missing(str(c)) for c in cells):
        raise DataError(f"{source} has no header. Add a first row that names each column.")
    if separator == _SPACES and cells[0] == "#":
        cells = cells[1:]
    header = [str(cell) for cell in cells]
    header[0] = header[0].removeprefix("# ")  # As numpy.savetxt writes it.
    named = [i for i, name in enumerate(header) if name]
    if not named:
        raise DataError(f"{source} has no header. Add a first row that names each column.")
    body = [(number, row) for number, row in rows[index + 1 :] if not _is_comment(row)]
    if separator is not None:
        for number, row in body:
            if any(row[named[-1] + 1 :]):
                raise DataError(
                    f"{source}, row {number} has more cells than the header in row {header_row} "
                    "has names. Name every column; if numbers have decimal commas, separate "
                    "the cells with semicolons."
                )
    body = [(n, row) for n, row in body if not all(is_missing(str(row[i])) for i in named)]
    columns = [np.array([row[i] for _, row in body], dtype=object) for i in named]
    return Table(source, [header[i] for i in named], columns, [n for n, _ in body], separator)
