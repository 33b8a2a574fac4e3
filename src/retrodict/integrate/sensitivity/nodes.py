"""A solve as one node of a graph, with its forward sensitivities and its adjoint."""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ...errors import TraceError
from ...graph.derivatives import probes
from ...graph.graph import ZERO, Block, Floats, Graph, Indices, Slots
from ...graph.structure import Node
from ...kernels.kernel import Kernel, callback
from ...kernels.machine import simd_width
from ..driver.solver import Plan, Run
from ..native import records as s
from .adjoint import Adjoint


def most_directions(plan: Plan) -> int:
    """How many derivatives one solve carries."""
    return (s.MAX_LANES if plan.system.small and simd_width() >= 4 else s.MAX_LANES // 2) - 1


class Solve(Node):
    """Runs a plan. With lanes, it is the forward derivative of the solve without them."""

    probed = True

    def __init__(self, plan: Plan, known: tuple[Floats, Floats] | None = None) -> None:
        self.plan = plan
        self.size = plan.outputs
        # The trapezoidal sweeps cost the same either way, and a tie goes to the adjoint.
        self.adjoint_cost = 0.99 if plan.options.trapezoidal else most_directions(plan)
        self.tapes = plan.system.large and plan.lanes == 1 and not plan.options.trapezoidal
        self._idle: list[Run] = []  # The run of the first evaluation serves the first replay too.
        self._known = known  # The inputs and outputs of the solve that tracing has done already.

    def value(self, *operands: Any) -> Floats:
        known, self._known = self._known, None
        if known is not None and known[0].tobytes() == operands[0].tobytes():
            return known[1]
        run = self._run()
        outputs = run.start(operands[0])
        self._idle.append(run)
        return outputs

    def _run(self) -> Run:
        try:
            return self._idle.pop()
        except IndexError:
            return Run(self.plan, assisted=True)

    def native(self) -> Kernel:
        run = self._run()
        return Kernel(run.state.function, run, state=run.state)

    def with_lanes(self, inputs: Indices, tangents: Indices, lanes: int) -> tuple[Plan, Indices]:
        """The plan that carries these tangents, and its inputs."""
        plan, system = self.plan, self.plan.system
        first = 1 + plan.samples + system.n  # Of the parameters.
        rows = np.zeros((len(inputs), lanes), np.intp)
        rows[:, 1 : 1 + len(tangents)] = tangents.T
        varied = np.count_nonzero(rows, axis=1)
        active = np.flatnonzero(varied[first : first + system.equations.parameters])
        rows[:first, 0] = inputs[:first]
        moving = bool(varied[1 : 1 + plan.samples].any())
        plan = replace(plan, lanes=lanes, directions=len(tangents), active=active, moving=moving)
        return plan, np.concatenate(
            [rows[:first].ravel(), inputs[first:], rows[first + active].ravel()]
        )

    def linearise(self, graph: Graph, block: Block, tangents: Indices) -> tuple[Slots, Indices]:
        if self.plan.lanes > 1:
            plain, inputs, padded, kept = self._as_plain(block.operands[0], tangents)
            results, pushed = plain.linearise(graph, block._replace(operands=(inputs,)), padded)
            return self._from_plain(results, kept, block.results), self._from_plain(
                pushed, kept, ZERO
            )
        results, pushed = block.results, np.full((len(tangents), self.size), ZERO)
        if self.plan.options.trapezoidal:
            plan, probed, places = self._probed(graph, block.operands[0], tangents)
            node = _Sweeps(plan, len(probed), len(tangents), transposed=False)
            rows = node(graph, probed, tangents[:, places]).reshape(pushed.shape)
            pushed[:, : -s.SUMMARY] = rows[:, : -s.SUMMARY]
            return results, pushed
        used, most = np.flatnonzero(tangents.any(axis=1)), most_directions(self.plan)
        for start in range(0, len(used), most):
            batch = used[start : start + most]
            lanes = 1 << len(batch).bit_length()
            plan, inputs = self.with_lanes(block.operands[0], tangents[batch], lanes)
            rows = Solve(plan)(graph, inputs).reshape(-1, lanes)
            results = rows[:, 0]
            pushed[batch, : -s.SUMMARY] = rows[: -s.SUMMARY, 1 : 1 + len(batch)].T
        return results, pushed

    def pull(self, graph: Graph, block: Block, cotangents: Indices, wanted: Any) -> Indices:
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
        plan, probed, places = self._probed(graph, block.operands[0], wanted)
        node = _Sweeps(plan, len(probed), len(cotangents), transposed=True)
        pulled = np.full((len(cotangents), wanted.shape[1]), ZERO)
        pulled[:, places] = node(graph, probed, cotangents).reshape(len(cotangents), -1)
        return pulled

    def taped(self, graph: Graph, block: Block, probes: Indices) -> Indices:
        plan, probed, places = self._probed(graph, block.operands[0], probes)
        return _Taped(self, plan, places)(graph, probed)

    def _probed(
        self, graph: Graph, inputs: Indices, tangents: Indices
    ) -> tuple[Plan, Indices, Indices]:
        """A plan that carries probes, its inputs, and which of ours a sweep differentiates by."""
        system = self.plan.system
        if self.plan.options.trapezoidal:  # Both modes must find the same mesh.
            chosen = np.flatnonzero(tangents.any(axis=0))
            tangents = np.full((3, len(inputs)), ZERO)
            tangents[:, chosen] = probes(graph, inputs[chosen])
        elif system.large:  # Three probes would take most of the time, and the last can do alone.
            tangents = tangents[-1:]
        plan, probed = self.with_lanes(inputs, tangents, 1 + len(tangents))
        first = len(inputs) - system.size
        return plan, probed, np.concatenate([np.arange(first), first + plan.active])

    def _as_plain(self, inputs: Indices, rows: Indices) -> tuple["Solve", Indices, Indices, int]:
        """This solve as one of a larger system without lanes, which can be differentiated again.

        Also its inputs, `rows` arranged like them, and how many outputs the two have in common.
        """
        plan, lanes = self.plan, self.plan.lanes
        times = (1 + plan.samples) * lanes
        if (
            not all(guard.kink for guard in plan.system.guards)
            or plan.system.observed > plan.system.n
            or inputs[:times].reshape(-1, lanes)[:, 1:].any()
        ):
            raise TraceError(
                "second derivatives are not available through events, switches, algebraic "
                "equations or differentiated times. Take differences of the gradient instead."
            )
        system = plan.system.augmented(lanes, plan.active)
        options = replace(plan.options, atol=plan.options.atol.repeat(lanes))
        both = np.vstack([inputs, rows])
        both = np.hstack(
            [both[:, :times:lanes], both[:, times:], np.full((len(both), system.memory), ZERO)]
        )
        plain = Solve(Plan(system, options, plan.samples, failures=plan.failures))
        return plain, both[0], both[1:], plan.samples * system.n + 1

    def _from_plain(self, slots: Indices, kept: int, rest: Slots) -> Indices:
        result = np.empty((*slots.shape[:-1], self.size), np.intp)
        result[...] = rest
        result[..., :kept] = slots[..., :kept]
        return result


class _Taped(Node):
    """A solve's results from the forward pass of its adjoint. The inputs are those of that plan."""

    def __init__(self, solve: Solve, plan: Plan, places: Indices) -> None:
        self.solve, self.plan, self.size = solve, plan, solve.size
        self.adjoint_cost = solve.adjoint_cost
        first = 1 + plan.samples + plan.system.n
        self._plain = np.append(  # Where the solve's own inputs are among ours.
            plan.lanes * np.arange(first), plan.lanes * first + np.arange(plan.system.size)
        )
        self._pulled, self._threads = self._plain[places], threading.local()

    def adjoint(self) -> Adjoint:
        """The one that this thread's forward and backward passes share."""
        if not hasattr(self._threads, "adjoint"):
            self._threads.adjoint = Adjoint(self.plan)
        return self._threads.adjoint

    def value(self, *operands: Any) -> Floats:
        return self.adjoint().solve(operands[0])[:: self.plan.lanes]

    def linearise(self, graph: Graph, block: Block, tangents: Indices) -> tuple[Slots, Indices]:
        plain = block._replace(operands=(block.operands[0][self._plain],))
        return self.solve.linearise(graph, plain, tangents[:, self._plain])

    def pull(self, graph: Graph, block: Block, cotangents: Indices, wanted: Any) -> Indices:
        node = _Sweeps(self.plan, len(wanted), len(cotangents), transposed=True, taped=self)
        pulled = np.full((len(cotangents), len(wanted)), ZERO)
        pulled[:, self._pulled] = node(graph, *block.operands, cotangents).reshape(len(pulled), -1)
        return pulled


class _Sweeps(Node):
    """From a plan's inputs and rows of cotangents, to those of its times, state and parameters.

    If not `transposed`, it takes rows of their tangents, to those of the outputs.
    """

    def __init__(
        self, plan: Plan, inputs: int, rows: int, transposed: bool, taped: _Taped | None = None
    ) -> None:
        self.shared = taped
        self.plan, self.inputs, self.rows, self.transposed = plan, inputs, rows, transposed
        sizes = 1 + plan.samples + plan.system.n + len(plan.active), plan.outputs // plan.lanes
        self.given, self.size = inputs + rows * sizes[transposed], rows * sizes[not transposed]

    def _sweep(self) -> Callable[[Floats, Floats], Floats]:
        if (taped := self.shared) is not None:
            return lambda *arguments: taped.adjoint()(*arguments)
        if not self.plan.options.trapezoidal:
            return Adjoint(self.plan)
        from .trapezoid.sweep import Sweep

        return partial(Sweep.pull if self.transposed else Sweep.push, Sweep(self.plan))

    def _apply(self, sweep: Callable[[Floats, Floats], Floats], given: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return sweep(given[: self.inputs], given[self.inputs :].reshape(self.rows, -1)).ravel()

    def value(self, *operands: Any) -> Floats:
        return self._apply(self._sweep(), operands[0])

    def native(self) -> Kernel:
        sweep = self._sweep()
        return callback(
            lambda given, results: np.copyto(results, self._apply(sweep, given)),
            (self.given, self.size),
        )

    def push(self, *arguments: Any) -> Indices:
        if self.plan.options.trapezoidal:
            raise TraceError(
                'gradient="trapezoidal" and method="IDA" give first derivatives only. Use '
                'gradient="solver" with another method, or take differences of the gradient.'
            )
        raise TraceError(
            "a solver's adjoint cannot be differentiated again. Use rd.hessian, or give the inner "
            'derivative mode="forward".'
        )

    pull = push  # type: ignore[assignment]
