"""The sparse Jacobian J of a large model, for a stiff method's matrix W = I/(γh) − J.

Eliminating a DAE's z would fill J. So z stays, with the rows of 0 = g, and a solve of

    (I/(γh) − f_x) u − f_z w = r,    g_x u + g_z w = 0

gives the same u.
"""

from functools import cached_property

import numpy as np

from ...errors import DataError
from ...graph.derivatives import Steep, independent
from ...graph.function import define
from ...graph.graph import ZERO, Graph, Indices
from ...graph.sparse import TooDense, sparse_jacobian
from ...kernels.compiler import Maker, compiled
from ...linalg.lu import LU, Pattern
from ...runtime.memory import memory_limit
from .system import System

# "auto" does not consider a Jacobian with more terms than this, and so many for each operation.
_TERMS, _TERMS_EACH = 2e7, 30


class SparseJacobian:
    """`function` maps (t, x, p) to the entries of J, which start with the diagonal of f_x."""

    def __init__(self, system: System, motion: int, most: float = np.inf) -> None:
        self.system, self.motion, n = system, motion, system.n

        def body(graph: Graph, t: Indices, x: Indices, p: Indices) -> list[Indices]:
            y = independent(graph, x if motion else system.complete(graph, t, x, p, 0))
            start = len(graph.blocks)
            if motion:
                outputs = system.moving(graph, t, y, p, motion, 1)[0]
            else:
                outputs = system.coupled(graph, t, y, p)
            i, j, slots, extra = sparse_jacobian(graph, start, y, outputs, Steep.DROP, True, most)
            diagonal, others = np.full(n, ZERO), (i != j) | (i >= n)
            diagonal[i[~others]] = slots[~others]
            rows, columns = (np.append(np.arange(n), ends[others]) for ends in (i, j))
            # With like entries side by side, the loops that compute them are vectorised.
            order = np.append(np.arange(n), n + np.argsort(slots[others], kind="stable"))
            self.pattern = Pattern(rows[order], columns[order], len(y) + extra, anchored=n)
            return [np.append(diagonal, slots[others])[order]]

        self.function = define(body, 1, n, system.size)

    @cached_property
    def entries(self) -> Maker:
        return self.system.prepare(compiled(self.function), self.function, self.motion)

    def factors(self) -> LU:
        return LU(self.pattern, "the stiff method's factors", self.system.n)


def jacobian_of(system: System, motion: int, most: float = np.inf) -> SparseJacobian:
    return system.kept(("jacobian", motion), lambda: SparseJacobian(system, motion, most))


def stiff_cost(system: System) -> float:
    """About how many explicit stages take as long as a stiff step. Infinite if it does not fit."""
    return system.kept("stiff cost", lambda: _stiff_cost(system))


def _stiff_cost(system: System) -> float:
    work = system.latched.work
    try:
        matrix = jacobian_of(system, 0, _TERMS + _TERMS_EACH * work)
    except (TooDense, DataError):
        return np.inf
    analysis = matrix.pattern.analysis
    if 4 * analysis.bytes > memory_limit():  # A gradient has several sets of factors.
        return np.inf
    # In units of a vectorised operation of the model.
    factorising = analysis.operations / 3 + 8 * analysis.moved + 2 * matrix.function.work
    solving = 3 * analysis.stored + 100 * analysis.size
    evaluating = work + 8 * system.n + solving * (1 - system.n / system.observed)
    return 15 + 1.4 * (factorising + 10 * solving) / evaluating
