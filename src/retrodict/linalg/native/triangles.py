"""Substitution with a sparse triangular matrix (Davis, Direct Methods for Sparse Linear Systems).

A column's entries, the diagonal's among them, may be in any order.
"""

from ...kernels.kernel import Integers
from ...kernels.native.tools import doubles, integers, reader
from .state import TriangularMatrix

triangle_at = reader(TriangularMatrix)


def substitute(arguments: Integers) -> int:
    t, transposed, x = triangle_at(arguments[0]), integers(arguments[1])[0], doubles(arguments[2])
    starts, rows, values = t.starts, t.rows, t.values
    for k in range(t.size):
        j = k if t.lower != transposed else t.size - 1 - k
        if transposed:
            rest, x[j] = x[j], 0
            for entry in range(starts[j], starts[j + 1]):
                rest -= values[entry] * x[rows[entry]]
            x[j] = rest / t.diagonal[j]
        else:
            found = x[j] / t.diagonal[j]
            for entry in range(starts[j], starts[j + 1]):
                x[rows[entry]] -= values[entry] * found
            x[j] = found
    return 0
