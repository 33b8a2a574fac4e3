"""SymPy's expressions, read into formulas. The `petab` library gives its observables as these."""

from collections.abc import Callable, Sequence
from typing import Protocol, SupportsFloat, cast

from ..errors import DataError
from .formulas import Postfix, apply, number


class SymPyExpression(Protocol):
    """What is read of a `sympy.Basic`, so that SymPy need not be installed."""

    @property
    def args(self) -> Sequence["SymPyExpression"]: ...


# By SymPy's class, where MathML's name is not that in lower case.
_OPERATORS = {
    "Add": "plus",
    "Mul": "times",
    "Pow": "power",
    "log": "ln",
    "StrictLessThan": "lt",
    "LessThan": "leq",
    "StrictGreaterThan": "gt",
    "GreaterThan": "geq",
    "Equality": "eq",
    "Unequality": "neq",
} | {
    f"a{name}{h}": f"arc{name}{h}"
    for name in ("sin", "cos", "tan", "sec", "csc", "cot")
    for h in ("", "h")
}


def from_sympy(expression: SymPyExpression, scope: Callable[[str], Postfix]) -> Postfix:
    kind, parts = type(expression).__name__, expression.args
    if kind == "Symbol":
        return scope(str(expression))
    if kind in ("BooleanTrue", "BooleanFalse"):
        return number(bool(expression))
    if not parts:
        try:
            return number(float(cast(SupportsFloat, expression)))
        except TypeError:
            raise DataError(f"{expression} is not a real number.") from None
    if kind == "Piecewise":
        parts = [part for pair in parts for part in pair.args]
    operands = [from_sympy(part, scope) for part in parts]
    match kind, operands:
        case "log", (x, base):
            return apply("log", base, x)
        case "ITE", (condition, a, b):
            return apply("piecewise", a, condition, b)
        case "sign", (x,):
            return apply("minus", apply("gt", x, number(0)), apply("lt", x, number(0)))
    return apply(_OPERATORS.get(kind, kind.lower()), *operands)
