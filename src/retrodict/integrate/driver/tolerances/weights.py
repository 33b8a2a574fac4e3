"""Weights: what error each entry of a vector may have in a step.

    allowed = base + floor + relative · max(|y|, |y_new|)

`relative` is `rtol`, and `base` is a given `atol`. Without one the control is relative down to
underflow, so that no digit depends on a unit, and only a derivative has a base, which its state
lends it. `floors.py` finds where relative digits cannot be had.
"""

from ....kernels.native.tools import at, fill, loop
from ...native import formulas
from ...native.records import SolverState
from ...native.solution import lane_sum


@loop
def start_tolerances(solver: SolverState) -> None:
    """Each lane's seeds, its derivatives of the start and of the parameters, say how large p is.

    `atol` applies to p·∂y/∂p, or to ∂y/∂p over max(1, its size so far): whichever is stricter. The
    first alone would leave the derivative by a parameter near zero without control.
    """
    size, control, work = solver.size, solver.control, solver.work
    parameters = at(solver.model.p, size.parameters)
    fill(work.relative, solver.settings.rtol, size.length)
    fill(work.tolerance, 1.0, size.length)
    for j in range(size.n * size.lanes):
        work.floor[j], work.peak[j], work.y_new[j] = formulas.UNDERFLOW, abs(work.y[j]), work.y[j]
    for lane in range(size.lanes):
        seed = relative = abs(solver.span.times[lane]) if lane else 0.0
        for i in range(size.n + size.actives if lane else 0):
            dual = at(work.y, i * size.lanes)
            if i >= size.n:
                dual = at(parameters, (i - size.n) * size.lanes)
            if dual[lane] != 0:
                seed = max(seed, abs(dual[lane]))
                relative = max(relative, abs(dual[lane] / dual[0]))
        control.atol_ceiling[lane] = relative
        control.exposure[lane], control.strictness[lane] = 0.0, 1.0
        _scale_atol(solver, lane, min(seed, relative) if min(seed, relative) > 0 else 1.0)
    if solver.settings.unit_free and size.lanes > 1:
        _lend_sizes(solver)


@loop
def _scale_atol(solver: SolverState, lane: int, factor: float) -> None:
    work, solver.control.atol_factor[lane] = solver.work, factor
    for i in range(solver.size.n):
        j = i * solver.size.lanes + lane
        work.base[j] = solver.settings.atol[i] * factor
        work.tolerance[j] = work.base[j] + work.floor[j]


@loop
def _lend_sizes(solver: SolverState) -> None:
    """Set the derivatives' bases from the sizes of their states, and how those have just moved."""
    work, control, lanes, n = solver.work, solver.control, solver.size.lanes, solver.size.n
    values = 0.0
    for i in range(0, n * lanes, lanes):
        values += abs(work.y_new[i])
    per_size = formulas.per_size(values)
    for lane in range(1, solver.size.directions + 1):
        total, factor, ceiling = 0.0, control.atol_factor[lane], control.atol_ceiling[lane]
        for i in range(0, n * lanes, lanes):
            total += abs(work.y_new[i + lane]) if work.y_new[i] != 0 else 0.0
        share = total * per_size
        for i in range(0, n * lanes, lanes):
            y, y_new, j, exposure = work.y[i], work.y_new[i], i + lane, control.exposure[lane]
            lent = formulas.lent_size(y, y_new, share, factor, ceiling, exposure)
            work.base[j] = work.relative[j] * lent
            work.tolerance[j] = work.base[j] + work.floor[j]


@loop
def _project(solver: SolverState) -> None:
    """Take a stiff step's drift out of each invariant, by the same small part of each state."""
    y, n, lanes = solver.work.y_new, solver.size.n, solver.size.lanes
    for k in range(solver.settings.invariant_count * solver.method.stiff):
        row, drift, size = at(solver.settings.invariants, k * n), 0.0, 0.0
        for i in range(n):
            drift, size = drift + row[i] * y[i * lanes], size + abs(row[i] * y[i * lanes])
        part = drift / size if abs(drift) < 1e-6 * size else 0.0
        for i in range(n):
            sign = 1.0 if row[i] > 0 else -1.0 if row[i] < 0 else 0.0
            y[i * lanes] -= sign * part * abs(y[i * lanes])


@loop
def follow_step(solver: SolverState) -> None:
    """Adapt the tolerances to a step that has been accepted, and is about to be taken."""
    control, size, work, settings = solver.control, solver.size, solver.work, solver.settings
    per_time = 1 / abs(solver.step.t_new - solver.span.start) if size.lanes > 1 else 0.0
    per_size = formulas.per_size(lane_sum(solver, solver.norms.size, 0, size.lanes))
    for lane in range(1, size.directions + 1):
        factor, most = control.atol_factor[lane], control.atol_ceiling[lane]
        total = lane_sum(solver, solver.norms.size, lane, size.lanes)
        if not settings.unit_free and factor < most and 2 * factor * size.n < total:
            _scale_atol(solver, lane, min(total / size.n, most))
        share = total * per_size
        control.exposure[lane] += share * abs(solver.step.h)
        usual = max(factor, control.exposure[lane] * per_time)
        strictness = formulas.strictness(share, usual, settings.rtol)
        if strictness != control.strictness[lane]:
            control.strictness[lane] = strictness
            for j in range(lane, size.n * size.lanes, size.lanes):
                work.relative[j] = settings.rtol * strictness
    if settings.unit_free:
        _project(solver)
        for j in range(size.n * size.lanes):
            work.peak[j] = max(work.peak[j], abs(work.y_new[j]))
        if size.lanes > 1:
            _lend_sizes(solver)
