"""`rd.scan`: a Python loop whose step is traced once, and runs as a `Loop` node."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...errors import DataError, Error, SolveError, TraceError, user_place, warn
from ...graph.graph import CONSTANT, ONE, SYMBOLIC, ZERO, Floats, joined
from ...runtime.memory import check_memory, within_memory
from ...trace.array import Array, Traced, concrete, from_flat, lift, map_traced
from ...trace.python.adapt import adapt
from ...trace.slots import DTYPES, unpack
from ...trace.tape import Tape, Watch, active, as_plain, forgiving, recording
from ..opaque import example_values, same
from ..traces import is_inexact
from ..trees import flatten
from ..trials import failed_solve, held_warnings
from .driver import name_step
from .loop import Loop, loop_of
from .schema import Form, Schema, arrays_of, pair
from .step import Remembers, StepFunction, StepRaises, in_step, trace_step

_UNROLLED = 2000  # In a solver's model, a loop of no more operations than this is written out.


@within_memory
def scan(
    step: StepFunction, carry: object, xs: object = None, length: int | None = None
) -> tuple[Any, Any]:
    """Loop `carry, y = step(carry, x)` over `xs`, and return the last carry and all the ys.

    It means what `jax.lax.scan` means. The step is traced once and compiled, so the loop and its
    derivatives run in native code.

    Args:
        step: NumPy code, which may branch on its arguments, read differentiated values from its
            closure, and call solvers or `rd.scan`. What it remembers must be in the carry.
        carry: Numbers, arrays and None, or tuples, lists and dicts of them. Each step returns a
            carry of the same structure and shapes.
        xs: The same, where each array has a row for each step.
        length: The number of steps, if there are no `xs`.

    Returns:
        The last carry, and y with a first axis for the steps in each of its arrays.
    """
    if not callable(step):
        raise DataError(f"rd.scan takes the step function first, not {step!r:.60}.")
    outer, loop = active(), _Scan(step, carry, xs, length)
    with recording() as tape:
        try:
            with forgiving(tape):
                return loop.traced(tape)
        except Exception as error:
            tape.replayable = False  # What happens next depends on this failure.
            final = isinstance(error, Remembers | DataError | SolveError | MemoryError)
            if (final and not isinstance(error, StepRaises)) or tape.derivatives or tape.paths:
                raise
            obstacle = str(error) if isinstance(error, Error) else repr(error)
    if outer is None or outer.shadows:  # Arrays that hold traced values have no plain ones yet.
        return loop.in_python(obstacle)
    loop.start, loop.rows = map_traced(Traced.peek, (loop.start, loop.rows))
    with as_plain(outer):
        return loop.in_python(obstacle)


def _length(rows: list[Array], length: int | None) -> int:
    if any(x.ndim == 0 for x in rows):
        raise DataError(
            f"{user_place()}: xs of rd.scan holds a single number, and needs a row for each step. "
            "Let the step read a constant from its closure, or pass a count as `length`."
        )
    lengths = [len(x) for x in rows]
    if length is not None:
        try:
            lengths.append(operator.index(concrete(length)))
        except TypeError:
            lengths.append(-1)
        if lengths[-1] < 0:
            raise DataError(f"{user_place()}: length must be an integer from 0 up, not {length}.")
    if not lengths:
        raise DataError(f"{user_place()}: rd.scan needs `xs`, or a `length`.")
    if len(set(lengths)) > 1:
        raise DataError(
            f"{user_place()}: the lengths in rd.scan differ: {', '.join(map(str, lengths))}. "
            "Give each array in xs one row for each step."
        )
    return lengths[0]


class _Scan:
    """The checked arguments of one call, and the two ways to run it."""

    def __init__(self, step: StepFunction, carry: object, xs: object, length: int | None) -> None:
        self.step, self.given = step, carry
        self.start, self.carry = arrays_of(carry, "the carry")
        self.rows, schema = arrays_of(np.empty(0) if type(xs) is list and not xs else xs, "xs")
        self.length = _length(self.rows, length)
        self.x = schema._replace(forms=tuple([Form(x.shape[1:], x.kind) for x in schema.forms]))

    def _finished(
        self, carry: Schema, last: list[Any], y: Schema, ys: list[Any]
    ) -> tuple[Any, Any]:
        """The results. A count or a flag that was Python's own is so again."""
        given = [leaf for leaf in flatten(self.given)[0] if leaf is not None]
        last = [
            x.item() if type(old) in (int, bool) and isinstance(x, np.integer | np.bool_) else x
            for old, x in zip(given, last, strict=True)
        ]
        return carry.build(last), y.build(ys)

    def traced(self, tape: Tape) -> tuple[Any, Any]:
        graph, length, callbacks = tape.graph, self.length, tape.callbacks
        if any(map(is_inexact, (*self.start, *self.rows))):
            raise TraceError(f"{user_place()}: an integer is beyond 2**53. Use floats.")
        parts = zip(self.rows, self.x.forms, strict=True)
        columns = [lift(x).flat_slots.reshape(length, form.size) for x, form in parts]
        table = np.hstack(columns) if columns else np.empty((length, 0), np.intp)

        start = list(map(lift, self.start))

        def first(carry: Schema) -> list[Floats]:
            x = table[0] if length else np.full(table.shape[1], ZERO)
            return [example_values(graph, slots) for slots in (carry.slots(start), x)]

        try:
            body, parameters, carry, y, smooth = trace_step(
                tape, self.step, self.carry, self.x, first
            )
        except SolveError as error:  # Of a solve that tracing has had to try.
            name_step(error, user_place(), 0)
            raise
        # A solver has to see the jumps in its model, to find their times.
        in_model = tape.paths is not None and not in_step(tape)
        if in_model and length and (not smooth or length * body.function.work <= _UNROLLED):
            return self.in_python(None)
        check_memory(8 * length * y.size, f"{length:,} steps of rd.scan", "Return less as y")
        enabled = ONE if tape.paths is None else tape.paths.condition()
        results = carry.slots(start)
        inputs = joined([np.array([enabled]), results, parameters, table.ravel()])
        loop = loop_of(body, length) if length and carry.size + y.size else None
        flat: np.ndarray
        make: Callable[..., Array] = partial(from_flat, tape)
        if (level := graph.level(inputs)) == CONSTANT and tape.paths is None:
            flat = loop.value(graph.values[inputs]) if loop else graph.values[results]
            make = unpack
        else:
            flat = loop(graph, inputs) if loop else results
            if loop and level < SYMBOLIC:
                graph.settle()  # So that a failure is raised here, where it may be caught.
                if tape.callbacks > callbacks:
                    tape.watches.append(_watch(loop, graph.value(inputs), graph.value(flat)))
        ys = y.split(flat[carry.size :].reshape(length, y.size), make)
        return self._finished(carry, carry.split(flat[: carry.size], make), y, ys)

    def in_python(self, obstacle: str | None) -> tuple[Any, Any]:
        """Call the step again and again: on plain values, if there is an obstacle to tracing it."""
        state, carry, y, rows = self.start, self.carry, None, []
        with held_warnings() as held:
            for k in range(self.length):
                given = (
                    carry.build([_own(x)[()] for x in state]),
                    self.x.build([_own(x[k])[()] for x in self.rows]),
                )
                try:
                    new, row = pair(adapt(self.step)(*given))
                except Exception as error:
                    if not failed_solve(held):
                        name_step(error, user_place(), k)
                        raise
                if message := failed_solve(held):
                    name_step(failure := SolveError(message), user_place(), k)
                    raise failure
                state, found = arrays_of(new, "the carry", carry)
                carry = carry.promoted(found, "the carry")
                arrays, found = arrays_of(row, "y", y)
                y = (y or found).promoted(found, "y")
                rows.append(list(map(_own, arrays)))
        for warning in held:
            warn(str(warning), type(warning))
        if obstacle is not None:
            warn(
                f"the step of rd.scan cannot be traced, so it runs slowly. {obstacle}",
                RuntimeWarning,
            )
        if y is None:
            return self.given, None
        last: list[Any] = [
            x.astype(DTYPES[form.kind])[()] for x, form in zip(state, carry.forms, strict=True)
        ]
        return self._finished(
            carry, last, y, [np.stack(column) for column in zip(*rows, strict=True)]
        )


def _own(array: Array) -> Any:
    """A copy, which the step may change in place."""
    return array.__copy__() if type(array) is Traced else np.array(array)


def _watch(loop: Loop, inputs: Floats, results: Floats) -> Watch:
    """Watch a loop that calls opaque code, by running it again."""
    what = f"{user_place()}: the opaque code in this scan"
    return Watch(what, lambda: same(loop.value(inputs), results))
