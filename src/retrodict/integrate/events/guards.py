"""Guards (event functions): their values, sides and speeds, as all the event loops read them."""

from ...kernels.kernel import Doubles
from ...kernels.native.tools import at, loop
from ..native import codes
from ..native.formulas import allowed_error
from ..native.host import call
from ..native.records import SolverState
from ..native.solution import evaluate_rate, plain, pointer_to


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
    return at(
        solver.model.p, solver.size.parameters - solver.size.memory + solver.facts.cell[guard]
    )


@loop
def set_comparison(solver: SolverState, guard: int, side: float) -> None:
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
def update_rate(solver: SolverState) -> None:
    rate, events = solver.work.rate, solver.events
    evaluate_rate(solver, solver.progress.t, solver.work.y, rate)
    for i in range(solver.size.n):
        events.rate_scale = max(events.rate_scale, abs(rate[i * solver.size.lanes]))


@loop
def guard_speed(solver: SolverState, guard: int) -> float:
    """A guard's rate of change ∂g/∂t + ∇g·f, with the rate as it is. Leaves its `gradient`."""
    gradient, time = solver.jump.gradient, pointer_to(solver, solver.progress.t)
    x = plain(solver, solver.work.y)
    call(solver, codes.GRADIENT, guard, (time, x, solver.model.p, gradient))
    speed = gradient[0]
    for i in range(solver.size.n):
        if gradient[1 + i] != 0:
            speed += gradient[1 + i] * solver.work.rate[i * solver.size.lanes]
    return speed


@loop
def heading_of(solver: SolverState, guard: int) -> float:
    """The sign of a guard's change as the solve goes on from here."""
    update_rate(solver)
    return sign_of(solver.span.direction * guard_speed(solver, guard))


@loop
def guard_error(solver: SolverState, absolute: float, relative: float) -> float:
    """How far the guard in `gradient` moves if each state errs by absolute·atol + relative·|y|."""
    error, work, lanes = 0.0, solver.work, solver.size.lanes
    for i in range(solver.size.n):
        y, tolerance = work.y[i * lanes], absolute * work.tolerance[i * lanes]
        error += abs(solver.jump.gradient[1 + i]) * allowed_error(tolerance, relative, y, y)
    return error


@loop
def guard_sensitivity(solver: SolverState) -> float:
    """The 1-norm of ∇g, for the guard in `gradient`."""
    total = 0.0
    for i in range(solver.size.n):
        total += abs(solver.jump.gradient[1 + i])
    return total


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
