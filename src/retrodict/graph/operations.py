"""The operation table: one record for each elementwise operation.

A record holds the operation's value, its slope with respect to each operand, and its native
spelling. Truth values are the numbers 0 and 1.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from .graph import ONE, ZERO, Graph, Primitive, Slots, spread


class Term:
    """Slots with arithmetic on them, so that formulas read as mathematics."""

    __slots__ = ("graph", "slots")

    def __init__(self, graph: Graph, slots: Slots) -> None:
        self.graph = graph
        self.slots = slots

    def lift(self, other: "Term | float") -> Slots:
        if isinstance(other, Term):
            return other.slots
        return ONE if other == 1 else self.graph.number(other)

    def __add__(self, other: "Term | float") -> "Term":
        return Term(self.graph, plus(self.graph, self.slots, self.lift(other)))

    def __mul__(self, other: "Term | float") -> "Term":
        return Term(self.graph, times(self.graph, self.slots, self.lift(other)))

    __radd__ = __add__
    __rmul__ = __mul__

    def __sub__(self, other: "Term | float") -> "Term":
        return SUB(self, other)

    def __rsub__(self, other: float) -> "Term":
        return SUB(other, self)

    def __truediv__(self, other: "Term | float") -> "Term":
        return DIV(self, other)

    def __rtruediv__(self, other: float) -> "Term":
        return DIV(other, self)

    def __neg__(self) -> "Term":
        return NEG(self)


class Gate(NamedTuple):
    """A slope of 1 where `condition` is `when`. Elsewhere nothing passes, not even NaN."""

    condition: Term
    when: bool = True
    factor: Term | None = None  # A slope other than 1.


Slope = Callable[..., Term | Gate | float]  # Of the result y and the operands.


@dataclass(frozen=True, eq=False, repr=False)
class Op(Primitive):
    """An elementwise operation. On the CPU it is one of `llvm`, `libm` and `special`."""

    name: str
    function: Callable[..., Any]
    slopes: tuple[Slope | None, ...]  # None where no formula is known.
    llvm: str = ""  # Lines that set {r} from {0}, {1}...; {T} is the type, and {B} its mask's.
    libm: str = ""  # A function of the C library.
    special: str = ""  # A function of scipy.special.cython_special.
    c: str = ""  # An expression of CUDA C in {0}, {1}...; empty if CUDA has none.
    steep: bool = False  # The slope may be infinite where the value is finite.
    gated: bool = False  # The slopes are Gates.
    jumps: bool = False  # The value is discontinuous.

    elementwise = True

    def value(self, *operands: Any) -> Any:
        return self.function(*operands)

    def levels(self, size: int, *operands: Any) -> Any:
        return reduce(np.maximum, operands)

    def __call__(self, *operands: Term | float) -> Term:
        term = next(operand for operand in operands if isinstance(operand, Term))
        return Term(term.graph, term.graph.apply(self, *map(term.lift, operands)))

    def __repr__(self) -> str:
        return self.name

    def __post_init__(self) -> None:
        _BY_NAME.setdefault(self.name, self)

    def __reduce__(self) -> tuple[Any, ...]:
        """Operations are told apart by identity, so a graph sent to a worker holds only names."""
        return _named, (self.name,)


_BY_NAME: dict[str, Op] = {}


def _named(name: str) -> Op:
    return _BY_NAME[name]


def _partly(graph: Graph, op: Op, known: Any, result: Any, *operands: Slots) -> Slots:
    """`result` where `known`, and `op` of the operands elsewhere."""
    if not np.count_nonzero(known):
        return graph.apply(op, *operands)
    shape = np.broadcast(*operands).shape
    slots = spread(result, shape)
    rest = spread(known, shape) == 0
    if np.count_nonzero(rest):
        slots[rest] = graph.apply(op, *[spread(operand, shape)[rest] for operand in operands])
    return slots.reshape(shape)


def plus(graph: Graph, a: Slots, b: Slots) -> Slots:
    """a + b, leaving out structural zeros."""
    if type(a) is int and type(b) is int:
        return graph.apply(ADD, a, b) if a and b else a + b
    return _partly(graph, ADD, (a == ZERO) | (b == ZERO), a + b, a, b)


def times(graph: Graph, a: Slots, b: Slots) -> Slots:
    """a · b, where a structural zero beats even an infinite factor."""
    if type(a) is int and type(b) is int:
        return graph.apply(MUL, a, b) if a > ONE and b > ONE else a * b
    return _partly(graph, MUL, (a <= ONE) | (b <= ONE), a * b, a, b)


def choose(graph: Graph, condition: Slots, a: Slots, b: Slots) -> Slots:
    """`a` where the condition holds, and `b` elsewhere."""
    if type(condition) is int and type(a) is int and type(b) is int:
        if condition == ZERO:
            return b
        return a if condition == ONE or a == b else graph.apply(SELECT, condition, a, b)
    known = (condition <= ONE) | (a == b)
    return _partly(graph, SELECT, known, np.where(condition == ZERO, b, a), condition, a, b)


def negative(graph: Graph, a: Slots) -> Slots:
    if type(a) is int:
        return graph.apply(NEG, a) if a else ZERO
    return _partly(graph, NEG, a == ZERO, ZERO, a)


def _flat(y: Term, *operands: Term) -> float:
    return 0


def _instruction(name: str) -> str:
    return f"{{r}} = {name} {{T}} {{0}}, {{1}}"


def _intrinsic(name: str) -> str:
    return f"{{r}} = call {{T}} @llvm.{name}.{{S}}({{T}} {{0}})"


def _comparison(name: str, function: Callable[..., Any], predicate: str, sign: str) -> Op:
    llvm = f"{{r}}.c = fcmp {predicate} {{T}} {{0}}, {{1}}\n{{r}} = uitofp {{B}} {{r}}.c to {{T}}"
    return Op(name, function, (_flat, _flat), llvm, c=f"(double)({{0}} {sign} {{1}})", jumps=True)


def _extreme(predicate: str) -> str:
    """As NumPy's maximum and minimum, which pass NaN on.

    One select on the `or` of both conditions would use x86's flags, and without AVX-512, LLVM takes
    minutes to schedule a few hundred of those.
    """
    return (
        f"{{r}}.c = fcmp {predicate} {{T}} {{0}}, {{1}}\n"
        "{r}.n = fcmp uno {T} {0}, {0}\n"
        "{r}.m = select {B} {r}.c, {T} {0}, {T} {1}\n"
        "{r} = select {B} {r}.n, {T} {0}, {T} {r}.m"
    )


def _scipy(name: str) -> Callable[..., Any]:
    return lambda *operands: getattr(import_module("scipy.special"), name)(*operands)


def _libm(name: str, function: Callable[..., Any], *slopes: Slope, steep: bool = False) -> Op:
    c = f"{name}({', '.join(f'{{{i}}}' for i in range(len(slopes)))})"
    return Op(name, function, slopes, libm=name, c=c, steep=steep)


def _special(name: str, *slopes: Slope | None, steep: bool = False, c: str = "") -> Op:
    return Op(name, _scipy(name), slopes, special=name, c=c, steep=steep)


NEG = Op("neg", np.negative, (lambda y, x: -1,), "{r} = fneg {T} {0}", c="-{0}")
# x, with no slope.
FROZEN = Op("frozen", np.positive, (_flat,), "{r} = bitcast {T} {0} to {T}", c="{0}")
ADD = Op("add", np.add, (lambda y, a, b: 1, lambda y, a, b: 1), _instruction("fadd"), c="{0} + {1}")
SUB = Op(
    "sub", np.subtract, (lambda y, a, b: 1, lambda y, a, b: -1), _instruction("fsub"), c="{0} - {1}"
)
MUL = Op(
    "mul", np.multiply, (lambda y, a, b: b, lambda y, a, b: a), _instruction("fmul"), c="{0} * {1}"
)
DIV = Op(
    "div",
    np.divide,
    (lambda y, a, b: 1 / b, lambda y, a, b: -y * (1 / b)),
    _instruction("fdiv"),
    c="{0} / {1}",
)

LT: Op = _comparison("lt", np.less, "olt", "<")
LE: Op = _comparison("le", np.less_equal, "ole", "<=")
EQ: Op = _comparison("eq", np.equal, "oeq", "==")
SELECT: Op = Op(
    "select",
    np.where,
    (_flat, lambda y, c, a, b: Gate(c), lambda y, c, a, b: Gate(c, False)),
    "{r}.c = fcmp une {T} {0}, zeroinitializer\n{r} = select {B} {r}.c, {T} {1}, {T} {2}",
    c="{0} != 0 ? {1} : {2}",
    gated=True,
)
MAX = Op(
    "max",
    np.maximum,
    (lambda y, a, b: Gate(LE(b, a)), lambda y, a, b: Gate(LE(b, a), False)),
    _extreme("oge"),
    c="{0} >= {1} || {0} != {0} ? {0} : {1}",
    gated=True,
)
MIN = Op(
    "min",
    np.minimum,
    (lambda y, a, b: Gate(LE(b, a), False), lambda y, a, b: Gate(LE(b, a))),
    _extreme("olt"),
    c="{0} < {1} || {0} != {0} ? {0} : {1}",
    gated=True,
)
ABS = Op("abs", np.abs, (lambda y, x: LT(0, x) - LT(x, 0),), _intrinsic("fabs"), c="fabs({0})")
FLOOR = Op("floor", np.floor, (_flat,), _intrinsic("floor"), c="floor({0})", jumps=True)
RINT = Op("rint", np.rint, (_flat,), _intrinsic("rint"), c="rint({0})", jumps=True)
MOD = Op(  # Python's %, which takes the divisor's sign.
    "mod",
    np.remainder,
    (lambda y, a, b: 1, lambda y, a, b: -RINT((a - y) / b)),
    "{r}.r = frem {T} {0}, {1}\n"
    "{r}.p = fmul {T} {r}.r, {1}\n"
    "{r}.c = fcmp olt {T} {r}.p, zeroinitializer\n"
    "{r}.s = fadd {T} {r}.r, {1}\n"
    "{r} = select {B} {r}.c, {T} {r}.s, {T} {r}.r",
    c="fmod({0}, {1}) + (fmod({0}, {1}) * {1} < 0 ? {1} : 0.0)",
    jumps=True,
)

SQRT = Op("sqrt", np.sqrt, (lambda y, x: 0.5 / y,), _intrinsic("sqrt"), c="sqrt({0})", steep=True)
# One operation, because the product rule would give x·√x the slope 0·∞ at zero.
POW15 = Op(
    "pow15",
    lambda x: x * np.sqrt(x),
    (lambda y, x: 1.5 * SQRT(x),),
    "{r}.s = call {T} @llvm.sqrt.{S}({T} {0})\n{r} = fmul {T} {0}, {r}.s",
    c="{0} * sqrt({0})",
)
POW: Op = _libm(
    "pow",
    np.power,
    lambda y, x, n: SELECT(n, n * POW(x, n - 1), 0),  # x⁰ is constant, also at x = 0.
    lambda y, x, n: SELECT(y, y * LOG(x), 0),  # 0ⁿ is constant for n > 0.
    steep=True,
)
CBRT = _libm("cbrt", np.cbrt, lambda y, x: 1 / (3 * y * y), steep=True)
HYPOT = _libm("hypot", np.hypot, lambda y, a, b: a / y, lambda y, a, b: b / y, steep=True)
EXP: Op = _libm("exp", np.exp, lambda y, x: y)
EXPM1 = _libm("expm1", np.expm1, lambda y, x: EXP(x))
LOG: Op = _libm("log", np.log, lambda y, x: 1 / x, steep=True)
LOG1P = _libm("log1p", np.log1p, lambda y, x: 1 / (1 + x))
SIN: Op = _libm("sin", np.sin, lambda y, x: COS(x))
COS: Op = _libm("cos", np.cos, lambda y, x: -SIN(x))
TAN = _libm("tan", np.tan, lambda y, x: 1 + y * y)
ASIN = _libm("asin", np.arcsin, lambda y, x: 1 / SQRT((1 - x) * (1 + x)), steep=True)
ACOS = _libm("acos", np.arccos, lambda y, x: -1 / SQRT((1 - x) * (1 + x)), steep=True)
ATAN = _libm("atan", np.arctan, lambda y, x: 1 / (1 + x * x))
ATAN2 = _libm(
    "atan2",
    np.arctan2,
    lambda y, a, b: b / (a * a + b * b),
    lambda y, a, b: -a / (a * a + b * b),
    steep=True,
)
SINH: Op = _libm("sinh", np.sinh, lambda y, x: COSH(x))
COSH: Op = _libm("cosh", np.cosh, lambda y, x: SINH(x))
TANH = _libm("tanh", np.tanh, lambda y, x: (1 - y) * (1 + y))
ASINH = _libm("asinh", np.arcsinh, lambda y, x: 1 / HYPOT(x, 1))
ACOSH = _libm("acosh", np.arccosh, lambda y, x: 1 / SQRT((x - 1) * (x + 1)), steep=True)
ATANH = _libm("atanh", np.arctanh, lambda y, x: 1 / ((1 - x) * (1 + x)))

# Slopes of the special functions: NIST DLMF, §5.2, §7.10, §8.8, §10.6 and §10.29.
_GAUSS = 2 / math.sqrt(math.pi)
ERF = _libm("erf", _scipy("erf"), lambda y, x: _GAUSS * EXP(-x * x))
ERFC = _libm("erfc", _scipy("erfc"), lambda y, x: -_GAUSS * EXP(-x * x))
ERFCX = _special("erfcx", lambda y, x: 2 * x * y - _GAUSS, c="erfcx({0})")
ERFINV = _special("erfinv", lambda y, x: EXP(y * y) / _GAUSS, c="erfinv({0})")
NDTRI = _special("ndtri", lambda y, x: math.sqrt(2 * math.pi) * EXP(y * y / 2), c="normcdfinv({0})")
DIGAMMA = _special("psi", lambda y, x: _trigamma(x))
GAMMA = _libm("tgamma", _scipy("gamma"), lambda y, x: y * DIGAMMA(x))
LGAMMA: Op = _libm("lgamma", _scipy("gammaln"), lambda y, x: DIGAMMA(x))
GAMMAINC = _special(
    "gammainc", None, lambda y, a, x: POW(x, a - 1) * EXP(-x - LGAMMA(a)), steep=True
)
GAMMAINCC = _special(
    "gammaincc", None, lambda y, a, x: -POW(x, a - 1) * EXP(-x - LGAMMA(a)), steep=True
)
LOG_NDTR = _special("log_ndtr", lambda y, x: _GAUSS / math.sqrt(2) / ERFCX(-x / math.sqrt(2)))
DAWSN = _special("dawsn", lambda y, x: 1 - 2 * x * y)
EXPI = _special("expi", lambda y, x: EXP(x) / x)
WRIGHTOMEGA = _special("wrightomega", lambda y, x: y / (1 + y))
IVE: Op = _special(
    "ive",
    None,
    lambda y, v, x: (IVE(v - 1, x) + IVE(v + 1, x)) / 2 - (LT(0, x) - LT(x, 0)) * y,
    steep=True,
)
KVE: Op = _special("kve", None, lambda y, v, x: y - (KVE(v - 1, x) + KVE(v + 1, x)) / 2)
JV: Op = _special("jv", None, lambda y, v, x: (JV(v - 1, x) - JV(v + 1, x)) / 2, steep=True)
YV: Op = _special("yv", None, lambda y, v, x: (YV(v - 1, x) - YV(v + 1, x)) / 2)
IV: Op = _special("iv", None, lambda y, v, x: (IV(v - 1, x) + IV(v + 1, x)) / 2, steep=True)
KV: Op = _special("kv", None, lambda y, v, x: -(KV(v - 1, x) + KV(v + 1, x)) / 2)


def _trigamma(x: Term) -> Term:
    """ψ′(x), by reflection, recurrence and the asymptotic series (DLMF 5.15.6, 5.15.5, 5.15.8)."""
    reflected = LT(x, 0.5)
    z = SELECT(reflected, 1 - x, x)
    w = 1 / (z + 15)
    series: Any = 0
    for bernoulli in (-691 / 2730, 5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6):
        series = (series + bernoulli) * w * w
    total = sum((1 / ((z + k) * (z + k)) for k in range(15)), w * (1 + w / 2 + series))
    cosecant = math.pi / SIN(math.pi * x)
    return SELECT(reflected, cosecant * cosecant - total, total)
