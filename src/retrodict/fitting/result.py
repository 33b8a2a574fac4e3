"""The result of a fit."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..errors import DataError, listing
from ..optimize.param import Param
from ..runtime.files import replacing
from .inference.estimate import Estimate
from .inference.prediction import Predictor
from .inference.provenance import Sample
from .model.noise import FUNCTION, Noise
from .model.problem import Problem
from .model.signature import Signature
from .output import storage, summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from .profile import Profile


@dataclass(repr=False, eq=False, kw_only=True)
class FitResult(Estimate):
    """Fitted values, their errors, and how far to trust them.

    Attributes:
        params: Every parameter by name, on the natural scale, the fixed ones included. One that
            is per group is a dict by group.
        stderr: Their standard errors: 0 if fixed, NaN if on a bound, infinite if undetermined.
        names: The varied parameters, with an array's elements or a group's named like "k[0]".
        covariance: Their covariance, in that order.
        residuals: (prediction − measurement) / sigma, column by column, without missing values.
            Under log-normal noise, it is the logarithms that are subtracted.
        sse: The sum of the squares of `residuals`.
        nll: The negative log-likelihood of the measurements, constants included.
        dof: The number of observations, less that of the quantities estimated from them.
        success: Whether the search converged. Read `warnings` as well.
        warnings: Reasons to doubt the fit, as sentences.
        fixed: The parameters that were held.
        at_bound: Those of `names` that ended on a bound.
        nfev: How many times the model and its Jacobian were evaluated, over all starts.
        columns, y, group, noise: As given to `fit`.
        sigma: If it was given, for each output: its values by row, "fit" or "function".
        groups: The groups' keys, in the table's order.
        noise_params: Those of `params` that belong to `sigma`.
        starts: The `nll` at which each start ended; infinite if the model failed there.
        agreeing: How many of them reached the least.
        lower, upper, log: The bounds and scale of each of `names`. The first format has none.
    """

    _sample: Sample | None = None

    def _confirm(self, groups: Iterable[int] | None = None) -> None:
        if self._problem is None and self._sample is not None:
            self._sample.confirm(self)
        super()._confirm(groups)

    def summary(self) -> str:
        """A table of the parameters and their errors, then the fit's quality and any warnings."""
        return summary.text(self)

    def __str__(self) -> str:
        return self.summary()

    def __repr__(self) -> str:
        return (
            f"FitResult(success={self.success}, sse={self.sse:.7g}, params={self.params}, "
            f"warnings={self.warnings})"
        )

    def _repr_html_(self) -> str:
        from .output.report import fragment

        return fragment(self)

    def profile(self, name: str, level: float = 0.95) -> "Profile":
        """The profile-likelihood interval of one of `names`, as a pair that also has the curve."""
        from .profile import profile

        return profile(self, name, level)

    def predict(self, /, **columns: Any) -> Any:
        """What the fitted model returns for these columns: an array, or a dict of arrays.

        A column that is left out is taken from the data: whole if the lengths agree, or as its
        one value if it is constant. The group is a column too, as in `predict(t=t, subject=3)`.
        """
        return Predictor(self).values(columns)

    def confidence_band(self, level: float = 0.95, /, **columns: Any) -> Any:
        """As `predict`, but each output is a pair (lower, upper) round the true curve."""
        return self._band(level, columns, with_noise=False)

    def prediction_band(self, level: float = 0.95, /, **columns: Any) -> Any:
        """As `confidence_band`, widened by the noise so that it should hold a new measurement."""
        return self._band(level, columns, with_noise=True)

    def _band(self, level: float, columns: dict[str, Any], with_noise: bool) -> Any:
        predictor = Predictor(self)
        if "level" not in (*predictor.signature.columns, self.group):
            level = columns.pop("level", level)
        return predictor.band(columns, level, with_noise)

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """Draw each column's data, fitted curve with its confidence band, and residuals.

        With a `path`, save the figure in the format that its suffix names. Without one, the
        figure belongs to pyplot, so that `plt.show()` shows it.
        """
        from .output.plot import plot_fit

        return plot_fit(self, path)

    def report(self, path: str | os.PathLike[str], title: str = "Fit") -> None:
        """Write one HTML file with the table, the warnings, the plots and the starts."""
        from .output.report import page

        _write(path, page(self, title))

    def to_json(self) -> str:
        """The saved form, as text."""
        if self._sample is None and self._problem is not None:
            self._sample = Sample.of(self, self._problem)
        return storage.dumps(self, self._sample)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the result as JSON. The model and the table are not included."""
        _write(path, self.to_json() + "\n")

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        model: Callable[..., Any] | None = None,
        data: Any = None,
        *,
        sigma: Any = None,
    ) -> "FitResult":
        """Read a saved result. With its `model` it can predict; with `data` too, plot and profile.

        If a function gave the fit's `sigma`, profiles and prediction bands need that again.
        A model or data other than those that were fitted raise DataError.
        """
        result = cls(**storage.read(path), _model=model)
        if model is None:
            return result
        if unsaved := Predictor(result).signature.parameters.keys() - result.params.keys():
            raise DataError(
                f"{path} has no value for {listing(sorted(unsaved))}, so it is the fit of "
                "another model. Pass the model that was fitted."
            )
        if data is not None:
            result._problem = problem = result._posed(model, data, sigma)
            if set(problem.keys or ()) != set(result.groups or ()):
                raise DataError(
                    f"{path} has the groups {listing(result.groups or ())}, and the data have "
                    f"{listing(problem.keys or ())}. Pass the data that were fitted."
                )
        result._confirm()
        return result

    def _posed(self, model: Callable[..., Any], data: Any, sigma: Any) -> Problem:
        saved = self.sigma or {}
        if sigma is None and not any(isinstance(s, str) and s == FUNCTION for s in saved.values()):
            sigma = self.sigma
        y = self.y
        if y is None and len(saved) == 1:
            (y,) = saved  # The table may also hold the column that gave sigma.
        held = set(self.fixed)

        def declared(label: str, value: Any) -> Any:
            """Without the model's own bounds, if the fit's were saved."""
            return value if self.lower is None else Param(value, vary=label not in held)

        start: dict[str, Any] = {}
        fixed: dict[str, Any] = {}
        for name, value in self.params.items():
            if isinstance(value, dict):
                labels = {key: name if name in held else f"{name}[{key}]" for key in value}
                start[name] = {key: declared(labels[key], value[key]) for key in value}
            else:
                (fixed if name in held else start)[name] = declared(name, value)
        signature = Signature(model, start, fixed, self.noise_params.__contains__)
        signature.add(dict.fromkeys(self.noise_params))
        return Problem(
            model, signature, data, self.columns, y, self.group, Noise(self.noise, sigma)
        )


def _write(path: str | os.PathLike[str], text: str) -> None:
    content = text.encode(errors="xmlcharrefreplace")
    with replacing(path) as temporary:
        temporary.write_bytes(content)
