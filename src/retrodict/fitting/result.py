"""The result of a fit."""

import math
import numbers
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import DataError
from ..optimize.param import Param
from ..runtime.files import replacing
from .estimation.covariance import Covariance
from .inference.prediction import Predictor
from .inference.provenance import Residuals, Sample
from .inference.small_sample import SmallSample
from .model.noise import FIT, FUNCTION, Noise
from .model.problem import Problem
from .model.signature import Signature, listing
from .model.unknowns import elements
from .output import storage, summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from .profile import Profile


class _Expanded:
    """A field that is set to a matrix or to its factors, and always read as the matrix."""

    def __get__(self, result: Any, owner: Any = None) -> np.ndarray:
        if result is None:
            raise AttributeError  # To a dataclass, this says that the field has no default.
        if result._matrix is None:
            result._matrix = result._factors.matrix()
        return result._matrix

    def __set__(self, result: Any, value: np.ndarray | Covariance) -> None:
        factored = isinstance(value, Covariance)
        result._matrix, result._factors = (None, value) if factored else (value, None)


@dataclass(repr=False, eq=False, kw_only=True)
class FitResult:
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

    params: dict[str, Any]
    stderr: dict[str, Any]
    names: list[str]
    covariance: _Expanded = _Expanded()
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
    group: str | None = None
    groups: list[Any] | None = None
    noise: str = "normal"
    noise_params: list[str] = field(default_factory=list)
    starts: np.ndarray = field(default_factory=lambda: np.empty(0))
    agreeing: int = 1
    lower: np.ndarray | None = None
    upper: np.ndarray | None = None
    log: np.ndarray | None = None
    _model: Callable[..., Any] | None = None
    _problem: Problem | None = None
    _small_sample: SmallSample | None = None
    _sample: Sample | None = None

    def _covariance(self) -> Covariance:
        state = vars(self)
        if state["_factors"] is None:
            state["_factors"] = Covariance.of(self.covariance, np.isin(self.names, self.at_bound))
        return state["_factors"]

    @property
    def correlation(self) -> np.ndarray:
        """The correlations of `names`; NaN for one that is on a bound or not determined."""
        return summary.correlation(self.covariance)

    @property
    def _estimated(self) -> int:
        return len(self.names) + (self.sigma is None)

    @property
    def aic(self) -> float:
        """Akaike's criterion, 2 nll + 2 k. With no `sigma`, k counts the one that is estimated."""
        return 2 * self.nll + 2 * self._estimated

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, 2 nll + k ln n."""
        return 2 * self.nll + self._estimated * math.log(len(self.residuals))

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

    def _corrections(self) -> SmallSample:
        """Those that the fit found. Without them, all residuals are taken to inform one σ."""
        if self._small_sample is not None:
            return self._small_sample
        dof, inflation = self.dof if self.sigma is None else math.inf, 1.0
        varied = set(self.names) - set(self.at_bound)
        noise = elements({name: self.params[name] for name in self.noise_params})
        if count := sum(label in varied for _, label, _ in noise):  # From a file before format 3.
            dof, inflation = self.dof + count, len(self.residuals) / (self.dof + count)
        return SmallSample(np.full(len(self.names), dof), np.full(len(self.names), inflation))

    def _quantiles(self, level: float) -> np.ndarray:
        """How many standard errors lie on each side of the interval of each of `names`.

        One more, at the end, is the least: that of a value which no fitted `sigma` affects.
        """
        from scipy.special import stdtrit

        if not (isinstance(level, numbers.Real) and 0 < float(level) < 1):
            raise DataError(f"`level` must lie between 0 and 1, such as 0.95, not {level!r:.40}.")
        dof, inflation = self._corrections()
        dof = np.append(dof, self.dof if self.sigma is None else math.inf)
        return stdtrit(dof, (1 + level) / 2) * np.sqrt(np.append(inflation, 1))

    def intervals(self, level: float = 0.95) -> dict[str, tuple[float, float]]:
        """For each of `names`, the confidence interval that its standard error implies.

        It is symmetric on the scale of the search, but for the noise's parameters, and cut off at
        the bounds. One that is on a bound gets NaN. For that, or for a large error, `profile` is
        the better guide.
        """
        value, error = (
            np.array([*map({label: x for _, label, x in elements(by_name)}.get, self.names)], float)
            for by_name in (self.params, self.stderr)
        )
        with np.errstate(all="ignore"):
            half = self._quantiles(level)[:-1] * np.array([-error, error])
            ends = value + half
            dof, inflation = self._corrections()
            # A σ may be far too small, but not far too large. So the end of a parameter of the
            # noise that is further from zero goes to where an interval for ln σ would put it.
            own = self._among_names(self.noise_params) & (half * value > 0) & (dof < math.inf)
            unit = error * np.sqrt(2 * dof * inflation) * np.sign(value)
            ends = np.where(own & np.isfinite(unit), value + unit * np.expm1(half / unit), ends)
            if self.log is not None:
                ends = np.where(self.log, value * np.exp(half / value), ends)
            fitted = [k for k, s in (self.sigma or {}).items() if type(s) is str and s == FIT]
            for i in np.flatnonzero(self._among_names(f"sigma_{k}" for k in fitted)):
                ends[:, i] = _scatter_interval(value[i], error[i], inflation[i], level)
        if self.lower is not None:
            ends = np.clip(ends, self.lower, self.upper)
        return dict(zip(self.names, map(tuple, ends.T.tolist()), strict=True))

    def _among_names(self, parameters: Iterable[str]) -> np.ndarray:
        """Which of `names` are values of these parameters."""
        labels = {label for _, label, _ in elements({k: self.params[k] for k in parameters})}
        return np.array([name in labels for name in self.names], bool)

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

    def _bound(self, to_draw: bool = False) -> Problem:
        """The problem, with its outputs known."""
        if self._problem is None:
            raise DataError("This needs the model and data: FitResult.load(path, model, data).")
        if not self._problem.outputs:
            self._problem.bind(self.params)
        if not to_draw and self.sigma is not None and not self._problem.noise.given:
            raise DataError(
                "This needs the function that gave `sigma`, which a file cannot hold. Pass it "
                "again: FitResult.load(path, model, data, sigma=...)."
            )
        return self._problem

    @cached_property
    def _evidence(self) -> Residuals:
        return Residuals(self, self._bound(to_draw=True))

    def _confirm(self, groups: Iterable[int] | None = None) -> None:
        """Raise DataError if the model or the table has changed, in these groups or in any."""
        if self._problem is not None:
            self._evidence.confirm(range(len(self._problem.parts)) if groups is None else groups)
        elif self._sample is not None:
            self._sample.confirm(self)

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
        return storage.dumps(self)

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


def _scatter_interval(sigma: float, error: float, inflation: float, level: float) -> Any:
    """From n σ̂²/σ² ~ χ², with the freedom that the fit leaves to σ's n observations."""
    from scipy.special import chdtri

    if error == math.inf:
        return 0, math.inf
    n = (sigma / error) ** 2 / 2
    return sigma * np.sqrt(n / chdtri(n / inflation, [(1 - level) / 2, (1 + level) / 2]))


def _write(path: str | os.PathLike[str], text: str) -> None:
    content = text.encode(errors="xmlcharrefreplace")
    with replacing(path) as temporary:
        temporary.write_bytes(content)
