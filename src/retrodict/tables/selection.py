"""Columns that a header alone does not give: those with no name, and times in a chosen unit."""

from collections.abc import Collection, Sequence
from functools import partial

import numpy as np

from ..errors import DataError
from .cells import is_missing, is_number, is_quantity
from .table import UNNAMED, Table
from .times import is_date, read_times, request


def settle_unnamed(table: Table, expected: Collection[object], axis: object) -> None:
    """Set aside the columns with no name, but for those that are asked for or are the `axis`.

    pandas and R write an index with no name. It may be the time, or only number the rows.
    """
    if asked := request(axis):
        axis = axis if table.matches(axis) else asked.headers[-1]
    spare = [i for i, h in enumerate(table.headers) if h.startswith(UNNAMED) and h not in expected]
    if spare[:1] == [0] and axis is not None and not table.matches(axis):
        cells = table.columns[0].tolist()
        counts = [list(map(str, range(first, first + len(cells)))) for first in (0, 1)]
        if (
            all(map(is_quantity, cells))
            and [str(c).removesuffix(".0") for c in cells] not in counts
        ):
            table.presumed = table.headers[spare.pop(0)]
            table.headers[0] = str(axis)
    named = [i for i in range(len(table.headers)) if i not in spare]
    for i in spare:
        if named and i > named[0]:
            _check_stray_numbers(table, i, named)
    table.unnamed = [table.headers[i] for i in spare]
    table.headers = [table.headers[i] for i in named]
    table.columns = [table.columns[i] for i in named]


def _check_stray_numbers(table: Table, column: int, named: list[int]) -> None:
    """Numbers under no name may be replicates, or have slipped out of the next column."""
    numbers = np.array([is_number(cell) for cell in table.columns[column].tolist()])
    for beside in {column - 1, column + 1}.intersection(named) if numbers.any() else ():
        if all(map(is_missing, table.columns[beside][numbers])):
            raise DataError(
                f"{table.where(int(numbers.argmax()))} has a number under no name, and none under "
                f"{table.headers[beside]!r} beside it. Move it there, or name its column."
            )
    if 2 * numbers.sum() > table.length:
        table.notes.append(
            f"{table.source}: left out a column of numbers with no name, {table.headers[column]!r}."
        )


def confirm_presumed(table: Table, used: Collection[int]) -> None:
    """Refuse an unnamed column as the model's first input, if one that is not `used` may be it."""
    if table.presumed is None:
        return
    for i, cells in enumerate(table.columns):
        if i not in used and any(map(is_quantity, cells.tolist())):
            name = table.headers[0]
            raise DataError(
                f"{table.source} has no column {name!r}. It could be {table.headers[i]!r}, or the "
                f"first column, which has no name. Say which, as in columns={{{name!r}: "
                f"{table.presumed!r}}} or --column '{name}={table.presumed}'."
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
