"""Find the first guard that crosses zero inside the step just taken.

Each guard is sampled at Chebyshev points and written in Bernstein's basis, whose coefficients
enclose the interpolating polynomial and change sign at least as often as it does (Descartes'
rule). No change clears the interval; one brackets a root; anything else halves the interval. A
guard that the samples do not resolve gives wild coefficients, so it is halved too.
"""

import math
from typing import Any

from ...kernels.entrywise import CALLEES
from ...kernels.native.tools import at, copy, integers, loop
from ..native import records as s
from ..native.calls import call, guard_array, interpolate, plain, row, run_at, window
from .guards import (
    doubt,
    evaluate_guards,
    fact,
    margin,
)

_POINTS = s.SCAN_POINTS
_MAX_INTERVALS = 512  # Then the step is cut, so that a rapid guard cannot hide its work.
_CLEAR, _UNCLEAR = _POINTS, -1


@loop
def _look(run: Any, t: float, values: Any) -> None:
    y = row(run, s.Y)
    if run.guards_read_state:
        interpolate(run, s.INTERPOLATE, t, row(run, s.POINT))
        y = row(run, s.POINT)
    evaluate_guards(run, t, plain(run, y), values)


@loop
def _scanned(run: Any, index: int) -> Any:
    return at(run.scan, index * run.scan_length)


@loop
def _touch(run: Any) -> float:
    """How near zero, relative to its size, a guard may turn before that counts as grazing."""
    return min(max(run.rtol, 1e-9), 1e-7)


@loop
def _any_across(run: Any, t: float) -> bool:
    values = guard_array(run, s.VALUE)
    _look(run, t, values)
    across = False
    for guard in range(run.guards):
        across |= margin(run, guard, values[guard]) < 0
    return across


@loop
def is_far(run: Any, guard: int) -> bool:
    """Whether a guard's polynomial keeps well clear of zero."""
    side = guard_array(run, s.SIDE)[guard]
    a, b = side * _scanned(run, s.LOWS)[guard], side * _scanned(run, s.HIGHS)[guard]
    if not min(a, b) > _touch(run) * guard_array(run, s.SCALE)[guard]:
        return False
    _note_size(run, guard, max(a, b))
    return True


@loop
def _note_size(run: Any, guard: int, size: float) -> None:
    scale, peak = guard_array(run, s.SCALE), guard_array(run, s.PEAK)
    if size < 1e100:
        scale[guard], peak[guard] = max(scale[guard], size), max(peak[guard], size)


@loop
def _judge(run: Any, guard: int, t: float, span: float, finest: bool) -> int:
    """The first sample at which a guard has crossed, _CLEAR, or _UNCLEAR."""
    samples, margins = at(run.scan, guard), _scanned(run, s.MARGINS)
    low, high, crossed, lowest = math.inf, -math.inf, _CLEAR, 0
    for k in range(_POINTS):
        margins[k] = value = margin(run, guard, samples[k * run.scan_length])
        high = max(high, value)
        if value < low:
            low, lowest = value, k
        if value < 0 and k > 0 and crossed == _CLEAR:
            crossed = k
    for k in range(crossed):
        _note_size(run, guard, margins[k])
    scale, side = guard_array(run, s.SCALE)[guard], guard_array(run, s.SIDE)[guard]
    touches = 0 <= low < min(_touch(run) * scale, margins[0], margins[_POINTS - 1])
    touches = touches and high > 2 * low + 1e-12 * scale
    fires = fact(run, guard, s.GUARD_KIND) == s.EVENT and fact(run, guard, s.DIRECTION) * side <= 0
    if touches and fires and run.lanes > 1:
        doubt(run, s.GRAZING, t + span * run.nodes[lowest], guard, guard)
    if finest or high - low <= 1e-14 * scale or side == 0:
        return crossed

    noise, changes, sign, error = 1e-11 * max(high, -low), 0, 1.0, 0.0
    for i in range(_POINTS + 2):
        coefficient = 0.0
        for k in range(_POINTS):
            coefficient += run.nodes[(1 + i) * _POINTS + k] * margins[k]
        if i >= _POINTS:
            error += abs(coefficient)
        elif sign * coefficient < -noise:
            changes, sign = changes + 1, -sign
    # A guard that starts at zero, as after its crossing, is judged by where it goes.
    gap = min(margins[1], margins[_POINTS - 1]) if margins[0] < 1e-6 * high else low
    if crossed == _CLEAR and error > max(gap, noise, 1e-13 * scale):
        return _UNCLEAR
    return crossed if changes <= (crossed != _CLEAR) else _UNCLEAR


@loop
def _least(run: Any, values: Any, crossed: int) -> float:
    """The least margin among the guards that crossed, which `crossers` lists."""
    least = math.inf
    for i in range(crossed):
        least = min(least, margin(run, run.crossers[i], values[run.crossers[i]]))
    return least


@loop
def _locate(run: Any, a: float, b: float, before: Any, after: Any, crossed: int) -> float:
    """The last time before a crossing, by the Anderson–Björck method with bisection in reserve."""
    trial = _scanned(run, s.TRIAL)
    fa, fb, moved = max(_least(run, before, crossed), 0.0), _least(run, after, crossed), 0
    tolerance = max(window(run, max(abs(a), abs(b))), window(run, 1e-3 * run.scalars[s.H])) / 8
    width, slow = abs(b - a), 0
    while abs(b - a) > 2 * tolerance and run.status == s.RUNNING:
        fraction, edge = 0.5 if slow > 2 else fa / (fa - fb), tolerance / abs(b - a)
        t = a + (b - a) * min(max(fraction, edge), 1 - edge)
        _look(run, t, trial)
        value = _least(run, trial, crossed)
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
def _mark(run: Any, t: float, ahead: float, at_end: bool) -> None:
    """Mark the guards that cross between t, where they have their values, and a little ahead."""
    values, beyond = guard_array(run, s.VALUE), _scanned(run, s.TRIAL)
    _look(run, t + run.direction * ahead, beyond)
    leaps = False
    for guard in range(run.guards):
        kind = fact(run, guard, s.GUARD_KIND)
        crossed = margin(run, guard, beyond[guard]) < 0 and (kind <= s.TIMED or not at_end)
        guard_array(run, s.MARK)[guard] = crossed
        if crossed:
            run.hit = 1
            side = guard_array(run, s.SIDE)[guard]
            guard_array(run, s.HEADING)[guard] = (
                -side if side else math.copysign(1.0, beyond[guard])
            )
            near = abs(values[guard]) if values[guard] == values[guard] else 0.0
            guard_array(run, s.BAND)[guard] = 4 * (near + abs(beyond[guard]))
            scale = guard_array(run, s.SCALE)[guard]
            if kind != s.TIMED and side and 0 < scale < 100 * min(near, abs(beyond[guard])):
                leaps, guard_array(run, s.BAND)[guard] = True, 0.0
            if kind == s.TIMED and t != run.scalars[s.T_NEW] and t != run.t:
                run.stop = t + run.direction * values[guard]  # Exactly the time that was given.
    if leaps and not at_end:  # A guard that changes sign at a pole is never near zero: land beyond.
        run.stop = t + run.direction * ahead
        copy(values, beyond, run.guards)
    if run.hit and run.lanes > 1:
        _look(run, t - 1e-3 * run.scalars[s.H], guard_array(run, s.EARLIER))


def scan(arguments: Any) -> int:
    """Set `stop`, and if guards cross there, `hit` and their marks."""
    run = run_at(integers(arguments[0])[1])
    guards, values = run.guards, guard_array(run, s.VALUE)
    start, h, new = run.t, run.scalars[s.H], run.scalars[s.T_NEW]
    end = run.times[run.samples * run.lanes]
    done, width, first = 0.0, min(max(run.reach / abs(h), 1 / 64), 1.0), _CLEAR
    run.reach, looked = math.inf, new
    for _ in range(_MAX_INTERVALS):
        t, span = start + done * h, width * h
        copy(run.scan, values, guards)
        for k in range(1, _POINTS):
            time = t + span * run.nodes[k]
            _look(run, min(time, new) if h > 0 else max(time, new), _scanned(run, k))
        finest, first, unclear = abs(span) < 16 * window(run, new) or width < 1e-13, _CLEAR, False
        call(run, s.HULL, 0, (run.scan, run.scalars, at(run.table, CALLEES + s.SOLVE_PULL + 1)))
        crossed = 0
        for guard in range(guards):
            verdict = _CLEAR if is_far(run, guard) else _judge(run, guard, t, span, finest)
            if 0 < verdict < _CLEAR:
                run.crossers[crossed] = guard
                crossed += 1
            unclear |= verdict == _UNCLEAR
            first = min(first, verdict) if verdict > 0 else first
        if run.status != s.RUNNING:
            return 1
        if unclear:
            width, first = width * min(0.5, run.nodes[min(first, _POINTS - 1)]), _CLEAR
        elif first != _CLEAR:
            a, b = t + span * run.nodes[first - 1], t + span * run.nodes[first]
            run.stop = _locate(run, a, b, _scanned(run, first - 1), _scanned(run, first), crossed)
            looked = run.stop
            if not _any_across(run, looked) or finest or looked == t:
                run.reach = 2 * abs(span)
                break
            # Another guard crossed and came back between two samples. Look again up to here.
            width, first, run.stop = (looked - t) / h, _CLEAR, new
            copy(values, run.scan, guards)
        else:
            copy(values, _scanned(run, _POINTS - 1), guards)
            looked = new
            done += width
            width = min(2 * width, 1 - done)
            if done >= 1:
                break
    else:
        run.stop = looked = start + done * h
    if run.direction * (new - run.stop) <= window(run, new):
        run.stop = new
    if run.stop != looked:
        _look(run, run.stop, values)
    ahead = max(window(run, run.stop), window(run, 1e-3 * h))
    if run.stop == end:
        _mark(run, end, ahead, True)
    # Where rounding makes a guard waver about zero, it takes a longer look to see it cross.
    while first != _CLEAR and run.stop != end and not run.hit and ahead < abs(h):
        _mark(run, run.stop, ahead, False)
        ahead *= 2
    sides, slack = guard_array(run, s.SIDE), guard_array(run, s.SLACK)
    for guard in range(guards):
        if sides[guard] * values[guard] > slack[guard]:
            slack[guard] = 0.0
    return run.status == s.RAISED
