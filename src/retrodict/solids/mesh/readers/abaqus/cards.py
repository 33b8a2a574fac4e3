"""The syntax of a deck: keyword lines, their data lines, and the files that they include."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from .....errors import MeshError
from .....graph.graph import Floats
from ..contents import text_of, truncated
from .keywords import PARAMETERS

_SCOPES = ("PART", "ASSEMBLY", "INSTANCE", "STEP")
_FIELD = re.compile(r'(?:^|,)((?:"[^"]*"|[^,])*)')
_CONTINUATION = re.compile(r'[^,"]*=|(GEN(ERATE)?|INTERNAL|UNSORTED)\s*(,|$)', re.IGNORECASE)
_MAX_NESTING = 50


@dataclass(eq=False)
class Card:
    """A keyword line, and the fields of its data lines. Keys are in capitals, without spaces."""

    keyword: str
    parameters: dict[str, str]
    title: str  # The keyword as it is written, and its place, for messages.
    scope: "Card | None" = None  # The innermost *PART, *ASSEMBLY, *INSTANCE or *STEP that is open.
    rows: list[list[str]] = field(default_factory=list)
    ends_file: bool = False  # Whether its last data line is the last line of a file.

    @property
    def level(self) -> str:
        return self.scope.keyword if self.scope else ""

    @property
    def fields(self) -> list[str]:
        return [word for row in self.rows for word in row if word]

    def row(self, number: int) -> list[str]:
        """A data line that may be left out."""
        return self.rows[number] if number < len(self.rows) else []

    def choice(self, parameter: str, default: str = "") -> str:
        """A parameter's value, as Abaqus compares it."""
        return key(self.parameters.get(parameter, default))

    def required(self, parameter: str) -> str:
        if not self.parameters.get(parameter):
            raise self.error(f"lacks {parameter}=. Add it")
        return self.parameters[parameter]

    def numbers(self, row: list[str], count: int) -> Floats:
        """So many of a row's numbers. A blank or missing one is zero, and D is an exponent too."""
        try:
            given = [float(word.upper().replace("D", "E") or 0) for word in row[:count]]
        except ValueError:
            raise self.unreadable(row, "numbers") from None
        return np.array(given + [0.0] * (count - len(given)))

    def labels(self, row: list[str]) -> list[int]:
        try:
            return [int(word) for word in row if word]
        except ValueError:
            raise self.unreadable(row, "whole numbers") from None

    def unreadable(self, row: list[str], wanted: str) -> MeshError:
        return self.error(f"has {', '.join(row)!r:.80}. Write {wanted} there, with commas between")

    def error(self, fault: str) -> MeshError:
        return MeshError(f"{self.title} {fault}.")


def key(word: str) -> str:
    """Letter case and spaces mean nothing."""
    return "".join(word.upper().split())


def read_cards(path: Path) -> list[Card]:
    cards, scope = [Card("", {}, "")], None
    for card in _cards(path, cards, ()):
        if scope and card.keyword == f"END{scope.keyword}":
            scope = scope.scope
        card.scope = scope
        if card.keyword in _SCOPES:
            scope = card
        cards.append(card)
    if scope and scope.keyword != "STEP":  # By the first step, the mesh is whole.
        raise truncated(f"*{scope.keyword} is not closed by *END {scope.keyword}")
    return cards[1:]


def _cards(path: Path, before: list[Card], within: tuple[Path, ...]) -> Iterator[Card]:
    """Those of one file and all that it includes. Data lines go to the last card `before` them."""
    if path.resolve() in within or len(within) > _MAX_NESTING:
        raise MeshError(f"{path.name} includes itself, or is over {_MAX_NESTING} files deep.")
    lines = [
        (n, text) for n, line in enumerate(text_of(path).splitlines(), 1) if (text := line.strip())
    ]
    ends_in_data = bool(lines) and not lines[-1][1].startswith("*")
    lines = [(number, text) for number, text in reversed(lines) if not text.startswith("**")]
    while lines:
        number, text = lines.pop()
        if not text.startswith("*"):
            before[-1].rows.append(_fields(text))
            continue
        while text.endswith(",") and lines and _continues(lines[-1][1]):
            text += lines.pop()[1]
        card = _card(text, f"line {number}{f' of {path.name}' if within else ''}")
        if card.keyword != "INCLUDE":
            yield card
        if card.keyword == "INCLUDE" or (card.keyword in PARAMETERS and "INPUT" in card.parameters):
            # Abaqus looks from the job's folder, and some other programs from the including file's.
            name = card.required("INPUT").replace("\\", "/")
            places = [file.parent / name for file in (*within[:1], path)]
            found = next((place for place in places if place.exists()), places[0])
            yield from _cards(found, before, (*within, path.resolve()))
    before[-1].ends_file |= ends_in_data


def _continues(text: str) -> bool:
    """Some programs end a keyword line with a comma, though data follow."""
    return not text.startswith("*") and bool(_CONTINUATION.match(text))


def _fields(text: str) -> list[str]:
    text = text.rstrip(", \t")
    return [word.strip() for word in (_FIELD.findall(text) if '"' in text else text.split(","))]


def _card(text: str, place: str) -> Card:
    """A parameter's name may be cut short, as GENERATE is to GEN."""
    written, *words = _fields(text)
    card = Card(key(written[1:]), {}, f"{written:.60} ({place})")
    known = PARAMETERS.get(card.keyword, ())
    for name, _, value in (word.partition("=") for word in words if word):
        meant = [whole for whole in known if whole.startswith(key(name))]
        card.parameters[meant[0] if len(meant) == 1 else key(name)] = value.strip(' \t"')
    return card
