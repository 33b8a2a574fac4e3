"""A bounding volume hierarchy (BVH) of axis-aligned boxes over triangles, and its queries.

`near`, `swept` and `crossings` are the broad phase, and `classified` and `bound` the narrow one. A
pair is a vertex and a triangle, or two edges; `native/state.py` gives its layout.
"""

import numpy as np

from ...errors import DataError
from ...graph.graph import Floats, Indices
from ...kernels.kernel import Kernel
from ...kernels.loops import native_loop
from ...linalg.pattern import Rows
from ..mesh.topology import labels
from .native.state import APART, BOUND, CLASSIFY, CROSS, GATHER, PAIR, CollisionQuery

Arrays = dict[str, np.ndarray]  # By the names of the query's fields.

MAX_PAIRS = 20_000_000
_VISITS = 1000  # For each triangle, in the search along a step. A still surface needs about 30.


class BVH:
    """Triangles on some of the points. Those of one group, unless it is `APART`, never touch.

    The tree is built once, on the points as they are given, and refitted for each search.
    """

    def __init__(self, points: Floats, triangles: Indices, groups: Indices) -> None:
        self.triangles, self.vertices = triangles, np.unique(triangles)
        sides = triangles[:, [[0, 1], [1, 2], [2, 0]]].reshape(-1, 2)
        self.edge = float(np.median(np.linalg.norm(np.subtract(*points[sides.T]), axis=1)))
        # Each vertex and edge is tested through one triangle only, which owns it.
        owned = np.hstack([_first(triangles.ravel()), _first(labels(sides))]) @ 2 ** np.arange(6)

        self._leaves = leaves = 1 << (len(triangles) - 1).bit_length()
        places = np.arange(len(triangles)) * leaves // len(triangles)
        order = _halved(points[triangles].mean(axis=1), places, leaves)
        self._tree = {
            "triangles": np.full((leaves, 3), -1, np.int32),
            "owned": np.zeros(leaves, np.int32),
            "groups": np.empty(2 * leaves, np.int32),
        }
        self._tree["triangles"][places] = triangles[order]
        self._tree["owned"][places] = owned[order]
        level = groups[order][np.searchsorted(places, np.arange(leaves), side="right") - 1]
        while len(level):
            self._tree["groups"][len(level) : 2 * len(level)] = level
            level = np.where(level[:-1:2] == level[1::2], level[1::2], APART)

    def _run(self, task: int, arrays: Arrays, **numbers: float) -> CollisionQuery:
        memory = {**self._tree, **arrays}
        assert all(array.flags.c_contiguous for array in memory.values())
        query = CollisionQuery(task=task, leaves=self._leaves, **numbers)
        query.hold(**memory)
        loop = native_loop("solids.contact.native.bvh", "collide", "collision detection")
        Kernel(loop.address, state=query)()
        return query

    def _gather(
        self, task: int, x: Floats, step: Floats, reach: float, visits: int, capacity: int
    ) -> tuple[Rows, int] | None:
        """As many results as fit, and the number of all. None if the visits run out."""
        results = np.empty((capacity, PAIR), np.int32)
        stack = np.empty(8 * self._leaves.bit_length() + 4, np.int32)
        memory: Arrays = {"x": x, "step": step, "stack": stack, "results": results}
        memory["boxes"] = np.empty(12 * self._leaves)
        query = self._run(task, memory, reach=reach, capacity=capacity, visits=visits)
        return (results, query.count) if query.visits > 0 else None

    def _search(self, task: int, x: Floats, step: Floats, reach: float, visits: int) -> Rows | None:
        capacity = min(16 * self._leaves, MAX_PAIRS)
        while capacity <= MAX_PAIRS and (
            found := self._gather(task, x, step, reach, visits, capacity)
        ):
            results, count = found
            if count <= capacity:
                return results[:count].copy()
            capacity = count
        return None

    def _still(self, task: int, x: Floats, reach: float) -> Rows:
        found = self._search(task, x, np.zeros_like(x), reach, MAX_PAIRS + 100 * self._leaves)
        if found is None:
            raise DataError(
                f"More than {MAX_PAIRS:,} pairs are close enough to touch. The contact `distance` "
                f"should be well below the length of an edge, which is about {self.edge:.3g}."
            )
        return found

    def near(self, x: Floats, reach: float) -> Rows:
        """The pairs within `reach`."""
        return self._still(GATHER, x, reach)

    def swept(self, x: Floats, step: Floats, reach: float) -> Rows | None:
        """At least the pairs that come within `reach` on the way; None if that is too long."""
        return self._search(GATHER, x, step, reach, _VISITS * max(len(self.triangles), 1000))

    def crossings(self, x: Floats) -> Rows:
        """The two vertices of each edge that passes through a triangle, and then its three."""
        return self._still(CROSS, x, 0.0)

    def classified(self, x: Floats, candidates: Rows, reach: float) -> Rows:
        """Those within `reach`, each in the order and with the kind that `barrier.gap` takes."""
        count = len(candidates)
        results = np.empty((count, PAIR), np.int32)
        memory: Arrays = {"x": x, "candidates": candidates, "results": results}
        query = self._run(CLASSIFY, memory, reach=reach, capacity=count, candidate_count=count)
        return results[: query.count]

    def bound(self, x: Floats, step: Floats, candidates: Rows, reach: float, limit: float) -> float:
        """CCD: the fraction of a step, up to `limit`, over which none of the candidates meet."""
        memory: Arrays = {"x": x, "step": step, "candidates": candidates}
        count = len(candidates)
        return self._run(BOUND, memory, reach=reach, bound=limit, candidate_count=count).bound


def _first(keys: Indices) -> np.ndarray:
    """Where each key first appears, in rows of three."""
    first = np.zeros(len(keys), bool)
    first[np.unique(keys, return_index=True)[1]] = True
    return first.reshape(-1, 3)


def _halved(centres: Floats, places: Indices, leaves: int) -> Indices:
    """The leaves' order: each node's triangles are split at the median of their longest axis."""
    order = np.arange(len(centres))
    for shift in range(leaves.bit_length() - 1, 0, -1):
        _, starts, nodes = np.unique(places >> shift, return_index=True, return_inverse=True)
        now = centres[order]
        sides = np.maximum.reduceat(now, starts) - np.minimum.reduceat(now, starts)
        order = order[np.lexsort([now[np.arange(len(now)), sides.argmax(axis=1)[nodes]], nodes])]
    return order
