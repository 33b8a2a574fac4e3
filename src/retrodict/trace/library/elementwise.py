"""NumPy's universal functions on real values."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ...graph import operations as ops
from ...graph.graph import CONSTANT, SYMBOLIC
from ...graph.operations import Op, choose
from ..array import Operand, Traced, common_kind, concrete, lift
from ..python.library_calls import call_foreign
from ..registry import TRACED, method_replacement, replaces, replaces_method
from ..shadows import shadow
from ..slots import is_wide, laid_out_like, paired
from ..symbolic.branches import fail_unless
from ..tape import refuse

# By the name of a NumPy or SciPy ufunc, the same function of traced operands.
REAL: dict[str, Callable[..., Any]] = {}
COMPLEX: dict[str, Callable[..., Any]] = {}

moveaxis: Callable[..., Any] = np.moveaxis  # NumPy's own types admit no traced array.

EXACT = 2.0**53  # Integers are held as floats, which hold every one below this.
_MAX_PRODUCT_POWER = 16
_BITWISE = np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert, np.left_shift, np.right_shift


def apply(op: Op, *operands: Any, kind: str = "f") -> Any:
    """An operation of the graph, on anything that can be lifted."""
    values = [lift(operand) for operand in operands]
    tape = values[0].tape
    return Traced(tape, tape.graph.apply(op, *[value.slots for value in values]), kind)


def _closed(op: Op) -> Callable[..., Any]:
    """An operation that gives integers for integers."""
    return lambda *xs: apply(op, *xs, kind="f" if common_kind(*xs) == "f" else "i")


def truth(x: ArrayLike) -> Any:
    x = lift(x)
    return x if x.kind == "b" else x != 0


@replaces("numpy", "where")
def where(condition: ArrayLike, *choices: ArrayLike) -> Any:
    condition = truth(condition)
    if not choices:
        return np.nonzero(condition)
    a, b = map(lift, choices)
    if (kind := common_kind(a, b)) == "c":
        return as_complex(where(condition, a.real, b.real), where(condition, a.imag, b.imag))
    return Traced(a.tape, choose(a.tape.graph, condition.slots, a.slots, b.slots), kind)


def as_complex(real: ArrayLike, imaginary: ArrayLike) -> Any:
    real, imaginary = lift(real), lift(imaginary)
    return Traced(real.tape, paired(real.slots, imaginary.slots), "c")


@replaces_method(TRACED, "astype")
@replaces("numpy", "astype")
def astype(x: Any, dtype: DTypeLike, copy: bool = True) -> Any:
    x, kind = lift(x), np.dtype(dtype).kind.replace("u", "i")
    if kind == "O" or (kind == x.kind and not copy):
        return x
    if kind == "c":
        return as_complex(x.real, x.imag)
    if kind == "b":
        return +truth(x)
    whole = np.trunc(x.real) if kind == "i" and x.kind in "fc" else x.real
    if kind == "i" and not is_wide(np.dtype(dtype)):  # Its arithmetic wraps round.
        return whole.concrete().astype(dtype)
    return Traced(x.tape, whole.array.copy("K"), kind)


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


def power(x: Any, n: Any) -> Any:
    """xⁿ. Constant integer and half-integer powers become products and square roots."""
    kind = common_kind(x, n).replace("b", "i")
    x = x if x.kind in (kind, "f") else Traced(x.tape, x.slots, kind.replace("c", "f"))
    exponent = x.tape.graph.values[n.slots] if type(n.slots) is int and not n.level else np.inf
    if abs(exponent) <= _MAX_PRODUCT_POWER:
        if exponent == 0:
            return lift(np.ones(x.shape, x.dtype))
        if x.tape.squares and exponent % 2 == 0:
            under_root = x.tape.squares.get(x.array.tobytes())
            if under_root is not None:  # ‖v‖² is smooth at zero, where ‖v‖ is not.
                return power(x.like(under_root.reshape(x.shape)), lift(exponent / 2))
        whole, half = divmod(2 * abs(exponent), 2)
        if half == 0 or (half == 1 and x.kind != "c"):
            result: Any = None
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
    if kind == "c":
        return where(x == 0, n == 0, np.exp(n * np.log(astype(x, complex))))
    return apply(ops.POW, x, n, kind=kind)


def root_of_squares(squares: Any) -> Any:
    """A norm, from the sum of squares. An even power of it is then taken without the root."""
    norm = apply(ops.SQRT, squares)
    norm.tape.squares[norm.array.tobytes()] = squares.array.copy()
    return norm


def _negative_sign(x: Traced) -> Any:
    """−0 has the sign too; but a model must switch where x crosses zero, not where 1/x leaps."""
    return x < 0 if x.level == SYMBOLIC else (x < 0) | (1 / x < 0)


def _remainder(a: Any, b: Any) -> Any:
    if common_kind(a, b) == "i" and a.level == SYMBOLIC:
        cause = "an integer in the model is beyond 2**53. Compute it in a function under rd.opaque"
        fail_unless(np.all(abs(a) < EXACT), cause)
    return _closed(ops.MOD)(a, b)


def _floor_divide(a: Any, b: Any) -> Any:
    return apply(
        ops.RINT, (a - _remainder(a, b)) / b, kind="f" if common_kind(a, b) == "f" else "i"
    )


def _logaddexp(a: Operand, b: Operand) -> Any:
    high, low = where(a < b, b, a), where(a < b, a, b)
    return where(np.isinf(high), high, high + np.log1p(np.exp(low - high)))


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
    "float_power": lambda x, n: power(astype(x, float), n),
    "square": lambda x: x * x,
    "reciprocal": lambda x: astype(1 / x, x.dtype),
    "exp2": lambda x: apply(ops.POW, 2.0, x),
    "log2": lambda x: np.log(x) / math.log(2),
    "log10": lambda x: np.log(x) / math.log(10),
    "logaddexp": _logaddexp,
    "logaddexp2": lambda a, b: _logaddexp(a * math.log(2), b * math.log(2)) / math.log(2),
    "ldexp": lambda x, n: x * 2.0**n,
    "modf": lambda x: (x - np.trunc(x), np.trunc(x)),
    "deg2rad": lambda x: x * (math.pi / 180),
    "radians": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "degrees": lambda x: x * (180 / math.pi),
    "floor": _floor,
    "ceil": lambda x: -_floor(-x),
    "trunc": lambda x: where(x < 0, -1, 1) * _floor(abs(x)),
    "fmod": lambda a, b: where(a < 0, -(-a % abs(b)), a % abs(b)),
    "remainder": _remainder,
    "floor_divide": _floor_divide,
    "divmod": lambda a, b: (_floor_divide(a, b), _remainder(a, b)),
    "sign": lambda x: where(x > 0, 1, where(x < 0, -1, 0 * x)),
    "signbit": _negative_sign,
    "copysign": lambda a, b: where(_negative_sign(b), -1.0, 1.0) * np.maximum(a, -a),
    "heaviside": lambda x, at_zero: where(x > 0, 1.0, where(x < 0, 0.0, at_zero + 0.0 * x)),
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
def call(ufunc: np.ufunc, *inputs: Any, **options: Any) -> Any:
    if options:
        return _with_options(ufunc, *inputs, **options)
    for operand in inputs:
        if type(operand) is not Traced and type(operand) is not float:
            if (own := method_replacement(operand, "__array_ufunc__")) is not None:
                return own(operand, ufunc, inputs)
            if ufunc is np.matmul:
                return REAL["matmul"](*inputs)  # A large plain matrix needs no slots.
    operands = [lift(operand) for operand in inputs]
    kind = common_kind(*operands)
    if kind in "bi" and _needs_integers(ufunc, kind, operands):
        return ufunc(*concrete(inputs))
    if (function := (COMPLEX if kind == "c" else REAL).get(ufunc.__name__)) is None:
        return call_foreign(ufunc, *operands)
    result = function(*operands)
    if type(result) is Traced and result.ndim > 1 and not ufunc.signature:
        result.slots = laid_out_like(result.slots, *[x.slots for x in operands])
    return result


def _needs_integers(ufunc: np.ufunc, kind: str, operands: list[Traced]) -> bool:
    """Whether floats would not give what NumPy's integers do, and the values are at hand."""
    if any(x.level == SYMBOLIC for x in operands):
        return False
    if kind == "b":
        return ufunc in (np.subtract, np.negative)  # NumPy raises.
    if ufunc in _BITWISE or any(
        x.level == CONSTANT and np.any(abs(x.peek()) > EXACT) for x in operands
    ):
        return True
    if ufunc is np.multiply or ufunc is np.power:
        size = abs(ufunc(*[astype(x, float) for x in operands]))
        return not np.all((size < EXACT) & (size % 1 == 0))
    return ufunc in (np.floor_divide, np.remainder, np.divmod) and not np.all(operands[1])


def _with_options(
    ufunc: np.ufunc, *inputs: Any, out: Any = None, dtype: DTypeLike | None = None, **options: Any
) -> Any:
    mask = options.pop("where", True)
    if (unknown := options.keys() - {"casting", "order", "subok"}) or (ufunc.nout > 1 and out):
        raise refuse(
            f"`{ufunc.__name__}` is not traced with {', '.join(unknown or ['out'])}=",
            "Leave the option out",
        )
    result = call(ufunc, *inputs)
    result = result if dtype is None else astype(result, dtype)
    (target,) = out if type(out) is tuple else (out,)
    if mask is not True:
        # NumPy leaves the other entries undefined when there is no `out`.
        result = where(mask, result, np.nan if target is None else target)
    return result if target is None else shadow(target).store(result)


@replaces("numpy", "clip")
def clip(
    a: ArrayLike,
    a_min: ArrayLike | None = None,
    a_max: ArrayLike | None = None,
    *,
    min: ArrayLike | None = None,
    max: ArrayLike | None = None,
) -> Any:
    low, high = a_min if min is None else min, a_max if max is None else max
    a = lift(a).__copy__() if low is None else np.maximum(a, low)
    return a if high is None else np.minimum(a, high)


@replaces("numpy", "round", "around")
def round_(a: ArrayLike, decimals: int = 0) -> Any:
    a, scale = lift(a), 10.0 ** abs(decimals)
    if decimals >= 0:
        return +a if a.kind in "bi" else np.rint(a * scale) / scale
    return astype(np.rint(a / scale) * scale, a.dtype)


@replaces("numpy", "isclose")
def isclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-5,
    atol: ArrayLike = 1e-8,
    equal_nan: bool = False,
) -> Any:
    a, b = lift(a), lift(b)
    close = ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


@replaces("numpy", "nan_to_num")
def _nan_to_num(
    x: ArrayLike,
    copy: bool = True,
    nan: ArrayLike = 0.0,
    posinf: ArrayLike | None = None,
    neginf: ArrayLike | None = None,
) -> Any:
    if (x := lift(x)).kind == "c":
        new = as_complex(*[_nan_to_num(v, True, nan, posinf, neginf) for v in (x.real, x.imag)])
    else:
        largest = np.finfo(float).max
        new = where(x == np.inf, largest if posinf is None else posinf, where(x == x, x, nan))
        new = astype(where(x == -np.inf, -largest if neginf is None else neginf, new), x.dtype)
    return new if copy or x.ndim == 0 else x.store(new)


@replaces("numpy", "sinc")
def _sinc(x: ArrayLike) -> Any:
    z = math.pi * lift(x)
    s = z * z  # Near zero, the quotient's slope would cancel to noise.
    return where(abs(z) < 0.03, 1 - s / 6 * (1 - s / 20 * (1 - s / 42)), np.sin(z) / z)


@replaces("numpy", "select")
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = where(condition, choice, default)
    return default


replaces("numpy", "allclose")(lambda *args, **options: np.all(isclose(*args, **options)))
replaces("numpy", "array_equal")(lambda a, b: np.shape(a) == np.shape(b) and np.all(lift(a) == b))
replaces("numpy", "fix")(np.trunc)
replaces("numpy", "isposinf")(lambda x: lift(x) == np.inf)
replaces("numpy", "isneginf")(lambda x: lift(x) == -np.inf)
