"""A model's formulas as data, in postfix (reverse Polish) notation, with MathML's operators.

A formula is a flat tuple of tokens, so nothing recurses on it however deeply it nests. Formulas
share their parts only by name, through a mapping of definitions.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import chain, pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from ..errors import DataError, first_few
from ..graph.graph import Floats

T = TypeVar("T")

MAX_TOKENS = 200_000  # In one formula, with the functions that it calls written out.


class Token(NamedTuple):
    """A number, a symbol, or an operator on the `arity` values before it."""

    operator: str
    arity: int = 0
    name: str = ""
    value: float = 0.0


Postfix = tuple[Token, ...]
Definitions = Mapping[str, Postfix]

TIME = "(time)"  # No id can clash with it.


def _factorial(x: Floats) -> Floats:
    from scipy.special import gamma

    return gamma(x + 1)


# True and false are 1 and 0, and any number but zero is true (SBML level 3 version 2).
UNARY: dict[str, Callable[[Floats], Floats]] = {
    "negative": np.negative,
    "not": np.logical_not,
    "abs": np.abs,
    "floor": np.floor,
    "ceiling": np.ceil,
    "trunc": np.trunc,
    "factorial": _factorial,
    "exp": np.exp,
    "ln": np.log,
    "log10": np.log10,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "arcsin": np.arcsin,
    "arccos": np.arccos,
    "arctan": np.arctan,
    "arcsinh": np.arcsinh,
    "arccosh": np.arccosh,
    "arctanh": np.arctanh,
}
BINARY: dict[str, Callable[[Floats, Floats], Floats]] = {
    "plus": np.add,
    "minus": np.subtract,
    "times": np.multiply,
    "divide": np.divide,
    "power": np.power,
    "rem": np.fmod,
    "max": np.maximum,
    "min": np.minimum,
    "lt": np.less,
    "leq": np.less_equal,
    "eq": np.equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "xor": np.logical_xor,
}
# Besides these, a token may be "plus" of any arity, or "where" with NumPy's three operands.

_EMPTY = {"plus": 0.0, "times": 1.0, "and": 1.0, "or": 0.0, "xor": 0.0}
_RECIPROCALS = {
    "sec": "cos",
    "csc": "sin",
    "cot": "tan",
    "sech": "cosh",
    "csch": "sinh",
    "coth": "tanh",
}


def number(value: float) -> Postfix:
    return (Token("number", value=float(value)),)


def symbol(name: str) -> Postfix:
    return (Token("symbol", name=name),)


def check_length(tokens: int) -> None:
    if tokens > MAX_TOKENS:
        raise DataError(
            f"a formula has over {MAX_TOKENS:,} terms once it is written out. Split it into rules."
        )


def combine(operator: str, operands: Sequence[Postfix]) -> Postfix:
    """An operator that a token can hold, on these operands."""
    check_length(sum(map(len, operands)))
    return (*chain(*operands), Token(operator, len(operands)))


def apply(operator: str, *operands: Postfix) -> Postfix:
    """Any operator of SBML's subset of MathML, in terms of those that a token can hold."""
    match operator, operands:
        case "plus" | "times", (x,):
            return x
        case "and" | "or" | "xor", (x,):
            return apply("not", apply("not", x))
        case _, () if operator in _EMPTY:
            return number(_EMPTY[operator])
        case "plus", (first, *rest) if first[-1].operator == "plus":  # libSBML nests long sums.
            terms = combine("plus", [first[:-1], *rest])[:-1]
            return (*terms, Token("plus", first[-1].arity + len(rest)))
        case "plus", _:
            return combine("plus", operands)
        case "times" | "and" | "or" | "xor" | "max" | "min", (first, *rest):
            check_length(sum(map(len, operands)))
            return (*first, *chain(*[(*x, Token(operator, 2)) for x in rest]))
        case "lt" | "leq" | "eq" | "gt" | "geq", (_, _, _, *_):
            return apply("and", *[apply(operator, a, b) for a, b in pairwise(operands)])
        case "gt" | "geq", (a, b):
            return apply("lt" if operator == "gt" else "leq", b, a)
        case "neq", (a, b):
            return apply("not", apply("eq", a, b))
        case "implies", (a, b):
            return apply("or", apply("not", a), b)
        case "minus", (x,):
            return apply("negative", x)
        case "quotient", (a, b):
            return apply("trunc", apply("divide", a, b))
        case "root", (degree, x):
            return apply("power", x, apply("divide", number(1), degree))
        case "log", (base, x) if base == number(10):
            return apply("log10", x)
        case "log", (base, x):
            return apply("divide", apply("ln", x), apply("ln", base))
        case "piecewise", _:  # Pairs of a value and its condition, and perhaps a value otherwise.
            pieces = zip(operands[1::2], operands[::2], strict=False)
            otherwise = operands[-1] if len(operands) % 2 else number(np.nan)
            tokens = combine("where", [*chain(*pieces), otherwise])[:-1]
            return tokens + (Token("where", 3),) * (len(operands) // 2)
        case _, (x,) if operator in _RECIPROCALS:
            return apply("divide", number(1), apply(_RECIPROCALS[operator], x))
        case _, (x,) if operator.removeprefix("arc") in _RECIPROCALS:
            return apply("arc" + _RECIPROCALS[operator[3:]], apply("divide", number(1), x))
    if len(operands) != (1 if operator in UNARY else 2 if operator in BINARY else None):
        count = f"{len(operands)} argument{'s' * (len(operands) != 1)}"
        raise DataError(f"the function `{operator}` of {count} is not supported.")
    return combine(operator, operands)


def names_in(formulas: Iterable[Postfix]) -> list[str]:
    """The symbols that these formulas name, in order."""
    return list(dict.fromkeys(token.name for token in chain(*formulas) if token.name))


def dependencies(formulas: Iterable[Postfix], definitions: Definitions) -> list[str]:
    """All symbols that these formulas read, each after those that its definition reads."""
    reads: dict[str, list[str]] = {}
    waiting = names_in(formulas)
    while waiting:
        if (name := waiting.pop()) not in reads:
            reads[name] = names_in([definitions.get(name, ())])
            waiting += reads[name]
    try:
        return list(TopologicalSorter(reads).static_order())
    except CycleError as error:
        raise DataError(
            f"the value of {error.args[1][0]} depends on itself, in a cycle of rules or initial "
            f"assignments through {first_few(error.args[1][1:])}. Use an algebraic rule for that."
        ) from None


def fold(
    formulas: Sequence[Postfix], definitions: Definitions, visit: Callable[[Token, list[T]], T]
) -> list[T]:
    """Interpret formulas: `visit` gives a token's result from its operands'.

    A defined symbol stands for its definition, which is interpreted once.
    """
    known: dict[str, T] = {}

    def interpret(formula: Postfix) -> T:
        stack: list[T] = []
        for token in formula:
            first = len(stack) - token.arity
            result = known[token.name] if token.name in known else visit(token, stack[first:])
            stack[first:] = [result]
        return stack[0]

    for name in dependencies(formulas, definitions):
        if name in definitions:
            known[name] = interpret(definitions[name])
    return [interpret(formula) for formula in formulas]
