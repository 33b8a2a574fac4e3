"""A linear system that is solved by a preconditioned Krylov method, or else by pivoted LU."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ..graph.graph import Floats
from ..runtime.parallel import serial_blas
from .cholesky import SINGULAR
from .cuda.blocks import BlockMatrix
from .krylov import Inverse, conjugate_gradients, nonsymmetric_solve, probe_vector
from .superlu import SuperLUFactors, factorised

_SYMMETRY = 1e-12  # An asymmetry this small, relative to the largest entry, is rounding error.


@dataclass
class KrylovSystem:
    """A matrix with its preconditioner, if it has one. LU factors are made once that has failed.

    Even an exact `inverse` goes through a Krylov method, since it may be that of a nearby matrix.
    """

    matrix: sparse.sparray | BlockMatrix
    inverse: Inverse | None
    symmetric: bool
    rtol: float
    may_pivot: bool = True
    factors: SuperLUFactors | None = None

    def solve(self, b: Floats, transposed: bool = False) -> Floats | None:
        """The solution, or None if none is found."""
        if not np.isfinite(b).all():
            return np.full_like(b, np.nan)
        matrix = self.matrix.T if transposed and not self.symmetric else self.matrix
        with serial_blas():
            if self.inverse is not None:
                method = conjugate_gradients if self.symmetric else nonsymmetric_solve
                if (found := method(matrix, b, self.inverse, self.rtol)).converged:
                    return found.x
            if isinstance(self.matrix, BlockMatrix):  # A GPU has no LU, so this stands in for it.
                found = nonsymmetric_solve(matrix, b, self.inverse or np.positive, self.rtol)
                return found.x if found.converged else None
            if self.may_pivot:
                self.inverse, self.may_pivot, self.factors = None, False, pivoted_lu(self.matrix)
            if self.factors is None:
                return None
            x = self.factors.solve(b, transposed)
            return x + self.factors.solve(b - matrix @ x, transposed)  # Iterative refinement.


def is_symmetric(entries: Floats, differences: Floats) -> bool:
    """Whether a matrix differs from its transpose by no more than rounding."""
    return not differences.size or bool(
        np.abs(differences).max() <= _SYMMETRY * np.abs(entries).max()
    )


def pivoted_lu(matrix: sparse.sparray) -> SuperLUFactors | None:
    """SuperLU's factors of any square matrix, or None if it is singular."""
    matrix = matrix.tocsc()
    if (factors := factorised(matrix, 0.1)) is None:
        return None
    # Rounding hides a singular matrix from elimination. This estimates its condition number.
    x = factors.solve(abs(matrix).sum(axis=1) * probe_vector(matrix.shape[0]))
    return factors if np.abs(x).max() < 10 / SINGULAR else None


def equilibrated(matrix: sparse.sparray) -> tuple[Floats, Floats]:
    """Ruiz's equilibration: powers of 2 that bring each row's and column's largest entry near 1."""
    entries = abs(matrix).tocoo()
    scales = np.ones((2, matrix.shape[0]))
    for _ in range(12):
        scaled = entries.data * scales[0, entries.row] * scales[1, entries.col]
        largest = np.zeros(scales.shape)
        np.maximum.at(largest[0], entries.row, scaled)
        np.maximum.at(largest[1], entries.col, scaled)
        scales /= np.sqrt(np.where(largest > 0, largest, 1))
    rows, columns = 2 ** np.round(np.log2(scales))
    return rows, columns
