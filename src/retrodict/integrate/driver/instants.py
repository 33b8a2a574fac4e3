"""Steps shorter than the clock can tell, for a fast transient at a late time.

In Unix seconds, times are 2.4e-7 apart. After a start or an event, a step may be shorter than that:
the state moves, the model reads the nearest time, and `control.lag` keeps what the clock has lost.
No event can be placed inside such a step, so the solve fails if a guard crosses there.
"""

from ...kernels.native.tools import loop
from ..native import codes
from ..native.formulas import shortest_step
from ..native.host import call
from ..native.records import SolverState
from ..native.solution import fail, plain, pointer_to

_LONGEST, _FINEST = 1e4, 1e-9  # The transient and its steps, in units of the shortest step.


@loop
def least_step(solver: SolverState) -> float:
    """A solve that needs a shorter one has failed."""
    t, shortest = solver.progress.t, shortest_step(solver.progress.t)
    early = abs(t - solver.control.restarted) < _LONGEST * shortest
    room = abs(solver.span.end - t) > 8 * shortest
    return _FINEST * shortest if solver.settings.subdivides and early and room else shortest


@loop
def aim(solver: SolverState, t_new: float) -> None:
    """Set the step to try: to this time, unless the step wanted is too short for the clock."""
    step, control, t = solver.step, solver.control, solver.progress.t
    step.t, step.h, step.t_new, step.h_before = t, t_new - t - control.lag, t_new, control.h_before
    step.has_dense, step.instant = (
        0,
        control.h < shortest_step(t) and least_step(solver) <= control.h,
    )
    if step.instant:
        step.h = solver.span.direction * control.h
        step.t_new = t + (control.lag + step.h)


@loop
def refuse_crossings(solver: SolverState) -> None:
    guards, values = solver.guards, solver.location.trial
    time, x = pointer_to(solver, solver.step.t_new), plain(solver, solver.work.y_new)
    call(solver, codes.GUARDS, solver.events.motion, (time, x, solver.model.p, values, guards.free))
    for guard in range(solver.size.guards):
        if guards.side[guard] * values[guard] < -guards.slack[guard] - guards.band[guard]:
            fail(solver, codes.STALLED, 0)
