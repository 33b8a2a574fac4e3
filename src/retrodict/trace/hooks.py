"""What rewritten code calls. With nothing traced, each hook does what Python would have done."""

from typing import Any

import numpy as np

from ..errors import warn
from .adapt import adapt as callee
from .array import Traced, has_traced, lift, see, shadow
from .branches import Statement, explore
from .registry import method_replacement
from .tape import active

__all__ = ["Statement", "callee", "explore", "see"]


def attribute(instance: Any, name: str) -> Any:
    getter = getattr(type(instance), name, None)
    if type(getter) is property and not isinstance(instance, Traced):
        return see(callee(getter.fget)(instance))
    return see(getattr(instance, name))


def owner(instance: Any) -> Any:
    """An object, before one of its attributes is assigned."""
    if (tape := active()) is not None and type(getattr(instance, "__dict__", None)) is dict:
        tape.touch(instance.__dict__)
    return instance


def updated(value: Any) -> Any:
    """The left side of an augmented assignment."""
    if type(value) is list and (tape := active()) is not None:
        tape.touch(value)
    return see(value)


def negate(value: Any) -> Any:
    return np.logical_not(value) if isinstance(value, Traced) and value.ndim == 0 else not value


def matmul(a: Any, b: Any) -> Any:
    if has_traced(b) and (traced := method_replacement(a, "__matmul__")) is not None:
        return traced(a, b)
    return a @ b


class Items:
    """A container that is being subscripted."""

    __slots__ = ("container",)

    def __init__(self, container: Any) -> None:
        self.container = container

    def __getitem__(self, key: Any) -> Any:
        container = self.container
        if (
            type(key) is not int
            and isinstance(container, np.ndarray | list | tuple)
            and has_traced(key)
        ):
            return method_replacement(container, "__getitem__")(container, key)  # type: ignore[misc]
        return see(container[key])

    def __setitem__(self, key: Any, value: Any) -> None:
        container = self.container
        if (tape := active()) is None:
            pass
        elif type(container) is np.ndarray and container.dtype != object:
            if has_traced(value) or has_traced(key) or _on_one_side(container):
                if container.dtype.kind in "iu" and lift(value).kind == "f":
                    tape.promoted = True
                    warn(
                        "NumPy would truncate the value assigned into this array of integers; it "
                        "is kept whole here. Create the array with dtype=float."
                    )
                container = shadow(container)
        elif isinstance(container, list | dict):
            tape.touch(container)
        container[key] = value

    def __delitem__(self, key: Any) -> None:
        del updated(self.container)[key]


def _on_one_side(array: np.ndarray) -> bool:
    """Whether this is a path of a branch, so that even a plain number is assigned only there."""
    paths = active().paths  # type: ignore[union-attr]
    return paths is not None and array.dtype.kind in "biufc" and paths.branched
