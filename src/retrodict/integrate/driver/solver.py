"""A solver: the memory of one solve, and the Python that its native loop calls on."""

import weakref
from functools import cache, lru_cache

import numpy as np

from ...errors import GradientWarning, SolveError, warn
from ...graph.graph import Floats, Indices
from ...kernels.kernel import Kernel, address, callback
from ...kernels.loops import native_loop
from ...kernels.machine import simd_width
from ...kernels.native.arena import Arena, ArenaLayout
from ...runtime import parallel
from ...runtime.memory import check_memory
from ..events.bernstein import hull_kernel, points_and_matrix
from ..methods.method import Method
from ..methods.step_kernels import step_kernel
from ..native import codes
from ..native.layout import CARRIED, CARRIED_WITH_GUARDS, array_lengths, loop_kernel
from ..native.records import GuardTable, MethodFacts, Settings, Sizes, SolverState, TapeRecord
from . import messages
from .plan import SolvePlan

SMALLER = "Ask for fewer times in t_eval, or use a smaller model"
_BETWEEN_PAUSES = 3e7  # Operations.
_VECTORS_USED = 70  # By the method that takes most.
_FEWEST_LEFT = 500  # With fewer explicit steps to go, a sparse Jacobian is not even looked for.
_LOOPS = {
    codes.FACTORISE: ("driver.linear", "factorise", "the stiff solver's factorisation"),
    codes.SOLVE: ("driver.linear", "solve", "the stiff solver's substitution"),
    codes.SOLVE_PULL: ("driver.linear", "solve_pull", "the stiff solver's adjoint"),
    codes.REPLAY: ("sensitivity.backward", "replay", "the adjoint's replay of stages"),
    codes.LOCATE: ("events.location", "locate_kernel", "the search for events"),
    codes.CROSS: ("events.crossings", "cross_kernel", "the handling of events"),
}
Checkpoint = list[Indices]


def sizes_of(plan: SolvePlan, width: int) -> Sizes:
    system, guards = plan.system, len(plan.system.guards)
    length = -(-system.n * plan.lanes // width) * width
    return Sizes(
        n=system.n,
        own=system.own,
        shifts=system.shifts,
        observed=system.observed,
        lanes=plan.lanes,
        directions=plan.directions,
        width=width,
        length=length + width * (length % 512 == 0),  # Or vectors would compete for cache lines.
        parameters=system.size,
        memory=system.memory,
        anchor=system.algebra.anchor if system.algebra else 0,
        actives=len(plan.active),
        terms=len(system.rounded) - system.n,
        guards=guards,
        declared=len(system.equations.events),
        guard_stride=-(-guards // 8) * 8,
        inner=0 if plan.options.dt else system.inner_size,
    )


def settings_of(plan: SolvePlan) -> Settings:
    system, options, traits = plan.system, plan.options, plan.methods[0].traits
    stiff_cost = 0.0 if system.sparse else max(1.0, system.n / 40)
    return Settings(
        rtol=options.rtol,
        unit_free=options.unit_free,
        invariant_count=0 if options.invariants is None else len(options.invariants),
        has_fields=options.fields is not None,
        dt=options.dt,
        first_step=options.first_step,
        max_step=options.max_step,
        max_steps=options.max_steps,
        critical_count=len(options.critical_times),
        switching=options.switching,
        stability=traits.stability,
        stiff_cost=stiff_cost,
        worthwhile=100 * stiff_cost**2 or _FEWEST_LEFT,
        wary=options.switching and not options.unit_free,
        external=traits.external,
        subdivides=not (options.dt or options.trapezoidal),
        sparse=system.sparse,
        layers=any(guard.layer for guard in system.guards) and not options.dt,
        own_layers=system.own_layers,
        implicit=traits.stiff or traits.external,
        guards_read_state=system.guards_read_state,
        auxiliary=options.auxiliary,
        resolves_algebraic=len(system.guessed) > 0 and not (options.dt or traits.external),
    )


def facts_of(method: Method) -> MethodFacts:
    traits, exponent = method.traits, 1 / (method.error_order + 1)
    return MethodFacts(exponent, traits.stiff, traits.history, traits.step_cost, traits.dense_cost)


@cache
def _table_of(methods: tuple[Method, ...]) -> Indices:
    return np.frombuffer(b"".join(bytes(facts_of(method)) for method in methods), np.int64)


@lru_cache(maxsize=256)
def _layout(sizes: bytes, samples: int) -> ArenaLayout:
    return ArenaLayout(SolverState, array_lengths(Sizes.from_buffer_copy(sizes), samples))


class Solver:
    """A plan with memory of its own, so for one thread at a time. It can solve again and again.

    If it is `assisted`, its kernel alone finishes a solve, and raises or warns as `complete` does.
    With `logging` it keeps the state after each step.
    """

    def __init__(self, plan: SolvePlan, assisted: bool = False, logging: bool = False) -> None:
        system, lanes, methods = plan.system, plan.lanes, plan.methods
        self.plan, n = plan, system.n
        width = max(lanes, simd_width()) if n >= (16 if lanes == 1 else 64) else lanes
        size = sizes_of(plan, width)
        what = f"a solve of {n:,} states at {plan.samples - 1:,} times"
        check_memory(8 * (_VECTORS_USED * size.length + 3 * plan.outputs), what, SMALLER)
        self.state = state = SolverState(0, size, settings_of(plan))
        self.arena = arena = Arena(state, _layout(bytes(size), plan.samples))
        span, host, logs = state.span, state.host, state.logs
        span.samples, span.moving_start = plan.samples, plan.moving_start
        span.moving_samples = plan.moving_samples
        unpadded = size.length == system.observed * lanes == n * lanes
        state.settings.direct = unpadded and not plan.moving_samples
        logs.event_rows, logs.logging = plan.event_rows, logging
        factorisation = min(n**3 / 30, 300 * n**1.5) * methods[-1].traits.stiff
        work = 20 * lanes * (system.latched.work + system.product_terms / 4 + 5 * n) + factorisation
        steps = int(_BETWEEN_PAUSES / work)
        host.pause_every, host.listen_every = steps + 1, min(steps // 64, 64)

        arena.hold("settings.atol", plan.options.atol)
        if plan.options.critical_times:
            arena.hold("settings.critical_times", np.array(plan.options.critical_times))
        if plan.options.invariants is not None:
            arena.hold("settings.invariants", plan.options.invariants)
        if plan.options.fields is not None:
            arena.hold("settings.fields", plan.options.fields)
        arena.hold("model.rounded", system.rounded)
        arena.hold("model.active", plan.active)
        arena.hold("host.methods", _table_of(methods))
        if system.guards:
            arena.hold("location.nodes", points_and_matrix())
            for name, column in zip(GuardTable.kinds, system.guard_table, strict=True):
                arena.hold(f"facts.{name}", column)
        state.step_context.length, state.hull_context.length = size.length, size.guard_stride
        context = state.step_context
        context.callees, context.parameters = host.callees, state.model.p
        context.accumulator, context.sums = state.adjoint.parameters, state.norms.size

        self.logs = [np.empty(0)] * codes.LOGS
        self.steppers = [method.stepper(system, arena) for method in methods]
        self._kernels: dict[tuple[int, int], Kernel] = {}
        # Without algebraic variables these keep no state, so one thread's solvers may share them.
        self.model_kernels: dict[tuple[int, int], Kernel] = {}
        self._matrix_size = 0
        self._handles = arena["host.kernels"].view(np.int64)
        this = weakref.proxy(self)  # A cycle would keep the memory until the next collection.
        self._provider = callback(lambda what: this._provide(*map(int, what.tolist())), (2,))
        host.provider = self._provider.handle
        if assisted:
            self._assistant = callback(lambda: this.complete(), ())
            host.assistant = self._assistant.handle
        loop = native_loop("integrate.driver.stepping", "solve", "the solver's loop")
        self.kernel = Kernel(loop.address, state=state)

    def keep_tape(self, stages: int = 0) -> int:
        """Give the tape's records room for so many stages, and return their size in words."""
        logs, system = self.state.logs, self.plan.system
        logs.stages, logs.history = stages, max(x.traits.history for x in self.plan.methods)
        vectors = 1 + logs.history + stages
        logs.resting = len(TapeRecord.kinds) + vectors * system.n + system.memory
        logs.record_size = logs.resting + -(-system.n // 64)
        return logs.record_size

    def use_log(self, log: int, entries: Floats) -> None:
        if entries is not self.logs[log]:
            self.logs[log] = entries
            self.arena["logs"].view(np.int64)[log :: codes.LOGS] = address(entries), len(entries)

    def _grow(self, log: int) -> None:
        state, old = self.state, self.logs[log]
        entry = max(state.logs.record_size, (2 + 2 * state.size.observed) * state.size.lanes)
        more = max(len(old), 16 * entry, 256)
        what = f"keeping the steps beyond t = {state.progress.t:.9g}"
        check_memory(8 * (len(old) + 2 * more), what, "Pass t_eval, without dense_output")
        self.use_log(log, np.concatenate([old, np.empty(more)]))

    def _provide(self, kind: int, index: int) -> None:
        """Meet a request of the loop's."""
        if kind == codes.GROW:
            self._grow(index)
        elif kind == codes.APPRAISE:
            from ..model.sparse_jacobian import stiff_cost  # It imports scipy.sparse.

            cost = stiff_cost(self.plan.system) / self.plan.methods[0].traits.step_cost
            settings = self.state.settings
            settings.stiff_cost, settings.worthwhile = cost, max(100 * cost, _FEWEST_LEFT)
        elif kind != codes.LISTEN:
            self.handle(kind, index)

    def handle(self, kind: int, index: int) -> int:
        """That of one of this solver's kernels, which is built if it is new."""
        if (kind, index) not in self._kernels:
            self._kernels[kind, index] = kernel = self._build(kind, index)
            self._handles[index * codes.KERNELS + kind] = kernel.handle
        return self._kernels[kind, index].handle

    def _build(self, kind: int, index: int) -> Kernel:
        plan, system = self.plan, self.plan.system
        if codes.STEP <= kind <= codes.INTERPOLATE_PULL:
            if (stepper := self.steppers[index]) is not None and kind in stepper.kernels:
                return stepper.kernels[kind]
            return step_kernel(plan.methods[index], kind, self.state.size.width)
        if kind == codes.HULL:
            return hull_kernel()
        entries = system.n**2
        if system.sparse and kind in (codes.FACTORISE, codes.ENTRIES, codes.FACTORS):
            from ..model.sparse_jacobian import jacobian_of

            jacobian = jacobian_of(system, index)
            entries = len(jacobian.pattern.rows)
            if kind != codes.FACTORISE:
                return jacobian.entries() if kind == codes.ENTRIES else jacobian.factors().kernel
        if kind == codes.FACTORISE and entries > self._matrix_size:
            self._matrix_size = entries
            self.arena.hold("linear.matrix", np.empty(entries))
        if kind in _LOOPS:
            return loop_kernel(self.state, *_LOOPS[kind])
        if (kind, index) not in self.model_kernels:
            self.model_kernels[kind, index] = system.maker(kind, index, plan.lanes, plan.active)()
        return self.model_kernels[kind, index]

    @property
    def status(self) -> int:
        return self.state.progress.status

    def start(self, inputs: Floats) -> Floats:
        """Begin a solve, and return the array that its outputs go to."""
        self.outputs = np.empty(self.plan.outputs)
        self.kernel(inputs, self.outputs)
        return self.outputs

    def resume(self) -> None:
        parallel.checkpoint()
        self.kernel.bind(0, 0)()

    def finish(self) -> None:
        while self.status == codes.PAUSED:
            self.resume()

    def outcome(self) -> str:
        return messages.outcome(self.plan, self.arena)

    def complete(self) -> None:
        """Finish a solve whose derivatives are wanted, or that a replay relies on."""
        self.finish()
        if self.status >= codes.UNDEFINED:
            raise SolveError(self.outcome())
        for doubt in messages.doubts(self.plan, self.arena) if self.state.events.doubted else ():
            warn(doubt, GradientWarning)

    def checkpoint(self) -> Checkpoint:
        """All that a paused solve needs to go on."""
        return [part.copy() for part in self._carried()]

    def restore(self, kept: Checkpoint) -> None:
        for part, numbers in zip(self._carried(), kept, strict=True):
            part[:] = numbers

    def _carried(self) -> list[Indices]:
        paths = *CARRIED, *CARRIED_WITH_GUARDS, "counts"
        history = self.arena["work.history"][: self.state.logs.history * self.state.size.length]
        size = self.state.size
        memory = self.arena["model.p"][size.parameters - size.memory : size.parameters]
        own = [
            history,
            memory,
            *[stepper.memory for stepper in self.steppers if stepper is not None],
        ]
        parts = [part for path in paths for part in self.arena.parts(path)]
        return parts + [part.view(np.int64) for part in own]
