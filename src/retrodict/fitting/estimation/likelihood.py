"""The negative log-likelihood, in the form of a least-squares problem.

With z = (μ − y)/σ, twice the negative log-likelihood is Σ z² + 2 ln σ, plus a constant. Where σ is
fitted, each observation gives two rows,

    r = z,             J = ∇μ / σ
    r = (1 − z²)/√2,   J = √2 ∇σ / σ,

so that Jᵀr is the gradient and JᵀJ is Fisher's information. A Gauss-Newton step is then one of
Fisher scoring, and (JᵀJ)⁻¹ is the covariance. Under log-normal noise, μ and y are logarithms.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ...graph.graph import Floats, Indices
from ...optimize.least_squares.linearisation import Linearisation
from ...optimize.least_squares.schur import Layout
from ..model.problem import Problem
from ..model.unknowns import Unknowns

_ROOT_TWO = math.sqrt(2)


class Scatter(NamedTuple):
    """A σ that is one number for a column. Its best value is the residuals' root mean square."""

    unknown: int
    observations: Indices
    least: float
    most: float


class Likelihood:
    """Turns a Replay's rows into residuals.

    Attributes:
        observed: The measurements, or their logarithms.
        sigma: The known standard deviations; 1 where they are fitted, and None without `sigma`.
        fitted: The observations whose σ has a formula.
        scatters: The σ that need not be searched for.
    """

    def __init__(self, problem: Problem, unknowns: Unknowns) -> None:
        self._lognormal = problem.noise.lognormal
        self.observed = np.log(problem.observed) if self._lognormal else problem.observed
        self.sigma: Floats | None = None
        self.fitted: Indices = np.empty(0, np.intp)
        self.scatters: list[Scatter] = []
        if problem.noise.given:
            self._bind_sigma(problem, unknowns)
        owners = problem.owners
        self._layout = self._weighted = Layout(unknowns.index, unknowns.is_local, owners)
        if len(self.fitted):
            both = np.append(owners, owners[self.fitted])
            self._layout = Layout(unknowns.index, unknowns.is_local, both)
        scaled = self.observed if self.sigma is None else self.observed / self.sigma
        self._data_norm = math.sqrt(scaled.dot(scaled))
        if self._lognormal:  # A solver's relative error is an absolute one in the logarithm.
            self._data_norm = float(np.linalg.norm(self._sizes / self._or_one(self.sigma)))

    def _bind_sigma(self, problem: Problem, unknowns: Unknowns) -> None:
        ones = np.ones(problem.table.length)
        known = [ones if o.sigma is None else o.sigma for o in problem.outputs]
        self.sigma = np.concatenate(known)[problem.present]
        output = np.flatnonzero(problem.present) // problem.table.length
        self.fitted = np.flatnonzero(np.array([bool(o.formula) for o in problem.outputs])[output])
        for i, formula in enumerate(o.formula for o in problem.outputs):
            if formula is None or formula.function is not None:
                continue
            where, rows = (
                np.unique(unknowns.positions(*formula.defaults)),
                np.flatnonzero(output == i),
            )
            if len(where) == 1 and len(rows):
                (k,) = where.tolist()
                rounding = 1e-15 * (np.abs(self._sizes[rows]).max() or 1.0)
                least, most = max(unknowns.lower[k], rounding), unknowns.upper[k]
                self.scatters.append(Scatter(k, rows, least, most))

    @property
    def _sizes(self) -> Floats:
        return np.ones(len(self.observed)) if self._lognormal else self.observed

    @staticmethod
    def _or_one(sigma: Floats | None) -> Floats | float:
        return 1.0 if sigma is None else sigma

    def _misfit(self, rows: Floats) -> tuple[Floats, Floats]:
        """μ − y and ∇μ."""
        value, slopes = rows[: len(self.observed), 0], rows[: len(self.observed), 1:]
        if self._lognormal:
            value, slopes = np.log(value), slopes / value[:, None]
        return value - self.observed, slopes

    def sensitivities(self, rows: Floats) -> Any:
        """The Jacobian of the predictions themselves, whatever the noise."""
        return self._weighted.matrix(rows[: len(self.observed), 1:])

    def best(self, rows: Floats, scatter: Scatter) -> float:
        misfit = self._misfit(rows)[0][scatter.observations]
        return min(max(math.sqrt(misfit.dot(misfit) / len(misfit)), scatter.least), scatter.most)

    def spread(self, rows: Floats, scatters: list[Scatter]) -> Floats | None:
        """σ for each observation, with `scatters` at their best values."""
        if self.sigma is None or not len(self.fitted):
            return self.sigma
        sigma = self.sigma.copy()
        sigma[self.fitted] = rows[len(sigma) :, 0]
        for scatter in scatters:
            sigma[scatter.observations] = self.best(rows, scatter)
        return sigma

    def linearise(
        self, rows: Floats, scatters: list[Scatter], held: Floats | None = None
    ) -> tuple[Linearisation, Floats]:
        """The problem at a point, and its Jacobian's entries. `held` stands in for a fitted σ."""
        z, slopes = self._misfit(rows)
        sigma = self.spread(rows, scatters) if held is None else held
        n, varies = len(z), len(self.fitted) > 0 and held is None
        # If each fitted σ is at its best value already, its rows would add nothing to a step.
        searched = varies and sum(len(s.observations) for s in scatters) < len(self.fitted)
        if sigma is not None:
            weighted = np.empty((n + len(self.fitted) * searched, slopes.shape[1]))
            np.divide(slopes, sigma[:, None], out=weighted[:n])
            z, slopes = z / sigma, weighted
        cost, data_norm, layout = float(z.dot(z)), self._data_norm, self._weighted
        if sigma is not None and len(self.fitted):
            data_norm = float(np.linalg.norm(self._sizes / sigma))
        if sigma is not None and varies:
            cost += 2 * float(np.log(part := sigma[self.fitted]).sum())
            if searched:
                z, layout = np.append(z, (1 - z[self.fitted] ** 2) / _ROOT_TWO), self._layout
                np.multiply(rows[n:, 1:], (_ROOT_TWO / part)[:, None], out=slopes[n:])
        varying = sigma if varies else None
        return Linearisation(z, layout.matrix(slopes), cost, data_norm, varying), slopes

    def nll(self, cost: float) -> float:
        """The negative log-likelihood of the measurements themselves, constants included."""
        n = len(self.observed)
        if self.sigma is None:  # At the most likely variance, SSE / n.
            nll = n / 2 * (math.log(2 * math.pi * cost / n) + 1) if cost else -math.inf
        else:
            nll = cost / 2 + np.log(self.sigma).sum() + n / 2 * math.log(2 * math.pi)
        return float(nll + self.observed.sum() if self._lognormal else nll)

    def observation(self, row: int) -> int:
        """The observation that a row of r belongs to."""
        return row if row < len(self.observed) else int(self.fitted[row - len(self.observed)])
