"""A solve as one node of a graph, with its forward sensitivities and its adjoint."""

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ...errors import TraceError
from ...graph.derivatives import probes
from ...graph.graph import ZERO, Block, Floats, Graph, Indices, Slots
from ...kernels.kernel import Kernel
from ...kernels.machine import simd_width
from ...transforms.solver_node import Seeds, SolverNode
from ..driver.plan import SolvePlan
from ..driver.solver import Solver
from ..native import codes
from ..native.layout import MAX_LANES
from .adjoint import DiscreteAdjoint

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
    active = np.flatnonzero(varied[first : first + plan.system.equations.parameters])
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
            plain, inputs, padded, kept = self._as_plain(block.operands[0], tangents)
            results, pushed = plain.linearise(graph, block._replace(operands=(inputs,)), padded)
            results = self._from_plain(results, kept, block.results)
            return results, self._from_plain(pushed, kept, ZERO)
        if self.plan.options.trapezoidal:
            node, probed = self._probed(graph, block, tangents)
            rows = np.full((len(tangents), len(probed.operands[0])), ZERO)
            rows[:, node.plain] = tangents
            return block.results, node.push(graph, probed, rows)
        results, pushed = block.results, np.full((len(tangents), self.size), ZERO)
        used, most = np.flatnonzero(tangents.any(axis=1)), most_directions(self.plan)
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
            positions = np.arange(1, wanted.shape[1] + 1)
            plain, inputs, (places,), kept = self._as_plain(block.operands[0], positions[None])
            seeds = np.full((len(cotangents), plain.size), ZERO)
            seeds[:, :kept] = cotangents[:, :kept]
            moved = np.column_stack([np.full(len(wanted), ZERO), wanted])[:, places]
            pulled = plain.pull(graph, block._replace(operands=(inputs,)), seeds, moved)
            result = np.full((len(cotangents), wanted.shape[1] + 1), ZERO)
            result[:, places] = pulled
            return result[:, 1:]
        node, probed = self._probed(graph, block, wanted)
        every = np.ones(len(probed.operands[0]), bool)
        return node.pull(graph, probed, cotangents, every)[:, node.plain]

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

    def _as_plain(self, inputs: Indices, rows: Indices) -> tuple["OdeSolve", Indices, Indices, int]:
        """This solve as one of a larger system without lanes, which can be differentiated again.

        Also its inputs, `rows` arranged like them, and how many outputs the two have in common.
        """
        plan, lanes = self.plan, self.plan.lanes
        times = (1 + plan.samples) * lanes
        smooth = all(guard.kink for guard in plan.system.guards) and not plan.system.algebra
        if not smooth or plan.moving_start or plan.moving_samples:
            raise TraceError(
                "second derivatives are not available through events, switches, algebraic "
                "equations or differentiated times. Take differences of the gradient instead."
            )
        system = plan.system.augmented(lanes, plan.active)
        options = replace(plan.options, atol=plan.options.atol.repeat(lanes))
        both = np.vstack([inputs, rows])
        memory = np.full((len(both), system.memory), ZERO)
        both = np.hstack([both[:, :times:lanes], both[:, times:], memory])
        plain = OdeSolve(SolvePlan(system, options, plan.samples, failures=plan.failures))
        return plain, both[0], both[1:], plan.samples * system.n + 1

    def _from_plain(self, slots: Indices, kept: int, rest: Slots) -> Indices:
        result = np.empty((*slots.shape[:-1], self.size), np.intp)
        result[...] = rest
        result[..., :kept] = slots[..., :kept]
        return result


class _Probed(SolverNode["DiscreteAdjoint | TrapezoidalAdjoint"]):
    """A solve's plain results, from the forward pass of its adjoint, whose plan carries probes.

    Its inputs are those of that plan.
    """

    statuses = codes.SUMMARY
    first_order_only = (
        "a solver's adjoint cannot be differentiated again. Use rd.hessian, or give the inner "
        'derivative mode="forward".'
    )

    def __init__(self, plain: OdeSolve, plan: SolvePlan) -> None:
        self.of, self.plan, self.size = plain, plan, plain.size
        self.adjoint_cost, first = plain.adjoint_cost, 1 + plan.samples + plan.system.n
        # Where the plain solve's inputs are among ours, and those of them that a sweep varies.
        duals = plan.lanes * np.arange(first)
        self.plain = np.append(duals, plan.lanes * first + np.arange(plan.system.size))
        self._swept = np.append(duals, self.plain[first + plan.active])
        self._idle: list[DiscreteAdjoint | TrapezoidalAdjoint] = []
        if plan.options.trapezoidal:
            self.first_order_only = (
                'gradient="trapezoidal" and method="IDA" give first derivatives only. Use '
                'gradient="solver" with another method, or take differences of the gradient.'
            )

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
