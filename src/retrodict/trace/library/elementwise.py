"""NumPy's universal functions on real values."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...graph import operations as ops
from ...graph.graph import CONSTANT
from ...graph.operations import Op, choose
from ..array import Traced, call_foreign, common_kind, lift, map_traced, shadow
from ..registry import replaces, replaces_method
from ..tape import refuse

# By the name of a NumPy or SciPy ufunc, the same function of traced operands.
REAL: dict[str, Callable[..., Any]] = {}
COMPLEX: dict[str, Callable[..., Any]] = {}

_MAX_PRODUCT_POWER = 16


def apply(op: Op, *operands: Any, kind: str = "f") -> Any:
    """An operation of the graph, on anything that can be lifted."""
    values = [lift(operand) for operand in operands]
    tape = values[0].tape
    return Traced(tape, tape.graph.apply(op, *[value.slots for value in values]), kind)


def _closed(op: Op) -> Callable[..., Any]:
    """An operation that gives integers for integers."""
    return lambda *xs: apply(op, *xs, kind="f" if common_kind(*xs) == "f" else "i")


def truth(x: Any) -> Any:
    x = lift(x)
    return x if x.kind == "b" else x != 0


def _not(x: Traced) -> Any:
    return apply(ops.EQ, truth(x), 0, kind="b")


def _logical(function: Callable[..., Any]) -> Callable[..., Any]:
    def bitwise(*operands: Traced) -> Any:
        if common_kind(*operands) != "b":
            raise refuse(
                "&, |, ^ and ~ are traced for truth values only", "Compare the numbers first"
            )
        return function(*operands)

    return bitwise


def _add(a: Traced, b: Traced) -> Any:
    if (kind := common_kind(a, b)) == "b":
        return np.logical_or(a, b)
    return Traced(a.tape, ops.plus(a.tape.graph, a.slots, b.slots), kind)


def power(x: Any, n: Traced) -> Any:
    """xⁿ. Constant integer and half-integer powers become products and square roots."""
    if n.ndim == 0 and n.level == CONSTANT and abs(exponent := n.peek()) <= _MAX_PRODUCT_POWER:
        whole, half = divmod(2 * abs(exponent), 2)
        if exponent == 0:
            return lift(np.ones(x.shape))
        if half == 0 or (half == 1 and x.kind != "c"):
            result = None
            if half:
                result = apply(ops.POW15 if whole else ops.SQRT, x)
                whole = max(whole - 1, 0)
            square, bits = x, int(whole)
            while bits:
                if bits & 1:
                    result = +square if result is None else result * square
                if bits := bits >> 1:
                    square = square * square
            return 1 / result if exponent < 0 else result
    return np.exp(n * np.log(x)) if x.kind == "c" else apply(ops.POW, x, n)


def _remainder(a: Any, b: Any) -> Any:
    """Python's %, which takes the divisor's sign."""
    r = _closed(ops.FMOD)(a, b)
    return where(r * b < 0, r + b, r)


def _floor_divide(a: Any, b: Any) -> Any:
    return apply(
        ops.RINT, (a - _remainder(a, b)) / b, kind="f" if common_kind(a, b) == "f" else "i"
    )


def _logaddexp(a: Any, b: Any) -> Any:
    high, low = where(a < b, b, a), where(a < b, a, b)
    return high + np.log1p(np.exp(low - high))


def _floor(x: Traced) -> Any:
    return apply(ops.FLOOR, x) if x.kind == "f" else +x


REAL |= {
    name: partial(apply, op)
    for name, op in {
        "divide": ops.DIV,
        "sqrt": ops.SQRT,
        "cbrt": ops.CBRT,
        "hypot": ops.HYPOT,
        "exp": ops.EXP,
        "expm1": ops.EXPM1,
        "log": ops.LOG,
        "log1p": ops.LOG1P,
        "sin": ops.SIN,
        "cos": ops.COS,
        "tan": ops.TAN,
        "arcsin": ops.ASIN,
        "arccos": ops.ACOS,
        "arctan": ops.ATAN,
        "arctan2": ops.ATAN2,
        "sinh": ops.SINH,
        "cosh": ops.COSH,
        "tanh": ops.TANH,
        "arcsinh": ops.ASINH,
        "arccosh": ops.ACOSH,
        "arctanh": ops.ATANH,
        "fabs": ops.ABS,
        "rint": ops.RINT,
    }.items()
}
REAL |= {
    "add": _add,
    "subtract": _closed(ops.SUB),
    "multiply": lambda a, b: apply(ops.MUL, a, b, kind=common_kind(a, b)),
    "negative": _closed(ops.NEG),
    "positive": lambda x: +x,
    "conjugate": lambda x: +x,
    "absolute": _closed(ops.ABS),
    "maximum": lambda a, b: apply(ops.MAX, a, b, kind=common_kind(a, b)),
    "minimum": lambda a, b: apply(ops.MIN, a, b, kind=common_kind(a, b)),
    "fmax": lambda a, b: where(np.isnan(a), b, where(np.isnan(b), a, np.maximum(a, b))),
    "fmin": lambda a, b: where(np.isnan(a), b, where(np.isnan(b), a, np.minimum(a, b))),
    "clip": lambda x, low, high: np.minimum(np.maximum(x, low), high),
    "power": power,
    "float_power": power,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "exp2": lambda x: apply(ops.POW, 2.0, x),
    "log2": lambda x: np.log(x) / math.log(2),
    "log10": lambda x: np.log(x) / math.log(10),
    "logaddexp": _logaddexp,
    "deg2rad": lambda x: x * (math.pi / 180),
    "radians": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "degrees": lambda x: x * (180 / math.pi),
    "floor": _floor,
    "ceil": lambda x: -_floor(-x),
    "trunc": lambda x: where(x < 0, -_floor(-x), _floor(x)),
    "fmod": _closed(ops.FMOD),
    "remainder": _remainder,
    "floor_divide": _floor_divide,
    "divmod": lambda a, b: (_floor_divide(a, b), _remainder(a, b)),
    "sign": lambda x: where(x > 0, 1.0, where(x < 0, -1.0, 0 * x)),
    "signbit": lambda x: x < 0,
    "copysign": lambda a, b: where(b < 0, -abs(a), abs(a)),
    "heaviside": lambda x, at_zero: where(x > 0, 1.0, where(x < 0, 0.0, at_zero)),
    "less": lambda a, b: apply(ops.LT, a, b, kind="b"),
    "less_equal": lambda a, b: apply(ops.LE, a, b, kind="b"),
    "greater": lambda a, b: apply(ops.LT, b, a, kind="b"),
    "greater_equal": lambda a, b: apply(ops.LE, b, a, kind="b"),
    "equal": lambda a, b: apply(ops.EQ, a, b, kind="b"),
    "not_equal": lambda a, b: _not(a == b),
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == np.inf,
    "isfinite": lambda x: abs(x) < np.inf,
    "logical_not": _not,
    "logical_and": lambda a, b: apply(ops.MUL, truth(a), truth(b), kind="b"),
    "logical_or": lambda a, b: apply(ops.MAX, truth(a), truth(b), kind="b"),
    "logical_xor": lambda a, b: truth(a) != truth(b),
    "invert": _logical(_not),
    "bitwise_and": _logical(np.logical_and),
    "bitwise_or": _logical(np.logical_or),
    "bitwise_xor": _logical(np.logical_xor),
}


@replaces_method("numpy.ufunc", "__call__")
def call(ufunc: np.ufunc, *inputs: Any, out: Any = None, dtype: Any = None, **options: Any) -> Any:
    mask = options.pop("where", True)
    operands = [lift(operand) for operand in inputs]
    table = COMPLEX if any(operand.kind == "c" for operand in operands) else REAL
    if (function := table.get(ufunc.__name__)) is not None:
        result = function(*operands, **options)
    elif all(operand.level == CONSTANT for operand in operands):
        result = ufunc(*[operand.peek() for operand in operands], **options)
    else:
        result = lift(call_foreign(ufunc, *map_traced(Traced.objects, operands), **options))
    if out is None:
        return result
    (target,) = out if type(out) is tuple else (out,)
    target = target if isinstance(target, Traced) else shadow(target)
    target[...] = result if mask is True else where(mask, result, target)
    return target


@replaces("numpy", "where")
def where(condition: Any, *choices: Any) -> Any:
    condition = truth(condition)
    if not choices:
        return np.nonzero(condition.concrete())
    a, b = map(lift, choices)
    if (kind := common_kind(a, b)) == "c":
        return as_complex(where(condition, a.real, b.real), where(condition, a.imag, b.imag))
    return Traced(a.tape, choose(a.tape.graph, condition.slots, a.slots, b.slots), kind)


def as_complex(real: Any, imaginary: Any) -> Any:
    real, imaginary = lift(real), lift(imaginary)
    return Traced(real.tape, real.array + 1j * imaginary.array, "c")


@replaces("numpy", "clip")
def clip(a: Any, a_min: Any = None, a_max: Any = None, out: Any = None, **bounds: Any) -> Any:
    low, high = bounds.get("min", a_min), bounds.get("max", a_max)
    a = a if low is None else np.maximum(a, low)
    a = a if high is None else np.minimum(a, high)
    return a if out is None else np.positive(a, out=out)


@replaces("numpy", "round", "around")
def round_(a: Any, decimals: int = 0) -> Any:
    return np.rint(a * 10.0**decimals) / 10.0**decimals if decimals else np.rint(a)


@replaces_method("retrodict.trace.array.Traced", "astype")
@replaces("numpy", "astype")
def astype(x: Any, dtype: Any, copy: bool = True) -> Any:
    x, kind = lift(x), np.dtype(dtype).kind.replace("u", "i")
    if kind == "c":
        return as_complex(x.real, x.imag)
    if kind == "b":
        return +truth(x)
    if kind == "O" or (kind == x.kind and not copy):
        return x
    whole = np.trunc(x.real) if kind == "i" and x.kind in "fc" else x.real
    return Traced(x.tape, whole.array.copy(), kind)
