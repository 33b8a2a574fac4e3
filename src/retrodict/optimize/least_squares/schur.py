"""The Schur complement, in square-root form, for the block-arrow Jacobian of a fit with groups.

That Jacobian is dense only in the shared parameters' columns. Each group's own parameters are
eliminated by orthogonal transformations, as in bundle adjustment. So the cost is linear in the
groups.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ...graph.graph import Floats, Indices

RANK_TOLERANCE = 1e-8  # Of singular values, with unit columns: the accuracy of a solve.
FINE_TOLERANCE = 1e-14  # Near that of rounding, for where `conditioning` shows that J has it.
MOST_DENSE = 60  # Unknowns, up to which a dense Jacobian is faster.


class Layout:
    """Where the nonzero entries are. Row i has them in the columns `index[owners[i]]`.

    Attributes:
        shared: The unknowns that all groups take.
        local: For each group, its own.
    """

    def __init__(self, index: Indices, is_local: np.ndarray, owners: Indices) -> None:
        self.index, self.is_local, self.owners = index, is_local, owners
        self.shared, self.local = index[0, ~is_local], index[:, is_local]
        self.size = self.shared.size + self.local.size

    @cached_property
    def columns(self) -> Indices:
        """For each entry. That is as large as the Jacobian, and a dense one has no need of it."""
        return self.index[self.owners]

    @cached_property
    def _flat(self) -> Indices:
        return self.columns + self.size * np.arange(len(self.owners))[:, None]

    def matrix(self, values: Floats) -> Any:
        """The matrix with these entries: an array if it is small, and otherwise an Arrow."""
        if not self.local.size:
            return values
        if self.size > MOST_DENSE:
            return Arrow(values, self)
        dense = np.zeros((len(values), self.size))
        dense.put(self._flat, values)
        return dense

    @cached_property
    def stacks(self) -> list[tuple[Indices, Indices]]:
        """Groups of like length, and their rows. Shorter ones are padded with row −1."""
        counts = np.bincount(self.owners, minlength=len(self.index))
        order, starts = np.append(self.owners.argsort(kind="stable"), -1), counts.cumsum() - counts
        least = self.index.shape[1] + 1
        classes = np.ceil(np.log2(np.maximum(counts, least)))
        stacks = []
        for kind in np.unique(classes):
            groups = np.flatnonzero(classes == kind)
            steps = np.arange(max(counts[groups].max(), least))
            rows = np.where(steps < counts[groups, None], starts[groups, None] + steps, -1)
            stacks.append((groups, order[rows]))
        return stacks


class Eliminated(NamedTuple):
    """‖J p + r‖² as Σ ‖s y + C a + c‖² over the groups, plus ‖E a + e‖².

    Here a is the shared part of p, and y = Vt · (a group's part). Where the rank of a group's own
    columns falls short, `kept` is False, s is 1, and C and c are 0.
    """

    s: Floats
    Vt: Floats
    kept: np.ndarray
    C: Floats
    c: Floats
    E: Floats
    e: Floats


class Arrow:
    """A matrix with a Layout. It multiplies as an array does."""

    __array_ufunc__ = None

    def __init__(self, values: Floats, layout: Layout) -> None:
        self.values, self.layout = values, layout

    def __matmul__(self, p: Floats) -> Floats:
        return np.einsum("ij,ij->i", self.values, p.take(self.layout.columns))

    def __rmatmul__(self, r: Floats) -> Floats:
        return self._by_column(self.values * r[:, None])

    def __mul__(self, scale: Floats) -> "Arrow":
        return Arrow(self.values * scale.take(self.layout.columns), self.layout)

    def _by_column(self, entries: Floats) -> np.ndarray:
        return np.bincount(self.layout.columns.ravel(), entries.ravel(), self.layout.size)

    def norms(self) -> Floats:
        return np.sqrt(self._by_column(self.values * self.values))

    def eliminate(self, r: Floats, tolerance: float) -> Eliminated:
        layout = self.layout
        (count, q), width = layout.local.shape, layout.index.shape[1]
        rows = np.zeros((len(r) + 1, width + 1))
        rows[:-1, :width] = self.values[:, np.argsort(~layout.is_local, kind="stable")]
        rows[:-1, width] = r
        R = np.empty((count, width + 1, width + 1))
        for groups, stack in layout.stacks:
            R[groups] = np.linalg.qr(rows[stack], mode="r")
        U, s, Vt = np.linalg.svd(R[:, :q, :q])
        kept = s > RANK_TOLERANCE * s[:, :1]
        if (doubtful := ~kept.all(axis=1)).any():
            kept[doubtful] = significant(R[doubtful, :q, :q], s[doubtful], tolerance)
        kept &= s > 1e-50  # Columns are scaled to at most 1, and s² must not underflow.
        top = U.mT @ R[:, :q, q:]
        rest = np.concatenate([R[:, q:width, q:].reshape(-1, width + 1 - q), top[~kept]])
        top[~kept], s[~kept] = 0, 1
        return Eliminated(s, Vt, kept, top[..., :-1], top[..., -1], rest[:, :-1], rest[:, -1])


def significant(matrices: Floats, s: Floats, tolerance: float, norms: Any = None) -> np.ndarray:
    """Which singular values `s` are not noise. That is judged with columns of unit length."""
    norms = np.linalg.norm(matrices, axis=-2, keepdims=True) if norms is None else norms
    unit = np.linalg.svd(matrices / np.where(norms > 0, norms, 1), compute_uv=False)
    return (unit > tolerance * np.maximum(unit[..., :1], 1)) & (s > 1e-50 * s[..., :1])


def column_norms(J: Any) -> Floats:
    return J.norms() if isinstance(J, Arrow) else np.sqrt(np.einsum("ij,ij->j", J, J))


def rescaled(J: Any, scale: Floats) -> Any:
    """J with each column scaled. An array that is no view of another is overwritten."""
    if isinstance(J, Arrow) or J.base is not None:
        return J * scale
    J *= scale
    return J
