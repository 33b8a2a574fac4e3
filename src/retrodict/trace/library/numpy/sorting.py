"""Sorting, ranks and searches. The order is computed by the graph, so no path depends on it."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ....graph.graph import SYMBOLIC
from ...array import Array, Axes, Operand, Traced, concrete, has_traced, lift
from ...registry import TRACED, replaces, replaces_method
from ...symbolic.branches import require
from ...tape import refuse
from ..elementwise import astype, where
from ..lookup_tables import count_below, count_up_to, entries, table_of
from ..routines import Routine
from .reductions import along

_MAX_COMPARED = 64  # Up to this length, a model compares all pairs instead of calling NumPy.
_ARGSORT = Routine(partial(np.argsort, kind="stable"), None)


def _order(a: Any) -> Any:
    """A stable argsort along the last axis, with NaN last."""
    count = a.shape[-1]
    if a.kind == "c":
        raise refuse("complex values are not sorted while tracing", "Sort by .real or by abs")
    if count > (_MAX_COMPARED if a.level == SYMBOLIC else 8):
        return Traced(a.tape, _ARGSORT(a.shape, a).slots, "i")
    index, this, other = np.arange(count), a[..., :, None], a[..., None, :]
    less = (other < this) | ((this != this) & (other == other))
    rank = (less | (~less.mT & (index < index[:, None]))).sum(-1)
    return where(rank[..., None, :] == index[:, None], index, 0).sum(-1)


def _sorted(a: Any) -> Any:
    starts = np.arange(0, a.size, a.shape[-1] or 1).reshape(*a.shape[:-1], -1)
    return entries(table_of(a), _order(a) + starts) if a.size else +a


def _along_one(
    rule: Any, a: ArrayLike, axis: int | None = -1, kind: Any = None, stable: bool | None = None
) -> Any:
    a, axis = (lift(a).ravel(), 0) if axis is None else (lift(a), axis)
    return rule(a.swapaxes(axis, -1)).swapaxes(axis, -1)


sort = replaces("numpy", "sort")(partial(_along_one, _sorted))
replaces("numpy", "argsort")(partial(_along_one, _order))


@replaces_method(TRACED, "sort")
def _sort_in_place(a: Traced, *args: Any, reverse: bool = False, **options: Any) -> None:
    a[...] = sort(a, *args, **options)[:: -1 if reverse else 1]  # It may stand for a list.


def _first_extreme(
    ufunc: np.ufunc, a: Operand, axis: Axes = None, *, keepdims: bool = False
) -> Any:
    def rule(rows: Array) -> Any:
        count = rows.shape[-1]
        found = (rows == ufunc.reduce(rows, -1, keepdims=True)) | (rows != rows)
        return where(found, np.arange(count), count).min(-1)

    return along(rule, a, axis, keepdims)


replaces("numpy", "argmax")(partial(_first_extreme, np.maximum))
replaces("numpy", "argmin")(partial(_first_extreme, np.minimum))


@replaces("numpy", "quantile")
def _quantile(a: Any, q: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    def rule(q: float, rows: Any) -> Any:
        ordered = _sorted(astype(rows, float) if rows.kind in "bi" else rows)
        below, fraction = divmod(q * (rows.shape[-1] - 1), 1)
        value, last = ordered[..., int(below)], ordered[..., -1]
        if fraction:
            value = value * (1 - fraction) + ordered[..., int(below) + 1] * fraction
        return where(last == last, value, last)

    levels = np.asarray(q, float)
    if not np.all((levels >= 0) & (levels <= 1)):
        raise ValueError("quantiles must lie in [0, 1], and percentiles in [0, 100]")
    found = lift([along(partial(rule, level), a, axis, keepdims) for level in levels.flat])
    return found.reshape(levels.shape + found.shape[1:])


replaces("numpy", "median")(lambda a, axis=None, **k: _quantile(a, 0.5, axis, **k))
replaces("numpy", "percentile")(
    lambda a, q, axis=None, **k: _quantile(a, np.divide(q, 100), axis, **k)
)


@replaces("numpy", "searchsorted")
def searchsorted(a: Any, v: ArrayLike, side: str = "left") -> Any:
    count = count_below(a, v) if side == "left" else count_up_to(table_of(a), v)
    return where(count == count, count, len(a))


@replaces("numpy", "digitize")
def _digitize(x: ArrayLike, bins: Any, right: bool = False) -> Any:
    bins, side = lift(bins) if has_traced(bins) else np.asarray(bins), "left" if right else "right"
    if bins[-1] < bins[0]:
        return len(bins) - searchsorted(bins[::-1], x, side)
    require(bins[:-1] <= bins[1:], ValueError("bins must be increasing or decreasing"))
    return searchsorted(bins, x, side)


replaces("bisect", "bisect_left")(lambda a, x: searchsorted(a, x, "left"))
replaces("bisect", "bisect_right")(lambda a, x: searchsorted(a, x, "right"))
replaces("numpy", "argwhere")(lambda a: np.argwhere(concrete(lift(a) != 0)))
