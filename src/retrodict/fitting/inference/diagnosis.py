"""Signs that a fit should not be trusted, each put as a warning with its cure."""

import math
from typing import Any

import numpy as np

from ...errors import listing
from ...optimize.least_squares.schur import RANK_TOLERANCE
from ...transforms.trials import held_warnings
from ..estimation.conditioning import far_columns, recentred
from ..estimation.likelihood import Likelihood
from ..estimation.local_search import LocalSearch
from ..estimation.multistart import Outcome
from ..estimation.uncertainty import Uncertainty
from ..model.groups import Groups
from ..model.problem import Problem
from ..model.unknowns import Unknowns


def unfinished(solution: Outcome, groups: Groups | None) -> list[str]:
    """Why the search ended short of a minimum."""
    if solution.status == "converged":
        return []
    if solution.given_up and groups is not None:
        return [
            f"The fit found no minimum for {groups.name} "
            f"{listing(groups.keys[i] for i in solution.given_up)}, whose values keep drifting. "
            "The other groups were fitted. Bound the parameters, or leave those rows out."
        ]
    if solution.status == "exhausted":
        return [
            f"The fit had not converged after {solution.evaluations} evaluations. Start again "
            "from these values, or fix a parameter that is drifting."
        ]
    where = "short of a minimum" if solution.steps else "at its start"
    if (failure := solution.failure) is not None:
        return [
            f"The fit stalled {where}, because the model fails close by: {failure.rstrip('.')}. "
            "Bound the parameters to where it works, or try another start."
        ]
    return [
        f"The fit stalled {where}: no step lowers the sum of squares. Try another start. If the "
        "model has a jump, or solves with a loose tolerance, that may be the cause."
    ]


def offset(
    search: LocalSearch, best: Outcome, blurred: bool, spread: Uncertainty, held: np.ndarray
) -> list[str]:
    """A fit that an input's distance from zero has defeated, as Unix time defeats a quadratic.

    Either it is `blurred` by rounding as large as its residuals, or its Jacobian would have a
    higher rank near the origin.
    """
    problem, lost = search.problem, blurred
    if not lost and best.status == "converged" and not spread.covariance.loose.any():
        return []
    far = far_columns(problem)
    if far and not lost:
        with held_warnings() as warnings:
            moved = LocalSearch(recentred(problem, far), search.unknowns, warnings)
            near_origin = moved.rank(best.x, held, RANK_TOLERANCE)
        lost = near_origin > search.rank(best.x, held, best.rank_tolerance)
    if not lost:
        return []
    cause = f"{listing(map(problem.header, far))} is far from zero for its range, so " * bool(far)
    return [
        f"The fit cannot be trusted: {cause}large terms of the model cancel, and rounding hides "
        "the answer. Subtract an origin in the model, as in t - t0 with t0 near the data."
    ]


def collapsed(problem: Problem, likelihood: Likelihood, sigma: Any, r: np.ndarray) -> list[str]:
    """A fitted σ that has shrunk onto a measurement, where the likelihood grows without limit.

    It is tiny beside its column's others, both as it is and as a share of the value.
    """
    if not len(fitted := likelihood.fitted):
        return []
    y, column = likelihood.observed, np.flatnonzero(problem.present) // problem.table.length
    size = np.ones(len(y)) if problem.noise.lognormal else np.maximum(abs(y), abs(y + r * sigma))
    for rows in (fitted[column[fitted] == i] for i in np.unique(column[fitted])):
        small = sigma[rows] < 1e-6 * np.median(sigma[rows])
        share = size[rows] / sigma[rows]
        if (small := small & ((share > 1e6 * np.median(share)) | (share == 0))).any():
            return [
                "The likelihood has no maximum, so these values and errors mean nothing: the fit "
                f"meets one measurement exactly ({problem.place(rows[small.argmax()])}) and "
                "shrinks its sigma to zero. Give sigma a lower bound, or leave out a value that is "
                "known exactly."
            ]
    return []


def unmeasured(problem: Problem) -> list[str]:
    """Predicted columns that are wholly empty."""
    if len(problem.observed) == len(problem.present):
        return []
    empty = [problem.table.headers[o.column] for o in problem.outputs if np.isnan(o.measured).all()]
    return [f"The column {header!r} has no values, so it took no part." for header in empty]


def vague(unknowns: Unknowns, values: np.ndarray, errors: np.ndarray) -> list[str]:
    """Parameters whose errors are finite but dwarf any value that they have had."""
    size = np.maximum(np.abs(values), np.abs(unknowns.start))
    weak = (errors > 100 * size) & (errors < math.inf) & (unknowns.start != 0)
    warnings = []
    if np.count_nonzero(weak):
        warnings.append(
            f"The data say almost nothing about {_names(unknowns, weak)}: each error is over "
            "100 times the value. Start nearer the answer, or fix what is not measured."
        )
    if unknowns.any_log:
        vanishing = unknowns.log & (values < 1e-6 * unknowns.start) & (errors > 100 * values)
        if vanishing.any():
            warnings.append(
                f"The fit drives {_names(unknowns, vanishing)} towards zero, which a log scale "
                "cannot reach. Use `lower=0` in place of `log=True`."
            )
    return warnings


def _names(unknowns: Unknowns, chosen: np.ndarray) -> str:
    return listing(unknowns.names[i] for i in np.flatnonzero(chosen))


def _deviations(squares: Any, dof: Any) -> Any:
    """How far χ² lies above its mean, in Wilson and Hilferty's (1931) normal approximation."""
    spread = 2 / (9 * dof)
    return ((squares / dof) ** (1 / 3) - 1 + spread) / np.sqrt(spread)


def too_large(likelihood: Likelihood, residuals: np.ndarray, dof: int) -> list[str]:
    """Residuals that are too large for the stated errors."""
    if likelihood.sigma is None or not dof or len(likelihood.fitted) == len(residuals):
        return []
    known = np.delete(residuals, likelihood.fitted)
    squares, share = known.dot(known), dof * len(known) / len(residuals)
    if _deviations(squares, share) <= 4:
        return []
    return [
        f"The residuals are {math.sqrt(squares / share):.3g} times as large as `sigma` implies. "
        "Either the fit is poor, or `sigma` and the standard errors are too small."
    ]


def poor(problem: Problem, observed: np.ndarray, sigma: Any, residuals: np.ndarray) -> list[str]:
    """Residuals that are large or follow a pattern, overall or in some groups."""
    sse, n = residuals.dot(residuals), len(residuals)
    weights = np.ones(n) if sigma is None else sigma**-2
    if sse <= 1e-12 * (weights.sum() if problem.noise.lognormal else weights.dot(observed**2)):
        return []
    output, owners = np.flatnonzero(problem.present) // problem.table.length, problem.owners
    means = np.bincount(output, weights * observed) / np.bincount(output, weights)
    variation = weights.dot((observed - means[output]) ** 2)
    warnings = [] if problem.groups is None else _outlying(problem.groups, owners, residuals)
    if sigma is None:
        warnings += _unlike(problem, output, residuals)
    as_listed = residuals[1:].dot(residuals[:-1]) / sse
    if (axis := problem.positions) is not None:
        residuals = residuals[np.lexsort((axis, owners, output))]
    # The lag-one autocorrelation of n independent residuals has a deviation of about 1/√n.
    correlation = residuals[1:].dot(residuals[:-1]) / sse
    pattern = correlation * math.sqrt(n)
    large = pattern > 2.5 or sse > 2 * variation > 0 or (pattern > 1 and sse > 1.05 * variation)
    if sse > 0.25 * variation and large:
        how = "follows the data no better than their mean does"
        if sse < variation:
            how = f"leaves {sse / variation:.0%} of the variation, in a pattern"
        warnings.append(
            f"The fit is poor: the model {how}. This may be a local minimum, so try more "
            "`starts`; or the model may not suit the data."
        )
    elif pattern > 4 and correlation > 0.5 and sse > 1e-8 * variation:
        warnings.append(
            "The fit is poor in detail: the residuals follow a pattern (neighbours correlate by "
            f"{correlation:.2f}). The model misses something, or the noise is correlated; either "
            "way the standard errors are too small."
        )
    stacked = as_listed > max(0.5, correlation + 0.2, 4 / math.sqrt(n))
    if stacked and problem.groups is None and sse > 1e-8 * variation:
        warnings.append(
            "The residuals follow a pattern down the table, as if it held several experiments. "
            "If it does, give the column that tells them apart as `group`, or --group."
        )
    return warnings


def _unlike(problem: Problem, output: np.ndarray, residuals: np.ndarray) -> list[str]:
    """Columns that were weighted alike, though their scatter is not."""
    if len(problem.outputs) == 1 or len(enough := np.flatnonzero(np.bincount(output) >= 8)) < 2:
        return []
    squares = np.bincount(output, residuals * residuals)[enough] / np.bincount(output)[enough]
    if not squares.max() > 400 * squares.min() > 0:
        return []
    wide, narrow = (problem.outputs[enough[i]].column for i in (squares.argmax(), squares.argmin()))
    return [
        f"{problem.table.headers[wide]!r} scatters {math.sqrt(squares.max() / squares.min()):,.0f} "
        f"times as much as {problem.table.headers[narrow]!r}, but they were weighted alike, so the "
        'errors are unreliable. Give `sigma` for each column, or sigma="fit".'
    ]


def _outlying(groups: Groups, owners: np.ndarray, residuals: np.ndarray) -> list[str]:
    counts = np.bincount(owners)
    if len(measured := np.flatnonzero(counts)) < 3:
        return []
    squares, counts = np.bincount(owners, residuals * residuals)[measured], counts[measured]
    typical = np.sort(squares / counts)[len(counts) // 2]
    if typical <= 1e-12 * squares.sum() / counts.sum():  # Most groups have no freedom left.
        return []
    ratio = squares / counts / typical
    bad = measured[(ratio > 25) & (_deviations(ratio * counts, counts) > 8)]
    if not len(bad):
        return []
    return [
        f"The fit is poor for {groups.name} {listing(groups.keys[i] for i in bad)}, with "
        "residuals over five times the typical group's. Check those rows, or give them other "
        "starts."
    ]


def disagreement(
    unknowns: Unknowns, same: list[Outcome], count: int, errors: np.ndarray
) -> list[str]:
    """Whether too few starts found the best minimum, or some found its equal elsewhere."""
    if count == 1:
        return []
    if len(same) == 1:
        return [f"Only 1 of {count} starts reached this minimum. More `starts` may find a lower."]
    values = unknowns.natural(same[0].x)
    for other in same[1:]:
        twin = unknowns.natural(other.x)
        far = np.abs(twin - values) > np.maximum(2 * errors, 1e-3 * np.abs(values))
        if far.any() and other.status == "converged":
            shown = [f"{unknowns.names[i]} = {twin[i]:.6g}" for i in np.flatnonzero(far)[:4]]
            return [
                f"Another start found other values that fit as well: {', '.join(shown)}. The data "
                "cannot tell the two apart, so choose between them with bounds."
            ]
    return []
