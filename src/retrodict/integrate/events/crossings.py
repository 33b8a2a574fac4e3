"""The crossings of one instant: their order, their effect on derivatives, and what can go wrong.

Each crossing takes the state's derivatives to its moving time, applies its resets, and takes them
back (see `saltation.py`). This module also detects Zeno behaviour, grazing, and simultaneous events
that do not commute.
"""

import math

from ...kernels.kernel import Doubles, Integers
from ...kernels.native.tools import at, copy, fill, integers, loop
from ..native import codes
from ..native.formulas import allowed_error
from ..native.host import call, save_guards, solver_at
from ..native.logs import record
from ..native.records import SolverState
from ..native.solution import fail, flow, pointer_to, window
from .guards import cell_of, doubt, is_pending, is_switch, next_pending, set_side, update_guards
from .one_sided import is_astray, step_aside, step_back
from .resets import cross, decide_firing, settle, settle_switches, take_sides
from .speeds import guard_error, guard_sensitivity, guard_speed, heading_of, update_rate

_MAX_CRAMPED = 500


def cross_kernel(arguments: Integers) -> int:
    solver = solver_at(integers(arguments[0])[1])
    cross_guards(solver)
    return solver.progress.status == codes.RAISED


@loop
def cross_guards(solver: SolverState) -> None:
    """With `hit`, carry out the marked crossings. Without, give the guards their first state."""
    guards, events, size, work = solver.guards, solver.events, solver.size, solver.work
    events.acted, events.kinked = not events.hit, 0
    if not events.hit:
        _start_guards(solver)
        return
    if solver.method.stiff:
        _follow_relaxation(solver)
    pending = 0
    for guard in range(size.guards):
        if guards.mark[guard] and _only_touches(solver, guard):
            guards.mark[guard] = codes.CROSSED  # At zero, but on the side where it was.
            guards.heading[guard] = guards.side[guard]
        elif guards.mark[guard]:
            _detect_zeno(solver, guard)
            decide_firing(solver, guard)
            pending += 1
    copy(guards.before, guards.value, size.guards)

    # Crossings that a change of the parameters would part have an order, which may matter.
    first, other = next_pending(solver, 1), -1
    for guard in range(size.guards if pending > 1 and size.lanes > 1 else 0):
        if is_pending(guards.mark[guard]):
            _time_crossing(solver, guard, at(solver.jump.times, guard * size.lanes))
            other = other if _move_together(solver, first, guard) else guard
    if other >= 0:
        _rehearse(solver)
    _carry_out(solver, 1)
    for i in range(size.n * size.lanes if other >= 0 else 0):
        y = work.y[i]
        if abs(y - solver.jump.y_rehearsed[i]) > allowed_error(100 * work.tolerance[i], 1e-6, y, y):
            doubt(solver, codes.SIMULTANEOUS, solver.progress.t, first, other)

    take_sides(solver)
    if events.terminal and solver.progress.status == codes.RUNNING:
        solver.progress.status = codes.TERMINATED


@loop
def _start_guards(solver: SolverState) -> None:
    """Set the switches and the sides, and mark the timed events that are due at the start."""
    guards, facts, count = solver.guards, solver.facts, solver.size.guards
    for guard in range(count):
        guards.slack[guard] = guards.sliding[guard] = guards.scale[guard] = guards.peak[guard] = 0.0
        guards.band[guard] = guards.heading[guard] = guards.free[guard] = 0.0
        guards.cramped[guard] = guards.count[guard] = guards.mark[guard] = 0
        guards.before[guard] = guards.earlier[guard] = math.nan
        guards.last_time[guard], kind = math.inf, facts.kind[guard]
        guards.side[guard] = kind != codes.EVENT and kind != codes.COMPARISON
        if kind == codes.LOWER:
            cell_of(solver, guard)[0] = math.nan
    settle_switches(solver)
    past = -window(solver, min(abs(solver.span.end), 1.0))
    for guard in range(count):
        while facts.kind[guard] == codes.TIMED and guards.value[guard] < past:
            if solver.progress.status != codes.RUNNING:
                return
            cell_of(solver, guard)[0] += 1  # That time was before the start.
            update_guards(solver)
    for guard in range(count):
        if facts.kind[guard] == codes.EVENT:
            guards.mark[guard] = codes.CROSSED
        # A switch in time at the very start, as with a lag of zero, is about to happen.
        on_it = guards.side[guard] == 0 and guards.value[guard] == 0
        if on_it and facts.time_only[guard] and not facts.kink[guard]:
            set_side(solver, guard, -heading_of(solver, guard))
    solver.events.rate_scale, solver.events.reach = 0.0, math.inf
    update_rate(solver)
    take_sides(solver)
    for guard in range(count):
        if _is_due_now(solver, guard):
            guards.mark[guard], solver.events.hit = codes.PENDING, 1


@loop
def _is_due_now(solver: SolverState, guard: int) -> bool:
    timed = solver.facts.kind[guard] == codes.TIMED
    return timed and solver.guards.value[guard] <= window(solver, solver.progress.t)


@loop
def _follow_relaxation(solver: SolverState) -> None:
    """The guards have moved with the relaxed state. Those that crossed are at zero all the same."""
    guards = solver.guards
    copy(guards.before, guards.value, solver.size.guards)
    update_guards(solver)
    for guard in range(solver.size.guards):
        moved = abs(guards.value[guard] - guards.before[guard])
        if 0 < moved < math.inf:
            (guards.band if guards.mark[guard] else guards.slack)[guard] += 2 * moved


@loop
def _set_other_cells(solver: SolverState, guard: int, sides: Doubles) -> int:
    """Set the cells of the other marked comparisons to these sides, and count them."""
    count = 0
    for other in range(solver.size.guards):
        marked = other != guard and solver.guards.mark[other]
        if marked and solver.facts.kind[other] == codes.COMPARISON:
            cell_of(solver, other)[0], count = sides[other], count + 1
    return count


@loop
def _only_touches(solver: SolverState, guard: int) -> bool:
    """Whether a kink at this instant turns a switch's guard back, as in floor(|y|) at y = 0."""
    guards, kind = solver.guards, solver.facts.kind[guard]
    if not is_switch(kind) or not _set_other_cells(solver, guard, guards.side):
        return False
    update_rate(solver)
    before = guard_speed(solver, guard)
    _set_other_cells(solver, guard, guards.heading)
    after = guard_speed(solver, guard)
    _set_other_cells(solver, guard, guards.side)
    if after == 0:  # A floor's lower bound belongs to it.
        return kind == codes.LOWER and before != 0
    return before * after < 0 and guards.side[guard] != 0


@loop
def _detect_zeno(solver: SolverState, guard: int) -> None:
    """Fail when a guard's crossings crowd together, with less and less motion between them."""
    guards, t, span = solver.guards, solver.progress.t, abs(solver.span.end - solver.span.start)
    gap = abs(t - guards.last_time[guard])
    wavers = guards.cramped[guard] > 2  # Its slack then lets it move by the tolerance.
    still = 1e-10 * guards.scale[guard] + wavers * 1e3 * solver.work.tolerance[0]
    small = gap < (1e-5 if wavers else 1e-6) * span and guards.peak[guard] <= still
    guards.cramped[guard] = guards.cramped[guard] + 1 if small else 0
    # Closer than this, a bounce can no longer be told from falling through.
    blurred = gap < 300 * window(solver, t) and solver.facts.acts[guard] and guards.side[guard]
    accumulates = guards.cramped[guard] > _MAX_CRAMPED or (small and blurred)
    if accumulates and solver.facts.kind[guard] != codes.TIMED:
        fail(solver, codes.ZENO, guard)
    guards.last_time[guard], guards.peak[guard] = t, 0.0


@loop
def _time_crossing(solver: SolverState, guard: int, time: Doubles) -> float:
    """Set a crossing's time as a dual number. Returns the guard's speed, or 0 if the time stays."""
    kind, work, t = solver.facts.kind[guard], solver.work, solver.progress.t
    fill(time, 0.0, solver.size.lanes)
    time[0] = t
    # The rate does not jump at the end of sliding, or at an event that does not fire.
    idle = kind == codes.EVENT and solver.guards.mark[guard] != codes.FIRING
    if solver.size.lanes == 1 or idle or kind == codes.EXIT:
        return 0.0
    update_rate(solver)
    speed, least = guard_speed(solver, guard), 0.0
    if solver.facts.kink[guard]:  # Its shift serves only the switches that it sets off.
        least = 1e-9 * solver.events.rate_scale * guard_sensitivity(solver)
    if not least < abs(speed) < math.inf:
        return 0.0
    now = pointer_to(solver, t)
    call(solver, codes.CROSSING_TIME, guard, (now, work.y, work.rate, solver.model.p, time))
    return speed


@loop
def _move_together(solver: SolverState, a: int, b: int) -> bool:
    times, lanes = solver.jump.times, solver.size.lanes
    for lane in range(1, lanes if a != b else 0):
        x, y = times[a * lanes + lane], times[b * lanes + lane]
        if abs(x - y) > 1e-7 * (abs(x) + abs(y)):
            return False
    return True


@loop
def _grazes(solver: SolverState, guard: int, speed: float) -> bool:
    """Whether the guard goes so little past zero that the solver's error could undo that."""
    guards, back = solver.guards, 1e-3 * solver.step.h
    error, scale = guard_error(solver, 1.0, solver.settings.rtol), guards.scale[guard]
    noise = 0.01 * abs(speed * back) + guard_error(solver, 0.0, 1e-15)
    bend = max(abs(guards.earlier[guard] - guards.before[guard] + speed * back) - noise, 0.0)
    depth = 10 * error + min(1e3 * error, 1e-6 * scale) if error else 1e-12 * scale
    return speed * speed <= 4 * (bend / back**2) * depth


@loop
def _rehearse(solver: SolverState) -> None:
    """Leave in `y_rehearsed` what the crossings would give in the opposite order."""
    counts, events, jump, y = solver.counts, solver.events, solver.jump, solver.work.y
    records, logged, status = counts.records, counts.events, solver.progress.status
    motion, terminal, doubted = events.motion, events.terminal, events.doubted
    save_guards(solver, False)
    copy(jump.y_saved, y, solver.size.length)
    _carry_out(solver, -1)
    copy(jump.y_rehearsed, y, solver.size.length)
    copy(y, jump.y_saved, solver.size.length)
    save_guards(solver, True)
    if solver.progress.status != codes.RAISED:
        counts.records, counts.events, solver.progress.status = records, logged, status
        events.motion, events.terminal, events.doubted = motion, terminal, doubted


@loop
def _carry_out(solver: SolverState, order: int) -> None:
    """Take the crossings in order. Those whose times move together share their leader's."""
    guards, size, jump, t = solver.guards, solver.size, solver.jump, solver.progress.t
    y, rate, time = solver.work.y, solver.work.rate, solver.jump.time
    while solver.progress.status == codes.RUNNING:
        leader, aside = next_pending(solver, order), False
        if leader < 0:
            return
        if size.lanes > 1 and is_astray(solver, codes.PENDING):
            update_rate(solver)
            aside = step_aside(solver, rate, codes.PENDING)
        speed = _time_crossing(solver, leader, time)
        matters = guards.mark[leader] == codes.FIRING
        may_graze = solver.facts.kind[leader] != codes.TIMED and guards.side[leader] != 0
        grazes = False
        if size.lanes > 1 and may_graze and (speed or matters):
            grazes = _grazes(solver, leader, speed)
        if speed:
            record(solver, codes.ARRIVED, leader)
            flow(solver, time, y, rate, 1.0)
            copy(jump.rate_before, rate, size.length)
        if aside:
            step_back(solver, t)
            time[0] = t

        guard = leader
        while guard >= 0 and _move_together(solver, leader, guard):
            cross(solver, guard, time)
            if solver.facts.kind[guard] == codes.TIMED:
                update_guards(solver)
            if _is_due_now(solver, guard):
                guards.mark[guard] = codes.FIRING  # The same time again.
                break
            guard = next_pending(solver, order) if solver.progress.status == codes.RUNNING else -1
        settle(solver, time)

        if speed:
            aside = is_astray(solver, codes.CROSSED)
            aside = aside and step_aside(solver, jump.rate_before, codes.CROSSED)
            record(solver, codes.LEFT, leader)
            update_rate(solver)
            flow(solver, time, y, rate, -1.0)
            if aside:
                step_back(solver, t)
            for i in range(0, size.n * size.lanes, size.lanes):
                matters |= abs(rate[i] - jump.rate_before[i]) > 1e-3 * solver.events.rate_scale
        if grazes and matters:
            doubt(solver, codes.GRAZING, t, leader, leader)
