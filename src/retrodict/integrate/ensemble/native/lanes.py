"""A member's way between its SIMD lane and its single solver, and from there to the results."""

import math

from ....kernels.kernel import Doubles, Integers
from ....kernels.native.tools import at, copy, doubles, fill, invoke, loop
from ...events.guards import take_up_slack, update_guards
from ...native import codes
from ...native.host import solver_at
from ...native.layout import VECTORS
from ...native.records import SolverState
from . import records
from .records import AWAY, KERNELS, NOT_TAKEN, UNAVAILABLE, WorkerState

_ALL_VECTORS = sum(VECTORS.values())


@loop
def kernel(worker: WorkerState, kind: int, method: int) -> int:
    """A kernel's handle, or 0 if Python has raised."""
    host = worker.host
    if host.kernels[method * KERNELS + kind] == 0 and not host.raised:
        host.request[0], host.request[1] = kind, method
        host.raised = invoke(host.provider, (host.request,))
    return 0 if host.raised else host.kernels[method * KERNELS + kind]


@loop
def _scatter(worker: WorkerState, lane: int, wide: Doubles, single: Doubles, entries: int) -> None:
    """Put dual numbers into a lane."""
    spread, width = worker.lanes.spread, worker.lanes.width
    for i in range(entries):
        wide[i * width + lane] = single[spread[i]]


@loop
def gather(worker: WorkerState, lane: int, solver: SolverState, wide: Doubles, y: Doubles) -> None:
    """Take a vector out of a lane."""
    spread, width = worker.lanes.spread, worker.lanes.width
    for i in range(solver.size.n * (1 + solver.size.directions)):
        y[spread[i]] = wide[i * width + lane]


@loop
def _adopt(worker: WorkerState, lane: int, solver: SolverState) -> None:
    """Take a member over from its single solver."""
    size, control, scalars, width = solver.size, solver.control, worker.scalars, worker.lanes.width
    duals, p = 1 + size.directions, solver.model.p
    _scatter(worker, lane, worker.work.y, solver.work.y, size.n * duals)
    _scatter(worker, lane, worker.work.rate, solver.work.rate, size.n * duals)
    _scatter(worker, lane, worker.work.tolerance, solver.work.tolerance, size.n * duals)
    for i in range(size.parameters):
        worker.model.p[i * width + lane] = p[i]
    tangents = at(worker.model.p, size.parameters * width)
    _scatter(worker, lane, tangents, at(p, size.parameters), worker.lanes.seeded * duals)
    for i in range(size.n if solver.method.stiff else 0):
        worker.model.mode[i * width + lane] = control.mode[i]
    scalars.t[lane], scalars.h_next[lane] = solver.progress.t, control.h
    scalars.method[lane], scalars.rejected[lane] = control.method, control.rejected
    scalars.steps[lane], scalars.streak[lane] = solver.progress.steps, control.streak
    scalars.patience[lane], scalars.verdict[lane] = control.patience, NOT_TAKEN
    scalars.due[lane] = solver.span.times[(1 + solver.progress.sample) * size.lanes]


@loop
def lend(worker: WorkerState, lane: int) -> None:
    """Leave the step that was just tried to the lane's single solver."""
    solver, scalars = solver_at(worker.lanes.solvers[lane]), worker.scalars
    gather(worker, lane, solver, worker.work.y, solver.work.y)
    gather(worker, lane, solver, worker.work.rate, solver.work.rate)
    solver.progress.t, solver.progress.steps = scalars.t[lane], int(scalars.steps[lane]) - 1
    solver.control.h, solver.control.streak = abs(scalars.h[lane]), int(scalars.streak[lane])
    if solver.size.guards:
        update_guards(solver)
        take_up_slack(solver)
        worker.host.raised |= solver.progress.status == codes.RAISED
    scalars.method[lane], scalars.verdict[lane] = AWAY, NOT_TAKEN


@loop
def tend(worker: WorkerState, lane: int) -> None:
    """Fill an empty lane, or step its member singly until it can rejoin the others."""
    host, members, lanes = worker.host, worker.members, worker.lanes
    solver = solver_at(lanes.solvers[lane])
    while host.budget > 0 and not host.raised:
        starting = lanes.members[lane] < 0
        if starting and members.taken == members.count:
            return
        if starting:
            own = at(members.own, members.taken * members.own_size)
            for i in range(members.varying):
                members.inputs[members.places[i]] = own[members.sources[i]]
            lanes.members[lane], solver.progress.steps = members.taken, 0
            members.taken += 1
        before, inputs = solver.progress.steps, members.inputs if starting else doubles(0)
        solver.host.pause_every = 1 - starting if lanes.wide else host.budget
        host.raised = invoke(lanes.solvers[lane], (inputs, solver.logs.outputs))
        host.single_steps += solver.progress.steps - before
        host.budget -= max(solver.progress.steps - before, 1)
        if host.raised:
            return
        # The step after a crossing starts on its guard's zero, so it would only come back.
        unusual = solver.events.motion or solver.events.hit or solver.control.rejected
        method = solver.control.method
        if solver.progress.status != codes.PAUSED:
            deliver(worker, lane)
        elif lanes.wide and not unusual and kernel(worker, codes.STEP, method) != UNAVAILABLE:
            _adopt(worker, lane, solver)
            return


@loop
def finish(worker: WorkerState, lane: int) -> None:
    """End a solve whose last step the lanes took."""
    solver = solver_at(worker.lanes.solvers[lane])
    samples, lanes = solver.span.samples, solver.size.lanes
    solver.progress.status, solver.progress.steps = codes.FINISHED, int(worker.scalars.steps[lane])
    end = at(solver.logs.outputs, samples * solver.size.n * lanes)
    copy(end, at(solver.span.times, samples * lanes), lanes)
    worker.scalars.method[lane] = AWAY
    deliver(worker, lane)


@loop
def deliver(worker: WorkerState, lane: int) -> None:
    """Write a member's values and derivatives, or the products of those with its cotangents."""
    solver, member = solver_at(worker.lanes.solvers[lane]), worker.lanes.members[lane]
    size, results, outputs = solver.size, worker.results, solver.logs.outputs
    summary = at(results.summaries, member * records.SUMMARY)
    picked, picks, status = results.picked, results.picks, solver.progress.status
    summary[records.STATUS], summary[records.STEP_COUNT] = status, solver.progress.steps
    summary[records.DOUBTED], worker.lanes.members[lane] = solver.events.doubted, -1
    worker.members.done += 1
    if status >= codes.UNDEFINED:
        end = at(outputs, solver.span.samples * size.n * size.lanes)
        fill(end, math.nan, size.lanes)
        end[0] = solver.progress.t
        if size.lanes > 1 + size.directions:  # A stiff step leaves a NaN in an unused lane there.
            fill(solver.work.y, 0.0, _ALL_VECTORS * size.length)
    if results.rows == 0:
        split = picked - size.n - 1
        _write(solver, picks, split, member, results.samples, results.sample_slopes)
        _write(solver, at(picks, split), size.n + 1, member, results.ends, results.end_slopes)
    for r in range(member * results.rows, (member + 1) * results.rows):
        products = at(results.products, r * size.directions)
        for j in range(picked):
            dual, weight = at(outputs, picks[j] * size.lanes), results.cotangents[r * picked + j]
            if weight != 0 and not _is_past_the_end(solver, dual):
                for d in range(size.directions):
                    products[d] += weight * dual[1 + d]


@loop
def _is_past_the_end(solver: SolverState, dual: Doubles) -> bool:
    """A sample after a terminal event stays NaN, so it has no derivative."""
    return dual[0] != dual[0] and solver.progress.status == codes.TERMINATED


@loop
def _write(
    solver: SolverState, picks: Integers, count: int, member: int, values: Doubles, slopes: Doubles
) -> None:
    outputs, lanes, directions = solver.logs.outputs, solver.size.lanes, solver.size.directions
    for j in range(count):
        dual, first = at(outputs, picks[j] * lanes), member * directions * count + j
        values[member * count + j], flat = dual[0], _is_past_the_end(solver, dual)
        for d in range(directions):
            slopes[first + d * count] = 0.0 if flat else dual[1 + d]
