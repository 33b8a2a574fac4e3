"""NumPy's functions that call users' functions on entries or rows."""

from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ...array import converted, has_traced, lift
from ...python.adapt import adapt
from ...registry import calls_back, replaces, replaces_method
from ...tape import refuse
from ..elementwise import astype, moveaxis, truth, where


def _gathered(results: list[Any], shape: tuple[int, ...]) -> Any:
    stacked = lift(results)
    return stacked.reshape(shape + stacked.shape[1:])


@replaces_method("numpy.vectorize", "__call__")
def _vectorized(vectorized: Any, *args: Any, **kwargs: Any) -> Any:
    if vectorized.signature:
        raise refuse("np.vectorize is not traced with a signature", "Loop over the rows instead")
    given: dict[Any, Any] = dict(enumerate(args)) | kwargs
    names = [name for name in given if name not in vectorized.excluded]
    arrays = np.broadcast_arrays(*[lift(given[name]) for name in names])
    function, results = adapt(vectorized.pyfunc), []
    for entries in zip(*[array.flat for array in arrays], strict=True):
        now = given | dict(zip(names, entries, strict=True))
        results.append(function(*[now.pop(i) for i in range(len(args))], **now))
    several = bool(results) and type(results[0]) is tuple
    columns = zip(*results, strict=True) if several else [results]
    outputs = [_gathered(list(column), arrays[0].shape) for column in columns]
    if vectorized.otypes:
        outputs = list(map(astype, outputs, vectorized.otypes))
    return tuple(outputs) if several else outputs[0]


@replaces("numpy", "apply_along_axis")
def _apply_along_axis(func1d: Any, axis: int, arr: ArrayLike, *args: Any, **kwargs: Any) -> Any:
    arr = moveaxis(lift(arr), axis, -1)
    axis, outer, function = axis % arr.ndim, arr.shape[:-1], adapt(func1d)
    result = _gathered([function(arr[i], *args, **kwargs) for i in np.ndindex(outer)], outer)
    count = result.ndim - len(outer)
    return moveaxis(result, range(-count, 0), range(axis, axis + count))


@replaces("numpy", "piecewise")
def _piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kwargs: Any) -> Any:
    x, given = lift(x), lift(condlist)
    conditions: list[Any] = list(given) if given.ndim > x.ndim else [given]
    if len(funclist) == len(conditions) + 1:
        conditions.append(~reduce(lambda a, b: a | truth(b), conditions, lift(False)))
    result = np.zeros_like(x)
    for condition, piece in zip(conditions, funclist, strict=True):
        value = adapt(piece)(+x, *args, **kwargs) if callable(piece) else piece
        result = where(condition, converted(lift(value), x.kind), result)
    return result


@replaces("numpy", "fromiter")
@calls_back
def _fromiter(iter: Any, dtype: DTypeLike, count: int = -1) -> Any:
    items = [x for _, x in zip(range(count), iter, strict=False)] if count >= 0 else list(iter)
    return astype(items, dtype) if has_traced(items) else np.fromiter(items, dtype, count)
