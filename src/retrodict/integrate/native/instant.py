"""All that happens at one instant: resets, switches, what they set off, and sliding.

A crossing at τ, where guard φ changes at the rate r, moves with the parameters as dτ = −dφ/r.
The state's derivatives go to the moving time (S + f⁻dτ), through the resets, and back (− f⁺dτ).
"""

import math
from typing import Any

from ...kernels.native.tools import at, copy, fill, integers, loop
from . import state as s
from .common import (
    call,
    event_size,
    guard_array,
    guard_gradient,
    log_entry,
    observe,
    plain,
    rate,
    record,
    row,
    run_at,
    shift,
    when,
    window,
)
from .scan import doubt, evaluate_guards, margin

# Marks: crossing without effect; crossing, and its event fires; has crossed; has stopped sliding.
_NONE, _PENDING, _FIRING, _CROSSED, _RELEASED = range(5)
_MAX_CRAMPED = 500


def instant(arguments: Any) -> int:
    """With `hit`, carry out the marked crossings. Without, start a solve."""
    run = run_at(integers(arguments[0])[1])
    if not run.hit:
        _start(run)
        return run.status == s.RAISED
    marks, y, first, other = guard_array(run, s.MARK), row(run, s.Y), -1, -1
    for guard in range(run.guards):
        if marks[guard]:
            _count(run, guard)
            _pend(run, guard)
            if run.lanes > 1:
                _arrive(run, guard, at(run.shifts, guard * run.lanes))
                first = guard if first < 0 else first
                other = other if _move_together(run, first, guard) else guard
    copy(guard_array(run, s.BEFORE), guard_array(run, s.VALUE), run.guards)
    if other >= 0:
        _rehearse(run)
    _carry_out(run, 1)
    if other >= 0:
        for i in range(run.n * run.lanes):
            tolerance = 100 * row(run, s.TOLERANCE)[i] + 1e-6 * abs(y[i])
            if abs(y[i] - row(run, s.ADJOINT)[i]) > tolerance:
                doubt(run, s.SIMULTANEOUS, run.t, first, other)
    _take_sides(run)
    if run.terminal and run.status == s.RUNNING:
        run.status = s.TERMINATED
    return run.status == s.RAISED


@loop
def _fact(run: Any, guard: int, column: int) -> int:
    return run.guard_facts[guard * s.GUARD_FACTS + column]


@loop
def _cell(run: Any, guard: int) -> Any:
    """Where the model remembers this switch's position, or how many of these times have passed."""
    return at(run.p, run.parameters - run.memory + _fact(run, guard, s.CELL))


@loop
def _sign(value: float) -> float:
    return 1.0 if value > 0 else -1.0 if value < 0 else 0.0


@loop
def _look(run: Any) -> Any:
    evaluate_guards(run, run.t, plain(run, row(run, s.Y)), guard_array(run, s.VALUE))
    return guard_array(run, s.VALUE)


@loop
def _is_due(run: Any, guard: int) -> bool:
    return _fact(run, guard, s.GUARD_KIND) == s.TIMED and guard_array(run, s.VALUE)[
        guard
    ] <= window(run.t)


@loop
def _start(run: Any) -> None:
    fill(run.guard_state, 0.0, s.GUARD_ARRAYS * run.guards)
    fill(guard_array(run, s.BEFORE), math.nan, run.guards)
    fill(guard_array(run, s.EARLIER), math.nan, run.guards)
    fill(guard_array(run, s.LAST_TIME), math.inf, run.guards)
    sides, marks = guard_array(run, s.SIDE), guard_array(run, s.MARK)
    for guard in range(run.guards):
        kind = _fact(run, guard, s.GUARD_KIND)
        sides[guard] = kind != s.EVENT and kind != s.COMPARISON
        if kind == s.LOWER:
            _cell(run, guard)[0] = math.nan
    _settle_switches(run)
    for guard in range(run.guards):
        while (
            _is_due(run, guard) and _look(run)[guard] < -window(run.t) and run.status == s.RUNNING
        ):
            _cell(run, guard)[0] += 1  # That time was before the start.
            _look(run)
    for guard in range(run.guards):
        if _fact(run, guard, s.GUARD_KIND) == s.EVENT:
            marks[guard] = _CROSSED
    run.rate_scale = 0.0
    _note_rate(run)
    _take_sides(run)
    for guard in range(run.guards):
        if _is_due(run, guard):
            marks[guard] = run.hit = 1


@loop
def _note_rate(run: Any) -> Any:
    slope = row(run, s.RATE_NOW)
    rate(run, run.t, row(run, s.Y), slope)
    for i in range(run.n):
        run.rate_scale = max(run.rate_scale, abs(slope[i * run.lanes]))
    return slope


@loop
def _count(run: Any, guard: int) -> None:
    """Stop when a guard's crossings crowd together, with less and less motion between them."""
    gap = abs(run.t - guard_array(run, s.LAST_TIME)[guard])
    span = abs(run.times[run.samples * run.lanes] - run.times[0])
    cramped, peak = guard_array(run, s.CRAMPED), guard_array(run, s.PEAK)
    small = gap < 1e-6 * span and peak[guard] <= 1e-10 * guard_array(run, s.SCALE)[guard]
    cramped[guard] = cramped[guard] + 1 if small else 0
    # Closer than this, a bounce can no longer be told from falling through.
    blurred = (
        gap < 300 * window(run.t) and _fact(run, guard, s.ACTS) and guard_array(run, s.SIDE)[guard]
    )
    if _fact(run, guard, s.GUARD_KIND) != s.TIMED and (
        cramped[guard] > _MAX_CRAMPED or (small and blurred)
    ):
        run.status, run.culprit = s.ZENO, guard
    guard_array(run, s.LAST_TIME)[guard], peak[guard] = run.t, 0.0


@loop
def _pend(run: Any, guard: int) -> None:
    kind, side = _fact(run, guard, s.GUARD_KIND), guard_array(run, s.SIDE)[guard]
    fires = kind == s.TIMED
    if kind == s.EVENT and side and _fact(run, guard, s.DIRECTION) * side <= 0:
        call(
            run,
            s.ENABLED,
            guard,
            (when(run, run.t), plain(run, row(run, s.Y)), run.p, run.gradient),
        )
        fires = run.gradient[0] != 0
    guard_array(run, s.MARK)[guard] = _FIRING if fires else _PENDING


@loop
def _arrive(run: Any, guard: int, time: Any) -> float:
    """Set the derivatives of a guard's time of crossing, and return its rate; 0 if they are moot."""
    lanes, y, gradient = run.lanes, row(run, s.Y), run.gradient
    kind = _fact(run, guard, s.GUARD_KIND)
    fill(time, 0.0, lanes)
    time[0] = run.t
    # Sliding ends smoothly, and a guard that does not fire changes nothing.
    if (
        lanes == 1
        or kind == s.EXIT
        or (kind == s.EVENT and guard_array(run, s.MARK)[guard] != _FIRING)
    ):
        return 0.0
    speed = guard_gradient(run, guard, _note_rate(run))
    if not 0 < abs(speed) < math.inf:
        return 0.0
    for i in range(run.n + run.actives):
        if gradient[1 + i] != 0:
            seeds = (
                at(y, i * lanes) if i < run.n else at(run.p, run.parameters + (i - run.n) * lanes)
            )
            for lane in range(1, lanes):
                time[lane] -= gradient[1 + i] * seeds[lane] / speed
    return speed


@loop
def _move_together(run: Any, a: int, b: int) -> bool:
    for lane in range(1, run.lanes if a != b else 0):
        x, y = run.shifts[a * run.lanes + lane], run.shifts[b * run.lanes + lane]
        if abs(x - y) > 1e-7 * (abs(x) + abs(y)):
            return False
    return True


@loop
def _grazes(run: Any, guard: int, speed: float) -> bool:
    """Whether the guard goes so little past zero that the solver's error could undo the crossing."""
    y, back = row(run, s.Y), 1e-3 * run.scalars[s.H]
    value, earlier = guard_array(run, s.BEFORE)[guard], guard_array(run, s.EARLIER)[guard]
    bend = abs(earlier - value + speed * back) / back**2
    error = size = 0.0
    for i in range(run.n):
        size += abs(run.gradient[1 + i] * y[i * run.lanes])
        error += abs(run.gradient[1 + i]) * run.atol[i]
    error += run.rtol * size
    depth = min(1e3 * error, 10 * error + 1e-5 * size) + 1e-12 * guard_array(run, s.SCALE)[guard]
    return speed * speed <= 4 * bend * depth


@loop
def _rehearse(run: Any) -> None:
    """Leave in row ADJOINT what the crossings would give in the opposite order."""
    size = run.guards * s.GUARD_ARRAYS
    copy(run.saved, run.guard_state, size)
    copy(at(run.saved, size), at(run.p, run.parameters - run.memory), run.memory)
    copy(row(run, s.Y_NEW), row(run, s.Y), run.length)
    progress = run.taped, run.events, run.motion, run.terminal, run.doubted, run.status
    _carry_out(run, -1)
    if run.status != s.RAISED:
        run.taped, run.events, run.motion, run.terminal, run.doubted, run.status = progress
    copy(row(run, s.ADJOINT), row(run, s.Y), run.length)
    copy(row(run, s.Y), row(run, s.Y_NEW), run.length)
    copy(run.guard_state, run.saved, size)
    copy(at(run.p, run.parameters - run.memory), at(run.saved, size), run.memory)


@loop
def _next_pending(run: Any, order: int) -> int:
    for i in range(run.guards):
        guard = i if order > 0 else run.guards - 1 - i
        if _PENDING <= guard_array(run, s.MARK)[guard] <= _FIRING:
            return guard
    return -1


@loop
def _carry_out(run: Any, order: int) -> None:
    """Take the crossings in order. Those whose times move together share one shift."""
    leader = _next_pending(run, order)
    while leader >= 0 and run.status == s.RUNNING:
        _carry_out_with(run, leader, order)
        leader = _next_pending(run, order)


@loop
def _carry_out_with(run: Any, leader: int, order: int) -> None:
    lanes, y, slope = run.lanes, row(run, s.Y), row(run, s.RATE_NOW)
    time, kind = at(run.shifts, run.guards * lanes), _fact(run, leader, s.GUARD_KIND)
    speed = _arrive(run, leader, time)
    matters = guard_array(run, s.MARK)[leader] == _FIRING
    grazes = False
    if lanes > 1 and kind != s.TIMED and guard_array(run, s.SIDE)[leader] and (speed or matters):
        grazes = _grazes(run, leader, speed)
    if speed:
        record(run, s.ARRIVED, 0.0, 0.0, leader, 0)
        shift(run, y, slope, time, 1.0)
        copy(row(run, s.RATE_NEW), slope, run.length)
    guard = leader
    while guard >= 0 and _move_together(run, leader, guard) and run.status == s.RUNNING:
        _cross(run, guard, time)
        if _fact(run, guard, s.GUARD_KIND) == s.TIMED and _look(run)[guard] <= window(run.t):
            guard_array(run, s.MARK)[guard] = _FIRING  # The same time again.
            break
        guard = _next_pending(run, order)
    _settle(run, time)
    if speed:
        record(run, s.LEFT, 0.0, 0.0, leader, 0)
        shift(run, y, _note_rate(run), time, -1.0)
        for i in range(0, run.n * lanes, lanes):
            matters |= abs(slope[i] - row(run, s.RATE_NEW)[i]) > 1e-3 * run.rate_scale
    if grazes and matters:
        doubt(run, s.GRAZING, run.t, leader, leader)


@loop
def _cross(run: Any, guard: int, time: Any) -> None:
    kind, marks, band = (
        _fact(run, guard, s.GUARD_KIND),
        guard_array(run, s.MARK),
        guard_array(run, s.BAND),
    )
    if marks[guard] == _FIRING:
        _fire(run, guard, time)
    marks[guard] = _CROSSED
    if kind == s.COMPARISON:
        _cell(run, guard)[0] = guard_array(run, s.SIDE)[guard] = guard_array(run, s.HEADING)[guard]
    elif kind == s.EXIT:
        _release(run, guard_array(run, s.FREE)[guard] >= 0)
    elif kind != s.EVENT:
        _cell(run, guard)[0] += -1 if kind == s.LOWER else 1
        if kind != s.TIMED:  # The same boundary is now the opposite guard of the pair.
            twin = guard + 1 if kind == s.LOWER else guard - 1
            marks[guard], marks[twin], band[twin] = _NONE, _CROSSED, band[guard]


@loop
def _fire(run: Any, guard: int, time: Any) -> None:
    lanes, y, count = run.lanes, row(run, s.Y), guard_array(run, s.COUNT)
    count[guard] += 1
    ends = count[guard] == _fact(run, guard, s.TERMINAL) and not run.terminal
    if ends:
        run.terminal = 1
        copy(at(run.shifts, (run.guards + 1) * lanes), time, lanes)
    entry = log_entry(run, s.EVENT_LOG, run.events, event_size(run))
    fill(entry, 0.0, lanes)
    entry[0] = guard
    copy(at(entry, lanes), time, lanes)
    observe(run, time, y, at(entry, 2 * lanes))
    record(run, s.FIRED, 0.0, 1.0 * ends, guard, run.events)
    if _fact(run, guard, s.ACTS):
        call(run, s.RESET, guard, (time, y, run.p, y))
        if run.observed > run.n:
            _settle_switches(run)  # The algebraic variables depend on them.
    record(run, s.FIRED, 1.0, 0.0, guard, run.events)
    observe(run, time, y, at(entry, (2 + run.observed) * lanes))
    run.events += 1


@loop
def _release(run: Any, positive: bool) -> None:
    """Stop sliding, on the side where the guard is positive or on the other."""
    guard = run.motion - 1
    if guard < 0:
        return
    kind, size = _fact(run, guard, s.GUARD_KIND), 2 * abs(guard_array(run, s.VALUE)[guard])
    run.motion = 0
    if kind == s.COMPARISON:
        _cell(run, guard)[0] = guard_array(run, s.SIDE)[guard] = 1.0 if positive else -1.0
    elif not positive:
        _cell(run, guard)[0] += -1 if kind == s.LOWER else 1
        guard += 1 if kind == s.LOWER else -1
    guard_array(run, s.MARK)[guard], guard_array(run, s.BAND)[guard] = _RELEASED, size


@loop
def _settle_switches(run: Any) -> None:
    """Bring each switch whose guard has jumped into line, until none changes."""
    marks, sides, before = (
        guard_array(run, s.MARK),
        guard_array(run, s.SIDE),
        guard_array(run, s.BEFORE),
    )
    for _ in range(2 * run.guards + 10):
        values, changed = _look(run), -1
        for guard in range(run.guards):
            kind, value, mark = _fact(run, guard, s.GUARD_KIND), values[guard], marks[guard]
            if kind <= s.TIMED or _PENDING <= mark <= _FIRING:
                continue
            if mark and abs(value) <= guard_array(run, s.BAND)[guard]:
                continue
            if guard + 1 == run.motion:
                if abs(value - before[guard]) > 1e-10 * guard_array(run, s.SCALE)[guard]:
                    _release(run, value > 0)
                    changed = guard
                continue
            crossed = margin(run, guard, value) < 0
            if kind == s.EXIT:
                if crossed:
                    _release(run, guard_array(run, s.FREE)[guard] >= 0)
                    changed = guard
            elif kind == s.COMPARISON:
                if (crossed or mark or (not abs(value) > 0 and value != before[guard])) and sides[
                    guard
                ] != _sign(value):
                    _cell(run, guard)[0] = sides[guard] = _sign(value)
                    changed = guard
            else:
                cell, free = _cell(run, guard), guard_array(run, s.FREE)[guard]
                if (crossed or cell[0] != cell[0]) and cell[0] != free and free == free:
                    cell[0], changed = free, guard
            marks[guard] = _NONE
        if changed < 0 or run.status != s.RUNNING:
            return
    run.status, run.culprit = s.CYCLING, changed


@loop
def _settle(run: Any, time: Any) -> None:
    """Fire the events whose guards were carried across, and see whether a switch holds the state."""
    marks, sides, before = (
        guard_array(run, s.MARK),
        guard_array(run, s.SIDE),
        guard_array(run, s.BEFORE),
    )
    values, carried = guard_array(run, s.VALUE), 0
    for _ in range(1000 + 4 * run.guards):
        _settle_switches(run)
        if run.status != s.RUNNING:
            return
        carried = -1
        for guard in range(run.guards):
            value = values[guard]
            if _fact(run, guard, s.GUARD_KIND) != s.EVENT or _PENDING <= marks[guard] <= _FIRING:
                continue
            if marks[guard] and abs(value) <= guard_array(run, s.BAND)[guard]:
                continue
            if marks[guard] or (
                value != before[guard] and (sides[guard] == 0 or not abs(value) > 0)
            ):
                sides[guard], guard_array(run, s.SLACK)[guard] = _sign(value), 0.0
                marks[guard], guard_array(run, s.BAND)[guard] = (
                    _CROSSED if value == 0 else _NONE,
                    0.0,
                )
            elif carried < 0 and margin(run, guard, value) < 0:
                carried = guard
        if carried >= 0:
            _pend(run, carried)
            guard_array(run, s.BAND)[carried] = 0.0
            _cross(run, carried, time)
        elif _next_pending(run, 1) >= 0 or not _starts_sliding(run):
            return
    run.status, run.culprit = s.CYCLING, max(carried, 0)


@loop
def _starts_sliding(run: Any) -> bool:
    """Filippov: if the new side of a switch drives the state back, it slides along the switch."""
    marks, held = guard_array(run, s.MARK), -1
    for guard in range(run.guards):
        switch = s.COMPARISON <= _fact(run, guard, s.GUARD_KIND) < s.EXIT
        if switch and marks[guard] == _CROSSED and not _fact(run, guard, s.TIME_ONLY):
            speed = run.direction * guard_gradient(run, guard, _note_rate(run))
            if speed * guard_array(run, s.SIDE)[guard] < 0:
                if run.motion or held >= 0:
                    run.status, run.culprit = s.SLIDES_TWICE, guard
                    return False
                held = guard
    if held >= 0:
        if _fact(run, held, s.GUARD_KIND) == s.COMPARISON:
            _cell(run, held)[0] = guard_array(run, s.SIDE)[held] = 1.0
        run.motion, marks[held], marks[run.guards - 1] = held + 1, _NONE, _NONE
        guard_array(run, s.BEFORE)[held] = guard_array(run, s.VALUE)[held]
        guard_array(run, s.SLACK)[run.guards - 1] = 0.0
    return held >= 0


@loop
def _take_sides(run: Any) -> None:
    """An event's guard that is left at zero is on the side that it moves to."""
    marks, sides, values = (
        guard_array(run, s.MARK),
        guard_array(run, s.SIDE),
        guard_array(run, s.VALUE),
    )
    for guard in range(run.guards):
        value = values[guard]
        if _fact(run, guard, s.GUARD_KIND) == s.EVENT and marks[guard] and run.status == s.RUNNING:
            sides[guard] = _sign(value)
            if abs(value) <= guard_array(run, s.BAND)[guard]:
                sides[guard] = _sign(run.direction * guard_gradient(run, guard, _note_rate(run)))
        wrong = -sides[guard] * value if sides[guard] else abs(value)
        guard_array(run, s.SLACK)[guard] = wrong if 0 < wrong < math.inf else 0.0
        marks[guard] = _NONE
