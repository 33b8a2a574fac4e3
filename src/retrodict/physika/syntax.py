"""The abstract syntax tree (AST), and ways to walk it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from .errors import Place

Dimension: TypeAlias = int | str | None  # A size, a symbol, or not known.
Shape: TypeAlias = tuple[Dimension, ...]

# Prefixes of the names that loop fission makes: for a value of each iteration, and for the `y[k]`
# of a recurrence that stores `y[k + 1]`.
STREAM, CARRIED = "#", "@"


@dataclass(frozen=True)
class Type:
    """`base` is ℝ, ℕ, ℤ or ℂ; → for a function; or the name of a class."""

    base: str
    shape: Shape = ()

    @property
    def numeric(self) -> bool:
        return self.base in ("ℝ", "ℕ", "ℤ", "ℂ")


@dataclass
class AST:
    """ASTs that are spelled alike are equal, wherever they stand."""

    place: Place = field(compare=False, repr=False)


ASTs: TypeAlias = tuple[AST, ...]


@dataclass
class Number(AST):
    value: int | float | complex


@dataclass
class Name(AST):
    name: str


@dataclass
class Negative(AST):
    operand: AST


@dataclass
class Binary(AST):
    """Arithmetic, or the comparison of an `if`."""

    operator: str
    left: AST
    right: AST


@dataclass
class Array(AST):
    items: ASTs


@dataclass
class Several(AST):
    """Values with commas between them, after `=` or `return`."""

    items: ASTs


@dataclass
class Slice(AST):
    start: AST | None
    stop: AST | None


@dataclass
class Index(AST):
    array: AST
    subscripts: ASTs


@dataclass
class Attribute(AST):
    owner: AST
    name: str


@dataclass
class Apply(AST):
    callee: AST
    arguments: ASTs


@dataclass
class Builtin(AST):
    """A name that has been found to mean a built-in function."""

    name: str


@dataclass
class Defined(AST):
    """A name that has been found to mean one of the program's functions or classes."""

    name: str


@dataclass
class GradOfCall(AST):
    """`grad` of a call that is evaluated afresh, by the arguments at these positions."""

    callee: AST
    arguments: ASTs
    positions: tuple[int, ...]


@dataclass
class GradOfValue(AST):
    """`grad` of a value, by a variable that it was computed from."""

    value: AST
    variable: AST


@dataclass
class Comprehension(AST):
    """A for-expression. With no `stop`, its range is implicit."""

    counter: str
    start: AST | None
    stop: AST | None
    element: AST


@dataclass
class LValue(AST):
    target: AST
    type: Type | None = None


@dataclass
class Bind(AST):
    """`a += x` is read as `a = a + x`."""

    value: AST
    targets: tuple[LValue, ...]


@dataclass
class Declare(AST):
    """A name with a type and no value."""

    name: str
    type: Type


@dataclass
class Evaluate(AST):
    value: AST


@dataclass
class Return(AST):
    value: AST


@dataclass
class If(AST):
    condition: Binary
    body: ASTs
    otherwise: ASTs


@dataclass
class For(AST):
    """With no `stop`, the range is implicit. Only index notation has several counters."""

    counters: tuple[str, ...]
    start: AST | None
    stop: AST | None
    body: ASTs


@dataclass
class Region(AST):
    """Statements of a loop that run as a function of their own, so that they are traced once."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    varying: tuple[str, ...]  # The inputs that change from one iteration to the next.
    body: ASTs


@dataclass
class Streamed(AST):
    """A loop, and the same as three loops: of `reads`, of a region, and of what comes `after`."""

    loop: For
    reads: tuple[Bind, ...]
    region: Region
    after: ASTs


@dataclass
class Def(AST):
    name: str
    parameters: dict[str, Type]
    result: Type | None
    body: ASTs


@dataclass
class Class(AST):
    name: str
    fields: dict[str, Type]
    methods: tuple[Def, ...]


@dataclass
class Import(AST):
    path: tuple[str, ...]
    names: tuple[Name, ...]


def children(node: AST) -> list[Any]:
    """The nodes directly inside, in the order in which they are evaluated."""
    found: list[AST] = []
    for value in vars(node).values():
        if isinstance(value, AST):
            found.append(value)
        elif type(value) is tuple:
            found += [item for item in value if isinstance(item, AST)]
    return found


def mapped(node: AST, function: Callable[[AST], AST]) -> Any:
    """A node like this one, with `function` applied to its children."""

    def field(value: object) -> Any:
        if type(value) is tuple:
            return tuple([function(item) if isinstance(item, AST) else item for item in value])
        return function(value) if isinstance(value, AST) else value

    return type(node)(*map(field, vars(node).values()))


def walk(nodes: Iterable[AST]) -> Iterator[Any]:
    """The nodes and all inside them, each before its children."""
    pending = list(nodes)[::-1]
    while pending:
        yield (node := pending.pop())
        pending += children(node)[::-1]


def root(node: AST) -> AST:
    """`a`, of `a[j][k]`."""
    while isinstance(node, Index):
        node = node.array
    return node


def assigned(nodes: Iterable[AST]) -> list[str]:
    """The names that statements bind."""
    names: list[str] = []
    for node in nodes:
        match node:
            case Bind():
                names += [t.target.name for t in node.targets if isinstance(t.target, Name)]
            case Declare():
                names.append(node.name)
            case For():
                names += [*node.counters, *assigned(node.body)]
            case If():
                names += assigned(node.body + node.otherwise)
            case Streamed():
                names += assigned([node.loop])
            case Region():
                names += assigned(node.body)
    return list(dict.fromkeys(names))


def mentioned(nodes: Iterable[AST]) -> list[str]:
    """The names that are read, but for the private counters of for-expressions."""
    names: list[str] = []
    for node in nodes:
        match node:
            case Name():
                names.append(node.name)
            case LValue(target=Name()):
                pass
            case Comprehension():
                names += mentioned(bound for bound in (node.start, node.stop) if bound)
                names += [name for name in mentioned([node.element]) if name != node.counter]
            case _:
                names += mentioned(children(node))
    return list(dict.fromkeys(names))
