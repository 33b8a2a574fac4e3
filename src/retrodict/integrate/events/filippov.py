"""Filippov's sliding mode: a switch whose sides both drive the state into it holds it there.

This module starts and ends sliding; `model/system.py` has the rate meanwhile. A model may write one
surface several times, as in sign(a − b) and sign(b − a), so all guards of the surface slide
together. The cell of each is set for the surface's positive side, and the one after it says what to
add for the negative side.

Several surfaces are taken up and let go one at a time, always the first that is in the wrong mode.
That is Murty's least-index rule of principal pivoting. `model/holding/` has their rate.
"""

import math

from ...kernels.native.tools import at, copy, loop
from ..native import codes
from ..native.records import SolverState
from .guards import cell_of, is_pending, is_switch, set_side, sign_of, update_guards
from .speeds import guard_sensitivity, guard_speed, update_rate


@loop
def _is_reached(solver: SolverState, guard: int) -> bool:
    mark = solver.guards.mark[guard]
    return mark == codes.CROSSED or (mark == codes.RELEASED and solver.events.pivoted != 0)


@loop
def _turns_back(solver: SolverState, guard: int) -> bool:
    """Whether the side of a switch that has just been entered drives the state back."""
    facts = solver.facts
    if not _is_reached(solver, guard) or not is_switch(facts.kind[guard]):
        return False
    if facts.time_only[guard] or facts.kink[guard]:
        return False
    update_rate(solver)
    back = -solver.span.direction * guard_speed(solver, guard) * solver.guards.side[guard]
    # The surfaces that hold already may hold this one too, and its speed is then rounding.
    noise = 1e-14 * solver.events.rate_scale * guard_sensitivity(solver)
    return back > (noise if solver.events.motion or solver.events.pivoted else 0.0)


@loop
def first_turning(solver: SolverState) -> int:
    """The first switch that turns the state back, with its `gradient`; or the number of guards."""
    guard = solver.size.declared
    while guard < solver.size.guards and not _turns_back(solver, guard):
        guard += 1
    return guard


@loop
def _orientation(solver: SolverState, guard: int) -> float:
    """±1 if a guard's gradient by the state is parallel to the surface's normal, or else 0."""
    guard_speed(solver, guard)
    ab = aa = bb = 0.0
    for i in range(solver.size.n):
        a, b = solver.jump.normal[i], solver.jump.gradient[1 + i]
        ab, aa, bb = ab + a * b, aa + a * a, bb + b * b
    return sign_of(ab) if abs(ab) > (1 - 1e-12) * math.sqrt(aa * bb) else 0.0


@loop
def update_motion(solver: SolverState) -> None:
    """After a change in what holds the solution. The EXIT guard is then another function."""
    guards, count, motion = solver.guards, solver.size.guards, 0
    for guard in range(count):
        if guards.leader[guard] == guard + 1:
            motion = count if motion or guard < solver.size.declared else guard + 1
    if motion == count or solver.events.motion == count:
        guards.scale[count - 1] = 0.0
    solver.events.motion = motion
    guards.mark[count - 1], guards.slack[count - 1] = codes.UNMARKED, 0.0


@loop
def starts_sliding(solver: SolverState) -> bool:
    """Start it if a switch that has just been crossed turns the state back."""
    guards, count, leader = solver.guards, solver.size.guards, first_turning(solver)
    if leader == count:
        return False
    copy(solver.jump.normal, at(solver.jump.gradient, 1), solver.size.n)
    for guard in range(count - 1):
        if is_pending(guards.mark[guard]) and _orientation(solver, guard):
            return False  # The same surface has yet to be crossed there.
    for guard in range(count):
        kind = solver.facts.kind[guard]
        may_join = kind == codes.EVENT or kind == codes.COMPARISON
        if _is_reached(solver, guard) and guard != leader and may_join:
            guards.sliding[guard] = _orientation(solver, guard)
            guards.leader[guard] = leader + 1 if guards.sliding[guard] else 0
    guards.sliding[leader], guards.leader[leader] = 1.0, leader + 1
    entered = guards.side[leader] > 0
    for guard in range(count):
        if guards.leader[guard] == leader + 1:
            guards.mark[guard], kind = codes.UNMARKED, solver.facts.kind[guard]
            if kind == codes.COMPARISON:
                set_side(solver, guard, guards.sliding[guard])
                cell_of(solver, guard)[1] = -(2 + solver.facts.cell[leader]) * guards.sliding[guard]
            elif kind != codes.EVENT:
                cell_of(solver, guard)[1] = -1 if kind == codes.LOWER else 1
    update_motion(solver)
    update_guards(solver)
    guards.before[leader] = guards.value[leader]
    # If the other side does not push, the crossing was only error.
    if guards.value[count - 1] < 0 and solver.events.motion != count and not solver.events.pivoted:
        stop_sliding(solver, leader, entered)
    return True


@loop
def stop_sliding(solver: SolverState, leader: int, positive: bool) -> None:
    """Leave a surface, on its positive side or on the other."""
    guards = solver.guards
    for guard in range(solver.size.guards):
        if guards.leader[guard] != leader + 1:
            continue
        kind, at_zero = solver.facts.kind[guard], guard
        side = guards.sliding[guard] if positive else -guards.sliding[guard]
        if kind == codes.COMPARISON:
            set_side(solver, guard, side)
        elif kind == codes.EVENT:
            guards.heading[guard] = side
        elif not positive:
            cell_of(solver, guard)[0] += cell_of(solver, guard)[1]
            at_zero += 1 if kind == codes.LOWER else -1
        if kind != codes.EVENT:
            cell_of(solver, guard)[1] = 0.0
        guards.sliding[guard], guards.leader[guard] = 0.0, 0
        guards.mark[at_zero], guards.band[at_zero] = codes.RELEASED, 2 * abs(guards.value[guard])
    update_motion(solver)
