"""A trace of a whole call: one path through a function, to be replayed or inlined."""

import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..graph.derivatives import dependents, independent
from ..graph.function import Function, extract
from ..graph.graph import Floats, Graph, Indices, joined
from ..kernels.interpreter import interpret
from ..kernels.kernel import address
from ..trace.array import Traced, as_pythons, from_flat, has_traced, lift
from ..trace.slots import unpack
from ..trace.snapshot import Snapshot
from ..trace.tape import Tape, users_code
from .cache import may_go_stale
from .trees import TreeDef, flatten, is_given_as_pythons, is_numeric, like_given

# Values that cannot change unnoticed, and so may select a trace or be part of its result.
STATIC = (str, bytes, bool, np.bool_, type(None), type, slice, types.FunctionType, np.ufunc)
_EXACT = 2**53  # A float holds every integer up to this.


def is_inexact(leaf: object) -> bool:
    """Whether a trace, which holds floats, would round any of these plain integers."""
    if type(leaf) is int:
        return abs(leaf) > _EXACT
    if has_traced(leaf) or (array := np.asarray(leaf)).dtype.kind not in "iu":
        return False
    return bool(np.any(np.abs(array) > _EXACT))


def record_call(
    tape: Tape, f: Callable[[list[Any]], object], leaves: Sequence[object]
) -> tuple[Any, "Trace | None"]:
    """The traced result of `f`, and a trace of it if that can be replayed."""
    graph, inputs, arguments = tape.graph, [], []
    for leaf in leaves:
        if not isinstance(leaf, STATIC):
            value = lift(leaf)
            inputs.append(independent(graph, value.array.ravel()))
            leaf = like_given(
                is_given_as_pythons(leaf), value.like(inputs[-1].reshape(value.shape).copy())
            )
        arguments.append(leaf)
    start, before, tape.replayable = len(graph.blocks), tape.replayable, True
    watched, scheduled, solved = map(len, (tape.watches, tape.schedules, tape.rtols))
    jumped, tape.jumps = tape.jumps, False
    outer, tape.call = tape.call, object()
    try:
        with users_code(tape):
            result = f(arguments)
    finally:
        replayable, tape.replayable = tape.replayable, before and tape.replayable
        tape.call = outer
        jumps, tape.jumps = tape.jumps, jumped or tape.jumps

    results, structure = flatten(result)
    results = [
        like_given(is_given_as_pythons(x), lift(x))
        if is_numeric(x) and not isinstance(x, (int, *STATIC)) and not is_inexact(x)
        else x
        for x in results
    ]
    traced = [x for x in results if isinstance(x, Traced)]
    function, captured = extract(
        graph, [joined(inputs)], [joined([x.flat_slots for x in traced])], start=start
    )
    # A function among the results may hold traced values, which a replay would not renew.
    frozen = all(isinstance(x, (Traced, int, *STATIC)) and not callable(x) for x in results)
    watches = tape.watches[watched:]
    replayable = replayable and frozen and not len(captured) and all(w.unchanged() for w in watches)
    timing = _timing(graph, start, inputs, tape.schedules[scheduled:])
    solves = Solves(jumps, timing, tape.rtols[solved:])
    trace = Trace(function, structure, results, bool(watches), solves) if replayable else None
    return structure.build(results), trace


class Solves(NamedTuple):
    """What a function's solves told the tape, which an inlined trace must tell again."""

    jumps: bool
    timing: list[int]  # The arguments that move the times of resets.
    rtols: list[float]


def _timing(graph: Graph, start: int, inputs: list[Indices], schedules: list[Traced]) -> list[int]:
    if not schedules:
        return []
    times = joined([lift(times).flat_slots for times in schedules])
    moved = (dependents(graph.size, graph.blocks[start:], slots) for slots in inputs)
    return [i for i, mask in enumerate(moved) if mask[times].any()]


class Trace:
    """One path through a function, for arguments of one signature."""

    def __init__(
        self,
        function: Function,
        structure: TreeDef,
        results: list[object],
        opaque: bool,
        solves: Solves,
    ) -> None:
        self.opaque, self.solves = opaque, solves
        self.function = function
        self.snapshot = Snapshot()  # Of what the function can read.
        self.structure = structure
        self.may_go_stale = may_go_stale(function)
        self.results: list[tuple[Any, ...]] = []
        self.idle: list[tuple[Callable[[], None], Floats, Floats]] = []
        start = 0
        for result in results:
            if isinstance(result, Traced):
                span = slice(start, start := start + len(result.flat_slots))
                self.results.append((span, result.shape, result.kind, result.python))
            else:
                self.results.append((None, result, None, False))

    def _run(self, arrays: list[np.ndarray]) -> Floats:
        # Each thread, and each call within a call, takes an interpreter of its own.
        try:
            run, inputs, outputs = worker = self.idle.pop()
        except IndexError:
            inputs, outputs = (
                np.empty(len(ends[0])) for ends in (self.function.inputs, self.function.outputs)
            )
            run = interpret(self.function).bind(address(inputs), address(outputs))
            worker = run, inputs, outputs
        start = 0
        for array in arrays:
            inputs[start : start + array.size] = array.ravel()
            start += array.size
        try:
            run()
            return outputs.copy()
        finally:
            self.idle.append(worker)

    def replay(self, arrays: list[np.ndarray]) -> Any:
        values = self._run(arrays)
        leaves = []
        for span, what, kind, python in self.results:
            leaf = what if span is None else unpack(values[span], what, kind)
            leaves.append(leaf.tolist() if python else leaf)
        return self.structure.build(leaves)

    def reads_shadows(self, tape: Tape) -> bool:
        """Whether a plain array that the function can reach holds traced values for now."""
        return any(shadow.owner in self.snapshot for shadow in tape.shadows.values())

    def inline(self, tape: Tape, arrays: list[Traced]) -> Any:
        if self.may_go_stale:
            self._run([np.asarray(array.peek()) for array in arrays])
        (slots,) = self.function.inline(tape.graph, joined([array.flat_slots for array in arrays]))
        tape.jumps |= self.solves.jumps
        tape.schedules += [arrays[i] for i in self.solves.timing]
        tape.rtols += self.solves.rtols

        def leaf(span: slice, shape: tuple[int, ...], kind: str, python: bool) -> Traced:
            value = from_flat(tape, slots[span], shape, kind)
            return as_pythons(value) if python else value

        return self.structure.build([x[1] if x[0] is None else leaf(*x) for x in self.results])
