"""A recording: one run of some code as a pure function of all that it can read, and its replay.

The inputs are the arguments, the globals that the code reads, and the fields of instances. The
outputs are its result and whatever it changed. Integers and shapes are part of the signature.
"""

from collections.abc import Callable, Hashable
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np

from ....graph.graph import CONSTANT, VARIABLE, Floats, Graph, Indices, joined
from ....trace.array import Traced, from_flat, lift, see
from ....trace.shadows import shadow
from ....trace.slots import PAIR, owner_of, same_view, unpack
from ....trace.tape import Tape, using
from ....transforms.control_flow.call import Subgraph
from ..journal import attempt, journaled, noise, show
from ..values import Array, Globals, Group, Instance, Numeric, Procedure, Reach, Value, fresh, plain

Template = tuple[Any, ...]  # How to build a value: a tag, and what goes with it.
Take = Callable[[slice, tuple[int, ...], str], Any]
Run = Callable[..., Any]

_REAL, _COMPLEX, _COUNT = (((), kind) for kind in "fci")
_together = cache(Reach.__or__)


class Count(int):
    """An integer that is an input of a trace, and no part of its signature."""


def memory(array: Array) -> np.ndarray:
    """What an array shares with its views."""
    return array.slots if isinstance(array, Traced) else array


class Inputs:
    """What one call can read. `leaves` are its numbers and arrays, and `forms` their shapes."""

    def __init__(self, names: Globals, reach: Reach, arguments: list[Value]) -> None:
        self.arguments, self.reach = arguments, reach
        self.key: list[Hashable] = []
        self.leaves: list[Any] = []
        self.forms: list[tuple[tuple[int, ...], str]] = []
        self.cells: list[tuple[Any, Any, int]] = []  # A container, a key in it, and a leaf.
        self.instances: list[Instance] = []
        self.arrays: list[int] = []
        self._seen: dict[int, int] = {}
        for i, value in enumerate(arguments):
            self._add(arguments, i, value)
        done = 0
        while done < len(read := self.reach.names):  # A function among the values reads more.
            for name in read[done:]:
                self._add(names, name, names.get(name))
            done = len(read)
        self.overlapping = self._overlaps() if self.reach.stores and len(self.arrays) > 1 else {}

    def _add(self, container: Any, key: str | int, value: Any) -> None:
        kind = type(value)
        if kind is float or kind is np.float64:
            form = _REAL
        elif kind is np.ndarray or kind is Traced:
            if kind is np.ndarray:
                value = see(value)
            elif not value.tape.open:
                container[key] = value = plain(value)
                return self._add(container, key, value)
            form = value.shape, value.kind if type(value) is Traced else value.dtype.kind
            # One variable under two names must stay one, for `grad(y, x)`.
            shared = form[0] or (self.reach.watches and kind is Traced)
            if shared and self._again(value, len(self.leaves)):
                return self.cells.append((container, key, self._seen[id(value)]))
            if form[0]:
                self.arrays.append(len(self.leaves))
        elif kind is Count or isinstance(value, complex):
            form = _COUNT if kind is Count else _COMPLEX
        else:
            return self._add_other(value)
        self.key.append(form)
        self.cells.append((container, key, len(self.leaves)))
        self.leaves.append(value)
        return self.forms.append(form)

    def _again(self, value: Value, index: int) -> bool:
        if id(value) in self._seen:
            self.key.append(("again", type(value) is Instance, self._seen[id(value)]))
            return True
        self._seen[id(value)] = index
        return False

    def _add_other(self, value: Any) -> None:
        if type(value) is Instance:
            if not self._again(value, len(self.instances)):
                self.instances.append(value)
                self.key.append((value.kind, *value.fields))
                for name, item in value.fields.items():
                    self._add(value.fields, name, item)
        elif isinstance(value, Group):
            self.key.append((type(value), len(value)))
            for i, item in enumerate(value):
                self._add(value, i, item)
        else:
            self.key.append(value)
            if type(value) is Procedure:
                self.reach = _together(self.reach, value.reach)

    def _overlaps(self) -> dict[int, np.ndarray]:
        """The owner of each array that shares memory with another."""
        views: dict[int, list[int]] = {}
        for i in self.arrays:
            views.setdefault(id(owner_of(memory(self.leaves[i]))), []).append(i)
        found = {}
        for group in views.values() if len(views) < len(self.arrays) else ():
            arrays = [memory(self.leaves[i]) for i in group]
            if any(np.may_share_memory(*pair) for pair in combinations(arrays, 2)):
                for i, array in zip(group, arrays, strict=True):
                    found[i] = owner = owner_of(array)
                    offset = array.ctypes.data - owner.ctypes.data
                    self.key.append((i, group[0], offset, array.strides))
        return found

    @property
    def size(self) -> int:
        return sum([self.leaves[i].size for i in self.arrays])

    def slots(self) -> Indices:
        """In the active trace."""
        return joined([lift(int(x) if type(x) is Count else x).flat_slots for x in self.leaves])


def _sources(tape: Tape, inputs: Inputs) -> tuple[list[Traced], list[Indices]]:
    """A new variable for each leaf, with the leaves' overlaps, and its slots."""
    traced, slots = [], []
    shared: dict[int, np.ndarray] = {}
    for i, (leaf, (shape, kind)) in enumerate(zip(inputs.leaves, inputs.forms, strict=True)):
        numbers = np.asarray(plain(leaf), complex if kind == "c" else float).ravel()
        slots.append(tape.graph.source(numbers.view(float), VARIABLE))
        traced.append(from_flat(tape, slots[-1], shape, kind).__copy__())
        if (owner := inputs.overlapping.get(i)) is not None:
            whole = shared.setdefault(id(owner), np.zeros_like(owner, traced[-1].slots.dtype))
            like = memory(leaf).view(complex) if memory(leaf).dtype == PAIR else memory(leaf)
            view = same_view(like, owner, whole)
            view[...] = traced[-1].slots
            traced[-1].slots = view
    return traced, slots


class Recording:
    """One path through some code. Recording it changes nothing that the code can reach."""

    def __init__(self, run: Run, inputs: Inputs, graph: Graph) -> None:
        tape = Tape(graph)
        self._leaves, sources = _sources(tape, inputs)
        self._instances = inputs.instances
        self._made: list[Any] = []
        self._outputs: list[Indices] = []
        self._size = 0
        self.faithful = True  # False if a replay would copy a view, or round an integer.
        before = [leaf.flat_slots.copy() for leaf in self._leaves]
        saved = [(container, key, container[key]) for container, key, _ in inputs.cells]
        fields = [dict(instance.fields) for instance in inputs.instances]
        try:
            for container, key, leaf in inputs.cells:
                container[key] = self._leaves[leaf]
            given = [dict(instance.fields) for instance in inputs.instances]
            with using(tape), journaled(tape) as journal:
                self.result = self._template(run(*inputs.arguments))
                self.fields = [
                    (i, name, self._template(value))
                    for i, instance in enumerate(inputs.instances)
                    for name, value in instance.fields.items()
                    if value is not given[i].get(name)
                ]
            self.writes = [
                (i, self._output(self._leaves[i]))
                for i in inputs.arrays
                if not np.array_equal(self._leaves[i].flat_slots, before[i])
            ]
            self.unprinted = self._size  # The outputs after these are only printed.
            with using(tape):
                self.lines = [self._template(line) for line in journal.lines]
        except Exception as error:
            error.unprinted = [*journal.lines, *getattr(error, "unprinted", ())]  # type: ignore[attr-defined]
            raise
        finally:
            tape.open = False
            for container, key, value in saved:
                container[key] = value
            for instance, old in zip(inputs.instances, fields, strict=True):
                instance.fields.clear()
                instance.fields.update(old)
        del self._leaves, self._instances, self._made
        self.draws, self.complete = journal.draws, journal.complete
        self.outputs = joined(self._outputs)
        self.subgraph = Subgraph(graph, joined([*sources, *journal.noise]), self.outputs)
        self.whole = not inputs.reach.solves  # A solver needs values to build its derivatives.
        ends = np.cumsum([len(slots) for slots in sources], dtype=int).tolist()
        self.spans = [
            slice(end - len(slots), end) for end, slots in zip(ends, sources, strict=True)
        ]
        self._buffers = [
            (part.view(complex) if kind == "c" else part).reshape(shape)
            for part, (shape, kind) in zip(
                [self.subgraph.inputs[span] for span in self.spans], inputs.forms, strict=True
            )
        ]

    def _output(self, value: Traced) -> Template:
        self._outputs.append(slots := value.flat_slots)
        self._size += len(slots)
        return slice(self._size - len(slots), self._size), value.shape, value.kind

    def _template(self, value: Any) -> Template:
        value = lift(value) if isinstance(value, float) else fresh(value)
        if type(value) is Traced and not value.shape:
            if value.kind == "i" and not abs(value) < 2**53:  # Asking leaves an assumption.
                self.faithful = False
            return "scalar", *self._output(value)
        if isinstance(value, Group | tuple):
            return "group", type(value), [self._template(item) for item in value]
        if type(value) not in (Traced, Instance):
            return "constant", value
        for tag, known in (
            ("leaf", self._leaves),
            ("given", self._instances),
            ("made", self._made),
        ):
            for i, other in enumerate(known):
                if other is value:
                    return tag, i
        self._made.append(value)
        if type(value) is Instance:
            return "instance", value.kind, {k: self._template(v) for k, v in value.fields.items()}
        for other in (*self._leaves, *self._made[:-1]):
            if (
                type(other) is Traced
                and other.shape
                and np.may_share_memory(other.slots, value.slots)
            ):
                self.faithful = False
        return "array", *self._output(value)

    def build(self, template: Template, take: Take, inputs: Inputs, made: list[Value]) -> Any:
        match template:
            case "scalar", span, shape, kind:
                return take(span, shape, kind)
            case "array", span, shape, kind:
                made.append(take(span, shape, kind))
                return made[-1]
            case "constant", value:
                return value
            case "group", cls, items:
                return cls([self.build(item, take, inputs, made) for item in items])
            case "instance", kind, fields:
                made.append(instance := Instance(kind, {}))
                instance.fields |= {k: self.build(v, take, inputs, made) for k, v in fields.items()}
                return instance
        tag, i = template
        return (inputs.leaves if tag == "leaf" else inputs.instances if tag == "given" else made)[i]

    def finish(self, take: Take, inputs: Inputs) -> Any:
        """Make the changes that the run made, and give its result."""
        made: list[Any] = []
        result = self.build(self.result, take, inputs, made)
        for i, name, template in self.fields:
            inputs.instances[i].fields[name] = self.build(template, take, inputs, made)
        for i, output in self.writes:
            write(inputs.leaves[i], take(*output))
        for template in self.lines:
            show(self.build(template, take, inputs, made))
        return result

    def numbers(self, leaves: list[Numeric]) -> Floats:
        """The outputs for plain leaves. Raises Stale if they lead another way."""
        for buffer, leaf in zip(self._buffers, leaves, strict=True):
            buffer[...] = leaf
        if not self.draws:
            return self.subgraph.run()
        with attempt(self.draws):
            self.fill_noise()
            return self.subgraph.run()

    def _noise(self) -> list[Any]:
        return [noise(random, method, (count,)) for random, method, count in self.draws]

    def fill_noise(self) -> None:
        numbers = np.concatenate([[], *self._noise()])
        self.subgraph.inputs[len(self.subgraph.inputs) - len(numbers) :] = numbers

    def applied(self, graph: Graph, slots: Indices, verified: bool = False) -> Indices:
        """The outputs in another graph. Raises Stale if the inputs lead another way."""
        with attempt(self.draws):
            slots = joined([slots, *[lift(x).flat_slots for x in self._noise()]])
            if self.subgraph.checked and not verified:
                self.subgraph.inputs[:] = graph.value(slots)
                self.subgraph.run()
        return self.subgraph.apply(graph, slots, self.whole)

    def apply(self, tape: Tape, inputs: Inputs, verified: bool) -> Any:
        """Replay inside another trace."""
        graph, slots = tape.graph, inputs.slots()
        if graph.level(slots) == CONSTANT and not self.draws:
            self.subgraph.inputs[:] = graph.values[slots]
            take = taking(self.subgraph.run())
            return self.finish(lambda *output: fresh(take(*output)), inputs)
        return self.finish(tracing(tape, self.applied(graph, slots, verified)), inputs)


def write(array: Array, contents: Numeric) -> None:
    (shadow(array) if type(contents) is Traced else array)[...] = contents


def taking(numbers: Floats) -> Take:
    def take(span: slice, shape: tuple[int, ...], kind: str) -> Any:
        if kind == "i":
            return int(numbers[span.start])
        value = unpack(numbers[span], shape, kind)
        return value.copy() if shape else value

    return take


def tracing(tape: Tape, slots: Indices) -> Take:
    return lambda span, shape, kind: from_flat(tape, slots[span], shape, kind).__copy__()
