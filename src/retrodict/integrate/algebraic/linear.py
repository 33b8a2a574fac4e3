"""J⁻¹r for a block-diagonal J that derivatives take as constant."""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import reverse_cuthill_mckee

from ...graph import operations as ops
from ...graph.function import Function, define
from ...graph.graph import ZERO, Block, Floats, Graph, Indices
from ...graph.structure import Node, sum_last
from ...kernels.kernel import Kernel
from ...kernels.loops import native_loop
from ...linalg.lu import LU, Pattern
from ...trace.array import Traced
from ...trace.library.scipy.factorisations import inverse
from ...trace.tape import Tape, using
from .native.records import BandedSystem

MAX_EXPANDED = 6  # Larger blocks are factorised by a loop.
_FEW, _NARROW = 200, 30  # More unknowns than this, in a wider band than this, get a sparse LU.
_MAX_APART = 8  # More of the larger blocks than this are factorised as one matrix.
_SINGULAR = 1e15  # A condition number at which rounding is all that keeps a pivot from zero.


def frozen(graph: Graph, slots: Indices) -> Indices:
    """The same values, with no derivatives."""
    copy, present = slots.copy(), slots != ZERO
    copy[present] = graph.apply(ops.FROZEN, slots[present])
    return copy


def _inverses(graph: Graph, matrices: Indices) -> Indices:
    """NaN for a matrix that is singular to rounding, however its rows and columns are scaled."""
    with using(tape := Tape(graph)):
        a: Any = Traced(tape, matrices)
        result = inverse(a)
        if a.shape[-1] > 1:
            condition = abs(result * a.mT).sum((-2, -1), keepdims=True)
            result = result * np.where(condition < _SINGULAR, 1.0, np.nan)
        return result.array


class _Solutions(Node):
    """From the entries of a sparse matrix and `count` right-hand sides, to the solutions."""

    def __init__(
        self, rows: Indices, columns: Indices, count: int = 1, transposed: bool = False
    ) -> None:
        self.rows, self.columns, self.count, self.transposed = rows, columns, count, transposed
        self.n = int(rows.max()) + 1
        self.size = count * self.n

    def native(self) -> Kernel:
        return self.native_among({})

    def native_among(self, shared: dict[Hashable, Any]) -> Kernel:
        """A kernel's chord steps and their derivatives all have one matrix, so one sparse LU."""
        if (key := (self.rows.tobytes(), self.columns.tobytes())) in shared:
            return shared[key].solver(self.count, self.transposed)
        n, (rows, columns) = self.n, (self.rows, self.columns)[:: -1 if self.transposed else 1]
        linked = csr_matrix((np.ones(len(rows)), (rows, columns)), (n, n))
        place = reverse_cuthill_mckee(linked).argsort().astype(np.int64)
        lower = max(int((place[rows] - place[columns]).max()), 0)
        upper = max(int((place[columns] - place[rows]).max()), 0) + lower  # Pivoting widens it.
        stride = min(lower + upper, n)
        if n > _FEW and stride > _NARROW:
            pattern = Pattern(self.rows, self.columns, n)
            shared[key] = LU(pattern, "the algebraic equations' factors")
            return self.native_among(shared)
        state = BandedSystem(0, n, len(rows), self.count, lower, upper, stride)
        state.hold(place=place, rows=place[rows], columns=place[columns], pivots=0 * place)
        state.hold(factorised=np.full(len(rows), np.nan), factors=np.zeros(n * (stride + 1)))
        state.hold(scales=np.zeros(n), x=np.zeros(n))
        loop = native_loop("integrate.algebraic.native.band", "solve", "the banded solver")
        return Kernel(loop.address, state=state)

    def value(self, *operands: Floats) -> Floats:
        self.native()(operands[0], solutions := np.empty(self.size))
        return solutions

    def _solved(self, graph: Graph, block: Block, sides: Indices, transposed: bool) -> Indices:
        sides = sides.reshape(-1, self.n).copy()
        if (used := sides.any(axis=1)).any():
            count = int(used.sum())
            node = _Solutions(self.rows, self.columns, count, transposed != self.transposed)
            entries = block.operands[0][: len(self.rows)]
            sides[used] = node(graph, entries, sides[used]).reshape(-1, self.n)
        return sides.reshape(-1, self.size)

    def push(self, graph: Graph, block: Block, tangents: Indices) -> Indices:
        return self._solved(graph, block, tangents[:, len(self.rows) :], False)

    def pull(self, graph: Graph, block: Block, cotangents: Indices, wanted: np.ndarray) -> Indices:
        pulled = self._solved(graph, block, cotangents, True)
        return np.hstack([np.full((len(pulled), len(self.rows)), ZERO), pulled])


class BlockDiagonal:
    """Where the entries of a matrix are, and the sizes of its diagonal blocks."""

    def __init__(self, rows: Indices, columns: Indices, sizes: Indices) -> None:
        self.rows, self.columns = rows, columns
        starts = sizes.cumsum() - sizes
        # Small blocks of one size are inverted side by side.
        self.batches = [
            starts[sizes == size, None] + np.arange(size)
            for size in np.unique(sizes[sizes <= MAX_EXPANDED])
        ]
        large = [starts[b] + np.arange(sizes[b]) for b in np.flatnonzero(sizes > MAX_EXPANDED)]
        self.large = large if len(large) <= _MAX_APART else [np.concatenate(large)]
        self.size = int(sizes.sum())

    @cached_property
    def _invert(self) -> Function:
        def body(graph: Graph, entries: Indices) -> list[Indices]:
            # Entries of a row are less than a block's size from the diagonal.
            near = np.abs(self.columns - self.rows) < MAX_EXPANDED
            band = np.full((self.size, 2 * MAX_EXPANDED), ZERO)
            band[self.rows[near], (self.columns - self.rows)[near]] = entries[near]
            rows = [i[:, :, None] for i in self.batches]
            return [_inverses(graph, band[i, i.mT - i]) for i in rows]

        return define(body, len(self.rows))

    def solver(self, graph: Graph, entries: Indices) -> Callable[[Indices], Indices]:
        """The function from r to J⁻¹r."""
        inverses = [frozen(graph, slots) for slots in self._invert.inline(graph, entries)]

        def solve(r: Indices) -> Indices:
            u = np.empty_like(r)
            for i, matrices in zip(self.batches, inverses, strict=True):
                products = ops.times(graph, matrices.reshape(*i.shape, -1), r[i[:, None]])
                u[i] = sum_last(graph, products)
            for i in self.large:
                own = np.isin(self.rows, i)
                node = _Solutions(i.searchsorted(self.rows[own]), i.searchsorted(self.columns[own]))
                u[i] = node(graph, entries[own], r[i])
            return u

        return solve
