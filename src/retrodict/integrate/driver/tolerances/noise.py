"""Rounding noise in a model's rates, measured as by Moré & Wild (2011), SIAM J. Sci. Comput. 33.

The rate of a balance is a difference of large terms, and no step is short enough to resolve what
their rounding leaves. Noise is taken to be the rate's second difference along the step, at a
spacing so small that the rate is a line, with the middle point shaken by rounding errors. That asks
nothing of the model but its rate, so it serves derivatives, DAEs and opaque code alike.
"""

import math

from ....kernels.kernel import Doubles
from ....kernels.native.tools import copy, fill, loop
from ...native.formulas import SLACK, ULP, jitter, shortest_step
from ...native.host import factorise, rounded
from ...native.records import SolverState
from ...native.solution import evaluate_rate, solve_linear

_MARGIN = 100.0  # A floor over the noise. Steps grow only while errors are well below it.


@loop
def measure_noise(solver: SolverState, point: Doubles, along: bool, h: float) -> None:
    """Leave in `measured` the floors that noise near a point sets, for a step of the length h.

    The points are very close, unless the step that was tried is sound enough to look `along`.
    """
    step, work, entries = solver.step, solver.work, solver.size.n * solver.size.lanes
    spacing, bend = math.sqrt(1e-5 * solver.settings.rtol) if along else 1e-9, work.defect
    fill(work.measured, 0.0, entries)
    if solver.settings.external:  # It keeps its factors to itself.
        factorise(solver, 5 / step.h)
    for trial in range(2):
        inside = (1 + trial) * (0.25 if along else 0.01)  # The start itself may be on a jump.
        fill(bend, 0.0, entries)
        for k in range(3):
            _evaluate_beside(solver, point, inside + k * spacing, trial, k == 1)
            for j in range(entries):
                bend[j] += (-2.0 if k == 1 else 1.0) * work.slope[j]
        scale = h
        if solver.method.stiff or solver.settings.external:  # W⁻¹ is about h/5 where it does not.
            copy(work.slope, bend, entries)
            solve_linear(solver, work.slope, bend)
            scale = 5 * min(1.0, h / abs(step.h))
        for j in range(entries):
            if abs(bend[j]) < math.inf:
                work.measured[j] = max(work.measured[j], _MARGIN * scale * abs(bend[j]))
    # Near a pole a rate is noisy too, and there the steps must go on shrinking until they fail.
    shrunk = h < min(1e5 * shortest_step(step.t), 1e-4 * abs(step.t - solver.control.restarted))
    for j in range(entries if shrunk else 0):
        if abs(work.y[j]) > SLACK * work.peak[j]:
            work.measured[j] = work.noise[j] = 0.0


@loop
def is_singular(solver: SolverState) -> bool:
    """Whether rounding alone changes a rate that matters, as it does 1/√(t − lag) near the lag."""
    work, entries, found = solver.work, solver.size.n * solver.size.lanes, False
    _evaluate_beside(solver, work.y_new, 0.0, 0, False)
    copy(work.defect, work.slope, entries)
    _evaluate_beside(solver, work.y_new, 0.0, 0, True)
    for j in range(entries):
        rate = abs(work.defect[j])
        matters = abs(solver.step.h) * rate > 1e-4 * abs(work.y[j]) + work.base[j]
        found |= matters and abs(work.slope[j] - work.defect[j]) > 1e-4 * rate
    return found


@loop
def _evaluate_beside(
    solver: SolverState, point: Doubles, part: float, trial: int, shaken: bool
) -> None:
    """Put in `slope` the rate that is a part of the step from a point."""
    work, size, p, terms = solver.work, solver.size, solver.model.p, solver.model.terms
    seed, step = 2 * solver.progress.steps + trial, solver.step
    for i in range(size.n):
        for j in range(i * size.lanes, (i + 1) * size.lanes):
            most = abs(point[j]) * rounded(solver, i)
            change = work.y_new[j] - work.y[j]
            move = part * max(-most, min(most, change)) if change == change else 0.0
            work.y_point[j] = point[j] + (move + shaken * jitter(j, seed) * most)
    for i in range(size.terms):
        terms[i] = p[rounded(solver, size.n + i)]
        p[rounded(solver, size.n + i)] *= 1 + shaken * jitter(size.length + i, seed)
    t = step.t + (0.25 + 0.5 * part) * step.h
    late = shaken * solver.span.direction * min(ULP * abs(t), 0.25 * abs(step.h))
    evaluate_rate(solver, t + late, work.y_point, work.slope)
    for i in range(size.terms):
        p[rounded(solver, size.n + i)] = terms[i]
