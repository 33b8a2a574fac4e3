"""Loops whose iterations share one recording, as a `Loop` node of the trace.

A *region* is a run of statements that the compiler has outlined from a loop. If it is the whole
loop, and each iteration leaves the next one inputs of the same shapes, it becomes the node's body.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ....graph.function import extract
from ....graph.graph import ONE, ZERO, Floats, Graph, Indices, joined
from ....graph.operations import ADD
from ....graph.structure import ASSUME
from ....trace.array import Traced, from_flat, lift
from ....trace.tape import Tape, active, current
from ....transforms.cache import MAX_PATHS
from ....transforms.control_flow.body import Body
from ....transforms.control_flow.composite import unknowns
from ....transforms.control_flow.driver import StaleStep
from ....transforms.control_flow.loop import loop_of
from ... import syntax as s
from ..values import NUMBERS, Array, Globals, Reach, Value, is_array, numeric
from .if_conversion import merged
from .recording import Count, Inputs, Recording, Run, Template, memory, taking, tracing, write
from .units import Unit

Touched = tuple[Sequence[Array], Sequence[Array]]  # The arrays that a loop reads, and fills.

_FEW_ITERATIONS = 6
_LITTLE_WORK = 300  # Such a loop is unrolled, since a node has a fixed cost.
_ATTEMPTS = 4  # At a loop that turns out not to be one node.
_SMALL = 2**24  # The square of such an integer is exact in a trace.


@dataclass
class _Closed:
    """A recording as a loop's body. The carry's last entry is one, for an assumption to read."""

    trace: Recording
    body: Body
    state: Indices  # Positions among the trace's inputs; −1 for what is set and not read.
    parameters: Indices
    fed: Indices
    results: list[Template]
    writes: list[tuple[int, Template]]


class _LoopInputs(NamedTuple):
    """What one run of a loop is given."""

    counts: range
    arguments: list[Any]  # Of the first iteration.
    table: Indices  # For each iteration, the slots of the arguments that are fed.
    read: Sequence[Array]  # The arrays that the table is taken from.
    stored: Sequence[Array]  # The arrays that the values kept will be stored in.


class RegionUnit(Unit):
    def __init__(
        self, names: Globals, run: Run, reach: Reach, node: s.Region, counter: str
    ) -> None:
        super().__init__(names, run, reach)
        self.varying = [node.inputs.index(name) for name in node.varying]
        self.counter = node.inputs.index(counter) if counter in node.inputs else None
        # For each output, the argument that it becomes in the next iteration.
        self.feeds = [node.inputs.index(n) if n in node.inputs else None for n in node.outputs]
        self.fed = [i for i, name in enumerate(node.inputs) if name.startswith(s.STREAM)]
        self.kept = [j for j, name in enumerate(node.outputs) if name.startswith(s.STREAM)]
        self.sums: set[int] = set()  # Arguments that start as an integer, and are real later.
        self.loops: dict[Hashable, _Closed | None] = {}
        self.failures = 0

    def _marked(self, arguments: Iterable[Value]) -> list[Any]:
        marked = list(arguments)
        for i in self.varying:
            if type(value := marked[i]) is int and abs(value) < _SMALL:
                marked[i] = Count(value)
        return marked

    def call(self, *arguments: Value) -> Any:
        if (tape := active()) is None or tape.paths is not None:
            return self.run(*arguments)
        return with_integers(self.call_in(tape, self._marked(arguments), False))

    def repeat(
        self, counts: range, given: Callable[[int], Sequence[Value]], arrays: Callable[[], Touched]
    ) -> Any:
        """A whole loop of this region as one node, or None if it cannot be.

        `given(k)` is the arguments, with those that are fed at iteration k. The result is the last
        outputs, and for each iteration those that are kept.
        """
        tape = active()
        if tape is None or tape.paths is not None or len(counts) < _FEW_ITERATIONS:
            return None
        try:
            rows = [given(k) for k in (counts if self.fed else counts[:1])]
            columns = [lift([numeric(row[i]) for row in rows]) for i in self.fed]
            parts = [column.flat_slots.reshape(len(counts), -1) for column in columns]
            table = np.hstack([np.empty((len(counts), 0), np.intp), *parts])
            feed = _LoopInputs(counts, list(rows[0]), table, *arrays())
        except Exception:  # The loop itself reports any fault.
            return None
        for i, column in zip(self.fed, columns, strict=True):
            feed.arguments[i] = column[0].__copy__()
        while self.failures < _ATTEMPTS:
            arguments, sums = self._marked(feed.arguments), len(self.sums)
            for i in [i for i in self.feeds if i is not None]:
                if i in self.sums and type(arguments[i]) is Count:
                    arguments[i] = float(arguments[i])
                elif type(arguments[i]) is Traced:
                    arguments[i] = arguments[i].__copy__()  # No other input is this array.
            inputs = Inputs(self.names, self.reach, arguments)
            if (key := tuple(inputs.key)) not in self.loops:
                self.loops[key] = self._closed(self._record_iteration(inputs), inputs)
                self.failures += self.loops[key] is None
            for _ in range(MAX_PATHS):
                if (loop := self.loops[key]) is None:
                    break
                try:
                    return self._apply(tape, loop, inputs, feed)
                except StaleStep as stale:
                    self.loops[key] = self._widened(
                        loop, inputs, stale.carry, feed.table[stale.step]
                    )
            if len(self.sums) == sums:
                self.loops[key] = None
                break
        return None

    def _record_iteration(self, inputs: Inputs) -> Recording | None:
        def run(*arguments: Value) -> tuple[Any, ...]:
            return tuple([lift(x) if type(x) in NUMBERS else x for x in self.run(*arguments)])

        if inputs.reach.effects or inputs.reach.solves or inputs.reach.watches:
            return None
        try:
            trace = Recording(run, inputs, Graph())
        except RecursionError:
            raise
        except Exception:  # The loop itself reports any fault.
            return None
        self.recordings += 1
        return trace if trace.faithful and not trace.fields else None

    def _widened(
        self, loop: _Closed, inputs: Inputs, state: Floats, row: Indices
    ) -> _Closed | None:
        """The loop with one more path: that of an iteration from this state, fed this row."""
        slots = inputs.slots()
        slots[loop.fed] = row
        numbers = current().graph.value(slots)
        numbers[loop.state[loop.state >= 0]] = state[loop.state >= 0]
        take, other = taking(numbers), copy(inputs)
        other.leaves = [
            take(span, *form) for span, form in zip(loop.trace.spans, inputs.forms, strict=True)
        ]
        trace = None if loop.writes or inputs.overlapping else self._record_iteration(other)
        return self._closed(trace and merged(loop.trace, trace), inputs)

    def _closed(self, trace: Recording | None, inputs: Inputs) -> _Closed | None:
        """The loop, if each iteration leaves the next one inputs of the same form."""
        leaf_of = {key: leaf for where, key, leaf in inputs.cells if where is inputs.arguments}
        carried = [leaf_of.get(i) for i in (*self.feeds, self.counter) if i is not None]
        fed = [leaf_of[i] for i in self.fed]
        if trace is None or None in carried:
            return None
        graph = Graph()
        x = unknowns(graph, len(trace.subgraph.inputs))
        y = trace.subgraph.apply(graph, x, whole=False)
        olds: list[Indices] = []
        news: list[Indices] = []

        def carry(leaf: int | None, new: Indices) -> slice:
            start = sum(map(len, news))
            olds.append(unknowns(graph, len(new)) if leaf is None else x[trace.spans[leaf]])
            news.append(new)
            return slice(start, start + len(new))

        results: list[Template] = []
        templates, closed = trace.result[2], True
        made = [template for template in templates if template[0] == "array"]
        templates = [
            made[template[1]] if template[0] == "made" else template for template in templates
        ]
        leaves = [None if argument is None else leaf_of[argument] for argument in self.feeds]
        origins = [
            _origin(template, dict(zip(leaves, templates, strict=True))) for template in templates
        ]
        for j, (template, argument, leaf) in enumerate(
            zip(templates, self.feeds, leaves, strict=True)
        ):
            tag, *rest = template
            if tag == "leaf" and not trace.writes and (origins[j] or rest[0] == leaf):
                new, form = x[trace.spans[rest[0]]], inputs.forms[rest[0]]
            elif tag in ("scalar", "array"):
                new, form = y[rest[0]], (rest[1], rest[2])
            else:
                return None
            if leaf is not None and form != inputs.forms[leaf]:
                closed = False
                if (inputs.forms[leaf], form) == (((), "i"), ((), "f")):
                    self.sums.add(argument)  # type: ignore[arg-type]
            span = carry(leaf, new)
            if template == ("leaf", leaf):
                results.append(("given", argument))
            elif form[0] and origins[j] in origins[:j]:
                results.append(("result", origins.index(origins[j])))
            else:
                results.append(("new", span, *form))
        if not closed or any(i in (*carried, *fed, *inputs.overlapping) for i, _ in trace.writes):
            return None
        writes = [(i, (carry(i, y[span]), *form)) for i, (span, *form) in trace.writes]
        if self.counter is not None:
            leaf = leaf_of[self.counter]
            carry(leaf, graph.apply(ADD, x[trace.spans[leaf]], ONE))
        carry(None, np.array([ONE]))
        state, new = joined(olds), joined(news)
        row = joined(x[trace.spans[i]] for i in fed)
        kept = joined(new[results[j][1]] for j in self.kept)
        function, parameters = extract(graph, [state, row], [new, kept])
        of_state, of_row, of_parameters = (*function.inputs, parameters)[:3]
        function = replace(function, inputs=(of_state, of_parameters, of_row))
        body = Body(function, list(map(len, olds)))
        state = np.where(state - 2 < len(x), state - 2, -1)  # The inputs follow ZERO and ONE.
        return _Closed(trace, body, state, parameters - 2, row - 2, results, writes)

    def _apply(self, tape: Tape, loop: _Closed, inputs: Inputs, feed: _LoopInputs) -> Any:
        if len(feed.counts) * loop.body.function.work < _LITTLE_WORK:
            return None
        carried = [feed.arguments[i] for i in self.feeds if i is not None]
        written = [inputs.leaves[i] for i, _ in loop.writes]
        if overlap(written, [*carried, *feed.read]):
            return None
        if overlap(feed.stored, [*carried, *feed.read, *inputs.leaves]):
            return None
        count = len(feed.counts)
        graph, node, slots = tape.graph, loop_of(loop.body, count), np.append(inputs.slots(), ZERO)
        operands = np.concatenate(
            [[ONE], slots[loop.state], slots[loop.parameters], feed.table.ravel()]
        )
        if loop.trace.subgraph.checked:
            node.value(graph.value(operands))
        state, table = np.split(node(graph, operands), [node.carried])
        if loop.trace.subgraph.checked:
            graph.append(ASSUME, (state[-1:].copy(),), 0)
        take = tracing(tape, state)
        for i, output in loop.writes:
            write(inputs.leaves[i], take(*output))
        results: list[Any] = []
        for tag, *rest in loop.results:
            known = results if tag == "result" else feed.arguments
            results.append(take(*rest) if tag == "new" else known[rest[0]])
        columns, table = [], table.reshape(count, -1)
        for _, span, shape, kind in [loop.results[j] for j in self.kept]:
            part, table = np.split(table, [span.stop - span.start], axis=1)
            columns.append(from_flat(tape, part.ravel(), (count, *shape), kind))
        return with_integers(results), zip(feed.counts, *columns, strict=True)


def _origin(template: Template, feeding: dict[int | None, Template]) -> Any:
    """Which iteration, from the last, made a result, and as what; None for an array from before."""
    for age in range(_FEW_ITERATIONS):
        if template[0] != "leaf":
            return age, template
        template = feeding.get(template[1], template)
    return None


def overlap(some: Iterable[Value], others: Iterable[Value]) -> bool:
    pairs = product(filter(is_array, some), filter(is_array, others))
    return any(np.may_share_memory(memory(a), memory(b)) for a, b in pairs)


def with_integers(results: Iterable[Value]) -> tuple[Any, ...]:
    """Outside a region, an integer is Python's, which has no limit."""
    return tuple([int(x) if type(x) is Traced and x.kind == "i" else x for x in results])
