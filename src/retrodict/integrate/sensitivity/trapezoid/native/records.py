"""The state of a march along one segment, as the native loop and Python both see it.

A column is the variation of (t, x, the active parameters, the end of the solve, the segment's
length), or its cotangent. A point is the same for (t, x) at one sample.
"""

from __future__ import annotations

from .....kernels.kernel import Doubles, Integers, Structure, structure

END, LENGTH = -2, -1  # The last entries of a column.


@structure
class SegmentMarch(Structure):
    function: int

    # The mesh. Step k leads to node k, and holds the samples from sample_starts[k] on.
    n: int
    times: Doubles
    states: Doubles
    sample_starts: Integers
    fractions: Doubles  # For each sample, how far into its step it is.

    # The model: a kernel from (t, x, p) to f and the entries of Df, with those of ∂f/∂x first.
    slopes: int
    entries: int
    inner: int
    rows: Integers
    places: Integers  # In a column.
    p: Doubles
    # The stiff method's kernels, which are 0 until the provider is called.
    provider: int
    factorise: int
    solve: int
    solve_pull: int

    # The segment.
    first: int
    last: int
    ended: int  # Whether it follows a terminal event, where the model may have no value.

    # What is carried along.
    transposed: int
    count: int
    width: int
    columns: Doubles
    rates: Doubles  # For each column, δf at the latest node.
    points: Doubles
    point_count: int

    # Room: the kernel's results at two nodes; four vectors; the parameters' unused cotangents.
    results: Doubles
    work: Doubles
    spare: Doubles

    # Progress.
    done: int
    stiff_for: int  # Steps until the series is tried again.
    factorised: int
    raised: int
