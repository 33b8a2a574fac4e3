"""The discrete adjoint: the transpose of each record of the tape, from the last to the first.

Steps are taken again from their recorded states, and their sizes are not differentiated. A model
that is dear for its size has its stages recorded too.
"""

from typing import Any

from ...kernels.entrywise import CALLEES
from ...kernels.native.tools import at, clock, copy, doubles, fill, integers, loop
from ..native import records as s
from ..native.calls import (
    call,
    connect,
    event_size,
    guard_gradient,
    interpolate,
    kernel,
    rate,
    record_size,
    row,
    run_at,
    sample_slope,
    sweep,
    when,
)


def backward(arguments: Any) -> int:
    """Sweep up to `pause_every` records. The run has one lane; ADJOINT and `totals` carry over."""
    run = run_at(arguments[1])
    run.status, run.method, run.listened = s.RUNNING, -1, clock()
    for _ in range(min(run.pause_every, run.taped)):
        run.taped -= 1
        entry = at(doubles(run.logs[2 * s.TAPE]), run.taped * record_size(run))
        run.t = entry[s.START]
        copy(row(run, s.Y), at(entry, s.HEADER), run.n)
        copy(at(run.p, run.parameters - run.memory), at(entry, s.HEADER + run.n), run.memory)
        if run.method != entry[s.METHOD] or run.motion != entry[s.MOTION]:
            run.method, run.motion = int(entry[s.METHOD]), int(entry[s.MOTION])
            connect(run, True)
        first, last = int(entry[s.FIRST]), int(entry[s.LAST])
        if entry[s.KIND] == s.STEPPED:
            run.replay = at(entry, s.HEADER + run.n + run.memory)
            _step(run, entry[s.END], entry[s.STOP], first, last)
        elif entry[s.KIND] == s.FIRED:
            _fire(run, entry, first, last)
        else:
            _shift(run, entry[s.KIND] == s.ARRIVED, first)
        if run.status == s.RAISED:
            return 1
    return 0


def replay(arguments: Any) -> int:
    """In place of the rate: the recorded stages in turn, and then the rate itself."""
    run = run_at(integers(arguments[0])[1])
    t, y, result = doubles(arguments[1]), doubles(arguments[2]), doubles(arguments[4])
    if run.replayed < run.stages:
        copy(result, at(run.replay, run.replayed * run.n), run.n)
        run.replayed += 1
    else:
        call(run, s.RATE, run.motion, (t, y, run.p, result))
    return run.status == s.RAISED


@loop
def _pull(run: Any, kind: int) -> None:
    kept = run.table[CALLEES + s.RATE]
    if run.stages and run.method == s.EXPLICIT:
        run.table[CALLEES + s.RATE], run.replayed = kernel(run, s.REPLAY, 0), 0
    sweep(run, kind, row(run, s.ADJOINT))
    run.table[CALLEES + s.RATE] = kept


@loop
def _dot(run: Any, adjoint: Any, slope: Any) -> float:
    total = 0.0
    for i in range(run.n):
        if adjoint[i] != 0 and (slope[i] == slope[i] or not run.terminal):
            total += adjoint[i] * slope[i]
    return total


@loop
def _add(run: Any, target: Any, source: Any) -> None:
    for i in range(run.n):
        target[i] += source[i]


@loop
def _observed(run: Any, t: float, y: Any, cotangent: Any) -> float:
    """Pull a cotangent of the outputs back into row SPARE, and return that of the time."""
    if run.observed == run.n:
        copy(row(run, s.SPARE), cotangent, run.n)
        return 0.0
    inputs = (when(run, t), y, cotangent, run.totals, run.p)
    call(run, s.OBSERVE_PULL, run.motion, (*inputs, run.gradient, row(run, s.SPARE), run.totals))
    return run.gradient[0]


@loop
def _sample(run: Any, sample: int, stepped: bool) -> float:
    """Pull one sample's cotangent back into row SPARE, and return its time."""
    at_end = run.terminal and sample == run.samples - 1
    time, point = run.t if at_end else run.times[1 + sample], row(run, s.Y)
    if stepped and (run.moving or run.observed > run.n):
        point = row(run, s.POINT)
        interpolate(run, s.INTERPOLATE, time, point)
    pulled = _observed(run, time, point, at(run.cotangents, sample * run.observed))
    if run.moving or at_end:
        pulled += _dot(run, row(run, s.SPARE), sample_slope(run, time, point, stepped))
    if sample == run.samples - 1:
        pulled += run.cotangents[run.samples * run.observed]
    if at_end:
        run.end_adjoint = pulled
    else:
        run.time_adjoints[1 + sample] = pulled
    return time


@loop
def _step(run: Any, new: float, stop: float, first: int, last: int) -> None:
    adjoint, scalars, stepped = row(run, s.ADJOINT), run.scalars, new != run.t
    scalars[s.T], scalars[s.H], scalars[s.T_NEW] = run.t, new - run.t, new
    if stepped and first == last and stop == new:
        _pull(run, s.STEP_PULL)
        return
    if stepped:
        if first < last and (run.moving or run.observed > run.n):
            rate(run, run.t, row(run, s.Y), row(run, s.RATE_NOW))
            sweep(run, s.STEP, adjoint)
            run.dense = 0
        fill(row(run, s.PIECE_ADJOINTS), 0.0, s.MAX_PIECES * run.length)
        scalars[s.THETA] = (stop - run.t) / scalars[s.H]
        sweep(run, s.INTERPOLATE_PULL, adjoint)
    for sample in range(last - 1, first - 1, -1):
        time = _sample(run, sample, stepped)
        if stepped:
            scalars[s.THETA] = (time - run.t) / scalars[s.H]
            sweep(run, s.INTERPOLATE_PULL, row(run, s.SPARE))
        else:
            _add(run, adjoint, row(run, s.SPARE))
    if stepped:
        _pull(run, s.DENSE_PULL)


@loop
def _shift(run: Any, arrived: bool, guard: int) -> None:
    """Between derivatives at a fixed time and at the moving time of an event, or of the start."""
    adjoint, slope = row(run, s.ADJOINT), row(run, s.SLOPE_AT)
    rate(run, run.t, row(run, s.Y), slope)
    if guard < 0:
        run.time_adjoints[0] = -_dot(run, adjoint, slope)
    elif not arrived:
        run.shift_adjoint = -_dot(run, adjoint, slope)
    else:
        multiplier = -(run.shift_adjoint + _dot(run, adjoint, slope)) / guard_gradient(
            run, guard, slope
        )
        for i in range(run.n + run.actives):
            if run.gradient[1 + i] != 0:
                target = at(adjoint, i) if i < run.n else at(run.totals, i - run.n)
                target[0] += multiplier * run.gradient[1 + i]


@loop
def _fire(run: Any, entry: Any, guard: int, event: int) -> None:
    """Two records stand round each reset, and END says which. STOP marks the terminal event."""
    adjoint, y, after = row(run, s.ADJOINT), row(run, s.Y), entry[s.END] != 0
    if not after and run.guard_facts[guard * s.GUARD_FACTS + s.ACTS]:
        inputs = (when(run, run.t), y, adjoint, run.totals, run.p)
        call(run, s.RESET_PULL, guard, (*inputs, run.gradient, adjoint, run.totals))
        run.shift_adjoint += run.gradient[0]
    if entry[s.STOP]:
        run.shift_adjoint += run.end_adjoint
    if event < run.event_rows:
        table = at(run.cotangents, run.samples * run.observed + 1 + event * event_size(run))
        run.shift_adjoint += _observed(run, run.t, y, at(table, 2 + after * run.observed))
        run.shift_adjoint += 0.0 if after else table[1]
        _add(run, adjoint, row(run, s.SPARE))
