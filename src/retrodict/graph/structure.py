"""Blocks that are not elementwise: sums, table look-ups, checks, and whole solvers."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from .graph import VARIABLE, ZERO, Block, Floats, Graph, Indices, Primitive, Slots, spread
from .operations import EQ, choose


class Structured(Primitive):
    """A primitive whose derivative flows through its first operand, a flat array.

    Derivatives come in rows, one for each direction.
    """

    def push(self, graph: Graph, block: Block, tangents: Indices) -> Indices:
        """The tangents of the results, from those of the first operand."""
        return np.full((len(tangents), block.size), ZERO)

    def pull(self, graph: Graph, block: Block, cotangents: Indices, wanted: Any) -> Indices:
        """The cotangents of the first operand; only those where `wanted` are read."""
        return np.full((len(cotangents), len(block.operands[0])), ZERO)

    def partials(self, block: Block, moved: Any, allow: Callable[[int], None]) -> Any:
        """Its slopes by the `moved` entries of the first operand, if they are at hand; or None.

        They are three arrays: of results, of entries and of slots. `allow` is told their length.
        """
        return None


class Sum(Structured):
    """Sums of consecutive runs of terms; run i has `counts[i]` of them."""

    def __init__(self, counts: Indices) -> None:
        self.counts = counts
        self.starts = counts.cumsum() - counts

    @property
    def key(self) -> Hashable:
        return self.counts.tobytes()

    def value(self, *operands: Any) -> Floats:
        return np.add.reduceat(operands[0], self.starts)

    def levels(self, size: int, *operands: Any) -> Any:
        return np.maximum.reduceat(operands[0], self.starts)

    def push(self, graph: Graph, block: Block, tangents: Indices) -> Indices:
        return sum_runs(graph, tangents, self.counts)

    def pull(self, graph: Graph, block: Block, cotangents: Indices, wanted: Any) -> Indices:
        return cotangents.repeat(self.counts, axis=1)


def sum_runs(graph: Graph, rows: Indices, counts: Indices) -> Indices:
    """In each row, the sums of runs of `counts` terms (at least one), without structural zeros."""
    starts = counts.cumsum() - counts
    present = rows != ZERO
    left = np.add.reduceat(present, starts, axis=1, dtype=np.intp)
    sums = np.add.reduceat(rows, starts, axis=1)  # Right where at most one term is left.
    several = left > 1
    if size := np.count_nonzero(several):
        terms = rows[present & several.repeat(counts, axis=1)]
        sums[several] = graph.append(Sum(left[several]), (terms,), int(size))
    return sums


def sum_last(graph: Graph, slots: Indices) -> Indices:
    """Sums along the last axis."""
    *shape, count = slots.shape
    if slots.size == 0:
        return np.full(shape, ZERO)
    return sum_runs(graph, slots.reshape(-1, count), np.array([count])).reshape(shape)


class Take(Structured):
    """table[index], or NaN where the index is outside the table."""

    def value(self, *operands: Any) -> Floats:
        table, index = operands
        inside = (index >= 0) & (index < len(table))
        return np.where(inside, table[np.where(inside, index, 0).astype(np.intp)], np.nan)

    def levels(self, size: int, *operands: Any) -> Any:
        return np.maximum(operands[0].max(), operands[1])

    def push(self, graph: Graph, block: Block, tangents: Indices) -> Indices:
        return np.array([take(graph, row, block.operands[1]) for row in tangents])

    def pull(self, graph: Graph, block: Block, cotangents: Indices, wanted: Any) -> Indices:
        table, index = block.operands
        positions = graph.constants(np.flatnonzero(wanted))
        hit = graph.apply(EQ, positions[:, None], index)
        pulled = np.full((len(cotangents), len(table)), ZERO)
        pulled[:, wanted] = sum_last(graph, choose(graph, hit, cotangents[:, None, :], ZERO))
        return pulled

    def __reduce__(self) -> str:
        return "TAKE"


class Search(Structured):
    """How many entries of a sorted table are at most x."""

    def value(self, *operands: Any) -> Any:
        table, x = operands
        return np.where(np.isnan(x), np.nan, table.searchsorted(x, side="right"))

    levels = Take.levels

    def __reduce__(self) -> str:
        return "SEARCH" if self is SEARCH else "KNOTS"


# KNOTS is the search in an interpolant that is continuous across them.
TAKE, SEARCH, KNOTS = Take(), Search(), Search()


def _look_up(graph: Graph, op: Primitive, table: Indices, keys: Slots) -> Indices:
    shape = np.shape(keys)
    flat = spread(keys, shape)
    return graph.append(op, (table.copy(), flat), flat.size).reshape(shape) if flat.size else keys


def take(graph: Graph, table: Indices, index: Slots) -> Indices:
    if not np.count_nonzero(table):
        return np.full(np.shape(index), ZERO)
    return _look_up(graph, TAKE, table, index)


def search(graph: Graph, table: Indices, x: Slots, continuous: bool = False) -> Indices:
    return _look_up(graph, KNOTS if continuous else SEARCH, table, x)


class Stale(Exception):
    """A replayed graph no longer takes the path that was traced."""


class Check(Structured):
    """Calls `fail` unless all its conditions hold. It has no results."""

    def __init__(self, fail: Callable[[], None]) -> None:
        self.fail = fail

    def value(self, *operands: Any) -> Any:
        if not operands[0].all():
            self.fail()
        return 0.0


class Assumption(Check):
    """Holds a replay to the truth values, indices and lengths that tracing read."""

    def __init__(self) -> None:
        pass

    def fail(self) -> None:
        raise Stale

    def value(self, *operands: Any) -> Any:
        return 0.0  # The trace itself is on its own path.


ASSUME = Assumption()


class Node(Structured):
    """A solver, or other code that the graph does not look into.

    This is all that transforms know of a solver: it maps a flat array to `size` results
    (`value`), pushes tangents forward and pulls cotangents back. Both add further blocks, so
    their results can be replayed, and differentiated again if those blocks can.
    """

    size: int
    adjoint_cost: float = 1  # How many tangents cost as much as one cotangent.
    probed = False  # Whether `pull` takes, for `wanted`, rows of probe tangents of its inputs.
    tapes = False  # Whether it has `taped`.
    may_go_stale = False  # Whether its native kernel may raise Stale.
    guarded = False  # Whether it must not be called from the side of a branch that is not taken.

    def levels(self, size: int, *operands: Any) -> Any:
        return max(super().levels(size, *operands), VARIABLE)

    def __call__(self, graph: Graph, *inputs: Slots) -> Indices:
        """Add this node to a graph."""
        flat = np.concatenate([np.ravel(slots) for slots in inputs], dtype=np.intp)
        return graph.append(self, (flat,), self.size)

    def linearise(self, graph: Graph, block: Block, tangents: Indices) -> tuple[Slots, Indices]:
        """The results and their tangents. One pass may give both, and so replace the block."""
        return block.results, self.push(graph, block, tangents)

    def taped(self, graph: Graph, block: Block, probes: Indices) -> Indices:
        """The results again, from a pass that carries these probes and that `pull` will reuse."""
        raise NotImplementedError

    def native(self) -> Any:
        """A kernel that computes `value` without Python, with memory of its own; or None."""
        return None

    def native_among(self, shared: dict[Hashable, Any]) -> Any:
        """As `native`, for a kernel that may share memory with the others of its program."""
        return self.native()
