"""The structures that Python shares with the native loops of linear algebra.

A front of the multifrontal LU has some pivots and then the other rows that they touch. For each
pivot, the factors hold its row of U and its column of L over all rows of the front, padded to whole
vectors.
"""

from __future__ import annotations

from ...kernels.kernel import Doubles, Integers, ShortIntegers, Structure, structure

VECTOR = 4

# What is asked: to factorise entries, or to overwrite a vector with its solution. The assistant
# is also asked for nothing, so that Python notices Ctrl-C.
FACTORISE, SOLVE, TRANSPOSED, NOTHING = range(4)

# The columns of `fronts`. The last three say where its part of other arrays starts.
PIVOTS, ROWS, CHILDREN, FIRST_ROW, FIRST_ENTRY, FIRST_FACTOR, FACTS = range(7)


@structure
class FrontalFactors(Structure):
    function: int
    assistant: int  # A kernel of (what is asked, vector) that pivots, in Python.
    dgemm: int
    size: int
    given: int  # Vectors have this many entries. The rest of a right-hand side is zero.
    entries: int
    count: int  # Of fronts. One more row of `fronts` marks the end.
    pivoted: int  # Whether the assistant holds the factors.
    effort: int  # Terms of products since Python last ran.
    raised: int
    nothing: Doubles
    fronts: Integers
    rows: ShortIntegers  # Of each front in turn, in the new order.
    places: ShortIntegers  # Of those rows in the front's parent.
    sources: ShortIntegers  # The entries, front by front.
    targets: Integers  # Where each of those goes in its front.
    entry_rows: ShortIntegers  # In the new order, like the next.
    entry_columns: ShortIntegers
    row_order: ShortIntegers  # The new place of each row.
    column_order: ShortIntegers
    pending: Integers  # The fronts whose updates are on the stack.
    sizes: ShortIntegers  # Arguments for BLAS.
    signs: Doubles
    values: Doubles
    factors: Doubles
    reciprocals: Doubles  # Of the pivots.
    front: Doubles
    stack: Doubles
    trial: Doubles  # A fixed, irregular vector.
    work: Doubles  # Three vectors.


@structure
class TriangularMatrix(Structure):
    """A triangular matrix, by columns."""

    function: int
    size: int
    lower: int
    starts: ShortIntegers
    rows: ShortIntegers
    values: Doubles
    diagonal: Doubles


# What Gauss-Seidel is asked: to scale the matrix; to take a right-hand side into the preconditioned
# system; to multiply by that system's matrix; or to take a solution back out of it.
PREPARE, ENTER, MULTIPLY, LEAVE = range(4)


@structure
class GaussSeidelSweeps(Structure):
    """A symmetric matrix of 3 × 3 blocks, and the memory for Gauss-Seidel sweeps over it."""

    function: int
    task: int
    rows: int
    starts: ShortIntegers
    neighbours: ShortIntegers
    diagonal: Integers
    blocks: Doubles

    roots: Doubles  # For each row, the lower triangle of C⁻¹, where C Cᵀ is its diagonal block.
    upper: Doubles  # The scaled blocks above the diagonal, row by row.
    firsts: ShortIntegers
    columns: ShortIntegers
    definite: int  # Whether the diagonal blocks are.

    vector: Doubles  # Replaced by the result.
    work: Doubles
