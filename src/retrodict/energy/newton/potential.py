"""What Newton's method asks of an energy: value, gradient and Hessian along a path of loads."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ...errors import SolveError, first_few
from ...graph.graph import Floats
from ...kernels.cuda.runtime import fetch, namespace, put
from ...linalg.factoriser import rigid_modes
from ...linalg.solve import is_symmetric
from ..assembly.element_loop import Access
from ..assembly.matrices import Jacobian
from ..assembly.sparsity import Pattern
from ..assembly.vectors import Assembly
from .components import Mask, Parts

_parts = lru_cache(8)(Parts)


class Stiffness(NamedTuple):
    """A Jacobian in which pinned entries are cut off from the rest, and its symmetric part."""

    matrix: Any
    symmetric: Any
    sparsity: "Sparsity"

    @property
    def is_symmetric(self) -> bool:
        return self.matrix is self.symmetric

    def symmetrised(self) -> "Stiffness":
        return self._replace(matrix=self.symmetric)


class Sparsity:
    """A pattern, with the entries that lie on its diagonal and those that pinning cuts."""

    def __init__(self, pattern: Pattern, pinned: Mask, width: int) -> None:
        self.pattern, by_row = pattern, pinned.reshape(-1, width)
        near: Any = by_row.any(axis=1)
        within = namespace(pinned).arange(width**2)
        blocks = np.flatnonzero(near[pattern.rows] | near[pattern.neighbours])
        cut = by_row[pattern.rows[blocks], :, None] | by_row[pattern.neighbours[blocks], None, :]
        self.cut = (blocks[:, None] * width**2 + within)[cut.reshape(-1, width**2)]
        self.diagonal = (pattern.diagonal[:, None] * width**2 + within[:: width + 1]).ravel()


class Balance:
    """The structure of a problem: its first array is the unknown, in rows of `width` numbers."""

    def __init__(self, terms: Assembly, width: int, held: Mask, labels: Any = None) -> None:
        self.width, self.held = width, held
        self.labels = np.arange(len(held) // width) if labels is None else labels  # Of rows.
        self.energy = _only(terms, conservative=True)
        self.residual = terms.gradient(0)
        self.forces = _only(self.residual, conservative=False)
        self.jacobian = Jacobian(self.residual, 0, (width, width), square=True)
        pattern = self.jacobian.pattern
        self.parts, self._coupled = _parts(pattern, width), pattern.coupled
        self.idle = ~pattern.coupled.repeat(width) & ~held  # No term gives these any stiffness.
        self.pinned = held | self.idle
        self.sparsity = Sparsity(pattern, self.pinned, width)
        self.sources = terms.sources
        found = tuple(piece for piece in self.residual.pieces if piece.source)
        self.contact = replace(self.residual, pieces=found)
        self.guides = [piece.guide for piece in terms.pieces if piece.guide]
        self.guided = self.jacobian  # For Newton's steps.
        if self.guides:
            models = tuple(piece.guide.model if piece.guide else piece for piece in terms.pieces)
            gradient = replace(terms, pieces=models).gradient(0)
            self.guided = Jacobian(gradient, 0, (width, width), square=True)

    def working(self) -> "Balance":
        """Where it is to be solved: itself, or a copy with its arrays on the current GPU."""
        if self.energy.gpu is None:
            return self
        moved, pattern = copy.copy(self), self.jacobian.pattern.on_gpu()
        moved.held, moved.idle, moved.pinned = map(put, (self.held, self.idle, self.pinned))
        moved.jacobian, moved.guided = self.jacobian.on_gpu(pattern), self.guided.on_gpu(pattern)
        moved.parts = Parts(self.jacobian.pattern, self.width, remote=True)
        moved.sparsity = Sparsity(pattern, moved.pinned, self.width)
        return moved

    def may_load_idle(self) -> bool:
        """Whether any term reaches an entry that has no stiffness."""
        idle, pieces = self.idle.reshape(-1, self.width), self.residual.pieces
        reached = (p.source or idle[a.rows(p.count)].any() for p in pieces for a in p.outputs)
        return bool(idle.any()) and any(reached)

    def modes(self, x: Floats) -> Floats:
        return rigid_modes(x.reshape(-1, self.width)) * ~self.pinned[:, None]

    def extent(self, x: Floats) -> float:
        """A length that is natural to the unknown."""
        rows = fetch(x).reshape(-1, self.width)[self._coupled]
        return np.ptp(rows, axis=0).max() or np.abs(rows).max() or 1.0


def _only(assembly: Assembly, conservative: bool) -> Assembly:
    pieces = tuple(piece for piece in assembly.pieces if piece.conservative == conservative)
    return replace(assembly, pieces=pieces)


class Objective:
    """A problem with its numbers, under the fraction `load` of its loads.

    If no term is marked as a load, the imbalance at the start is the load.
    """

    scale = 0.0  # A distance to measure errors by, where the unknown travels less far.

    def __init__(self, balance: Balance) -> None:
        self.balance, self.sparsity = balance, balance.sparsity
        self.load, self._relief = 1.0, namespace(balance.held).zeros(len(balance.held))

    def pose(self, arrays: Sequence[Floats]) -> None:
        """Take these numbers, the first of which is the start."""
        self.start, self._others = arrays[0], arrays[1:]
        self._energies: list[tuple[Floats, float, float]] = []  # With their x and load.
        self._duals: dict[int, Floats] = {}

    def check(self) -> None:
        """Raise unless a solve can begin at the start, and note the imbalance there."""
        balance, arrays = self.balance, self.arrays(self.start)
        for source in balance.sources:
            source.finder.check(source.given(arrays))
        if not np.isfinite(self.energy(self.start)):
            self._name_infinite_elements()
        imbalance = balance.residual(arrays)[0]
        if len(loose := fetch(np.flatnonzero(balance.idle & (imbalance != 0)))):
            raise SolveError(
                f"row {loose[0] // balance.width} is under a force, and nothing resists it: it is "
                "in no element that has stiffness. Hold it fixed, or take the load off it."
            )
        if not any(piece.load for piece in balance.residual.pieces):
            self._relief = imbalance

    def _name_infinite_elements(self) -> None:
        arrays, balance = self.arrays(self.start), self.balance
        for piece in (piece.at(arrays) for piece in balance.energy.pieces):
            each = namespace(self.start).zeros(piece.count)
            replace(piece, outputs=(Access(0, 1),)).add_to([each], arrays)
            if len(bad := np.flatnonzero(~np.isfinite(fetch(each)))):
                bad = bad if piece.labels is None else np.sort(piece.labels[bad])
                raise SolveError(
                    f"the energy {piece.name} is not finite at the start, in {len(bad)} elements: "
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
            value -= (1 - self.load) * float(self._relief @ (x - self.start))
        self._energies = [(x, self.load, value), *self._energies[:3]]
        return value

    def gradient(self, x: Floats) -> Floats:
        """With the forces that have no energy."""
        gradient = self.balance.residual(self.arrays(x), self.load)[0]
        return gradient if self.load == 1 else gradient - (1 - self.load) * self._relief

    def work(self, x: Floats, end: Floats) -> float:
        """Against forces that have no energy, by Simpson's rule, which is exact for pressure."""
        forces = self.balance.forces
        if not forces.pieces:
            return 0.0
        step = end - x
        a, b, c = (forces(self.arrays(x + t * step), self.load)[0] @ step for t in (0, 0.5, 1))
        return float(a + 4 * b + c) / 6

    def foresee(self, x: Floats, step: Floats) -> None:
        """Set the guides' duals to what Newton's step from x predicts."""
        arrays = [x + step, *self._guiding(x)[1:]]
        for guide in self.balance.guides:
            self._duals[guide.dual] = duals = np.zeros_like(arrays[guide.dual])
            guide.update.at(arrays).add_to([duals], arrays)

    def _guiding(self, x: Floats) -> list[Floats]:
        arrays = self.arrays(x)
        for _, update, anchor, dual in self.balance.guides:
            if dual not in self._duals:
                size = update.at(arrays).count * update.outputs[0].width
                self._duals[dual] = namespace(x).zeros(size)
            arrays[anchor], arrays[dual] = x, self._duals[dual]
        return arrays

    def hessian(self, x: Floats, projected: bool = False, guided: bool = False) -> Any:
        """In the pattern that `sparsity` then describes."""
        balance = self.balance
        jacobian = balance.guided if guided else balance.jacobian
        arrays = self._guiding(x) if guided else self.arrays(x)
        placed = jacobian.place(arrays, self.sparsity.pattern)
        if placed.pattern is not self.sparsity.pattern:
            self.sparsity = Sparsity(placed.pattern, balance.pinned, balance.width)
        return jacobian(arrays, placed, projected, self.load)

    def projection(self, x: Floats) -> Floats:
        """What projecting the found elements adds to the entries of the latest stiffness, at x."""
        entries = self.balance.guided.projection(self._guiding(x), self.sparsity.pattern)
        entries[self.sparsity.cut] = 0
        return entries

    def constrained(self, hessian: Any) -> Stiffness:
        """Overwrites the Hessian, which is the latest."""
        entries, sparsity = hessian.data.reshape(-1), self.sparsity
        entries[sparsity.cut] = 0
        if len(sparsity.cut):
            pinned = sparsity.diagonal[self.balance.pinned]
            entries[pinned] = float(np.abs(entries[sparsity.diagonal]).mean()) or 1.0
        if not self.balance.jacobian.symmetric:
            mirrored = hessian.data[sparsity.pattern.mirror].swapaxes(1, 2)
            if not is_symmetric(entries, hessian.data - mirrored):
                halved = sparsity.pattern.matrix((hessian.data + mirrored) / 2)
                return Stiffness(hessian, halved, sparsity)
        return Stiffness(hessian, hessian, sparsity)

    def step_bound(self, x: Floats, step: Floats) -> float:
        """The largest fraction of a step, up to 1, over which nothing collides."""
        arrays = self.arrays(x)
        moving = [source for source in self.balance.sources if source.arrays[0] == 0]
        return min((s.finder.step_bound(s.given(arrays), step) for s in moving), default=1.0)
