"""Trace a function whose arguments have no values yet, such as a right-hand side."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from ...errors import TraceError, user_place
from ...graph.function import Function, extract, formulas, needed_blocks
from ...graph.graph import SYMBOLIC, ZERO, Graph, Indices
from ...graph.operations import MAX, choose, times
from ...graph.ties import tie_broken
from ..array import Traced
from ..snapshot import Snapshot
from ..tape import Tape, forgiving, refuse, users_code
from ..text import muted
from .branches import Paths, Restart, is_finite, run_paths
from .side_effects import Effects, lasting_effects, reenact

Body = Callable[..., Traced]


@dataclass(frozen=True)
class TracedModel:
    """A function of the arguments and, as a last input, of `parameters`."""

    function: Function
    parameters: Indices  # The slots of every other number that it reads.
    failures: tuple[str, ...]  # What it raises on some paths, where its results are NaN.
    effects: list[Effects] = field(default_factory=list)  # What it would leave behind.


def trace_model(
    tape: Tape, body: Body, examples: Sequence[ArrayLike], reads: Sequence[object] = ()
) -> TracedModel:
    """Trace all paths of `body`, which takes arguments like these and returns a real array.

    Whatever it changes, its arguments included, is changed back. `reads` holds the users' functions
    and arguments behind it.
    """
    if tape.paths is not None:
        raise refuse(
            "a solver is called inside another solver's model",
            "Solve both systems as one, or wrap the inner solve in rd.opaque",
        )
    graph, start = tape.graph, len(tape.graph.blocks)
    inputs = [graph.source(example, SYMBOLIC) for example in examples]
    outputs, effects = explored(tape, body, inputs, reads)
    if effects and tape.pure:
        raise refuse("the model writes outside itself", "Call it plainly")
    failures = tape.failures + _hidden_faults(tape, start)
    if tape.derivatives or tape.call is not None:
        outputs = tie_broken(graph, start, outputs)
    failed = ZERO
    for condition, _ in failures:
        failed = graph.apply(MAX, failed, condition)
    if failed != ZERO:
        outputs = choose(graph, failed, graph.number(np.nan), outputs)
    function, parameters = extract(graph, inputs, [outputs], start=start, level=SYMBOLIC)
    if affected(tape, body, examples, effects):
        raise refuse(
            "the model remembers values from one call to the next, in a global, an attribute or "
            "a container, so its rates depend on the solver's trial steps",
            "Make what it remembers a state: an integral term, for one, has the error as its rate",
        )
    return TracedModel(function, parameters, tuple(dict.fromkeys(t for _, t in failures)), effects)


def explored(
    tape: Tape, body: Body, inputs: list[Indices], reads: Sequence[object]
) -> tuple[Indices, list[Effects]]:
    """The results of all paths, merged, and what the paths leave behind in `reads`."""
    shadows, refusal = len(tape.shadows), tape.refusal

    def once() -> Traced:
        result = body(*[Traced(tape, slots.copy()) for slots in inputs]).__copy__()
        if tape.restart is not None:
            raise tape.restart
        return result

    while True:
        handlers, tape.handlers = tape.handlers, 0
        paths = Paths(tape, None)
        tape.failures, tape.faults, tape.aliases, tape.joins, tape.restart = [], [], {}, {}, None
        try:
            with users_code(tape):
                outputs = run_paths(paths, once).array.ravel()
                if not (reads and (paths.touched or tape.streams)):
                    return outputs, []
                outside = Snapshot(*reads)
                _refuse_streams(tape, outside)
                return outputs, lasting_effects(paths, outside)
        except Restart as restart:
            if restart.args[0] is None:
                raise TraceError(
                    f"{user_place()}: the model's results differ in shape from one branch to "
                    "another. Return one rate for each state on every path."
                ) from None
            tape.unmerged.add(restart.args[0])
            tape.refusal = refusal
        finally:
            tape.paths, tape.handlers = None, handlers
            tape.streams.clear()
            paths.undo()
            tape.drop_shadows(shadows)
            paths.restore_plain()


def _hidden_faults(tape: Tape, start: int) -> list[tuple[int, str]]:
    """Those errors of `math` whose NaN a comparison would hide from the solver."""
    if not tape.faults:
        return []
    graph, found = tape.graph, []
    comparisons = [block for block in graph.blocks[start:] if getattr(block.op, "jumps", False)]
    hidden = needed_blocks(graph, start, [x for block in comparisons for x in block.operands])[1]
    for result, reached, text in tape.faults:
        if hidden[result]:
            raises = ~is_finite(Traced(tape, result))
            found.append((times(graph, reached, raises.slots), text))
    return found


def _refuse_streams(tape: Tape, outside: Snapshot) -> None:
    """A stream that outlives the call would give the next call other values."""
    for stream, place in tape.streams.values():
        if stream is None or stream in outside:
            raise refuse(
                "the model draws random numbers, or the next values of an iterator, so its "
                "results depend on the solver's trial steps",
                "Draw them before the solve, and look them up by time, as in noise[int(t / dt)]",
                place,
            )


def affected(tape: Tape, body: Body, examples: Sequence[ArrayLike], effects: list[Effects]) -> bool:
    """Whether `body` computes something else after any of these effects."""
    if not effects:
        return False
    graph = tape.graph
    inputs = [graph.source(example, SYMBOLIC) for example in examples]

    def formula(earlier: Effects) -> bytes:
        def later(*arguments: Traced) -> Traced:
            reenact(tape, earlier)
            return body(*arguments)

        with muted(tape):
            return _formula(graph, inputs, explored(tape, later, inputs, ())[0])

    fresh = formula([])
    try:
        with forgiving(tape):
            return any(formula(earlier) != fresh for earlier in effects)
    except Exception:
        return True


def _formula(graph: Graph, inputs: list[Indices], outputs: Indices) -> bytes:
    """Equal for outputs that are the same formulas in the inputs and in known numbers."""
    function, read = extract(graph, inputs, [outputs], level=SYMBOLIC)
    known = graph.levels[read] < SYMBOLIC
    leaves = np.arange(len(function.values), dtype=np.uint64)
    leaves[np.concatenate(function.inputs[:-1])] = 2 + np.arange(sum(x.size for x in inputs))
    leaves[function.inputs[-1]] = np.where(known, graph.value(read), np.pi + read).view(np.uint64)
    return formulas(function, leaves)[function.outputs[0]].tobytes()
