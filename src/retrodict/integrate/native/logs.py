"""What a solve on a CPU writes down: its outputs, its steps, its events, and the adjoint's tape.

`ensemble/cuda/thread.cu` is the GPU's version, which writes only samples.
"""

import math

from ...kernels.kernel import Doubles
from ...kernels.native.tools import at, copy, doubles, fill, loop, reader
from . import codes
from .host import ask
from .records import SolverState, TapeRecord
from .solution import observe, window

record_at = reader(TapeRecord)
HEADER = len(TapeRecord.kinds)


@loop
def _entry(solver: SolverState, log: int, index: int, size: int) -> Doubles:
    """Room for entry `index` of a log whose entries have this size.

    If Python has raised, and the log could not grow, the first entry is overwritten.
    """
    logs = solver.logs
    if (index + 1) * size > logs.capacities[log]:
        ask(solver, codes.GROW, log)
    fits = (index + 1) * size <= logs.capacities[log]
    return at(doubles(logs.addresses[log]), index * size if fits else 0)


@loop
def _put_values(solver: SolverState, target: Doubles, vectors: Doubles, count: int) -> Doubles:
    """Write the values of some vectors, and return where they end."""
    size = solver.size
    for k in range(count):
        for i in range(size.n):
            target[k * size.n + i] = vectors[k * size.length + i * size.lanes]
    return at(target, count * size.n)


@loop
def record(solver: SolverState, kind: int, index: int) -> None:
    """Note on the tape what is about to happen to the present state.

    `index` is the guard that it happens to, or for STEPPED the first sample that it wrote.
    """
    logs, size, step, work = solver.logs, solver.size, solver.step, solver.work
    if not logs.tape_limit:
        return
    entry = _entry(solver, codes.TAPE, solver.counts.records, logs.record_size)
    if solver.progress.status == codes.RAISED:
        return
    solver.counts.records += 1
    header = record_at(entry)
    header.kind, header.method, header.motion = kind, solver.control.method, solver.events.motion
    header.t, header.t_new, header.stop = solver.progress.t, step.t_new, step.stop
    header.h_before, header.guard, header.event = step.h_before, index, solver.counts.events
    header.first_sample, header.end_sample = index, solver.progress.sample
    entry = _put_values(solver, at(entry, HEADER), work.y, 1)
    copy(entry, at(solver.model.p, size.parameters - size.memory), size.memory)
    entry = _put_values(solver, at(entry, size.memory), work.history, logs.history)
    if logs.stages and kind == codes.STEPPED:
        entry = _put_values(solver, entry, work.rate, 1)
        entry = _put_values(solver, entry, work.stages, logs.stages - 2)
        _put_values(solver, entry, work.rate_new, 1)


@loop
def log_step(solver: SolverState) -> None:
    """Keep the time and the outputs, in the place of any that were kept at the same time."""
    counts, size, t = solver.counts, 1 + solver.size.observed, solver.progress.t
    if counts.logged:
        last = _entry(solver, codes.STEP_LOG, counts.logged - 1, size)
        counts.logged -= abs(last[0] - t) <= window(solver, t)
    entry = _entry(solver, codes.STEP_LOG, counts.logged, size)
    if solver.progress.status != codes.RAISED:
        counts.logged += 1
        entry[0] = t
        observe(solver, entry, solver.work.y, at(entry, 1))


@loop
def event_size(solver: SolverState) -> int:
    """An event's row of dual numbers: its guard, its time, and the outputs before and after it."""
    return (2 + 2 * solver.size.observed) * solver.size.lanes


@loop
def log_event(solver: SolverState, kind: int, guard: int, time: Doubles) -> None:
    """Write the part of an event's row that is known BEFORE_RESET or AFTER_RESET, and record it."""
    lanes, after = solver.size.lanes, kind == codes.AFTER_RESET
    entry = _entry(solver, codes.EVENT_LOG, solver.counts.events, event_size(solver))
    if solver.progress.status == codes.RAISED:
        return
    fill(entry, 0.0, lanes)
    entry[0] = guard
    copy(at(entry, lanes), time, lanes)
    observe(solver, time, solver.work.y, at(entry, (2 + after * solver.size.observed) * lanes))
    record(solver, kind, guard)
    solver.counts.events += after


@loop
def write_sample(solver: SolverState, time: Doubles, y: Doubles) -> None:
    """The next sample, whose time is a dual number."""
    size = solver.size.observed * solver.size.lanes
    observe(solver, time, y, at(solver.logs.outputs, solver.progress.sample * size))


@loop
def skip_samples(solver: SolverState, end: int) -> None:
    """The samples from the next up to this one were not reached."""
    size, first = solver.size.observed * solver.size.lanes, solver.progress.sample
    fill(at(solver.logs.outputs, first * size), math.nan, (end - first) * size)


@loop
def write_summary(solver: SolverState) -> None:
    """After the samples come the time of the end, the table of events, and the summary."""
    span, progress, counts, lanes = solver.span, solver.progress, solver.counts, solver.size.lanes
    end = at(solver.logs.outputs, span.samples * solver.size.observed * lanes)
    ended = solver.events.terminal and progress.status < codes.UNDEFINED
    copy(end, solver.events.ending if ended else at(span.times, span.samples * lanes), lanes)
    table, room = at(end, lanes), solver.logs.event_rows * event_size(solver)
    fill(table, 0.0, room + codes.SUMMARY * lanes)
    events = doubles(solver.logs.addresses[codes.EVENT_LOG])
    copy(table, events, min(counts.events * event_size(solver), room))
    summary = at(table, room)
    summary[codes.REACHED * lanes] = min(progress.sample, span.samples - 1)
    summary[codes.STATUS * lanes] = progress.status
    summary[codes.EVENT_COUNT * lanes] = counts.events
    summary[codes.STEP_COUNT * lanes] = progress.steps
    summary[codes.NFEV * lanes], summary[codes.NJEV * lanes] = counts.nfev, counts.njev
