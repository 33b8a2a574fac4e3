"""A formula that native loops use, evaluated on a graph's terms, so that it is written only once.

A formula is a function of numbers that only assigns and returns. Its conditional expressions
become selects, so SIMD lanes can each take their own side. The operands of `and` must be truth
values, and an exponent must be a plain number.
"""

import ast
import inspect
import math
import operator
from collections.abc import Callable
from functools import cache, reduce
from textwrap import dedent

from ...graph.operations import ABS, EXP, LE, LOG, LT, MAX, MIN, SQRT, Op, Term, choose

Operand = Term | float


@cache
def syntax_of(function: Callable[..., object]) -> ast.FunctionDef:
    (definition,) = ast.parse(dedent(inspect.getsource(function))).body
    assert isinstance(definition, ast.FunctionDef)
    return definition


def _folding(op: Op) -> Callable[..., Operand]:
    return lambda *xs: op(*xs) if Term in map(type, xs) else float(op.function(*xs))


def _power(x: Operand, exponent: float) -> Operand:
    """Square roots, where they serve, have a fraction of the latency of exp and log."""
    if not isinstance(x, Term):
        return x**exponent
    if exponent < 0:
        return 1 / _power(x, -exponent)
    if exponent in (1, 2):
        return x if exponent == 1 else x * x
    by_roots = exponent < 1 and math.log2(exponent) % 1 == 0
    return _power(SQRT(x), 2 * exponent) if by_roots else EXP(exponent * LOG(x))


_LESS, _AT_MOST = _folding(LT), _folding(LE)
_MEANINGS: dict[object, Callable[..., Operand]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.Pow: _power, ast.USub: operator.neg, ast.And: operator.mul, ast.Lt: _LESS,
    ast.LtE: _AT_MOST, ast.Gt: lambda a, b: _LESS(b, a), ast.GtE: lambda a, b: _AT_MOST(b, a),
    "abs": _folding(ABS), "min": _folding(MIN), "max": _folding(MAX),
}  # fmt: skip


def on_terms(formula: Callable[..., float], *arguments: Operand) -> Term:
    """`formula(*arguments)`, where at least one argument is a term that the result depends on."""
    definition = syntax_of(formula)
    parameters = [argument.arg for argument in definition.args.args]
    names = formula.__globals__ | dict(zip(parameters, arguments, strict=True))

    def value(node: ast.expr) -> Operand:
        match node:
            case ast.Constant(int() | float() as number):
                return number
            case ast.Name(name):
                return names[name]
            case ast.UnaryOp(op, x):
                return _MEANINGS[type(op)](value(x))
            case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]):
                return _MEANINGS[type(op)](value(a), value(b))
            case ast.BoolOp(op, operands):
                return reduce(_MEANINGS[type(op)], map(value, operands))
            case ast.IfExp(test, a, b):
                if not isinstance(holds := value(test), Term):
                    return value(a if holds else b)
                sides = holds.lift(value(a)), holds.lift(value(b))
                return Term(holds.graph, choose(holds.graph, holds.slots, *sides))
            case ast.Call(ast.Name(name), operands, []):
                if name in _MEANINGS:
                    return _MEANINGS[name](*map(value, operands))
                return on_terms(formula.__globals__[name], *map(value, operands))
        raise SyntaxError(f"{formula.__name__} is no formula: it has {ast.unparse(node)}")

    for statement in definition.body[ast.get_docstring(definition) is not None :]:
        match statement:
            case ast.Assign([ast.Name(name)], node):
                names[name] = value(node)
            case ast.Return(ast.expr() as node) if isinstance(result := value(node), Term):
                return result
            case _:
                break
    raise SyntaxError(f"{formula.__name__} is no formula: it has {ast.unparse(statement)}")
