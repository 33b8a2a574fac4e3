"""The BVH on a GPU: its queries take and give CuPy's arrays. `collisions.cu` has the kernels."""

from functools import cache
from types import ModuleType

import numpy as np

from ....graph.function import Function, define
from ....graph.graph import Floats
from ....kernels.cuda.runtime import Launch, cupy, fetch, kernel, put, text_beside
from ....kernels.cuda.source import c_function
from ....linalg.pattern import Rows
from ....trace.array import Traced, lift
from ....trace.python.adapt import as_users_code
from ....trace.symbolic.model import trace_model
from ....trace.tape import recording, suspended
from ..bvh import BVH
from ..native import ccd, distances
from ..native.state import APART, PAIR

_MOST_VISITS = 20_000  # Of one leaf, to nodes that are no smaller.


def _closest(edges: int) -> Function:
    """The CPU's own function, traced through all its branches."""

    def body(x: Traced) -> Traced:
        gap, dimension, order = as_users_code(distances.closest)(tuple(map(tuple, x)), edges)
        return lift([*gap, dimension, *order])

    with suspended(), recording() as tape:
        model = trace_model(tape, body, [np.eye(4, 3)])
        constants = tape.graph.value(model.parameters)
    return define(
        lambda graph, x: np.split(
            model.function.inline(graph, x, graph.constants(constants))[0], [3, 4]
        ),
        12,
    )


@cache
def _kernels(library: ModuleType) -> dict[str, Launch]:
    numbers = {"PAIR": PAIR, "APART": APART, "KEPT": ccd.KEPT, "MAX_ADVANCES": ccd.MAX_ADVANCES}
    parts = [f"#define {name} ({value})\n" for name, value in numbers.items()]
    parts += [c_function(f"closest_{edges}", _closest(edges)) for edges in (0, 1)]
    text = "".join(parts) + text_beside(__file__, "collisions.cu")
    return {n: kernel(text, n) for n in ("fit_leaves", "fit_level", "gather", "classify", "bound")}


class DeviceBVH(BVH):
    """With the tree of a surface on the host. The order of the pairs that it finds is not fixed."""

    def __init__(self, bvh: BVH) -> None:
        vars(self).update(vars(bvh))
        self._tree = {name: put(array) for name, array in bvh._tree.items()}
        self._kernels = _kernels(cupy())

    def _gather(
        self, task: int, x: Floats, step: Floats, reach: float, visits: int, capacity: int
    ) -> tuple[Rows, int] | None:
        xp, leaves, launch = cupy(), self._leaves, self._kernels
        boxes, counts = xp.empty(12 * leaves), xp.zeros(2, np.uint64)
        results = xp.empty((capacity, PAIR), np.int32)
        launch["fit_leaves"](leaves, self._tree["triangles"], x, step, reach, boxes)
        for level in range(1, leaves.bit_length()):
            launch["fit_level"](leaves >> level, boxes)
        tree = *self._tree.values(), boxes
        visits = min(visits, _MOST_VISITS)
        launch["gather"](leaves, *tree, x, step, reach, visits, results, capacity, counts)
        count, exhausted = fetch(counts).tolist()
        return None if exhausted else (results, count)

    def classified(self, x: Floats, candidates: Rows, reach: float) -> Rows:
        results = np.empty_like(candidates)
        self._kernels["classify"](len(candidates), candidates, x, reach, results)
        return results[results[:, 4] >= 0]

    def bound(self, x: Floats, step: Floats, candidates: Rows, reach: float, limit: float) -> float:
        bits = cupy().full(1, np.float64(limit).view(np.int64), np.int64)
        self._kernels["bound"](len(candidates), candidates, x, step, reach, limit, bits)
        return float(fetch(bits).view(float)[0])
