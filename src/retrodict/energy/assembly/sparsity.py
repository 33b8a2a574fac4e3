"""Which blocks of a sparse matrix may be non-zero. A pattern is on the host or on a GPU."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np
from scipy import sparse

from ...errors import DataError
from ...graph.graph import Floats, Indices
from ...kernels.cuda.runtime import is_remote, namespace, put
from ...kernels.kernel import Kernel, address
from ...kernels.loops import native_loop
from ...linalg.cuda.blocks import BlockMatrix
from .element_loop import Rows
from .native.state import Search

Couplings = Sequence[
    Sequence[Rows]
]  # For each kind of element, a table of rows and one of columns.


class Pattern:
    """Blocks by rows, and where each element's are. A block's key is row × columns + column."""

    def __init__(self, shape: tuple[int, int], keys: Indices) -> None:
        if len(keys) >= 2**31:
            raise DataError(f"a matrix of {len(keys)} blocks is too large. Use fewer elements.")
        self.shape, self._keys, rows = shape, keys, keys // shape[1]
        self.rows, self.neighbours = (
            rows.astype(np.int32),
            (keys - rows * shape[1]).astype(np.int32),
        )
        self.starts = np.searchsorted(rows, namespace(keys).arange(shape[0] + 1)).astype(np.int32)
        self.places: list[Rows] = []  # For each coupling whose elements never change.
        self.coupled = np.zeros(shape[0], bool)  # The rows that are in any of those, on the host.
        self._expanded: dict[tuple[int, int], Any] = {}

    @classmethod
    def of(cls, shape: tuple[int, int], couplings: Couplings, square: bool) -> "Pattern":
        """If `square`, it is symmetric, and has its whole diagonal."""
        blocks = sparse.csr_array(shape, dtype=bool)
        for rows, columns in couplings:
            blocks = blocks + _incidence(rows, shape[0]).T.tocsr() @ _incidence(columns, shape[1])
        coupled = np.diff(blocks.indptr) > 0
        if square:
            blocks = blocks + blocks.T + sparse.eye_array(shape[0], dtype=bool, format="csr")
        blocks.sort_indices()
        firsts = np.arange(shape[0]) * shape[1]
        pattern = cls(shape, firsts.repeat(np.diff(blocks.indptr)) + blocks.indices)
        pattern.places = [cast(Rows, pattern.locate(*tables)) for tables in couplings]
        pattern.coupled = coupled
        return pattern

    def on_gpu(self) -> "Pattern":
        moved = Pattern(self.shape, put(self._keys))
        moved.places, moved.coupled = [put(places) for places in self.places], self.coupled
        return moved

    def _look_up(self, rows: Rows, columns: Rows) -> tuple[Indices, Indices, Any]:
        """For each element's blocks: their keys, their places, and whether they are missing."""
        keys = (rows.astype(np.int64)[:, :, None] * self.shape[1] + columns[:, None]).ravel()
        places = np.searchsorted(self._keys, keys)
        return keys, places, np.concatenate([self._keys, -np.ones_like(keys[:1])])[places] != keys

    def locate(self, rows: Rows, columns: Rows) -> Rows | None:
        """For each element, where its blocks are. None if the pattern lacks one."""
        if is_remote(rows):
            _, found, missing = self._look_up(rows, columns)
            return None if missing.any() else found.astype(np.int32).reshape(len(rows), -1)
        places = np.empty((len(rows), rows.shape[1] * columns.shape[1]), np.int32)
        search: Any = Search()
        search.count, search.row_arity, search.column_arity = *rows.shape, columns.shape[1]
        search.rows, search.columns, search.places = map(address, (rows, columns, places))
        search.starts, search.neighbours = address(self.starts), address(self.neighbours)
        loop = native_loop(
            "energy.assembly.native.element_loop", "locate", "the search of sparsity patterns"
        )
        Kernel(loop.address, state=search)()
        return None if search.missing else places

    def widened(self, couplings: Couplings) -> "Pattern":
        """With the blocks of more elements."""
        looked_up = [self._look_up(*tables) for tables in couplings]
        new = np.unique(np.concatenate([keys[missing] for keys, _, missing in looked_up]))
        wider = Pattern(self.shape, np.sort(np.concatenate([self._keys, new]), kind="stable"))
        moved = namespace(new).arange(len(self._keys)) + np.searchsorted(new, self._keys)
        wider.places = [moved.astype(np.int32).take(places) for places in self.places]
        wider.coupled = self.coupled
        return wider

    @cached_property
    def diagonal(self) -> Indices:
        return np.flatnonzero(self.rows == self.neighbours)

    @cached_property
    def mirror(self) -> Indices:
        """For each block of a symmetric pattern, the block across the diagonal."""
        return np.argsort(self.neighbours, kind="stable")

    def matrix(self, blocks: Floats) -> Any:
        if is_remote(blocks):
            return BlockMatrix(self, blocks)
        shape = self.shape[0] * blocks.shape[1], self.shape[1] * blocks.shape[2]
        return sparse.bsr_array((blocks, self.neighbours, self.starts), shape)

    def by_rows(self, entries: Floats, block: tuple[int, int]) -> Any:
        """A CSR matrix that shares no memory with the pattern."""
        if block not in self._expanded:
            matrix = self.matrix(np.ones((len(self.neighbours), *block), bool)).tocsr()
            self._expanded[block] = matrix.indices, matrix.indptr, matrix.shape
        columns, starts, shape = self._expanded[block]
        return sparse.csr_array((entries, columns.copy(), starts.copy()), shape)


def _incidence(rows: Rows, size: int) -> Any:
    starts = np.arange(0, rows.size + 1, rows.shape[1])
    return sparse.csr_array((np.ones(rows.size, bool), rows.ravel(), starts), (len(rows), size))
