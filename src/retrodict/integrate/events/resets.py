"""What a crossing changes, and what that sets off in turn: resets, switches and sliding."""

import math
from typing import Any

from ...kernels.native.tools import at, copy, fill, loop
from ..native import records as s
from ..native.calls import (
    call,
    event_size,
    fail,
    guard_array,
    guard_gradient,
    log_entry,
    observe,
    plain,
    record,
    row,
    when,
    window,
)
from .filippov import release, starts_sliding
from .guards import (
    cell_of,
    fact,
    guard_error,
    guard_sensitivity,
    look_at_guards,
    margin,
    next_pending,
    note_rate,
    put,
    sign_of,
)


@loop
def pend(run: Any, guard: int) -> None:
    kind, side = fact(run, guard, s.GUARD_KIND), guard_array(run, s.SIDE)[guard]
    fires = kind == s.TIMED
    # A guard that is within rounding of zero at the start is at zero, and has not crossed.
    start, end = run.times[0], run.times[run.samples * run.lanes]
    early = abs(run.t - start) <= 4 * window(run, min(abs(end - start), 1.0)) and not run.acted
    if kind == s.EVENT and side and not early and fact(run, guard, s.DIRECTION) * side <= 0:
        call(
            run,
            s.ENABLED,
            guard,
            (when(run, run.t), plain(run, row(run, s.Y)), run.p, run.gradient),
        )
        fires = run.gradient[0] != 0
    guard_array(run, s.MARK)[guard] = s.FIRING if fires else s.PENDING


@loop
def cross(run: Any, guard: int, time: Any) -> None:
    kind, marks, band = (
        fact(run, guard, s.GUARD_KIND),
        guard_array(run, s.MARK),
        guard_array(run, s.BAND),
    )
    if marks[guard] == s.FIRING:
        _fire(run, guard, time)
    marks[guard] = s.CROSSED
    if kind == s.COMPARISON:
        put(run, guard, guard_array(run, s.HEADING)[guard])
        run.kinked |= fact(run, guard, s.KINK)
    elif kind == s.EXIT:
        release(run, guard_array(run, s.FREE)[guard] >= 0)
    elif kind != s.EVENT:
        cell_of(run, guard)[0] += -1 if kind == s.LOWER else 1
        if kind != s.TIMED:  # The same boundary is now the opposite guard of the pair.
            twin = guard + 1 if kind == s.LOWER else guard - 1
            marks[guard], marks[twin], band[twin] = s.NONE, s.CROSSED, band[guard]


@loop
def _fire(run: Any, guard: int, time: Any) -> None:
    lanes, y, count = run.lanes, row(run, s.Y), guard_array(run, s.COUNT)
    count[guard] += 1
    ends = count[guard] == fact(run, guard, s.TERMINAL) and not run.terminal
    if ends:
        run.terminal = 1
        copy(at(run.shifts, (run.guards + 1) * lanes), time, lanes)
    entry = log_entry(run, s.EVENT_LOG, run.events, event_size(run))
    fill(entry, 0.0, lanes)
    entry[0] = guard
    copy(at(entry, lanes), time, lanes)
    observe(run, time, y, at(entry, 2 * lanes))
    record(run, s.FIRED, 0.0, 1.0 * ends, guard, run.events)
    if fact(run, guard, s.ACTS):
        run.acted = 1
        call(run, s.RESET, guard, (time, y, run.p, y))
        if run.observed > run.n:
            settle_switches(run)  # The algebraic variables depend on them.
    record(run, s.FIRED, 1.0, 0.0, guard, run.events)
    observe(run, time, y, at(entry, (2 + run.observed) * lanes))
    run.events += 1


@loop
def _rests(run: Any, guard: int) -> bool:
    """Whether a guard depends on neither the time nor the state, as things stand."""
    guard_gradient(run, guard, row(run, s.RATE_NOW))
    return run.gradient[0] == 0 and guard_sensitivity(run) == 0


@loop
def settle_switches(run: Any) -> None:
    """Bring each switch whose guard has jumped into line, until none changes."""
    marks, sides, before = (
        guard_array(run, s.MARK),
        guard_array(run, s.SIDE),
        guard_array(run, s.BEFORE),
    )
    for _ in range(2 * run.guards + 10):
        values, changed = look_at_guards(run), -1
        for guard in range(run.guards):
            kind, value, mark = fact(run, guard, s.GUARD_KIND), values[guard], marks[guard]
            if kind <= s.TIMED or s.PENDING <= mark <= s.FIRING:
                continue
            # Past a kink, a clamped value stays at zero and does not cross.
            clamped = (
                value == 0 and run.kinked and kind == s.COMPARISON and not fact(run, guard, s.KINK)
            )
            clamped = clamped and _rests(run, guard)
            if mark and abs(value) <= guard_array(run, s.BAND)[guard] and not clamped:
                continue
            if guard + 1 == run.motion:
                if abs(value - before[guard]) > 1e-10 * guard_array(run, s.SCALE)[guard]:
                    release(run, value > 0)
                    changed = guard
                continue
            if guard_array(run, s.HELD)[guard]:
                continue
            crossed = margin(run, guard, value) < 0
            if kind == s.EXIT:
                if crossed:
                    release(run, guard_array(run, s.FREE)[guard] >= 0)
                    changed = guard
            elif kind == s.COMPARISON:
                lands = not abs(value) > 0 and value != before[guard]
                if (crossed or mark or lands or clamped) and sides[guard] != sign_of(value):
                    put(run, guard, sign_of(value))
                    changed = guard
            else:
                cell, free = cell_of(run, guard), guard_array(run, s.FREE)[guard]
                crossed = crossed or (kind == s.UPPER and value == 0)  # It belongs to the next.
                if (crossed or cell[0] != cell[0]) and cell[0] != free and free == free:
                    cell[0], changed = free, guard
            marks[guard] = s.NONE
        if changed < 0 or run.status != s.RUNNING:
            return
    fail(run, s.CYCLING, changed)


@loop
def settle(run: Any, time: Any) -> None:
    """Fire the events whose guards were carried across, and see whether sliding starts."""
    marks, sides, before = (
        guard_array(run, s.MARK),
        guard_array(run, s.SIDE),
        guard_array(run, s.BEFORE),
    )
    values, carried = guard_array(run, s.VALUE), 0
    for _ in range(1000 + 4 * run.guards):
        settle_switches(run)
        if run.status != s.RUNNING:
            return
        carried = -1
        for guard in range(run.guards):
            value = values[guard]
            if fact(run, guard, s.GUARD_KIND) != s.EVENT or s.PENDING <= marks[guard] <= s.FIRING:
                continue
            if marks[guard] and abs(value) <= guard_array(run, s.BAND)[guard]:
                continue
            if guard_array(run, s.HELD)[guard]:
                continue
            # A guard that a switch drops to exactly zero has arrived, as SciPy has it.
            arrives = (
                value == 0 and before[guard] * sides[guard] > 0 and not (run.acted or marks[guard])
            )
            if arrives and carried < 0:
                carried = guard
            elif marks[guard] or (
                value != before[guard] and (sides[guard] == 0 or not abs(value) > 0)
            ):
                sides[guard], guard_array(run, s.SLACK)[guard] = sign_of(value), 0.0
                marks[guard], guard_array(run, s.BAND)[guard] = (
                    s.CROSSED if value == 0 else s.NONE,
                    0.0,
                )
            elif carried < 0 and margin(run, guard, value) < 0:
                carried = guard
        if carried >= 0:
            pend(run, carried)
            guard_array(run, s.BAND)[carried] = guard_array(run, s.HEADING)[carried] = 0.0
            cross(run, carried, time)
        elif next_pending(run, 1) >= 0 or not starts_sliding(run):
            return
    fail(run, s.CYCLING, max(carried, 0))


@loop
def take_sides(run: Any) -> None:
    """An event's guard that is left at zero is on the side that it moves to."""
    marks, sides, values = (
        guard_array(run, s.MARK),
        guard_array(run, s.SIDE),
        guard_array(run, s.VALUE),
    )
    for guard in range(run.guards):
        value = values[guard]
        if fact(run, guard, s.GUARD_KIND) == s.EVENT and marks[guard] and run.status == s.RUNNING:
            sides[guard] = sign_of(value)
            if abs(value) <= guard_array(run, s.BAND)[guard]:
                if run.acted:
                    sides[guard] = sign_of(
                        run.direction * guard_gradient(run, guard, note_rate(run))
                    )
                else:  # At the level of the solver's error, the rate may contradict the crossing.
                    sides[guard] = guard_array(run, s.HEADING)[guard]
        wrong = -sides[guard] * value if sides[guard] else abs(value)
        guard_array(run, s.SLACK)[guard] = wrong if 0 < wrong < math.inf else 0.0
        # A guard that crosses again and again without leaving zero is following the solver's error.
        # It must then go further than that error before it counts again.
        wavers = (
            guard_array(run, s.CRAMPED)[guard] > 2 and guard_array(run, s.LAST_TIME)[guard] == run.t
        )
        if wavers and fact(run, guard, s.GUARD_KIND) != s.EXIT and not fact(run, guard, s.ACTS):
            guard_gradient(run, guard, row(run, s.RATE_NOW))
            guard_array(run, s.SLACK)[guard] += guard_error(run, 1.0, run.rtol)
        marks[guard] = s.NONE
