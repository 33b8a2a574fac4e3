"""The loop that steps a member in each SIMD lane, and refills a lane when its member ends.

The lanes take the steps in which nothing happens. Each also has a single solver, which starts its
member and takes any step with a crossing, a change of method, or a number that is not finite. So
events, sliding and failures have one implementation, and no lane's result depends on another lane.
"""

from ....kernels.kernel import Doubles, Integers
from ....kernels.native.tools import at, doubles, invoke, loop, reader
from ...events.location import is_far
from ...native import codes
from ...native.formulas import is_due
from ...native.host import solver_at
from ...native.layout import SAMPLE_POINTS
from .lanes import finish, gather, kernel, lend, tend
from .records import AIM, AWAY, COMMIT, GUARDS_IN_STEP, JUDGE, SAMPLED, TAKEN, TROUBLE, WorkerState

worker_at = reader(WorkerState)


def march(arguments: Integers) -> int:
    """Go on until all members are done, or the budget is spent."""
    worker = worker_at(arguments[0])
    methods, host = worker.scalars.method, worker.host
    while worker.members.done < worker.members.count and host.budget > 0 and not host.raised:
        for lane in range(worker.lanes.width if _any(worker, methods, AWAY) else 0):
            if methods[lane] == AWAY:
                tend(worker, lane)
        for method in range(2):
            if _any(worker, methods, method):
                _attempt(worker, method)
    return host.raised


@loop
def _any(worker: WorkerState, wide: Doubles, value: float) -> bool:
    found = False
    for lane in range(worker.lanes.width):
        found |= wide[lane] == value
    return found


@loop
def _call(worker: WorkerState, kind: int, method: int, pointers: tuple[Doubles, ...]) -> None:
    handle = kernel(worker, kind, method)
    if handle:
        invoke(handle, pointers)


@loop
def _call_method(worker: WorkerState, kind: int, method: int) -> None:
    pointers = (worker.work.y, worker.scalars.t, doubles(worker.step_context), worker.work.y_point)
    _call(worker, kind, method, pointers)


@loop
def _attempt(worker: WorkerState, method: int) -> None:
    """One step of all lanes that use this method."""
    verdicts, host = worker.scalars.verdict, worker.host
    controls = (worker.scalars.t, worker.norms.size, doubles(worker.settings), worker.model.radius)
    host.budget -= 1
    host.wide_steps += 1
    _call(worker, AIM, method, controls)
    _call_method(worker, codes.STEP, method)
    _call(worker, JUDGE, method, controls)
    if host.raised:
        return
    for lane in range(worker.lanes.width if _any(worker, verdicts, TROUBLE) else 0):
        if verdicts[lane] == TROUBLE:
            lend(worker, lane)
    dense = _lend_crossings(worker, method) if worker.hull_context.length else False
    if _any(worker, verdicts, SAMPLED):
        _sample(worker, method, dense)
    _call_method(worker, COMMIT, method)


@loop
def _lend_crossings(worker: WorkerState, method: int) -> bool:
    """Lend each step in which a guard comes near zero. Says whether it made the dense output."""
    first, model, t = solver_at(worker.lanes.solvers[0]), worker.model, worker.scalars.t
    if first.settings.guards_read_state:
        _call_method(worker, codes.DENSE, method)
    for k in range(SAMPLE_POINTS):
        theta = at(first.location.nodes, k)
        values = at(model.samples, k * worker.hull_context.length)
        _call(worker, GUARDS_IN_STEP, method, (theta, t, worker.work.dense, model.p, values))
    _call(worker, codes.HULL, method, (model.samples, t, doubles(worker.hull_context), t))
    for lane in range(worker.lanes.width):
        if worker.scalars.verdict[lane] >= TAKEN and not _is_clear(worker, lane):
            lend(worker, lane)
    return first.settings.guards_read_state != 0


@loop
def _is_clear(worker: WorkerState, lane: int) -> bool:
    solver = solver_at(worker.lanes.solvers[lane])
    for guard in range(solver.size.guards):
        place = guard * worker.lanes.width + lane
        low, high = worker.model.lows[place], worker.model.highs[place]
        rests = low == high == solver.guards.side[guard] == 0
        if not (rests or is_far(solver, guard, low, high)):
            return False
    return True


@loop
def _sample(worker: WorkerState, method: int, dense: bool) -> None:
    """In rounds: each lane writes its samples up to the next that needs the dense output."""
    verdicts, width, waiting = worker.scalars.verdict, worker.lanes.width, False
    for lane in range(width):
        if verdicts[lane] == SAMPLED:
            waiting |= _next_sample(worker, lane)
    if waiting and not dense:
        _call_method(worker, codes.DENSE, method)
    for lane in range(width if waiting else 0):
        solver = solver_at(worker.lanes.solvers[lane])
        wild = worker.norms.dense_error[lane] > solver.size.n * solver.size.lanes
        if verdicts[lane] == SAMPLED and solver.method.dense_cost and wild:
            lend(worker, lane)
    while waiting and not worker.host.raised:
        _call_method(worker, codes.INTERPOLATE, method)
        waiting = False
        for lane in range(width):
            if verdicts[lane] != SAMPLED:
                continue
            solver = solver_at(worker.lanes.solvers[lane])
            size = solver.size
            point = at(solver.logs.outputs, solver.progress.sample * size.n * size.lanes)
            gather(worker, lane, solver, worker.work.y_point, point)
            defined = True  # The dense output may have stages that the step lacks.
            for i in range(size.n * size.lanes):
                defined &= point[i] == point[i] or i & (size.lanes - 1) > size.directions
            if defined:
                solver.progress.sample += 1
                waiting |= _next_sample(worker, lane)
            else:
                lend(worker, lane)


@loop
def _next_sample(worker: WorkerState, lane: int) -> bool:
    """Write the samples at the step's ends, and say whether the next one is inside it."""
    solver, scalars, work = solver_at(worker.lanes.solvers[lane]), worker.scalars, worker.work
    span, progress, t, t_new = solver.span, solver.progress, scalars.t[lane], scalars.t_new[lane]
    while progress.sample < span.samples:
        time = scalars.due[lane] = span.times[(1 + progress.sample) * solver.size.lanes]
        if t_new != span.end and not is_due(time, t_new, span.direction, span.start):
            break
        if time != t_new and time != t:
            scalars.theta[lane] = (time - t) / scalars.h[lane]
            return True
        point = at(solver.logs.outputs, progress.sample * solver.size.n * solver.size.lanes)
        gather(worker, lane, solver, work.y_new if time == t_new else work.y, point)
        progress.sample += 1
    scalars.verdict[lane] = TAKEN
    if t_new == span.end:
        finish(worker, lane)
    return False
