"""Assembly at quadrature points, for elements too large to be one straight-line function.

It is the operator decomposition of libCEED and MFEM. Rows are gathered for each cell, a constant
basis B takes them to its points, a compiled function D acts on each point, and Bᵀ takes the results
back. Only D is differentiated, so a cell's matrix is Σ Bᵀ D′ B, as one product of dense matrices.
"""

from collections.abc import Iterator, Sequence
from functools import cache, lru_cache

import numpy as np
from scipy.linalg import block_diag

from ...graph.function import Function, define
from ...graph.graph import Floats
from ...kernels.cuda.runtime import is_remote, namespace, put
from ...linalg.pattern import Rows
from . import element_functions as functions
from .connectivity import Basis, Projection, RowAccess, ScatterTarget
from .element_loop import run_elements

_BATCH = 2**19  # Numbers in the arrays of the cells that are handled together.
_BATCH_ON_GPU = 2**25


def run_points(
    function: Function,
    count: int,
    inputs: Sequence[RowAccess],
    arrays: Sequence[Floats],
    targets: Sequence[ScatterTarget],
    weight: float,
) -> None:
    """As `run_elements`, for `count` points. An access with no basis has a row for each point."""
    xp, size = namespace(arrays[0]), sum(map(len, function.inputs + function.outputs))
    for cells, points in _batches(count, inputs, size, is_remote(arrays[0])):
        length, local = points.stop - points.start, []
        for target in targets:
            if target.basis is not None:
                width = target.basis.rows * target.width
                target = ScatterTarget(xp.zeros(length * width), width, None, target.first)
            elif not target.shared:
                target = target._replace(values=_part(target.values, points, target.width))
            local.append(target)
        given = _given(function, inputs, arrays, cells, points)
        run_elements(function, length, *given, local, weight)
        for target, results in zip(targets, local, strict=True):
            if target.basis is not None and target.rows is not None:
                table = target.basis.matrix(is_remote(results.values))
                by_node = table.T @ results.values.reshape(-1, len(table), target.width)
                _scatter(by_node, target.values, target.rows[cells])


def add_matrices(
    function: Function,
    count: int,
    inputs: Sequence[RowAccess],
    arrays: Sequence[Floats],
    bases: tuple[tuple[Basis, ...], tuple[Basis, ...]],
    target: ScatterTarget,
    weight: float,
    project: Projection | None,
) -> None:
    """Add each cell's Σ Bᵀ D′ B to the blocks of a matrix. `function` gives D′, block by block.

    Args:
        bases: Those of the rows of D′, and of its columns.
    """
    assert target.blocks is not None
    assert not target.blocks.by_rows
    xp, remote, width = namespace(arrays[0]), is_remote(arrays[0]), len(function.outputs[0])
    products, block = put(_products(*bases), remote), target.blocks.height * target.width
    size = width + len(products) * block // bases[0][0].points
    for cells, points in _batches(count, inputs, size, remote):
        length = points.stop - points.start
        slopes = ScatterTarget(xp.zeros(length * width), width, None)
        given = _given(function, inputs, arrays, cells, points)
        run_elements(function, length, *given, [slopes], weight, project)
        matrices = products @ slopes.values.reshape(-1, products.shape[1], block)
        _scatter(matrices, target.values, target.blocks.places[cells])


def _batches(
    count: int, inputs: Sequence[RowAccess], size: int, remote: bool
) -> Iterator[tuple[slice, slice]]:
    """Runs of cells, and of their points, each of which has `size` numbers."""
    each = next(access.basis.points for access in inputs if access.basis is not None)
    cells, step = count // each, 1 + (_BATCH_ON_GPU if remote else _BATCH) // (size * each)
    for first in range(0, cells, step):
        last = min(first + step, cells)
        yield slice(first, last), slice(first * each, last * each)


def _given(
    function: Function,
    inputs: Sequence[RowAccess],
    arrays: Sequence[Floats],
    cells: slice,
    points: slice,
) -> tuple[list[RowAccess], list[Floats]]:
    """The function's inputs at these points, each as an array of its own."""
    accesses, given, remote = [], [], is_remote(arrays[0])
    for i, (access, slots) in enumerate(zip(inputs, function.inputs, strict=True)):
        values, shared = arrays[access.array], access.shared
        if i not in functions.read_inputs(function):
            values, shared = namespace(values).zeros(len(slots)), True
        elif access.basis is not None and (rows := access.indices(remote)) is not None:
            nodal = values.reshape(-1, access.width).take(rows[cells], axis=0)
            values = (access.basis.matrix(remote) @ nodal).reshape(-1)
        elif not shared:
            values = _part(values, points, access.width)
        accesses.append(RowAccess(i, len(slots), shared=shared))
        given.append(values)
    return accesses, given


def _part(values: Floats, rows: slice, width: int) -> Floats:
    return values[rows.start * width : rows.stop * width]


@lru_cache(16)
def _products(rows: tuple[Basis, ...], columns: tuple[Basis, ...]) -> Floats:
    """The map from the blocks of D′ at all points of a cell to the blocks of its matrix."""
    left, right = (
        np.array([block_diag(*at_point) for at_point in zip(*[b.table for b in side], strict=True)])
        for side in (rows, columns)
    )
    products = np.einsum("qra,qsb->abqrs", left, right)
    return np.ascontiguousarray(products.reshape(left.shape[2] * right.shape[2], -1))


def _scatter(values: Floats, target: Floats, rows: Rows) -> None:
    """Add values shaped (cells, rows, width) to those rows of a flat array."""
    width, flat = values.shape[2], rows.reshape(-1, 1)
    copied = [RowAccess(0, width)], [values.reshape(-1)], [ScatterTarget(target, width, flat)]
    run_elements(_identity(width), len(flat), *copied)


@cache
def _identity(width: int) -> Function:
    return define(lambda graph, row: [row], width)
