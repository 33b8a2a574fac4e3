"""The rates on either side of a jump, each taken at a point that is really on its side.

A crossing is found only to within rounding, or after a stiff step the tolerance. Just past it, a
side may have no value: a root has none below zero, and foreign code is not called outside its
branch. The model then gives the other side's, and the jump would be lost from the derivatives.
"""

from typing import Any

from ...kernels.native.tools import copy, loop
from ..native import records as s
from ..native.calls import guard_array, row, window
from .guards import fact, look_at_guards


@loop
def _astray(run: Any, mark: int) -> bool:
    """Whether the guard of a jump with this mark is not strictly on the side that is held."""
    for guard in range(run.guards):
        jumps = s.COMPARISON <= fact(run, guard, s.GUARD_KIND) < s.EXIT
        if jumps and guard_array(run, s.MARK)[guard] == mark and not fact(run, guard, s.KINK):
            side = guard_array(run, s.SIDE)[guard]
            if side and side * guard_array(run, s.VALUE)[guard] <= 0:
                return True
    return False


@loop
def step_aside(run: Any, slope: Any, mark: int) -> bool:
    """Move along a slope, back for PENDING guards and on for CROSSED ones, until none is astray.

    If this returns True, `step_back` must follow.
    """
    if not _astray(run, mark):
        return False
    t, y, origin = run.t, row(run, s.Y), row(run, s.POINT)
    start, end = run.times[0], run.times[run.samples * run.lanes]
    h = abs(run.scalars[s.H]) if run.steps else min(abs(end - start), 1.0)
    way = run.direction if mark == s.CROSSED else -run.direction
    room = max(1e-2 * h, min(1e3 * h, 100 * run.rtol * abs(end - start)))  # Steps may be tiny here.
    room = min(room, abs((end if mark == s.CROSSED else start) - t))
    copy(origin, y, run.length)
    distance = max(window(run, t), s.COINCIDENT * 1e-3 * h)
    while 0 < distance <= room and run.status == s.RUNNING:
        run.t = t + way * distance
        for i in range(0, run.n * run.lanes, run.lanes):
            y[i] = origin[i] + way * distance * slope[i]
        look_at_guards(run)
        if not _astray(run, mark):
            return True
        distance *= 2
    step_back(run, t)
    return False


@loop
def step_back(run: Any, t: float) -> None:
    """The derivatives stay as they have become."""
    run.t = t
    for i in range(0, run.n * run.lanes, run.lanes):
        row(run, s.Y)[i] = row(run, s.POINT)[i]
    look_at_guards(run)
