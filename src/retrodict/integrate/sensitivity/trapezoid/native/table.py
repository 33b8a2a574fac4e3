"""A kernel at many points in one call."""

from .....kernels.kernel import Integers
from .....kernels.native.tools import at, clock, copy, doubles, integers, invoke, overdue


def tabulate(arguments: Integers) -> int:
    """(facts, p, rows of (t, x, memory), results). The memory goes to the end of p.

    The facts are the kernel, and the numbers of rows, states, parameters, cells and results.
    The last counts the rows that are done, since this returns to Python after a while.
    """
    facts, p = integers(arguments[1]), doubles(arguments[2])
    n, parameters, memory, size = facts[2], facts[3], facts[4], facts[5]
    since = clock()
    for i in range(facts[6], facts[1]):
        t = at(doubles(arguments[3]), i * (1 + n + memory))
        copy(at(p, parameters), at(t, 1 + n), memory)
        if invoke(facts[0], (t, at(t, 1), p, at(doubles(arguments[4]), i * size))):
            return 1
        facts[6] = i + 1
        if i & 7 == 7 and overdue(since):
            break
    return 0
