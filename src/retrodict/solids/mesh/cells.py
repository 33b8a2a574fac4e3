"""Validation of a mesh's cells: which element an array stands for, and that each cell is sound."""

import numpy as np

from ...errors import MeshError
from ...graph.graph import Floats, Indices
from ..checks import some
from ..elements.element import ELEMENTS, Element
from ..materials.tensors import det

_FLAT = 1e-12  # Relative to its size, a cell or a mesh this thin has no thickness.
_CELLS = {name: element for name, element in ELEMENTS.items() if element.shape.dimension > 1}


def is_plane(points: Floats) -> bool:
    """Whether points have two coordinates, or all have the same z."""
    return points.shape[1] == 2 or np.ptp(points[:, 2]) <= _FLAT * np.ptp(points, axis=0).max()


def named_element(cell_type: object) -> Element:
    if not isinstance(cell_type, str) or cell_type not in _CELLS:
        choices = ", ".join(map(repr, _CELLS))
        raise MeshError(f"There is no `cell_type` {cell_type!r:.60}. Choose from {choices}.")
    return _CELLS[cell_type]


def element_of(points: Floats, width: int, cell_type: str | None) -> Element:
    """The element of cells with so many nodes, on these points."""
    plane = is_plane(points)
    if cell_type is not None:
        element = named_element(cell_type)
        if element.shape.dimension == 2 and not plane:
            raise MeshError(f"Cells of type {cell_type!r} must lie in a plane of constant z.")
        if element.shape.dimension > points.shape[1]:
            raise MeshError(f"Cells of type {cell_type!r} need points shaped (n, 3).")
        return element
    choices = {len(e.nodes): e for e in _CELLS.values() if (e.shape.dimension == 2) == plane}
    if width not in choices:
        kinds = ", ".join(f"{count} ({element.name})" for count, element in choices.items())
        surface = " A surface alone is rd.Mesh(points, triangles=...)." * (width == 3)
        raise MeshError(
            f"`cells` has rows of {width} vertices. In {'a plane' if plane else 'space'}, a cell "
            f"has {kinds}.{surface}"
        )
    return choices[width]


def winding(points: Floats, cells: Indices, element: Element) -> np.ndarray:
    """Which cells have a positive volume. Raises if one has none, or is folded over itself.

    The Jacobian is tested where the solver integrates, so a sharp or dented corner may pass.
    """
    shape, x = element.shape, points[cells]
    d, affine = shape.dimension, element.volume_degree == 0
    places = (element if affine else element.of_order(2)).quadrature(element).points
    jacobians = det(element.tangents(x, places))
    length = np.abs(x[:, 1:] - x[:, :1]).reshape(len(x), x.shape[1] * d - d).max(axis=1)
    rounding = np.finfo(float).eps * np.abs(x[:, 0]).max(axis=1)
    least = 6 * (_FLAT * length + rounding) * length ** (d - 1)
    if len(flat := np.flatnonzero(np.abs(jacobians).max(axis=1) <= least)):
        measure, locus = ("volume", "in one plane") if d == 3 else ("area", "on one line")
        raise MeshError(
            f"There is no {measure} in {some(shape.name, flat)}: "
            f"{some('vertex', cells[flat[0]])} lie {locus}. Remove what is flat, or remesh."
        )
    positive = jacobians[:, 0] > 0
    folded = np.where(positive, jacobians.min(axis=1), -jacobians.max(axis=1)) <= least
    if not affine:
        folded |= (np.diff(np.sort(cells, axis=1), axis=1) == 0).any(axis=1)
    if folded.any():
        raise MeshError(
            f"The mesh is folded or collapsed within {some(shape.name, np.flatnonzero(folded))}. "
            f"List each cell's vertices once, in the order of meshio's {element.name!r}, which "
            "goes round its faces; or remesh with less distortion."
        )
    return positive
