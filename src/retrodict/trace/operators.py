"""Python's operators on traced values, as calls of NumPy's universal functions."""

from typing import Any

import numpy as np

from ..graph.operations import ADD, Op, plus
from .tape import active


def binary(ufunc: np.ufunc, op: Op | None = None, reflected: bool = False) -> Any:
    def method(self: Any, other: Any) -> Any:
        tape = self.tape
        graph = tape.graph
        if op is not None and self.kind == "f" and tape is active():
            # Real arithmetic is most of any trace, so it skips NumPy's dispatch.
            kind, slots = type(other), None
            if kind is type(self):
                if other.tape is tape and other.kind != "c":
                    slots = other.slots
            elif kind is float or kind is int or kind is np.float64:
                slots = graph.number(other)
            if slots is not None:
                a, b = (slots, self.slots) if reflected else (self.slots, slots)
                return self.like(plus(graph, a, b) if op is ADD else graph.apply(op, a, b))
        if other is None or isinstance(other, str):
            return NotImplemented
        inputs = (other, self) if reflected else (self, other)
        return self.__array_ufunc__(ufunc, "__call__", *inputs)

    return method


def operators(ufunc: np.ufunc, op: Op | None = None) -> tuple[Any, Any, Any]:
    """The plain, reflected and in-place forms of an operator."""
    plain = binary(ufunc, op)

    def in_place(self: Any, other: Any) -> Any:
        result = plain(self, other)
        return result if self.ndim == 0 or not self.tape.open else self.store(result)

    return plain, binary(ufunc, op, reflected=True), in_place


def unary(ufunc: np.ufunc) -> Any:
    return lambda self: self.__array_ufunc__(ufunc, "__call__", self)
