"""One-sided limits of the right-hand side at a discontinuity, each taken really on its side.

A crossing is found only to within rounding, or after a stiff step the tolerance. Just past it, a
side may have no value: a root has none below zero, and foreign code is not called outside its
branch. The model then gives the other side's, and the jump would be lost from the derivatives.
"""

from ...kernels.kernel import Doubles
from ...kernels.native.tools import copy, loop
from ..native import codes
from ..native.formulas import COINCIDENT
from ..native.records import SolverState
from ..native.solution import window
from .guards import is_switch, update_guards


@loop
def is_astray(solver: SolverState, mark: int) -> bool:
    """Whether the guard of a jump with this mark is not strictly on the side that is latched."""
    guards, facts = solver.guards, solver.facts
    for guard in range(solver.size.declared, solver.size.guards):
        jumps = is_switch(facts.kind[guard]) and not facts.kink[guard]
        side = guards.side[guard] if guards.mark[guard] == mark else 0.0
        if jumps and side and side * guards.value[guard] <= 0:
            return True
    return False


@loop
def step_aside(solver: SolverState, slope: Doubles, mark: int) -> bool:
    """Move along a slope, back for PENDING guards and on for CROSSED ones, until none is astray.

    If this returns True, `step_back` must follow.
    """
    span, size, progress = solver.span, solver.size, solver.progress
    t, y, origin, whole = progress.t, solver.work.y, solver.jump.origin, abs(span.end - span.start)
    h = abs(solver.step.h) if progress.steps else min(whole, 1.0)
    way = span.direction if mark == codes.CROSSED else -span.direction
    room = max(1e-2 * h, min(1e3 * h, 100 * solver.settings.rtol * whole))  # Steps may be tiny.
    room = min(room, abs((span.end if mark == codes.CROSSED else span.start) - t))
    copy(origin, y, size.length)
    distance = max(window(solver, t), COINCIDENT * 1e-3 * h)
    while 0 < distance <= room and progress.status == codes.RUNNING:
        progress.t = t + way * distance
        for i in range(0, size.n * size.lanes, size.lanes):
            y[i] = origin[i] + way * distance * slope[i]
        update_guards(solver)
        if not is_astray(solver, mark):
            return True
        distance *= 2
    step_back(solver, t)
    return False


@loop
def step_back(solver: SolverState, t: float) -> None:
    """Return to the time t and the state there. The derivatives stay as they have become."""
    solver.progress.t = t
    for i in range(0, solver.size.n * solver.size.lanes, solver.size.lanes):
        solver.work.y[i] = solver.jump.origin[i]
    update_guards(solver)
