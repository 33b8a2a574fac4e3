"""Trace a function once, and replay its graph in native code."""

import types
from collections.abc import Callable, Hashable
from functools import partial, wraps
from typing import Any, NamedTuple

import numpy as np

from ..errors import SolveError
from ..graph.derivatives import dependents, independent
from ..graph.function import Function, extract
from ..graph.graph import SYMBOLIC, Floats, Graph, joined
from ..graph.structure import GUARD, Node, Stale
from ..kernels.interpreter import interpret
from ..kernels.kernel import address
from ..trace.adapt import adapt
from ..trace.array import Traced, as_pythons, from_flat, has_traced, lift
from ..trace.slots import is_wide, unpack
from ..trace.snapshot import Snapshot
from ..trace.tape import Tape, active, users_code
from .derivatives import in_trace
from .trees import Structure, flatten, is_given_as_pythons, is_numeric, like_given
from .writes import Arguments, make_plain

MAX_SIGNATURES = 64  # Kept for one function: combinations of shapes, and for each, paths.
MAX_PATHS = 8

# Values that cannot change unnoticed, and so may select a trace or be part of its result.
_FROZEN = (str, bytes, bool, np.bool_, type(None), type, slice, types.FunctionType, np.ufunc)
_FLOAT = np.dtype(float)
_EXACT = 2**53  # A float holds every integer up to this.


def jit(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, replayed without running it again.

    `f` is traced again when a shape changes, or a truth value, an index or a length that it read,
    or a global, a closure's variable, an attribute or an array that it can read. If it writes to
    any of those, prints or draws random numbers, it is not replayed.
    """
    traces: dict[Hashable, list[Trace]] = {}
    unreplayed: dict[Hashable, int] = {}  # Calls since a trace last could be kept.

    @wraps(f, updated=())
    def jitted(*args: Any, **kwargs: Any) -> Any:
        given = (args, kwargs) if kwargs else args
        leaves, structure = flatten(given)
        tape = active()
        signature, arrays = _signature(leaves, tape)
        if signature is None:
            return adapt(f)(*args, **kwargs)
        key = structure, bool(kwargs), signature
        for i, trace in enumerate(known := traces.get(key, [])):
            if not trace.snapshot.unchanged():
                continue
            if tape is not None and (trace.opaque or trace.reads_shadows(tape)):
                return adapt(f)(*args, **kwargs)  # So that this trace watches what it reads.
            try:
                result = trace.replay(arrays) if tape is None else trace.inline(tape, arrays)
            except Stale:
                continue
            except SolveError:
                break  # `f` itself decides what a failure means: it may catch it.
            if i:
                traces[key] = [trace, *known[:i], *known[i + 1 :]]
            return result

        # What could not be replayed may have been a first call's preparations. So it is traced
        # again, but ever more seldom. A list has to be traced to become an array.
        count = unreplayed[key] = unreplayed.get(key, 0) + 1
        forget_oldest(unreplayed)
        if count & (count - 1) and list not in map(type, leaves):
            return adapt(f)(*args, **kwargs)

        def call(leaves: list[Any]) -> Any:
            built = structure.build(leaves)
            before = Arguments(given, built)
            result = adapt(f)(*built[0], **built[1]) if kwargs else adapt(f)(*built)
            before.write_back()
            return result

        def record(tape: Tape) -> Any:
            snapshot = Snapshot(f, *[leaf for leaf in leaves if callable(leaf)])
            result, trace = record_call(tape, call, leaves)
            if trace is None or snapshot.has_streams or not snapshot.unchanged():
                tape.replayable = False
                tape.on_close.append(partial(make_plain, f))
                return result
            trace.snapshot = snapshot
            if not trace.reads_shadows(tape):
                traces[key] = [trace, *known[: MAX_PATHS - 1]]
                unreplayed.pop(key, None)
                forget_oldest(traces)
            return result

        return in_trace(record)

    return jitted


def forget_oldest(by_signature: dict[Any, Any]) -> None:
    """Cut a cache to MAX_SIGNATURES entries. Other threads may be doing the same."""
    for old in list(by_signature)[:-MAX_SIGNATURES]:
        by_signature.pop(old, None)


def is_jitted(f: Any) -> bool:
    """Whether `f` is a result of `jit`, so that its traces may be kept."""
    return getattr(f, "__code__", None) is _JITTED


def _signature(leaves: list[Any], tape: Tape | None) -> tuple[Hashable, list[Any]]:
    """What selects a trace (None if these arguments allow no replay), and the numeric leaves."""
    signature: list[Hashable] = []
    arrays = []
    for leaf in leaves:
        if type(leaf) is np.ndarray and leaf.dtype is _FLOAT and tape is None:  # The usual case.
            signature.append((leaf.shape, "f", False))
            arrays.append(leaf)
            continue
        if isinstance(leaf, _FROZEN):
            signature.append(repr(leaf) if type(leaf) is slice else (type(leaf), leaf))
            continue
        if not is_numeric(leaf):
            return None, []
        array: Any = np.asarray(leaf) if tape is None else lift(leaf)
        kind = array.dtype.kind
        if kind in "iu" and (not is_wide(array.dtype) or _too_long(leaf)):
            return None, []
        if isinstance(leaf, np.ndarray) and type(leaf) is not np.ndarray:  # Masked, or a matrix.
            return None, []
        if kind in "cO" or (tape is not None and array.level == SYMBOLIC):
            return None, []
        signature.append((array.shape, kind, is_given_as_pythons(leaf)))
        arrays.append(array)
    return tuple(signature), arrays


def _too_long(integers: Any) -> bool:
    """Whether a trace, which holds floats, would round any of them."""
    if type(integers) is int:
        return abs(integers) > _EXACT
    return not has_traced(integers) and bool(np.any(np.abs(integers) > _EXACT))


def record_call(tape: Tape, f: Callable[[list[Any]], Any], leaves: list[Any]) -> tuple[Any, Any]:
    """The traced result of `f`, and a trace of it if that can be replayed."""
    graph, inputs, arguments = tape.graph, [], []
    for leaf in leaves:
        if not isinstance(leaf, _FROZEN):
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
        if is_numeric(x) and not isinstance(x, (int, *_FROZEN))
        else x
        for x in results
    ]
    traced = [x for x in results if isinstance(x, Traced)]
    function, captured = extract(
        graph, [joined(inputs)], [joined([x.flat_slots for x in traced])], start=start
    )
    # A function among the results may hold traced values, which a replay would not renew.
    frozen = all(isinstance(x, (Traced, int, *_FROZEN)) and not callable(x) for x in results)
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


def _timing(graph: Graph, start: int, inputs: list[Any], schedules: list[Any]) -> list[int]:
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
        structure: Structure,
        results: list[Any],
        opaque: bool,
        solves: Solves,
    ) -> None:
        self.opaque, self.solves = opaque, solves
        self.function = function
        self.snapshot = Snapshot()  # Of what the function can read.
        self.structure = structure
        self.guarded = any(
            op is GUARD or (isinstance(op, Node) and op.may_go_stale) for op, *_ in function.blocks
        )
        self.results: list[tuple[Any, ...]] = []
        self.idle: list[tuple[Callable[[], None], Floats, Floats]] = []
        start = 0
        for result in results:
            if isinstance(result, Traced):
                span = slice(start, start := start + len(result.flat_slots))
                self.results.append((span, result.shape, result.kind, result.python))
            else:
                self.results.append((None, result, None, False))

    def _run(self, arrays: list[Any]) -> Floats:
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

    def replay(self, arrays: list[Any]) -> Any:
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
        if self.guarded:
            self._run([np.asarray(array.peek()) for array in arrays])
        (slots,) = self.function.inline(tape.graph, joined([array.flat_slots for array in arrays]))
        tape.jumps |= self.solves.jumps
        tape.schedules += [arrays[i] for i in self.solves.timing]
        tape.rtols += self.solves.rtols

        def leaf(span: slice, shape: tuple[int, ...], kind: str, python: bool) -> Traced:
            value = from_flat(tape, slots[span], shape, kind)
            return as_pythons(value) if python else value

        return self.structure.build([x[1] if x[0] is None else leaf(*x) for x in self.results])


_JITTED = jit(is_jitted).__code__
