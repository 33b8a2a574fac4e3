"""Floors under a relative tolerance, for the entries whose digits cannot all be had.

- Noise. An entry is held to no less than the rounding noise in its step (`noise.py`).
- Birth. An entry that leaves zero as tᵏ has the same relative error however short the step. It is
  held to the size that it is about to have, which dilutes that error.
- A front. Ahead of it the entries of a field are hundreds of orders below the rest. Until it comes,
  they are held to a small part of the field's largest (`fields.py`).
- Extinction. An entry that reaches zero in a finite time is held to a small part of its peak.

Each floor is in the unit of its own entry. With a given `atol` only the first applies. Floors are
reviewed when a step is rejected, and now and then otherwise.
"""

import math

from ....kernels.kernel import Doubles
from ....kernels.native.tools import copy, fill, loop
from ...events.guards import evaluate_guards, margin
from ...native.formulas import SLACK, UNDERFLOW, allowed_error, shortest_step
from ...native.records import SolverState
from ...native.solution import evaluate_rate, next_sample_time
from ..instants import least_step
from .noise import is_singular, measure_noise
from .weights import start_tolerances

_STEEP = 1e4  # An entry that grows so many times in one step is being born.
_HOPS = 32  # How far from its source a birth is foreseen.
_FRONT = 1e-6  # Ahead of a front, an entry is below this part of its field's largest.
# Steps between reviews: at least so many while nothing is found, and then with noise or a field.
_QUIET, _NOISY, _SPREADING = 64, 8, 16


@loop
def start_floors(solver: SolverState) -> None:
    control, work = solver.control, solver.work
    control.review_at = _SPREADING if solver.settings.has_fields else _QUIET
    control.born, control.expiry, control.last_error = solver.span.start, 0.0, math.inf
    fill(control.algebraic_floor, UNDERFLOW, solver.size.observed - solver.size.n)
    for j in range(solver.size.n * solver.size.lanes):
        work.noise[j] = work.expected[j] = work.lasting[j] = 0.0
    start_tolerances(solver)
    if solver.settings.has_fields:
        _set_floors(solver, work.noise)


@loop
def review_accepted(solver: SolverState) -> None:
    """Measure the noise, and take away the floors of entries that have grown out of them."""
    control, step, work = solver.control, solver.step, solver.work
    age, waiting, noisy = abs(step.t_new - control.born), False, False
    measure_noise(solver, work.y, True, abs(step.h))
    for j in range(solver.size.n * solver.size.lanes):
        size = abs(work.y_new[j])
        noise = max(work.measured[j], 0.3 * work.noise[j])  # One measurement may miss it.
        rest = allowed_error(work.base[j] + UNDERFLOW, work.relative[j], size, size)
        work.noise[j] = noise if noise > rest else 0.0
        slowed = abs(work.y_new[j] - work.y[j]) * age < abs(step.h * work.y[j])
        if slowed or age >= control.expiry or size >= work.expected[j]:
            work.expected[j] = 0.0
        if size >= work.lasting[j]:
            work.lasting[j] = 0.0
        noisy |= work.noise[j] > 0
        waiting |= work.expected[j] > 0
    _allow_extinction(solver)
    waiting |= noisy and abs(step.h) < 1e8 * shortest_step(step.t)  # A pole may be near.
    gap = max(_QUIET, int(0.25 * solver.progress.steps))
    gap = 1 if waiting else _NOISY if noisy else _SPREADING if solver.settings.has_fields else gap
    control.review_at = solver.progress.steps + gap
    _set_floors(solver, work.noise)


@loop
def review_rejected(solver: SolverState, error: float, again: bool) -> None:
    """Look for what a shorter step would not cure. The next one has the length `control.h`."""
    control, work, settings = solver.control, solver.work, solver.settings
    sound = error * solver.size.n * settings.rtol**2 < 1e-2  # Each entry has a right digit.
    # A root's error does not fall with the step. Its floor then stays, while the step shrinks.
    stuck = again and sound and error > 0.25 * control.last_error
    control.last_error = 0.0 if stuck else error
    births = settings.unit_free and not stuck and _any_birth(solver)
    early = abs(solver.step.t - control.restarted) < 1e4 * control.h  # Or it is a pole ahead.
    short = settings.unit_free and control.h < 1e3 * shortest_step(solver.step.t)
    singular = early and short and is_singular(solver)
    if singular:
        _allow_singularity(solver)
    if births:
        _expect_births(solver)
    elif not _any_birth(solver):
        forget_births(solver)
    if sound:
        _allow_extinction(solver)
    if births or again or singular:
        measure_noise(solver, work.relaxed if births else work.y, sound and not births, control.h)
        for j in range(solver.size.n * solver.size.lanes):
            work.measured[j] = max(work.measured[j], work.noise[j])
        control.review_at = 0
        _set_floors(solver, work.measured)


@loop
def forget_births(solver: SolverState) -> None:
    """Those that a longer try of this step foresaw. It may have carried a pulse past its end."""
    if solver.control.born == solver.step.t and solver.control.expiry > 0:
        fill(solver.work.expected, 0.0, solver.size.n * solver.size.lanes)
        solver.control.expiry = 0.0
        _set_floors(solver, solver.work.noise)


@loop
def _set_floors(solver: SolverState, noise: Doubles) -> None:
    work, lanes, rtol = solver.work, solver.size.lanes, solver.settings.rtol
    for j in range(solver.size.n * lanes):
        work.floor[j] = UNDERFLOW + noise[j] + rtol * max(work.expected[j], work.lasting[j])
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
def _any_birth(solver: SolverState) -> bool:
    work, found = solver.work, False
    for j in range(solver.size.n * solver.size.lanes):
        least = _STEEP * abs(work.y[j]) + work.base[j] + work.noise[j] + UNDERFLOW
        found |= abs(work.y_new[j]) > least
    return found


@loop
def _is_cornered(solver: SolverState) -> bool:
    return solver.settings.unit_free != 0 and solver.control.h <= 16 * least_step(solver)


@loop
def _expect_births(solver: SolverState) -> None:
    """Look ahead by the time scale that the next step presumes, but not past a sample."""
    control, work, rtol, t = solver.control, solver.work, solver.settings.rtol, solver.step.t
    ahead = control.h * rtol**-solver.method.exponent
    control.born, control.expiry = t, min(ahead, abs(next_sample_time(solver) - t))
    control.expiry = _before_switches(solver, control.expiry)
    fill(work.expected, 0.0, solver.size.n * solver.size.lanes)
    # The first two hops need no floor, unless a source is itself a high power.
    _foresee(solver, control.expiry, min(control.h / control.expiry, 1.0) ** 2, work.expected)
    # A jump of the rate that no guard has found is passed by the shortest step.
    for j in range(solver.size.n * solver.size.lanes if _is_cornered(solver) else 0):
        if _STEEP * abs(work.y[j]) < abs(work.y_new[j]) < math.inf:
            work.expected[j] = abs(work.y_new[j]) / rtol


@loop
def _before_switches(solver: SolverState, horizon: float) -> float:
    """A horizon before which no guard crosses at the present rates, and so changes the model."""
    work, lanes, values, reach = solver.work, solver.size.lanes, solver.location.trial, horizon
    while solver.size.guards and reach > 1e-12 * horizon:
        move, crossed = 0.999 * solver.span.direction * reach, False
        for j in range(0, solver.size.n * lanes, lanes):
            work.y_point[j] = work.y[j] + move * work.rate[j]
        evaluate_guards(solver, solver.step.t + move, work.y_point, values)
        for guard in range(solver.size.guards):
            crossed |= solver.guards.side[guard] != 0 and margin(solver, guard, values[guard]) < 0
        if not crossed:
            return reach
        reach *= 0.25
    return horizon


@loop
def _allow_singularity(solver: SolverState) -> None:
    """No step resolves it. If it is integrable, what follows dilutes the error."""
    horizon = min(1e11 * solver.control.h, abs(solver.span.end - solver.step.t))
    _foresee(solver, horizon, 1.0, solver.work.lasting)


@loop
def _allow_extinction(solver: SolverState) -> None:
    """Steps that shrink to rounding have met a root, as when y′ = −∛y reaches zero."""
    work = solver.work
    for j in range(solver.size.n * solver.size.lanes if _is_cornered(solver) else 0):
        size = max(abs(work.y[j]), abs(work.y_new[j]))
        if size < SLACK * work.peak[j] and abs(work.y_new[j] - work.y[j]) > SLACK * size:
            work.lasting[j] = SLACK * work.peak[j]


@loop
def _foresee(solver: SolverState, horizon: float, near: float, sizes: Doubles) -> None:
    """Put in `sizes` those that newborn entries will have, and in `relaxed` that whole state.

    An entry that is k hops from a source gets the leading term of its Taylor series, H f / k, by a
    Picard iteration; `near` is a factor for the first two hops. A secant damps each move as the
    backward Euler rule would, so that no fast entry overshoots.
    """
    work, entries = solver.work, solver.size.n * solver.size.lanes
    x, rate, used = work.relaxed, work.slope, work.measured
    reach = 0.999 * solver.span.direction * horizon
    copy(x, work.y, entries)
    fill(used, 0.0, entries)
    for hop in range(1, _HOPS + 1):
        evaluate_rate(solver, solver.step.t + reach, x, rate)
        reached = False
        for j in range(entries):
            if _STEEP * used[j] < abs(rate[j]) < math.inf:
                x[j], reached = work.y[j] + reach / hop * rate[j], True
        if not reached:
            break
        evaluate_rate(solver, solver.step.t + reach, x, work.defect)
        for j in range(entries):
            if _STEEP * used[j] < abs(rate[j]) < math.inf:
                used[j], feedback = abs(rate[j]), abs(work.defect[j] - rate[j])
                damping = used[j] / (used[j] + feedback) if feedback < math.inf else 0.0
                x[j] = work.y[j] + damping * (x[j] - work.y[j])
                if abs(x[j]) > _STEEP * abs(work.y[j]):
                    lasts = min(10 * abs(work.defect[j]) / used[j], 1.0)  # The rate may not.
                    sizes[j] = (near if hop <= 2 else 1.0) * lasts * abs(x[j])
