"""Python's operators on traced values. Most are calls of NumPy's universal functions."""

from typing import Any

import numpy as np

from ..graph.operations import ADD, DIV, Op, plus
from .registry import rule
from .tape import Tape, active


def binary(ufunc: np.ufunc, op: Op | None = None, reflected: bool = False) -> Any:
    def method(self: Any, other: Any) -> Any:
        tape: Tape = self.tape
        if op is not None and self.kind == "f" and tape is active():
            # Real arithmetic on numbers and vectors is most of any trace, so it skips dispatch.
            kind, mine, slots, python = type(other), self.slots, None, self.python
            if kind is type(self):
                if other.tape is tape and other.kind != "c" and other.ndim < 2:
                    slots, python = other.slots, python and other.python
            elif kind is float or kind is int or kind is np.float64:
                slots, python = tape.graph.number(other), python and kind is not np.float64
            if python and (op is DIV or type(mine) is not int or type(slots) is not int):
                slots = None
            if slots is not None and (
                type(mine) is int or mine.flags.c_contiguous or mine.ndim < 2
            ):
                a, b = (slots, mine) if reflected else (mine, slots)
                result = self.like(
                    plus(tape.graph, a, b) if op is ADD else tape.graph.apply(op, a, b)
                )
                result.python = python
                return result
        if other is None or (isinstance(other, str) and ufunc is not np.multiply):
            return NotImplemented
        return operate(self, ufunc, *((other, self) if reflected else (self, other)))

    return method


def operate(value: Any, ufunc: np.ufunc, *operands: Any) -> Any:
    return rule(value, "__operator__")(ufunc, *operands)


def operators(ufunc: np.ufunc, op: Op | None = None) -> tuple[Any, Any, Any]:
    """The plain, reflected and in-place forms of an operator."""
    plain = binary(ufunc, op)

    def in_place(self: Any, other: Any) -> Any:
        if self.python and self.ndim and ufunc is np.add and np.ndim(other):
            other = []  # A list is extended by any sequence, and is refused for it.
        result = plain(self, other)
        immutable = type(self.slots) is int or (self.kind == "c" and not self.ndim)
        return result if immutable or not self.tape.open else self.store(result)

    return plain, binary(ufunc, op, reflected=True), in_place


def unary(ufunc: np.ufunc) -> Any:
    return lambda self: operate(self, ufunc, self)
