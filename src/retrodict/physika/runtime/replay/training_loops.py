"""Training loops on `grad(y, x)`: each iteration is replayed as one node of the program's trace.

The iteration is recorded with its inputs watched as they are outside. That gives the same
derivatives if no input depends on a watched one, and no result on a variable that the iteration
itself has assigned.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from types import CodeType
from typing import Any, TypeVar

import numpy as np

from ....graph.derivatives import dependents
from ....graph.graph import Graph, Indices, joined
from ....graph.structure import Stale
from ....trace.tape import Tape, active
from ....transforms.cache import TraceCache
from ....transforms.control_flow.composite import Mask
from ... import syntax as s
from ..journal import attempt
from ..values import Globals, Reach, Value
from ..watching import entangled, history, watch_slots
from .loops import RegionUnit, Touched, overlap, with_integers
from .recording import Inputs, Recording, Run, tracing
from .units import MAX_SIGNATURES, Bounded, TooLong

T = TypeVar("T")

_FEW_ITERATIONS = 3
_PATIENCE = 8  # Iterations that may fail to be replayed, beyond a quarter of those that are.


class _TrainingStep:
    """A trace, and which of its inputs it differentiates by and of its outputs are variables."""

    def __init__(self, run: Run, inputs: Inputs, watched: Mask, asked: Mask) -> None:
        graph = Bounded()
        known, sources = history(graph), 2 + np.arange(len(watched))
        known.filled.note(sources[watched], 0)
        known.asked.note(sources[asked], 0)
        self.trace = Recording(run, inputs, graph)
        outputs, self.steps = self.trace.outputs, known.clock
        self.asked = known.asked[np.concatenate([sources, outputs])]
        times = known.filled[outputs]
        stepped = np.isin(times, list(known.steps))
        self.variables = []
        for step, chosen in ((False, (times > 0) & ~stepped), (True, stepped)):
            if chosen.any():
                _, first, copies = np.unique(outputs[chosen], True, True)
                positions = np.flatnonzero(chosen)
                self.variables.append((step, positions, positions[first], copies))
        kept, times = outputs[: self.trace.unprinted], times[: self.trace.unprinted]
        steps = joined(np.arange(graph.size)[graph.blocks[t - 1].span] for t in known.steps)
        beyond = dependents(graph.size, graph.blocks, steps)  # No step can be cut inside a node.
        self.faithful = (
            self.trace.faithful
            and self.trace.complete
            and not beyond[kept[~stepped[: len(kept)]]].any()
            and not entangled(graph, np.unique(kept[times > 0]), kept[times <= 0])
        )

    def replay(self, tape: Tape, inputs: Inputs, slots: Indices) -> Any:
        graph, known = tape.graph, history(tape.graph)
        with attempt(self.trace.draws):
            outputs = self.trace.applied(graph, slots)
            if not np.isfinite(
                graph.value(outputs)
            ).all():  # The iteration reports a division by zero.
                raise Stale
        for step, positions, distinct, copies in self.variables:
            outputs[positions] = watch_slots(graph, outputs[distinct], step)[copies]
        asked = self.asked >= 0
        known.asked.note(np.concatenate([slots, outputs])[asked], known.clock + self.asked[asked])
        known.clock += self.steps
        return self.trace.finish(tracing(tape, outputs), inputs)


class TrainingUnit(RegionUnit):
    def __init__(self, names: Globals, run: Run, reach: Reach, node: s.Region) -> None:
        super().__init__(names, run, reach, node, "")
        self.steps: TraceCache[_TrainingStep] = TraceCache(MAX_SIGNATURES)

    def attempt(
        self,
        counts: range,
        k: int,
        given: Callable[[], Sequence[Value]],
        arrays: Callable[[], Touched],
    ) -> Any:
        """The outputs of an iteration; or None, and then nothing has been done."""
        if len(counts) < _FEW_ITERATIONS or k == counts[-1]:
            return None
        tape = active()
        if tape is None or tape.paths is not None or self.failures > _PATIENCE + self.replays // 4:
            return None
        try:
            arguments, (read, stored) = self._marked(given()), arrays()
        except Exception:  # The iteration itself reports any fault.
            return None
        inputs = Inputs(self.names, self.reach, arguments)
        if not inputs.reach.lasting and not overlap(stored, inputs.leaves):
            slots = inputs.slots()

            def replay(step: _TrainingStep) -> Any:
                if overlap([inputs.leaves[i] for i, _ in step.trace.writes], read):
                    raise Stale
                return step.replay(tape, inputs, slots)

            with suppress(Stale):
                results = self._served(tape.graph, inputs, slots, replay)
                self.replays += 1
                return with_integers(results)
        self.failures += 1
        return None

    def _served(
        self, graph: Graph, inputs: Inputs, slots: Indices, replay: Callable[[_TrainingStep], T]
    ) -> T:
        """`replay` of a known recording, or else of a new one. Raises Stale if none serves."""
        known = history(graph)
        watched, asked = known.filled[slots] >= 0, known.asked[slots] >= 0
        variables = slots[watched]
        if len(np.unique(variables)) < len(variables) or entangled(
            graph, variables, slots[~watched]
        ):
            raise Stale
        variants = self.steps[*inputs.key, watched.tobytes(), asked.tobytes()]
        with suppress(Stale):
            return variants.replay(replay)
        self.failures += 1
        try:
            found = _TrainingStep(self.run, inputs, watched, asked)
        except RecursionError:
            raise
        except (Exception, TooLong):  # The iteration itself reports any fault.
            self.failures += _PATIENCE
            raise Stale from None
        self.recordings += 1
        if not found.faithful:
            self.failures += _PATIENCE // 2
            raise Stale
        variants.add(found)
        return replay(found)


def on_globals(names: Globals, code: CodeType, inputs: list[str], outputs: list[str]) -> Run:
    """Top-level code as a function, which leaves the globals as they were."""

    def run(*arguments: Value) -> tuple[Any, ...]:
        before = dict(names)
        try:
            names.update(zip(inputs, arguments, strict=True))
            exec(code, names)
            return tuple([names[name] for name in outputs])
        finally:
            names.clear()
            names.update(before)

    return run
