"""Symbolic factorisation: a fill-reducing order, the elimination tree, and its supernodes.

Each supernode is a *front* of the multifrontal method (Liu, SIAM Review 34, 1992). A front takes
in a child if that costs few explicit zeros, which is known as relaxed amalgamation.
"""

from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array, diags_array, triu
from scipy.sparse.linalg import spilu

from ..graph.graph import Indices
from ..runtime.interrupts import aside
from .native import state as f

# A front takes in its child if it would then store no more zeros than this, or this share.
_FEW_ZEROS, _SHARE_OF_ZEROS = 16, 0.08


def _minimum_degree(linked: csr_array) -> Indices:
    """Unknowns in SuperLU's minimum-degree order. Those linked to very many come last."""
    degrees = np.diff(linked.indptr)
    hubs = degrees > max(10 * np.sqrt(len(degrees)), 50)
    rest = np.flatnonzero(~hubs)
    if len(rest):  # SciPy gives the order only with factors, so ask for ones that drop everything.
        dominant = (linked + diags_array(1e3 * (1.0 + degrees)))[rest][:, rest].tocsc()
        dominant.indices, dominant.indptr = (
            array.astype(np.int32) for array in (dominant.indices, dominant.indptr)
        )
        options = {"SymmetricMode": True}
        drop = partial(spilu, dominant, 0.9, 1, None, "MMD_AT_PLUS_A", 0.0, options=options)
        rest = rest[aside([lambda: drop().perm_c.argsort()])[0]]
    return np.append(rest, np.flatnonzero(hubs))


class _Front:
    __slots__ = ("children", "pivots", "rest", "zeros")

    def __init__(self, pivot: int) -> None:
        self.pivots, self.zeros = [pivot], 0
        self.children: list[_Front] = []
        self.rest: Any = None  # Its other rows: a set while the front may grow, and then a list.


def _roots(later: csr_array) -> list[_Front]:
    """The tree of fronts, given the later unknowns that each is linked to.

    A pivot touches its own links and all that its children in the elimination tree touch.
    """
    starts, links = later.indptr.tolist(), later.indices.tolist()
    waiting: dict[int, list[_Front]] = {}
    roots = []
    for j in range(len(starts) - 1):
        front, children = _Front(j), sorted(waiting.pop(j, ()), key=lambda c: -len(c.rest))
        rest = children[0].rest if children else {j}
        more = set(links[starts[j] : starts[j + 1]]).union(*[c.rest for c in children[1:]]) - rest
        rows = len(rest) + len(more)
        for child in children:
            taken = len(child.pivots)
            zeros = front.zeros + child.zeros + taken * (rows - len(child.rest))
            if zeros <= _FEW_ZEROS + _SHARE_OF_ZEROS * (taken + len(front.pivots)) * rows:
                child.pivots += front.pivots
                child.children += front.children
                front.pivots, front.children, front.zeros = child.pivots, child.children, zeros
                rows += taken
            else:
                child.rest = list(child.rest)
                front.children.append(child)
        rest |= more
        rest.remove(j)
        front.rest = rest
        if rest:
            waiting.setdefault(j + 1 if j + 1 in rest else min(rest), []).append(front)
        else:
            roots.append(front)
    return roots


class SymbolicFactors:
    """The fronts of a square matrix with these entries, whose pivots are its diagonal."""

    def __init__(self, rows: Indices, columns: Indices, size: int) -> None:
        self.size, self._entries = size, (rows, columns)
        ends = np.append(rows, columns), np.append(columns, rows)
        linked = csr_array((np.ones(len(ends[0])), ends), (size, size))
        order = _minimum_degree(linked)
        stack = [(root, -1) for root in _roots(triu(linked[order][:, order], 1, "csr"))]
        fronts: list[_Front] = []
        parents = []
        while stack:  # Parents first. Reversed, each front comes straight after its children.
            front, parent = stack.pop()
            stack += [(child, len(fronts)) for child in front.children]
            fronts.append(front)
            parents.append(parent)
        fronts.reverse()
        self.parents = len(fronts) - 1 - np.array(parents[::-1])
        self.pivots, self.others, self.children = np.array(
            [(len(front.pivots), len(front.rest), len(front.children)) for front in fronts]
        ).T
        renamed = np.argsort([pivot for front in fronts for pivot in front.pivots])
        self.order = renamed[order.argsort()]  # The new place of each unknown.
        self._rows = renamed[[row for front in fronts for row in (*front.pivots, *front.rest)]]

        k, r = self.pivots, self.others
        self.widths = k + r + -(k + r) % f.VECTOR
        self.stored = int(2 * (k * self.widths).sum())
        self.largest = int(self.widths.max()) ** 2
        popped = np.bincount(self.parents, r * r, len(fronts) + 1)[:-1]
        self.stacked = int(np.cumsum(r * r - popped).max())
        self.operations = float((2.0 * k * (r * r + k * r + k * k / 3)).sum())
        self.moved = int((r * r).sum())

    @property
    def bytes(self) -> int:
        return 8 * (self.stored + self.largest + self.stacked + 5 * len(self._entries[0]))

    @cached_property
    def tables(self) -> dict[str, np.ndarray]:
        """The fields of `FrontalFactors` that depend on the pattern alone."""
        n, k, count = self.size, self.pivots, len(self.pivots)
        heights = k + self.others
        owner = np.arange(count).repeat(heights)
        keys = np.sort(owner * n + self._rows)
        first_rows = np.append(0, heights.cumsum())

        def place(fronts: Indices, rows: Indices) -> Indices:
            return keys.searchsorted(fronts * n + rows) - first_rows[fronts]

        i, j = (self.order[ends] for ends in self._entries)
        home = np.arange(count).repeat(k)[np.minimum(i, j)]
        sources = home.argsort(kind="stable")
        facts = np.zeros((count + 1, f.FACTS), np.int64)
        facts[:-1, [f.PIVOTS, f.ROWS, f.CHILDREN]] = np.transpose([k, heights, self.children])
        facts[:, f.FIRST_ROW] = first_rows
        facts[1:, f.FIRST_ENTRY] = np.bincount(home, minlength=count).cumsum()
        facts[1:, f.FIRST_FACTOR] = np.cumsum(2 * k * self.widths)
        short = {
            "rows": keys % n,
            "places": place(self.parents[owner], keys % n),
            "sources": sources,
            "entry_rows": i,
            "entry_columns": j,
            "column_order": self.order,
        }
        targets = (place(home, i) * self.widths[home] + place(home, j))[sources]
        return {name: array.astype(np.int32) for name, array in short.items()} | {
            "fronts": facts,
            "targets": targets.astype(np.int64),
        }
