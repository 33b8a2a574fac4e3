"""Guards at the ends of the span: their first sides, and what is due exactly at either end."""

import math

from ...kernels.native.tools import loop
from ..native import codes
from ..native.formulas import COINCIDENT
from ..native.host import save_guards
from ..native.records import SolverState
from ..native.solution import window
from .guards import cell_of, set_side, update_guards
from .resets import may_stick, settle_switches, take_sides
from .speeds import guard_error, guard_speed, heading_of, update_rate
from .timing import is_due_now


@loop
def start_guards(solver: SolverState) -> None:
    """Set the switches and the sides, and mark the events that are due at the start."""
    guards, facts, count = solver.guards, solver.facts, solver.size.guards
    for guard in range(count):
        guards.slack[guard] = guards.sliding[guard] = guards.scale[guard] = guards.peak[guard] = 0.0
        guards.band[guard] = guards.heading[guard] = guards.free[guard] = 0.0
        guards.cramped[guard] = guards.count[guard] = guards.mark[guard] = guards.ties[guard] = 0
        guards.leader[guard], guards.home[guard] = 0, 0.0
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
            guards.mark[guard], guards.band[guard] = codes.CROSSED, _rounding_past(solver, guard)
        # A switch in time at the very start, as with a lag of zero, is about to happen.
        on_it = guards.side[guard] == 0 and guards.value[guard] == 0
        if on_it and facts.time_only[guard] and not facts.kink[guard]:
            set_side(solver, guard, -heading_of(solver, guard))
    solver.events.rate_scale, solver.events.reach = 0.0, math.inf
    update_rate(solver)
    if solver.progress.status == codes.RUNNING and not _has_rate(solver):
        for guard in range(count):  # The model may have no value before the start.
            in_time = facts.kind[guard] == codes.COMPARISON and facts.time_only[guard]
            if in_time and guards.value[guard] == 0 and not facts.kink[guard]:
                set_side(solver, guard, heading_of(solver, guard))
        update_rate(solver)
    take_sides(solver)
    free = not may_stick(solver)
    for guard in range(count):
        rests = free and facts.direction[guard] != 0 and guards.side[guard] == 0
        if is_due_now(solver, guard) or (rests and _leaves_now(solver, guard)):
            guards.mark[guard], solver.events.hit = codes.PENDING, 1


@loop
def _has_rate(solver: SolverState) -> bool:
    total = 0.0
    for i in range(solver.size.n):
        total += solver.work.rate[i * solver.size.lanes]
    return total == total


@loop
def _leaves_now(solver: SolverState, guard: int) -> bool:
    """Whether a guard at zero moves off in its own direction."""
    guards = solver.guards
    guards.heading[guard], guards.band[guard] = heading_of(solver, guard), 2 * guards.slack[guard]
    return solver.facts.direction[guard] * guards.heading[guard] > 0


@loop
def _rounding_past(solver: SolverState, guard: int) -> float:
    """How far in its own direction a guard may be at the start, and still be at zero."""
    past, largest = solver.facts.direction[guard] * solver.guards.value[guard], 0.0
    for i in range(solver.size.n if past > 0 else 0):
        largest = max(largest, abs(solver.work.y[i * solver.size.lanes]))
    if not 0 < past <= COINCIDENT * largest:
        return 0.0
    guard_speed(solver, guard)
    return guard_error(solver, 0.0, 0.25 * COINCIDENT)


@loop
def close_switches(solver: SolverState) -> None:
    """At the end of the span, put each switch that is reached just there exactly on its edge.

    The algebraic variables then take the value that the equations, read literally, give there.
    """
    guards, facts = solver.guards, solver.facts
    save_guards(solver, False)
    for guard in range(solver.size.declared, solver.size.guards):
        if guards.heading[guard] and facts.kind[guard] == codes.COMPARISON:
            set_side(solver, guard, 0.0)
        elif guards.heading[guard] and facts.kind[guard] == codes.UPPER:
            cell_of(solver, guard)[0] += 1
    update_rate(solver)
    if not _has_rate(solver):  # A table may end where the span does.
        save_guards(solver, True)
