"""Parameters: how users declare them, and how they map to the optimiser's vector."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ..errors import DataError

if TYPE_CHECKING:
    _StandIn = Any  # Lets a Param be the default of an argument annotated float or ndarray.
else:
    _StandIn = object


class Param(_StandIn):
    """A parameter to fit, written as the default of one of the model's arguments.

    It is a float (or an array) equal to `start`, so the model can still be called by hand.

    Args:
        start: The first guess: a number or an array.
        lower: The least value allowed; for an array, a number or one for each element.
        upper: The greatest value allowed.
        log: Whether to search over the logarithm. `start`, the bounds and the results all stay
            on the natural scale.
        vary: False holds the parameter at `start`.
    """

    def __new__(cls, start: ArrayLike, *args: Any, **kwargs: Any) -> "Param":
        value = _numbers(start, "the start of a Param")
        if isinstance(value, float):
            return float.__new__(_ScalarParam, value)
        return value.view(_ArrayParam)

    def __init__(
        self,
        start: ArrayLike,
        lower: ArrayLike = -np.inf,
        upper: ArrayLike = np.inf,
        log: bool = False,
        *,
        vary: bool = True,
    ) -> None:
        self.start = _numbers(start, "the start of a Param")
        self.lower = _numbers(lower, "the lower bound of a Param")
        self.upper = _numbers(upper, "the upper bound of a Param")
        self.log = bool(log)
        self.vary = bool(vary)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return Param, (self.start,), self.__dict__

    def __repr__(self) -> str:
        usual = {"lower": -np.inf, "upper": np.inf, "log": False, "vary": True}
        options = [
            f", {name}={getattr(self, name)!r}"
            for name, default in usual.items()
            if np.any(getattr(self, name) != default)
        ]
        return f"Param({self.start!r}{''.join(options)})"


class _ScalarParam(Param, float):
    __str__ = float.__repr__


class _ArrayParam(Param, np.ndarray):
    """Arithmetic and indexing give plain arrays; a copy or a view keeps the options."""

    def __array_finalize__(self, source: Any) -> None:
        self.__dict__.update(getattr(source, "__dict__", {}), start=self.view(np.ndarray))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        plain = array.view(np.ndarray)
        return plain[()] if return_scalar else plain

    def __getitem__(self, index: Any) -> Any:
        return self.view(np.ndarray)[index]

    def __setstate__(self, state: Any) -> None:
        self.__dict__.update(state)


def _is_numeric(value: Any) -> bool:
    """Whether a value is a real number or an array of them. Truth values are not."""
    if isinstance(value, list | tuple):
        return len(value) > 0 and all(map(_is_numeric, value))
    if hasattr(value, "dtype") and not isinstance(value, type):
        return getattr(value.dtype, "kind", "O") in "fiu"
    return isinstance(value, float | int) and not isinstance(value, bool)


def _numbers(value: Any, what: str) -> Any:
    """`value` as a float, or as a new array of floats."""
    if isinstance(value, float):
        return float(value)
    problem = None
    if _is_numeric(value):
        try:
            array = np.array(value, dtype=float)
        except ValueError as error:
            problem = error
        else:
            return array if array.ndim else float(array)
    raise DataError(f"{what} must be a number or an array of numbers, not {value!r}.") from problem


class Signature:
    """A model's arguments, sorted into parameters and columns.

    Attributes:
        parameters: Every parameter by name, in the order of the arguments.
        columns: The names of the arguments that are read from the table.
    """

    def __init__(
        self,
        model: Callable[..., Any],
        start: Mapping[str, Any] | None,
        fixed: Mapping[str, Any] | None,
    ) -> None:
        if not callable(model):
            raise DataError(f"The model must be a function, not {type(model).__name__}.")
        start, fixed = _by_name(start, "start"), _by_name(fixed, "fixed")
        self.parameters: dict[str, Param] = {}
        self.columns: list[str] = []
        self._integers: dict[str, int] = {}
        self._positional: dict[str, Any] = {}

        defaults, takes_any_name = {}, False
        for name, argument in inspect.signature(model).parameters.items():
            if argument.kind is argument.VAR_KEYWORD:
                takes_any_name = True
            elif argument.kind is not argument.VAR_POSITIONAL:
                defaults[name] = _gathered(name, argument.default)
                if argument.kind is argument.POSITIONAL_ONLY:
                    self._positional[name] = argument.default
        for name in (*start, *fixed):
            if name not in defaults and not takes_any_name:
                raise DataError(
                    f"A {'start' if name in start else 'fixed value'} is given for {name!r}, but "
                    f"the model has no such argument. Its arguments are {listing(defaults)}."
                )
            defaults.setdefault(name, None)

        for name, default in defaults.items():
            if name in fixed:
                self.parameters[name] = _override(name, default, fixed[name], hold=True)
                if isinstance(fixed[name], int):
                    self._integers[name] = fixed[name]
            elif name in start:
                self.parameters[name] = _override(name, default, start[name], hold=False)
            elif isinstance(default, Param):
                self.parameters[name] = default
            elif _is_numeric(default):
                self.parameters[name] = Param(default)
            elif default is inspect.Parameter.empty:
                self.columns.append(name)
        if not self.parameters:
            raise DataError(
                "The model has no parameters. Give each one a number as its default, as in "
                "`def model(t, k=0.5)`, or name it in `start`."
            )

    def starts(self) -> dict[str, Any]:
        """Each parameter's start. One fixed at an integer stays an integer: it may be a count."""
        return {name: p.start for name, p in self.parameters.items()} | self._integers

    def call(self, model: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
        """Call `model`, on copies of the arrays in case it changes them."""
        named = {k: v.copy() if isinstance(v, np.ndarray) else v for k, v in arguments.items()}
        return model(*[named.pop(k, default) for k, default in self._positional.items()], **named)


def listing(names: Iterable[Any]) -> str:
    """Names for a message: quoted, and cut short if there are many."""
    quoted = [repr(name) for name in names]
    if len(quoted) > 20:
        quoted[20:] = [f"{len(quoted) - 20} more"]
    return " and ".join(filter(None, (", ".join(quoted[:-1]), *quoted[-1:]))) or "none"


def _by_name(values: Any, what: str) -> Mapping[str, Any]:
    if values is None:
        return {}
    if not isinstance(values, Mapping):
        raise DataError(f"`{what}` must be a dict by name, such as {{'k': 0.5}}, not {values!r}.")
    return values


def _gathered(name: str, value: Any) -> Any:
    """A list or tuple that holds Params, as one Param. Anything else is left as it is."""
    if not (isinstance(value, list | tuple) and _is_numeric(value)):
        return value
    items = [_gathered(name, item) for item in value]
    if not any(isinstance(item, Param) for item in items):
        return value
    params = [item if isinstance(item, Param) else Param(item) for item in items]
    if len({(p.log, p.vary) for p in params}) > 1:
        raise DataError(
            f"The elements of {name!r} differ in `log` or `vary`, which hold for a whole array. "
            "Make them separate arguments of the model."
        )
    lower = [np.broadcast_to(p.lower, np.shape(p.start)) for p in params]
    upper = [np.broadcast_to(p.upper, np.shape(p.start)) for p in params]
    return Param(value, lower, upper, params[0].log, vary=params[0].vary)


def _override(name: str, default: Any, value: Any, hold: bool) -> Param:
    """The parameter with a new value. A plain value keeps the default's bounds and scale."""
    value = _gathered(name, value)
    like = value if isinstance(value, Param) else default
    start = _numbers(value, f"The value given for {name!r}")
    if isinstance(start, float) and not isinstance(value, Param) and _is_numeric(default):
        start = np.full(np.shape(default), start)
    if not isinstance(like, Param):
        return Param(start, vary=not hold)
    return Param(start, like.lower, like.upper, like.log, vary=like.vary and not hold)


class Unknowns:
    """The varied parameters, laid end to end as one vector.

    The optimiser's coordinates are the natural values, or their logarithms where `log` is set.

    Attributes:
        names: One for each element, such as "k" or "rates[2]".
        start, lower, upper: On the natural scale.
        log: Which elements are searched on a log scale.
    """

    def __init__(self, signature: Signature) -> None:
        self._starts = signature.starts()
        self._places: dict[str, tuple[int | slice, tuple[int, ...]]] = {}
        rows: list[tuple[str, float, float, float, bool]] = []
        for name, parameter in signature.parameters.items():
            elements = _elements(name, parameter)
            for element in elements:
                _check(*element, parameter.vary)
            if parameter.vary:
                shape = getattr(parameter.start, "shape", ())
                place = slice(len(rows), len(rows) + len(elements)) if shape else len(rows)
                self._places[name] = place, shape
                rows += elements
        self.names = [row[0] for row in rows]
        table = np.array([row[1:] for row in rows], dtype=float).reshape(-1, 4)
        self.start, self.lower, self.upper, log = table.T.copy()
        self.log = log > 0
        self.any_log = any(row[4] for row in rows)

    def by_name(self, vector: Any) -> dict[str, Any]:
        """The varied parameters' parts of a vector, which may be traced."""
        return {
            name: vector[place].reshape(shape) if len(shape) > 1 else vector[place]
            for name, (place, shape) in self._places.items()
        }

    def arguments(self, values: Any) -> dict[str, Any]:
        """Every parameter's value, the fixed ones included."""
        return self._starts | self.by_name(values)

    def coordinates(self, values: np.ndarray) -> np.ndarray:
        """From natural values to the optimiser's. A log scale has no bound at or below zero."""
        if not self.any_log:
            return values
        with np.errstate(divide="ignore"):
            return np.where(self.log, np.log(np.maximum(values, 0)), values)

    def natural(self, x: np.ndarray) -> np.ndarray:
        """From the optimiser's coordinates to natural values, keeping bounds exact."""
        if not self.any_log:
            return x
        values = np.exp(x, out=x.copy(), where=self.log)
        values = np.where(x <= self.coordinates(self.lower), self.lower, values)
        return np.where(x >= self.coordinates(self.upper), self.upper, values)


def _elements(name: str, p: Param) -> list[tuple[str, float, float, float, bool]]:
    """The name, start, bounds and scale of each element of a parameter."""
    if type(p.start) is type(p.lower) is type(p.upper) is float:
        return [(name, p.start, p.lower, p.upper, p.log)]
    shape = np.shape(p.start)
    try:
        lower, upper = np.broadcast_to(p.lower, shape), np.broadcast_to(p.upper, shape)
    except ValueError:
        raise DataError(
            f"{name!r} has shape {shape}, but its bounds have shapes {np.shape(p.lower)} and "
            f"{np.shape(p.upper)}. Give each bound as a number, or one for each element."
        ) from None
    return [
        (f"{name}{list(i)}", float(p.start[i]), float(lower[i]), float(upper[i]), p.log)
        for i in np.ndindex(shape)
    ]


def _check(name: str, start: float, lower: float, upper: float, log: bool, vary: bool) -> None:
    if math.isnan(start) or (vary and math.isinf(start)):
        raise DataError(f"{name} starts at {start}. Give it a finite value.")
    if vary and not lower < upper:
        raise DataError(
            f"{name} has the bounds [{lower:g}, {upper:g}], which leave it no room. Put `lower` "
            "below `upper`, or hold it with `vary=False`."
        )
    if not lower <= start <= upper:
        raise DataError(
            f"{name} {'starts' if vary else 'is fixed'} at {start:g}, outside its bounds "
            f"[{lower:g}, {upper:g}]. Choose a value within them, or widen them."
        )
    if vary and log and start <= 0:
        raise DataError(
            f"{name} starts at {start:g}, but is on a log scale. Start it above zero, or use "
            "`lower=0` in place of `log=True`."
        )
