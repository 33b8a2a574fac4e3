"""Point location: the cell that holds a point, its reference coordinates, and the field there."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from ...errors import DataError
from ...graph.graph import Floats, Indices
from ...trace.array import asarray, concrete, has_traced
from ...trace.library.routines import Routine
from ..checks import numbers, present, some
from ..discretisation import Discretisation
from ..elements.element import Element
from ..materials.tensors import inverse

# A point of a curved surface lies outside the flat faces that stand for it. So a point may be
# outside by this share of a cell's diagonal, and by this much in reference coordinates.
_NEAR, _NEAR_IN_REFERENCE = 0.04, 0.25
_ITERATIONS = 12
_PAIRS = 2**16  # Of a point and a cell, that are tested together.


class NodalField(NamedTuple):
    """On one body: a row of `values` for each node of `cells`, after any frames."""

    space: Discretisation
    element: Element
    cells: Indices
    values: Floats


def interpolated(given: ArrayLike, fields: Sequence[NodalField]) -> Floats:
    """A row for each of these points of the rest shape."""
    points, d = numbers(given, "points"), fields[0].space.mesh.dimension
    if not points.ndim or points.shape[-1] not in (d, 3) or not np.all(np.isfinite(points)):
        raise DataError(
            f"`points` must be finite and shaped (k, {d}), not {present(points)!r:.60}."
        )
    *frames, _, width = fields[0].values.shape
    flat = points.reshape(-1, points.shape[-1])[:, :d]
    if not len(flat):
        return np.zeros((*frames, *points.shape[:-1], width))
    found = [_located(field.space, flat) for field in fields]
    misses = np.stack([each[:, 1] for each in found])
    if len(lost := np.flatnonzero(concrete(misses.min(axis=0) == np.inf))):
        raise DataError(
            f"`points` lie outside the mesh in {some('row', lost)}, as {present(flat)[lost[0]]} "
            "does. Give points of the rest shape."
        )
    owners, parts = concrete(misses.argmin(axis=0)), []
    for number, ((space, element, nodes, values), places) in enumerate(
        zip(fields, found, strict=True)
    ):
        if len(own := np.flatnonzero(owners == number)):
            cells, xi = np.asarray(concrete(places[own, 0]), np.intp), places[own, 2:]
            if has_traced(xi):  # From the answer, two of Newton's steps give three derivatives.
                x = asarray(space.points)[space.geometry_cells[cells]]
                for _ in range(2):
                    xi = xi + _newton_step(space.geometry, x, flat[own], xi)
            weights = element.basis(xi)[:, :, None]
            parts.append(np.sum(weights * values[..., nodes[cells], :], axis=-2))
    values = np.concatenate(parts, axis=-2)[..., owners.argsort(kind="stable").argsort(), :]
    return values.reshape(*frames, *points.shape[:-1], width)


def _located(space: Discretisation, points: Floats) -> Floats:
    """`_search`, as a function that a replay calls again, and that has no slope."""
    search, vertices = partial(_search, space.geometry, space.geometry_cells), asarray(space.points)
    if not has_traced((vertices, points)):
        return search(vertices, points)
    return Routine(search, None)((len(points), 2 + points.shape[1]), vertices, points)


def _search(element: Element, cells: Indices, vertices: Floats, points: Floats) -> Floats:
    """For each point: its cell, how far outside that it is or ∞, and its reference coordinates."""
    x = vertices[cells]
    low, high = x.min(axis=1), x.max(axis=1)
    diagonals = np.linalg.norm(high - low, axis=1)
    # A curved cell may bulge beyond its nodes.
    margins = diagonals * (_NEAR if element.order == 1 else 0.2)
    near = KDTree(points).query_ball_point((low + high) / 2, diagonals / 2 + margins)
    cell = np.arange(len(cells)).repeat([len(each) for each in near])
    point = np.concatenate(near).astype(np.intp)
    gaps = np.maximum(low[cell] - points[point], points[point] - high[cell]).max(axis=1)
    cell, point = (each[gaps <= margins[cell]] for each in (cell, point))
    found = np.zeros((len(points), 2 + points.shape[1]))
    found[:, 1] = np.inf
    for first in range(0, len(cell), _PAIRS):
        c, p = cell[first : first + _PAIRS], point[first : first + _PAIRS]
        xi, misses = _inverted(element, x[c], points[p], diagonals[c])
        worst_first = np.argsort(-misses, kind="stable")
        better = worst_first[misses[worst_first] < found[p[worst_first], 1]]
        best = better[::-1][np.unique(p[better[::-1]], return_index=True)[1]]
        found[p[best]] = np.column_stack([c[best], misses[best], xi[best]])
    return found


def _inverted(
    element: Element, x: Floats, points: Floats, diagonals: Floats
) -> tuple[Floats, Floats]:
    """The reference coordinates of a point in each cell, and how far outside it is or ∞."""
    centre = element.of_order(1).nodes.mean(axis=0)
    xi = np.tile(centre, (len(points), 1))
    with np.errstate(all="ignore"):
        for _ in range(_ITERATIONS):
            step = _newton_step(element, x, points, xi)
            xi = np.clip(xi + step, -1, 2)
            if element.volume_degree == 0:
                step = 0 * step
            if (settled := np.abs(step).max(axis=1) < 1e-9).all():
                break
        outside, inner = element.shape.outside(xi), np.clip(xi, 0, 1)
        if element.shape.is_simplex:
            inner /= np.maximum(inner.sum(axis=1, keepdims=True), 1)
        distances = np.linalg.norm(_offsets(element, x, points, inner), axis=1)
        near = settled & (outside <= _NEAR_IN_REFERENCE) & (distances <= _NEAR * diagonals)
    return xi, np.where(near, np.maximum(outside, 0), np.inf)


def _offsets(element: Element, x: Floats, points: Floats, xi: Floats) -> Floats:
    """From the place ξ in each cell, to its point."""
    return np.sum(element.basis(xi)[:, :, None] * (points[:, None] - x), axis=1)


def _newton_step(element: Element, x: Floats, points: Floats, xi: Floats) -> Floats:
    tangents = element.gradients(xi) @ (x - x[:, :1])
    return np.sum(_offsets(element, x, points, xi)[:, :, None] * inverse(tangents), axis=1)
