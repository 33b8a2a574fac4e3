"""The crossings of one instant: their order, their effect on derivatives, and what can go wrong.

Each crossing takes the state's derivatives to its moving time, applies its resets, and takes them
back (see `saltation.py`). This module also detects Zeno behaviour, grazing, and simultaneous events
that do not commute.
"""

import math

from ...kernels.kernel import Doubles, Integers
from ...kernels.native.tools import at, copy, integers, loop
from ..native import codes
from ..native.host import save_guards, solver_at
from ..native.logs import record
from ..native.records import SolverState
from ..native.solution import fail, flow, negligible, window
from .ends import close_switches, start_guards
from .guards import cell_of, doubt, is_pending, is_switch, next_pending, update_guards
from .one_sided import is_astray, step_aside, step_back
from .resets import cross, decide_firing, may_stick, settle, take_sides
from .resting import decide_landing, note_speeds
from .shifts import arrive, depart, refuse_steep_side, renew_velocity
from .speeds import guard_error, guard_speed, update_rate
from .timing import (
    ends_either_way,
    has_parting_ties,
    is_due_now,
    move_together,
    note_motion,
    time_crossing,
)

_MAX_CRAMPED = 500


def cross_kernel(arguments: Integers) -> int:
    solver = solver_at(integers(arguments[0])[1])
    cross_guards(solver)
    return solver.progress.status == codes.RAISED


@loop
def cross_guards(solver: SolverState) -> None:
    """With `hit`, carry out the marked crossings. Without, give the guards their first state."""
    guards, events, size = solver.guards, solver.events, solver.size
    events.acted, events.kinked, events.pivoted = not events.hit, 0, 0
    if not events.hit:
        start_guards(solver)
        return
    if solver.method.stiff:
        _follow_relaxation(solver)
    if events.motion == size.guards:
        note_speeds(solver)
    pending = 0
    for guard in range(size.guards):
        if guards.mark[guard] and _only_touches(solver, guard):
            guards.mark[guard] = codes.CROSSED  # At zero, but on the side where it was.
            guards.heading[guard] = guards.side[guard]
        elif guards.mark[guard] and _waits(solver, guard):
            guards.mark[guard], guards.heading[guard] = codes.CROSSED, 0.0
        elif guards.mark[guard]:
            decide_firing(solver, guard)
            if solver.facts.bounces[guard]:
                decide_landing(solver, guard)
            _detect_zeno(solver, guard)
            pending += 1
    copy(guards.before, guards.value, size.guards)
    if size.shifts:
        renew_velocity(solver)

    # Crossings that a change of the parameters would part have an order, which may matter.
    first, other, conditional, events.crowded = next_pending(solver, 1), -1, 0, pending > 1
    for guard in range(size.guards if size.lanes > 1 else 0):
        if is_pending(guards.mark[guard]) and pending > 1:
            note_motion(solver, guard, at(solver.jump.times, guard * size.lanes))
            other = other if move_together(solver, first, guard) else guard
            conditional |= solver.facts.conditional[guard]
        if is_pending(guards.mark[guard]) and has_parting_ties(solver, guard):
            other = guard
    differs = other >= 0 and ends_either_way(solver)
    if other >= 0:
        _rehearse(solver, -1)
    if other >= 0 and conditional:
        differs |= _rehearse(solver, 1)
    _carry_out(solver, 1, False)
    if other >= 0 and (differs or _differs_from_rehearsal(solver)):
        doubt(solver, codes.SIMULTANEOUS, solver.progress.t, first, other)
    if solver.progress.t == solver.span.end and size.observed > size.n:
        close_switches(solver)

    take_sides(solver)
    if events.terminal and solver.progress.status == codes.RUNNING:
        solver.progress.status = codes.TERMINATED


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
def _waits(solver: SolverState, guard: int) -> bool:
    """Whether an event's guard leaves zero along with a switch, which may yet hold it there."""
    resting = solver.facts.direction[guard] != 0 and solver.guards.side[guard] == 0
    return resting and solver.progress.steps > 0 and may_stick(solver)


@loop
def _detect_zeno(solver: SolverState, guard: int) -> None:
    """Fail when a guard's crossings crowd together, with less and less motion between them."""
    guards, t, span = solver.guards, solver.progress.t, abs(solver.span.end - solver.span.start)
    gap = abs(t - guards.last_time[guard])
    wavers = guards.cramped[guard] > 2  # Its slack then lets it move by the tolerance.
    still = 1e-10 * guards.scale[guard] + wavers * 1e3 * negligible(solver, 0)
    small = gap < (1e-5 if wavers else 1e-6) * span and guards.peak[guard] <= still
    guards.cramped[guard] = guards.cramped[guard] + 1 if small else 0
    # Closer than this, a bounce can no longer be told from falling through.
    blurred = gap < 300 * window(solver, t) and solver.facts.acts[guard] and guards.side[guard]
    blurred = blurred and solver.facts.kind[guard] != codes.EXIT and not guards.home[guard]
    accumulates = guards.cramped[guard] > _MAX_CRAMPED or (small and blurred)
    if accumulates and solver.facts.kind[guard] != codes.TIMED:
        fail(solver, codes.ZENO, guard)
    guards.last_time[guard], guards.peak[guard] = t, 0.0


@loop
def _grazes(solver: SolverState, guard: int, speed: float) -> bool:
    """Whether the guard goes so little past zero that the solver's error could undo that."""
    guards, back = solver.guards, 1e-3 * solver.step.h
    if solver.size.own < solver.size.n and abs(back) < 100 * window(solver, solver.progress.t):
        return False  # The step only hops over a kink, whose slope has the guard.
    error, scale = guard_error(solver, 1.0, solver.settings.rtol), guards.scale[guard]
    noise = 0.01 * abs(speed * back) + guard_error(solver, 0.0, 1e-15)
    curve = guards.earlier[guard] - guards.before[guard] + speed * back
    # A low bounce is slow too, but it falls towards its guard and would not turn round.
    falls = solver.facts.bounces[guard] and guards.count[guard] and curve * guards.side[guard] < 0
    bend = 0.0 if falls else max(abs(curve) - noise, 0.0)
    depth = 10 * error + min(1e3 * error, 1e-6 * scale) if error else 1e-12 * scale
    return speed * speed <= 4 * (bend / back**2) * depth


@loop
def _differs_from_rehearsal(solver: SolverState) -> bool:
    work, size, largest = solver.work, solver.size, 0.0
    first = size.own * size.lanes  # Derivatives that are states may be all that errors leave of 0.
    for i in range(first, size.n * size.lanes):
        largest = max(largest, abs(work.y[i]))
    for i in range(size.n * size.lanes):
        y, least = work.y[i], 100 * negligible(solver, i) + 1e-7 * largest * (i >= first)
        if abs(y - solver.jump.y_rehearsed[i]) > least + 1e-6 * abs(y):
            return True
    return False


@loop
def _rehearse(solver: SolverState, order: int) -> bool:
    """Leave in `y_rehearsed` what the crossings would give if they came just apart in this order.

    Says whether that differs from what was there.
    """
    counts, events, jump, y = solver.counts, solver.events, solver.jump, solver.work.y
    records, logged, status = counts.records, counts.events, solver.progress.status
    motion, terminal, doubted = events.motion, events.terminal, events.doubted
    save_guards(solver, False)
    copy(jump.y_saved, y, solver.size.length)
    for guard in range(solver.size.declared if order < 0 else 0):
        if is_pending(solver.guards.mark[guard]):
            cell_of(solver, guard)[0] += solver.guards.ties[guard]
    _carry_out(solver, order, True)
    differs = _differs_from_rehearsal(solver)
    copy(jump.y_rehearsed, y, solver.size.length)
    copy(y, jump.y_saved, solver.size.length)
    save_guards(solver, True)
    if solver.progress.status != codes.RAISED:
        counts.records, counts.events, solver.progress.status = records, logged, status
        events.motion, events.terminal, events.doubted = motion, terminal, doubted
    return differs


@loop
def _comes_again(solver: SolverState, guard: int, order: int) -> bool:
    """Whether a timed event that has just fired has another time at this instant."""
    if solver.facts.kind[guard] != codes.TIMED:
        return False
    tied = order < 0 and solver.guards.ties[guard] > 0
    solver.guards.ties[guard] -= tied
    cell_of(solver, guard)[0] -= 2 * tied
    update_guards(solver)
    return tied if order < 0 else is_due_now(solver, guard)


@loop
def _carry_out(solver: SolverState, order: int, apart: bool) -> None:
    """Take the crossings in order. Those whose times move together share their leader's.

    If the others are taken to be `apart`, each reads its `when` after the resets before it.
    """
    guards, size, jump, t = solver.guards, solver.size, solver.jump, solver.progress.t
    y, rate, time = solver.work.y, solver.work.rate, solver.jump.time
    while solver.progress.status == codes.RUNNING:
        leader, aside = next_pending(solver, order), False
        if leader < 0:
            return
        for waiting in range(size.declared if apart else 0):
            if is_pending(guards.mark[waiting]) and solver.facts.conditional[waiting]:
                decide_firing(solver, waiting)
        if size.lanes > 1 and is_astray(solver, codes.PENDING):
            update_rate(solver)
            aside = step_aside(solver, rate, codes.PENDING)
        speed = time_crossing(solver, leader, time)
        matters = guards.mark[leader] == codes.FIRING
        may_graze = solver.facts.kind[leader] != codes.TIMED and solver.progress.steps > 0
        may_graze = may_graze and (guards.side[leader] != 0 or matters)
        grazes = False
        if size.lanes > 1 and may_graze and (speed or matters):
            thin = solver.events.arriving or solver.facts.layer[leader]  # See driver/layers.py.
            grazes = not thin and _grazes(solver, leader, speed)
        if speed:
            refuse_steep_side(solver, leader, time, -1.0)
            record(solver, codes.ARRIVED, leader)
            flow(solver, time, y, rate, 1.0)
            copy(jump.rate_before, rate, size.length)
        if aside:
            step_back(solver, t)
            time[0] = t
        if speed and size.shifts:
            arrive(solver, leader, time)

        guard, ended = leader, solver.events.terminal
        while guard >= 0 and move_together(solver, leader, guard):
            cross(solver, guard, time)
            if _comes_again(solver, guard, order):
                guards.mark[guard] = codes.FIRING
                break
            guard = next_pending(solver, order) if solver.progress.status == codes.RUNNING else -1
        settle(solver, time)

        aside = speed != 0 and is_astray(solver, codes.CROSSED)
        aside = aside and step_aside(solver, jump.rate_before, codes.CROSSED)
        if size.shifts and solver.progress.status == codes.RUNNING:
            depart(solver, leader, time, solver.events.terminal != ended, aside)
        if speed:
            record(solver, codes.LEFT, leader)
            update_rate(solver)
            flow(solver, time, y, rate, -1.0)
            refuse_steep_side(solver, leader, time, 1.0)
            if aside:
                step_back(solver, t)
            for i in range(0, size.n * size.lanes, size.lanes):
                matters |= abs(rate[i] - jump.rate_before[i]) > 1e-3 * solver.events.rate_scale
        if grazes and matters:
            doubt(solver, codes.GRAZING, t, leader, leader)
