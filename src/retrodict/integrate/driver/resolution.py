"""Step sizes that resolve what error control cannot see: narrow features, and critical times.

`model/features/` says how a step is judged by the model's inner values.
"""

from ...kernels.kernel import Doubles
from ...kernels.native.tools import copy, loop
from ..events.guards import update_guards
from ..native import codes
from ..native.formulas import ULP, UNDERFLOW, allowed_error, foreseen_step, shortest_step
from ..native.host import call
from ..native.records import SolverState
from ..native.solution import evaluate_rate, fail, interpolate_slope, plain, pointer_to, window
from .layers import shorter_step


@loop
def survey(solver: SolverState) -> bool:
    """Find where a step that has passed error control stops. False if it must be shorter."""
    step, size = solver.step, solver.size
    step.stop, solver.events.hit = step.t_new, 0
    if step.instant:
        return True
    if size.inner and not _resolves_features(solver):
        return False
    if size.guards:
        call(solver, codes.LOCATE, 0, ())
    cut = size.guards and step.stop != step.t_new and not solver.settings.dt
    shorter = shorter_step(solver) if solver.settings.layers else 0.0
    if solver.progress.status == codes.RUNNING and (shorter or (cut and _overshoots(solver))):
        solver.control.h = shorter if shorter > 0 else 2 * abs(step.stop - step.t)
        solver.inner.known = 0
        for guard in range(size.guards):
            solver.guards.mark[guard] = codes.UNMARKED
        update_guards(solver)
        return False
    return True


@loop
def is_hop(solver: SolverState) -> bool:
    """Whether the step only passes a kink. Its error is nothing beside that of the next."""
    inner, h = solver.inner, abs(solver.step.h)
    if not (solver.size.inner and inner.known):
        return False
    return 1e6 * h < inner.wanted and h < 1e4 * shortest_step(solver.step.t)


@loop
def _overshoots(solver: SolverState) -> bool:
    """Whether the state grows so much beyond a crossing that the error allowed is too large for it.

    The steep piece of a narrow pulse does, when a long step carries it on.
    """
    step, work, rtol = solver.step, solver.work, solver.settings.rtol
    length, overshoots = abs(step.stop - step.t), False
    part = length / abs(step.h)
    if not 16 * ULP < part <= 0.25 or length <= 8 * window(solver, step.stop):
        return False
    for i in range(0, solver.size.n * solver.size.lanes, solver.size.lanes):
        allowed = allowed_error(
            work.base[i] + work.noise[i] + UNDERFLOW, rtol, work.y[i], length * work.rate[i]
        )
        overshoots |= part * rtol * abs(work.y_new[i]) > 10 * allowed
    return overshoots


@loop
def _look(solver: SolverState, t: float, y: Doubles, rate: Doubles, values: Doubles) -> None:
    """The inner values at one end of the step. A stiff rate errs too much to be its slope."""
    work, lanes = solver.work, solver.size.lanes
    if solver.method.stiff:
        interpolate_slope(solver, t, work.slope)
    for i in range(solver.size.n):
        work.slope[i] = work.slope[i * lanes] if solver.method.stiff else rate[i * lanes]
    time, x = pointer_to(solver, t), plain(solver, y)
    call(solver, codes.INNER, 0, (time, x, work.slope, solver.model.p, values))


@loop
def _resolves_features(solver: SolverState) -> bool:
    """Whether the step just tried may be taken. Either way, this may shorten the next."""
    step, work, inner, control = solver.step, solver.work, solver.inner, solver.control
    if not inner.known:
        _look(solver, step.t, work.y, work.rate, inner.start)
        inner.known, inner.wanted = 1, 0.0
    _look(solver, step.t_new, work.y_new, work.rate_new, inner.end)
    h, span, sweep = abs(step.h), abs(solver.span.end - solver.span.start), inner.sweep
    wanted = max(control.h, inner.wanted) if control.h > 5 * h or is_hop(solver) else control.h
    for kind in range(codes.EXACT + 1):
        if kind == codes.BOUND or not (sweep[0] <= 1 and sweep[1] * wanted <= h):
            length = pointer_to(solver, step.h)
            call(solver, codes.SWEEP, kind, (length, inner.start, inner.end, sweep))
    # What is narrower than this is a jump, and is left to error control.
    finest = max(4 * window(solver, step.t_new), 1e-30 * min(span, 1.0))
    if sweep[0] > 1 and h > 2 * finest:
        control.h = max(0.9 * h / sweep[0], finest)
        return False
    brief = h <= 2 * finest + 1e-10 * abs(step.t - solver.span.start)
    if sweep[2] > 1 and brief and solver.size.lanes > 1 and _rate_jumps(solver):
        fail(solver, codes.HIDDEN_JUMP, 0)
    control.h = foreseen_step(wanted, h, sweep[1], finest)
    inner.wanted = wanted if control.h < wanted else 0.0
    copy(inner.start, inner.end, solver.size.inner)
    return True


@loop
def _rate_jumps(solver: SolverState) -> bool:
    step, work, jumps = solver.step, solver.work, False
    evaluate_rate(solver, step.t, work.y, work.slope)
    evaluate_rate(solver, step.t_new, work.y_new, work.y_point)
    for i in range(0, solver.size.n * solver.size.lanes, solver.size.lanes):
        change = abs(work.y_point[i] - work.slope[i])
        matters = change * abs(step.t - solver.span.start) > solver.settings.rtol * abs(work.y[i])
        jumps |= matters and change > 1e-3 * abs(work.slope[i])
    return jumps and step.t != solver.span.start


@loop
def before_critical_time(solver: SolverState, t: float, t_new: float) -> float:
    """The end of a step from t, which is the next critical time if t_new is beyond that."""
    times, count = solver.settings.critical_times, solver.settings.critical_count
    direction = solver.span.direction
    low, high, beyond = 0, count, t + direction * window(solver, t)
    while low < high:  # Count those that are below.
        middle = int(0.5 * (low + high))
        if times[middle] < beyond or (times[middle] == beyond and direction > 0):
            low = middle + 1
        else:
            high = middle
    low -= direction < 0
    return times[low] if 0 <= low < count and direction * (t_new - times[low]) > 0 else t_new
