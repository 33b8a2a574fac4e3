"""The parser: from a file to its syntax tree, by Lark's LALR(1) with Python's off-side rule."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from lark import Lark, Token, UnexpectedCharacters, UnexpectedToken

from ...errors import DataError
from ...runtime.files import read_text
from ..errors import PhysikaError, Place, SourceFile, fault_at
from ..syntax import ASTs
from .ast_builder import ASTBuilder, place_of

MAX_BYTES = 10_000_000
MAX_BLOCKS = 16  # Inside one another. Python compiles no more than 20 nested loops.

SYMBOLIC = "belongs to symbolic Physika, which Retrodict does not run. Use numbers and grad."

_ABSENT = {
    "while": "Use `for k:ℕ(n):`, with an `if` inside",
    "elif": "Write `else:`, with an `if` inside",
    "and": "Put one `if` inside another",
    "or": "Use one `if` for each comparison",
    "not": "Reverse the comparison",
    "in": "Write a loop as `for k:ℕ(n):`",
    "%": "Write a - b * floor(a / b)",
    "^": "Write a power as **",
    "−": "Write a minus sign as -",
    **dict.fromkeys("×·⋅", "Write a product with *"),
    **dict.fromkeys("²³", "Write a power with **"),
    **dict.fromkeys("₀₁₂₃₄₅₆₇₈₉", "Write a plain digit, as in x0"),
    "≤": "Write <=",
    "≥": "Write >=",
    "≠": "Write !=",
    "√": "Write sqrt(x)",
    "ħ": "Write ℏ (U+210F)",
    "\N{INCREMENT}": "Write the Greek Δ (U+0394)",
    "\N{OHM SIGN}": "Write the Greek Ω (U+03A9)",
    '"': "It has no strings, and comments start with #",
    "'": "It has no strings, and comments start with #",
}
_SPELLED = {
    "_NEWLINE": "the end of the line",
    "COLON": "`:`",
    "RPAR": "`)`",
    "RSQB": "`]`",
    "LPAR": "`(`",
    "COMMA": "`,`",
    "_ARROW": "`→`",
    "IMPORT": "`import`",
    "NAME": "a name",
    "SET": "a type such as ℝ or ℕ",
}


@cache
def _lark() -> Lark:
    grammar = Path(__file__).with_name("grammar.lark").read_text("utf-8")
    return Lark(grammar, parser="lalr", lexer="basic", propagate_positions=True)


def read(path: Path) -> ASTs:
    try:
        text = read_text(path, MAX_BYTES)
    except OSError as error:
        raise PhysikaError(f"Cannot read {path}: {error.strerror}.") from None
    except DataError as error:
        raise PhysikaError(str(error)) from None
    return parse(text, str(path))


def parse(text: str, name: str) -> ASTs:
    source = SourceFile(name, text.split("\n"))
    parser = _lark().parse_interactive("")
    line: list[Token] = []
    try:
        for token in _layout(source, _lark().lex(text + "\n")):
            line.append(token)
            parser.feed_token(token)
            if token.type == "_NEWLINE":
                line = []
        end = Token("$END", "", 0, len(text.rstrip().split("\n")), 1)
        line.append(end)
        tree = parser.feed_token(end)
    except UnexpectedCharacters as error:
        hint = _ABSENT.get(error.char, "Remove it")
        cause = f"Physika has no {error.char!r} (U+{ord(error.char):04X}). {hint}."
        raise fault_at(Place(source, error.line, error.column), cause) from None
    except UnexpectedToken as error:
        token, cause = _unexpected(line, set(error.expected))
        raise fault_at(place_of(source, token), cause) from None
    return ASTBuilder(source).build(tree)


def _layout(source: SourceFile, tokens: Iterator[Any]) -> Iterator[Token]:
    """The tokens without blank lines and line ends in brackets, and with those of blocks."""
    widths, brackets = [0], []
    last, in_class = None, False
    for token in tokens:
        if token.type == "_NEWLINE":
            if last is not None and last.type != "_NEWLINE" and not brackets:
                yield (last := token)
            continue
        if token in ("Symbol", "Function", "Equation"):
            raise fault_at(place_of(source, token), f"`{token}` {SYMBOLIC}")
        if last is None or last.type == "_NEWLINE":
            margin = source.lines[token.line - 1][: token.column - 1]
            width = len(margin.replace("\t", "    ").replace("\f", ""))
            in_class = in_class if width else token == "class"
            if in_class and width and _is_member(token, width, widths):
                widths[1] = width
            if width > widths[-1]:
                widths.append(width)
                yield Token.new_borrow_pos("_INDENT", "", token)
            while width < widths[-1]:
                widths.pop()
                yield Token.new_borrow_pos("_DEDENT", "", token)
            if width != widths[-1]:
                cause = "This indentation matches no block above. Line it up; a tab counts as 4."
                raise fault_at(place_of(source, token), cause)
            if len(widths) > MAX_BLOCKS + 1:
                cause = f"Blocks nest more than {MAX_BLOCKS} deep. Move some into a function."
                raise fault_at(place_of(source, token), cause)
        if token in ("(", "["):
            brackets.append(token)
        elif token in (")", "]") and brackets:
            brackets.pop()
        elif brackets and token in ("=", "def", "return", "if") and token.line > brackets[-1].line:
            break
        yield (last := token)
    if brackets:
        raise fault_at(place_of(source, brackets[-1]), f"This `{brackets[-1]}` is never closed.")
    for _ in widths[1:]:
        yield Token.new_borrow_pos("_DEDENT", "", last)  # type: ignore[arg-type]


def _is_member(token: Token, width: int, widths: list[int]) -> bool:
    """Whether a line in a class starts a member. Members need not line up, as methods cannot nest.

    `widths` are those of the open blocks: the file, the class's last member, and a method's body.
    """
    if len(widths) > 2:
        return width < (widths[2] if token == "def" else widths[1])
    return len(widths) == 2 and token == "def"


def _unexpected(line: list[Token], expected: set[str]) -> tuple[Token, str]:
    """The token to point at, of a line that ends with an unexpected one, and the cause."""
    token = line[-1]
    before = line[-2] if len(line) > 1 else Token("", "")
    words = [word for word in line if word]
    for word in (*words[:1], token, before):
        if word in _ABSENT:
            return word, f"Physika has no `{word}`. {_ABSENT[word]}."
    if token.type == "_INDENT":
        return token, "This line is indented, but no block starts above it."
    if expected == {"_INDENT"}:
        return token, "An indented block must follow the line that ends with a colon."
    if ("." in (token, before) and "NUMBER" in [word.type for word in line[-3:]]) or token == ".":
        return token, "A number needs a digit on each side of its point, as in 0.5 or 5.0."
    if token.type == "SET":
        if re.fullmatch("[RNZ]", token):
            return token, f"`{token}` is the name of a type. Call the variable {token}0, say."
        return token, f"The type {token} cannot stand here."
    if token == "=" and before in ("-", "*", "/"):
        return before, f"Physika has no `{before}=`. Write `a = a {before} b`."
    if token in ("def", "class", "from"):
        return token, f"`{token}` must start an unindented line, or `def` a line of a class."
    if token.type == "COMPARISON":
        return token, "A comparison stands only after `if`, and only one of them."
    if words[:1] == ["if"] and token in (":", "="):
        return token, "A condition is one comparison, with == != < > <= or >=."
    if token == "=" and "RPAR" in expected and words.count("(") > words.count(")"):  # type: ignore[arg-type]
        return token, "Physika has no keyword arguments or defaults. Pass values by position."
    if words[:1] == ["def"] and expected == {"COLON"} and before.type == "NAME":
        return before, f"A parameter needs a type, as in `{before}: ℝ`."
    found = f"`{token}`" if token.strip() else "the end of the line"
    if "NUMBER" in expected:
        return token, f"Expected a value, and found {found}."
    if "TIMES" in expected and token.type in ("NAME", "NUMBER"):
        return token, f"Expected an operator before {found}. Write a product with *."
    wanted = [text for kind, text in _SPELLED.items() if kind in expected]
    if 0 < len(wanted) <= 3:
        return token, f"Expected {' or '.join(wanted)}, and found {found}."
    return token, f"Did not expect {found} here. Check the line's colons and brackets."
