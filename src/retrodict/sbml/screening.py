"""Limits on a file's XML, checked before libSBML sees it.

libSBML expands entities, recurses on nested elements and instantiates submodels without any limit.
"""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn
from xml.parsers import expat

from ..errors import DataError
from ..runtime.files import read_text
from .formulas import MAX_TOKENS

MAX_BYTES = 100_000_000
MAX_ELEMENTS = 2_000_000  # In a model, with its submodels.
MAX_DEPTH = 1_000
MAX_CHAIN = 10_000  # Levels of a formula in libSBML, where each term of a sum or product is one.
MAX_SUBMODELS = 1_000
MAX_SUBMODEL_DEPTH = 30

_VERSIONS = {"2": ("1", "2", "3", "4", "5"), "3": ("1", "2")}  # By level.
_DECLARATION = re.compile(r"\A(\s*)(?:<\?xml\s[^>]*>)?")
_INTEGER = re.compile(r"[+-]?\d+")
_REAL = re.compile(r"[+-]?((\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?|inf|nan)", re.IGNORECASE)
_MAIN = ""  # Stands for the id of a file's main model.


@dataclass
class ScreenedFile:
    """A file's text, and the outline of its models, each by its id."""

    text: str
    main: str = _MAIN
    has_rate_of: bool = False
    has_references: bool = False  # Into submodels.
    converts_time: bool = False  # Whether a submodel has a timeConversionFactor.
    elements: Counter[str] = field(default_factory=Counter)
    submodels: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    externals: dict[str, tuple[str, str]] = field(default_factory=dict)  # A file, and an id in it.


@dataclass
class _OpenElement:
    name: str
    attributes: dict[str, str]
    model: str | None  # The one that it is in.
    number: int = 0
    levels: int = 0  # Below it, as MAX_CHAIN counts them.


class _Screen:
    """Handlers for Expat, which reads a stream and so stops at the first excess."""

    def __init__(self, path: Path, text: str) -> None:
        self.path, self.file = path, ScreenedFile(text)
        self.open = [_OpenElement("", {}, None)]
        self.characters: list[str] = []
        self.count = self.last_rate_of = 0  # Elements are numbered as they start.
        self.parser = expat.ParserCreate(namespace_separator=" ")
        self.parser.StartDoctypeDeclHandler = self.doctype
        self.parser.StartElementHandler, self.parser.EndElementHandler = self.start, self.end
        self.parser.CharacterDataHandler = self.characters.append

    def refuse(self, cause: str) -> NoReturn:
        raise DataError(f"{self.path}:{self.parser.CurrentLineNumber}: {cause}")

    def doctype(self, name: str, system: str | None, public: str | None, subset: bool) -> None:
        if subset or system:
            self.refuse("SBML has no DOCTYPE, and its entities are not expanded. Remove it.")

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        name, model = tag.rpartition(" ")[2], self.open[-1].model
        attributes = {key.rpartition(" ")[2]: value for key, value in attributes.items()}
        own = attributes.get("id", _MAIN)
        self.count += 1
        if len(self.open) == 1:
            self.check_root(name, attributes.get("level", "?"), attributes.get("version", "?"))
        if len(self.open) > MAX_DEPTH:
            self.refuse(f"elements are nested over {MAX_DEPTH:,} deep. Split the formula.")
        if self.count > MAX_ELEMENTS:
            self.refuse(f"the file has over {MAX_ELEMENTS:,} elements, which is the limit.")
        if model is not None:
            self.file.elements[model] += 1
            if name == "submodel":
                self.file.submodels[model].append(attributes.get("modelRef", _MAIN))
                self.file.converts_time |= "timeConversionFactor" in attributes
            elif name == "csymbol" and "rateOf" in attributes.get("definitionURL", ""):
                self.file.has_rate_of, self.last_rate_of = True, self.count
            elif name in ("replacedElement", "replacedBy", "deletion", "port"):
                self.file.has_references = True
        elif name == "model" and len(self.open) == 2:
            self.file.main = model = own
        elif name == "modelDefinition":
            model = own
        elif name == "externalModelDefinition":
            source = self.neighbour(attributes.get("source", ""))
            self.file.externals[own] = source, attributes.get("modelRef", _MAIN)
        if name == "sep":
            self.characters.append(" ")
        else:
            self.characters.clear()
        self.open.append(_OpenElement(name, attributes, model, self.count))

    def end(self, tag: str) -> None:
        element, parent = self.open.pop(), self.open[-1]
        if element.name == "cn":
            self.check_number(element.attributes, "".join(self.characters).split())
        if element.name == "apply" and self.last_rate_of == self.count:  # libSBML would crash.
            self.refuse("`rateOf` needs an id as its argument.")
        if element.name == "math" and self.count - element.number > MAX_TOKENS:
            self.refuse(f"a formula has over {MAX_TOKENS:,} elements. Split it into rules.")
        chained = parent.name in ("apply", "piecewise")
        parent.levels = max(parent.levels + chained, element.levels + 1)
        if parent.levels > MAX_CHAIN:
            self.refuse(f"a formula chains over {MAX_CHAIN:,} terms. Split it into rules.")

    def check_root(self, name: str, level: str, version: str) -> None:
        if name != "sbml":
            self.refuse(f"this is not SBML: its root is <{name:.40}>, and not <sbml>.")
        if version.strip() not in _VERSIONS.get(level.strip(), ()):
            self.refuse(
                f"SBML level {level:.9} version {version:.9} is not supported. Convert it to level "
                "2 (versions 1 to 5) or 3 (versions 1 and 2)."
            )

    def check_number(self, attributes: dict[str, str], parts: list[str]) -> None:
        """libSBML reads as much of a number as it can, so that 1,5 would be 1."""
        forms = {
            "integer": [_INTEGER],
            "rational": [_INTEGER, _INTEGER],
            "e-notation": [_REAL, _INTEGER],
        }.get(kind := attributes.get("type", "real"), [_REAL])
        readable = len(parts) == len(forms) and all(map(re.fullmatch, forms, parts))
        if not readable or attributes.get("base", "10") != "10":
            self.refuse(
                f"{' '.join(parts)!r:.40} is not a number of type {kind!r:.20}. Write it in base "
                "ten, with a point before any decimals."
            )

    def neighbour(self, source: str) -> str:
        """The name of an external model's file, which must lie beside this one."""
        name, folder = source.removeprefix("./"), self.path.parent.resolve()
        if not re.fullmatch(r"[^/\\:?]+", name) or (folder / name).resolve().parent != folder:
            self.refuse(
                f"the external model {source!r:.80} is not a file in this model's folder. Put it "
                "there, and give only its name as the source."
            )
        if not (folder / name).is_file():
            self.refuse(f"the external model {source!r:.80} is missing from {folder}.")
        return name


def _screened(path: Path) -> ScreenedFile:
    try:
        text = read_text(path, MAX_BYTES)
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None
    # The text is decoded, so the encoding that it declares no longer holds. No line moves.
    declaration = '<?xml version="1.0" encoding="UTF-8"?>'
    text = _DECLARATION.sub(lambda old: declaration + "\n" * old[0].count("\n"), text, 1)
    screen = _Screen(path, text)
    try:
        screen.parser.Parse(text, True)
    except expat.ExpatError as error:
        cause = expat.ErrorString(error.code)
        raise DataError(f"{path}:{error.lineno}: this is not well-formed XML: {cause}.") from None
    except DataError as error:  # Without Expat's frame, which would be taken for users' code.
        raise error.with_traceback(None) from None
    return screen.file


def screen(path: Path) -> dict[str, ScreenedFile]:
    """A file and those that its external models lead to, by their names, if all are in limits."""
    files: dict[str, ScreenedFile] = {}
    waiting = [path.name]
    while waiting:
        if (name := waiting.pop()) not in files:
            files[name] = _screened(path.parent / name)
            waiting += [source for source, _ in files[name].externals.values()]

    # The validator instantiates every definition, whether or not the main model uses it.
    for name, file in files.items():
        for model in [*file.submodels, *file.externals]:
            instances, elements = [(name, model, 0)], 0
            for source, own, depth in instances:
                outline = files[source]
                own = own or outline.main
                inner = [(source, other) for other in outline.submodels.get(own, ())]
                inner += [outline.externals[own]] if own in outline.externals else []
                instances += [(*reference, depth + 1) for reference in inner]
                elements += outline.elements[own]
                if depth > MAX_SUBMODEL_DEPTH or len(instances) > MAX_SUBMODELS:
                    raise DataError(
                        f"{path.parent / name}: a model contains itself, or has over "
                        f"{MAX_SUBMODELS:,} submodels or {MAX_SUBMODEL_DEPTH} levels of them."
                    )
            if elements > MAX_ELEMENTS:
                raise DataError(
                    f"{path.parent / name}: with its submodels, a model has over {MAX_ELEMENTS:,} "
                    "elements, which is the limit."
                )
    return files
