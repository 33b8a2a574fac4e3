"""Multifrontal LU with static pivoting, as a kernel, for sparse matrices that share one pattern.

The pivots are fixed beforehand, so the native loops need no search and allocate nothing. Each
factorisation is tested, and one that has lost accuracy is done again by SuperLU, with pivoting.
"""

import ctypes
import weakref
from functools import cached_property, lru_cache

import numpy as np
from scipy.sparse import csc_matrix, csr_array, csr_matrix
from scipy.sparse.csgraph import maximum_bipartite_matching

from ..graph.graph import Floats, Indices
from ..kernels.blas import routine
from ..kernels.kernel import Kernel, aligned, callback
from ..kernels.loops import native_loop
from ..runtime.memory import check_memory
from ..runtime.parallel import checkpoint
from .native import state as f
from .ordering import minimum_degree, undirected
from .superlu import SuperLUFactors, factorised
from .symbolic import AssemblyTree, Relaxation, cheapest_tree

_CURE = "Use a coarser grid, or couple fewer unknowns to each other"
_RELAXATION = Relaxation(few=16, share=0.08)


def _operations(tree: AssemblyTree) -> Floats:
    k, r = tree.pivots, tree.others
    return 2.0 * k * (r * r + k * r + k * k / 3)


class SymbolicFactors:
    """The fronts of a square matrix with these entries, whose pivots are its diagonal."""

    def __init__(self, rows: Indices, columns: Indices, size: int) -> None:
        self.size, self._entries = size, (rows, columns)
        graph = undirected(csr_array((np.ones(len(rows), bool), (rows, columns)), (size, size)))
        self.tree = tree = cheapest_tree(graph, minimum_degree, _RELAXATION, _operations)

        k, r = tree.pivots, tree.others
        self.widths = k + r + -(k + r) % f.VECTOR
        self.stored = int(2 * (k * self.widths).sum())
        self.largest = int(self.widths.max()) ** 2
        popped = np.bincount(tree.parents, r * r, len(k) + 1)[:-1]
        self.stacked = int(np.cumsum(r * r - popped).max())
        self.operations = float(_operations(tree).sum())
        self.moved = int((r * r).sum())

    @property
    def bytes(self) -> int:
        return 8 * (self.stored + self.largest + self.stacked + 5 * len(self._entries[0]))

    @cached_property
    def tables(self) -> dict[str, np.ndarray]:
        """The fields of `FrontalFactors` that depend on the pattern alone."""
        tree, k, count = self.tree, self.tree.pivots, len(self.widths)
        i, j = (tree.rank[ends] for ends in self._entries)
        home = tree.homes[np.minimum(i, j)]
        sources = home.argsort(kind="stable")
        facts = np.zeros((count + 1, f.FACTS), np.int64)
        facts[:-1, f.PIVOTS], facts[:-1, f.ROWS] = k, k + tree.others
        facts[:, f.CHILDREN] = np.bincount(tree.parents)
        facts[:, f.FIRST_ROW] = tree.first_rows
        facts[1:, f.FIRST_ENTRY] = np.bincount(home, minlength=count).cumsum()
        facts[1:, f.FIRST_FACTOR] = np.cumsum(2 * k * self.widths)
        short = {
            "rows": tree.rows,
            "places": tree.places_in_parents(),
            "sources": sources,
            "entry_rows": i,
            "entry_columns": j,
            "column_order": tree.rank,
        }
        targets = (tree.place(home, i) * self.widths[home] + tree.place(home, j))[sources]
        return {name: array.astype(np.int32) for name, array in short.items()} | {
            "fronts": facts,
            "targets": targets.astype(np.int64),
        }


@lru_cache(maxsize=8)
def _analysis(rows: bytes, columns: bytes, size: int) -> SymbolicFactors:
    return SymbolicFactors(np.frombuffer(rows, np.intp), np.frombuffer(columns, np.intp), size)


class Pattern:
    """Where the entries of a square matrix are. Its first `anchored` rows pivot on the diagonal."""

    def __init__(self, rows: Indices, columns: Indices, size: int, anchored: int = 0) -> None:
        self.rows, self.columns = rows.astype(np.intp), columns.astype(np.intp)
        self.size, self.anchored = size, anchored
        self.partners = self.matching(np.ones(len(rows)))
        self.analysis = self.analysed(self.partners)

    def analysed(self, partners: Indices) -> SymbolicFactors:
        """With each row moved to its partner, so that the pivots are on the diagonal."""
        return _analysis(partners[self.rows].tobytes(), self.columns.tobytes(), self.size)

    def matching(self, values: Floats) -> Indices:
        """A bipartite matching: each row's pivot column, such that no pivot is needlessly small."""
        n, partners = self.anchored, np.arange(self.size)
        free = (self.rows >= n) & (self.columns >= n)
        rows, columns, sizes = self.rows[free] - n, self.columns[free] - n, np.abs(values[free])
        largest = np.zeros(self.size - n)
        np.maximum.at(largest, rows, sizes)
        for share in (1, 0.5, 0.1, 1e-2, 1e-4, 1e-8, 0):
            kept = sizes >= share * largest[rows]
            if np.count_nonzero(rows[kept] == columns[kept]) == len(largest):
                break
            large = csr_matrix((kept[kept], (rows[kept], columns[kept])), (len(largest),) * 2)
            if ((found := maximum_bipartite_matching(large, "column")) >= 0).all():
                partners[n:] = n + found
                break
        return partners


class LU:
    """A `kernel` of (what is asked, vector), for one thread at a time.

    What can be asked is listed in `native/state.py`. Vectors have `given` entries; by default, all.
    Solutions are NaN if the matrix is singular. `what` names it if it does not fit in memory.
    """

    def __init__(self, pattern: Pattern, what: str, given: int | None = None) -> None:
        self.pattern, self.what = pattern, what
        self.pivotings = 0  # How often SuperLU has been needed.
        self._fresh = pattern.anchored < pattern.size
        self._pivoted: tuple[SuperLUFactors, Floats] | None = None  # With its rows' scales.
        self.state = f.FrontalFactors()
        self.state.size, self.state.entries = pattern.size, len(pattern.rows)
        self.state.given = pattern.size if given is None else given
        self._values = np.full(max(len(pattern.rows), 1), np.nan)
        self._arrange(pattern.partners, pattern.analysis)
        this = weakref.proxy(self)
        self._assistant = callback(lambda *a: this._assist(*a), (1, self.state.given))
        self.state.assistant, self.state.dgemm = self._assistant.handle, routine("dgemm").handle
        self._code = native_loop("linalg.native.fronts", "serve", "the sparse solver")

    @property
    def kernel(self) -> Kernel:
        return Kernel(self._code.address, self, state=self.state)

    def solver(self, count: int, transposed: bool) -> Kernel:
        """A kernel from the entries and `count` right-hand sides, to the solutions."""
        kernel = self.kernel
        asked = [f.FACTORISE, f.TRANSPOSED if transposed else f.SOLVE]
        state = (ctypes.c_int64 * 5)(
            0, kernel.handle, count, *np.array(asked, float).view(np.int64)
        )
        loop = native_loop("linalg.native.fronts", "solve_each", "the sparse solver's caller")
        return Kernel(loop.address, kernel, state=state)

    def _arrange(self, partners: Indices, analysis: SymbolicFactors) -> None:
        """Allocate all that the native loops need for this order of pivots."""
        check_memory(analysis.bytes, self.what, _CURE)
        n, self.state.count = analysis.size, len(analysis.widths)
        arrays: dict[str, np.ndarray] = {
            "row_order": analysis.tree.rank[partners].astype(np.int32),
            "pending": np.zeros(self.state.count, np.int64),
            "sizes": np.array([ord("N"), ord("T"), 0, 0, 0, 0], np.int32),
            "signs": np.array([-1.0, 1.0]),
            "nothing": np.array([f.NOTHING], float),
            "values": self._values,
            "factors": aligned(analysis.stored),
            "reciprocals": np.zeros(n),
            "front": aligned(analysis.largest),
            "stack": np.zeros(analysis.stacked + 1),
            "trial": 1 + np.arange(n) ** 2 * 0.618034 % 1,
            "work": np.zeros(3 * n),
        }
        self.state.hold(**analysis.tables, **arrays)

    def _assist(self, asked: Floats, vector: Floats) -> None:
        """The native loops call this when their own factors have failed, and for Ctrl-C."""
        if asked[0] == f.NOTHING:
            checkpoint()
        elif asked[0] == f.FACTORISE:
            self._pivot()
        elif self._pivoted is None:
            vector[:] = np.nan
        else:
            (factors, scales), whole = self._pivoted, np.zeros(self.pattern.size)
            whole[: len(vector)] = vector
            solved = (
                factors.solve(whole / scales)
                if asked[0] == f.SOLVE
                else factors.solve(whole, transposed=True) / scales
            )
            vector[:] = solved[: len(vector)]

    def _pivot(self) -> None:
        """Try once with pivots that suit the values, and otherwise factorise with SuperLU."""
        pattern, values, self._pivoted = self.pattern, self._values, None
        if not np.isfinite(values).all():
            return
        if self._fresh:
            self._fresh, partners = False, pattern.matching(values)
            if (partners != pattern.partners).any():
                self._arrange(partners, pattern.analysed(partners))
                self.kernel(np.array([f.FACTORISE], float), values)
                return
        self.pivotings += 1
        scales, sizes = np.full((2, pattern.size), 1e-300)
        np.maximum.at(scales, pattern.rows, np.abs(values))
        scaled = values / scales[pattern.rows]
        np.maximum.at(sizes, pattern.columns, np.abs(scaled))
        matrix = csc_matrix((scaled, (pattern.rows, pattern.columns)), (len(sizes),) * 2)
        factors, rounding = factorised(matrix), pattern.size * np.finfo(float).eps * sizes
        if factors is not None and (np.abs(factors.pivots) > rounding).all():
            self._pivoted = factors, scales
