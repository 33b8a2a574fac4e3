"""Fill-reducing orders of a symmetric graph's vertices, for sparse factorisations.

Minimum degree suits networks and small grids, Cuthill-McKee slender bodies, and nested dissection
large or compact ones.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.sparse import csr_array, diags_array
from scipy.sparse.csgraph import breadth_first_order, reverse_cuthill_mckee
from scipy.sparse.linalg import spilu

from ..graph.graph import Indices
from ..kernels.kernel import Kernel
from ..kernels.loops import native_loop
from ..runtime.interrupts import aside
from ..runtime.parallel import checkpoint
from .native.state import Dissection

Ordering = Callable[[csr_array], Indices]  # From a graph to its vertices, in order.

_MAX_LEVELS = 200  # Each is a tenth smaller than the last, so no graph has more.


def undirected(directed: csr_array) -> csr_array:
    """With each link both ways, and with the 32-bit indices that SuperLU and native loops take."""
    graph = csr_array(directed + directed.T)
    graph.indices, graph.indptr = (x.astype(np.int32) for x in (graph.indices, graph.indptr))
    return graph


def hubs_last(ordering: Ordering, graph: csr_array) -> Indices:
    """Vertices that are linked to very many would mislead any ordering, and belong at the end."""
    degrees = np.diff(graph.indptr)
    hubs = degrees > max(10 * np.sqrt(len(degrees)), 50)
    if not hubs.any():
        return ordering(graph).astype(np.intp)
    if len(rest := np.flatnonzero(~hubs)):
        rest = rest[ordering(undirected(graph[rest][:, rest]))]
    return np.append(rest, np.flatnonzero(hubs))


def minimum_degree(graph: csr_array) -> Indices:
    """SuperLU's. SciPy gives the order only with factors, so ask for ones that drop everything."""
    dominant = undirected(graph + diags_array(1e3 * (1.0 + np.diff(graph.indptr)))).T
    options = {"SymmetricMode": True}
    drop = partial(spilu, dominant, 0.9, 1, None, "MMD_AT_PLUS_A", 0.0, options=options)
    return aside([lambda: drop().perm_c.argsort()])[0]


def cuthill_mckee(graph: csr_array) -> Indices:
    """Reversed, and from both ends, so that the two halves of a beam are independent."""
    order = reverse_cuthill_mckee(graph, symmetric_mode=True)
    opposite = breadth_first_order(graph, order[0], return_predecessors=False)[::-1]
    visits = np.concatenate([order[: len(order) // 2], opposite, order])
    return visits[np.sort(np.unique(visits, return_index=True)[1])]


def nested_dissection(graph: csr_array) -> Indices:
    """In a part that is too small to split, the vertices with the fewest links come first."""
    size = graph.shape[0]
    order = np.argsort(np.diff(graph.indptr), kind="stable").astype(np.int32)
    parts, heap, slots, gains, moves = np.zeros((5, 2 * size + 2), np.int32)
    parts[1] = size
    job = Dissection(pending=1, room=8 * graph.nnz + 16 * size)
    job.hold(starts=graph.indptr, links=graph.indices, order=order, parts=parts)
    job.hold(rank=order.argsort().astype(np.int32), pool=np.empty(job.room, np.int32))
    job.hold(levels=np.zeros(_MAX_LEVELS, np.int64), totals=np.zeros(3, np.int64))
    job.hold(heap=heap, slots=slots, gains=gains, moves=moves)
    loop = native_loop("linalg.native.dissection", "dissect", "nested dissection")
    dissect = Kernel(loop.address, state=job).bind()
    while job.pending:
        checkpoint()
        dissect()
    return order.astype(np.intp)
