"""The total potential energy, as Newton's method sees it: value, gradient and Hessian.

`Balance` is the structure of a problem, which is analysed once. `Potential` adds the
numbers of one solve, and the load factor.
"""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...errors import SolveError, first_few
from ...graph.graph import Floats, Indices
from ...kernels.cuda.runtime import fetch, namespace, put
from ...linalg.multigrid import rigid_body_modes
from ..assembly.connectivity import RowAccess
from ..assembly.matrices import AssembledJacobian
from ..assembly.sparsity import BlockSparse
from ..assembly.vectors import Assembly, Mask
from .components import Components
from .dirichlet import DirichletPattern, Stiffness

_components = lru_cache(8)(Components)


class DegreesOfFreedom(NamedTuple):
    """What a solver may know of the meaning of its unknown. Each array is flat, as that is.

    Attributes:
        rest: If it is a displacement, the positions that it starts from. They give only scales.
        multipliers: Its entries that are Lagrange multipliers, in which the energy is linear. A
            solution is then a saddle point: a minimum under the constraints that they enforce.
    """

    rest: Floats | None = None
    multipliers: Mask | None = None


PLAIN = DegreesOfFreedom()


class Balance:
    """The equations of equilibrium of an assembled energy, without their numbers.

    The first of its arrays is the unknown, in rows of `width` numbers. An entry is `fixed` if a
    Dirichlet condition prescribes it, and an `orphan` if no element gives it any stiffness, so that
    it stays where it starts. Both kinds are `constrained`, and the others are free.
    """

    def __init__(
        self,
        total: Assembly,
        width: int,
        fixed: Mask,
        dofs: DegreesOfFreedom = PLAIN,
        labels: Indices | None = None,
    ) -> None:
        self.width, self.fixed, (self.rest, self.multipliers) = width, fixed, dofs
        self.labels = np.arange(len(fixed) // width) if labels is None else labels  # Of rows.
        self.energy = _only(total, conservative=True)
        self.residual = total.gradient(0)
        self.forces = _only(self.residual, conservative=False)  # Those that have no energy.
        self.jacobian = AssembledJacobian(self.residual, 0, (width, width), square=True)
        pattern = self.jacobian.pattern
        self.components, self._coupled = _components(pattern, width), pattern.coupled
        self.orphan = ~pattern.coupled.repeat(width) & ~fixed
        self.constrained = fixed | self.orphan
        self.sparsity = DirichletPattern(pattern, self.constrained, width)
        self.detections = total.detections
        dynamic = tuple(term for term in self.residual.terms if term.detection)
        self.contact = replace(self.residual, terms=dynamic)
        self.primal_duals = [term.primal_dual for term in total.terms if term.primal_dual]
        self.step_jacobian = self.jacobian  # For Newton's steps, with any primal-dual models in it.
        if self.primal_duals:
            models = tuple(t.primal_dual.model if t.primal_dual else t for t in total.terms)
            gradient = replace(total, terms=models).gradient(0)
            self.step_jacobian = AssembledJacobian(gradient, 0, (width, width), square=True)

    def working(self) -> "Balance":
        """Where it is to be solved: itself, or a copy with its arrays on the current GPU."""
        if self.energy.gpu is None:
            return self
        moved, pattern = copy.copy(self), self.jacobian.pattern.on_gpu()
        moved.fixed, moved.orphan = put(self.fixed), put(self.orphan)
        moved.rest = None if self.rest is None else put(self.rest)
        moved.constrained = moved.fixed | moved.orphan
        moved.jacobian = self.jacobian.on_gpu(pattern)
        moved.step_jacobian = self.step_jacobian.on_gpu(pattern)
        moved.components = Components(self.jacobian.pattern, self.width, remote=True)
        moved.sparsity = DirichletPattern(pattern, moved.constrained, self.width)
        return moved

    def may_load_orphans(self) -> bool:
        """Whether any term reaches an entry that has no stiffness."""
        orphan, terms = self.orphan.reshape(-1, self.width), self.residual.terms
        reached = (t.detection or orphan[a.rows(t.count)].any() for t in terms for a in t.outputs)
        return bool(orphan.any()) and any(reached)

    def on_free(self, vector: Floats) -> Floats:
        """With its constrained entries zeroed."""
        return np.where(self.constrained, 0.0, vector)

    def positions(self, x: Floats) -> Floats:
        return x if self.rest is None else self.rest + x

    def magnitudes(self, x: Floats) -> Floats:
        """The sizes whose rounding the forces show. Contact reads positions, and not only x."""
        return (
            np.abs(x) + np.abs(self.rest)
            if self.detections and self.rest is not None
            else np.abs(x)
        )

    def modes(self, x: Floats) -> Floats:
        """The near-nullspace, for multigrid."""
        return (
            rigid_body_modes(self.positions(x).reshape(-1, self.width)) * ~self.constrained[:, None]
        )

    def extent(self, x: Floats) -> float:
        """A length that is natural to the unknown."""
        rows = fetch(self.positions(x)).reshape(-1, self.width)[self._coupled]
        return np.ptp(rows, axis=0).max() or np.abs(rows).max() or 1.0


def _only(assembly: Assembly, conservative: bool) -> Assembly:
    terms = tuple(term for term in assembly.terms if term.conservative == conservative)
    return replace(assembly, terms=terms)


class Potential:
    """The equations with their numbers, under the load factor `load`, which rises from 0 to 1.

    If no term is marked as a load, the residual at the start stands for the load: the part of it
    that is not applied yet is subtracted, which makes Newton's homotopy.
    """

    scale = 0.0  # A distance to measure errors by, where the unknown travels less far.
    extent = 0.0  # If it is known, one size for all components.
    condition = 0.0  # In a nonlinear time step, the ratio of stiffness to inertia.
    _others: Sequence[Floats]
    _constant_hessian: BlockSparse | None = None  # It is kept until a number that it reads changes.

    def __init__(self, balance: Balance) -> None:
        self.balance, self.sparsity = balance, balance.sparsity
        self.load, self._initial_residual = 1.0, namespace(balance.fixed).zeros(len(balance.fixed))

    def pose(self, arrays: Sequence[Floats]) -> None:
        """Take these numbers, the first of which is the start."""
        if self._constant_hessian is not None:
            reads = self.balance.jacobian.reads
            if not all(np.array_equal(arrays[i], self._others[i - 1]) for i in reads):
                self._constant_hessian = None
        self.start, self._others = arrays[0], arrays[1:]
        self._energies: list[tuple[Floats, float, float]] = []  # With their x and load.
        self._duals: dict[int, Floats] = {}

    def check(self) -> None:
        """Raise unless a solve can begin at the start, and note the residual there."""
        balance, arrays = self.balance, self.arrays(self.start)
        for detection in balance.detections:
            detection.finder.check(detection.given(arrays))
        if not np.isfinite(self.energy(self.start)):
            self._name_infinite_elements()
        residual = balance.residual(arrays)[0]
        if len(loose := fetch(np.flatnonzero(balance.orphan & (residual != 0)))):
            raise SolveError(
                f"row {loose[0] // balance.width} is under a force, and nothing resists it: it is "
                "in no element that has stiffness. Hold it fixed, or take the load off it."
            )
        if not any(term.load for term in balance.residual.terms):
            self._initial_residual = residual

    def _name_infinite_elements(self) -> None:
        arrays, balance = self.arrays(self.start), self.balance
        for term in (term.at(arrays) for term in balance.energy.terms):
            each = namespace(self.start).zeros(term.count)
            replace(term, outputs=(RowAccess(0, 1),)).add_to([each], arrays)
            if len(bad := np.flatnonzero(~np.isfinite(fetch(each)))):
                bad = bad if term.labels is None else np.unique(term.labels[bad])
                raise SolveError(
                    f"the energy {term.name} is not finite at the start, in {len(bad)} elements: "
                    f"{first_few(bad)}. Start from a shape in which none is inverted or collapsed, "
                    "and check their parameters."
                )

    def arrays(self, x: Floats) -> list[Floats]:
        return [x, *self._others]

    def energy(self, x: Floats) -> float:
        for known, load, value in self._energies:
            if known is x and load == self.load:
                return value
        value = float(self.balance.energy(self.arrays(x), self.load)[0][0])
        if self.load != 1:
            value -= (1 - self.load) * float(self._initial_residual @ (x - self.start))
        self._energies = [(x, self.load, value), *self._energies[:3]]
        return value

    def gradient(self, x: Floats) -> Floats:
        """The residual, which also has the forces that have no energy."""
        gradient = self.balance.residual(self.arrays(x), self.load)[0]
        return gradient if self.load == 1 else gradient - (1 - self.load) * self._initial_residual

    def work(self, x: Floats, end: Floats) -> float:
        """The work against follower forces, by Simpson's rule, which is exact for pressure."""
        forces = self.balance.forces
        if not forces.terms:
            return 0.0
        step = end - x
        a, b, c = (forces(self.arrays(x + t * step), self.load)[0] @ step for t in (0, 0.5, 1))
        return float(a + 4 * b + c) / 6

    def foresee(self, x: Floats, step: Floats) -> None:
        """Set the dual variables to what Newton's step from x predicts."""
        arrays = [x + step, *self._with_duals(x)[1:]]
        for primal_dual in self.balance.primal_duals:
            self._duals[primal_dual.dual] = duals = np.zeros_like(arrays[primal_dual.dual])
            primal_dual.update.at(arrays).add_to([duals], arrays)

    def _with_duals(self, x: Floats) -> list[Floats]:
        """The arrays, with x as each primal-dual model's anchor, and with its dual variables."""
        arrays = self.arrays(x)
        for _, update, anchor, dual in self.balance.primal_duals:
            if dual not in self._duals:
                size = update.at(arrays).count * update.outputs[0].width
                self._duals[dual] = namespace(x).zeros(size)
            arrays[anchor], arrays[dual] = x, self._duals[dual]
        return arrays

    def hessian(self, x: Floats, projected: bool = False, primal_dual: bool = False) -> BlockSparse:
        """Without Dirichlet conditions, in the pattern that `sparsity` then describes."""
        balance = self.balance
        jacobian = balance.step_jacobian if primal_dual else balance.jacobian
        arrays = self._with_duals(x) if primal_dual else self.arrays(x)
        placed = jacobian.place(arrays, self.sparsity.pattern)
        if placed.pattern is not self.sparsity.pattern:
            self.sparsity = DirichletPattern(placed.pattern, balance.constrained, balance.width)
        if projected or not jacobian.constant:
            return jacobian(arrays, placed, projected, self.load)
        if self._constant_hessian is None:
            self._constant_hessian = jacobian(arrays, placed)
        return placed.pattern.matrix(self._constant_hessian.data.copy())

    def projection(self, x: Floats) -> Floats:
        """What projecting the dynamic terms adds to the entries of the latest stiffness, at x."""
        entries = self.balance.step_jacobian.projection(self._with_duals(x), self.sparsity.pattern)
        entries[self.sparsity.cut] = 0
        return entries

    def stiffness(self, hessian: BlockSparse) -> Stiffness:
        """The latest Hessian under the Dirichlet conditions. It is overwritten."""
        return self.sparsity.impose(hessian, self.balance.jacobian.symmetric)

    def step_bound(self, x: Floats, step: Floats) -> float:
        """The largest fraction of a step, up to 1, over which nothing collides."""
        arrays = self.arrays(x)
        moving = [detection for detection in self.balance.detections if detection.arrays[0] == 0]
        return min((d.finder.step_bound(d.given(arrays), step) for d in moving), default=1.0)
