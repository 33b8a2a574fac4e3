"""LU with static pivoting, as straight-line graphs, for a stiff method's W = I/(γh) − J.

All lanes must do the same operations, so the pivots are on the diagonal, and the Jacobian's
structural zeros cost nothing. Where that would lose digits the factors are NaN. On a CPU the step
then falls to the single solver, which pivots, and on a GPU it is shortened.
"""

from functools import reduce

import numpy as np

from ...graph import operations as ops
from ...graph.function import Function, define, extract
from ...graph.graph import ZERO, Graph, Indices, Slots
from ...graph.operations import ABS, LT, MAX, SELECT, SQRT, Term
from ...graph.structure import sum_last

_GROWTH = 1e5  # What elimination may add to a diagonal entry, over its size.
_LEAST_PIVOT = 1e-2  # Over 1/(γh).


def _less_products(graph: Graph, x: Slots, a: Slots, b: Slots) -> Slots:
    """x − ab, leaving out structural zeros."""
    return ops.plus(graph, x, ops.times(graph, ops.negative(graph, a), b))


def _radius(graph: Graph, jacobian: Indices, mode: Indices) -> tuple[Term, Indices]:
    """The spectral radius, by two more rounds of a power iteration; and its next vector."""
    fresh, lengths = graph.constants(np.sin(1.0 + np.arange(len(mode)) ** 2)), []
    for _ in range(2):
        product = sum_last(graph, ops.times(graph, jacobian, mode))
        lengths.append(reduce(MAX, [ABS(Term(graph, slot)) for slot in product.tolist()]))
        usable = LT(0, lengths[-1]) * LT(lengths[-1], np.inf)
        mode = SELECT(usable, Term(graph, product) * (1 / lengths[-1]), Term(graph, fresh)).slots
    return SQRT(lengths[0] * lengths[1]), mode


def factorisation(jacobian: Function) -> tuple[Function, np.ndarray]:
    """(t, 1/(γh), y, p, mode) to (radius, mode, factors), and where in LU those factors are.

    The diagonal holds the pivots' reciprocals.
    """
    graph, n = Graph(), len(jacobian.inputs[1])
    inputs = [graph.symbols(size) for size in (1, 1, n, len(jacobian.inputs[2]), n)]
    t, (shift,), y, p, mode = inputs
    J = jacobian.inline(graph, t, y, p)[0].reshape(n, n)
    radius, mode = _radius(graph, J, mode)
    LU = ops.plus(graph, ops.negative(graph, J), np.diag(np.full(n, shift)))
    least = ABS(Term(graph, int(shift)))
    for k in range(n):
        pivot, rest = Term(graph, LU.item(k, k)), slice(k + 1, n)
        products = ops.times(graph, LU[k, :k], LU[:k, k])
        added = sum(ABS(Term(graph, slot)) for slot in products.tolist() if slot)
        size = least + ABS(Term(graph, J.item(k, k)))
        stable = LT(_LEAST_PIVOT * least, ABS(pivot)) * LT(added, _GROWTH * size)
        LU[k, k] = SELECT(stable, 1 / pivot, np.nan).slots
        LU[rest, k] = ops.times(graph, LU[rest, k], LU[k, k])
        LU[rest, rest] = _less_products(graph, LU[rest, rest], LU[rest, k, None], LU[k, rest])
    return extract(graph, inputs, [radius.slots, mode, LU[LU != ZERO]])[0], LU != ZERO


def substitution(pattern: np.ndarray, curvature: Function, duals: int) -> Function:
    """(t, y, r, factors, p) to u, on dual numbers: W du = dr + (dJ) u.

    `curvature` is (t, y, u, p) to Ju, with y and p as dual numbers.
    """
    n = len(pattern)

    def body(graph: Graph, t: Indices, y: Indices, r: Indices, *rest: Indices) -> list[Indices]:
        LU, (factors, p) = np.full((n, n), ZERO), rest
        LU[pattern] = factors

        def solved(x: Indices) -> Indices:
            x = x.copy()
            for k in range(n):
                x[k + 1 :] = _less_products(graph, x[k + 1 :], LU[k + 1 :, k, None], x[k])
            for k in reversed(range(n)):
                x[k] = ops.times(graph, x[k], LU[k, k])
                x[:k] = _less_products(graph, x[:k], LU[:k, k, None], x[k])
            return x

        r = r.reshape(n, duals)
        u = solved(r[:, :1])
        bend = curvature.inline(graph, t, y, u[:, 0], p)[0].reshape(n, duals)
        return [np.hstack([u, solved(ops.plus(graph, r[:, 1:], bend[:, 1:]))])]

    sizes = n * duals, n * duals, int(pattern.sum()), len(curvature.inputs[-1])
    return define(body, 1, *sizes)
