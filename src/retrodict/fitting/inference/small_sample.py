"""Small-sample corrections (REML, Satterthwaite): wider intervals, because σ was fitted too.

The most likely σ is too small, and is itself uncertain. With h the leverage of each observation,
B = ∇ ln σ by the noise's parameters, and M = (Bᵀ diag(1 − h) B)⁻¹, one step of restricted maximum
likelihood gives, for the observation with the row b of B,

    σ² is too small by the factor 1 + b M Bᵀ h,   and has ν = 1 / (b M bᵀ) degrees of freedom.

A parameter takes the means of that factor and of 1/ν over the observations, each weighted by its
share of the parameter's variance, in the manner of Satterthwaite. For a linear model with one σ
this is exact: n / (n − p), and n − p.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ...graph.graph import Floats, Indices
from ...optimize.least_squares.schur import RANK_TOLERANCE, Arrow, column_norms
from ..estimation.covariance import Factors
from ..estimation.uncertainty import factorise

_ROWS = 512  # Of a dense Jacobian, taken at once.


class SmallSample(NamedTuple):
    """For each parameter. Its interval is ± t(dof) √inflation standard errors."""

    dof: Floats
    inflation: Floats


def _influences(J: Any, C: Factors) -> Iterator[tuple[slice, Floats, Floats]]:
    """Some rows, their entries in J, and the entries of J C in the same places."""
    if isinstance(J, Arrow):
        terms = ((J @ w)[:, None] * w[J.layout.columns] for w in np.hstack([C.W, C.K]).T)
        yield slice(None), J.values, sum(terms, np.zeros(J.values.shape))
        return
    for first in range(0, len(J), _ROWS):
        rows = slice(first, first + _ROWS)
        yield rows, J[rows], J[rows].dot(C.W).dot(C.W.T)


def _leverages(J: Any, C: Factors) -> Floats:
    """The diagonal of J C Jᵀ."""
    return np.concatenate([(entries * JC).sum(axis=1) for _, entries, JC in _influences(J, C)])


def _weighted(J: Any, weights: Floats) -> Any:
    if isinstance(J, Arrow):
        return Arrow(J.values * weights[:, None], J.layout)
    return J * weights[:, None]


def small_sample(
    J: Any, C: Factors, observations: int, fitted: Indices, noise: np.ndarray, least_dof: float
) -> SmallSample:
    """The corrections for a fit.

    Args:
        J: A row for each observation, and then √2 ∇ ln σ for those that are `fitted`.
        C: The covariance.
        noise: Which columns of J are the noise's parameters.
        least_dof: A floor under the degrees of freedom.
    """
    none = np.zeros(observations)
    h = np.append(none, np.minimum(_leverages(J, C)[fitted], 1 - 1e-9))
    B = J * noise if isinstance(J, Arrow) else J[:, noise]
    B = _weighted(B, np.append(none, np.ones(len(fitted))) / np.sqrt(2))
    norms = column_norms(B)
    B = B * (1 / np.where(norms > 0, norms, 1))
    M = factorise(_weighted(B, np.sqrt(1 - h)), RANK_TOLERANCE)[0]
    by_row = np.array([np.ones(len(h)), _leverages(B, M), B @ M.times(h @ B)])
    by_row[:, fitted] = by_row[:, observations:]

    sums = np.zeros((3, len(noise)))
    for rows, _, JC in _influences(J, C):
        shares = Arrow(JC * JC, J.layout) if isinstance(J, Arrow) else JC * JC
        sums += [values[rows] @ shares for values in by_row]
    # A parameter that has no variance, as on a bound, takes all observations alike.
    total, inverse_dof, bias = np.where(sums[0] > 0, sums, by_row.sum(axis=1, keepdims=True))
    dof = np.maximum(total / np.maximum(inverse_dof, 1e-12 * total), least_dof)
    return SmallSample(dof, 1 + np.maximum(bias / total, 0))
