"""Python's built-in functions and the `math` module."""

import functools
import math
import random
from collections.abc import Callable
from functools import partial, reduce
from importlib import import_module
from typing import Any

import numpy as np

from ...errors import user_frame, user_place
from ...graph import operations as ops
from ...graph.graph import CONSTANT, SYMBOLIC
from ..array import Traced, as_pythons, concrete, has_traced, is_pythons, lift, specimen
from ..python.adapt import adapt
from ..python.hooks import assign, attribute, iterated
from ..registry import TRACED, calls_back, replaces, replaces_method, takes_pythons
from ..symbolic.branches import is_finite, require
from ..tape import Fault, active, current
from ..text import reading
from .elementwise import apply, astype, root_of_squares, truth, where
from .routines import Routine


def _scalar(x: Any) -> Any:
    x = lift(x)
    if x.size != 1 or x.kind == "c":
        raise TypeError("only a real array of one element can be converted to a number")
    return x if x.ndim == 0 else x.like(x.array.reshape(()))


def _integer(rounding: Callable[[Any], Any], x: Any) -> Any:
    whole = rounding(_scalar(x))
    if whole.level < SYMBOLIC:
        return int(whole.concrete())
    _raise_unless_finite(whole, ValueError("cannot convert NaN or infinity to an integer"), True)
    return as_pythons(Traced(whole.tape, whole.slots, "i"))


def _raise_unless_finite(result: Any, error: Exception, hidden: bool, *given: Any) -> None:
    """Raise as Python does where a result is not finite, though all that was given is."""
    tape = current()
    if tape.paths is None or tape.handlers or result.level < SYMBOLIC:
        if result.level < SYMBOLIC and is_finite(result):  # The usual case needs one test only.
            return
        require(is_finite(result) | ~is_finite(lift(sum(given))), error)
    elif hidden:  # The solve fails in any case, unless only a comparison sees the value.
        tape.faults.append(
            Fault(result.slots, tape.paths.condition(), f"{user_place()}: {error!r}")
        )


def _are_numbers(items: Any) -> bool:
    numbers = Traced | int | float | np.number
    return has_traced(items) and all(isinstance(x, numbers) and np.ndim(x) == 0 for x in items)


def _extreme(plain: Any, ufunc: np.ufunc, *args: Any, **options: Any) -> Any:
    if len(args) == 1:
        if type(args[0]) is Traced and args[0].ndim == 1 and not options:
            first, rest = args[0][0], lift(args[0])
            if rest.kind == "f":
                rest = where(rest == rest, rest, first)
            return as_pythons(ufunc.reduce(rest)) if args[0].python else ufunc.reduce(rest)
        args = (list(args[0]),)
    items = args[0] if len(args) == 1 else args
    if options.get("key") is not None:
        return plain(*args, **options | {"key": adapt(options["key"])})
    if not _are_numbers(items):
        return plain(*args, **options)

    def of_two(best: Any, item: Any) -> Any:
        """Python keeps the best so far unless the item beats it, which NaN never does."""
        item = lift(item)
        return ufunc(best, item) if item.kind != "f" else _unless_nan(item, ufunc(best, item), best)

    result = reduce(of_two, items)
    return as_pythons(lift(result)) if all(map(is_pythons, items)) else result


def _unless_nan(x: Traced, value: Any, otherwise: Any) -> Any:
    if x.level == CONSTANT:
        return otherwise if np.isnan(x.peek()) else value
    return where(x == x, value, otherwise)


def _sorted(items: Any, *, key: Any = None, reverse: bool = False) -> list[Any]:
    items = list(items)
    if key is None and _are_numbers(items):
        known = [x for x in map(lift, items) if x.level < SYMBOLIC]
        if not np.isnan(lift(known)).any():  # Python's order then depends on where NaN stands.
            ordered = np.sort(lift(items))[:: -1 if reverse else 1]
            return list(as_pythons(ordered) if all(map(is_pythons, items)) else ordered)
    return sorted(items, key=key and adapt(key), reverse=reverse)


@takes_pythons
def _sum(items: Any, start: Any = 0) -> Any:
    if type(items) is not Traced or not items.ndim or (items.python and items.ndim > 1):
        return sum(items, start)
    return start + (as_pythons(items.sum(0)) if items.python else items.sum(0))


def _quantified(decisive: bool, items: Any) -> Any:
    """any() or all(), in which an item without a value opens no path."""
    undecided = []
    for item in items:
        if type(item) is Traced and item.ndim == 0 and item.level == SYMBOLIC:
            undecided.append(truth(item))
        elif bool(item) is decisive:
            return decisive
    if not undecided:
        return not decisive
    return as_pythons((np.any if decisive else np.all)(lift(undecided)))


def _next(iterator: Any, *default: Any) -> Any:
    if (tape := active()) is not None:
        tape.draw(iterator)
    return next(iterator, *default)


def _isinstance(x: Any, kind: Any) -> bool:
    return isinstance(specimen(x), kind)


def _getattr(instance: Any, name: str, *default: Any) -> Any:
    try:
        return attribute(instance, name)
    except AttributeError:
        if not default:
            raise
    return default[0]


def _open(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    if (tape := active()) is not None:
        tape.interact()
        if "r" in mode:
            reading(tape, file)
    return open(file, mode, *args, **kwargs)


def _evaluate(run: Callable[..., Any], source: Any, /, *spaces: Any) -> Any:
    """`eval` or `exec`, in the namespaces of their caller unless others are given."""
    frame = user_frame()[0]
    if run is eval and active() is not None:
        code = compile(source.strip(), "<string>", "eval") if type(source) is str else source
        source = import_module("..python.bytecode", __package__).instrumented(
            code, code.co_filename
        )
    return run(source, *spaces or (frame.f_globals, frame.f_locals))


def _looping(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return function(*map(iterated, args), **kwargs)


def _generator(make: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A generator of random numbers that is made from a seed gives the same ones each time."""
    generator, seed = make(*concrete(args), **kwargs), [*args, *kwargs.values(), None][0]
    if (tape := active()) is not None and isinstance(seed, int | np.integer):
        tape.seeded[id(generator)] = generator
    return generator


def _setting_errors(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if (tape := active()) is not None and tape.handlers:
        tape.raising |= "raise" in (*args, *kwargs.values())
    return function(*args, **kwargs)


_ROUND = Routine(np.vectorize(lambda x, digits: round(float(x), int(digits)), [float]), None)


@replaces_method(TRACED, "__round__")
@replaces("builtins", "round")
@takes_pythons
def _round(number: Any, ndigits: int | None = None) -> Any:
    if ndigits is None:
        return _integer(np.rint, number) if active() else round(number.peek())
    if not is_pythons(number) or active() is None:
        return np.round(number, ndigits)
    if (x := lift(number)).kind == "f" and x.level < SYMBOLIC:  # Python rounds in decimal.
        return as_pythons(_ROUND((), x, ndigits))
    return as_pythons(np.round(x, ndigits))


def _builtin(name: str, function: Any) -> None:
    """Replace a function without first searching its arguments for traced values."""
    replaces("builtins", name)(calls_back(partial(function)))


replaces("builtins", "float")(lambda x: as_pythons(astype(_scalar(x), float)))
replaces("builtins", "int")(partial(_integer, np.trunc))
_builtin("getattr", _getattr)
_builtin("setattr", assign)
_builtin("open", _open)
_builtin("eval", partial(_evaluate, eval))
_builtin("exec", partial(_evaluate, exec))
_builtin("enumerate", partial(_looping, enumerate))
_builtin("zip", partial(_looping, zip))
for _module, _name in (np.random, "default_rng"), (np.random, "RandomState"), (random, "Random"):
    replaces(_module.__name__, _name)(calls_back(partial(_generator, getattr(_module, _name))))
replaces("numpy", "errstate")(calls_back(partial(_setting_errors, np.errstate)))
replaces("numpy", "seterr")(calls_back(partial(_setting_errors, np.seterr)))
_builtin("isinstance", _isinstance)
_builtin("hasattr", lambda x, name: hasattr(specimen(x), name))
_builtin("len", len)
_builtin("next", _next)
replaces("builtins", "type")(takes_pythons(lambda x: type(specimen(x))))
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
    """A function of `math`, which raises where NumPy's would give NaN or infinity."""
    xs = [_scalar(x) for x in arguments]
    result = function(*xs)
    if function in _OVERFLOWING:
        _raise_unless_finite(result, OverflowError("math range error"), False, *xs)
    elif result.kind == "f" and function not in _TOTAL:
        _raise_unless_finite(result, ValueError("math domain error"), True, *xs)
    return as_pythons(result)


_OVERFLOWING = np.exp, np.exp2, np.expm1, np.sinh, np.cosh
_TOTAL = {np.sin, np.cos, np.tan, np.tanh, np.arctan, np.arctan2, np.fabs, np.copysign, np.cbrt}
_TOTAL |= {np.degrees, np.radians, np.arcsinh}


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
replaces("math", "fma")(lambda x, y, z: _scalar(x) * y + z)
replaces("math", "modf")(lambda x: np.modf(_scalar(x)))
replaces("math", "dist")(lambda p, q: np.linalg.norm(lift(p) - lift(q)))


@replaces("math", "isclose")
def _isclose(a: Any, b: Any, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Any:
    a, b = _scalar(a), _scalar(b)
    reach = np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)
    return as_pythons((a == b) | ((abs(a - b) <= reach) & np.isfinite(reach)))


@replaces("math", "fsum")
@calls_back
def _fsum(items: Any) -> Any:
    items = list(items)
    return as_pythons(np.sum(lift(items))) if has_traced(items) else math.fsum(items)
