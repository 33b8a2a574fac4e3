"""Python's built-in functions and the `math` module."""

import functools
import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from ...graph import operations as ops
from ...graph.graph import SYMBOLIC
from ..adapt import adapt
from ..array import Traced, has_traced, lift
from ..branches import require
from ..registry import calls_back, replaces
from ..tape import active, current
from .elementwise import apply, astype, root_of_squares, truth


def _scalar(x: Any) -> Any:
    x = lift(x)
    if x.size != 1 or x.kind == "c":
        raise TypeError("only a real array of one element can be converted to a number")
    return x if x.ndim == 0 else x.like(x.array.reshape(()))


def _integer(rounding: Callable[[Any], Any], x: Any) -> Any:
    whole = rounding(_scalar(x))
    whole = Traced(whole.tape, whole.slots, "i")
    return whole if whole.level == SYMBOLIC else int(whole.concrete())


def _are_numbers(items: Any) -> bool:
    numbers = Traced | int | float | np.number
    return has_traced(items) and all(isinstance(x, numbers) and np.ndim(x) == 0 for x in items)


def _extreme(plain: Any, ufunc: np.ufunc, *args: Any, **options: Any) -> Any:
    if len(args) == 1:
        if type(args[0]) is Traced and args[0].ndim == 1 and not options:
            return ufunc.reduce(args[0])
        args = (list(args[0]),)
    items = args[0] if len(args) == 1 else args
    if options.get("key") is not None:
        return plain(*args, **options | {"key": adapt(options["key"])})
    return reduce(ufunc, items) if _are_numbers(items) else plain(*args, **options)


def _sorted(items: Any, *, key: Any = None, reverse: bool = False) -> list[Any]:
    items = list(items)
    if key is not None or not _are_numbers(items):
        return sorted(items, key=key and adapt(key), reverse=reverse)
    return list(np.sort(lift(items))[:: -1 if reverse else 1])


def _sum(items: Any, start: Any = 0) -> Any:
    return start + items.sum(0) if type(items) is Traced and items.ndim else sum(items, start)


def _quantified(decisive: bool, items: Any) -> Any:
    """any() or all(), in which an item without a value opens no path."""
    undecided = []
    for item in items:
        if type(item) is Traced and item.ndim == 0 and item.level == SYMBOLIC:
            undecided.append(truth(item))
        elif bool(item) is decisive:
            return decisive
    return (np.any if decisive else np.all)(lift(undecided)) if undecided else not decisive


def _next(iterator: Any, *default: Any) -> Any:
    if (tape := active()) is not None:
        tape.draw(iterator)
    return next(iterator, *default)


def _example(x: Any) -> Any:
    """A plain value of the same type."""
    if type(x) is not Traced:
        return x
    return np.empty(0, x.dtype) if x.ndim else x.dtype.type(0)


def _isinstance(x: Any, kind: Any) -> bool:
    # A traced integer or truth value may stand for Python's own.
    if type(x) is Traced and x.ndim == 0 and isinstance(_example(x).item(), kind):
        return True
    return isinstance(_example(x), kind)


def _builtin(name: str, function: Any) -> None:
    """Replace a function without first searching its arguments for traced values."""
    replaces("builtins", name)(calls_back(partial(function)))


replaces("builtins", "float")(lambda x: astype(_scalar(x), float))
replaces("builtins", "int")(partial(_integer, np.trunc))
replaces("builtins", "round")(
    lambda x, ndigits=None: _integer(np.rint, x) if ndigits is None else np.round(x, ndigits)
)
_builtin("isinstance", _isinstance)
_builtin("hasattr", lambda x, name: hasattr(_example(x), name))
_builtin("len", len)
_builtin("next", _next)
replaces("builtins", "type")(lambda x: type(_example(x)))
replaces("builtins", "sum")(_sum)
_builtin("max", partial(_extreme, max, np.maximum))
_builtin("min", partial(_extreme, min, np.minimum))
_builtin("any", partial(_quantified, True))
_builtin("all", partial(_quantified, False))
_builtin("sorted", _sorted)
_builtin("map", lambda function, *items, **options: map(adapt(function), *items, **options))
replaces("functools", "reduce")(
    calls_back(lambda function, *rest: functools.reduce(adapt(function), *rest))
)


def _real_function(function: Callable[..., Any], *arguments: Any) -> Any:
    """A function of `math`. Inside a `try`, it raises where NumPy's would give NaN."""
    xs = [_scalar(x) for x in arguments]
    result = function(*xs)
    if current().handlers and result.kind == "f":
        fine = np.isfinite(result) | ~np.isfinite(sum(xs))
        overflows = function in (np.exp, np.expm1, np.sinh, np.cosh)
        require(fine, OverflowError("math range error") if overflows else ValueError("math domain"))
    return result


_SAME_NAME = (
    "cbrt copysign cos cosh degrees exp exp2 expm1 fabs fmod isfinite isinf isnan log10 log1p "
    "log2 radians sin sinh sqrt tan tanh acos acosh asin asinh atan atan2 atanh"
)
_MATH: dict[str, Any] = {name: getattr(np, name) for name in _SAME_NAME.split()}
_MATH |= {name: partial(apply, getattr(ops, name.upper())) for name in ("erf", "erfc", "gamma")}
_MATH |= {
    "lgamma": partial(apply, ops.LGAMMA),
    "pow": np.float_power,
    "log": lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base),
    "hypot": lambda *xs: root_of_squares(sum(x * x for x in xs)),
}
for _name, _function in _MATH.items():
    replaces("math", _name)(partial(_real_function, _function))
for _name in ("floor", "ceil", "trunc"):
    replaces("math", _name)(partial(_integer, getattr(np, _name)))
replaces("math", "modf")(lambda x: np.modf(_scalar(x)))
replaces("math", "dist")(lambda p, q: np.linalg.norm(lift(p) - lift(q)))


@replaces("math", "isclose")
def _isclose(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Any:
    a, b = _scalar(a), _scalar(b)
    reach = np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    return (a == b) | ((abs(a - b) <= reach) & np.isfinite(reach))


@replaces("math", "fsum")
@calls_back
def _fsum(items: Any) -> Any:
    items = list(items)
    return np.sum(lift(items)) if has_traced(items) else math.fsum(items)
