"""Fields: long runs of coupled states in one unit, such as a grid's cells or a chain's links.

Step control needs them, since ahead of a front the states are as small as can be. They are read off
the Jacobian. Two states have one unit if they enter some rate with like coefficients, or if some
state enters their two rates alike. A mistake that parts a field costs steps, and no accuracy.
"""

import numpy as np

from ....errors import DataError, TraceError
from ....graph.derivatives import Steep
from ....graph.function import Function, extract
from ....graph.graph import Floats, Graph, Indices
from ....graph.sparse import TooDense, sparse_jacobian
from ...model.system import System

_DEPTH = 12  # A field is at least so many couplings long.
_ALIKE = 8.0  # The ratio of two like coefficients is below this.
_TERMS, _TERMS_EACH = 1e6, 30  # Allowed for the Jacobian, and for each operation of the model.


def fields_of(system: System, t: float, numbers: Floats) -> Floats | None:
    """For each state, the first state of its field, or itself. None if there is no front to fear.

    `numbers` are the states at the start, and then p.
    """
    n = system.n
    if n <= _DEPTH:
        return None
    sizes, p = np.abs(numbers[:n]), numbers[n:][: system.latched_size]
    if np.count_nonzero(sizes <= 1e-4 * sizes.max()) < _DEPTH // 2:
        return None
    if (found := system.kept("couplings", lambda: _couplings(system))) is None:
        return None
    # Coefficients that are alike at two sizes of the state are not so by chance.
    jacobian, rows, columns = found
    uneven = (sizes.max() or 1.0) * (1 + 0.2 * np.sin(np.arange(system.observed) ** 2.0))
    with np.errstate(all="ignore"):
        logs = np.log(np.abs([jacobian(t, size * uneven, p)[0] for size in (1, 1e-6)]))
    usable = np.isfinite(logs).all(axis=0)
    rows, columns, logs = rows[usable], columns[usable], logs[:, usable]
    pairs = np.hstack([_alike(rows, columns, logs), _alike(columns, rows, logs)])
    first = _first_of_components(pairs[:, (pairs < n).all(axis=0)], n)
    long = _depths(np.array([rows, columns]), first, system.observed) >= _DEPTH
    return np.where(long[first], first, np.arange(n)).astype(float) if long.any() else None


def _couplings(system: System) -> tuple[Function, Indices, Indices] | None:
    """(t, y, p) to the entries of the Jacobian of the rates and constraints, and their places."""
    graph = Graph()
    inputs = [graph.symbols(size) for size in (1, system.observed, system.latched_size)]
    outputs, most = system.coupled(graph, *inputs), _TERMS + _TERMS_EACH * system.latched.work
    try:
        rows, columns, slots, _ = sparse_jacobian(
            graph, 0, inputs[1], outputs, Steep.DROP, bordered=True, most=most
        )
    except (TooDense, DataError, TraceError):
        return None
    local = np.maximum(rows, columns) < system.observed  # A mean or a total makes no neighbours.
    return extract(graph, inputs, [slots[local]])[0], rows[local], columns[local]


def _alike(lines: Indices, members: Indices, logs: Floats) -> Indices:
    """The pairs of members whose coefficients in one line of the matrix are alike."""
    order = np.lexsort((logs[0], lines))
    close = (np.abs(np.diff(logs[:, order])) < np.log(_ALIKE)).all(axis=0)
    chosen = np.flatnonzero(close & (np.diff(lines[order]) == 0))
    return members[order[[chosen, chosen + 1]]]


def _adjacency(pairs: Indices, size: int) -> object:
    from scipy.sparse import csr_array  # A small model need not wait for it.

    return csr_array((np.ones(pairs.shape[1]), tuple(pairs.astype(np.int32))), (size, size))


def _first_of_components(pairs: Indices, size: int) -> Indices:
    from scipy.sparse.csgraph import connected_components

    labels = connected_components(_adjacency(pairs, size), directed=False)[1]
    return np.unique(labels, return_index=True)[1][labels]


def _depths(couplings: Indices, first: Indices, size: int) -> Floats:
    """For the first state of each group, how many couplings its farthest member is from it.

    Of several groups that lie over each other, the nearest first state serves. One with few
    members has none, so that it gives the others no short cut.
    """
    from scipy.sparse.csgraph import dijkstra

    depths, large = np.zeros(len(first)), np.bincount(first, minlength=len(first)) > _DEPTH // 2
    if large.any():
        graph, sources = _adjacency(couplings, size), np.flatnonzero(large)
        hops = dijkstra(graph, False, sources, unweighted=True, min_only=True)[: len(first)]
        np.maximum.at(depths, first, np.where(large[first], hops, 0))
    return depths
