"""Structural analysis of F(t, y, y′) = 0, by the signature method. It gives what Pantelides' does.

Pryce (2001), doi:10.1023/A:1021998624799. Equation i is differentiated cᵢ times, and variable j
then appears up to its derivative dⱼ. Stage k < 0 has the derivatives cᵢ + k of the equations, which
constrain the derivatives dⱼ + k of the variables. Stage 0 determines the highest derivatives.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import maximum_bipartite_matching, min_weight_full_bipartite_matching

from ...errors import Unmatched, first_few
from ...graph.graph import Indices


class Stage(NamedTuple):
    k: int
    given: Indices  # Variables that are states here.
    derived: Indices  # The other variables: derivatives, and algebraic ones.
    defining: Indices  # The equations that determine those.
    constraints: Indices  # The other equations.


class Structure(NamedTuple):
    c: Indices
    d: Indices
    leading: Indices  # The entries of ∂F/∂(y, y′) that make the system Jacobian.
    solved: Indices  # For each equation, the variable whose derivatives it gives directly, or −1.
    states: Indices  # The variables whose derivative F reads.
    stages: list[Stage]  # In rising order, up to −1.


def _matched(weights: Indices, rows: Indices, columns: Indices, n: int) -> Indices:
    """The row for each column that occurs, in a matching of least weight."""
    used, columns = np.unique(columns, return_inverse=True)
    matrix = csr_matrix(
        (weights, (columns.astype(np.int32), rows.astype(np.int32))), (len(used), n)
    )
    return min_weight_full_bipartite_matching(matrix)[1].astype(np.intp)


def analysed(rows: Indices, columns: Indices, explicit: Indices) -> Structure:
    """From the entries of ∂F/∂(y, y′), row by row. Row i gives the rate `explicit[i]`, if any."""
    n = len(explicit)
    order, columns = np.divmod(columns, n)
    signature = csr_matrix((1 + 2 * order, (rows, columns)), (n, n))  # Over 1 where y′ occurs.
    if ((equation := maximum_bipartite_matching(signature, "row")) < 0).any():
        spare = np.setdiff1d(np.arange(n), equation)
        raise Unmatched(
            f"the equations are structurally singular: none is left for variable "
            f"{first_few(np.flatnonzero(equation < 0))}, and equation {first_few(spare)} has no "
            "variable of its own. Look for an equation that is repeated or missing."
        )
    i, j, sigma = (entries := signature.tocoo()).row, entries.col, (entries.data > 1).astype(int)
    equation = _matched(2 - sigma, i, j, n)
    transversal = equation[j] == i
    c, before = np.zeros(n, np.intp), np.ones(n, np.intp)
    while not np.array_equal(c, before):
        before, d = c.copy(), np.zeros(n, np.intp)
        np.maximum.at(d, j, sigma + c[i])
        c[i[transversal]] = (d[j] - sigma)[transversal]
    leading = np.flatnonzero(order == d[columns] - c[rows])
    solved = np.where((explicit >= 0) & (d[explicit] == c + 1), explicit, -1)
    weights = np.where(solved >= 0, 1, n + 1 + c)  # Equations such as x′ = v never turn singular.
    is_state, stages = np.bincount(j, sigma, n) > 0, []
    for k in range(-d.max(), 0):
        given, present = is_state & (d + k == 0), c + k >= 0
        derived = ~given & (d + k >= 0)
        able = leading[present[rows[leading]] & derived[columns[leading]]]
        defining = (
            _matched(weights[rows[able]], rows[able], columns[able], n) if len(able) else able
        )
        constraints = np.setdiff1d(np.flatnonzero(present), defining)
        stages.append(
            Stage(k, np.flatnonzero(given), np.flatnonzero(derived), defining, constraints)
        )
    return Structure(c, d, leading, solved, np.flatnonzero(is_state), stages)
