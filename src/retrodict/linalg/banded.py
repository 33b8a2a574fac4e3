"""Banded Cholesky factorisation, in reverse Cuthill-McKee order and from both ends at once.

A run of unknowns S in the middle, as long as the band is deep, separates the rest into A and B.
LAPACK factorises (A, S) and the reverse of (S, B) on two threads. The last corner L of each factor
has LLᵀ = K_SS − (what that half eliminates), so the Schur complement is L₁L₁ᵀ + L₂L₂ᵀ − K_SS.
"""

import ctypes
from collections.abc import Callable
from functools import cache, cached_property, partial
from types import ModuleType
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import cython_blas, cython_lapack, lapack
from scipy.sparse.csgraph import reverse_cuthill_mckee

from ..graph.graph import Floats, Indices
from ..kernels.kernel import address
from ..kernels.machine import exported
from ..runtime.interrupts import aside
from ..runtime.parallel import together

SINGULAR = 1e-13  # A pivot this small, relative to its diagonal entry, is rounding error.
_WORTH_SPLITTING = 1_000_000  # Numbers in the band.
_LONG = 10**9  # Operations that take long enough for Ctrl-C to matter.


class _Subdomain(NamedTuple):
    """Some unknowns in order, their entries in the lower triangle, and their places in a band."""

    order: Indices
    entries: Indices
    places: Indices


class BandOrdering:
    """An order of a symmetric pattern's blocks that keeps them in a narrow band.

    The pattern comes as the bytes of its 32-bit BSR indices, so that it can be the key of a cache.
    `depth` is the number of diagonals in the band's lower half.
    """

    def __init__(self, indptr: bytes, indices: bytes, block: int) -> None:
        self._starts, self._columns = (np.frombuffer(x, np.int32) for x in (indptr, indices))
        self._block = block
        count = len(self._starts) - 1
        links = np.ones(len(self._columns), bool), self._columns, self._starts
        orders = np.arange(count), reverse_cuthill_mckee(sparse.csr_array(links, (count, count)))
        reaches = [np.abs(np.subtract(*self._ranks(order))).max(initial=0) for order in orders]
        self._order, self._reach = orders[np.argmin(reaches)], int(min(reaches))
        self.size, self.depth = count * block, (self._reach + 1) * block
        self.entries = len(self._columns) * block**2

    def _ranks(self, order: Indices) -> tuple[Indices, Indices]:
        """The row and column of each block in this order, or −1 where that leaves it out."""
        rank = np.full(len(self._starts) - 1, -1)
        rank[order] = np.arange(len(order))
        return rank.repeat(np.diff(self._starts)), rank[self._columns]

    def _part(self, order: Indices) -> _Subdomain:
        rows, columns = self._ranks(order)
        kept, within = np.flatnonzero((rows >= columns) & (columns >= 0)), np.arange(self._block)
        i = self._block * rows[kept, None, None] + within[:, None]
        j = self._block * columns[kept, None, None] + within
        entries = self._block * (self._block * kept[:, None, None] + within[:, None]) + within
        unknowns = (self._block * order[:, None] + within).ravel()
        return _Subdomain(unknowns, entries[i >= j], (j * self.depth + i - j)[i >= j])

    @cached_property
    def parts(self) -> list[_Subdomain]:
        """The whole; or two halves that both end in the separator, and then the separator."""
        order, reach = self._order, self._reach
        if self.size * self.depth < _WORTH_SPLITTING or not 0 < 6 * reach < len(order):
            return [self._part(order)]
        first = (len(order) - reach) // 2
        halves = order[: first + reach], order[first:][::-1], order[first : first + reach]
        return [self._part(half) for half in halves]


class BandedCholesky:
    """Memory for the factors of matrices that have one pattern, and the latest of them."""

    def __init__(self, ordering: BandOrdering) -> None:
        factors = [_BandFactor(part, ordering.depth) for part in ordering.parts]
        self._halves = factors[:2]
        self._middle = factors[2] if factors[2:] else None
        self._run = aside if ordering.size * ordering.depth**2 > _LONG else together

    def factorise(self, entries: Floats) -> bool:
        """Whether the matrix with these entries, block by block, is positive definite."""
        self._run([partial(half.factorise, entries) for half in self._halves])
        definite = all(half.definite for half in self._halves)
        if self._middle is None or not definite:
            return definite
        self._middle.fill(entries)
        self._separator = separator = self._middle.part.order
        own = self._middle.corner(len(separator))
        self._corners = [half.corner(len(separator), separator) for half in self._halves]
        schur = sum(corner @ corner.T for corner in self._corners) - own
        self._schur, failed = lapack.dpotrf(schur, lower=1)
        return not failed and bool((self._schur.diagonal() ** 2 > SINGULAR * own.diagonal()).all())

    def solve(self, b: Floats) -> Floats:
        x, halves = np.empty(len(b)), self._halves
        ys = [b[half.part.order] for half in halves]
        together([partial(half.substitute, y, b"N") for half, y in zip(halves, ys, strict=True)])
        if self._middle is not None:
            ends = [(c, y[-len(c) :]) for c, y in zip(self._corners, ys, strict=True)]
            reduced = sum(corner @ end for corner, end in ends) - b[self._separator]
            middle = lapack.dpotrs(self._schur, reduced, lower=1)[0]
            for corner, end in ends:
                end[:] = middle @ corner
        together([partial(half.substitute, y, b"T") for half, y in zip(halves, ys, strict=True)])
        for half, y in zip(halves, ys, strict=True):
            x[half.part.order] = y
        return x


class _BandFactor:
    """A lower triangle in LAPACK's band storage: entry (i, j) is `band[j, i - j]`."""

    def __init__(self, part: _Subdomain, depth: int) -> None:
        self.part, self.definite = part, False
        self.band = np.empty((len(part.order), depth))
        self._shape = len(part.order), depth - 1, self.band, depth

    def fill(self, entries: Floats) -> None:
        self.band.fill(0)
        self.band.reshape(-1)[self.part.places] = entries[self.part.entries]

    def factorise(self, entries: Floats) -> None:
        self.fill(entries)
        diagonal, failed = self.band[:, 0].copy(), np.zeros(1, np.intc)
        _fortran(cython_lapack, "dpbtrf", b"L", *self._shape, failed)
        self.definite = not failed[0] and bool((self.band[:, 0] ** 2 > SINGULAR * diagonal).all())

    def substitute(self, y: Floats, transposed: bytes) -> None:
        """Forward or backward substitution with the factor, in place."""
        _fortran(cython_blas, "dtbsv", b"L", transposed, b"N", *self._shape, y, 1)

    def corner(self, size: int, rows: Indices | None = None) -> Floats:
        """The last `size` rows and columns, with the rows in the order of these unknowns."""
        i, j = np.tril_indices(size)
        dense = np.zeros((size, size))
        dense[i, j] = self.band[j - size, i - j]
        if rows is None:
            return dense
        own = self.part.order[-size:]
        return dense[own.argsort()[rows.argsort().argsort()]]


def _fortran(module: ModuleType, name: str, *arguments: bytes | int | np.ndarray) -> None:
    """Call a routine without the GIL, which SciPy's Python wrappers would hold."""
    kept = [np.array([a], np.intc) if isinstance(a, int) else a for a in arguments]
    _routine(module, name, len(kept))(*[a if isinstance(a, bytes) else address(a) for a in kept])


@cache
def _routine(module: ModuleType, name: str, count: int) -> Callable[..., None]:
    _, location = exported(module.__pyx_capi__[name])
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * count)(location)
