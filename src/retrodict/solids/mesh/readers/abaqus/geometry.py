"""A deck's nodes and elements: coordinate systems, an instance's position, and element types."""

import re
from collections.abc import Iterator

import numpy as np
from meshio import CellBlock
from scipy.spatial.transform import Rotation

from .....errors import MeshError
from .....graph.graph import Floats
from ..contents import in_meshio_order
from .cards import Card

# The families of element types, whose names go on with the number of nodes. Letters after that
# choose a formulation. CAX4P is here since meshio calls any quadrilateral that.
_VOLUME = re.compile(r"(?:(?:C|DCC?|AC|EC|EMC|QEC|Q|F)3D|SC|CSS)(\d+)")
_SURFACE = re.compile(r"(?:CP[SE]G?|(?:DCC?|AC|EMC)2D|(?:M|SFM|R)3D|DS|STRI|S|CAX(?=4P))(\d)")
_LINE = re.compile(r"(?:(?:T|RB?)[23]D|DCC?1D)(\d)")
_BEAM = re.compile(r"(?:B|PIPE)[23]([123])")  # Its digit is the order of its interpolation.
_CELL_TYPES = {
    _VOLUME: {4: "tetra", 10: "tetra10", 8: "hexahedron", 20: "hexahedron20", 27: "hexahedron27"}
    | {5: "pyramid", 6: "wedge", 15: "wedge15"},
    _SURFACE: {3: "triangle", 6: "triangle6", 4: "quad", 8: "quad8", 9: "quad9"},
    _LINE: {2: "line", 3: "line3"},
}
# Elements that only tie nodes together or give them inertia, and fill no space.
_DISCRETE = re.compile(r"MASS|ROTARYI|HEATCAP|SPRING|DASHPOT|CONN|JOINT|D?GAP|DCOUP|ITS")


def read_nodes(cards: list[Card]) -> tuple[dict[int, int], Floats]:
    """The vertex of each label, and the vertices' global coordinates."""
    vertices: dict[int, int] = {}
    points, origin, axes = [np.empty((0, 3))], np.zeros(3), np.eye(3)
    for card in cards:
        if card.keyword == "SYSTEM":
            origin, axes = _system(card)
        elif card.keyword == "NODE":
            for label in node_labels(card):
                if label in vertices:
                    raise card.error(f"repeats node labels, such as {label}. Define each node once")
                vertices[label] = len(vertices)
            points.append(origin + _rectangular(card) @ axes)
    return vertices, np.concatenate(points)


def node_labels(card: Card) -> list[int]:
    return [card.labels([row[0] or "blank"])[0] for row in card.rows if any(row)]


def _rectangular(card: Card) -> Floats:
    given = np.reshape([card.numbers(row[1:], 3) for row in card.rows if any(row)], (-1, 3))
    if (system := card.choice("SYSTEM", "R")) in ("R", "RC"):
        return given
    if system != "C":
        raise card.error(f"has SYSTEM={system}. Give rectangular or cylindrical coordinates")
    radius, angle = given[:, 0], np.radians(given[:, 1])
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle), given[:, 2]])


def _system(card: Card) -> tuple[Floats, Floats]:
    """The origin a, and the axes as rows. X points to b, and c is in the XY plane, at positive Y.

    Without c, the Z axis stays as it is. Without b, all of them do.
    """
    first, second = card.row(0), card.row(1)
    a, b = card.numbers(first, 6).reshape(2, 3)
    if len(first) <= 3:
        return a, np.eye(3)
    z = np.cross(b - a, card.numbers(second, 3) - a) if second else np.array([0, 0, 1.0])
    y = np.cross(z, b - a)
    if not y.any():
        raise card.error("has points on one line, which define no axes. Move one of them")
    axes = np.array([np.cross(y, z), y, z])
    return a, axes / np.linalg.norm(axes, axis=1, keepdims=True)


def placed(points: Floats, instance: Card) -> Floats:
    """An instance's first line is a shift. Its second is two points of an axis, and an angle."""
    first, second = instance.row(0), instance.row(1)
    if len(first) > 3:
        raise instance.error("must have a shift on its first line. Put 0, 0, 0 before a rotation")
    points, rotation = points + instance.numbers(first, 3), instance.numbers(second, 7)
    origin, axis, degrees = rotation[:3], rotation[3:6] - rotation[:3], rotation[6]
    if not degrees:
        return points
    if not axis.any():
        raise instance.error("turns about an axis of no length. Give two different points")
    turn = Rotation.from_rotvec(axis / np.linalg.norm(axis) * degrees, degrees=True)
    return origin + turn.apply(points - origin)


def is_discrete(card: Card) -> bool:
    return bool(_DISCRETE.match(card.choice("TYPE")))


def read_elements(
    card: Card, vertices: dict[int, int], points: Floats
) -> tuple[list[int], CellBlock]:
    """The labels and cells of a card. A discrete element is a cell of its first and last node."""
    if is_discrete(card):
        rows = [card.labels(row) for row in card.rows if any(row)]
        nodes = [[node for node in row[1:] if node] or [0] for row in rows]  # 0 is the ground.
        cell_type, count = "vertex", 2
        records = [[row[0], own[0], own[-1]] for row, own in zip(rows, nodes, strict=True)]
    else:
        cell_type, count = _cell_type(card)
        records = list(_records(card, count, spare=cell_type.startswith("line")))
    try:
        cells = np.array([[vertices[node] for node in record[1:]] for record in records], np.intp)
    except KeyError as error:
        raise card.error(f"refers to node {error.args[0]}, which is out of range") from None
    block = CellBlock(cell_type, cells.reshape(-1, count))
    if cell_type == "line3":  # Abaqus lists the middle node second, but meshio writes it last.
        # It is the one that is opposite the longest chord.
        x = points[block.data]
        chords = np.linalg.norm(np.roll(x, 1, axis=1) - np.roll(x, 2, axis=1), axis=2)
        block.data = np.roll(block.data, 2 - chords.sum(axis=0).argmax(), axis=1)
    elif cell_type == "hexahedron27":
        block = in_meshio_order(points, block)
    return [record[0] for record in records], block


def _cell_type(card: Card) -> tuple[str, int]:
    """meshio's name for the card's elements, and how many nodes they have."""
    card.required("TYPE")
    name = card.choice("TYPE")
    if beam := _BEAM.match(name):
        return ("line3", 3) if beam[1] == "2" else ("line", 2)
    for family, names in _CELL_TYPES.items():
        if (found := family.match(name)) and int(found[1]) in names:
            return names[int(found[1])], int(found[1])
    raise card.error(
        f"has elements of type {name}, which cannot be solved. Use solid elements, or those of "
        "plane stress or strain, such as C3D10 or CPE8"
    )


def _records(card: Card, count: int, spare: bool) -> Iterator[list[int]]:
    """Each element's label and nodes, which may take several lines.

    A beam may have a `spare` node, which orients its section.
    """
    record: list[int] = []
    for row in card.rows:
        record += card.labels(row)
        if len(record) > 1 + count + spare:
            raise card.error(f"must give {count} nodes for each element, unlike for {record[0]}")
        if len(record) > count:
            yield record[: 1 + count]
            record = []
    if record:
        raise MeshError(
            f"{card.title} ends within element {record[0]}, which needs {count} nodes. If the file "
            "is truncated, export or copy it again."
        )
