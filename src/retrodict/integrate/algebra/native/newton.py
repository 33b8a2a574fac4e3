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
from . import state as a

newton_at = reader(a.Newton)

_TOLERANCE = 1e-8  # Of the last correction, relative to z. What is left is about its square.
_ROUNDING = 4 * 2.0**-52
_CONTRACTION = 0.3
_SHORTEST, _MAX_STRETCHES = 1e-9, 1000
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
        if _solve(run, target, _UNDAMPED):
            return True
        copy(run.z, kept, run.unknowns)
        if _solve(run, anchor, _UNDAMPED):  # Otherwise a switch has changed the equations.
            if _follow(run, anchor):
                return True
            if run.continuous:
                return False
        copy(run.z, kept, run.unknowns)
    return _solve(run, target, _MAX_RESTARTS)


@loop
def _follow(run: Any, anchor: Any) -> bool:
    """Carry z from the anchor to the target. Each stretch is a fraction of what is left."""
    target, reached, trial = _point(run, a.TARGET), _point(run, a.REACHED), _point(run, a.TRIAL)
    safe, fraction = _row(run, a.SAFE), 0.5
    copy(reached, anchor, 1 + run.n)
    copy(safe, run.z, run.unknowns)
    for _ in range(_MAX_STRETCHES):
        for i in range(1 + run.n):
            trial[i] = target[i] + (1 - fraction) * (reached[i] - target[i])
        # At a kink Newton's method may contract on no stretch, however short, but z stays near.
        solved = _solve(run, trial, _UNDAMPED if fraction > _SHORTEST else 1)
        if fraction <= _SHORTEST and not (solved and _stayed(run, safe)):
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
    return False


@loop
def _stayed(run: Any, before: Any) -> bool:
    for block in range(run.first_blocks[run.stages]):
        for i in range(run.starts[block], run.starts[block + 1]):
            if abs(run.z[i] - before[i]) > 1e-3 * (1 + abs(before[i])):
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
        first, last = run.first_blocks[stage], run.first_blocks[stage + 1]
        out, gap, pending = at(run.work, run.starts[first]), run.unknowns, True
        pointers = (point, at(point, 1), run.p, out, at(out, gap), at(out, 2 * gap), at(out, 3 * gap))
        while pending:
            if run.raised or invoke(run.kernels[stage], pointers):
                run.raised = 1
                return False
            pending = False
            for block in range(first, last):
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
