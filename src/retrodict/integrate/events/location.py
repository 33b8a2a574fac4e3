"""Event location (root finding): the first guard that crosses zero inside the step just taken.

Comparing signs at the step's ends would miss a double crossing. So each guard is sampled at
Chebyshev points and written in Bernstein's basis, whose coefficients enclose the interpolating
polynomial and change sign at least as often as it does (Descartes' rule). No change clears the
interval; one brackets a root; anything else halves the interval. A guard that the samples do not
resolve gives wild coefficients, so it is halved too.
"""

import math

from ...kernels.kernel import Doubles, Integers
from ...kernels.native.tools import at, copy, integers, loop
from ..native import codes
from ..native.host import bound_guards, call, solver_at
from ..native.layout import SAMPLE_POINTS
from ..native.records import SolverState
from ..native.solution import interpolate, interpolate_slope, pointer_to, window
from .guards import check_guards, doubt, evaluate_guards, is_switch, margin, take_up_slack

_MAX_INTERVALS = 512  # Then the step is cut, so that a rapid guard cannot hide its work.
_CLEAR, _UNCLEAR = SAMPLE_POINTS, -1  # In place of the first point at which a guard has crossed.


def locate_kernel(arguments: Integers) -> int:
    solver = solver_at(integers(arguments[0])[1])
    locate(solver)
    return solver.progress.status == codes.RAISED


@loop
def locate(solver: SolverState) -> None:
    """Set the step's `stop`, and if guards cross there, `hit` and their marks."""
    step, location, events, end = solver.step, solver.location, solver.events, solver.span.end
    count, stride, values = solver.size.guards, solver.size.guard_stride, solver.guards.value
    h, t_new, samples, nodes = step.h, step.t_new, location.samples, location.nodes
    # Fractions of the step: what has been cleared, and the next interval.
    done, width = 0.0, min(max(events.reach / abs(h), 1 / 64), 1.0)
    events.reach, evaluated, first, intervals = math.inf, t_new, _CLEAR, 0
    while done < 1:
        t, span = step.t + done * h, width * h
        intervals += 1
        if intervals > _MAX_INTERVALS:
            step.stop = evaluated = t
            break
        copy(samples, values, count)
        for k in range(1, SAMPLE_POINTS):
            time = t + span * nodes[k]
            time = min(time, t_new) if h > 0 else max(time, t_new)
            _guards_at(solver, time, at(samples, k * stride))
        bound_guards(solver)
        finest = abs(span) < 16 * window(solver, t_new) or width < 1e-13
        crossed, unclear, undefined = 0, False, False
        for guard in range(count):
            if not is_far(solver, guard, location.lows[guard], location.highs[guard]):
                verdict = _judge(solver, guard, t, span, finest)
                unclear |= verdict == _UNCLEAR
                undefined |= _is_undefined(solver, guard)
                if 0 < verdict < _CLEAR:
                    location.crossers[crossed], first = guard, min(first, verdict)
                    crossed += 1
        if undefined and not unclear and first == _CLEAR:
            _check_samples(solver, t, span)
        afar = done > 1e-9 and abs(t - step.t) > 100 * window(solver, t)
        if (
            solver.progress.status == codes.NAN_GUARD and afar
        ):  # Go there, and fail in the next step.
            solver.progress.status, step.stop, evaluated = codes.RUNNING, t, t
            break
        if solver.progress.status != codes.RUNNING:
            return
        if unclear:
            width, first = width * min(0.5, nodes[min(first, SAMPLE_POINTS - 1)]), _CLEAR
        elif first == _CLEAR:
            copy(values, at(samples, (SAMPLE_POINTS - 1) * stride), count)
            evaluated, done = t_new, done + width
            width = min(2 * width, 1 - done)
        else:
            step.stop = evaluated = _find_root(solver, t, span, first, crossed)
            _guards_at(solver, evaluated, values)
            across = False
            for guard in range(count):
                across |= margin(solver, guard, values[guard]) < 0
            if not across or finest or evaluated == t:
                events.reach = 2 * abs(span)
                break
            # Another guard crossed and came back between two samples. Look again up to here.
            width, first, step.stop = (evaluated - t) / h, _CLEAR, t_new
            copy(values, samples, count)

    if solver.span.direction * (t_new - step.stop) <= window(solver, t_new):
        step.stop = t_new
    if step.stop != evaluated:
        _guards_at(solver, step.stop, values)
    ahead = max(window(solver, step.stop), window(solver, 1e-3 * h))
    if step.stop == end:
        _mark(solver, ahead, True)
    # Where rounding makes a guard waver about zero, it takes a longer look to see it cross.
    while first != _CLEAR and step.stop != end and not events.hit and ahead < abs(h):
        _mark(solver, ahead, False)
        ahead *= 2
    take_up_slack(solver)


@loop
def _guards_at(solver: SolverState, t: float, values: Doubles) -> None:
    y = solver.work.y
    if solver.settings.guards_read_state:
        y = solver.work.y_point
        interpolate(solver, t, y)
    evaluate_guards(solver, t, y, values)


@loop
def _is_undefined(solver: SolverState, guard: int) -> bool:
    undefined = False
    for k in range(1, SAMPLE_POINTS - 1):
        sample = solver.location.samples[k * solver.size.guard_stride + guard]
        undefined |= sample != sample
    return undefined


@loop
def _check_samples(solver: SolverState, t: float, span: float) -> None:
    """Fail if a guard is NaN inside an interval. At its ends that may be rounding."""
    for k in range(1, SAMPLE_POINTS - 1):
        time = t + span * solver.location.nodes[k]
        interpolate(solver, time, solver.work.y_point)
        values = at(solver.location.samples, k * solver.size.guard_stride)
        check_guards(solver, time, solver.work.y_point, values)


@loop
def _is_moved(solver: SolverState, guard: int, before: float, after: float) -> bool:
    """Whether a parameter would carry a guard across the zero that it touches between these times.

    The shift of its time then changes sign with its speed. That of y², at y = 0, does not.
    """
    work, lanes, shifts, p = solver.work, solver.size.lanes, solver.jump.times, solver.model.p
    for side in range(2):
        t = after if side else before
        interpolate(solver, t, work.y_point)
        interpolate_slope(solver, t, work.slope)
        now, time = pointer_to(solver, t), solver.jump.time if side else shifts
        call(solver, codes.CROSSING_TIME, guard, (now, work.y_point, work.slope, p, time))
    moved = False
    for lane in range(1, lanes):
        moved |= shifts[lane] * solver.jump.time[lane] < 0
    return moved


@loop
def _touch(solver: SolverState, guard: int) -> float:
    """How near zero a guard may turn before that counts as grazing."""
    return min(max(solver.settings.rtol, 1e-9), 1e-7) * solver.guards.scale[guard]


@loop
def _note_size(solver: SolverState, guard: int, size: float) -> None:
    scale, peak = solver.guards.scale, solver.guards.peak
    if size < 1e100:
        scale[guard], peak[guard] = max(scale[guard], size), max(peak[guard], size)


@loop
def is_far(solver: SolverState, guard: int, low: float, high: float) -> bool:
    """Whether a guard with these bounds keeps well clear of zero."""
    a, b = solver.guards.side[guard] * low, solver.guards.side[guard] * high
    if not min(a, b) > _touch(solver, guard):
        return False
    _note_size(solver, guard, max(a, b))
    return True


@loop
def _judge(solver: SolverState, guard: int, t: float, span: float, finest: bool) -> int:
    """The first point of an interval at which a guard has crossed, _CLEAR, or _UNCLEAR."""
    margins, nodes, facts = solver.location.margins, solver.location.nodes, solver.facts
    low, high, crossed, lowest = math.inf, -math.inf, _CLEAR, 0
    for k in range(SAMPLE_POINTS):
        sample = solver.location.samples[k * solver.size.guard_stride + guard]
        margins[k] = value = margin(solver, guard, sample)
        high = max(high, value)
        if value < low:
            low, lowest = value, k
        if value < 0 and k > 0 and crossed == _CLEAR:
            crossed = k
    for k in range(crossed):
        _note_size(solver, guard, margins[k])
    scale, side, last = solver.guards.scale[guard], solver.guards.side[guard], SAMPLE_POINTS - 1
    touches = 0 <= low < min(_touch(solver, guard), margins[0], margins[last])
    touches = touches and high > 2 * low + 1e-12 * scale
    fires = facts.kind[guard] == codes.EVENT and facts.direction[guard] * side <= 0
    jumps = is_switch(facts.kind[guard]) and not (facts.kink[guard] or facts.layer[guard])
    if touches and jumps and solver.size.lanes > 1:
        fires = _is_moved(solver, guard, t, t + span)
    if touches and fires and solver.size.lanes > 1:
        doubt(solver, codes.GRAZING, t + span * nodes[lowest], guard, guard)
    if finest or high - low <= 1e-14 * scale or side == 0:
        return crossed

    noise, changes, sign, error = 1e-11 * max(high, -low), 0, 1.0, 0.0
    for i in range(SAMPLE_POINTS + 2):  # Bernstein's coefficients, then two estimates of error.
        coefficient = 0.0
        for k in range(SAMPLE_POINTS):
            coefficient += nodes[(1 + i) * SAMPLE_POINTS + k] * margins[k]
        if i >= SAMPLE_POINTS:
            error += abs(coefficient)
        elif sign * coefficient < -noise:
            changes, sign = changes + 1, -sign
    # A guard that starts at zero, as after its crossing, is judged by where it goes.
    gap = min(margins[1], margins[last]) if margins[0] < 1e-6 * high else low
    if crossed == _CLEAR and error > max(gap, noise, 1e-13 * scale):
        return _UNCLEAR
    return crossed if changes <= (crossed != _CLEAR) else _UNCLEAR


@loop
def _least_margin(solver: SolverState, values: Doubles, crossed: int) -> float:
    """Among the first so many `crossers`."""
    crossers, least = solver.location.crossers, math.inf
    for i in range(crossed):
        least = min(least, margin(solver, crossers[i], values[crossers[i]]))
    return least


@loop
def _find_root(solver: SolverState, start: float, span: float, first: int, crossed: int) -> float:
    """The last time before a crossing that lies between the point `first` and the one before.

    It is the Anderson–Björck variant of regula falsi, with bisection in reserve.
    """
    location, stride = solver.location, solver.size.guard_stride
    a, b = start + span * location.nodes[first - 1], start + span * location.nodes[first]
    fa = max(_least_margin(solver, at(location.samples, (first - 1) * stride), crossed), 0.0)
    fb = _least_margin(solver, at(location.samples, first * stride), crossed)
    tolerance = window(solver, max(abs(a), abs(b), abs(1e-3 * solver.step.h))) / 8
    width, slow, moved = abs(b - a), 0, 0
    while abs(b - a) > 2 * tolerance and solver.progress.status == codes.RUNNING:
        fraction, edge = 0.5 if slow > 2 or fa == fb else fa / (fa - fb), tolerance / abs(b - a)
        if (
            a == solver.step.t and fa < -1e-6 * fb
        ):  # A guard that has just crossed is rounding here.
            fraction = 0.25
        t = a + (b - a) * min(max(fraction, edge), 1 - edge)
        _guards_at(solver, t, location.trial)
        value = _least_margin(solver, location.trial, crossed)
        if value >= 0:
            if moved < 0:
                fb *= 1 - value / fa if value < fa else 0.5
            a, fa, moved = t, value, -1
        else:
            if moved > 0:
                fa *= 1 - value / fb if value > fb else 0.5
            b, fb, moved = t, value, 1
        slow += 1
        if abs(b - a) <= 0.51 * width:
            width, slow = abs(b - a), 0
    return a


@loop
def _mark(solver: SolverState, ahead: float, at_end: bool) -> None:
    """Mark the guards that cross between the stop, where they have their values, and just ahead."""
    guards, step, beyond = solver.guards, solver.step, solver.location.trial
    t, direction, leaps = step.stop, solver.span.direction, False
    _guards_at(solver, t + direction * ahead, beyond)
    solver.events.leaving = guards.free[solver.size.guards - 1]
    for guard in range(solver.size.guards):
        kind, side, value = solver.facts.kind[guard], guards.side[guard], guards.value[guard]
        leaves = margin(solver, guard, beyond[guard]) < 0
        crossed = leaves and (kind <= codes.TIMED or not at_end)
        guards.mark[guard] = codes.PENDING if crossed else codes.UNMARKED
        if leaves and not crossed and solver.size.observed > solver.size.n:
            guards.heading[guard], solver.events.hit = -side, 1  # The last z depends on it.
        if not crossed:
            continue
        solver.events.hit = 1
        guards.heading[guard] = -side if side else math.copysign(1.0, beyond[guard])
        near, far = abs(value) if value == value else 0.0, abs(beyond[guard])
        guards.band[guard] = 4 * (near + far)
        if kind != codes.TIMED and side and 0 < guards.scale[guard] < 100 * min(near, far):
            leaps, guards.band[guard] = True, 0.0
        if kind == codes.TIMED and t != step.t_new and t != step.t:
            step.stop = t + direction * value  # Exactly the time that was given.
    if leaps and not at_end:  # A guard that changes sign at a pole is never near zero: land beyond.
        step.stop = t + direction * ahead
        copy(guards.value, beyond, solver.size.guards)
    if solver.events.hit and solver.size.lanes > 1:
        _guards_at(solver, t - 1e-3 * step.h, guards.earlier)
