"""The sparse Jacobian of a sum over elements, in blocks, on a pattern that is found once."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ..errors import DataError
from ..graph.function import Function
from ..graph.graph import Floats, Indices
from ..kernels.kernel import Kernel, address
from ..kernels.loops import native_loop
from . import formulas
from .assembly import Assembly, Piece
from .elements import Access, Blocks, Rows, Target, run_elements
from .native.state import Search


class _Coupling(NamedTuple):
    """Each of `count` elements couples all of its rows to all of its columns."""

    count: int  # type: ignore[assignment]
    rows: tuple[Access, ...]
    columns: tuple[Access, ...]

    def tables(self) -> list[Rows]:
        sides = self.rows, self.columns
        return [np.hstack([access.rows(self.count) for access in side]) for side in sides]


class Pattern:
    """The blocks of a matrix that may be non-zero, by rows, and where each element's are."""

    def __init__(self, shape: tuple[int, int], couplings: Sequence[_Coupling], diagonal: bool):
        self.shape = shape
        tables = [coupling.tables() for coupling in couplings]
        blocks = sparse.csr_array(shape, dtype=bool)
        for rows, columns in tables:
            blocks = blocks + _incidence(rows, shape[0]).T.tocsr() @ _incidence(columns, shape[1])
        self.coupled = np.diff(blocks.indptr) > 0
        if diagonal:
            blocks = blocks + blocks.T + sparse.eye_array(shape[0], dtype=bool, format="csr")
        blocks.sort_indices()
        if blocks.nnz >= 2**31:
            raise DataError(f"a matrix of {blocks.nnz} blocks is too large. Use fewer elements.")
        self.starts, self.neighbours = (a.astype(np.int32) for a in (blocks.indptr, blocks.indices))
        self.places = [(rows, self._places(rows, columns)) for rows, columns in tables]
        self._expanded: dict[tuple[int, int], Any] = {}

    def _places(self, rows: Rows, columns: Rows) -> Rows:
        places = np.empty((len(rows), rows.shape[1] * columns.shape[1]), np.int32)
        search: Any = Search()
        search.count, search.row_arity, search.column_arity = *rows.shape, columns.shape[1]
        search.rows, search.columns, search.places = map(address, (rows, columns, places))
        search.starts, search.neighbours = address(self.starts), address(self.neighbours)
        loop = native_loop("energy.native.elements", "locate", "the search of sparsity patterns")
        Kernel(loop.address, state=search)()
        return places

    @cached_property
    def rows(self) -> Rows:
        """The row of each block."""
        return np.arange(self.shape[0], dtype=np.int32).repeat(np.diff(self.starts))

    @cached_property
    def diagonal(self) -> Indices:
        return np.flatnonzero(self.rows == self.neighbours)

    @cached_property
    def mirror(self) -> Indices:
        """For each block of a symmetric pattern, the block across the diagonal."""
        return np.argsort(self.neighbours, kind="stable")

    def matrix(self, blocks: Floats) -> Any:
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


_pattern = lru_cache(8)(Pattern)


class Jacobian:
    """The derivative of an assembly's one result by one of its arrays.

    If `square`, the result is a gradient by that same array, so that energies give Hessians.
    """

    def __init__(self, assembly: Assembly, array: int, block: tuple[int, int], square: bool):
        self.block = block
        self._parts: list[tuple[Piece, Function, str | None]] = []
        couplings = []
        for piece in assembly.pieces:
            if not (positions := piece.positions([array])):
                continue
            symmetric = square and piece.conservative
            function = formulas.jacobian(piece.function, positions, block, symmetric)
            if function.outputs[0].any():
                self._parts.append((piece, function, piece.project if symmetric else None))
                columns = tuple(piece.inputs[i]._replace(array=0) for i in positions)
                couplings.append(_Coupling(piece.count, piece.outputs, columns))
        shape = assembly.results[0] // block[0], assembly.sizes[array] // block[1]
        self.pattern = _pattern(shape, tuple(couplings), square)
        self.projects = any(project for *_, project in self._parts)
        self.symmetric = square and all(piece.conservative for piece, *_ in self._parts)

    def __call__(self, arrays: Sequence[Floats], projected: bool = False, load: float = 1) -> Any:
        """The matrix, in blocks. Pieces that are loads are multiplied by `load`."""
        entries = self._entries(arrays, projected, load, by_rows=False)
        return self.pattern.matrix(entries.reshape(-1, *self.block))

    def by_rows(self, arrays: Sequence[Floats], projected: bool) -> Any:
        """The matrix in CSR form."""
        return self.pattern.by_rows(self._entries(arrays, projected, 1.0, by_rows=True), self.block)

    def _entries(
        self, arrays: Sequence[Floats], projected: bool, load: float, by_rows: bool
    ) -> Floats:
        (height, width), pattern = self.block, self.pattern
        entries = np.zeros(len(pattern.neighbours) * height * width)
        for (piece, function, project), (rows, places) in zip(
            self._parts, pattern.places, strict=True
        ):
            target = Target(
                entries, width, rows, blocks=Blocks(height, pattern.starts, places, by_rows)
            )
            how, weight = project if projected else None, load if piece.load else 1.0
            run_elements(function, piece.count, piece.inputs, arrays, [target], weight, how)
        return entries
