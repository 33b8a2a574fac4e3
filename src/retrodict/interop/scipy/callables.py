"""A function that users hand to SciPy, as a graph of its argument and of all else that it reads."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ...graph.function import Function, extract
from ...graph.graph import CONSTANT, VARIABLE, Floats, Indices
from ...trace.array import Traced, lift
from ...trace.python.adapt import adapt
from ...trace.symbolic.model import trace_model
from ...trace.tape import Tape, forgiving, users_code
from ...trace.text import muted
from ...transforms.control_flow.step import nested_model

_signature = cache(inspect.signature)


def arguments_of(
    original: Callable[..., Any], args: tuple[Any, ...], kwargs: Any
) -> dict[str, Any]:
    """The arguments of a call by name, in order. The first is the user's function."""
    return dict(_signature(original).bind(*args, **kwargs).arguments)


class UserCall(NamedTuple):
    """f(x, *extra), where x is flat for us and has this shape for the user."""

    f: Callable[..., Any]
    extra: tuple[object, ...]
    shape: tuple[int, ...]
    paired: bool = False  # Whether it returns a tuple of its value and derivatives.

    def __call__(self, x: Any) -> list[Traced]:
        result = adapt(self.f)(x.reshape(self.shape) if self.shape else x[0], *self.extra)
        parts = [lift(part) for part in (result if self.paired else [result])]
        if any(part.kind == "c" for part in parts):
            raise TypeError("complex values are not traced here")
        return parts


class TracedCallable(NamedTuple):
    function: Function  # Of (x, θ), to all parts of the result in a row.
    parameters: Indices  # The slots of θ.
    shapes: list[tuple[int, ...]]  # Of the parts.

    def is_constant(self, tape: Tape) -> bool:
        return tape.graph.level(self.parameters) == CONSTANT

    def at(self, theta: Floats) -> Callable[..., Any]:
        """As a plain function, for SciPy to call."""
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in self.shapes])[:-1]

        def call(x: Floats | float) -> Any:
            (values,) = self.function(np.ravel(x), theta)
            if len(self.shapes) == 1:
                return values.reshape(self.shapes[0])[()]
            parts = zip(np.split(values, ends), self.shapes, strict=True)
            return tuple([part.reshape(shape)[()] for part, shape in parts])

        return call


def symbolic(tape: Tape, call: UserCall, x: Floats) -> TracedCallable | None:
    """On all its paths, as a model is traced; or None if it cannot be."""
    shapes: list[tuple[int, ...]] = []

    def body(x: Traced) -> Traced:
        parts = call(x)
        shapes[:] = [part.shape for part in parts]
        return Traced(tape, np.concatenate([part.flat_slots for part in parts]))

    callbacks = tape.callbacks
    try:
        with forgiving(tape), nested_model(tape), muted(tape):
            traced = trace_model(tape, body, [x], call[:2])
    except Exception:
        return None
    if tape.callbacks > callbacks and tape.paths is None:
        tape.replayable = False  # Nothing watches its opaque code.
    return TracedCallable(traced.function, traced.parameters, shapes)


def on_its_path(tape: Tape, call: UserCall, x: Floats) -> TracedCallable:
    """On the path that it takes at x, which may hold loops and solves."""
    graph, start = tape.graph, len(tape.graph.blocks)
    unknowns = graph.source(x, VARIABLE)
    with users_code(tape):
        parts = call(Traced(tape, unknowns.copy()))
    outputs = np.concatenate([part.flat_slots for part in parts])
    function, read = extract(graph, [unknowns], [outputs], start=start)
    if not len(read):
        function = replace(function, inputs=(*function.inputs, read))
    return TracedCallable(function, read, [part.shape for part in parts])
