"""Python's built-in functions and the `math` module."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from ...graph.graph import SYMBOLIC
from ..adapt import adapt
from ..array import Traced, has_traced, lift
from ..registry import replaces
from .elementwise import astype


def calls_back(function: Any) -> Any:
    """Mark a replacement that is used even when no argument is visibly traced."""
    function.calls_back = True
    return function


def _scalar(x: Any) -> Any:
    x = lift(x)
    if x.size != 1:
        raise TypeError("only an array of one element can be converted to a number")
    return x.like(x.array.reshape(()))


def _integer(rounding: Callable[[Any], Any], x: Any) -> Any:
    whole = rounding(_scalar(x))
    whole = Traced(whole.tape, whole.slots, "i")
    return whole if whole.level == SYMBOLIC else int(whole.concrete())


def _extreme(plain: Any, ufunc: np.ufunc, *args: Any, **options: Any) -> Any:
    if len(args) == 1:
        args = (list(args[0]),)
    items = args[0] if len(args) == 1 else args
    if "key" in options or not all(np.ndim(item) == 0 for item in items) or not has_traced(items):
        return plain(*args, **options)
    return reduce(ufunc, items)


def _isinstance(x: Any, kind: Any) -> bool:
    if isinstance(x, Traced):
        x = np.empty(0, x.dtype) if x.ndim else x.dtype.type(0)
    return isinstance(x, kind)


replaces("builtins", "float")(lambda x: astype(_scalar(x), float))
replaces("builtins", "int")(partial(_integer, np.trunc))
replaces("builtins", "round")(
    lambda x, digits=None: _integer(np.rint, x) if digits is None else np.round(x, digits)
)
replaces("builtins", "max")(calls_back(partial(_extreme, max, np.maximum)))
replaces("builtins", "min")(calls_back(partial(_extreme, min, np.minimum)))
replaces("builtins", "isinstance")(_isinstance)
replaces("builtins", "map")(calls_back(lambda function, *items: map(adapt(function), *items)))

_SAME_NAME = (
    "cbrt copysign cos cosh degrees exp exp2 expm1 fabs fmod isfinite isinf isnan log10 log1p "
    "log2 radians sin sinh sqrt tan tanh acos acosh asin asinh atan atan2 atanh pow"
)
for _name in _SAME_NAME.split():
    replaces("math", _name)(lambda *xs, _ufunc=getattr(np, _name): _ufunc(*map(_scalar, xs)))
for _name in ("floor", "ceil", "trunc"):
    replaces("math", _name)(partial(_integer, getattr(np, _name)))
replaces("math", "log")(
    lambda x, base=None: np.log(_scalar(x)) if base is None else np.log(x) / np.log(base)
)
replaces("math", "hypot")(
    lambda *xs: reduce(np.hypot, xs, 0.0) if len(xs) < 2 else reduce(np.hypot, xs)
)
replaces("math", "fsum")(calls_back(lambda items: _fsum(list(items))))


def _fsum(items: list[Any]) -> Any:
    return np.sum(lift(items)) if has_traced(items) else math.fsum(items)
