"""The guards' facts and state, as the search for crossings and their handling both read them."""

from typing import Any

from ...kernels.native.tools import at, loop
from ..native import records as s
from ..native.calls import call, guard_array, plain, rate, row, when


@loop
def fact(run: Any, guard: int, column: int) -> int:
    return run.guard_facts[guard * s.GUARD_FACTS + column]


@loop
def cell_of(run: Any, guard: int) -> Any:
    """Where the model remembers this switch's position, or how many of these times have passed."""
    return at(run.p, run.parameters - run.memory + fact(run, guard, s.CELL))


@loop
def put(run: Any, guard: int, side: float) -> None:
    """Set a comparison."""
    cell_of(run, guard)[0] = guard_array(run, s.SIDE)[guard] = side


@loop
def sign_of(value: float) -> float:
    return 1.0 if value > 0 else -1.0 if value < 0 else 0.0


@loop
def evaluate_guards(run: Any, t: float, y: Any, values: Any) -> None:
    pointers = (when(run, t), y, run.p, values, at(guard_array(run, s.FREE), run.declared))
    call(run, s.GUARDS, run.motion, pointers)


@loop
def look_at_guards(run: Any) -> Any:
    evaluate_guards(run, run.t, plain(run, row(run, s.Y)), guard_array(run, s.VALUE))
    return guard_array(run, s.VALUE)


@loop
def margin(run: Any, guard: int, value: float) -> float:
    """Negative once the guard has left its side. With side 0, it is resting at zero."""
    side, slack = guard_array(run, s.SIDE)[guard], guard_array(run, s.SLACK)[guard]
    if value != value or guard_array(run, s.HELD)[guard]:
        return 0.0
    return max(min(side * value + slack if side else slack - abs(value), 1e100), -1e100)


@loop
def doubt(run: Any, kind: int, t: float, guard: int, other: int) -> None:
    if not run.doubted & (1 << kind):
        run.doubted |= 1 << kind
        run.doubts[3 * kind], run.doubts[3 * kind + 1], run.doubts[3 * kind + 2] = t, guard, other


@loop
def note_rate(run: Any) -> Any:
    slope = row(run, s.RATE_NOW)
    rate(run, run.t, row(run, s.Y), slope)
    for i in range(run.n):
        run.rate_scale = max(run.rate_scale, abs(slope[i * run.lanes]))
    return slope


@loop
def next_pending(run: Any, order: int) -> int:
    for i in range(run.guards):
        guard = i if order > 0 else run.guards - 1 - i
        if s.PENDING <= guard_array(run, s.MARK)[guard] <= s.FIRING:
            return guard
    return -1


@loop
def guard_error(run: Any, absolute: float, relative: float) -> float:
    """How far the guard in `gradient` moves if each state errs by absolute·atol + relative·|y|."""
    error = 0.0
    for i in range(run.n):
        size = abs(row(run, s.Y)[i * run.lanes])
        error += abs(run.gradient[1 + i]) * (absolute * run.atol[i] + relative * size)
    return error


@loop
def guard_sensitivity(run: Any) -> float:
    total = 0.0
    for i in range(run.n):
        total += abs(run.gradient[1 + i])
    return total
