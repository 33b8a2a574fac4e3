"""A pandas extension array whose entries are traced."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from pandas import DataFrame, Index, Series, isna
from pandas.api.extensions import ExtensionArray, ExtensionDtype, take
from pandas.api.indexers import check_array_indexer

from ....graph.graph import CONSTANT, SYMBOLIC
from ...array import Traced, concrete, lift
from ...symbolic.branches import require
from ...tape import OPAQUE, refuse


class TracedDtype(ExtensionDtype):
    name = "traced"
    type = Traced
    kind = "f"
    _is_numeric = True

    @classmethod
    def construct_array_type(cls) -> Any:
        return Column

    def _get_common_dtype(self, dtypes: list[Any]) -> Any:
        return self if all(dtype.kind in "biuf" for dtype in dtypes) else None


def _median(x: Traced) -> Any:
    return np.median(x[concrete(x == x)])


def _standard_error(x: Traced, ddof: int = 1) -> Any:
    return np.nanstd(x, ddof=ddof) / np.sqrt(np.sum(x == x))


_REDUCTIONS: dict[str, Any] = {
    "sum": np.nansum,
    "prod": np.nanprod,
    "mean": np.nanmean,
    "min": np.nanmin,
    "max": np.nanmax,
    "var": partial(np.nanvar, ddof=1),
    "std": partial(np.nanstd, ddof=1),
    "sem": _standard_error,
    "median": _median,
    "any": lambda x: np.any((x == x) & (x != 0)),
    "all": np.all,
}
_RUNNING = {"cumsum": np.add, "cumprod": np.multiply, "cummin": np.fmin, "cummax": np.fmax}


def _unsupported(name: str) -> Exception:
    return refuse(f"pandas' `{name}` is not traced", f"Use NumPy on .to_numpy(), {OPAQUE}")


def column(values: Traced) -> Any:
    """What pandas should hold for a vector. It needs plain truth values wherever they are known."""
    if values.level == CONSTANT or (values.kind == "b" and values.level < SYMBOLIC):
        return values.concrete()
    return Column(values)


class Column(NDArrayOperatorsMixin, ExtensionArray):
    """The methods are those of pandas' `ExtensionArray`."""

    dtype = TracedDtype()
    __array_priority__ = 3000.0

    def __init__(self, values: Any) -> None:
        self.values = lift(values)

    @classmethod
    def _from_sequence(cls, scalars: Any, *, dtype: Any = None, copy: bool = False) -> "Column":
        if isinstance(scalars, Column):
            return scalars.copy()
        return cls([x if type(x) is Traced or not isna(x) else np.nan for x in scalars])

    @classmethod
    def _concat_same_type(cls, to_concat: Sequence["Column"]) -> "Column":
        return cls(np.concatenate([part.values for part in to_concat]))

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, key: Any) -> Any:
        item = self.values[key if type(key) is tuple else check_array_indexer(self, key)]
        return Column(item) if item.ndim else item

    def __setitem__(self, key: Any, value: Any) -> None:
        given = self._from_sequence(value if np.ndim(value) else [value]).values
        self.values = self.values.astype(np.result_type(self.values, given), copy=False)
        self.values[check_array_indexer(self, key)] = given if np.ndim(value) else given[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values.__array__(dtype))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(x, Series | DataFrame | Index) for x in inputs):
            return NotImplemented
        inputs = tuple(x.values if isinstance(x, Column) else x for x in inputs)
        if (out := options.pop("out", None)) is not None:
            out[0][:] = getattr(ufunc, method)(*inputs, **options)
            return out[0]
        result = getattr(ufunc, method)(*inputs, **options)
        if isinstance(result, tuple):
            return tuple(map(column, result))
        return column(lift(result)) if np.ndim(result) == 1 else result

    @property
    def nbytes(self) -> int:
        return 8 * len(self)

    def isna(self) -> np.ndarray:
        return concrete(self.values != self.values)

    def copy(self) -> "Column":
        return Column(self.values.__copy__())

    def take(self, indices: Any, *, allow_fill: bool = False, fill_value: Any = None) -> "Column":
        places = take(np.arange(len(self)), indices, allow_fill=allow_fill, fill_value=len(self))
        if not np.any(places == len(self)):
            return Column(self.values[places])
        return Column(np.append(self.values, self._from_sequence([fill_value]).values)[places])

    def astype(self, dtype: Any, copy: bool = True) -> Any:
        if isinstance(dtype, TracedDtype):
            return self.copy() if copy else self
        if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
            return column(lift(self.values.astype(dtype)))
        return super().astype(dtype, copy)

    def round(self, decimals: int = 0, *args: Any, **kwargs: Any) -> "Column":
        return Column(np.round(self.values, decimals))

    def argmax(self, skipna: bool = True) -> Any:
        x: Any = self.values
        require(np.any(x == x) if skipna else np.all(x == x), ValueError("Encountered NA values"))
        position: Any = np.argmax(np.where(x == x, x, -np.inf))
        return position if position.level == SYMBOLIC else int(position)

    def argmin(self, skipna: bool = True) -> Any:
        return Column(-self.values).argmax(skipna)

    def _values_for_argsort(self) -> np.ndarray:
        """Ranks, which are all that an order depends on."""
        ranks = np.searchsorted(np.sort(self.values), self.values)
        return np.asarray(concrete(ranks), float)

    def _values_for_factorize(self) -> Any:
        raise refuse("a traced column is used as a key", "Group or merge by a plain column")

    def _reduce(self, name: str, *, skipna: bool = True, keepdims: bool = False, **how: Any) -> Any:
        if name not in _REDUCTIONS:
            raise _unsupported(name)
        x, least = self.values, how.pop("min_count", 0)
        result = _REDUCTIONS[name](x, **how) if len(x) else getattr(Series(dtype=float), name)()
        if name not in ("any", "all") and (least or not skipna or "ddof" in how):
            least = max(least, 0 if skipna else len(x), how.get("ddof", -1) + 1)
            result = np.where(np.sum(x == x) < least, np.nan, result)[()]
        return Column([result]) if keepdims else result

    def _accumulate(self, name: str, *, skipna: bool = True, **how: Any) -> "Column":
        x, ufunc = self.values, _RUNNING[name]
        neutral = x if ufunc.identity is None else np.where(x == x, x, ufunc.identity)
        missing = x != x if skipna else np.cumsum(x != x) > 0
        return Column(np.where(missing, np.nan, ufunc.accumulate(neutral)))

    def _formatter(self, boxed: bool = False) -> Any:
        return str

    def _rank(self, **how: Any) -> Any:
        return Series(np.where(self.isna(), np.nan, self._values_for_argsort())).rank(**how).values

    def _quantile(self, qs: np.ndarray, interpolation: str) -> "Column":
        if interpolation != "linear":
            raise _unsupported("quantile")
        return Column(np.quantile(self.values[~self.isna()], qs))
