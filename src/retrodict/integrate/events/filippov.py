"""Filippov's sliding mode: a switch whose sides both drive the state into it holds it there.

This module starts and ends sliding; `model/system.py` has the rate meanwhile. A model may write one
surface several times, as in sign(a − b) and sign(b − a), so all guards of the surface slide
together. The cell of each is set for the surface's positive side, and the one after it says what to
add for the negative side.
"""

import math

from ...kernels.native.tools import at, copy, loop
from ..native import codes
from ..native.records import SolverState
from ..native.solution import fail
from .guards import cell_of, is_switch, set_side, sign_of, update_guards
from .speeds import guard_speed, heading_of


@loop
def _turns_back(solver: SolverState, guard: int) -> bool:
    """Whether the side of a switch that has just been entered drives the state back."""
    facts = solver.facts
    if solver.guards.mark[guard] != codes.CROSSED or not is_switch(facts.kind[guard]):
        return False
    if facts.time_only[guard] or facts.kink[guard]:
        return False
    return heading_of(solver, guard) * solver.guards.side[guard] < 0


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
def starts_sliding(solver: SolverState) -> bool:
    """Start it if a switch that has just been crossed turns the state back."""
    guards, count, leader = solver.guards, solver.size.guards, solver.size.declared
    while leader < count and not _turns_back(solver, leader):
        leader += 1
    if leader == count:
        return False
    if solver.events.motion:
        fail(solver, codes.SLIDES_TWICE, leader)
        return False
    copy(solver.jump.normal, at(solver.jump.gradient, 1), solver.size.n)
    for guard in range(count):
        if guards.mark[guard] == codes.CROSSED and guard != leader:
            kind = solver.facts.kind[guard]
            may_join = kind == codes.EVENT or kind == codes.COMPARISON
            guards.sliding[guard] = _orientation(solver, guard) if may_join else 0.0
            if not guards.sliding[guard] and _turns_back(solver, guard):
                fail(solver, codes.SLIDES_TWICE, guard)
                return False
    guards.sliding[leader], entered = 1.0, guards.side[leader] > 0
    for guard in range(count):
        if guards.sliding[guard]:
            guards.mark[guard], kind = codes.UNMARKED, solver.facts.kind[guard]
            if kind == codes.COMPARISON:
                set_side(solver, guard, guards.sliding[guard])
                cell_of(solver, guard)[1] = -2 * guards.sliding[guard]
            elif kind != codes.EVENT:
                cell_of(solver, guard)[1] = -1 if kind == codes.LOWER else 1
    solver.events.motion = leader + 1
    guards.mark[count - 1], guards.slack[count - 1] = codes.UNMARKED, 0.0  # The EXIT guard.
    update_guards(solver)
    guards.before[leader] = guards.value[leader]
    if guards.value[count - 1] < 0:  # The other side does not push: the crossing was only error.
        stop_sliding(solver, entered)
    return True


@loop
def stop_sliding(solver: SolverState, positive: bool) -> None:
    """Leave the surface, on its positive side or on the other."""
    guards, solver.events.motion = solver.guards, 0
    for guard in range(solver.size.guards):
        if not guards.sliding[guard]:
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
        guards.sliding[guard] = 0.0
        guards.mark[at_zero], guards.band[at_zero] = codes.RELEASED, 2 * abs(guards.value[guard])
