"""The passes of a loop that is one node."""

from typing import Any

from ....kernels.native.tools import at, copy, invoke, reader
from .state import Steps

steps_at = reader(Steps)


def take_steps(arguments: Any) -> int:
    s = steps_at(arguments[0])
    for k in range(s.first, s.last):
        for i in range(s.feeds):
            s.state[s.fed[i]] += s.rows[k * s.feeds + i]
        if s.saves:
            copy(at(s.history, k * s.size), s.state, s.size)
        if s.reads:
            earlier = at(s.history, (s.count - 1 - k) * s.reads)
            failed = invoke(s.kernel, (s.state, earlier, s.parameters, s.new))
        else:
            failed = invoke(s.kernel, (s.state, s.parameters, s.new))
        if failed:
            return 1
        copy(s.state, s.new, s.size)
        for i in range(s.keeps):
            s.table[k * s.keeps + i] = s.state[s.kept[i]]
    return 0
