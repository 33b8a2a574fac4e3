"""Special functions and waveforms, from SciPy."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ....graph import operations as ops
from ...array import Axes, Operand, lift
from ...registry import replaces
from ...symbolic.branches import is_finite, require
from ..elementwise import REAL, apply, astype, where

_ROOT_2 = math.sqrt(2)
_NAMED = (
    "erf erfc erfcx erfinv ndtri log_ndtr dawsn expi wrightomega gamma gammainc gammaincc "
    "jv yv iv kv ive kve"
)
REAL |= {name: partial(apply, getattr(ops, name.upper())) for name in _NAMED.split()}
_gamma, _gammaln = REAL["gamma"], partial(apply, ops.LGAMMA)


def _expit(x: Operand) -> Any:
    small = np.exp(where(x < 0, x, -x))  # Neither side overflows, nor does its slope.
    return where(x < 0, small, 1.0) / (1 + small)


def _times_log(logarithm: Any, x: Operand, y: Operand) -> Any:
    """x·log(y), which is 0 at x = 0 even where the logarithm is not finite."""
    value = logarithm(y)
    return where((x == 0) & (y == y) & ~is_finite(value), 0.0, x * value)


def _relative_entropy(x: Operand, y: Operand) -> Any:
    return where((x < 0) | (y < 0), np.inf, where(x == 0, 0.0, x * np.log(x / y)))


def _exprel(x: Operand) -> Any:
    series: Any = 1.0
    for k in range(9, 1, -1):
        series = 1 + x / k * series
    return where(abs(x) < 0.05, series, np.expm1(x) / x)


def _betaln(a: Operand, b: Operand) -> Any:
    return _gammaln(a) + _gammaln(b) - _gammaln(a + b)


def _gamma_sign(x: Operand) -> Any:
    return where((x < 0) & (np.floor(x) % 2 == 1), -1.0, 1.0)


def _beta(a: Operand, b: Operand) -> Any:
    return _gamma_sign(a) * _gamma_sign(b) * _gamma_sign(a + b) * np.exp(_betaln(a, b))


def _ndtr(x: Operand) -> Any:
    return apply(ops.ERFC, -x / _ROOT_2) / 2


REAL |= {
    "gammaln": _gammaln,
    "loggamma": lambda x: where(x < 0, np.nan, _gammaln(x)),
    "psi": partial(apply, ops.DIGAMMA),
    "rgamma": lambda x: where(x > 0, 1 / _gamma(x), _gamma(1 - x) * np.sin(math.pi * x) / math.pi),
    "beta": _beta,
    "betaln": _betaln,
    "erfcinv": lambda x: -apply(ops.NDTRI, x / 2) / _ROOT_2,
    "ndtr": _ndtr,
    "exp1": lambda x: where(x < 0, np.nan, -apply(ops.EXPI, -x)),
    "exp10": lambda x: 10.0**x,
    "exprel": _exprel,
    "expit": _expit,
    "log_expit": lambda x: -np.logaddexp(0.0, -x),
    "logit": lambda x: np.log(x / (1 - x)),
    "xlogy": partial(_times_log, np.log),
    "xlog1py": partial(_times_log, np.log1p),
    "entr": lambda x: where(x < 0, -np.inf, -_times_log(np.log, x, x)),
    "rel_entr": _relative_entropy,
    "kl_div": lambda x, y: _relative_entropy(x, y) - x + y,
    "pseudo_huber": lambda d, r: where(d < 0, np.inf, r * r / (np.hypot(1, r / d) + 1)),
    "huber": lambda d, r: where(abs(r) <= d, r * r / 2, where(d < 0, np.inf, d * (abs(r) - d / 2))),
    "yn": lambda n, x: apply(ops.YV, np.trunc(n), x),
    "kn": lambda n, x: apply(ops.KV, np.trunc(n), x),
}
for _order in (0, 1):
    REAL |= {f"{c}{_order}": partial(REAL[f"{c}v"], float(_order)) for c in "jyik"}
    REAL |= {f"{c}{_order}e": partial(REAL[f"{c}ve"], float(_order)) for c in "ik"}

replaces("scipy.special", "softplus")(lambda x: np.logaddexp(0.0, lift(x)))
replaces("scipy.special", "factorial")(lambda n: where(lift(n) < 0, 0.0, _gamma(lift(n) + 1)))


@replaces("scipy.special", "lambertw")
def _lambertw(z: ArrayLike) -> Any:
    z = lift(z)
    require((z.real >= 0) & (z.imag == 0), ValueError("lambertw is traced for real z >= 0 only"))
    z = z.real
    return astype(where(z < 1e-9, z - z * z, apply(ops.WRIGHTOMEGA, np.log(z))), complex)


@replaces("scipy.special", "logsumexp")
def _logsumexp(
    a: ArrayLike, axis: Axes = None, b: ArrayLike | None = None, keepdims: bool = False
) -> Any:
    a = lift(a)
    shift = a.max(axis, keepdims=True)
    shift = where(np.isfinite(shift), shift, 0.0)
    terms = np.exp(a - shift) if b is None else np.exp(a - shift) * b
    result = np.log(terms.sum(axis, keepdims=True)) + shift
    return result if keepdims else result.squeeze(axis)


@replaces("scipy.special", "log_softmax")
def _log_softmax(x: ArrayLike, axis: Axes = None) -> Any:
    return x - _logsumexp(x, axis, keepdims=True)


replaces("scipy.special", "softmax")(lambda x, axis=None: np.exp(_log_softmax(lift(x), axis)))


@replaces("scipy.signal", "square")
def _square(t: Any, duty: Any = 0.5) -> Any:
    wave = where(lift(t) % (2 * math.pi) < duty * 2 * math.pi, 1.0, -1.0)
    return where((lift(duty) < 0) | (lift(duty) > 1), np.nan, wave)


@replaces("scipy.signal", "sawtooth")
def _sawtooth(t: ArrayLike, width: ArrayLike = 1.0) -> Any:
    phase, width = lift(t) % (2 * math.pi), lift(width)
    rising = phase / (math.pi * width) - 1
    falling = (math.pi * (width + 1) - phase) / (math.pi * (1 - width))
    wave = where(phase < width * 2 * math.pi, rising, falling)
    return where((width < 0) | (width > 1), np.nan, wave)
