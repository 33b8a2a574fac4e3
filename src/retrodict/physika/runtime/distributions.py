"""Random variables. Each is a function of its parameters and of noise, so it has derivatives."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from ...transforms.opaque import opaque
from ..errors import Trap
from .journal import noise
from .values import allowed, fresh, is_complex, numeric, shape_of, whole


def _require(holds: Any, what: str) -> None:
    if not np.all(holds):
        raise Trap(f"{what}.")


def _normal(random: np.random.Generator, shape: Any, mean: Any, deviation: Any) -> Any:
    _require(deviation >= 0, "The standard deviation of 𝒩(μ, σ) cannot be negative")
    return mean + deviation * noise(random, "standard_normal", shape)


def _uniform(random: np.random.Generator, shape: Any, low: Any, high: Any) -> Any:
    _require(low <= high, "𝒰(a, b) needs a ≤ b")
    return low + (high - low) * noise(random, "random", shape)


def _quantile(name: str, uniform: Any, *parameters: Any) -> Any:
    """SciPy's inverse distribution function. It has no formula for its slopes."""
    for parameter in parameters:
        _require(parameter > 0, "The shape parameters must be positive")
    inverse = getattr(import_module("scipy.special"), name)
    return opaque(lambda *given: inverse(*given))(*parameters, uniform)


def _gamma(random: np.random.Generator, shape: Any, concentration: Any, rate: Any) -> Any:
    _require(rate > 0, "The rate of Γ(shape, rate) must be positive")
    return _quantile("gammaincinv", noise(random, "random", shape), concentration) / rate


def _beta(random: np.random.Generator, shape: Any, a: Any, b: Any) -> Any:
    return _quantile("betaincinv", noise(random, "random", shape), a, b)


def _bernoulli(random: np.random.Generator, shape: Any, p: Any) -> Any:
    _require((p >= 0) & (p <= 1), "The probability must be between 0 and 1")
    return (noise(random, "random", shape) < p) * 1.0


DISTRIBUTIONS: dict[str, tuple[int, Callable[..., Any]]] = {
    "Normal": (2, _normal),
    "Uniform": (2, _uniform),
    "Gamma": (2, _gamma),
    "Beta": (2, _beta),
    "Bernoulli": (1, _bernoulli),
}


def draw(name: str, random: np.random.Generator, *arguments: Any) -> Any:
    """The parameters come first, then the sizes."""
    count, sample = DISTRIBUTIONS[name]
    parameters, sizes = list(map(numeric, arguments[:count])), list(map(whole, arguments[count:]))
    _require(not any(map(is_complex, parameters)), "A distribution's parameters must be real")
    _require(min(sizes, default=0) >= 0, "A size cannot be negative")
    each = np.broadcast_shapes(*map(shape_of, parameters))
    shape = sizes if tuple(sizes[len(sizes) - len(each) :]) == each else [*sizes, *each]
    allowed(*shape)
    return fresh(sample(random, tuple(shape), *parameters))
