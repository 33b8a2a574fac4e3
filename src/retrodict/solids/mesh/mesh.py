"""`rd.Mesh`: a tetrahedral mesh and its named sets."""

import copy
import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...errors import MeshError
from ...runtime.memory import check_memory
from ...trace.array import asarray, concrete
from ..checks import frozen, indices, numbers, present, some, unknown
from ..elements.tetrahedron import signed_volumes, winding
from .topology import Topology, locate, match_faces

# Kuhn's six tetrahedra round a cube's diagonal. Corner (dx, dy, dz) is number 4 dx + 2 dy + dz.
_CUBE = [(0, 4, 6, 7), (0, 4, 7, 5), (0, 2, 7, 6), (0, 2, 3, 7), (0, 1, 5, 7), (0, 1, 7, 3)]
_BYTES = 480  # For each tetrahedron, while its faces are matched.


class UnknownName(MeshError, KeyError):
    """A set that a mesh lacks."""

    __str__ = MeshError.__str__  # A KeyError would put its message in quotes.


class NamedSets(dict[str, np.ndarray]):
    """Named sets of one kind. A name that is missing gets an error that lists the others."""

    def __init__(self, kind: str, sets: Mapping[str, np.ndarray]) -> None:
        super().__init__(sets)
        self.kind = kind

    def __missing__(self, name: str) -> np.ndarray:
        raise UnknownName(unknown(self.kind, name, self))


class Mesh:
    """Vertices, and the tetrahedra or triangles between them.

    Vertices and tetrahedra keep their numbers. A tetrahedron of negative volume has its last two
    corners exchanged, and triangles on the surface of the tetrahedra are turned to face out.

    Args:
        points: Shaped (n, 3). They may be differentiated values.
        tets: Vertex indices, shaped (m, 4).
        triangles: Vertex indices, shaped (k, 3). By default, the surface of the tetrahedra.
        groups: Vertex indices by name. Each face set and region also gives a group.
        faces: Triangles by name, as vertex indices shaped (k, 3).
        regions: Tetrahedron indices by name.

    Raises:
        MeshError: If an index is out of range, or a tetrahedron is flat or tangled.
    """

    def __init__(
        self,
        points: ArrayLike,
        tets: ArrayLike | None = None,
        triangles: ArrayLike | None = None,
        *,
        groups: Mapping[str, ArrayLike] | None = None,
        faces: Mapping[str, ArrayLike] | None = None,
        regions: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        self._points = _coordinates(points)
        count = len(self._points)
        given = indices(() if tets is None else tets, "`tets`", "vertex", count, 4)
        _check_size(len(given))
        flipped = ~winding(present(self._points), given)
        self._tets = frozen(np.where(flipped[:, None], given[:, [0, 1, 3, 2]], given))
        self.topology: Topology = match_faces(self._tets, flipped)
        self.triangles = (
            frozen(self.topology.surface)
            if triangles is None
            else self._outward(triangles, "`triangles`")
        )
        self.faces = NamedSets("face set", {})
        self.regions = NamedSets("region", {})
        self.groups = NamedSets("group", {})
        for name, members in (regions or {}).items():
            self.regions[name] = indices(members, f"Region {name!r}", "tetrahedron", len(given))
            self.groups[name] = np.unique(given[self.regions[name]])
        for name, members in (faces or {}).items():
            self.faces[name] = self._outward(members, f"face set {name!r}")
            self.groups[name] = np.unique(self.faces[name])
        for name, members in (groups or {}).items():
            self.groups[name] = indices(members, f"Group {name!r}", "vertex", count)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Mesh":
        """Read a Gmsh, Abaqus, TetGen, MEDIT or VTK file, with its named sets.

        Raises:
            MeshError: If the file is damaged or cut short, or holds no tetrahedra.
        """
        from .readers.formats import read

        return read(path, cls)

    @classmethod
    def box(cls, size: ArrayLike, cells: ArrayLike) -> "Mesh":
        """A box from the origin to `size`, cut into `cells` bricks of six tetrahedra each.

        Vertices and bricks are numbered with z varying fastest and x slowest. The six sides are
        face sets and groups: "xmin", "xmax", "ymin", "ymax", "zmin" and "zmax".
        """
        sides, counts = numbers(size, "size", MeshError), np.asarray(concrete(cells))
        if sides.shape not in ((), (3,)) or not np.all(np.isfinite(sides) & (sides > 0)):
            raise MeshError(f"`size` must be three positive lengths, not {present(sides)}.")
        if counts.shape not in ((), (3,)) or counts.dtype.kind not in "iu" or np.any(counts < 1):
            raise MeshError(f"`cells` must be three positive integers, not {cells!r}.")
        counts = np.broadcast_to(counts, 3)
        _check_size(len(_CUBE) * math.prod(counts.tolist()))
        counts = counts.astype(np.intp)
        grid = np.indices(counts + 1).reshape(3, -1).T
        number = np.arange(len(grid)).reshape(counts + 1)
        tets = number[:-1, :-1, :-1].reshape(-1, 1, 1) + number[:2, :2, :2].ravel()[_CUBE]
        mesh = cls(grid / counts * sides, tets.reshape(-1, 4))
        for axis, letter in enumerate("xyz"):
            layers = grid[mesh.triangles, axis]
            for name, layer in ((f"{letter}min", 0), (f"{letter}max", counts[axis])):
                mesh.faces[name] = mesh.triangles[np.all(layers == layer, axis=1)]
                mesh.groups[name] = np.unique(mesh.faces[name])
        return mesh

    @property
    def points(self) -> Any:
        """The vertices' positions at rest, shaped (n, 3)."""
        return asarray(self._points)

    @points.setter
    def points(self, given: ArrayLike) -> None:
        points = _coordinates(given)
        if len(points) != len(self._points):
            raise MeshError(f"The mesh has {len(self._points)} points, not {len(points)}.")
        if len(inverted := np.flatnonzero(~winding(present(points), self._tets))):
            raise MeshError(
                f"These points turn {some('tetrahedron', inverted)} inside out. Move them less, "
                "or to mirror a mesh, build a new one: rd.Mesh(points, mesh.tets)."
            )
        self._points = points

    @property
    def tets(self) -> np.ndarray:
        """Each tetrahedron's vertices, shaped (m, 4), in an order that gives a positive volume."""
        return self._tets

    @property
    def volumes(self) -> Any:
        """Each tetrahedron's volume at rest."""
        return np.abs(signed_volumes(self.points, self._tets))

    def with_points(self, points: ArrayLike) -> "Mesh":
        """The same tetrahedra and named sets on other points, which may be differentiated."""
        mesh = copy.copy(self)
        mesh.points = points
        mesh.groups, mesh.faces, mesh.regions = (
            NamedSets(sets.kind, sets) for sets in (self.groups, self.faces, self.regions)
        )
        return mesh

    def _outward(self, triangles: ArrayLike, name: str) -> np.ndarray:
        turned = indices(triangles, name, "vertex", len(self._points), 3).copy()
        rows = locate(turned, self.topology.surface)
        turned[rows >= 0] = self.topology.surface[rows[rows >= 0]]
        return frozen(turned)

    def __repr__(self) -> str:
        names = f", groups {', '.join(map(repr, self.groups))}" if self.groups else ""
        return f"<Mesh of {len(self._points)} vertices and {len(self._tets)} tetrahedra{names}>"


def _check_size(tets: int) -> None:
    check_memory(_BYTES * tets, f"A mesh of {tets:,} tetrahedra", "Use a coarser mesh")


def _coordinates(given: ArrayLike) -> Any:
    points = numbers(given, "points", MeshError)
    if points.ndim != 2 or points.shape[1] != 3 or not len(points):
        raise MeshError(f"`points` must be shaped (n, 3), not {points.shape}.")
    if len(wrong := np.flatnonzero(~np.isfinite(present(points)).all(axis=1))):
        raise MeshError(f"The coordinates of {some('vertex', wrong)} are not finite.")
    return points
