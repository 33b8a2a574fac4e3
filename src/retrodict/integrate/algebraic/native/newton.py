"""Newton's method with continuation: a kernel that finds the torn unknowns, then calls another.

Between resets and switches z must stay on its branch, however wild the point that a step tries.
So it is followed from the last solution, along a line in (t, x), in stretches short enough for
Newton's method to contract at once (Deuflhard, Newton Methods for Nonlinear Problems, 2004, ch. 5).
At a start or a restart there is no branch to follow, and a damped search finds one.
"""

import math

from ....kernels.kernel import Doubles, Integers
from ....kernels.native.tools import at, copy, doubles, fill, invoke, loop, pass_on, reader
from . import records as a
from .records import NewtonState

newton_at = reader(NewtonState)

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


def newton(arguments: Integers) -> int:
    """On failure the inner kernel reads NaN, and the record keeps the last solution."""
    handle = arguments[0]
    state = newton_at(handle)
    state.p = doubles(arguments[state.last])
    record, target, kept = at(state.p, state.record), _point(state, a.TARGET), _row(state, a.KEPT)
    state.z, state.raised = at(record, a.ANCHOR + 1 + state.n), 0
    target[0], size = doubles(arguments[1])[0], 0.0
    for i in range(state.n):
        target[1 + i] = doubles(arguments[2])[i * state.lanes]
        size += abs(target[1 + i])
    first = record[a.STATUS] == a.GUESSED
    # After a switch, the root that continues the last one may be on the wrong side of it.
    switches = 0.0
    for i in range(state.loose + 1, state.latched if state.loose >= 0 else 0):
        switches += state.p[i] * math.sqrt(i + 0.5)
    if record[a.STATUS] == a.ANCHORED and switches != record[a.SWITCHES]:
        record[a.STATUS] = a.DISPLACED
    record[a.SWITCHES] = switches
    copy(kept, at(state.p, state.guesses) if first else state.z, state.unknowns)

    # The switches are free at first, when they have no positions, and wherever the equations
    # have no solution with them held.
    solved = loose = False
    for attempt in range(0 if not size < math.inf else 2 if state.loose >= 0 else 1):
        if state.loose >= 0:
            state.p[state.loose] = loose = first == (attempt == 0)
        copy(state.z, kept, state.unknowns)
        solved = _find(state, record)
        if solved:
            break
    if not solved:
        fill(state.z, math.nan, state.unknowns)
        if size < math.inf:
            record[a.FAILED], record[a.FAILED_AT] = 1 + state.failed, target[0]

    arguments[0] = state.inner
    status = state.raised or pass_on(arguments)
    arguments[0] = handle
    if solved and (first or not loose):
        record[a.STATUS] = a.ANCHORED
        copy(at(record, a.ANCHOR), target, 1 + state.n)
    else:
        copy(state.z, kept, state.unknowns)
    if state.resets and record[a.STATUS] == a.ANCHORED:
        record[a.STATUS] = a.DISPLACED
    if state.loose >= 0:
        state.p[state.loose] = 0.0
    return status


@loop
def _row(state: NewtonState, index: int) -> Doubles:
    return at(state.work, index * state.unknowns)


@loop
def _point(state: NewtonState, index: int) -> Doubles:
    return at(state.points, index * (1 + state.n))


@loop
def _find(state: NewtonState, record: Doubles) -> bool:
    target, anchor, kept = _point(state, a.TARGET), at(record, a.ANCHOR), _row(state, a.KEPT)
    if record[a.STATUS] == a.ANCHORED:
        if _solve(state, target, _UNDAMPED) and _is_straight(state, anchor, kept, target):
            return True
        copy(state.z, kept, state.unknowns)
        if _solve(state, anchor, _UNDAMPED):  # Otherwise a switch has changed the equations.
            if _follow(state, anchor):
                return True
            if state.continuous:
                return False
        copy(state.z, kept, state.unknowns)
    if state.loose >= 0 and not state.p[state.loose]:
        # Held equations may have roots on the wrong side of their switches. Free ones have none.
        state.p[state.loose] = 1.0
        if not _solve(state, target, 1):
            copy(state.z, kept, state.unknowns)
        state.p[state.loose] = 0.0
    return _solve(state, target, _MAX_RESTARTS)


@loop
def _follow(state: NewtonState, anchor: Doubles) -> bool:
    """Carry z from the anchor to the target. Each stretch is a fraction of what is left."""
    target, reached = _point(state, a.TARGET), _point(state, a.REACHED)
    trial = _point(state, a.TRIAL)
    safe, fraction, patience = _row(state, a.SAFE), 0.5, _PATIENCE
    copy(reached, anchor, 1 + state.n)
    copy(safe, state.z, state.unknowns)
    for _ in range(_MAX_STRETCHES):
        patience, state.turn = patience - 1, 0.0
        if patience < 0:
            break
        for i in range(1 + state.n):
            trial[i] = target[i] + (1 - fraction) * (reached[i] - target[i])
        if fraction > _SHORTEST:
            solved = _solve(state, trial, _UNDAMPED) and _is_straight(state, reached, safe, trial)
        else:  # At a kink Newton's method may contract on no stretch at all, but z stays near.
            solved = _solve(state, trial, 1) and _stayed(state, safe)
            if not solved:
                return False
        if not solved:
            copy(state.z, safe, state.unknowns)
            fraction /= 4
        elif fraction == 1:
            return True
        else:
            copy(reached, trial, 1 + state.n)
            copy(safe, state.z, state.unknowns)
            fraction = min(2.5 * fraction, 1.0)
            patience = _PATIENCE if state.turn > _MAX_TURN / 20 else patience
    return False


@loop
def _is_straight(state: NewtonState, start: Doubles, before: Doubles, end: Doubles) -> bool:
    """Whether z keeps near its chord over a stretch, and so has not landed on another branch."""
    inside, after = _point(state, a.INSIDE), _row(state, a.AFTER)
    correction = _row(state, a.CORRECTION)
    if state.angles and _turns(state, start, before, end):
        return False
    straight, moved = True, False
    for i in range(1 + state.n):
        inside[i] = start[i] + _INSIDE * (end[i] - start[i])
        moved |= end[i] != start[i]
    if not moved:
        return True
    copy(after, state.z, state.unknowns)
    for i in range(state.unknowns):
        state.z[i] = before[i] + _INSIDE * (after[i] - before[i])
    for stage in range(state.stages):
        _evaluate(state, stage, inside)
    for i in range(state.unknowns):
        room = _BULGE * abs(after[i] - before[i]) + _NEAR * (1 + abs(after[i]))
        straight &= not abs(correction[i]) > room
    copy(state.z, after, state.unknowns)
    return straight


@loop
def _turns(state: NewtonState, start: Doubles, before: Doubles, end: Doubles) -> bool:
    """Whether an angle changes so much over a stretch that whole turns could go uncounted."""
    after, old, new = _row(state, a.AFTER), state.phases, at(state.phases, state.angles)
    copy(after, state.z, state.unknowns)
    for point, z, phases in ((start, before, old), (end, after, new)):
        copy(state.z, z, state.unknowns)
        if not state.raised:
            pointers = (point, at(point, 1), state.p, phases)
            state.raised = invoke(state.kernels[state.stages], pointers)
    state.turn = 0.0
    for i in range(state.angles):
        state.turn = max(state.turn, abs(new[i] - old[i]))
    return state.turn > _MAX_TURN


@loop
def _evaluate(state: NewtonState, stage: int, point: Doubles) -> None:
    """Fill in a stage's part of the rows from CORRECTION to NOISE."""
    out, gap = at(state.work, state.starts[state.first_blocks[stage]]), state.unknowns
    pointers = (point, at(point, 1), state.p, out, at(out, gap), at(out, 2 * gap), at(out, 3 * gap))
    if not state.raised:
        state.raised = invoke(state.kernels[stage], pointers)


@loop
def _stayed(state: NewtonState, before: Doubles) -> bool:
    for block in range(state.first_blocks[state.stages]):
        for i in range(state.starts[block], state.starts[block + 1]):
            if abs(state.z[i] - before[i]) > _NEAR * (1 + abs(before[i])):
                state.failed = block
                return False
    return True


@loop
def _solve(state: NewtonState, point: Doubles, restarts: int) -> bool:
    """Newton's method on each stage in turn. A stage's blocks share evaluations, and no more."""
    done = _row(state, a.DONE)
    fill(done, 0.0, (a.ROWS - a.DONE) * state.unknowns)
    copy(_row(state, a.GUESS), state.z, state.unknowns)
    for stage in range(state.stages):
        pending = True
        while pending:
            _evaluate(state, stage, point)
            if state.raised:
                return False
            pending = False
            for block in range(state.first_blocks[stage], state.first_blocks[stage + 1]):
                if not done[block]:
                    if not _iterate(state, block, restarts):
                        state.failed = block
                        return False
                    pending |= not done[block]
    return True


@loop
def _iterate(state: NewtonState, block: int, restarts: int) -> bool:
    """Move a block's unknowns, or mark it as done. False if there is no hope."""
    z, correction, merit = state.z, _row(state, a.CORRECTION), _row(state, a.MERIT)
    start, end = state.starts[block], state.starts[block + 1]
    largest, size, finite, rounding = 0.0, 0.0, True, True
    for i in range(start, end):
        largest = max(largest, abs(z[i]))
    for i in range(start, end):
        residual, noise = abs(_row(state, a.RESIDUAL)[i]), _row(state, a.NOISE)[i]
        rounding &= residual == 0 or residual <= _ROUNDING * noise < math.inf
        finite &= abs(correction[i]) + _row(state, a.WEIGHT)[i] < math.inf
        if abs(correction[i]) > _TOLERANCE * abs(z[i]) + 1e-18 * largest + 1e-150:
            size = max(size, abs(correction[i]))
    converged = finite and size == 0
    _row(state, a.DONE)[block] = converged or rounding
    if not converged:
        if rounding:
            return True
        if restarts != _UNDAMPED:
            return _search(state, block, finite) or _restart(state, block, restarts)
        if not finite or 0 < _CONTRACTION * merit[block] < size:
            return False
    merit[block] = size
    for i in range(start, end):
        z[i] -= correction[i]
    return True


@loop
def _merit(state: NewtonState, block: int) -> float:
    total = 0.0
    for i in range(state.starts[block], state.starts[block + 1]):
        total += (_row(state, a.RESIDUAL)[i] / _row(state, a.SCALE)[i]) ** 2
    return total


@loop
def _search(state: NewtonState, block: int, finite: bool) -> bool:
    """One trial of a line search on residuals without units. False if it is stuck.

    High on an exponential every correction is the same, so there the steps double.
    """
    z, correction = state.z, _row(state, a.CORRECTION)
    base, direction, merit = _row(state, a.BASE), _row(state, a.DIRECTION), _row(state, a.MERIT)
    start, end = state.starts[block], state.starts[block + 1]
    damping = _row(state, a.DAMPING)[block]
    along = length = 0.0
    for i in range(start, end):
        along, length = along + correction[i] * direction[i], length + direction[i] ** 2
    overshot = damping > 1 and not 0 < along < 2 * length
    if finite and (damping == 0 or (_merit(state, block) <= merit[block] and not overshot)):
        damping = 2 * damping if damping >= 1 and 0.9 * length < along < 1.1 * length else 1.0
        for i in range(start, end):
            base[i], direction[i] = z[i], correction[i]
            _row(state, a.SCALE)[i] = _row(state, a.WEIGHT)[i] + 1e-300
        merit[block] = _merit(state, block)
    else:
        damping = 1.0 if damping > 1 else damping / (4 if finite else 16)
    _row(state, a.DAMPING)[block] = damping
    _row(state, a.AGE)[block] += 1
    moved = False
    for i in range(start, end):
        z[i] = base[i] - damping * direction[i]
        moved |= z[i] != base[i]
    return damping > 0 and moved and _row(state, a.AGE)[block] < _MAX_AGE


@loop
def _restart(state: NewtonState, block: int, most: int) -> bool:
    """Try from beside the guess, from nearer to zero, and then from 1, −1, 10, −10, 100..."""
    count = _row(state, a.RESTARTS)[block] + 1
    _row(state, a.RESTARTS)[block] = count
    _row(state, a.DAMPING)[block] = _row(state, a.AGE)[block] = 0.0
    start = state.starts[block]
    for i in range(start, state.starts[block + 1]):
        guess, uneven = _row(state, a.GUESS)[i], 1 + 0.3 * math.sin(i - start)
        if count == 1:
            state.z[i] = guess + 1e-3 * uneven * (1 + abs(guess))
        elif count <= 3:
            state.z[i] = guess / 100 if count == 2 else 0.0
        else:
            state.z[i] = (1 - 2 * (count % 2)) * uneven * 10.0 ** (count // 2 - 2)
    return count <= most
