"""An initial value problem: from a user's model and times, through a plan, to a result."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..errors import DataError, FailedSolveWarning, SolveError, user_place, warn
from ..graph.graph import CONSTANT, ZERO, Floats, Indices
from ..graph.operations import FROZEN
from ..runtime.memory import check_memory
from ..trace.array import (
    Traced,
    asarray,
    concrete,
    example,
    has_traced,
    lift,
    map_traced,
    stretching,
)
from ..trace.elastic import Elastic, Length
from ..trace.library.elementwise import apply
from ..trace.tape import Tape, Watch, active, as_plain, recording, refuse
from ..transforms.opaque import same
from .blend import blended
from .dense import DenseOutput
from .driver.options import Options
from .driver.plan import SolvePlan
from .driver.solver import SMALLER, Solver
from .methods.ida import IDA
from .model.event import Event
from .model.system import System
from .model.tracing import UserModel, in_order, trace_system
from .native import codes
from .native.formulas import COINCIDENT
from .result import Later, OdeResult
from .sensitivity.nodes import OdeSolve
from .sensitivity.step_times import StepTimes, step_log

MAX_RESULT_BYTES = 4 << 30
_TRACED_BYTES = 250  # For each number of a result, with a simple loss and its derivative.
OPEN_END = 1e300


def holds_complex(value: Any) -> bool:
    with suppress(ValueError):  # It is ragged.
        return np.iscomplexobj(map_traced(example, value) if has_traced(value) else value)
    return False


def real_vector(name: str, value: Any) -> Any:
    """An argument as a vector of finite real numbers, traced or plain."""
    try:
        if holds_complex(value):
            raise DataError(
                f"{name} is complex. Solve for real and imaginary parts as separate states."
            )
        vector = asarray(value)
    except DataError:
        raise
    except (TypeError, ValueError):
        raise DataError(f"{name} must be numbers, not {value!r:.60}.") from None
    if vector.ndim > 1:
        raise DataError(
            f"{name} must have one dimension, and has shape {vector.shape}. Use .ravel()."
        )
    return vector if vector.ndim else vector.reshape(1)


def _values(vector: Floats | Traced) -> Floats:
    return np.asarray(vector.peek(), float) if isinstance(vector, Traced) else vector


def delayed(model: UserModel, delay: Traced) -> UserModel:
    def call(function: object, t: Any, *rest: object) -> object:
        return model.call(function, t + delay, *rest)

    events = [
        e if e.times is None else Event.at(asarray(e.times) - delay, e.reset, e.values)
        for e in model.events
    ]
    return replace(model, call=call, events=events)


def with_memory(system: System, start: Indices, parameters: Indices) -> Indices:
    """A plan's inputs after its times. Guesses for the algebraic variables end the memory."""
    memory = np.full(system.memory - len(system.guessed), ZERO)
    return np.concatenate(
        [start[: system.n], parameters, memory, start[system.n :][system.guessed]]
    )


def _solved_already(plan: SolvePlan, inputs: Floats, outputs: Floats) -> OdeSolve:
    """The node of a solve that tracing has done, and need not repeat."""
    node = OdeSolve(plan)
    node.remember(inputs, outputs, None)
    return node


def watch_model(plan: SolvePlan, inputs: Floats, first: Solver) -> Watch:
    """Watch a model that calls opaque code, by solving again."""

    def solution(solver: Solver) -> Floats:
        reached = int(solver.outputs[codes.REACHED - codes.SUMMARY])
        count = plan.samples if solver.status < codes.UNDEFINED else reached
        size = plan.system.observed
        rows = solver.outputs[: plan.samples * size].reshape(-1, size)
        return np.vstack([rows[: min(reached, count)], rows[plan.samples - 1 : count]])

    def unchanged() -> bool:
        solver = Solver(plan)
        solver.start(inputs)
        solver.finish()
        return same(solution(solver), before, max(1e-8, plan.options.rtol))

    before = solution(first)
    return Watch(f"{user_place()}: the opaque code in this solve's model", unchanged)


class InitialValueProblem:
    """A traced model with its span and its start, which can be sampled at any times."""

    def __init__(
        self, tape: Tape, model: UserModel, span: Any, start: Any, options: Options, nested: bool
    ) -> None:
        t0, t1 = ends = _values(span)
        may_be_open = any(event.terminal for event in model.events)
        if not (abs(t0) < np.inf and t1 == t1) or (abs(t1) == np.inf and not may_be_open):
            raise DataError(f"t_span must be finite, unless an event ends the solve; it is {ends}.")
        self.span = +span if abs(t1) < np.inf else np.append(span[:1], np.sign(t1) * OPEN_END)
        self.direction = -1.0 if concrete(span[1] < span[0]) else 1.0
        self.tape, self.events, self.model = tape, model.events, model
        resets = [event.times for event in model.events if event.reset is not None]
        tape.jumps |= any(times is None for times in resets)
        tape.rtols.append(options.rtol)
        tape.schedules += [asarray(times) for times in resets if has_traced(times)]
        # Fixed steps move with the start. So the solve is differentiated on a clock that stands
        # still, and the model reads it plus a delay that is zero but has the start's derivative.
        self.delay = None
        if options.dt and isinstance(span, Traced) and span[0].level > CONSTANT:
            self.delay = span[0] - apply(FROZEN, span[0])
            model = delayed(model, self.delay)
        callbacks = tape.callbacks
        traced = trace_system(tape, model, t0, _values(start), self.direction)
        system, parameters, failures, self.writing = traced
        if options.method is IDA or (options.trapezoidal and tape.derivatives):
            check_memory(
                16 * system.observed * (system.latched.work + 2 * system.observed),
                f"the dense Jacobian of {system.observed:,} variables",
                'Use method="auto" and gradient="solver", whose matrices are sparse',
            )
        self.opaque = tape.callbacks > callbacks
        self.watch: Watch | None = None
        self.failed = False
        if model.auxiliary:
            options = replace(options, auxiliary=model.auxiliary)
        self.plan = SolvePlan(system, options, 1, failures=failures)
        self.rest = Traced(tape, with_memory(system, lift(start).slots, parameters))
        self.numbers = tape.graph.value(self.rest.slots)  # An ensemble's are its first member's.
        self.traced = nested and (self.rest.level > CONSTANT or isinstance(span, Traced))
        if not np.isfinite(self.numbers[: model.n]).all():
            error, tape.replayable = SolveError if tape.derivatives else DataError, False
            raise error(f"the initial state must be finite, and is {self.numbers[: model.n]}.")
        self.plan = self.plan.at_start(t0, self.numbers)

    def _times(self, samples: Any) -> Any:
        times = np.concatenate([self.span[:1], samples, self.span[1:]])
        return times if self.delay is None else times - self.delay

    def inputs(self, samples: Any) -> Indices:
        return np.concatenate([lift(self._times(samples)).slots, lift(self.rest).slots])

    def solve(self, samples: Any, logging: bool = False) -> tuple[Solver, Any]:
        """Solve, and return the outputs, traced if they depend on anything that is."""
        plan = replace(self.plan, samples=len(samples) + 1)
        span = _values(self.span)
        inputs = np.concatenate([span[:1], _values(samples), span[1:], self.numbers])
        if self.traced:
            what = f"tracing a solve of {plan.system.n:,} states at {len(samples):,} times"
            check_memory(_TRACED_BYTES * plan.outputs, what, SMALLER)
        solver = Solver(plan, logging=logging)
        outputs: Any = solver.start(inputs)
        solver.finish()
        events, tape = solver.state.counts.events, active()
        if self.opaque and self.watch is None:
            self.watch = watch_model(plan, inputs, solver)
            if self.traced:
                self.tape.watches.append(self.watch)
        if events:
            plan = replace(plan, event_rows=events)
            table = solver.logs[codes.EVENT_LOG][: events * (2 + 2 * plan.system.observed)]
            outputs = np.concatenate([outputs[: -codes.SUMMARY], table, outputs[-codes.SUMMARY :]])
        if solver.status >= codes.UNDEFINED:
            if tape is not None:
                tape.replayable = False  # What the caller does next depends on this failure.
                if tape.derivatives:
                    raise SolveError(solver.outcome())
            if not self.failed:
                warn(solver.outcome(), FailedSolveWarning)
            self.failed = True
        elif tape is not None and (
            (self.traced and tape is self.tape) or isinstance(samples, Traced)
        ):
            node = _solved_already(plan, inputs, outputs)
            outputs = Traced(tape, node(tape.graph, self.inputs(samples)))
        return solver, outputs

    def ordered(self, times: Any) -> tuple[Indices, Any]:
        """The order in which the solve meets these times, and the times in that order."""
        order = in_order(times, self.direction)
        ordered = times[order]
        if len(order):
            t0, t1, first, last = self.span[0], self.span[1], ordered[0], ordered[-1]
            after_start = self.direction * (first - t0) >= -COINCIDENT * abs(t0)
            inside = after_start & (self.direction * (t1 - last) >= -COINCIDENT * abs(t1))
            if not concrete(inside):
                low, high = np.sort(_values(self.span))
                outside = next(t for t in _values(ordered)[[0, -1]] if not low <= t <= high)
                raise DataError(
                    f"the time {outside:.17g} is outside t_span, which is from {low:.17g} to "
                    f"{high:.17g}. Widen t_span, or leave that time out."
                )
        return order, ordered

    def sample(self, times: Any, logging: bool = False) -> tuple[Solver, Any, Any, Any]:
        """The solver and its outputs; the times that it reached, and the solution there."""
        order, ordered = self.ordered(times)
        solver, outputs = self.solve(ordered, logging)
        size, rank = self.plan.system.observed, order.argsort()
        if self.events or solver.status != codes.FINISHED:
            reached = rank < concrete(outputs[codes.REACHED - codes.SUMMARY])
            times, rank = times[reached], rank[reached]
        return solver, outputs, times.copy(), outputs[: len(order) * size].reshape(-1, size)[rank].T

    def at_steps(self) -> tuple[Solver, Any, Any, Any]:
        """As `sample`, at the ends of the solver's own steps."""
        options, span, size = self.plan.options, _values(self.span), self.plan.system.observed
        steps = abs(span[1] - span[0]) / options.dt if options.dt else 0.0
        if 8 * size * steps > MAX_RESULT_BYTES and abs(span[1]) < OPEN_END:
            raise DataError(
                f"keeping all {steps:.3g} steps would take over "
                f"{MAX_RESULT_BYTES >> 30} GB. Pass t_eval, or lengthen dt."
            )
        solver, outputs = self.solve(self.span[:1], logging=True)
        log = step_log(solver)
        if not isinstance(outputs, Traced):
            return solver, outputs, log[:, 0].copy(), log[:, 1:].T.copy()
        # The ends are one solve and the inside another, so code that reads only the ends is
        # replayed however the steps change.
        t = self._mesh(solver, outputs)
        ends, inside = outputs.slots[: 2 * size].reshape(2, size), t.slots[1:-1]
        rows = ends[-len(log) :]
        if len(inside):
            states, plan = log[1:-1, 1:], replace(self.plan, samples=len(inside) + 1)
            inputs = np.concatenate([span[:1], log[1:-1, 0], span[1:], self.numbers])
            known = np.concatenate([states.ravel(), np.zeros(plan.outputs - states.size)])
            given = self.inputs(Traced(self.tape, inside))
            solved = _solved_already(plan, inputs, known)(self.tape.graph, given)[: states.size]
            rows = np.vstack([ends[0], solved.reshape(states.shape), ends[1]])
        y = Elastic(t.length, rows.copy().T, ends.copy().T, 1)
        return solver, outputs, stretching(t), stretching(y)

    def _mesh(self, solver: Solver, outputs: Any) -> Elastic:
        """The times of a traced solve's steps. Only the first and the last have derivatives."""
        given = self.inputs(np.empty(0))
        node = StepTimes(self.plan, step_log(solver)[:, 0].copy(), len(given))
        times = node(self.tape.graph, given)
        length = Length(self.tape, times.item(0))
        end = outputs[solver.plan.samples * self.plan.system.observed]
        end = end if self.delay is None else end + self.delay
        ends = np.array([lift(self.span[0]).slots, end.slots])
        times[0], times[-1] = ends
        return Elastic(length, times, ends, 0)

    def event_table(self, solver: Solver, outputs: Any) -> tuple[Any, Any, Any, Any]:
        """For all events in order: which they are, their times, and the states before and after."""
        size, count = self.plan.system.observed, solver.state.counts.events
        concrete(outputs[codes.EVENT_COUNT - codes.SUMMARY])
        table = outputs[: -codes.SUMMARY][solver.plan.samples * size + 1 :].reshape(
            count, 2 + 2 * size
        )
        times = table[:, 1] if self.delay is None else table[:, 1] + self.delay
        return concrete(table[:, 0]), times, table[:, 2 : 2 + size], table[:, 2 + size :]

    def result(self, t_eval: object, dense_output: bool, with_events: bool) -> OdeResult:
        if t_eval is None:
            solver, outputs, t, y = self.at_steps()
        else:
            solver, outputs, t, y = self.sample(real_vector("t_eval", t_eval), dense_output)
        system, traced = self.plan.system, isinstance(outputs, Traced)
        if self.writing:
            self._write(solver, outputs)
        if beta := self.direction * self.plan.options.blend:
            terminated = bool(solver.state.events.terminal)
            y = blended(beta, t, y, self.span, terminated, self.event_table(solver, outputs))

        def by_event(column: int) -> Any:
            def split() -> list[Any]:
                table = self.event_table(solver, outputs)
                values = table[column] if column == 1 else self.model.shown(table[column].T).T
                return [values[table[0] == i] for i in range(len(self.events))]

            return None if not with_events else Later(split) if traced else split()

        def count(index: int) -> Any:
            value = outputs[index - codes.SUMMARY]
            return Traced(value.tape, value.slots, "i") if traced else int(value)

        def outcome(value: object) -> object:
            """A field that a failure would change. A replay that reads it has to solve."""

            def read() -> object:
                concrete(outputs[codes.STATUS - codes.SUMMARY])
                return value

            return Later(read) if traced else value

        if self.events:
            concrete(outputs[codes.STATUS - codes.SUMMARY])
        dense = None
        if dense_output:
            polynomial = not self.traced and system.observed == system.n
            steps: Any = step_log(solver)[:, 0].copy()
            if traced and self.traced:
                steps = stretching(self._mesh(solver, outputs))
            sample = partial(self._sampled_again, solver, outputs)
            dense = DenseOutput(sample, steps, self.direction, polynomial)
            if traced:
                dense._jumps = partial(self._with_jumps, solver, outputs)
            if polynomial and self.opaque:
                dense.keep(self._resample)
        return OdeResult(
            message=outcome(solver.outcome()),
            success=outcome(solver.status < codes.UNDEFINED),
            status=outcome({codes.FINISHED: 0, codes.TERMINATED: 1}.get(solver.status, -1)),
            t=t if t_eval is None else outcome(t),
            y=self.model.shown(y),
            sol=dense,
            t_events=by_event(1),
            y_events=by_event(2),
            nfev=count(codes.NFEV),
            njev=count(codes.NJEV),
            nlu=count(codes.NJEV),
            nsteps=count(codes.STEP_COUNT),
        )

    def _with_jumps(self, solver: Solver, outputs: Any, steps: Any) -> Any:
        """The ends of the steps, of which those at events have the derivatives of their times."""
        system = self.plan.system
        if system.observed > system.n and len(system.guards) > len(self.events):
            raise refuse(
                "the solution of a DAE with switches drives another model, under a derivative",
                "Solve both as one system",
            )
        if not solver.state.counts.events:
            return steps
        times, steps = self.event_table(solver, outputs)[1], lift(steps)
        at = np.searchsorted(self.direction * _values(times), self.direction * steps.peek())
        moving = times[at.clip(max=len(times) - 1)]
        return np.where(concrete(moving == steps), moving, steps)

    def _write(self, solver: Solver, outputs: Any) -> None:
        """Call the resets that have side effects, once for each time that they acted."""
        self.tape.replayable = False
        which, times, states, _ = map(_values, self.event_table(solver, outputs))
        waiting = {i: self.events[i].values_in_order(self.direction) for i in self.writing}
        for i, t, y in zip(which.astype(int).tolist(), times, states, strict=True):
            if i in waiting:
                values = next((x for at, x in waiting[i] if np.isclose(at, t, 1e-12, 0)), None)
                with as_plain(self.tape):
                    self.model.call(self.events[i].reset, t, y.copy(), *values or ())

    def _resample(self, times: Any) -> tuple[Any, Any]:
        _, _, reached, y = self.sample(times)
        return reached, self.model.shown(y)

    def _sampled_again(self, solver: Solver, outputs: Any, times: Any) -> tuple[Any, Any]:
        if self.watch is not None:
            self.watch.verify()
            if isinstance(times, Traced) and not self.traced:
                times.tape.watches.append(self.watch)
        reached, states = self._resample(times)
        traced = isinstance(times, Traced) and isinstance(outputs, Traced)
        if traced and solver.state.counts.events and len(reached) == len(times):
            # Each solve finds an event's time only to its tolerance, so at `t_events` itself
            # another might still be before the reset.
            _, instants, _, after = self.event_table(solver, outputs)
            rows = dict(zip(instants.slots.tolist(), range(len(instants)), strict=True))
            clock = self.direction * _values(instants)
            last = clock.searchsorted(clock + COINCIDENT * abs(clock), "right") - 1
            for i in np.flatnonzero(np.isin(times.slots, instants.slots)):
                states[:, i] = self.model.shown(after[last[rows[times.slots[i]]]])
        return reached, states


def checked_span(t_span: object) -> Any:
    span = real_vector("t_span", t_span)
    if len(span) != 2:
        raise DataError(
            f"t_span must be (start, end), and has {len(span)} numbers. Pass more as t_eval."
        )
    return span


def pose(model: UserModel, t_span: object, start: Any, options: Options) -> InitialValueProblem:
    span, nested = checked_span(t_span), active() is not None
    with recording() as tape:
        return InitialValueProblem(tape, model, span, start, options, nested)
