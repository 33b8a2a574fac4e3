"""Lowering: name resolution, and desugaring of implicit loops, index notation and `grad`."""

import math
from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any

from .. import syntax as s
from ..errors import Diagnostic, fault_at
from ..runtime.library import BUILTINS
from .parser import SYMBOLIC

_CONSTANTS = {"π": math.pi, "pi": math.pi}
_SYMBOLIC = ("diff", "subs", "lambdify", "symbolic_solve")


@dataclass
class Module:
    """A lowered program. Methods are functions too, named `Class.method`."""

    statements: s.ASTs = ()
    functions: dict[str, s.Def] = field(default_factory=dict)
    classes: dict[str, s.Class] = field(default_factory=dict)
    problems: list[Diagnostic] = field(default_factory=list)


def lower(tree: s.ASTs) -> Module:
    definitions = {node.name: node for node in tree if isinstance(node, s.Def | s.Class)}
    statements = tuple(node for node in tree if not isinstance(node, s.Def | s.Class))
    module = Module()
    top = _Scope(module, definitions, statements)
    module.statements = top.block(statements)
    for name, node in definitions.items():
        if isinstance(node, s.Def):
            if node.result is None:
                raise fault_at(node.place, f"`{name}` needs a result type: `def {name}(…): ℝ:`.")
            module.functions[name] = top.function(node)
            continue
        module.classes[name] = node
        for method in node.methods:
            parameters = {"this": s.Type(name), **method.parameters}
            method = replace(method, name=f"{name}.{method.name}", parameters=parameters)
            module.functions[method.name] = top.function(method, node)
    return module


class _Scope:
    def __init__(
        self,
        module: Module,
        definitions: dict[str, s.Def | s.Class],
        body: s.ASTs,
        function: s.Def | None = None,
        outer: "_Scope | None" = None,
    ) -> None:
        self.module, self.definitions, self.outer = module, definitions, outer
        self.name = function.name if function else ""
        self.parameters = function.parameters if function else {}
        self.variables = {*self.parameters, *s.assigned(body)}
        self.fields: dict[str, s.Type] = {}
        self.methods: dict[str, s.Def] = {}
        self.counters: list[str] = []
        self.unset: dict[str, s.Type] = {}  # Declared without a value.
        # Variables that hold a function or an instance, and so hide a function of their name.
        self.callables = {name for name, kind in self.parameters.items() if not kind.numeric}
        for node in s.walk(body):
            match node:
                case s.Bind(value=s.Apply(callee=s.Name(name=made))):
                    if made == "train" or isinstance(definitions.get(made), s.Class):
                        self.callables.update(s.assigned([node]))
                case s.Bind(value=s.Name(name=made)) if isinstance(definitions.get(made), s.Def):
                    self.callables.update(s.assigned([node]))

    def function(self, node: s.Def, owner: s.Class | None = None) -> s.Def:
        scope = _Scope(self.module, self.definitions, node.body, node, self)
        scope.fields = owner.fields if owner else {}
        scope.methods = {method.name: method for method in owner.methods} if owner else {}
        return replace(node, body=scope.block(node.body))

    def problem(self, node: s.AST, cause: str) -> None:
        self.module.problems.append(Diagnostic(node.place, cause, self.name))

    # Names

    def read(self, node: s.Name) -> s.AST:
        name = node.name
        if name in self.counters or name in self.parameters:
            return node
        if name == "i":
            return s.Number(node.place, 1j)
        if name in self.variables:
            return node
        if name == "self" and "this" in self.parameters:
            return s.Name(node.place, "this")
        if name in self.fields:
            return s.Attribute(node.place, s.Name(node.place, "this"), name)
        if self.outer is not None and name in self.outer.variables:
            return node
        if name in _CONSTANTS and name not in self.definitions:
            return s.Number(node.place, _CONSTANTS[name])
        if name in self.methods and self.definition(node) is None:
            return s.Attribute(node.place, s.Name(node.place, "this"), name)
        return self.definition(node) or node

    def definition(self, node: s.Name) -> s.AST | None:
        if node.name in self.definitions:
            return s.Defined(node.place, node.name)
        name = "print" if node.name == "physika_print" else node.name
        return s.Builtin(node.place, name) if name in BUILTINS else None

    def callee(self, node: s.AST) -> s.AST:
        """Functions and numbers have separate names: `len = len(v)` works."""
        if not isinstance(node, s.Name):
            return self.expression(node)
        name = node.name
        scope = self if name in self.variables or self.outer is None else self.outer
        if name in scope.callables or (name in self.fields and not self.fields[name].numeric):
            return self.read(node)
        if name in _SYMBOLIC and name not in self.definitions and name not in scope.variables:
            raise fault_at(node.place, f"`{name}` {SYMBOLIC}")
        return self.definition(node) or self.read(node)

    # Expressions

    def expression(self, node: s.AST) -> Any:
        match node:
            case s.Name():
                return self.read(node)
            case s.Apply():
                callee = self.callee(node.callee)
                if callee == s.Builtin(node.place, "grad") and len(node.arguments) == 2:
                    return self.grad(node, *node.arguments)
                return s.Apply(node.place, callee, tuple(map(self.expression, node.arguments)))
            case s.Comprehension():
                start, stop = self.bounds(node, node.counter, (node.element,))
                self.counters.append(node.counter)
                element = self.expression(node.element)
                self.counters.pop()
                return s.Comprehension(node.place, node.counter, start, stop, element)
        return s.mapped(node, self.expression)

    def grad(self, node: s.Apply, first: s.AST, second: s.AST) -> s.AST:
        variable, value = self.expression(second), self.expression(first)
        match value:
            case s.Attribute(owner=s.Name(name="this"), name=name) if name in self.methods:
                if not self.methods[name].parameters:  # A function of the fields alone.
                    return s.GradOfValue(node.place, s.Apply(value.place, value, ()), variable)
        if isinstance(first, s.Name):
            scope = self if first.name in self.variables or self.outer is None else self.outer
            if first.name in scope.callables or (
                first.name not in self.variables and not isinstance(self.read(first), s.Attribute)
                and (first.name in self.definitions or first.name not in scope.variables)
            ):  # fmt: skip
                return s.GradOfCall(node.place, self.callee(first), (variable,), (0,))
        if (
            isinstance(value, s.Attribute)
            and value.name not in self.fields
            and any(
                method.name == value.name
                for known in self.definitions.values()
                for method in getattr(known, "methods", ())
            )
        ):
            return s.GradOfCall(node.place, value, (variable,), (0,))
        if isinstance(value, s.Apply) and isinstance(second, s.Name):
            positions = tuple(i for i, item in enumerate(value.arguments) if item == variable)
            others = [item for item in value.arguments if item != variable]
            # Through a built-in, every mention of the variable counts.
            if positions and not (isinstance(value.callee, s.Builtin) and others):
                return s.GradOfCall(value.place, value.callee, value.arguments, positions)
        return s.GradOfValue(node.place, value, variable)

    # Loops

    def bounds(
        self, node: s.For | s.Comprehension, counter: str, body: s.ASTs, axes: bool = False
    ) -> Any:
        if node.stop is not None:
            return node.start and self.expression(node.start), self.expression(node.stop)
        reads = [
            (read, read.subscripts.index(s.Name(node.place, counter)))
            for read in map(_joined if axes else copy, _reads(body, counter))
            if axes or len(read.subscripts) == 1
            if not (axes and isinstance(read.array, s.Name) and read.array.name in self.unset)
        ]
        for kind in (s.Name, s.Attribute):
            for read, axis in reads:
                if isinstance(read.array, kind):
                    arguments = self.expression(read.array), s.Number(node.place, axis)
                    return None, s.Apply(read.place, s.Builtin(read.place, "extent"), arguments)
        self.problem(
            node,
            f"The loop over `{counter}` has no range, because it reads no array as "
            f"`v[{counter}]`. Write `for {counter}:ℕ(n)`.",
        )
        return None, s.Number(node.place, 0)

    def loop(self, node: s.For) -> list[s.AST]:
        targets = [_joined(n.target) for n in s.walk(node.body) if isinstance(n, s.LValue)]
        sums = [
            target
            for target in targets
            if isinstance(target, s.Name) and self.unset.get(target.name) == s.Type("ℝ")
            if any(_adds(inner, target) for inner in node.body)
        ]
        built = {
            target.array.name: target
            for target in targets
            if isinstance(target, s.Index) and isinstance(target.array, s.Name)
            if target.array.name in self.unset
            if all(getattr(k, "name", None) in node.counters for k in target.subscripts)
        }
        axes = len(node.counters) > 1 or bool(built or sums)
        ranges = {k: self.bounds(node, k, node.body, axes) for k in node.counters}
        for name in built:
            del self.unset[name]
        self.counters += node.counters
        body = self.block(node.body)
        del self.counters[-len(node.counters) :]
        if built and not sums and node.stop is None and (formula := _formula(node, body, ranges)):
            return [formula]
        for counter in reversed(node.counters):
            body = (s.For(node.place, (counter,), *ranges[counter], body),)  # type: ignore[call-arg]
        made = [
            _zeros(t, name, [ranges[k.name][1] for k in t.subscripts])  # type: ignore[attr-defined]
            for name, t in built.items()
        ]
        made += [s.Bind(t.place, s.Number(t.place, 0.0), (s.LValue(t.place, t),)) for t in sums]
        return [*made, *body]

    # Statements

    def block(self, statements: s.ASTs) -> s.ASTs:
        return tuple([new for node in statements for new in self.statement(node)])

    def statement(self, node: s.AST) -> list[s.AST]:
        match node:
            case s.For():
                return self.loop(node)
            case s.If():
                condition = self.expression(node.condition)
                unset = dict(self.unset)
                body = self.block(node.body)
                self.unset = unset
                return [s.If(node.place, condition, body, self.block(node.otherwise))]
            case s.Declare():
                self.unset[node.name] = node.type
                sizes: Any = node.type.shape
                if node.type.numeric and sizes and all(type(size) is int for size in sizes):
                    made = _zeros(node, node.name, [s.Number(node.place, n) for n in sizes])
                    return [replace(made, targets=(replace(made.targets[0], type=node.type),))]
                return [node]
            case s.Bind():
                value = _swappable(self.expression(node.value), node.targets)
                return [s.Bind(node.place, value, tuple(map(self.target, node.targets)))]
            case s.Return() if not self.name:
                raise fault_at(node.place, "`return` stands only in a function.")
        return [self.expression(node)]

    def target(self, node: s.LValue) -> s.LValue:
        if not isinstance(node.target, s.Name):
            base = s.root(node.target)
            if isinstance(base, s.Name) and base.name in self.unset:
                sizes = self.unset[base.name].shape
                if all(type(size) is int for size in sizes) and not self.counters:
                    del self.unset[base.name]  # Its zeros are being filled in.
            return self.expression(node)
        if node.target.name == "i":
            cause = "`i` is the imaginary unit or a loop's counter, and cannot be assigned."
            raise fault_at(node.target.place, f"{cause} Choose another name.")
        self.unset.pop(node.target.name, None)
        return node


def _reads(nodes: Iterable[s.AST], counter: str) -> Iterator[s.Index]:
    """Where an array is read with the counter itself as a subscript."""
    for node in nodes:
        match node:
            case s.LValue(target=s.Index() as stored):
                yield from _reads(stored.subscripts, counter)
            case s.Comprehension() if node.counter == counter:
                pass
            case s.For() if counter in node.counters:
                pass
            case _:
                if isinstance(node, s.Index) and s.Name(node.place, counter) in node.subscripts:
                    yield node
                yield from _reads(s.children(node), counter)


def _swappable(value: s.AST, targets: tuple[s.LValue, ...]) -> s.AST:
    """Of several values, a row that goes into an array is read before any is stored."""
    if not isinstance(value, s.Several) or len(value.items) != len(targets):
        return value
    items = [
        s.Apply(x.place, s.Builtin(x.place, "copy"), (x,))
        if isinstance(t.target, s.Index) and isinstance(x, s.Index | s.Name)
        else x
        for x, t in zip(value.items, targets, strict=True)
    ]
    return replace(value, items=tuple(items))


def _joined(node: Any) -> Any:
    """`A[r, c]`, for `A[r][c]`."""
    inner = _joined(node.array) if isinstance(node, s.Index) else None
    if not isinstance(inner, s.Index) or any(isinstance(k, s.Slice) for k in inner.subscripts):
        return node
    return replace(inner, place=node.place, subscripts=inner.subscripts + node.subscripts)


def _adds(statement: s.AST, name: s.Name) -> bool:
    """Whether this is `name += …`."""
    match statement:
        case s.Bind(value=s.Binary(operator="+") as value, targets=[target]):
            return target.target == value.left == name
    return False


def _zeros(node: s.AST, name: str, sizes: list[s.AST]) -> s.Bind:
    value = s.Apply(node.place, s.Builtin(node.place, "zeros"), tuple(sizes))
    return s.Bind(node.place, value, (s.LValue(node.place, s.Name(node.place, name)),))


def _formula(
    node: s.For, body: s.ASTs, ranges: dict[str, tuple[s.AST | None, s.AST]]
) -> s.AST | None:
    """Index notation of one line, as for-expressions and sums."""
    match body:
        case [s.Bind(value=value, targets=[s.LValue(target=s.Index(array=s.Name()) as target)])]:
            pass
        case _:
            return None
    free = s.mentioned(target.subscripts)
    summed = [counter for counter in node.counters if counter not in free]
    terms: list[s.AST] = []
    while isinstance(value, s.Binary) and value.operator == "+":
        terms.insert(0, value.right)
        value = value.left
    if value != target and summed:
        return None
    terms = terms if value == target else [value, *terms]
    if not terms or len(free) < len(target.subscripts):
        return None
    value = terms[0]
    for term in terms[1:]:
        value = s.Binary(node.place, "+", value, term)
    if s.mentioned([target.array])[0] in s.mentioned([value]):
        return None
    for counter in reversed([*free, *summed]):
        value = s.Comprehension(node.place, counter, None, ranges[counter][1], value)
        if counter in summed:
            value = s.Apply(node.place, s.Builtin(node.place, "total"), (value,))
    return s.Bind(node.place, value, (s.LValue(node.place, target.array),))
