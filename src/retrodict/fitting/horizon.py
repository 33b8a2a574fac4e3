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

_STAGES = (5, 20)  # The finer is tried if the coarser does not end where an earlier search did.


def with_growing_horizon(
    search: Search, evaluate: Evaluate, x: np.ndarray, first: Linearisation, axis: np.ndarray
) -> Solution:
    """The best of a plain search, and of searches on ever more of the observations along `axis`."""
    best = search(evaluate, x, first)
    evaluations, rounding = best.evaluations, 1e-12 * first[0].dot(first[0])
    for stages in _STAGES:
        point, whole = x, first
        for horizon in np.unique(np.quantile(axis, np.arange(1, stages + 1) / stages)):
            near = axis <= horizon

            def part(x: np.ndarray, near: np.ndarray = near) -> Linearisation | None:
                at = evaluate(x)
                return at and (at[0][near], at[1][near])

            found = search(part, point, (whole[0][near], whole[1][near]))
            evaluations += found.evaluations
            point, whole = found.x, evaluate(found.x) or whole
        known, new = (solution.residuals.dot(solution.residuals) for solution in (best, found))
        if new < known:
            best = found
        if best.status == "converged" and (abs(new - known) <= 1e-6 * known or new <= rounding):
            break
    return best._replace(evaluations=evaluations)
