"""When the derivatives jump that a variational system has among its states.

Its jumps are resets that no event owns: `sensitivity/variational.py` has their formulas. Being
resets, they are differentiated like any other, and that gives second derivatives.
"""

from ...kernels.kernel import Doubles
from ...kernels.native.tools import fill, loop
from ..native import codes
from ..native.host import call
from ..native.logs import record
from ..native.records import SolverState
from ..native.solution import fail


@loop
def shift(solver: SolverState, stage: int, time: Doubles) -> None:
    index, y = solver.size.guards + stage, solver.work.y
    record(solver, codes.SHIFTED, index)
    call(solver, codes.RESET, index, (time, y, solver.model.p, y))


@loop
def renew_velocity(solver: SolverState) -> None:
    """Rid it of the error of its integration, so that a rate that does not jump cancels exactly."""
    time = solver.jump.time
    fill(time, 0.0, solver.size.lanes)
    time[0] = solver.progress.t
    shift(solver, codes.DEPART, time)


@loop
def signature(solver: SolverState, guard: int, time: Doubles) -> float:
    """A number that is the same for crossings whose times have the same derivatives."""
    size, arrived = solver.size, solver.jump.origin
    pointers = (time, solver.work.y, solver.model.p, arrived)
    call(solver, codes.RESET, size.guards + codes.ARRIVE + guard, pointers)
    return arrived[(size.n - 1) * size.lanes]


@loop
def arrive(solver: SolverState, guard: int, time: Doubles) -> None:
    """Where the layer of a root is open, the shift is right but its own derivatives are not."""
    shift(solver, codes.ARRIVE + guard, time)
    moves = solver.work.y[(solver.size.n - 1) * solver.size.lanes] != 0
    if moves and (solver.events.arriving or solver.facts.layer[guard]):
        fail(solver, codes.FIRST_ORDER_ONLY, guard)


@loop
def refuse_dry_valves(solver: SolverState) -> None:
    """A valve's equation has a layer, but that of its tangent is singular without flow."""
    size = solver.size
    if solver.events.arriving and size.own < size.n < size.observed:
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
