"""The layout of a table in a file: its preamble, header, units, comments, measurements and footer.

Nothing below the header that may be a measurement is left out without an error or a note.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np

from ..errors import DataError, first_few
from .cells import folded, is_missing, is_number, is_quantity, is_word
from .table import UNNAMED, Table

HEADER_WITHIN = 10_000  # Rows that are not empty. Instruments write long preambles.
MAX_CELLS = 50_000_000
_MOST_SUBHEADINGS = 3  # Rows between the header and the numbers.

# A cell that shows its row to be one of units: one in brackets, a ruled line, a compound such as
# mg/L or °C, a unit of time, or an SI unit with any prefix.
_UNIT = re.compile(
    r"[(\[{].*[)\]}]|[-=_:+]{3,}|(?:1|10\^?\d+)?[^\d]*[/%°^²³·].*"
    r"|(?i:(?:sec(?:ond)?|min(?:ute)?|hour|hr|day|week|year|yr|volt|deg(?:ree)?|count|unit)s?"
    r"|deg ?[cfk]|rad|rpm|pp[mb]|psi|m?bar|a\.?u\.?|od\d*|r[fl]u|ts|[hd])"
    r"|[pnuµμmckMG]?(?:[smgLlMVAKNJWF]|mol|Pa|Hz|[Oo]hm|Ω|eV)"
)
SUMMARY = re.compile(r"\b(?:(?:grand ?|sub)?totals?|sum|mean|average|avg)\b:?", re.IGNORECASE)
_STATISTIC = re.compile(r"(?:median|sd|std|st\.? ?dev|sem?|min|max|count):?", re.IGNORECASE)


class Row(NamedTuple):
    """A row that is not empty."""

    number: int  # In the file, from 1.
    cells: list[Any]  # Text is stripped, and an empty cell is "".
    fault: str = ""  # Why it cannot be used, should it prove to be one of measurements.

    def cell(self, column: int) -> object:
        return self.cells[column] if column < len(self.cells) else ""

    @property
    def is_comment(self) -> bool:
        """Whether it starts with a #, other than that of a spreadsheet's #N/A or #DIV/0!."""
        first = self.cells[0]
        return (
            type(first) is str and first[:1] == "#" and not re.match(r"#[A-Z/0]+[!?]$|#N/A", first)
        )


class Header(NamedTuple):
    """A row that may be the header. The better candidate compares greater."""

    hits: int  # How many of the expected names it holds.
    run: int  # How many of the first two rows below have numbers under them.
    support: int  # Without hits, how many of its cells head numbers; without a run, its words.
    earliness: int  # Of those rows, so that the first of two tables wins.
    fits: bool  # Whether it is as wide as they are.
    nearness: int  # Of a comment to them. A row that is no comment beats any comment.
    position: int  # Among the rows, negated.


def find_header(rows: Sequence[Row], names: set[str]) -> Header | None:
    """The row that holds most of the folded `names`, and has numbers below them."""
    rows = rows[:HEADER_WITHIN]
    plain = [i for i, row in enumerate(rows) if not row.is_comment]

    def rated(i: int, keys: Sequence[int], hits: int) -> Header:
        row, after = rows[i], bisect_right(plain, i)
        below = [rows[k] for k in plain[after : after + _MOST_SUBHEADINGS + 2]]
        below = below[len(_subheadings(below)) :][:2]
        run = list(takewhile(lambda r: any(is_quantity(r.cell(k)) for k in keys), below))
        nearness = i if row.is_comment else len(rows)
        if not run:
            return Header(hits, 0, sum(map(is_word, row.cells)), 0, False, nearness, -i)
        support = 0 if hits else sum(is_quantity(run[0].cell(k)) for k in keys)
        fits = len(row.cells) == len(run[0].cells)
        return Header(hits, len(run), support, -run[0].number, fits, nearness, -i)

    def with_names() -> Iterator[Header]:
        for i, row in enumerate(rows):
            text = folded("".join(map(str, row.cells)))
            if any(name in text for name in names):  # Quicker than folding each cell.
                cells = list(map(folded, row.cells))
                if keys := [k for k, cell in enumerate(cells) if cell in names]:
                    yield rated(i, keys, len(names.intersection(cells)))

    def with_words() -> Iterator[Header]:
        for i, row in enumerate(rows):
            if not any(map(is_quantity, row.cells)) or (i == 0 and not is_number(row.cells[0])):
                yield rated(i, range(len(row.cells)), 0)

    found = list(with_names()) or list(with_words())
    if not found:
        return None
    best = max(found)  # A header that is repeated starts at its first copy.
    first = next(h for h in found if rows[-h.position].cells == rows[-best.position].cells)
    return best._replace(position=first.position)


def _subheadings(rows: Sequence[Row]) -> Sequence[Row]:
    """The rows of text that stand above the first numbers, if they start with a row of units."""

    def is_text(row: Row) -> bool:
        return all(_is_unit(cell) or not is_quantity(cell) for cell in row.cells)

    block = list(takewhile(is_text, rows[: _MOST_SUBHEADINGS + 1]))
    if not 0 < len(block) <= min(_MOST_SUBHEADINGS, len(rows) - 1):
        return []
    return block if _has_units(block[0], rows[len(block)]) else []


def _is_unit(cell: object) -> bool:
    return isinstance(cell, str) and not is_missing(cell) and bool(_UNIT.fullmatch(cell[:60]))


def _has_units(row: Row, numbers: Row) -> bool:
    return any(_is_unit(cell) and not is_word(numbers.cell(k)) for k, cell in enumerate(row.cells))


def tabulate(source: str, header: Row, below: list[Row], separator: str | None) -> Table:
    """The table that a header and the rows below it hold. A workbook has no `separator`."""
    names = [str(cell) for cell in header.cells]
    names[0] = names[0].removeprefix("# ")  # As numpy.savetxt writes it.
    named = [k for k, name in enumerate(names) if name]
    notes: list[str] = []

    def note(rows: Sequence[Row], what: str) -> None:
        if rows:
            numbers = first_few([row.number for row in rows])
            notes.append(f"{source}: left out {what}, in row{'s' * (len(rows) > 1)} {numbers}.")

    # Beside a table in a workbook, people calculate. Such cells make no rows of their own.
    reach = None if separator else named[-1] + 1
    body = [row for row in below if not all(map(is_missing, row.cells[:reach]))]
    body, commented = _without_comments(source, body)
    note(commented, "numbers behind a #")
    subheadings = _subheadings(body)
    body = body[len(subheadings) :]
    note([row for row in subheadings if not _has_units(row, body[0])], "text under the header")
    end = _footer(body, named)
    note(body[end:], "a footer")
    body = body[:end]

    for row in body:
        if row.fault:
            raise DataError(f"{source}, row {row.number} {row.fault}")
    if separator is not None:
        _refuse_ragged_rows(source, header, body)
    width = max(len(row.cells) for row in (header, *body))
    if len(body) * width > MAX_CELLS:
        raise DataError(
            f"{source} has more than {MAX_CELLS:,} cells. Keep only what the fit needs."
        )
    grid = np.full((len(body), width), "", object)
    for i, row in enumerate(body):
        grid[i, : len(row.cells)] = row.cells
    names += [""] * (width - len(names))
    used = [k for k, name in enumerate(names) if name or (grid[:, k] != "").any()]
    headers = [names[k] or f"{UNNAMED}{k}" for k in used]
    table = Table(source, headers, [grid[:, k] for k in used], [r.number for r in body], separator)
    table.notes += notes
    return table


def _without_comments(source: str, rows: list[Row]) -> tuple[list[Row], list[Row]]:
    """The rows of data, and those that were commented out. Remarks are in neither.

    A # may also start a label, as in "#3", so a row is a comment only if it cannot be read so.
    """
    marked = [row for row in rows if row.is_comment]
    if not marked:
        return rows, []
    firsts = {row.cells[0] for row in rows if not row.is_comment}
    labelled = not any(map(is_quantity, firsts))
    commented, dropped = [], set()
    for row in marked:
        label = str(row.cells[0]).lstrip("# ")
        if any(map(is_number, row.cells[1:])):
            if not firsts or (labelled and label.isdecimal()) or not (label or labelled):
                continue
            if labelled and label not in firsts:
                raise DataError(
                    f"{source}, row {row.number}: {row.cells[0]!r:.60} could be a label, or start "
                    "a comment. Remove the #, or the row."
                )
            if not is_word(label) or labelled:
                commented.append(row)
        dropped.add(row.number)
    return [row for row in rows if row.number not in dropped], commented


def _footer(rows: list[Row], named: list[int]) -> int:
    """Where the summaries and remarks below the measurements start."""
    numeric = [k for k in named if any(is_quantity(row.cell(k)) for row in rows[:20])]
    start = len(rows)
    for i in range(len(rows) - 1, 0, -1) if numeric else ():
        row, number = rows[i], rows[i].cell(numeric[0])
        lead, *rest = (cell for cell in row.cells if cell != "")
        if is_word(lead) and SUMMARY.fullmatch(lead):
            if is_quantity(number) and any(lead in above.cells for above in rows[:i]):
                break  # It is a label.
            start = i
        elif is_word(lead) and _STATISTIC.fullmatch(lead):
            start = start if is_quantity(number) else i  # Alone, Max may be a label.
        elif is_word(lead) and not rest:
            start = i
        elif not is_word(number):
            break
        elif len(numeric) > 2 and all(is_quantity(row.cell(k)) for k in numeric[1:]):
            break  # Measurements, in a column of labels that began with numbers.
        elif row.fault or row.number > rows[i - 1].number + 1:  # Prose, or set apart by a gap.
            start = i
    return start


def _refuse_ragged_rows(source: str, header: Row, rows: list[Row]) -> None:
    """In text, a separator too many or too few moves every cell after it to another column."""
    width = len(header.cells)
    last = max(k for k, cell in enumerate(header.cells) if cell != "")
    ragged = [row for row in rows if len(row.cells) != last + 1]
    if not ragged:
        return
    whole = [row for row in rows if last < len(row.cells) <= width]
    numeric = {k for k in range(last + 1) if any(is_number(row.cell(k)) for row in whole)}
    for row in ragged:
        spilt = (
            whole and len(row.cells) > width and last not in numeric and is_number(row.cell(last))
        )
        if spilt or any(row.cells[width:]) or any(map(is_quantity, row.cells[last + 1 :])):
            raise DataError(
                f"{source}, row {row.number} has more cells than the header in row "
                f"{header.number} has names. Name every column; if numbers hold commas, separate "
                "the cells with semicolons."
            )
    # A lone cell is in its place, unless it is a row with commas for separators.
    enough = max(numeric, default=0) + 1
    short = [r for r in ragged if len(r.cells) < enough and (r.cells[1:] or "," in r.cells[0])]
    # Some programs drop only the empty cells that end a row. They keep those inside it, and with
    # columns of unequal length, the short rows are the last.
    lengths = [len(row.cells) for row in rows]
    tapers = len(short) > 1 and lengths == sorted(lengths, reverse=True)
    if short and not tapers and not any("" in row.cells[1:last] for row in rows):
        raise DataError(
            f"{source}, row {short[0].number} has fewer cells than the header in row "
            f"{header.number} has names, so any of them may be the missing one. Keep the "
            "separator of each empty cell."
        )
