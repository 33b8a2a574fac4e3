"""The densities of SciPy's common distributions, and the distribution functions of some.

Each record is for the standard form, with SciPy's shape parameters; `loc` and `scale` are applied
to all alike. The formulas are those of Johnson, Kotz & Balakrishnan, Univariate Distributions.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ...array import Operand, lift
from ...registry import replaces_method
from ...substitutes import Substitute, traced_anywhere
from ...tape import OPAQUE, refuse
from ..elementwise import REAL, where

Formula = Callable[..., Any]

_LOG_2, _LOG_ROOT_2PI = math.log(2), math.log(2 * math.pi) / 2


def _special(name: str) -> Formula:
    return lambda *operands: REAL[name](*map(lift, operands))


gammaln, betaln, xlogy, xlog1py = map(_special, ("gammaln", "betaln", "xlogy", "xlog1py"))
ndtr, log_ndtr, gammainc, gammaincc = map(_special, ("ndtr", "log_ndtr", "gammainc", "gammaincc"))
ndtri, i0e = map(_special, ("ndtri", "i0e"))


def _positive(*shapes: Operand) -> Any:
    return np.all(np.broadcast_arrays(lift(True), *[shape > 0 for shape in shapes]), axis=0)


def _is_chance(p: Operand) -> Any:
    return (p >= 0) & (p <= 1)


class Distribution(NamedTuple):
    """Functions of x and the shape parameters, inside the support."""

    log_density: Formula
    support: Formula = lambda *shapes: (-np.inf, np.inf)
    valid: Formula = _positive
    cdf: Formula | None = None
    sf: Formula | None = None


def _half_line(*shapes: Operand) -> tuple[float, float]:
    return 0.0, np.inf


def _unit_interval(*shapes: Operand) -> tuple[float, float]:
    return 0.0, 1.0


def _normal(x: Operand) -> Any:
    return -x * x / 2 - _LOG_ROOT_2PI


def _gamma(x: Operand, a: Operand) -> Any:
    return xlogy(a - 1, x) - x - gammaln(a)


def _chi(x: Operand, df: Operand) -> Any:
    return xlogy(df - 1, x) - x * x / 2 - (df / 2 - 1) * _LOG_2 - gammaln(df / 2)


def _log1p_over(x: Operand, c: Operand) -> Any:
    """log(1 + c x) / c, with its limit and its slopes at c = 0."""
    z = c * x
    return where(abs(z) < 1e-5, x * (1 - z / 2 + z * z / 3), np.log1p(z) / c)


def _log_binomial(n: Operand, k: Operand) -> Any:
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)


def _student(x: Operand, df: Operand) -> Any:
    return -betaln(0.5, df / 2) - np.log(df) / 2 - (df + 1) / 2 * np.log1p(x * x / df)


def _normal_mass(a: Operand, b: Operand) -> Any:
    """log(Φ(b) − Φ(a)), from the left tail, where the difference does not cancel."""
    low, high = where(a > 0, -b, a), where(a > 0, -a, b)
    ratio = where(low == -np.inf, 0.0, np.exp(log_ndtr(low) - log_ndtr(high)))
    return where(high == np.inf, 0.0, log_ndtr(high)) + np.log1p(-ratio)


DISTRIBUTIONS = {
    "norm": Distribution(_normal, cdf=ndtr, sf=lambda x: ndtr(-x)),
    "t": Distribution(_student),
    "cauchy": Distribution(
        lambda x: -math.log(math.pi) - np.log1p(x * x),
        cdf=lambda x: np.arctan2(1.0, -x) / math.pi,
        sf=lambda x: np.arctan2(1.0, x) / math.pi,
    ),
    "laplace": Distribution(
        lambda x: -abs(x) - _LOG_2,
        cdf=lambda x: where(x < 0, np.exp(x) / 2, 1 - np.exp(-x) / 2),
        sf=lambda x: where(x > 0, np.exp(-x) / 2, 1 - np.exp(x) / 2),
    ),
    "logistic": Distribution(
        lambda x: -np.logaddexp(0.0, x) - np.logaddexp(0.0, -x),
        cdf=_special("expit"),
        sf=lambda x: _special("expit")(-x),
    ),
    "gumbel_r": Distribution(
        lambda x: -x - np.exp(-x),
        cdf=lambda x: np.exp(-np.exp(-x)),
        sf=lambda x: -np.expm1(-np.exp(-x)),
    ),
    "gumbel_l": Distribution(
        lambda x: x - np.exp(x),
        cdf=lambda x: -np.expm1(-np.exp(x)),
        sf=lambda x: np.exp(-np.exp(x)),
    ),
    "skewnorm": Distribution(
        lambda x, a: _LOG_2 + _normal(x) + log_ndtr(a * x), valid=lambda a: np.isfinite(a)
    ),
    "truncnorm": Distribution(
        lambda x, a, b: _normal(x) - _normal_mass(a, b), lambda a, b: (a, b), lambda a, b: a < b
    ),
    "uniform": Distribution(np.zeros_like, _unit_interval, cdf=lambda x: x, sf=lambda x: 1 - x),
    "loguniform": Distribution(
        lambda x, a, b: -np.log(x) - np.log(np.log(b / a)),
        lambda a, b: (a, b),
        lambda a, b: (a > 0) & (b > a),
    ),
    "beta": Distribution(
        lambda x, a, b: xlogy(a - 1, x) + xlog1py(b - 1, -x) - betaln(a, b), _unit_interval
    ),
    "expon": Distribution(
        lambda x: -x, _half_line, cdf=lambda x: -np.expm1(-x), sf=lambda x: np.exp(-x)
    ),
    "halfnorm": Distribution(lambda x: _LOG_2 + _normal(x), _half_line),
    "halfcauchy": Distribution(lambda x: math.log(2 / math.pi) - np.log1p(x * x), _half_line),
    "rayleigh": Distribution(lambda x: np.log(x) - x * x / 2, _half_line),
    "lognorm": Distribution(
        lambda x, s: where(x > 0, _normal(np.log(x) / s) - np.log(s * x), -np.inf),
        _half_line,
        cdf=lambda x, s: ndtr(np.log(x) / s),
        sf=lambda x, s: ndtr(-np.log(x) / s),
    ),
    "gamma": Distribution(
        _gamma, _half_line, cdf=lambda x, a: gammainc(a, x), sf=lambda x, a: gammaincc(a, x)
    ),
    "chi2": Distribution(
        lambda x, df: _gamma(x / 2, df / 2) - _LOG_2,
        _half_line,
        cdf=lambda x, df: gammainc(df / 2, x / 2),
        sf=lambda x, df: gammaincc(df / 2, x / 2),
    ),
    "invgamma": Distribution(
        lambda x, a: where(x > 0, -(a + 1) * np.log(x) - 1 / x - gammaln(a), -np.inf), _half_line
    ),
    "invgauss": Distribution(
        lambda x, mu: where(x > 0, _normal((x / mu - 1) / np.sqrt(x)) - 1.5 * np.log(x), -np.inf),
        _half_line,
    ),
    "weibull_min": Distribution(
        lambda x, c: np.log(c) + xlogy(c - 1, x) - x**c,
        _half_line,
        cdf=lambda x, c: -np.expm1(-(x**c)),
        sf=lambda x, c: np.exp(-(x**c)),
    ),
    "fisk": Distribution(
        lambda x, c: np.log(c) + xlogy(c - 1, x) - 2 * np.log1p(x**c),
        _half_line,
        cdf=lambda x, c: x**c / (1 + x**c),
        sf=lambda x, c: 1 / (1 + x**c),
    ),
    "pareto": Distribution(lambda x, b: np.log(b) - (b + 1) * np.log(x), lambda b: (1.0, np.inf)),
    "chi": Distribution(_chi, _half_line),
    "maxwell": Distribution(lambda x: _chi(x, 3.0), _half_line),
    "f": Distribution(
        lambda x, m, n: (
            xlogy(m / 2 - 1, x)
            + m / 2 * np.log(m / n)
            - (m + n) / 2 * np.log1p(m * x / n)
            - betaln(m / 2, n / 2)
        ),
        _half_line,
    ),
    "gompertz": Distribution(
        lambda x, c: np.log(c) + x - c * np.expm1(x),
        _half_line,
        cdf=lambda x, c: -np.expm1(-c * np.expm1(x)),
        sf=lambda x, c: np.exp(-c * np.expm1(x)),
    ),
    "gennorm": Distribution(lambda x, b: np.log(b / 2) - gammaln(1 / b) - abs(x) ** b),
    "exponnorm": Distribution(lambda x, k: (0.5 / k - x) / k + log_ndtr(x - 1 / k) - np.log(k)),
    "vonmises": Distribution(
        lambda x, kappa: kappa * (np.cos(x) - 1) - np.log(2 * math.pi * i0e(kappa)),
        valid=lambda kappa: kappa >= 0,
    ),
    "triang": Distribution(
        lambda x, c: np.log(2 * where((x < c) | (c == 1), x / c, (1 - x) / (1 - c))),
        _unit_interval,
        _is_chance,
    ),
    "genpareto": Distribution(
        lambda x, c: -(1 + c) * _log1p_over(x, c),
        lambda c: (0.0, where(c < 0, -1 / c, np.inf)),
        np.isfinite,
    ),
    "genextreme": Distribution(
        lambda x, c: (c - 1) * _log1p_over(x, -c) - np.exp(-_log1p_over(x, -c)),
        lambda c: (where(c < 0, 1 / c, -np.inf), where(c > 0, 1 / c, np.inf)),
        np.isfinite,
    ),
    "bernoulli": Distribution(
        lambda k, p: xlogy(k, p) + xlog1py(1 - k, -p), _unit_interval, _is_chance
    ),
    "binom": Distribution(
        lambda k, n, p: _log_binomial(n, k) + xlogy(k, p) + xlog1py(n - k, -p),
        lambda n, p: (0.0, n),
        lambda n, p: (n >= 0) & (n == np.floor(n)) & _is_chance(p),
    ),
    "betabinom": Distribution(
        lambda k, n, a, b: _log_binomial(n, k) + betaln(k + a, n - k + b) - betaln(a, b),
        lambda n, a, b: (0.0, n),
        lambda n, a, b: (n >= 0) & (n == np.floor(n)) & _positive(a, b),
    ),
    "geom": Distribution(
        lambda k, p: xlog1py(k - 1, -p) + np.log(p),
        lambda p: (1.0, np.inf),
        lambda p: (p > 0) & (p <= 1),
    ),
    "nbinom": Distribution(
        lambda k, n, p: _log_binomial(n + k - 1, k) + n * np.log(p) + xlog1py(k, -p),
        _half_line,
        lambda n, p: (n > 0) & (p > 0) & (p <= 1),
    ),
    "poisson": Distribution(
        lambda k, mu: xlogy(k, mu) - mu - gammaln(k + 1),
        _half_line,
        lambda mu: mu >= 0,
        cdf=lambda k, mu: gammaincc(k + 1, mu),
        sf=lambda k, mu: gammainc(k + 1, mu),
    ),
}
DISTRIBUTIONS |= {"erlang": DISTRIBUTIONS["gamma"], "reciprocal": DISTRIBUTIONS["loguniform"]}

_DENSITIES = ("pdf", "logpdf", "pmf", "logpmf")
_METHODS = (*_DENSITIES, "cdf", "logcdf", "sf", "logsf", "ppf", "isf")


def _parameters(family: Any, *args: Any, **kwargs: Any) -> list[Any]:
    """The shape parameters, `loc` and `scale`, as SciPy takes them by position and by name."""
    names = [*(family.shapes or "").replace(",", " ").split(), "loc", "scale"]
    given = {"loc": 0.0, "scale": 1.0} | dict(zip(names, args, strict=False)) | kwargs
    if given.keys() != set(names) or len(args) > len(names):
        raise TypeError(f"{family.name} takes {', '.join(names)}")
    return [1.0 * lift(given[name]) for name in names]


def _evaluate(method: str, family: Any, /, *args: Any, **kwargs: Any) -> Any:
    x, *given = [*[kwargs.pop(name) for name in "xkq" if name in kwargs], *args]
    known, name = DISTRIBUTIONS.get(family.name), method.removeprefix("log")
    is_normal = family.name == "norm"
    if known is None or not (method in _DENSITIES or is_normal or getattr(known, name, None)):
        raise refuse(
            f"scipy.stats.{family.name}.{method} is not traced",
            f"Write its formula with NumPy and scipy.special, {OPAQUE}",
        )
    *shapes, loc, scale = _parameters(family, *given, **kwargs)
    valid, discrete = known.valid(*shapes) & (scale > 0), hasattr(family, "pmf")
    if method in ("ppf", "isf"):
        return where(valid, loc + (scale if method == "ppf" else -scale) * ndtri(x), np.nan)
    z, (low, high) = (lift(x) - loc) / scale, known.support(*shapes)
    if method in _DENSITIES:
        value = known.log_density(z, *shapes) - np.log(scale)
        outside = _beyond(z, low, high) | (z > np.floor(z) if discrete else False)
        if method == name:
            return where(valid, where(outside, 0.0, np.exp(value)), np.nan)
        return where(valid, where(outside, -np.inf, value), np.nan)
    if is_normal and method != name:
        return where(valid, log_ndtr(z if name == "cdf" else -z), np.nan)
    value = getattr(known, name)(np.floor(z) if discrete else z, *shapes)
    value = where(_beyond(z, -np.inf, high), float(name == "cdf"), value)
    if low != -np.inf:
        value = where(z < low if discrete else z <= low, float(name == "sf"), value)
    return where(valid, value if method == name else np.log(value), np.nan)


def _beyond(z: Operand, low: Operand, high: Operand) -> Any:
    """No comparison is made with a plain infinity, since a solver would watch it as a switch."""
    below = False if type(low) is float and low == -np.inf else z < low
    return lift(below) | (False if type(high) is float and high == np.inf else z > high)


class _Frozen(Substitute):
    def __init__(self, family: Any, /, *args: Any, **kwargs: Any) -> None:
        self.dist, self.args, self.kwds = family, args, kwargs


def _of_frozen(method: str, frozen: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _evaluate(method, frozen.dist, *args, *frozen.args, **kwargs, **frozen.kwds)


_STATS = "scipy.stats._distn_infrastructure"
replaces_method(f"{_STATS}.rv_generic", "__call__", "freeze")(_Frozen)
for _method in _METHODS:
    replaces_method(f"{_STATS}.rv_generic", _method)(partial(_evaluate, _method))
    replaces_method(f"{_STATS}.rv_frozen", _method)(partial(_of_frozen, _method))
    setattr(_Frozen, _method, traced_anywhere(partial(_of_frozen, _method)))


def _multivariate_normal(
    _: object,
    x: ArrayLike,
    mean: ArrayLike | None = None,
    cov: ArrayLike = 1.0,
    allow_singular: bool = False,
) -> Any:
    x, cov = lift(x), 1.0 * lift(cov)
    count = (len(cov) if cov.ndim else 1) if mean is None else np.size(mean)
    try:
        factor = np.linalg.cholesky(cov if cov.ndim == 2 else cov * np.eye(count))
    except np.linalg.LinAlgError:
        if allow_singular:
            raise refuse("a singular covariance is not traced", "Add a small diagonal") from None
        raise
    x = (x[..., None] if count == 1 and x.ndim < 2 else x) - (0.0 if mean is None else lift(mean))
    z = np.linalg.solve(factor, x.reshape(-1, count).T).T.reshape(x.shape)
    return (_normal(z).sum(-1) - np.log(np.diagonal(factor)).sum()).squeeze()


class _FrozenMultivariate(Substitute):
    def __init__(
        self,
        _: object,
        mean: ArrayLike | None = None,
        cov: ArrayLike = 1.0,
        allow_singular: bool = False,
    ) -> None:
        self.given = mean, cov, allow_singular

    @traced_anywhere
    def logpdf(self, x: Operand) -> Any:
        return _multivariate_normal(None, x, *self.given)

    @traced_anywhere
    def pdf(self, x: Operand) -> Any:
        return np.exp(_multivariate_normal(None, x, *self.given))


def _dirichlet(_: object, x: ArrayLike, alpha: ArrayLike) -> Any:
    x, alpha = lift(x).T, lift(alpha)
    if x.shape[-1] == len(alpha) - 1:
        x = np.concatenate([x, 1 - x.sum(-1, keepdims=True)], -1)
    return xlogy(alpha - 1, x).sum(-1) + gammaln(alpha.sum()) - gammaln(alpha).sum()


def _multinomial(_: object, x: ArrayLike, n: ArrayLike, p: ArrayLike) -> Any:
    x, p = lift(x), lift(p)
    value = gammaln(lift(n) + 1) + (xlogy(x, p) - gammaln(x + 1)).sum(-1)
    possible = (x.sum(-1) == n) & ((x >= 0) & (x == np.floor(x))).all(-1)
    valid = _is_chance(p).all(-1) & (abs(p.sum(-1) - 1) < 1e-9)
    return where(valid, where(possible, value, -np.inf), np.nan)


_MULTIVARIATE = "scipy.stats._multivariate"
replaces_method(f"{_MULTIVARIATE}.multivariate_normal_gen", "__call__")(_FrozenMultivariate)
for _class, _method, _formula in (
    ("multivariate_normal_gen", "pdf", _multivariate_normal),
    ("multivariate_normal_frozen", "pdf", lambda d, x: _multivariate_normal(d, x, d.mean, d.cov)),
    ("dirichlet_gen", "pdf", _dirichlet),
    ("multinomial_gen", "pmf", _multinomial),
):
    replaces_method(f"{_MULTIVARIATE}.{_class}", f"log{_method}")(_formula)
    replaces_method(f"{_MULTIVARIATE}.{_class}", _method)(
        partial(lambda formula, *args, **kwargs: np.exp(formula(*args, **kwargs)), _formula)
    )
