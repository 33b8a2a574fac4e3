"""Tracing the step of a scan into the body of a loop.

The step is traced as a right-hand side is: its carry and its x are symbolic, all its branches are
merged with selects, and every other number that it reads becomes a parameter of the body.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from ...errors import SolveError, TraceError, user_place
from ...graph.function import Function, extract, needed_blocks
from ...graph.graph import SYMBOLIC, ZERO, Block, Floats, Graph, Indices, joined
from ...graph.operations import EQ, times
from ...graph.structure import Check, Node, Search
from ...graph.ties import tie_broken
from ...trace.array import Traced, from_flat, has_traced
from ...trace.library.elementwise import EXACT
from ...trace.library.routines import RoutineCall
from ...trace.python.adapt import adapt
from ...trace.snapshot import Snapshot
from ...trace.symbolic.branches import is_finite
from ...trace.symbolic.model import affected, explored
from ...trace.symbolic.side_effects import Change
from ...trace.tape import Region, Tape
from ..cache import BoundedDict
from .body import Body
from .loop import Loop
from .schema import Schema, arrays_of, pair

StepFunction: TypeAlias = Callable[[Any, Any], object]
Failures: TypeAlias = list[tuple[int, str]]  # The slot of each condition, and its message.

_BODIES: BoundedDict[Body] = BoundedDict(32)  # By their graphs, with their derivatives and code.
_STEP: ContextVar[Region | None] = ContextVar("step", default=None)
_OF_A_MODEL = "paths", "failures", "faults", "aliases", "joins", "restart", "streams"


class StepRaises(SolveError):
    """A step has taken a path on which Python would raise, or on which its trace does not hold."""


class Remembers(TraceError):
    """A step whose results depend on what its earlier calls have left behind."""


class TracedStep(NamedTuple):
    body: Body
    parameters: Indices  # Their slots.
    carry: Schema
    y: Schema
    smooth: bool  # Whether it neither jumps nor raises.


def in_step(tape: Tape) -> bool:
    """Whether the code being traced is a scan's step, and not part of a solver's model."""
    paths = tape.paths
    while paths is not None and paths.outer is not None:
        paths = paths.outer
    return paths is not None and paths is _STEP.get()


@contextmanager
def nested_model(tape: Tape) -> Iterator[None]:
    """Set the enclosing model's trace aside, so that another can be traced inside it."""
    saved = {name: getattr(tape, name) for name in _OF_A_MODEL}
    tape.paths, tape.streams = None, {}
    try:
        yield
    finally:
        vars(tape).update(saved)


class _FlatStep:
    """Calls the step on flat values, and learns the schemas of its results."""

    y: Schema | None = None

    def __init__(self, tape: Tape, step: StepFunction, carry: Schema, x: Schema) -> None:
        self.tape, self.step, self.carry, self.x = tape, step, carry, x
        self.outermost = tape.paths is None or in_step(tape)

    def __call__(self, carry: Traced, x: Traced) -> Traced:
        tape = self.tape
        given = [
            schema.build(schema.split(flat.slots, partial(from_flat, tape)))
            for flat, schema in ((carry, self.carry), (x, self.x))
        ]
        token = _STEP.set(tape.paths if self.outermost else None)
        try:
            new, y = pair(adapt(self.step)(*given))
        finally:
            _STEP.reset(token)
        carried, schema = arrays_of(new, "the carry", self.carry)
        kept, found = arrays_of(y, "y", self.y)
        schemas = self.carry.promoted(schema, "the carry"), (self.y or found).promoted(found, "y")
        promoted = schemas != (self.carry, self.y or found)
        self.carry, self.y = schemas
        if promoted:
            raise _Promoted
        return Traced(tape, joined([self.carry.slots(carried), self.y.slots(kept)]))


class _Promoted(BaseException):
    """A step has returned a wider kind of number than it was traced for, as a float for a 0."""


def trace_step(
    tape: Tape,
    step: StepFunction,
    carry: Schema,
    x: Schema,
    first: Callable[[Schema], list[Floats]],
) -> TracedStep:
    """`first` gives the flat carry and x of the first step, for a schema of the carry."""
    graph, flat_step, examples = tape.graph, _FlatStep(tape, step, carry, x), first(carry)
    # Code without source writes unseen. A first call may also just fill some library's cache.
    for last_try in (False, True):
        before = Snapshot(step)
        while True:
            start, inputs = len(graph.blocks), [graph.source(e, SYMBOLIC) for e in examples]
            try:
                with nested_model(tape):
                    outputs, effects = explored(tape, flat_step, inputs, (step,))
                    failures = _failures(tape, outputs, flat_step)
                    remembers = affected(tape, flat_step, examples, effects)
                break
            except _Promoted:
                examples = first(flat_step.carry)
        if not remembers and (before.unchanged() or not Snapshot(step).unchanged()):
            break
        if remembers or last_try:
            raise Remembers(
                f"{user_place()}: the step of rd.scan remembers values from one call to the next, "
                "in a global, an attribute or a container. Make them part of the carry."
            )
    if any(_is_lost(graph, outputs, change) for changes in effects for change in changes):
        raise TraceError(
            f"{user_place()}: the step of rd.scan stores its values in a global, an attribute or "
            "a container, which a step that is traced once cannot do. Return them as y."
        )
    if tape.derivatives or tape.call is not None:
        outputs = tie_broken(graph, start, outputs)
    n, holds = flat_step.carry.size, [graph.apply(EQ, fails, ZERO) for fails, _ in failures]
    results = outputs[:n], outputs[n:], np.array(holds, np.intp)
    function, parameters = extract(graph, inputs, results, start=start, level=SYMBOLIC)
    body = _body(function, [form.size for form in flat_step.carry.forms], user_place(), failures)
    assert flat_step.y is not None
    return TracedStep(body, parameters, flat_step.carry, flat_step.y, _is_smooth(body.function))


def _failures(tape: Tape, outputs: Indices, flat_step: _FlatStep) -> Failures:
    """The paths that raise, the errors of `math`, and integers that a float would round."""
    graph, failures = tape.graph, list(tape.failures)
    for result, reached, text in tape.faults:
        raises = ~is_finite(Traced(tape, result))
        failures.append((times(graph, reached, raises.slots), text))
    assert flat_step.y is not None
    forms = flat_step.carry.forms + flat_step.y.forms
    if flat_step.outermost and any(form.kind == "i" for form in forms):
        integers = outputs[np.repeat([x.kind == "i" for x in forms], [x.size for x in forms])]
        beyond = (abs(Traced(tape, integers)) >= EXACT).any()
        failures.append((beyond.slots, "an integer is beyond 2**53. Use floats."))
    return failures


def _is_lost(graph: Graph, outputs: Indices, change: Change) -> bool:
    """Whether a step leaves its values outside itself, other than in its scratch arrays."""
    if not change.older:
        return False
    if not isinstance(change.container, np.ndarray):
        old = set(map(id, _items(change.before)))
        return any(id(item) not in old and has_traced(item) for item in _items(change.after))
    written = np.ravel(change.after[change.before != change.after]).view(np.intp)
    needed = needed_blocks(graph, 0, [outputs], SYMBOLIC)[1][written]
    return graph.level(written) == SYMBOLIC and not needed.any()


def _items(contents: object) -> list[object]:
    """Those of a dict, a list or a closure's cell."""
    if isinstance(contents, dict):
        return list(contents.values())
    return contents if isinstance(contents, list) else [contents]


def _is_smooth(function: Function) -> bool:
    ops = [block.op for block in function.blocks]
    return not any(op.jumps if op.elementwise else isinstance(op, Check | Search) for op in ops)


def _has_solver(function: Function) -> bool:
    """Whether it has a solver or opaque code. The tracer's own nodes are equal if they do alike."""
    ops = [block.op for block in function.blocks if isinstance(block.op, Node)]
    return any(
        _has_solver(op.body.function) if isinstance(op, Loop) else not isinstance(op, RoutineCall)
        for op in ops
    )


def _fail(cause: str) -> NoReturn:
    raise StepRaises(cause)


def _body(function: Function, sizes: list[int], place: str, failures: Failures) -> Body:
    """From a function of (carry, x, parameters) to (carry, y, that each failure is avoided)."""
    causes = [cause for _, cause in failures]
    key = function.key, tuple(sizes), place, *causes
    if (body := _BODIES.get(key)) is not None:
        return body
    (carry, x, parameters), (*outputs, holds) = function.inputs, function.outputs
    checks = [
        Block(Check(partial(_fail, cause)), (holds[i : i + 1],), 0, 0)
        for i, cause in enumerate(causes)
    ]
    blocks, inputs = function.blocks + checks, (carry, parameters, x)
    function = replace(function, blocks=blocks, inputs=inputs, outputs=tuple(outputs))
    # A solver has no cheap adjoint of its tangents. Its node is also new in each trace.
    steep, solves = any(b.op.elementwise and b.op.steep for b in blocks), _has_solver(function)
    body = Body(function, sizes, place, eager=True, steep=steep and not solves)
    if not solves:
        _BODIES[key] = body
    return body
