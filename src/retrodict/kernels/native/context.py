"""The context argument of an entrywise kernel (`../entrywise.py`): what it needs beside numbers."""

from __future__ import annotations

from ..kernel import Doubles, Integers, Structure, structure


@structure
class CallContext(Structure):
    length: int  # Of each vector.
    callees: Integers  # The handles of the kernels that it calls.
    parameters: Doubles  # Given to each of those.
    accumulator: Doubles  # Given to those that add to it.
    sums: Doubles  # Where its own sums go, each with an entry for every lane.
