"""A maximum likelihood estimate, with its covariance, information criteria and Wald intervals."""

import math
import numbers
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ...errors import DataError
from ..estimation.covariance import Covariance, correlation
from ..model.noise import FIT
from ..model.problem import Problem
from ..model.unknowns import elements
from .residuals import Residuals
from .small_sample import SmallSample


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
class Estimate:
    """The numbers that a fit found, and the intervals that follow. `FitResult` lists the fields."""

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

    def _covariance(self) -> Covariance:
        state = vars(self)
        if state["_factors"] is None:
            state["_factors"] = Covariance.of(self.covariance, np.isin(self.names, self.at_bound))
        return state["_factors"]

    @property
    def correlation(self) -> np.ndarray:
        """The correlations of `names`; NaN for one that is on a bound or not determined."""
        return correlation(self.covariance)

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
        return Residuals(
            self._bound(to_draw=True), self.params, self.residuals, self.sigma is not None
        )

    def _confirm(self, groups: Iterable[int] | None = None) -> None:
        """Raise DataError if the model or the table has changed, in these groups or in any."""
        if self._problem is not None:
            self._evidence.confirm(range(len(self._problem.parts)) if groups is None else groups)


def _scatter_interval(sigma: float, error: float, inflation: float, level: float) -> Any:
    """From n σ̂²/σ² ~ χ², with the freedom that the fit leaves to σ's n observations."""
    from scipy.special import chdtri

    if error == math.inf:
        return 0, math.inf
    n = (sigma / error) ** 2 / 2
    return sigma * np.sqrt(n / chdtri(n / inflation, [(1 - level) / 2, (1 + level) / 2]))
