"""Rows of a Series or a DataFrame that a model chooses by its time or its state.

Which they are is not known while it is traced, so pandas cannot hold them.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from pandas import DataFrame, Series

from ....graph.graph import SYMBOLIC
from ...array import Traced, has_traced, lift
from ...substitutes import Deferred
from ...symbolic.branches import require
from ...tape import refuse
from ..numpy.indexing import get, wrapped
from ..numpy.masks import Masked
from .column import column
from .tables import Table, as_array


def _numbers(table: Table) -> Any:
    if has_traced(table):
        return as_array(table)
    values = table.to_numpy()
    return values if values.dtype != object else table.to_numpy(float, na_value=np.nan)


def _is_numeric(table: Table) -> bool:
    return all(dtype.kind in "biuf" for dtype in np.ravel([table.dtypes]))


def row_at(table: Table, position: Traced) -> Any:
    """table.iloc[position]"""
    if position.ndim:
        raise refuse("several rows are chosen by traced labels", "Index .to_numpy() instead")
    if position.level == SYMBOLIC and _is_numeric(table):
        found = get(_numbers(table), position)
        return found if isinstance(table, Series) else Series(column(found), table.columns)
    position, last = wrapped(position, len(table)), len(table) - 1
    if position.level < SYMBOLIC:
        return table.iloc[int(position)]
    if isinstance(table, DataFrame):
        return _Columns(table, lambda cells: row_at(cells, position))
    # Text cannot be selected by arithmetic, so each row is a path.
    return table.iloc[next((i for i in range(last) if position == i), last)]


def selected(table: Table, mask: Traced) -> "_ChosenRows | _Cells":
    """table[mask]"""
    return _ChosenRows(table, mask) if isinstance(table, DataFrame) else _Cells(table, mask)


class _Columns(Deferred):
    """A part of a DataFrame, which is taken of each column only when that is asked for."""

    def __init__(self, table: DataFrame, part: Callable[[Table], Any]) -> None:
        self._table, self._part = table, part

    def __getitem__(self, names: Any) -> Any:
        return self._part(self._table[names])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._table.columns:
            raise AttributeError(name)
        return self[name]

    def __iter__(self) -> Iterator[Any]:
        return (self[name] for name in self._table.columns)


class _Selection:
    """What a selection of cells and one of rows have in common."""

    _table: Table
    mask: Traced

    empty = property(lambda self: ~self.mask.any())
    iloc = iat = property(lambda self: _Positions(self._table, self.mask))
    index = property(lambda self: Masked(self._table.index.to_numpy(), self.mask))

    def len(self) -> Any:
        return self.mask.sum()

    def head(self, n: int = 5) -> Any:
        count = n if n >= 0 else self.len() + n
        return selected(self._table, self.mask & (self.mask.cumsum() <= count))

    def tail(self, n: int = 5) -> Any:
        skipped = self.len() - n if n >= 0 else -n
        return selected(self._table, self.mask & (self.mask.cumsum() > skipped))

    def to_numpy(self) -> Masked:
        return Masked(_numbers(self._table), self.mask, -self._table.ndim)

    values = property(to_numpy)


class _Positions:
    def __init__(self, table: Table, mask: Traced) -> None:
        self.table, self.mask = table, mask

    def __getitem__(self, key: Any) -> Any:
        row, *columns = key if type(key) is tuple else (key,)
        table = self.table.iloc[:, *columns] if columns else self.table
        return row_at(table, Masked(np.arange(len(table)), self.mask)[row])


class _ChosenRows(_Selection, _Columns):
    def __init__(self, table: DataFrame, mask: Traced) -> None:
        super().__init__(table, lambda columns: selected(columns, mask))
        self.mask = mask

    __iter__ = __len__ = __bool__ = Masked.__array__


class _Cells(_Selection, Masked):
    """As a Series, its reductions skip NaN, and a subscript would be a label."""

    def __init__(self, series: Series, mask: Traced) -> None:
        self._table, self.mask, self.axis = series, mask, -1

    whole = property(lambda self: self.to_numpy().whole)

    def like(self, whole: Any) -> "_Cells":
        return _Cells(Series(column(lift(whole)), self._table.index), self.mask)

    __getitem__ = Masked.__array__

    def item(self) -> Any:
        require(self.len() == 1, ValueError("only one cell can be converted to a number"))
        return self.iloc[0]

    def _known(self) -> Masked:
        return Masked(self.whole, self.mask & (self.whole == self.whole))

    def sum(self, axis: int | None = None) -> Any:
        return self._known().sum(axis)

    def mean(self, axis: int | None = None) -> Any:
        return self._known().mean(axis)

    def prod(self) -> Any:
        return self._known().prod()

    def max(self) -> Any:
        known = self._known()
        largest = np.where(known.mask, known.whole, -np.inf).max()
        return np.where(known.mask.any(), largest, np.nan)
