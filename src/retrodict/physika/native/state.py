"""What the loop over steps is given."""

from __future__ import annotations

from ...kernels.kernel import Doubles, Integers, Structure, structure


@structure
class Steps(Structure):
    function: int
    kernel: int
    first: int  # The passes to make, of `count` in all.
    last: int
    count: int
    size: int
    state: Doubles
    new: Doubles
    parameters: Doubles
    history: Doubles
    saves: int  # Whether to write each state into the history.
    reads: int  # For an adjoint, the size of a row of the history, which it reads from the end.
    feeds: int
    fed: Integers
    rows: Doubles
    keeps: int
    kept: Integers
    table: Doubles
