"""Refit and self-traversal of the BVH (the broad phase), and the loops over its candidates."""

import numpy as np

from ....kernels.kernel import Integers
from ....kernels.native.tools import at, loop, reader, word
from .ccd import clearance, moved, safe_fraction
from .distances import closest, dot, pierces, point, points
from .state import APART, BOUND, CLASSIFY, CROSS, PAIR, CollisionQuery

query_at = reader(CollisionQuery)


def collide(arguments: Integers) -> int:
    query = query_at(arguments[0])
    query.count = 0
    if query.task == CLASSIFY or query.task == BOUND:
        for k in range(query.candidate_count):
            _examine(query, at(query.candidates, PAIR * k))
    else:
        _refit(query)
        _traverse(query)
    return 0


@loop
def _examine(query: CollisionQuery, pair: Integers) -> None:
    x, edges = points(query.x, pair[0], pair[1], pair[2], pair[3]), word(pair[4])
    if query.task == BOUND:
        p = points(query.step, pair[0], pair[1], pair[2], pair[3])
        query.bound = safe_fraction(x, p, edges, query.reach, query.bound)
        return
    gap, dimension, (i, j, k, m) = closest(x, edges)
    if dot(gap, gap) < query.reach**2:
        _report(query, pair[i], pair[j], pair[k], pair[m], 3 * edges + dimension)


@loop
def _report(query: CollisionQuery, i: int, j: int, k: int, m: int, kind: int) -> None:
    if query.count < query.capacity:
        row = at(query.results, PAIR * query.count)
        row[0], row[1], row[2], row[3], row[4] = i, j, k, m, kind
    query.count += 1


@loop
def _span(query: CollisionQuery, i: int, j: int, axis: int) -> tuple[float, float]:
    """Of an edge over the whole step, grown by half the reach."""
    a, b = query.x[3 * i + axis], query.x[3 * j + axis]
    c, d = a + query.step[3 * i + axis], b + query.step[3 * j + axis]
    low, high = min(min(a, b), min(c, d)), max(max(a, b), max(c, d))
    return low - query.reach / 2, high + query.reach / 2


@loop
def _refit(query: CollisionQuery) -> None:
    for node in range(2 * query.leaves - 1, 0, -1):
        box = at(query.boxes, 6 * node)
        for axis in range(3):
            first, second = (np.inf, -np.inf), (np.inf, -np.inf)
            if node < query.leaves:
                children = at(query.boxes, 12 * node + axis)
                first, second = (children[0], children[3]), (children[6], children[9])
            elif query.triangles[3 * (node - query.leaves)] >= 0:
                corners = at(query.triangles, 3 * (node - query.leaves))
                first = _span(query, corners[0], corners[1], axis)
                second = _span(query, corners[2], corners[2], axis)
            box[axis], box[3 + axis] = min(first[0], second[0]), max(first[1], second[1])


@loop
def _push(query: CollisionQuery, top: int, i: int, j: int) -> int:
    a, b = at(query.boxes, 6 * i), at(query.boxes, 6 * j)
    meet = (query.groups[i] == APART) | (query.groups[i] != query.groups[j])
    for axis in range(3):
        meet &= (a[axis] <= b[3 + axis]) & (b[axis] <= a[3 + axis])
    query.stack[top], query.stack[top + 1] = i, j
    return top + 2 * meet


@loop
def _traverse(query: CollisionQuery) -> None:
    """Both nodes of a pair are always at one depth."""
    top, leaves = _push(query, 0, 1, 1), query.leaves
    while top and query.visits > 0:
        top, query.visits = top - 2, query.visits - 1
        i, j = word(query.stack[top]), word(query.stack[top + 1])
        if i < leaves:
            for child in range(4):
                if i != j or child != 2:
                    top = _push(query, top, 2 * i + (child >> 1), 2 * j + (child & 1))
        elif i != j:
            _meet(query, i - leaves, j - leaves, True)
            _meet(query, j - leaves, i - leaves, False)


@loop
def _meet(query: CollisionQuery, first: int, second: int, with_edges: bool) -> None:
    """What the first triangle owns, against the second."""
    own, other = at(query.triangles, 3 * first), at(query.triangles, 3 * second)
    a, b, c = other[0], other[1], other[2]
    for corner in range(3):
        p, q = own[corner], own[(corner + 1) % 3]
        free = (p != a) & (p != b) & (p != c)
        has_edge = query.owned[first] >> (3 + corner) & 1
        if query.task == CROSS:
            if has_edge and free and (q != a) & (q != b) & (q != c):
                x = points(query.x, p, a, b, c)
                if pierces(x[0], point(query.x, q), x[1], x[2], x[3]):
                    _report(query, p, q, a, b, c)
            continue
        if free and query.owned[first] >> corner & 1 and _may_reach(query, p, p, second):
            _consider(query, p, a, b, c, 0)
        if with_edges and has_edge and _may_reach(query, p, q, second):
            for side in range(3):
                r, s = other[side], other[(side + 1) % 3]
                apart = (p != r) & (p != s) & (q != r) & (q != s)
                if apart and query.owned[second] >> (3 + side) & 1:
                    _consider(query, p, q, r, s, 1)


@loop
def _may_reach(query: CollisionQuery, i: int, j: int, leaf: int) -> bool:
    box, meet = at(query.boxes, 6 * (query.leaves + leaf)), True
    for axis in range(3):
        low, high = _span(query, i, j, axis)
        meet &= (low <= box[3 + axis]) & (box[axis] <= high)
    return meet


@loop
def _consider(query: CollisionQuery, i: int, j: int, k: int, m: int, edges: int) -> None:
    x = points(query.x, i, j, k, m)
    end, gap = moved(x, 1.0, points(query.step, i, j, k, m)), closest(x, edges)[0]
    if not clearance(x, end, edges, gap) > query.reach * np.sqrt(dot(gap, gap)):
        _report(query, i, j, k, m, edges)
