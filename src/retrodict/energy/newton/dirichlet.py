"""Dirichlet conditions: entries of the unknown whose values are prescribed.

They stay in the system, so that it keeps its blocks and its pattern. Their rows and columns are
zeroed, and their diagonal entries are set to a typical stiffness.
"""

from collections.abc import Callable, Set
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ...errors import DataError
from ...graph.graph import Floats
from ...kernels.cuda.runtime import namespace
from ...linalg.system import is_symmetric
from ...trace.array import concrete
from ..assembly.sparsity import BlockSparse, ElementPattern
from ..assembly.vectors import Mask


def _rows(given: np.ndarray, count: int) -> np.ndarray:
    if given.dtype.kind not in "iu":
        raise DataError(
            f"`fixed` is {given.dtype} of shape {given.shape}. Give integer indices of rows, or "
            "a boolean mask."
        )
    if len(outside := given[(given < -count) | (given >= count)]):
        raise DataError(
            f"`fixed` has the index {outside[0]}, but the field has {count} rows. "
            "Number the rows from 0."
        )
    return given


def fixed_entries(
    fixed: ArrayLike | Set[object] | None,
    shape: tuple[int, ...],
    rows: Callable[[np.ndarray, int], np.ndarray] = _rows,
) -> Mask:
    """A mask of this shape, from a user's `fixed`: indices of rows, or a mask of rows or entries.

    `rows` checks indices against the number of rows.
    """
    mask = np.zeros(shape, bool)
    listed = [] if fixed is None else list(fixed) if isinstance(fixed, Set) else fixed
    try:
        given = np.asarray(concrete(listed))
    except ValueError:
        raise DataError("`fixed` holds lists of unequal length. Use np.concatenate.") from None
    # As indices, more than two zeros and ones make no sense.
    binary = given.dtype == bool or (given.size > 2 and np.isin(given, (0, 1)).all())
    if binary and given.shape in (shape, shape[:1]):
        mask[given.astype(bool)] = True
    elif given.dtype == bool:
        raise DataError(f"`fixed` is a mask of shape {given.shape}, not {shape[:1]} or {shape}.")
    elif given.size:
        mask[rows(given, shape[0] if shape else 0)] = True
    return mask


class Stiffness(NamedTuple):
    """The tangent stiffness matrix under Dirichlet conditions, and its symmetric part."""

    matrix: BlockSparse
    symmetric: BlockSparse
    sparsity: "DirichletPattern"

    @property
    def is_symmetric(self) -> bool:
        return self.matrix is self.symmetric

    def diagonal(self) -> Floats:
        return self.matrix.data.reshape(-1)[self.sparsity.diagonal]

    def symmetrised(self) -> "Stiffness":
        return self._replace(matrix=self.symmetric)


class DirichletPattern:
    """Where Dirichlet conditions act on the flat entries of matrices that have one pattern.

    `cut` lists the entries in the row or column of a constrained unknown, and `diagonal` the whole
    diagonal.
    """

    def __init__(self, pattern: ElementPattern, constrained: Mask, width: int) -> None:
        self.pattern, self._constrained = pattern, constrained
        by_row = constrained.reshape(-1, width)
        near, within = np.ravel(by_row.any(axis=1)), namespace(constrained).arange(width**2)
        blocks = np.flatnonzero(near[pattern.rows] | near[pattern.neighbours])
        cut = by_row[pattern.rows[blocks], :, None] | by_row[pattern.neighbours[blocks], None, :]
        self.cut = (blocks[:, None] * width**2 + within)[cut.reshape(-1, width**2)]
        self.diagonal = (pattern.diagonal[:, None] * width**2 + within[:: width + 1]).ravel()

    def impose(self, matrix: BlockSparse, symmetric: bool) -> Stiffness:
        """Overwrites the matrix. Unless it is known to be `symmetric`, that is tested."""
        entries = matrix.data.reshape(-1)
        entries[self.cut] = 0
        if len(self.cut):
            typical = float(np.abs(entries[self.diagonal]).mean()) or 1.0
            entries[self.diagonal[self._constrained]] = typical
        if not symmetric:
            mirrored = matrix.data[self.pattern.mirror].swapaxes(1, 2)
            if not is_symmetric(entries, matrix.data - mirrored):
                return Stiffness(matrix, self.pattern.matrix((matrix.data + mirrored) / 2), self)
        return Stiffness(matrix, matrix, self)
