"""The time-stepping loop, which accepts and rejects steps and writes the samples.

Forward sensitivities need no code here: they are further lanes of the state. All but `solve` and
`_load` also runs on a GPU, translated by `kernels/cuda/translate.py`.
"""

import math

from ...kernels.kernel import Doubles, Integers
from ...kernels.native.tools import at, clock, copy, doubles, fill, invoke, loop
from ..events.shifts import refuse_dry_valves, shift
from ..native import codes, solution
from ..native.formulas import (
    COINCIDENT,
    growth,
    is_due,
    is_short,
    snapped,
    step_end,
    with_instability,
)
from ..native.host import call, call_method, connect, solver_at
from ..native.logs import log_step, record, skip_samples, write_sample, write_summary
from ..native.records import SolverState
from ..native.solution import fail, flow
from . import control as rules
from . import instants
from .layers import tend_layers
from .resolution import before_critical_time, is_hop, survey
from .tolerances import floors
from .tolerances.weights import follow_step


def solve(arguments: Integers) -> int:
    """A kernel from a plan's inputs to its outputs; with no inputs, it resumes.

    A solve that pauses, fails or casts doubt is handed to the assistant, if there is one.
    """
    solver = solver_at(arguments[0])
    if arguments[1]:
        solver.logs.outputs = doubles(arguments[2])
        _load(solver, doubles(arguments[1]))
        begin(solver)
    advance(solver)
    if solver.progress.status != codes.PAUSED and solver.progress.status != codes.RAISED:
        finish(solver)
        write_summary(solver)
    status = solver.progress.status
    if status == codes.RAISED:
        return 1
    usual = (status == codes.FINISHED or status == codes.TERMINATED) and not solver.events.doubted
    if arguments[1] and solver.host.assistant and not usual:
        return invoke(solver.host.assistant, ())
    return 0


@loop
def _load(solver: SolverState, inputs: Doubles) -> None:
    size, span, p = solver.size, solver.span, solver.model.p
    times, states = (1 + span.samples) * size.lanes, size.n * size.lanes
    copy(span.times, inputs, times)
    copy(solver.work.y, at(inputs, times), states)
    copy(p, at(inputs, times + states), size.parameters + size.actives * size.lanes)
    for i in range(size.actives):
        p[size.parameters + i * size.lanes] = p[solver.model.active[i]]
    span.start, span.end = span.times[0], span.times[span.samples * size.lanes]
    span.direction = p[size.parameters - size.memory] = -1.0 if span.end < span.start else 1.0
    solver.host.listened = clock()


@loop
def begin(solver: SolverState) -> None:
    """Start from the span, the state and the parameters that have been loaded."""
    progress, control = solver.progress, solver.control
    counts, events = solver.counts, solver.events
    progress.status, progress.t, control.patience = codes.RUNNING, solver.span.start, 8
    progress.culprit = progress.sample = progress.steps = progress.grid = 0
    control.method = control.streak = control.rejected = 0
    counts.nfev = counts.njev = counts.events = counts.records = counts.logged = 0
    events.hit = events.motion = events.terminal = events.doubted = events.arriving = 0
    fill(control.mode, 0.0, solver.size.n)
    floors.start_floors(solver)

    if solver.size.guards:  # Set the switches, and mark the events that are due.
        call(solver, codes.CROSS, 0, ())
    if solver.settings.layers and progress.status == codes.RUNNING:
        tend_layers(solver)
    if solver.size.shifts and progress.status == codes.RUNNING:
        shift(solver, codes.START, solver.span.times)
    _restart(solver)
    if events.hit and progress.status == codes.UNDEFINED:  # The model need only hold after those.
        progress.status = codes.RUNNING
    record(solver, codes.STARTED, 0)
    if solver.span.moving_start and solver.size.lanes > 1:
        flow(solver, solver.span.times, solver.work.y, solver.work.rate, -1.0)
    if events.hit and progress.status == codes.RUNNING:
        call(solver, codes.CROSS, 0, ())
    _restart(solver)
    if solver.logs.logging:
        log_step(solver)
    control.h = solver.settings.first_step
    if progress.status == codes.RUNNING and not (control.h or solver.settings.dt):
        control.h = rules.first_step(solver) if solver.span.end != progress.t else 0.0


@loop
def _restart(solver: SolverState) -> None:
    """Evaluate the rate at a state that no step has led to, and void the method's history."""
    if solver.progress.status != codes.RUNNING:
        return
    y, rate, lanes = solver.work.y, solver.work.rate, solver.size.lanes
    solver.control.h_before = solver.control.lag = 0.0
    solver.control.restarted = solver.progress.t
    solver.inner.known = 0
    connect(solver, False)
    solution.evaluate_rate(solver, solver.progress.t, y, rate)
    for i in range(0, solver.size.n * lanes, lanes):
        if not abs(y[i]) + abs(rate[i]) < math.inf:
            fail(solver, codes.UNDEFINED, 0)
        # A derivative's rate that is infinite only at this instant adds nothing to the integral.
        # One that stays infinite fails at the next stage.
        for lane in range(1, lanes):
            if not abs(rate[i + lane]) < math.inf and not solver.settings.dt:
                rate[i + lane] = 0.0


@loop
def advance(solver: SolverState) -> None:
    """Take steps until the solve ends or pauses."""
    progress, settings, span, step = solver.progress, solver.settings, solver.span, solver.step
    control, budget = solver.control, solver.host.pause_every
    if progress.status == codes.PAUSED:
        progress.status = codes.RUNNING
        connect(solver, False)
    anchor = at(solver.model.p, solver.size.parameters - solver.size.anchor)
    finest = 1e-6 * min(abs(span.end - span.start), 1e3)  # Enough, even where z has a cusp.
    while progress.status == codes.RUNNING:
        t = progress.t
        left = span.direction * (span.end - t)
        if left <= 0:
            progress.status = codes.FINISHED
        elif progress.steps >= settings.max_steps:
            progress.status = codes.EXHAUSTED
        elif budget == 0 or 0 < solver.logs.tape_limit <= solver.counts.records:
            progress.status = codes.PAUSED
        if progress.status != codes.RUNNING:
            break
        if settings.layers and tend_layers(solver):
            _restart(solver)
            refuse_dry_valves(solver)
        budget -= 1
        progress.steps += 1
        t_new = step_end(t, control.h, settings.max_step, span.direction, span.start, span.end)
        if settings.dt:
            t_new = span.start + span.direction * (progress.grid + 1) * settings.dt
            t_new = snapped(t_new, 1e-9 * settings.dt, span.direction, span.start, span.end)
        if settings.critical_count:
            t_new = before_critical_time(solver, t, t_new)
        instants.aim(solver, t_new)
        copy(solver.algebraic.anchor, anchor, solver.size.anchor)
        call_method(solver, codes.STEP, solver.work.y_point)  # It may end the step sooner.
        solver.counts.nfev += solver.method.step_cost

        error, h = rules.squared_error(solver), abs(step.h)
        stable = rules.stable_step(solver) if error <= 1 else math.inf
        error = with_instability(error, h, stable)
        if error <= 1 and solver.method.dense_cost and not settings.dt:
            excess = rules.dense_error(solver)
            error = excess if 1 < excess < math.inf else error
        if settings.resolves_algebraic and error <= 1 and h > finest:
            error = max(error, rules.algebraic_error(solver))
        # A derivative may have an integrable singularity, as that of √(t − lag) has by the lag.
        # Then the shortest step that there is must do, if it comes near the tolerance.
        shortest = progress.culprit > 0 and error < 1e8 and h < 2 * COINCIDENT * abs(step.t_new)
        if error < math.inf and (settings.dt or shortest or is_hop(solver)):
            error = min(error, 1e-3)
        control.h = min(
            h * growth(error, solver.method.exponent, control.rejected), max(stable, 0.2 * h)
        )
        if error <= 1 and progress.status == codes.RUNNING and not survey(solver):
            floors.forget_births(solver)
            copy(anchor, solver.algebraic.anchor, solver.size.anchor)
            control.rejected = 1
            continue
        again, control.rejected = control.rejected != 0, error > 1
        if not settings.dt and progress.status == codes.RUNNING:
            _adapt_tolerances(solver, error, again)
        if error <= 1 and progress.status == codes.RUNNING:
            _accept(solver)
        else:  # z is followed from the solution, and not from a wild point that was tried.
            copy(anchor, solver.algebraic.anchor, solver.size.anchor)
        collapsed = error > 1 if settings.dt else control.h < instants.least_step(solver)
        if collapsed and progress.status == codes.RUNNING and progress.t != span.end:
            progress.status = codes.STALLED if error < math.inf else codes.UNDEFINED
        if settings.switching and error <= 1 and progress.status == codes.RUNNING:
            rules.reconsider_method(solver, left)


@loop
def _adapt_tolerances(solver: SolverState, error: float, again: bool) -> None:
    """After a step's verdict. An external method has no use for floors beside a given `atol`."""
    control, settings = solver.control, solver.settings
    if error <= 1:
        follow_step(solver)
        due = solver.progress.steps >= control.review_at or is_short(control.h, solver.step.t)
        if due and (settings.unit_free or not settings.external):
            floors.review_accepted(solver)
    elif not settings.external:
        floors.review_rejected(solver, error, again)


@loop
def _accept(solver: SolverState) -> None:
    """Go to the end of the step just tried, or to the first crossing in it."""
    progress, step, work, events = solver.progress, solver.step, solver.work, solver.events
    control, length, first = solver.control, solver.size.length, progress.sample
    if solver.size.guards and step.instant:
        instants.refuse_crossings(solver)
    t, stop = step.t, step.stop
    if not _sample_step(solver):
        return
    if solver.logs.tape_limit and (stop != t or step.instant or progress.sample > first):
        record(solver, codes.STEPPED, first)
    if stop == step.t_new:
        for i in range(length):
            work.y[i], work.rate[i] = work.y_new[i], work.rate_new[i]
        copy(work.history, work.history_new, solver.method.history * length)
        control.h_before = step.h
        control.lag = control.lag + step.h - (stop - t) if step.instant else 0.0
        progress.grid += 1
    elif solver.size.guards:
        if stop != t:
            solution.interpolate(solver, stop, work.y_point)
            if solver.method.stiff and events.hit and not solver.settings.dt:
                solution.relax(solver, stop, work.y_point)
            copy(work.y, work.y_point, length)
        # A step that is cut says little about a longer one.
        control.h = min(control.h, max(10 * abs(stop - t), 0.5 * abs(step.h)))
    progress.t = stop
    if events.hit and progress.status == codes.RUNNING:
        call(solver, codes.CROSS, 0, ())
    if solver.size.guards and (events.hit or stop != step.t_new):
        _restart(solver)
    if solver.logs.logging:
        log_step(solver)


@loop
def _sample_step(solver: SolverState) -> bool:
    """Write the samples that the step has passed. False if one of them is not a number."""
    progress, span, step, work = solver.progress, solver.span, solver.step, solver.work
    length, direct = solver.size.length, solver.settings.direct
    last, end, inside = step.stop == span.end and not solver.events.hit, progress.sample, False
    while end < span.samples:
        t = span.times[(1 + end) * solver.size.lanes]
        # A sample at the start is as given, even on a switch that is left at once.
        given = t == step.t == span.start and not span.moving_samples
        due = is_due(t, step.stop, span.direction, span.start)
        if not (span.direction * (step.t - t) >= 0 if step.instant else last or given or due):
            break
        end, inside = end + 1, inside or (t != step.t and t != step.t_new)
    if inside:  # Before the loop, so that a GPU need not keep the stages in registers meanwhile.
        solution.make_dense_output(solver)
    while progress.sample < end and progress.status == codes.RUNNING:
        time = at(span.times, (1 + progress.sample) * solver.size.lanes)
        point = at(solver.logs.outputs, progress.sample * length) if direct else work.y_point
        if time[0] == step.t_new or time[0] == step.t or step.instant:
            for i in range(length):
                point[i] = (
                    work.y_new[i] if time[0] == step.t_new and not step.instant else work.y[i]
                )
        else:
            step.theta = (time[0] - step.t) / step.h
            call_method(solver, codes.INTERPOLATE, point)
            defined = True  # The step has not tried the stages that only its dense output has.
            for i in range(length if solver.method.dense_cost else 0):
                defined &= point[i] == point[i]
            if not defined:
                fail(solver, codes.UNDEFINED, 0)
                return False
        if not direct:
            _emit(solver, time, span.moving_samples, True)
        progress.sample += 1
    return True


@loop
def _emit(solver: SolverState, time: Doubles, moving: int, stepped: bool) -> None:
    """Write `y_point` as the next sample, with the derivatives that a moving time adds."""
    point = solver.work.y_point
    if moving and solver.size.lanes > 1:
        flow(solver, time, point, solution.sample_slope(solver, time[0], point, stepped), 1.0)
    write_sample(solver, time, point)


@loop
def finish(solver: SolverState) -> None:
    """Write the samples at the last instant. After a terminal event, the last sample is there."""
    progress, span, work = solver.progress, solver.span, solver.work
    t, first, sound = progress.t, progress.sample, progress.status < codes.UNDEFINED
    ended = solver.events.terminal if sound else 0
    solver.step.t_new = solver.step.stop = t
    solver.step.instant = 0
    while progress.sample < span.samples - ended and sound:
        time = at(span.times, (1 + progress.sample) * solver.size.lanes)
        if span.direction * (time[0] - t) > solution.window(solver, t):
            break
        copy(work.y_point, work.y, solver.size.length)
        _emit(solver, time, span.moving_samples, False)
        progress.sample += 1
    record(solver, codes.STEPPED, first)
    skip_samples(solver, span.samples - ended)
    if ended:
        reached, progress.sample = progress.sample, span.samples - 1
        copy(work.y_point, work.y, solver.size.length)
        _emit(solver, solver.events.ending, 1, False)
        progress.sample += 1
        record(solver, codes.STEPPED, span.samples - 1)
        progress.sample = reached
