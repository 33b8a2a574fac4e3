"""TetGen's .node, .ele and .face files: https://wias-berlin.de/software/tetgen/fformats.html

They are plain tables, so NumPy reads them. meshio's reader hangs on an empty one, refuses comments
and second-order elements, and ignores the faces.
"""

from pathlib import Path

import numpy as np
from meshio import CellBlock

from ....errors import MeshError
from .contents import MeshContents, text_of, truncated


def read_tetgen(path: Path) -> MeshContents:
    def beside(suffix: str) -> Path:
        return path.with_suffix(suffix.upper() if path.suffix.isupper() else suffix)

    (dimension, attributes, markers), nodes = _table(beside(".node"), (3, 0, 0))
    if dimension != 3 or not len(nodes):
        raise MeshError("The file has no points in three dimensions, and so no tetrahedra.")
    base = int(nodes[0, 0])
    if np.any(nodes[:, 0] != base + np.arange(len(nodes))):
        raise MeshError("The points must be numbered consecutively, as TetGen numbers them.")

    (corners, regions), cells = _table(beside(".ele"), (4, 0))
    if not len(cells):
        return MeshContents(nodes[:, 1:4], [])
    tets = CellBlock(f"tetra{corners if corners > 4 else ''}", _vertices(cells, corners) - base)
    contents = MeshContents(nodes[:, 1:4], [tets])
    if regions:
        contents.name_by_number(tets, cells[:, 1 + corners])
    if markers:
        points = CellBlock("vertex", np.arange(len(nodes))[:, None])
        contents.name_by_number(points, nodes[:, 4 + attributes])
    if beside(".face").exists():
        (marked,), faces = _table(beside(".face"), (0,))
        if marked and len(faces):
            triangles = CellBlock("triangle", _vertices(faces, 3) - base)
            contents.name_by_number(triangles, faces[:, 7 if corners > 4 else 4])
    return contents


def _table(path: Path, defaults: tuple[int, ...]) -> tuple[list[int], np.ndarray]:
    """What the first line holds after the count of rows, and those rows."""
    lines = [line.partition("#")[0] for line in text_of(path).replace(",", " ").splitlines()]
    lines = [line for line in lines if line.strip()]
    if not lines:
        raise MeshError(f"{path.name} is empty.")
    count, *header = map(int, lines[0].split())
    rows = lines[1:]
    if len(rows) < count or (rows and len(rows[-1].split()) < len(rows[0].split())):
        raise truncated(f"{path.name} announces {count} rows, and ends in row {len(rows)}")
    if len(rows) > count:
        raise MeshError(f"{path.name} announces {count} rows, but has {len(rows)}.")
    table = np.loadtxt(rows, ndmin=2) if rows else np.empty((0, 0))
    return [*header, *defaults[len(header) :]][: len(defaults)], table


def _vertices(table: np.ndarray, count: int) -> np.ndarray:
    vertices = table[:, np.arange(1, count + 1)]
    if not np.all(np.isfinite(vertices) & (vertices == np.round(vertices))):
        raise MeshError("The numbers of a cell's points must be whole.")
    return vertices.astype(np.intp)
