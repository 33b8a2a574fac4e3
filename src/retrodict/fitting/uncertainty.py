"""The covariance of a fit, and the combinations that are left when parameters cannot be parted."""

import math
from typing import NamedTuple

import numpy as np

from .least_squares import RANK_TOLERANCE
from .parameters import listing

_NEGLIGIBLE = 1e-5  # A smaller share in a direction of unit length is taken for noise.


class Uncertainty(NamedTuple):
    covariance: np.ndarray
    dof: int
    rank: int
    warnings: list[str]


def uncertainty(
    J: np.ndarray,
    sse: float | None,
    names: list[str],
    values: np.ndarray,
    on_bound: np.ndarray,
) -> Uncertainty:
    """The linearised covariance s² (JᵀJ)⁻¹, where s² = SSE / dof (Bates & Watts 1988, ch. 2).

    A parameter on a bound is left out of J, and its entries are NaN. One that can change without
    changing the predictions has infinite variance. The degrees of freedom are the observations
    less the rank of J.

    Args:
        J: The Jacobian of the residuals, on the natural scale.
        sse: The sum of squares, or None if the residuals are in units of known errors (s = 1).
        names: The parameters' names.
        values: Their fitted values.
        on_bound: Which of them are on a bound.
    """
    n, p = J.shape
    norms = np.sqrt(np.einsum("ij,ij->j", J, J))
    used = np.flatnonzero(~on_bound & (norms > 0))
    _, s, Vt = np.linalg.svd(J[:, used] / norms[used], full_matrices=n < len(used))
    rank = int(np.count_nonzero(s > RANK_TOLERANCE * s[:1]))
    dof = n - rank
    variance = 1.0 if sse is None else sse / dof if dof else math.nan
    root = Vt[:rank] / (s[:rank, None] * norms[used])
    inner = variance * root.T.dot(root)

    warnings = []
    if sse is not None and not dof:
        warnings.append(
            "There are no more observations than parameters, so the errors cannot be "
            "estimated. Add measurements, or give `sigma`."
        )
    if rank == p:
        return Uncertainty(inner, dof, rank, warnings)

    covariance = np.full((p, p), math.nan)
    covariance[np.ix_(used, used)] = inner
    idle = np.flatnonzero(~on_bound & (norms == 0))
    if len(idle):
        warnings.append(
            f"The predictions do not change with {listing(names[i] for i in idle)} at these "
            "values. Check that the model uses each parameter, or start nearer the answer."
        )
    tangled = np.linalg.norm(Vt[rank:], axis=0) > _NEGLIGIBLE
    if tangled.any():
        parts = used[tangled]
        found = [
            _describe(
                weights * norms[parts],
                [names[i] for i in parts],
                values[parts],
                covariance[np.ix_(parts, parts)],
            )
            for weights in _determined(Vt[rank:, tangled])
        ]
        warnings.append(
            f"The data do not determine {listing(names[i] for i in parts)} separately, only "
            f"{'; '.join(found[:5])}{' and others' if found[5:] else ''}. "
            f"Fix {len(used) - rank} of them, or measure something that tells them apart."
        )
    for i in (*idle, *used[tangled]):
        covariance[i, :] = covariance[:, i] = math.nan
        covariance[i, i] = math.inf
    return Uncertainty(covariance, dof, rank, warnings)


def _determined(null: np.ndarray) -> np.ndarray:
    """The directions orthogonal to the rows of `null`, in reduced row echelon form.

    That form is the sparsest: it gives a + b and c + d, not two mixtures of all four.
    """
    basis = np.linalg.svd(null)[2][len(null) :]
    done = 0
    for column in range(basis.shape[1]):
        if done == len(basis):
            break
        pivot = done + int(np.abs(basis[done:, column]).argmax())
        if abs(basis[pivot, column]) > _NEGLIGIBLE:
            basis[[done, pivot]] = basis[[pivot, done]]
            row = basis[done] / basis[done, column]
            basis -= np.outer(basis[:, column], row)
            basis[done] = row
            done += 1
    return np.where(np.abs(basis) > _NEGLIGIBLE, basis, 0.0)


def _describe(w: np.ndarray, names: list[str], values: np.ndarray, C: np.ndarray) -> str:
    """The combination whose gradient is along w, with its value and error √(wᵀ C w).

    It is written as a sum or as a product of powers, whichever has whole coefficients.
    """
    terms = np.flatnonzero(w)
    w, values, C = w[terms] / w[terms[0]], values[terms], C[np.ix_(terms, terms)]
    names = [names[i] for i in terms]
    error = math.sqrt(max(w @ C @ w, 0.0))
    powers = w * values / values[0]
    is_sum = _whole(w) and (np.abs(w).max() < 1.5 or not _whole(powers))
    if not is_sum and _whole(powers):
        powers = np.round(powers)
        value = np.prod(values**powers)
        text = "".join(
            f"{'*' if k > 0 else '/'}{name}{'' if abs(k) == 1 else f'^{abs(k):g}'}"
            for name, k in zip(names, powers, strict=True)
        )
        return f"{text[1:]} = {_estimate(value, error * abs(value / values[0]))}"
    text = "".join(
        f" {'+' if k > 0 else '-'} {f'{abs(k):.4g}*'.removeprefix('1*')}{name}"
        for name, k in zip(names, w, strict=True)
    )
    where = "" if is_sum else " (near these values)"
    return f"{text[3:]} = {_estimate(w @ values, error)}{where}"


def _estimate(value: float, error: float) -> str:
    return f"{value:.6g}" if math.isnan(error) else f"{value:.6g} ± {error:.2g}"


def _whole(numbers: np.ndarray) -> bool:
    rounded = np.round(numbers)
    return bool(np.all((np.abs(numbers - rounded) < 1e-4) & (rounded != 0) & (abs(rounded) < 10)))
