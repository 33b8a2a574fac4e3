"""A worker: one thread's SIMD lanes with their memory, and the Python that their loop calls on."""

import weakref
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...graph.graph import Floats, Indices
from ...kernels.kernel import Kernel, callback
from ...kernels.loops import native_loop
from ...kernels.native.arena import Arena, ArenaLayout
from ...runtime.parallel import checkpoint
from ..driver.plan import SolvePlan
from ..driver.solver import Solver
from ..events.bernstein import hull_kernel
from ..methods.step_kernels import step_kernel
from ..native import codes
from ..native.layout import SAMPLE_POINTS, VECTORS
from ..native.records import Norms
from .control import aim_kernel, commit_kernel, judge_kernel
from .native import records
from .native.records import OWN, LaneScalars, LaneSettings, WorkerState
from .simd_model import SimdModel, lanes_for


class Tables(NamedTuple):
    """By member, then direction for the slopes, then output. The ends are a state and a time."""

    samples: Floats
    ends: Floats
    sample_slopes: Floats
    end_slopes: Floats


def _layout(plan: SolvePlan, model: SimdModel | None) -> ArenaLayout:
    width, n = model.width if model else 1, plan.system.n
    lengths = {
        "scalars": dict.fromkeys(LaneScalars.kinds, width),
        "host": {"request": 2, "kernels": 2 * records.KERNELS, "callees": codes.CALLEES},
    }
    if model is not None:
        guards, factors = len(plan.system.guards), n * n * (not plan.system.sparse)
        numbers = {"p": model.parameters, "radius": 1, "mode": n, "factors": factors}
        numbers |= {"samples": SAMPLE_POINTS * guards, "lows": guards, "highs": guards}
        lengths["model"] = {name: count * width for name, count in numbers.items()}
        lengths["work"] = {name: count * model.length for name, count in VECTORS.items()}
        lengths["norms"] = dict.fromkeys(Norms.kinds, width)
    return ArenaLayout(WorkerState, lengths)


class Worker:
    """Solves a plan for member after member. Its inputs are `shared[origin]`, or a member's own."""

    def __init__(self, plan: SolvePlan, origin: Indices, shared: Floats, picks: Indices) -> None:
        self.plan, self.model = plan, lanes_for(plan, origin)
        width = self.model.width if self.model else 1
        self.solvers = [Solver(plan) for _ in range(width)]
        self.budget = max(self.solvers[0].state.host.pause_every, 2)
        for solver in self.solvers:
            solver.arena.hold("logs.outputs", np.zeros(plan.outputs))
            solver.model_kernels = self.solvers[0].model_kernels
        self.state = state = WorkerState()
        self.arena = arena = Arena(state, _layout(plan, self.model))
        places = np.flatnonzero(origin >= OWN)
        state.lanes.width, state.members.varying = width, len(places)
        state.results.picked = len(picks)
        arena.hold("members.inputs", shared[np.where(origin < OWN, origin, 0)])
        arena.hold("members.places", places)
        arena.hold("members.sources", origin[places] - OWN)
        arena.hold("results.picks", picks)
        arena.hold("lanes.solvers", np.array([solver.kernel.handle for solver in self.solvers]))
        arena.hold("lanes.members", np.full(width, -1))
        arena["scalars.method"][:], arena["scalars.rtol"][:] = records.AWAY, plan.options.rtol
        if self.model is not None:
            self._widen(self.model)
        loop = native_loop("integrate.ensemble.native.march", "march", "the ensembles' loop")
        self._march = Kernel(loop.address, state=state).bind()

    def _widen(self, model: SimdModel) -> None:
        plan, state, single = self.plan, self.state, self.solvers[0].state.settings
        start, end = self.arena["members.inputs"][[0, plan.samples * plan.lanes]]
        # For a sparse matrix, the single solver has the last word on whether going stiff pays.
        shared = {name: getattr(single, name) for name in LaneSettings.kinds.keys() & single.kinds}
        direction = -1 if end < start else 1
        state.settings = LaneSettings(start, end, direction, states=plan.system.n, **shared)
        numbers = np.arange(max(plan.system.n, len(plan.active)))
        spread = numbers[:, None] * plan.lanes + np.arange(model.duals)
        self.arena.hold("lanes.spread", spread.ravel())
        state.lanes.wide, state.lanes.length = True, model.length
        state.lanes.seeded = len(plan.active) if model.seeds is None else 0
        context = state.step_context
        context.length, context.callees = model.length, state.host.callees
        context.parameters, context.sums = state.model.p, state.norms.size
        state.hull_context.length = len(plan.system.guards) * model.width
        self._kernels: list[Kernel] = []
        this = weakref.proxy(self)  # A cycle would keep the memory until the next collection.
        self._provider = callback(lambda what: this._provide(model, *map(int, what)), (2,))
        state.host.provider = self._provider.handle

    def _provide(self, model: SimdModel, kind: int, index: int) -> None:
        methods, width = self.plan.methods, model.width
        handles = self.arena["host.kernels"].view(np.int64).reshape(2, -1)
        if kind == codes.STEP:
            callees = model.stiff if methods[index].traits.stiff else model.explicit
            if not callees:
                handles[index, kind] = records.UNAVAILABLE
                return
            self._kernels += callees.values()
            for callee, kernel in callees.items():
                self.arena["host.callees"].view(np.int64)[callee] = kernel.handle
        builders: dict[int, Callable[[], Kernel]] = {
            records.AIM: lambda: aim_kernel(width),
            records.JUDGE: lambda: judge_kernel(methods, index, width),
            records.COMMIT: lambda: commit_kernel(width),
            records.GUARDS_IN_STEP: lambda: model.guards_in_step(methods[index]),
            codes.HULL: hull_kernel,
        }
        kernel = builders.get(kind, lambda: step_kernel(methods[index], kind, width, True))()
        self._kernels.append(kernel)
        handles[index, kind] = kernel.handle

    def tables(self, own: Floats) -> tuple[Tables, Indices]:
        """Each member's results and summary."""
        results, ends = self.state.results, self.plan.system.n + 1
        sizes, rows = (results.picked - ends, ends), ((), (self.plan.directions,))
        tables = Tables(*[np.empty((len(own), *row, size)) for row in rows for size in sizes])
        return tables, self._solve(own, 0, tables._asdict())

    def __call__(self, own: Floats, cotangents: Floats) -> tuple[Floats, Indices]:
        """The products of cotangents with the derivatives, and the summaries.

        The cotangents are by member, row and result, and the products by member, row and direction.
        """
        products = np.zeros((*cotangents.shape[:2], self.plan.directions))
        arrays = {"cotangents": np.ascontiguousarray(cotangents), "products": products}
        return products, self._solve(own, cotangents.shape[1], arrays)

    def _solve(self, own: Floats, rows: int, arrays: dict[str, Floats]) -> Indices:
        members, summaries = self.state.members, np.empty((len(own), records.SUMMARY), np.int64)
        for name, array in [*arrays.items(), ("summaries", summaries)]:
            self.arena.hold(f"results.{name}", array)
        self.arena.hold("members.own", np.ascontiguousarray(own))
        members.count, members.own_size = own.shape
        members.taken, members.done, self.state.results.rows = 0, 0, rows
        while members.done < members.count:
            checkpoint()
            self.state.host.budget = self.budget
            self._march()
        return summaries
