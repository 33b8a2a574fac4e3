"""The structures that Python shares with the native loops of linear algebra.

A front of the multifrontal LU has some pivots and then the other rows that they touch. For each
pivot, the factors hold its row of U and its column of L over all rows of the front, padded to whole
vectors.
"""

from __future__ import annotations

from ...kernels.kernel import Doubles, Integers, ShortIntegers, Singles, Structure, structure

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
class Dissection(Structure):
    """A graph, the order that nested dissection has reached, and the memory to go on."""

    function: int
    starts: ShortIntegers  # The graph, as SciPy's `indptr` and `indices`.
    links: ShortIntegers
    order: ShortIntegers
    rank: ShortIntegers  # The inverse of `order`.
    parts: ShortIntegers  # A stack of the ranges of `order` that are still to be split.
    pending: int  # How many those are.

    pool: ShortIntegers  # A part's graph, and its ever coarser versions.
    room: int
    levels: Integers  # Where each of those starts.
    totals: Integers  # The weight of each side.
    heap: ShortIntegers  # The separator's vertices, by their gains.
    queued: int
    slots: ShortIntegers  # Where each vertex is in the heap.
    gains: ShortIntegers
    moves: ShortIntegers  # The vertices that have changed sides, so that this can be undone.


# The steps of a symbolic factorisation. `../symbolic.py` takes them in turn.
PARENTS, POSTORDER, COUNTS, AMALGAMATE, LIST_ROWS = range(5)


@structure
class Forest(Structure):
    """A graph, and a tree of its vertices or of their fronts, for each of its components."""

    function: int
    step: int
    size: int  # Of the graph.
    starts: ShortIntegers
    links: ShortIntegers
    order: Integers  # The vertices, in the order of elimination.
    rank: Integers  # The inverse of `order`. All that follows is numbered by rank.

    count: int  # Of the forest's members. It is also the parent of each root.
    parents: Integers
    sequence: Integers  # The members, each before its parent, and siblings in the order wanted.
    subtrees: Integers  # How many members each one's subtree has.
    positions: Integers  # Of each member, in postorder.
    pivots: Integers
    others: Integers  # How many rows the factor has below each member's pivots.
    fronts: Integers  # Of each vertex.
    few_zeros: float
    share_of_zeros: float
    ends: Integers  # How far each front's `rows` have been written.
    rows: Integers
    marks: Integers
    ancestors: Integers


TILE = 192  # Columns. A front of Cholesky's method is cut into such tiles.

# What a call of a Cholesky loop is to do: the fronts from FRONT up to END. To factorise, a STEP
# other than WHOLE asks for that step alone, on the tile WHICH. To solve, STEP is the direction.
FRONT, END, STEP, WHICH = range(4)
WHOLE, FORWARD, BACKWARD = -1, 0, 1


@structure
class CholeskyFactors(Structure):
    """LDLᵀ. Each column of L starts and ends at a whole vector of its front's rows."""

    function: int
    dpotrf: int
    dtrsm: int
    dsyrk: int
    dgemm: int
    signed: int  # Whether pivots may be negative.
    failed: int  # Whether a pivot was not allowed, or the factorisation was abandoned.
    singular: float  # A pivot this small, relative to its diagonal entry, counts as zero.

    block: int  # The matrix, in BSR form.
    starts: ShortIntegers
    blocks: Doubles
    entry_rows: ShortIntegers  # Where each block starts in the front of its row's unknowns.
    order: Integers  # The unknowns, in the order of elimination.

    count: int  # Of fronts, which the next arrays describe.
    pivots: Integers
    heights: Integers
    subtrees: Integers
    first_pivots: Integers  # Where its part of `order`, `places` and the factor starts.
    first_rows: Integers
    first_factors: Integers
    updates: Integers  # Where each front's update matrix is, in the workspace.
    panels: Integers
    places: ShortIntegers  # Of the rows of each front in turn, in its parent.

    rounded: int  # Whether L is kept in `singles` instead of `factors`.
    factors: Doubles
    singles: Singles
    diagonal: Doubles  # D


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
