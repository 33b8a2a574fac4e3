"""Trace a function whose arguments have no values yet, such as a right-hand side."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..errors import Error
from ..graph.function import Function, extract
from ..graph.graph import SYMBOLIC, ZERO, Indices
from ..graph.operations import MAX, choose
from .array import Traced
from .branches import Paths, Restart, run_paths
from .tape import Tape, refuse, users_code


@dataclass(frozen=True)
class TracedModel:
    """A function of the arguments and, as a last input, of `parameters`."""

    function: Function
    parameters: Indices  # The slots of every other number that it reads.
    failures: tuple[str, ...]  # What it raises on some paths, where its results are NaN.


def trace_model(
    tape: Tape, body: Callable[..., Traced], examples: Sequence[ArrayLike]
) -> TracedModel:
    """Trace all paths of `body`, which takes arguments like these and returns a real array.

    Whatever it changes, its arguments included, is changed back.
    """
    if tape.paths is not None:
        raise refuse(
            "a solver is called inside another solver's model",
            "Solve both systems as one, or wrap the inner solve in rd.opaque",
        )
    graph, shadows = tape.graph, len(tape.shadows)
    start = len(graph.blocks)
    inputs = [graph.source(example, SYMBOLIC) for example in examples]

    def once() -> Any:
        return body(*[Traced(tape, slots.copy()) for slots in inputs]).__copy__()

    while True:
        paths = Paths(tape, None)
        tape.failures, tape.merged = [], {}
        try:
            with users_code(tape):
                outputs = run_paths(paths, once).array.ravel()
            break
        except Restart as restart:
            if restart.args[0] is None:
                raise Error(
                    "the model's results differ in shape from one branch to another"
                ) from None
            tape.unmerged.add(restart.args[0])
        finally:
            tape.paths = None
            paths.undo()
            tape.drop_shadows(shadows)
    failed = ZERO
    for condition, _ in tape.failures:
        failed = graph.apply(MAX, failed, condition)
    if failed != ZERO:
        outputs = choose(graph, failed, graph.number(np.nan), outputs)
    function, parameters = extract(graph, inputs, [outputs], start=start, level=SYMBOLIC)
    return TracedModel(
        function, parameters, tuple(dict.fromkeys(text for _, text in tape.failures))
    )
