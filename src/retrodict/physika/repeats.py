"""A loop whose passes all have one trace, as one node. Its derivatives are loops too."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..graph.derivatives import dependents, forward, reverse
from ..graph.function import Function, extract
from ..graph.graph import ZERO, Block, Floats, Graph, Indices, Slots
from ..graph.operations import plus
from ..kernels.kernel import Kernel, address
from ..kernels.loops import native_loop
from ..runtime.memory import check_memory
from .native.state import Steps
from .pieces import LOCK, OFTEN, WIDE, Call, Composite, compiled, seeded, unknowns

_SHORT = 32  # A variable with more entries depends on a parameter as a whole, or not at all.
_BATCH = 2_000_000  # Operations between returns to Python, so that Ctrl-C works.
_MUCH = 50_000_000  # A wide step is compiled once it is to do so many operations in all.


class Step(NamedTuple):
    """`function(state, …)` gives the next state.

    Before each pass, a row of a table is added to the entries that are `fed`, which the function
    leaves zero. After each, the entries that are `kept`, which it does not read, become a row.
    """

    function: Function
    fed: Indices
    kept: Indices


class _Stepper:
    """Takes steps in native code, from `state`. If a step raises, `state` is what it was given."""

    def __init__(self, step: Step) -> None:
        self.step, inputs = step, step.function.inputs
        self.state, self._new = np.empty((2, len(inputs[0])))
        self.parameters = np.empty(len(inputs[-1]))
        self._entries = [np.array(entries, np.int64) for entries in step[1:]]
        self._kernel: Kernel | None = None
        self._native = False
        self._work = 0
        self._loop = loop = Steps()
        loop.size, loop.feeds, loop.keeps = map(len, (self.state, *self._entries))
        loop.reads = len(inputs[1]) if len(inputs) == 3 else 0
        fed, kept = self._entries
        loop.hold(state=self.state, new=self._new, parameters=self.parameters, fed=fed, kept=kept)
        code = native_loop("physika.native.steps", "take_steps", "Physika's loop")
        self._take = Kernel(code.address, code, state=loop).bind()

    def run(self, count: int, rows: Floats, history: Floats | None) -> Floats:
        """The last state, and then the rows that were kept."""
        function, loop = self.step.function, self._loop
        self._work += count * function.work
        native = self._native or (function.work >= WIDE and (OFTEN.get() or self._work >= _MUCH))
        if self._kernel is None or native != self._native:
            self._kernel, self._native = compiled(function, native), native
        rows, results = np.ascontiguousarray(rows), np.empty(loop.size + count * loop.keeps)
        loop.kernel, loop.count = self._kernel.handle, count
        loop.point(rows=address(rows), table=address(results) + 8 * loop.size)
        if history is not None:
            loop.point(history=address(history))
            loop.saves = not loop.reads
        batch = 1 + _BATCH // (function.work + loop.size)
        for first in range(0, count, batch):
            loop.first, loop.last = first, min(first + batch, count)
            self._take()
        results[: loop.size] = self.state
        return results


def _among(chosen: Any, entries: Indices, rows: int) -> Indices:
    """Where the chosen of these entries are, in so many rows that hold only chosen entries."""
    within = (np.cumsum(chosen) - 1)[entries[chosen[entries]]]
    return (np.arange(rows)[:, None] * np.count_nonzero(chosen) + within).ravel()


def _by_pass(derivatives: Indices, count: int, chosen: Any) -> Indices:
    """Rows of derivatives of a table, as one table of its chosen columns for all the rows."""
    table = derivatives.reshape(len(derivatives), count, len(chosen))
    return table[:, :, chosen].swapaxes(0, 1).reshape(count, -1)


def _by_row(table: Indices, rows: int, count: int, chosen: Any) -> Indices:
    """The inverse of `_by_pass`."""
    derivatives = np.full((rows, count, len(chosen)), ZERO)
    derivatives[:, :, chosen] = table.reshape(count, rows, -1).swapaxes(0, 1)
    return derivatives.reshape(rows, -1)


class Repeat(Composite):
    """From a state, parameters and the rows to feed, to the last state and the rows kept.

    The state is a row of variables, with these `sizes`.
    """

    def __init__(self, step: Step, count: int, sizes: list[int]) -> None:
        self.n, parameters = map(len, step.function.inputs)
        self.ends = [self.n, self.n + parameters]
        super().__init__(self.n + count * len(step.kept))
        self.step, self.count = step, count
        self.sizes = [n for size in sizes for n in ([1] * size if size <= _SHORT else [size])]
        self.history: Floats | None = None  # The state before each step, once an adjoint needs it.
        self._last: tuple[Floats, Floats] | None = None

    @cached_property
    def _stepper(self) -> _Stepper:
        return _Stepper(self.step)

    def value(self, *operands: Any) -> Floats:
        with LOCK:
            inputs, stepper = operands[0], self._stepper
            if self._last is None or not np.array_equal(self._last[0], inputs.view(np.int64)):
                self._last = None
                stepper.state[:], stepper.parameters[:], rows = np.split(inputs, self.ends)
                results = stepper.run(self.count, rows, self.history)
                self._last = inputs.view(np.int64).copy(), results
            return self._last[1]

    @property
    def stopped(self) -> Floats:
        """After `value` has raised Stale, the state whose pass leads another way."""
        return self._stepper.state

    def _folded(self, pattern: Any) -> Any:
        """Rows over the inputs, as rows over the state and the parameters."""
        folded, table = pattern[:, : self.ends[1]].copy(), pattern[:, self.ends[1] :]
        folded[:, self.step.fed] |= table.reshape(len(table), self.count, -1).any(axis=1)
        return folded

    def _inlined(self, moved: Any) -> tuple[Graph, Indices, Indices, Indices, Any]:
        """The step in a new graph, and the entries of its state that the moved inputs reach."""
        graph, function = Graph(), self.step.function
        state, parameters = (unknowns(graph, len(slots)) for slots in function.inputs)
        (new,) = function.inline(graph, state, parameters)
        starts, moving = np.cumsum(self.sizes) - self.sizes, moved[: self.n]
        while True:
            moving = np.logical_or.reduceat(moving, starts).repeat(self.sizes)
            sources = np.append(state[moving], parameters[moved[self.n :]])
            reached = dependents(graph.size, graph.blocks, sources)[new]
            if not (reached & ~moving).any():
                return graph, state, parameters, new, moving
            moving = moving | reached

    def _pushing(self, pattern: Any) -> Any:
        graph, state, parameters, new, moving = self._inlined(pattern.any(axis=0))
        n, rows = self.n, len(pattern)
        pattern[:, :n] = moving
        seeds = seeded(graph, pattern)
        new, tangents = forward(graph, 0, np.append(state, parameters), seeds, new)
        inputs = [
            np.append(state, seeds[:, :n][:, moving]),
            np.append(parameters, seeds[:, n:][pattern[:, n:]]),
        ]
        function = extract(graph, inputs, [np.append(new, tangents[:, moving])])[0]
        step = Step(function, *[np.append(x, n + _among(moving, x, rows)) for x in self.step[1:]])
        ends = np.cumsum(self.sizes) - 1
        sizes = [size for size, end in zip(self.sizes, ends, strict=True) if moving[end]]
        return Repeat(step, self.count, self.sizes + sizes * rows), moving

    def linearise(self, graph: Graph, block: Block, tangents: Indices) -> tuple[Slots, Indices]:
        node, moving = self.derived(self._pushing, self._folded(tangents != ZERO))
        (_, fed, kept), count, rows = self.step, self.count, len(tangents)
        state, parameters, table = np.split(block.operands[0], self.ends)
        d_state, d_parameters, d_table = np.split(tangents, self.ends, axis=1)
        table = np.hstack([table.reshape(count, -1), _by_pass(d_table, count, moving[fed])])
        d_parameters = d_parameters[d_parameters != ZERO]
        results = node(graph, state, d_state[:, moving], parameters, d_parameters, table)
        state, found, table = np.split(results, [self.n, node.n])
        table, d_table = np.split(table.reshape(count, -1), [len(kept)], axis=1)
        pushed = np.hstack(
            [_by_row(found, rows, 1, moving), _by_row(d_table, rows, count, moving[kept])]
        )
        return np.append(state, table), pushed

    def _pulling(self, rows: Any, wanted: Any) -> Any:
        graph, state, parameters, new, moving = self._inlined(wanted)
        sought, count = np.append(moving, wanted[self.n :]), np.count_nonzero(moving)
        carried = seeded(graph, np.ones((len(rows), np.count_nonzero(sought)), bool))
        sources = np.append(state, parameters)[sought]
        pulled = reverse(graph, 0, sources, carried[:, :count], new[moving])
        pulled[:, count:] = plus(graph, pulled[:, count:], carried[:, count:])
        graph.blocks = [block for block in graph.blocks if block.size]  # The value is checked.
        back = extract(graph, [carried, state, parameters], [pulled])[0]
        if self.history is None:
            check_memory(8 * self.count * self.n, "The states of this loop", "Take fewer steps")
            self.history, self._last = np.empty((self.count, self.n)), None
        fed, kept = (_among(sought, x, len(rows)) for x in self.step[1:])
        return _Backwards(self, Step(back, kept, fed)), sought

    def pull(self, graph: Graph, block: Block, cotangents: Indices, wanted: Any) -> Indices:
        (_, fed, kept), count, rows = self.step, self.count, len(cotangents)
        node, sought = self.derived(self._pulling, np.ones(rows), self._folded(wanted[None])[0])
        last = np.pad(cotangents[:, : self.n], [(0, 0), (0, len(sought) - self.n)])[:, sought]
        table = _by_pass(cotangents[:, self.n :], count, sought[kept])[::-1]
        first, table = np.split(node(graph, last, table, block.operands[0]), [last.size])
        table = table.reshape(count, -1)[::-1]
        return np.hstack(
            [_by_row(first, rows, 1, sought), _by_row(table, rows, count, sought[fed])]
        )


class _Backwards(Composite):
    """A loop's adjoint: `step.function(cotangents, state, parameters)`, from its last pass back.

    It takes the last cotangents, the rows to feed, and the loop's own inputs.
    """

    def __init__(self, loop: Repeat, step: Step) -> None:
        n = len(step.function.inputs[0])
        super().__init__(n + loop.count * len(step.kept))
        self.loop, self.step = loop, step
        self.ends = [n, n + loop.count * len(step.fed)]

    @cached_property
    def _stepper(self) -> _Stepper:
        return _Stepper(self.step)

    def value(self, *operands: Any) -> Floats:
        with LOCK:
            loop, stepper = self.loop, self._stepper
            stepper.state[:], rows, inputs = np.split(operands[0], self.ends)
            loop.value(inputs)
            stepper.parameters[:] = inputs[slice(*loop.ends)]
            return stepper.run(loop.count, rows, loop.history)

    def expand(self, graph: Graph, inputs: Indices) -> Indices:
        """For higher derivatives, the steps are laid out one by one."""
        loop = self.loop
        carried, cotangents, inputs = np.split(inputs, self.ends)
        state, parameters, rows = np.split(inputs, loop.ends)

        def take(step: Step, state: Indices, rows: Indices, fixed: Any) -> Any:
            node, before, table = _as_node(step.function), [], []
            for row, more in zip(rows.reshape(loop.count, -1), fixed, strict=True):
                before.append(state := state.copy())
                state[step.fed] = plus(graph, state[step.fed], row)
                state = node(graph, state, *more, parameters)
                table.append(state[step.kept])
            return before, np.concatenate([state, *table])

        states = take(loop.step, state, rows, [()] * loop.count)[0]
        return take(self.step, carried, cotangents, [(state,) for state in reversed(states)])[1]


def _as_node(function: Function) -> Call:
    graph = Graph()
    inputs = [unknowns(graph, len(slots)) for slots in function.inputs]
    return Call(extract(graph, [np.concatenate(inputs)], function.inline(graph, *inputs))[0])
