"""What a reader finds in a file, and the mesh that is made of it."""

import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from types import EllipsisType
from typing import TypeVar

import meshio
import numpy as np
from meshio import CellBlock
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment

from ....energy.assembly.vectors import Mask
from ....errors import MeshError, warn
from ....graph.graph import Floats, Indices
from ....runtime.files import read_text
from ...elements.element import ELEMENTS, Element
from ...elements.shapes import Shape
from ..cells import is_plane
from ..topology import labels, locate

M = TypeVar("M")  # `Mesh`, or a user's subclass of it.
KINDS = ("point", "curve", "surface", "volume")  # By dimension.
MESH_THE_VOLUME = "Mesh the volume; in Gmsh, also put it in a physical group."

_SAMPLE = 1000  # Cells that are enough to show the order of their nodes.


@dataclass
class MeshContents:
    """Points, blocks of cells, and named sets of cells as rows of vertex indices.

    The cells of the highest dimension are the body. The others only name its faces and edges.
    """

    points: Floats
    blocks: list[CellBlock]
    sets: list[tuple[str, CellBlock]] = field(default_factory=list)

    @property
    def dimension(self) -> int:
        return max((block.dim for block in self.blocks if len(block)), default=0)

    def body(self) -> CellBlock:
        """Raises unless its cells are all of one type, which can be solved."""
        dimension, counts = self.dimension, dict[str, int]()
        blocks = [block for block in self.blocks if block.dim == dimension and len(block)]
        for block in blocks:
            counts[block.type] = counts.get(block.type, 0) + len(block)
        found = ", ".join(f"{count:,} of type {name}" for name, count in counts.items())
        if dimension < 2:
            only = f", only {found}" if found else ""
            raise MeshError(f"The file has no solid or plane cells{only}. {MESH_THE_VOLUME}")
        if len(counts) > 1 or blocks[0].type not in ELEMENTS:
            raise unsolvable(found)
        return CellBlock(blocks[0].type, np.concatenate([block.data for block in blocks]))

    def name_cells(
        self, name: str, block: CellBlock, rows: np.ndarray | EllipsisType = ...
    ) -> None:
        if len(members := block.data[rows]):
            self.sets.append((name, CellBlock(block.type, members)))

    def name_points(self, name: str, vertices: ArrayLike) -> None:
        self.name_cells(name, CellBlock("vertex", np.reshape(vertices, (-1, 1))))

    def name_by_number(self, block: CellBlock, tags: np.ndarray) -> None:
        """Make sets such as "surface 3". Each dimension has its own numbers, and 0 means none."""
        for tag in np.unique(tags[tags != 0]):
            self.name_cells(f"{KINDS[block.dim]} {tag:.15g}", block, tags == tag)

    def number_points(self, tags: np.ndarray) -> None:
        self.name_by_number(CellBlock("vertex", np.arange(len(tags))[:, None]), tags)


def parse(reader: Callable[[str], meshio.Mesh], content: bytes) -> meshio.Mesh:
    """Give bytes to one of meshio's readers. They use `np.fromfile`, which needs a real file."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "mesh.tmp")
        copy.write_bytes(content)
        return reader(str(copy))


def text_of(path: Path) -> str:
    return read_text(path, 10**10)


def whole_numbers(table: np.ndarray) -> Indices:
    if not np.all(np.isfinite(table) & (table == np.round(table))):
        raise MeshError("The numbers of a cell's points must be whole.")
    return table.astype(np.intp)


def truncated(sign: str) -> MeshError:
    return MeshError(f"The file is truncated: {sign}. Export or copy it again.")


def unsolvable(cells: str) -> MeshError:
    return MeshError(
        f"The file's cells cannot be solved: {cells}. Mesh the whole body with one of tetrahedra, "
        "hexahedra, triangles and quadrilaterals, all of order 1 or all of order 2."
    )


def in_meshio_order(points: Floats, block: CellBlock) -> CellBlock:
    """For cells that start with their corners, but whose writers differ on the order of the rest.

    Each column goes to the place between the corners that its nodes are nearest, by least squares.
    """
    if (element := ELEMENTS.get(block.type)) is None or element.order == 1 or not len(block):
        return block
    _check_range(block, len(points))
    x, corners = points[block.data[:: 1 + len(block) // _SAMPLE]], len(element.shape.corners)
    expected = element.of_order(1).basis(element.nodes[corners:]) @ x[:, :corners]
    distances = np.sum((expected[:, :, None] - x[:, None, corners:]) ** 2, axis=(0, 3))
    columns = np.append(np.arange(corners), corners + linear_sum_assignment(distances)[1])
    return CellBlock(block.type, block.data[:, columns])


def free_faces(cells: Indices, shape: Shape) -> Mask:
    """For each face of each cell, whether no other cell has it."""
    keys = labels(cells[:, shape.faces].reshape(-1, len(shape.faces[0])))
    _, which, counts = np.unique(keys, return_inverse=True, return_counts=True)
    return (counts == 1)[which].reshape(len(cells), -1)


def warn_of_holes(contents: MeshContents, path: Path, doubt: str, last_line: str) -> None:
    """For a file that nothing shows to be whole. A whole one may have these signs too.

    Cells that are lost leave nodes in no cell, or notches that meet at an edge.
    """
    body, used = contents.body(), np.zeros(len(contents.points), bool)
    for block in contents.blocks:
        _check_range(block, len(used))
        used[block.data] = True
    shape = ELEMENTS[body.type].shape
    assert shape.face is not None
    surface = body.data[:, shape.faces][free_faces(body.data, shape)]
    ends = np.array(shape.face.faces or [[0], [1]])
    junctions = labels(surface[:, ends].reshape(-1, ends.shape[1]))
    ragged = np.any(np.unique(junctions, return_counts=True)[1] > 2)
    if ragged or not used.all():
        sign = "its surface is ragged" if ragged else f"no cell uses {np.sum(~used)} of its nodes"
        advice = f"If it is whole, add a last line `{last_line}`"
        warn(f"{path} may be truncated: {doubt}, and {sign}. {advice}.")


def build_mesh(contents: MeshContents, kind: Callable[..., M]) -> M:
    """The mesh, on the file's own points in their order."""
    body, points = contents.body(), np.asarray(contents.points, float)
    for block in (*contents.blocks, *(block for _, block in contents.sets)):
        _check_range(block, len(points))
    element, cells = ELEMENTS[body.type], body.data.astype(np.intp)
    shape = element.shape
    if shape.dimension == 2:
        points = _in_plane(points, body)

    # Gmsh 2.2 lists a cell again for each further physical group that it is in.
    corners, width = len(shape.corners), len(shape.faces[0])
    cells = _distinct(cells, corners)
    members = _merged((n, b.data[:, :corners]) for n, b in contents.sets if b.dim == body.dim)
    regions = {n: np.unique(rows) for n, rows in _located(members, cells[:, :corners]).items()}

    faces = _merged((n, b.data[:, :width]) for n, b in contents.sets if _is_like(b, element.face))
    if element.order > 1:  # What is no face of a cell has no nodes between its corners.
        sides = _located(faces, cells[:, shape.faces].reshape(-1, width))
        faces = {name: rows for name, rows in faces.items() if (sides[name] >= 0).all()}
    faces = {name: _distinct(rows, width) for name, rows in faces.items()}

    # Regions and faces give groups themselves. Of sets with one name, the lowest dimension does.
    groups = {}
    for dimension in reversed(range(body.dim)):
        listed = _merged((n, b.data.ravel()) for n, b in contents.sets if b.dim == dimension)
        for name, vertices in listed.items():
            if dimension < body.dim - 1 or name not in faces:
                groups[name] = np.unique(vertices)
    return kind(points, cells, groups=groups, faces=faces, regions=regions, cell_type=body.type)


def _check_range(block: CellBlock, count: int) -> None:
    if len(wrong := np.argwhere((block.data < 0) | (block.data >= count))):
        raise MeshError(
            f"Cell {wrong[0, 0]} of type {block.type!r} refers to a vertex that is out of "
            f"range (index {block.data[tuple(wrong[0])]}; the file has {count} vertices)."
        )


def _in_plane(points: Floats, body: CellBlock) -> Floats:
    """Without their z, if the cells lie at z = 0."""
    used = points[body.data.ravel()]
    if not is_plane(used):
        raise MeshError(
            f"The file has only a surface, of type {body.type}, which is not in a plane of "
            f"constant z. {MESH_THE_VOLUME} Turn a plane mesh into the xy plane."
        )
    dropped = used[:1] * (np.arange(used.shape[1]) < 2)  # One of the points, moved to z = 0.
    return points[:, :2] if is_plane(np.vstack([used, dropped])) else points


def _is_like(block: CellBlock, element: Element) -> bool:
    return block.type in ELEMENTS and ELEMENTS[block.type].shape is element.shape


def _distinct(rows: Indices, corners: int) -> Indices:
    return rows[np.sort(np.unique(labels(rows[:, :corners]), return_index=True)[1])]


def _located(sets: dict[str, Indices], among: Indices) -> dict[str, Indices]:
    """For each row of each set, the row of `among` with the same corners, or −1."""
    rows = locate(np.concatenate([among[:0], *sets.values()]), among)
    ends = np.cumsum([len(members) for members in sets.values()], dtype=int)
    return dict(zip(sets, np.split(rows, ends)[:-1], strict=True))


def _merged(parts: Iterable[tuple[str, np.ndarray]]) -> dict[str, Indices]:
    """From pairs of a name and an array, all the arrays of each name, joined."""
    named: dict[str, list[np.ndarray]] = {}
    for name, members in parts:
        named.setdefault(name, []).append(members)
    return {name: np.concatenate(arrays).astype(np.intp) for name, arrays in named.items()}
