"""Fitting a model whose predictions jump, by growing the horizon.

A residual jumps whenever an event passes its sample, and no gradient sees that coming, so a plain
search stalls. Early events are the least out of place. Fitting them first brings the next into
place, and so on to the end of the data.
"""

from collections.abc import Callable

import numpy as np

from .least_squares import Linearisation, Solution

Evaluate = Callable[[np.ndarray], Linearisation | None]
Search = Callable[[Evaluate, np.ndarray, Linearisation], Solution]

# Shares of the observations. The finer are tried if the coarser do not confirm an earlier search.
_SCHEDULES = (np.arange(1, 6) / 5, 1.25 ** np.arange(-24.0, 1))


def _up_to(
    evaluate: Evaluate, near: np.ndarray, centre: np.ndarray, whole: Linearisation
) -> tuple[Evaluate, Linearisation]:
    """The problem of the near observations, and its linearisation at the centre.

    Few observations may leave a parameter free to run off with the noise. So moving one by its own
    size costs as much as a residual of three times the present typical size.
    """
    typical = np.sqrt(np.mean(whole[0][near] ** 2))
    tether = np.diag(3 * typical / np.where(centre == 0, 1.0, np.abs(centre)))

    def cut(x: np.ndarray, at: Linearisation) -> Linearisation:
        return np.append(at[0][near], tether @ (x - centre)), np.vstack([at[1][near], tether])

    return lambda x: (at := evaluate(x)) and cut(x, at), cut(centre, whole)


def with_growing_horizon(
    search: Search, evaluate: Evaluate, x: np.ndarray, first: Linearisation, axis: np.ndarray
) -> Solution:
    """The best of a plain search, and of searches on ever more of the observations along `axis`."""
    best = search(evaluate, x, first)
    evaluations, rounding = best.evaluations, 1e-12 * first[0].dot(first[0])
    for shares in _SCHEDULES:
        point, whole = x, first
        for horizon in np.unique(np.quantile(axis, shares))[:-1]:
            part, start = _up_to(evaluate, axis <= horizon, point, whole)
            found = search(part, point, start)
            evaluations += found.evaluations
            point, whole = found.x, evaluate(found.x) or whole
        found = search(evaluate, point, whole)
        evaluations += found.evaluations
        known, new = (solution.residuals.dot(solution.residuals) for solution in (best, found))
        if new < known:
            best = found
        if best.status == "converged" and (abs(new - known) <= 1e-6 * known or new <= rounding):
            break
    return best._replace(evaluations=evaluations)
