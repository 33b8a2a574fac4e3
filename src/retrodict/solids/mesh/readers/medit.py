"""MEDIT's .mesh and .meshb files, as Gmsh, MMG, CGAL and fTetWild write them."""

import re
from pathlib import Path

import meshio
import numpy as np

from ....errors import MeshError
from .contents import MeshContents, parse, text_of, truncated

# The numbers in a row of each section that matters. The last is the row's reference.
_WIDTHS = {"Vertices": 4, "Edges": 3, "Triangles": 4, "Quadrilaterals": 5, "Tetrahedra": 5}
_WIDTHS |= {"Pyramids": 6, "Prisms": 7, "Hexahedra": 9}
_END = 54  # The binary form's code for `End`.


def read_medit(path: Path) -> MeshContents:
    """meshio needs each keyword on a line of its own, and reads version 1 in single precision."""
    text = re.sub(r"#.*", "", text_of(path))
    _, *parts = re.split(r"(?<!\S)([A-Z][A-Za-z0-9]{2,})(?!\S)", text)
    sections = list(zip(parts[::2], parts[1::2], strict=True))
    if "MeshVersionFormatted" not in parts:
        raise MeshError("This is not a MEDIT file: it does not start with MeshVersionFormatted.")
    if "End" not in parts:
        raise truncated("its last line is not `End`")
    if dict(sections).get("Dimension", "").split() != ["3"]:
        raise MeshError("The file has no `Dimension 3`, and so no tetrahedra.")
    tidy = ["MeshVersionFormatted 2", "Dimension 3"]
    for keyword, body in sections:
        if keyword == "TetrahedraP2":
            raise MeshError("Second-order MEDIT files cannot be read. Export it in Gmsh's format.")
        if keyword in _WIDTHS:
            count, *words = body.split()
            if len(words) != int(count) * _WIDTHS[keyword]:
                rows = len(words) / _WIDTHS[keyword]
                raise MeshError(f"`{keyword}` announces {count} rows, but has {rows:g}.")
            if words:
                tidy += [keyword, count, " ".join(words)]
    return _with_references(parse(meshio.medit.read, "\n".join([*tidy, "End\n"]).encode()))


def read_medit_binary(path: Path) -> MeshContents:
    if _END not in path.read_bytes()[-12:]:
        raise truncated("it does not close with `End`")
    with open(path, "rb") as stream:
        return _with_references(meshio.medit._medit.read_binary_buffer(stream))


def _with_references(grid: meshio.Mesh) -> MeshContents:
    contents = MeshContents(grid.points, grid.cells)
    points = meshio.CellBlock("vertex", np.arange(len(grid.points))[:, None])
    contents.name_by_number(points, grid.point_data["medit:ref"])
    for block, references in zip(grid.cells, grid.cell_data["medit:ref"], strict=True):
        contents.name_by_number(block, references)
    return contents
