"""What rewritten code calls. With nothing traced, each hook does what Python would have done."""

import operator
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partialmethod
from types import GeneratorType
from typing import Any

import numpy as np

from ..graph.graph import CONSTANT, SYMBOLIC
from .adapt import adapt as callee
from .array import Traced, as_pythons, attempt, has_traced, lift, map_traced, see
from .branches import Statement, explore
from .handlers import handling
from .registry import is_labelled, method_replacement, rule
from .rewrite import OPERATORS
from .shadows import shadow
from .slots import is_wide
from .substitutes import Substitute
from .tape import OPAQUE, Truncation, active, refuse, showing

__all__ = ["Statement", "callee", "explore", "handling", "showing"]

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
    if instance is np:
        return getattr(instance, name)
    if isinstance(instance, Traced | Substitute):
        return _traced_attribute(instance, name)
    if is_labelled(instance):
        return rule(instance, "__attribute__")(instance, name)
    getter = getattr(type(instance), name, None)
    if type(getter) is property and getter.fget is not None:
        return read(callee(getter.fget)(instance))
    return read(getattr(instance, name))


def _traced_attribute(instance: Traced | Substitute, name: str) -> Any:
    try:
        return getattr(instance, name)
    except AttributeError:
        if isinstance(instance, Traced):
            instance.refuse_attribute(name)
            raise
    raise refuse(
        f"`{name}` is not traced on an object that was built from traced values",
        f"Do without it, {OPAQUE}",
    )


def owner(instance: Any) -> Any:
    """An object, before one of its attributes is assigned."""
    if (tape := active()) is None or type(instance) is Traced:
        return instance
    if is_labelled(instance):
        return _Columns(instance)
    if type(instance) is np.ndarray:
        return shadow(instance) if instance.dtype.kind == "c" else instance  # z.real = ...
    if type(getattr(instance, "__dict__", None)) is dict:
        tape.touch(instance.__dict__)
    else:
        tape.spoil()
    return instance


class _Columns:
    """A DataFrame, one of whose columns may be assigned as an attribute."""

    table: Any

    def __init__(self, table: Any) -> None:
        vars(self)["table"] = table

    def __setattr__(self, name: str, value: Any) -> None:
        if has_traced(value):
            Items(self.table)[name] = value
        else:
            setattr(self.table, name, value)


def changing(home: Any) -> None:
    """Before a global or a nonlocal is assigned: the globals, or a function that reads it."""
    if (tape := active()) is not None:
        tape.touch(home if isinstance(home, dict) else home.__closure__[0])


def _changing_in_place(value: Any) -> Any:
    value = see(value)
    if (tape := active()) is not None:
        if type(value) is np.ndarray:
            tape.touch_plain(value)
        elif isinstance(value, list | dict | set | deque):
            tape.touch(value)
    return value


class Updated:
    """The left side of an augmented assignment."""

    __slots__ = ("target",)

    def __init__(self, target: Any) -> None:
        self.target = target

    def apply(self, value: Any, name: str) -> Any:
        target = self.target
        if type(target) not in (Traced, float, int):
            target = _changing_in_place(target)
            if active() is not None and has_traced(value):
                if type(target) is np.ndarray and not isinstance(value, Substitute):
                    value = lift(value)  # NumPy would take a list of them for objects.
                elif is_labelled(target):
                    result = getattr(operator, f"__{name}__")(target, value)
                    return rule(target, "__update__")(target, result)
        return getattr(operator, f"__i{name}__")(target, value)


for _name in OPERATORS.values():
    setattr(Updated, f"__i{_name}__", partialmethod(Updated.apply, name=_name))


def negate(value: Any) -> Any:
    if type(value) is Traced and value.ndim == 0:
        return as_pythons(value.__array_ufunc__(np.logical_not, "__call__", value))
    return not value


def is_truth(value: Any, truth: bool) -> Any:
    """`value is True`, where branches may have merged True and False into a traced value."""
    merged = type(value) is Traced and value.kind == "b" and value.python and value.ndim == 0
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
    if type(a) is str and has_traced(b):
        b = map_traced(_printable, b)
    return a % b


def _printable(value: Traced) -> Any:
    str(value)  # This refuses whatever may not become text.
    return _Unknown() if value.level == SYMBOLIC else value.concrete()


class _Unknown(int):
    """What `%` formats in the place of a value that a model does not have yet."""

    def __float__(self) -> float:
        return np.nan

    def __repr__(self) -> str:
        return "<traced>"


def next_round() -> None:
    tape = active()
    if tape is not None and tape.paths is not None and len(tape.paths.taken) > MAX_ROUNDS:
        raise refuse(
            "the end of this `while` loop depends on the time or the state, and has no bound",
            f"Give it a fixed number of rounds, as in `for _ in range(20)`, {OPAQUE}",
        )


@contextmanager
def output() -> Iterator[None]:
    """A statement that prints or logs."""
    if (tape := active()) is not None:
        tape.interact()
    with showing():
        yield


def shown(text: Callable[[], Any]) -> Any:
    """The message of an `assert`."""
    with showing():
        return text()


def subject(value: Any, typed: bool) -> Any:
    """What a `match` statement tests for its length or, if `typed`, its class or its identity."""
    if type(value) is tuple:
        return tuple([subject(item, typed) for item in value])
    if type(value) is not Traced:
        return value
    if value.python and (value.ndim or value.kind == "b"):
        return [subject(item, typed) for item in value] if value.ndim else bool(value)
    if typed:
        raise refuse(
            "`match` would take a traced value for an object of another class",
            "Test it with `if` and isinstance",
        )
    return value


class Items:
    """A container that is being subscripted."""

    __slots__ = ("container",)

    def __init__(self, container: Any) -> None:
        self.container = container

    def __getitem__(self, key: Any) -> Any:
        container = self.container
        if type(container) is Traced:
            return container[key]
        if type(key) is not int and has_traced(key) and active() is not None:
            traced = method_replacement(container, "__getitem__") or operator.getitem
            return attempt(traced, operator.getitem, container, key)
        return read(see(container)[key])

    def __setitem__(self, key: Any, value: Any) -> None:
        container = self.container
        if type(container) is Traced or (tape := active()) is None:
            pass
        elif type(container) is np.ndarray:
            container = _assignable(container, key, value)
        elif type(container) is np.flatiter:
            container = _assignable(container.base, key, value).flat
        elif isinstance(container, list | dict | deque):
            tape.touch(container)
            if has_traced(key) and not isinstance(container, deque):
                key = rule(container, "__key__")(container, key)
        elif (traced := method_replacement(container, "__setitem__")) is not None:
            traced(container, key, value)
            return
        elif has_traced(value):
            tape.spoil()
            attempt(operator.setitem, lambda *_: None, container, key, value)
            return
        else:
            tape.spoil()
        container[key] = value

    def __delitem__(self, key: Any) -> None:
        del _changing_in_place(self.container)[key]


class UpdatedItems(Items):
    """The container in `container[key] += value`."""

    __slots__ = ()

    def __getitem__(self, key: Any) -> Any:
        item = super().__getitem__(key)
        return Updated(item.__copy__() if type(item) is Traced and has_traced(key) else item)


class UpdatedAttributes(Items):
    """The object in `instance.name += value`."""

    __slots__ = ()

    def __getitem__(self, name: str) -> Any:
        return Updated(attribute(self.container, name))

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
    if array.dtype.kind in "iu" and has_traced(value):
        number = lift(getattr(value, "whole", value))
        if number.level > CONSTANT and (number.kind == "f" or not is_wide(array.dtype)):
            raise refuse(
                f"NumPy truncates a value that is assigned into this array of {array.dtype}",
                "Create the array with dtype=float or, if truncation is meant, assign int(value)",
                kind=Truncation,
            )
    return shadow(array)
