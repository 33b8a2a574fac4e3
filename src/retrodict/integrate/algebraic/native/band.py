"""A banded system as a kernel, which scales its rows and keeps its factors between calls."""

import math

from ....kernels.kernel import Doubles, Integers
from ....kernels.native.tools import copy, doubles, fill, loop, reader
from ...native.elimination import eliminate
from .records import BandedSystem

band_at = reader(BandedSystem)
_EPSILON = 2.0**-52


def solve(arguments: Integers) -> int:
    """(entries, right-hand sides) to solutions, which are NaN if the matrix is singular."""
    band, given, solutions = band_at(arguments[0]), doubles(arguments[1]), doubles(arguments[2])
    for k in range(band.entries):
        if given[k] != band.factorised[k]:
            copy(band.factorised, given, band.entries)
            _load(band)
            _factorise(band)
            break
    for first in range(0, band.count * band.n, band.n):
        for i in range(band.n):
            band.x[band.place[i]] = given[band.entries + first + i] / band.scales[band.place[i]]
        _substitute(band, band.x)
        for i in range(band.n):
            solutions[first + i] = band.x[band.place[i]]
    return 0


@loop
def _load(band: BandedSystem) -> None:
    """Scale each row to a largest entry of 1, and leave that of each column in x."""
    fill(band.factors, 0.0, band.n * (band.stride + 1))
    fill(band.scales, 0.0, band.n)
    fill(band.x, 0.0, band.n)
    for k in range(band.entries):
        band.scales[band.rows[k]] = max(band.scales[band.rows[k]], abs(band.factorised[k]))
    for k in range(band.entries):
        i, j = band.rows[k], band.columns[k]
        band.factors[i * band.stride + j] = entry = band.factorised[k] / band.scales[i]
        band.x[j] = max(band.x[j], abs(entry))


@loop
def _factorise(band: BandedSystem) -> None:
    """A pivot that is within rounding of zero, for its column's size, makes them all NaN."""
    n, diagonal = band.n, band.stride + 1
    eliminate(band.factors, band.pivots, n, band.stride, band.lower, band.upper)
    regular = True
    for k in range(n):
        regular &= abs(band.factors[k * diagonal]) * (n * _EPSILON * band.x[k]) < 1
    for k in range(0 if regular else n):
        band.factors[k * diagonal] = math.nan


@loop
def _substitute(band: BandedSystem, x: Doubles) -> None:
    n, stride, factors = band.n, band.stride, band.factors
    for k in range(n):
        x[k], x[band.pivots[k]] = x[band.pivots[k]], x[k]
        for i in range(k + 1, min(k + band.lower + 1, n)):
            x[i] -= factors[i * stride + k] * x[k]
    for i in range(n - 1, -1, -1):
        total = x[i]
        for j in range(i + 1, min(i + band.upper + 1, n)):
            total -= factors[i * stride + j] * x[j]
        x[i] = total * factors[i * stride + i]
