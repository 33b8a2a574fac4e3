"""The loop that accepts and rejects steps. Derivatives ride along as further lanes of the state."""

import math
from typing import Any

from ...kernels.native.tools import at, clock, copy, doubles, fill, invoke, loop
from ..native import records as s
from ..native.calls import (
    call,
    connect,
    event_size,
    interpolate,
    log_entry,
    observe,
    plain,
    rate,
    record,
    record_size,
    relax,
    row,
    run_at,
    sample_slope,
    shift,
    sweep,
    window,
)
from .control import (
    algebraic_error,
    first_step,
    follow_sizes,
    growth,
    interpolant_error,
    reconsider_method,
    squared_error,
    start_tolerances,
)


def solve(arguments: Any) -> int:
    """A kernel from (times, state, parameters) to outputs; with no inputs, it resumes.

    Whatever takes more than one spell, fails or casts doubt is handed to the assistant.
    """
    run = run_at(arguments[0])
    if arguments[1]:
        run.outputs = doubles(arguments[2])
        _begin(run, doubles(arguments[1]))
    _advance(run)
    if run.status != s.PAUSED and run.status != s.RAISED:
        _finish(run)
    if run.status == s.RAISED:
        return 1
    plain_end = (run.status == s.FINISHED or run.status == s.TERMINATED) and not run.doubted
    if arguments[1] and run.assistant and not plain_end:
        return invoke(run.assistant, (run.scalars,))
    return 0


@loop
def _begin(run: Any, inputs: Any) -> None:
    lanes, y = run.lanes, row(run, s.Y)
    times, states = (1 + run.samples) * lanes, run.n * lanes
    copy(run.times, inputs, times)
    copy(y, at(inputs, times), states)
    copy(run.p, at(inputs, times + states), run.parameters + run.actives * lanes)
    run.t = run.times[0]
    span = run.times[run.samples * lanes] - run.t
    run.direction = run.p[run.parameters - run.memory] = -1.0 if span < 0 else 1.0
    run.status, run.method, run.patience = s.RUNNING, run.first_method, 8
    run.motion = run.streak = run.rejected = run.grid = run.sample = run.steps = run.culprit = 0
    run.nfev = run.njev = run.taped = run.logged = run.events = run.terminal = run.doubted = 0
    run.scalars[s.RTOL], run.listened = run.rtol, clock()
    fill(at(run.scalars, s.SIZE), 0.0, s.SCALARS - s.SIZE)
    fill(run.mode, 0.0, run.n)
    start_tolerances(run)

    run.hit = 0
    if run.guards:
        call(run, s.INSTANT, 0, (run.scalars,))  # Sets the switches, and notes what is due.
    _refresh(run)
    if run.hit and run.status == s.UNDEFINED:  # The model need only hold after the reset.
        run.status = s.RUNNING
    record(run, s.LEFT, 0.0, 0.0, -1, 0)
    shift(run, y, row(run, s.RATE_NOW), run.times, -1.0)
    if run.hit and run.status == s.RUNNING:
        call(run, s.INSTANT, 0, (run.scalars,))
    _refresh(run)
    _log_step(run)
    if run.status == s.RUNNING and not run.dt:
        run.h = run.first_step if run.first_step or span == 0 else first_step(run, abs(span))


@loop
def _refresh(run: Any) -> None:
    """The rate at a start or a restart."""
    if run.status != s.RUNNING:
        return
    y, slope = row(run, s.Y), row(run, s.RATE_NOW)
    connect(run, False)
    rate(run, run.t, y, slope)
    for i in range(0, run.n * run.lanes, run.lanes):
        if not abs(y[i]) + abs(slope[i]) < math.inf and run.status == s.RUNNING:
            run.status, run.culprit = s.UNDEFINED, 0
        # A slope that is infinite only at this instant adds nothing to the integral. One that
        # stays infinite fails at the next stage.
        for lane in range(1, run.lanes):
            if not abs(slope[i + lane]) < math.inf and not run.dt:
                slope[i + lane] = 0.0


@loop
def _advance(run: Any) -> None:
    if run.status == s.PAUSED:
        run.status = s.RUNNING
        connect(run, False)
    end, scalars, spell = run.times[run.samples * run.lanes], run.scalars, run.pause_every
    finest = 1e-6 * min(abs(end - run.times[0]), 1e3)  # Enough, even where z has a cusp.
    while run.status == s.RUNNING:
        remaining = run.direction * (end - run.t)
        if remaining <= 0:
            run.status = s.FINISHED
        elif run.steps >= run.max_steps:
            run.status = s.EXHAUSTED
        elif spell == 0 or 0 < run.tape_limit <= run.taped:
            run.status = s.PAUSED
        else:
            spell -= 1
            run.steps += 1
            if run.dt:
                new, slack = run.times[0] + run.direction * (run.grid + 1) * run.dt, 1e-9 * run.dt
            else:
                h = min(run.h, run.max_step)
                new, slack = run.t + run.direction * h, min(0.01 * h, run.max_step - h)
            if run.direction * (end - new) <= slack + window(run, end):
                new = end
            scalars[s.T], scalars[s.H], scalars[s.T_NEW] = run.t, new - run.t, new
            run.dense = 0
            sweep(run, s.STEP, scalars)
            new = scalars[s.T_NEW]  # An external method chooses its own end.
            run.nfev += int(run.facts[run.method * s.FACTS + s.STEP_COST])
            error = squared_error(run)
            if error <= 1 and run.facts[run.method * s.FACTS + s.DENSE_COST] and not run.dt:
                excess = interpolant_error(run)
                error = excess if 1 < excess < math.inf else error
            if run.watching and error <= 1 and abs(new - run.t) > finest:
                error = max(error, algebraic_error(run))
            # A derivative may have an integrable singularity, as that of √(t − lag) has by the lag.
            # Then the shortest step that there is must do, if it comes near the tolerance.
            shortest = (
                run.culprit > 0 and error < 1e8 and abs(new - run.t) < 2 * s.COINCIDENT * abs(new)
            )
            if error < math.inf and (run.dt or shortest):
                error = min(error, 1e-3)
            run.h = abs(new - run.t) * growth(run, error)
            if run.status != s.RUNNING:
                break
            if error <= 1:
                _accept(run, new, new == end)
                if run.switching and run.status == s.RUNNING:
                    reconsider_method(run, remaining)
            collapsed = (
                error > 1 if run.dt else run.h < max(0.25 * s.COINCIDENT * abs(run.t), 1e-200)
            )
            if collapsed and run.status == s.RUNNING and run.t != end:
                run.status = s.STALLED if error < math.inf else s.UNDEFINED


@loop
def _accept(run: Any, new: float, last: bool) -> None:
    run.stop, run.hit = new, 0
    if run.guards:
        call(run, s.SCAN, 0, (run.scalars,))
    stop, first, y = run.stop, run.sample, row(run, s.Y)
    # A sample at the end of the step waits for any event there.
    whole = last and stop == new and not run.hit
    direct = run.length == run.observed * run.lanes == run.n * run.lanes and not run.moving
    unchecked = run.facts[run.method * s.FACTS + s.DENSE_COST] > 0  # Stages that the step lacks.
    while run.sample < run.samples and run.status == s.RUNNING:
        time = run.times[(1 + run.sample) * run.lanes]
        # But the start is as given, even on a switch that is left at once.
        given = time == run.t == run.times[0] and not run.moving
        if not (whole or given) and run.direction * (stop - time) <= window(run, stop):
            break
        point = at(run.outputs, run.sample * run.length) if direct else row(run, s.POINT)
        if time == new or time == run.t:
            copy(point, row(run, s.Y_NEW) if time == new else y, run.length)
        else:
            interpolate(run, s.INTERPOLATE, time, point)
            if unchecked and not _is_defined(run, point) and run.status == s.RUNNING:
                run.status, run.culprit = s.UNDEFINED, 0
                return
        if not direct:
            _emit(run, run.sample, point, run.moving, True)
        run.sample += 1
    if stop != run.t or run.sample > first:
        record(run, s.STEPPED, new, stop, first, run.sample)
        if run.stages and run.method == s.EXPLICIT and run.status != s.RAISED:
            _record_stages(run)
    if stop == new:
        copy(y, row(run, s.Y_NEW), 2 * run.length)  # And the rate, from the next row.
        run.grid += 1
    elif stop != run.t:
        interpolate(run, s.INTERPOLATE, stop, row(run, s.POINT))
        if run.method == s.STIFF and run.hit and not run.dt:
            relax(run, stop, row(run, s.POINT))
        copy(y, row(run, s.POINT), run.length)
    if stop != new:  # A step that is cut says little about a longer one.
        run.h = min(run.h, max(10 * abs(stop - run.t), 0.5 * abs(new - run.t)))
    run.t = stop
    follow_sizes(run)
    if run.hit and run.status == s.RUNNING:
        call(run, s.INSTANT, 0, (run.scalars,))
    if run.hit or stop != new:
        _refresh(run)
    if run.logging:
        _log_step(run)


@loop
def _record_stages(run: Any) -> None:
    entry = log_entry(run, s.TAPE, run.taped - 1, record_size(run))
    for k in range(run.stages):
        index = s.RATE_NOW if k == 0 else s.RATE_NEW if k == run.stages - 1 else s.STAGES + k - 1
        copy(at(entry, s.HEADER + run.memory + (1 + k) * run.n), plain(run, row(run, index)), run.n)


@loop
def _is_defined(run: Any, y: Any) -> bool:
    defined = True
    for i in range(run.length):
        defined &= y[i] == y[i]
    return defined


@loop
def _emit(run: Any, sample: int, point: Any, moving: int, stepped: bool) -> None:
    time = at(run.times, (1 + sample) * run.lanes)
    if moving and run.lanes > 1:
        shift(run, point, sample_slope(run, time[0], point, stepped), time, 1.0)
    observe(run, time, point, at(run.outputs, sample * run.observed * run.lanes))


@loop
def _log_step(run: Any) -> None:
    if run.logging and run.status != s.RAISED:
        size = 1 + run.observed
        if run.logged and abs(
            log_entry(run, s.STEP_LOG, run.logged - 1, size)[0] - run.t
        ) <= window(run, run.t):
            run.logged -= 1
        entry = log_entry(run, s.STEP_LOG, run.logged, size)
        run.logged += 1
        entry[0] = run.t
        observe(run, entry, row(run, s.Y), at(entry, 1))


@loop
def _finish(run: Any) -> None:
    """Samples at the last instant; then the time of the end, the events and the summary."""
    lanes, size, last, point = (
        run.lanes,
        run.observed * run.lanes,
        run.samples - 1,
        row(run, s.POINT),
    )
    end, first = at(run.times, run.samples * lanes), run.sample
    while run.sample < run.samples - run.terminal and run.status < s.UNDEFINED:
        if run.direction * (run.times[(1 + run.sample) * lanes] - run.t) > window(run, run.t):
            break
        copy(point, row(run, s.Y), run.length)
        _emit(run, run.sample, point, run.moving, False)
        run.sample += 1
    record(run, s.STEPPED, run.t, run.t, first, run.sample)
    fill(at(run.outputs, run.sample * size), math.nan, (run.samples - run.sample) * size)
    if run.terminal and run.status < s.UNDEFINED:
        copy(end, at(run.shifts, (run.guards + 1) * lanes), lanes)
        copy(point, row(run, s.Y), run.length)
        _emit(run, last, point, 1, False)
        record(run, s.STEPPED, run.t, run.t, last, last + 1)

    outputs = at(run.outputs, run.samples * size)
    copy(outputs, end, lanes)
    table, rows = at(outputs, lanes), run.event_rows * event_size(run)
    fill(table, 0.0, rows + s.SUMMARY * lanes)
    copy(table, doubles(run.logs[2 * s.EVENT_LOG]), min(run.events * event_size(run), rows))
    summary = at(table, rows)
    summary[s.REACHED * lanes], summary[s.STATUS * lanes] = min(run.sample, last), run.status
    summary[s.EVENT_COUNT * lanes], summary[s.STEP_COUNT * lanes] = run.events, run.steps
    summary[s.NFEV * lanes], summary[s.NJEV * lanes] = run.nfev, run.njev
