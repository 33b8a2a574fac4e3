"""Continuation: a kernel that finds the torn unknowns on their branch, and then calls another.

z must stay on its branch, however wild the point that a step tries. So it is followed from the last
solution, along a line in (t, x), in stretches on which Newton's method contracts at once, z keeps
near its chord, and no witness changes sign (Deuflhard, Newton Methods for Nonlinear Problems, 2004,
ch. 5). At the start, after a switch, and where a reset leaves the branch's end behind, there is
none to follow, and a damped search finds one. No test here has units.
"""

import math

from ....kernels.kernel import Doubles, Integers
from ....kernels.native.tools import at, copy, doubles, fill, invoke, loop, pass_on, reader
from . import records as a
from .newton import MAX_RESTARTS, UNDAMPED, blur, evaluate, hops, row, signs, solve, update_blur
from .records import NewtonState

newton_at = reader(NewtonState)

_INSIDE, _BULGE = 0.3, 0.1  # Where on a stretch z meets its chord, and within what part of it.
_NEAR = 1e-3  # A jump is a larger part than this of all that z moves on the way,
_BLURRED, _SETTLED = 1e3, 1e-7  # and more than so many rounding errors, and this part of z.
_MAX_TURN = 0.5  # Radians.
_SHORTEST, _MAX_STRETCHES = 1e-13, 10**6
_PATIENCE = 10_000  # Stretches in which no angle turns by much. A pulse of a rectifier takes 300.


def follow(arguments: Integers) -> int:
    """On failure the inner kernel reads NaN, and the record keeps the last solution."""
    handle = arguments[0]
    state = newton_at(handle)
    state.p = doubles(arguments[state.last])
    record, target, kept = at(state.p, state.record), _point(state, a.TARGET), row(state, a.KEPT)
    state.anchored, state.raised = at(record, a.ANCHOR + 1 + state.n), 0
    state.z = at(state.anchored, state.witnesses)
    target[0], size = doubles(arguments[1])[0], 0.0
    for i in range(state.n):
        target[1 + i] = doubles(arguments[2])[i * state.lanes]
        size += abs(target[1 + i])
    first = record[a.STATUS] == a.GUESSED
    # After a switch, the root that continues the last one may be on the wrong side of it.
    switches = 0.0
    for i in range(state.loose + 1, state.latched if state.loose >= 0 else 0):
        switches += state.p[i] * math.sqrt(i + 0.5)
    if not first and switches != record[a.SWITCHES]:
        record[a.STATUS] = a.SWITCHED
    record[a.SWITCHES] = switches
    copy(kept, at(state.p, state.guesses) if first else state.z, state.unknowns)

    # The switches are free at first, when they have no positions, and wherever the equations
    # have no solution with them held.
    solved = loose = False
    for attempt in range(0 if not size < math.inf else 2 if state.loose >= 0 else 1):
        if state.loose >= 0:
            state.p[state.loose] = loose = first == (attempt == 0)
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
        copy(state.anchored, signs(state, a.LATEST), state.witnesses)
    else:
        copy(state.z, kept, state.unknowns)
    if state.resets and record[a.STATUS] == a.ANCHORED:
        record[a.STATUS] = a.RESET
    if state.loose >= 0:
        state.p[state.loose] = 0.0
    return status


@loop
def _point(state: NewtonState, index: int) -> Doubles:
    return at(state.points, index * (1 + state.n))


@loop
def _find(state: NewtonState, record: Doubles) -> bool:
    status, kept = record[a.STATUS], row(state, a.KEPT)
    # Equations that a switch may swap are searched after a reset, since it may set one off.
    if status == a.ANCHORED or (status == a.RESET and not (state.swaps and state.loose >= 0)):
        if _carry(state, at(record, a.ANCHOR)):
            return True
        if status == a.ANCHORED and state.continuous:
            copy(state.z, kept, state.unknowns)
            freed = state.loose >= 0 and state.p[state.loose] != 0  # The equations may then differ.
            if not freed or solve(state, at(record, a.ANCHOR), UNDAMPED):
                return False
    found = status != a.GUESSED and not state.swaps and _search(state, True)
    return found or _search(state, False)


@loop
def _search(state: NewtonState, loyal: bool) -> bool:
    target, kept = _point(state, a.TARGET), row(state, a.KEPT)
    copy(state.z, kept, state.unknowns)
    state.loyal = loyal
    if state.loose >= 0 and not state.p[state.loose]:
        # Held equations may have roots on the wrong side of their switches. Free ones have none.
        state.p[state.loose] = 1.0
        if not solve(state, target, 1):
            copy(state.z, kept, state.unknowns)
        state.p[state.loose] = 0.0
    found = solve(state, target, MAX_RESTARTS)
    state.loyal = False
    return found


@loop
def _carry(state: NewtonState, anchor: Doubles) -> bool:
    """Carry z from the anchor to the target. Each stretch starts from the trend of the last."""
    target, reached = _point(state, a.TARGET), _point(state, a.REACHED)
    trial, count, kept = _point(state, a.TRIAL), state.unknowns, row(state, a.KEPT)
    safe, trend = row(state, a.SAFE), row(state, a.TREND)
    copy(reached, anchor, 1 + state.n)
    copy(safe, kept, count)
    copy(signs(state, a.AT_SAFE), state.anchored, state.witnesses)
    fill(trend, 0.0, count)
    fill(row(state, a.REACH), 0.0, count)
    left, length, patience = 1.0, 1.0, _PATIENCE
    for _ in range(_MAX_STRETCHES):
        patience, state.turn = patience - 1, 0.0
        if patience < 0 or state.raised:
            break
        length, shortest = min(length, left), length < _SHORTEST
        for i in range(1 + state.n):
            trial[i] = target[i] + (left - length) * (anchor[i] - target[i])
        for i in range(count):
            state.z[i] = safe[i] + length * trend[i]
        solved = _creep(state, trial) if shortest else _advance(state, trial, UNDAMPED)
        if shortest and not solved:
            return False
        if not (shortest or (solved and _is_straight(state, reached, trial))):
            length /= 4
        elif length == left:
            return True
        else:
            for i in range(count):
                trend[i], safe[i] = (state.z[i] - safe[i]) / length, state.z[i]
            copy(reached, trial, 1 + state.n)
            copy(signs(state, a.AT_SAFE), signs(state, a.LATEST), state.witnesses)
            left, length = left - length, 2.5 * length
            patience = _PATIENCE if state.turn > _MAX_TURN / 20 else patience
    return False


@loop
def _advance(state: NewtonState, point: Doubles, restarts: int) -> bool:
    """Solve there, and note how far that is from the anchor's z."""
    reach, solved = row(state, a.REACH), solve(state, point, restarts)
    for i in range(state.unknowns if solved else 0):
        reach[i] = max(reach[i], abs(state.z[i] - row(state, a.KEPT)[i]))
    return solved


@loop
def _creep(state: NewtonState, trial: Doubles) -> bool:
    """At a kink or a cusp Newton's method may contract on no stretch at all, but z stays near."""
    safe = row(state, a.SAFE)
    for point in (_point(state, a.TARGET), trial):  # The first says what is near.
        copy(state.z, safe, state.unknowns)
        solved = _advance(state, point, 1)
    update_blur(state, trial)
    for block in range(state.first_blocks[state.stages] if solved else 0):
        for i in range(state.starts[block], state.starts[block + 1]):
            if abs(state.z[i] - safe[i]) > 10 * (_leeway(state, i) + _BLURRED * blur(state, i)):
                state.failed = block
                return False
    return solved


@loop
def _leeway(state: NewtonState, i: int) -> float:
    """How far an unknown that has just been found may be from its path, and still be on it."""
    return _NEAR * row(state, a.REACH)[i] + _SETTLED * abs(state.z[i])


@loop
def _hops(state: NewtonState) -> bool:
    """Whether a witness has changed sign since the start of the stretch."""
    for block in range(state.first_blocks[state.stages]):
        if hops(state, block, signs(state, a.AT_SAFE), a.ENTRY):
            state.failed = block
            return True
    return False


@loop
def _is_straight(state: NewtonState, start: Doubles, end: Doubles) -> bool:
    """Whether z keeps near its chord over a stretch, and so has not landed on another branch."""
    inside, before, after = _point(state, a.INSIDE), row(state, a.SAFE), row(state, a.AFTER)
    if _hops(state) or (state.angles and _turns(state, start, before, end)):
        return False
    copy(signs(state, a.AT_AFTER), signs(state, a.LATEST), state.witnesses)
    moved, near, room = False, _NEAR * _is_nearly_linear(state), row(state, a.SCALE)
    for i in range(state.unknowns):
        moved |= abs(state.z[i] - before[i]) > max(near, _SETTLED) * abs(before[i])
    if not moved:
        return True
    for i in range(1 + state.n):
        inside[i] = start[i] + _INSIDE * (end[i] - start[i])
    for i in range(state.unknowns):
        after[i], room[i] = state.z[i], _BULGE * abs(state.z[i] - before[i]) + _leeway(state, i)
        state.z[i] = before[i] + _INSIDE * (after[i] - before[i])
    for stage in range(state.stages):
        evaluate(state, stage, inside)
    copy(state.z, after, state.unknowns)
    # Where z turns, it bulges on any stretch. But nearly linear equations have no other root near.
    straight, blurred, near = not _hops(state), False, _NEAR * _is_nearly_linear(state)
    for i in range(state.unknowns):
        bulge = abs(row(state, a.CORRECTION)[i]) - room[i] - near * abs(after[i])
        if straight and bulge > 0:
            if not blurred:
                update_blur(state, end)
            straight, blurred = bulge <= _BLURRED * blur(state, i), True
    copy(signs(state, a.LATEST), signs(state, a.AT_AFTER), state.witnesses)
    return straight


@loop
def _is_nearly_linear(state: NewtonState) -> bool:
    """Whether each determinant is much the same at a stretch's ends and inside it."""
    for i in range(state.witnesses):
        inside, before, after = state.signs[i], signs(state, a.AT_SAFE), signs(state, a.AT_AFTER)
        change = abs(before[i] - inside) + abs(after[i] - inside)
        if state.kinds_of_witness[i] == a.DETERMINANT and not change < 0.3 * abs(inside):
            return False
    return True


@loop
def _turns(state: NewtonState, start: Doubles, before: Doubles, end: Doubles) -> bool:
    """Whether an angle changes so much over a stretch that whole turns could go uncounted."""
    after, old, new = row(state, a.AFTER), state.phases, at(state.phases, state.angles)
    copy(after, state.z, state.unknowns)
    for point, z, phases in ((start, before, old), (end, after, new)):
        copy(state.z, z, state.unknowns)
        if not state.raised:
            pointers = (point, at(point, 1), state.p, phases)
            state.raised = invoke(state.kernels[state.stages + 1], pointers)
    state.turn = 0.0
    for i in range(state.angles):
        state.turn = max(state.turn, abs(new[i] - old[i]))
    return state.turn > _MAX_TURN
