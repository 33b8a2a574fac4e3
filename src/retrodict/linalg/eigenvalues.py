"""The lowest eigenvalues of Kφ = λMφ, by the Lanczos method with a shift and an inverse (ARPACK).

One Lanczos run may miss copies of a repeated eigenvalue. So it is run again on what is orthogonal
to the vectors found, until the lowest eigenvalue there lies above all that are wanted.
"""

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, eigsh

from ..graph.graph import Floats
from .krylov import Inverse

_TOLERANCE = 1e-12
_APART = 1e-4  # The relative gap to the lowest eigenvalue that is left out.
_RESTARTS = 30
_SPARE = 20  # Lanczos vectors, beside two for each eigenvalue.


def lowest_vectors(inverse: Inverse, mass: sparse.csr_array, count: int) -> Floats | None:
    """As columns, the eigenvectors of the lowest `count` eigenvalues and of any that equal those.

    None if they are too close to be told apart, as they are when σ is far above them.

    Args:
        inverse: That of K + σM, which is positive definite.
        mass: M, likewise.
    """
    size, random = mass.shape[0], np.random.default_rng(0)
    values, vectors = np.empty(0), np.empty((size, 0))

    def deflated(b: Floats) -> Floats:
        x = inverse(b - mass @ (vectors @ (vectors.T @ b)))
        return x - vectors @ (vectors.T @ (mass @ x))

    operator, wanted = LinearOperator(mass.shape, deflated, dtype=float), count
    while (basis := 2 * wanted + _SPARE) < (size - len(values)) / 2:
        options = {"v0": random.standard_normal(size), "ncv": basis, "tol": _TOLERANCE}
        try:
            more, found = eigsh(
                operator, wanted, mass, 0, OPinv=operator, maxiter=_RESTARTS, **options
            )
        except ArpackNoConvergence:
            return None
        if len(values) and more[0] > np.sort(values)[count - 1] * (1 + _APART):
            return vectors
        values, vectors, wanted = np.append(values, more), np.hstack([vectors, found]), 1
    dense = mass.toarray()
    return linalg.eigh(dense @ np.column_stack([inverse(row) for row in dense]), dense)[1]
