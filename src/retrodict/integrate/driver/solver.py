"""The memory of one solve, and what its native loop asks of Python."""

import ctypes
import weakref
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, cast

import numpy as np

from ...errors import GradientWarning, SolveError, warn
from ...graph.graph import Floats, Indices
from ...kernels import entrywise as sweep
from ...kernels.kernel import Kernel, address, callback
from ...kernels.loops import native_loop
from ...kernels.machine import simd_width
from ...runtime.memory import check_memory
from ...runtime.parallel import checkpoint
from ..events.bernstein import hull_kernel, points_and_matrix
from ..methods.butcher import Tableau
from ..methods.rosenbrock import RODAS5P
from ..methods.step_kernels import step_kernel
from ..model.system import System
from ..native import records as s
from . import messages
from .options import Options

_SPELL = 3e7  # Operations between pauses of a solve.
_ROWS_USED = 64  # Of `work`, by the method that takes most.
SMALLER = "Ask for fewer times in t_eval, or use a smaller model"
_LOOPS = {
    s.FACTORISE: ("driver.linear", "factorise", "the stiff solver's factorisation"),
    s.SOLVE: ("driver.linear", "solve", "the stiff solver's substitution"),
    s.SOLVE_PULL: ("driver.linear", "solve_pull", "the stiff solver's adjoint"),
    s.REPLAY: ("sensitivity.backward", "replay", "the adjoint's replay of stages"),
    s.SCAN: ("events.location", "scan", "the search for events"),
    s.INSTANT: ("events.crossings", "instant", "the handling of events"),
}


@dataclass(frozen=True, eq=False)
class Plan:
    """All about a solve but its numbers.

    Its inputs are the times (the start, the samples in order, the end), the state, the parameters
    with the memory, and the derivatives of the active parameters. Its outputs are the samples and
    the final state, the final time, a table of events and a summary. All but the parameters are
    rows of `lanes`.
    """

    system: System
    options: Options
    samples: int  # With the end.
    event_rows: int = 0
    failures: tuple[str, ...] = ()
    lanes: int = 1
    directions: int = 0
    active: Indices = field(default_factory=lambda: np.empty(0, np.intp))
    moving: bool = False

    @cached_property
    def outputs(self) -> int:
        observed = self.system.observed
        rows = self.samples * observed + 1 + self.event_rows * (2 + 2 * observed) + s.SUMMARY
        return rows * self.lanes


@cache
def method_facts(explicit: Tableau) -> Floats:
    """For each method, the columns from EXPONENT to DENSE_COST."""
    extra = len(explicit.c) - explicit.last - 1
    return np.array(
        [
            (
                1 / (explicit.error_order + 1),
                explicit.stability,
                len(explicit.errors),
                explicit.last,
                extra,
            ),
            (1 / (RODAS5P.error_order + 1), np.inf, 2, len(RODAS5P.c) + 1, 0),
        ]
    ).ravel()


def dense_stiff_cost(n: int) -> float:
    """A stiff step over an explicit one, with a dense matrix."""
    return max(1.0, n / 40)


class Run:
    """A plan with memory of its own, so for one thread at a time. It can be run again."""

    def __init__(self, plan: Plan, assisted: bool = False, **settings: int) -> None:
        system, options, lanes = plan.system, plan.options, plan.lanes
        n, guards, actives = system.n, len(system.guards), len(plan.active)
        self.plan = plan
        self.methods = options.explicit_method(system.rough), RODAS5P
        width = max(lanes, simd_width()) if n >= (16 if lanes == 1 else 64) else lanes
        length = -(-n * lanes // width) * width
        length += width * (length % 512 == 0)  # Or the rows would compete for the same cache lines.
        costlier = 0.0 if system.sparse else dense_stiff_cost(n)
        scan_length = -(-guards // 8) * 8
        factorisation = min(n**3 / 30, 300 * n**1.5) * (options.stiff or options.switching)
        step_work = (
            20 * lanes * (system.latched.work + system.product_terms / 4 + 5 * n) + factorisation
        )
        self.state = cast(Any, s.Run())
        fields = {
            "n": n, "lanes": lanes, "directions": plan.directions, "length": length, "width": width,
            "observed": system.observed, "parameters": system.size, "memory": system.memory,
            "actives": actives, "samples": plan.samples, "guards": guards,
            "declared": len(system.equations.events),
            "event_rows": plan.event_rows, "scan_length": scan_length, "moving": plan.moving,
            "guards_read_state": system.guards_read_state, "rtol": options.rtol, "dt": options.dt,
            "first_step": options.first_step, "max_step": options.max_step,
            "max_steps": options.max_steps, "first_method": options.stiff,
            "switching": options.switching, "pause_every": int(_SPELL / step_work) + 1,
            "listen_every": min(int(_SPELL / step_work) // 64, 64),
            "watching": len(system.guessed) > 0 and not (options.dt or options.ida),
            "sparse": system.sparse, "costlier": costlier, "worthwhile": 100 * costlier**2,
        }  # fmt: skip
        for name, value in (fields | settings).items():
            setattr(self.state, name, value)

        # One allocation, with each part on a cache line of its own. Untouched pages cost nothing.
        sizes = {
            "kernels": s.KERNELS * (guards + 2), "logs": 6,
            "table": sweep.CALLEES + s.SOLVE_PULL + 2, "times": (1 + plan.samples) * lanes,
            "scalars": s.SCALARS, "gradient": 1 + n + actives,
            "scan": s.SCAN_ROWS * scan_length + s.SCAN_POINTS, "shifts": (guards + 2) * lanes,
            "saved": s.GUARD_ARRAYS * guards + system.memory, "pivots": n, "crossers": guards,
            "doubts": 3 * s.DOUBTS, "time_adjoints": 1 + plan.samples, "totals": actives,
            "watched": (5 * system.observed + 1) * lanes,
            "lane_state": 3 * s.MAX_LANES, "mode": n, "guard_state": s.GUARD_ARRAYS * guards,
            "p": system.size + actives * lanes, "work": s.ROWS * length,
        }  # fmt: skip
        check_memory(
            8 * (_ROWS_USED * length + 3 * plan.outputs),
            f"a solve of {n:,} states at {plan.samples - 1:,} times",
            SMALLER,
        )
        self._memory = np.zeros(sum(sizes.values()) + 8 * len(sizes) + 16)
        base = address(self._memory)
        self._spans: dict[str, slice] = {}
        start = -base // 8 % 8
        for name, size in sizes.items():
            start += -system.size % 8 * (name == "p")  # So that the rows after it are aligned.
            setattr(self.state, name, base + 8 * start)
            self._spans[name] = slice(start, start + size)
            start += size + (-base // 8 - start - size) % 8
        self._integers = self._memory.view(np.int64)
        self._integers[self._spans["table"]][: sweep.CALLEES] = (
            length,
            self.state.p,
            self.state.totals,
        )

        self._integers[self._spans["table"]][-1] = scan_length
        self._keep: dict[tuple[int, int], Kernel] = {}
        self.state.hold(active=plan.active, atol=options.atol, facts=method_facts(self.methods[0]))
        if guards:
            self.state.hold(guard_facts=system.guard_facts, nodes=points_and_matrix())
        self.logs = [np.empty(0)] * 3
        this = weakref.proxy(self)  # A cycle would keep the memory until the next collection.
        self.stepper = None
        if options.ida:
            from ..methods import ida

            self.stepper = ida.Stepper(this)
            self.state.hold(facts=ida.FACTS)
        self._helpers = [callback(lambda what: this._provide(*map(int, what.tolist())), (2,))]
        self.state.provider = self._helpers[0].handle
        if assisted:
            self._helpers.append(callback(lambda: this.complete(), ()))
            self.state.assistant = self._helpers[1].handle
        loop = native_loop("integrate.driver.stepping", "solve", "the solver's loop")
        self.kernel = Kernel(loop.address, state=self.state)

    def part(self, name: str) -> Floats:
        return self._memory[self._spans[name]]

    def row(self, index: int) -> Floats:
        state = self.state
        return self.part("work")[index * state.length :][: state.n * state.lanes]

    def use_log(self, log: int, entries: Floats) -> None:
        self.logs[log] = entries
        self._integers[self._spans["logs"]][2 * log : 2 * log + 2] = address(entries), len(entries)

    def _provide(self, kind: int, index: int) -> None:
        plan, state = self.plan, self.state
        if kind == s.LISTEN:
            return
        if kind == s.GROW:
            record = s.HEADER + (1 + state.stages) * state.n + state.memory
            least = max(record, (2 + 2 * state.observed) * state.lanes)
            old = self.logs[index]
            more = max(len(old), 16 * least)
            what = f"keeping the steps beyond t = {state.t:.9g}"
            check_memory(8 * (len(old) + 2 * more), what, "Pass t_eval, without dense_output")
            self.use_log(index, np.concatenate([old, np.empty(more)]))
            return
        if kind == s.APPRAISE:
            state.costlier = plan.system.stiff_cost / self.methods[0].last
            state.worthwhile = 100 * state.costlier
            return
        if kind == s.FACTORS:
            kernel = plan.system.matrix(index).factors().kernel
        elif kind in _LOOPS:
            if kind == s.FACTORISE:
                size = len(plan.system.matrix(index).pattern.rows) if state.sparse else state.n**2
                if size > len(state.arrays.get("matrix", ())):
                    self.state.hold(matrix=np.empty(size))
            module, name, purpose = _LOOPS[kind]
            loop = native_loop(f"integrate.{module}", name, purpose)
            kernel = Kernel(loop.address, state=(ctypes.c_int64 * 2)(0, ctypes.addressof(state)))
        elif self.stepper is not None and kind in self.stepper.kernels:
            kernel = self.stepper.kernels[kind]
        elif kind == s.HULL:
            kernel = hull_kernel()
        elif s.STEP <= kind <= s.INTERPOLATE_PULL:
            kernel = step_kernel(self.methods[index], kind, state.width)
        else:
            kernel = plan.system.maker(kind, index, plan.lanes, plan.active)()
        self._keep[kind, index] = kernel
        self._integers[self._spans["kernels"]][index * s.KERNELS + kind] = kernel.handle

    def handle(self, kind: int, index: int) -> int:
        """One of this run's kernels, for another loop to call."""
        self._provide(kind, index)
        return self._keep[kind, index].handle

    def start(self, inputs: Floats) -> Floats:
        """Begin a solve, and return the array that its outputs go to."""
        self.outputs = np.empty(self.plan.outputs)
        self.kernel(inputs, self.outputs)
        return self.outputs

    def resume(self) -> None:
        checkpoint()
        self.kernel.bind(0, 0)()

    def finish(self) -> None:
        while self.state.status == s.PAUSED:
            self.resume()

    def complete(self) -> None:
        """Finish a solve whose derivatives are wanted, or that a replay relies on."""
        self.finish()
        if self.state.status >= s.UNDEFINED:
            raise SolveError(messages.outcome(self))
        for doubt in messages.doubts(self):
            warn(doubt, GradientWarning)

    def snapshot(self) -> tuple[bytes, Floats]:
        """All that a paused solve needs to go on."""
        return bytes(self.state), self._carried().copy()

    def restore(self, snapshot: tuple[bytes, Floats]) -> None:
        matrix = self.state.matrix
        ctypes.memmove(ctypes.addressof(self.state), snapshot[0], len(snapshot[0]))
        self._carried()[:], self.state.matrix = snapshot[1], matrix

    def _carried(self) -> Floats:
        end = self._spans["work"].start + (s.TOLERANCE + 1) * self.state.length
        return self._memory[self._spans["lane_state"].start : end]
