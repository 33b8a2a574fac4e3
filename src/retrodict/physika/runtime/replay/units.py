"""Code that is worth replaying, and when to trace it. Every choice is by counts, not by time."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ....graph.graph import Graph
from ....graph.structure import Stale
from ....trace.tape import Tape, active
from ....transforms.control_flow.call import OFTEN
from ..values import Reach
from ..watching import any_watched
from .if_conversion import merged
from .recording import Inputs, Run, Trace, taking

MAX_PATHS = 8  # Kept for one signature.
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
    def _allocate(self, size: int) -> int:
        if self.size + size > 4_000_000 or len(self.blocks) > 100_000:
            raise TooLong
        return super()._allocate(size)


@dataclass
class _Signature:
    traces: list[Trace] = field(default_factory=list)
    misses: int = 0  # Calls since a trace was made or used.
    patience: int = 1  # Doubles with each trace that is never used.
    hopeless: bool = False
    merged: Trace | None = None  # Paths in one, for use inside other traces.
    covered: list[Trace] = field(default_factory=list)

    def merge(self) -> None:
        for trace in self.traces:
            if trace not in self.covered:
                self.covered.append(trace)
                self.merged = (merged(self.merged, trace) if self.merged else trace) or self.merged
        self.covered = [trace for trace in self.covered if trace in self.traces]


class Unit:
    """`run`, replayed where that gives the same. One that is `needy` can only run in a trace."""

    def __init__(self, names: dict[str, Any], run: Run, reach: Reach, needy: bool = False) -> None:
        self.names, self.run, self.reach, self.needy = names, run, reach, needy
        self.signatures: dict[Hashable, _Signature] = {}
        self.slots = 0
        self.recordings = self.replays = 0

    def call(self, *arguments: Any) -> Any:
        tape = active()
        return self.call_in(tape, list(arguments), self.needy and tape is None)

    def call_in(self, tape: Tape | None, arguments: list[Any], must: bool) -> Any:
        """With `must`, the code is not run directly."""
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
        if (known := self.signatures.get(key := tuple(inputs.key))) is None:
            if len(self.signatures) >= MAX_SIGNATURES:
                self.forget()
            known = self.signatures[key] = _Signature()
        if tape is not None and len(known.traces) > 1 and not self.needy:
            known.merge()
            with suppress(Stale):
                result = self._replay(known.merged, tape, inputs, must, False)  # type: ignore[arg-type]
                self.replays += 1
                return result
        for i, trace in enumerate(known.traces):
            try:
                result = self._replay(trace, tape, inputs, must, False)
            except Stale:
                continue
            if i:
                known.traces.insert(0, known.traces.pop(i))
            known.misses, known.patience = 0, 1
            self.replays += 1
            return result
        if trace := self._record(known, tape, inputs, must):  # type: ignore[assignment]
            try:
                return self._replay(trace, tape, inputs, must, True)
            except Stale:  # Native code has rounded to the other side of a comparison.
                known.traces[:1] = []
                if must:
                    return self._evaluated(trace, inputs)
        return self.run(*map(_unmarked, arguments))

    def _repeats(self, reach: Reach) -> bool:
        """Whether a trace may be replayed. Lines are held back for it only if it is needed."""
        return not (reach.lasting or reach.renews if self.needy else reach.effects)

    def forget(self) -> None:
        self.signatures.clear()
        self.slots = 0

    def _record(
        self, known: _Signature, tape: Tape | None, inputs: Inputs, must: bool
    ) -> Trace | None:
        known.misses += 1
        if must:
            trace = Trace(self.run, inputs, Graph())
        else:
            if tape is None:
                calls = 0 if OFTEN.get() else _PLAIN_CALLS
            else:
                calls = 0 if self.needy else _TRACED_CALLS
                calls = calls if inputs.size <= _LARGE or inputs.reach.loops else _PLAIN_CALLS + 1
            calls = calls if len(self.signatures) <= _FEW_SIGNATURES else _HELPER_CALLS
            if known.hopeless or known.misses < (calls + 1) * known.patience:
                return None
            known.hopeless = True
            try:
                trace = Trace(self.run, inputs, Bounded() if tape is None else Graph())
            except RecursionError:
                raise
            except (Exception, TooLong):  # A direct run reports any fault.
                return None
            if not trace.faithful or inputs.size > 10 * (_LARGE + trace.piece.function.work):
                return None
        self.recordings += 1
        known.misses, known.patience, known.hopeless = 0, 2 * known.patience, False
        if self._repeats(inputs.reach) and trace.complete:
            self.slots += len(trace.piece.table) + len(trace.piece.function.values)
            known.traces[:] = [trace, *known.traces[: MAX_PATHS - 1]]
            if self.slots > MAX_KEPT and len(self.signatures) + len(known.traces) > 2:
                self.forget()
                self.signatures[tuple(inputs.key)] = _Signature([trace])
        return trace

    def _replay(
        self, trace: Trace, tape: Tape | None, inputs: Inputs, must: bool, new: bool
    ) -> Any:
        if tape is not None:
            return trace.apply(tape, inputs, new)
        numbers = trace.numbers(inputs.leaves)
        if not must and not np.isfinite(numbers).all():  # A direct run reports a division by zero.
            return self.run(*map(_unmarked, inputs.arguments))
        return trace.finish(taking(numbers), inputs)

    def _evaluated(self, trace: Trace, inputs: Inputs) -> Any:
        """The result by NumPy, which decided the trace's branches."""
        piece = trace.piece
        trace.fill_noise()
        (piece.results[:],) = piece.function(piece.inputs[piece.read])
        return trace.finish(taking(piece.table[piece.layout]), inputs)


def expect(epochs: int) -> None:
    """Announce the length of the outermost loop, or 0 at its end."""
    OFTEN.set(epochs >= _MANY_EPOCHS)


def _unmarked(value: Any) -> Any:
    return int(value) if isinstance(value, int) else value
