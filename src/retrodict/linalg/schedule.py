"""The schedule of a multifrontal Cholesky factorisation: what runs side by side, in what memory.

A *task* is a run of fronts in postorder, which one thread takes in turn. The tasks of a *wave* do
not depend on each other. A large front is a wave by itself, and the threads share out its tiles.
Nothing here depends on the number of threads, so neither does the memory.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..graph.graph import Floats, Indices
from .native.state import TILE
from .symbolic import AssemblyTree

# In operations: a subtree that repays a task of its own, and a front whose tiles repay sharing.
_HEAVY, _LARGE = 4e7, 4e8
_WINDOW = 8  # How far ahead a wave looks for tasks. Each that runs early holds memory for longer.


class Task(NamedTuple):
    """The fronts from `first` up to `end`."""

    first: int
    end: int


class Wave(NamedTuple):
    tasks: list[Task]  # The longest first.
    tiled: bool  # Whether it is one large front.


def _tiled_size(columns: Indices, height: Indices) -> Indices:
    """The numbers in the first columns of a lower triangle, in whole lines of the cache."""
    whole = columns // TILE * TILE
    size = whole * (2 * height - whole + TILE) // 2 + (columns - whole) * (height - whole)
    return size + -size % 8


class FrontalSchedule:
    """The waves for a tree whose vertices are `block` unknowns each, given each front's work.

    Attributes:
        waves: Of the factorisation.
        sweeps: The waves of forward substitution, which has no tiles and needs little memory.
        updates: Where each front's update matrix is, in the workspace.
        panels: Where its panel is.
        workspace: How many numbers that has.
    """

    def __init__(self, tree: AssemblyTree, block: int, work: Floats) -> None:
        count, parents, ends = len(work), tree.parents, np.arange(1, len(work) + 1)
        starts, done = ends - tree.subtrees, np.append(0, work.cumsum())
        heavy, large = done[ends] - done[starts] > _HEAVY, work > _LARGE
        forks = np.bincount(parents[heavy], minlength=count + 1) > 1
        branches = heavy & forks[parents]
        cuts = np.unique(np.r_[0, starts[branches], ends[branches | large], ends[large] - 1, count])
        tasks = list(map(Task, cuts[:-1].tolist(), cuts[1:].tolist()))
        readers = {}  # The later tasks that read each one's update matrices.
        for task in tasks:
            above = parents[task.first : task.end]
            later = cuts.searchsorted(above[(above >= task.end) & (above < count)], "right") - 1
            readers[task] = {tasks[index] for index in np.unique(later)}
        self.waves = _waves(readers, large, done, _WINDOW)
        self.sweeps = _waves(readers, np.zeros_like(large), done, len(tasks))

        k, r = block * tree.pivots, block * tree.others
        depths = np.bincount(starts, minlength=count).cumsum() - ends
        updates, panels, sides = _tiled_size(r, r), _tiled_size(k, k + r), depths % 2
        when = {task: number for number, wave in enumerate(self.waves) for task in wave.tasks}
        offsets, buffers = np.empty(count, np.intp), []
        for task in tasks:
            own, last = slice(*task), max(when[user] for user in (task, *readers[task]))
            offsets[own], room = _stacked(updates[own], parents[own] - task.first, sides[own])
            buffers += [(room, when[task], last), (panels[own].max(), when[task], when[task])]
        places, self.workspace = _packed(*np.transpose(buffers))
        self.updates = places[0::2].repeat(np.diff(cuts)) + offsets
        self.panels = places[1::2].repeat(np.diff(cuts))


def _waves(
    readers: dict[Task, set[Task]], large: NDArray[np.bool_], done: Floats, reach: int
) -> list[Wave]:
    """From the tasks in postorder. `done` is the work before each front."""
    pending, waves = list(readers), []
    while pending:
        tiled = bool(large[pending[0].first])
        window = pending[: 1 if tiled else reach]
        waiting = {task for task in window[1:] if large[task.first]}
        waiting.update(*[readers[task] for task in window])
        ready = [task for task in window if task not in waiting]
        pending[: len(window)] = [task for task in window if task in waiting]
        waves.append(Wave(sorted(ready, key=lambda t: done[t.first] - done[t.end]), tiled))
    return waves


def _stacked(sizes: Indices, parents: Indices, sides: Indices) -> tuple[Indices, int]:
    """The offsets of a task's update matrices, and the room that they need.

    Fronts at even and at odd depths have a stack each. So a front's matrix is never on top of its
    children's, and need not be moved down when those are spent.
    """
    count, room, offsets = len(sizes), 0, np.empty_like(sizes)
    for own in (sides == 0, sides == 1):
        pushed = sizes * own
        popped = np.bincount(np.minimum(parents, count), pushed, count)[:count].astype(np.intp)
        tops = np.cumsum(pushed - popped)
        offsets[own] = room + (tops - pushed)[own]
        room += int(tops.max())
    return offsets, room


def _packed(sizes: Indices, firsts: Indices, lasts: Indices) -> tuple[Indices, int]:
    """Places for buffers that are in use from one wave to another, and the room that they need.

    The largest goes first, and each takes the first gap among those in use at the same time.
    """
    places = np.full(len(sizes), -1)
    for buffer in np.argsort(-sizes, kind="stable"):
        others = np.flatnonzero(
            (places >= 0) & (firsts <= lasts[buffer]) & (lasts >= firsts[buffer])
        )
        others = others[places[others].argsort(kind="stable")]
        gaps = np.maximum.accumulate(np.append(0, places[others] + sizes[others]))
        places[buffer] = gaps[np.append(gaps[:-1] + sizes[buffer] <= places[others], True).argmax()]
    return places, int((places + sizes).max())
