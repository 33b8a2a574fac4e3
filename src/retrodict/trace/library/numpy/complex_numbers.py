"""Complex arithmetic, as real arithmetic on the parts."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ....graph.operations import negative, times
from ...array import Operand, Traced, lift
from ...registry import replaces
from ..elementwise import COMPLEX, as_complex, power, root_of_squares, truth, where


def _times(a: Any, b: Any) -> Any:
    """a · b, without the terms of parts that are structurally zero."""
    return Traced(a.tape, times(a.tape.graph, a.slots, b.slots))


def _minus(a: Traced) -> Any:
    return Traced(a.tape, negative(a.tape.graph, a.slots))


def _multiply(a: Any, b: Any) -> Any:
    real = _times(a.real, b.real) + _minus(_times(a.imag, b.imag))
    return as_complex(real, _times(a.real, b.imag) + _times(a.imag, b.real))


def _square_modulus(z: Any) -> Any:
    return _times(z.real, z.real) + _times(z.imag, z.imag)


def _divide(a: Operand, b: Traced) -> Any:
    if b.kind != "c":
        return as_complex(a.real / b, a.imag / b)
    return _divide(_multiply(a, np.conj(b)), _square_modulus(b))


@replaces("numpy", "angle")
def _angle(z: ArrayLike, deg: bool = False) -> Any:
    z = lift(z)
    angle = np.arctan2(z.imag, z.real)
    return np.degrees(angle) if deg else angle


def _rect(r: Operand, angle: Operand) -> Any:
    return as_complex(r * np.cos(angle), r * np.sin(angle))


def _sqrt(z: Operand) -> Any:
    """The larger part comes from a sum that cannot cancel, and the smaller from it."""
    x, y = z.real, z.imag
    large = np.sqrt((np.hypot(x, y) + abs(x)) / 2)
    signed = where(y < 0, -large, large)
    real = where(x < 0, y / (2 * signed), large)
    return where(z == 0, z, as_complex(real, where(x < 0, signed, y / (2 * large))))


def _tanh(z: Operand) -> Any:
    real, imaginary = np.tanh(z.real), np.tan(z.imag)
    return as_complex(real, imaginary) / as_complex(1.0, real * imaginary)


def _arcsinh(z: Operand) -> Any:
    sign = where(z.real < 0, -1.0, 1.0)  # It is odd, and the sum cancels on the left.
    return sign * np.log(sign * z + np.sqrt(z * z + 1))


def _equal(a: Operand, b: Operand) -> Any:
    return (a.real == b.real) & (a.imag == b.imag)


COMPLEX |= {
    "add": lambda a, b: as_complex(a.real + b.real, a.imag + b.imag),
    "subtract": lambda a, b: as_complex(a.real + _minus(b.real), a.imag + _minus(b.imag)),
    "negative": lambda z: as_complex(_minus(z.real), _minus(z.imag)),
    "positive": lambda z: +z,
    "conjugate": lambda z: as_complex(z.real, _minus(z.imag)),
    "multiply": _multiply,
    "divide": _divide,
    "reciprocal": lambda z: 1 / z,
    "square": lambda z: z * z,
    "power": power,
    "float_power": power,
    "absolute": lambda z: root_of_squares(_square_modulus(z)),
    "sign": lambda z: where(z == 0, z, z / abs(z)),
    "rint": lambda z: as_complex(np.rint(z.real), np.rint(z.imag)),
    "sqrt": _sqrt,
    "exp": lambda z: _rect(np.exp(z.real), z.imag),
    "log": lambda z: as_complex(np.log(np.hypot(z.real, z.imag)), _angle(z)),
    "log10": lambda z: np.log(z) / math.log(10),
    "log2": lambda z: np.log(z) / math.log(2),
    "sinh": lambda z: as_complex(
        np.sinh(z.real) * np.cos(z.imag), np.cosh(z.real) * np.sin(z.imag)
    ),
    "cosh": lambda z: as_complex(
        np.cosh(z.real) * np.cos(z.imag), np.sinh(z.real) * np.sin(z.imag)
    ),
    "tanh": _tanh,
    "sin": lambda z: -1j * np.sinh(1j * z),
    "cos": lambda z: np.cosh(1j * z),
    "tan": lambda z: -1j * _tanh(1j * z),
    "arcsinh": _arcsinh,
    "arctanh": lambda z: (np.log(1 + z) - np.log(1 - z)) / 2,
    "arctan": lambda z: -1j * np.arctanh(1j * z),
    "equal": _equal,
    "not_equal": lambda a, b: ~_equal(a, b),
    "logical_not": lambda z: ~truth(z),
    "isnan": lambda z: np.isnan(z.real) | np.isnan(z.imag),
    "isinf": lambda z: np.isinf(z.real) | np.isinf(z.imag),
    "isfinite": lambda z: np.isfinite(z.real) & np.isfinite(z.imag),
}


@replaces("builtins", "complex")
def _complex(real: ArrayLike = 0.0, imag: ArrayLike = 0.0) -> Any:
    return lift(real) + 1j * lift(imag)


def _of_complex(ufunc: np.ufunc, z: Operand) -> Any:
    return ufunc(_complex(z))


_SAME_NAME = "exp sqrt log log10 sin cos tan sinh cosh tanh atan asinh atanh isnan isfinite"
for _name in _SAME_NAME.split():
    replaces("cmath", _name)(partial(_of_complex, getattr(np, _name)))
replaces("cmath", "phase")(_angle)
replaces("cmath", "polar")(lambda z: (abs(z), _angle(z)))
replaces("cmath", "rect")(_rect)
replaces("numpy", "isreal")(lambda x: lift(x).imag == 0)
replaces("numpy", "iscomplex")(lambda x: lift(x).imag != 0)
