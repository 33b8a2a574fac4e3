"""Symbolic factorisation: the assembly tree of the multifrontal method (Liu, SIAM Review 34, 1992).

A *front* is a supernode of the elimination tree: some pivots, and the other rows that they touch.
It takes in a child if that costs few explicit zeros, which is known as relaxed amalgamation.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ..graph.graph import Floats, Indices
from ..kernels.kernel import Kernel
from ..kernels.loops import native_loop
from .native.state import AMALGAMATE, COUNTS, LIST_ROWS, PARENTS, POSTORDER, Forest
from .ordering import Ordering, hubs_last, nested_dissection

DISSECTION_WORK = 13_000  # For each link, nested dissection takes as long as this many operations.
_OVERHEAD = 5000  # Links that take as long as Python's part of an analysis.
_USES = 10  # Factorisations that an order is expected to serve.


class Relaxation(NamedTuple):
    """The zeros that a front may store: a `few`, and a `share` of all its entries."""

    few: float
    share: float


def _inverse(permutation: Indices) -> Indices:
    inverse = np.empty_like(permutation)
    inverse[permutation] = np.arange(len(permutation))
    return inverse


class AssemblyTree:
    """The fronts of a matrix with this symmetric graph, each straight after its descendants.

    That rearranges the given order, but changes no fill.

    Attributes:
        order: The vertices, in the order of elimination.
        rank: The inverse of `order`. Rows are numbered by it.
        parents: Of each front. That of a root is the number of fronts.
        subtrees: How many fronts each one's subtree has.
        pivots: How many each front has.
        others: How many rows it has besides.
    """

    def __init__(self, graph: csr_array, order: Indices, relaxation: Relaxation) -> None:
        self._graph, self.order, self.rank = graph, order, _inverse(order)
        size = len(order)
        parents, pivots, others, fronts = np.empty((4, size + 1), np.intp)
        parents[size] = size
        self._take(PARENTS, size, parents=parents)
        postorder = _inverse(self._postorder(parents[:-1], np.arange(size))[0])
        self._take(COUNTS, size, parents=parents, sequence=postorder, others=others)
        tallest_first = np.lexsort((-others[:-1], parents[:-1]))
        tree = {"parents": parents, "others": others, "pivots": pivots, "fronts": fronts}
        self._take(AMALGAMATE, size, relaxation, sequence=tallest_first, **tree)

        last_pivots = np.flatnonzero(fronts == np.arange(size + 1))
        fronts, last_pivots = last_pivots.searchsorted(fronts), last_pivots[:-1]
        parents, pivots, others = (x[last_pivots] for x in (fronts[parents], pivots, others))
        positions, subtrees = self._postorder(parents, np.lexsort((-others, parents)))
        moved = _inverse(positions)
        self.parents = np.append(positions, len(moved))[parents[moved]]
        self.subtrees, self.pivots, self.others = subtrees[moved], pivots[moved], others[moved]
        self.order = order[positions[fronts[:-1]].argsort(kind="stable")]
        self.rank = _inverse(self.order)

    def _take(
        self, step: int, count: int, relaxation: tuple[float, float] = (0, 0), /, **arrays: Indices
    ) -> None:
        """A step of `native/tree.py`, on a forest of `count` members."""
        forest = Forest(step=step, size=len(self.order), count=count)
        forest.few_zeros, forest.share_of_zeros = relaxation
        marks, ancestors = np.empty((2, count + 1), np.intp)
        forest.hold(starts=self._graph.indptr, links=self._graph.indices)
        forest.hold(order=self.order, rank=self.rank, marks=marks, ancestors=ancestors, **arrays)
        loop = native_loop("linalg.native.tree", "analyse", "the symbolic factorisation")
        Kernel(loop.address, state=forest)()

    def _postorder(self, parents: Indices, sequence: Indices) -> tuple[Indices, Indices]:
        """Each member's position, and the size of its subtree."""
        positions, subtrees = np.empty((2, len(parents) + 1), np.intp)
        results = {"positions": positions, "subtrees": subtrees}
        self._take(POSTORDER, len(parents), parents=parents, sequence=sequence, **results)
        return positions[:-1], subtrees[:-1]

    @cached_property
    def homes(self) -> Indices:
        """The front in which each row is a pivot."""
        return np.arange(len(self.pivots)).repeat(self.pivots)

    @cached_property
    def first_rows(self) -> Indices:
        """Where each front starts in `rows`, and where the last one ends."""
        return np.append(0, np.cumsum(self.pivots + self.others))

    @cached_property
    def rows(self) -> Indices:
        """Of each front in turn, rising."""
        rows, ends = np.empty(self.first_rows[-1], np.intp), self.first_rows.copy()
        tree = {"parents": self.parents, "fronts": self.homes}
        self._take(LIST_ROWS, len(self.pivots), rows=rows, ends=ends, **tree)
        return rows

    def _by_row(self, values: Indices) -> Indices:
        return values.repeat(self.pivots + self.others)

    def place(self, fronts: Indices, rows: Indices) -> Indices:
        """Where each of these rows is in its front."""
        size = len(self.order)
        keys = self._by_row(np.arange(len(self.pivots))) * size + self.rows
        return keys.searchsorted(fronts * size + rows) - self.first_rows[fronts]

    def places_in_parents(self) -> Indices:
        """For each of `rows` that is not a pivot, its place in the parent of its front."""
        return self.place(self._by_row(self.parents), self.rows)


def cheapest_tree(
    graph: csr_array,
    ordering: Ordering,
    relaxation: Relaxation,
    work: Callable[[AssemblyTree], Floats],
    dissect: bool = True,
) -> AssemblyTree:
    """In this ordering, or by nested dissection if that is cheaper and worth looking for.

    `work` gives the time for each front, as a number of operations.
    """
    trees = [AssemblyTree(graph, hubs_last(ordering, graph), relaxation)]
    if dissect and _USES * work(trees[0]).sum() > DISSECTION_WORK * (graph.nnz + _OVERHEAD):
        trees.append(AssemblyTree(graph, hubs_last(nested_dissection, graph), relaxation))
    return min(trees, key=lambda tree: work(tree).sum())
