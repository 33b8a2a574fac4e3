"""What the forward and backward loops share: kernels, logs and the interpolant."""

from typing import Any

from ...kernels.entrywise import CALLEES
from ...kernels.native.tools import at, clock, copy, doubles, invoke, loop, overdue, reader
from . import records as s

run_at = reader(s.Run)


@loop
def row(run: Any, index: int) -> Any:
    return at(run.work, index * run.length)


@loop
def guard_array(run: Any, index: int) -> Any:
    return at(run.guard_state, index * run.guards)


@loop
def ask(run: Any, kind: int, index: int) -> None:
    """Have Python build a kernel or grow a log."""
    run.scalars[s.SIZE - 2], run.scalars[s.SIZE - 1] = kind, index
    if invoke(run.provider, (at(run.scalars, s.SIZE - 2),)):
        run.status = s.RAISED


@loop
def _listen(run: Any) -> None:
    """One step may hold any number of samples, events and intervals of a search."""
    run.calls = 0
    if overdue(run.listened) and run.status != s.RAISED:
        ask(run, s.LISTEN, 0)
        run.listened = clock()


@loop
def fail(run: Any, status: int, culprit: int) -> None:
    """What is found after Python has raised is from stale numbers, and must not hide that."""
    if run.status != s.RAISED:
        run.status, run.culprit = status, culprit


@loop
def kernel(run: Any, kind: int, index: int) -> int:
    """A kernel's handle, or 0 if Python has raised."""
    if run.kernels[index * s.KERNELS + kind] == 0 and run.status != s.RAISED:
        ask(run, kind, index)
    return 0 if run.status == s.RAISED else run.kernels[index * s.KERNELS + kind]


@loop
def call(run: Any, kind: int, index: int, pointers: Any) -> None:
    """Once Python has raised this does nothing, so loops need only check the status to end."""
    run.calls += 1
    if run.calls > run.listen_every:
        _listen(run)
    handle = kernel(run, kind, index)
    if handle and invoke(handle, pointers):
        run.status = s.RAISED


@loop
def sweep(run: Any, kind: int, vector: Any) -> None:
    call(run, kind, run.method, (run.work, run.scalars, run.table, vector))


@loop
def connect(run: Any, backward: bool) -> None:
    """Give the steps the kernels of the present method and motion."""
    for kind in range(s.SOLVE_PULL + 1):
        if (backward or kind < s.RATE_PULL) and (
            run.method == s.STIFF or kind == s.RATE or kind == s.RATE_PULL
        ):
            run.table[CALLEES + kind] = kernel(run, kind, run.motion)


@loop
def when(run: Any, t: float) -> Any:
    run.scalars[s.WHEN] = t
    return at(run.scalars, s.WHEN)


@loop
def rate(run: Any, t: float, y: Any, result: Any) -> None:
    run.nfev += 1
    call(run, s.RATE, run.motion, (when(run, t), y, run.p, result))


@loop
def plain(run: Any, y: Any) -> Any:
    """The values of a state, without its derivatives."""
    values = row(run, s.PLAIN)
    for i in range(run.n):
        values[i] = y[i * run.lanes]
    return values


@loop
def window(run: Any, t: float) -> float:
    """Within this of t, times coincide. Rounding that began at the start is still in them."""
    return s.COINCIDENT * max(abs(t), abs(run.times[0]))


@loop
def make_pieces(run: Any) -> None:
    """Those of the interpolant of the step just taken."""
    if not run.dense:
        run.dense = 1
        run.nfev += int(run.facts[run.method * s.FACTS + s.DENSE_COST])
        sweep(run, s.DENSE, run.scalars)


@loop
def interpolate(run: Any, kind: int, t: float, result: Any) -> None:
    """The state (INTERPOLATE) or its slope (SLOPE) at a time in the step just taken."""
    make_pieces(run)
    run.scalars[s.THETA] = (t - run.scalars[s.T]) / run.scalars[s.H]
    sweep(run, kind, result)


@loop
def relax(run: Any, t: float, y: Any) -> None:
    """Correct a state inside a stiff step by W⁻¹(f − u′), where u is the interpolant.

    The rate at a state that is only within tolerance errs by that tolerance times the stiffness.
    After this it is u′ in the stiff directions. Only the values change, by less than the tolerance.
    """
    defect, change = row(run, s.ROWS - 1), row(run, s.ROWS - 2)
    interpolate(run, s.SLOPE, t, change)
    rate(run, t, y, defect)
    for i in range(run.n * run.lanes):
        defect[i] -= change[i]
    start = at(run.scalars, s.T)
    call(run, s.SOLVE, run.motion, (start, row(run, s.Y), defect, defect, run.p, change))
    for i in range(0, run.n * run.lanes, run.lanes):
        y[i] += change[i] if change[i] == change[i] else 0.0


@loop
def sample_slope(run: Any, t: float, y: Any, stepped: bool) -> Any:
    """How a sample moves with its time. For a fixed step, exactly as the interpolant does."""
    slope = row(run, s.SLOPE_AT)
    if run.dt and stepped:
        interpolate(run, s.SLOPE, t, slope)
    elif run.method == s.STIFF and stepped:
        copy(row(run, s.ROWS - 3), y, run.length)
        relax(run, t, row(run, s.ROWS - 3))
        rate(run, t, row(run, s.ROWS - 3), slope)
    else:
        rate(run, t, y, slope)
    return slope


@loop
def log_entry(run: Any, log: int, index: int, size: int) -> Any:
    """Room for entry `index` of a log whose entries have this size."""
    if (index + 1) * size > run.logs[2 * log + 1] and run.status != s.RAISED:
        ask(run, s.GROW, log)
    fits = (index + 1) * size <= run.logs[2 * log + 1]
    return at(doubles(run.logs[2 * log]), index * size if fits else 0)


@loop
def record_size(run: Any) -> int:
    return s.HEADER + run.n + run.memory + run.stages * run.n


@loop
def record(run: Any, kind: int, end: float, stop: float, first: int, last: int) -> None:
    """Note on the tape what is about to happen to the present state."""
    if run.tape_limit:
        entry = log_entry(run, s.TAPE, run.taped, record_size(run))
        run.taped += 1
        entry[s.KIND], entry[s.START], entry[s.END], entry[s.STOP] = kind, run.t, end, stop
        entry[s.FIRST], entry[s.LAST] = first, last
        entry[s.METHOD], entry[s.MOTION] = run.method, run.motion
        copy(at(entry, s.HEADER), plain(run, row(run, s.Y)), run.n)
        copy(at(entry, s.HEADER + run.n), at(run.p, run.parameters - run.memory), run.memory)


@loop
def observe(run: Any, time: Any, y: Any, result: Any) -> None:
    """The outputs at a state. `time` has lanes too."""
    if run.observed == run.n:
        copy(result, y, run.n * run.lanes)
    else:
        call(run, s.OBSERVE, run.motion, (time, y, run.p, result))


@loop
def shift(run: Any, y: Any, slope: Any, time: Any, sign: float) -> None:
    """Add to the derivatives of y what moving along `slope` with those of `time` brings."""
    for lane in range(1, run.lanes):
        if time[lane] != 0:
            for i in range(run.n):
                value = slope[i * run.lanes]
                if value == value or not run.terminal:  # The model may end where the solve does.
                    y[i * run.lanes + lane] += sign * value * time[lane]


@loop
def event_size(run: Any) -> int:
    """An event's row: its guard, its time, and the outputs before and after it."""
    return (2 + 2 * run.observed) * run.lanes


@loop
def guard_gradient(run: Any, guard: int, slope: Any) -> float:
    """Fill `gradient` with a guard's derivatives by t, y and p, and return its rate of change."""
    gradient = run.gradient
    pointers = (when(run, run.t), plain(run, row(run, s.Y)), run.p, gradient)
    call(run, s.GRADIENT, guard, pointers)
    speed = gradient[0]
    for i in range(run.n):
        if gradient[1 + i] != 0:
            speed += gradient[1 + i] * slope[i * run.lanes]
    return speed
