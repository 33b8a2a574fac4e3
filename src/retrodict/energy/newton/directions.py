"""The linear algebra of Newton's method: steps, negative curvature, and the count of work.

The exact Hessian is tried first. If it is not definite, conjugate gradients run on it, with the
projected or shifted Hessian as their preconditioner, until they meet negative curvature
(Nocedal & Wright 2006, §7.1).
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse.linalg import ArpackError, LinearOperator, eigs

from ...graph.graph import Floats
from ...kernels.cuda.runtime import is_remote, put
from ...linalg.cuda.blocks import JacobiFactoriser
from ...linalg.factoriser import Factoriser, Inverse, irregular, pivoted
from ...linalg.krylov import MAX_ITERATIONS, Iterated, conjugate_gradients, minimal_residual
from ..assembly.sparsity import Pattern
from .potential import Objective, Stiffness

_SHIFTS = 10.0 ** np.arange(-6, 7, 2)  # Beside the mean diagonal entry.
_SLOW_MODES = 16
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


class Step(NamedTuple):
    newton: Floats
    error: float  # The relative tolerance that it was solved to.
    definite: bool = True  # As far as is known, the Hessian is.
    downhill: Floats | None = None  # A direction of negative curvature.
    blind: bool = False  # It need not lead downhill.


class Stuck(Exception):
    """No equilibrium was reached under this load."""


class Directions:
    """Holds the latest factorisation, as `inverse`."""

    def __init__(self, objective: Objective, stats: Stats) -> None:
        self.objective, self.balance, self.stats = objective, objective.balance, stats
        self.inverse: Inverse | None = None
        self._latest: tuple[Pattern, Factoriser] | None = None
        self._method, self._remote = "auto", is_remote(self.balance.held)
        self._factorised: Any = None  # The exact Hessian that `inverse` belongs to, if any.
        self._shift = 0

    @property
    def _factoriser(self) -> Factoriser | JacobiFactoriser:
        """For the pattern of the latest Hessian."""
        if self._remote:
            return JacobiFactoriser()
        pattern = self.objective.sparsity.pattern
        if self._latest is None or self._latest[0] is not pattern:
            shape = pattern.starts, pattern.neighbours, self.balance.width
            self._latest = pattern, Factoriser(*shape, self._method)
        return self._latest[1]

    def step(
        self, x: Floats, stiffness: Stiffness, b: Floats, rtol: float, near: bool, blind: bool
    ) -> Step:
        """`rtol` is for iterative solves. If x is `near` the last one, its factors may serve.

        Follower forces may have an equilibrium that no descent leads to. If `blind`, they get
        Newton's own step, even where the symmetric part of their Jacobian is not definite.
        """
        if near and stiffness.is_symmetric and self._factorised is not None:
            found = self._iterate(stiffness, b, rtol, self._factoriser.patience)
            if found.converged:
                return Step(found.x, rtol)
        if (inverse := self._factorise_exact(x, stiffness.symmetric)) is not None:
            if self._factoriser.exact and stiffness.is_symmetric:
                return Step(inverse(b), 0.0)
            found = self._iterate(stiffness, b, rtol)
            if found.converged:
                return Step(found.x, rtol)
            if found.iterations == MAX_ITERATIONS and not (self._factoriser.exact or self._remote):
                # Multigrid does not suit.
                self._method, self._latest, self._factorised = "cholesky", None, None
                return self.step(x, stiffness, b, rtol, False, blind)
        blind &= not self._remote
        if blind and not stiffness.is_symmetric and (lu := pivoted(stiffness.matrix)) is not None:
            self.stats.factorisations += 1
            self.inverse = self._factorised = None
            return Step(lu.solve(b), 0.0, False, blind=True)
        self._factorise_modified(x, stiffness, b)
        found = self._iterate(stiffness.symmetrised(), b, rtol, _TRUNCATED)
        newton = found.x if found.x.any() or found.downhill is None else found.downhill
        return Step(newton, rtol if found.converged else 1.0, False, found.downhill)

    def stability(self, x: Floats, stiffness: Stiffness, step: Step) -> tuple[bool, Floats | None]:
        """Whether every small motion is resisted, and else perhaps a direction that is not."""
        matrix = stiffness.symmetric
        if not stiffness.is_symmetric and not step.definite:
            return _resists_slow_modes(
                stiffness.matrix.on_host() if self._remote else stiffness.matrix
            ), None
        if step.definite and self._factoriser.exact:
            if self._factorise_exact(x, matrix) is not None:
                return True, None
            self._factorise_modified(x, stiffness, np.zeros(len(x)))
        # With a share in every mode, conjugate gradients cannot converge past a negative one.
        diagonal = np.abs(matrix.diagonal())
        probe = np.where(
            self.balance.pinned,
            0,
            (float(diagonal.max()) or 1.0) * put(irregular(len(x)), self._remote),
        )
        found = self._iterate(stiffness.symmetrised(), probe, 1e-2 / np.sqrt(len(x)))
        v = found.downhill
        bends = v is not None and v @ (matrix @ v) < -1e-12 * (v**2 @ diagonal)
        return found.converged and not self._factoriser.exact, v if bends else None

    def _iterate(
        self, stiffness: Stiffness, b: Floats, rtol: float, limit: int = MAX_ITERATIONS
    ) -> Iterated:
        assert self.inverse is not None
        if stiffness.is_symmetric:
            found = conjugate_gradients(stiffness.matrix, b, self.inverse, rtol, limit)
        else:
            found = minimal_residual(stiffness.matrix, b, self.inverse, rtol**2)
        self.stats.cg_iterations += found.iterations
        return found

    def _factorise(self, x: Floats, matrix: Any) -> Inverse | None:
        self.inverse = self._factorised = None  # Frees their memory first.
        self.inverse = self._factoriser(matrix, lambda: self.balance.modes(x))
        self.stats.solver = self._factoriser.name
        self.stats.factorisations += 1
        return self.inverse

    def _factorise_exact(self, x: Floats, matrix: Any) -> Inverse | None:
        same = self._factorised is not None and all(
            np.array_equal(getattr(self._factorised, part), getattr(matrix, part))
            for part in ("data", "indices")
        )
        if not same and self._factorise(x, matrix) is not None:
            self._factorised = matrix
        return self.inverse

    def _projected(self, x: Floats) -> Stiffness:
        self.stats.evaluations += 1
        return self.objective.constrained(self.objective.hessian(x, projected=True, guided=True))

    def _factorise_modified(self, x: Floats, stiffness: Stiffness, b: Floats) -> None:
        """Of a definite matrix near the Hessian: projected if terms ask, and shifted if need be."""
        balance, places = self.balance, stiffness.sparsity.diagonal
        if balance.jacobian.projects:
            matrix = self._projected(x).symmetric
            if self._factorise(x, matrix) is not None:
                return
        else:
            matrix = stiffness.symmetric.copy()
        entries = matrix.data.reshape(-1)
        diagonal = entries[places]
        scale = np.abs(diagonal[~balance.pinned]).mean() or np.abs(b).max() / balance.extent(x) or 1
        if not self._factoriser.exact:  # Multigrid cannot tell, so make the diagonal dominant.
            diagonal = np.maximum(diagonal, abs(matrix) @ np.ones_like(x) - np.abs(diagonal))
        for shift in range(max(self._shift - 1, 0), len(_SHIFTS)):
            entries[places] = diagonal + _SHIFTS[shift] * scale
            if self._factorise(x, matrix) is not None:
                self._shift = shift
                return
        raise Stuck("no shift makes the Hessian definite")


def _resists_slow_modes(matrix: Any) -> bool:
    """Whether the eigenvalues nearest zero, where buckling shows, have positive real parts."""
    size = matrix.shape[0]
    if size < 3 * _SLOW_MODES:
        return bool((np.linalg.eigvals(matrix.toarray()).real > 0).all())
    if (factors := pivoted(matrix)) is None:
        return False
    inverse = LinearOperator(matrix.shape, factors.solve, dtype=float)
    try:
        reciprocals = eigs(inverse, _SLOW_MODES, v0=irregular(size), return_eigenvectors=False)
    except ArpackError:
        return False
    return bool((reciprocals.real > 0).all())
