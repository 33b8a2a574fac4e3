"""Search directions for Newton's method: the Newton step, and directions of negative curvature.

The exact Hessian is tried first. If it is not definite, truncated conjugate gradients run on it,
with the projected or shifted Hessian as their preconditioner, until they meet negative curvature
(Nocedal & Wright 2006, §7.1).

With Lagrange multipliers the Hessian is a saddle-point matrix, and "definite" means definite on the
motions that keep the constraints: it has one negative eigenvalue for each multiplier, and no more.
Conjugate gradients then stay among those motions (projected CG; Nocedal & Wright, §16.3).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import ArpackError, LinearOperator, eigs

from ...graph.graph import Floats
from ...kernels.cuda.runtime import fetch, is_remote, put
from ...linalg import krylov
from ...linalg.cuda.blocks import JacobiFactoriser
from ...linalg.factoriser import Factoriser
from ...linalg.krylov import MAX_ITERATIONS, Inverse, KrylovResult, probe_vector
from ...linalg.system import KrylovSystem, pivoted_lu
from ..assembly.sparsity import BlockSparse, ElementPattern
from ..assembly.vectors import Mask
from .dirichlet import Stiffness
from .potential import Potential

_SHIFTS = 10.0 ** np.arange(-6, 7, 2)  # Of the diagonal, relative to its mean.
_SLOW_MODES = 16  # Eigenvalues that are examined, of a matrix that is not symmetric.
_TRUNCATED = 100  # Iterations on a Hessian that is not definite.


@dataclass
class Stats:
    """The work of a solve. The last two counts grow when its derivatives are evaluated."""

    solver: str = ""  # "cholesky" or "pcg".
    iterations: int = 0
    load_steps: int = 0
    factorisations: int = 0  # For "pcg", set-ups of multigrid.
    cg_iterations: int = 0
    evaluations: int = 0  # Of Hessians.
    forward_solves: int = 0  # One for each parameter, by the direct method.
    adjoint_solves: int = 0  # One for each output.


class NewtonStep(NamedTuple):
    """The solution of one iteration's linear system, and what the solve has shown."""

    newton: Floats
    error: float  # The relative tolerance that it was solved to.
    definite: bool = True  # As far as is known, the Hessian is.
    downhill: Floats | None = None  # A direction of negative curvature.
    blind: bool = False  # Whether it is taken with no line search, as it need not lead downhill.


class NoConvergence(Exception):
    """No equilibrium was reached under this load."""


class Directions:
    """The linear solves of Newton's method. `inverse` is the latest factorisation or multigrid."""

    def __init__(self, potential: Potential, stats: Stats) -> None:
        self.potential, self.balance, self.stats = potential, potential.balance, stats
        self.inverse: Inverse | None = None
        self._latest: tuple[ElementPattern, Factoriser] | None = None
        self._method, self._remote = "auto", is_remote(self.balance.fixed)
        self._factorised: BlockSparse | None = None  # The exact Hessian, if `inverse` is its.
        self._shift = 0
        self._minimised = ~self.balance.constrained  # The free entries that are no multipliers.
        if self.balance.multipliers is not None:
            self._minimised &= ~self.balance.multipliers
        self._saddle = self.balance.multipliers is not None

    @property
    def _factoriser(self) -> Factoriser | JacobiFactoriser:
        """For the pattern of the latest Hessian."""
        if self._remote:
            return JacobiFactoriser()
        pattern = self.potential.sparsity.pattern
        if self._latest is None or self._latest[0] is not pattern:
            shape = pattern.starts, pattern.neighbours, self.balance.width
            negative = np.count_nonzero(~self.balance.constrained & ~self._minimised)
            self._latest = pattern, Factoriser(*shape, self._method, negative=int(negative))
        return self._latest[1]

    def step(
        self, x: Floats, stiffness: Stiffness, b: Floats, rtol: float, near: bool, blind: bool
    ) -> NewtonStep:
        """Solve K step = b, to `rtol` if by iteration.

        If x is `near` the last one, the last factorisation is tried first, as a preconditioner.

        Follower forces may have an equilibrium that no descent leads to. If `blind`, they get
        Newton's own step, even where the symmetric part of their Jacobian is not definite.
        """
        if near and stiffness.is_symmetric and self._factorised is not None and not self._saddle:
            found = self._iterate(stiffness, b, rtol, self._factoriser.patience)
            if found.converged:
                return NewtonStep(found.x, rtol)
        if (inverse := self._factorise_exact(x, stiffness.symmetric)) is not None:
            if self._factoriser.exact and stiffness.is_symmetric:
                return NewtonStep(inverse(b), 0.0)
            found = self._iterate(stiffness, b, rtol)
            if found.converged:
                return NewtonStep(found.x, rtol)
            if found.iterations == MAX_ITERATIONS and not (self._factoriser.exact or self._remote):
                # Multigrid does not suit.
                self._method, self._latest, self._factorised = "cholesky", None, None
                return self.step(x, stiffness, b, rtol, False, blind)
        blind &= not (self._remote or stiffness.is_symmetric)
        if blind and (lu := pivoted_lu(stiffness.matrix)) is not None:
            self.stats.factorisations += 1
            self.inverse = self._factorised = None
            return NewtonStep(lu.solve(b), 0.0, False, blind=True)
        self._factorise_modified(x, stiffness, b)
        found = self._iterate(stiffness.symmetrised(), b, rtol, _TRUNCATED)
        downhill = found.negative_curvature
        newton = found.x if found.x.any() or downhill is None else downhill
        return NewtonStep(newton, rtol if found.converged else 1.0, False, downhill)

    def stability(
        self, x: Floats, stiffness: Stiffness, step: NewtonStep
    ) -> tuple[bool, Floats | None]:
        """Whether every small motion is resisted, and else perhaps a direction that is not."""
        matrix = stiffness.symmetric
        if not stiffness.is_symmetric and not step.definite:
            whole = stiffness.matrix.on_host() if self._remote else stiffness.matrix
            return _resists_slow_modes(whole, fetch(self._minimised)), None
        if step.definite and self._factoriser.exact:
            if self._factorise_exact(x, matrix) is not None:
                return True, None
            self._factorise_modified(x, stiffness, np.zeros(len(x)))
        # With a share in every mode, conjugate gradients cannot converge past a negative one.
        diagonal = np.abs(matrix.diagonal())
        probe = self._minimised * put(probe_vector(len(x)), self._remote)
        probe *= float(diagonal.max()) or 1.0
        found = self._iterate(stiffness.symmetrised(), probe, 1e-2 / np.sqrt(len(x)))
        v = found.negative_curvature
        bends = v is not None and v @ (matrix @ v) < -1e-12 * (v**2 @ diagonal)
        return found.converged and not self._factoriser.exact, v if bends else None

    def system(self, stiffness: Stiffness, inverse: Inverse | None, rtol: float) -> KrylovSystem:
        """For accurate solves with a Hessian, from the inverse of one that is near it."""
        definite = stiffness.is_symmetric and not self._saddle
        return KrylovSystem(stiffness.matrix, inverse, definite, rtol)

    def _iterate(
        self, stiffness: Stiffness, b: Floats, rtol: float, limit: int = MAX_ITERATIONS
    ) -> KrylovResult:
        assert self.inverse is not None
        if stiffness.is_symmetric and self._saddle:
            start = self.inverse(b)  # It meets the constraints, which a shift leaves as they are.
            rest = np.where(self._minimised, b - stiffness.matrix @ start, 0.0)
            rtol *= float(np.linalg.norm(b) / (np.linalg.norm(rest) or 1))
            found = krylov.conjugate_gradients(stiffness.matrix, rest, self.inverse, rtol, limit)
            found = found._replace(x=start + found.x)
        elif stiffness.is_symmetric:
            found = krylov.conjugate_gradients(stiffness.matrix, b, self.inverse, rtol, limit)
        else:
            found = krylov.nonsymmetric_solve(stiffness.matrix, b, self.inverse, rtol**2)
        self.stats.cg_iterations += found.iterations
        return found

    def _factorise(self, x: Floats, matrix: BlockSparse) -> Inverse | None:
        self.inverse = self._factorised = None  # Frees their memory first.
        self.inverse = self._factoriser(matrix, lambda: self.balance.modes(x))
        self.stats.solver = self._factoriser.name
        self.stats.factorisations += 1
        return self.inverse

    def _factorise_exact(self, x: Floats, matrix: BlockSparse) -> Inverse | None:
        same = self._factorised is not None and all(
            np.array_equal(getattr(self._factorised, part), getattr(matrix, part))
            for part in ("data", "indices")
        )
        if not same and self._factorise(x, matrix) is not None:
            self._factorised = matrix
        return self.inverse

    def _projected(self, x: Floats) -> Stiffness:
        self.stats.evaluations += 1
        return self.potential.stiffness(self.potential.hessian(x, projected=True, primal_dual=True))

    def _factorise_modified(self, x: Floats, stiffness: Stiffness, b: Floats) -> None:
        """Factorise a modified Hessian: projected if terms ask, and shifted until definite."""
        balance, places = self.balance, stiffness.sparsity.diagonal
        if balance.jacobian.projects:
            matrix = self._projected(x).symmetric
            if self._factorise(x, matrix) is not None:
                return
        else:
            matrix = stiffness.symmetric.copy()
        entries = matrix.data.reshape(-1)
        diagonal, free = entries[places], self._minimised
        scale = np.abs(diagonal[free]).mean() or np.abs(b).max() / balance.extent(x) or 1
        if not self._factoriser.exact:  # Multigrid cannot tell, so make the diagonal dominant.
            diagonal = np.maximum(diagonal, abs(matrix) @ np.ones_like(x) - np.abs(diagonal))
        for shift in range(max(self._shift - 1, 0), len(_SHIFTS)):
            entries[places] = diagonal + _SHIFTS[shift] * scale * free
            if self._factorise(x, matrix) is not None:
                self._shift = shift
                return
        raise NoConvergence("no shift makes the Hessian definite")


def _resists_slow_modes(matrix: sparse.bsr_array, moving: Mask) -> bool:
    """Whether the eigenvalues nearest zero, where buckling shows, have positive real parts.

    They are those of the motions of the `moving` entries, under any constraints.
    """
    if (factors := pivoted_lu(matrix)) is None:
        return False
    size = len(moving)
    inverse = LinearOperator((size, size), lambda b: moving * factors.solve(moving * b.ravel()))
    if np.count_nonzero(moving) < 3 * _SLOW_MODES:
        reciprocals = np.linalg.eigvals(inverse @ np.eye(size))
    else:
        try:
            reciprocals = eigs(inverse, _SLOW_MODES, v0=probe_vector(size))[0]
        except ArpackError:
            return False
    return bool((reciprocals.real >= -1e-12 * np.abs(reciprocals).max()).all())
