"""Step size control: the first step, error norms, and automatic stiffness detection.

Hairer, Nørsett & Wanner (1993), §II.4, and Hairer & Wanner (1996), §IV.2. The formulas that an
ensemble's SIMD lanes need too are in `native/formulas.py`.
"""

import math

from ...kernels.kernel import Doubles
from ...kernels.native.tools import at, loop
from ..native import codes, formulas
from ..native.formulas import allowed_error, favours_explicit, favours_stiff
from ..native.host import ask, connect
from ..native.records import SolverState
from ..native.solution import (
    evaluate_rate,
    interpolate,
    lane_sum,
    make_dense_output,
    next_sample_time,
    observe,
)


@loop
def first_step(solver: SolverState) -> float:
    """From the sizes of y, y′ and y″, the last by a trial Euler step.

    Without `atol` they give a time scale, to which a state that is zero has nothing to say.
    """
    work, t, direction = solver.work, solver.progress.t, solver.span.direction
    y, rate, rtol, lanes = work.y, work.rate, solver.settings.rtol, solver.size.lanes
    span = abs(solver.span.end - t)
    span = span if span < 1e299 else 1e9 * max(abs(t), 1.0)  # It may be open-ended.
    size = speed = bend = 0.0
    for i in range(0, solver.size.n * lanes, lanes):
        weight = _first_weight(solver, i)
        size, speed = max(size, abs(y[i]) * weight), max(speed, abs(rate[i]) * weight)
    usable = min(size, speed * span) > 1e-5
    h = max(min(0.01 * size / speed if usable else 1e-6 * span, span), 1e-30 * span)
    for i in range(solver.size.n * lanes):
        work.y_point[i] = y[i] + direction * h * rate[i]
    evaluate_rate(solver, t + direction * 0.999 * h, work.y_point, work.slope)
    for i in range(0, solver.size.n * lanes, lanes):
        bend = max(bend, abs(work.slope[i] - rate[i]) * _first_weight(solver, i) / h)
    if solver.settings.unit_free:
        pace = max(speed * rtol, math.sqrt(bend * rtol))
        h = min(100 * h, (0.01 * rtol) ** solver.method.exponent / pace)
    else:
        h = min(100 * h, (0.01 / max(speed, bend)) ** solver.method.exponent)
    return max(h, 1e-13 * abs(t), 1e-30 * span, 1e-190)


@loop
def _first_weight(solver: SolverState, i: int) -> float:
    y, rtol = solver.work.y[i], solver.settings.rtol
    unborn = solver.settings.unit_free and y == 0
    return 0.0 if unborn else 1 / allowed_error(solver.work.tolerance[i], rtol, y, y)


@loop
def squared_error(solver: SolverState) -> float:
    """The worst lane's mean square error, in units of the tolerance; infinite if not a number."""
    norms, lanes, worst = solver.norms, solver.size.lanes, 0.0
    for lane in range(lanes):
        size, error = (
            lane_sum(solver, norms.size, lane, lanes),
            lane_sum(solver, norms.error, lane, lanes),
        )
        rough = lane_sum(solver, norms.rough_error, lane, lanes)
        defect = lane_sum(solver, norms.defect, lane, lanes)
        if not size + error + rough + defect < math.inf:
            solver.progress.culprit = lane
            return math.inf
        if rough or defect:  # Or its division would delay every step.
            error = formulas.combined_error(error, rough, defect)
        if error > worst:
            worst, solver.progress.culprit = error, lane
    return worst / solver.size.n


@loop
def stable_step(solver: SolverState) -> float:
    """As the step just tried shows it; infinite if the solve need not be wary of that."""
    if solver.method.stiff or not solver.settings.wary:
        return math.inf
    rates = lane_sum(solver, solver.norms.rate_gap, 0, 1)
    states = lane_sum(solver, solver.norms.state_gap, 0, 1)
    return formulas.stable_step(rates, states, solver.settings.stability)


@loop
def dense_error(solver: SolverState) -> float:
    """As `squared_error`, for a dense output with stages of its own; 0 if it will not be read."""
    inside = solver.span.direction * (solver.step.t_new - next_sample_time(solver)) > 0
    if not (inside or solver.settings.guards_read_state):
        return 0.0
    make_dense_output(solver)
    return lane_sum(solver, solver.norms.dense_error, 0, 1) / (solver.size.n * solver.size.lanes)


@loop
def algebraic_error(solver: SolverState) -> float:
    """As `squared_error`, for how far z is from a cubic over the step; 1% of its size will do.

    x may be flat while z swings, as between a rectifier's pulses. Longer steps would pass over the
    next pulse, and leave Newton's method too far from its last solution.
    """
    step, time, outputs = solver.step, solver.algebraic.time, solver.algebraic.outputs
    lanes, size = solver.size.lanes, solver.size.observed * solver.size.lanes
    for k in range(5):
        time[0] = step.t_new if k == 4 else step.t + k / 4 * step.h
        interpolate(solver, time[0], solver.work.y_point)
        observe(solver, time, solver.work.y_point, at(outputs, k * size))
    worst, shaken, floors, settings = 0.0, False, solver.control.algebraic_floor, solver.settings
    for i in range(solver.size.observed - solver.size.n):
        z = at(outputs, (solver.size.n + i) * lanes)
        bend = abs(z[0] - 4 * z[size] + 6 * z[2 * size] - 4 * z[3 * size] + z[4 * size])
        largest = max(abs(z[0]), abs(z[2 * size]), abs(z[4 * size]))
        least = 10 * settings.rtol * abs(z[0]) if settings.unit_free else 1e3 * settings.atol[0]
        floors[i] = max(floors[i], least)
        if bend > 0.01 * largest + floors[i]:  # It may be rounding noise.
            if not shaken:
                _observe_shaken(solver, at(outputs, 5 * size))
            floors[i], shaken = max(floors[i], 1e3 * abs(z[5 * size] - z[4 * size])), True
        worst = max(worst, bend / (0.01 * largest + floors[i]) if bend == bend else 1e4)
    return worst ** (0.5 / solver.method.exponent)


@loop
def _observe_shaken(solver: SolverState, outputs: Doubles) -> None:
    """The outputs at `y_point` again, with it and its time moved by a rounding error."""
    time, point = solver.algebraic.time, solver.work.y_point
    time[0] -= solver.span.direction * min(formulas.ULP * abs(time[0]), abs(solver.step.h))
    for j in range(solver.size.n * solver.size.lanes):
        point[j] += formulas.jitter(j, solver.progress.steps) * point[j]
    observe(solver, time, point, outputs)


@loop
def _is_calm(solver: SolverState) -> bool:
    """Whether no state moves by much in a step.

    A fast mode then sets the step although it is stable: an explicit method loses order on it.
    """
    work = solver.work
    for i in range(0, solver.size.n * solver.size.lanes, solver.size.lanes):
        if abs(solver.step.h * work.rate[i]) > 0.01 * abs(work.y[i]):
            return False
    return True


@loop
def reconsider_method(solver: SolverState, left: float) -> None:
    """Go stiff when stability sets the step, and back when an explicit step would be stable.

    Each return doubles the patience, which bounds the cost of a wrong guess.
    """
    control, settings, h = solver.control, solver.settings, abs(solver.step.h)
    other = favours_explicit(h, control.radius, settings.stability, settings.stiff_cost)
    if not solver.method.stiff:
        rates = lane_sum(solver, solver.norms.rate_gap, 0, 1)
        states = lane_sum(solver, solver.norms.state_gap, 0, 1)
        other = favours_stiff(h, left, rates, states, settings.stability, settings.worthwhile)
        if other and not settings.stiff_cost:
            ask(solver, codes.APPRAISE, 0)
            other = favours_stiff(h, left, rates, states, settings.stability, settings.worthwhile)
        overdue = settings.unit_free and solver.progress.steps > 32 * control.patience
        near = favours_stiff(h, left, rates, states, settings.stability / 3, settings.worthwhile)
        if overdue and near and settings.stiff_cost and _is_calm(solver):
            control.streak, other = 2 * control.patience, True
    control.streak = formulas.next_streak(control.streak, other)
    if formulas.changes_method(control.streak, control.patience):
        if solver.method.stiff:
            control.patience *= 2
            evaluate_rate(solver, solver.progress.t, solver.work.y, solver.work.rate)
        control.method, control.streak, control.h_before = 1 - control.method, 0, 0.0
        connect(solver, False)
