"""Projection of element Hessians to positive semi-definite ones, for projected Newton.

One-sided Jacobi rotations turn a symmetric H into G = HV, with orthogonal columns gᵢ whose lengths
are the |λᵢ|. Then |H| = Σ gᵢgᵢᵀ/|gᵢ| has absolute eigenvalues, and (H + |H|)/2 clamped ones.
"""

import numpy as np

from ....kernels.kernel import Doubles, Integers
from ....kernels.native.tools import at, fill, invoke, loop
from .state import ABSOLUTE, BATCH, ElementJob

_MAX_SWEEPS = 40
_ROUNDING = 1e-13  # A negative eigenvalue this small, relative to the largest entry, is zero.


@loop
def project(job: ElementJob, count: int) -> None:
    n = job.order
    turned, scales, columns = job.work, at(job.work, BATCH), at(job.work, 2 * BATCH)
    dense = at(columns, n * n * BATCH)
    fill(scales, 0.0, BATCH + n * n * BATCH)
    indefinite = False
    for k in range(count):
        scale = _unpack(dense, at(job.results, k), job.entries, n)
        if 0 < scale < np.inf:
            for i in range(n * n):
                columns[i * BATCH + k] = dense[i]
            if _is_semi_definite(dense, n):
                for i in range(n * n):
                    columns[i * BATCH + k] = 0.0
            else:
                scales[k], indefinite = scale, True
    if indefinite:
        _orthogonalise(job, columns, turned)
        for k in range(count):
            if scales[k] > 0:
                _replace(job, k, scales[k], columns, dense)


@loop
def _unpack(dense: Doubles, results: Doubles, entries: Integers, n: int) -> float:
    """Fill in the matrix divided by its largest entry, and return that."""
    scale = 0.0
    for i in range(n * n):
        dense[i] = results[entries[i]]
        scale = max(scale, abs(dense[i]))
    inverse = 1 / scale
    for i in range(n * n):
        dense[i] *= inverse
    return scale


@loop
def _is_semi_definite(dense: Doubles, n: int) -> bool:
    """Whether elimination, which overwrites the matrix, meets only positive pivots."""
    for k in range(n):
        pivot = dense[k * n + k] + _ROUNDING
        if pivot <= 0:
            return False
        for i in range(k + 1, n):
            factor = dense[k * n + i] / pivot
            for j in range(i, n):
                dense[i * n + j] -= factor * dense[k * n + j]
    return True


@loop
def _orthogonalise(job: ElementJob, columns: Doubles, turned: Doubles) -> None:
    n = job.order
    for _ in range(_MAX_SWEEPS):
        fill(turned, 0.0, BATCH)
        for total in range(n):  # Pairs with the same sum modulo n are disjoint, and so overlap.
            for p in range(n):
                q = total - p if total >= p else total - p + n
                if p < q:
                    for k in range(0, job.batch, job.rotation_lanes):
                        a, b = at(columns, p * n * BATCH + k), at(columns, q * n * BATCH + k)
                        invoke(job.rotation, (a, b, at(turned, k)))
        rotations = 0.0
        for k in range(BATCH):
            rotations += turned[k]
        if rotations == 0:
            return


@loop
def _replace(job: ElementJob, k: int, scale: float, columns: Doubles, roots: Doubles) -> None:
    n = job.order
    for c in range(n):
        column, square = at(columns, c * n * BATCH + k), 0.0
        for i in range(n):
            square += column[i * BATCH] * column[i * BATCH]
        weight = 1 / np.sqrt(np.sqrt(square)) if square > 0 else 0.0
        for i in range(n):
            roots[i * n + c] = column[i * BATCH] * weight
    results, entries = at(job.results, k), job.entries
    for i in range(n):
        for j in range(i, n):
            entry = 0.0
            for c in range(n):
                entry += roots[i * n + c] * roots[j * n + c]
            entry *= scale
            if job.projection != ABSOLUTE:
                entry = 0.5 * (entry + results[entries[i * n + j]])
            results[entries[i * n + j]] = results[entries[j * n + i]] = entry
