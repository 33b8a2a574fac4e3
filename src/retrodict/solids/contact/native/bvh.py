"""The broad phase, on a refitted tree of boxes, and the loops over the pairs that it finds."""

from typing import Any

import numpy as np

from ....kernels.native.tools import at, loop, reader, word
from .distances import clearance, closest, dot, moved, pierces, point, points, safe_fraction
from .state import APART, BOUND, CLASSIFY, CROSS, PAIR, Scene

scene_at = reader(Scene)


def collide(arguments: Any) -> int:
    scene = scene_at(arguments[0])
    scene.count = 0
    if scene.task == CLASSIFY or scene.task == BOUND:
        for k in range(scene.candidate_count):
            _examine(scene, at(scene.candidates, PAIR * k))
    else:
        _refit(scene)
        _traverse(scene)
    return 0


@loop
def _examine(scene: Any, pair: Any) -> None:
    x, edges = points(scene.x, pair[0], pair[1], pair[2], pair[3]), word(pair[4])
    if scene.task == BOUND:
        p = points(scene.step, pair[0], pair[1], pair[2], pair[3])
        scene.bound = safe_fraction(x, p, edges, scene.reach, scene.bound)
        return
    gap, dimension, (i, j, k, m) = closest(x, edges)
    if dot(gap, gap) < scene.reach**2:
        _report(scene, pair[i], pair[j], pair[k], pair[m], 3 * edges + dimension)


@loop
def _report(scene: Any, i: int, j: int, k: int, m: int, kind: int) -> None:
    if scene.count < scene.capacity:
        row = at(scene.results, PAIR * scene.count)
        row[0], row[1], row[2], row[3], row[4] = i, j, k, m, kind
    scene.count += 1


@loop
def _span(scene: Any, i: int, j: int, axis: int) -> tuple[float, float]:
    """Of an edge over the whole step, grown by half the reach."""
    a, b = scene.x[3 * i + axis], scene.x[3 * j + axis]
    c, d = a + scene.step[3 * i + axis], b + scene.step[3 * j + axis]
    low, high = min(min(a, b), min(c, d)), max(max(a, b), max(c, d))
    return low - scene.reach / 2, high + scene.reach / 2


@loop
def _refit(scene: Any) -> None:
    for node in range(2 * scene.leaves - 1, 0, -1):
        box = at(scene.boxes, 6 * node)
        for axis in range(3):
            first, second = (np.inf, -np.inf), (np.inf, -np.inf)
            if node < scene.leaves:
                children = at(scene.boxes, 12 * node + axis)
                first, second = (children[0], children[3]), (children[6], children[9])
            elif scene.triangles[3 * (node - scene.leaves)] >= 0:
                corners = at(scene.triangles, 3 * (node - scene.leaves))
                first = _span(scene, corners[0], corners[1], axis)
                second = _span(scene, corners[2], corners[2], axis)
            box[axis], box[3 + axis] = min(first[0], second[0]), max(first[1], second[1])


@loop
def _push(scene: Any, top: int, i: int, j: int) -> int:
    a, b = at(scene.boxes, 6 * i), at(scene.boxes, 6 * j)
    meet = (scene.groups[i] == APART) | (scene.groups[i] != scene.groups[j])
    for axis in range(3):
        meet &= (a[axis] <= b[3 + axis]) & (b[axis] <= a[3 + axis])
    scene.stack[top], scene.stack[top + 1] = i, j
    return top + 2 * meet


@loop
def _traverse(scene: Any) -> None:
    """Both nodes of a pair are always at one depth."""
    top, leaves = _push(scene, 0, 1, 1), scene.leaves
    while top and scene.visits > 0:
        top, scene.visits = top - 2, scene.visits - 1
        i, j = word(scene.stack[top]), word(scene.stack[top + 1])
        if i < leaves:
            for child in range(4):
                if i != j or child != 2:
                    top = _push(scene, top, 2 * i + (child >> 1), 2 * j + (child & 1))
        elif i != j:
            _meet(scene, i - leaves, j - leaves, True)
            _meet(scene, j - leaves, i - leaves, False)


@loop
def _meet(scene: Any, first: int, second: int, with_edges: bool) -> None:
    """What the first triangle owns, against the second."""
    own, other = at(scene.triangles, 3 * first), at(scene.triangles, 3 * second)
    a, b, c = other[0], other[1], other[2]
    for corner in range(3):
        p, q = own[corner], own[(corner + 1) % 3]
        free = (p != a) & (p != b) & (p != c)
        has_edge = scene.owned[first] >> (3 + corner) & 1
        if scene.task == CROSS:
            if has_edge and free and (q != a) & (q != b) & (q != c):
                x = points(scene.x, p, a, b, c)
                if pierces(x[0], point(scene.x, q), x[1], x[2], x[3]):
                    _report(scene, p, q, a, b, c)
            continue
        if free and scene.owned[first] >> corner & 1 and _may_reach(scene, p, p, second):
            _consider(scene, p, a, b, c, 0)
        if with_edges and has_edge and _may_reach(scene, p, q, second):
            for side in range(3):
                r, s = other[side], other[(side + 1) % 3]
                apart = (p != r) & (p != s) & (q != r) & (q != s)
                if apart and scene.owned[second] >> (3 + side) & 1:
                    _consider(scene, p, q, r, s, 1)


@loop
def _may_reach(scene: Any, i: int, j: int, leaf: int) -> bool:
    box, meet = at(scene.boxes, 6 * (scene.leaves + leaf)), True
    for axis in range(3):
        low, high = _span(scene, i, j, axis)
        meet &= (low <= box[3 + axis]) & (box[axis] <= high)
    return meet


@loop
def _consider(scene: Any, i: int, j: int, k: int, m: int, edges: int) -> None:
    x = points(scene.x, i, j, k, m)
    end, gap = moved(x, 1.0, points(scene.step, i, j, k, m)), closest(x, edges)[0]
    if not clearance(x, end, edges, gap) > scene.reach * np.sqrt(dot(gap, gap)):
        _report(scene, i, j, k, m, edges)
