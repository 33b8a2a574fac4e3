"""scikit-learn's regression metrics."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..array import Operand, lift
from ..registry import replaces
from ..symbolic.branches import is_finite, require
from .elementwise import REAL, where

Mean = Callable[[Any], Any]  # Over the samples, with their weights.


def _logarithm(y: Operand) -> Any:
    require(y > -1, ValueError("a logarithmic error needs values above -1"))
    return np.log1p(y)


def _squared(true: Operand, found: Any, mean: Mean) -> Any:
    return mean((true - found) ** 2)


def _squared_log(true: Operand, found: Any, mean: Mean) -> Any:
    return _squared(_logarithm(true), _logarithm(found), mean)


def _variance(y: Operand, mean: Mean) -> Any:
    return mean((y - mean(y)) ** 2)


def _share(unexplained: Operand, total: Operand) -> Any:
    """Of constant measurements, a perfect prediction scores 1, and any other 0."""
    return where(total == 0, 1.0 * (unexplained == 0), 1 - unexplained / total)


def _deviance(true: Operand, found: Any, mean: Mean, power: float = 0) -> Any:
    """Of a Tweedie distribution: normal for the power 0, Poisson for 1, gamma for 2."""
    if power == 0:
        return _squared(true, found, mean)
    valid = (found > 0) & (true > 0 if power >= 2 else (true >= 0) | (power < 0))
    require(valid & (not 0 < power < 1), ValueError(f"no deviance has these y and power={power}"))
    if power == 1:
        return 2 * mean(REAL["kl_div"](true, found))
    if power == 2:
        return 2 * mean(np.log(found / true) + true / found - 1)
    a, b = 1 - power, 2 - power
    return 2 * mean(np.maximum(true, 0) ** b / (a * b) - true * found**a / a + found**b / b)


def _pinball(true: Operand, found: Any, mean: Mean, alpha: float = 0.5) -> Any:
    return mean(np.maximum(alpha * (true - found), (1 - alpha) * (found - true)))


# Each gives a number for each output.
_METRICS: dict[str, Callable[[Any, Any, Mean], Any]] = {
    "mean_squared_error": _squared,
    "root_mean_squared_error": lambda *given: np.sqrt(_squared(*given)),
    "mean_squared_log_error": _squared_log,
    "root_mean_squared_log_error": lambda *given: np.sqrt(_squared_log(*given)),
    "mean_absolute_error": lambda true, found, mean: mean(abs(true - found)),
    "mean_absolute_percentage_error": lambda true, found, mean: mean(
        abs(true - found) / np.maximum(abs(true), np.finfo(float).eps)
    ),
    "mean_tweedie_deviance": _deviance,
    "mean_poisson_deviance": partial(_deviance, power=1),
    "mean_gamma_deviance": partial(_deviance, power=2),
    "mean_pinball_loss": _pinball,
    "r2_score": lambda true, found, mean: _share(
        _squared(true, found, mean), _variance(true, mean)
    ),
    "explained_variance_score": lambda true, found, mean: _share(
        _variance(true - found, mean), _variance(true, mean)
    ),
}
_UNWEIGHTED: dict[str, Callable[[Any, Any, Mean], Any]] = {
    "median_absolute_error": lambda true, found, mean: np.median(abs(true - found), axis=0),
    "max_error": lambda true, found, mean: abs(true - found).max(0),
}


def _metric(
    formula: Callable[..., Any],
    y_true: Operand,
    y_pred: Operand,
    *,
    sample_weight: Operand | None = None,
    multioutput: Any = "uniform_average",
    **options: float,
) -> Any:
    true, found = (lift(y) if np.ndim(y) > 1 else lift(y)[:, None] for y in (y_true, y_pred))
    if true.shape != found.shape or true.ndim != 2 or not true.size:
        raise ValueError(f"y_true and y_pred have the shapes {true.shape} and {found.shape}")
    require(is_finite(true.sum() + found.sum()), ValueError("Input contains NaN or infinity."))
    mean = lambda y: np.average(lift(y), 0, sample_weight)  # noqa: E731
    scores = formula(true, found, mean, **options)
    if not isinstance(multioutput, str):
        return np.average(scores, weights=multioutput)
    if multioutput == "variance_weighted":
        return np.average(scores, weights=_variance(true, mean))
    return {"raw_values": scores, "uniform_average": scores.mean()}[multioutput]


def _unweighted(
    formula: Any,
    y_true: Operand,
    y_pred: Operand,
    *,
    multioutput: str | ArrayLike = "uniform_average",
) -> Any:
    return _metric(formula, y_true, y_pred, multioutput=multioutput)


for _rule, _formulas in ((_metric, _METRICS), (_unweighted, _UNWEIGHTED)):
    for _name, _formula in _formulas.items():
        replaces("sklearn.metrics", _name)(partial(_rule, _formula))
