"""The times of crossings as dual numbers, and which that coincide a parameter would part."""

import math

from ...kernels.kernel import Doubles
from ...kernels.native.tools import at, copy, fill, loop
from ..native import codes
from ..native.host import call
from ..native.records import SolverState
from ..native.solution import pointer_to, window
from .guards import cell_of, is_pending, is_switch, update_guards
from .shifts import signature
from .speeds import guard_sensitivity, guard_speed, update_rate


@loop
def is_due_now(solver: SolverState, guard: int) -> bool:
    timed = solver.facts.kind[guard] == codes.TIMED
    return timed and solver.guards.value[guard] <= window(solver, solver.progress.t)


@loop
def time_crossing(solver: SolverState, guard: int, time: Doubles) -> float:
    """Set a crossing's time as a dual number. Returns the guard's speed, or 0 if the time stays."""
    kind, work, t = solver.facts.kind[guard], solver.work, solver.progress.t
    fill(time, 0.0, solver.size.lanes)
    time[0] = t
    # The rate does not jump at the end of sliding, or at an event that does not fire. But another
    # event at this instant may change its `when`.
    idle = kind == codes.EVENT and solver.guards.mark[guard] != codes.FIRING
    idle = idle and not (solver.events.crowded and solver.facts.conditional[guard])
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
def note_motion(solver: SolverState, guard: int, time: Doubles) -> None:
    """As `time_crossing`, for a comparison. The value stands for derivatives that are states."""
    moves = time_crossing(solver, guard, time) != 0
    time[0] = signature(solver, guard, time) if moves and solver.size.shifts else 0.0


@loop
def move_together(solver: SolverState, a: int, b: int) -> bool:
    times, lanes = solver.jump.times, solver.size.lanes
    return a == b or _shift_alike(solver, at(times, a * lanes), at(times, b * lanes))


@loop
def _shift_alike(solver: SolverState, a: Doubles, b: Doubles) -> bool:
    for lane in range(solver.size.lanes):
        if abs(a[lane] - b[lane]) > 1e-7 * (abs(a[lane]) + abs(b[lane])):
            return False
    return True


@loop
def has_parting_ties(solver: SolverState, guard: int) -> bool:
    """Count the later times of a timed event that are due too, and say if any would move apart."""
    guards, cell, parts = solver.guards, cell_of(solver, guard), False
    guards.ties[guard], first = 0, at(solver.jump.times, guard * solver.size.lanes)
    if solver.facts.kind[guard] != codes.TIMED or not solver.facts.acts[guard]:
        return False
    while solver.progress.status == codes.RUNNING:
        cell[0] += 1
        update_guards(solver)
        if not is_due_now(solver, guard):
            cell[0] -= 1
            break
        guards.ties[guard] += 1
    for tie in range(guards.ties[guard] + 1 if guards.ties[guard] else 0):  # From the last.
        note_motion(solver, guard, solver.jump.time)
        parts |= tie > 0 and not _shift_alike(solver, first, solver.jump.time)
        copy(first, solver.jump.time, solver.size.lanes)
        cell[0] -= tie < guards.ties[guard]
    copy(guards.value, guards.before, solver.size.guards)
    return parts


@loop
def ends_either_way(solver: SolverState) -> bool:
    """Whether a terminal event would part from another crossing that bears on the final state."""
    guards, facts = solver.guards, solver.facts
    for last in range(solver.size.declared):
        ends = guards.mark[last] == codes.FIRING and guards.count[last] + 1 == facts.terminal[last]
        for guard in range(solver.size.guards if ends else 0):
            fires = guards.mark[guard] == codes.FIRING
            matters = fires and (
                facts.acts[guard] or guards.count[guard] + 1 == facts.terminal[guard]
            )
            jumps = is_pending(guards.mark[guard]) and is_switch(facts.kind[guard])
            if (matters or (jumps and not facts.kink[guard])) and not move_together(
                solver, last, guard
            ):
                return True
    return False
