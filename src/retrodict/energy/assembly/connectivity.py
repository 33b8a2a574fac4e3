"""Connectivity: which rows of an array each element gathers from, or scatters its results to.

A connectivity is fixed, as a mesh's is, or *dynamic*: found anew from the arrays' values, as the
pairs in contact are.
"""

import hashlib
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from ...graph.graph import Floats
from ...kernels.cuda.runtime import is_remote, namespace, put
from ...linalg.pattern import Rows


class IndexTable:
    """Row numbers for each element, which never change. Tables with equal contents are equal."""

    def __init__(self, indices: np.ndarray) -> None:
        self.indices: Rows = namespace(indices).array(indices, np.int32, order="C")
        if not is_remote(indices):
            self.indices.flags.writeable = False

    @cached_property
    def rows(self) -> int:
        """How many rows an array needs, to be indexed by this table."""
        return int(self.indices.max(initial=-1)) + 1

    @cached_property
    def remote(self) -> Rows:
        """The indices, on the GPU."""
        return put(self.indices)

    @cached_property
    def _key(self) -> Hashable:
        return self.indices.shape, hashlib.sha256(self.indices.data).digest()

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, IndexTable) and self._key == other._key


class Basis:
    """A linear map from the rows that a cell gathers to what is read at each quadrature point.

    Args:
        table: Shaped (points, ..., nodes), as the values or the gradients of shape functions are.
    """

    def __init__(self, table: Floats) -> None:
        self.points, *shape, nodes = table.shape
        self.shape = tuple(shape)  # Of what a point reads, with a row in each place.
        self.table = table.reshape(self.points, -1, nodes)
        self.rows, self._key = self.table.shape[1], (table.shape, table.tobytes())

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Basis) and self._key == other._key

    def matrix(self, remote: bool) -> Floats:
        """For all points at once."""
        return put(self.table.reshape(self.points * self.rows, -1), remote)


class RowAccess(NamedTuple):
    """Which rows of an array an element has: those in `table`, its own, or the `shared` one."""

    array: int  # Its number among an assembly's arrays, or among its results.
    width: int  # Of a row.
    table: IndexTable | None = None
    shared: bool = False
    dynamic: str = ""  # The name under which a `Finder` will give the table.
    basis: Basis | None = None  # With one, elements are quadrature points, and `table` has cells.

    def indices(self, remote: bool) -> Rows | None:
        if self.table is None:
            return None
        return self.table.remote if remote else self.table.indices

    def rows(self, count: int) -> Rows:
        if self.table is not None:
            return self.table.indices
        return (np.zeros if self.shared else np.arange)(count, dtype=np.int32)[:, None]


class BlockPlaces(NamedTuple):
    """Where the blocks of element matrices go in a sparse one. `RowStream` has the fields."""

    height: int
    starts: Rows
    places: Rows
    by_rows: bool


class ScatterTarget(NamedTuple):
    """Where results are added. Without `rows`, each element has its own, or all share one."""

    values: Floats
    width: int
    rows: Rows | None
    first: int = 0  # Of the function's results.
    shared: bool = False
    blocks: BlockPlaces | None = None
    basis: Basis | None = None


class Projection(NamedTuple):
    """How element Hessians are made semi-definite, and the side of the blocks that they come in."""

    kind: str
    block: int


IndexTables = Mapping[str, IndexTable]


class Finder(Protocol):
    """Finds a dynamic connectivity from the values of some arrays, the first of which moves."""

    def tables(self, arrays: Sequence[Floats]) -> IndexTables:
        """The rows of each element, by the name of the connectivity."""

    def restore(self, arrays: Sequence[Floats], tables: IndexTables) -> None:
        """Take these tables, saved earlier, for what a search at these values would find."""

    def step_bound(self, arrays: Sequence[Floats], step: Floats) -> float:
        """The fraction of a step, up to 1, that the first array can take without a collision."""

    def check(self, arrays: Sequence[Floats]) -> None:
        """Raise unless a solve may start from these values."""


class Detection(NamedTuple):
    """A finder, and which of an assembly's arrays it reads."""

    finder: Finder
    arrays: tuple[int, ...]

    def given(self, arrays: Sequence[Floats]) -> list[Floats]:
        return [arrays[i] for i in self.arrays]
