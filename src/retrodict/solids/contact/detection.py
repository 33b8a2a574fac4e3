"""Collision detection for Newton's method: which pairs are in contact, and how far a step may go.

Candidate pairs come from the BVH with a margin, and are reused until some vertex has strayed beyond
it, as the neighbour lists of molecular dynamics are (Verlet lists).
"""

from collections.abc import Sequence
from operator import is_
from typing import NamedTuple

import numpy as np

from ...energy.assembly.connectivity import IndexTable, IndexTables
from ...graph.graph import Floats, Indices
from ...kernels.cuda.runtime import fetch, is_remote, put
from ...linalg.pattern import Rows
from .bvh import BVH
from .intersections import CollisionMesh, check_start

_MARGIN = 0.15  # Of an edge: how far vertices may stray before candidates are gathered again.
_KEPT = 0.1  # The share of its distance from a plane that a vertex keeps over a step.


class _Geometry(NamedTuple):
    """A finder's arrays. `x` has the obstacles' vertices after the bodies'."""

    x: Floats
    normals: Floats
    offsets: Floats
    distance: float

    def heights(self, vertices: Indices) -> Floats:
        """Of each of these, above each plane."""
        return self.x.take(vertices, axis=0) @ self.normals.T - self.offsets


def _geometry(arrays: Sequence[Floats]) -> _Geometry:
    x = (arrays[4] + arrays[0]).reshape(-1, 3)
    obstacles, planes = (a.reshape(-1, 4)[1:] for a in arrays[1:3])
    x = np.concatenate([x, obstacles[:, :3]]) if len(obstacles) else x
    return _Geometry(x, planes[:, :3], planes[:, 3], float(arrays[3][0]))


class _RecentPairs(NamedTuple):
    """A recent result. Its arrays are matched by identity first, and then by their copies."""

    arrays: Sequence[Floats]
    copies: Sequence[Floats]
    tables: IndexTables


class _Candidates(NamedTuple):
    """All pairs that come near on the straight path from x along `step`."""

    x: Floats
    step: Floats  # Without its mean.
    distance: float
    pairs: Rows

    def cover(self, x: Floats, distance: float, margin: float) -> bool:
        """Whether, but for a translation, every vertex is within the margin of a point on it."""
        stray = x - self.x
        stray -= np.einsum("ij->j", stray) / len(stray)
        if length := float(np.vdot(self.step, self.step)):
            stray -= min(max(float(np.vdot(stray, self.step) / length), 0.0), 1.0) * self.step
        farthest = float(np.einsum("ij,ij->i", stray, stray).max())
        return distance == self.distance and farthest <= margin**2


class CollisionDetector:
    """The `Finder` of contact.

    Its arrays are the displacements, the obstacles' rows, the planes' rows, the contact distance,
    and the origins of the displacements.

    Args:
        parts: The bodies, and then the obstacles that are meshes.
        bvh: Over their triangles, or None if no two can touch.
        exposed: The vertices that planes can touch.
    """

    def __init__(self, parts: Sequence[CollisionMesh], bvh: BVH | None, exposed: Indices) -> None:
        self._parts, self._host = parts, (bvh, exposed)
        self._bvh, self._exposed = bvh, exposed  # Where the last arrays were.
        self._candidates: _Candidates | None = None
        self._known: list[_RecentPairs] = []  # The latest first.

    def _follow(self, x: Floats) -> None:
        """Move to the GPU, if the arrays are there."""
        if is_remote(x) and not is_remote(self._exposed):
            from .cuda.bvh import DeviceBVH

            self._bvh = self._bvh and DeviceBVH(self._bvh)
            self._exposed = put(self._exposed)

    def check(self, arrays: Sequence[Floats]) -> None:
        """Refuse a start that intersects. This happens once, on the host."""
        (bvh, exposed), values = self._host, _geometry([fetch(array) for array in arrays])
        check_start(self._parts, bvh, values.x, exposed, values.heights(exposed))

    def tables(self, arrays: Sequence[Floats]) -> IndexTables:
        for known in self._known:
            if all(map(is_, known.arrays, arrays)):
                self._known = [known, *[other for other in self._known if other is not known]]
                return known.tables
        self._follow(arrays[0])
        same = (k.tables for k in self._known if all(map(np.array_equal, k.copies, arrays)))
        tables = next(same, None) or self._find(_geometry(arrays), len(arrays[0]) // 3)
        self.restore(arrays, tables)
        return tables

    def restore(self, arrays: Sequence[Floats], tables: IndexTables) -> None:
        copies = [array.copy() for array in arrays]
        self._known = [_RecentPairs(arrays, copies, tables), *self._known[:3]]

    def _find(self, values: _Geometry, own: int) -> IndexTables:
        vertex, plane = np.nonzero(values.heights(self._exposed) < values.distance)
        found: dict[str, np.ndarray] = {"vertex": self._exposed[vertex, None]}
        found["plane"] = plane[:, None] + 1
        if (bvh := self._bvh) is not None:
            x, known, margin = values.x, self._candidates, _MARGIN * bvh.edge
            if known is None or not known.cover(x, values.distance, margin):
                pairs = bvh.near(x, values.distance + 2 * margin)
                self._candidates = known = _Candidates(x.copy(), 0 * x, values.distance, pairs)
            pairs = bvh.classified(x, known.pairs, values.distance)
            corners, found["kind"] = pairs[:, :4], pairs[:, 4:]
            # In an obstacle's place stands one of the pair's own vertices, with no weight.
            found["corners"] = np.where(corners < own, corners, corners.min(axis=1, keepdims=True))
            found["obstacle"] = np.maximum(corners - own + 1, 0)
        for *_, tables in self._known[:2]:  # What is built on the same tables need not be again.
            if all(np.array_equal(tables[name].indices, rows) for name, rows in found.items()):
                return tables
        return {name: IndexTable(rows) for name, rows in found.items()}

    def step_bound(self, arrays: Sequence[Floats], step: Floats) -> float:
        self._follow(step)
        values, step = _geometry(arrays), step.reshape(-1, 3)
        if not np.isfinite(step).all():
            return 0.0
        heights = values.heights(self._exposed)
        falls = -step.take(self._exposed, axis=0) @ values.normals.T
        room = heights - _KEPT * np.minimum(heights, 9 * values.distance)
        bound = float((room / np.maximum(falls, room)).min()) if room.size else 1.0
        if (bvh := self._bvh) is None:
            return bound
        x, distance, margin = values.x, values.distance, _MARGIN * bvh.edge
        step = np.concatenate([step, np.zeros_like(x[len(step) :])])
        known = self._candidates
        if not (known and all(known.cover(end, distance, margin) for end in (x, x + bound * step))):
            relative = step - step.mean(axis=0)
            while (pairs := bvh.swept(x, bound * relative, distance + 2 * margin)) is None:
                if bound * np.abs(relative).max() < margin / 4:
                    pairs = bvh.near(x, distance + 3 * margin)
                    break
                bound /= 4
            self._candidates = known = _Candidates(x.copy(), bound * relative, distance, pairs)
        return bvh.bound(x, step, known.pairs, distance, bound)
