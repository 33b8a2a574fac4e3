"""Continuation in the time horizon, for fitting a model whose predictions jump.

A residual jumps whenever an event passes its sample, and no gradient sees that coming, so a plain
search stalls. Early events are the least out of place. Fitting them first brings the next into
place, and so on to the end of the data.
"""

from collections.abc import Callable

import numpy as np

from .levenberg_marquardt import Solution
from .linearisation import Evaluate, Linearisation
from .schur import Arrow, Layout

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
    typical = np.sqrt(np.mean(whole.r[near] ** 2))
    pull = 3 * typical / np.where(centre == 0, 1.0, np.abs(centre))
    if isinstance(whole.J, Arrow):
        old = whole.J.layout
        owners = np.zeros(len(pull), np.intp)
        owners[old.local] = np.arange(len(old.local))[:, None]
        layout = Layout(old.index, old.is_local, np.append(old.owners[near], owners))
        tether = (old.index[owners] == np.arange(len(pull))[:, None]) * pull[:, None]
    else:
        tether = np.diag(pull)

    def cut(x: np.ndarray, at: Linearisation) -> Linearisation:
        r = np.append(at.r[near], pull * (x - centre))
        if isinstance(at.J, Arrow):
            J = Arrow(np.vstack([at.J.values[near], tether]), layout)
            return Linearisation(r, J, r.dot(r), at.data_norm)
        return Linearisation(r, np.vstack([at.J[near], tether]), r.dot(r), at.data_norm)

    return lambda x: (at := evaluate(x)) and cut(x, at), cut(centre, whole)


def with_growing_horizon(
    search: Search,
    evaluate: Evaluate,
    squares: Evaluate,
    x: np.ndarray,
    first: Linearisation,
    axis: np.ndarray,
) -> Solution:
    """The best of a plain search, and of searches on ever more of the observations along `axis`.

    Those use `squares`, which is `evaluate` with any fitted σ held, and so has one row for each.
    """
    best = search(evaluate, x, first)
    evaluations, rounding = best.evaluations, 1e-12 * first.r.dot(first.r)
    origin = first if squares is evaluate else squares(x)
    for shares in _SCHEDULES if origin else ():
        point, whole = x, origin or first
        for horizon in np.unique(np.quantile(axis, shares))[:-1]:
            part, start = _up_to(squares, axis <= horizon, point, whole)
            found = search(part, point, start)
            evaluations += found.evaluations
            point, whole = found.x, squares(found.x) or whole
        if (last := whole if squares is evaluate else evaluate(point)) is None:
            continue
        found = search(evaluate, point, last)
        evaluations += found.evaluations
        gain, size = best.at.cost - found.at.cost, best.at.r.dot(best.at.r)
        if gain > 0:
            best = found
        exact = found.at.r.dot(found.at.r) <= rounding
        if best.status == "converged" and (abs(gain) <= 1e-6 * size or exact):
            break
    return best._replace(evaluations=evaluations)
