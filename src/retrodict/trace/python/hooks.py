"""What rewritten code calls. With nothing traced, each hook does what Python would have done."""

import operator
import re
import sys
from collections import deque
from functools import cached_property, partialmethod
from types import GeneratorType
from typing import Any

import numpy as np

from ...graph.graph import CONSTANT, SYMBOLIC
from ..array import Traced, as_pythons, attempt, example, has_traced, lift, map_traced, see
from ..containers import AttributeCell
from ..input_output import is_worldly
from ..registry import is_labelled, method_replacement, rule
from ..shadows import shadow
from ..slots import is_wide
from ..substitutes import Substitute
from ..symbolic.branches import Statement, explore
from ..tape import OPAQUE, Truncation, active, refuse
from ..text import compared, spelled
from .adapt import adapt as callee
from .adapt import is_users
from .handlers import handling
from .rewrite import OPERATORS

__all__ = ["Statement", "callee", "compared", "explore", "handling"]

MAX_ROUNDS = 64  # Of a `while` loop whose end depends on the time or the state.
_ITERATORS = {GeneratorType, enumerate, filter, map, reversed, zip, np.nditer} | {
    type(iter(items)) for items in ([0], (0,), range(1))
}
_CONVERSION = re.compile(r"%%|(%(?:\(.*?\))?)[-+#\d .]*[a-zA-Z]")  # Of printf-style text.
_CONTAINERS = {list, tuple, dict, np.ndarray}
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
    if instance is sys and (tape := active()) is not None and tape.pure:
        tape.interact()  # No snapshot follows `sys.argv` or `sys.modules`.
    if isinstance(instance, Traced | Substitute):
        return _traced_attribute(instance, name)
    if is_labelled(instance):
        return rule(instance, "__attribute__")(instance, name)
    getter = getattr(type(instance), name, None)
    if type(getter) is property and getter.fget is not None:
        return read(callee(getter.fget)(instance))
    if type(getter) is cached_property and is_users(getter.func) and name not in vars(instance):
        _changing_in_place(vars(instance))[name] = callee(getter.func)(instance)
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


def assign(instance: Any, name: str, value: Any) -> None:
    """As `setattr`."""
    kind = type(instance)
    setter = getattr(getattr(kind, name, None), "fset", None)
    if (tape := active()) is None or kind is Traced:
        pass
    elif is_labelled(instance) and has_traced(value):
        Items(instance)[name] = value  # A column.
        return
    elif is_users(kind.__setattr__):
        _changing_in_place(getattr(instance, "__dict__", None))
        callee(kind.__setattr__)(instance, name, value)
        return
    elif is_users(setter):
        callee(setter)(instance, value)
        return
    elif kind is np.ndarray:
        instance = shadow(instance) if instance.dtype.kind == "c" else instance  # z.real = ...
    elif type(getattr(instance, "__dict__", None)) is dict:
        tape.touch(instance.__dict__)
    else:
        tape.touch(tape.cells.setdefault((id(instance), name), AttributeCell(instance, name)))
    setattr(instance, name, value)


class Attributes:
    """An object whose attribute is being read or assigned."""

    __slots__ = ("instance",)

    def __init__(self, instance: Any) -> None:
        object.__setattr__(self, "instance", instance)

    def __getattribute__(self, name: str) -> Any:
        return attribute(object.__getattribute__(self, "instance"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        assign(object.__getattribute__(self, "instance"), name, value)


def iterated(items: Any) -> Any:
    """What a loop runs over. A plain vector may be assigned traced values on the way."""
    if type(items) is np.ndarray and items.ndim == 1 and items.dtype.kind in "fc" and active():
        return (see(items)[i] for i in range(len(items)))
    return items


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


def identified(value: Any) -> Any:
    """An operand of `is`. A number that is traced unasked has lost the identity that it had."""
    if type(value) is Traced and value.tape.pure and value.level != SYMBOLIC:
        value.tape.interact()
    return value


def is_truth(value: Any, truth: bool) -> Any:
    """`value is True`, where branches may have merged True and False into a traced value."""
    return value == truth if _is_merged_truth(value) else value is truth


def truth(value: Any) -> Any:
    """The same left side, where the test itself cannot be replaced."""
    return bool(value) if _is_merged_truth(value) else value


def _is_merged_truth(value: Any) -> bool:
    return type(value) is Traced and value.kind == "b" and value.python and value.ndim == 0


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
    if type(a) is not str or not has_traced(b) or (tape := active()) is None:
        return a % b
    values: list[Traced] = []
    map_traced(values.append, b)
    if any(value.level == SYMBOLIC for value in values):
        return _CONVERSION.sub(lambda match: match[1] + "s" if match[1] else "%%", a) % b
    tape.replayable = False
    slots = np.concatenate([value.flat_slots for value in values])
    return spelled(tape, slots, a % map_traced(example, b))


def next_round() -> None:
    tape = active()
    if tape is not None and tape.paths is not None and len(tape.paths.taken) > MAX_ROUNDS:
        raise refuse(
            "the end of this `while` loop depends on the time or the state, and has no bound",
            f"Give it a fixed number of rounds, as in `for _ in range(20)`, {OPAQUE}",
        )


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
        if type(container) not in _CONTAINERS and (tape := active()) is not None:
            if is_users(method := getattr(type(compared(container)), "__getitem__", None)):
                return read(callee(method)(container, key))
            if is_worldly(type(container)):
                tape.interact()
        if type(key) is not int and has_traced(compared(key)) and active() is not None:
            traced = method_replacement(container, "__getitem__") or operator.getitem
            return attempt(traced, operator.getitem, container, key)
        return read(see(container)[key])

    def __contains__(self, key: Any) -> bool:
        container = compared(self.container)
        if type(compared(key)) is Traced and key.level == SYMBOLIC:
            traced = method_replacement(container, "__contains__")
            return key in container if traced is None else bool(traced(container, key))
        return key in container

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
        elif is_users(method := getattr(type(container), "__setitem__", None)):
            callee(method)(container, key, value)
            return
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
            assign(self.container, name, value)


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
