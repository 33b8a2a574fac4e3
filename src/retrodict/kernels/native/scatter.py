"""A kernel that calls another, and adds the terms which that gives to a few of many totals."""

from ..kernel import Integers
from .program import Scatter
from .tools import doubles, pass_on, reader

scatter_at = reader(Scatter)


def scatter(arguments: Integers) -> int:
    state = scatter_at(arguments[0])
    handle, totals = arguments[0], arguments[state.last]
    arguments[0], arguments[state.last] = state.inner, state.room
    status = pass_on(arguments)
    arguments[0], arguments[state.last] = handle, totals
    given = doubles(state.room)
    for i in range(0 if status else state.count):
        if given[i] >= 0:
            doubles(totals)[int(given[i])] += given[state.count + i]
    return status
