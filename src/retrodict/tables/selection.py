"""The selection of a model's columns: unnamed ones, times in a chosen unit, and unused ones."""

from collections.abc import Collection, Sequence
from functools import partial

import numpy as np

from ..errors import DataError
from .cells import is_missing, is_number, is_quantity
from .layout import SUMMARY
from .table import UNNAMED, Table
from .times import is_date, read_times, request


def settle_unnamed(table: Table, expected: Collection[object], axis: object) -> None:
    """Set aside the columns with no name, but for those that are asked for or are the `axis`.

    pandas and R write an index with no name. It may be the time, or only number the rows.
    """
    if asked := request(axis):
        axis = axis if table.matches(axis) else asked.headers[-1]
    headers = table.headers if table.from_file else table.headers[:1]
    spare = {i for i, h in enumerate(headers) if h.startswith(UNNAMED) and h not in expected}
    if 0 in spare and axis is not None and not table.matches(axis) and _may_be_axis(table):
        spare.remove(0)
        table.presumed, table.headers[0] = table.headers[0], str(axis)
    named = [i for i in range(len(table.headers)) if i not in spare]
    for i in sorted(spare - {0}):
        _check_stray_numbers(table, i, {i - 1, i + 1} - spare - {len(table.headers)})
    table.unnamed = [table.headers[i] for i in sorted(spare)]
    table.headers = [table.headers[i] for i in named]
    table.columns = [table.columns[i] for i in named]


def _may_be_axis(table: Table) -> bool:
    """Whether the first column holds numbers or times, other than a count of the rows."""
    texts = [str(cell).removesuffix(".0") for cell in table.columns[0]]
    counts = [list(map(str, range(first, first + table.length))) for first in (0, 1)]
    return all(map(is_quantity, texts)) and texts not in counts


def _check_stray_numbers(table: Table, column: int, neighbours: set[int]) -> None:
    """Numbers under no name may be replicates, or have slipped out of the next column."""
    numbers = np.array([is_number(cell) for cell in table.columns[column]])
    for beside in neighbours if numbers.any() else ():
        cells = table.columns[beside]
        if all(map(is_missing, cells[numbers])) and any(map(is_number, cells)):
            raise DataError(
                f"{table.where(int(numbers.argmax()))} has a number under no name, and none under "
                f"{table.headers[beside]!r} beside it. Move it there, or name its column."
            )
    if neighbours and min(neighbours) < column and 2 * numbers.sum() > table.length:
        table.notes.append(
            f"{table.source}: left out a column of numbers with no name, {table.headers[column]!r}."
        )


def check_unused(table: Table, used: Collection[int]) -> None:
    """Refuse a fit if a column that it ignores shows that it may have misread the table."""
    for i, cells in enumerate(table.columns) if table.presumed else ():
        if i not in used and any(map(is_quantity, cells.tolist())):
            name = table.headers[0]
            raise DataError(
                f"{table.source} has no column {name!r}. It could be {table.headers[i]!r}, or the "
                f"first column, which has no name. Say which, as in columns={{{name!r}: "
                f"{table.presumed!r}}} or --column '{name}={table.presumed}'."
            )
    if table.from_file and 0 not in used:
        labels = table.columns[0].tolist()
        summaries = [x for x in dict.fromkeys(labels) if isinstance(x, str) and SUMMARY.search(x)]
        if 0 < len(summaries) < len(set(labels)):
            raise DataError(
                f"{table.place(0, labels.index(summaries[0]))}: {summaries[0][:60]!r} seems to sum "
                "up other rows. Delete such rows; or, if they are measurements, this column."
            )


def convert_times(table: Table, expected: Collection[object], group: object) -> None:
    """Put a column of numbers, named as it was asked for, in the place of each column of times."""
    replaced: set[int] = set()
    for name in dict.fromkeys(map(str, expected)):
        if table.matches(name) or not (asked := request(name)):
            continue
        purpose, cure = f"which {name!r} asks for", "Correct the header in that phrase."
        found = [table.find(header, purpose, cure) for header in asked.headers]
        columns = [table.readable(i) for i in found]
        if asked.elapsed and not any(map(is_date, columns[0])):
            _refuse_unused_dates(table, name, group)
        place = partial(table.place, found[-1])
        values = read_times(asked, columns, _groups(table, group), place)
        if table.presumed is not None and 0 in found:
            table.headers[0], table.columns[0] = name, values
        else:
            table.headers.append(name)
            table.columns.append(values)
            replaced.update(found)
    for i in sorted(replaced.difference(*map(table.matches, expected)), reverse=True):
        del table.headers[i], table.columns[i]


def _groups(table: Table, group: object) -> Collection[Sequence[int]]:
    if group is None or not (found := table.matches(group)):
        return [range(table.length)]
    rows: dict[object, list[int]] = {}
    for row, label in enumerate(table.labels(found[0])):
        rows.setdefault(label, []).append(row)
    return rows.values()


def _refuse_unused_dates(table: Table, name: str, group: object) -> None:
    """Times of day cannot show a gap of days, which a column of dates beside them does."""
    for header, cells in zip(table.headers, table.columns, strict=True):
        if is_date(cells[0]) and any(len(set(cells[rows])) > 1 for rows in _groups(table, group)):
            raise DataError(
                f"{table.source}: {name!r} would ignore the dates in {header!r}. Ask for "
                f"'{header} + {name}'."
            )
