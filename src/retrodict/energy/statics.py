"""An equilibrium as an implicit node of the graph: R(x, θ) = 0 on the free entries of x.

R is the gradient of the energy, and its Jacobian is the stiffness matrix. Fixed entries are among
the parameters θ. The direct method takes one linear solve for each parameter, and the adjoint one
for each output. Both use the factorisation that Newton's method ended with.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..errors import DataError, SolveError
from ..graph.graph import ZERO, Block, Floats, Graph, Indices
from ..graph.operations import plus
from ..graph.structure import Node
from ..kernels.cuda.runtime import fetch, put, using
from ..trace.array import Traced
from ..transforms.implicit import ImplicitNode
from .assembly.vectors import AssemblyNode, Mask, Operand, OperandLayout, is_slots
from .fields import Field, operand
from .newton.directions import Directions, Stats
from .newton.potential import PLAIN, Balance, DegreesOfFreedom, Potential
from .newton.solver import DampedNewton
from .terms import EnergyTerm, TracedEnergy, evaluate, results_of


@dataclass
class Equilibrium:
    """An equilibrium. Under a transform, all but `stats` are traced."""

    x: Floats
    reactions: Floats  # The forces with which the supports hold their entries, and zero elsewhere.
    stable: np.bool_  # Whether every small motion is resisted.
    stats: Stats


def solve_equilibrium(
    internal: Sequence[EnergyTerm],
    field: Field,
    *,
    loads: Sequence[EnergyTerm] = (),
    fixed: Mask | None = None,
    prescribed: Floats | None = None,
    dofs: DegreesOfFreedom = PLAIN,
    gpu: int | None = None,
) -> Equilibrium:
    """The equilibrium of `internal + loads` that is reached from the field's present value.

    Args:
        loads: The terms that load stepping scales.
        fixed: The Dirichlet conditions, as a mask shaped like the field's value.
        prescribed: Shaped alike: where the fixed entries end. By default they stay.
        gpu: The number of the one to solve on.
    """
    marked = [replace(term, load=True) for term in loads]
    traced = TracedEnergy([*internal, *marked], field, primal_dual=True)
    start, shape = traced.operands[0], field._shape
    mask = np.zeros(len(start), bool) if fixed is None else np.broadcast_to(fixed, shape).flatten()
    goal = start if prescribed is None else operand(prescribed)
    if len(goal) != len(start):
        raise DataError(f"{len(goal)} values are prescribed. Give one for each of {field}'s.")
    operands = [*traced.operands, goal]
    balance = Balance(replace(traced.assembly, gpu=gpu), field.width, mask, dofs)
    node = _EquilibriumNode(balance, OperandLayout(operands))
    results = results_of(node, node.layout, operands)
    x: Any
    stable: Any
    if isinstance(results, Traced):
        graph, inputs = results.tape.graph, node.layout.slots(operands)
        slots = node.completed(graph, results.slots[:-1], inputs)
        if balance.may_load_orphans():
            check = _Unresisted(balance, arrays := [slots, *traced.operands[1:]])
            motion = check(graph, check.layout.slots(arrays))
            slots = plus(graph, slots, motion * balance.orphan)
        x, stable = results.like(slots), Traced(results.tape, int(results.slots[-1]), "b")
    else:
        x, stable = np.where(mask, goal, start), np.bool_(results[-1])
        x[~balance.constrained] = results[:-1]
    reactions = np.where(mask, evaluate(balance.residual, [operand(x), *traced.operands[1:]]), 0.0)
    return Equilibrium(x.reshape(shape), reactions.reshape(shape), stable, node.stats)


class _EquilibriumNode(ImplicitNode[DampedNewton]):
    """From the start, the other arrays and the prescribed values, to the free entries of x.

    Its one status is whether that equilibrium is stable.
    """

    statuses, has_linear_solver = 1, True

    def __init__(self, balance: Balance, layout: OperandLayout) -> None:
        self.balance, self.layout, self.stats = balance, layout, Stats()
        self.free, self.gpu = np.flatnonzero(~balance.constrained), balance.energy.gpu
        self.size = len(self.free) + 1

    def completed(self, graph: Graph, free: Indices, inputs: Indices) -> Indices:
        """The slots of all of x, from those of its free entries."""
        start, *_, goal = self.layout.operands(inputs)
        x = np.empty(len(start), np.intp)
        x[self.free] = free
        for mask, array in ((self.balance.orphan, start), (self.balance.fixed, goal)):
            x[mask] = array[mask] if is_slots(array) else graph.constants(array[mask])
        return x

    def residual(self, graph: Graph, x: Indices, inputs: Indices) -> Indices:
        arrays = [self.completed(graph, x, inputs), *self.layout.operands(inputs)[1:-1]]
        return self.balance.residual.on(graph, arrays)[self.free]

    def solve(self, inputs: Floats) -> tuple[Floats, DampedNewton]:
        vars(self.stats).update(vars(Stats()))
        with using(self.gpu):
            *arrays, goal = (put(a, self.gpu is not None) for a in self.layout.operands(inputs))
            potential = Potential(self.balance.working())
            potential.pose(arrays)
            potential.check()
            newton = DampedNewton(Directions(potential, self.stats), goal)
            return np.append(fetch(newton.x)[self.free], newton.stable), newton

    def solve_linear(self, tape: DampedNewton, b: Floats, transposed: bool) -> Floats:
        self.stats.adjoint_solves += transposed
        self.stats.forward_solves += not transposed
        whole = np.zeros(len(self.balance.fixed))
        whole[self.free] = b
        try:
            with using(self.gpu):
                return fetch(tape.solve(put(whole, self.gpu is not None), transposed))[self.free]
        except SolveError as error:
            advice = (
                "Contact without friction stops no sliding: hold those axes with a mask."
                if self.balance.detections
                else "If an energy uses eigenvalues, such as principal stretches, write it in "
                "invariants: eigenvalues have no derivatives where two are equal."
            )
            raise SolveError(f"{error} {advice}") from None


class _Unresisted(AssemblyNode):
    """From the arrays of the residual, to the motion of the entries that have no stiffness.

    That is zero. So are its derivatives, unless a change of the arrays puts a force on one.
    """

    def __init__(self, balance: Balance, operands: Sequence[Operand]) -> None:
        super().__init__(balance.residual, operands)
        self.orphan = balance.orphan

    def value(self, *operands: Floats) -> Floats:
        return np.zeros(self.size)

    def push(self, graph: Graph, block: Block, tangents: Indices) -> Indices:
        return _required_zero(graph, super().push(graph, block, tangents) * self.orphan)

    def pull(self, graph: Graph, block: Block, cotangents: Indices, wanted: Mask) -> Indices:
        return _required_zero(graph, super().pull(graph, block, cotangents, wanted) * wanted)


class _RequireZero(Node):
    """Zero, or an error unless all its inputs are."""

    size = 1

    def value(self, *operands: Floats) -> float:
        if (np.abs(operands[0]) > 0).any():
            raise SolveError(
                "this equilibrium has no derivative: a change of the parameters puts a force on a "
                "row that is in no element with stiffness. Hold it fixed, or take the load off it."
            )
        return 0.0

    def push(self, graph: Graph, block: Block, tangents: Indices) -> Indices:
        return _required_zero(graph, tangents).max(axis=1, keepdims=True)


def _required_zero(graph: Graph, slopes: Indices) -> Indices:
    """In place of each slope, a zero that checks them all."""
    present = slopes != ZERO
    return present * _RequireZero()(graph, slopes[present]) if present.any() else slopes
