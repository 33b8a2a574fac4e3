"""Resting contact: bounces that accumulate come to rest, and the body lifts off when it is pulled.

A bounce whose last flight and next one are both lost in rounding does not fire. The state is put
on its guard instead, and held there by the force of `model/holding/`. That projection is the reset
of the EXIT guard, so derivatives pass through it as through any other.
"""

from ...kernels.kernel import Doubles
from ...kernels.native.tools import loop
from ..native import codes
from ..native.host import call
from ..native.logs import record
from ..native.records import SolverState
from ..native.solution import fail, plain, pointer_to, window
from .filippov import first_turning, stop_sliding, update_motion
from .guards import cell_of, update_guards
from .speeds import guard_error, guard_sensitivity, guard_speed, update_rate

_UNLOGGED = 1 << 40  # The number of an event that has no row in the results.


@loop
def _rests(solver: SolverState, guard: int) -> bool:
    return solver.guards.leader[guard] == guard + 1


@loop
def _rounding(solver: SolverState) -> float:
    """That of the guard in `gradient`."""
    return guard_error(solver, 0.0, 2e-15) + 1e-15 * abs(
        solver.jump.gradient[0] * solver.progress.t
    )


@loop
def _stillness(solver: SolverState, guard: int) -> float:
    """A flight that stays below this is none. It is for the guard in `gradient`."""
    scale = solver.guards.scale[guard]
    still = 1e-13 * scale + 5 * _rounding(solver)
    if solver.guards.cramped[guard] > 20:  # The solver's error may keep the bounces up.
        still += 1e-10 * scale + guard_error(solver, 10.0, 0.0)
    return still


@loop
def _side_of(solver: SolverState, guard: int) -> float:
    """The side that a guard which is about to cross comes from."""
    side = solver.guards.side[guard]
    return side if side else -solver.guards.heading[guard]


@loop
def _is_calm(solver: SolverState, guard: int) -> bool:
    """Whether a contact's speed would not lift it against its load. Sets `home` if it can rest."""
    guards, t, loads = solver.guards, solver.progress.t, solver.location.trial
    update_rate(solver)
    speed, side = abs(guard_speed(solver, guard)), _side_of(solver, guard)
    usual, still = solver.events.rate_scale * guard_sensitivity(solver), _stillness(solver, guard)
    again = abs(t - guards.last_time[guard]) < 300 * window(solver, t)  # As in a stack of bodies.
    if speed > 1e-2 * usual and not again:
        return False
    cell_of(solver, guard)[0] = side
    time, x = pointer_to(solver, t), plain(solver, solver.work.y)
    call(solver, codes.ENABLED, solver.size.guards, (time, x, solver.model.p, loads))
    cell_of(solver, guard)[0] = 0.0
    load, h = abs(loads[guard]), abs(solver.step.h) if solver.progress.steps else 0.0
    if solver.progress.status != codes.RUNNING or load != load:
        return False
    guards.home[guard], slow = side, 300 * window(solver, max(abs(t), h)) * load + 1e-12 * usual
    return guards.peak[guard] <= still and speed**2 <= 8 * load * still + slow**2


@loop
def decide_landing(solver: SolverState, guard: int) -> None:
    """Let a bounce that is about to fire land instead, if it has died out."""
    guards, largest = solver.guards, 0.0
    guards.leader[guard], guards.home[guard] = 0, 0.0
    for i in range(solver.size.n):
        largest = max(largest, abs(solver.work.y[i * solver.size.lanes]))
    low = guards.peak[guard] <= 1e-6 * guards.scale[guard] + 1e-12 * largest
    if guards.mark[guard] == codes.FIRING and low and _is_calm(solver, guard):
        guards.mark[guard], guards.leader[guard] = codes.PENDING, codes.LANDING


@loop
def note_speeds(solver: SolverState) -> None:
    """Those of the resting guards, by which to tell later that one has been struck."""
    update_rate(solver)
    for guard in range(solver.size.declared):
        if _rests(solver, guard):
            solver.guards.speed[guard] = guard_speed(solver, guard)


@loop
def _is_displaced(solver: SolverState, guard: int) -> bool:
    guards = solver.guards
    return abs(guards.value[guard] - guards.before[guard]) > 1e-10 * guards.scale[guard]


@loop
def _lift_off(solver: SolverState, guard: int) -> None:
    guards = solver.guards
    guards.side[guard] = guards.home[guard] = guards.sliding[guard]
    guards.leader[guard] = 0
    cell_of(solver, guard)[0] = guards.sliding[guard] = guards.peak[guard] = 0.0
    guards.slack[guard] = 0.0 if _is_displaced(solver, guard) else abs(guards.value[guard])
    update_motion(solver)


@loop
def shake_loose(solver: SolverState) -> bool:
    """Free the contacts that a reset or a switch has moved or struck. Says whether it freed any."""
    freed = False
    update_guards(solver)
    for guard in range(solver.size.declared):
        if _rests(solver, guard):
            update_rate(solver)
            kick = abs(guard_speed(solver, guard) - solver.guards.speed[guard])
            struck = kick > 1e-12 * solver.events.rate_scale * guard_sensitivity(solver)
            if struck or _is_displaced(solver, guard):
                _lift_off(solver, guard)
                freed = True
    return freed


@loop
def _project(solver: SolverState, time: Doubles) -> None:
    """Put the state on the guards that rest. Their values must be up to date."""
    guards, counts, y, last = solver.guards, solver.counts, solver.work.y, solver.size.guards - 1
    logged, counts.events = counts.events, _UNLOGGED
    record(solver, codes.BEFORE_RESET, last)
    counts.events, solver.events.acted = logged, 1
    for guard in range(last):
        guards.before[guard] -= guards.value[guard] if guards.sliding[guard] else 0.0
    call(solver, codes.RESET, last, (time, y, solver.model.p, y))
    update_guards(solver)
    for guard in range(last):  # This knocks nothing off its surface.
        guards.before[guard] += guards.value[guard] if guards.sliding[guard] else 0.0
    note_speeds(solver)


@loop
def land(solver: SolverState, guard: int, time: Doubles) -> None:
    """Come to rest. If another reset has struck the body meanwhile, the next step finds it."""
    guards = solver.guards
    guards.mark[guard], guards.leader[guard] = codes.UNMARKED, 0
    shake_loose(solver)
    if _is_displaced(solver, guard) or not _is_calm(solver, guard):
        return
    cell_of(solver, guard)[0] = guards.sliding[guard] = _side_of(solver, guard)
    guards.leader[guard], guards.home[guard] = guard + 1, 0.0
    update_motion(solver)
    _project(solver, time)


@loop
def _let_go(solver: SolverState, code: float) -> None:
    """Leave the surface that the EXIT guard names, and to the side that it says."""
    guard = int(abs(code)) - 1
    if solver.events.motion != solver.size.guards:
        stop_sliding(solver, solver.events.motion - 1, code >= 0)
    elif guard < 0:
        fail(solver, codes.SLIDES_TWICE, solver.size.guards - 1)
    elif guard < solver.size.declared:
        _lift_off(solver, guard)
        solver.guards.leader[guard] = codes.LIFTED
    else:  # A floor is named by its lower bound.
        stop_sliding(solver, guard if _rests(solver, guard) else guard + 1, code > 0)


@loop
def cross_exit(solver: SolverState, time: Doubles) -> None:
    """The EXIT guard has reached zero. A body leaves its contact without the drift of its rest."""
    code = solver.events.leaving
    if solver.events.motion != solver.size.guards:
        code = solver.guards.free[solver.size.guards - 1]
    elif 0 < abs(code) <= solver.size.declared:
        if shake_loose(solver):
            return
        _project(solver, time)
    _let_go(solver, code)


@loop
def pivots(solver: SolverState, code: float) -> bool:
    """Let go after a jump, unless an earlier switch is to be taken up first."""
    motion = solver.events.motion
    if first_turning(solver) < (int(abs(code)) if motion == solver.size.guards else motion):
        return False
    solver.events.pivoted = 1
    _let_go(solver, code)
    return True


@loop
def is_stopped(solver: SolverState, guard: int) -> bool:
    """Whether a guard's speed is no more than rounding, with the rate as it is."""
    speed = abs(guard_speed(solver, guard))
    return speed <= 1e-12 * solver.events.rate_scale * guard_sensitivity(solver)


@loop
def hover(solver: SolverState, guard: int) -> float:
    """Keep a body that is all but at rest on its side, and return the slack that it needs.

    Its flights are near rounding. Or it has just lifted off, more gently than the solver errs.
    """
    guards = solver.guards
    guard_speed(solver, guard)
    slack = 1e-15 * guards.scale[guard] + _rounding(solver)
    if guards.leader[guard] == codes.LIFTED:
        slack += guard_error(solver, 1.0, solver.settings.rtol)
    if not abs(guards.value[guard]) <= 1e-6 * guards.scale[guard] + 1e3 * slack:
        guards.home[guard] = 0.0
        return 0.0
    guards.side[guard] = guards.home[guard]
    return slack
