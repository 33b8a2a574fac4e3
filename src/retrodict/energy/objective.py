"""What Newton's method asks of an energy: value, gradient and Hessian along a path of loads."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import SolveError
from ..graph.graph import Floats
from .assembly import Assembly
from .elements import Access
from .factors import rigid_modes
from .linear import is_symmetric
from .matrices import Jacobian

Mask = NDArray[np.bool_]


class Stiffness(NamedTuple):
    """A Jacobian in which pinned entries are cut off from the rest, and its symmetric part."""

    matrix: Any
    symmetric: Any

    @property
    def is_symmetric(self) -> bool:
        return self.matrix is self.symmetric

    def symmetrised(self) -> "Stiffness":
        return Stiffness(self.symmetric, self.symmetric)


class Balance:
    """The structure of a problem: its first array is the unknown, in rows of `width` numbers."""

    def __init__(self, terms: Assembly, width: int, held: Mask) -> None:
        self.width, self.held = width, held
        self.energy = _only(terms, conservative=True)
        self.residual = terms.gradient(0)
        self.forces = _only(self.residual, conservative=False)
        self.jacobian = Jacobian(self.residual, 0, (width, width), square=True)
        pattern = self.jacobian.pattern
        self.idle = ~pattern.coupled.repeat(width) & ~held  # No term gives these any stiffness.
        self.pinned = held | self.idle
        by_row = self.pinned.reshape(-1, width)
        cut = by_row[pattern.rows][:, :, None] | by_row[pattern.neighbours][:, None, :]
        self._cut = np.flatnonzero(cut)
        within = np.arange(width) * (width + 1)
        self.diagonal = (pattern.diagonal[:, None] * width**2 + within).ravel()

    def constrained(self, matrix: Any) -> Stiffness:
        """Overwrites the matrix."""
        entries, pattern = matrix.data.reshape(-1), self.jacobian.pattern
        entries[self._cut] = 0
        entries[self.diagonal[self.pinned]] = np.abs(entries[self.diagonal]).mean() or 1.0
        if not self.jacobian.symmetric:
            mirrored = matrix.data[pattern.mirror].swapaxes(1, 2)
            if not is_symmetric(entries, matrix.data - mirrored):
                return Stiffness(matrix, pattern.matrix((matrix.data + mirrored) / 2))
        return Stiffness(matrix, matrix)

    def modes(self, x: Floats) -> Floats:
        return rigid_modes(x.reshape(-1, self.width)) * ~self.pinned[:, None]

    def extent(self, x: Floats) -> float:
        """A length that is natural to the unknown."""
        rows = x.reshape(-1, self.width)[self.jacobian.pattern.coupled]
        return np.ptp(rows, axis=0).max() or np.abs(rows).max() or 1.0


def _only(assembly: Assembly, conservative: bool) -> Assembly:
    pieces = tuple(piece for piece in assembly.pieces if piece.conservative == conservative)
    return replace(assembly, pieces=pieces)


class Objective:
    """A problem with its numbers, under the fraction `load` of its loads.

    If no term is marked as a load, the imbalance at the start is the load.
    """

    def __init__(self, balance: Balance, arrays: Sequence[Floats]) -> None:
        self.balance, self.start, self._others = balance, arrays[0], arrays[1:]
        self.load = 1.0
        self._energy = lru_cache(4)(partial(_energy, balance.energy, self._others))
        if not np.isfinite(self._energy(self.start.tobytes(), 1.0)):
            self._name_infinite_elements()
        imbalance = balance.residual(arrays)[0]
        if len(loose := np.flatnonzero(balance.idle & (imbalance != 0))):
            raise SolveError(
                f"row {loose[0] // balance.width} is under a force, and nothing resists it: it is "
                "in no element that has stiffness. Hold it fixed, or take the load off it."
            )
        marked = any(piece.load for piece in balance.residual.pieces)
        self._relief = np.zeros(len(imbalance)) if marked else imbalance

    def _name_infinite_elements(self) -> None:
        arrays, balance = self.arrays(self.start), self.balance
        for piece in balance.energy.pieces:
            each = np.zeros(piece.count)
            replace(piece, outputs=(Access(0, 1),)).add_to([each], arrays)
            if len(bad := np.flatnonzero(~np.isfinite(each))):
                raise SolveError(
                    f"the energy {piece.name} is not finite at the start, in {len(bad)} elements: "
                    f"{_listed(bad)}. Start from a shape in which none is inverted or collapsed, "
                    "and check their parameters."
                )

    def arrays(self, x: Floats) -> list[Floats]:
        return [x, *self._others]

    def energy(self, x: Floats) -> float:
        value = self._energy(x.tobytes(), self.load)
        return value - (1 - self.load) * float(self._relief @ (x - self.start))

    def gradient(self, x: Floats) -> Floats:
        """With the forces that have no energy."""
        return self.balance.residual(self.arrays(x), self.load)[0] - (1 - self.load) * self._relief

    def work(self, x: Floats, step: Floats) -> float:
        """Against forces that have no energy, by Simpson's rule, which is exact for pressure."""
        forces = self.balance.forces
        if not forces.pieces:
            return 0.0
        a, b, c = (forces(self.arrays(x + t * step), self.load)[0] @ step for t in (0, 0.5, 1))
        return float(a + 4 * b + c) / 6

    def hessian(self, x: Floats, projected: bool = False) -> Any:
        return self.balance.jacobian(self.arrays(x), projected, self.load)

    def step_bound(self, x: Floats, step: Floats) -> float:
        """The largest fraction of a step, up to 1, that may be tried. Collisions would lower it."""
        return 1.0


def _energy(energy: Assembly, others: Sequence[Floats], x: bytes, load: float) -> float:
    return energy([np.frombuffer(x), *others], load)[0][0]


def _listed(numbers: Any) -> str:
    return ", ".join(map(str, numbers[:5])) + ", ..." * (len(numbers) > 5)
