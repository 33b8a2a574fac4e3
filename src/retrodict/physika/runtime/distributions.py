"""Probability distributions, by reparameterisation.

A draw is a function of the parameters and of noise that does not depend on them, so it has
derivatives.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from ...transforms.opaque import opaque
from ..errors import Trap
from .journal import noise
from .values import Array, Real, Value, allowed, fresh, is_complex, numeric, shape_of, whole


def _require(holds: bool | Array, what: str) -> None:
    if not np.all(holds):
        raise Trap(f"{what}.")


def _normal(
    random: np.random.Generator, shape: tuple[int, ...], mean: Real, deviation: Real
) -> Any:
    _require(deviation >= 0, "The standard deviation of 𝒩(μ, σ) cannot be negative")
    return mean + deviation * noise(random, "standard_normal", shape)


def _uniform(random: np.random.Generator, shape: tuple[int, ...], low: Real, high: Real) -> Any:
    _require(low <= high, "𝒰(a, b) needs a ≤ b")
    return low + (high - low) * noise(random, "random", shape)


def _quantile(name: str, uniform: Real, *parameters: Real) -> Any:
    """SciPy's inverse distribution function. It has no formula for its slopes."""
    for parameter in parameters:
        _require(parameter > 0, "The shape parameters must be positive")
    inverse = getattr(import_module("scipy.special"), name)
    return opaque(lambda *given: inverse(*given))(*parameters, uniform)


def _gamma(
    random: np.random.Generator, shape: tuple[int, ...], concentration: Real, rate: Real
) -> Any:
    _require(rate > 0, "The rate of Γ(shape, rate) must be positive")
    return _quantile("gammaincinv", noise(random, "random", shape), concentration) / rate


def _beta(random: np.random.Generator, shape: tuple[int, ...], a: Real, b: Real) -> Any:
    return _quantile("betaincinv", noise(random, "random", shape), a, b)


def _bernoulli(random: np.random.Generator, shape: tuple[int, ...], p: Real) -> Any:
    _require((p >= 0) & (p <= 1), "The probability must be between 0 and 1")
    return (noise(random, "random", shape) < p) * 1.0


DISTRIBUTIONS: dict[str, tuple[int, Callable[..., Any]]] = {
    "Normal": (2, _normal),
    "Uniform": (2, _uniform),
    "Gamma": (2, _gamma),
    "Beta": (2, _beta),
    "Bernoulli": (1, _bernoulli),
}


def draw(name: str, random: np.random.Generator, *arguments: Value) -> Any:
    """The parameters come first, then the sizes."""
    count, sample = DISTRIBUTIONS[name]
    parameters, sizes = list(map(numeric, arguments[:count])), list(map(whole, arguments[count:]))
    _require(not any(map(is_complex, parameters)), "A distribution's parameters must be real")
    _require(min(sizes, default=0) >= 0, "A size cannot be negative")
    each = np.broadcast_shapes(*map(shape_of, parameters))
    shape = sizes if tuple(sizes[len(sizes) - len(each) :]) == each else [*sizes, *each]
    allowed(*shape)
    return fresh(sample(random, tuple(shape), *parameters))
