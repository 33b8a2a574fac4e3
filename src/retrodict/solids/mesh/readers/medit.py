"""MEDIT's .mesh and .meshb files, as the library libMeshb defines them.

Each section is a plain table, so NumPy reads it. meshio's reader has no cells of order 2, needs
each keyword on a line of its own, and reads version 1 in single precision.
"""

import re
from pathlib import Path

import numpy as np
from meshio import CellBlock

from ....errors import MeshError
from ....graph.graph import Floats
from .contents import (
    MeshContents,
    in_meshio_order,
    text_of,
    truncated,
    warn_of_holes,
    whole_numbers,
)

# For each keyword of cells: its code in a binary file, meshio's name, and the number of nodes.
# The format has no keyword for the serendipity cells, S2, but Gmsh writes them.
_CELLS = {
    "Edges": (5, "line", 2),
    "EdgesP2": (25, "line3", 3),
    "Triangles": (6, "triangle", 3),
    "TrianglesP2": (24, "triangle6", 6),
    "Quadrilaterals": (7, "quad", 4),
    "QuadrilateralsQ2": (27, "quad9", 9),
    "QuadrilateralsS2": (-1, "quad8", 8),
    "Tetrahedra": (8, "tetra", 4),
    "TetrahedraP2": (30, "tetra10", 10),
    "Hexahedra": (10, "hexahedron", 8),
    "HexahedraQ2": (33, "hexahedron27", 27),
    "HexahedraS2": (-2, "hexahedron20", 20),
    "Prisms": (9, "wedge", 6),
    "PrismsP2": (86, "wedge18", 18),
    "Pyramids": (49, "pyramid", 5),
    "PyramidsP2": (87, "pyramid14", 14),
}
_DIMENSION, _VERTICES, _END = 3, 4, 54  # More codes.
_SPELLINGS = {name.lower(): name for name in (*_CELLS, "Vertices", "Dimension", "End")}
_SPELLINGS |= {"hexaedra": "Hexahedra", "pentahedra": "Prisms", "quadrangles": "Quadrilaterals"}
_KEYWORD = re.compile(r"(?<!\S)(?!nan\b|inf\b)([a-z]\w*)(?!\S)", re.IGNORECASE)
_OTHER_CELLS = re.compile(
    r"((tri|quad|tet|hex|pri|pyr)[a-z]*[pq]\d|poly(gons|hedra))", re.IGNORECASE
)


def read_medit(path: Path) -> MeshContents:
    _, *parts = _KEYWORD.split(re.sub(r"#.*", "", text_of(path)))
    sections = [
        (_SPELLINGS.get(k.lower(), k), body)
        for k, body in zip(parts[::2], parts[1::2], strict=True)
    ]
    if (dimension := dict(sections).get("Dimension", "").strip()) not in ("2", "3"):
        raise MeshError("This is not a MEDIT file: it has no `Dimension` of 2 or 3.")
    tables: list[tuple[str, np.ndarray]] = []
    for keyword, body in sections:
        if keyword == "End":
            return _contents(tables)
        if keyword in _CELLS or keyword == "Vertices":
            tables.append(_table(keyword, body, int(dimension)))
        elif _OTHER_CELLS.fullmatch(keyword):
            raise MeshError(f"Its `{keyword}` cannot be solved. Use cells of order 1 or 2.")
    if not body.strip():
        raise truncated(f"it ends at `{keyword}`")
    contents = _contents(tables)
    warn_of_holes(contents, path, "it has no `End`", "End")
    return contents


def _table(keyword: str, body: str, dimension: int) -> tuple[str, Floats]:
    """From a count and that many rows, with the keyword that suits their width.

    Gmsh writes some cells of order 2 under the keyword of order 1. D is an exponent too.
    """
    count, *words = body.upper().replace("D", "E").split() or ["no"]
    widths = {name: 1 + nodes for name, (*_, nodes) in _CELLS.items() if name.startswith(keyword)}
    widths = widths or {keyword: 1 + dimension}
    for name, width in widths.items():
        if count == str(len(words) // width) and not len(words) % width:
            return name, np.array(words, float).reshape(-1, width)
    raise MeshError(
        f"`{keyword}` announces {count} rows of {widths[keyword]} numbers, but has "
        f"{len(words) / widths[keyword]:g}. The file is truncated or damaged. Export it again."
    )


def read_medit_binary(path: Path) -> MeshContents:
    """Each section has its code, the position of the next, and then its count and rows."""
    content = path.read_bytes()
    order = {b"\1\0\0\0": "<", b"\0\0\0\1": ">"}.get(content[:4])
    if order is None or (version := content[4 if order == "<" else 7]) not in (1, 2, 3, 4):
        raise MeshError("This is not a binary MEDIT file. If it is text, name it .mesh.")
    word, real = f"{order}i4", f"{order}f{4 if version == 1 else 8}"
    position, integer = (f"{order}i{8 if version >= wide else 4}" for wide in (3, 4))
    keywords = {code: keyword for keyword, (code, _, _) in _CELLS.items()}
    start, dimension, tables = 8, 3, []

    def take(kind: str | np.dtype, count: int = 1) -> np.ndarray:
        nonlocal start
        first, start = start, start + count * np.dtype(kind).itemsize
        if not first <= start <= len(content):
            raise truncated("it does not close with `End`")
        return np.frombuffer(content, kind, count, first)

    while (code := take(word).item()) != _END:
        following = take(position).item()
        if code == _DIMENSION:
            dimension = take(word).item()
        elif code == _VERTICES:
            rows = take(np.dtype([("x", real, dimension), ("tag", integer)]), take(integer).item())
            tables.append(("Vertices", np.column_stack([rows["x"], rows["tag"]])))
        elif code in keywords:
            width = 1 + _CELLS[keywords[code]][2]
            tables.append(
                (keywords[code], take(integer, width * take(integer).item()).reshape(-1, width))
            )
        else:
            start = max(following, start)
    return _contents(tables)


def _contents(tables: list[tuple[str, np.ndarray]]) -> MeshContents:
    """The last number of each row is its reference."""
    vertices = [table for keyword, table in tables if keyword == "Vertices"]
    if len(vertices) != 1:
        raise MeshError(f"The file has {len(vertices)} sections of `Vertices`. It needs one.")
    contents = MeshContents(vertices[0][:, :-1], [])
    contents.number_points(vertices[0][:, -1])
    for keyword, table in tables:
        if keyword in _CELLS:
            block = CellBlock(_CELLS[keyword][1], whole_numbers(table[:, :-1]) - 1)
            contents.blocks.append(block := in_meshio_order(contents.points, block))
            contents.name_by_number(block, table[:, -1])
    return contents
