"""A covariance kept as factors, since that of many groups would not fit in memory whole."""

import math
from typing import Any, NamedTuple

import numpy as np

from ...graph.graph import Floats, Indices
from ...runtime.memory import check_memory

NEGLIGIBLE = 1e-5  # A smaller share in a direction of unit length is taken for noise.


class Factors(NamedTuple):
    """The matrix W Wᵀ + K Kᵀ, where K has one square block for each group and is zero elsewhere."""

    W: Floats
    K: Floats  # For each unknown, its row of its group's block; zeros for a shared one.
    owners: Indices  # Each unknown's group.

    @classmethod
    def of(cls, W: Floats) -> "Factors":
        return cls(W, np.empty((len(W), 0)), np.zeros(len(W), np.intp))

    def part(self, chosen: Any) -> "Factors":
        return Factors(self.W[chosen], self.K[chosen], self.owners[chosen])

    def scaled(self, scale: Floats) -> "Factors":
        return Factors(self.W * scale[:, None], self.K * scale[:, None], self.owners)

    def diagonal(self) -> Floats:
        return (self.W * self.W).sum(axis=1) + (self.K * self.K).sum(axis=1)

    def matrix(self) -> Floats:
        whole = self.W.dot(self.W.T)
        if self.K.size:
            whole += self.K.dot(self.K.T) * (self.owners == self.owners[:, None])
        return whole

    def times(self, vector: Floats) -> Floats:
        """M v."""
        product = self.W.dot(vector.dot(self.W))
        for column in self.K.T:
            product += column * np.bincount(self.owners + 1, column * vector)[self.owners + 1]
        return product

    def form(self, rows: Floats) -> Floats:
        """gᵀ M g for each row g. The unknowns must be shared, or of one group."""
        return (rows.dot(np.hstack([self.W, self.K])) ** 2).sum(axis=-1)


class Covariance(NamedTuple):
    """The covariance of what the data determine, and the directions that they leave free."""

    finite: Factors
    on_bound: np.ndarray
    loose: np.ndarray  # Which unknowns are not determined.
    free: Factors | None = None  # Its columns have length 1 in `units`. A file does not keep it.
    units: Floats | None = None

    @classmethod
    def of(cls, matrix: Floats, on_bound: np.ndarray) -> "Covariance":
        """From the matrix that users see."""
        loose = np.isinf(matrix.diagonal())
        known = ~(loose | on_bound)
        W, inner = np.zeros(matrix.shape), matrix[np.ix_(known, known)]
        if np.isfinite(inner).all():
            size = np.sqrt(inner.diagonal()) + 1e-150
            squares, V = np.linalg.eigh(inner / size / size[:, None])
            W[known, : len(V)] = size[:, None] * V * np.sqrt(np.maximum(squares, 0))
        else:
            W[known] = math.nan
        return cls(Factors.of(W), on_bound, loose)

    def part(self, chosen: Any) -> "Covariance":
        free = None if self.free is None else self.free.part(chosen)
        units = None if self.units is None else self.units[chosen]
        finite = self.finite.part(chosen)
        return Covariance(finite, self.on_bound[chosen], self.loose[chosen], free, units)

    def errors(self) -> Floats:
        errors = np.sqrt(self.finite.diagonal())
        errors[self.on_bound], errors[self.loose] = math.nan, math.inf
        return errors

    def matrix(self) -> Floats:
        """NaN in the rows of what is on a bound or loose, but infinity on the latter's diagonal."""
        size = len(self.loose)
        cure = "Use `stderr`, which needs little"
        check_memory(25 * size**2, f"The covariance of {size:,} parameters", cure)
        matrix, unknown = self.finite.matrix(), self.on_bound | self.loose
        matrix[unknown] = matrix[:, unknown] = math.nan
        matrix[self.loose, self.loose] = math.inf
        return matrix

    def variances(self, gradients: Floats) -> Floats:
        """Those of functions with these gradients, as `Factors.form`. A bound holds its value."""
        gradients = np.where(self.on_bound, 0.0, gradients)
        variances = self.finite.form(gradients)
        if self.free is None or self.units is None:
            moves = (gradients[..., self.loose] != 0).any(axis=-1)
        else:
            size = ((gradients * self.units) ** 2).sum(axis=-1)
            moves = self.free.form(gradients) > NEGLIGIBLE**2 * size
        return np.where(moves, math.inf, variances)


def correlation(covariance: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        errors = np.sqrt(covariance.diagonal())
        return np.clip(covariance / errors / errors[:, None], -1, 1)
