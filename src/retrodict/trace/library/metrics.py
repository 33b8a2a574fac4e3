"""scikit-learn's regression metrics."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..array import lift
from ..branches import is_finite, require
from ..registry import replaces
from .elementwise import where

Mean = Callable[[Any], Any]  # Over the samples, with their weights.


def _logarithm(y: Any) -> Any:
    require(y > -1, ValueError("a logarithmic error needs values above -1"))
    return np.log1p(y)


def _squared(true: Any, found: Any, mean: Mean) -> Any:
    return mean((true - found) ** 2)


def _squared_log(true: Any, found: Any, mean: Mean) -> Any:
    return _squared(_logarithm(true), _logarithm(found), mean)


def _variance(y: Any, mean: Mean) -> Any:
    return mean((y - mean(y)) ** 2)


def _share(unexplained: Any, total: Any) -> Any:
    """Of constant measurements, a perfect prediction scores 1, and any other 0."""
    return where(total == 0, 1.0 * (unexplained == 0), 1 - unexplained / total)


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
    formula: Callable[[Any, Any, Mean], Any],
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    multioutput: Any = "uniform_average",
) -> Any:
    true, found = (lift(y) if np.ndim(y) > 1 else lift(y)[:, None] for y in (y_true, y_pred))
    if true.shape != found.shape or true.ndim != 2 or not true.size:
        raise ValueError(f"y_true and y_pred have the shapes {true.shape} and {found.shape}")
    require(is_finite(true.sum() + found.sum()), ValueError("Input contains NaN or infinity."))
    mean = lambda y: np.average(lift(y), 0, sample_weight)  # noqa: E731
    scores = formula(true, found, mean)
    if not isinstance(multioutput, str):
        return np.average(scores, weights=multioutput)
    if multioutput == "variance_weighted":
        return np.average(scores, weights=_variance(true, mean))
    return {"raw_values": scores, "uniform_average": scores.mean()}[multioutput]


def _unweighted(
    formula: Any, y_true: Any, y_pred: Any, *, multioutput: Any = "uniform_average"
) -> Any:
    return _metric(formula, y_true, y_pred, multioutput=multioutput)


for _rule, _formulas in ((_metric, _METRICS), (_unweighted, _UNWEIGHTED)):
    for _name, _formula in _formulas.items():
        replaces("sklearn.metrics", _name)(partial(_rule, _formula))
