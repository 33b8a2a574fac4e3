"""The backward sweep of the discrete adjoint: the pullback of each record of the tape, last first.

Steps are taken again from their recorded states, and their sizes are not differentiated. A model
that is dear for its size has its stages recorded too. The solver here has one lane, so its vectors
are plain.
"""

from ...kernels.kernel import Doubles, Integers
from ...kernels.native.tools import at, clock, copy, doubles, fill, integers, invoke, loop
from ..native import codes
from ..native.host import call, call_method, connect, kernel, solver_at
from ..native.layout import MAX_COEFFICIENTS
from ..native.logs import HEADER, event_size, record_at
from ..native.records import SolverState, TapeRecord
from ..native.solution import evaluate_rate, interpolate, pointer_to, sample_slope


def backward(arguments: Integers) -> int:
    """Sweep up to `pause_every` records. The cotangents carry over to the next call."""
    solver = solver_at(integers(arguments[0])[1])
    size, logs, counts, control = solver.size, solver.logs, solver.counts, solver.control
    solver.progress.status, control.method, solver.host.listened = codes.RUNNING, -1, clock()
    for _ in range(min(solver.host.pause_every, counts.records)):
        counts.records -= 1
        entry = at(doubles(logs.addresses[codes.TAPE]), counts.records * logs.record_size)
        header, y = record_at(entry), at(entry, HEADER)
        solver.progress.t, history = header.t, at(y, size.n + size.memory)
        copy(solver.work.y, y, size.n)
        copy(at(solver.model.p, size.parameters - size.memory), at(y, size.n), size.memory)
        for k in range(logs.history):
            copy(at(solver.work.history, k * size.length), at(history, k * size.n), size.n)
        if control.method != header.method or solver.events.motion != header.motion:
            control.method, solver.events.motion = header.method, header.motion
            connect(solver, True)
        if header.kind == codes.STEPPED:
            solver.adjoint.stages = at(history, logs.history * size.n)
            _pull_step(solver, header)
            _drop_resting(solver, integers(at(entry, logs.resting)))
        else:
            _pull_jump(solver, header)
        if solver.progress.status == codes.RAISED:
            return 1
    return 0


def replay(arguments: Integers) -> int:
    """In place of the rate: the recorded stages in turn, and then the rate itself."""
    solver = solver_at(integers(arguments[0])[1])
    t, y, result = doubles(arguments[1]), doubles(arguments[2]), doubles(arguments[4])
    adjoint, n = solver.adjoint, solver.size.n
    if adjoint.replayed < solver.logs.stages:
        copy(result, at(adjoint.stages, adjoint.replayed * n), n)
        adjoint.replayed += 1
    else:
        call(solver, codes.RATE, solver.events.motion, (t, y, solver.model.p, result))
    return solver.progress.status == codes.RAISED


@loop
def _drop_resting(solver: SolverState, bits: Integers) -> None:
    """A state that no probe has reached depends on no input, so its cotangent counts for nothing.

    Nor did error control keep the steps stable for it, and its cotangent might overflow.
    """
    for i in range(solver.size.n):
        if (bits[i >> 6] >> (i & 63)) & 1:
            solver.work.adjoint[i] = 0.0


@loop
def _add(solver: SolverState, target: Doubles, source: Doubles) -> None:
    for i in range(solver.size.n):
        target[i] += source[i]


@loop
def _pull_flow(solver: SolverState, t: float, bar: Doubles, rate: Doubles, sign: float) -> float:
    """Pull the cotangent `bar` back through `flow`, in its place, and return that of the time."""
    handle, result, total = kernel(solver, codes.FLOW_PULL, 0), solver.adjoint.result, 0.0
    time, y, given = pointer_to(solver, t), solver.work.y, solver.model.sign
    given[0] = sign
    for i in range(solver.size.n if handle else 0):
        entry = at(bar, i)
        invoke(handle, (time, at(y, i), at(rate, i), entry, result, given, result, entry, result))
        total += result[0]
    return total


@loop
def _pull_outputs(solver: SolverState, t: float, y: Doubles, cotangent: Doubles) -> float:
    """Pull a cotangent of the outputs back into `spare`, and return that of the time."""
    totals, result, spare = solver.adjoint.parameters, solver.adjoint.result, solver.work.spare
    if solver.size.observed == solver.size.n:
        copy(spare, cotangent, solver.size.n)
        return 0.0
    inputs = (pointer_to(solver, t), y, cotangent, totals, solver.model.p)
    call(solver, codes.OBSERVE_PULL, solver.events.motion, (*inputs, result, spare, totals))
    return result[0]


@loop
def _pull_sample(solver: SolverState, sample: int, stepped: bool) -> float:
    """Pull one sample's cotangent back into `spare`, and return its time."""
    span, size, adjoint = solver.span, solver.size, solver.adjoint
    at_event = solver.events.terminal and sample == span.samples - 1
    time, point = solver.progress.t if at_event else span.times[1 + sample], solver.work.y
    if stepped and (span.moving_samples or size.observed > size.n):
        point = solver.work.y_point
        interpolate(solver, time, point)
    pulled = _pull_outputs(solver, time, point, at(adjoint.outputs, sample * size.observed))
    if span.moving_samples or at_event:
        slope = sample_slope(solver, time, point, stepped)
        pulled += _pull_flow(solver, time, solver.work.spare, slope, 1.0)
    if sample == span.samples - 1:
        pulled += adjoint.outputs[span.samples * size.observed]
    if at_event:
        adjoint.ending = pulled
    else:
        adjoint.times[1 + sample] = pulled
    return time


@loop
def _pull_step(solver: SolverState, header: TapeRecord) -> None:
    """A step that is cut short or has samples is pulled back by way of its dense output."""
    step, work, size, t = solver.step, solver.work, solver.size, header.t
    first, end, stepped = header.first_sample, header.end_sample, header.h != 0
    step.t, step.h, step.t_new, step.h_before = t, header.h, header.t_new, header.h_before
    dense = stepped and (first < end or header.stop != header.t_new)
    if dense:
        if first < end and (solver.span.moving_samples or size.observed > size.n):
            evaluate_rate(solver, t, work.y, work.rate)
            call_method(solver, codes.STEP, work.y_point)
            step.has_dense = 0
        fill(work.dense_adjoint, 0.0, MAX_COEFFICIENTS * size.length)
        step.theta = 1.0 if header.stop == header.t_new else (header.stop - t) / step.h
        call_method(solver, codes.INTERPOLATE_PULL, work.adjoint)
    for sample in range(end - 1, first - 1, -1):
        time = _pull_sample(solver, sample, stepped)
        if stepped:
            step.theta = 0.0 if header.instant else (time - t) / step.h
            call_method(solver, codes.INTERPOLATE_PULL, work.spare)
        else:
            _add(solver, work.adjoint, work.spare)
    if stepped:
        callees, kept = solver.host.callees, solver.host.callees[codes.RATE]
        if solver.logs.stages and header.method == 0:
            callees[codes.RATE], solver.adjoint.replayed = kernel(solver, codes.REPLAY, 0), 0
        call_method(solver, codes.DENSE_PULL if dense else codes.STEP_PULL, work.adjoint)
        callees[codes.RATE] = kept


@loop
def _pull_jump(solver: SolverState, header: TapeRecord) -> None:
    """One part of an event's jump (see events/saltation.py), or the start."""
    size, adjoint, work, kind, t = solver.size, solver.adjoint, solver.work, header.kind, header.t
    totals, p, result = adjoint.parameters, solver.model.p, adjoint.result
    if kind == codes.STARTED and solver.span.moving_start:
        evaluate_rate(solver, t, work.y, work.slope)
        adjoint.times[0] = _pull_flow(solver, t, work.adjoint, work.slope, -1.0)
    elif kind == codes.LEFT:
        evaluate_rate(solver, t, work.y, work.slope)
        adjoint.crossing_time = _pull_flow(solver, t, work.adjoint, work.slope, -1.0)
    elif kind == codes.ARRIVED:
        evaluate_rate(solver, t, work.y, work.slope)
        result[0] = adjoint.crossing_time + _pull_flow(solver, t, work.adjoint, work.slope, 1.0)
        inputs = (pointer_to(solver, t), work.y, work.slope, result, totals, p)
        call(solver, codes.CROSSING_TIME_PULL, header.guard, (*inputs, work.spare, totals))
        _add(solver, work.adjoint, work.spare)
    elif kind == codes.ENDED:
        adjoint.crossing_time += adjoint.ending
    elif kind == codes.SHIFTED or (kind == codes.BEFORE_RESET and solver.facts.acts[header.guard]):
        given = (pointer_to(solver, t), work.y, work.adjoint, totals, p)
        call(solver, codes.RESET_PULL, header.guard, (*given, result, work.adjoint, totals))
        adjoint.crossing_time += result[0]
        if header.guard == size.guards + codes.START:
            adjoint.times[0] += result[0]
    if codes.BEFORE_RESET <= kind <= codes.AFTER_RESET and header.event < solver.logs.event_rows:
        after, table = kind == codes.AFTER_RESET, solver.span.samples * size.observed + 1
        row = at(adjoint.outputs, table + header.event * event_size(solver))
        outputs = at(row, 2 + after * size.observed)
        adjoint.crossing_time += _pull_outputs(solver, t, work.y, outputs)
        adjoint.crossing_time += 0.0 if after else row[1]
        _add(solver, work.adjoint, work.spare)
