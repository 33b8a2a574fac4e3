"""One thread's lanes and their memory, and what the native loop asks of Python."""

import weakref
from typing import Any, NamedTuple, cast

import numpy as np

from ...graph.graph import Floats, Indices
from ...kernels import entrywise as sweep
from ...kernels.kernel import Kernel, address, aligned, callback
from ...kernels.loops import native_loop
from ...runtime.parallel import checkpoint
from ..driver.solver import Plan, Run
from ..events.bernstein import hull_kernel
from ..methods.step_kernels import step_kernel
from ..native import records as s
from .control import aim_kernel, commit_kernel, judge_kernel
from .native import records as e
from .simd_model import WideModel, lanes_for

OWN = 1 << 40  # From here on, the index of a number is that of a column in a member's own row.

_STEPS = {e.STEP: s.STEP, e.DENSE: s.DENSE, e.INTERPOLATE: s.INTERPOLATE}


class Tables(NamedTuple):
    """By member, then direction for the slopes, then output. The ends are a state and a time."""

    samples: Floats
    ends: Floats
    sample_slopes: Floats
    end_slopes: Floats


class Crew:
    """Solves a plan for member after member. Its inputs are `shared[origin]`, or a member's own."""

    def __init__(self, plan: Plan, origin: Indices, shared: Floats, picks: Indices) -> None:
        self.plan, self.model = plan, lanes_for(plan, origin)
        width = 1 if self.model is None else self.model.width
        self.runs = [Run(plan) for _ in range(width)]
        self.spell = max(self.runs[0].state.pause_every, 2)
        self.state = cast(Any, e.Crew())
        self._keep: dict[Any, Any] = {"outputs": np.zeros((width, plan.outputs))}
        for run, outputs in zip(self.runs, self._keep["outputs"], strict=True):
            run.state.outputs = address(outputs)
        places = np.flatnonzero(origin >= OWN)
        self.state.width, self.state.varying, self.state.picked = width, len(places), len(picks)
        self.state.hold(
            inputs=shared[np.where(origin < OWN, origin, 0)],
            places=places,
            sources=origin[places] - OWN,
            picks=picks,
            runs=np.array([run.kernel.handle for run in self.runs]),
            members=np.full(width, -1),
            scalars=aligned(e.SCALARS * width),
        )
        scalars = self.state.arrays["scalars"].reshape(-1, width)
        scalars[e.METHOD], scalars[s.RTOL] = e.AWAY, plan.options.rtol
        if self.model is not None:
            self._widen(self.model)
        loop = native_loop("integrate.ensemble.native.march", "march", "the ensembles' loop")
        self._march = Kernel(loop.address, state=self.state).bind()

    def _widen(self, model: WideModel) -> None:
        plan, options, width = self.plan, self.plan.options, model.width
        n, guards = plan.system.n, len(plan.system.guards)
        start, end = self.state.arrays["inputs"][[0, plan.samples * plan.lanes]]
        direction = -1 if end < start else 1
        single = self.runs[0].state
        settings = [start, end, direction, options.max_step, options.max_steps, n]
        # For a sparse matrix, the single solver has the last word on whether going stiff pays.
        settings += options.switching, single.costlier, single.worthwhile or s.FEWEST_LEFT
        p = aligned((model.parameters + 1 + n + n * n * (not single.sparse)) * width)
        numbers = np.arange(max(n, len(plan.active)))
        table = np.zeros(sweep.CALLEES + s.SOLVE + 1, np.int64)
        table[[sweep.LENGTH, sweep.PARAMETERS]] = model.length, address(p)
        self.state.hold(
            kernels=np.zeros(2 * e.KERNELS, np.int64),
            table=table,
            spread=np.ravel(numbers[:, None] * plan.lanes + np.arange(model.duals)),
            settings=np.array(settings, float),
            work=aligned(s.ROWS * model.length),
            p=p,
            stiff=p[model.parameters * width :],
            scan=aligned(s.SCAN_ROWS * guards * width),
            scan_length=np.array([guards * width]),
            request=np.zeros(2),
        )
        this = weakref.proxy(self)  # A cycle would keep the memory until the next collection.
        self._provider = callback(lambda what: this._provide(model, *map(int, what)), (2,))
        self.state.provider, self.state.wide = self._provider.handle, True
        self.state.length = model.length
        self.state.seeded = len(plan.active) if model.seeds is None else 0

    def _provide(self, model: WideModel, kind: int, index: int) -> None:
        methods, width, place = self.runs[0].methods, model.width, index * e.KERNELS + kind
        if kind == e.STEP:
            callees = self._keep["callees", index] = model.stiff if index else model.explicit
            if not callees:
                self.state.arrays["kernels"][place] = e.UNAVAILABLE
                return
            for callee, part in callees.items():
                self.state.arrays["table"][sweep.CALLEES + callee] = part.handle
        if kind in _STEPS:
            kernel = step_kernel(methods[index], _STEPS[kind], width, True)
        else:
            kernel = {
                e.AIM: lambda: aim_kernel(width),
                e.JUDGE: lambda: judge_kernel(methods[0], index, width),
                e.LOOK: lambda: model.look(methods[index]),
                e.HULL: lambda: hull_kernel(),
                e.COMMIT: lambda: commit_kernel(width),
            }[kind]()
        self._keep[kind, index], self.state.arrays["kernels"][place] = kernel, kernel.handle

    def __call__(self, own: Floats, cotangents: Floats | None) -> tuple[Any, Indices]:
        """Each member's results and summary.

        The results are `Tables`; or, for `cotangents` by member, row and picked output, their
        products with the derivatives, by member, row and direction.
        """
        state, count, directions = self.state, len(own), self.plan.directions
        results: Any
        if cotangents is None:
            sizes = state.picked - self.plan.system.n - 1, self.plan.system.n + 1
            shapes = [(count, *rows, size) for rows in ((), (directions,)) for size in sizes]
            results, state.rows = Tables(*map(np.empty, shapes)), 0
            self.state.hold(**results._asdict())
        else:
            results, state.rows = np.zeros((*cotangents.shape[:2], directions)), cotangents.shape[1]
            self.state.hold(cotangents=np.ascontiguousarray(cotangents), products=results)
        summaries = np.empty((count, e.SUMMARY), np.int64)
        self.state.hold(own=np.ascontiguousarray(own), summaries=summaries)
        state.count, state.own_size, state.taken, state.done = count, own.shape[1], 0, 0
        while state.done < count:
            checkpoint()
            state.budget = self.spell
            self._march()
        return results, summaries
