"""Resets and event iteration: what a crossing changes, and what that sets off in turn.

A reset or a switch may carry other guards across zero without any time passing. They are taken
one after another until nothing changes, as in Modelica's event iteration.
"""

import math

from ...kernels.kernel import Doubles
from ...kernels.native.tools import copy, loop
from ..native import codes
from ..native.host import call
from ..native.logs import log_event, record
from ..native.records import SolverState
from ..native.solution import fail, plain, pointer_to, window
from .filippov import starts_sliding, stop_sliding
from .guards import cell_of, is_pending, margin, set_side, sign_of, update_guards
from .resting import cross_exit, hover, is_stopped, land, pivots, shake_loose
from .speeds import guard_error, guard_sensitivity, guard_speed, heading_of


@loop
def may_stick(solver: SolverState) -> bool:
    """Whether the state rests on a switch, along which it may slide as soon as it leaves."""
    guards, facts, found = solver.guards, solver.facts, False
    for guard in range(solver.size.declared, solver.size.guards):
        jumps = facts.kind[guard] == codes.COMPARISON and not facts.kink[guard]
        leaves = guards.side[guard] == 0 and (guards.mark[guard] != 0 or not solver.events.hit)
        found |= jumps and leaves and not facts.time_only[guard]
    return found


@loop
def decide_firing(solver: SolverState, guard: int) -> None:
    """Mark a guard that is about to cross as FIRING, or if no event fires, as PENDING."""
    kind, side, t = solver.facts.kind[guard], solver.guards.side[guard], solver.progress.t
    fires, start = kind == codes.TIMED, solver.span.start
    # A guard that is within rounding of zero at the start is at zero. One that leaves zero has not
    # crossed it, and counts only for an event that asks for that direction.
    early = abs(t - start) <= 4 * window(solver, min(abs(solver.span.end - start), 1.0))
    crosses, direction = (
        side != 0 and (solver.events.acted or not early),
        solver.facts.direction[guard],
    )
    heading = -side if side else solver.guards.heading[guard]
    if kind == codes.EVENT and (direction * heading > 0 if direction else crosses):
        time, x, enabled = pointer_to(solver, t), plain(solver, solver.work.y), solver.jump.enabled
        call(solver, codes.ENABLED, guard, (time, x, solver.model.p, enabled))
        fires = enabled[0] != 0
        if enabled[0] != enabled[0]:
            fail(solver, codes.NAN_GUARD, guard)
    solver.guards.mark[guard] = codes.FIRING if fires else codes.PENDING


@loop
def cross(solver: SolverState, guard: int, time: Doubles) -> None:
    """Fire a guard's event, or move its switch."""
    guards, kind = solver.guards, solver.facts.kind[guard]
    if guards.leader[guard] == codes.LANDING:
        land(solver, guard, time)
        return
    if guards.mark[guard] == codes.FIRING:
        _fire(solver, guard, time)
    guards.mark[guard] = codes.CROSSED
    if kind == codes.COMPARISON:
        set_side(solver, guard, guards.heading[guard])
        solver.events.kinked |= solver.facts.kink[guard]
        if solver.facts.terminal[guard]:
            fail(solver, codes.FIRST_ORDER_ONLY, guard)
    elif kind == codes.EXIT:
        cross_exit(solver, time)
    elif kind != codes.EVENT:
        cell_of(solver, guard)[0] += -1 if kind == codes.LOWER else 1
        if kind != codes.TIMED:  # The same boundary is now the opposite guard of the pair.
            twin = guard + 1 if kind == codes.LOWER else guard - 1
            guards.mark[guard], guards.mark[twin] = codes.UNMARKED, codes.CROSSED
            guards.band[twin] = guards.band[guard]


@loop
def _fire(solver: SolverState, guard: int, time: Doubles) -> None:
    events, y = solver.events, solver.work.y
    solver.guards.count[guard] += 1
    if solver.guards.count[guard] == solver.facts.terminal[guard] and not events.terminal:
        events.terminal = 1
        copy(events.ending, time, solver.size.lanes)
        record(solver, codes.ENDED, guard)
    log_event(solver, codes.BEFORE_RESET, guard, time)
    if solver.facts.acts[guard]:
        if events.acted:
            _note_headings(solver)
        events.acted = 1
        call(solver, codes.RESET, guard, (time, y, solver.model.p, y))
        if solver.size.observed > solver.size.n:
            settle_switches(solver)  # The algebraic variables depend on them.
    log_event(solver, codes.AFTER_RESET, guard, time)


@loop
def _note_headings(solver: SolverState) -> None:
    """A guard that one reset has turned round must fire again if the next one turns it back."""
    guards, facts = solver.guards, solver.facts
    for guard in range(solver.size.declared):
        fired = guards.mark[guard] == codes.CROSSED and facts.acts[guard]
        if fired and facts.direction[guard] * guards.heading[guard] > 0:
            guards.heading[guard] = heading_of(solver, guard)


@loop
def _is_armed(solver: SolverState, guard: int, heading: float) -> bool:
    """Whether a guard at zero would fire by leaving it that way: it has not just crossed so."""
    direction, guards = solver.facts.direction[guard], solver.guards
    crossed = guards.mark[guard] == codes.CROSSED and direction * guards.heading[guard] > 0
    return direction * heading > 0 and not crossed


@loop
def settle_switches(solver: SolverState) -> None:
    """Bring each switch whose guard has jumped into line, until none changes."""
    changed = -1
    for _ in range(2 * solver.size.guards + 10):
        update_guards(solver)
        changed = -1
        for guard in range(solver.size.guards):
            if solver.facts.kind[guard] == codes.EXIT and changed >= 0:
                break  # Its value is that of the switches as they were.
            if solver.facts.kind[guard] > codes.TIMED and _settle_switch(solver, guard):
                changed = guard
        if changed < 0 or solver.progress.status != codes.RUNNING:
            return
    fail(solver, codes.CYCLING, changed)


@loop
def _settle_switch(solver: SolverState, guard: int) -> bool:
    """Whether it had to change."""
    guards, kind = solver.guards, solver.facts.kind[guard]
    value, mark = guards.value[guard], guards.mark[guard]
    if is_pending(mark):
        return False
    # Past a kink, a clamped value stays at zero: it depends on neither the time nor the state.
    clamped = value == 0 and solver.events.kinked != 0 and kind == codes.COMPARISON
    clamped = clamped and not solver.facts.kink[guard]
    if clamped:
        guard_speed(solver, guard)
        clamped = solver.jump.gradient[0] == 0 and guard_sensitivity(solver) == 0
    # One that has just come to be defined may still be NaN.
    if mark and (abs(value) <= guards.band[guard] or value != value) and not clamped:
        return False
    knocked_off = abs(value - guards.before[guard]) > 1e-10 * guards.scale[guard]
    if guard + 1 == guards.leader[guard] and knocked_off:
        stop_sliding(solver, guard, value > 0)
        return True
    if guards.sliding[guard]:
        return False

    changes = margin(solver, guard, value) < 0
    untouched = not (mark or solver.events.acted or kind == codes.EXIT)
    if changes and guards.before[guard] == 0 and untouched:
        # A clamp that lets go, as in floor(max(y, 0)), shows the rounding in the crossing's time.
        inward = guards.side[guard] * solver.span.direction * guard_speed(solver, guard)
        changes = not abs(value) < 8 * window(solver, solver.progress.t) * inward
    if kind == codes.EXIT:
        changes = changes and pivots(solver, guards.free[guard])
    elif kind == codes.COMPARISON:
        lands = not abs(value) > 0 and value != guards.before[guard]
        changes = changes or mark != codes.UNMARKED or lands or clamped
        changes = changes and guards.side[guard] != sign_of(value)
        if changes:
            set_side(solver, guard, sign_of(value))
    else:
        cell, free = cell_of(solver, guard), guards.free[guard]
        # An upper bound belongs to the next interval, and a cell starts as NaN.
        changes = changes or (kind == codes.UPPER and value == 0) or cell[0] != cell[0]
        changes = changes and cell[0] != free and free == free
        if changes:
            cell[0] = free
    guards.mark[guard] = codes.UNMARKED
    return changes


@loop
def settle(solver: SolverState, time: Doubles) -> None:
    """Fire the events whose guards were carried across, and see whether sliding starts."""
    guards, carried = solver.guards, 0
    for _ in range(1000 + 4 * solver.size.guards):
        settle_switches(solver)
        if solver.progress.status != codes.RUNNING:
            return
        if solver.events.motion == solver.size.guards and shake_loose(solver):
            continue
        carried = -1
        for guard in range(solver.size.declared):
            value, mark, side = guards.value[guard], guards.mark[guard], guards.side[guard]
            if solver.facts.kind[guard] != codes.EVENT or is_pending(mark) or guards.sliding[guard]:
                continue
            if mark and abs(value) <= guards.band[guard]:
                continue
            # A guard that a switch drops to exactly zero has arrived, as SciPy has it.
            arrives = value == 0 and guards.before[guard] * side > 0
            leaves = (side == 0 or mark) and abs(value) > guards.slack[guard]
            if leaves and value != guards.before[guard] and _is_armed(solver, guard, value):
                guards.side[guard], guards.mark[guard] = -sign_of(value), codes.UNMARKED
                carried = guard if carried < 0 else carried
            elif arrives and not (solver.events.acted or mark) and carried < 0:
                carried = guard
            elif mark or (value != guards.before[guard] and (side == 0 or not abs(value) > 0)):
                guards.side[guard] = sign_of(value)
                guards.slack[guard] = guards.band[guard] = 0.0
                guards.mark[guard] = codes.CROSSED if value == 0 else codes.UNMARKED
            elif carried < 0 and margin(solver, guard, value) < 0:
                carried = guard
        if carried >= 0:
            decide_firing(solver, carried)
            guards.band[carried], guards.heading[carried] = 0.0, -guards.side[carried]
            guards.heading[carried] *= guards.value[carried] != 0
            cross(solver, carried, time)
        elif not starts_sliding(solver):
            return
    fail(solver, codes.CYCLING, max(carried, 0))


@loop
def take_sides(solver: SolverState) -> None:
    """End an instant. An event's guard that is left at zero is on the side that it moves to.

    If it must fire on that way, it rests at zero until the next step finds it leaving.
    """
    guards, facts = solver.guards, solver.facts
    for guard in range(solver.size.guards):
        value, running = guards.value[guard], solver.progress.status == codes.RUNNING
        if facts.kind[guard] == codes.EVENT and guards.mark[guard] and running:
            if not abs(value) <= guards.band[guard]:
                guards.side[guard] = sign_of(value)
            elif solver.events.acted:
                guards.side[guard] = heading_of(solver, guard)
                if facts.bounces[guard] and is_stopped(solver, guard):
                    guards.side[guard] = 0.0 if facts.direction[guard] else -guards.heading[guard]
            else:  # At the level of the solver's error, the rate may contradict the crossing.
                guards.side[guard] = guards.heading[guard]
            if abs(value) <= guards.band[guard] and _is_armed(solver, guard, guards.side[guard]):
                guards.side[guard] = 0.0
        allowance = hover(solver, guard) if guards.home[guard] and running else 0.0
        wrong = -guards.side[guard] * value if guards.side[guard] else abs(value)
        guards.slack[guard] = allowance + (wrong if 0 < wrong < math.inf else 0.0)
        # A guard that crosses again and again without leaving zero is following the solver's error.
        # It must then go further than that error before it counts again.
        wavers = guards.cramped[guard] > 2 and guards.last_time[guard] == solver.progress.t
        if wavers and facts.kind[guard] != codes.EXIT and not facts.acts[guard]:
            guard_speed(solver, guard)
            guards.slack[guard] += guard_error(solver, 1.0, solver.settings.rtol)
        guards.mark[guard], guards.heading[guard] = codes.UNMARKED, 0.0
