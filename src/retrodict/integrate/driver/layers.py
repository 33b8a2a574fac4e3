"""When the layer of a square-root flow opens, and the steps that lead to it. See model/layers/.

A head v that heads for zero has the time τ = −v/v′ left. If v ∝ (T − t)ᵐ, that runs out at the
*pace* 1/m: 1 if v will cross, ½ for Torricelli's law, and 0 if v decays for ever. Steps are kept to
a part of τ, so that v and its derivatives keep their digits, and with them the derivative of T. The
layer opens when v or τ is about to be lost in rounding, and shuts when v has left it.
"""

import math

from ...kernels.kernel import Doubles
from ...kernels.native.tools import at, copy, loop
from ..algebraic.native.records import SWITCHED
from ..events.guards import set_side, sign_of, update_guards
from ..events.speeds import guard_error, guard_speed, update_rate
from ..native.codes import BIAS, DEAD, WIDTH
from ..native.records import SolverState
from ..native.solution import window

_NEAR = 1e-2  # A head is looked at when it is below this part of its greatest size.
_GROWTH = 4.0  # The most that a head may grow in a stiff step.
_BIAS = 0.25  # With it, a square root takes as long to reach zero in its layer as without.
_EDGE = 1 + 1e-7  # A layer's width over the head at which it opens, which must be inside.
# The least head, beside the states that it is a difference of. The derivative of an arrival time
# errs by the root of that, and by a rounding error over it: both 10⁻⁵ for the second.
_THINNEST, _THINNEST_MOVING = 1e-13, 1e-10
_TICKS = 1024  # The least τ, in units of the times that coincide.
_ARRIVAL = 10  # So many τ after a layer opened, the head has come to rest.


@loop
def _cells(solver: SolverState, guard: int) -> Doubles:
    memory = solver.size.parameters - solver.size.memory
    return at(solver.model.p, memory + solver.facts.layer[guard])


@loop
def tend_layers(solver: SolverState) -> bool:
    """Before a step, which this may shorten. True if the model or the method has changed."""
    guards, control, changed = solver.guards, solver.control, False
    solver.events.arriving = 0
    for guard in range(solver.size.guards):
        if not solver.facts.layer[guard] or guards.sliding[guard]:
            continue
        cells, first = _cells(solver, guard), solver.progress.steps == 0
        head = guards.head[guard] = guards.value[guard] - cells[WIDTH]
        if cells[WIDTH] and abs(head) > 2 * abs(cells[WIDTH]):
            cells[BIAS] = cells[DEAD] = 0.0
            _set_width(solver, guard, 0.0)
            changed = True
        if not cells[WIDTH]:
            if first or control.rejected or abs(head) < _NEAR * guards.scale[guard]:
                changed |= _approach(solver, guard, head)
            else:
                guards.remaining[guard] = 0.0
        if cells[WIDTH]:
            changed |= _pass_through(solver, guard, head / cells[WIDTH])
    return changed


@loop
def _set_width(solver: SolverState, guard: int, width: float) -> None:
    _cells(solver, guard)[WIDTH], solver.guards.remaining[guard] = width, 0.0
    if width:
        set_side(solver, guard, sign_of(width))
    _equations_change(solver)
    update_guards(solver)


@loop
def _equations_change(solver: SolverState) -> None:
    if solver.size.anchor:
        solver.model.p[solver.size.parameters - solver.size.anchor] = SWITCHED


@loop
def _part(solver: SolverState) -> float:
    """Of τ, what a step may take. A head changes by about this part of itself."""
    return min(0.5, max(10 * solver.settings.rtol**solver.method.exponent, 0.02))


@loop
def _approach(solver: SolverState, guard: int, head: float) -> bool:
    """Follow a head whose layer is shut, and say whether that has opened."""
    guards, t = solver.guards, solver.progress.t
    if solver.method.stiff:
        update_rate(solver)
    speed = solver.span.direction * guard_speed(solver, guard)
    left, before = -head / speed, guards.remaining[guard]
    closing = 0 < left < math.inf
    if not (closing and before > 0 and solver.progress.steps):
        guards.pace[guard] = 1.0
    elif t != guards.looked[guard]:
        guards.pace[guard] = (before - left) / abs(t - guards.looked[guard])
    pace, guards.looked[guard] = guards.pace[guard], t
    guards.remaining[guard] = left if closing else 0.0
    finite, crosses = closing and pace > 0.02, abs(pace - 1) < 0.02

    finest = _THINNEST_MOVING if solver.size.lanes > 1 else _THINNEST
    noise = guard_error(
        solver, 0.0, min(max(0.01 * solver.settings.rtol, finest), _THINNEST_MOVING)
    )
    if solver.size.anchor and not head:  # Newton's method needs a slope, even at a size of zero.
        noise = max(noise, 1e-200)
    late = finite and left < _TICKS * window(solver, t)
    if not (late or abs(head) < noise < math.inf or 0 < abs(head) < 1e-280):
        if finite:
            solver.control.h = min(solver.control.h, (0.9 if crosses else _part(solver)) * left)
        return False
    # If the layer ends where the head is, the flow has no jump for the derivatives to miss.
    width = _EDGE * head
    if abs(head) <= 0.01 * noise:
        width = -noise if (head if head else speed) < 0 else noise
    if head:
        _hold_to_sizes(solver, head)
        _set_width(solver, guard, width)
    elif not (_opens_at_rest(solver, guard, width) or _opens_at_rest(solver, guard, -width)):
        return True
    _cells(solver, guard)[BIAS] = _BIAS * (finite and not crosses)
    guards.remaining[guard] = -width / speed if speed else 0.0
    return True


@loop
def _hold_to_sizes(solver: SolverState, head: float) -> None:
    """A state that vanishes with a head needs no more digits than it has now. That is a floor."""
    work, lanes = solver.work, solver.size.lanes
    for i in range(solver.size.n):
        if 0 < abs(solver.jump.gradient[1 + i] * work.y[i * lanes]) <= 2 * abs(head):
            for j in range(i * lanes, (i + 1) * lanes):
                work.lasting[j], solver.control.review_at = 2 * abs(work.y[j]), 0


@loop
def _opens_at_rest(solver: SolverState, guard: int, width: float) -> bool:
    """Open a layer whose head is exactly zero, unless the rate would jump or be undefined."""
    work, side, same = solver.work, solver.guards.side[guard], True
    update_rate(solver)
    copy(work.spare, work.rate, solver.size.length)
    _set_width(solver, guard, width)
    update_rate(solver)
    for i in range(0, solver.size.n * solver.size.lanes, solver.size.lanes):
        new, old = work.rate[i], work.spare[i]
        same &= new == new and not abs(new - old) > 1e-12 * abs(old)
    if not same:
        set_side(solver, guard, side)
        _set_width(solver, guard, 0.0)
    return same


@loop
def _pass_through(solver: SolverState, guard: int, s: float) -> bool:
    """Resolve a head's arrival at zero. If it stays, the layer is stiff, or else must be dead."""
    cells, control, left = _cells(solver, guard), solver.control, solver.guards.remaining[guard]
    elapsed, changed = abs(solver.progress.t - solver.guards.looked[guard]), False
    settled = elapsed >= _ARRIVAL * abs(left)
    if left > 0 and s > 0 and not settled:
        control.h = min(control.h, _part(solver) * (left + elapsed) / 2)
    solver.events.arriving |= left > 0 and not settled
    if cells[BIAS] and (s < -1.5 * _BIAS or (settled and s > -0.5 * _BIAS)):  # It is driven.
        cells[BIAS], changed = 0.0, True
    settings = solver.settings
    if settings.switching and not settings.sparse and (settled or cells[BIAS]):
        changed |= not control.method
        control.method, control.streak = 1, 0
    explicit = not (settings.switching or settings.implicit)
    if explicit and not cells[DEAD] and (settled or (cells[BIAS] and s < 0)):
        cells[BIAS], cells[DEAD], changed = 0.0, 1.0, True
    if changed:
        _equations_change(solver)
    return changed


@loop
def shorter_step(solver: SolverState) -> float:
    """What to try instead of a step that a head does not allow; or 0. Its crossings are known.

    A guard may cross only from close by in its open layer, since the dense output may err by more
    than that is wide. Nor may a head grow manifold in a stiff step, whose Jacobian would then
    be far too steep, and damp both the flow and its estimate of error.
    """
    guards, step, shorter = solver.guards, solver.step, math.inf
    h, tick = abs(step.stop - step.t), max(window(solver, step.stop), 1e-190)
    for guard in range(solver.size.guards):
        if not solver.facts.layer[guard]:
            continue
        width = _cells(solver, guard)[WIDTH]
        far = not abs(guards.head[guard] + width) < 0.5 * abs(width)
        if solver.events.hit and guards.mark[guard] and guards.side[guard] and far:
            shorter = min(shorter, 0.9 * h if h > 8 * tick else math.inf)
        growth = abs(guards.value[guard] - width) / max(abs(guards.head[guard]), abs(width))
        if solver.method.stiff and _GROWTH < growth < math.inf and h > _TICKS * tick:
            shorter = min(shorter, h * max(0.5 * _GROWTH / growth, 0.01))
    return shorter if shorter < math.inf else 0.0


@loop
def is_wary(solver: SolverState, guard: int, low: float, high: float) -> bool:
    """Whether a step in which a guard has these bounds may need any of the above."""
    least, most = min(abs(low), abs(high)), max(abs(low), abs(high))
    near = least < _NEAR * solver.guards.scale[guard] or most > 0.5 * _GROWTH * least
    return near and solver.facts.layer[guard] != 0
