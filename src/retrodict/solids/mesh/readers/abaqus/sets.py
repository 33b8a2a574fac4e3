"""A deck's sets of nodes and elements, and its surfaces. Names are matched in any letter case."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property, reduce

import numpy as np
from meshio import CellBlock

from .....energy.assembly.vectors import Mask
from ....elements.element import ELEMENTS
from ..contents import MeshContents, free_faces
from .cards import Card, key
from .geometry import node_labels

# For each shape, the faces S1, S2 and so on, by their numbers in `Shape.faces`.
_SIDES = {
    "triangle": (0, 1, 2),
    "quadrilateral": (0, 1, 2, 3),
    "tetrahedron": (0, 1, 2, 3),
    "hexahedron": (4, 5, 2, 1, 3, 0),
}
_ANALYTICAL = ("SEGMENTS", "CYLINDER", "REVOLUTION", "USER")  # Rigid surfaces that have no mesh.
_WHOLE, _NODE = -1, -2  # In place of a face's number: an element itself, or a node.

Facet = tuple[int, int]  # A member of a surface: a label, and the number of a face.

_COMBINATIONS: dict[str, Callable[[set[Facet], set[Facet]], set[Facet]]] = {
    "UNION": set.union,
    "INTERSECTION": set.intersection,
    "DIFFERENCE": set.difference,
}


class DeckSets:
    """Takes in cards in their order, and then adds their sets to the contents.

    Args:
        vertices: Of each node's label.
        cells: Of each element's label: its block in the contents, and its row there.
        instance: The name of the one that is read.
        others: The names of the other instances, whose sets are passed over.
    """

    def __init__(
        self,
        contents: MeshContents,
        vertices: dict[int, int],
        cells: dict[int, tuple[int, int]],
        instance: str,
        others: Collection[str],
    ) -> None:
        self._contents, self._vertices, self._cells = contents, vertices, cells
        self._instance, self._others = instance, others
        self._sets: dict[tuple[str, str], set[int]] = {}  # By keyword and name.
        self._surfaces: dict[str, set[Facet]] = {}
        self._titles: dict[tuple[str, str], str] = {}  # The names as they were first written.
        self._inner: set[tuple[str, str]] = set()  # The part's; the assembly may reuse their names.
        self.absent: set[int] = set()  # Elements that a set lists, but the deck lacks.

    def read(self, card: Card, elements: Iterable[int] = ()) -> None:
        """Take in a card, which has defined these elements."""
        # The assembly has nodes and elements of its own, whose labels repeat those of the part.
        own = card.level != "ASSEMBLY" or card.choice("INSTANCE") == self._instance != ""
        if card.keyword == "NODE":
            self._add("NSET", card, node_labels(card) if own else ())
        elif card.keyword == "ELEMENT":
            self._add("ELSET", card, elements)
        elif card.keyword == "SURFACE":
            name = self._named("SURFACE", card, card.required("NAME"))
            self._surfaces.setdefault(name, set()).update(self._surface(card, own))
        elif card.keyword in ("NSET", "ELSET"):
            card.required(card.keyword)
            foreign = card.choice("INSTANCE") in self._others
            self._add(card.keyword, card, () if foreign else self._listed(card, own))

    def publish(self) -> None:
        for (kind, name), title in self._titles.items():
            if kind == "NSET":
                self._name(title, [(label, _NODE) for label in self._sets[kind, name]])
            elif kind == "SURFACE":
                self._name(title, self._surfaces[name])
            elif not name.startswith("_"):  # Abaqus/CAE's own, behind its surfaces.
                self._name(title, [(label, _WHOLE) for label in self._sets[kind, name]])

    def _name(self, title: str, facets: Iterable[Facet]) -> None:
        nodes, chosen = [], defaultdict(list)
        for label, side in sorted(facets):
            if side == _NODE:
                nodes.append(self._vertices[label])
            else:
                chosen[self._cells[label][0], side].append(self._cells[label][1])
        self._contents.name_points(title, nodes)
        for (number, side), rows in chosen.items():
            block = self._contents.blocks[number]
            if side == _WHOLE:
                self._contents.name_cells(title, block, np.array(rows))
            else:
                element = ELEMENTS[block.type]
                faces = block.data[rows][:, element.faces[side]]
                self._contents.name_cells(title, CellBlock(element.face.name, faces))

    def _named(self, kind: str, card: Card, title: str) -> str:
        """The key of a card's set. That of the part which it hides gets "part." before its name."""
        name = key(title)
        if card.level in ("PART", "INSTANCE"):
            self._inner.add((kind, name))
        elif (kind, name) in self._inner:
            self._inner.remove((kind, name))
            self._titles[kind, f"PART.{name}"] = f"part.{self._titles.pop((kind, name))}"
            if kind == "SURFACE":
                self._surfaces[f"PART.{name}"] = self._surfaces.pop(name)
            else:
                self._sets[kind, f"PART.{name}"] = self._sets.pop((kind, name))
        self._titles.setdefault((kind, name), title)
        return name

    def _add(self, kind: str, card: Card, labels: Iterable[int]) -> None:
        if title := card.parameters.get(kind):
            self._sets.setdefault((kind, self._named(kind, card, title)), set()).update(labels)

    def _listed(self, card: Card, own: bool) -> set[int]:
        """The labels of an *NSET or *ELSET. If not its `own`, bare ones are the assembly's."""
        kind = card.keyword
        if kind == "NSET" and "ELSET" in card.parameters:
            elements = self._members("ELSET", card, [card.parameters["ELSET"], *card.fields], own)
            places, nodes = map(self._cells.__getitem__, elements), list(self._vertices)
            return {
                nodes[v] for block, row in places for v in self._contents.blocks[block].data[row]
            }
        if "GENERATE" not in card.parameters:
            return self._members(kind, card, card.fields, own)
        known, found = self._vertices if kind == "NSET" else self._cells, set[int]()
        for row in card.rows if own else ():  # Labels within a range may be absent.
            if not 2 <= len(numbers := card.labels(row)) <= 3 or numbers[0] > numbers[1]:
                raise card.unreadable(row, "the first label, the last, and perhaps an increment")
            first, last, step, *_ = *numbers, 1
            span = range(first, last + 1, step or 1)
            fewer = span if len(span) < len(known) else known
            found.update(label for label in fewer if label in span and label in known)
            if kind == "ELSET" and span[-1] not in known:
                self.absent.add(span[-1])
        return found

    def _members(self, kind: str, card: Card, words: list[str], own: bool) -> set[int]:
        """The labels that a list of labels and names stands for."""
        found: set[int] = set()
        for word in words:
            if word.isdecimal():
                found.update([int(word)] * own)
            elif (name := self._resolved(kind, card, word)).isdecimal():
                found.add(int(name))
            elif name:
                found |= self._sets[kind, name]
        if kind == "ELSET":
            self.absent |= (absent := {label for label in found if label not in self._cells})
            return found - absent
        if missing := [label for label in found if label not in self._vertices]:
            raise card.error(f"refers to node {min(missing)}, which is out of range")
        return found

    def _resolved(self, kind: str, card: Card, word: str) -> str:
        """A set's key or a label, from a word that may start with the name of an instance.

        It is empty if that is not the instance which is read.
        """
        word = key(word.replace('"', ""))
        instance, _, local = word.partition(".")
        if local and instance in self._others:
            return ""
        choices = [f"PART.{word}", word] if "INSTANCE" in card.parameters else [word]
        if instance == self._instance:
            if local.isdecimal():
                return local
            choices += [f"PART.{local}", local]
        for name in choices:
            if (kind, name) in self._titles:
                return name
        raise card.error(f"lists {word!r}, but there is no *{kind} called {word!r} before it")

    def _surface(self, card: Card, own: bool) -> set[Facet]:
        if "COMBINE" in card.parameters:
            if (operation := _COMBINATIONS.get(card.choice("COMBINE"))) is None:
                raise card.error(f"must COMBINE by one of {', '.join(_COMBINATIONS)}")
            names = [self._resolved("SURFACE", card, word) for word in card.fields]
            return reduce(operation, [self._surfaces.get(name, set()) for name in names])
        kind, facets = card.choice("TYPE", "ELEMENT"), set[Facet]()
        if kind == "NODE":
            nodes = self._members("NSET", card, [row[0] for row in card.rows if row[0]], own)
            return {(label, _NODE) for label in nodes}
        if kind in _ANALYTICAL:
            return facets
        if kind != "ELEMENT":
            raise card.error(f"has TYPE={kind}, which is not read. List its elements' faces")
        for word, side, *_ in ([*row, ""] for row in card.rows):
            labels = self._members("ELSET", card, [word], own) if word else self._cells
            facets.update(
                (label, n) for label in labels for n in self._sides(card, label, key(side))
            )
        return facets

    def _sides(self, card: Card, label: int, side: str) -> Iterator[int]:
        """The faces that a side's name means. With no name, they are those that are free."""
        number, row = self._cells[label]
        block = self._contents.blocks[number]
        if block.dim < self._contents.dimension or (block.dim == 2 and side in ("SPOS", "SNEG")):
            yield _WHOLE
        elif block.type not in ELEMENTS:
            return  # The mesh will be refused for such cells.
        elif not side:
            yield from np.flatnonzero(self._free[number][row]).tolist()
        else:
            sides = _SIDES.get(ELEMENTS[block.type].shape.name, ())
            names = {f"{letter}{k}": n for letter in "SE" for k, n in enumerate(sides, 1)}
            if side not in names:
                raise card.error(f"has the face {side}. Element {label} has S1 to S{len(sides)}")
            yield names[side]

    @cached_property
    def _free(self) -> dict[int, Mask]:
        """By block: for each face of each cell, whether no other cell has it."""
        blocks = self._contents.blocks
        numbers = [n for n, block in enumerate(blocks) if block.dim == self._contents.dimension]
        body = self._contents.body()
        free = free_faces(body.data, ELEMENTS[body.type].shape)
        ends = np.cumsum([len(blocks[number]) for number in numbers])
        return dict(zip(numbers, np.split(free, ends[:-1]), strict=True))
