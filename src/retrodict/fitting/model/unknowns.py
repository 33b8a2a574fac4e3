"""The varied parameters as one vector for the optimiser, and as each group's arguments."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ...errors import DataError, listing
from ...optimize.param import Param
from .groups import locate
from .signature import Signature


class _Element(NamedTuple):
    start: float
    lower: float
    upper: float
    log: bool
    vary: bool


class Unknowns:
    """The varied parameters, laid end to end: by argument, then by group, then by element.

    The optimiser's coordinates are the natural values, or their logarithms where `log` is set.

    Attributes:
        names: One for each element, such as "k", "rates[2]" or, for subject 7, "k[7]".
        start, lower, upper: On the natural scale.
        log: Which elements are searched on a log scale.
        held: Which are fixed after all, because `fixed` names only some groups.
        of_noise: Which belong to `sigma`.
        index: For each group, the elements that its model takes.
        is_local: Which columns of `index` differ from group to group.
        local: Which elements belong to one group; None if none does.
        constants: For each per-group parameter that is wholly fixed, its values.
    """

    def __init__(self, signature: Signature, keys: list[Any] | None) -> None:
        self._starts, self._keys = signature.starts(), keys
        self._places: dict[str, tuple[int, int, tuple[int, ...]]] = {}  # In a row of `index`.
        self.constants: dict[str, list[Any]] = {}
        self.names: list[str] = []
        rows: list[_Element] = []
        firsts: list[int] = []
        strides: list[int] = []
        for name, parameter in signature.parameters.items():
            each, labels = [parameter], [name]
            if parameter.per_group:
                each = _each_group(name, signature, keys)
                labels = [f"{name}[{key}]" for key in keys or ()]
            elements = _checked(labels, each)
            shape = getattr(parameter.start, "shape", ())
            if any(p.vary for p in each):
                size = math.prod(shape)
                self._places[name] = len(firsts), len(firsts) + size, shape
                firsts += range(len(rows), len(rows) + size)
                strides += [size * parameter.per_group] * size
                rows += elements
                self.names += [label + end for label in labels for end in subscripts(shape)]
            elif parameter.per_group:
                self.constants[name] = [p._exact for p in each]
        table = np.array(rows, dtype=float).reshape(-1, 5).T.copy()
        self.start, self.lower, self.upper = table[:3]
        self.held = table[4] == 0
        self.log = table[3] > self.held
        self.any_log = bool(np.count_nonzero(self.log))
        first, stride = np.array([firsts, strides], np.intp)
        self.index = first + np.arange(len(keys or [None]))[:, None] * stride
        self.is_local, self.local = stride > 0, None
        if any(strides):
            self.local = np.zeros(len(rows), bool)
            self.local[self.index[:, self.is_local]] = True
        self.of_noise = np.zeros(len(rows), bool)
        for name in signature.extra:
            self.of_noise[self.positions(name)] = True
        self._per_group = {name for name, p in signature.parameters.items() if p.per_group}
        self.bounds = self.coordinates(self.lower), self.coordinates(self.upper)

    def key(self) -> tuple[Any, ...]:
        """Equal for unknowns whose `arguments` are the same function."""
        fixed = [
            (name, type(value), np.shape(value), np.asarray(value).tobytes())
            for name, value in self._starts.items()
            if name not in self._places and name not in self.constants
        ]
        shapes = [(name, np.shape(values[0])) for name, values in self.constants.items()]
        return (*self._places.items(),), (*fixed,), (*shapes,)

    def restrict(self, lower: np.ndarray, upper: np.ndarray, log: np.ndarray) -> None:
        """Give the elements that are not held these bounds and scales."""
        varied = ~self.held
        self.lower[varied], self.upper[varied], self.log[varied] = lower, upper, log
        self.any_log = bool(self.log.any())
        self.bounds = self.coordinates(self.lower), self.coordinates(self.upper)

    def positions(self, name: str) -> np.ndarray:
        """Where a parameter is in the vector, for each group; nowhere if it is fixed."""
        first, last, _ = self._places.get(name, (0, 0, ()))
        return self.index[:, first:last]

    def arguments(self, row: Any) -> dict[str, Any]:
        """Every parameter but `constants`, from one group's elements, which may be traced."""
        shared = {k: v for k, v in self._starts.items() if k not in self.constants}
        return shared | {
            name: row[a] if not shape else row[a:b].reshape(shape) if shape[1:] else row[a:b]
            for name, (a, b, shape) in self._places.items()
        }

    def by_name(self, vector: np.ndarray, fixed: float | None = None) -> dict[str, Any]:
        """Every parameter as users see it. Those that are fixed have their values, or `fixed`."""
        table, named = vector[self.index], {}
        for name, start in self._starts.items():
            if name in self._places:
                a, b, shape = self._places[name]
                part = table[: None if name in self._per_group else 1, a:b]
                values = list(part.reshape(-1, *shape).copy()) if shape else part[:, 0].tolist()
            else:
                values = self.constants.get(name, [start])
                values = [_copy(v) if fixed is None else _copy(v, fixed) for v in values]
            by_group = name in self._per_group
            named[name] = (
                dict(zip(self._keys or (), values, strict=True)) if by_group else values[0]
            )
        return named

    def fixed(self) -> list[str]:
        """The parameters that are fixed, and the elements that are so in some groups."""
        whole = [name for name in self._starts if name not in self._places]
        return whole + [self.names[i] for i in np.flatnonzero(self.held)]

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
        values = np.where(x <= self.bounds[0], self.lower, values)
        return np.where(x >= self.bounds[1], self.upper, values)


def subscripts(shape: tuple[int, ...]) -> list[str]:
    return [str(list(i)) for i in np.ndindex(shape)] if shape else [""]


def elements(params: dict[str, Any]) -> Iterator[tuple[str, str, Any]]:
    """For each number in a result's `params` or `stderr`: its parameter, its name and itself."""
    for name, whole in params.items():
        by_group = isinstance(whole, dict)
        for key, value in whole.items() if by_group else [(None, whole)]:
            label = f"{name}[{key}]" if by_group else name
            for end, number in zip(subscripts(np.shape(value)), np.ravel(value), strict=True):
                yield name, label + end, number


def _copy(value: Any, fill: float | None = None) -> Any:
    if isinstance(value, np.ndarray):
        return value.copy() if fill is None else np.full(value.shape, fill)
    return value if fill is None else fill


def _each_group(name: str, signature: Signature, keys: list[Any] | None) -> list[Param]:
    """A per-group parameter's start and options in each group."""
    if keys is None:
        raise DataError(
            f"{name!r} has a value for each group, but no column is named as the group. Pass "
            "group=COLUMN, or --group COLUMN."
        )
    usual = signature.parameters[name]
    each: list[Any] = [None if name in signature.without_default else usual] * len(keys)
    for given in signature.by_group.get(name, ()):
        found = locate(list(given), keys, f"A value of {name!r} is given for")
        for i, parameter in zip(found, given.values(), strict=True):
            if np.shape(parameter.start) != np.shape(usual.start):
                raise DataError(f"{name!r} must have the same shape in every group.")
            each[i] = parameter
    if lacking := [key for key, p in zip(keys, each, strict=True) if p is None]:
        raise DataError(
            f"{name!r} has no value for {listing(lacking)}. Give one for every group, or give "
            "the argument a default."
        )
    return each


def _checked(labels: list[str], each: list[Param]) -> list[_Element]:
    known: dict[int, list[_Element]] = {}
    for label, p in zip(labels, each, strict=True):
        if id(p) not in known:
            known[id(p)] = _elements(label, p)
    return [element for p in each for element in known[id(p)]]


def _elements(name: str, p: Param) -> list[_Element]:
    if type(p.start) is type(p.lower) is type(p.upper) is float:
        return [_check(name, p.start, p.lower, p.upper, p.log, p.vary)]
    shape = np.shape(p.start)
    try:
        parts = [np.broadcast_to(x, shape).ravel().tolist() for x in (p.start, p.lower, p.upper)]
    except ValueError:
        raise DataError(
            f"{name!r} has shape {shape}, but its bounds have shapes {np.shape(p.lower)} and "
            f"{np.shape(p.upper)}. Give each bound as a number, or one for each element."
        ) from None
    return [
        _check(name + end, start, lower, upper, p.log, p.vary)
        for end, start, lower, upper in zip(subscripts(shape), *parts, strict=True)
    ]


def _check(name: str, start: float, lower: float, upper: float, log: bool, vary: bool) -> _Element:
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
    return _Element(start, lower, upper, log, vary)
