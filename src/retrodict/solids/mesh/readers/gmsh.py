"""Gmsh 2 and 4, as text or binary: https://gmsh.info/doc/texinfo/gmsh.html#MSH-file-format

meshio is given the nodes and elements alone. It fails on some data sections, on parametric
coordinates and on entities in no physical group. It loses groups that share a name or an entity,
and those of a partitioned mesh, so groups are read here.
"""

import codecs
import io
import re
from collections.abc import Callable, Iterable
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

import meshio
import numpy as np

from ....errors import MeshError
from ...elements.element import ELEMENTS
from .contents import KINDS, MESH_THE_VOLUME, MeshContents, parse, truncated, unsolvable

_OPENING = re.compile(rb"^[ \t]*\$(\w*)[ \t\r]*(?:\n|\Z)", re.MULTILINE)
_NAME = re.compile(r'^\s*(\d)[ \t]+(\d+)[ \t]+"?(.*?)"?\s*$', re.MULTILINE)


class _Format(NamedTuple):
    version: str  # "2.2", "4.0" or "4.1".
    binary: bool
    size: str  # NumPy's name for the type of a count.


class _Entity(NamedTuple):
    """A point, curve, surface or volume of the model, or the piece of one in a partition."""

    groups: list[int]
    partitions: list[int]


def read_gmsh(path: Path) -> MeshContents:
    content = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    if content.startswith(b"$NOD"):
        raise MeshError("This is Gmsh format 1. Export it as 4.1 or 2.2.")
    sections = _sections(content if b"\n" in content else content.replace(b"\r", b"\n"))
    form = _format(sections)
    old = form.version == "2.2"
    header = f"{form.version} {form.binary:d} {form.size[1:]}\n".encode()
    geometry = {
        b"MeshFormat": header + sections["MeshFormat"].lstrip().partition(b"\n")[2],
        b"Nodes": _plain_nodes(sections, form),
        b"Elements": _plain_elements(sections["Elements"], form),
    }
    try:
        text = b"".join(b"$%s\n%s$End%s\n" % (name, part, name) for name, part in geometry.items())
        grid = parse(meshio.gmsh.read, text)
    except IndexError:
        node = "a node" if form.binary else f"node {_stray_node(geometry, form)}"
        raise MeshError(f"An element refers to {node}, which is out of range.") from None

    contents = MeshContents(grid.points, grid.cells)
    titles = sections.get("PhysicalNames", b"").decode(errors="replace")
    names = {(int(dim), int(tag)): name for dim, tag, name in _NAME.findall(titles)}
    entities, meshed = _entities(sections, form), set()
    numbers = grid.cell_data.get("gmsh:physical" if old else "gmsh:geometrical", ())
    for block, number in zip(grid.cells, numbers, strict=False):
        for value in np.unique(number):
            entity = _Entity([value], []) if old else entities.get((block.dim, value))
            if entity is None:
                continue
            meshed.update(entity.partitions)
            for tag in filter(None, entity.groups):
                name = names.get((block.dim, abs(tag)), f"{KINDS[block.dim]} {abs(tag)}")
                contents.name_cells(name, block, number == value)
    _check_whole(contents, entities, meshed)
    return contents


def _format(sections: dict[str, bytes]) -> _Format:
    if "MeshFormat" not in sections:
        raise MeshError("There is no $MeshFormat section. Export it from Gmsh as version 4.1.")
    version, binary, size = sections["MeshFormat"].decode("latin-1").split()[:3]
    if version[0] not in "24":
        raise MeshError(f"This is Gmsh format {version}. Export it as 4.1 or 2.2.")
    if "Nodes" not in sections and "ParametricNodes" not in sections:
        raise truncated("it has no $Nodes section")
    if "Elements" not in sections:
        raise truncated("it has no $Elements section")
    if version == "4":  # So Gmsh wrote 4.0, and others write 4.1, whose first row has 4 numbers.
        short = binary == "1" or len(sections["Nodes"].lstrip().partition(b"\n")[0].split()) == 2
        version = "4.0" if short else "4.1"
    version = "2.2" if version[0] == "2" else version if version == "4.0" else "4.1"
    return _Format(version, binary == "1", f"u{int(size)}")


def _check_whole(
    contents: MeshContents, entities: dict[tuple[int, int], _Entity], meshed: set[int]
) -> None:
    """Gmsh leaves out what is in no physical group, and may save each partition to its own file."""
    if contents.dimension < 3 and any(dimension == 3 for dimension, _ in entities):
        raise MeshError(f"The file has a volume, but no cells in it. {MESH_THE_VOLUME}")
    pieces = [entity for (dim, _), entity in entities.items() if dim == contents.dimension]
    saved = [entity for entity in pieces if entity.groups] or pieces
    if missing := {partition for entity in saved for partition in entity.partitions} - meshed:
        raise MeshError(
            f"The file lacks partition {min(missing)} of its mesh. Save all of them in one file, "
            "with Mesh.PartitionSplitMeshFiles = 0."
        )


def _sections(content: bytes) -> dict[str, bytes]:
    sections, start = {}, 0
    while opening := _OPENING.search(content, start):
        name = opening[1].decode()
        end = content.find(b"$End" + opening[1], opening.end())
        if end < 0:
            raise truncated(f"${name} is not closed by $End{name}")
        if name in sections and name in ("Nodes", "Elements"):
            raise MeshError(f"There are several ${name} sections. Save it from Gmsh as one mesh.")
        sections[name], start = content[opening.end() : end], end + 1
    return sections


def _rows(name: str, section: bytes, form: _Format) -> list[list[bytes]]:
    """The words of each line that is not blank. In version 2 the first counts the others."""
    rows = [words for line in section.splitlines() if (words := line.split())]
    if form.version == "2.2" and (count := int(rows[0][0])) != len(rows) - 1:
        raise MeshError(f"${name} announces {count} lines, but has {len(rows) - 1}.")
    return rows


def _joined(rows: Iterable[list[bytes]]) -> bytes:
    return b"\n".join([*map(b" ".join, rows), b""])


def _plain_nodes(sections: dict[str, bytes], form: _Format) -> bytes:
    """Without parametric coordinates, which follow a node's x, y and z."""
    name = "Nodes" if "Nodes" in sections else "ParametricNodes"
    if form.version != "4.1" and not form.binary:
        return _joined(row[:4] for row in _rows(name, sections[name], form))
    if name != "Nodes":
        title, _, rest = sections[name].partition(b"\n")
        take, nodes = _reader(rest, form), []
        for _ in range(int(title)):
            nodes.append(take("u1", 4 + 3 * 8).tobytes())  # Its tag, x, y and z.
            take("f8", take("i4", 2)[0] % 3)  # On a curve it has one more number, on a surface two.
        return b"".join([title, b"\n", *nodes, b"\n"])
    if form.version != "4.1":
        return sections[name]
    take = _reader(sections[name], form)
    parts = [header := take(form.size, 4)]
    for _ in range(header[0]):
        (dimension, entity, parametric), count = take("i4", 3), take(form.size, 1)
        tags, width = take(form.size, count[0]), 3 + dimension * parametric
        points = take("f8", int(count[0]) * int(width)).reshape(-1, width)[:, :3]
        parts += [np.array([dimension, entity, 0], "i4"), count, tags, points.ravel()]
    if form.binary:
        return b"".join(part.tobytes() for part in parts) + b"\n"
    return "".join(" ".join(map(str, part.tolist())) + "\n" for part in parts).encode()


def _plain_elements(section: bytes, form: _Format) -> bytes:
    """In version 2, a row has a number, a type, a count of tags, those, and the nodes.

    meshio needs two tags in each. Only the first matters here, which is the physical group.
    """
    if form.version != "2.2":
        return section
    if form.binary:
        return _plain_binary_elements(section, form)
    head, *rows = _rows("Elements", section, form)
    for row in rows:
        row[2 : 3 + int(row[2])] = b"2", row[3] if int(row[2]) else b"0", b"0"
    return _joined([head, *rows])


def _plain_binary_elements(section: bytes, form: _Format) -> bytes:
    """Here elements come in blocks, each after its type, its length and its count of tags.

    Gmsh makes a block of each element, and meshio is slow on those, so they are joined too.
    """
    count, _, rest = section.partition(b"\n")
    numbers, start = memoryview(rest[: len(rest) & -4]).cast("i"), 0
    rows: list[tuple[int, list[int]]] = []
    while len(rows) < int(count):
        kind, length, tags = numbers[start : start + 3]
        name = meshio.gmsh.gmsh_to_meshio_type[kind]
        if name != "vertex" and name not in ELEMENTS:
            raise unsolvable(f"some of type {name}")
        width, start = 1 + tags + (len(ELEMENTS[name].nodes) if name in ELEMENTS else 1), start + 3
        for _ in range(length):
            label, *row = numbers[start : (start := start + width)]
            rows.append((kind, [label, row[0] if tags else 0, 0, *row[tags:]]))
    blocks = [(kind, [row for _, row in run]) for kind, run in groupby(rows, lambda row: row[0])]
    parts = [np.append([kind, len(run), 2], run).astype("i4").tobytes() for kind, run in blocks]
    return b"".join([count, b"\n", *parts, b"\n"])


def _stray_node(geometry: dict[bytes, bytes], form: _Format) -> int:
    """In a text file, the highest node of any element."""
    _, *rows = _rows("Elements", geometry[b"Elements"], form)
    if form.version == "2.2":
        return max(int(tag) for row in rows for tag in row[5:])
    lines = iter(rows)  # Elements come in blocks, each after a row that ends in their number.
    return max(int(tag) for head in lines for row in islice(lines, int(head[3])) for tag in row[1:])


def _reader(section: bytes, form: _Format) -> Callable[[str, int], np.ndarray]:
    """A function that gives the next so many numbers, of a NumPy type."""
    stream, words = io.BytesIO(section), iter(() if form.binary else section.split())

    def take(kind: str, count: int) -> np.ndarray:
        if form.binary:
            return np.frombuffer(stream.read(int(count) * np.dtype(kind).itemsize), kind, count)
        return np.fromiter(map(float if kind == "f8" else int, words), kind, count)

    return take


def _entities(sections: dict[str, bytes], form: _Format) -> dict[tuple[int, int], _Entity]:
    """By dimension and tag. The elements of a partitioned mesh are in entities of their own."""
    partitioned = "PartitionedEntities" in sections
    name = "PartitionedEntities" if partitioned else "Entities"
    if form.version == "2.2" or name not in sections:
        return {}
    take, entities = _reader(sections[name], form), {}

    def counted(each: int = 1) -> list[int]:
        return take("i4", each * take(form.size, 1).item()).tolist()

    if partitioned:
        take(form.size, 1)  # The number of partitions.
        counted(2)  # The ghost entities.
    for dimension, count in enumerate(take(form.size, 4)):
        for _ in range(count):
            tag = take("i4", 1).item()
            parent, partitions = (take("i4", 2)[0], counted()) if partitioned else (dimension, [])
            take("f8", 6 if dimension or form.version == "4.0" else 3)  # Its bounding box.
            groups = counted()
            if dimension:
                counted()  # The entities that bound it.
            if parent == dimension:  # Else it is a cut between partitions, with its parent's tags.
                entities[dimension, tag] = _Entity(groups, partitions)
    return entities
