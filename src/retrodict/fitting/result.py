"""The result of a fit."""

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import DataError
from ..files import replacing
from . import storage
from .parameters import Signature, listing
from .problem import Problem

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(repr=False, eq=False, kw_only=True)
class FitResult:
    """Fitted values, their errors, and how far to trust them.

    Attributes:
        params: Every parameter by name, on the natural scale, the fixed ones included.
        stderr: Their standard errors: 0 if fixed, NaN if on a bound, infinite if undetermined.
        names: The varied parameters, with an array's elements named like "k[0]".
        covariance: Their covariance, in that order.
        residuals: (prediction − measurement) / sigma, column by column, without missing values.
        sse: The sum of the squares of `residuals`.
        nll: The negative log-likelihood under normal errors, constants included.
        dof: The number of observations, less that of the quantities estimated from them.
        success: Whether the search converged. Read `warnings` as well.
        warnings: Reasons to doubt the fit, as sentences.
        fixed: The parameters that were held.
        at_bound: Those of `names` that ended on a bound.
        nfev: How many times the model and its Jacobian were evaluated.
        columns: As given to `fit`.
        y: As given to `fit`.
        sigma: Each output's standard deviations by row, if they were given.
    """

    params: dict[str, Any]
    stderr: dict[str, Any]
    names: list[str]
    covariance: np.ndarray
    residuals: np.ndarray
    sse: float
    nll: float
    dof: int
    success: bool
    warnings: list[str]
    fixed: list[str]
    at_bound: list[str]
    nfev: int
    columns: dict[str, Any]
    y: str | None
    sigma: dict[str, Any] | None
    _model: Callable[..., Any] | None = None
    _problem: Problem | None = None

    def summary(self) -> str:
        """A table of the parameters and their errors, then the fit's quality and any warnings."""
        rows = [("parameter", "value", "std. error", "")]
        for name, value in self.params.items():
            values, errors = np.asarray(value), np.asarray(self.stderr[name])
            for index in np.ndindex(values.shape):
                label = f"{name}{list(index)}" if index else name
                rows.append((label, *self._cells(name, label, values[index], errors[index])))
        a, b, c = (max(len(row[i]) for row in rows) for i in range(3))
        lines = [f"{n:<{a}}  {v:>{b}}  {e:>{c}}  {note}".rstrip() for n, v, e, note in rows]
        lines += [
            "",
            f"{'SSE' if self.sigma is None else 'Weighted SSE'} {self.sse:.7g} from "
            f"{_count(len(self.residuals), 'observation')}, "
            f"{_count(self.dof, 'degree')} of freedom.",
            f"{'Converged' if self.success else 'NOT converged'} after "
            f"{_count(self.nfev, 'evaluation')}.",
        ]
        return "\n".join(lines + [f"Warning: {warning}" for warning in self.warnings])

    def _cells(self, name: str, label: str, value: Any, error: Any) -> tuple[str, str, str]:
        shown = f"{value:.7g}"
        if name in self.fixed:
            return shown, "-", "fixed"
        if label in self.at_bound:
            return shown, "-", "on its bound"
        if not math.isfinite(error):
            return shown, "-", "not determined" if error > 0 else ""
        share = float(error) / abs(float(value)) if value else math.inf
        return shown, f"{error:.4g}", f"({share:.1%})" if share < 10 else ""

    def __str__(self) -> str:
        return self.summary()

    def __repr__(self) -> str:
        return (
            f"FitResult(success={self.success}, sse={self.sse:.7g}, params={self.params}, "
            f"warnings={self.warnings})"
        )

    def predict(self, /, **columns: Any) -> Any:
        """What the fitted model returns for these columns: an array, or a dict of arrays.

        A column that is left out is taken from the data: whole if the lengths agree, or as its
        one value if it is constant.
        """
        if self._model is None:
            raise DataError("Predicting needs the model: use FitResult.load(path, model).")
        signature = Signature(self._model, self.params, None)
        for name in columns:
            if name not in signature.columns:
                raise DataError(
                    f"The model has no column {name!r}. It reads {listing(signature.columns)}."
                )
        given = {name: np.atleast_1d(values) for name, values in columns.items()}
        given = {k: v.astype(float) if v.dtype.kind in "iuf" else v for k, v in given.items()}
        known = {} if self._problem is None else self._problem.inputs
        first = signature.columns[0] if signature.columns else None
        sized = [*given.values(), *([known[first]] if first in known.keys() - given else [])]
        rows = max(map(len, sized), default=1)
        inputs = {}
        for name in signature.columns:
            values = given.get(name, known.get(name))
            if values is not None and name not in given and np.all(values == values[0]):
                values = values[:1]
            if values is None or len(values) not in (1, rows):
                raise DataError(f"Give the column {name!r} too, as one value or {rows} of them.")
            inputs[name] = values if len(values) == rows else np.repeat(values, rows, axis=0)
        returned = signature.call(self._model, inputs | self.params)
        if isinstance(returned, Mapping):
            return {name: np.asarray(values, dtype=float) for name, values in returned.items()}
        return np.asarray(returned, dtype=float)

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """Draw each column's data, fitted curve and residuals.

        With a `path`, save the figure in the format that its suffix names. Without one, the
        figure belongs to pyplot, so that `plt.show()` shows it.
        """
        if self._problem is None:
            raise DataError("A plot needs the model and data: FitResult.load(path, model, data).")
        from .plot import plot_fit

        return plot_fit(self._problem, self.params, path)

    def to_json(self) -> str:
        """The saved form, as text."""
        return storage.dumps(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the result as JSON. The model and the table are not included."""
        content = (self.to_json() + "\n").encode()
        with replacing(path) as temporary:
            temporary.write_bytes(content)

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], model: Callable[..., Any] | None = None, data: Any = None
    ) -> "FitResult":
        """Read a saved result. With its `model` it can predict, and with `data` too, plot."""
        result = cls(**storage.read(path), _model=model)
        if model is not None:
            signature = Signature(model, result.params, None)
            if unsaved := signature.parameters.keys() - result.params.keys():
                raise DataError(
                    f"{path} has no value for {listing(sorted(unsaved))}, so it is the fit of "
                    "another model. Pass the model that was fitted."
                )
            if data is not None:
                y = result.y
                if y is None and result.sigma is not None and len(result.sigma) == 1:
                    (y,) = result.sigma  # The table may also hold the column that gave sigma.
                result._problem = Problem(model, signature, data, result.columns, y, result.sigma)
        return result


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
