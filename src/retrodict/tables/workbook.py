"""Tables in xlsx workbooks: which sheet is meant, and what its cells hold as the user sees them."""

import io
import warnings
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import iterparse
from zipfile import ZipFile

import openpyxl
from openpyxl.utils import range_boundaries
from openpyxl.worksheet._read_only import ReadOnlyWorksheet

from ..errors import DataError
from .cells import Merged, Unreadable
from .layout import MAX_CELLS, Header, Row, find_header, tabulate
from .table import Table

MAX_UNPACKED = 2_000_000_000  # Bytes.

_UNCOMPUTED = Unreadable(
    "its formula has never been computed. Open the workbook in a spreadsheet, and save it."
)
_HIDDEN = "is hidden, so it may be meant to be left out. Unhide it, or delete it."


class _Sheet(NamedTuple):
    title: str
    visible: bool
    rows: list[Row]
    header: Header
    merges: list[str]


def read_workbook(file: Path, names: set[str]) -> Table:
    """The table in the first visible sheet that has most of the folded `names`."""
    content = io.BytesIO(file.read_bytes())
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # About styles that it drops.
            sheets, count = _sheets(file, content, names)
    except (DataError, MemoryError):
        raise
    except Exception as error:  # A damaged workbook can fail in the zip, XML or sheet reader.
        raise DataError(
            f"{file} is not a readable xlsx workbook ({error}). Save it again as xlsx or CSV."
        ) from None
    if not sheets:
        raise DataError(f"{file} is empty, or has no header. Add a row that names each column.")
    best = max((sheet.header.hits, sheet.visible) for sheet in sheets)
    first, *others = sorted(
        (sheet for sheet in sheets if (sheet.header.hits, sheet.visible) == best),
        key=lambda sheet: not sheet.header.run,  # A sheet of notes may name the columns too.
    )
    if not first.visible:
        raise DataError(
            f"{file}: only the hidden sheet {first.title!r} has the model's columns. Unhide it, or "
            "give a visible sheet those headers."
        )
    header, *below = first.rows[-first.header.position :]
    _spread(first.merges, header, below)
    source = f"{file}, sheet {first.title!r}" if count > 1 else str(file)
    table = tabulate(source, header, below, None)
    if others and others[0].header.run:
        table.notes.append(
            f"Only sheet {first.title!r} of {file} was read, though {others[0].title!r} would also "
            "serve. To fit another sheet, move it to the front."
        )
    return table


def _sheets(file: Path, content: io.BytesIO, names: set[str]) -> tuple[list[_Sheet], int]:
    """The sheets that have a header, and how many there are in all."""
    archive = ZipFile(content)
    if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED:
        raise DataError(f"{file} unpacks to over {MAX_UNPACKED:,} bytes. Save the table as CSV.")
    # XlsxWriter stores 0 for each formula, and asks the spreadsheet to compute them on loading.
    stale = any(
        name.endswith("workbook.xml") and b'fullCalcOnLoad="1"' in archive.read(name)
        for name in archive.namelist()
    )
    book, sheets = openpyxl.load_workbook(content, read_only=True, data_only=True), []
    for sheet in book.worksheets:
        rows, merges = _rows(file, sheet, stale)
        if header := find_header(rows, names):
            sheets.append(_Sheet(sheet.title, sheet.sheet_state == "visible", rows, header, merges))
    return sheets, len(book.worksheets)


def _rows(file: Path, sheet: ReadOnlyWorksheet, stale: bool) -> tuple[list[Row], list[str]]:
    """A sheet's rows, and its merged ranges."""
    sheet.reset_dimensions()  # Some programs state them wrongly.
    formulas, hidden, merges = _markup(sheet)
    rows, count = [], 0
    for number, row in enumerate(sheet.iter_rows(), 1):
        if (count := count + len(row)) > MAX_CELLS:
            raise DataError(f"{file} has more than {MAX_CELLS:,} cells. Save the table as CSV.")
        cells: list[object] = []
        for cell in row:
            value = cell.value.strip() if isinstance(cell.value, str) else cell.value
            if cell.data_type == "e" and value != "#N/A":
                value = Unreadable(f"it holds the error {value}. Correct it, or leave it empty.")
            elif cell.data_type == "n" and (value is None or (stale and value == 0)):
                value = _UNCOMPUTED if getattr(cell, "coordinate", "") in formulas else value
            cells.append("" if value is None else value)
        while cells and cells[-1] == "":
            cells.pop()
        if cells:
            rows.append(Row(number, cells, _HIDDEN if str(number) in hidden else ""))
    return rows, merges


def _markup(sheet: ReadOnlyWorksheet) -> tuple[set[str], set[str], list[str]]:
    """The cells with formulas, the hidden rows and the merged ranges (ECMA-376, part 1, 18.3.1).

    openpyxl gives these only if it builds the whole sheet in memory, and then without the values.
    """
    formulas: set[str] = set()
    hidden, merges = set(), []
    with sheet._get_source() as source:
        for _, element in iterparse(source):
            tag = element.tag.rpartition("}")[2]
            if tag == "row":
                formulas.update(c.get("r", "") for c in element if c.find("{*}f") is not None)
                if element.get("hidden") in ("1", "true"):
                    hidden.add(element.get("r", ""))
                element.clear()
            elif tag == "mergeCell":
                merges.append(element.attrib["ref"])
    return formulas - {""}, hidden, merges


def _spread(merges: list[str], header: Row, below: list[Row]) -> None:
    """Repeat the value of each merged range over its cells, as a subject is over its rows.

    A name that spans columns is repeated too, so that replicates under it are not overlooked.
    """
    rows = {row.number: row for row in (header, *below)}
    width, end = max(len(row.cells) for row in rows.values()), max(rows)
    for merge in merges:
        left, top, right, bottom = (edge or 0 for edge in range_boundaries(merge))
        if top not in rows or (value := rows[top].cell(left - 1)) == "":
            continue
        if isinstance(value, str) and top != header.number:
            right = left  # A remark across a row says nothing of the other columns.
        elif type(value) in (int, float) and top != header.number:
            value = Merged(value)  # type: ignore[arg-type]
        for number in range(top, 1 + (top if top == header.number else min(bottom, end))):
            if number in rows:
                cells, stop = rows[number].cells, min(right, width)
                cells += [""] * (stop - len(cells))
                start = left - (number > top)
                cells[start:stop] = [value] * (stop - start)
