"""VTK's unstructured grids, in XML (.vtu) and legacy (.vtk) form.

They have no sets, so arrays of integer labels stand for them. meshio skips cells whose type it does
not know, so those that it gives are counted.
"""

import base64
import re
from itertools import pairwise
from pathlib import Path
from xml.etree import ElementTree

import meshio
import numpy as np

from ....errors import MeshError, warn
from ...elements.element import ELEMENTS
from .contents import MeshContents, in_meshio_order, parse, truncated

_MOST_LABELS = 256  # An array with more values than this numbers things, and does not group them.
_LAGRANGE = {
    "VTK_LAGRANGE_CURVE": "edge",
    **{f"VTK_LAGRANGE_{e.shape.name.upper()}": e.shape.name for e in ELEMENTS.values()},
}
_APPENDED = re.compile(rb"(<AppendedData[^>]*>)\s*_(.*)(</AppendedData>)", re.DOTALL)
_LEGACY_CELLS = re.compile(
    rb"^\s*CELLS[ \t]+(\d+)[ \t]+(\d+)\s+(OFFSETS)?", re.MULTILINE | re.IGNORECASE
)
_LEGACY_STRINGS = re.compile(rb"^\S+ (\d+) (\d+) ((?:utf8_)?string)\r?\n", re.MULTILINE)
_LEGACY_INTEGERS = re.compile(
    rb"^((?:SCALARS \S+|\S+ \d+ \d+) )(u?)(?:nsigned_)?(char|short|int)\b", re.MULTILINE
)
_BITS = {b"char": 8, b"short": 16, b"int": 32}
_LEGACY_DATA = re.compile(rb"^(POINT|CELL)_DATA[ \t]+\d+\s", re.MULTILINE | re.IGNORECASE)


def read_vtu(path: Path) -> MeshContents:
    """meshio is given only the arrays that matter, with their data inline, as version 1.0."""
    content, appended = path.read_bytes().lstrip(), b""
    if b"<VTKFile" in content and b"</VTKFile>" not in content:
        raise truncated("<VTKFile> is not closed")
    if found := _APPENDED.search(content):
        content, appended = content[: found.end(1)] + content[found.start(3) :], found[2]
    root = ElementTree.fromstring(content)
    if len(pieces := root.findall("UnstructuredGrid/Piece")) > 1:
        raise MeshError("The grid is in several pieces. Join them with ParaView's Merge Blocks.")
    if (compressor := root.get("compressor", "")) == "vtkLZ4DataCompressor":
        raise MeshError("The file is compressed by LZ4. Save it with ZLib, LZMA or none.")
    offsets = sorted({int(e.attrib["offset"]) for e in root.iterfind(".//*[@format='appended']")})
    stored = {a: appended[a:b] for a, b in pairwise([*offsets, len(appended)])}
    raw = root.find("AppendedData[@encoding='raw']") is not None
    word = np.dtype(root.get("header_type", "UInt32").lower())
    word = word.newbyteorder(">" if root.get("byte_order") == "BigEndian" else "<")

    (piece,) = pieces
    for data in (*piece.findall("PointData"), *piece.findall("CellData")):
        data[:] = [array for array in data if "Int" in array.get("type", "")]
    for array in piece.iter("DataArray"):
        if array.get("format") == "appended":
            chunk = stored[int(array.attrib["offset"])]
            chunk = chunk if raw else _decoded(chunk)
        elif array.get("format") == "binary":
            chunk = _decoded("".join([array.text or "", *(e.tail or "" for e in array)]).encode())
        else:
            array.text = "".join([array.text or " ", *(e.tail or "" for e in array)])
            continue
        # Compressed data have a header of 3 words and one for each block, which is encoded apart.
        head = word.itemsize * (3 + np.frombuffer(chunk, word, 1).item()) if compressor else 0
        array.text = (base64.b64encode(chunk[:head]) + base64.b64encode(chunk[head:])).decode()
        array.set("format", "binary")
    root[:] = [ElementTree.Element("UnstructuredGrid")]
    root[0].append(piece)
    root.set("version", "1.0")
    grid = parse(meshio.vtu.read, ElementTree.tostring(root))
    return _contents(grid, int(piece.attrib["NumberOfCells"]))


def _decoded(text: bytes) -> bytes:
    """Base64, in runs that are each padded. Python's versions differ on what follows padding."""
    return b"".join(map(base64.b64decode, re.findall(rb"[^=]+=*", b"".join(text.split()))))


def read_vtk(path: Path) -> MeshContents:
    content = path.read_bytes()
    # meshio needs the header first, and a new line after binary data.
    content = _without_strings(content[max(content.find(b"# vtk"), 0) :] + b"\n")
    if content.startswith(b"# vtk DataFile Version 5"):  # There it knows integers by their size.
        content = _LEGACY_INTEGERS.sub(
            lambda m: b"%svtktype%sint%d" % (m[1], m[2], _BITS[m[3]]), content
        )
    if re.search(rb"^DATASET\s+POLYDATA", content, re.MULTILINE | re.IGNORECASE):
        raise MeshError("The file has only a surface. Fill it with Gmsh or TetGen.")
    try:
        grid = parse(meshio.vtk.read, content)
    except (meshio.ReadError, KeyError, ValueError):  # As for an array of normals.
        if (data := _LEGACY_DATA.search(content)) is None:
            raise
        grid = parse(meshio.vtk.read, content[: data.start()])
        warn(f"The arrays of {path} cannot be read, so it has no named sets. Save it as .vtu.")
    if (cells := _LEGACY_CELLS.search(content)) is None:  # A structured grid lists no cells.
        return _contents(grid, sum(map(len, grid.cells)))
    # Version 5 has one offset more than cells. Before it, each cell's size is among its numbers.
    count = int(cells[1]) - bool(cells[3])
    contents = _contents(grid, count)
    if sum(block.data.size for block in grid.cells) + (0 if cells[3] else count) != int(cells[2]):
        raise truncated("its CELL_TYPES do not account for its CELLS")
    return contents


def _without_strings(content: bytes) -> bytes:
    """With zeros in place of each array of strings, which meshio cannot pass over.

    As text, a string has a line. In binary it follows its length, whose first two bits say how many
    bytes that has.
    """
    binary, parts, end = b"BINARY" in b"".join(content.split(b"\n", 3)[2:3]).upper(), [], 0
    while array := _LEGACY_STRINGS.search(content, end):
        count = int(array[1]) * int(array[2])
        parts.append(content[end : array.start(3)])
        end = array.end()
        for _ in range(count):
            if binary:
                size = 8 >> (content[end] >> 6)
                end += size + int.from_bytes(content[end : end + size]) % (1 << 8 * size - 2)
            else:
                end = content.index(b"\n", end) + 1
        parts.append(b"float\n" + (bytes(4) if binary else b"0 ") * count)
    return b"".join([*parts, content[end:]])


def _contents(grid: meshio.Mesh, count: int) -> MeshContents:
    if lost := count - sum(map(len, grid.cells)):
        raise MeshError(
            f"{lost:,} of its {count:,} cells cannot be read. Either the file is truncated, or "
            "they are of a type such as voxel, which ParaView's Tetrahedralize converts."
        )
    contents = MeshContents(grid.points, [_plain(grid.points, block) for block in grid.cells])
    for name, values in grid.point_data.items():
        for label in _labels(values):
            contents.name_points(f"{name} {label}", np.flatnonzero(values == label))
    for name, arrays in grid.cell_data.items():
        for label in _labels(np.concatenate(arrays)):
            for block, values in zip(contents.blocks, arrays, strict=True):
                contents.name_cells(f"{name} {label}", block, values.ravel() == label)
    return contents


def _plain(points: np.ndarray, block: meshio.CellBlock) -> meshio.CellBlock:
    """Lagrange cells of order 1 and 2 as ordinary ones. VTK has changed their order of nodes."""
    for element in ELEMENTS.values():
        if _LAGRANGE.get(block.type) == element.shape.name and len(element.nodes) == len(
            block.data[0]
        ):
            return in_meshio_order(points, meshio.CellBlock(element.name, block.data))
    return block


def _labels(values: np.ndarray) -> list[int]:
    if values.dtype.kind not in "iu" or values.size != len(values):
        return []
    labels = np.unique(values).tolist()
    return labels if len(labels) <= _MOST_LABELS else []
