"""The connected components of a mesh. Each must pass the test of convergence on its own."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ...graph.graph import Floats
from ...kernels.cuda.runtime import fetch, is_remote, put
from ...linalg.cuda.blocks import largest_by_segment
from ..assembly.sparsity import ElementPattern
from ..assembly.vectors import Mask


class Components:
    """Reductions from the entries of the unknown to its components. Their results are on the host.

    A row in no element is a component of its own.
    """

    def __init__(self, pattern: ElementPattern, width: int, remote: bool = False) -> None:
        links = np.ones(len(pattern.neighbours)), pattern.neighbours, pattern.starts
        _, labels = connected_components(sparse.csr_array(links, pattern.shape), directed=False)
        self._of = put(labels.repeat(width), remote)  # The component of each entry.
        self._width = width
        self._order = np.argsort(labels, kind="stable")
        self._starts = np.flatnonzero(np.diff(labels[self._order], prepend=-1))
        self.count = len(self._starts)

    def _rows(self, values: Floats) -> Floats:
        return values.reshape(-1, self._width).take(self._order, axis=0)

    def largest(self, values: Floats | Mask) -> Floats:
        """The largest magnitude in each component."""
        if self.count == 1:
            return fetch(np.abs(values).max(keepdims=True))
        if is_remote(values):
            return largest_by_segment(values, self._of, self.count)
        return np.maximum.reduceat(self._rows(np.abs(values)).ravel(), self._starts * self._width)

    def spread(self, values: Floats) -> Floats | float:
        """From components to their entries."""
        return float(values[0]) if self.count == 1 else put(values, is_remote(self._of))[self._of]

    def all(self, passes: Mask) -> Mask:
        return self.largest(~passes) == 0

    def extent(self, x: Floats) -> Floats:
        """The longest side of each component's bounding box."""
        rows, starts = self._rows(fetch(x)), self._starts
        return (np.maximum.reduceat(rows, starts) - np.minimum.reduceat(rows, starts)).max(axis=1)
