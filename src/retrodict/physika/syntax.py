"""The syntax tree."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from .errors import Place

Dimension: TypeAlias = int | str | None  # A size, a symbol, or not known.
Shape: TypeAlias = tuple[Dimension, ...]


@dataclass(frozen=True)
class Type:
    """`base` is ℝ, ℕ, ℤ or ℂ; → for a function; or the name of a class."""

    base: str
    shape: Shape = ()

    @property
    def numeric(self) -> bool:
        return self.base in ("ℝ", "ℕ", "ℤ", "ℂ")


@dataclass
class Node:
    """Nodes that are spelled alike are equal, wherever they stand."""

    place: Place = field(compare=False, repr=False)


Nodes: TypeAlias = tuple[Node, ...]


@dataclass
class Number(Node):
    value: int | float | complex


@dataclass
class Name(Node):
    name: str


@dataclass
class Negative(Node):
    operand: Node


@dataclass
class Binary(Node):
    """Arithmetic, or the comparison of an `if`."""

    operator: str
    left: Node
    right: Node


@dataclass
class Array(Node):
    items: Nodes


@dataclass
class Several(Node):
    """Values with commas between them, after `=` or `return`."""

    items: Nodes


@dataclass
class Slice(Node):
    start: Node | None
    stop: Node | None


@dataclass
class Index(Node):
    array: Node
    subscripts: Nodes


@dataclass
class Attribute(Node):
    owner: Node
    name: str


@dataclass
class Call(Node):
    callee: Node
    arguments: Nodes


@dataclass
class Builtin(Node):
    """A name that has been found to mean a built-in function."""

    name: str


@dataclass
class Defined(Node):
    """A name that has been found to mean one of the program's functions or classes."""

    name: str


@dataclass
class Partial(Node):
    """`grad` of a call that is evaluated afresh, by the arguments at these positions."""

    callee: Node
    arguments: Nodes
    positions: tuple[int, ...]


@dataclass
class Total(Node):
    """`grad` of a value, by a variable that it was computed from."""

    value: Node
    variable: Node


@dataclass
class Comprehension(Node):
    """A for-expression. With no `stop`, its range is implicit."""

    counter: str
    start: Node | None
    stop: Node | None
    element: Node


@dataclass
class Target(Node):
    target: Node
    type: Type | None = None


@dataclass
class Assign(Node):
    """`a += x` is read as `a = a + x`."""

    value: Node
    targets: tuple[Target, ...]


@dataclass
class Declare(Node):
    """A name with a type and no value."""

    name: str
    type: Type


@dataclass
class Evaluate(Node):
    value: Node


@dataclass
class Return(Node):
    value: Node


@dataclass
class If(Node):
    condition: Binary
    body: Nodes
    otherwise: Nodes


@dataclass
class For(Node):
    """With no `stop`, the range is implicit. Only index notation has several counters."""

    counters: tuple[str, ...]
    start: Node | None
    stop: Node | None
    body: Nodes


@dataclass
class Region(Node):
    """Statements of a loop that run as a function of their own, so that they are traced once."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    varying: tuple[str, ...]  # The inputs that change from one pass to the next.
    body: Nodes


@dataclass
class Streamed(Node):
    """A loop, and the same as three loops: of `reads`, of a region, and of what comes `after`."""

    loop: For
    reads: tuple[Assign, ...]
    region: Region
    after: Nodes


@dataclass
class Def(Node):
    name: str
    parameters: dict[str, Type]
    result: Type | None
    body: Nodes


@dataclass
class Class(Node):
    name: str
    fields: dict[str, Type]
    methods: tuple[Def, ...]


@dataclass
class Import(Node):
    path: tuple[str, ...]
    names: tuple[Name, ...]


def children(node: Node) -> list[Any]:
    """The nodes directly inside, in the order in which they are evaluated."""
    found: list[Node] = []
    for value in vars(node).values():
        if isinstance(value, Node):
            found.append(value)
        elif type(value) is tuple:
            found += [item for item in value if isinstance(item, Node)]
    return found


def mapped(node: Node, function: Callable[[Any], Node]) -> Any:
    """A node like this one, with `function` applied to its children."""

    def field(value: Any) -> Any:
        if type(value) is tuple:
            return tuple([function(item) if isinstance(item, Node) else item for item in value])
        return function(value) if isinstance(value, Node) else value

    return type(node)(*map(field, vars(node).values()))


def walk(nodes: Iterable[Node]) -> Iterator[Any]:
    """The nodes and all inside them, each before its children."""
    pending = list(nodes)[::-1]
    while pending:
        yield (node := pending.pop())
        pending += children(node)[::-1]


def root(node: Node) -> Node:
    """`a`, of `a[j][k]`."""
    while isinstance(node, Index):
        node = node.array
    return node


def assigned(nodes: Iterable[Node]) -> list[str]:
    """The names that statements bind."""
    names: list[str] = []
    for node in nodes:
        match node:
            case Assign():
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


def mentioned(nodes: Iterable[Node]) -> list[str]:
    """The names that are read, but for the private counters of for-expressions."""
    names: list[str] = []
    for node in nodes:
        match node:
            case Name():
                names.append(node.name)
            case Target(target=Name()):
                pass
            case Comprehension():
                names += mentioned(bound for bound in (node.start, node.stop) if bound)
                names += [name for name in mentioned([node.element]) if name != node.counter]
            case _:
                names += mentioned(children(node))
    return list(dict.fromkeys(names))
