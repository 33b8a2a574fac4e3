"""A guard's gradient, and its speed along the solution: the Lie derivative ∂g/∂t + ∇g·f."""

from ...kernels.native.tools import loop
from ..native import codes
from ..native.formulas import allowed_error
from ..native.host import call
from ..native.records import SolverState
from ..native.solution import evaluate_rate, negligible, plain, pointer_to
from .guards import sign_of


@loop
def update_rate(solver: SolverState) -> None:
    rate, events = solver.work.rate, solver.events
    evaluate_rate(solver, solver.progress.t, solver.work.y, rate)
    for i in range(solver.size.own):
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
        y, tolerance = work.y[i * lanes], absolute * negligible(solver, i * lanes)
        error += abs(solver.jump.gradient[1 + i]) * allowed_error(tolerance, relative, y, y)
    return error


@loop
def guard_sensitivity(solver: SolverState) -> float:
    """The 1-norm of ∇g, for the guard in `gradient`."""
    total = 0.0
    for i in range(solver.size.n):
        total += abs(solver.jump.gradient[1 + i])
    return total
