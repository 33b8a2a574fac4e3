"""The crossings of one instant, and how the derivatives pass through them.

A crossing at τ, where guard φ changes at the rate r, moves with the parameters as dτ = −dφ/r.
The state's derivatives go to the moving time (S + f⁻dτ), through the resets, and back (− f⁺dτ).
"""

import math
from typing import Any

from ...kernels.native.tools import at, copy, fill, integers, loop
from ..native import records as s
from ..native.calls import fail, guard_array, guard_gradient, record, row, run_at, shift, window
from .guards import (
    cell_of,
    doubt,
    fact,
    guard_error,
    guard_sensitivity,
    look_at_guards,
    next_pending,
    note_rate,
    put,
    sign_of,
)
from .one_sided import step_aside, step_back
from .resets import cross, pend, settle, settle_switches, take_sides

_MAX_CRAMPED = 500


def instant(arguments: Any) -> int:
    """With `hit`, carry out the marked crossings. Without, start a solve."""
    run = run_at(integers(arguments[0])[1])
    run.acted, run.kinked = not run.hit, 0
    if not run.hit:
        _start(run)
        return run.status == s.RAISED
    if run.method == s.STIFF:
        _follow_relaxation(run)
    marks, y, first, other = guard_array(run, s.MARK), row(run, s.Y), -1, -1
    for guard in range(run.guards):
        if marks[guard] and _only_touches(run, guard):
            marks[guard] = s.CROSSED  # At zero, but on the side where it was.
            guard_array(run, s.HEADING)[guard] = guard_array(run, s.SIDE)[guard]
        elif marks[guard]:
            _count(run, guard)
            pend(run, guard)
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
    take_sides(run)
    if run.terminal and run.status == s.RUNNING:
        run.status = s.TERMINATED
    return run.status == s.RAISED


@loop
def _turn_others(run: Any, guard: int, to: int) -> int:
    """Set the cells of the other marked comparisons from an array of the guards, and count them."""
    count = 0
    for other in range(run.guards):
        marked = other != guard and guard_array(run, s.MARK)[other]
        if marked and fact(run, other, s.GUARD_KIND) == s.COMPARISON:
            cell_of(run, other)[0], count = guard_array(run, to)[other], count + 1
    return count


@loop
def _only_touches(run: Any, guard: int) -> bool:
    """Whether a kink at this instant turns a switch's guard back, as in floor(|y|) at y = 0."""
    kind = fact(run, guard, s.GUARD_KIND)
    if not s.COMPARISON <= kind < s.EXIT or not _turn_others(run, guard, s.SIDE):
        return False
    slope = note_rate(run)
    before = guard_gradient(run, guard, slope)
    _turn_others(run, guard, s.HEADING)
    after = guard_gradient(run, guard, slope)
    _turn_others(run, guard, s.SIDE)
    if after == 0:  # A floor's lower bound belongs to it.
        return kind == s.LOWER and before != 0
    return before * after < 0 and guard_array(run, s.SIDE)[guard] != 0


@loop
def _follow_relaxation(run: Any) -> None:
    """The guards have moved with the relaxed state. Those that crossed are at zero all the same."""
    before, marks = guard_array(run, s.BEFORE), guard_array(run, s.MARK)
    copy(before, guard_array(run, s.VALUE), run.guards)
    values = look_at_guards(run)
    for guard in range(run.guards):
        moved = abs(values[guard] - before[guard])
        if 0 < moved < math.inf:
            guard_array(run, s.BAND if marks[guard] else s.SLACK)[guard] += 2 * moved


@loop
def _is_due(run: Any, guard: int) -> bool:
    timed = fact(run, guard, s.GUARD_KIND) == s.TIMED
    return timed and guard_array(run, s.VALUE)[guard] <= window(run, run.t)


@loop
def _start(run: Any) -> None:
    fill(run.guard_state, 0.0, s.GUARD_ARRAYS * run.guards)
    fill(guard_array(run, s.BEFORE), math.nan, run.guards)
    fill(guard_array(run, s.EARLIER), math.nan, run.guards)
    fill(guard_array(run, s.LAST_TIME), math.inf, run.guards)
    sides, marks = guard_array(run, s.SIDE), guard_array(run, s.MARK)
    for guard in range(run.guards):
        kind = fact(run, guard, s.GUARD_KIND)
        sides[guard] = kind != s.EVENT and kind != s.COMPARISON
        if kind == s.LOWER:
            cell_of(run, guard)[0] = math.nan
    settle_switches(run)
    for guard in range(run.guards):
        while (
            _is_due(run, guard)
            and look_at_guards(run)[guard]
            < -window(run, min(abs(run.times[run.samples * run.lanes]), 1.0))
            and run.status == s.RUNNING
        ):
            cell_of(run, guard)[0] += 1  # That time was before the start.
            look_at_guards(run)
    for guard in range(run.guards):
        if fact(run, guard, s.GUARD_KIND) == s.EVENT:
            marks[guard] = s.CROSSED
        # A switch in time at the very start, as with a lag of zero, is about to happen.
        on_it = sides[guard] == 0 and guard_array(run, s.VALUE)[guard] == 0
        if on_it and fact(run, guard, s.TIME_ONLY) and not fact(run, guard, s.KINK):
            put(run, guard, -sign_of(run.direction * guard_gradient(run, guard, note_rate(run))))
    run.rate_scale, run.reach = 0.0, math.inf
    note_rate(run)
    take_sides(run)
    for guard in range(run.guards):
        if _is_due(run, guard):
            marks[guard] = run.hit = 1


@loop
def _count(run: Any, guard: int) -> None:
    """Stop when a guard's crossings crowd together, with less and less motion between them."""
    gap = abs(run.t - guard_array(run, s.LAST_TIME)[guard])
    span = abs(run.times[run.samples * run.lanes] - run.times[0])
    cramped, peak = guard_array(run, s.CRAMPED), guard_array(run, s.PEAK)
    # Once a guard wavers, its slack lets it move by the tolerance.
    wavers = cramped[guard] > 2
    still = 1e-10 * guard_array(run, s.SCALE)[guard] + wavers * 1e3 * run.atol[0]
    small = gap < (1e-5 if wavers else 1e-6) * span and peak[guard] <= still
    cramped[guard] = cramped[guard] + 1 if small else 0
    # Closer than this, a bounce can no longer be told from falling through.
    blurred = (
        gap < 300 * window(run, run.t)
        and fact(run, guard, s.ACTS)
        and guard_array(run, s.SIDE)[guard]
    )
    if fact(run, guard, s.GUARD_KIND) != s.TIMED and (
        cramped[guard] > _MAX_CRAMPED or (small and blurred)
    ):
        fail(run, s.ZENO, guard)
    guard_array(run, s.LAST_TIME)[guard], peak[guard] = run.t, 0.0


@loop
def _arrive(run: Any, guard: int, time: Any) -> float:
    """Set the derivatives of a guard's time of crossing, and return its rate; 0 if moot."""
    lanes, y, gradient = run.lanes, row(run, s.Y), run.gradient
    kind = fact(run, guard, s.GUARD_KIND)
    fill(time, 0.0, lanes)
    time[0] = run.t
    # The rate does not jump at the end of sliding, or at an event that does not fire.
    idle = kind == s.EVENT and guard_array(run, s.MARK)[guard] != s.FIRING
    if lanes == 1 or idle or kind == s.EXIT:
        return 0.0
    speed = guard_gradient(run, guard, note_rate(run))
    # A kink needs the shift only for the switches that it sets off, so a huge one is left out.
    least = 1e-9 * run.rate_scale * guard_sensitivity(run) if fact(run, guard, s.KINK) else 0.0
    if not least < abs(speed) < math.inf:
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
    """Whether the guard goes so little past zero that the solver's error could undo that."""
    back = 1e-3 * run.scalars[s.H]
    value, earlier = guard_array(run, s.BEFORE)[guard], guard_array(run, s.EARLIER)[guard]
    error, scale = guard_error(run, 1.0, run.rtol), guard_array(run, s.SCALE)[guard]
    noise = 0.01 * abs(speed * back) + guard_error(run, 0.0, 1e-15)
    bend = max(abs(earlier - value + speed * back) - noise, 0.0) / back**2
    depth = 10 * error + min(1e3 * error, 1e-6 * scale) if error else 1e-12 * scale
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
def _carry_out(run: Any, order: int) -> None:
    """Take the crossings in order. Those whose times move together share one shift."""
    leader = next_pending(run, order)
    while leader >= 0 and run.status == s.RUNNING:
        _carry_out_with(run, leader, order)
        leader = next_pending(run, order)


@loop
def _carry_out_with(run: Any, leader: int, order: int) -> None:
    lanes, y, slope = run.lanes, row(run, s.Y), row(run, s.RATE_NOW)
    time, kind = at(run.shifts, run.guards * lanes), fact(run, leader, s.GUARD_KIND)
    t, aside = run.t, lanes > 1 and step_aside(run, slope, s.PENDING)
    speed = _arrive(run, leader, time)
    matters = guard_array(run, s.MARK)[leader] == s.FIRING
    grazes = False
    if lanes > 1 and kind != s.TIMED and guard_array(run, s.SIDE)[leader] and (speed or matters):
        grazes = _grazes(run, leader, speed)
    if speed:
        record(run, s.ARRIVED, 0.0, 0.0, leader, 0)
        shift(run, y, slope, time, 1.0)
        copy(row(run, s.RATE_NEW), slope, run.length)
    if aside:
        step_back(run, t)
        time[0] = t
    guard = leader
    while guard >= 0 and _move_together(run, leader, guard) and run.status == s.RUNNING:
        cross(run, guard, time)
        if fact(run, guard, s.GUARD_KIND) == s.TIMED:
            look_at_guards(run)
        if _is_due(run, guard):
            guard_array(run, s.MARK)[guard] = s.FIRING  # The same time again.
            break
        guard = next_pending(run, order)
    settle(run, time)
    if speed:
        aside = step_aside(run, row(run, s.RATE_NEW), s.CROSSED)
        record(run, s.LEFT, 0.0, 0.0, leader, 0)
        shift(run, y, note_rate(run), time, -1.0)
        if aside:
            step_back(run, t)
        for i in range(0, run.n * lanes, lanes):
            matters |= abs(slope[i] - row(run, s.RATE_NEW)[i]) > 1e-3 * run.rate_scale
    if grazes and matters:
        doubt(run, s.GRAZING, run.t, leader, leader)
