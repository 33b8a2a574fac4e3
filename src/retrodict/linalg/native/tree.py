"""The elimination tree, its column counts, and its supernodes (Davis 2006, chapter 4)."""

from ...kernels.kernel import Integers
from ...kernels.native.tools import fill, loop, reader
from .state import AMALGAMATE, COUNTS, PARENTS, POSTORDER, Forest

forest_at = reader(Forest)


def analyse(arguments: Integers) -> int:
    forest = forest_at(arguments[0])
    if forest.step == PARENTS:
        _find_parents(forest)
    elif forest.step == POSTORDER:
        _postorder(forest)
    elif forest.step == COUNTS:
        _count_rows(forest)
    elif forest.step == AMALGAMATE:
        _amalgamate(forest)
    else:
        _list_rows(forest)
    return 0


@loop
def _find_parents(t: Forest) -> None:
    """Liu's algorithm: a vertex adopts the root of each tree that it has a link into."""
    for i in range(t.size):
        t.parents[i] = t.ancestors[i] = t.size
        for k in range(t.starts[t.order[i]], t.starts[t.order[i] + 1]):
            j = t.rank[t.links[k]]
            while j < i:
                above, t.ancestors[j] = t.ancestors[j], i
                if above == t.size:
                    t.parents[j] = i
                j = above


@loop
def _postorder(t: Forest) -> None:
    """Each member hands the positions before its own to its children, the last child first."""
    fill(t.subtrees, 1, t.count + 1)
    for member in range(t.count):
        t.subtrees[t.parents[member]] += t.subtrees[member]
    taken, t.marks[t.count] = t.marks, t.count
    for k in range(t.count - 1, -1, -1):
        member = t.sequence[k]
        t.positions[member] = taken[member] = taken[t.parents[member]] - 1
        taken[t.parents[member]] -= t.subtrees[member]


@loop
def _count_rows(t: Forest) -> None:
    """Gilbert, Ng and Peyton's algorithm. The `sequence` is a postorder.

    Row i of the factor is the union of the paths up to i from its earlier neighbours. A path adds 1
    where it starts, and takes 1 away where it joins the last. Counts are sums over subtrees.
    """
    ancestors, last_starts = t.ancestors, t.marks
    for j in range(t.size + 1):
        ancestors[j], last_starts[j], t.others[j] = j, j, 0
    for position in range(t.size):
        j = t.sequence[position]
        for k in range(t.starts[t.order[j]], t.starts[t.order[j] + 1]):
            i = t.rank[t.links[k]]
            if i > j:
                joint, last_starts[i] = last_starts[i], j
                while ancestors[joint] != joint:
                    ancestors[joint] = ancestors[ancestors[joint]]
                    joint = ancestors[joint]
                t.others[j] += 1
                t.others[joint] -= 1
        ancestors[j] = t.parents[j]
        t.others[t.parents[j]] += t.others[j]


@loop
def _amalgamate(t: Forest) -> None:
    """Merge children into their parents. Each front is named after the last of its pivots."""
    zeros = t.marks
    for j in range(t.size + 1):
        t.fronts[j], t.pivots[j], zeros[j] = j, 1, 0
    for k in range(t.size):
        child = t.sequence[k]
        parent = t.parents[child]
        pivots, rows = t.pivots[child] + t.pivots[parent], t.pivots[parent] + t.others[parent]
        total = zeros[parent] + zeros[child] + t.pivots[child] * (rows - t.others[child])
        if parent < t.size and total <= t.few_zeros + t.share_of_zeros * pivots * rows:
            t.fronts[child], t.pivots[parent], zeros[parent] = parent, pivots, total
    for j in range(t.size - 1, -1, -1):
        t.fronts[j] = t.fronts[t.fronts[j]]


@loop
def _list_rows(t: Forest) -> None:
    """Add each row to the fronts on the paths up to its own, from its earlier neighbours."""
    fill(t.marks, -1, t.count)
    for i in range(t.size):
        _add_row(t, t.fronts[i], i)
        for k in range(t.starts[t.order[i]], t.starts[t.order[i] + 1]):
            front = t.fronts[min(t.rank[t.links[k]], i)]
            while t.marks[front] != i:
                _add_row(t, front, i)
                front = t.parents[front]


@loop
def _add_row(t: Forest, front: int, row: int) -> None:
    t.rows[t.ends[front]] = t.marks[front] = row
    t.ends[front] += 1
