"""A member's way between its lane and its single solver, and from there to the results."""

import math
from typing import Any

from ....kernels.native.tools import at, copy, doubles, fill, invoke, loop, reader
from ...events.guards import look_at_guards
from ...native import records as s
from ...native.calls import guard_array, row, run_at
from . import records as e

crew_at = reader(e.Crew)


@loop
def scalar(crew: Any, index: int) -> Any:
    return at(crew.scalars, index * crew.width)


@loop
def wide_row(crew: Any, index: int) -> Any:
    return at(crew.work, index * crew.length)


@loop
def kernel(crew: Any, kind: int, method: int) -> int:
    """A kernel's handle, or 0 if Python has raised."""
    if crew.kernels[method * e.KERNELS + kind] == 0 and not crew.raised:
        crew.request[0], crew.request[1] = kind, method
        crew.raised = invoke(crew.provider, (crew.request,))
    return 0 if crew.raised else crew.kernels[method * e.KERNELS + kind]


@loop
def _scatter(crew: Any, lane: int, run: Any, wide: Any, single: Any, count: int) -> None:
    """Put numbers with their derivatives into a lane."""
    spread, width = crew.spread, crew.width
    for i in range(count * (1 + run.directions)):
        wide[i * width + lane] = single[spread[i]]


@loop
def gather(crew: Any, lane: int, run: Any, wide: Any, single: Any) -> None:
    """Take a state with its derivatives out of a lane."""
    spread, width = crew.spread, crew.width
    for i in range(run.n * (1 + run.directions)):
        single[spread[i]] = wide[i * width + lane]


@loop
def _adopt(crew: Any, lane: int, run: Any) -> None:
    width = crew.width
    for index in (s.Y, s.RATE_NOW, s.TOLERANCE):
        _scatter(crew, lane, run, wide_row(crew, index), row(run, index), run.n)
    for i in range(run.parameters):
        crew.p[i * width + lane] = run.p[i]
    tangents = at(crew.p, run.parameters * width)
    _scatter(crew, lane, run, tangents, at(run.p, run.parameters), crew.seeded)
    if run.method == s.STIFF:
        for i in range(run.n):
            crew.stiff[(1 + i) * width + lane] = run.mode[i]
    scalar(crew, s.T)[lane], scalar(crew, e.SIZE)[lane] = run.t, run.h
    scalar(crew, e.METHOD)[lane], scalar(crew, e.REJECTED)[lane] = run.method, run.rejected
    scalar(crew, e.STEPS)[lane], scalar(crew, e.STREAK)[lane] = run.steps, run.streak
    scalar(crew, e.PATIENCE)[lane], scalar(crew, e.VERDICT)[lane] = run.patience, e.NOT_TAKEN
    scalar(crew, e.DUE)[lane] = run.times[(1 + run.sample) * run.lanes]


@loop
def lend(crew: Any, lane: int) -> None:
    """Leave the step that was just tried to the lane's single solver."""
    run = run_at(crew.runs[lane])
    gather(crew, lane, run, wide_row(crew, s.Y), row(run, s.Y))
    gather(crew, lane, run, wide_row(crew, s.RATE_NOW), row(run, s.RATE_NOW))
    run.t, run.h = scalar(crew, s.T)[lane], abs(scalar(crew, s.H)[lane])
    run.steps, run.streak = int(scalar(crew, e.STEPS)[lane]) - 1, int(scalar(crew, e.STREAK)[lane])
    if run.guards:
        values, slack = look_at_guards(run), guard_array(run, s.SLACK)
        for guard in range(run.guards):
            if guard_array(run, s.SIDE)[guard] * values[guard] > slack[guard]:
                slack[guard] = 0.0
        crew.raised |= run.status == s.RAISED
    scalar(crew, e.METHOD)[lane], scalar(crew, e.VERDICT)[lane] = e.AWAY, e.NOT_TAKEN


@loop
def tend(crew: Any, lane: int) -> None:
    """Fill an empty lane, or step its member singly until it can rejoin the others."""
    run = run_at(crew.runs[lane])
    while crew.budget > 0 and not crew.raised:
        starting = crew.members[lane] < 0
        if starting and crew.taken == crew.count:
            return
        if starting:
            own = at(crew.own, crew.taken * crew.own_size)
            for i in range(crew.varying):
                crew.inputs[crew.places[i]] = own[crew.sources[i]]
            crew.members[lane], run.steps = crew.taken, 0
            crew.taken += 1
        before = run.steps
        run.pause_every = 1 - starting if crew.wide else crew.budget
        crew.raised = invoke(
            crew.runs[lane], (crew.inputs if starting else doubles(0), run.outputs)
        )
        crew.single_steps += run.steps - before
        crew.budget -= max(run.steps - before, 1)
        if crew.raised:
            return
        if run.status != s.PAUSED:
            deliver(crew, lane)
        # The step after a crossing starts on its guard's zero, so it would only come back.
        elif (
            crew.wide
            and not (run.motion or run.hit or run.rejected)
            and kernel(crew, e.STEP, run.method) != e.UNAVAILABLE
        ):
            _adopt(crew, lane, run)
            return


@loop
def finish(crew: Any, lane: int) -> None:
    """End a solve whose last step the lanes took."""
    run = run_at(crew.runs[lane])
    run.status, run.steps = s.FINISHED, int(scalar(crew, e.STEPS)[lane])
    end = at(run.outputs, run.samples * run.n * run.lanes)
    copy(end, at(run.times, run.samples * run.lanes), run.lanes)
    scalar(crew, e.METHOD)[lane] = e.AWAY
    deliver(crew, lane)


@loop
def deliver(crew: Any, lane: int) -> None:
    """Write a member's values and derivatives, or the products of those with its cotangents."""
    run, member = run_at(crew.runs[lane]), crew.members[lane]
    lanes, directions, picked, outputs = run.lanes, run.directions, crew.picked, run.outputs
    summary = at(crew.summaries, member * e.SUMMARY)
    summary[e.STATUS], summary[e.STEP_COUNT] = run.status, run.steps
    summary[e.DOUBTED] = run.doubted
    crew.members[lane] = -1
    crew.done += 1
    if run.status >= s.UNDEFINED:
        end = at(outputs, run.samples * run.n * lanes)
        fill(end, math.nan, lanes)
        end[0] = run.t
        if lanes > 1 + directions:  # A stiff step does not overwrite a NaN in the unused lanes.
            fill(run.work, 0.0, s.ROWS * run.length)
    if crew.rows == 0:
        split = picked - run.n - 1
        _write(run, crew.picks, split, member, crew.samples, crew.sample_slopes)
        _write(run, at(crew.picks, split), run.n + 1, member, crew.ends, crew.end_slopes)
    for r in range(member * crew.rows, (member + 1) * crew.rows):
        products = at(crew.products, r * directions)
        for j in range(picked):
            dual, weight = at(outputs, crew.picks[j] * lanes), crew.cotangents[r * picked + j]
            if weight != 0 and not _is_past_the_end(run, dual):
                for d in range(directions):
                    products[d] += weight * dual[1 + d]


@loop
def _is_past_the_end(run: Any, dual: Any) -> bool:
    """A sample after a terminal event stays NaN, so it has no derivative."""
    return dual[0] != dual[0] and run.status == s.TERMINATED


@loop
def _write(run: Any, picks: Any, count: int, member: int, values: Any, slopes: Any) -> None:
    outputs, lanes, directions = run.outputs, run.lanes, run.directions
    for j in range(count):
        dual, first = at(outputs, picks[j] * lanes), member * directions * count + j
        values[member * count + j], flat = dual[0], _is_past_the_end(run, dual)
        for d in range(directions):
            slopes[first + d * count] = 0.0 if flat else dual[1 + d]
