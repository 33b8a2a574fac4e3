"""Ill conditioning that comes of an offset, as in a + b t against Unix time.

The columns of that Jacobian are parallel to nine digits. So are those of a model whose parameters
the data cannot tell apart, to within a solver's error, and so the search leaves such directions
alone. The model itself shows which case it is.
"""

import copy
import math

import numpy as np

from ...graph.graph import Floats
from ...optimize.least_squares.group_regions import Regions
from ...optimize.least_squares.levenberg_marquardt import rounding
from ...optimize.least_squares.linearisation import Evaluate, Linearisation
from ...optimize.least_squares.schur import FINE_TOLERANCE, RANK_TOLERANCE, Arrow, column_norms
from ...optimize.least_squares.trust_region import ArrowPlane, DensePlane, condensed
from ..model.problem import Problem

_FAR = 20  # A column's distance from zero, in widths of its range.


def _gauss_newton(at: Linearisation, r: Floats, free: np.ndarray, tolerance: float) -> Floats:
    """The full step that would remove the residuals r."""
    D = np.where(free, column_norms(at.J), 1.0)
    if not isinstance(at.J, Arrow):
        return DensePlane(*condensed(r, at.J), D, free, tolerance).step(math.inf)
    (regions := Regions(at)).radii[:] = math.inf
    return ArrowPlane(r, at.J, D, free, tolerance, regions).step(math.inf)


def weak_directions_are_real(
    evaluate: Evaluate, x: Floats, at: Linearisation, bounds: tuple[Floats, Floats]
) -> bool:
    """Whether the residuals change as J says, over a standard error along those directions.

    They do not if J is only noise there, or if the parameters trade off along a curve.
    """
    free = (column_norms(at.J) > 0) & (bounds[0] < bounds[1])
    irregular = np.cos(np.arange(len(at.r)) ** 2)
    fine, coarse = (_gauss_newton(at, irregular, free, t) for t in (FINE_TOLERANCE, RANK_TOLERANCE))
    if np.linalg.norm((p := fine - coarse) * column_norms(at.J)) < 1e-3 / RANK_TOLERANCE:
        return False  # There are none above rounding.
    size = max(math.sqrt(np.mean(at.r**2)), 10 * rounding(x, column_norms(at.J)))
    p *= size / np.linalg.norm(at.J @ p)
    for trial in (x + p, x - p):
        if np.all((bounds[0] <= trial) & (trial <= bounds[1])) and (new := evaluate(trial)):
            # The rows of a fitted σ are no derivatives of their residuals.
            moved = new.r if at.sigma is None else new.r[: len(at.sigma)] * new.sigma / at.sigma
            error = moved - (at.r + at.J @ (trial - x))[: len(moved)]
            return bool(np.linalg.norm(error) < 0.3 * size)
    return False


def far_columns(problem: Problem) -> list[str]:
    """The model's inputs that vary little beside their distance from zero, in some group."""
    return [
        name
        for name, cells in problem.inputs.items()
        if cells.dtype.kind == "f"
        and any(0 < _FAR * np.ptp(part) < abs(part[0]) for part in _filled(problem, cells))
    ]


def _filled(problem: Problem, cells: Floats) -> list[Floats]:
    """Each group's values that are not missing, if it has any."""
    parts = (cells[rows] for rows in problem.parts)
    return [part[part == part] for part in parts if (part == part).any()]


def recentred(problem: Problem, names: list[str]) -> Problem:
    """The problem with these inputs moved to run from 1 to 2 in each group."""
    moved = copy.copy(problem)
    moved.inputs = problem.inputs | {name: problem.inputs[name].copy() for name in names}
    for cells in map(moved.inputs.__getitem__, names):
        for rows in problem.parts:
            part = cells[rows] - np.fmin.reduce(cells[rows])
            cells[rows] = 1 + part / (np.fmax.reduce(part) or 1)
    return moved
