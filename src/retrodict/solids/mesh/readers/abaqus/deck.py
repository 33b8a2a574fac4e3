"""A deck's mesh: that of a flat deck, or of the one instance that has elements."""

from pathlib import Path

import numpy as np

from .....errors import MeshError, first_few, warn
from ..contents import MeshContents, warn_of_holes
from .cards import Card, key, read_cards
from .geometry import is_discrete, placed, read_elements, read_nodes
from .keywords import objection
from .sets import DeckSets

_NOT_STRUCTURAL = ("R2D", "R3D", "RB", "SFM")  # Rigid and surface elements have no stiffness.


def read_abaqus(path: Path) -> MeshContents:
    cards = read_cards(path)
    for card in cards:
        if reason := objection(card.keyword, card.parameters, card.level == "STEP"):
            raise card.error(reason)
    instance, cards, others = _of_one_instance(cards)
    # The assembly's own nodes are reference points, whose labels repeat those of the part.
    own = [card for card in cards if card.level != "ASSEMBLY"]
    vertices, points = read_nodes(own)
    contents = MeshContents(placed(points, instance) if instance else points, [])

    cells: dict[int, tuple[int, int]] = {}
    elements, labels = [card for card in own if card.keyword == "ELEMENT" and card.rows], {}
    for number, card in enumerate(elements):
        labels[card], block = read_elements(card, vertices, points)
        contents.blocks.append(block)
        for row, label in enumerate(labels[card]):
            if cells.setdefault(label, (number, row)) != (number, row):
                raise card.error(f"repeats element labels, such as {label}. Define each once")
    _check_for_structures(contents, elements)

    sets = DeckSets(contents, vertices, cells, instance.choice("NAME") if instance else "", others)
    for card in sorted(cards, key=lambda card: card.keyword == "SURFACE"):
        sets.read(card, labels.get(card, ()))
    sets.publish()
    if sets.absent:
        absent = first_few(sorted(sets.absent))
        warn(f"{path} may be truncated: its sets list elements that it lacks, such as {absent}.")
    elif any(card.ends_file for card in elements):
        warn_of_holes(contents, path, "it ends among its elements", "**")
    return contents


def _of_one_instance(cards: list[Card]) -> tuple[Card | None, list[Card], set[str]]:
    """The instance that has elements, if any; the cards that concern it; and the others' names."""
    solid = [c for c in cards if c.keyword == "ELEMENT" and c.rows and not is_discrete(c)]
    if stray := [card for card in solid if card.level == "ASSEMBLY"]:
        raise stray[0].error("is in the assembly, outside any instance. Move it into the part")
    parts = {card.choice("NAME"): card for card in cards if card.keyword == "PART"}
    instances = [card for card in cards if card.keyword == "INSTANCE"]
    meshed = {card.scope for card in solid}
    owners: list[list[Card]] = [[part] for part in parts.values() if not instances]
    for instance in instances:
        if (name := key(instance.required("PART"))) not in parts:
            raise instance.error(f"places the part {name!r}, which the deck lacks. Include it")
        owners.append([parts[name], instance])
    owners = [scopes for scopes in owners if meshed.intersection(scopes)]
    if len(owners) + (None in meshed) > 1:
        raise MeshError(
            "The deck has several instances or parts with elements. Export one part at a time, or "
            "a flat deck without parts and assemblies."
        )
    scopes = owners[0] if owners else []
    chosen = scopes[1] if scopes[1:] else None
    kept = [c for c in cards if c.level not in ("PART", "INSTANCE") or c.scope in scopes]
    return chosen, kept, {card.choice("NAME") for card in instances if card is not chosen}


def _check_for_structures(contents: MeshContents, elements: list[Card]) -> None:
    """Shells, beams and trusses only name sets, so they must not reach beyond the body."""
    inside = np.zeros(len(contents.points), bool)
    inside[contents.body().data] = True
    for card, block in zip(elements, contents.blocks, strict=True):
        name = card.choice("TYPE")
        if block.dim and not name.startswith(_NOT_STRUCTURAL) and not inside[block.data].all():
            raise card.error(
                f"has elements of type {name} outside the solid, and such a mixture cannot be "
                "solved. Mesh that part as a solid too, or take it out"
            )
