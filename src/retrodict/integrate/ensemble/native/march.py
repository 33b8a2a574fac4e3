"""The loop that steps a member in each lane, and refills a lane when its member ends.

The lanes take the steps in which nothing happens. Each also has a single solver, which starts its
member and takes any step with a crossing, a change of method, or a number that is not finite. So
events, sliding and failures have one implementation, and no lane's result depends on another lane.
"""

from typing import Any

from ....kernels.native.tools import at, invoke, loop
from ...driver.control import top_term
from ...events.location import is_far
from ...native import records as s
from ...native.calls import run_at, window
from . import records as e
from .lanes import crew_at, finish, gather, kernel, lend, scalar, tend, wide_row


def march(arguments: Any) -> int:
    """Go on until all members are done, or the budget is spent."""
    crew = crew_at(arguments[0])
    methods = scalar(crew, e.METHOD)
    while crew.done < crew.count and crew.budget > 0 and not crew.raised:
        for lane in range(crew.width if _any(crew, methods, e.AWAY) else 0):
            if methods[lane] == e.AWAY:
                tend(crew, lane)
        for method in range(2):
            if _any(crew, methods, method):
                _attempt(crew, method)
    return crew.raised


@loop
def _any(crew: Any, wide: Any, value: float) -> bool:
    found = False
    for lane in range(crew.width):
        found |= wide[lane] == value
    return found


@loop
def _call(crew: Any, kind: int, method: int, pointers: Any) -> None:
    handle = kernel(crew, kind, method)
    if handle:
        invoke(handle, pointers)


@loop
def _sweep(crew: Any, kind: int, method: int) -> None:
    _call(crew, kind, method, (crew.work, crew.scalars, crew.table, wide_row(crew, s.POINT)))


@loop
def _attempt(crew: Any, method: int) -> None:
    """One step of all lanes that use this method."""
    verdicts, controls = scalar(crew, e.VERDICT), (crew.scalars, crew.settings, crew.stiff)
    crew.budget -= 1
    crew.wide_steps += 1
    _call(crew, e.AIM, method, controls)
    _sweep(crew, e.STEP, method)
    _call(crew, e.JUDGE, method, controls)
    if crew.raised:
        return
    for lane in range(crew.width if _any(crew, verdicts, e.TROUBLE) else 0):
        if verdicts[lane] == e.TROUBLE:
            lend(crew, lane)
    dense = _scan(crew, method) if crew.scan_length[0] else False
    if _any(crew, verdicts, e.SAMPLED):
        _sample(crew, method, dense)
    _sweep(crew, e.COMMIT, method)


@loop
def _scan(crew: Any, method: int) -> bool:
    """Lend each step in which a guard comes near zero. Says whether it built the interpolant."""
    first, length = run_at(crew.runs[0]), crew.scan_length[0]
    if first.guards_read_state:
        _sweep(crew, e.DENSE, method)
    for k in range(s.SCAN_POINTS):
        values = at(crew.scan, k * length)
        _call(crew, e.LOOK, method, (at(first.nodes, k), crew.scalars, crew.work, crew.p, values))
    _call(crew, e.HULL, method, (crew.scan, crew.scalars, crew.scan_length))
    for lane in range(crew.width):
        if scalar(crew, e.VERDICT)[lane] >= e.TAKEN and not _is_clear(crew, lane):
            lend(crew, lane)
    return first.guards_read_state != 0


@loop
def _is_clear(crew: Any, lane: int) -> bool:
    run, length = run_at(crew.runs[lane]), crew.scan_length[0]
    for guard in range(run.guards):
        hull = at(crew.scan, guard * crew.width + lane)
        low, high = hull[s.LOWS * length], hull[s.HIGHS * length]
        run.scan[s.LOWS * run.scan_length + guard] = low
        run.scan[s.HIGHS * run.scan_length + guard] = high
        rests = low == high == run.guard_state[s.SIDE * run.guards + guard] == 0
        if not (rests or is_far(run, guard)):
            return False
    return True


@loop
def _sample(crew: Any, method: int, dense: bool) -> None:
    """In rounds: each lane writes its samples up to the next that needs the interpolant."""
    verdicts, waiting = scalar(crew, e.VERDICT), False
    for lane in range(crew.width):
        if verdicts[lane] == e.SAMPLED:
            waiting |= _next_sample(crew, lane)
    if waiting and not dense:
        _sweep(crew, e.DENSE, method)
    for lane in range(crew.width if waiting else 0):
        if verdicts[lane] == e.SAMPLED and _is_wild(crew, lane, method):
            lend(crew, lane)
    while waiting and not crew.raised:
        _sweep(crew, e.INTERPOLATE, method)
        waiting = False
        for lane in range(crew.width):
            if verdicts[lane] != e.SAMPLED:
                continue
            run = run_at(crew.runs[lane])
            point = at(run.outputs, run.sample * run.n * run.lanes)
            gather(crew, lane, run, wide_row(crew, s.POINT), point)
            defined = True  # The interpolant may have stages that the step lacks.
            for i in range(run.n * run.lanes):
                defined &= point[i] == point[i] or i & (run.lanes - 1) > run.directions
            if defined:
                run.sample += 1
                waiting |= _next_sample(crew, lane)
            else:
                lend(crew, lane)


@loop
def _is_wild(crew: Any, lane: int, method: int) -> bool:
    """As `interpolant_error`, for a lane."""
    run = run_at(crew.runs[lane])
    if not run.facts[method * s.FACTS + s.DENSE_COST]:
        return False
    count = run.n * (1 + run.directions)
    return top_term(run, at(crew.work, lane), crew.length, count, crew.width) > 1


@loop
def _next_sample(crew: Any, lane: int) -> bool:
    """Write the samples at the step's ends, and say whether the next one is inside it."""
    run, t, new = run_at(crew.runs[lane]), scalar(crew, s.T)[lane], scalar(crew, s.T_NEW)[lane]
    last = new == crew.settings[e.END]
    while run.sample < run.samples:
        time = scalar(crew, e.DUE)[lane] = run.times[(1 + run.sample) * run.lanes]
        if not last and run.direction * (new - time) <= window(run, new):
            break  # A sample at the end of the step waits for any event there.
        if time != new and time != t:
            scalar(crew, s.THETA)[lane] = (time - t) / scalar(crew, s.H)[lane]
            return True
        point = at(run.outputs, run.sample * run.n * run.lanes)
        gather(crew, lane, run, wide_row(crew, s.Y_NEW if time == new else s.Y), point)
        run.sample += 1
    scalar(crew, e.VERDICT)[lane] = e.TAKEN
    if last:
        finish(crew, lane)
    return False
