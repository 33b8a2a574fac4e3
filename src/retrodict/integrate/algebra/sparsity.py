"""Which unknowns each equation reads, and Jacobians that compute no more than that.

A set of unknowns is a Python integer, with one bit for each. All functions take (t, y, p).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...graph.derivatives import forward
from ...graph.function import Function, extract
from ...graph.graph import ONE, ZERO, Graph, Indices
from ...graph.structure import SEARCH
from ..dependence import flow

Mask = NDArray[np.bool_]


class Jacobian(NamedTuple):
    """The entries that are not structurally zero, row by row."""

    function: Function
    rows: Indices
    columns: Indices


def _bits(function: Function, unknowns: Indices, through_jumps: bool) -> np.ndarray:
    bits = np.zeros(len(function.values), object)
    bits[function.inputs[1][unknowns]] = [1 << j for j in range(len(unknowns))]
    return flow(function, bits, through_jumps)


def reads(function: Function, unknowns: Indices, through_jumps: bool = True) -> np.ndarray:
    """For each entry of the first output, the set of these entries of y that it depends on."""
    return _bits(function, unknowns, through_jumps)[function.outputs[0]]


def jumps_with(function: Function, unknowns: Indices) -> np.ndarray:
    """As `reads`, but only by way of a comparison, a floor or a table's knots."""
    bits = _bits(function, unknowns, True)
    jumping = np.zeros_like(bits)
    for block in function.blocks:
        if block.op is SEARCH or (block.op.elementwise and block.op.jumps):
            jumping[block.span] = bits[block.span]
    return flow(function, jumping, True)[function.outputs[0]]


def as_mask(sets: np.ndarray, size: int) -> Mask:
    """A row for each set."""
    width = -(-size // 8)
    packed = np.frombuffer(b"".join([s.to_bytes(width, "little") for s in sets]), np.uint8)
    return np.unpackbits(packed.reshape(-1, width), axis=1, count=size, bitorder="little") != 0


def _colours(pattern: Mask) -> Indices:
    """Columns of one colour share no row, so one tangent serves them all.

    Curtis, Powell & Reid (1974).
    """
    taken: list[int] = []
    colours = []
    for column in np.packbits(pattern.T, axis=1):
        rows = int.from_bytes(column.tobytes(), "little")
        colour = next((c for c, used in enumerate(taken) if not used & rows), len(taken))
        if colour == len(taken):
            taken.append(0)
        taken[colour] |= rows
        colours.append(colour)
    return np.array(colours)


def jacobian(function: Function, unknowns: Indices) -> Jacobian:
    """Of the first output, by these entries of y."""
    pattern = as_mask(reads(function, unknowns, through_jumps=False), len(unknowns))
    colours, graph = _colours(pattern), Graph()
    inputs = [graph.symbols(len(slots)) for slots in function.inputs]
    seeds = np.where(np.arange(colours.max() + 1)[:, None] == colours, ONE, ZERO)
    _, tangents = forward(graph, 0, inputs[1][unknowns], seeds, function.inline(graph, *inputs)[0])
    rows, columns = np.nonzero(pattern & (tangents[colours].T != ZERO))
    return Jacobian(extract(graph, inputs, [tangents[colours[columns], rows]])[0], rows, columns)
