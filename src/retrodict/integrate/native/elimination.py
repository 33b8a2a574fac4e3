"""Gaussian elimination with partial pivoting in a band (Golub & Van Loan 2013, §4.3.5).

Entry (i, j) is a[i * stride + j], for −lower ≤ j − i ≤ upper, where `upper` has room for what
pivoting fills in. A dense matrix is a band whose stride and widths are all n. Only it has
room for whole rows to be exchanged, which allows a quicker substitution, by rows.
"""

from ...kernels.kernel import Doubles, Integers
from ...kernels.native.tools import at, loop


@loop
def eliminate(a: Doubles, pivots: Integers, n: int, stride: int, lower: int, upper: int) -> None:
    """Overwrite A with its factors. The diagonal holds the pivots' reciprocals."""
    for k in range(n):
        top, pivot = at(a, k * stride), k
        below, right = min(k + lower + 1, n), min(k + upper + 1, n)
        # An unknown that no other drives is its own pivot, so that a constant state stays exact.
        if not _alone(top, k, right):
            for i in range(k + 1, below):
                if abs(a[i * stride + k]) > abs(a[pivot * stride + k]):
                    pivot = i
        pivots[k] = pivot
        if pivot != k:
            for j in range(0 if lower == n else k, right):
                top[j], a[pivot * stride + j] = a[pivot * stride + j], top[j]
        top[k] = 1 / top[k]
        for i in range(k + 1, below):
            other = at(a, i * stride)
            if other[k] != 0:
                other[k] = factor = other[k] * top[k]
                for j in range(k + 1, right):
                    other[j] -= factor * top[j]


@loop
def _alone(entries: Doubles, k: int, right: int) -> bool:
    for j in range(k + 1, right):
        if entries[j] != 0:
            return False
    return entries[k] != 0
