"""exp, log and their relatives as arithmetic, because the C library takes one number at a time.

All are good to a few ulp, except that the error of xʸ grows in proportion to |y ln x|.
"""

import math
from collections.abc import Callable

import numpy as np

from ..graph import operations as ops
from ..graph.operations import ABS, EQ, FLOOR, LT, MAX, MIN, RINT, SELECT, Op, Term

# Two operations on the bits of vectors of float64. {I} is the vector type of as many integers.
TWO_TO = Op(  # 2ⁿ, for a whole n from −1022 to 1023. Adding 2⁵² puts n + 1023 in the low bits.
    "two_to",
    np.exp2,
    (None,),
    f"{{r}}.f = fadd {{T}} {{0}}, splat (double {2**52 + 1023}.0)\n"
    "{r}.i = bitcast {T} {r}.f to {I}\n"
    "{r}.s = shl {I} {r}.i, splat (i64 52)\n"
    "{r} = bitcast {I} {r}.s to {T}",
)
EXPONENT = Op(  # ⌊log₂ x⌋, for a positive, normal x.
    "exponent",
    lambda x: np.frexp(x)[1] - 1.0,
    (None,),
    "{r}.i = bitcast {T} {0} to {I}\n"
    "{r}.s = lshr {I} {r}.i, splat (i64 52)\n"
    f"{{r}}.o = or {{I}} {{r}}.s, splat (i64 {0x433 << 52})\n"
    "{r}.f = bitcast {I} {r}.o to {T}\n"
    f"{{r}} = fsub {{T}} {{r}}.f, splat (double {2**52 + 1023}.0)",
)

# ln 2 in two parts, of which the first has exact products with exponents.
_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10


def _polynomial(x: Term, coefficients: list[float]) -> Term:
    """c₀ + c₁x + ..., by Horner's rule."""
    total = coefficients[-1] * x
    for coefficient in coefficients[-2:0:-1]:
        total = (total + coefficient) * x
    return total + coefficients[0]


def _scaled(x: Term, n: Term) -> Term:
    """x·2ⁿ, in two factors so that neither overflows."""
    half = FLOOR(0.5 * n)
    return x * TWO_TO(half) * TWO_TO(n - half)


def _reduced(x: Term) -> tuple[Term, Term]:
    """n and p with eˣ = 2ⁿ(1 + p), by Taylor's series in r = x − n ln 2, where |r| ≤ ½ ln 2."""
    x = MIN(MAX(x, -750.0), 710.0)
    n = RINT(x * (1 / math.log(2)))
    r = x - n * _LN2_HIGH - n * _LN2_LOW
    return n, r + r * r * _polynomial(r, [1 / math.factorial(k) for k in range(2, 14)])


def exp(x: Term) -> Term:
    n, p = _reduced(x)
    return _scaled(1 + p, n)


def expm1(x: Term) -> Term:
    n, p = _reduced(MAX(x, -40.0))
    return _scaled(p + (1 - TWO_TO(-MIN(n, 60.0))), n)


def tanh(x: Term) -> Term:
    t = expm1(2 * MIN(ABS(x), 20.0))
    return SELECT(LT(x, 0), -t, t) / (t + 2)


def log(x: Term) -> Term:
    """With x = 2ⁿ(1 + f) and s = f/(2 + f): ln x = n ln 2 + 2(s + s³/3 + ...), and 2s = f − sf."""
    shift = SELECT(LT(x, 1), 64.0, -64.0)  # Away from subnormal numbers, and from overflow.
    n = EXPONENT(x * TWO_TO(shift) * math.sqrt(2)) - shift
    f = _scaled(x, -n) - 1
    s = f / (2 + f)
    tail = s * s * _polynomial(s * s, [2 / (2 * k + 1) for k in range(1, 11)])
    finite = n * _LN2_HIGH + (f - (s * (f - tail) - n * _LN2_LOW))
    return SELECT(LT(0, x), SELECT(LT(x, np.inf), finite, x), SELECT(x, np.nan, -np.inf))


def log1p(x: Term) -> Term:
    u = 1 + x
    lost = (x - (u - 1)) / u
    return log(u) + SELECT(EQ(lost, lost), lost, 0)


def power(x: Term, y: Term) -> Term:
    size = SELECT(y, exp(y * log(ABS(x))), 1)
    odd = EQ(y - 2 * FLOOR(0.5 * y), 1)
    signed = SELECT(odd * LT(x + 1 / x, 0), -size, size)
    undefined = LT(x, 0) * LT(-np.inf, x) * LT(FLOOR(y), y)
    return SELECT(EQ(x, 1), 1, SELECT(undefined, np.nan, signed))


# π/2 in three parts, of which the first two have exact products with whole numbers below 2²⁰.
_HALF_PI = 1.57079632673412561417e00, 6.07710050630396597660e-11, 2.02226624879595063154e-21


def _turned(x: Term, quarters: int) -> Term:
    """sin(x + quarters·π/2), by Taylor's series in r = x − nπ/2. NaN from |x| = 10⁶ on."""
    n = RINT(x * (2 / math.pi))
    r = x - n * _HALF_PI[0] - n * _HALF_PI[1] - n * _HALF_PI[2]
    terms = [(-1) ** (k // 2) / math.factorial(k) for k in range(2, 18)]
    square, turns = r * r, 0.25 * (n + quarters)
    sine = r + r * square * _polynomial(square, terms[1::2])
    cosine = 1 + square * _polynomial(square, terms[::2])
    quadrant = 4 * (turns - FLOOR(turns))
    size = SELECT(quadrant - 2 * FLOOR(0.5 * quadrant), cosine, sine)
    return SELECT(LT(ABS(x), 1e6), SELECT(LT(quadrant, 2), size, -size), np.nan)


# For callers that can fall back on the C library where these give NaN.
LIMITED: dict[Op, Callable[..., Term]] = {
    ops.SIN: lambda x: _turned(x, 0),
    ops.COS: lambda x: _turned(x, 1),
}

FORMULAS: dict[Op, Callable[..., Term]] = {
    ops.EXP: exp,
    ops.EXPM1: expm1,
    ops.TANH: tanh,
    ops.LOG: log,
    ops.LOG1P: log1p,
    ops.POW: power,
}
