"""When the derivatives jump that a variational system has among its states.

Its jumps are resets that no event owns: `sensitivity/variational.py` has their formulas. Being
resets, they are differentiated like any other, and that gives second derivatives.
"""

from ...kernels.kernel import Doubles
from ...kernels.native.tools import copy, fill, loop
from ..native import codes
from ..native.host import call
from ..native.logs import record
from ..native.records import SolverState
from ..native.solution import evaluate_rate, fail, window
from .one_sided import is_astray


@loop
def shift(solver: SolverState, stage: int, time: Doubles) -> None:
    index, y = solver.size.guards + stage, solver.work.y
    record(solver, codes.SHIFTED, index)
    call(solver, codes.RESET, index, (time, y, solver.model.p, y))


@loop
def renew_velocity(solver: SolverState) -> None:
    """Rid it of the error of its integration, so that a rate that does not jump cancels exactly.

    The rate's own derivatives are worse if it is stiff, and do not see the layers of the tangents.
    """
    if solver.method.stiff or solver.settings.layers or is_astray(solver, codes.PENDING):
        return
    time = solver.jump.time
    fill(time, 0.0, solver.size.lanes)
    time[0] = solver.progress.t
    shift(solver, codes.DEPART, time)


@loop
def signature(solver: SolverState, guard: int, time: Doubles) -> float:
    """A number that is the same for crossings whose times have the same derivatives."""
    size, arrived = solver.size, solver.jump.origin
    index = size.guards + codes.ARRIVE + guard
    call(solver, codes.RESET, index, (time, solver.work.y, solver.model.p, arrived))
    return arrived[(size.n - 1) * size.lanes]


@loop
def arrive(solver: SolverState, guard: int, time: Doubles) -> None:
    """Where the layer of a root is open, the shift is right but its own derivatives are not."""
    shift(solver, codes.ARRIVE + guard, time)
    moves = solver.work.y[(solver.size.n - 1) * solver.size.lanes] != 0
    if moves and solver.events.arriving and solver.settings.own_layers:
        fail(solver, codes.FIRST_ORDER_ONLY, guard)


@loop
def _rate_beside(solver: SolverState, distance: float, rate: Doubles) -> None:
    work, size = solver.work, solver.size
    copy(work.y_point, work.y, size.length)
    for i in range(0, size.own * size.lanes, size.lanes):
        work.y_point[i] += distance * work.rate[i]
    evaluate_rate(solver, solver.progress.t + distance, work.y_point, rate)


@loop
def refuse_steep_side(solver: SolverState, guard: int, time: Doubles, sign: float) -> None:
    """The tangents' `rate` must be a limit, before a crossing that moves (sign −1) or after it.

    That of (t − lag)ⁿ is none for n < 1, and for n near 1 is not reached within rounding. It then
    changes at once by a part of what it is further off. For n < 2 its derivatives are unbounded,
    which the steps can follow in time or in a layer, but not in the state alone.
    """
    work, size, span, t = solver.work, solver.size, solver.span, solver.progress.t
    moves, age = False, abs(t - span.start)
    for lane in range(1, size.lanes if size.own < size.n and not solver.events.terminal else 0):
        moves |= time[lane] != 0
    if moves and solver.facts.layer[guard] and solver.settings.own_layers:
        fail(solver, codes.FIRST_ORDER_ONLY, guard)
    scale = max(abs(solver.step.h), 1e-3 * age) if age else min(abs(span.end - t), 1.0)
    near, far = max(1e-12 * scale, 4 * window(solver, t)), 1e-3 * scale
    if not (moves and far < (abs(span.end - t) if sign > 0 else age)):
        return
    _rate_beside(solver, sign * span.direction * far, work.defect)
    _rate_beside(solver, sign * span.direction * near, work.slope)
    followed = solver.facts.time_only[guard] or solver.facts.layer[guard]
    for lane in range(1 if followed or solver.facts.kind[guard] == codes.TIMED else size.lanes):
        largest, limit = 0.0, 30.0 if lane else 3e-4 + 100 * near / far
        for i in range(lane, size.n * size.lanes, size.lanes):
            largest = max(largest, abs(work.defect[i]))
        for i in range(size.own * size.lanes + lane, size.n * size.lanes, size.lanes):
            usual = abs(work.defect[i]) + abs(work.y[i]) / max(scale, age) + 1e-6 * largest
            if abs(work.slope[i] - (0.0 if lane else work.rate[i])) > limit * usual:
                fail(solver, codes.FIRST_ORDER_ONLY, guard)


@loop
def refuse_dry_valves(solver: SolverState) -> None:
    """A valve's equation has a layer, but that of its tangent is singular without flow."""
    size = solver.size
    if solver.events.arriving and solver.settings.own_layers and size.n < size.observed:
        fail(solver, codes.FIRST_ORDER_ONLY, 0)


@loop
def depart(solver: SolverState, guard: int, time: Doubles, ends: bool, aside: bool) -> None:
    """If the state has stepped `aside`, the jump outlasts its stepping back."""
    size, t = solver.size, time[0]
    if solver.events.motion:
        fail(solver, codes.FIRST_ORDER_ONLY, guard)
    time[0] = solver.progress.t
    shift(solver, codes.END if ends else codes.DEPART, time)
    time[0] = t
    for i in range(size.own * size.lanes, size.n * size.lanes if aside else 0):
        solver.jump.origin[i] = solver.work.y[i]
