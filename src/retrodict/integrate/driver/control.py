"""Step size control: tolerances, the first step, error norms, and automatic stiffness detection.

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
from ..native.solution import evaluate_rate, interpolate, make_dense_output, observe

_TINY = 1e-290


@loop
def _set_tolerance(solver: SolverState, lane: int, factor: float) -> None:
    solver.control.atol_factor[lane] = factor
    for i in range(solver.size.n):
        tolerance = max(solver.settings.atol[i] * factor, _TINY)
        solver.work.tolerance[i * solver.size.lanes + lane] = tolerance


@loop
def start_tolerances(solver: SolverState) -> None:
    """`atol` applies to p·∂y/∂p, or to ∂y/∂p over max(1, its size so far): whichever is stricter.

    The first alone would leave the derivative by a parameter near zero without control. Each lane's
    seeds, which are its derivatives of the start and of the parameters, say what p is.
    """
    size, parameters = solver.size, at(solver.model.p, solver.size.parameters)
    for lane in range(size.lanes):
        seed = relative = abs(solver.span.times[lane]) if lane else 0.0
        for i in range(size.n + size.actives if lane else 0):
            dual = at(solver.work.y, i * size.lanes)
            if i >= size.n:
                dual = at(parameters, (i - size.n) * size.lanes)
            if dual[lane] != 0:
                seed = max(seed, abs(dual[lane]))
                relative = max(relative, abs(dual[lane] / dual[0]))
        solver.control.atol_ceiling[lane] = relative
        _set_tolerance(solver, lane, min(seed, relative) if min(seed, relative) > 0 else 1.0)
    for i in range(size.n * size.lanes, size.length):
        solver.work.tolerance[i] = 1.0


@loop
def follow_sizes(solver: SolverState) -> None:
    """Loosen the tolerance of derivatives that have grown in the step just taken."""
    control, size = solver.control, solver.size
    for lane in range(1, size.lanes):
        factor, most = control.atol_factor[lane], control.atol_ceiling[lane]
        total = _sum(solver, solver.norms.size, lane, size.lanes)
        if factor < most and 2 * factor * size.n < total < math.inf:
            _set_tolerance(solver, lane, min(total / size.n, most))


@loop
def first_step(solver: SolverState) -> float:
    """From the sizes of y, y′ and y″, the last by a trial Euler step."""
    work, t, direction = solver.work, solver.progress.t, solver.span.direction
    y, rate, rtol, lanes = work.y, work.rate, solver.settings.rtol, solver.size.lanes
    span = min(abs(solver.span.end - t), 1e9 * max(abs(t), 1.0))  # It may be open-ended.
    size = speed = bend = 0.0
    for i in range(0, solver.size.n * lanes, lanes):
        scale = allowed_error(work.tolerance[i], rtol, y[i], y[i])
        size, speed = max(size, abs(y[i]) / scale), max(speed, abs(rate[i]) / scale)
    h = min(0.01 * size / speed if min(size, speed) > 1e-5 else 1e-6 * span, span)
    for i in range(solver.size.n * lanes):
        work.y_point[i] = y[i] + direction * h * rate[i]
    evaluate_rate(solver, t + direction * 0.999 * h, work.y_point, work.slope)
    for i in range(0, solver.size.n * lanes, lanes):
        scale = allowed_error(work.tolerance[i], rtol, y[i], y[i])
        bend = max(bend, abs(work.slope[i] - rate[i]) / scale / h)
    h = min(100 * h, (0.01 / max(speed, bend)) ** solver.method.exponent)
    return max(h, 1e-13 * abs(t), 1e-30 * span)


@loop
def _sum(solver: SolverState, norm: Doubles, lane: int, stride: int) -> float:
    """Over every `stride`th entry: a SIMD vector may hold several states, each with its lanes."""
    total = norm[lane]
    while lane + stride < solver.size.width:
        lane += stride
        total += norm[lane]
    return total


@loop
def squared_error(solver: SolverState) -> float:
    """The worst lane's mean square error, in units of the tolerance; infinite if not a number."""
    norms, lanes, worst = solver.norms, solver.size.lanes, 0.0
    for lane in range(lanes):
        size, error = _sum(solver, norms.size, lane, lanes), _sum(solver, norms.error, lane, lanes)
        rough = _sum(solver, norms.rough_error, lane, lanes)
        defect = _sum(solver, norms.defect, lane, lanes)
        if not size + error + rough + defect < math.inf:
            solver.progress.culprit = lane
            return math.inf
        if rough or defect:  # Or its division would delay every step.
            error = formulas.combined_error(error, rough, defect)
        if error > worst:
            worst, solver.progress.culprit = error, lane
    return worst / solver.size.n


@loop
def dense_error(solver: SolverState) -> float:
    """As `squared_error`, for a dense output with stages of its own; 0 if it will not be read."""
    span, lanes = solver.span, solver.size.lanes
    sample = min(1 + solver.progress.sample, span.samples)
    while sample < span.samples and span.times[sample * lanes] == solver.progress.t:
        sample += 1
    inside = span.direction * (solver.step.t_new - span.times[sample * lanes]) > 0
    if not (inside or solver.settings.guards_read_state):
        return 0.0
    make_dense_output(solver)
    return _sum(solver, solver.norms.dense_error, 0, 1) / (solver.size.n * lanes)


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
    worst = 0.0
    for i in range(solver.size.n * lanes, size, lanes):
        z = at(outputs, i)
        bend = abs(z[0] - 4 * z[size] + 6 * z[2 * size] - 4 * z[3 * size] + z[4 * size])
        largest = max(abs(z[0]), abs(z[2 * size]), abs(z[4 * size]))
        allowed = 0.01 * largest + 1e3 * solver.work.tolerance[0]
        worst = max(worst, bend / allowed if bend == bend else 1e4)
    return worst ** (0.5 / solver.method.exponent)


@loop
def reconsider_method(solver: SolverState, left: float) -> None:
    """Go stiff when stability sets the step, and back when an explicit step would be stable.

    Each return doubles the patience, which bounds the cost of a wrong guess.
    """
    control, settings, h = solver.control, solver.settings, abs(solver.step.h)
    other = favours_explicit(h, control.radius, settings.stability, settings.stiff_cost)
    if not solver.method.stiff:
        rates = _sum(solver, solver.norms.rate_gap, 0, 1)
        states = _sum(solver, solver.norms.state_gap, 0, 1)
        other = favours_stiff(h, left, rates, states, settings.stability, settings.worthwhile)
        if other and not settings.stiff_cost:
            ask(solver, codes.APPRAISE, 0)
            other = favours_stiff(h, left, rates, states, settings.stability, settings.worthwhile)
    control.streak = formulas.next_streak(control.streak, other)
    if formulas.changes_method(control.streak, control.patience):
        if solver.method.stiff:
            control.patience *= 2
            evaluate_rate(solver, solver.progress.t, solver.work.y, solver.work.rate)
        control.method, control.streak, control.h_before = 1 - control.method, 0, 0.0
        connect(solver, False)
