"""The solution at the present instant, and its dense output inside the step just taken."""

import math

from ...kernels.kernel import Doubles
from ...kernels.native.tools import copy, loop
from . import codes
from .formulas import coincidence
from .host import call, call_flow, call_method
from .records import SolverState


@loop
def fail(solver: SolverState, status: int, culprit: int) -> None:
    """What is found after Python has raised is from stale numbers, and must not hide that."""
    if solver.progress.status != codes.RAISED:
        solver.progress.status, solver.progress.culprit = status, culprit


@loop
def window(solver: SolverState, t: float) -> float:
    """Within this of t, times coincide."""
    return coincidence(t, solver.span.start)


@loop
def pointer_to(solver: SolverState, t: float) -> Doubles:
    """A time as kernels take it, until the next one is."""
    solver.model.time[0] = t
    return solver.model.time


@loop
def plain(solver: SolverState, y: Doubles) -> Doubles:
    """The values of a vector, without its derivatives."""
    values, lanes = solver.work.plain, solver.size.lanes
    for i in range(solver.size.n):
        values[i] = y[i * lanes]
    return values


@loop
def evaluate_rate(solver: SolverState, t: float, y: Doubles, rate: Doubles) -> None:
    solver.counts.nfev += 1
    call(solver, codes.RATE, solver.events.motion, (pointer_to(solver, t), y, solver.model.p, rate))


@loop
def observe(solver: SolverState, time: Doubles, y: Doubles, outputs: Doubles) -> None:
    """The states and the algebraic variables. `time` is a dual number."""
    if solver.size.observed == solver.size.n:
        copy(outputs, y, solver.size.n * solver.size.lanes)
    else:
        call(solver, codes.OBSERVE, solver.events.motion, (time, y, solver.model.p, outputs))


@loop
def make_dense_output(solver: SolverState) -> None:
    if not solver.step.has_dense:
        solver.step.has_dense = 1
        solver.counts.nfev += solver.method.dense_cost
        call_method(solver, codes.DENSE, solver.work.y_point)


@loop
def interpolate(solver: SolverState, t: float, y: Doubles) -> None:
    make_dense_output(solver)
    solver.step.theta = (t - solver.step.t) / solver.step.h
    call_method(solver, codes.INTERPOLATE, y)


@loop
def interpolate_slope(solver: SolverState, t: float, slope: Doubles) -> None:
    make_dense_output(solver)
    solver.step.theta = (t - solver.step.t) / solver.step.h
    call_method(solver, codes.SLOPE, slope)


@loop
def relax(solver: SolverState, t: float, y: Doubles) -> None:
    """Correct a state inside a stiff step by W⁻¹(f − u′), where u is the dense output.

    The rate at a state that is only within tolerance errs by that tolerance times the stiffness.
    After this it is u′ in the stiff directions. Only the values change, by less than the tolerance.
    """
    size, defect, change = solver.size, solver.work.defect, solver.work.correction
    interpolate_slope(solver, t, change)
    evaluate_rate(solver, t, y, defect)
    for i in range(size.n * size.lanes):
        defect[i] -= change[i]
    start, matrix = pointer_to(solver, solver.step.t), solver.linear.matrix
    motion, p = solver.events.motion, solver.model.p
    call(solver, codes.SOLVE, motion, (start, solver.work.y, defect, matrix, p, change))
    for i in range(0, size.n * size.lanes, size.lanes):
        y[i] += change[i] if change[i] == change[i] else 0.0


@loop
def sample_slope(solver: SolverState, t: float, y: Doubles, stepped: bool) -> Doubles:
    """How a sample moves with its time. For a fixed step, exactly as the dense output does."""
    work = solver.work
    if solver.settings.dt and stepped:
        interpolate_slope(solver, t, work.slope)
    elif solver.method.stiff and stepped:
        copy(work.relaxed, y, solver.size.length)
        relax(solver, t, work.relaxed)
        evaluate_rate(solver, t, work.relaxed, work.slope)
    else:
        evaluate_rate(solver, t, y, work.slope)
    return work.slope


@loop
def flow(solver: SolverState, time: Doubles, y: Doubles, rate: Doubles, sign: float) -> None:
    """Take y's derivatives from a fixed time to a moving one (sign 1), or back (sign −1).

    The model may end where the solve does, so after a terminal event an undefined rate counts as 0.
    """
    lanes = solver.size.lanes
    for i in range(0, solver.size.n * lanes if solver.events.terminal else 0, lanes):
        if not abs(rate[i]) < math.inf:
            rate[i] = 0.0
    call_flow(solver, time, y, rate, sign)
