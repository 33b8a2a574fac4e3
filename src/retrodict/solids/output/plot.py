"""Pictures of deformed bodies among their obstacles: at rest, or in motion."""

from collections.abc import Sequence
from pathlib import Path
from typing import cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from mpl_toolkits.mplot3d import Axes3D
from mpl_toolkits.mplot3d.art3d import Line3DCollection, Poly3DCollection
from numpy.typing import ArrayLike

from ...errors import DataError
from ...graph.graph import Floats, Indices
from ...runtime.files import replacing, save_figure
from ..checks import numbers, present
from ..contact.obstacles import Plane
from ..discretisation import Discretisation
from ..mesh.mesh import Mesh
from ..mesh.topology import folds
from ..scene import Scene
from .paraview import Where

_CREASE = np.cos(np.radians(60))
_MOST_OUTLINED = 4000  # With more faces than this, their edges would hide their colours.
_MOST_IMAGES = 100  # In an animation.
_MOVIES = {".gif": "GIF", ".webp": "WEBP", ".png": "PNG"}


class Picture:
    """Bodies in some frames of the unknown, coloured by `color` or else by displacement.

    Each face of a surface, or each cell of a plane body, is a polygon through its outer nodes.
    """

    def __init__(
        self, scene: Scene, unknown: Floats, color: ArrayLike | None, label: str | None
    ) -> None:
        self._obstacles, self._gravity = scene.obstacles, present(scene.gravity)
        self._in_space, spaces = scene.dimension == 3, [body.space for body in scene.bodies]
        u = np.concatenate([present(unknown)[:, placed.nodes] for placed in scene.placed], axis=1)
        self._rest = np.concatenate([space.on_nodes(present(space.points)) for space in spaces])
        self.x = self._rest + u
        nodes = np.cumsum([0, *[space.count for space in spaces]])
        cells = np.cumsum([0, *[len(space.cells) for space in spaces]])
        polygons, owners, outlines, self._vertices = [], [], [], []
        for space, first, first_cell in zip(spaces, nodes, cells, strict=False):
            rings, owner = _polygons(space)
            polygons.append(first + rings)
            owners.append(first_cell + owner)
            outlines.append(first + _outline(space))
            self._vertices.append(first + space.used[space.used < space.vertices])
        self._polygons, self._outline = _padded(polygons), _padded(outlines)
        vertices = np.cumsum([space.vertices for space in spaces])
        if color is None:
            values = np.linalg.norm(u if len(u) == 1 else u - u[0], axis=2)
            self._shades, label = values[:, self._polygons].mean(axis=2), label or "displacement"
        elif (values := present(numbers(color, "color"))).shape == (vertices[-1],):
            parts = zip(spaces, np.split(values, vertices[:-1]), strict=True)
            values = np.concatenate([space.prolongation @ part for space, part in parts])
            self._shades = np.tile(values[self._polygons].mean(axis=1), (len(u), 1))
        elif values.shape == (cells[-1],):
            self._shades = np.tile(values[np.concatenate(owners)], (len(u), 1))
        else:
            raise DataError(
                f"`color` has shape {values.shape}. Give a value for each of the {vertices[-1]} "
                f"vertices, or for each of the {scene.cells}."
            )
        meshes = [present(o.points)[o.triangles] for o in scene.obstacles if isinstance(o, Mesh)]
        self._scenery, self._label = np.concatenate([np.empty((0, 3, 3)), *meshes]), label

    def state(self, path: Where | None, axes: Axes | None) -> Figure:
        """The only frame, with the outline of the rest shape."""
        axes = self._stage(axes, path, np.stack([self._rest, self.x[0]]))
        if len(self._outline):
            kind = Line3DCollection if self._in_space else LineCollection
            _add(axes, kind(self._rest[self._outline], colors="0.6", lw=0.8, zorder=0))
        return self._finished(axes, self._skin(axes, [0]), path)

    def motion(self, path: Where | None, axes: Axes | None, frames: Sequence[int]) -> Figure:
        """Some frames together, with the path of each body's centre."""
        axes = self._stage(axes, path, self.x)
        for vertices in self._vertices:
            axes.plot(*self.x[:, vertices].mean(axis=1).T, color="crimson", lw=1.5, zorder=3)
        return self._finished(axes, self._skin(axes, frames), path)

    def animate(self, path: Where, times: np.ndarray) -> None:
        from PIL import Image

        if (kind := _MOVIES.get(Path(path).suffix.lower())) is None:
            raise DataError(
                f"Cannot save an animation as {path}. End its name with .gif, .webp or .png."
            )
        axes, images = self._stage(None, path, self.x), []
        skin = self._skin(axes, [0])
        canvas = FigureCanvasAgg(self._finished(axes, skin, None))
        title = axes.set_title(" ")
        for artist in (skin, title):
            artist.set_visible(False)
        canvas.draw()
        background = canvas.copy_from_bbox(canvas.figure.bbox)
        for frame in np.unique(np.linspace(0, len(times) - 1, _MOST_IMAGES).round().astype(int)):
            canvas.restore_region(background)
            skin.remove()
            skin = self._skin(axes, [frame])
            if isinstance(skin, Poly3DCollection):
                skin.do_3d_projection()
            title.set(text=f"t = {times[frame]:.3g}", visible=True)
            axes.draw_artist(skin)
            axes.draw_artist(title)
            images.append(Image.fromarray(np.array(canvas.buffer_rgba())).convert("RGB"))
        with replacing(path) as temporary:
            images[0].save(
                temporary, kind, save_all=True, append_images=images[1:], duration=40, loop=0
            )

    def _stage(self, axes: Axes | None, path: Where | None, x: Floats) -> Axes:
        """Axes that hold these frames."""
        if axes is not None and isinstance(axes, Axes3D) != self._in_space:
            kind = 'projection="3d"' if self._in_space else "no projection"
            raise DataError(f"For this mesh, `axes` must be made with {kind}.")
        seen = x[:, np.unique(self._polygons)]
        low, high = seen.min(axis=(0, 1)), seen.max(axis=(0, 1))
        if self._in_space:
            return self._stage_in_space(axes, path, low, high)
        axes = axes or _new_figure(path).add_subplot()
        axes.update_datalim([low, high])
        axes.autoscale_view()
        axes.set(xlabel="x", ylabel="y", aspect=1)
        return axes

    def _stage_in_space(
        self, axes: Axes3D | None, path: Where | None, low: Floats, high: Floats
    ) -> Axes3D:
        """With the planes drawn in."""
        if axes is None:
            axes = _new_figure(path).add_subplot(projection="3d")
            planes = [present(o.normal) for o in self._obstacles if isinstance(o, Plane)]
            up = -self._gravity if self._gravity.any() or not planes else planes[0]
            if up[1] > np.abs(up[::2]).max():
                axes.view_init(vertical_axis="y")
        axes.computed_zorder = False
        axes.grid(False)
        # A wide floor is not worth the room.
        near = np.clip(self._scenery.reshape(-1, 3), 2 * low - high, 2 * high - low)
        low, high = np.min([low, *near], axis=0), np.max([high, *near], axis=0)
        for plane in (o for o in self._obstacles if isinstance(o, Plane)):
            patch = _patch(present(plane.point), present(plane.normal), low, high)
            axes.add_collection3d(Poly3DCollection([patch], color="0.5", alpha=0.3, zorder=0))
        for name, start, end in zip("xyz", low, high, strict=True):
            axes.set(**{f"{name}lim": (start, end), f"{name}label": name})
            axes.locator_params(name, nbins=max(round(5 * (end - start) / np.max(high - low)), 1))
        axes.set_box_aspect(high - low, zoom=0.9)
        return axes

    def _skin(self, axes: Axes, frames: Sequence[int]) -> PolyCollection:
        """Obstacles that are meshes belong to it, in grey, so that all are sorted by depth."""
        polygons = np.concatenate([self.x[k][self._polygons] for k in frames])
        shades = [*self._shades[frames], np.full(len(self._scenery), np.nan)]
        if self._in_space:
            polygons = _padded([polygons, self._scenery])
        width = 0.3 if len(polygons) <= _MOST_OUTLINED * len(frames) else 0.0
        kind = Poly3DCollection if self._in_space else PolyCollection
        skin = kind(list(polygons), edgecolors=(0, 0, 0, 0.4), lw=width, antialiased=width > 0)
        skin.set_array(np.ma.masked_invalid(np.concatenate(shades)))
        skin.set_cmap(skin.get_cmap().with_extremes(bad="0.8"))
        if len(self.x) > 1:
            skin.set_clim(np.nanmin(self._shades), np.nanmax(self._shades))
        _add(axes, skin)
        return skin

    def _finished(self, axes: Axes, skin: PolyCollection, path: Where | None) -> Figure:
        figure = cast(Figure, axes.figure)
        figure.colorbar(skin, ax=axes, label=self._label, shrink=0.6, pad=0.08)
        if path is not None:
            save_figure(figure, path)
        return figure


def _add(axes: Axes, collection: LineCollection | PolyCollection) -> None:
    add = axes.add_collection3d if isinstance(axes, Axes3D) else axes.add_collection
    add(collection, autolim=False)


def _patch(point: np.ndarray, normal: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The corners of the part of a plane that lies over or under a box."""
    axis = np.abs(normal).argmax()
    corners = np.zeros((4, 3))
    others = np.delete(np.arange(3), axis)
    corners[:, others] = np.where([[0, 0], [0, 1], [1, 1], [1, 0]], high[others], low[others])
    corners[:, axis] = (point - corners) @ normal / normal[axis]
    return corners


def _new_figure(path: Where | None) -> Figure:
    if path is not None:
        return Figure(figsize=(7.5, 5), layout="constrained")
    from matplotlib import pyplot

    return pyplot.figure(figsize=(7.5, 5), layout="constrained")


def _polygons(space: Discretisation) -> tuple[Indices, Indices]:
    """The nodes round each face of the surface, or round each plane cell; and the cell of each."""
    nodes, element, owners = space.cells, space.element, np.arange(len(space.cells))
    if space.mesh.dimension == 3:
        nodes, owners = space.surface, space.mesh.topology.owners
        element = element.face
    return nodes[:, np.delete(element.faces, 1, axis=1).ravel()], owners


def _outline(space: Discretisation) -> Indices:
    """The boundary of a plane body, or the edges at which a surface folds sharply."""
    surface = space.mesh.topology.surface
    if space.mesh.dimension == 2:
        return surface
    edges, _, cosines = folds(present(space.points), surface, space.element.face)
    return edges[cosines < _CREASE]


def _padded(polygons: Sequence[np.ndarray]) -> np.ndarray:
    """As one array, in which those with fewer corners repeat their last."""
    corners = np.arange(max(each.shape[1] for each in polygons))
    return np.concatenate([each.take(corners, axis=1, mode="clip") for each in polygons])
