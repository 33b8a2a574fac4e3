"""The covariance of a fit, and identifiability: which combinations of parameters the data fix."""

import math
from typing import Any, NamedTuple

import numpy as np

from ...errors import listing
from ...optimize.least_squares.schur import Arrow, column_norms
from ...optimize.least_squares.trust_region import condensed, spectrum
from .covariance import NEGLIGIBLE, Covariance, Factors

_MOST_DESCRIBED = 5  # Groups whose tangled parameters are looked at for a message.


class Uncertainty(NamedTuple):
    covariance: Covariance
    dof: int
    rank: int
    warnings: list[str]


def _directions(J: np.ndarray, tolerance: float) -> tuple[np.ndarray, np.ndarray]:
    """A root of the pseudo-inverse of JᵀJ, and a basis of the null space, for unit columns."""
    short = J.shape[1] - len(J)
    s, Vt, _ = spectrum(np.vstack([J, np.zeros((short, J.shape[1]))]) if short > 0 else J)
    rank = int(np.count_nonzero(s > tolerance * np.maximum(s[:1], 1)))
    return Vt[:rank].T / s[:rank], Vt[rank:].T


def factorise(J: Any, tolerance: float) -> tuple[Factors, Factors, int]:
    """The pseudo-inverse of JᵀJ, its null space and its rank. Of an Arrow, by block elimination."""
    if not isinstance(J, Arrow):
        root, null = _directions(J, tolerance)
        return Factors.of(root), Factors.of(null), root.shape[1]
    layout, parts = J.layout, J.eliminate(np.zeros(len(J.values)), tolerance)
    root, null = _directions(parts.E, tolerance)
    inverse = parts.Vt.mT * (parts.kept / parts.s)[:, None]

    def factors(shared: np.ndarray, blocks: np.ndarray) -> Factors:
        W, K = np.empty((layout.size, shared.shape[1])), np.zeros((layout.size, blocks.shape[1]))
        W[layout.shared], W[layout.local] = shared, -inverse @ parts.C @ shared
        owners = np.full(layout.size, -1)
        K[layout.local], owners[layout.local] = blocks, np.arange(len(blocks))[:, None]
        return Factors(W, K, owners)

    free = factors(null, parts.Vt.mT * ~parts.kept[:, None])
    return factors(root, inverse), free, root.shape[1] + int(parts.kept.sum())


def rank(J: Any, held: np.ndarray, tolerance: float) -> int:
    """That of the columns of J that are not held."""
    norms = column_norms(J)
    return factorise(J * (~held / np.where(norms > 0, norms, 1)), tolerance)[2]


def uncertainty(
    J: Any,
    observations: int,
    sse: float | None,
    names: list[str],
    values: np.ndarray,
    held: np.ndarray,
    tolerance: float,
) -> Uncertainty:
    """The linearised covariance s² (JᵀJ)⁻¹, where s² = SSE / dof (Bates & Watts 1988, ch. 2).

    A parameter that can change without changing the predictions has infinite variance. The degrees
    of freedom are the observations less the rank of J.

    Args:
        J: The Jacobian of the residuals, on the natural scale.
        observations: How many there are.
        sse: The sum of squares, or None if the residuals are in units of their errors (s = 1).
        names: The parameters' names.
        values: Their fitted values.
        held: Which of them are on a bound or fixed, and so left out of J.
        tolerance: The least singular value that counts, with columns of unit length.
    """
    if not isinstance(J, Arrow):
        J = condensed(np.zeros(len(J)), J)[1]
    norms = column_norms(J)
    used = ~held & (norms > 0)
    units = 1 / np.where(used, norms, 1)
    finite, null, rank = factorise(J * (units * used), tolerance)
    dof = max(observations - rank, 0)
    variance = 1.0 if sse is None else sse / dof if dof else math.nan
    finite = finite.scaled(math.sqrt(variance) * units * used)

    warnings = []
    if sse is not None and not dof:
        warnings.append(
            "There are no more observations than parameters, so the errors cannot be "
            "estimated. Add measurements, or give `sigma`."
        )
    if rank + np.count_nonzero(held) == len(held):
        return Uncertainty(Covariance(finite, held, np.zeros_like(held)), dof, rank, warnings)

    idle, tangled = ~held & ~used, used & (null.diagonal() > NEGLIGIBLE**2)
    if idle.any():
        warnings.append(
            f"The predictions do not change with {listing(names[i] for i in np.flatnonzero(idle))} "
            "at these values. Check that the model uses each parameter, or start nearer the answer."
        )
    if tangled.any():
        parts = np.flatnonzero(tangled)
        some = parts[np.isin(null.owners[parts], np.unique(null.owners[parts])[:_MOST_DESCRIBED])]
        squares, V = np.linalg.eigh(null.part(some).matrix())
        C, labels = finite.part(some).matrix(), [names[i] for i in some]
        found = [
            _describe(weights * norms[some], labels, values[some], C)
            for weights in _determined(V[:, squares <= NEGLIGIBLE**2].T)
        ]
        more = " and others" if found[5:] or len(some) < len(parts) else ""
        warnings.append(
            f"The data do not determine {listing(names[i] for i in parts)} separately, only "
            f"{'; '.join(found[:5]) or 'combinations'}{more}. Fix "
            f"{np.count_nonzero(used) - rank} of them, or measure something that tells them apart."
        )
    covariance = Covariance(finite, held, idle | tangled, null.scaled(units), units)
    return Uncertainty(covariance, dof, rank, warnings)


def _determined(basis: np.ndarray) -> np.ndarray:
    """The span of some orthonormal rows, in reduced row echelon form.

    That form is the sparsest: it gives a + b and c + d, not two mixtures of all four.
    """
    done = 0
    for column in range(basis.shape[1]):
        if done == len(basis):
            break
        pivot = done + int(np.abs(basis[done:, column]).argmax())
        if abs(basis[pivot, column]) > NEGLIGIBLE:
            basis[[done, pivot]] = basis[[pivot, done]]
            row = basis[done] / basis[done, column]
            basis -= np.outer(basis[:, column], row)
            basis[done] = row
            done += 1
    return np.where(np.abs(basis) > NEGLIGIBLE, basis, 0.0)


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
