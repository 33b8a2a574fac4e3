"""`Param`: a start with its bounds and options, which also stands in for that number or array.

NumPy copies the bare numbers out of any subclass of float or ndarray, so `np.array` of such Params
would drop their bounds unseen. A Param is therefore a proxy. It gives NumPy itself, as an object,
where users declare parameters, and its start where a model or a library computes with it.
"""

import operator
import sys
from collections import deque
from collections.abc import Callable, Iterator
from types import FrameType, FunctionType
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import ArrayLike

from ..errors import DataError, is_library

if TYPE_CHECKING:
    _StandIn = Any  # Lets a Param be the default of an argument annotated float or ndarray.
else:
    _StandIn = object

_USUAL = {"lower": -np.inf, "upper": np.inf, "log": False, "per_group": False, "vary": True}
# Functions that only move elements, so that each keeps its bounds.
_ARRANGING = {np.stack, np.hstack, np.vstack, np.column_stack, np.concatenate, np.append}
_ARRANGING |= {np.tile, np.repeat, np.reshape, np.ravel, np.broadcast_to, np.copy}
# The plain values that users have computed from Params. A float has no weak reference.
_computed_arrays: WeakValueDictionary[int, np.ndarray] = WeakValueDictionary()
_computed_floats: deque[float] = deque(maxlen=1000)


class Param(_StandIn):
    """A parameter to fit, written as the default of one of the model's arguments.

    It acts as a float (or an array) equal to `start`, so the model can still be called by hand.

    Args:
        start: The first guess: a number or an array.
        lower: The least value allowed; for an array, a number or one for each element.
        upper: The greatest value allowed.
        log: Whether to search over the logarithm. `start`, the bounds and the results all stay
            on the natural scale.
        per_group: Whether each group of a fit with `group=` has a value of its own.
        vary: False holds the parameter at `start`.
    """

    def __new__(cls, start: ArrayLike, *args: Any, **kwargs: Any) -> "Param":
        is_array = isinstance(start, list | tuple) or getattr(start, "shape", ()) != ()
        return object.__new__(_ArrayParam if is_array else Param)

    def __init__(
        self,
        start: ArrayLike,
        lower: ArrayLike = -np.inf,
        upper: ArrayLike = np.inf,
        log: bool = False,
        per_group: bool = False,
        vary: bool = True,
    ) -> None:
        self.start = as_numbers(start, "the start of a Param")
        self.lower = as_numbers(lower, "the lower bound of a Param")
        self.upper = as_numbers(upper, "the upper bound of a Param")
        self.log = bool(log)
        self.per_group = bool(per_group)
        self.vary = bool(vary)
        self._is_count = type(start) is int and not vary

    @property
    def _exact(self) -> Any:
        """The start; as an integer if it is held at one."""
        return int(self.start) if self._is_count else self.start

    def _options(self) -> list[str]:
        return [name for name, usual in _USUAL.items() if np.any(getattr(self, name) != usual)]

    def __repr__(self) -> str:
        options = "".join(f", {name}={getattr(self, name)!r}" for name in self._options())
        return f"Param({self.start!r}{options})"

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return Param, (self.start,), self.__dict__

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance` takes it for a float or an array too."""
        return type(self.start)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "start":
            raise AttributeError(name)
        if name in ("copy", "ravel", "repeat", "reshape") and type(self) is _ArrayParam:
            return lambda *a, **k: _arranged(getattr(np.ndarray, name), (self, *a), k)
        return getattr(self.start, name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if not _is_declaring([self]):
            return np.array(self.start, dtype, copy=copy or None)
        if dtype is not None and dtype != np.dtype(object) and self._options():
            raise DataError(
                f"An array of {np.dtype(dtype)} cannot hold the options of {self!r}. Leave out "
                "`dtype`, or use a list of Params. For the bare number, take its `start`."
            )
        return self._elements() if dtype in (None, object) else np.array(self.start, dtype)

    def _elements(self) -> np.ndarray:
        """An array of objects, with a Param for each number."""
        cells = np.empty(np.shape(self.start), object)
        if not cells.ndim:
            cells[()] = self
            return cells
        try:
            lower, upper = (np.broadcast_to(b, cells.shape) for b in (self.lower, self.upper))
        except ValueError:
            raise DataError(f"The bounds of {self!r} do not have its shape.") from None
        for i in np.ndindex(cells.shape):
            cells[i] = Param(self.start[i], lower[i], upper[i], self.log, self.per_group, self.vary)
        return cells

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return _computed_by(getattr(ufunc, method), args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return (_arranged if function in _ARRANGING else _computed_by)(function, args, kwargs)


class _ArrayParam(Param):
    """Only this one can be indexed, or libraries would take a number for a sequence."""


def _forward(name: str, function: Callable[..., Any], owner: type = Param) -> None:
    def method(*args: Any) -> Any:
        return _computed_by(function, args, {})

    setattr(owner, f"__{name}__", method)


for _name in ("add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "pow"):
    _forward(_name, getattr(operator, _name))
    _forward(f"r{_name}", lambda a, b, name=_name: getattr(operator, name)(b, a))
for _name in ("neg", "pos", "abs", "eq", "ne", "lt", "le", "gt", "ge"):
    _forward(_name, getattr(operator, _name))
for _function in (float, int, bool, str, format, hash, round, divmod):
    _forward(_function.__name__, _function)
for _method in (len, iter, operator.getitem, operator.setitem):
    _forward(_method.__name__, _method, _ArrayParam)


def _within(value: Any) -> Iterator[Any]:
    """The leaves of nested lists, tuples and arrays of objects."""
    if type(value) in (list, tuple) or (type(value) is np.ndarray and value.dtype == object):
        for item in value.flat if type(value) is np.ndarray else value:
            yield from _within(item)
    else:
        yield value


def _replaced(value: Any, by: Callable[[Param], Any]) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_replaced(item, by) for item in value)
    return by(value) if isinstance(value, Param) else value


def _computed_by(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """`function` of the Params' starts. The result is noted, as it has lost their options."""
    start = operator.attrgetter("start")
    result = function(
        *_replaced(args, start), **{k: _replaced(v, start) for k, v in kwargs.items()}
    )
    made = args[0] if function is np.copyto else result
    params = [p for p in _within(args) if isinstance(p, Param)]
    is_new = isinstance(made, float | np.ndarray) and all(made is not p.start for p in params)
    if is_new and _is_declaring(params) and holds_options(params):
        if isinstance(made, float):
            _computed_floats.append(made)
        else:
            _computed_arrays[id(made)] = made
    return result


def _arranged(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """`function` of the Params' elements, as one Param."""
    if not _is_declaring([p for p in _within(args) if isinstance(p, Param)]):
        return _computed_by(function, args, kwargs)
    return gathered("an array", function(*_replaced(args, Param._elements), **kwargs))


def _is_declaring(params: list[Param]) -> bool:
    """Whether it is users' code that asks, outside any function with these Params as defaults."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__name__", "").startswith((__name__, "numpy.")):
        frame = frame.f_back
    if frame is None or is_library(frame.f_code.co_filename):
        return False
    while frame.f_back is not None:
        if not is_library(frame.f_code.co_filename) and _has_as_default(frame, params):
            return False
        frame = frame.f_back
    return True


def _has_as_default(frame: FrameType, params: list[Param]) -> bool:
    """A frame does not know its function, so look for that where its caller may have found it."""
    code, wanted = frame.f_code, set(map(id, params))
    if frame.f_back is None or not code.co_argcount + code.co_kwonlyargcount:
        return False
    owner = type(frame.f_locals.get(code.co_varnames[0]))  # If it is a method.
    for names in (frame.f_globals, frame.f_back.f_locals, *map(vars, owner.__mro__)):
        for f in list(names.values()):
            if type(f) is FunctionType and f.__code__ is code:
                defaults = [*(f.__defaults__ or ()), *(f.__kwdefaults__ or {}).values()]
                if not wanted.isdisjoint(map(id, _within(defaults))):
                    return True
    return False


def is_numeric(value: Any) -> bool:
    """Whether a value is a real number or an array of them. Truth values are not."""
    if isinstance(value, list | tuple):
        return len(value) > 0 and all(map(is_numeric, value))
    if hasattr(value, "dtype") and not isinstance(value, type):
        return getattr(value.dtype, "kind", "O") in "fiu"
    return isinstance(value, float | int) and not isinstance(value, bool)


def as_numbers(value: Any, what: str) -> Any:
    """`value` as a float, or as a new array of floats."""
    if isinstance(value, float):
        return float(value)
    problem = None
    if is_numeric(value):
        try:
            array = np.array(_replaced(value, operator.attrgetter("start")), dtype=float)
        except ValueError as error:
            problem = error
        else:
            return array if array.ndim else float(array)
    raise DataError(f"{what} must be a number or an array of numbers, not {value!r}.") from problem


def gathered(what: str, value: Any) -> Any:
    """A list, tuple or array that holds Params, as one Param. Anything else is left as it is."""
    items = value
    if getattr(getattr(value, "dtype", None), "kind", "") == "O":
        items = np.asarray(value).tolist()
    if not isinstance(items, list | tuple):
        return items if isinstance(items, Param) else value
    items = [gathered(what, item) for item in items]
    if not (is_numeric(items) and any(isinstance(item, Param) for item in items)):
        return value
    params = [item if isinstance(item, Param) else Param(item) for item in items]
    if len({(p.log, p.per_group, p.vary) for p in params}) > 1:
        raise DataError(
            f"The elements of {what} differ in `log`, `per_group` or `vary`, which hold for a "
            "whole array. Make them separate arguments of the model."
        )
    lower = [np.broadcast_to(p.lower, np.shape(p.start)) for p in params]
    upper = [np.broadcast_to(p.upper, np.shape(p.start)) for p in params]
    return Param(items, lower, upper, params[0].log, params[0].per_group, params[0].vary)


def holds_options(value: Any) -> bool:
    """Whether a value is, or holds, a Param that says more than its start."""
    return any(isinstance(item, Param) and item._options() for item in _within(value))


def declared(what: str, value: Any) -> Any:
    """A default or a start, `gathered`. One that has lost a Param's options is refused."""
    computed = {*_computed_arrays, *map(id, list(_computed_floats))}
    if computed and not computed.isdisjoint(map(id, _within(value))):
        raise DataError(
            f"The value of {what} was computed from a Param, and so has lost its bounds and "
            "options. Compute the start first, as in rd.Param(2 * np.ones(3), lower=0)."
        )
    return gathered(what, value)
