"""Linear solves for time steps, in which inertia keeps the Hessian well conditioned.

Conjugate gradients then need nothing better than symmetric Gauss-Seidel. Scale the diagonal blocks
to the identity, so that the matrix is I + U + Uᵀ. With t = (I + U)⁻¹p, the preconditioned product
is t + (I + Uᵀ)⁻¹(p − t), which costs no more than a plain one (Eisenstat 1981).
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...graph.graph import Floats
from ...kernels.kernel import Kernel, address
from ...kernels.loops import native_loop
from ...linalg.cuda.blocks import BlockJacobi
from ...linalg.krylov import Iterated, conjugate_gradients
from ...linalg.solve import System
from ..assembly.native.state import ENTER, LEAVE, MULTIPLY, PREPARE, Sweeps
from ..assembly.sparsity import Pattern
from .convergence import TOLERANCE
from .directions import Directions, Stats, Step
from .potential import Objective, Stiffness

_PATIENCE = 600  # Iterations that cost about as much as a factorisation or a multigrid solve.
_TIGHTEST, _LOOSEST, _FOR_DERIVATIVES = 1e-5, 3e-2, 1e-8  # Relative residuals.
_WORST_CONDITION = 3e4
_FEWEST = 100  # Below this many unknowns, a factorisation is as quick as Python's part of CG.


class GaussSeidel:
    """A symmetric matrix of 3 × 3 blocks, preconditioned from both sides."""

    def __init__(self, matrix: Any, pattern: Pattern) -> None:
        rows, above = pattern.shape[0], len(pattern.neighbours) // 2
        self._vector = np.empty(3 * rows)
        memory = {
            "starts": pattern.starts,
            "neighbours": pattern.neighbours,
            "diagonal": pattern.diagonal,
            "blocks": matrix.data,
            "roots": np.empty(6 * rows),
            "upper": np.empty(9 * above),
            "firsts": np.empty(rows + 1, np.int32),
            "columns": np.empty(above, np.int32),
            "vector": self._vector,
            "work": np.empty(3 * rows),
        }
        self._job: Any = Sweeps(**{name: address(array) for name, array in memory.items()})
        loop = native_loop("linalg.native.gauss_seidel", "sweeps", "the Gauss-Seidel sweeps")
        self._call = Kernel(loop.address, memory, state=self._job).bind()
        self._job.rows, self._job.task = rows, PREPARE
        self._call()

    def _apply(self, task: int, vector: Floats) -> Floats:
        """The result is good until the next call."""
        self._vector[:], self._job.task = vector, task
        self._call()
        return self._vector

    def __matmul__(self, vector: Floats) -> Floats:
        return self._apply(MULTIPLY, vector)

    def solve(self, b: Floats, rtol: float) -> Iterated:
        """`downhill` only says whether the matrix proved indefinite."""
        if not self._job.definite:
            return Iterated(b, 0, False, b)
        found = conjugate_gradients(self, self._apply(ENTER, b), lambda r: r, rtol, _PATIENCE)
        return found._replace(x=self._apply(LEAVE, found.x).copy())


class Relaxed(Directions):
    """Tries Gauss-Seidel first. Each time that is too slow, it waits twice as long to try again."""

    def __init__(self, objective: Objective, stats: Stats, inertia: Floats) -> None:
        """`inertia` is its part of the Hessian's diagonal."""
        super().__init__(objective, stats)
        self._inertia, self._extra = inertia, 0.0
        self._suits = self.balance.width == 3 and len(self.balance.held) >= _FEWEST
        self._waiting, self._wait = 0, 4
        self._imbalance, self._condition = np.inf, 1.0
        free = ~self.balance.pinned
        self._weights = free / np.where(free, inertia * float(free.sum()), 1.0)

    def _may_relax(self, stiffness: Stiffness) -> bool:
        """Also estimates the condition number: the diagonal, beside inertia's part of it."""
        diagonal = stiffness.matrix.data.reshape(-1)[stiffness.sparsity.diagonal]
        self._condition, self._waiting = abs(float(diagonal @ self._weights)), self._waiting - 1
        suits = self._remote or (self._suits and self._condition < _WORST_CONDITION)
        return suits and stiffness.is_symmetric and self._waiting < 0

    def _prepared(self, matrix: Any) -> GaussSeidel | BlockJacobi:
        """Sweeps go row by row, so a GPU makes do with the diagonal blocks."""
        if self._remote:
            return BlockJacobi(matrix)
        return GaussSeidel(matrix, self.objective.sparsity.pattern)

    def _relax(self, matrix: GaussSeidel | BlockJacobi, b: Floats, rtol: float) -> Iterated:
        # A residual understates the error in rigid motions by the root of the condition number.
        found = matrix.solve(b, max(rtol / max(self._condition**0.5 / 10, 1), 1e-14))
        self.stats.cg_iterations += found.iterations
        if found.converged:
            self.stats.solver, self._wait = "pcg", max(self._wait - 1, 4)
        elif found.downhill is None:
            self._waiting, self._wait = self._wait, 2 * self._wait
        return found

    def step(
        self, x: Floats, stiffness: Stiffness, b: Floats, rtol: float, near: bool, blind: bool
    ) -> Step:
        if self._may_relax(stiffness):
            # A solve need be no better than Newton's last step was (Eisenstat & Walker 1996).
            before, self._imbalance = self._imbalance, float(np.linalg.norm(b))
            gain = self._imbalance / before if 0 < before < np.inf else 1.0
            loose = min(max(gain**2, _TIGHTEST), _LOOSEST)
            found = self._relax(self._prepared(stiffness.matrix), b, loose)
            if found.converged:
                return Step(found.x, loose)
            if (
                found.downhill is not None
                and (shifted := self._shifted(x, stiffness, b)) is not None
            ):
                return Step(shifted, 1.0, definite=False)
        return super().step(x, stiffness, b, rtol, near, blind)

    def _shifted(self, x: Floats, stiffness: Stiffness, b: Floats) -> Floats | None:
        """With the found elements projected, and just enough more inertia to make it definite.

        More inertia is a shorter time step. Finding how much costs a small part of projecting every
        element of the mesh, for about as many of Newton's steps.
        """
        matrix, sparsity = stiffness.matrix.copy(), stiffness.sparsity
        entries = matrix.data.reshape(-1)
        entries += self.objective.projection(x)
        diagonal, least = entries[sparsity.diagonal], max(self._extra / 4, 0.03)
        for extra in (0, *[least * 4**k for k in range(20)]):
            entries[sparsity.diagonal] = diagonal + extra * self._inertia
            found = self._relax(self._prepared(matrix), b, _LOOSEST)
            if found.downhill is None:
                self._extra = extra or self._extra
                return found.x if found.converged else None
        return None

    def stability(self, x: Floats, stiffness: Stiffness, step: Step) -> tuple[bool, Floats | None]:
        """Not examined: a motion may pass through unstable states."""
        return True, None

    def solver(self, x: Floats, projected: bool) -> Callable[[Floats, bool], Floats | None]:
        """For derivatives: accurate solves with the Hessian at x, or with its transpose."""
        self.stats.evaluations += 1
        stiffness = self.objective.constrained(self.objective.hessian(x, projected))
        relaxed = self._prepared(stiffness.matrix) if self._may_relax(stiffness) else None
        system: System | None = None

        def solve(b: Floats, transposed: bool) -> Floats | None:
            nonlocal system
            if system is None:
                if relaxed and (found := self._relax(relaxed, b, _FOR_DERIVATIVES)).converged:
                    return found.x
                inverse = self._factorise_exact(x, stiffness.symmetric)
                system = System(stiffness.matrix, inverse, stiffness.is_symmetric, TOLERANCE)
            return system.solve(b, transposed)

        return solve
