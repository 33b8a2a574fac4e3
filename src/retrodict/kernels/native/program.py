"""The interpreter's bytecode.

An instruction is six integers: its kind, a kernel, a size, its first result slot, where its
operands' slots start in the index table (one run after another), and the length of the first run.
In place of a kernel, READ, PICK and WRITE have an argument's number. So may TAKE and SEARCH, whose
first run is then of places in that argument.
"""

from __future__ import annotations

from ..kernel import Doubles, Integers, ShortIntegers, Structure, structure

WORDS = 6
APPLY, SUM, DOT, TAKE, SEARCH, CHECK, CALL, READ, PICK, WRITE, LOOP = range(11)


@structure
class Bytecode(Structure):
    function: int
    count: int
    code: Integers
    indices: ShortIntegers
    values: Doubles
    scratch: Doubles
    python: int  # A kernel that fails the check with the given number; for −1, it does nothing.


@structure
class Scatter(Structure):
    function: int
    inner: int  # The kernel that is wrapped.
    last: int  # Which argument the totals are. The inner kernel gets `room` in their place,
    room: int  # for so many places among the totals, and then as many terms.
    count: int
