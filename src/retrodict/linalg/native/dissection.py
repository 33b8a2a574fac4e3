"""Multilevel nested dissection (Karypis & Kumar, SIAM J. Sci. Comput. 20, 1998).

A *separator* is a set of vertices without which a graph falls into two sides. It is ordered last,
and each side is split in turn. To find a small one, neighbours are merged until few vertices are
left, and a separator of that coarse graph is improved on each finer one.
"""

from typing import NamedTuple

from ...kernels.kernel import Integers, ShortIntegers
from ...kernels.native.tools import at, clock, copy, fill, loop, overdue, reader, word
from .state import Dissection

dissection_at = reader(Dissection)

_LEFT, _RIGHT, _SEPARATOR = range(3)
_LEAF = 16  # A part of this many vertices is not split.
_COARSEST = 60  # Vertices. None may weigh more than 1.5 times its share of that many.
_SEEDS = 4
_PATIENCE = 300  # The most moves in a row that may gain nothing.


class _Graph(NamedTuple):
    """One level. A vertex weighs as many as were merged into it, and so does an edge."""

    size: int
    starts: ShortIntegers
    weights: ShortIntegers
    sides: ShortIntegers
    coarse: ShortIntegers  # What each vertex is merged into, on the next level.
    edges: ShortIntegers  # Pairs of a neighbour and a weight. `starts` counts both.


def dissect(arguments: Integers) -> int:
    """Split parts until none is left, or until Python should run."""
    job, since = dissection_at(arguments[0]), clock()
    while job.pending and not overdue(since):
        job.pending -= 1
        first, size = word(job.parts[2 * job.pending]), word(job.parts[2 * job.pending + 1])
        if size > _LEAF:
            _split(job, first, size)
    return 0


@loop
def _level(job: Dissection, depth: int) -> _Graph:
    start = at(job.pool, job.levels[depth])
    n, arrays = word(start[0]), at(start, 2)
    return _Graph(
        n, at(start, 1), at(arrays, n), at(arrays, 2 * n), at(arrays, 3 * n), at(arrays, 4 * n)
    )


@loop
def _split(job: Dissection, first: int, size: int) -> None:
    """Reorder a part as left, right and separator, each in the order that it had."""
    part, job.pool[0] = at(job.order, first), size
    graph, end = _level(job, 0), 0
    for v in range(size):
        graph.starts[v], graph.weights[v] = end, 1
        for k in range(job.starts[part[v]], job.starts[part[v] + 1]):
            u = job.rank[job.links[k]] - first
            if 0 <= u < size and u != v:
                graph.edges[end], graph.edges[end + 1] = u, 1
                end += 2
    graph.starts[size] = end
    if not _separate(job, size):
        return
    copy(job.moves, part, size)
    for side in range(3):
        start = first
        for v in range(size):
            if graph.sides[v] == side:
                job.order[first], job.rank[job.moves[v]] = job.moves[v], first
                first += 1
        if side != _SEPARATOR:
            job.parts[2 * job.pending], job.parts[2 * job.pending + 1] = start, first - start
            job.pending += 1


@loop
def _separate(job: Dissection, size: int) -> bool:
    """Set the sides of level 0. False if no separator leaves something on both."""
    depth = 0
    while _coarsen(job, depth, size):
        depth += 1
    _grow(job, _level(job, depth))
    for level in range(depth, -1, -1):
        graph = _level(job, level)
        if level < depth:
            coarse = _level(job, level + 1)
            for v in range(graph.size):
                graph.sides[v] = coarse.sides[graph.coarse[v]]
        _refine(job, graph)
    return _merit(job.totals) > 0


@loop
def _coarsen(job: Dissection, depth: int, total: int) -> bool:
    """Make the next level by heavy-edge matching, if it is needed, has room, and is smaller."""
    fine, partners, places = _level(job, depth), job.heap, job.slots
    used = 2 + 4 * fine.size + fine.starts[fine.size]
    job.levels[depth + 1] = start = job.levels[depth] + used
    if fine.size <= _COARSEST or start + used > job.room:
        return False
    fill(partners, -1, fine.size)
    count = 0
    for v in range(fine.size):
        if partners[v] < 0:
            partner, strongest = v, 0.0
            for k in range(fine.starts[v], fine.starts[v + 1], 2):
                u = fine.edges[k]
                light = (fine.weights[u] + fine.weights[v]) * _COARSEST <= 1.5 * total
                if partners[u] < 0 and light and fine.edges[k + 1] > strongest * fine.weights[u]:
                    partner, strongest = u, fine.edges[k + 1] / fine.weights[u]
            partners[v], partners[partner] = partner, v
            fine.coarse[v] = fine.coarse[partner] = count
            count += 1
    if count > 0.9 * fine.size:
        return False

    job.pool[start] = count
    coarse, end = _level(job, depth + 1), 0
    fill(places, -1, count)
    for v in range(fine.size):
        if partners[v] < v:
            continue
        merged = fine.coarse[v]
        coarse.starts[merged], coarse.weights[merged] = end, 0
        for second in range(1 + (partners[v] != v)):
            member = partners[v] if second else v
            coarse.weights[merged] += fine.weights[member]
            for k in range(fine.starts[member], fine.starts[member + 1], 2):
                u = fine.coarse[fine.edges[k]]
                if places[u] >= coarse.starts[merged]:
                    coarse.edges[places[u] + 1] += fine.edges[k + 1]
                elif u != merged:
                    places[u], coarse.edges[end], coarse.edges[end + 1] = end, u, fine.edges[k + 1]
                    end += 2
    coarse.starts[count] = end
    return True


@loop
def _merit(totals: Integers) -> float:
    """High for a light separator between even sides."""
    return totals[_LEFT] * totals[_RIGHT] / (totals[_SEPARATOR] + 1)


@loop
def _grow(job: Dissection, graph: _Graph) -> None:
    """Grow the left side from each of a few seeds, and keep the best separator."""
    best = -1.0
    for seed in range(_SEEDS):
        fill(graph.sides, _RIGHT, graph.size)
        graph.sides[seed * graph.size // _SEEDS] = _SEPARATOR
        _advance(job, graph, _LEFT, graph.size)
        _refine(job, graph)
        if _merit(job.totals) > best:
            best = _merit(job.totals)
            copy(graph.coarse, graph.sides, graph.size)
    copy(graph.sides, graph.coarse, graph.size)


@loop
def _refine(job: Dissection, graph: _Graph) -> None:
    """Let each side advance in turn, until neither gains."""
    side, failures = _LEFT, 0
    while failures < 2:
        failures = 1 if _advance(job, graph, side, 0) else failures + 1
        side = 1 - side


@loop
def _advance(job: Dissection, graph: _Graph, side: int, patience: int) -> bool:
    """One pass of Fiduccia and Mattheyses' method, towards one side. Whether it gained.

    A vertex that leaves the separator for this side draws its neighbours on the other side in. The
    move that lightens the separator most is made even if it loses, and the best state is kept.
    """
    totals, sides, other, job.queued = job.totals, graph.sides, 1 - side, 0
    fill(totals, 0, 3)
    for v in range(graph.size):
        totals[sides[v]] += graph.weights[v]
        if sides[v] == _SEPARATOR:
            _enqueue(job, graph, v, other)
    patience = max(patience, min(3 * job.queued, _PATIENCE))
    best, kept, made, futile, unseen = _merit(totals), 0, 0, 0, 0
    while futile <= patience and totals[other] > 0:
        if job.queued == 0:  # A component is used up, so go on to another.
            while sides[unseen] != other:
                unseen += 1
            made = _draw_in(job, graph, unseen, other, made)
        v = _dequeue(job)
        _move(job, graph, v, side)
        job.moves[made] = v
        made, futile = made + 1, futile + 1
        for k in range(graph.starts[v], graph.starts[v + 1], 2):
            if sides[graph.edges[k]] == other:
                made = _draw_in(job, graph, word(graph.edges[k]), other, made)
        if _merit(totals) > best:
            best, kept, futile = _merit(totals), made, 0
    for i in range(made - 1, kept - 1, -1):
        v = word(job.moves[i])
        _move(job, graph, v, _SEPARATOR if sides[v] == side else other)
    return kept > 0


@loop
def _move(job: Dissection, graph: _Graph, v: int, side: int) -> None:
    job.totals[graph.sides[v]] -= graph.weights[v]
    job.totals[side] += graph.weights[v]
    graph.sides[v] = side


@loop
def _draw_in(job: Dissection, graph: _Graph, v: int, other: int, made: int) -> int:
    """Take a vertex into the separator, which makes its neighbours there cheaper to move."""
    _move(job, graph, v, _SEPARATOR)
    for k in range(graph.starts[v], graph.starts[v + 1], 2):
        u = word(graph.edges[k])
        if graph.sides[u] == _SEPARATOR:
            job.gains[u] += graph.weights[v]
            _rise(job, u, word(job.slots[u]))
    _enqueue(job, graph, v, other)
    job.moves[made] = v
    return made + 1


@loop
def _enqueue(job: Dissection, graph: _Graph, v: int, other: int) -> None:
    gain = word(graph.weights[v])
    for k in range(graph.starts[v], graph.starts[v + 1], 2):
        gain -= graph.weights[graph.edges[k]] * (graph.sides[graph.edges[k]] == other)
    job.gains[v] = gain
    job.queued += 1
    _rise(job, v, job.queued)


@loop
def _rise(job: Dissection, v: int, slot: int) -> None:
    """Put a vertex at or above a slot of the binary heap, whose top is slot 1."""
    heap = job.heap
    while slot > 1 and job.gains[heap[slot >> 1]] < job.gains[v]:
        heap[slot] = heap[slot >> 1]
        job.slots[heap[slot]] = slot
        slot >>= 1
    heap[slot], job.slots[v] = v, slot


@loop
def _dequeue(job: Dissection) -> int:
    """Take the top. The gap sinks to the bottom, and the last vertex rises from there."""
    heap, top, last, slot = job.heap, word(job.heap[1]), word(job.heap[job.queued]), 1
    job.queued -= 1
    while 2 * slot <= job.queued:
        child = 2 * slot
        child += child < job.queued and job.gains[heap[child + 1]] > job.gains[heap[child]]
        heap[slot], job.slots[heap[child]] = heap[child], slot
        slot = child
    _rise(job, last, slot)
    return top
