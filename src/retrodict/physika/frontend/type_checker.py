"""The type checker, which infers shapes. It is gradual: a shape that is not known is accepted."""

from typing import Any, TypeAlias

from .. import syntax as s
from ..errors import Diagnostic, TypeErrors
from ..runtime.distributions import DISTRIBUTIONS
from ..runtime.library import BUILTINS, ELEMENTWISE, HIDDEN
from .lowering import Module

Known: TypeAlias = s.Type | None
_SCALAR = s.Type("ℝ")


def check(module: Module) -> None:
    problems = list(module.problems)
    _Checker(module, problems, None).block(module.statements)
    for function in module.functions.values():
        _Checker(module, problems, function).block(function.body)
    if problems:
        order = sorted(dict.fromkeys(problems), key=lambda p: (p.place.source.name, p.place[1:]))
        raise TypeErrors(order)


def _text(kind: s.Type) -> str:
    sizes = ",".join("?" if size is None else str(size) for size in kind.shape)
    return "a function" if kind.base == "→" else f"{kind.base}[{sizes}]" if sizes else kind.base


def _differ(a: s.Dimension, b: s.Dimension) -> bool:
    return type(a) is int and type(b) is int and a != b


def _clash(a: s.Shape, b: s.Shape) -> bool:
    return len(a) != len(b) or any(map(_differ, a, b))


def _shape(kind: Known) -> s.Shape | None:
    return kind.shape if kind is not None and kind.numeric else None


def _literal(node: s.AST | None) -> int | None:
    if isinstance(node, s.Number) and not isinstance(node.value, complex) and node.value % 1 == 0:
        return int(node.value)
    return None


class _Checker:
    def __init__(self, module: Module, problems: list[Diagnostic], function: s.Def | None) -> None:
        self.module, self.problems, self.function = module, problems, function
        self.known: dict[str, Known] = dict(function.parameters) if function else {}

    def report(self, node: s.AST, cause: str) -> None:
        self.problems.append(
            Diagnostic(node.place, cause, self.function.name if self.function else "")
        )

    def expect(self, node: s.AST, found: Known, declared: Known, what: str) -> None:
        if found is None or declared is None:
            return
        named = all(
            kind.numeric or kind.base in self.module.classes or kind.base == "→"
            for kind in (found, declared)
        )
        if found.numeric and declared.numeric:
            wrong = _clash(found.shape, declared.shape)
        elif declared.numeric:
            wrong = named and found.base != "→"  # Programs declare functions as ℝ.
        else:
            wrong = (
                named and found.base != declared.base and (found.numeric or declared.base != "→")
            )
        if wrong:
            self.report(node, f"{what} is declared as {_text(declared)}, but is {_text(found)}.")

    # Statements

    def block(self, statements: s.ASTs) -> None:
        for node in statements:
            match node:
                case s.Bind():
                    self.assign(node)
                case s.Declare():
                    self.known[node.name] = None
                case s.Evaluate():
                    self.infer(node.value)
                case s.Return():
                    assert self.function is not None
                    self.expect(
                        node.value, self.infer(node.value), self.function.result, "The result"
                    )
                case s.If():
                    self.branch(node)
                case s.For():
                    self.loop(node)

    def assign(self, node: s.Bind) -> None:
        count, value = len(node.targets), node.value
        parts: Any = value.items if isinstance(value, s.Several) and count > 1 else [value]
        found = list(map(self.infer, parts))
        if count > 1 and len(parts) == 1:
            shape = _shape(found[0])
            if shape is not None and (not shape or _differ(shape[0], count)):
                self.report(value, f"{_text(found[0])} cannot be split among {count} names.")  # type: ignore[arg-type]
            parts, found = parts * count, [s.Type("ℝ", shape[1:]) if shape else None] * count
        elif len(parts) != count:
            self.report(node, f"There are {count} names for {len(parts)} values.")
            parts, found = [value] * count, [None] * count
        for target, part, kind in zip(node.targets, parts, found, strict=True):
            if isinstance(target.target, s.Name):
                self.bind(target.target.name, target.type, part, kind)
            else:
                self.infer(target.target)

    def bind(self, name: str, declared: Known, value: s.AST, found: Known) -> None:
        """A variable that is declared a scalar may receive a row of a matrix."""
        row = isinstance(value, s.Index) and len(_shape(found) or ()) == 1
        row = row and not any(isinstance(k, s.Slice) for k in s.children(value))
        if declared == _SCALAR and (row or found is None):
            declared = None
        self.expect(value, found, declared, f"`{name}`")
        self.known[name] = declared or found

    def branch(self, node: s.If) -> None:
        for side in (node.condition.left, node.condition.right):
            shape = _shape(kind := self.infer(side))
            if any(_differ(size, 1) for size in shape or ()):
                self.report(side, f"A condition compares scalars, and this is {_text(kind)}.")  # type: ignore[arg-type]
        before = dict(self.known)
        self.block(node.body)
        taken, self.known = self.known, before
        self.block(node.otherwise)
        for name, kind in taken.items():
            if self.known.setdefault(name, kind) != kind:
                self.known[name] = None

    def loop(self, node: s.For) -> None:
        """What a loop reassigns may have any shape, inside it and afterwards."""
        for bound in filter(None, (node.start, node.stop)):
            self.infer(bound)
        forgotten = dict.fromkeys(s.assigned(node.body))
        self.known |= forgotten | dict.fromkeys(node.counters, _SCALAR)
        self.block(node.body)
        self.known |= forgotten

    # Expressions

    def infer(self, node: s.AST) -> Known:
        match node:
            case s.Number():
                return _SCALAR
            case s.Name():
                return self.known.get(node.name)
            case s.Negative():
                return self.infer(node.operand)
            case s.Binary():
                return self.binary(node, self.infer(node.left), self.infer(node.right))
            case s.Array():
                return self.array(node)
            case s.Index():
                return self.index(node)
            case s.Apply():
                return self.call(node, node.callee, node.arguments)
            case s.GradOfCall():
                self.call(node, node.callee, node.arguments, afresh=True)
                return None
            case s.Comprehension():
                for bound in filter(None, (node.start, node.stop)):
                    self.infer(bound)
                outside = self.known
                self.known = outside | {node.counter: _SCALAR}
                shape, self.known = _shape(self.infer(node.element)), outside
                start, stop = _literal(node.start) if node.start else 0, _literal(node.stop)
                size = None if start is None or stop is None else max(stop - start, 0)
                return None if shape is None else s.Type("ℝ", (size, *shape))
        for child in s.children(node):
            self.infer(child)
        return None

    def binary(self, node: s.Binary, left: Known, right: Known) -> Known:
        a, b = _shape(left), _shape(right)
        if a is None or b is None or left is None or right is None:
            return None
        both = f"{_text(left)} {node.operator} {_text(right)}"
        if node.operator == "@":
            if not a or not b:
                self.report(node, f"`@` needs two arrays, in {both}. Use * for a scalar.")
            elif _differ(a[-1], b[-2:][0]):
                self.report(node, f"The inner sizes differ in {both}.")
            elif len(a) <= 2 and len(b) <= 2:
                return s.Type("ℝ", (*a[:-1], *b[1:]))
        elif not a or not b:
            return s.Type("ℝ", a or b)
        elif not _clash(a, b):
            return s.Type("ℝ", tuple(x if type(x) is int else y for x, y in zip(a, b, strict=True)))
        elif node.operator != "**":
            self.report(node, f"The shapes differ in {both}.")
        return None

    def array(self, node: s.Array) -> Known:
        shapes = [_shape(self.infer(item)) for item in node.items]
        known = [
            (item, shape)
            for item, shape in zip(node.items, shapes, strict=True)
            if shape is not None
        ]
        for item, shape in known[1:]:
            if _clash(shape, known[0][1]):
                first, other = (_text(s.Type("ℝ", x)) for x in (known[0][1], shape))
                self.report(item, f"This array is ragged: it holds {first} and {other}.")
                return None
        if not node.items:
            return s.Type("ℝ", (0,))
        return s.Type("ℝ", (len(shapes), *known[0][1])) if known else None

    def index(self, node: s.Index) -> Known:
        kind = self.infer(node.array)
        for subscript in node.subscripts:
            self.infer(subscript)
        if kind is None or (shape := _shape(kind)) is None:
            return None
        if not shape:
            self.report(node, "A scalar cannot be indexed.")
            return None
        if len(node.subscripts) > len(shape):
            self.report(node, f"Too many indices: {len(node.subscripts)}, for {_text(kind)}.")
            return None
        kept = [
            self.slice(subscript, size)
            for subscript, size in zip(node.subscripts, shape, strict=False)
            if isinstance(subscript, s.Slice)
        ]
        return s.Type("ℝ", (*kept, *shape[len(node.subscripts) :]))

    def slice(self, node: s.Slice, size: s.Dimension) -> s.Dimension:
        if type(size) is not int:
            return None
        start = _literal(node.start) if node.start else 0
        stop = _literal(node.stop) if node.stop else size
        if any(bound is not None and abs(bound) > size for bound in (start, stop)):
            self.report(node, f"This slice is out of range for a size of {size}.")
        elif start is not None and stop is not None:
            start, stop, _ = slice(start, stop).indices(size)
            if start <= stop:
                return stop - start
            self.report(node, "This slice ends before it starts.")
        return None

    def call(self, node: s.AST, callee: s.AST, arguments: s.ASTs, afresh: bool = False) -> Known:
        found = list(map(self.infer, arguments))
        if isinstance(callee, s.Builtin):
            if complaint := (BUILTINS | HIDDEN)[callee.name].complaint(len(found)):
                self.report(node, complaint)
            elif callee.name in ELEMENTWISE:
                return found[0]
            elif callee.name in DISTRIBUTIONS and len(found) == DISTRIBUTIONS[callee.name][0]:
                return _SCALAR if all(kind == _SCALAR for kind in found) else None
            return _SCALAR if callee.name in ("sum", "mean", "len") else None
        if (signature := self.signature(callee)) is None:
            return None
        name, parameters, result = signature
        if len(found) != len(parameters):
            self.report(node, f"`{name}` takes {len(parameters)} argument(s), not {len(found)}.")
            return None
        if afresh and len(found) == 1:
            return None  # `grad(f, x)` takes any value.
        pairs = [(_shape(x), _shape(y)) for x, y in zip(parameters.values(), found, strict=True)]
        if name.endswith(".λ") and any(None not in pair and _clash(*pair) for pair in pairs):  # type: ignore[arg-type]
            return None  # So does an instance.
        if _shape(result) == () and ((), None) in pairs:
            result = None  # A function of scalars may be applied to an array, elementwise.
        sizes: dict[Any, int] = {}
        for (label, declared), argument, kind in zip(
            parameters.items(), arguments, found, strict=True
        ):
            self.expect(argument, kind, declared, f"Argument `{label}` of `{name}`")
            shape = _shape(kind) or ()
            for symbol, size in zip(declared.shape, shape, strict=False):
                named = (
                    type(symbol) is str and type(size) is int and len(shape) == len(declared.shape)
                )
                if named and sizes.setdefault(symbol, size) != size:  # type: ignore[arg-type]
                    cause = (
                        f"In this call of `{name}`, {symbol} is both {sizes[symbol]} and {size}."
                    )
                    self.report(argument, cause)
        if result is None:
            return None
        return s.Type(
            result.base, tuple(sizes.get(n) if type(n) is str else n for n in result.shape)
        )

    def signature(self, callee: s.AST) -> tuple[str, dict[str, s.Type], Known] | None:
        """The name, the parameters and the result of what is called, if that is known."""
        if isinstance(callee, s.Defined):
            if callee.name in self.module.classes:
                return callee.name, self.module.classes[callee.name].fields, s.Type(callee.name)
            function = self.module.functions[callee.name]
            return callee.name, function.parameters, function.result
        owner, name = (
            (callee.owner, callee.name) if isinstance(callee, s.Attribute) else (callee, "λ")
        )
        kind = self.infer(owner)
        if kind is None or (method := self.module.functions.get(f"{kind.base}.{name}")) is None:
            return None
        return method.name, dict(list(method.parameters.items())[1:]), method.result
