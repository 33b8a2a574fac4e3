"""Newton's method on the torn unknowns: undamped, or with a line search and restarts.

Each correction is measured against its own unknown, and each residual against its own equation, so
nothing depends on their units.
"""

import math

from ....kernels.kernel import Doubles
from ....kernels.native.tools import at, copy, fill, invoke, loop
from . import records as a
from .records import NewtonState

UNDAMPED, MAX_RESTARTS = -1, 23  # The first stands in place of a number of restarts.
# Of the last correction, relative to z: where rounding is the limit, and where nothing is known.
_TOLERANCE, _LEAST = 1e-8, 1e-13
_EPSILON = 2.0**-52
_CONTRACTION = 0.3
_MAX_AGE = 400
_MATTERS = 0.2  # An entry of the Jacobian whose share of its row changes by less is no witness.


@loop
def row(state: NewtonState, index: int) -> Doubles:
    return at(state.work, index * state.unknowns)


@loop
def signs(state: NewtonState, index: int) -> Doubles:
    return at(state.signs, index * state.witnesses)


@loop
def update_blur(state: NewtonState, point: Doubles) -> None:
    if not state.raised:
        pointers = (point, at(point, 1), state.p, row(state, a.BLUR))
        state.raised = invoke(state.kernels[state.stages], pointers)


@loop
def blur(state: NewtonState, i: int) -> float:
    """How far rounding may move an unknown."""
    size = abs(row(state, a.BLUR)[i])
    return _EPSILON * size if size == size else 0.0


@loop
def evaluate(state: NewtonState, stage: int, point: Doubles) -> None:
    """Fill in a stage's part of the rows from CORRECTION to NOISE, and of the LATEST witnesses."""
    first, gap = state.first_blocks[stage], state.unknowns
    out, latest = at(state.work, state.starts[first]), at(state.signs, state.first_witnesses[first])
    rows = (out, at(out, gap), at(out, 2 * gap), at(out, 3 * gap), latest)
    if not state.raised:
        state.raised = invoke(state.kernels[stage], (point, at(point, 1), state.p, *rows))


@loop
def hops(state: NewtonState, block: int, before: Doubles, last_kind: int) -> bool:
    """Whether one of a block's witnesses, up to some kind, has changed sign."""
    for i in range(state.first_witnesses[block], state.first_witnesses[block + 1]):
        old, new, kind = before[i], state.signs[i], state.kinds_of_witness[i]
        matters = kind != a.ENTRY or abs(new - old) > _MATTERS
        if (old < 0 < new or new < 0 < old) and kind <= last_kind and matters:
            return True
    return False


@loop
def solve(state: NewtonState, point: Doubles, restarts: int) -> bool:
    """Newton's method on each stage in turn. A stage's blocks share evaluations, and no more."""
    done = row(state, a.DONE)
    fill(done, 0.0, (a.ROWS - a.DONE) * state.unknowns)
    copy(row(state, a.GUESS), state.z, state.unknowns)
    for stage in range(state.stages):
        pending = True
        while pending:
            evaluate(state, stage, point)
            if state.raised:
                return False
            pending = False
            for block in range(state.first_blocks[stage], state.first_blocks[stage + 1]):
                if not done[block]:
                    if not _iterate(state, point, block, restarts):
                        state.failed = block
                        return False
                    pending |= not done[block]
    return True


@loop
def _is_lost_in_rounding(state: NewtonState, point: Doubles, block: int, tolerance: float) -> bool:
    """Whether the only unknowns that have not converged are zero, as far as rounding can tell."""
    update_blur(state, point)
    for i in range(state.starts[block], state.starts[block + 1]):
        allowed = tolerance * abs(state.z[i]) + 1e-6 * blur(state, i)
        if not abs(row(state, a.CORRECTION)[i]) <= allowed < math.inf:
            return False
    return True


@loop
def _iterate(state: NewtonState, point: Doubles, block: int, restarts: int) -> bool:
    """Move a block's unknowns, or mark it as done. False if there is no hope."""
    z, correction, last = state.z, row(state, a.CORRECTION), row(state, a.LAST)[block]
    start, end, finite, rounding = state.starts[block], state.starts[block + 1], True, True
    size = relative = 0.0  # Of the corrections: beside the guess too, and beside z alone.
    for i in range(start, end):
        residual, noise = abs(row(state, a.RESIDUAL)[i]), row(state, a.NOISE)[i]
        rounding &= residual == 0 or residual <= 4 * _EPSILON * noise < math.inf
        change, guess = abs(correction[i]), abs(row(state, a.GUESS)[i])
        finite &= change + row(state, a.WEIGHT)[i] < math.inf
        if change > _LEAST * abs(z[i]) + 1e-30 * guess + 1e-290:  # A multiple root may be at 0.
            size = max(size, change / max(guess, abs(z[i]), abs(z[i] - correction[i])))
            relative = max(relative, change / abs(z[i]))
    row(state, a.LAST)[block], slow = size, 0 < _CONTRACTION * last < size
    # Foreign code may have rounding errors that NOISE knows nothing of.
    tolerance = _TOLERANCE if rounding or not state.continuous else _LEAST
    # A correction leaves about itself times the square of the contraction before it.
    exact = relative * size * size < 4 * _EPSILON * last * last
    converged = finite and relative <= (100 * _TOLERANCE if exact else tolerance)
    if finite and slow and relative > 0.01 and not rounding:
        converged = _is_lost_in_rounding(state, point, block, tolerance)
    if (
        (converged or rounding)
        and state.loyal
        and hops(state, block, state.anchored, a.DETERMINANT)
    ):
        return _restart(state, block, restarts)
    row(state, a.DONE)[block] = converged or rounding
    if not converged:
        if rounding:
            return True
        if restarts != UNDAMPED:
            return _search(state, block, finite) or _restart(state, block, restarts)
        if slow or not finite:
            return False
    for i in range(start, end):
        z[i] -= correction[i]
    return True


@loop
def _merit(state: NewtonState, block: int) -> float:
    total = 0.0
    for i in range(state.starts[block], state.starts[block + 1]):
        total += (row(state, a.RESIDUAL)[i] / row(state, a.SCALE)[i]) ** 2
    return total


@loop
def _first_pole(state: NewtonState, block: int) -> float:
    """How far along the trial step a divisor passes zero, or 1 if none does."""
    before, fraction = signs(state, a.AT_BASE), 1.0
    for i in range(state.first_witnesses[block], state.first_witnesses[block + 1]):
        old, new = before[i], state.signs[i]
        if state.kinds_of_witness[i] == a.DIVISOR and (old < 0 < new or new < 0 < old):
            fraction = min(fraction, old / (old - new))
    return fraction


@loop
def _search(state: NewtonState, block: int, finite: bool) -> bool:
    """One trial of a line search, which stays on its side of each pole. False if it is stuck.

    High on an exponential every correction is the same, so there the steps double.
    """
    z, correction = state.z, row(state, a.CORRECTION)
    base, direction, merit = row(state, a.BASE), row(state, a.DIRECTION), row(state, a.MERIT)
    start, end = state.starts[block], state.starts[block + 1]
    damping = row(state, a.DAMPING)[block]
    along = length = 0.0
    for i in range(start, end):
        unit = abs(base[i]) + abs(direction[i]) + 1e-300
        along += correction[i] / unit * (direction[i] / unit)
        length += (direction[i] / unit) ** 2
    overshot = damping > 1 and not 0 < along < 2 * length
    pole = _first_pole(state, block) if damping else 1.0
    if pole < 1:
        damping *= 0.9 * pole
    elif finite and (damping == 0 or (_merit(state, block) <= merit[block] and not overshot)):
        damping = 2 * damping if damping >= 1 and 0.9 * length < along < 1.1 * length else 1.0
        for i in range(start, end):
            base[i], direction[i] = z[i], correction[i]
            row(state, a.SCALE)[i] = row(state, a.WEIGHT)[i] + 1e-300
        for i in range(state.first_witnesses[block], state.first_witnesses[block + 1]):
            signs(state, a.AT_BASE)[i] = state.signs[i]
        merit[block] = _merit(state, block)
    else:
        damping = 1.0 if damping > 1 else damping / (4 if finite else 16)
    row(state, a.DAMPING)[block] = damping
    row(state, a.AGE)[block] += 1
    moved = False
    for i in range(start, end):
        z[i] = base[i] - damping * direction[i]
        moved |= z[i] != base[i]
    return damping > 0 and moved and row(state, a.AGE)[block] < _MAX_AGE


@loop
def _restart(state: NewtonState, block: int, most: int) -> bool:
    """Try from beside the guess, from nearer to zero, and then from 1, −1, 10, −10, 100...

    The last five pairs are in units of the guess, and the five before are for one that says little.
    """
    count = row(state, a.RESTARTS)[block] + 1
    row(state, a.RESTARTS)[block] = count
    row(state, a.DAMPING)[block] = row(state, a.AGE)[block] = 0.0
    start = state.starts[block]
    for i in range(start, state.starts[block + 1]):
        guess, uneven = row(state, a.GUESS)[i], 1 + 0.3 * math.sin(i - start)
        unit = uneven * (abs(guess) or 1.0)
        if count == 1:
            state.z[i] = guess + 1e-3 * unit
        elif count <= 3:
            state.z[i] = guess / 100 if count == 2 else 0.0
        else:
            unit = unit if count > 13 else uneven
            state.z[i] = (1 - 2 * (count % 2)) * unit * 10.0 ** ((count - 4) % 10 // 2)
    return count <= most
