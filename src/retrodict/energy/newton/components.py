"""The sets of rows that no element joins, each of which must converge on its own."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ...graph.graph import Floats
from ...kernels.cuda.runtime import fetch, is_remote, put
from ...linalg.cuda.blocks import largest_by_part
from ..assembly.sparsity import Pattern

Mask = NDArray[np.bool_]


class Parts:
    """A row in no element is a part of its own. Arrays by part are always on the host."""

    def __init__(self, pattern: Pattern, width: int, remote: bool = False) -> None:
        links = np.ones(len(pattern.neighbours)), pattern.neighbours, pattern.starts
        _, labels = connected_components(sparse.csr_array(links, pattern.shape), directed=False)
        self._of = put(labels.repeat(width), remote)  # The part of each entry.
        self._width = width
        self._order = np.argsort(labels, kind="stable")
        self._starts = np.flatnonzero(np.diff(labels[self._order], prepend=-1))
        self.count = len(self._starts)

    def _rows(self, values: Floats) -> Floats:
        return values.reshape(-1, self._width).take(self._order, axis=0)

    def largest(self, values: Floats | Mask) -> Floats:
        """In magnitude, for each part."""
        if self.count == 1:
            return fetch(np.abs(values).max(keepdims=True))
        if is_remote(values):
            return largest_by_part(values, self._of, self.count)
        return np.maximum.reduceat(self._rows(np.abs(values)).ravel(), self._starts * self._width)

    def spread(self, values: Floats) -> Any:
        """From parts to their entries."""
        return float(values[0]) if self.count == 1 else put(values, is_remote(self._of))[self._of]

    def all(self, passes: Mask) -> Mask:
        return self.largest(~passes) == 0

    def extent(self, x: Floats) -> Floats:
        rows, starts = self._rows(fetch(x)), self._starts
        return (np.maximum.reduceat(rows, starts) - np.minimum.reduceat(rows, starts)).max(axis=1)
