"""Sparse matrices of 3 × 3 blocks on a GPU, and conjugate gradients with their diagonal blocks."""

from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from ...kernels.cuda.runtime import Launch, cupy, fetch, kernel, text_beside
from ..krylov import FLAT, MAX_ITERATIONS, Iterated

if TYPE_CHECKING:
    from ...energy.assembly.sparsity import Pattern

_CHEAPER = 30  # How many of these iterations stand for one with a stronger preconditioner.
_BETWEEN_LOOKS = 16  # Iterations. Each look makes the host wait for the GPU.


def _kernel(name: str) -> Launch:
    return _loaded(cupy(), name)


@cache
def _loaded(library: Any, name: str) -> Launch:
    return kernel(text_beside(__file__, "blocks.cu"), name)


class BlockMatrix:
    """What Newton's method uses of SciPy's `bsr_array`, for a symmetric pattern."""

    def __init__(self, pattern: "Pattern", data: Any) -> None:
        assert data.shape[1:] == (3, 3)
        self.pattern, self.data, self.indices = pattern, data, pattern.neighbours
        self.shape = 3 * pattern.shape[0], 3 * pattern.shape[1]
        self.arrays = pattern.starts, pattern.neighbours, data

    def __matmul__(self, x: Any) -> Any:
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

    def diagonal(self) -> Any:
        return self.data[self.pattern.diagonal].reshape(-1, 9)[:, ::4].flatten()

    def on_host(self) -> Any:
        return sparse.bsr_array(tuple(map(fetch, self.arrays[::-1])), self.shape)


class BlockJacobi:
    """The inverse of a symmetric matrix's diagonal blocks, if they are `definite`."""

    def __init__(self, matrix: BlockMatrix) -> None:
        self._matrix, self._rows = matrix, matrix.pattern.shape[0]
        self._inverses = cupy().empty(9 * self._rows)
        _kernel("invert")(self._rows, matrix.pattern.diagonal, matrix.data, self._inverses)
        self.definite = bool(np.isfinite(self._inverses.sum()))

    def __call__(self, r: Any) -> Any:
        z = np.empty_like(r)
        _kernel("precondition")(self._rows, self._inverses, r, z, cupy().zeros(1))
        return z

    def solve(self, b: Any, rtol: float) -> Iterated:
        """As `GaussSeidel.solve`."""
        if not self.definite:
            return Iterated(b, 0, False, b)
        return self.iterate(self._matrix, b, rtol, MAX_ITERATIONS)

    def iterate(self, matrix: BlockMatrix, b: Any, rtol: float, limit: int) -> Iterated:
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
                    return Iterated(x, k, bool(rz <= goal))
                if not curvature > FLAT * rz:
                    return Iterated(x, k + 1, False, p[k % 2])
        return Iterated(x, limit, False)


class JacobiFactoriser:
    """Stands for `Factoriser`."""

    name, exact, patience = "pcg", False, 0

    def __call__(self, matrix: BlockMatrix, modes: Any = None) -> BlockJacobi | None:
        inverse = BlockJacobi(matrix)
        return inverse if inverse.definite else None


def largest_by_part(values: Any, parts: Any, count: int) -> np.ndarray:
    """In magnitude, on the host."""
    bits = cupy().zeros(count, np.int64)
    _kernel("largest")(len(values), values.astype(float), parts, bits)
    return fetch(bits).view(float)
