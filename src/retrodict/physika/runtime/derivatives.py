"""`grad`, of a call or of a value that was computed earlier, by the graph's two sweeps."""

import warnings
from functools import cache
from typing import Any

import numpy as np

from ...errors import GradientWarning
from ...graph.derivatives import forward, identity, reverse
from ...graph.graph import MAX_SLOTS, ONE, SYMBOLIC, ZERO, joined
from ...graph.operations import ABS, LT, Term
from ...graph.structure import Check, Node
from ...trace.array import Traced, from_flat, lift
from ...trace.tape import current
from ...transforms.control_flow.composite import Composite
from ..errors import Place, Trap
from .values import Group, Instance, Procedure, Value, allowed, call, described, is_numeric, numeric
from .watching import cut_off, history, steps_unseen, watch_copy


@cache
def _finite(place: Place) -> Check:
    message = (
        f"{place}: this derivative is not finite. Either a value on the way is not, or a slope is "
        f"infinite, as that of sqrt is at 0.\n{place.excerpt()}"
    )
    return Check(lambda: warnings.warn(message, GradientWarning, stacklevel=1))


def _jacobians(place: Place, start: int, y: Value, xs: list[Traced], cut: bool) -> list[Any]:
    """The derivatives of y. With `cut`, nothing that came before block `start` is used again."""
    if not is_numeric(y):
        raise Trap(f"`grad` needs a number or an array to differentiate, not {described(y)}.")
    tape, y = current(), lift(numeric(y))
    graph, inputs, outputs = tape.graph, joined(x.flat_slots for x in xs), y.flat_slots
    if y.kind == "c" and any(x.kind == "c" for x in xs):
        raise Trap("`grad` of one complex value by another is not defined. Use real or imag.")
    allowed(len(outputs), len(inputs))
    if min(len(outputs), len(inputs)) * graph.size > 5 * MAX_SLOTS:
        raise Trap(f"This Jacobian of {len(outputs):,} by {len(inputs):,} needs too much memory.")
    # Forward mode runs each node again, in its place; that pays only where the old one is dropped.
    nodes = [block.op for block in graph.blocks[start:] if isinstance(block.op, Node)]
    cost = max([node.adjoint_cost for node in nodes], default=1)
    if not (len(inputs) and len(outputs)):
        matrix = np.full((len(outputs), len(inputs)), ZERO)
    elif len(inputs) <= cost * len(outputs) and (
        cut or len(outputs) > 1 or not all(isinstance(node, Composite) for node in nodes)
    ):
        matrix = forward(graph, start, inputs, identity(len(inputs)), outputs)[1].T
    else:
        matrix = reverse(graph, start, inputs, identity(len(outputs)), outputs)
    if matrix.max(initial=ZERO) > ONE and graph.level(matrix) < SYMBOLIC:
        graph.append(_finite(place), (LT(ABS(Term(graph, matrix.ravel())), np.inf).slots,), 0)

    found, shape = [], y.shape if y.size != 1 else ()
    for x in xs:
        part, matrix = np.split(matrix, [len(x.flat_slots)], axis=1)
        if y.kind == "c":
            part = part.reshape(y.size, 2, x.size).swapaxes(1, 2)
        kind = "c" if "c" in (x.kind, y.kind) else "f"
        found.append(from_flat(tape, part.ravel(), shape + x.shape, kind).__copy__())
    return found


def partial(place: Place, routine: Procedure, positions: tuple[int, ...], *arguments: Value) -> Any:
    """Forms 1 and 2: the derivative of a call, by the value that these arguments share."""
    tape, given = current(), list(arguments)
    x = watch_copy(numeric(given[positions[0]]))
    start, argument = len(tape.graph.blocks), x.__copy__()
    for position in positions:
        given[position] = argument
    tape.derivatives.append(x.flat_slots)
    try:
        y = (routine.direct or routine.run)(*given)
    finally:
        tape.derivatives.pop()
    return _jacobians(place, start, y, [x], True)[0]


def total(place: Place, y: Value, x: Value) -> Any:
    """Form 3: the derivative of a value by a watched variable, or by each of a group."""
    if isinstance(y, Procedure | Instance) or (isinstance(y, Group) and type(y) is not Group):
        return partial(place, Procedure("", lambda x: call(y, x), 1, 1), (0,), x)
    xs: list[Any] = list(x) if type(x) is Group else [x]
    graph, slots = current().graph, joined(lift(numeric(x)).flat_slots for x in xs)
    starts = history(graph).filled[slots]
    if (starts < 0).any():
        raise Trap(
            "`grad(y, x)` needs a variable x that y was computed from, and that no function has "
            "changed since. Assign x to a name first, or write grad(f(x), x)."
        )
    first, *later = np.unique(starts).tolist() or [len(graph.blocks)]
    history(graph).asked.note(slots, history(graph).clock)
    # An element or a field that was assigned later is a variable of its own, whatever it came from.
    with cut_off(graph, [*later, *steps_unseen(graph, slots)]):
        found = _jacobians(place, first, y, xs, False)
    return Group(found) if type(x) is Group else found[0]
