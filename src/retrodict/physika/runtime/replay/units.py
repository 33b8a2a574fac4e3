"""The tracing JIT's policy: when code is hot enough to record, and which recording to replay.

A *unit* is code that may be replayed: a function, a `grad` of one, or part of a loop. Every choice
goes by counts and not by time, so a run can be repeated exactly.
"""

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from ....graph.graph import Graph
from ....graph.structure import Stale
from ....trace.tape import Tape, active
from ....transforms.cache import TraceCache, Variants
from ....transforms.control_flow.composite import HOT
from ..values import Globals, Reach, Value
from ..watching import any_watched
from .if_conversion import merged
from .recording import Inputs, Recording, Run, taking

MAX_SIGNATURES = 4096
MAX_KEPT = 30_000_000  # Slots, in all the traces of one unit.

# How many calls run before one is traced: on plain values, inside a trace, and for a helper that
# meets ever new shapes.
_PLAIN_CALLS, _TRACED_CALLS, _HELPER_CALLS = 3, 1, 31
_MANY_EPOCHS = 8  # In a loop of so many, the first call is traced.
_FEW_SIGNATURES = 3
_LARGE = 2000  # NumPy is as quick as a replay on so many numbers.


class TooLong(BaseException):
    """Tracing would cost more than it is likely to save."""


class Bounded(Graph):
    """A graph that raises TooLong when it grows large."""

    def _allocate(self, size: int) -> int:
        if self.size + size > 4_000_000 or len(self.blocks) > 100_000:
            raise TooLong
        return super()._allocate(size)


class Unit:
    """Code that is replayed where that gives the same result as calling `run`.

    Code that differentiates or solves is `needy`: it can only run inside a trace.
    """

    def __init__(self, names: Globals, run: Run, reach: Reach, needy: bool = False) -> None:
        self.names, self.run, self.reach, self.needy = names, run, reach, needy
        self.cache: TraceCache[Recording] = TraceCache(MAX_SIGNATURES)
        self._hopeless: set[Variants[Recording]] = set()  # Signatures that could not be recorded.
        # For use inside other traces, a signature's paths in one, and those that it has taken in.
        self._merged: dict[Variants[Recording], tuple[Recording, list[Recording]]] = {}
        self.slots = 0
        self.recordings = self.replays = 0

    def call(self, *arguments: Value) -> Any:
        tape = active()
        return self.call_in(tape, list(arguments), self.needy and tape is None)

    def call_in(self, tape: Tape | None, arguments: list[Value], must: bool) -> Any:
        """With `must`, the code is recorded unless a recording serves, and never run directly."""
        if tape is not None and tape.paths is not None:  # A solver is tracing its model.
            return self.run(*arguments)
        inputs = Inputs(self.names, self.reach, list(arguments))
        reach = inputs.reach
        if not must and (
            not self._repeats(reach)
            or (tape is None and not reach.loops and inputs.size > _LARGE)
            or (reach.watches and tape is not None and any_watched(tape.graph, inputs.leaves))
        ):
            return self.run(*map(_unmarked, arguments))
        if len(self.cache) >= MAX_SIGNATURES:
            self.forget()
        known = self.cache[tuple(inputs.key)]
        if tape is not None and len(known.traces) > 1 and not self.needy:
            with suppress(Stale):
                return self._replay(tape, inputs, must, False, self._merge(known))
        try:
            return known.replay(partial(self._replay, tape, inputs, must, False))
        except Stale:
            pass
        if trace := self._record(known, tape, inputs, must):
            try:
                return self._replay(tape, inputs, must, True, trace)
            except Stale:  # Native code has rounded to the other side of a comparison.
                known.traces = known.traces[1:]
                if must:
                    return self._evaluated(trace, inputs)
        return self.run(*map(_unmarked, arguments))

    def _repeats(self, reach: Reach) -> bool:
        """Whether a trace may be replayed. Lines are held back for it only if it is needed."""
        return not (reach.lasting or reach.renews if self.needy else reach.effects)

    def forget(self) -> None:
        for table in (self.cache, self._hopeless, self._merged):
            table.clear()
        self.slots = 0

    def _merge(self, known: Variants[Recording]) -> Recording:
        whole, covered = self._merged.get(known) or (known.traces[0], known.traces[:1])
        for trace in known.traces:
            whole = whole if trace in covered else merged(whole, trace) or whole
        self._merged[known] = whole, known.traces
        return whole

    def _record(
        self, known: Variants[Recording], tape: Tape | None, inputs: Inputs, must: bool
    ) -> Recording | None:
        if must:
            trace = Recording(self.run, inputs, Graph())
        else:
            if tape is None:
                calls = 0 if HOT.get() else _PLAIN_CALLS
            else:
                calls = 0 if self.needy else _TRACED_CALLS
                calls = calls if inputs.size <= _LARGE or inputs.reach.loops else _PLAIN_CALLS + 1
            calls = calls if len(self.cache) <= _FEW_SIGNATURES else _HELPER_CALLS
            if known in self._hopeless or not known.is_due(calls):
                return None
            self._hopeless.add(known)
            try:
                trace = Recording(self.run, inputs, Bounded() if tape is None else Graph())
            except RecursionError:
                raise
            except (Exception, TooLong):  # A direct run reports any fault.
                return None
            if not trace.faithful or inputs.size > 10 * (_LARGE + trace.subgraph.function.work):
                return None
        self.recordings += 1
        self._hopeless.discard(known)
        if self._repeats(inputs.reach) and trace.complete:
            self.slots += len(trace.subgraph.table) + len(trace.subgraph.function.values)
            if self.slots > MAX_KEPT and len(self.cache) + len(known.traces) > 1:
                self.forget()
            self.cache[tuple(inputs.key)].add(trace)
        return trace

    def _replay(
        self, tape: Tape | None, inputs: Inputs, must: bool, new: bool, trace: Recording
    ) -> Any:
        if tape is not None:
            result = trace.apply(tape, inputs, new)
        else:
            numbers = trace.numbers(inputs.leaves)
            if must or np.isfinite(numbers).all():
                result = trace.finish(taking(numbers), inputs)
            else:  # A direct run reports a division by zero.
                result = self.run(*map(_unmarked, inputs.arguments))
        self.replays += not new
        return result

    def _evaluated(self, trace: Recording, inputs: Inputs) -> Any:
        """The result by NumPy, which decided the trace's branches."""
        subgraph = trace.subgraph
        trace.fill_noise()
        (subgraph.results[:],) = subgraph.function(subgraph.inputs[subgraph.read])
        return trace.finish(taking(subgraph.table[subgraph.layout]), inputs)


def expect(epochs: int) -> None:
    """Announce the length of the outermost loop, or 0 at its end."""
    HOT.set(epochs >= _MANY_EPOCHS)


def _unmarked(value: Value) -> Any:
    return int(value) if isinstance(value, int) else value
