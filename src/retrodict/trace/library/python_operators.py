"""Where Python's operators differ from NumPy's universal functions.

On Python's own numbers, truth values count as integers, integers do not overflow, and division by
zero raises. Lists are joined and repeated.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ...graph.graph import SYMBOLIC
from ..array import (
    Traced,
    as_pythons,
    common_kind,
    is_pythons,
    lift,
    map_traced,
)
from ..registry import TRACED, replaces_method
from ..symbolic.branches import is_finite, require
from ..tape import active, current, refuse
from .elementwise import EXACT, astype

_OPERATORS: dict[np.ufunc, Callable[..., Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.power: operator.pow,
    np.remainder: operator.mod,
    np.floor_divide: operator.floordiv,
    np.bitwise_and: operator.and_,
    np.bitwise_or: operator.or_,
    np.bitwise_xor: operator.xor,
    np.left_shift: operator.lshift,
    np.right_shift: operator.rshift,
}
_BITWISE = np.bitwise_and, np.bitwise_or, np.bitwise_xor
_SHIFTS = np.left_shift, np.right_shift
_DIVIDING = np.divide, np.floor_divide, np.remainder, np.divmod
_COMPARING = np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal


@replaces_method(TRACED, "__operator__")
def _operate(ufunc: np.ufunc, *operands: Any) -> Any:
    first = next(x for x in operands if type(x) is Traced)
    if active() is None and not first.tape.open:  # Left over from a trace.
        return ufunc(*map_traced(Traced.peek, operands))
    if len(operands) == 2:
        for a, b in (operands, operands[::-1]):
            if ufunc is np.multiply and isinstance(a, list | tuple | str) and _is_integer(b):
                return a * int(b)
            if type(a) is Traced and a.python and a.ndim:
                _refuse_two_meanings(ufunc, b)
    if all(is_pythons(x) and not getattr(x, "ndim", 0) for x in operands):
        return _on_numbers(ufunc, *operands)
    return first.__array_ufunc__(ufunc, "__call__", *operands)


def _is_integer(x: Traced) -> bool:
    if type(x) is Traced:
        return x.ndim == 0 and (x.kind == "i" or (x.kind == "b" and x.python))
    return isinstance(x, int | np.integer)


def _refuse_two_meanings(ufunc: np.ufunc, other: Any) -> None:
    """A list of numbers that was an argument is traced as an array."""
    is_list = isinstance(other, list | tuple) or (
        type(other) is Traced and other.python and other.ndim
    )
    if (
        (is_list and (ufunc is np.add or ufunc in _COMPARING))
        or (ufunc is np.multiply and _is_integer(other))
        or (ufunc in (np.equal, np.not_equal) and is_pythons(other))
    ):
        raise refuse(
            "this operator means one thing for a list and another for an array, and its operand "
            "was given as a list of numbers",
            "For arithmetic, take np.array(p) first. To join or repeat, take list(p) first",
        )


def _on_numbers(ufunc: np.ufunc, *given: Any) -> Any:
    operands = [lift(x) for x in given]
    kind, level = common_kind(*operands), max(x.level for x in operands)
    if not (kind == "b" and ufunc in _BITWISE):
        operands = [astype(x, int) if x.kind == "b" else x for x in operands]
    a, b = operands[0], operands[-1]

    def exactly() -> Any:
        return _OPERATORS[ufunc](*map_traced(lambda x: x.concrete().item(), given))

    if ufunc is np.invert:
        return as_pythons(-1 - a)
    if ufunc in _SHIFTS or (ufunc in _BITWISE and kind == "i"):
        return exactly()
    n = given[-1] if type(given[-1]) is not Traced else b  # Tests of a plain number cost nothing.
    if ufunc in _DIVIDING:
        if (n is b or n == 0) and _can_raise(b):
            require(n != 0, ZeroDivisionError("division by zero"))
    elif ufunc is np.power and kind != "c":
        if (negative := n < 0) is not False and _can_raise(a, b):
            require(~((a == 0) & negative), ZeroDivisionError("zero to a negative power"))
        if kind != "f":
            a = astype(a, float) if b.level == SYMBOLIC or negative else a
        elif level < SYMBOLIC and (n is b or n % 1) and a < 0 and n % 1 != 0:
            a = astype(a, complex)
        operands = [a, b]
    if kind in "bi" and level < SYMBOLIC and ufunc in _OPERATORS:
        sizes = [astype(x, float) for x in operands]
        if not np.all(abs(lift([*sizes, ufunc(*sizes)])) < EXACT):
            return exactly()
    result = ufunc(*operands)
    if ufunc is np.power and result.kind == "f" and current().handlers:
        require(is_finite(result) | ~is_finite(a + b), OverflowError("the power is too large"))
    return map_traced(as_pythons, result)


def _can_raise(*operands: Traced) -> bool:
    """In a model with no handler for the error, the solver meets the infinite value instead."""
    return max(x.level for x in operands) < SYMBOLIC or current().handlers > 0
