"""Sparse Cholesky factorisation by the multifrontal method, for matrices in blocks.

The analysis is of the graph of blocks, and serves every matrix with that pattern. The arithmetic is
in `native/cholesky.py`, and `schedule.py` shares it among threads.

A large factor is computed in double precision, but kept in single, which halves its memory. That
disturbs the solution by 10⁻⁷ times the *root* of the condition number, so a few iterations of
conjugate gradients restore it.

A saddle-point matrix is factorised in the same way, as LDLᵀ with negative pivots too, whose number
is that of its negative eigenvalues (Sylvester's law of inertia). There is no pivoting, so within
its block a multiplier must come after an unknown that it constrains.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from math import ceil

import numpy as np
from scipy import sparse

from ..graph.graph import Floats, Indices
from ..kernels.blas import routine
from ..kernels.kernel import Kernel
from ..kernels.loops import native_loop
from ..kernels.machine import Code
from ..runtime.memory import check_memory
from ..runtime.parallel import checkpoint, serial_blas, thread_count, together
from .krylov import conjugate_gradients, nonsymmetric_solve
from .native.state import BACKWARD, END, FORWARD, FRONT, TILE, VECTOR, WHOLE, CholeskyFactors
from .ordering import cuthill_mckee, undirected
from .schedule import FrontalSchedule
from .symbolic import AssemblyTree, Relaxation, cheapest_tree

SINGULAR = 1e-13  # A pivot this small, relative to its diagonal entry, is rounding error.
_MAX_DOUBLES = 2**27  # A factor with more numbers than this, 1 GiB, is kept in single precision.
_REFINED = 1e-14  # The relative residual to which a solution is then refined.
_FEW_ZEROS, _SHARE_OF_ZEROS = 300, 0.08
_LOOPS = "linalg.native.cholesky"

Request = tuple[int, int, int, int]  # What a native loop is to do: its FRONT, END, STEP and WHICH.


def _work(tree: AssemblyTree, block: int) -> Floats:
    """Each front's time, as the operations that a large product of matrices does in as long."""
    k, r = 1.0 * block * tree.pivots, 1.0 * block * tree.others
    return k * (r * r + k * r + k * k / 3) + 20 * (k + r) ** 2 + 50_000


class CholeskyAnalysis:
    """All that the pattern of a symmetric matrix decides.

    The pattern comes as the bytes of its 32-bit BSR indices, so that it can be the key of a cache.
    Unless it may `dissect`, the analysis is quick, but suits only slender bodies.

    Attributes:
        work: The time of a factorisation on one thread, in operations.
        stored: The numbers in the factor.
        rounded: Whether those are kept in single precision.
        vectors: The numbers that a solve works in.
    """

    def __init__(self, indptr: bytes, indices: bytes, block: int, dissect: bool = True) -> None:
        self._starts, self._columns = (np.frombuffer(x, np.int32) for x in (indptr, indices))
        count = len(self._starts) - 1
        self.block, self.size = block, block * count
        links = np.ones(len(self._columns), bool), self._columns, self._starts
        graph = undirected(sparse.csr_array(links, (count, count)))
        relaxation = Relaxation(_FEW_ZEROS / block**2, _SHARE_OF_ZEROS)
        work = partial(_work, block=block)
        self.tree = tree = cheapest_tree(graph, cuthill_mckee, relaxation, work, dissect)
        self.work = float(work(tree).sum())

        self.pivots, self.heights = k, m = block * tree.pivots, block * (tree.pivots + tree.others)
        whole = k - k % VECTOR  # Each column leaves out the vectors above its own diagonal entry.
        above = whole * (whole - VECTOR) // 2 + (k - whole) * whole
        self._first_factors = np.append(0, np.cumsum(k * (m + -m % VECTOR) - above))
        self.stored = int(self._first_factors[-1])
        self.rounded = self.stored > _MAX_DOUBLES
        self.vectors = int(m.sum()) + VECTOR * (len(m) + 1)

    @cached_property
    def schedule(self) -> FrontalSchedule:
        return FrontalSchedule(self.tree, self.block, _work(self.tree, self.block))

    @property
    def bytes(self) -> int:
        """The most that a factorisation holds: its factor, its tables, and its workspace."""
        factor = (4 if self.rounded else 8) * self.stored
        tables = 4 * len(self._columns) + 16 * self.size + 12 * self.vectors
        return factor + tables + 8 * max(self.schedule.workspace, self.vectors + 8 * self.size)

    def _unknowns(self, vertices: Indices) -> Indices:
        return (self.block * vertices[:, None] + np.arange(self.block)).ravel()

    @cached_property
    def tables(self) -> dict[str, np.ndarray]:
        """The fields of `CholeskyFactors` that depend on the pattern alone."""
        tree = self.tree
        # By symmetry a row of blocks is also a column. Of that, the lower triangle is read.
        i, j = tree.rank[self._columns], tree.rank.repeat(np.diff(self._starts))
        entry_rows, lower = np.full(len(i), -self.block, np.int32), i >= j
        entry_rows[lower] = self.block * tree.place(tree.homes[j[lower]], i[lower])
        return {
            "starts": self._starts,
            "entry_rows": entry_rows,
            "order": self._unknowns(tree.order),
            "pivots": self.pivots,
            "heights": self.heights,
            "subtrees": tree.subtrees,
            "first_pivots": self.pivots.cumsum() - self.pivots,
            "first_rows": self.block * tree.first_rows,
            "first_factors": self._first_factors,
            "updates": self.schedule.updates,
            "panels": self.schedule.panels,
            "places": self._unknowns(tree.places_in_parents()).astype(np.int32),
        }


class Cholesky:
    """Memory for the factors of matrices that have one pattern, and the latest of them.

    After Ctrl-C other threads may write to it for a moment yet, so it must not be used again.

    Args:
        negative: How many negative eigenvalues the matrices should have.
    """

    def __init__(self, analysis: CholeskyAnalysis, negative: int = 0) -> None:
        what = f"the Cholesky factorisation of {analysis.size:,} unknowns"
        check_memory(analysis.bytes, what, "Use a coarser mesh, or a machine with more memory")
        self.analysis, count = analysis, len(analysis.pivots)
        blas = {name: routine(name).handle for name in ("dpotrf", "dtrsm", "dsyrk", "dgemm")}
        self._state = state = CholeskyFactors(block=analysis.block, count=count, **blas)
        state.singular, state.rounded, state.signed = SINGULAR, analysis.rounded, negative > 0
        state.hold(**analysis.tables)
        self._negative, self._pivots = negative, np.empty(analysis.size)
        state.hold(diagonal=self._pivots)
        factor = np.empty(analysis.stored, np.float32 if analysis.rounded else np.float64)
        state.hold(factors=factor, singles=factor)

    def factorise(self, matrix: sparse.bsr_array) -> bool:
        """Whether the matrix is regular, with the expected signs. If so, `solve` solves with it."""
        self._matrix, self._state.failed = matrix if self.analysis.rounded else None, False
        self._state.hold(blocks=np.ascontiguousarray(matrix.data, float))
        loop = native_loop(_LOOPS, "factorise", "the Cholesky factorisation")
        try:
            with serial_blas():
                self._run(loop, self._rounds(), np.empty(self.analysis.schedule.workspace))
        except BaseException:
            self._state.failed = True  # Which stops the other threads.
            raise
        return not self._state.failed and np.count_nonzero(self._pivots < 0) == self._negative

    def _rounds(self) -> Iterator[list[Request]]:
        for tasks, tiled in self.analysis.schedule.waves:
            if not tiled:
                yield [(*task, WHOLE, 0) for task in tasks]
                continue
            k, m = self.analysis.pivots[tasks[0].first], self.analysis.heights[tasks[0].first]
            leading, trailing = ceil(k / TILE), ceil((m - k) / TILE)
            for step in range(leading + 1):
                yield [(*tasks[0], step, tile) for tile in range(step, leading + trailing)]

    def solve(self, b: Floats) -> Floats:
        if self._matrix is None:
            return self._substitute(b)
        refine = nonsymmetric_solve if self._negative else conjugate_gradients
        return refine(self._matrix, b, self._substitute, _REFINED).x

    def _substitute(self, b: Floats) -> Floats:
        x, sweeps = np.array(b, float), self.analysis.schedule.sweeps
        rounds = [[(*task, FORWARD, 0) for task in wave.tasks] for wave in sweeps]
        rounds += [[(*task, BACKWARD, 0) for task in wave.tasks] for wave in sweeps[::-1]]
        loop = native_loop(_LOOPS, "substitute", "the solve with a Cholesky factor")
        self._run(loop, rounds, np.empty(self.analysis.vectors), x)
        return x

    def _run(self, loop: Code, rounds: Iterable[list[Request]], *arrays: Floats) -> None:
        """In each round, a thread that is free makes the next call that none has taken."""
        kernel = Kernel(loop.address, state=self._state)

        def drain(queue: deque[Request]) -> None:
            while True:
                try:
                    asked = np.array(queue.popleft())
                except IndexError:
                    return
                while asked[FRONT] < asked[END] and not self._state.failed:
                    checkpoint()
                    kernel(asked, *arrays)

        threads = thread_count()
        for calls in rounds:
            together([partial(drain, deque(calls))] * min(len(calls), threads))
