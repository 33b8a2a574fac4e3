"""Inexact Newton steps for implicit time stepping.

Inertia keeps the Hessian well conditioned, so conjugate gradients need nothing better than
Gauss-Seidel, and only a loose tolerance. Where that is slow, the solvers of statics take over.
"""

from collections.abc import Callable

import numpy as np

from ...graph.graph import Floats
from ...linalg.cuda.blocks import BlockJacobi
from ...linalg.factoriser import Factoriser
from ...linalg.gauss_seidel import GaussSeidel
from ...linalg.krylov import KrylovResult
from ...linalg.system import KrylovSystem
from ..assembly.sparsity import BlockSparse
from .convergence import TOLERANCE
from .directions import Directions, NewtonStep, Stats
from .dirichlet import Stiffness
from .potential import Potential

_TIGHTEST, _LOOSEST, _FOR_DERIVATIVES = 1e-5, 3e-2, 1e-8  # Relative residuals.
_WORST_CONDITION = 3e4
_SLOW = 50  # Iterations, beyond which it is worth asking what a factorisation would cost.
_SWEEP_WORK = 20  # The operations of one that take as long as an iteration, for each entry.
_FEWEST = 100  # Below this many unknowns, a factorisation is as quick as Python's part of CG.


class InexactNewton(Directions):
    """Tries Gauss-Seidel first. Each time that is too slow, it waits twice as long to try again."""

    weight = 1.0  # The present step's factor on the inertia.

    def __init__(self, potential: Potential, stats: Stats, inertia: Floats) -> None:
        """`inertia` is its part of the Hessian's diagonal."""
        super().__init__(potential, stats)
        self._inertia, self._extra = inertia, 0.0
        self._suits = self.balance.width == 3 and len(self.balance.fixed) >= _FEWEST
        self._suits &= not self._saddle
        if self._suits and self.balance.jacobian.constant and not self._remote:
            self._suits = not self._factoriser.exact  # One factorisation serves all steps.
        self._waiting, self._wait = 0, 4
        self._residual, self._condition = np.inf, 1.0
        free = ~self.balance.constrained & (inertia > 0)
        self._weights = free / np.where(free, inertia * float(free.sum()), 1.0)

    def _may_iterate(self, stiffness: Stiffness) -> bool:
        """Whether to iterate. The condition number is estimated as the diagonal over inertia's."""
        diagonal = stiffness.diagonal()
        self._condition = abs(float(diagonal @ self._weights)) / self.weight
        self.potential.condition = 0.0 if self.balance.jacobian.constant else self._condition
        self._waiting -= 1
        suits = self._remote or (self._suits and self._condition < _WORST_CONDITION)
        return suits and stiffness.is_symmetric and self._waiting < 0

    def _prepared(self, matrix: BlockSparse) -> GaussSeidel | BlockJacobi:
        """Sweeps go row by row, so a GPU makes do with the diagonal blocks."""
        if self._remote:
            return BlockJacobi(matrix)
        return GaussSeidel(matrix, self.potential.sparsity.pattern)

    def _pcg(self, matrix: GaussSeidel | BlockJacobi, b: Floats, rtol: float) -> KrylovResult:
        # A residual understates the error in rigid motions by the root of the condition number.
        found = matrix.solve(b, max(rtol / max(self._condition**0.5 / 10, 1), 1e-14))
        self.stats.cg_iterations += found.iterations
        if found.converged and not self._is_dear(found.iterations):
            self.stats.solver, self._wait = "pcg", max(self._wait - 1, 4)
        elif found.negative_curvature is None:
            self._waiting, self._wait = self._wait, 2 * self._wait
        return found

    def _is_dear(self, iterations: int) -> bool:
        """Whether a factorisation costs less. Pairs in contact would need an analysis each time."""
        pattern = self.potential.sparsity.pattern
        if iterations < _SLOW or pattern is not self.balance.jacobian.pattern:
            return False
        work, factoriser = _SWEEP_WORK * iterations * 9 * len(pattern.neighbours), self._factoriser
        return (
            isinstance(factoriser, Factoriser)
            and factoriser.exact
            and factoriser.analysis.work < work
        )

    def step(
        self, x: Floats, stiffness: Stiffness, b: Floats, rtol: float, near: bool, blind: bool
    ) -> NewtonStep:
        if self._may_iterate(stiffness):
            # A solve need be no better than Newton's last step was (Eisenstat & Walker 1996).
            before, self._residual = self._residual, float(np.linalg.norm(b))
            gain = self._residual / before if 0 < before < np.inf else 1.0
            loose = min(max(gain**2, _TIGHTEST), _LOOSEST)
            found = self._pcg(self._prepared(stiffness.matrix), b, loose)
            if found.converged:
                return NewtonStep(found.x, loose)
            indefinite = found.negative_curvature is not None
            if indefinite and (shifted := self._shifted(x, stiffness, b)) is not None:
                return NewtonStep(shifted, 1.0, definite=False)
        return super().step(x, stiffness, b, rtol, near, blind)

    def _shifted(self, x: Floats, stiffness: Stiffness, b: Floats) -> Floats | None:
        """With the dynamic terms projected, and just enough more inertia to make it definite.

        More inertia is a shorter time step. Finding how much costs a small part of projecting every
        element of the mesh, for about as many of Newton's steps.
        """
        matrix, sparsity = stiffness.matrix.copy(), stiffness.sparsity
        entries = matrix.data.reshape(-1)
        entries += self.potential.projection(x)
        diagonal, least = entries[sparsity.diagonal], max(self._extra / 4, 0.03)
        for extra in (0, *[least * 4**k for k in range(20)]):
            entries[sparsity.diagonal] = diagonal + extra * self.weight * self._inertia
            found = self._pcg(self._prepared(matrix), b, _LOOSEST)
            if found.negative_curvature is None:
                self._extra = extra or self._extra
                return found.x if found.converged else None
        return None

    def stability(
        self, x: Floats, stiffness: Stiffness, step: NewtonStep
    ) -> tuple[bool, Floats | None]:
        """Not examined: a motion may pass through unstable states."""
        return True, None

    def solver(self, x: Floats, projected: bool) -> Callable[[Floats, bool], Floats | None]:
        """For derivatives: accurate solves with the Hessian at x, or with its transpose."""
        self.stats.evaluations += 1
        stiffness = self.potential.stiffness(self.potential.hessian(x, projected))
        prepared = self._prepared(stiffness.matrix) if self._may_iterate(stiffness) else None
        system: KrylovSystem | None = None

        def solve(b: Floats, transposed: bool) -> Floats | None:
            nonlocal system
            if system is None:
                if prepared and (found := self._pcg(prepared, b, _FOR_DERIVATIVES)).converged:
                    return found.x
                inverse = self._factorise_exact(x, stiffness.symmetric)
                system = self.system(stiffness, inverse, TOLERANCE)
            return system.solve(b, transposed)

        return solve
