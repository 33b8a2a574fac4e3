"""Profile-likelihood intervals: hold one parameter ever further out, and fit the others again.

An interval ends where the signed root of the loss in likelihood reaches its quantile (Bates & Watts
1988, section 6.1). For a linear model, that is the exact interval.
"""

import math
import os
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.optimize import brentq

from ..errors import DataError, listing, warn
from ..graph.graph import Floats
from ..transforms.trials import held_warnings
from .estimation.local_search import LocalSearch
from .inference.estimate import Estimate
from .model.unknowns import Unknowns, elements

if TYPE_CHECKING:
    from matplotlib.figure import Figure


_FAR = 1e6  # A multiple of its own size, at which a parameter counts as unbounded.
_MOST_FAILURES = 10


class Profile(tuple[float, float]):
    """An interval, as the pair (lower, upper), with the profile that it was read from.

    Where the data set no limit, an end is the parameter's bound, which may be infinite.

    Attributes:
        values: The values at which the parameter was held, in order.
        nll: The least negative log-likelihood at each.
        threshold: The one at which the interval ends.
    """

    name: str
    level: float
    values: Floats
    nll: Floats
    threshold: float

    @property
    def lower(self) -> float:
        return self[0]

    @property
    def upper(self) -> float:
        return self[1]

    def __repr__(self) -> str:
        return f"Profile({self.name!r}: {self.level:.4g} within [{self[0]:.7g}, {self[1]:.7g}])"

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """Draw the profile and its threshold, and save it if there is a path."""
        from .output.plot import plot_profile

        return plot_profile(self.name, self.values, self.nll, self.threshold, self.level, path)


class _Walk:
    """Fits with unknown `i` held, each starting from those before it."""

    def __init__(self, search: LocalSearch, i: int, x: Floats, scaled_by: int | None) -> None:
        self._search, self._i = search, i
        self.cost = search.at_start(x).cost
        self.variance = 1.0 if scaled_by is None else self.cost / scaled_by
        search.held = search.held.copy()
        search.held[i] = True
        self.points = {float(x[i]): (x, self.cost)}
        self.blocked: list[float] = []

    def root(self, u: float) -> float:
        """The root of the loss in likelihood with the unknown at u; NaN if no fit is found."""
        search, converged = self._search, True
        if u not in self.points:
            near, *others = sorted(self.points, key=lambda known: abs(known - u))[:2]
            x = self.points[near][0]
            guesses = [x + (u - near) / (far - near) * (self.points[far][0] - x) for far in others]
            guesses = [np.clip(guess, *search.unknowns.bounds) for guess in (*guesses, x)]
            for guess in guesses:
                guess[self._i] = u
            tried = [(guess, at) for guess in guesses if (at := search.at_trial(guess))]
            if not tried:
                return math.nan
            guess, at = min(tried, key=lambda pair: pair[1].cost)
            found = search.descend(guess, near=at)
            converged = found.status == "converged"
            if not converged and found.at.cost > self.cost + self.variance:
                return math.nan  # A search that stalls would end the interval too soon.
            self.points[u] = found.x, found.at.cost
        return math.sqrt(max(self.points[u][1] - self.cost, 0) / self.variance)

    def end(self, u: float, step: float, bound: float, far: float, limit: float) -> float:
        """Where the root reaches `limit`, walking from u towards `bound`."""
        origin, before, failures, level = u, 0.0, 0, 0
        while u != bound and abs(u - origin) < far:
            new = min(u + step, bound) if step > 0 else max(u + step, bound)
            root = self.root(new)
            if root >= limit:
                return brentq(
                    lambda v: np.fmin(self.root(v), 1e3) - limit, u, new, xtol=abs(step) * 1e-6
                )
            if math.isnan(root):
                if level >= 2:  # It had levelled off, so the data set no limit.
                    break
                if (failures := failures + 1) == _MOST_FAILURES:
                    self.blocked.append(u)
                    return u
                step /= 4
                continue
            step *= np.clip(0.27 * limit / max(root - before, 1e-3), 0.5, 3)
            level = level + 1 if abs(root - before) < 1e-3 and not failures else 0
            u, before = new, root
        return bound


def profile(result: Estimate, name: str, level: float) -> Profile:
    quantiles, problem = result._quantiles(level), result._bound()
    if name not in result.names:
        raise DataError(f"{name!r} is no single varied value. Choose from {listing(result.names)}.")
    limit = float(quantiles[position := result.names.index(name)])
    if not (math.isfinite(limit) and result.sse > 0):
        raise DataError("The fit leaves no residuals to judge the noise by. Give `sigma`.")
    result._confirm()
    dof, inflation = (float(values[position]) for values in result._corrections())
    if result.sigma is not None and dof < math.inf:
        n = dof * inflation  # With σ at its best, this is the F test's threshold in the likelihood.
        limit = math.sqrt(n * math.log1p(limit**2 / n))
    unknowns = Unknowns(problem.signature, problem.keys)
    if result.lower is not None and result.upper is not None and result.log is not None:
        saved = {label: i for i, label in enumerate(result.names)}
        order = [saved[label] for label in unknowns.names if label in saved]
        unknowns.restrict(result.lower[order], result.upper[order], result.log[order])
    values, errors = (
        {label: number for _, label, number in elements(by_name)}
        for by_name in (result.params, result.stderr)
    )
    x = unknowns.coordinates(np.array([values[label] for label in unknowns.names]))
    i = unknowns.names.index(name)
    log, u = unknowns.log[i], float(x[i])
    size = 1.0 if log else abs(u) or abs(unknowns.start[i]) or 1.0
    error = errors[name] / values[name] if log else errors[name]
    step = 0.27 * limit * error if 0 < error < math.inf else 0.1 * size
    step, far = (min(step, 1.0), math.log(_FAR)) if log else (step, _FAR * max(size, step))

    def natural(u: float) -> float:
        return float(unknowns.natural(np.where(np.arange(len(x)) == i, u, x))[i])

    with held_warnings() as held:
        search = LocalSearch(problem, unknowns, held)
        walk = _Walk(search, i, x, result.dof if result.sigma is None else None)
        sides = zip((-step, step), unknowns.bounds, strict=True)
        found = Profile(natural(walk.end(u, by, bound[i], far, limit)) for by, bound in sides)
        nll = search.likelihood.nll
        found.name, found.level = name, level
        found.values = np.array([natural(u) for u in sorted(walk.points)])
        found.nll = np.array([nll(walk.points[u][1]) for u in sorted(walk.points)])
        found.threshold = nll(walk.cost + limit**2 * walk.variance)
        if search.replay.left_traced_values:
            problem.bind(result.params)
    _doubt(found, [natural(u) for u in walk.blocked], result.nll)
    return found


def _doubt(found: Profile, blocked: list[Any], nll: float) -> None:
    for value in blocked:
        warn(
            f"The profile of {found.name} stops at {value:.6g}, beyond which the model fails or "
            "cannot be fitted. The interval may be wider."
        )
    if found.nll.min() < nll - 1e-2:
        warn(
            f"The profile found a better fit, at {found.name} = "
            f"{found.values[found.nll.argmin()]:.6g}, so the interval is not valid. Fit again "
            "from there."
        )
