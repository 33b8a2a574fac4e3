"""A model's signature: which of its arguments are parameters, and with what starts."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...errors import DataError, listing
from ...optimize.param import Param, as_numbers, declared, gathered, is_numeric
from ...trace.array import Traced, as_pythons, lift
from ...trace.tape import active

_LISTS = list, tuple


class Signature:
    """A model's arguments, sorted into parameters and columns.

    Args:
        is_extra: Whether a name in `start` or `fixed` belongs to the noise, which will `add` it.

    Attributes:
        parameters: Every parameter by name, in the order of the arguments; then the noise's.
        columns: The names of the arguments that are read from the table.
        by_group: For a parameter, its Params by group from `start` and then from `fixed`.
        without_default: Those of `by_group` that have no value for any other group.
    """

    def __init__(
        self,
        model: Callable[..., Any],
        start: Mapping[str, Any] | None,
        fixed: Mapping[str, Any] | None,
        is_extra: Callable[[str], bool] = lambda name: False,
    ) -> None:
        if not callable(model):
            raise DataError(f"The model must be a function, not {type(model).__name__}.")
        self._start, self._fixed = _by_name(start, "start"), _by_name(fixed, "fixed")
        self.parameters: dict[str, Param] = {}
        self.columns: list[str] = []
        self.by_group: dict[str, list[dict[Any, Param]]] = {}
        self.without_default: set[str] = set()
        self.extra: list[str] = []
        self._positional: dict[str, Any] = {}
        self._lists = {k for k, v in {**self._start, **self._fixed}.items() if type(v) in _LISTS}

        defaults, takes_any_name = {}, False
        for name, argument in inspect.signature(model).parameters.items():
            if argument.kind is argument.VAR_KEYWORD:
                takes_any_name = True
            elif argument.kind is not argument.VAR_POSITIONAL:
                check = gathered if name in self._fixed else declared
                defaults[name] = check(repr(name), argument.default)
                if type(argument.default) in _LISTS:
                    self._lists.add(name)
                if argument.kind is argument.POSITIONAL_ONLY:
                    self._positional[name] = argument.default
        self._arguments = list(defaults)
        for name in (*self._start, *self._fixed):
            if takes_any_name and not is_extra(name):
                defaults.setdefault(name, None)
            elif name not in defaults and not is_extra(name):
                raise self._unknown(name)

        for name, default in defaults.items():
            if name in self._start or name in self._fixed or is_numeric(default):
                self._declare(name, default)
            elif default is inspect.Parameter.empty:
                self.columns.append(name)
        if not self.parameters:
            raise DataError(
                "The model has no parameters. Give each one a number as its default, as in "
                "`def model(t, k=0.5)`, or name it in `start`."
            )

    def _unknown(self, name: str) -> DataError:
        noise = f" Those of `sigma` are {listing(self.extra)}." if self.extra else ""
        return DataError(
            f"A {'start' if name in self._start else 'fixed value'} is given for {name!r}, but "
            f"the model has no such argument. Its arguments are {listing(self._arguments)}.{noise}"
        )

    def _declare(self, name: str, default: Any) -> None:
        given = [(d[name], d is self._fixed) for d in (self._start, self._fixed) if name in d]
        if _is_per_group(default):  # A pandas Series is then by group, not an array.
            given = [(v.to_dict() if hasattr(v, "iloc") else v, hold) for v, hold in given]
        if given and given[-1][1] and not isinstance(given[-1][0], Mapping):
            per_group = any(_is_per_group(value) for value, _ in given)
            given = given[-1:]  # A fixed value wins over any start.
        else:
            per_group = any(isinstance(value, Mapping) for value, _ in given)
        usual = default
        for value, hold in given:
            if not isinstance(value, Mapping):
                usual = _override(name, usual, value, hold)
                continue
            if not value:
                raise DataError(f"The dict given for {name!r} is empty. Give a value by group.")
            each = {key: _override(name, usual, item, hold) for key, item in value.items()}
            self.by_group.setdefault(name, []).append(each)
        if not is_numeric(usual):
            self.without_default.add(name)
            usual = next(iter(self.by_group[name][0].values()))
        p = usual if isinstance(usual, Param) else Param(usual)
        if per_group and not p.per_group:
            p = Param(p._exact, p.lower, p.upper, p.log, True, p.vary)
        self.parameters[name] = p

    def add(self, defaults: Mapping[str, Any]) -> None:
        """Declare the parameters of the noise, which the model itself does not take."""
        for name, default in defaults.items():
            if name in self._arguments:
                raise DataError(
                    f"{name!r} is an argument of the model and a parameter of `sigma`. Rename one."
                )
            default = declared(repr(name), default)
            if name not in (*self._start, *self._fixed) and not is_numeric(default):
                raise DataError(
                    f"The argument {name!r} of `sigma` needs a number as its default, as in "
                    "`lambda prediction, a=0.1, b=0.2: a + b * prediction`."
                )
            self._declare(name, default)
            self.extra.append(name)
        for name in (*self._start, *self._fixed):
            if name not in self.parameters:
                raise self._unknown(name)

    def starts(self) -> dict[str, Any]:
        """Each parameter's start. One fixed at an integer stays an integer: it may be a count."""
        return {
            name: p._exact if name in self._fixed else p.start
            for name, p in self.parameters.items()
        }

    def call(self, model: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
        """Call `model`, on copies of the arrays in case it changes them."""
        named = {
            name: value.copy() if isinstance(value, np.ndarray | Traced) and value.ndim else value
            for name, value in arguments.items()
            if name not in self.extra
        }
        if active() is not None:  # Tracing then refuses what means another thing for an array.
            named |= {name: as_pythons(lift(named[name])) for name in self._lists & named.keys()}
        return model(*[named.pop(k, default) for k, default in self._positional.items()], **named)


def _by_name(values: Any, what: str) -> Mapping[str, Any]:
    if values is None:
        return {}
    if not isinstance(values, Mapping):
        raise DataError(f"`{what}` must be a dict by name, such as {{'k': 0.5}}, not {values!r}.")
    return values


def _is_per_group(value: Any) -> bool:
    return isinstance(value, Mapping) or (isinstance(value, Param) and value.per_group)


def _override(name: str, default: Any, value: Any, hold: bool) -> Param:
    """The parameter with a new value. A plain value keeps the default's bounds and scale."""
    value = (gathered if hold or isinstance(default, Param) else declared)(repr(name), value)
    like = value if isinstance(value, Param) else default
    start = as_numbers(value, f"The value given for {name!r}")
    if isinstance(start, float) and not isinstance(value, Param) and is_numeric(default):
        start = np.full(shape, start) if (shape := np.shape(default)) else start
    if hold and type(value) is int:
        start = value
    if not isinstance(like, Param):
        return Param(start, vary=not hold)
    return Param(start, like.lower, like.upper, like.log, like.per_group, like.vary and not hold)
