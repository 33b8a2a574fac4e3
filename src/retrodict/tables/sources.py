"""From a path, a DataFrame or a dict to a table with the columns that a model asks for."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import DataError
from .cells import folded
from .delimited import read_delimited
from .selection import convert_times, settle_unnamed
from .table import Table
from .times import request

_WORKBOOKS = (".xlsx", ".xlsm")
_OTHER_WORKBOOKS = (".xls", ".xlsb", ".ods", ".numbers")


def as_table(
    data: Any, expected: Collection[object] = (), axis: object = None, group: object = None
) -> Table:
    """A table from a path, a DataFrame or a dict.

    Args:
        data: What the user gave.
        expected: The headers that the user has named. They help to find a file's table.
        axis: The header of the model's first input.
        group: The header of the column that parts the rows into groups.
    """
    headers = [*expected, *(h for asked in map(request, expected) if asked for h in asked.headers)]
    if isinstance(data, str | os.PathLike):
        table = _from_file(Path(data).expanduser(), {folded(name) for name in headers} - {""})
    elif isinstance(data, Mapping):
        table = _from_dict(data)
    elif isinstance(data, np.ndarray) and data.dtype.names:
        table = _from_dict({name: data[name] for name in data.dtype.names})
    elif hasattr(data, "columns") and hasattr(data, "iloc"):
        table = _from_frame(data, headers, labelled=group is not None)
    else:
        raise DataError(
            "The data must be the path of a CSV, TSV or xlsx file, a pandas DataFrame, or a dict "
            f"of columns such as {{'t': times, 'y': values}}, not {type(data).__name__}."
        )
    settle_unnamed(table, headers, axis)
    convert_times(table, expected, group)
    return table


def _from_file(file: Path, names: set[str]) -> Table:
    if file.suffix.lower() in _OTHER_WORKBOOKS:
        raise DataError(f"{file}: {file.suffix} files are not read. Save it as xlsx or CSV.")
    try:
        if file.suffix.lower() not in _WORKBOOKS:
            return read_delimited(file, names)
        from .workbook import read_workbook  # openpyxl is slow to import.

        return read_workbook(file, names)
    except OSError as error:
        raise DataError(f"Cannot read {file}: {error.strerror or error}.") from None


def _from_frame(frame: Any, headers: Collection[object], labelled: bool) -> Table:
    """In a `labelled` table, integers stay integers."""
    index = frame.index
    if any(name in headers and name not in frame.columns for name in index.names):
        frame = frame.reset_index()
    block = frame.to_numpy()
    whole = block.dtype.kind in "fiu" and not labelled  # Faster than taking each column.
    columns = list(block.T) if whole else [_cells(column) for _, column in frame.items()]
    return Table("The DataFrame", frame.columns.tolist(), columns, index=index)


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


def reordered(a: Any, b: Any) -> bool:
    """Whether two indexes hold the same labels in different orders."""
    return len(a) == len(b) and not a.equals(b) and set(a) == set(b)
