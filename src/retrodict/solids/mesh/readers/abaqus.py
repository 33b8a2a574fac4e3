"""Abaqus input decks of one part, flat or as Abaqus/CAE writes them.

meshio is given one block of nodes and the blocks of elements, with no comments: it would stop a
block at a comment, and keep the last block of nodes only. It also mislays sets and skips surfaces,
so those are resolved here.
"""

import io
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import meshio
import numpy as np
from scipy.spatial.transform import Rotation

from ....errors import MeshError, warn
from ...elements.shapes import TETRAHEDRON
from ..topology import labels
from .contents import MeshContents, text_of, truncated

_FACE_CORNERS = {"S1": [0, 1, 2], "S2": [0, 3, 1], "S3": [1, 3, 2], "S4": [2, 3, 0]}
_SCOPES = ("PART", "ASSEMBLY", "INSTANCE", "STEP")
_ALIASES = {"C3D4": "C3D4", "C3D10": "C3D10", "CPS6": "STRI65", "SFM3D3": "S3", "M3D3": "S3"}
_STRAYS = 2  # Reference nodes, which a whole deck may hold outside its elements.


@dataclass
class Card:
    """A keyword line, and the fields of its data lines."""

    keyword: str
    options: dict[str, str]
    scope: str  # The innermost of _SCOPES that is open.
    rows: list[list[str]] = field(default_factory=list)

    @property
    def fields(self) -> list[str]:
        return [word for row in self.rows for word in row]


def read_abaqus(path: Path) -> MeshContents:
    lines = list(_lines(path, ()))
    cards = _cards(lines)
    instances = [card for card in cards if card.keyword == "INSTANCE"]
    # The assembly's own nodes are reference points, whose labels repeat those of the part.
    own = [card for card in cards if card.scope != "ASSEMBLY"]
    nodes = [row for card in own if card.keyword == "NODE" for row in card.rows]
    elements = [card for card in own if card.keyword == "ELEMENT" and card.rows]
    vertex = {int(row[0]): i for i, row in enumerate(nodes)}
    if len(instances) > 1 or len(vertex) < len(nodes):
        raise MeshError(
            "The deck has several instances, or repeats node labels. Export one part at a time, "
            "or a flat deck without parts and assemblies."
        )
    if not nodes or not elements:
        return MeshContents(np.empty((0, 3)), [])

    deck = ["*NODE", *(",".join([*row, "0", "0"][:4]) for row in nodes)]
    for card in elements:
        kind = card.options["TYPE"].upper()
        kind = next((same for start, same in _ALIASES.items() if kind.startswith(start)), kind)
        deck += [f"*ELEMENT,TYPE={kind}", *map(",".join, card.rows)]
    try:
        grid = meshio.abaqus.read(io.StringIO("\n".join(deck)))
    except KeyError as error:
        raise MeshError(
            f"An element refers to node {error.args[0]}, which is out of range."
        ) from None
    contents = MeshContents(_placed(grid.points, instances), grid.cells)
    if cards[-1] is elements[-1] and not lines[-1].startswith("*"):
        _check_complete(contents, path)
    sets = _DeckSets(contents, vertex, elements)
    for card in sorted(cards, key=lambda card: card.keyword == "SURFACE"):
        sets.read(card)
    sets.publish()
    return contents


def _lines(path: Path, within: tuple[Path, ...]) -> Iterator[str]:
    """The lines that are not blank, with included files in their places."""
    if path.resolve() in within:
        raise MeshError(f"{path.name} includes itself.")
    for line in filter(None, map(str.strip, text_of(path).splitlines())):
        if line.upper().startswith("*INCLUDE"):
            name = line.partition("=")[2].strip(' "')
            yield from _lines(path.parent / name, (*within, path.resolve()))
        else:
            yield line


def _cards(lines: list[str]) -> list[Card]:
    cards, scopes = [Card("", {}, "")], [""]
    for line in lines:
        words = [word.strip() for word in line.rstrip(",").split(",")]
        if not line.startswith("*"):
            cards[-1].rows.append(words)
        elif not line.startswith("**"):
            keyword = words[0][1:].replace(" ", "").upper()
            pairs = (word.partition("=") for word in words[1:])
            options = {key.strip().upper(): value.strip(' "') for key, _, value in pairs}
            if keyword in _SCOPES:
                scopes.append(keyword)
            elif keyword == f"END{scopes[-1]}" and scopes[-1]:
                scopes.pop()
            cards.append(Card(keyword, options, scopes[-1]))
    if scopes[-1]:
        raise truncated(f"*{scopes[-1]} is not closed by *END {scopes[-1]}")
    return cards


def _placed(points: np.ndarray, instances: list[Card]) -> np.ndarray:
    """An instance's first line is a shift. Its second is two points of an axis, and an angle."""
    rows = [np.array(row, float) for card in instances for row in card.rows]
    if rows:
        points = points + rows[0]
    if len(rows) > 1:
        origin, axis, degrees = rows[1][:3], rows[1][3:6] - rows[1][:3], rows[1][6]
        turn = Rotation.from_rotvec(axis / np.linalg.norm(axis) * degrees, degrees=True)
        points = origin + turn.apply(points - origin)
    return points


def _check_complete(contents: MeshContents, path: Path) -> None:
    """A deck has no counts and no last line, so one that ends among its elements may be cut short.

    What is lost then leaves nodes in no element, or notches that meet at an edge.
    """
    tets = [block.data[:, :4] for block in contents.blocks if block.type.startswith("tetra")]
    if not tets:
        return
    used = np.unique(np.concatenate([block.data.ravel() for block in contents.blocks]))
    unused = len(contents.points) - len(used)
    sides = np.concatenate(tets)[:, TETRAHEDRON.faces].reshape(-1, 3)
    _, first, counts = np.unique(labels(sides), return_index=True, return_counts=True)
    edges = sides[first[counts == 1]][:, [[0, 1], [1, 2], [2, 0]]].reshape(-1, 2)
    ragged = np.any(np.unique(labels(edges), return_counts=True)[1] > 2)
    sign = "its surface is ragged" if ragged else f"no element uses {unused} of its nodes"
    advice = f"it ends among its elements, and {sign}. If it is whole, add a last line `**`"
    if ragged or unused > _STRAYS:
        raise MeshError(f"The file seems truncated: {advice}.")
    if unused:
        warn(f"{path} may be truncated: {advice}.")


class _DeckSets:
    """A deck's sets of node and element labels. Their names are matched in any letter case."""

    def __init__(
        self, contents: MeshContents, vertex: dict[int, int], elements: list[Card]
    ) -> None:
        self.contents, self.vertex = contents, vertex
        self.cell: dict[int, tuple[int, int]] = {}  # By label: its block, and its row there.
        self.labels: dict[tuple[str, str], list[int]] = {}  # By kind and name in capitals.
        self.titles: dict[tuple[str, str], str] = {}  # The names as they were first written.
        self.inner: set[tuple[str, str]] = set()  # The part's; the assembly may reuse their names.
        for block, card in enumerate(elements):
            found = list(map(int, card.fields[:: contents.blocks[block].data.shape[1] + 1]))
            self.cell.update({label: (block, row) for row, label in enumerate(found)})
            self._add("ELSET", card, found)

    def read(self, card: Card) -> None:
        """Take in a card that defines a set or a surface. Other cards are ignored."""
        kind, unplaced = card.keyword, card.scope == "ASSEMBLY" and "INSTANCE" not in card.options
        if kind == "NODE" and not unplaced:
            self._add("NSET", card, [int(row[0]) for row in card.rows])
        elif kind == "SURFACE":
            for word, *side in card.rows:
                if corners := _FACE_CORNERS.get("".join(side).upper()):
                    for block, rows in self._cells(self._members("ELSET", [word])):
                        triangles = meshio.CellBlock("triangle", block.data[rows][:, corners])
                        self.contents.name_cells(card.options["NAME"], triangles)
        elif kind not in ("NSET", "ELSET") or (unplaced and all(map(str.isdigit, card.fields))):
            return  # Bare labels in the assembly are those of its reference points.
        elif "GENERATE" in card.options:  # Labels within a range may be absent, but not its ends.
            known = self.vertex if kind == "NSET" else self.cell
            for row in card.rows:
                first, last = self._members(kind, row[:2])
                span = range(first, last + 1, *map(int, row[2:3]))
                self._add(kind, card, [label for label in known if label in span])
        elif kind == "NSET" and "ELSET" in card.options:
            label = np.array(list(self.vertex))
            for block, rows in self._cells(self._members("ELSET", [card.options["ELSET"]])):
                self._add(kind, card, label[block.data[rows].ravel()].tolist())
        else:
            self._add(kind, card, self._members(kind, card.fields))

    def publish(self) -> None:
        for (kind, name), found in self.labels.items():
            title = self.titles[kind, name]
            if kind == "NSET":
                self.contents.name_points(title, [self.vertex[label] for label in found])
            elif not name.startswith("_"):  # Abaqus/CAE's own, behind its surfaces.
                for block, rows in self._cells(found):
                    self.contents.name_cells(title, block, rows)

    def _add(self, kind: str, card: Card, found: list[int]) -> None:
        if not (title := card.options.get(kind)):
            return
        key = kind, title.upper()
        if card.scope in ("PART", "INSTANCE"):
            self.inner.add(key)
        elif key in self.inner:
            self.inner.remove(key)
            self.labels[kind, f"PART.{key[1]}"] = self.labels.pop(key)
            self.titles[kind, f"PART.{key[1]}"] = f"part.{self.titles.pop(key)}"
        self.labels.setdefault(key, []).extend(found)
        self.titles.setdefault(key, title)

    def _members(self, kind: str, words: list[str]) -> list[int]:
        """The labels that a list of labels and names stands for."""
        found = []
        for word in filter(None, words):
            word = word.strip('"').upper()
            local = word.partition(".")[2]  # After the name of the instance.
            if word.isdigit() or local.isdigit():
                found.append(int(word if word.isdigit() else local))
            elif names := [n for n in (word, f"PART.{local}", local) if (kind, n) in self.labels]:
                found += self.labels[kind, names[0]]
            else:
                raise MeshError(f"There is no *{kind} called {word!r}.")
        noun, known = ("node", self.vertex) if kind == "NSET" else ("element", self.cell)
        if missing := [label for label in found if label not in known]:
            raise MeshError(
                f"A set refers to {noun} {missing[0]}, which is out of range. The file may be "
                "truncated."
            )
        return found

    def _cells(self, found: list[int]) -> Iterator[tuple[meshio.CellBlock, np.ndarray]]:
        places = np.array([self.cell[label] for label in found], np.intp).reshape(-1, 2)
        for number in np.unique(places[:, 0]):
            yield self.contents.blocks[number], places[places[:, 0] == number, 1]
