"""Guards (event functions): their values, sides and marks, as all the event loops read them."""

from ...kernels.kernel import Doubles
from ...kernels.native.tools import at, loop
from ..native import codes
from ..native.host import call
from ..native.records import SolverState
from ..native.solution import plain, pointer_to


@loop
def is_switch(kind: int) -> bool:
    """Whether a kind of guard belongs to a discontinuity in the model's own equations."""
    return codes.COMPARISON <= kind < codes.EXIT


@loop
def is_pending(mark: int) -> bool:
    return codes.PENDING <= mark <= codes.FIRING


@loop
def sign_of(value: float) -> float:
    return 1.0 if value > 0 else -1.0 if value < 0 else 0.0


@loop
def cell_of(solver: SolverState, guard: int) -> Doubles:
    """Where the model remembers this switch's position, or how many of these times have passed."""
    memory = solver.size.parameters - solver.size.memory
    return at(solver.model.p, memory + solver.facts.cell[guard])


@loop
def set_side(solver: SolverState, guard: int, side: float) -> None:
    """Latch a comparison."""
    cell_of(solver, guard)[0] = solver.guards.side[guard] = side


@loop
def evaluate_guards(solver: SolverState, t: float, y: Doubles, values: Doubles) -> None:
    time, free = pointer_to(solver, t), at(solver.guards.free, solver.size.declared)
    x = plain(solver, y)
    call(solver, codes.GUARDS, solver.events.motion, (time, x, solver.model.p, values, free))


@loop
def update_guards(solver: SolverState) -> None:
    """Give them their values at the present time and state."""
    evaluate_guards(solver, solver.progress.t, solver.work.y, solver.guards.value)


@loop
def margin(solver: SolverState, guard: int, value: float) -> float:
    """How far a guard is inside its side: negative once it has left. With side 0, it rests at 0."""
    side, slack = solver.guards.side[guard], solver.guards.slack[guard]
    if value != value or solver.guards.sliding[guard]:
        return 0.0
    return max(min(side * value + slack if side else slack - abs(value), 1e100), -1e100)


@loop
def take_up_slack(solver: SolverState) -> None:
    """A guard that has moved well into its side needs no more allowance for having begun astray."""
    guards = solver.guards
    for guard in range(solver.size.guards):
        if guards.side[guard] * guards.value[guard] > guards.slack[guard]:
            guards.slack[guard] = 0.0


@loop
def next_pending(solver: SolverState, order: int) -> int:
    """The first guard that is yet to cross at this instant, or the last if `order` is −1; or −1."""
    for i in range(solver.size.guards):
        guard = i if order > 0 else solver.size.guards - 1 - i
        if is_pending(solver.guards.mark[guard]):
            return guard
    return -1


@loop
def doubt(solver: SolverState, reason: int, t: float, guard: int, other: int) -> None:
    """Note the first time that the derivatives may be invalid for this reason."""
    events = solver.events
    if not events.doubted & (1 << reason):
        events.doubted |= 1 << reason
        events.doubt_time[reason] = t
        events.doubt_guard[reason], events.doubt_other[reason] = guard, other
