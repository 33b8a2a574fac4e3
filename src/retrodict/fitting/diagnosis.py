"""Signs that a fit should not be trusted, each put as a warning with its cure."""

import math

import numpy as np

from .least_squares import Solution
from .parameters import Unknowns, listing
from .problem import Problem


def unfinished(solution: Solution, failure: str | None) -> list[str]:
    """Why the search ended short of a minimum. `failure` is why its last trials were rejected."""
    if solution.status == "converged":
        return []
    if solution.status == "exhausted":
        return [
            f"The fit had not converged after {solution.evaluations} evaluations. Start again "
            "from these values, or fix a parameter that is drifting."
        ]
    where = "short of a minimum" if solution.steps else "at its start"
    if failure is not None:
        return [
            f"The fit stalled {where}, because the model fails close by: {failure.rstrip('.')}. "
            "Bound the parameters to where it works, or try another start."
        ]
    return [
        f"The fit stalled {where}: no step lowers the sum of squares. Try another start. If the "
        "model has a jump, or solves with a loose tolerance, that may be the cause."
    ]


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


def poor(problem: Problem, residuals: np.ndarray, sse: float, dof: int) -> list[str]:
    """Residuals that are large and follow a pattern, or are too large for the stated errors."""
    warnings = []
    # Wilson and Hilferty's (1931) normal approximation to χ², four deviations out.
    if problem.sigma is not None and dof:
        spread = 2 / (9 * dof)
        if (sse / dof) ** (1 / 3) > 1 - spread + 4 * math.sqrt(spread):
            warnings.append(
                f"The residuals are {math.sqrt(sse / dof):.3g} times as large as `sigma` implies. "
                "Either the fit is poor, or `sigma` and the standard errors are too small."
            )

    output = np.flatnonzero(problem.present) // problem.table.length
    weights = np.ones(len(output)) if problem.sigma is None else problem.sigma**-2
    means = np.bincount(output, weights * problem.observed) / np.bincount(output, weights)
    variation = weights.dot((problem.observed - means[output]) ** 2)
    if sse <= 0.25 * variation or sse <= 1e-12 * weights.dot(problem.observed**2):
        return warnings
    # The lag-one autocorrelation of n independent residuals has a deviation of about 1/√n.
    if (axis := problem.positions) is not None:
        residuals = residuals[np.lexsort((axis, output))]
    pattern = residuals[1:].dot(residuals[:-1]) / sse * math.sqrt(len(residuals))
    if pattern > 2.5 or sse > 2 * variation > 0 or (pattern > 1 and sse > 1.05 * variation):
        how = "follows the data no better than their mean does"
        if sse < variation:
            how = f"leaves {sse / variation:.0%} of the variation, in a pattern"
        warnings.append(
            f"The fit is poor: the model {how}. This may be a local minimum, so try other "
            "starts; or the model may not suit the data."
        )
    return warnings
