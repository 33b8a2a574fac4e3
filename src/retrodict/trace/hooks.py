"""What rewritten code calls. With nothing traced, each hook does what Python would have done."""

from types import GeneratorType
from typing import Any

import numpy as np

from ..errors import warn
from ..graph.graph import CONSTANT, SYMBOLIC
from .adapt import adapt as callee
from .array import Traced, has_traced, lift, map_traced, see
from .branches import Statement, explore
from .labels import check_position
from .registry import method_replacement, rule
from .shadows import shadow
from .tape import OPAQUE, active, refuse

__all__ = ["Statement", "callee", "explore"]

MAX_ROUNDS = 64  # Of a `while` loop whose end depends on the time or the state.
_ITERATORS = {GeneratorType, enumerate, filter, map, reversed, zip, np.nditer} | {
    type(iter(items)) for items in ([0], (0,), range(1))
}
_DENSE = {Traced, float, int, np.float64, np.ndarray}


def read(value: Any) -> Any:
    """The value of a variable."""
    kind = type(value)
    if kind is np.ndarray:
        return see(value)
    if kind in _ITERATORS and (tape := active()) is not None:
        tape.spoil()
    return value


def attribute(instance: Any, name: str) -> Any:
    if instance is np or type(instance) is Traced:
        return getattr(instance, name)
    getter = getattr(type(instance), name, None)
    if type(getter) is property and getter.fget is not None:
        return read(callee(getter.fget)(instance))
    return read(getattr(instance, name))


def owner(instance: Any) -> Any:
    """An object, before one of its attributes is assigned."""
    if (tape := active()) is None or type(instance) is Traced:
        return instance
    if type(instance) is np.ndarray:
        return shadow(instance) if instance.dtype.kind == "c" else instance  # z.real = ...
    if type(getattr(instance, "__dict__", None)) is dict:
        tape.touch(instance.__dict__)
    else:
        tape.spoil()
    return instance


def changing(home: Any) -> None:
    """Before a global or a nonlocal is assigned: the globals, or a function that reads it."""
    if (tape := active()) is not None:
        tape.touch(home if isinstance(home, dict) else home.__closure__[0])


def updated(value: Any) -> Any:
    """The left side of an augmented assignment."""
    value = see(value)
    if (tape := active()) is not None:
        if type(value) is np.ndarray:
            tape.touch_plain(value)
        elif isinstance(value, list | dict):
            tape.touch(value)
    return value


def negate(value: Any) -> Any:
    if type(value) is Traced and value.ndim == 0:
        return value.__array_ufunc__(np.logical_not, "__call__", value)
    return not value


def is_truth(value: Any, truth: bool) -> Any:
    """`value is True`, where branches may have merged True and False into a traced value."""
    merged = type(value) is Traced and value.kind == "b" and value.ndim == 0
    return value == truth if merged else value is truth


def matmul(a: Any, b: Any) -> Any:
    if type(a) in _DENSE or not has_traced(b):
        return a @ b
    traced = method_replacement(a, "__matmul__")
    return a @ b if traced is None else traced(a, b)


def multiply(a: Any, b: Any) -> Any:
    if type(a) in _DENSE or not has_traced(b):
        return a * b
    traced = method_replacement(a, "__mul__")
    return a * b if traced is None else traced(a, b)


def modulo(a: Any, b: Any) -> Any:
    if type(a) is str:
        b = map_traced(lambda x: x if x.level == SYMBOLIC else x.concrete(), b)
    return a % b


def next_round() -> None:
    tape = active()
    if tape is not None and tape.paths is not None and len(tape.paths.taken) > MAX_ROUNDS:
        raise refuse(
            "the end of this `while` loop depends on the time or the state, and has no bound",
            f"Give it a fixed number of rounds, as in `for _ in range(20)`, {OPAQUE}",
        )


class Handled:
    """The body of a `try` statement that has handlers."""

    def __enter__(self) -> None:
        self.tape = active()
        if self.tape is not None:
            self.tape.handlers += 1

    def __exit__(self, *error: Any) -> None:
        if self.tape is not None:
            self.tape.handlers -= 1


class Items:
    """A container that is being subscripted."""

    __slots__ = ("container",)

    def __init__(self, container: Any) -> None:
        self.container = container

    def __getitem__(self, key: Any) -> Any:
        container = self.container
        if type(container) is Traced:
            if (
                container.tape.pandas
                and isinstance(key, int | np.integer)
                and not container.elastic
            ):
                check_position(container.tape, container.slots, int(key))
            return container[key]
        if type(key) is not int and has_traced(key) and active() is not None:
            traced = method_replacement(container, "__getitem__")
            if traced is not None:
                return traced(container, key)
        return read(see(container)[key])

    def __setitem__(self, key: Any, value: Any) -> None:
        container = self.container
        if type(container) is Traced or (tape := active()) is None:
            pass
        elif type(container) is np.ndarray:
            container = _assignable(container, key, value)
        elif type(container) is np.flatiter:
            container = _assignable(container.base, key, value).flat
        elif isinstance(container, list | dict):
            tape.touch(container)
            if type(key) is Traced:
                key = rule(container, "__key__")(container, key)
        else:
            tape.spoil()
        container[key] = value

    def __delitem__(self, key: Any) -> None:
        del updated(self.container)[key]


class UpdatedItems(Items):
    """The container in `container[key] += value`."""

    __slots__ = ()

    def __getitem__(self, key: Any) -> Any:
        item = super().__getitem__(key)
        if type(item) is Traced:
            return +item if has_traced(key) else item
        return updated(item)


class UpdatedAttributes(Items):
    """The object in `instance.name += value`."""

    __slots__ = ()

    def __getitem__(self, name: str) -> Any:
        return updated(attribute(self.container, name))

    def __setitem__(self, name: str, value: Any) -> None:
        before = getattr(self.container, name)
        # An array that was changed in place stays, so that the trace leaves nothing behind.
        if not (type(before) is np.ndarray and has_traced(before)):
            setattr(owner(self.container), name, value)


def _assignable(array: np.ndarray, key: Any, value: Any) -> Any:
    """What to assign into in place of a plain array."""
    tape: Any = active()
    if array.dtype == object or not (has_traced(value) or has_traced(key) or has_traced(array)):
        tape.touch_plain(array)
        return array
    if array.dtype.kind in "iu" and type(value) is not int and not has_traced(array):
        number = lift(getattr(value, "whole", value))
        if number.kind == "f" and number.level > CONSTANT:
            tape.promoted = True
            warn(
                "NumPy would truncate the value assigned into this array of integers; it is kept "
                "whole here. Create the array with dtype=float."
            )
            return shadow(array, "f")
    return shadow(array)
