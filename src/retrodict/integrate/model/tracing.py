"""Trace a user's right-hand side, constraints and events into the equations of a system."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ...errors import DataError, Error, TraceError, warn
from ...graph.graph import SYMBOLIC, Floats, Indices
from ...graph.regroup import regrouped
from ...runtime.memory import check_memory
from ...trace.array import Traced, asarray, concrete, has_traced, lift
from ...trace.blame import place_of
from ...trace.library.numpy.indexing import look_up
from ...trace.python.adapt import adapt
from ...trace.snapshot import Snapshot
from ...trace.symbolic.model import TracedModel, affected, trace_model
from ...trace.tape import OPAQUE, Tape, Truncation, as_plain, forgiving
from ...trace.text import muted
from ...transforms.opaque import opaque
from ..native import codes
from .equations import Equations, EventFunctions, ModelFunction
from .event import Event, UserFunction
from .switches import GuardFacts
from .system import System, system

# Calls one of the user's functions at (t, y), with whatever else its convention needs.
Caller = Callable[..., Any]
_BYTES = 250, 600  # For each operation of a model, at the peak: without derivatives, and with.
_GUARD, _WHEN = "the guard of event", "`when` of event"


@dataclass
class UserModel:
    """A user's functions, and how to call them."""

    rate: UserFunction
    constraint: UserFunction | None
    events: list[Event]
    call: Caller
    n: int


class TracedSystem(NamedTuple):
    system: System  # The same object for all models that compute the same.
    parameters: Indices  # The slots of the numbers that it reads.
    failures: tuple[str, ...]  # What the model raises on some paths.
    writing: list[int]  # The events whose resets have side effects.


def _name(function: object) -> str:
    code = getattr(function, "__code__", None)
    return "" if code is None else f" ({code.co_filename}:{code.co_firstlineno})"


def _shared_memory(writer: object) -> TraceError:
    return TraceError(
        f"the function{_name(writer)} changes a global, an attribute or a container that another "
        "part of the model may read, and a solver calls those parts at trial points, in any order. "
        "Make what it changes a state, whose rate is 0 and which the reset assigns."
    )


def _numbers(result: object, size: int, what: str, function: object) -> Traced:
    """What a user's function returned, as `size` real numbers."""
    try:
        if isinstance(result, tuple | list):
            # SciPy lets scalars and arrays of one element stand side by side.
            parts = [lift(item) for item in result]
            if all(part.size == 1 for part in parts):
                result = [x if x.ndim == 0 else x.like(x.array.reshape(())) for x in parts]
        value = lift(result)
    except (TypeError, ValueError):
        got = "nothing; it needs a `return`" if result is None else f"{result!r:.60}"
        raise DataError(
            f"{what}{_name(function)} must return {size} numbers, and returns {got}."
        ) from None
    if value.size != size:
        cure = f"Check it against {'z0' if what == 'g' else 'the initial state'}"
        if what.startswith(_GUARD):
            cure = "Give each guard an event of its own"
        elif what.startswith(_WHEN):
            cure = "Combine the conditions, as with np.all"
        raise DataError(
            f"{what}{_name(function)} returns {value.size} number{'s' * (value.size != 1)}, where "
            f"{size} {'is' if size == 1 else 'are'} needed. {cure}."
        )
    if value.kind == "c":
        raise DataError(f"{what}{_name(function)} returns complex numbers. Return their .real.")
    if value.kind == "b" and what.startswith(_GUARD):
        raise DataError(
            f"{what}{_name(function)} returns True or False, which never crosses zero. Return a "
            "difference instead, such as y[0] - 1 for y[0] > 1."
        )
    return Traced(value.tape, value.array.ravel())


class _Tracer:
    def __init__(
        self, tape: Tape, model: UserModel, t0: float, y0: Floats, direction: float
    ) -> None:
        self.tape, self.model, self.point, self.direction = tape, model, (t0, y0), direction
        self.traced: list[TracedModel] = []
        self.bodies: list[tuple[Any, Callable[..., Traced], tuple[Any, ...]]] = []
        self.writing: list[int] = []  # The events whose resets have side effects.
        self.compiled = True
        self.symbolic = False  # Whether the model may read values that are not known yet.

    def plainly(self, function: object, *more: object) -> Any:
        """Call the function itself at the initial point, where traced values act as plain ones."""
        t0, y0 = self.point
        with as_plain(self.tape), np.errstate(all="ignore"):
            return self.model.call(function, t0, y0.copy(), *more)

    def trace(self, body: Callable[..., Traced], *more: float, function: object = None) -> int:
        examples: tuple[Any, ...] = (*self.point, *more)
        traced = trace_model(self.tape, body, examples, (function, self.model.call))
        self.traced.append(replace(traced, function=regrouped(traced.function)))
        self.bodies.append((function, body, examples))
        return len(self.traced) - 1

    def users(self, function: UserFunction, size: int, what: str, values: Any = None) -> int:
        """Trace one of the user's functions; if it cannot be, and need not be, call it instead."""

        def attempt(callee: UserFunction) -> int:
            def body(t: Traced, y: Traced, *count: Traced) -> Traced:
                more = [look_up(values, k) for k in count]
                return _numbers(self.model.call(adapt(callee), t, y, *more), size, what, function)

            return self.trace(body, *[0.0] * (values is not None), function=function)

        try:
            try:
                with forgiving(self.tape):
                    return attempt(function)
            except Error:
                raise
            except Exception as error:
                if self.symbolic:
                    raise
                failure = error
            try:
                self.plainly(function, *([] if values is None else [values[0]]))
            except Exception as own:
                own.add_note(f"This is from calling {what}{_name(function)} at the initial point.")
                raise
            raise TraceError(
                f"{place_of(failure.__traceback__) or 'the model'}: {failure!r} was raised on "
                f"traced values, but not on plain ones. Write that line with NumPy's own "
                f"functions, {OPAQUE}."
            ) from failure
        except TraceError as error:
            if self.symbolic:
                raise
            if isinstance(error, Truncation) and self._returns_integers(function, values):
                raise  # Uncompiled, it would give SciPy's answer, which is never what is meant.
            self.give_up(error)
        return attempt(opaque(function))

    def _returns_integers(self, function: object, values: Any) -> bool:
        result = self.plainly(function, *([] if values is None else [values[0]]))
        return isinstance(result, np.ndarray) and result.dtype.kind in "iu"

    def reset(self, i: int, reset: UserFunction, values: Any) -> int:
        """Trace a reset. What it writes elsewhere, as to a log, is written after the solve."""
        before = Snapshot(reset, self.model.call)
        with muted(self.tape) as output:
            index = self.users(reset, self.model.n, f"the reset of event {i}", values)
        if not before.unchanged() or (self.traced[index].effects and not self.compiled):
            raise _shared_memory(reset)
        if self.traced[index].effects or (output and self.compiled):
            self.writing.append(i)
        return index

    def refuse_shared_memory(self) -> None:
        """No function may read what another leaves behind: the solver calls them in any order."""
        for traced, (writer, *_) in zip(self.traced, self.bodies, strict=True):
            for reader, body, examples in self.bodies if traced.effects else ():
                if reader is not writer and affected(self.tape, body, examples, traced.effects):
                    raise _shared_memory(writer)

    def give_up(self, error: TraceError) -> None:
        if self.tape.derivatives or self.tape.pure:
            raise error
        self.compiled = False
        message = f"the model cannot be traced, so it runs uncompiled and slowly. {error}"
        warn(message, RuntimeWarning)

    def event(self, i: int, event: Event) -> tuple[GuardFacts, int, int | None, int | None]:
        if event.guard is not None:
            guard, values = self.users(event.guard, 1, f"{_GUARD} {i}"), None
            facts = GuardFacts(codes.EVENT, int(np.sign(event.direction)), int(event.terminal or 0))
        else:
            times, values = _schedule(i, event, self.direction)
            sign = self.direction
            guard = self.trace(lambda t, y, k: lift([sign * (look_up(times, k) - t)]), 0.0)
            facts = GuardFacts(codes.TIMED)
            if len(times) == 1:
                return facts, guard, None, None
        reset = event.reset and self.reset(i, event.reset, values)
        when = event.when and self.users(event.when, 1, f"{_WHEN} {i}")
        return facts._replace(acts=reset is not None), guard, reset, when

    def system(
        self, rate: int, constraint: int | None, events: list[Any]
    ) -> tuple[System, Indices]:
        work = sum(traced.function.work for traced in self.traced)
        what = f"compiling a model of {self.model.n:,} states and {work:,} operations"
        size = _BYTES[bool(self.tape.derivatives)] * work
        check_memory(size, what, "Use a coarser grid, or a smaller model")
        if len(self.traced) == 1:
            slots = self.traced[0].parameters
        else:
            slots = np.unique(np.concatenate([traced.parameters for traced in self.traced]))

        def part(index: int | None) -> Any:
            if index is None:
                return None
            traced = self.traced[index]
            return ModelFunction(traced.function, slots.searchsorted(traced.parameters))

        declared = tuple([EventFunctions(facts, *map(part, parts)) for facts, *parts in events])
        return system(Equations(len(slots), part(rate), part(constraint), declared)), slots

    def mismatch(self, function: object, index: int) -> TraceError | None:
        """Whether the graph differs from the function itself, called twice at the initial point."""
        traced = self.traced[index]
        (expected,) = traced.function(*self.point, self.tape.graph.value(traced.parameters))
        for _ in range(2):
            try:
                result = self.plainly(function)
                parts = result if isinstance(result, tuple | list) else [result]
                actual = np.hstack([asarray(x).ravel() for x in parts])
            except (ArithmeticError, ValueError):
                return None  # The graph gives NaN or infinity there, which the solver reports.
            scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
            slack = 1e-9 * scale + 1e-12
            if np.isfinite(actual).all() and not np.allclose(actual, expected, 1e-6, slack):
                return TraceError(
                    f"the model{_name(function)} gives {actual} at the initial point, and its "
                    f"trace gives {expected}. It may draw random numbers, or keep something from "
                    "one call to the next. Make it depend on its arguments alone."
                )
        return None


def _schedule(i: int, event: Event, direction: float) -> tuple[Any, Any]:
    """An event's times in the order of the solve, with one never reached; and its values."""
    times = asarray(event.times).ravel()
    values = event.values
    if values is not None:
        values = asarray(values) if has_traced(values) else np.asarray(values)
        if values.dtype.kind not in "biuf":
            raise DataError(f"the values of event {i} must be numbers, or rows of numbers.")
    if values is not None and values.ndim == 0:
        values = values * np.ones(len(times))
    if values is not None and len(values) != len(times):
        raise DataError(
            f"event {i} has {len(times)} times and {len(values)} values. Give one for each."
        )
    if isinstance(times, Traced) and times.level == SYMBOLIC:
        order = np.argsort(direction * times)
        values = None if values is None else look_up(values, order)
        return np.append(look_up(times, order), direction * np.inf), values
    if concrete(np.isnan(times).any()):
        raise DataError(f"a time of event {i} is NaN. Leave it out.")
    order = in_order(times, direction)
    return np.append(times[order], direction * np.inf), None if values is None else values[order]


def in_order(times: Any, direction: float) -> Indices:
    """The order in which a solve meets these times. A replay checks that it still holds."""
    if not isinstance(times, Traced):
        return np.argsort(direction * times, kind="stable")
    order = np.argsort(direction * times.peek(), kind="stable")
    gaps = direction * (times[order[1:]] - times[order[:-1]])
    concrete(np.where(order[1:] > order[:-1], gaps >= 0, gaps > 0))
    return order


def trace_system(
    tape: Tape, model: UserModel, t0: float, y0: Floats, direction: float, symbolic: bool = False
) -> TracedSystem:
    """The one step from a user's functions to a `System` and the numbers that it reads.

    A `symbolic` model is in the step of a scan, and cannot be called on plain values.
    """
    tracer = _Tracer(tape, model, t0, y0, direction)
    tracer.symbolic = symbolic
    rate = tracer.users(model.rate, model.n, "the right-hand side")
    g, unknowns = model.constraint, len(y0) - model.n
    constraint = None if g is None else tracer.users(g, unknowns, "g")
    events = [tracer.event(i, event) for i, event in enumerate(model.events)]
    tracer.refuse_shared_memory()
    found, slots = tracer.system(rate, constraint, events)
    # Each function is checked once for each graph that it gives.
    author = getattr(model.rate, "__code__", type(model.rate))
    if author not in found.verified and tracer.compiled and not symbolic:
        if (error := tracer.mismatch(model.rate, rate)) is not None:
            tracer.give_up(error)
            rate = tracer.users(opaque(model.rate), model.n, "the right-hand side")
        if g and constraint and (error := tracer.mismatch(g, constraint)) is not None:
            tracer.give_up(error)
            constraint = tracer.users(opaque(g), unknowns, "g")
        if not tracer.compiled:
            found, slots = tracer.system(rate, constraint, events)
        found.verified.add(author)
    failures = tuple([text for traced in tracer.traced for text in traced.failures])
    return TracedSystem(found, slots, failures, tracer.writing)
