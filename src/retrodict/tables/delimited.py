"""Tables in text files: cells between separators, or in columns that are aligned with spaces."""

import csv
import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from ..errors import DataError
from ..runtime.files import read_text
from .cells import folded, is_number, is_quantity
from .layout import HEADER_WITHIN, Row, find_header, tabulate
from .table import Table

MAX_BYTES = 500_000_000

_SPACE = " "
_SEPARATORS = "\t;|," + _SPACE  # The first wins a tie. Commas come late, as they may be decimal.
# Ways to find the cells between spaces. A # at the start stays with the first cell, and a unit in
# brackets with its name.
_WORDS = re.compile(r'(?:^\s*#\s*)?(?:"[^"]*"|\S+)(?: [(\[][^()\[\]]*[)\]])?')
_PHRASES = re.compile(r"(?:^\s*#\s*)?\S+(?: \S+)*")  # Two spaces part them.
_PATTERNS = _WORDS, _PHRASES
_SAMPLE = 1000  # Rows that show how a file is aligned.


def read_delimited(file: Path, names: set[str]) -> Table:
    """The table in a text file. Its separator is the one that shows the best header."""
    text = read_text(file, MAX_BYTES)
    lines = text.split("\n")
    head = "".join(islice(filter(None, lines), HEADER_WITHIN))
    if not head.strip():
        raise DataError(f"{file} is empty.")
    found = []
    for separator in [mark for mark in _SEPARATORS if mark in head] or ",":
        rows = list(islice(_rows(lines, separator), HEADER_WITHIN))
        if header := find_header(rows, names):
            row, *below = rows[-header.position :]
            parts = len(row.cells) > 1, any(len(other.cells) > 1 for other in below)
            found.append(((header.hits, header.run, header.support, parts), separator, row))
    if not found:
        raise DataError(
            f"{file} has no header in its first {HEADER_WITHIN:,} rows. Add a first row that "
            "names each column."
        )
    _, separator, row = max(found, key=lambda candidate: candidate[0])
    below = [other for other in _rows(lines, separator) if other.number > row.number]
    if below and _has_row_names(row, below, lines):
        row = row._replace(cells=["", *row.cells])
    elif separator == _SPACE:
        row, below = _aligned(row, below, lines, names)
    return tabulate(str(file), row, below, separator)


def _rows(lines: list[str], separator: str) -> Iterator[Row]:
    """The rows that are not empty, each numbered by the line on which it starts."""
    if separator == _SPACE:
        for number, line in enumerate(lines, 1):
            if any(cells := _cells(_WORDS, line)):
                yield Row(number, cells)
        return
    # A quotation that is never closed runs to the end, where it takes in the last item.
    unclosed = "has a quotation that does not end. Check its quotation marks."
    ended = (f"{line}\n" for line in (*lines, "\0"))
    reader, number = csv.reader(ended, delimiter=separator, skipinitialspace=True), 1
    try:
        for texts in reader:
            fault = ""
            if reader.line_num > number:
                # Two stray marks, such as dittos, make one cell of all that is between them.
                inside = [text.split(separator) for text in texts if "\n" in text]
                swallowed = any(len(x) >= len(texts) and any(map(is_number, x)) for x in inside)
                fault = unclosed if swallowed or reader.line_num > len(lines) else ""
            stripped = list(map(str.strip, texts))
            if fault:
                yield Row(number, [0], fault)  # A number, so that it passes for no remark.
            elif any(stripped) and number <= len(lines):
                yield Row(number, stripped)
            number = reader.line_num + 1
    except csv.Error:  # A cell is longer than any that is meant.
        yield Row(number, [0], unclosed)


def _cells(pattern: re.Pattern[str], line: str) -> list[str]:
    return [cell.strip().strip('"') for cell in pattern.findall(line)]


def _has_row_names(header: Row, rows: list[Row], lines: list[str]) -> bool:
    """Whether R's write.table wrote it: each row starts with a quoted name that has no header."""
    width = len(header.cells) + 1
    return lines[header.number - 1].startswith('"') and all(
        len(row.cells) == width and line.startswith('"') and line.count('"') < 2 * width
        for row in rows
        for line in [lines[row.number - 1]]
    )


def _aligned(
    header: Row, rows: list[Row], lines: list[str], expected: set[str]
) -> tuple[Row, list[Row]]:
    """The rows of a file with spaces for separators, split again in the light of the header.

    A cell may hold single spaces where wider gaps part the cells. A row with too few cells has
    blanks, and then each cell belongs to the name above it, provided that the file is aligned.
    """
    title = lines[header.number - 1].expandtabs()
    texts = [lines[row.number - 1].expandtabs() for row in rows]
    sample = [
        text
        for row, text in zip(rows[:_SAMPLE], texts, strict=False)
        if not row.is_comment and any(map(is_quantity, row.cells))
    ]
    counts = Counter(n for text in sample for n in {len(p.findall(text)) for p in _PATTERNS})
    del counts[1]  # Any line without a wide gap is one phrase.

    def merit(pattern: re.Pattern[str]) -> tuple[int, int]:
        names = _cells(pattern, title)
        return len(expected.intersection(map(folded, names))), counts[len(names)]

    pattern = max(_PATTERNS, key=merit)
    names, spans = _cells(pattern, title), [match.span() for match in pattern.finditer(title)]
    margin = spans[0][0]
    if sample and all(re.match(r" *\S+ ", text[:margin]) for text in sample):
        names, spans = ["", *names], [(0, margin - 1), *spans]  # As pandas and R print row labels.
    width = len(names)

    def fitting(text: str, patterns: Iterable[re.Pattern[str]] = _PATTERNS) -> list[str] | None:
        return next((cells for p in patterns if len(cells := _cells(p, text)) == width), None)

    is_aligned = "  " in title and all(_placed(text, spans) for text in sample if fitting(text))
    # Where cells hold spaces, a row with a blank may have as many words as there are names.
    spaced = any(fitting(text, [_PHRASES]) and not fitting(text, [_WORDS]) for text in sample)

    def split(row: Row, text: str) -> Row:
        cells = _placed(text, spans) if is_aligned else None
        if cells := cells or fitting(text, [_PHRASES] if spaced else _PATTERNS):
            return Row(row.number, cells)
        if row.is_comment:
            return Row(row.number, [text.strip()])
        return row._replace(
            fault=f"has {len(row.cells)} cells for the {width} names in row {header.number}, and "
            "they do not line up. Write NA in each empty cell, and no space inside a cell."
        )

    return Row(header.number, names), list(map(split, rows, texts))


def _placed(line: str, names: list[tuple[int, int]]) -> list[str] | None:
    """A line's cells by column, if each stands under a name of its own. `names` are their spans."""
    starts, ends = zip(*names, strict=True)
    for pattern in (_PHRASES, _WORDS) if "  " in line.strip() else (_WORDS,):
        cells = [""] * len(names)
        for match in pattern.finditer(line):
            column = bisect_right(ends, match.start())
            if bisect_left(starts, match.end()) != column + 1 or cells[column]:
                break
            cells[column] = match[0].strip('"')
        else:
            return cells
    return None
