"""The interpreter's bytecode.

An instruction is six integers: its kind, a kernel, a size, its first result slot, where its
operands' slots start in the index table (one run after another), and the length of the first run.
"""

from __future__ import annotations

from ..kernel import Doubles, Integers, ShortIntegers, Structure, structure

WORDS = 6
APPLY, SUM, DOT, TAKE, SEARCH, CHECK, CALL, READ, WRITE, LOOP = range(10)


@structure
class Bytecode(Structure):
    function: int
    count: int
    code: Integers
    indices: ShortIntegers
    values: Doubles
    scratch: Doubles
    python: int  # A kernel that fails the check with the given number; for −1, it does nothing.
