"""The interpreter's loop."""

import numpy as np

from ..kernel import Doubles, Integers, ShortIntegers
from .program import APPLY, CALL, CHECK, DOT, LOOP, READ, SEARCH, SUM, TAKE, WORDS, Bytecode
from .tools import at, clock, doubles, invoke, loop, overdue, reader

program_at = reader(Bytecode)
_STRETCH = 20_000  # Operations between looks at the clock, which a short program never reads.


def interpret(arguments: Integers) -> int:
    program = program_at(arguments[0])
    values, work, since = program.values, 0, 0.0
    for step in range(program.count):
        code = at(program.code, WORDS * step)
        kind, kernel, size, length = code[0], code[1], code[2], code[5]
        results, slots = at(values, code[3]), at(program.indices, code[4])
        work += _STRETCH if kind == CALL else max(size, length)
        if work >= _STRETCH:
            work = 0
            if not since:
                since = clock()
            elif overdue(since):
                program.scratch[0], since = -1, 0.0
                if invoke(program.python, (program.scratch,)):
                    return 1
        if kind == APPLY:
            invoke(kernel, (values, slots, results, at(code, 2)))
        elif kind == LOOP:
            invoke(kernel, (arguments, values, slots))
        elif kind in (SUM, DOT):
            factors = at(slots, length)
            counts, term = at(factors, length if kind == DOT else 0), 0
            for i in range(size):
                if kind == DOT:
                    results[i] = _dot(values, at(slots, term), at(factors, term), counts[i])
                else:
                    results[i] = _sum(values, at(slots, term), counts[i])
                term += counts[i]
        elif kind == TAKE:
            for i in range(size):
                index = values[slots[length + i]]
                results[i] = values[slots[int(index)]] if 0 <= index < length else np.nan
        elif kind == SEARCH:
            for i in range(size):
                results[i] = _search(values, slots, length, values[slots[length + i]])
        elif kind == CHECK:
            holds = True
            for i in range(length):
                holds &= values[slots[i]] != 0
            program.scratch[0] = step
            if not holds and invoke(program.python, (program.scratch,)):
                return 1
        elif kind == CALL:
            for i in range(length):
                program.scratch[i] = values[slots[i]]
            if invoke(kernel, (program.scratch, results)):
                return 1
        else:
            argument = doubles(arguments[kernel])
            if kind == READ:
                for i in range(length):
                    values[slots[i]] = argument[i]
            else:
                for i in range(length):
                    argument[i] = values[slots[i]]
    return 0


# Two running totals, so that one addition need not wait for the last.


@loop
def _sum(values: Doubles, a: ShortIntegers, count: int) -> float:
    even, odd = 0.0, values[a[count - 1]] if count & 1 else 0.0
    for i in range(count >> 1):
        even += values[a[2 * i]]
        odd += values[a[2 * i + 1]]
    return even + odd


@loop
def _dot(values: Doubles, a: ShortIntegers, b: ShortIntegers, count: int) -> float:
    even, odd = 0.0, values[a[count - 1]] * values[b[count - 1]] if count & 1 else 0.0
    for i in range(count >> 1):
        even += values[a[2 * i]] * values[b[2 * i]]
        odd += values[a[2 * i + 1]] * values[b[2 * i + 1]]
    return even + odd


@loop
def _search(values: Doubles, table: ShortIntegers, length: int, x: float) -> float:
    low, high = 0, length
    while low < high:
        middle = (low + high) >> 1
        if values[table[middle]] <= x:
            low = middle + 1
        else:
            high = middle
    return low if x == x else np.nan
