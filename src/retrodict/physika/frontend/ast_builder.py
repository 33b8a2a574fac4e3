"""From Lark's parse tree to the AST.

The grammar accepts some mistakes on purpose, so that they can be refused here with a clear message.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from lark import Token, Tree

from .. import syntax as s
from ..errors import Place, SourceFile, fault_at

MAX_DEPTH = 500  # Of one expression, where each term of a sum is a level.

DISTRIBUTIONS = {
    **{name: name for name in ("Normal", "Uniform", "Beta", "Gamma", "Bernoulli")},
    **{"𝒩": "Normal", "𝒰": "Uniform", "ℬ": "Beta", "Γ": "Gamma"},
}
_SETS = {"R": "ℝ", "N": "ℕ", "Z": "ℤ", "C": "ℂ"}

Tokens = tuple[Token, ...]
Targets = tuple[s.LValue, ...]
Fields = Sequence[tuple[Token, s.Type]]
Bounds = tuple[s.AST | None, s.AST | None]


def place_of(source: SourceFile, token: Token) -> Place:
    return Place(source, token.line or 1, token.column or 1, len(token))


def _dimension(node: s.AST) -> s.Dimension:
    match node:
        case s.Number(value=int(size)):
            return abs(size)  # A sign is the variance.
        case s.Negative():
            return _dimension(node.operand)
    return node.name if isinstance(node, s.Name) else None


def _base(token: str) -> str:
    letter = token.rstrip("}")[-1]
    return _SETS.get(letter, letter)


def _flat(statements: Iterable[s.AST | list[s.AST]]) -> s.ASTs:
    return tuple(s for item in statements for s in (item if isinstance(item, list) else [item]))


class ASTBuilder:
    """One method for each rule. It is given the rule's place and its children."""

    def __init__(self, source: SourceFile) -> None:
        self.source, self._at = source, partial(place_of, source)

    def build(self, tree: Tree, depth: int = 0) -> Any:
        meta, place = tree.meta, Place(self.source, 1, 1)
        if not meta.empty:
            end = meta.end_column if meta.end_line == meta.line else 10**9
            place = Place(self.source, meta.line, meta.column, end - meta.column)
        if depth > MAX_DEPTH and not meta.empty:
            cause = f"This expression is over {MAX_DEPTH:,} levels deep. Name some of its parts."
            raise fault_at(place, cause)
        children = [self.build(x, depth + 1) if isinstance(x, Tree) else x for x in tree.children]
        return getattr(self, tree.data)(place, *children)

    def _unique(self, pairs: Iterable[tuple[Token, s.Type]]) -> dict[str, s.Type]:
        found: dict[str, s.Type] = {}
        for name, kind in pairs:
            if name in found:
                raise fault_at(self._at(name), f"`{name}` is listed twice. Rename one.")
            found[str(name)] = kind
        return found

    def start(self, place: Place, *statements: s.AST | list[s.AST]) -> s.ASTs:
        return _flat(statements)

    indented = start

    def names(self, place: Place, *items: object) -> tuple[Any, ...]:
        return items

    path = parameters = parameter = targets = names
    expressions = dimensions = arguments = counters = names

    def imports(self, place: Place, path: Tokens, names: Tokens) -> s.AST:
        wanted = tuple(s.Name(self._at(name), str(name)) for name in names)
        return s.Import(place, tuple(map(str, path)), wanted)

    def klass(
        self, place: Place, name: Token, header: Fields | None, *members: Fields | s.Def
    ) -> s.AST:
        fields = [*(header or ()), *[f for m in members if type(m) is list for f in m]]
        methods = tuple(member for member in members if isinstance(member, s.Def))
        return s.Class(self._at(name), str(name), self._unique(fields), methods)

    def fields(self, place: Place, names: Tokens, kind: s.Type) -> list[Any]:
        return [(name, kind) for name in names]

    def function(
        self, place: Place, name: Token, parameters: Fields, result: s.Type | None, body: s.ASTs
    ) -> Any:
        return s.Def(self._at(name), str(name), self._unique(parameters), result, body)

    def result(self, place: Place, *kinds: s.Type) -> s.Type:
        return kinds[0] if len(kinds) == 1 else s.Type("several")

    def function_type(self, place: Place, *kinds: s.Type) -> s.Type:
        return s.Type("→")

    def array_type(self, place: Place, base: Token, sizes: s.ASTs | None) -> s.Type:
        return s.Type(_base(base), tuple(map(_dimension, sizes or ())))

    def named_type(self, place: Place, name: Token) -> s.Type:
        return s.Type(str(name))

    def target(self, place: Place, target: s.AST, kind: s.Type | None) -> s.LValue:
        return s.LValue(place, target, kind)

    def assignment(self, place: Place, targets: Targets, values: s.ASTs) -> s.AST:
        for target in targets:
            if not isinstance(s.root(target.target), s.Name | s.Attribute):
                raise fault_at(target.place, "Only a name, an element or a field can be assigned.")
        shared = targets[-1].type if all(t.type is None for t in targets[:-1]) else None
        targets = tuple(s.LValue(t.place, t.target, t.type or shared) for t in targets)
        return s.Bind(place, values[0] if len(values) == 1 else s.Several(place, values), targets)

    def increment(self, place: Place, targets: Targets, value: s.AST) -> s.AST:
        if len(targets) > 1:
            raise fault_at(place, "`+=` takes one target. Write a line for each.")
        return self.assignment(place, targets, (s.Binary(place, "+", targets[0].target, value),))

    def sample(self, place: Place, targets: Targets, value: s.AST) -> s.AST:
        if len(targets) > 1:
            raise fault_at(place, "`~` takes one target. Write a line for each.")
        return self.assignment(place, targets, (self.drawn(place, None, None, value),))

    def drawn(self, place: Place, name: Token | None, kind: s.Type | None, value: s.AST) -> s.AST:
        match value:
            case s.Comprehension():
                return replace(value, element=self.drawn(place, name, kind, value.element))
            case s.Apply(callee=s.Builtin()):  # An element with a `~` of its own.
                return value
            case s.Apply(callee=s.Name(name=known)) if known in DISTRIBUTIONS:
                return s.Apply(value.place, s.Builtin(place, DISTRIBUTIONS[known]), value.arguments)
        choices = ", ".join(DISTRIBUTIONS)
        raise fault_at(value.place, f"`~` needs a distribution, as in 𝒩(0, 1). One of: {choices}.")

    def bare(self, place: Place, targets: tuple[Any, ...]) -> Any:
        if len(targets) == 1 and targets[0].type is None:
            return s.Evaluate(place, targets[0].target)
        if targets[-1].type is None or not all(isinstance(t.target, s.Name) for t in targets):
            raise fault_at(place, "This line needs `=` and a value.")
        return [s.Declare(t.place, t.target.name, t.type or targets[-1].type) for t in targets]

    def give(self, place: Place, values: s.ASTs) -> s.AST:
        return s.Return(place, values[0] if len(values) == 1 else s.Several(place, values))

    def branch(
        self, place: Place, condition: s.Binary, body: s.ASTs, otherwise: s.ASTs | None
    ) -> s.AST:
        return s.If(place, condition, body, otherwise or ())

    def loop(self, place: Place, counters: Tokens, bounds: Bounds, body: s.ASTs) -> s.AST:
        names = tuple(self._unique((name, s.Type("ℕ")) for name in counters))
        return s.For(place, names, bounds[0], bounds[1], body)

    def implicit_loop(self, place: Place, counters: Tokens, body: s.ASTs) -> s.AST:
        return self.loop(place, counters, (None, None), body)

    def range(self, place: Place, base: Token, first: s.AST, second: s.AST | None) -> Any:
        if _base(base) != "ℕ":
            raise fault_at(self._at(base), "A range is written ℕ(n) or ℕ(a, b).")
        return (None, first) if second is None else (first, second)

    def comprehension(
        self, place: Place, counters: Tokens, bounds: Bounds | None, element: s.AST
    ) -> s.AST:
        start, stop = bounds or (None, None)
        for counter in reversed(counters):
            element = s.Comprehension(place, str(counter), start, stop, element)
        return element

    def binary(self, place: Place, left: s.AST, operator: Token, right: s.AST) -> s.AST:
        if operator == "//":
            raise fault_at(self._at(operator), "Physika has no `//`. Write floor(a / b).")
        return s.Binary(self._at(operator), str(operator), left, right)

    condition = binary

    def signed(self, place: Place, sign: Token, operand: s.AST) -> s.AST:
        if sign == "+":
            return operand
        if isinstance(operand, s.Number) and not isinstance(operand.value, complex):
            return s.Number(place, -operand.value)
        return s.Negative(place, operand)

    def call(self, place: Place, callee: s.AST, arguments: s.ASTs) -> s.AST:
        return s.Apply(place, callee, arguments)

    def index(self, place: Place, array: s.AST, *subscripts: s.AST) -> s.AST:
        if isinstance(array, s.Apply) and isinstance(array.callee, s.Name):
            cause = "The result of a call cannot be indexed. Give it a name first."
            raise fault_at(place, cause)
        return s.Index(place, array, subscripts)

    def attribute(self, place: Place, owner: s.AST, name: Token) -> s.AST:
        return s.Attribute(place, owner, str(name))

    def slice(self, place: Place, start: s.AST | None, stop: s.AST | None) -> s.AST:
        return s.Slice(place, start, stop)

    def number(self, place: Place, text: Token) -> s.AST:
        if len(text) > 4000:
            raise fault_at(place, "A number has at most 4,000 digits.")
        kind = complex if text.endswith("j") else int if text.isdecimal() else float
        return s.Number(place, kind(text))

    def name(self, place: Place, name: Token) -> s.AST:
        return s.Name(place, str(name))

    def array(self, place: Place, items: s.ASTs) -> s.AST:
        return s.Array(place, items)
