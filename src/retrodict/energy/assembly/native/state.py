"""What Python hands to the loops over elements."""

from __future__ import annotations

from ....kernels.kernel import Doubles, Integers, ShortIntegers, Structure, structure

BATCH = 8  # Elements that are gathered, computed and scattered together.
EXACT, ABSOLUTE, CLAMPED = range(3)  # Projections of an element's Hessian.


@structure
class RowStream(Structure):
    """Rows of an array that elements read or add to. Without indices, e has row e >> shift."""

    values: Doubles
    indices: ShortIntegers
    indexed: int
    shift: int
    arity: int
    width: int

    # Only for adding: the rows that this thread owns, and the first of the kernel's results.
    low: int
    high: int
    first: int

    # Only for a matrix, whose results are blocks of `height` by `width`, `columns` for each row.
    columns: int
    height: int
    starts: ShortIntegers  # The first block of each row.
    places: ShortIntegers  # The block that each result adds to.
    by_rows: int  # Whether entries lie row by row, as in CSR, or block by block, as in BSR.


@structure
class ElementJob(Structure):
    """One thread's share of a range of elements."""

    function: int
    first: int
    last: int
    reads: int
    writes: int
    streams: Integers  # The addresses of the Streams that are read, then of those added to.

    kernel: int  # Takes (given, shared, results), for `lanes` elements.
    lanes: int
    batch: int  # Entry i of element k of a batch is at i * batch + k.
    chosen: Integers
    given: Doubles
    shared: Doubles
    results: Doubles
    weight: float  # Multiplies the results.

    projection: int
    order: int  # Of the symmetric matrix that the results are.
    entries: Integers  # For each of its entries, row by row, where that is among the results.
    rotation: int  # A kernel that makes two columns orthogonal, for `rotation_lanes` elements.
    rotation_lanes: int
    work: Doubles


@structure
class PatternSearch(Structure):
    """Finds where in a sparsity pattern each element's blocks lie."""

    function: int
    count: int
    rows: ShortIntegers
    row_arity: int
    columns: ShortIntegers
    column_arity: int
    starts: ShortIntegers
    neighbours: ShortIntegers
    places: ShortIntegers
    missing: int  # Set if the pattern lacks a block.
