"""The .node and .ele files of TetGen, and of Triangle in a plane, with any .face and .edge.

They are plain tables, so NumPy reads them. meshio's reader hangs on an empty one, refuses comments
and second-order elements, and ignores the faces. The formats are described at
https://wias-berlin.de/software/tetgen/fformats.html
"""

from pathlib import Path

import numpy as np
from meshio import CellBlock

from ....errors import MeshError
from .contents import MeshContents, in_meshio_order, text_of, truncated, whole_numbers

_CELLS = {(3, 4): "tetra", (3, 10): "tetra10", (2, 3): "triangle", (2, 6): "triangle6"}
# Each further file's cells, without and with the nodes between their corners.
_MARKED = {".face": {3: "triangle", 6: "triangle6"}, ".edge": {2: "line", 3: "line3"}}


def read_tetgen(path: Path) -> MeshContents:
    def beside(suffix: str) -> Path:
        return path.with_suffix(suffix.upper() if path.suffix.isupper() else suffix)

    (dimension, attributes, markers), nodes = _table(beside(".node"), (3, 0, 0))
    if not len(nodes):
        raise MeshError(f"{beside('.node').name} has no points.")
    base = int(nodes[0, 0])
    if np.any(nodes[:, 0] != base + np.arange(len(nodes))):
        raise MeshError("The points must be numbered consecutively, as TetGen numbers them.")

    contents = MeshContents(nodes[:, 1 : 1 + dimension], [])
    (width, regions), cells = _table(beside(".ele"), (dimension + 1, 0))
    if not len(cells):
        return contents
    if (dimension, width) not in _CELLS:
        raise MeshError(f"Cells of {width} points in {dimension} dimensions cannot be solved.")

    def block_of(cell_type: str, table: np.ndarray, count: int) -> CellBlock:
        return CellBlock(cell_type, whole_numbers(table[:, np.arange(1, count + 1)]) - base)

    body = in_meshio_order(contents.points, block_of(_CELLS[dimension, width], cells, width))
    contents.blocks.append(body)
    if regions:
        contents.name_by_number(body, cells[:, 1 + width])
    if markers:
        contents.number_points(nodes[:, 1 + dimension + attributes])
    for suffix, kinds in _MARKED.items():
        if not beside(suffix).exists():
            continue
        (marked,), table = _table(beside(suffix), (0,))
        if marked and len(table):
            linear, quadratic = kinds  # Only newer versions list the nodes between.
            count = (
                quadratic if width > dimension + 1 and table.shape[1] > 1 + quadratic else linear
            )
            contents.name_by_number(block_of(kinds[count], table, count), table[:, 1 + count])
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
