"""Floors under a relative tolerance, for the entries whose digits cannot all be had.

- Rounding noise. The rate of a balance is a difference of large terms, and shorter steps make it no
  more accurate. The noise is measured, as by Moré & Wild (2011), SIAM J. Sci. Comput. 33, 1292.
- Birth. An entry that leaves zero as tᵏ has the same relative error however short the step. It is
  held to the size that it is about to have, which dilutes that error.
- A front. Ahead of it the entries of a field are hundreds of orders below the rest. Until it comes,
  they are held to a small part of the field's largest.
- Extinction. An entry that reaches zero in a finite time is held to a small part of its peak.

Each floor is in the unit of its own entry. With a given `atol` only the first applies. Floors are
reviewed when a step is rejected, and now and then otherwise.
"""

import math

from ...kernels.kernel import Doubles
from ...kernels.native.tools import copy, fill, loop
from ..native.formulas import SLACK, ULP, UNDERFLOW, allowed_error, jitter, shortest_step
from ..native.host import rounded
from ..native.records import SolverState
from ..native.solution import evaluate_rate, next_sample_time, solve_linear
from .instants import least_step
from .tolerances import start_tolerances

_MARGIN = 10.0  # A floor, over the noise that was measured.
_STEEP = 1e4  # An entry that grows so many times in one step is being born.
_HOPS = 32  # How far from its source a birth is foreseen.
_FRONT = 1e-6  # Ahead of a front, an entry is below this part of its field's largest.
# Steps between reviews: at least so many while nothing is found, and then with noise or a field.
_QUIET, _NOISY, _SPREADING = 64, 8, 16


@loop
def start_floors(solver: SolverState) -> None:
    control = solver.control
    control.review_at, control.born, control.expiry = _QUIET, solver.span.start, 0.0
    control.last_error = math.inf
    fill(control.algebraic_floor, UNDERFLOW, solver.size.observed - solver.size.n)
    fill(solver.work.noise, 0.0, solver.size.length)
    fill(solver.work.expected, 0.0, solver.size.length)
    start_tolerances(solver)
    _set_floors(solver, solver.work.noise)


@loop
def review_accepted(solver: SolverState) -> None:
    """Measure the noise, and take away the floors of entries that have grown out of them."""
    control, step, work, rtol = solver.control, solver.step, solver.work, solver.settings.rtol
    age, waiting, noisy = abs(step.t_new - control.born), False, False
    _measure_noise(solver, work.y, math.sqrt(1e-5 * rtol), abs(step.h))
    for j in range(solver.size.n * solver.size.lanes):
        size = abs(work.y_new[j])
        # Noise that is a staircase may hide between two of its stairs, so it is forgotten slowly.
        noise = max(work.measured[j], 0.3 * work.noise[j])
        rest = allowed_error(work.base[j], work.relative[j], size, size)
        work.noise[j] = noise if noise > 0.1 * rest + UNDERFLOW else 0.0
        noisy |= work.noise[j] > 0
        slowed = abs(work.y_new[j] - work.y[j]) * age < abs(step.h * work.y[j])
        over = control.expiry < math.inf and (slowed or age >= control.expiry)
        if over or size >= work.expected[j]:
            work.expected[j] = 0.0
        waiting |= work.expected[j] > 0
    control.expiry = control.expiry if waiting else 0.0
    _allow_extinction(solver)
    gap = _NOISY if noisy else _SPREADING if solver.settings.has_fields else _QUIET
    if gap == _QUIET:
        gap = max(gap, int(0.25 * solver.progress.steps))
    control.review_at = solver.progress.steps + (1 if 0 < control.expiry < math.inf else gap)
    _set_floors(solver, work.noise)


@loop
def review_rejected(solver: SolverState, error: float, again: bool) -> None:
    """Look for what a shorter step would not cure. The next one has the length `control.h`."""
    control, work, rtol = solver.control, solver.work, solver.settings.rtol
    point, trusted = work.y, error * solver.size.n * rtol**2 < 1e-2  # Each entry has a right digit.
    # A root's error does not fall with the step. Its floor then stays, while the step shrinks.
    stuck = again and trusted and error > 0.25 * control.last_error
    control.last_error = 0.0 if stuck else error
    births = solver.settings.unit_free and not stuck and _any_birth(solver)
    if not (births or again):
        return
    if births:
        point = work.relaxed
        _foresee(solver, point)
        _allow_jumps(solver)
    if trusted:
        _allow_extinction(solver)
    _measure_noise(solver, point, math.sqrt(1e-5 * rtol) * (trusted and not births), control.h)
    for j in range(solver.size.n * solver.size.lanes):
        work.measured[j] = max(work.measured[j], work.noise[j])
    control.review_at = 0
    _set_floors(solver, work.measured)


@loop
def _set_floors(solver: SolverState, noise: Doubles) -> None:
    work, lanes, rtol = solver.work, solver.size.lanes, solver.settings.rtol
    for j in range(solver.size.n * lanes):
        work.floor[j] = UNDERFLOW + noise[j] + rtol * work.expected[j]
    for lane in range(lanes if solver.settings.has_fields else 0):
        largest = work.slope  # By field.
        fill(largest, 0.0, solver.size.n)
        for i in range(solver.size.n):
            j, field = i * lanes + lane, int(solver.settings.fields[i])
            largest[field] = max(largest[field], abs(work.y[j]), work.expected[j])
        for i in range(solver.size.n):
            j, front = i * lanes + lane, _FRONT * largest[int(solver.settings.fields[i])]
            work.floor[j] += rtol * front * (work.peak[j] < front)
    for j in range(solver.size.n * lanes):
        work.tolerance[j] = work.base[j] + work.floor[j]


@loop
def _measure_noise(solver: SolverState, point: Doubles, spacing: float, h: float) -> None:
    """Leave in `measured` the floors that noise near this point sets, for a step of the length h.

    Noise is the second difference of the rate along the step, at a `spacing` so small that the
    rate is a line, with the middle point moved by a rounding error. A stiff method damps it.
    """
    step, work, entries = solver.step, solver.work, solver.size.n * solver.size.lanes
    found, bend = work.measured, work.defect
    fill(found, 0.0, entries)
    # Near a pole the rate is noisy too, and there the steps must go on shrinking until they fail.
    for trial in range(2 if h > 1e3 * shortest_step(step.t) else 0):
        fill(bend, 0.0, entries)
        for k in range(3):
            _evaluate_beside(solver, point, k * spacing, trial, k == 1)
            for j in range(entries):
                bend[j] += (-2.0 if k == 1 else 1.0) * work.slope[j]
        scale = h
        if solver.method.stiff:  # W⁻¹ is about γh where nothing is damped.
            copy(work.slope, bend, entries)
            solve_linear(solver, work.slope, bend)
            scale = 5 * min(1.0, h / abs(step.h))
        for j in range(entries):
            if abs(bend[j]) < math.inf:
                found[j] = max(found[j], _MARGIN * scale * abs(bend[j]))


@loop
def _evaluate_beside(
    solver: SolverState, point: Doubles, part: float, trial: int, shaken: bool
) -> None:
    """The rate a part of the step from a point; if `shaken`, with rounding errors."""
    work, size, p, terms = solver.work, solver.size, solver.model.p, solver.model.terms
    seed, t = 2 * solver.progress.steps + trial, solver.step.t + (0.25 * (1 + trial) + part) * solver.step.h
    for i in range(size.n):
        for j in range(i * size.lanes, (i + 1) * size.lanes):
            most = abs(point[j]) * rounded(solver, i)
            move = part * max(-most, min(most, work.y_new[j] - work.y[j])) if part else 0.0
            work.y_point[j] = point[j] + (move + shaken * jitter(j, seed) * most)
    for i in range(size.terms):
        terms[i] = p[rounded(solver, size.n + i)]
        p[rounded(solver, size.n + i)] *= 1 + shaken * jitter(size.length + i, seed)
    evaluate_rate(solver, t * (1 + shaken * ULP), work.y_point, work.slope)
    for i in range(size.terms):
        p[rounded(solver, size.n + i)] = terms[i]


@loop
def _any_birth(solver: SolverState) -> bool:
    work, found = solver.work, False
    for j in range(solver.size.n * solver.size.lanes):
        grown = abs(work.y_new[j])
        found |= grown > _STEEP * abs(work.y[j]) and grown > work.base[j] + work.noise[j] + UNDERFLOW
    return found


@loop
def _foresee(solver: SolverState, x: Doubles) -> None:
    """Set the sizes that newborn entries are about to have, and leave that state in x.

    The horizon H is the time scale that the next step presumes, and ends at any sample. An entry
    that is k hops from a source gets the leading term of its Taylor series, H f / k, by a Picard
    iteration. A secant damps that as the backward Euler rule would, so no fast entry overshoots.
    """
    control, work, t = solver.control, solver.work, solver.step.t
    entries, rate, used = solver.size.n * solver.size.lanes, work.slope, work.measured
    ahead = control.h * solver.settings.rtol**-solver.method.exponent
    horizon = min(ahead, abs(next_sample_time(solver) - t))
    time = t + 0.999 * solver.span.direction * horizon
    copy(x, work.y, entries)
    fill(used, 0.0, entries)
    if control.expiry < math.inf:
        fill(work.expected, 0.0, entries)
        control.born, control.expiry = t, horizon
    for hop in range(1, _HOPS + 1):
        evaluate_rate(solver, time, x, rate)
        reached = False
        for j in range(entries):
            if _STEEP * used[j] < abs(rate[j]) < math.inf:
                x[j], reached = work.y[j] + solver.span.direction * horizon / hop * rate[j], True
        if not reached:
            break
        evaluate_rate(solver, time, x, work.defect)
        # The first two hops have no need of a floor, unless a source itself is a high power.
        part = min(control.h / horizon, 1.0) ** 2 if hop <= 2 else 1.0
        for j in range(entries):
            if _STEEP * used[j] < abs(rate[j]) < math.inf:
                used[j], feedback = abs(rate[j]), abs(work.defect[j] - rate[j])
                damping = used[j] / (used[j] + feedback) if feedback < math.inf else 0.0
                x[j] = work.y[j] + damping * (x[j] - work.y[j])
                if abs(x[j]) > _STEEP * abs(work.y[j]):
                    work.expected[j] = part * abs(x[j])


@loop
def _is_cornered(solver: SolverState) -> bool:
    return solver.control.h <= 16 * least_step(solver)


@loop
def _allow_jumps(solver: SolverState) -> None:
    """A jump of the rate that no guard has found may start a birth. It is passed at rounding's size."""
    work = solver.work
    for j in range(solver.size.n * solver.size.lanes * _is_cornered(solver)):
        if _STEEP * abs(work.y[j]) < abs(work.y_new[j]) < math.inf:
            work.expected[j] = abs(work.y_new[j]) / solver.settings.rtol


@loop
def _allow_extinction(solver: SolverState) -> None:
    """Steps that shrink to rounding have met a root, as when y′ = −∛y reaches zero."""
    work = solver.work
    short = solver.settings.unit_free and _is_cornered(solver)
    for j in range(solver.size.n * solver.size.lanes if short else 0):
        size = max(abs(work.y[j]), abs(work.y_new[j]))
        if size < SLACK * work.peak[j] and abs(work.y_new[j] - work.y[j]) > SLACK * size:
            work.expected[j], solver.control.expiry = SLACK * work.peak[j], math.inf
