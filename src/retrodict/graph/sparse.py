"""Sparse Jacobians: the entries that are not structurally zero, and no work on the others.

It is forward differentiation in which each slot has a sparse row of derivatives. That needs no
colouring, so one full row or column costs only its own entries.
"""

from typing import Any, NamedTuple

import numpy as np

from ..runtime.memory import check_memory
from .derivatives import Steep, Sweep, edges
from .function import needed_blocks
from .graph import ONE, ZERO, Block, Graph, Indices, Slots, spread
from .operations import Gate, Term
from .structure import Node, Sum, sum_runs

_BYTES = 150  # For each term, while the graph and its kernel are built.
_LONG_ROW, _MANY_READERS = 32, 16


class TooDense(Exception):
    """The Jacobian takes more terms than its caller allows."""


class Entries(NamedTuple):
    """Row by row. `extra` more rows and columns follow those of the outputs and the inputs."""

    rows: Indices
    columns: Indices
    slots: Indices
    extra: int


def sparse_jacobian(
    graph: Graph,
    start: int,
    inputs: Indices,
    outputs: Indices,
    steep: Steep = Steep.KEEP,
    bordered: bool = False,
    most: float = np.inf,
) -> Entries:
    """Of the outputs by the inputs, which are filled before block `start`, in at `most` terms.

    If `bordered`, a value that reads many inputs and has many readers, as a mean does, becomes an
    unknown w of its own, with a row for 0 = value − w. It would otherwise fill the matrix.
    """
    blocks, _ = needed_blocks(graph, start, [outputs])
    rows = _Rows(Sweep(graph, blocks, 1, steep), len(inputs), bordered, most)
    rows.store(inputs, np.arange(len(inputs)), np.arange(len(inputs)), rows.ones(len(inputs)))
    for block in blocks:
        rows.push(block)
    owners, found = rows.gather(outputs)
    parts = [(owners, rows.columns[found], rows.values[0, found])]
    parts += [(len(outputs) + i, j, slots) for i, j, slots in rows.border]
    i, j, slots = map(np.concatenate, zip(*parts, strict=True))
    return Entries(i, j, slots, rows.width - len(inputs))


class _Rows:
    """The derivatives of slot s are `counts[s]` columns and values from `firsts[s]`."""

    def __init__(self, sweep: Sweep, inputs: int, bordered: bool, most: float) -> None:
        self.sweep, self.graph, self.bordered, self.most = sweep, sweep.graph, bordered, most
        self.inputs = self.width = inputs
        self.firsts, self.counts = np.zeros((2, self.graph.size), np.intp)
        self.columns, self.values = np.empty(0, np.intp), self.ones(0)
        self.used = 0
        self.border: list[tuple[Indices, Indices, Indices]] = []

    def ones(self, count: int) -> Indices:
        return self.sweep.with_live(np.full((1, count), ONE))

    def allow(self, terms: int) -> None:
        if self.used + terms > self.most:
            raise TooDense
        cure = "Choose an explicit method, or couple fewer states to each other"
        check_memory(_BYTES * int(terms), "the model's Jacobian", cure)

    def gather(self, slots: Indices) -> tuple[Indices, Indices]:
        """For each derivative of these slots, which of them it belongs to, and where it is."""
        counts = self.counts[slots]
        self.allow(counts.sum())
        owners = np.arange(len(slots)).repeat(counts)
        return owners, (self.firsts[slots] - counts.cumsum() + counts)[owners] + np.arange(
            len(owners)
        )

    def store(self, slots: Indices, owners: Indices, columns: Indices, values: Indices) -> None:
        """`owners` are positions in `slots`, in order."""
        span = slice(self.used, self.used + len(owners))
        if span.stop > len(self.columns):
            self.columns = np.append(self.columns, np.empty(span.stop, np.intp))
            self.values = np.hstack([self.values, np.empty((len(self.values), span.stop), np.intp)])
        self.columns[span], self.values[:, span], self.used = columns, values, span.stop
        self.counts[slots] = counts = np.bincount(owners, minlength=len(slots))
        self.firsts[slots] = span.start + counts.cumsum() - counts

    def read(self, slots: Indices) -> tuple[Indices, Indices]:
        """As `gather`, after making unknowns of those slots that would spread long rows widely."""
        if self.bordered and len(long := slots[self.counts[slots] > _LONG_ROW]) > _MANY_READERS:
            long, readers = np.unique(long, return_counts=True)
            if len(cut := long[readers > _MANY_READERS]):
                owners, found = self.gather(cut)
                new = self.width + np.arange(len(cut))
                minus = np.full(len(cut), self.graph.number(-1.0))
                rows = new - self.inputs
                self.border += [
                    (rows[owners], self.columns[found], self.values[0, found]),
                    (rows, new, minus),
                ]
                self.store(cut, np.arange(len(cut)), new, self.ones(len(cut)))
                self.width += len(cut)
        return self.gather(slots)

    def push(self, block: Block) -> None:
        op, parts = block.op, []
        if op.elementwise:
            for position, slots in edges(block):
                if np.any(self.counts[slots]):
                    slope = self.sweep.slope(block, position, block.start)
                    if slope != 0:
                        parts.append(self._along(block, None, spread(slots, (block.size,)), slope))
        elif block.size and (moved := self.counts[block.operands[0]] > 0).any():
            terms = block.operands[0]
            if isinstance(op, Sum):
                parts.append(self._along(block, np.arange(block.size).repeat(op.counts), terms, 1))
            elif (partials := op.partials(block, moved, self.allow)) is not None:
                results, read, slopes = partials
                parts.append(self._along(block, results, terms[read], Term(self.graph, slopes)))
            else:
                parts.append(self._densely(block))
        if parts:
            self._merge(block, *map(np.hstack, zip(*parts, strict=True)))

    def _along(self, block: Block, results: Any, slots: Indices, slope: Any) -> tuple[Any, ...]:
        """What passes from each slot to its result, by default the one in the same position."""
        owners, found = self.read(slots)

        def picked(term: Any) -> Any:
            if not isinstance(term, Term) or np.size(term.slots) == 1:
                return term
            return Term(self.graph, term.slots[owners])

        if isinstance(slope, Gate):
            slope = Gate(picked(slope.condition), slope.when, picked(slope.factor))
        values: Slots = self.sweep.along(block, picked(slope), self.values[:, found])
        return owners if results is None else results[owners], self.columns[found], values

    def _densely(self, block: Block) -> tuple[Any, ...]:
        """Through a block that is opaque, a direction for each column that reaches it."""
        owners, found = self.gather(block.operands[0])
        columns, directions = np.unique(self.columns[found], return_inverse=True)
        self.allow(len(columns) * (len(block.operands[0]) + block.size))
        tangents = np.full((len(columns), len(block.operands[0])), ZERO)
        tangents[directions, owners] = self.values[0, found]
        if isinstance(block.op, Node):
            pushed = block.op.linearise(self.graph, block, tangents)[1]
        else:
            pushed = block.op.push(self.graph, block, tangents)
        directions, results = np.nonzero(pushed)
        return results, columns[directions], self.sweep.with_live(pushed[directions, results][None])

    def _merge(self, block: Block, owners: Indices, columns: Indices, values: Indices) -> None:
        """Add up the terms of each derivative."""
        if not len(present := np.flatnonzero(values[0])):
            return
        keys = (owners * self.width + columns)[present]
        order = keys.argsort(kind="stable")
        keys, values = keys[order], values[:, present[order]]
        firsts = np.flatnonzero(np.append(True, keys[1:] != keys[:-1]))
        if len(firsts) < len(keys):
            counts = np.diff(firsts, append=len(keys))
            certain = np.logical_or.reduceat(values[1:] == ONE, firsts, axis=1)
            values[1:][certain.repeat(counts, axis=1)] = ZERO
            values = sum_runs(self.graph, values, counts)
            values[1:][certain] = ONE
        self.store(np.ravel(block.results), *np.divmod(keys[firsts], self.width), values)
