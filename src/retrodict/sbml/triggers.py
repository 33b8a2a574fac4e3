"""An event's trigger, rewritten so that a solver finds each instant at which it changes.

A solver locates where a comparison's two sides cross, and takes the result to have changed at that
instant. So it cannot tell `time > 1` from `time >= 1`, and never sees `time == 1` hold. Here each
comparison that moves with time alone is also read at a lagging time, just after the present one is
passed. The instant of equality then lasts until that time has crossed too.
"""

from collections.abc import Container
from typing import NamedTuple

from ..errors import DataError
from .formulas import TIME, Definitions, Postfix, Token, apply, combine, fold, number, symbol

LAGGING_TIME = "(lagging time)"

_WITH_TIME, _WITH_STATE = 1, 2  # Bits: what a value moves with continuously, between events.
_LOGICAL = ("and", "or", "xor", "not")
_STEPPED = ("floor", "ceiling", "trunc", *_LOGICAL)


class _Operand(NamedTuple):
    formula: Postfix
    motion: int


def _lagging(formula: Postfix) -> Postfix:
    return tuple(symbol(LAGGING_TIME)[0] if token.name == TIME else token for token in formula)


def _comparison(operator: str, a: _Operand, b: _Operand) -> Postfix:
    motion, now = a.motion | b.motion, apply(operator, a.formula, b.formula)
    if operator == "eq" and motion & _WITH_STATE:
        raise DataError(
            "the trigger tests a continuously changing variable for equality, which is not "
            "supported. Use >= or <=."
        )
    if motion != _WITH_TIME:
        return now
    if operator == "eq":
        return apply("and", _comparison("leq", a, b), _comparison("leq", b, a))
    return apply("and" if operator == "lt" else "or", now, _lagging(now))


def _truth(x: _Operand) -> _Operand:
    """A number that stands for a truth value is a comparison with zero."""
    if not x.motion:
        return x
    return _Operand(apply("not", _comparison("eq", x, _Operand(number(0), 0))), 0)


def located_trigger(trigger: Postfix, definitions: Definitions, moving: Container[str]) -> Postfix:
    """The trigger, in the independent symbols and LAGGING_TIME. The `moving` ones have rates."""

    def visit(token: Token, operands: list[_Operand]) -> _Operand:
        operator = token.operator
        if not operands:
            motion = _WITH_TIME if token.name == TIME else _WITH_STATE * (token.name in moving)
            return _Operand((token,), motion)
        if operator in ("lt", "leq", "eq"):
            return _Operand(_comparison(operator, *operands), 0)
        conditions = len(operands) if operator in _LOGICAL else int(operator == "where")
        operands[:conditions] = map(_truth, operands[:conditions])
        motion = 0
        for operand in () if operator in _STEPPED else operands:
            motion |= operand.motion
        return _Operand(combine(operator, [x.formula for x in operands]), motion)

    return _truth(fold([trigger], definitions, visit)[0]).formula
