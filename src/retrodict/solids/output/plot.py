"""Pictures of deformed bodies among their obstacles: at rest, or in motion."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from mpl_toolkits.mplot3d import Axes3D
from mpl_toolkits.mplot3d.art3d import Line3DCollection, Poly3DCollection
from numpy.typing import ArrayLike

from ...errors import DataError
from ...graph.graph import Floats
from ...runtime.files import replacing, save_figure
from ..checks import numbers, present
from ..contact.obstacles import Plane
from ..mesh.mesh import Mesh
from ..mesh.topology import labels
from ..solid import Solid
from .paraview import Where

_CREASE = np.cos(np.radians(60))
_MOST_OUTLINED = 4000  # With more triangles than this, their edges would hide their colours.
_MOST_IMAGES = 100  # In an animation.
_MOVIES = {".gif": "GIF", ".webp": "WEBP", ".png": "PNG"}


class Picture:
    """Bodies at the positions `x` of some frames, coloured by `color` or else by displacement."""

    def __init__(
        self,
        bodies: Sequence[Solid],
        obstacles: Sequence[Plane | Mesh],
        gravity: Floats,
        x: Floats,
        color: ArrayLike | None,
        label: str | None,
    ) -> None:
        self.x, self._obstacles, self._gravity = present(x), obstacles, present(gravity)
        self._rest = np.concatenate([present(body.mesh.points) for body in bodies])
        surfaces, owners, self._vertices, vertices, tets = [], [], [], 0, 0
        for body in bodies:
            surfaces.append(body.mesh.topology.surface + vertices)
            owners.append(body.mesh.topology.owners + tets)
            self._vertices.append(body.used + vertices)
            vertices, tets = vertices + len(body.position), tets + len(body.mesh.tets)
        self._surface = surface = np.concatenate(surfaces)
        if color is None:
            values = np.linalg.norm(self.x - (self._rest if len(x) == 1 else self.x[0]), axis=2)
            label = label or "displacement"
        elif (values := present(numbers(color, "color"))).shape not in ((vertices,), (tets,)):
            raise DataError(
                f"`color` has shape {values.shape}. Give a value for each of the {vertices} "
                f"vertices, or for each of the {tets} tetrahedra."
            )
        self._values, self._label = np.broadcast_to(values, (len(x), values.shape[-1])), label
        self._sources = surface if values.shape[-1] == vertices else np.concatenate(owners)[:, None]
        meshes = [present(o.points)[o.triangles] for o in obstacles if isinstance(o, Mesh)]
        self._scenery = np.concatenate([np.empty((0, 3, 3)), *meshes])

    def state(self, path: Where | None, axes: Axes3D | None) -> Figure:
        """The only frame, with the outline of the rest shape."""
        axes = self._stage(axes, path, np.stack([self._rest, self.x[0]]))
        if len(outline := _creases(self._rest, self._surface)):
            lines = Line3DCollection(self._rest[outline], colors="0.6", lw=0.8, zorder=0)
            axes.add_collection3d(lines)
        return self._finished(axes, self._skin(axes, [0]), path)

    def motion(self, path: Where | None, axes: Axes3D | None, frames: Sequence[int]) -> Figure:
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
            skin.do_3d_projection()
            title.set(text=f"t = {times[frame]:.3g}", visible=True)
            axes.draw_artist(skin)
            axes.draw_artist(title)
            images.append(Image.fromarray(np.array(canvas.buffer_rgba())).convert("RGB"))
        with replacing(path) as temporary:
            images[0].save(
                temporary, kind, save_all=True, append_images=images[1:], duration=40, loop=0
            )

    def _stage(self, axes: Axes3D | None, path: Where | None, x: Floats) -> Axes3D:
        """Axes that hold these frames, with the planes drawn in."""
        if axes is None:
            axes = _new_figure(path).add_subplot(projection="3d")
            planes = [present(o.normal) for o in self._obstacles if isinstance(o, Plane)]
            up = -self._gravity if self._gravity.any() or not planes else planes[0]
            if up[1] > np.abs(up[::2]).max():
                axes.view_init(vertical_axis="y")
        axes.computed_zorder = False
        axes.grid(False)
        seen = x[:, np.unique(self._surface)]
        low, high = seen.min(axis=(0, 1)), seen.max(axis=(0, 1))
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

    def _skin(self, axes: Axes3D, frames: Sequence[int]) -> Poly3DCollection:
        """Obstacles that are meshes belong to it, in grey, so that all are sorted by depth."""
        triangles = np.concatenate([*[self.x[k][self._surface] for k in frames], self._scenery])
        shades = [self._values[k][self._sources].mean(axis=1) for k in frames]
        width = 0.3 if len(triangles) <= _MOST_OUTLINED * len(frames) else 0.0
        skin = Poly3DCollection(
            triangles, edgecolors=(0, 0, 0, 0.4), lw=width, antialiased=width > 0
        )
        skin.set_array(
            np.ma.masked_invalid(np.concatenate([*shades, np.nan * self._scenery[:, 0, 0]]))
        )
        skin.set_cmap(skin.get_cmap().with_extremes(bad="0.8"))
        if len(self.x) > 1:
            skin.set_clim(np.nanmin(self._values), np.nanmax(self._values))
        axes.add_collection3d(skin, autolim=False)
        return skin

    def _finished(self, axes: Axes3D, skin: Poly3DCollection, path: Where | None) -> Figure:
        axes.figure.colorbar(skin, ax=axes, label=self._label, shrink=0.6, pad=0.08)
        if path is not None:
            save_figure(axes.figure, path)
        return axes.figure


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


def _creases(points: np.ndarray, surface: np.ndarray) -> np.ndarray:
    """The edges at which a closed surface folds sharply."""
    a, b, c = points[surface.T]
    normals = np.cross(b - a, c - a)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    edges = surface[:, [[0, 1], [1, 2], [2, 0]]].reshape(-1, 2)
    first, second = np.argsort(labels(edges)).reshape(-1, 2).T
    return edges[first[np.sum(normals[first // 3] * normals[second // 3], axis=1) < _CREASE]]
