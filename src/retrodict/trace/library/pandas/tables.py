"""Series and DataFrames with traced columns: their construction, arithmetic and assignment."""

import math
import re
from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any, TypeAlias

import numpy as np
from pandas import DataFrame, Series

from ....errors import TraceError, user_frame
from ....graph.graph import CONSTANT, ONE
from ...array import (
    Traced,
    attempt,
    concrete,
    example,
    has_traced,
    lift,
    map_traced,
    method_named,
    see,
)
from ...blame import CURE
from ...python.adapt import adapt
from ...registry import TRACED, replaces, replaces_method
from ...tape import active, current, forgiving, refuse, users_code
from .column import Column, TracedDtype, column

TABLE = "pandas.core.generic.NDFrame"
INDEXER = "pandas.core.indexing._LocationIndexer"
SCALAR_INDEXER = "pandas.core.indexing._ScalarAccessIndexer"
Table: TypeAlias = Series | DataFrame

# NumPy hands these to the pandas method of the same name, which skips NaN and keeps labels.
_DELEGATED = {"sum", "prod", "mean", "std", "var", "min", "max", "amin", "amax", "any", "all"}
_DELEGATED |= {"cumsum", "cumprod", "clip", "round", "around", "argmin", "argmax", "argsort"}
_DELEGATED |= {"take", "repeat", "squeeze", "transpose"}
_OWN_ATTRIBUTES = {
    "values",
    "to_numpy",
    "to_list",
    "tolist",
    "T",
    "dtype",
    "dtypes",
    "select_dtypes",
}
_MAKERS = {
    "ExponentialMovingWindow": "ewm",
    "SeriesGroupBy": "groupby",
    "DataFrameGroupBy": "groupby",
}
_FILLING = {"where", "mask", "clip", "fillna", "shift", "reindex", "combine_first"}


def _arrays(table: Table) -> list[Any]:
    """The columns that can hold traced values, and None for each other one."""
    if isinstance(table, Series):
        return [_array(table)]
    return [
        _array(table.iloc[:, i]) if dtype in (object, TracedDtype()) else None
        for i, dtype in enumerate(table.dtypes)
    ]


def _array(series: Series) -> Any:
    return series.to_numpy() if series.dtype == object else series.array


@replaces_method(TABLE, "__traced__")
def _is_traced(table: Table) -> bool:
    return any(isinstance(array, Column) or has_traced(array) for array in _arrays(table))


def with_columns(table: Table, change: Callable[[Series], Any]) -> Table:
    """A table with the same labels, in which `change` gives each column's values, or None."""
    if isinstance(table, Series):
        values = change(table)
        return table if values is None else Series(values, table.index, name=table.name)
    new = table.copy(deep=False)
    for i in range(table.shape[1]):
        if (values := change(table.iloc[:, i])) is not None:
            new.isetitem(i, values)
    return new


def _values(series: Series) -> Any:
    array = _array(series)
    if isinstance(array, Column):
        return array.values
    if series.dtype.kind in "biuf" and not isinstance(series.dtype, np.dtype):
        return series.to_numpy(float, na_value=np.nan)  # One of pandas' nullable types.
    return series.to_numpy()


def _tidy_column(series: Series) -> Any:
    array = _array(series)
    if isinstance(array, Column):
        return column(array.values) if array.values.level == CONSTANT else None
    if has_traced(array) and all(isinstance(x, Traced | int | float | np.number) for x in array):
        return column(lift(array))
    return None


def tidied(value: Any) -> Any:
    """With traced columns in the place of those in which pandas keeps traced values as objects."""
    if type(value) in (tuple, list):
        return type(value)(map(tidied, value))
    if isinstance(value, Table) and _is_traced(value):
        return with_columns(value, _tidy_column)
    if isinstance(value, Column):
        return value.values
    return lift(value) if type(value) is np.ndarray and _holds_only_traced(value) else value


def _holds_only_traced(array: np.ndarray) -> bool:
    return has_traced(array) and not any(isinstance(x, str) for x in array.flat)


def _widened(table: Table) -> Table:
    """With columns of floats that can be assigned traced values."""
    return with_columns(table, lambda s: Column(_values(s)) if s.dtype.kind == "f" else None)


@replaces_method(TABLE, "__lift__")
def as_array(table: Table) -> Traced:
    if isinstance(table, Series):
        return lift(_values(table)).__copy__()
    return lift(np.stack([lift(_values(series)) for _, series in table.items()])).T


def labelled(values: Traced, like: Table, name: Any = None) -> Table:
    """Traced values, with the labels of a table of their shape."""
    if isinstance(like, Series):
        return Series(column(values), like.index, name=name, copy=False)
    if values.shape != like.shape:
        raise ValueError(f"the shapes {values.shape} and {like.shape} do not match")
    new = DataFrame(dict(enumerate(map(column, values.T))), like.index, copy=False)
    return new.set_axis(like.columns, axis=1)


@replaces_method(TABLE, "__map__")
def _map_traced(function: Callable[[Traced], Any], table: Table) -> Table:
    def change(series: Series) -> Any:
        if isinstance(array := _array(series), Column):
            values = function(array.values)
            return Column(values) if type(values) is Traced else values
        if has_traced(array):
            return Series(map_traced(function, list(array))).to_numpy()
        return None

    return with_columns(table, change)


@replaces_method(TABLE, "__array_ufunc__")
def _ufunc(first: Table, ufunc: np.ufunc, inputs: tuple[Any, ...]) -> Any:
    tables = [x for x in inputs if isinstance(x, Table)]
    if ufunc is np.matmul:
        a, b = inputs
        return call(a.dot, (b,), {}) if a is first else call(b.T.dot, (np.transpose(a),), {}).T
    if not all(x.ndim == first.ndim and all(map(_same, x.axes, first.axes)) for x in tables):
        return tidied(ufunc(*map(tidied, inputs)))  # pandas aligns them.
    names = {x.name for x in tables if isinstance(x, Series)}
    label = partial(labelled, like=first, name=names.pop() if len(names) == 1 else None)
    result = ufunc(*map(lift, inputs))
    return tuple(map(label, result)) if type(result) is tuple else label(lift(result))


def _same(a: Any, b: Any) -> bool:
    return bool(a.equals(b))


replaces_method(TABLE, "__matmul__")(lambda table, other: _ufunc(table, np.matmul, (table, other)))


@replaces_method(TABLE, "__numpy__")
def _numpy_function(traced: Any, plain: Any) -> Any:
    name = plain.__name__
    if name not in _DELEGATED or getattr(np, name) is not plain:
        return traced
    return lambda table, *args, **kwargs: tidied(
        plain.__wrapped__(_widened(tidied(table)), *args, **kwargs)
    )


@replaces_method(TABLE, "__attribute__")
def _attribute(table: Table, name: str) -> Any:
    if name not in _OWN_ATTRIBUTES or not _is_traced(table):
        return getattr(table, name)
    if name in ("dtype", "dtypes"):
        return getattr(_map_traced(example, table), name)
    if name == "select_dtypes":
        numbered = _map_traced(example, table).set_axis(range(table.shape[1]), axis=1)
        return lambda *args, **kwargs: table.iloc[
            :, numbered.select_dtypes(*args, **kwargs).columns
        ]
    if name == "T":
        return tidied(table.T)
    if name in ("to_list", "tolist"):
        return as_array(table).tolist

    def to_numpy(dtype: Any = None, copy: bool = False) -> Any:
        values = as_array(table) if dtype is None else as_array(table).astype(dtype)
        values.slots.flags.writeable = copy  # It stands for a view.
        return values

    return to_numpy() if name == "values" else partial(attempt, to_numpy, to_numpy)


def _argument(value: Any, like: Any = None) -> Any:
    """An argument as pandas can take it."""
    if type(value := see(value)) is Traced and value.ndim:
        if isinstance(like, DataFrame) and value.shape == like.shape:
            return labelled(value, like)
        return column(lift(value)) if value.ndim == 1 else value.objects()
    if type(value) is dict:
        return {key: _argument(item) for key, item in value.items()}
    if type(value) in (tuple, list) and has_traced(value):
        return type(value)(list(x) if type(x) is Traced and x.ndim else tidied(x) for x in value)
    is_followed = type(value) is FunctionType or getattr(value, "__self__", None) is math
    return adapt(value) if is_followed else tidied(value)


def _variables(expression: str) -> dict[str, Any]:
    """What `@name` means in users' code. pandas would look for it in a frame of ours."""
    frame = user_frame()[0]
    known = frame.f_globals | dict(frame.f_locals)
    return {name: known[name] for name in re.findall(r"@(\w+)", expression) if name in known}


def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call a function or a method of pandas. What it cannot do with traced values is refused."""
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    given = has_traced((args, kwargs))
    if owner is None and name.startswith("is_"):  # A test of its type.
        return function(*map_traced(example, args), **kwargs)
    if name in ("query", "eval") and "local_dict" not in kwargs:
        kwargs = kwargs | {"local_dict": _variables(str(args[0] if args else kwargs["expr"]))}
    if isinstance(owner, Table) and (given or _is_traced(owner)):
        if kwargs.get("inplace") or name in ("insert", "update", "pop"):
            changing(owner)
            if name == "update":
                owner._update_inplace(_widened(owner))
        else:
            owner = _widened(tidied(owner)) if given and name in _FILLING else tidied(owner)
            function = getattr(owner, name)
    function, args = (function, args) if owner is None else (method_named(name), (owner, *args))

    def traced(*args: Any, **kwargs: Any) -> Any:
        first = [] if owner is None else [owner]
        rest = [_argument(x, owner) for x in args[len(first) :]]
        try:
            with forgiving(current()), users_code(current()):
                return tidied(function(*first, *rest, **_argument(kwargs)))
        except Exception as error:
            # A grouping or a window holds its table, so it cannot be tried on plain values.
            holds = not isinstance(owner, Table) and has_traced(getattr(owner, "obj", None))
            if not (holds or isinstance(error, TraceError)):
                raise
            kind = type(owner).__name__
            maker = f"{_MAKERS.get(kind, kind.lower())}." if holds else ""
            raise refuse(f"pandas' `{maker}{name}` cannot take traced values", CURE) from error

    return attempt(traced, function, *args, **kwargs)


def changing(table: Table) -> None:
    """Call before a table is assigned traced values. It gets plain ones when the trace ends."""
    if (tape := current()).paths is not None:
        raise refuse(
            "a model assigns into a pandas object what depends on its time or state",
            "Fill an array or a dict, and make the Series of that",
        )
    tape.on_close.append(lambda: table._update_inplace(_map_traced(Traced.peek, table)))


@replaces_method(TABLE, "__setitem__")
@replaces_method(INDEXER, "__setitem__")
@replaces_method(SCALAR_INDEXER, "__setitem__")
def _assign(target: Any, key: Any, value: Any) -> None:
    table = target if isinstance(target, Table) else target.obj
    if not has_traced(value):
        if (paths := current().paths) is not None and paths.condition() != ONE:
            changing(table)  # Refused: that could not be undone for the other paths.
        current().spoil()
        target[concrete(key)] = value
        return
    changing(table)
    key, value = concrete(key), _argument(value, table)
    whole_column = target is table and isinstance(table, DataFrame) and isinstance(key, str)
    if whole_column and type(value) is Traced:
        value = Column(np.full(len(table), lift(value)))
    elif not whole_column:
        table._update_inplace(_widened(table))  # Nothing public changes a Series' type in place.
    attempt(type(target).__setitem__, _assign_plainly, target, key, value)
    table._update_inplace(
        with_columns(table, lambda s: _tidy_column(s) if s.dtype == object else None)
    )


def _assign_plainly(target: Any, key: Any, value: Any) -> None:
    """Nothing is tried on plain values, since that would change the table."""


_assign_plainly.__name__ = "assignment into a pandas object"


@replaces_method(TABLE, "__update__")
def _update(table: Table, result: Table) -> Table:
    """The end of an augmented assignment, which keeps the table's own labels."""
    if active() is not None and current().paths is not None:
        return result.reindex_like(table)
    changing(table)
    table._update_inplace(result.reindex_like(table))
    return table


for _names, _test in (("isna isnull", np.isnan), ("notna notnull", lambda x: x == x)):
    replaces("pandas", *_names.split())(
        lambda x, test=_test: _ufunc(x, test, (x,)) if isinstance(x, Table) else test(lift(x))
    )
replaces_method(TRACED, "to_numpy")(lift)  # Arithmetic with an Index gives a traced array.
