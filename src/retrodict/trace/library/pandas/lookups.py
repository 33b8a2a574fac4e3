"""The rows of a Series or a DataFrame at a traced label, position or time."""

from functools import partial
from typing import Any

import numpy as np
from pandas import DataFrame, Index, Series

from ....graph.graph import SYMBOLIC
from ...array import Traced, concrete, has_traced, lift, map_traced
from ...registry import replaces_method
from ...symbolic.branches import require
from ...tape import OPAQUE, refuse
from ..numpy.indexing import contains, get
from ..numpy.sorting import searchsorted
from .selections import row_at, selected
from .tables import INDEXER, SCALAR_INDEXER, TABLE, Table, tidied


def _is_symbolic(key: Any) -> bool:
    levels: list[int] = []
    map_traced(lambda x: levels.append(x.level), key)
    return SYMBOLIC in levels


def _numbers(index: Index, ordered: bool = False) -> np.ndarray:
    if index.dtype.kind not in "iuf" or not (
        index.is_monotonic_increasing if ordered else index.is_unique
    ):
        raise refuse(
            "a traced label needs an index of numbers, "
            + ("in rising order" if ordered else "each of which occurs once"),
            f"Index the table by the solver's time, {OPAQUE}",
        )
    return index.to_numpy()


def _position(index: Index, label: Traced) -> Any:
    labels = _numbers(index)
    order = np.argsort(labels)
    place = np.minimum(searchsorted(labels[order], label), len(labels) - 1)
    require(get(labels[order], place) == label, KeyError("a traced label is not in the index"))
    return get(order, place)


def _rows(table: Table, key: Any, by_label: bool) -> Any:
    if type(key) is slice and key.step is None:
        labels = _numbers(table.index, ordered=True) if by_label else np.arange(len(table))
        low, high = (
            x if x is None or by_label else x + len(table) * (x < 0) for x in (key.start, key.stop)
        )
        mask = lift(np.full(len(table), True)) if low is None else labels >= low
        return selected(
            table, mask if high is None else mask & (labels <= high if by_label else labels < high)
        )
    if (key := lift(key.reindex(table.index) if isinstance(key, Series) else key)).kind == "b":
        return selected(table, key)
    if not by_label and key.kind != "i":
        raise TypeError("a position must be an integer")
    return row_at(table, _position(table.index, key) if by_label else key)


@replaces_method(INDEXER, "__getitem__")
@replaces_method(SCALAR_INDEXER, "__getitem__")
def _indexed(indexer: Any, key: Any) -> Any:
    rows, *columns = key if type(key) is tuple else (key,)
    by_label, table = indexer.name in ("loc", "at"), tidied(indexer.obj)
    if _is_symbolic(columns) and not _is_symbolic(rows):  # A table with time along its rows.
        row = (table.loc if by_label else table.iloc)[concrete(rows)]
        if isinstance(row, Series):
            return _rows(tidied(row), columns[0], by_label)
    # Under `jit` a label that is a float is searched for, so that a replay may find another.
    if not _is_symbolic(rows) and not (type(rows) is Traced and by_label and rows.kind == "f"):
        return indexer[concrete(key)]
    if columns:
        table = (table.loc if by_label else table.iloc)[(slice(None), *concrete(columns))]
    return _rows(table, rows, by_label)


@replaces_method(TABLE, "__getitem__")
def _subscripted(table: Table, key: Any) -> Any:
    if not _is_symbolic(key):
        return table[concrete(key)]
    if isinstance(table, DataFrame) and not (type(key) is slice or np.ndim(key)):
        return table[concrete(key)]  # A column's name: that is refused.
    return _rows(tidied(table), key, by_label=type(key) is not slice)


@replaces_method("pandas.Series", "get")
def _get(series: Series, key: Any, default: Any = None) -> Any:
    if not has_traced(key):
        return series.get(key, default)
    if np.any(_numbers(series.index) == key):
        return _subscripted(series, key)
    return default


@replaces_method(TABLE, "asof")
def _asof(table: Table, where: Any, subset: Any = None) -> Any:
    """The last row with no empty cell at or before a time, or else NaN."""
    table = tidied(table)
    known = table.dropna(**{} if subset is None else {"subset": subset})
    count = searchsorted(_numbers(known.index, ordered=True), where, "right")
    padded = known.reset_index(drop=True).reindex(range(-1, len(known)))
    if not np.ndim(where):
        return row_at(padded, count)
    rows = padded.iloc[concrete(count)]
    return rows.set_axis(np.asarray(where) if not has_traced(where) else range(len(rows)))


@replaces_method("pandas.Index", "asof")
def _label_asof(index: Index, label: Any) -> Any:
    return _asof(index.to_series(), label)


@replaces_method("pandas.core.base.IndexOpsMixin", "searchsorted")
def _searchsorted(values: Any, value: Any, side: str = "left") -> Any:
    return searchsorted(values if has_traced(values) else values.to_numpy(), value, side)


@replaces_method("pandas.Index", "__getitem__")
def _label_at(index: Index, key: Any) -> Any:
    return get(index.to_numpy(), key) if _is_symbolic(key) else index[concrete(key)]


@replaces_method("pandas.Index", "get_indexer")
def _nearby(index: Index, target: Any, method: str) -> Any:
    """The positions of the labels before, after or nearest to some others, or −1."""
    labels, target = _numbers(index, ordered=True), lift(target)
    if method == "nearest":  # At a tie, the later.
        return searchsorted((labels[1:] + labels[:-1]) / 2, target, "right")
    if method in ("pad", "ffill"):
        return searchsorted(labels, target, "right") - 1
    if method not in ("bfill", "backfill"):
        raise ValueError(f"the method {method!r} is unknown")
    after = searchsorted(labels, target)
    return np.where(after < len(labels), after, -1)


def _label_of(extreme: str, series: Series) -> Any:
    return _label_at(series.index, getattr(tidied(series), extreme)())


replaces_method("pandas.Series", "idxmin")(partial(_label_of, "argmin"))
replaces_method("pandas.Series", "idxmax")(partial(_label_of, "argmax"))
replaces_method("pandas.Series", "__contains__")(lambda series, key: contains(series.index, key))
