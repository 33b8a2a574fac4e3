"""Gmsh 2.2 and 4.1, as text or binary: https://gmsh.info/doc/texinfo/gmsh.html#MSH-file-format

meshio is given the nodes and elements alone. It fails on some data sections and on entities in no
physical group, and it loses groups that share a name or an entity, so those are read here.
"""

import codecs
import io
import re
from itertools import islice
from pathlib import Path

import meshio
import numpy as np

from ....errors import MeshError
from .contents import KINDS, MeshContents, parse, truncated

_OPENING = re.compile(rb"^[ \t]*\$(\w*)[ \t\r]*(?:\n|\Z)", re.MULTILINE)
_NAME = re.compile(r'^\s*(\d)[ \t]+(\d+)[ \t]+"?(.*?)"?\s*$', re.MULTILINE)


def read_gmsh(path: Path) -> MeshContents:
    content = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    sections = _sections(content if b"\n" in content else content.replace(b"\r", b"\n"))
    if "MeshFormat" not in sections:
        raise MeshError("There is no $MeshFormat section. Export it from Gmsh as version 4.1.")
    version, binary, size = sections["MeshFormat"].split()[:3]
    if version == b"4.0" or version[:1] not in b"24":
        raise MeshError(f"This is Gmsh format {version.decode()}. Export it as 4.1 or 2.2.")
    for name in ("Nodes", "Elements"):
        if name not in sections:
            raise truncated(f"it has no ${name} section")
    old = version.startswith(b"2")
    if old and binary == b"0":
        for name in ("Nodes", "Elements"):
            sections[name] = _counted(name, sections[name])
    sections["MeshFormat"] = sections["MeshFormat"].lstrip()
    geometry = [
        b"$%s\n%s$End%s\n" % (name.encode(), sections[name], name.encode())
        for name in ("MeshFormat", "Nodes", "Elements")
    ]
    try:
        grid = parse(meshio.gmsh.read, b"".join(geometry))
    except IndexError:
        node = "a node" if binary != b"0" else f"node {_stray_node(sections, old)}"
        raise MeshError(f"An element refers to {node}, which is out of range.") from None

    text = sections.get("PhysicalNames", b"").decode(errors="replace")
    names = {(int(dim), int(tag)): name for dim, tag, name in _NAME.findall(text)}
    entities = {}
    if "Entities" in sections:
        entities = _physical_tags(sections["Entities"], binary == b"1", int(size))
    contents = MeshContents(grid.points, grid.cells)
    numbers = grid.cell_data.get("gmsh:physical" if old else "gmsh:geometrical", ())
    for block, number in zip(grid.cells, numbers, strict=False):
        for value in np.unique(number):
            for tag in [value] if old else entities.get((block.dim, value), ()):
                if tag:
                    name = names.get((block.dim, abs(tag)), f"{KINDS[block.dim]} {abs(tag)}")
                    contents.name_cells(name, block, number == value)
    return contents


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


def _counted(name: str, section: bytes) -> bytes:
    """A section of a count and that many lines, without blank ones."""
    count, *lines = filter(bytes.strip, section.splitlines())
    if int(count) != len(lines):
        raise MeshError(f"${name} announces {int(count)} lines, but has {len(lines)}.")
    return b"\n".join([count, *lines, b""])


def _stray_node(sections: dict[str, bytes], old: bool) -> int:
    """In a text file, the first node of an element that is beyond the last of all nodes."""
    nodes, elements = (
        filter(None, map(bytes.split, sections[name].splitlines()))
        for name in ("Nodes", "Elements")
    )
    head, _ = next(nodes), next(elements)
    if old:  # A node's row starts with its tag. An element's has 3 numbers, tags, and its nodes.
        last = max(int(row[0]) for row in nodes)
        rows = [row[3 + int(row[2]) :] for row in elements]
    else:  # Elements come in blocks, each after a row that ends in their number.
        last = int(head[3])
        rows = [row[1:] for block in elements for row in islice(elements, int(block[3]))]
    return next(tag for row in rows for tag in map(int, row) if tag > last)


def _physical_tags(section: bytes, binary: bool, size: int) -> dict[tuple[int, int], list[int]]:
    """The physical groups of each entity, by its dimension and tag."""
    stream, words = io.BytesIO(section), iter(section.split())

    def take(kind: str, count: int) -> list[int]:
        if binary:
            return np.frombuffer(stream.read(count * np.dtype(kind).itemsize), kind).tolist()
        chosen = [next(words) for _ in range(count)]
        return [] if kind == "f8" else [int(word) for word in chosen]

    def counted() -> list[int]:
        return take("i4", *take(f"u{size}", 1))

    tags = {}
    for dimension, count in enumerate(take(f"u{size}", 4)):
        for _ in range(count):
            (entity,) = take("i4", 1)
            take("f8", 6 if dimension else 3)  # Its bounding box.
            tags[dimension, entity] = counted()
            if dimension:
                counted()  # The entities that bound it.
    return tags
