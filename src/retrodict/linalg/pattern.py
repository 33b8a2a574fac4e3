"""The sparsity pattern of a matrix in block compressed sparse row (BSR) form."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ..errors import DataError
from ..graph.graph import Indices
from ..kernels.cuda.runtime import namespace

Rows = NDArray[np.int32]  # Indices, of the width that SciPy and the native loops take.


class BlockPattern:
    """Which blocks may be non-zero. Its arrays are on the host or on a GPU, as `keys` are.

    `starts` and `neighbours` are SciPy's `indptr` and `indices`, and `rows` has each block's row.

    Args:
        shape: In blocks.
        keys: For each block, row × the number of columns + column, in rising order.
    """

    def __init__(self, shape: tuple[int, int], keys: Indices) -> None:
        if len(keys) >= 2**31:
            raise DataError(f"a matrix of {len(keys)} blocks is too large. Use fewer elements.")
        self.shape, self.keys, rows = shape, keys, keys // shape[1]
        self.rows: Rows = rows.astype(np.int32)
        self.neighbours: Rows = (keys - rows * shape[1]).astype(np.int32)
        self.starts = np.searchsorted(rows, namespace(keys).arange(shape[0] + 1)).astype(np.int32)

    @cached_property
    def diagonal(self) -> Indices:
        """The positions of the diagonal blocks."""
        return np.flatnonzero(self.rows == self.neighbours)

    @cached_property
    def mirror(self) -> Indices:
        """For each block of a symmetric pattern, the block across the diagonal."""
        return np.argsort(self.neighbours, kind="stable")
