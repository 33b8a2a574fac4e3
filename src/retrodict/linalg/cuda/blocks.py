"""BSR matrices of 3 × 3 blocks on a GPU, and conjugate gradients with block Jacobi there.

Arrays are CuPy's. They are annotated as NumPy's, whose functions they take over.
"""

from collections.abc import Callable
from functools import cache
from types import ModuleType

import numpy as np
from scipy import sparse

from ...graph.graph import Floats
from ...kernels.cuda.runtime import Launch, cupy, fetch, kernel, text_beside
from ..krylov import FLAT, MAX_ITERATIONS, KrylovResult
from ..pattern import BlockPattern, Rows

_CHEAPER = 30  # How many of these iterations stand for one with a stronger preconditioner.
_BETWEEN_LOOKS = 16  # Iterations. Each look makes the host wait for the GPU.


def _kernel(name: str) -> Launch:
    return _loaded(cupy(), name)


@cache
def _loaded(library: ModuleType, name: str) -> Launch:
    return kernel(text_beside(__file__, "blocks.cu"), name)


class BlockMatrix:
    """What Newton's method uses of SciPy's `bsr_array`, for a symmetric pattern."""

    def __init__(self, pattern: BlockPattern, data: Floats) -> None:
        assert data.shape[1:] == (3, 3)
        self.pattern, self.data, self.indices = pattern, data, pattern.neighbours
        self.shape = 3 * pattern.shape[0], 3 * pattern.shape[1]
        self.arrays = pattern.starts, pattern.neighbours, data

    def __matmul__(self, x: Floats) -> Floats:
        product = np.empty_like(x)
        _kernel("multiply")(len(x), *self.arrays, x, product)
        return product

    def __abs__(self) -> "BlockMatrix":
        return BlockMatrix(self.pattern, np.abs(self.data))

    def copy(self) -> "BlockMatrix":
        return BlockMatrix(self.pattern, self.data.copy())

    @property
    def T(self) -> "BlockMatrix":
        return BlockMatrix(self.pattern, self.data[self.pattern.mirror].swapaxes(1, 2).copy())

    def diagonal(self) -> Floats:
        return self.data[self.pattern.diagonal].reshape(-1, 9)[:, ::4].flatten()

    def on_host(self) -> sparse.bsr_array:
        return sparse.bsr_array(tuple(map(fetch, self.arrays[::-1])), self.shape)


class BlockJacobi:
    """A preconditioner: the inverses of a symmetric matrix's diagonal blocks, if `definite`."""

    def __init__(self, matrix: BlockMatrix) -> None:
        self._matrix, self._rows = matrix, matrix.pattern.shape[0]
        self._inverses = cupy().empty(9 * self._rows)
        _kernel("invert")(self._rows, matrix.pattern.diagonal, matrix.data, self._inverses)
        self.definite = bool(np.isfinite(self._inverses.sum()))

    def __call__(self, r: Floats) -> Floats:
        z = np.empty_like(r)
        _kernel("precondition")(self._rows, self._inverses, r, z, cupy().zeros(1))
        return z

    def solve(self, b: Floats, rtol: float) -> KrylovResult:
        """As `GaussSeidel.solve`."""
        if not self.definite:
            return KrylovResult(b, 0, False, b)
        return self.iterate(self._matrix, b, rtol, MAX_ITERATIONS)

    def iterate(self, matrix: BlockMatrix, b: Floats, rtol: float, limit: int) -> KrylovResult:
        """As `conjugate_gradients`, with its scalars on the GPU and `rtol` in the norm of M⁻¹."""
        limit, xp, inverses = _CHEAPER * limit, cupy(), self._inverses
        x, z, product, *p = xp.zeros((5, len(b)))
        r, sums = b.copy(), xp.zeros(2 * limit + 2)
        search, advance = _kernel("search_direction"), _kernel("advance")
        _kernel("precondition")(self._rows, inverses, r, z, sums)
        for first in range(0, limit, _BETWEEN_LOOKS):
            last = min(first + _BETWEEN_LOOKS, limit)
            for k in range(first, last):
                search(len(b), k, rtol**2, sums, *matrix.arrays, z, p[1 - k % 2], p[k % 2], product)
                advance(self._rows, k, FLAT, sums, inverses, p[k % 2], product, x, r, z)
            seen = fetch(sums[2 * first : 2 * last]).reshape(-1, 2)
            if first == 0:
                goal = rtol**2 * seen[0, 0]
            for k, (rz, curvature) in enumerate(seen, first):
                if not rz > goal:
                    return KrylovResult(x, k, bool(rz <= goal))
                if not curvature > FLAT * rz:
                    return KrylovResult(x, k + 1, False, p[k % 2])
        return KrylovResult(x, limit, False)


class JacobiFactoriser:
    """Stands in for `Factoriser` on a GPU, where block Jacobi is the only preconditioner."""

    name, exact, patience = "pcg", False, 0

    def __call__(self, matrix: BlockMatrix, modes: Callable[[], Floats]) -> BlockJacobi | None:
        inverse = BlockJacobi(matrix)
        return inverse if inverse.definite else None


def largest_by_segment(values: np.ndarray, segments: Rows, count: int) -> np.ndarray:
    """The largest magnitude among the values of each of `count` segments, on the host."""
    bits = cupy().zeros(count, np.int64)
    _kernel("largest")(len(values), values.astype(float), segments, bits)
    return fetch(bits).view(float)
