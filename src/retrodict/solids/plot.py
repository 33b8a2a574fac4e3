"""The picture of deformed bodies: their coloured surface, and the outline of their rest shape."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from mpl_toolkits.mplot3d.art3d import Line3DCollection, Poly3DCollection

from ..errors import DataError
from ..files import save_figure
from .geometry import labels
from .solid import Solid
from .values import numbers, present

_CREASE = np.cos(np.radians(60))
_MOST_OUTLINED = 4000  # With more triangles than this, their edges would hide their colours.


def plot_surface(
    bodies: Sequence[Solid],
    x: Any,
    gravity: Any,
    path: str | os.PathLike[str] | None,
    color: Any,
    label: str | None,
    axes: Any,
) -> Figure:
    """Draw the bodies at positions `x`, and save the figure if there is a path."""
    x, rest = present(x), np.concatenate([present(body.mesh.points) for body in bodies])
    surfaces, owners, vertices, tets = [], [], 0, 0
    for body in bodies:
        surfaces.append(body.mesh.joints.surface + vertices)
        owners.append(body.mesh.joints.owners + tets)
        vertices, tets = vertices + len(body.position), tets + len(body.mesh.tets)
    surface = np.concatenate(surfaces)
    if color is None:
        color, label = np.linalg.norm(x - rest, axis=1), label or "displacement"
    values = present(numbers(color, "color"))
    if values.shape not in ((vertices,), (tets,)):
        raise DataError(
            f"`color` has shape {values.shape}. Give a value for each of the {vertices} vertices, "
            f"or for each of the {tets} tetrahedra."
        )
    shades = (
        values[surface].mean(axis=1) if len(values) == vertices else values[np.concatenate(owners)]
    )

    if axes is None:
        axes = _new_figure(path).add_subplot(projection="3d")
        if np.argmin(present(gravity)) == 1:
            axes.view_init(vertical_axis="y")
    axes.computed_zorder = False
    axes.grid(False)
    if len(outline := _creases(rest, surface)):
        axes.add_collection3d(Line3DCollection(rest[outline], colors="0.6", lw=0.8, zorder=0))
    width = 0.3 if len(surface) <= _MOST_OUTLINED else 0.0
    skin = Poly3DCollection(
        x[surface], array=shades, edgecolors=(0, 0, 0, 0.4), lw=width, antialiased=width > 0
    )
    axes.add_collection3d(skin)
    shown = np.concatenate([x[surface], rest[surface]]).reshape(-1, 3)
    low, high = shown.min(axis=0), shown.max(axis=0)
    for name, start, end in zip("xyz", low, high, strict=True):
        axes.set(**{f"{name}lim": (start, end), f"{name}label": name})
        axes.locator_params(name, nbins=max(round(5 * (end - start) / np.max(high - low)), 1))
    axes.set_box_aspect(high - low, zoom=0.9)
    figure = axes.figure
    figure.colorbar(skin, ax=axes, label=label, shrink=0.6, pad=0.08)

    if path is not None:
        save_figure(figure, path)
    return figure


def _new_figure(path: str | os.PathLike[str] | None) -> Figure:
    if path is not None:
        return Figure(figsize=(7.5, 5), layout="constrained")
    from matplotlib import pyplot

    return pyplot.figure(figsize=(7.5, 5), layout="constrained")


def _creases(points: np.ndarray, surface: np.ndarray) -> np.ndarray:
    """The edges at which a closed surface folds sharply."""
    a, b, c = points[surface.T]
    normals = np.cross(b - a, c - a)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    edges = surface[:, [[0, 1], [1, 2], [2, 0]]].reshape(-1, 2)
    first, second = np.argsort(labels(edges)).reshape(-1, 2).T
    return edges[first[np.sum(normals[first // 3] * normals[second // 3], axis=1) < _CREASE]]
