"""Filippov's rule: where both sides of a switch drive the state into it, the state slides along it.

A model may write one surface several times, as in sign(a − b) and sign(b − a). All guards of the
surface are held together. The cell of each is set for the surface's positive side, and the one
after it says what to add for the negative side.
"""

import math
from typing import Any

from ...kernels.native.tools import loop
from ..native import records as s
from ..native.calls import fail, guard_array, guard_gradient, row
from .guards import cell_of, fact, look_at_guards, note_rate, put, sign_of


@loop
def _turns_back(run: Any, guard: int) -> bool:
    """Whether the side of a switch that has just been entered drives the state back."""
    switch = s.COMPARISON <= fact(run, guard, s.GUARD_KIND) < s.EXIT
    if not switch or guard_array(run, s.MARK)[guard] != s.CROSSED:
        return False
    if fact(run, guard, s.TIME_ONLY) or fact(run, guard, s.KINK):
        return False
    speed = run.direction * guard_gradient(run, guard, note_rate(run))
    return speed * guard_array(run, s.SIDE)[guard] < 0


@loop
def _orientation(run: Any, guard: int, normal: Any) -> float:
    """±1 if a guard's gradient by the state is parallel to `normal`, and otherwise 0."""
    guard_gradient(run, guard, row(run, s.RATE_NOW))
    ab = aa = bb = 0.0
    for i in range(run.n):
        a, b = normal[i], run.gradient[1 + i]
        ab, aa, bb = ab + a * b, aa + a * a, bb + b * b
    return sign_of(ab) if abs(ab) > (1 - 1e-12) * math.sqrt(aa * bb) else 0.0


@loop
def _hold(run: Any, guard: int, orientation: float) -> None:
    kind = fact(run, guard, s.GUARD_KIND)
    guard_array(run, s.HELD)[guard] = orientation
    if kind == s.COMPARISON:
        put(run, guard, orientation)
        cell_of(run, guard)[1] = -2 * orientation
    elif kind != s.EVENT:
        cell_of(run, guard)[1] = -1 if kind == s.LOWER else 1


@loop
def starts_sliding(run: Any) -> bool:
    marks, leader = guard_array(run, s.MARK), 0
    while leader < run.guards and not _turns_back(run, leader):
        leader += 1
    if leader == run.guards:
        return False
    if run.motion:
        fail(run, s.SLIDES_TWICE, leader)
        return False
    normal, held = row(run, s.PIECE_ADJOINTS), guard_array(run, s.HELD)
    guard_gradient(run, leader, row(run, s.RATE_NOW))
    for i in range(run.n):
        normal[i] = run.gradient[1 + i]
    for guard in range(run.guards):
        kind = fact(run, guard, s.GUARD_KIND)
        if marks[guard] == s.CROSSED and guard != leader:
            held[guard] = _orientation(run, guard, normal) if kind in (s.EVENT, s.COMPARISON) else 0
            if not held[guard] and _turns_back(run, guard):
                fail(run, s.SLIDES_TWICE, guard)
                return False
    held[leader], entered = 1.0, guard_array(run, s.SIDE)[leader] > 0
    for guard in range(run.guards):
        if held[guard]:
            _hold(run, guard, held[guard])
            marks[guard] = s.NONE
    run.motion, marks[run.guards - 1] = leader + 1, s.NONE
    guard_array(run, s.SLACK)[run.guards - 1] = 0.0
    values = look_at_guards(run)
    guard_array(run, s.BEFORE)[leader] = values[leader]
    if values[run.guards - 1] < 0:  # The other side does not push: the crossing was only error.
        release(run, entered)
    return True


@loop
def release(run: Any, positive: bool) -> None:
    """Stop sliding, on the surface's positive side or on the other."""
    held, run.motion = guard_array(run, s.HELD), 0
    for guard in range(run.guards):
        if not held[guard]:
            continue
        kind, size, at_zero = (
            fact(run, guard, s.GUARD_KIND),
            abs(guard_array(run, s.VALUE)[guard]),
            guard,
        )
        if kind == s.COMPARISON:
            put(run, guard, held[guard] if positive else -held[guard])
        elif kind == s.EVENT:
            guard_array(run, s.HEADING)[guard] = held[guard] if positive else -held[guard]
        elif not positive:
            cell_of(run, guard)[0] += cell_of(run, guard)[1]
            at_zero += 1 if kind == s.LOWER else -1
        if kind != s.EVENT:
            cell_of(run, guard)[1] = 0.0
        held[guard] = 0.0
        guard_array(run, s.MARK)[at_zero], guard_array(run, s.BAND)[at_zero] = s.RELEASED, 2 * size
