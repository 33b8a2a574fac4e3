"""The built-in functions. Those that need the running program are methods of `Machine`."""

import inspect
import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NoReturn, TypeAlias

import numpy as np

from ...trace.array import Traced
from ..errors import Trap
from . import distributions
from .values import (
    Array,
    Group,
    Procedure,
    Reach,
    Value,
    allowed,
    copied,
    described,
    fresh,
    is_array,
    is_complex,
    numeric,
    scalar,
    shape_of,
    stack,
    whole,
)
from .watching import watch_copy

Elementwise: TypeAlias = Callable[[Any], Any]


def _copied(part: Elementwise) -> Elementwise:
    return lambda z: np.positive(part(z))


ELEMENTWISE: dict[str, Elementwise] = {
    **{
        name: getattr(np, name)
        for name in "exp log log10 sqrt sin cos tan sinh cosh tanh abs sign floor ceil conj".split()  # noqa: SIM905
    },
    **{name: getattr(np, f"arc{name[1:]}") for name in ("asin", "acos", "atan")},
    "real": _copied(np.real),
    "imag": _copied(np.imag),
    "angle": np.angle,
}


def _elementwise(function: Elementwise) -> Elementwise:
    return lambda x: function(x if type(x) in (float, np.float64) else numeric(x))


def _array(value: Value) -> Array:
    if not is_array(value):
        raise Trap(f"An array is needed here, and this is {described(value)}.")
    return value


def _len(a: Value) -> int:
    return len(a if type(a) is Group else _array(a))


def _extent(a: Value, axis: int) -> int:
    """The range of an implicit loop."""
    if axis and axis >= len(shape_of(a)):
        raise Trap(f"There are too many indices for {described(a)}.")
    return shape_of(a)[axis] if axis else _len(a)


def _sizes(*sizes: Value) -> list[int]:
    shape = list(map(whole, sizes))
    if min(shape) < 0:
        raise Trap(f"A size cannot be negative, and this is {min(shape)}.")
    allowed(*shape)
    return shape


def _zeros(n: Value, *more: Value) -> Any:
    return fresh(np.zeros(_sizes(n, *more)))


def _ones(n: Value, *more: Value) -> Any:
    return fresh(np.ones(_sizes(n, *more)))


def _mean(a: Value) -> Any:
    if not math.prod(shape_of(a)):
        raise Trap("An empty array has no mean.")
    return np.mean(numeric(a))


def _roll(a: Value, shift: Value, axis: Value = None) -> Any:
    a = _array(a)
    if axis is None:
        return _roll(a.ravel(), shift, 0).reshape(a.shape)
    if type(a) is Traced:
        return a.like(_roll(a.slots, shift, axis))
    if not -a.ndim <= (axis := whole(axis)) < a.ndim:
        raise Trap(f"{described(a)} has no axis {axis}.")
    cut, before = -whole(shift) % max(a.shape[axis], 1), (slice(None),) * (axis % a.ndim)
    return np.concatenate([a[*before, cut:], a[*before, :cut]], axis)  # Quicker than np.roll.


def _concat(a: Value, *more: Value) -> Any:
    parts: list[Any] = [part if is_array(part) else stack([part]) for part in (a, *more)]
    if len({part.shape[1:] for part in parts if len(part)}) > 1:
        raise Trap(f"{' and '.join(map(described, parts))} cannot be joined: their rows differ.")
    parts = [part for part in parts if len(part)] or parts[:1]
    allowed(sum(map(len, parts)), *parts[0].shape[1:])
    if all(type(part) is Traced and part.kind == "f" for part in parts):
        return parts[0].like(np.concatenate([part.slots for part in parts]))
    return np.concatenate(parts)


def _append(a: Value, item: Value) -> Any:
    a = _array(a)
    return _concat(a, item if len(a) and len(shape_of(item)) == a.ndim else stack([item]))


def _linspace(start: Value, stop: Value, n: Value) -> Any:
    fractions = np.linspace(0, 1, _sizes(n)[0])
    return fresh(numeric(scalar(start)) * (1 - fractions) + numeric(scalar(stop)) * fractions)


def _extreme(among: Elementwise, between: np.ufunc) -> Callable[..., Any]:
    def extreme(a: Value, *more: Value) -> Any:
        return reduce(between, map(numeric, more), numeric(a)) if more else among(numeric(a))

    return extreme


def _solve(matrix: Value, b: Value) -> Any:
    if shape_of(matrix) != (_len(b),) * 2:
        raise Trap(f"`solve` needs ℝ[n,n] and ℝ[n], not {described(matrix)} and {described(b)}.")
    return np.linalg.solve(_array(matrix), _array(b))


def _fourier(name: str, a: Value, n: Value = None, axis: Value = -1) -> Any:
    return _transformed(name, a, None if n is None else _sizes(n)[0], whole(axis))


def _transformed(name: str, a: Value, *options: int | None) -> Any:
    if name.startswith("r") and is_complex(a):
        raise Trap(f"`{name}` takes real values. Use `{name[1:]}`.")
    return np.positive(getattr(np.fft, name)(_array(a), *options))


def _frequencies(function: Callable[[int], np.ndarray], n: Value, spacing: Value = 1.0) -> Any:
    return fresh(function(*_sizes(n)) / numeric(scalar(spacing)))


def _grad(f: Value, x: Value) -> NoReturn:
    raise Trap("`grad` cannot be passed as a value. Write a function that calls it.")


def _routine(name: str, function: Callable[..., Value], reach: Reach | None = None) -> Procedure:
    parameters = inspect.signature(function).parameters.values()
    fixed = [p for p in parameters if p.kind is not p.VAR_POSITIONAL]
    least = sum(p.default is p.empty for p in fixed)
    most = len(fixed) if len(fixed) == len(parameters) else math.inf
    return Procedure(name, function, least, most, reach or Reach())


_PURE: dict[str, Callable[..., Any]] = {
    **{name: _elementwise(function) for name, function in ELEMENTWISE.items()},
    "atan2": lambda y, x: np.arctan2(numeric(y), numeric(x)),
    "sum": lambda a: np.sum(numeric(a)),
    "mean": _mean,
    "max": _extreme(np.max, np.maximum),
    "min": _extreme(np.min, np.minimum),
    "len": _len,
    "zeros": _zeros,
    "ones": _ones,
    "roll": _roll,
    "concat": _concat,
    "append": _append,
    "linspace": _linspace,
    "transpose": lambda a: np.positive(_array(a).T),
    "solve": _solve,
    "grad": _grad,
    **{name: partial(_fourier, name) for name in ("fft", "ifft", "rfft", "irfft")},
    **{
        name + axes: partial(lambda name, a: _transformed(name, a), name + axes)
        for name in ("fft", "ifft", "rfft", "irfft")
        for axes in "2n"
    },
    **{name: partial(_frequencies, getattr(np.fft, name)) for name in ("fftfreq", "rfftfreq")},
    "fftshift": lambda a: reduce(
        lambda a, k: _roll(a, a.shape[k] // 2, k), range(_array(a).ndim), a
    ),
    "ifftshift": lambda a: reduce(
        lambda a, k: _roll(a, -(a.shape[k] // 2), k), range(_array(a).ndim), a
    ),
}
_EFFECTS, _LASTING = Reach(effects=True), Reach(effects=True, lasting=True)

# Their `run` is a method of the machine, of the same name.
OF_THE_MACHINE = {
    name: Procedure(name, _grad, least, most, reach)
    for name, least, most, reach in [
        ("print", 1, math.inf, _EFFECTS),
        ("plot_trajectories", 1, math.inf, _LASTING),
        ("simulate", 4, 4, _LASTING),
        ("animate", 3, math.inf, _LASTING),
        ("train", 5, 5, _LASTING | Reach(watches=True)),
        ("evaluate", 3, 3, Reach(watches=True)),
        ("odeint", 3, math.inf, Reach(solves=True, loops=True)),
    ]
}
BUILTINS = {name: _routine(name, function) for name, function in _PURE.items()} | OF_THE_MACHINE

# What lowering calls, and programs cannot. A distribution is also given the generator.
HIDDEN = {
    "extent": _routine("extent", _extent),
    "copy": _routine("copy", copied),
    "renewed": _routine("renewed", watch_copy),
    "total": _routine("total", lambda a: np.sum(a, axis=0)),
    **{
        name: Procedure(name, partial(distributions.draw, name), count, math.inf, _EFFECTS)
        for name, (count, _) in distributions.DISTRIBUTIONS.items()
    },
}
