"""Look-ups at traced positions, in tables that native code can index directly."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...graph.derivatives import independent
from ...graph.graph import CONSTANT, SYMBOLIC
from ...graph.structure import search, take
from ..array import Traced, has_traced, lift
from ..tape import current
from .elementwise import as_complex
from .routines import GATHER

_MAX_COMPARISONS = 4096  # A look-up's cotangent compares each entry with each index.


def table_of(values: ArrayLike) -> Any:
    """The values in one run of slots. A plain array gets its run once, however often it is used."""
    tape = current()
    if not has_traced(values) and (array := np.asarray(values)).dtype.kind in "biuf":
        known = tape.tables.get(id(array))
        if known is None or known[1] != array.tobytes():
            slots = tape.graph.source(array, CONSTANT)
            known = tape.tables[id(array)] = array, array.tobytes(), slots
        return Traced(tape, known[2], array.dtype.kind.replace("u", "i"))
    table = lift(values)
    if table.kind == "c" or table.level == SYMBOLIC or (np.diff(table.flat_slots) == 1).all():
        return table
    if table.level == CONSTANT:
        return table_of(table.peek())
    return table.like(independent(tape.graph, table.flat_slots).reshape(table.shape))


def entries(table: Any, positions: Any) -> Any:
    """table.flat[positions] of a `table_of`. At a traced position outside it, that is NaN."""
    positions = lift(positions)
    if table.kind == "c":
        parts = (entries(table_of(part), positions) for part in (table.real, table.imag))
        return as_complex(*parts)
    if positions.level == CONSTANT:
        index = positions.tape.graph.value(positions.slots)
        if np.all((index >= 0) & (index < table.size)):
            return table.like(table.flat_slots[index.astype(np.intp)])
    if (
        table.level
        and positions.level < SYMBOLIC
        and table.size * positions.size > _MAX_COMPARISONS
    ):
        return table.like(GATHER(positions.shape, table.ravel(), positions).slots)
    return table.like(take(table.tape.graph, table.flat_slots, positions.array))


def rows(table: Any, index: Any) -> Any:
    """table[index] of a `table_of`, along its first axis."""
    if table.ndim == 1:
        return entries(table, index)
    width = table.size // len(table)
    first = (lift(index) * width).reshape(np.shape(index) + (1,) * (table.ndim - 1))
    return entries(table, first + np.arange(width).reshape(table.shape[1:]))


def count_up_to(table: Any, x: Any, continuous: bool = False) -> Any:
    """How many entries of a sorted `table_of` are at most x."""
    if table.size == 0:
        return lift(np.zeros(np.shape(x), int))
    return Traced(table.tape, search(table.tape.graph, table.slots, lift(x).array, continuous), "i")


def count_below(values: ArrayLike, x: ArrayLike) -> Any:
    """How many of the sorted values are less than x."""
    mirrored = -1.0 * (lift(values) if has_traced(values) else np.asarray(values))[::-1]
    return len(mirrored) - count_up_to(table_of(mirrored), -lift(x))


def interval(knots: Any, x: Any, continuous: bool = False) -> Any:
    """The piece between two knots that holds x, or else the nearest."""
    return np.clip(count_up_to(knots, x, continuous) - 1, 0, len(knots) - 2)


def beside(x: Any, values: Any) -> Any:
    """x, with an axis of length one for each further axis of the values found for it."""
    return x.reshape(x.shape + (1,) * (values.ndim - x.ndim)) if values.ndim > x.ndim else x


def placed(values: Any, x: Any, axis: int) -> Any:
    """Move the axes of x to where the interpolated axis was."""
    return np.moveaxis(values, range(x.ndim), range(axis, axis + x.ndim)) if axis else values
