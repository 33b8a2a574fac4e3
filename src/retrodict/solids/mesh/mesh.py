"""`rd.Mesh`: vertices, cells of one kind, and named sets."""

import copy
import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from ...energy.assembly.vectors import Mask
from ...errors import MeshError
from ...graph.graph import Indices
from ...runtime.memory import check_memory
from ...trace.array import asarray, concrete
from ...trace.python.adapt import adapt
from ..checks import frozen, indices, numbers, plural, present, some
from ..elements.element import ELEMENTS, Element
from ..elements.shapes import TETRAHEDRON
from .cells import element_of, named_element, winding
from .grids import BRICKS, grid
from .refinement import elevated, subdivided
from .sets import NamedSets, face_nodes, lying_on, spanned
from .topology import Topology, folds, joined, locate, match_faces

_BYTES = 120  # For each node of each cell, while faces are matched.
_CREASE = math.cos(math.radians(40))


class Mesh:
    """Vertices, and the tetrahedra, hexahedra, triangles or quadrilaterals between them.

    Vertices and cells keep their numbers. A cell of negative volume is mirrored, and faces on the
    surface are turned to face out. The faces of a plane mesh are edges.

    Args:
        points: Shaped (n, 3), or (n, 2) in a plane. They may be differentiated values.
        cells: Vertex indices, a row for each cell, in the order of meshio and VTK. In space, a row
            of 4 or 10 is a tetrahedron, and one of 8, 20 or 27 a hexahedron. If the points have no
            z, or all the same, a row of 3 or 6 is a triangle, and one of 4, 8 or 9 a quadrilateral.
        triangles: An obstacle's surface, shaped (k, 3). By default, that of the cells.
        groups: Vertex indices by name. Each face set and region also gives a group.
        faces: Faces by name, each as a row of its corners, or of all its nodes.
        regions: Cell indices by name.
        cell_type: meshio's name for the cells, such as "tetra10". By default it is inferred.
        tets: Another name for `cells`, for tetrahedra.

    Raises:
        MeshError: If an index is out of range, or a cell is flat or tangled.
    """

    def __init__(
        self,
        points: ArrayLike,
        cells: ArrayLike | None = None,
        triangles: ArrayLike | None = None,
        *,
        groups: Mapping[str, ArrayLike] | None = None,
        faces: Mapping[str, ArrayLike] | None = None,
        regions: Mapping[str, ArrayLike] | None = None,
        cell_type: str | None = None,
        tets: ArrayLike | None = None,
    ) -> None:
        self._points = _coordinates(points)
        count, at = len(self._points), present(self._points)
        if cells is not None and tets is not None:
            raise MeshError("`tets` is another name for `cells`. Give only one of them.")
        if cells is None and tets is None and at.shape[1] == 2:
            cells, triangles = triangles, None
        name, listed = ("`cells`", cells) if tets is None else ("`tets`", tets)
        given = indices(() if listed is None else listed, name, "vertex", count, ...)
        if tets is not None or not given.size:
            cell_type = cell_type or ("tetra10" if given.shape[1] == 10 else "tetra")
        self.element = element = element_of(at, given.shape[1], cell_type)
        given = indices(given, name, "vertex", count, len(element.nodes))
        _check_size(len(given), element)
        flipped = ~winding(at[:, : self.dimension], given, element)
        self._cells = frozen(np.where(flipped[:, None], given[:, element.mirrored], given))
        self.topology: Topology = match_faces(self._cells, element, flipped)
        if triangles is None:
            self.triangles = frozen(self.skin(self._cells, element)[0])
        else:
            self.triangles = self._outward(indices(triangles, "`triangles`", "vertex", count, 3))
        self.faces = NamedSets("face set", {})
        self.regions = NamedSets("region", {})
        self.groups = NamedSets("group", {})
        for name, members in (regions or {}).items():
            cell = element.shape.name
            self.regions[name] = indices(members, f"Region {name!r}", cell, len(given))
            self.groups[name] = np.unique(given[self.regions[name]])
        for name, members in (faces or {}).items():
            self._name_faces(name, members)
        for name, members in (groups or {}).items():
            self.groups[name] = indices(members, f"Group {name!r}", "vertex", count)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Mesh":
        """Read a Gmsh, Abaqus, TetGen, MEDIT or VTK file, with its named sets.

        Raises:
            MeshError: If the file is damaged or cut short, or its cells cannot be solved.
        """
        from .readers.formats import read

        return read(path, cls)

    @classmethod
    def box(cls, size: ArrayLike, cells: ArrayLike, cell_type: str | None = None) -> "Mesh":
        """A box from the origin to `size`, cut into `cells` bricks. Two numbers give a rectangle.

        Vertices and bricks are numbered with the last axis varying fastest. The sides are face sets
        and groups: "xmin", "xmax", "ymin", "ymax", "zmin" and "zmax".

        Args:
            cell_type: By default each brick is six of "tetra", or two of "triangle". It may also
                be one "hexahedron" or "quad", or be of order 2, as "tetra10" or "quad9" are.
        """
        sides, counts = numbers(size, "size", MeshError), np.asarray(concrete(cells))
        if cell_type is None:
            cell_type = "triangle" if (2,) in (sides.shape, counts.shape) else "tetra"
        element = named_element(cell_type)
        d = element.shape.dimension
        many = f"{'two' if d == 2 else 'three'} positive"
        if sides.shape not in ((), (d,)) or not np.all(np.isfinite(sides) & (sides > 0)):
            raise MeshError(f"`size` must be {many} lengths, not {present(sides)}.")
        if counts.shape not in ((), (d,)) or counts.dtype.kind not in "iu" or np.any(counts < 1):
            raise MeshError(f"`cells` must be {many} integers, not {cells!r}.")
        counts = np.broadcast_to(counts, d)
        _check_size(len(BRICKS[element.shape]) * math.prod(counts.tolist()), element)
        counts = counts.astype(np.intp)
        layers, rows = grid(counts, element.shape)
        if element.order > 1:
            rows, prolongation = elevated(rows, element.of_order(1), element, len(layers))
            layers = prolongation @ layers
        mesh = cls(layers / counts * sides, rows, cell_type=cell_type)
        surface = mesh.topology.surface
        for axis, letter in enumerate("xyz"[:d]):
            for name, layer in ((f"{letter}min", 0), (f"{letter}max", counts[axis])):
                mesh.faces[name] = surface[np.all(layers[surface, axis] == layer, axis=1)]
                mesh.groups[name] = np.flatnonzero(layers[:, axis] == layer)
        return mesh

    @property
    def points(self) -> Any:
        """The vertices' positions at rest. Those of a second-order mesh include all its nodes."""
        return asarray(self._points)

    @points.setter
    def points(self, given: ArrayLike) -> None:
        points, shape = _coordinates(given), self._points.shape
        if len(points) != shape[0]:
            raise MeshError(f"The mesh has {shape[0]} points, not {len(points)}.")
        at = present(points)
        element_of(at, len(self.element.nodes), self.cell_type)
        positive = winding(at[:, : self.dimension], self._cells, self.element)
        if len(inverted := np.flatnonzero(~positive)):
            raise MeshError(
                f"These points turn {some(self.element.shape.name, inverted)} inside out. Move "
                "them less, or to mirror a mesh, build a new one: rd.Mesh(points, mesh.cells)."
            )
        self._points = points

    @property
    def cells(self) -> np.ndarray:
        """Each cell's vertices, in an order that gives a positive volume."""
        return self._cells

    @property
    def cell_type(self) -> str:
        """meshio's name for the cells."""
        return self.element.name

    @property
    def dimension(self) -> int:
        """That of the cells: 3, or 2 for a plane mesh."""
        return self.element.shape.dimension

    @property
    def tets(self) -> np.ndarray:
        """The corners of each tetrahedron, shaped (m, 4). Other kinds of mesh have none."""
        return self._cells[:, :4] if self.element.shape is TETRAHEDRON else np.empty((0, 4), int)

    @property
    def volumes(self) -> Any:
        """Each cell's volume at rest; in a plane, its area."""
        return np.abs(self.element.volumes(self.points[:, : self.dimension][self._cells]))

    def with_points(self, points: ArrayLike) -> "Mesh":
        """The same cells and named sets on other points, which may be differentiated."""
        mesh = copy.copy(self)
        mesh.points = points
        mesh.groups, mesh.faces, mesh.regions = (
            NamedSets(sets.kind, sets) for sets in (self.groups, self.faces, self.regions)
        )
        return mesh

    def refine(self) -> "Mesh":
        """A mesh with edges half as long, which has the same shape and the same named sets.

        Vertices keep their numbers. Each cell becomes 8 in a row, or 4 in a plane, so `np.repeat`
        carries over an array by cell.
        """
        element, each = self.element, len(self.element.shape.children)
        if not len(self._cells):
            raise MeshError("The mesh is a surface alone, and has no cells to refine.")
        _check_size(each * len(self._cells), element)
        finer = subdivided(self._cells, element, len(self._points))
        quadratic = element.of_order(2)
        nodes = elevated(self._cells, element, quadratic, len(self._points)).cells
        children = np.array(element.face.shape.children)
        faces = {
            name: np.concatenate(face_nodes(name, rows, nodes, quadratic)[:, children])
            for name, rows in self.faces.items()
            if len(rows)
        }
        regions = {
            name: (each * cells[:, None] + np.arange(each)).ravel()
            for name, cells in self.regions.items()
        }
        groups = {n: np.flatnonzero(self.nodes_in(n, finer.prolongation)) for n in self.groups}
        points = adapt(finer.prolongation.dot)(self.points)
        return Mesh(
            points,
            finer.cells,
            groups=groups,
            faces=self.faces | faces,
            regions=regions,
            cell_type=self.cell_type,
        )

    def nodes_in(self, group: str | Mask, prolongation: sparse.csr_array) -> Mask:
        """Which nodes of a refinement belong to a group, or to a mask of vertices."""
        if isinstance(group, str):
            name, count = group, len(self._points)
            vertices = indices(self.groups[name], f"Group {name!r}", "vertex", count)
            group = np.bincount(vertices, minlength=count) > 0
            parts = self._cells[self.regions.get(name, [])]
            if name in self.faces:
                parts = face_nodes(name, self.faces[name], self._cells, self.element)
            if np.array_equal(np.unique(parts), np.unique(vertices)):
                return lying_on(parts, prolongation)
        if prolongation.shape[0] == len(group) or not group.any() or group[self._cells].all():
            return abs(prolongation) @ group > 0
        surface = self.topology.surface_nodes(self._cells, self.element)
        return spanned(group, prolongation, surface, self.patches())

    def skin(self, cells: Indices, element: Element) -> tuple[Indices, Indices]:
        """Flat triangles that cover these cells' surface or plane, and the cell of each."""
        owners = np.arange(len(cells))
        if self.dimension == 3:
            cells, owners = self.topology.surface_nodes(cells, element), self.topology.owners
            element = element.face
        return cells[:, element.triangles].reshape(-1, 3), owners.repeat(len(element.triangles))

    def patches(self) -> Indices:
        """For each face of the surface, a label shared by all that it reaches over no crease."""
        points, surface = present(self._points)[:, : self.dimension], self.topology.surface
        _, pairs, cosines = folds(points, surface, self.element.face)
        return joined(pairs[:, cosines > _CREASE], len(surface))

    def _outward(self, faces: Indices) -> Indices:
        turned, surface = faces.copy(), self.topology.surface
        if faces.shape[1] == surface.shape[1]:
            rows = locate(faces, surface)
            turned[rows >= 0] = surface[rows[rows >= 0]]
        return frozen(turned)

    def _name_faces(self, name: str, members: ArrayLike) -> None:
        title, corners = f"face set {name!r}", self.topology.surface.shape[1]
        rows = indices(members, title, "vertex", len(self._points), ...)
        kinds = [e for e in ELEMENTS.values() if e.shape is self.element.face.shape]
        if rows.shape[1] in [len(kind.nodes) for kind in kinds]:
            rows = rows[:, :corners]
        self.faces[name] = self._outward(indices(rows, title, "vertex", len(self._points), corners))
        self.groups[name] = np.unique(face_nodes(name, self.faces[name], self._cells, self.element))

    def __repr__(self) -> str:
        names = f", groups {', '.join(map(repr, self.groups))}" if self.groups else ""
        cells = f"{len(self._cells)} {plural(self.element.shape.name)}"
        order = " of order 2" * (self.element.order > 1)
        return f"<Mesh of {len(self._points)} vertices and {cells}{order}{names}>"


def _check_size(cells: int, element: Element) -> None:
    what = f"A mesh of {cells:,} {plural(element.shape.name)}"
    check_memory(_BYTES * len(element.nodes) * cells, what, "Use a coarser mesh")


def _coordinates(given: ArrayLike) -> Any:
    points = numbers(given, "points", MeshError)
    if points.ndim != 2 or points.shape[1] not in (2, 3) or not len(points):
        raise MeshError(
            f"`points` must be shaped (n, 3), or (n, 2) in a plane, not {points.shape}."
        )
    if len(wrong := np.flatnonzero(~np.isfinite(present(points)).all(axis=1))):
        raise MeshError(f"The coordinates of {some('vertex', wrong)} are not finite.")
    return points
