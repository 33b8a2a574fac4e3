"""The sparsity pattern of an assembled matrix, and the map from element matrices into it."""

from collections.abc import Sequence
from typing import TypeAlias, cast

import numpy as np
from scipy import sparse

from ...graph.graph import Floats, Indices
from ...kernels.cuda.runtime import is_remote, namespace, put
from ...kernels.kernel import Kernel
from ...kernels.loops import native_loop
from ...linalg.cuda.blocks import BlockMatrix
from ...linalg.pattern import BlockPattern, Rows
from .element_loop import LOOPS
from .native.state import PatternSearch
from .vectors import Mask

Couplings = Sequence[Sequence[Rows]]  # For each term, its elements' rows and their columns.
BlockSparse: TypeAlias = sparse.bsr_array | BlockMatrix  # A matrix on the host, or on a GPU.


class ElementPattern(BlockPattern):
    """A pattern that also knows the places of each element's blocks."""

    def __init__(self, shape: tuple[int, int], keys: Indices) -> None:
        super().__init__(shape, keys)
        self.places: list[Rows] = []  # For each coupling whose connectivity is fixed.
        self.coupled = np.zeros(shape[0], bool)  # The rows that are in any of those, on the host.
        self._expanded: dict[tuple[int, int], tuple[Rows, Rows, tuple[int, int]]] = {}  # As CSR.

    @classmethod
    def of(cls, shape: tuple[int, int], couplings: Couplings, square: bool) -> "ElementPattern":
        """If `square`, it is symmetric, and has its whole diagonal."""
        blocks = sparse.csr_array(shape, dtype=bool)
        for rows, columns in couplings:
            blocks = blocks + incidence(rows, shape[0]).T.tocsr() @ incidence(columns, shape[1])
        coupled = np.diff(blocks.indptr) > 0
        if square:
            blocks = blocks + blocks.T + sparse.eye_array(shape[0], dtype=bool, format="csr")
        blocks.sort_indices()
        firsts = np.arange(shape[0]) * shape[1]
        pattern = cls(shape, firsts.repeat(np.diff(blocks.indptr)) + blocks.indices)
        pattern.places = [cast(Rows, pattern.locate(*tables)) for tables in couplings]
        pattern.coupled = coupled
        return pattern

    def on_gpu(self) -> "ElementPattern":
        moved = ElementPattern(self.shape, put(self.keys))
        moved.places, moved.coupled = [put(places) for places in self.places], self.coupled
        return moved

    def _look_up(self, rows: Rows, columns: Rows) -> tuple[Indices, Indices, Mask]:
        """For each element's blocks: their keys, their places, and whether they are missing."""
        keys = (rows.astype(np.int64)[:, :, None] * self.shape[1] + columns[:, None]).ravel()
        places = np.searchsorted(self.keys, keys)
        return keys, places, np.concatenate([self.keys, -np.ones_like(keys[:1])])[places] != keys

    def locate(self, rows: Rows, columns: Rows) -> Rows | None:
        """For each element, where its blocks are. None if the pattern lacks one."""
        if is_remote(rows):
            _, found, missing = self._look_up(rows, columns)
            return None if missing.any() else found.astype(np.int32).reshape(len(rows), -1)
        places = np.empty((len(rows), rows.shape[1] * columns.shape[1]), np.int32)
        search = PatternSearch()
        search.count, search.row_arity, search.column_arity = *rows.shape, columns.shape[1]
        search.hold(rows=rows, columns=columns, places=places)
        search.hold(starts=self.starts, neighbours=self.neighbours)
        loop = native_loop(LOOPS, "locate", "the search of sparsity patterns")
        Kernel(loop.address, state=search)()
        return None if search.missing else places

    def widened(self, couplings: Couplings) -> "ElementPattern":
        """With the blocks of more elements."""
        looked_up = [self._look_up(*tables) for tables in couplings]
        new = np.unique(np.concatenate([keys[missing] for keys, _, missing in looked_up]))
        wider = ElementPattern(self.shape, np.sort(np.concatenate([self.keys, new]), kind="stable"))
        moved = namespace(new).arange(len(self.keys)) + np.searchsorted(new, self.keys)
        wider.places = [moved.astype(np.int32).take(places) for places in self.places]
        wider.coupled = self.coupled
        return wider

    def matrix(self, blocks: Floats) -> BlockSparse:
        if is_remote(blocks):
            return BlockMatrix(self, blocks)
        shape = self.shape[0] * blocks.shape[1], self.shape[1] * blocks.shape[2]
        return sparse.bsr_array((blocks, self.neighbours, self.starts), shape)

    def by_rows(self, entries: Floats, block: tuple[int, int]) -> sparse.csr_array:
        """A CSR matrix that shares no memory with the pattern."""
        if block not in self._expanded:
            ones: sparse.bsr_array = self.matrix(np.ones((len(self.neighbours), *block), bool))
            matrix = ones.tocsr()
            self._expanded[block] = matrix.indices, matrix.indptr, matrix.shape
        columns, starts, shape = self._expanded[block]
        return sparse.csr_array((entries, columns.copy(), starts.copy()), shape)


def incidence(rows: Rows | Indices, size: int) -> sparse.csr_array:
    """Elements by rows: which element has which row."""
    starts = np.arange(0, rows.size + 1, rows.shape[1])
    return sparse.csr_array((np.ones(rows.size, bool), rows.ravel(), starts), (len(rows), size))
