"""What a reader finds in a file, and the mesh that is made of it."""

import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from types import EllipsisType
from typing import TypeVar

import meshio
import numpy as np
from numpy.typing import ArrayLike

from ....errors import MeshError, warn
from ....runtime.files import read_text
from ..topology import labels

M = TypeVar("M")  # `Mesh`, or a user's subclass of it.
KINDS = ("point", "curve", "surface", "volume")  # By dimension.


@dataclass
class MeshContents:
    """Points, blocks of cells, and named sets of cells as rows of vertex indices."""

    points: np.ndarray
    blocks: list[meshio.CellBlock]
    sets: list[tuple[str, meshio.CellBlock]] = field(default_factory=list)

    def name_cells(
        self, name: str, block: meshio.CellBlock, rows: np.ndarray | EllipsisType = ...
    ) -> None:
        if len(members := block.data[rows]):
            self.sets.append((name, meshio.CellBlock(block.type, members)))

    def name_points(self, name: str, vertices: ArrayLike) -> None:
        self.name_cells(name, meshio.CellBlock("vertex", np.reshape(vertices, (-1, 1))))

    def name_by_number(self, block: meshio.CellBlock, tags: np.ndarray) -> None:
        """Make sets such as "surface 3". Each dimension has its own numbers, and 0 means none."""
        for tag in np.unique(tags[tags != 0]):
            self.name_cells(f"{KINDS[block.dim]} {tag:.15g}", block, tags == tag)


def parse(reader: Callable[[str], meshio.Mesh], content: bytes) -> meshio.Mesh:
    """Give bytes to one of meshio's readers. They use `np.fromfile`, which needs a real file."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "mesh.tmp")
        copy.write_bytes(content)
        return reader(str(copy))


def text_of(path: Path) -> str:
    return read_text(path, 10**10)


def truncated(sign: str) -> MeshError:
    return MeshError(f"The file is truncated: {sign}. Export or copy it again.")


def build_mesh(contents: MeshContents, path: Path, kind: Callable[..., M]) -> M:
    """A mesh of the tetrahedra's corners, with the file's sets."""
    solids = _tetrahedra(contents.blocks)
    count = len(contents.points)
    for block in (*contents.blocks, *(block for _, block in contents.sets)):
        if len(wrong := np.argwhere((block.data < 0) | (block.data >= count))):
            raise MeshError(
                f"Cell {wrong[0, 0]} of type {block.type!r} refers to a vertex that is out of "
                f"range (index {block.data[tuple(wrong[0])]}; the file has {count} vertices)."
            )
    tets = np.concatenate([block.data[:, :4] for block in solids]).astype(np.intp)
    kept = np.ones(count, bool)
    for block in solids:
        kept[block.data[:, 4:]] = False
    kept[tets] = True
    if not kept.all():
        warn(
            f"{path} has tetrahedra of second or higher order. Only their corners are used: "
            f"{np.count_nonzero(kept)} of {count} vertices, renumbered in the same order."
        )
    number = np.cumsum(kept) - 1

    # Gmsh 2.2 lists a cell again for each further physical group that it is in.
    cells = [(name, block.data[:, :4]) for name, block in contents.sets if _is_tetrahedral(block)]
    rows = [tets, *(members for _, members in cells)]
    keys, *wanted = np.split(
        labels(np.concatenate(rows).astype(np.intp)), np.cumsum([len(r) for r in rows[:-1]])
    )
    distinct = np.sort(np.unique(keys, return_index=True)[1])
    regions: dict[str, np.ndarray] = {}
    for name, chosen in _merged(zip((name for name, _ in cells), wanted, strict=True)).items():
        regions[name] = np.flatnonzero(np.isin(keys[distinct], chosen))

    faces = {}
    triangles = [(n, b.data[:, :3]) for n, b in contents.sets if b.type.startswith("triangle")]
    for name, members in _merged(triangles).items():
        once = np.sort(np.unique(labels(members.astype(np.intp)), return_index=True)[1])
        faces[name] = number[members[once]]

    groups = {}
    # Of two sets with one name, the lower dimension gives the group.
    for dimension in (3, 2, 1, 0):
        listed = [(n, block.data.ravel()) for n, block in contents.sets if block.dim == dimension]
        for name, members in _merged(listed).items():
            groups[name] = np.unique(number[members[kept[members]]])
    tets = number[tets[distinct]]
    return kind(contents.points[kept], tets=tets, groups=groups, faces=faces, regions=regions)


def _is_tetrahedral(block: meshio.CellBlock) -> bool:
    return block.type.startswith("tetra") or block.type == "VTK_LAGRANGE_TETRAHEDRON"


def _tetrahedra(blocks: list[meshio.CellBlock]) -> list[meshio.CellBlock]:
    blocks = [block for block in blocks if len(block)]
    solids = [block for block in blocks if _is_tetrahedral(block)]
    if not solids:
        found = ", ".join(dict.fromkeys(block.type for block in blocks))
        raise MeshError(
            f"The file has no tetrahedra{f', only cells of type {found}' if found else ''}. "
            "Mesh the volume with tetrahedra; in Gmsh, also put it in a physical group."
        )
    if others := {b.type: 0 for b in blocks if b.dim == 3 and not _is_tetrahedral(b)}:
        raise MeshError(
            f"Beside its tetrahedra the file has cells of type {', '.join(others)}, which would "
            "leave holes. Mesh the whole volume with tetrahedra."
        )
    return solids


def _merged(parts: Iterable[tuple[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """From pairs of a name and an array, all the arrays of each name, joined."""
    named: dict[str, list[np.ndarray]] = {}
    for name, members in parts:
        named.setdefault(name, []).append(members)
    return {name: np.concatenate(arrays) for name, arrays in named.items()}
