"""Step size control, and the choice between the explicit and the stiff method.

Hairer, Nørsett & Wanner (1993), §II.4, and Hairer & Wanner (1996), §IV.2.
"""

import math
from typing import Any

from ...kernels.native.tools import at, loop
from ..native import records as s
from ..native.calls import ask, connect, interpolate, make_pieces, observe, rate, row

_UNIT, _RELATIVE, _FACTOR = (i * s.MAX_LANES for i in range(3))  # Parts of `lane_state`.
_TINY = 1e-290


@loop
def _set_tolerance(run: Any, lane: int, factor: float) -> None:
    run.lane_state[_FACTOR + lane] = factor
    tolerance = row(run, s.TOLERANCE)
    for i in range(run.n):
        tolerance[i * run.lanes + lane] = max(run.atol[i] * factor, _TINY)


@loop
def _measure_seeds(run: Any, values: Any, seeds: Any) -> None:
    for lane in range(1, run.lanes):
        if seeds[lane] != 0:
            size = abs(seeds[lane])
            run.lane_state[_UNIT + lane] = max(run.lane_state[_UNIT + lane], size)
            run.lane_state[_RELATIVE + lane] = max(
                run.lane_state[_RELATIVE + lane], size / abs(values)
            )


@loop
def start_tolerances(run: Any) -> None:
    """`atol` applies to p·∂y/∂p, or to ∂y/∂p over max(1, its size so far): whichever is stricter.

    The first alone would leave the derivative by a parameter near zero without control.
    """
    for i in range(3 * s.MAX_LANES):
        run.lane_state[i] = 0.0
    for i in range(run.n):
        state = at(row(run, s.Y), i * run.lanes)
        _measure_seeds(run, state[0], state)
    for i in range(run.actives):
        _measure_seeds(run, run.p[run.active[i]], at(run.p, run.parameters + i * run.lanes))
    _measure_seeds(run, 1.0, run.times)
    for i in range(run.n * run.lanes, run.length):
        row(run, s.TOLERANCE)[i] = 1.0
    for lane in range(run.lanes):
        factor = min(run.lane_state[_UNIT + lane], run.lane_state[_RELATIVE + lane])
        _set_tolerance(run, lane, factor if factor > 0 else 1.0)


@loop
def follow_sizes(run: Any) -> None:
    for lane in range(1, run.lanes):
        factor, most = run.lane_state[_FACTOR + lane], run.lane_state[_RELATIVE + lane]
        total = _sum(run, s.SIZE, lane, run.lanes)
        if factor < most and 2 * factor * run.n < total < math.inf:
            _set_tolerance(run, lane, min(total / run.n, most))


@loop
def first_step(run: Any, span: float) -> float:
    y, slope, tolerance = row(run, s.Y), row(run, s.RATE_NOW), row(run, s.TOLERANCE)
    span = min(span, 1e9 * max(abs(run.t), 1.0))  # It may be open-ended.
    size = speed = bend = 0.0
    for i in range(0, run.n * run.lanes, run.lanes):
        scale = tolerance[i] + run.rtol * abs(y[i])
        size, speed = max(size, abs(y[i]) / scale), max(speed, abs(slope[i]) / scale)
    h = min(0.01 * size / speed if min(size, speed) > 1e-5 else 1e-6 * span, span)
    trial, change = row(run, s.POINT), row(run, s.SLOPE_AT)
    for i in range(run.n * run.lanes):
        trial[i] = y[i] + run.direction * h * slope[i]
    rate(run, run.t + run.direction * 0.999 * h, trial, change)
    for i in range(0, run.n * run.lanes, run.lanes):
        bend = max(bend, abs(change[i] - slope[i]) / (tolerance[i] + run.rtol * abs(y[i])) / h)
    h = min(100 * h, (0.01 / max(speed, bend)) ** run.facts[run.method * s.FACTS + s.EXPONENT])
    return max(h, 1e-13 * abs(run.t), 1e-30 * span)


@loop
def _sum(run: Any, total: int, lane: int = 0, lanes: int = 1) -> float:
    """A vector may hold several states, each with all its lanes."""
    result = run.scalars[total + lane]
    while lane + lanes < run.width:
        lane += lanes
        result += run.scalars[total + lane]
    return result


@loop
def squared_error(run: Any) -> float:
    """The worst lane's mean square error, in units of the tolerance; infinite if not a number."""
    estimates = run.facts[run.method * s.FACTS + s.ESTIMATES]
    worst = 0.0
    for lane in range(run.lanes):
        size, error = _sum(run, s.SIZE, lane, run.lanes), _sum(run, s.ERROR, lane, run.lanes)
        second = _sum(run, s.SECOND_ERROR, lane, run.lanes)
        if not size + error + second < math.inf:
            run.culprit = lane
            return math.inf
        if run.method == s.STIFF:
            error = max(error, second)
        elif estimates == 2 and error > 0:
            error *= error / (error + 0.01 * second)
        if error > worst:
            worst, run.culprit = error, lane
    return worst / run.n


@loop
def interpolant_error(run: Any) -> float:
    """As `squared_error`, for the highest term of DOP853's interpolant, if that will be read.

    A fast mode that has died away allows a very long step, of which only the end is accurate.
    Inside, the mode is amplified a thousand times more, and this term shows it.
    """
    sample = min(1 + run.sample, run.samples)
    while sample < run.samples and run.times[sample * run.lanes] == run.t:
        sample += 1
    inside = run.direction * (run.scalars[s.T_NEW] - run.times[sample * run.lanes]) > 0
    if not (inside or run.guards_read_state):
        return 0.0
    make_pieces(run)
    return top_term(run, run.work, run.length, run.n * run.lanes, 1)


@loop
def top_term(run: Any, rows: Any, length: int, count: int, stride: int) -> float:
    """Its mean square over what a sound step allows, in rows of this length."""
    total = 0.0
    for i in range(0, count * stride, stride):
        size = max(abs(rows[s.Y * length + i]), abs(rows[s.Y_NEW * length + i]))
        tolerance = rows[s.TOLERANCE * length + i] + run.rtol * size
        total += (rows[(s.PIECES + 7) * length + i] / tolerance) ** 2
    return total / (run.n * run.lanes * s.TOP_TERM**2)


@loop
def algebraic_error(run: Any) -> float:
    """As `squared_error`, for how far z is from a cubic over the step; 1% of its size will do.

    x may be flat while z swings, as between a rectifier's pulses. Longer steps would pass over the
    next pulse, and leave Newton's method too far from its last solution.
    """
    lanes, size, point = run.lanes, run.observed * run.lanes, row(run, s.POINT)
    time = at(run.watched, 5 * size)
    for k in range(5):
        time[0] = run.scalars[s.T_NEW] if k == 4 else run.t + k / 4 * run.scalars[s.H]
        interpolate(run, s.INTERPOLATE, time[0], point)
        observe(run, time, point, at(run.watched, k * size))
    worst = 0.0
    for i in range(run.n * lanes, size, lanes):
        z = at(run.watched, i)
        bend = abs(z[0] - 4 * z[size] + 6 * z[2 * size] - 4 * z[3 * size] + z[4 * size])
        largest = max(abs(z[0]), abs(z[2 * size]), abs(z[4 * size]))
        worst = max(
            worst, bend / (0.01 * largest + 1e3 * run.atol[0] + _TINY) if bend == bend else 1e4
        )
    return worst ** (0.5 / run.facts[run.method * s.FACTS + s.EXPONENT])


@loop
def growth(run: Any, error: float) -> float:
    """The next step over this one, from its squared error."""
    factor = s.SAFETY * max(error, 1e-40) ** (-0.5 * run.facts[run.method * s.FACTS + s.EXPONENT])
    most = 1.0 if run.rejected else 10.0
    run.rejected = error > 1
    return min(max(factor, 0.2), most)


@loop
def reconsider_method(run: Any, remaining: float) -> None:
    """Go stiff when stability sets the step, and back when an explicit step would be stable.

    Each return doubles the patience, which bounds the cost of a wrong guess.
    """
    stability, h = run.facts[s.STABILITY], abs(run.scalars[s.H])
    if run.method == s.EXPLICIT:
        limited = h * h * _sum(run, s.RATE_GAP) > (0.25 * stability) ** 2 * _sum(run, s.STATE_GAP)
        other = limited and remaining > (s.FEWEST_LEFT if run.sparse else 0) * h
        if other and not run.costlier:
            ask(run, s.APPRAISE, 0)
        other = other and remaining > run.worthwhile * h
    else:
        other = h * run.radius < run.costlier * stability
    run.streak = run.streak + 2 if other else max(run.streak - 1, 0)
    if run.streak > 2 * run.patience:
        run.streak = 0
        if run.method == s.STIFF:
            run.patience *= 2
            rate(run, run.t, row(run, s.Y), row(run, s.RATE_NOW))
        run.method = 1 - run.method
        connect(run, False)
