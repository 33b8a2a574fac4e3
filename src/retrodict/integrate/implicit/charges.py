"""The states of F(t, y, y′) = 0 where M = ∂F/∂y′ is singular, as with a floating capacitor.

Each connected block of M has independent columns P and others Q, with M_Q = M_P K. F reads y′ only
through the rates of u_P = y_P + K y_Q. In a circuit those stand for the charges, which stay
continuous when a source jumps. With u_Q = y_Q, the singularity then shows in the structure. It is
the expression substitution of Tan, Nedialkov & Pryce (2017), doi:10.1007/s10543-017-0655-z.

Where a block is constant its rows are combined too, so that each is explicit or algebraic.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import qr
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components, structural_rank

from ...errors import DataError, first_few
from ...graph.dependence import depends_on
from ...graph.derivatives import forward, probes
from ...graph.function import Function
from ...graph.graph import ZERO, Floats, Indices, joined
from ...trace.array import Traced, concrete, lift
from ...trace.library.scipy.factorisations import solution
from ...trace.tape import Tape
from ..algebraic.sparsity import jacobian

_MOST_DENSE = 500  # Rows of a block whose rank is computed. A larger one counts as regular.
_MOST_INVERTED = 50  # A larger block is solved at each evaluation, which keeps it sparse.
_RANK = 1e-11


class _Block(NamedTuple):
    P: Indices
    Q: Indices
    K: Any
    rows: Indices  # Those that belong to P come first.
    combination: Any  # Of the rows; or None.


def _pivots(M: Floats) -> tuple[Indices, Indices, int]:
    """Its rows and columns, the independent ones first, and its rank, whatever their units."""
    for axis in (1, 0):
        M = M / np.where((size := np.abs(M).max(axis, keepdims=True)) > 0, size, 1)
    R, columns = qr(M, mode="r", pivoting=True)
    rank = int(np.count_nonzero(np.abs(np.diag(R)) > _RANK))
    return qr(M[:, columns[: rank or 1]].T, mode="r", pivoting=True)[1], columns, rank


def _is_product(M: Any, P: Any, K: Any) -> Any:
    return np.all(np.abs(M - P @ K) <= 100 * _RANK * (np.abs(P) @ np.abs(K)))


class Charges:
    """The change of variables for a residual of (t, (y, y′), p), found near a point."""

    def __init__(self, tape: Tape, residual: Function, t: float, point: Floats, p: Indices) -> None:
        self.tape, self.residual, self.p, graph = tape, residual, p, tape.graph
        self.n = n = len(point) // 2
        slopes, rows, columns = jacobian(residual, np.arange(n, 2 * n))
        # A start is often special, with zeros in M. Two points beside it are not.
        shifts = np.random.default_rng(0).uniform(1e-3, 1e-2, (2, 2 * n + 1))
        size = np.abs(np.append(t, point))
        near = np.append(t, point) + shifts * np.where(size > 0, size, size[1:].max() or 1.0)
        (entries,), (others,) = (
            slopes.inline(graph, graph.constants(x[:1]), graph.constants(x[1:]), p) for x in near
        )
        varying = depends_on(slopes, np.concatenate(slopes.inputs[:2]))
        nonlinear = depends_on(slopes, slopes.inputs[1][n:])

        pattern = coo_matrix((np.ones(len(rows)), (rows, n + columns)), (2 * n, 2 * n))
        label = connected_components(pattern, directed=False)[1][rows]
        alone = (np.bincount(label)[label] == 1) & (graph.value(entries) != 0)
        concrete(Traced(tape, entries[alone]) != 0)
        self.slopes, self.divided = slopes, np.flatnonzero(alone & ~nonlinear)
        self.single = rows[self.divided]  # The rows that hold one rate, which no other row does.
        self.explicit = np.full(n, -1)
        self.explicit[self.single] = columns[self.divided]
        self.blocks: list[_Block] = []
        order = np.flatnonzero(~alone)[label[~alone].argsort(kind="stable")]
        for own in np.split(order, np.flatnonzero(np.diff(label[order])) + 1) if len(order) else ():
            (R, i), (C, j) = (np.unique(x[own], return_inverse=True) for x in (rows, columns))
            if len(R) <= _MOST_DENSE:
                slots = np.full((2, len(R), len(C)), ZERO)
                slots[:, i, j] = entries[own], others[own]
                self._add(Traced(tape, slots), R, C, constant=not varying[own].any())

    def _add(self, samples: Traced, rows: Indices, columns: Indices, constant: bool) -> None:
        if not np.isfinite(values := samples.peek()).all():
            raise DataError(
                f"the factors of y′ in equation {first_few(rows)} are not finite beside the start."
            )
        i, j, rank = _pivots(values[0])
        M, other = samples[:, i][:, :, j]
        K = solution(M[:rank, :rank], M[:rank, rank:]) if 0 < rank < len(j) else M[:rank, rank:]
        if not concrete(_is_product(other[:, rank:], other[:, :rank], K)):  # A replay checks it.
            if rank == structural_rank(coo_matrix(values[0]).tocsr()):
                return
            raise DataError(
                f"the factors of y′ in equations {first_few(rows)} are singular, in a direction "
                "that changes with t or y. Make the combinations that they differentiate, such as "
                "charges, variables of their own."
            )
        if rank < min(M.shape) and self._moves(M[rank:, rank:] - M[rank:, :rank] @ K, M[rank:]):
            raise DataError(
                f"the factors of y′ in equation {first_few(rows[i[rank:]])} are singular only at "
                "the present value of something that is differentiated, so there is no derivative. "
                "Hold that fixed, or move it away from zero."
            )
        combination = None
        if constant and 0 < rank <= _MOST_INVERTED:
            square = np.hstack([M[:, :rank], np.eye(len(i))[:, rank:]])
            combination = solution(square, lift(np.eye(len(i))))
            self.explicit[rows[i[:rank]]] = columns[j[:rank]]
        self.blocks.append(_Block(columns[j[:rank]], columns[j[rank:]], K, rows[i], combination))

    def _moves(self, remainder: Traced, rows: Traced) -> bool:
        """Whether a derivative that is running would move what is left of these rows off zero."""
        if not self.tape.differentiates(remainder.flat_slots):
            return False
        graph, inputs = self.tape.graph, joined(self.tape.derivatives)
        slots = np.hstack([remainder.slots, rows.slots])
        tangents = forward(graph, 0, inputs, probes(graph, inputs)[2:], slots.ravel())[1]
        left, whole = np.split(
            np.abs(graph.value(tangents)).reshape(slots.shape), [remainder.shape[1]], 1
        )
        return bool((left.max(axis=1) > 1e-8 * whole.max(axis=1)).any())

    def from_variables(self, y: Traced, sign: float = 1.0) -> Traced:
        """u from y, or with the other sign, y from u."""
        u = y.copy()
        for P, Q, K, _, _ in self.blocks:
            if len(P) and len(Q):
                u[P] = y[P] + sign * (K @ y[Q])
        return u

    def residuals(self, t: Traced, u: Traced, rates: Traced) -> Traced:
        """F in the new variables, with each explicit row in the form u′ⱼ + r(t, u)."""
        graph, is_explicit = self.tape.graph, self.explicit >= 0
        read = rates.slots.copy()
        read[np.concatenate([self.explicit[is_explicit], *[b.Q for b in self.blocks]])] = ZERO
        given = t.flat_slots, np.append(self.from_variables(u, -1.0).slots, read), self.p
        F = Traced(self.tape, self.residual.inline(graph, *given)[0])
        F[self.single] /= Traced(self.tape, self.slopes.inline(graph, *given)[0][self.divided])
        for block in self.blocks:
            if block.combination is not None:
                F[block.rows] = block.combination @ F[block.rows]
        F[is_explicit] += rates[self.explicit[is_explicit]]
        return F
