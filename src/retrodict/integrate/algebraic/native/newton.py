"""A kernel that solves for the torn unknowns, and then calls another kernel.

Between resets and switches z must stay on its branch, however wild the point that a step tries.
So it is followed from the last solution, along a line in (t, x), in stretches short enough for
Newton's method to contract at once (Deuflhard, Newton Methods for Nonlinear Problems, 2004, ch. 5).
At a start or a restart there is no branch to follow, and a damped search finds one.
"""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ....kernels.native.tools import at, copy, doubles, fill, invoke, loop, reader
from . import records as a

newton_at = reader(a.Newton)

_TOLERANCE = 1e-8  # Of the last correction, relative to z. What is left is about its square.
_ROUNDING = 4 * 2.0**-52
_CONTRACTION = 0.3
_NEAR = 1e-3  # Roots closer than this, times 1 + |z|, are taken to be on one branch.
_INSIDE, _BULGE = 0.3, 0.1  # Where on a stretch z meets its chord, and within what part of it.
_MAX_TURN = 0.5  # Radians.
_SHORTEST, _MAX_STRETCHES = 1e-9, 10**6
_PATIENCE = 500  # Stretches in which no angle turns by much.
_MAX_AGE, _MAX_RESTARTS = 400, 13
_UNDAMPED = -1  # In place of a number of restarts.


@intrinsic
def _pass_on(context: Any, arguments: Any) -> Any:
    """Call the kernel that these arguments start with."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        function = ir.FunctionType(given[0].type.pointee, [given[0].type]).as_pointer()
        handle = builder.inttoptr(builder.load(given[0]), function.as_pointer())
        return builder.call(builder.load(handle), given)

    return types.int64(arguments), generate


def newton(arguments: Any) -> int:
    """On failure the inner kernel reads NaN, and the record keeps the last solution."""
    handle = arguments[0]
    run = newton_at(handle)
    run.p = doubles(arguments[run.last])
    record, target, kept = at(run.p, run.record), _point(run, a.TARGET), _row(run, a.KEPT)
    run.z, run.raised = at(record, a.ANCHOR + 1 + run.n), 0
    target[0], size = doubles(arguments[1])[0], 0.0
    for i in range(run.n):
        target[1 + i] = doubles(arguments[2])[i * run.lanes]
        size += abs(target[1 + i])
    first = record[a.STATUS] == a.GUESSED
    # After a switch, the root that continues the last one may be on the wrong side of it.
    switches = 0.0
    for i in range(run.loose + 1, run.held if run.loose >= 0 else 0):
        switches += run.p[i] * math.sqrt(i + 0.5)
    if record[a.STATUS] == a.ANCHORED and switches != record[a.SWITCHES]:
        record[a.STATUS] = a.DISPLACED
    record[a.SWITCHES] = switches
    copy(kept, at(run.p, run.guesses) if first else run.z, run.unknowns)

    # The switches are free at first, when they have no positions, and wherever the equations
    # have no solution with them held.
    solved = loose = False
    for attempt in range(0 if not size < math.inf else 2 if run.loose >= 0 else 1):
        if run.loose >= 0:
            run.p[run.loose] = loose = first == (attempt == 0)
        copy(run.z, kept, run.unknowns)
        solved = _find(run, record)
        if solved:
            break
    if not solved:
        fill(run.z, math.nan, run.unknowns)
        if size < math.inf:
            record[a.FAILED], record[a.FAILED_AT] = 1 + run.failed, target[0]

    arguments[0] = run.inner
    status = run.raised or _pass_on(arguments)
    arguments[0] = handle
    if solved and (first or not loose):
        record[a.STATUS] = a.ANCHORED
        copy(at(record, a.ANCHOR), target, 1 + run.n)
    else:
        copy(run.z, kept, run.unknowns)
    if run.resets and record[a.STATUS] == a.ANCHORED:
        record[a.STATUS] = a.DISPLACED
    if run.loose >= 0:
        run.p[run.loose] = 0.0
    return status


@loop
def _row(run: Any, index: int) -> Any:
    return at(run.work, index * run.unknowns)


@loop
def _point(run: Any, index: int) -> Any:
    return at(run.points, index * (1 + run.n))


@loop
def _find(run: Any, record: Any) -> bool:
    target, anchor, kept = _point(run, a.TARGET), at(record, a.ANCHOR), _row(run, a.KEPT)
    if record[a.STATUS] == a.ANCHORED:
        if _solve(run, target, _UNDAMPED) and _is_straight(run, anchor, kept, target):
            return True
        copy(run.z, kept, run.unknowns)
        if _solve(run, anchor, _UNDAMPED):  # Otherwise a switch has changed the equations.
            if _follow(run, anchor):
                return True
            if run.continuous:
                return False
        copy(run.z, kept, run.unknowns)
    if run.loose >= 0 and not run.p[run.loose]:
        # Held equations may have roots on the wrong side of their switches. Free ones have none.
        run.p[run.loose] = 1.0
        if not _solve(run, target, 1):
            copy(run.z, kept, run.unknowns)
        run.p[run.loose] = 0.0
    return _solve(run, target, _MAX_RESTARTS)


@loop
def _follow(run: Any, anchor: Any) -> bool:
    """Carry z from the anchor to the target. Each stretch is a fraction of what is left."""
    target, reached, trial = _point(run, a.TARGET), _point(run, a.REACHED), _point(run, a.TRIAL)
    safe, fraction, patience = _row(run, a.SAFE), 0.5, _PATIENCE
    copy(reached, anchor, 1 + run.n)
    copy(safe, run.z, run.unknowns)
    for _ in range(_MAX_STRETCHES):
        patience, run.turn = patience - 1, 0.0
        if patience < 0:
            break
        for i in range(1 + run.n):
            trial[i] = target[i] + (1 - fraction) * (reached[i] - target[i])
        if fraction > _SHORTEST:
            solved = _solve(run, trial, _UNDAMPED) and _is_straight(run, reached, safe, trial)
        else:  # At a kink Newton's method may contract on no stretch at all, but z stays near.
            solved = _solve(run, trial, 1) and _stayed(run, safe)
            if not solved:
                return False
        if not solved:
            copy(run.z, safe, run.unknowns)
            fraction /= 4
        elif fraction == 1:
            return True
        else:
            copy(reached, trial, 1 + run.n)
            copy(safe, run.z, run.unknowns)
            fraction = min(2.5 * fraction, 1.0)
            patience = _PATIENCE if run.turn > _MAX_TURN / 20 else patience
    return False


@loop
def _is_straight(run: Any, start: Any, before: Any, end: Any) -> bool:
    """Whether z keeps near its chord over a stretch, and so has not landed on another branch."""
    inside, after, correction = _point(run, a.INSIDE), _row(run, a.AFTER), _row(run, a.CORRECTION)
    if run.angles and _turns(run, start, before, end):
        return False
    straight, moved = True, False
    for i in range(1 + run.n):
        inside[i] = start[i] + _INSIDE * (end[i] - start[i])
        moved |= end[i] != start[i]
    if not moved:
        return True
    copy(after, run.z, run.unknowns)
    for i in range(run.unknowns):
        run.z[i] = before[i] + _INSIDE * (after[i] - before[i])
    for stage in range(run.stages):
        _evaluate(run, stage, inside)
    for i in range(run.unknowns):
        room = _BULGE * abs(after[i] - before[i]) + _NEAR * (1 + abs(after[i]))
        straight &= not abs(correction[i]) > room
    copy(run.z, after, run.unknowns)
    return straight


@loop
def _turns(run: Any, start: Any, before: Any, end: Any) -> bool:
    """Whether an angle changes so much over a stretch that whole turns could go uncounted."""
    after, old, new = _row(run, a.AFTER), run.phases, at(run.phases, run.angles)
    copy(after, run.z, run.unknowns)
    for point, z, phases in ((start, before, old), (end, after, new)):
        copy(run.z, z, run.unknowns)
        if not run.raised:
            run.raised = invoke(run.kernels[run.stages], (point, at(point, 1), run.p, phases))
    run.turn = 0.0
    for i in range(run.angles):
        run.turn = max(run.turn, abs(new[i] - old[i]))
    return run.turn > _MAX_TURN


@loop
def _evaluate(run: Any, stage: int, point: Any) -> None:
    """Fill in a stage's part of the rows from CORRECTION to NOISE."""
    out, gap = at(run.work, run.starts[run.first_blocks[stage]]), run.unknowns
    pointers = (point, at(point, 1), run.p, out, at(out, gap), at(out, 2 * gap), at(out, 3 * gap))
    if not run.raised:
        run.raised = invoke(run.kernels[stage], pointers)


@loop
def _stayed(run: Any, before: Any) -> bool:
    for block in range(run.first_blocks[run.stages]):
        for i in range(run.starts[block], run.starts[block + 1]):
            if abs(run.z[i] - before[i]) > _NEAR * (1 + abs(before[i])):
                run.failed = block
                return False
    return True


@loop
def _solve(run: Any, point: Any, restarts: int) -> bool:
    """Newton's method on each stage in turn. A stage's blocks share evaluations, and no more."""
    done = _row(run, a.DONE)
    fill(done, 0.0, (a.ROWS - a.DONE) * run.unknowns)
    copy(_row(run, a.GUESS), run.z, run.unknowns)
    for stage in range(run.stages):
        pending = True
        while pending:
            _evaluate(run, stage, point)
            if run.raised:
                return False
            pending = False
            for block in range(run.first_blocks[stage], run.first_blocks[stage + 1]):
                if not done[block]:
                    if not _iterate(run, block, restarts):
                        run.failed = block
                        return False
                    pending |= not done[block]
    return True


@loop
def _iterate(run: Any, block: int, restarts: int) -> bool:
    """Move a block's unknowns, or mark it as done. False if there is no hope."""
    z, correction, merit = run.z, _row(run, a.CORRECTION), _row(run, a.MERIT)
    start, end = run.starts[block], run.starts[block + 1]
    largest, size, finite, rounding = 0.0, 0.0, True, True
    for i in range(start, end):
        largest = max(largest, abs(z[i]))
    for i in range(start, end):
        residual, noise = abs(_row(run, a.RESIDUAL)[i]), _row(run, a.NOISE)[i]
        rounding &= residual == 0 or residual <= _ROUNDING * noise < math.inf
        finite &= abs(correction[i]) + _row(run, a.WEIGHT)[i] < math.inf
        if abs(correction[i]) > _TOLERANCE * abs(z[i]) + 1e-18 * largest + 1e-150:
            size = max(size, abs(correction[i]))
    converged = finite and size == 0
    _row(run, a.DONE)[block] = converged or rounding
    if not converged:
        if rounding:
            return True
        if restarts != _UNDAMPED:
            return _search(run, block, finite) or _restart(run, block, restarts)
        if not finite or 0 < _CONTRACTION * merit[block] < size:
            return False
    merit[block] = size
    for i in range(start, end):
        z[i] -= correction[i]
    return True


@loop
def _merit(run: Any, block: int) -> float:
    total = 0.0
    for i in range(run.starts[block], run.starts[block + 1]):
        total += (_row(run, a.RESIDUAL)[i] / _row(run, a.SCALE)[i]) ** 2
    return total


@loop
def _search(run: Any, block: int, finite: bool) -> bool:
    """One trial of a line search on residuals without units. False if it is stuck.

    High on an exponential every correction is the same, so there the steps double.
    """
    z, correction = run.z, _row(run, a.CORRECTION)
    base, direction, merit = _row(run, a.BASE), _row(run, a.DIRECTION), _row(run, a.MERIT)
    start, end, damping = run.starts[block], run.starts[block + 1], _row(run, a.DAMPING)[block]
    along = length = 0.0
    for i in range(start, end):
        along, length = along + correction[i] * direction[i], length + direction[i] ** 2
    overshot = damping > 1 and not 0 < along < 2 * length
    if finite and (damping == 0 or (_merit(run, block) <= merit[block] and not overshot)):
        damping = 2 * damping if damping >= 1 and 0.9 * length < along < 1.1 * length else 1.0
        for i in range(start, end):
            base[i], direction[i] = z[i], correction[i]
            _row(run, a.SCALE)[i] = _row(run, a.WEIGHT)[i] + 1e-300
        merit[block] = _merit(run, block)
    else:
        damping = 1.0 if damping > 1 else damping / (4 if finite else 16)
    _row(run, a.DAMPING)[block] = damping
    _row(run, a.AGE)[block] += 1
    moved = False
    for i in range(start, end):
        z[i] = base[i] - damping * direction[i]
        moved |= z[i] != base[i]
    return damping > 0 and moved and _row(run, a.AGE)[block] < _MAX_AGE


@loop
def _restart(run: Any, block: int, most: int) -> bool:
    """Try from beside the guess, from nearer to zero, and then from 1, −1, 10, −10, 100..."""
    count = _row(run, a.RESTARTS)[block] + 1
    _row(run, a.RESTARTS)[block] = count
    _row(run, a.DAMPING)[block] = _row(run, a.AGE)[block] = 0.0
    start = run.starts[block]
    for i in range(start, run.starts[block + 1]):
        guess, uneven = _row(run, a.GUESS)[i], 1 + 0.3 * math.sin(i - start)
        if count == 1:
            run.z[i] = guess + 1e-3 * uneven * (1 + abs(guess))
        elif count <= 3:
            run.z[i] = guess / 100 if count == 2 else 0.0
        else:
            run.z[i] = (1 - 2 * (count % 2)) * uneven * 10.0 ** (count // 2 - 2)
    return count <= most
