"""A solve as one node of a graph, with its forward sensitivities and its adjoint."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ...graph.derivatives import forward, probes, reverse
from ...graph.graph import CONSTANT, ZERO, Block, Floats, Graph, Indices, Slots
from ...graph.operations import plus
from ...graph.structure import Node
from ...kernels.kernel import Kernel
from ...kernels.machine import simd_width
from ...transforms.solver_node import Seeds, SolverNode
from ..driver.plan import SolvePlan
from ..driver.solver import Solver
from ..native import codes
from ..native.layout import MAX_LANES
from .adjoint import DiscreteAdjoint
from .unfolding import Unfolded

if TYPE_CHECKING:
    from .trapezoid.adjoint import TrapezoidalAdjoint


def most_directions(plan: SolvePlan) -> int:
    """How many derivatives one solve carries."""
    return (MAX_LANES if plan.system.small and simd_width() >= 4 else MAX_LANES // 2) - 1


def with_lanes(
    plan: SolvePlan, inputs: Indices, tangents: Indices, lanes: int
) -> tuple[SolvePlan, Indices]:
    """The plan that carries these rows of tangents of a plain plan's inputs, and its own inputs."""
    first = 1 + plan.samples + plan.system.n  # Of the parameters.
    rows = np.zeros((len(inputs), lanes), np.intp)
    rows[:, 1 : 1 + len(tangents)] = tangents.T
    varied = np.count_nonzero(rows, axis=1)
    moves = varied[first : first + plan.system.equations.parameters] > 0
    for table in plan.system.tables:  # Its derivatives are then a table that can be read in place.
        moves[table] = moves[table].any()
    active = np.flatnonzero(moves)
    rows[:first, 0] = inputs[:first]
    plan = replace(
        plan,
        lanes=lanes,
        directions=len(tangents),
        active=active,
        moving_start=bool(varied[0]),
        moving_samples=bool(varied[1 : 1 + plan.samples].any()),
    )
    parts = rows[:first], inputs[first:], rows[first + active]
    return plan, np.concatenate(parts, axis=None)


def _places(plan: SolvePlan) -> tuple[Indices, Indices]:
    """Among a plan's inputs, those of the plan without lanes; and where dual numbers start."""
    first = 1 + plan.samples + plan.system.n
    duals = plan.lanes * np.arange(first + len(plan.active))
    duals[first:] += plan.system.size
    return np.append(duals[:first], plan.lanes * first + np.arange(plan.system.size)), duals


class OdeSolve(SolverNode[None]):
    """Solves a plan. With lanes, it is the forward derivative of the solve without them."""

    probed = True

    def __init__(self, plan: SolvePlan) -> None:
        self.plan, self.size = plan, plan.outputs
        # The trapezoidal sweeps cost the same either way, and a tie goes to the adjoint.
        self.adjoint_cost = 0.99 if plan.options.trapezoidal else most_directions(plan)
        self.tapes = plan.system.large and plan.lanes == 1 and not plan.options.trapezoidal
        self._idle: list[Solver] = []  # That of the first evaluation serves the first replay too.

    def _solver(self) -> Solver:
        with suppress(IndexError):
            return self._idle.pop()
        return Solver(self.plan, assisted=True)

    def solve(self, inputs: Floats) -> tuple[Floats, None]:
        solver = self._solver()
        outputs = solver.start(inputs)
        self._idle.append(solver)
        return outputs, None

    def native(self) -> Kernel:
        solver = self._solver()
        return Kernel(solver.kernel.address, solver, state=solver.state)

    def linearise(self, graph: Graph, block: Block, tangents: Indices) -> tuple[Slots, Indices]:
        if self.plan.lanes > 1:
            return self._linearised_again(graph, block, tangents)
        if self.plan.options.trapezoidal:
            node, probed = self._probed(graph, block, tangents)
            rows = np.full((len(tangents), len(probed.operands[0])), ZERO)
            rows[:, node.plain] = tangents
            return block.results, node.push(graph, probed, rows)
        results, pushed = block.results, np.full((len(tangents), self.size), ZERO)
        used, most = np.flatnonzero(tangents.any(axis=1)), most_directions(self.plan)
        used = used if len(used) else np.arange(1)  # Only a solve with lanes moves any times.
        for start in range(0, len(used), most):
            batch = used[start : start + most]
            lanes = 1 << len(batch).bit_length()
            plan, inputs = with_lanes(self.plan, block.operands[0], tangents[batch], lanes)
            rows = OdeSolve(plan)(graph, inputs).reshape(-1, lanes)
            results = rows[:, 0]
            pushed[batch, : -codes.SUMMARY] = rows[: -codes.SUMMARY, 1 : 1 + len(batch)].T
        return results, pushed

    def pull(self, graph: Graph, block: Block, cotangents: Indices, wanted: np.ndarray) -> Indices:
        """`wanted` is rows of probes: tangents of the inputs, in irregular directions."""
        if self.plan.lanes > 1:
            return self._pulled_again(graph, block, cotangents, wanted)
        node, probed = self._probed(graph, block, wanted)
        return node.swept(graph, probed, cotangents)[:, node.plain]

    def taped(self, graph: Graph, block: Block, probes: Indices) -> Indices:
        node, probed = self._probed(graph, block, probes)
        return node(graph, *probed.operands)

    def _probed(self, graph: Graph, block: Block, tangents: Indices) -> tuple["_Probed", Block]:
        """This solve with probes in its lanes, and a block of it that is not yet in the graph."""
        inputs = block.operands[0]
        if self.plan.options.trapezoidal:  # Both modes must find the same mesh.
            chosen = np.flatnonzero(tangents.any(axis=0))
            tangents = np.full((3, len(inputs)), ZERO)
            tangents[:, chosen] = probes(graph, inputs[chosen])
        elif self.plan.system.large:  # Three would take most of the time, and the last will do.
            tangents = tangents[-1:]
        plan, probed = with_lanes(self.plan, inputs, tangents, 1 + len(tangents))
        return _Probed(self, plan), block._replace(operands=(probed,))

    def _linearised_again(
        self, graph: Graph, block: Block, tangents: Indices
    ) -> tuple[Slots, Indices]:
        unfolded, inputs = Unfolded(self.plan), block.operands[0]
        given = block._replace(operands=(unfolded.arranged(inputs),))
        plain = OdeSolve(unfolded.plan)
        results, pushed = plain.linearise(graph, given, unfolded.arranged(tangents))
        start = len(graph.blocks) + 1  # After the copies.
        copies, read, outputs = unfolded.folding(graph, results, inputs)
        return forward(graph, start, copies, np.hstack([pushed, tangents[:, read]]), outputs)

    def _pulled_again(
        self, graph: Graph, block: Block, cotangents: Indices, wanted: Indices
    ) -> Indices:
        unfolded, inputs = Unfolded(self.plan), block.operands[0]
        given = block._replace(operands=(unfolded.arranged(inputs),))
        node, probed = OdeSolve(unfolded.plan)._probed(graph, given, unfolded.arranged(wanted))
        results = node(graph, *probed.operands)
        start = len(graph.blocks) + 1  # After the copies.
        copies, read, outputs = unfolded.folding(graph, results, inputs)
        seeds = reverse(graph, start, copies, cotangents, outputs)
        pulled = np.full((len(cotangents), len(inputs) + 1), ZERO)  # With one for the place −1.
        pulled[:, unfolded.places] = node.swept(graph, probed, seeds[:, : node.size])[:, node.plain]
        pulled[:, read] = seeds[:, node.size :]
        return pulled[:, :-1]


class _Probed(SolverNode["DiscreteAdjoint | TrapezoidalAdjoint"]):
    """A solve's plain results, from the forward pass of its adjoint, whose plan carries probes.

    Its inputs are those of that plan.
    """

    statuses = codes.SUMMARY
    first_order_only = (
        'gradient="trapezoidal" and method="IDA" give first derivatives only. Use '
        'gradient="solver" with another method, or take differences of the gradient.'
    )

    def __init__(self, plain: OdeSolve, plan: SolvePlan) -> None:
        self.of, self.plan, self.size = plain, plan, plain.size
        self.adjoint_cost, first = plain.adjoint_cost, 1 + plan.samples + plan.system.n
        self.plain, self._duals = _places(plan)
        self._varied = np.append(np.arange(first), first + plan.active)  # Among the plain inputs,
        self._swept = self.plain[self._varied]  # and among ours.
        self._idle: list[DiscreteAdjoint | TrapezoidalAdjoint] = []

    def probes_in(self, inputs: Indices) -> Indices:
        """The rows of tangents of the plain solve's inputs, from ours."""
        rows = np.full((self.plan.directions, len(self.plain)), ZERO)
        rows[:, self._varied] = inputs[self._duals + np.arange(1, 1 + len(rows))[:, None]]
        return rows

    def swept(self, graph: Graph, block: Block, cotangents: Indices) -> Indices:
        """The cotangents of the inputs that the probes move."""
        return super().pull(graph, block, cotangents, np.ones(len(block.operands[0]), bool))

    def pull(self, graph: Graph, block: Block, cotangents: Indices, wanted: np.ndarray) -> Indices:
        """An outer derivative may want inputs that the probes of this one do not move."""
        inputs, chosen = block.operands[0][self.plain], wanted[self.plain]
        if self.probes_in(block.operands[0])[:, chosen].any(axis=0).all():
            return self.swept(graph, block, cotangents)
        rows, pulled = (
            np.full((3, len(inputs)), ZERO),
            np.full((len(cotangents), len(wanted)), ZERO),
        )
        rows[:, chosen] = probes(graph, inputs[chosen])
        plain = block._replace(operands=(inputs,))
        pulled[:, self.plain] = self.of.pull(graph, plain, cotangents, rows)
        return pulled

    def derivative(self, rule: Callable[[Floats], Floats], size: int, columns: Indices) -> Node:
        if self.plan.options.trapezoidal:
            return super().derivative(rule, size, columns)
        return _Pullback(self, rule, size, columns)

    def _adjoint(self) -> "DiscreteAdjoint | TrapezoidalAdjoint":
        with suppress(IndexError):
            return self._idle.pop()
        if not self.plan.options.trapezoidal:
            return DiscreteAdjoint(self.plan)
        from .trapezoid.adjoint import TrapezoidalAdjoint  # It imports scipy.sparse.

        return TrapezoidalAdjoint(self.plan)

    def solve(self, inputs: Floats) -> tuple[Floats, "DiscreteAdjoint | TrapezoidalAdjoint"]:
        adjoint = self._adjoint()
        return adjoint.solve(inputs)[:: self.plan.lanes], adjoint

    def recycle(self, tape: "DiscreteAdjoint | TrapezoidalAdjoint") -> None:
        self._idle.append(tape)

    def forward(self, inputs: Floats, tangents: Seeds) -> Floats:
        with self.tape(inputs) as adjoint:
            assert not isinstance(adjoint, DiscreteAdjoint)
            return adjoint.push(tangents.dense()[:, self._swept])

    def adjoint(self, inputs: Floats, cotangents: Seeds, wanted: NDArray[np.bool_]) -> Floats:
        pulled = np.zeros((len(cotangents.values), len(inputs)))
        with self.tape(inputs) as adjoint:
            pulled[:, self._swept] = adjoint.pull(cotangents.dense())
        return pulled

    def linearise(self, graph: Graph, block: Block, tangents: Indices) -> tuple[Slots, Indices]:
        plain = block._replace(operands=(block.operands[0][self.plain],))
        return self.of.linearise(graph, plain, tangents[:, self.plain])


class _Pullback(Node):
    """An adjoint's result Jᵀc, from the inputs of a probed solve and rows of cotangents c.

    Its derivative in a direction d is the gradient of c·Jd: the adjoint of a forward derivative.
    The Hessian of c·y is symmetric, so that serves both modes.
    """

    probed = True

    def __init__(
        self, solve: _Probed, rule: Callable[[Floats], Floats], size: int, columns: Indices
    ) -> None:
        self.solve, self.rule, self.size, self.columns = solve, rule, size, columns
        plan = solve.plan
        self.width = len(solve.plain) + len(solve._duals) * (plan.lanes - 1) + len(plan.active)

    def value(self, *operands: Floats) -> Floats:
        return self.rule(operands[0]).ravel()

    def _split(self, slots: Indices) -> tuple[Indices, Indices]:
        """Slots like the operands, as those of the plain solve's inputs and the rows of c."""
        rows = slots[..., self.width :].reshape(*slots.shape[:-1], -1, len(self.columns))
        return slots[..., self.solve.plain], rows

    def _along(
        self, graph: Graph, inputs: Indices, d: Indices, seeds: Indices, probes: Indices
    ) -> Indices:
        """The gradients of a·y + c·Jd, where the last axis of `seeds` has a and c."""
        plan, duals = with_lanes(self.solve.of.plan, inputs, d[None], 2)
        node, (places, _) = OdeSolve(plan), _places(plan)
        wanted = np.full((len(probes), len(duals)), ZERO)
        cotangents = np.full((len(seeds), self.solve.size, 2), ZERO)
        wanted[:, places], cotangents[:, self.columns] = probes, seeds
        block = Block(node, (duals,), 0, node.size)
        return node.pull(graph, block, cotangents.reshape(len(seeds), -1), wanted)[:, places]

    def push(self, graph: Graph, block: Block, tangents: Indices) -> Indices:
        (inputs, c), (d, dc) = self._split(block.operands[0]), self._split(tangents)
        d, probes = _alike(graph, d), self.solve.probes_in(block.operands[0])
        pushed = np.full((len(d), len(c), self.width), ZERO)
        for row in np.flatnonzero(d.any(axis=1) | dc.any(axis=(1, 2))):
            seeds = np.stack([dc[row], c], axis=-1)
            pushed[row][:, self.solve.plain] = self._along(graph, inputs, d[row], seeds, probes)
        return pushed.reshape(len(d), -1)

    def pull(self, graph: Graph, block: Block, cotangents: Indices, wanted: np.ndarray) -> Indices:
        (inputs, c), (probes, moved) = self._split(block.operands[0]), self._split(wanted)
        plain, pulled = self.solve.plain, np.full((len(cotangents), wanted.shape[1]), ZERO)
        d = cotangents.reshape(-1, self.width)[:, plain]  # A row for each pair of rows.
        d = np.where(self.solve.probes_in(block.operands[0]).any(axis=0), d, ZERO)
        if moved.any():
            given = block._replace(operands=(inputs,))
            by_c = self.solve.of.linearise(graph, given, d)[1][:, self.columns]
            pulled[:, self.width :] = by_c.reshape(len(pulled), -1)
        d, seeds = _alike(graph, d), np.stack([np.full(c.shape, ZERO), c], axis=-1)
        for pair in np.flatnonzero(d.any(axis=1) & probes.any()):
            row, i = divmod(pair, len(c))
            (term,) = self._along(graph, inputs, d[pair], seeds[i : i + 1], probes)
            pulled[row, plain] = plus(graph, pulled[row, plain], term)
        return pulled


def _alike(graph: Graph, rows: Indices) -> Indices:
    """Directions with the same structural zeros, so that one compiled system serves them all."""
    gaps = (rows == ZERO) & rows.any(axis=0) & rows.any(axis=1, keepdims=True)
    return np.where(gaps, graph.source(0.0, CONSTANT), rows)
