"""Code generation: from a lowered program to Python's syntax tree.

Only numbers and prefixed names of the program reach that tree, and it sees no Python built-in.
A node's line number is an index into a table of places, so a fault's stack leads to its place.
"""

import ast
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Protocol, TypeVar

from .. import syntax as s
from ..runtime import derivatives, values, watching
from ..runtime.replay.loops import RegionUnit
from ..runtime.replay.recording import Run
from ..runtime.replay.training_loops import TrainingUnit
from ..runtime.replay.units import expect
from ..runtime.values import Value
from .analysis import ProgramAnalysis
from .outlining import outlined, training_step
from .vectorizer import plan

T = TypeVar("T", ast.expr, ast.stmt, ast.FunctionDef)

_OPERATORS = {"+": ast.Add, "-": ast.Sub, "*": ast.Mult, "/": ast.Div}
_COMPARISONS = {
    **{"==": ast.Eq, "!=": ast.NotEq, "<": ast.Lt},
    **{"<=": ast.LtE, ">": ast.Gt, ">=": ast.GtE},
}


class Runtime(Protocol):
    analysis: ProgramAnalysis
    names: dict[str, Any]

    def constant(self, value: object) -> str:
        """A name for a value of ours."""

    def line(self, node: s.AST) -> int: ...
    def routine(self, node: s.Defined | s.Builtin) -> values.Procedure: ...
    def region(self, node: s.Region, counter: str, run: Run) -> RegionUnit: ...
    def training_step(self, node: s.Region, scope: str) -> TrainingUnit: ...
    def define(self, function: ast.FunctionDef) -> Any: ...
    def derivative(self, node: s.GradOfCall) -> Callable[..., Any]: ...
    def set_field(self, value: Value, owner: Value, name: str) -> None: ...
    def compact(self) -> None: ...
    def print(self, *shown: Value) -> None: ...


def variable(name: str) -> str:
    return f"${name}"


def function_name(name: str) -> str:
    return f"&{name}"


def _load(name: str) -> ast.expr:
    return ast.Name(name, ast.Load())


def _assign(names: str | Iterable[str], value: ast.expr) -> ast.stmt:
    """To one name, or to a sequence of them."""
    if isinstance(names, str):
        return ast.Assign([ast.Name(names, ast.Store())], value)
    return ast.Assign([ast.Tuple([ast.Name(n, ast.Store()) for n in names], ast.Store())], value)


def _tuple(items: Iterable[ast.expr]) -> ast.expr:
    return ast.Tuple(list(items), ast.Load())


def _parameters(names: Iterable[str]) -> ast.arguments:
    return ast.arguments([], [ast.arg(variable(name)) for name in names], None, [], [], None, [])


def _is_none(name: str) -> ast.expr:
    return ast.Compare(_load(name), [ast.Is()], [ast.Constant(None)])


def _factors(node: s.AST) -> set[str]:
    """The variables of a polynomial with integer coefficients."""
    for x in s.walk([node]):
        match x:
            case s.Name() | s.Negative() | s.Number(value=int()):
                pass
            case s.Binary(operator="+" | "-" | "*"):
                pass
            case _:
                return set()
    return set(s.mentioned([node]))


class CodeGenerator:
    """For one function, or with no name, for the top level."""

    def __init__(self, runtime: Runtime, scope: str = "") -> None:
        self.runtime, self.scope = runtime, scope
        self.watched = runtime.analysis.watched[scope]
        self.integers: list[str] = []  # The counters that are sure to hold integers.

    def placed(self, made: T, node: s.AST) -> T:
        made.lineno = made.end_lineno = self.runtime.line(node)
        made.col_offset = made.end_col_offset = 0
        return made

    def use(self, function: Callable[..., object], *arguments: ast.expr) -> ast.expr:
        return ast.Call(_load(self.runtime.constant(function)), list(arguments), [])

    def function(self, node: s.Def) -> ast.FunctionDef:
        node = outlined(node, self.runtime.analysis)
        watches = [
            _assign(
                variable(name),
                self.use(watching.watch, _load(variable(name)), ast.Constant(True)),
            )
            for name in node.parameters
            if name in self.watched
        ]
        return self._define(node, node.parameters, watches + self.block(node.body))

    def _define(
        self, node: s.AST, parameters: Iterable[str], body: list[ast.stmt]
    ) -> ast.FunctionDef:
        fields: Any = {"name": "function", "args": _parameters(parameters), "decorator_list": []}
        return self.placed(ast.FunctionDef(body=body, **fields), node)

    # Statements

    def block(self, statements: s.ASTs, shown: bool = False) -> list[ast.stmt]:
        made = [
            self.placed(new, node) for node in statements for new in self.statement(node, shown)
        ]
        return made or [ast.Pass()]

    def statement(self, node: s.AST, shown: bool) -> list[ast.stmt]:
        match node:
            case s.Evaluate():
                value = self.expression(node.value)
                return [ast.Expr(self.use(self.runtime.print, value) if shown else value)]
            case s.Return():
                return [ast.Return(self.expression(node.value))]
            case s.If():
                return [
                    ast.If(
                        self.expression(node.condition),
                        self.block(node.body),
                        self.block(node.otherwise),
                    )
                ]
            case s.For():
                return self.loop(node)
            case s.Streamed():
                return self.loop(node.loop, node)
            case s.Region():
                return [self.call_region(node, self.region(node, ""))]
            case s.Bind(targets=[target]):
                return self.assign(target, self.expression(node.value), shown)
            case s.Bind():
                names = [f"#{i}" for i in range(len(node.targets))]
                parts = self.use(
                    values.unpack, self.expression(node.value), ast.Constant(len(names))
                )
                made = [_assign(names, parts)]
                for name, target in zip(names, node.targets, strict=True):
                    made += self.assign(target, _load(name), shown)
                return made
        return []

    def assign(self, node: s.LValue, value: ast.expr, top: bool) -> list[ast.stmt]:
        if node.type is not None and (node.type.base == "ℂ" or (node.type.base == "ℤ" and top)):
            value = self.use(
                values.complexified if node.type.base == "ℂ" else values.truncated, value
            )
        target = node.target
        if isinstance(target, s.Name):
            return [_assign(variable(target.name), value), *self.watch(target.name)]
        if isinstance(target, s.Attribute):
            made = self.use(
                self.runtime.set_field,
                value,
                self.expression(target.owner),
                ast.Constant(target.name),
            )
            return [ast.Expr(self.placed(made, target))]
        assert isinstance(target, s.Index)
        made = self.use(values.store, value, self.expression(target.array), self.key(target))
        base, statements = s.root(target), [ast.Expr(self.placed(made, target))]
        if isinstance(base, s.Name):
            watched = base.name in self.watched | self.runtime.analysis.watched[""]
        else:
            watched = any(base.name == x for _, x in self.runtime.analysis.watched_fields)  # type: ignore[attr-defined]
        if watched:
            statements.append(ast.Expr(self.use(watching.watch, self.expression(base))))
        return list(statements)

    def watch(self, name: str) -> list[ast.stmt]:
        if name not in self.watched:
            return []
        return [_assign(variable(name), self.use(watching.watch, _load(variable(name))))]

    def span(self, node: s.For | s.Comprehension) -> ast.expr:
        assert node.stop is not None
        start = self.expression(node.start) if node.start else ast.Constant(0)
        return self.placed(self.use(values.span, start, self.expression(node.stop)), node.stop)

    def given(self, expressions: list[s.AST], names: list[str]) -> ast.expr:
        """A function that gives these values, and then those of these globals."""
        distant = [self.use(self.runtime.names.get, ast.Constant(variable(name))) for name in names]
        return ast.Lambda(_parameters(()), _tuple([*map(self.expression, expressions), *distant]))

    def loop(self, node: s.For, streamed: s.Streamed | None = None) -> list[ast.stmt]:
        """The loop itself, behind its shortcuts. Each of those leaves None if it does nothing."""
        (counter,), counts = node.counters, f"#range{len(self.integers)}"
        start = _assign(counts, self.span(node))
        whole = counter not in self.watched and counter not in s.assigned(node.body)
        outside, self.integers = self.integers, [*self.integers, counter * whole]
        unit = None
        match node.body:
            case [s.Region() as region] if whole:
                streamed, unit = (
                    s.Streamed(node.place, node, (), region, ()),
                    self.region(region, counter),
                )
                body = [self.call_region(region, unit)]
            case _:
                body = self.block(node.body)
        analysis = self.runtime.analysis
        if analysis.traced and analysis.reach(node.body).watches:
            if whole and (split := training_step(node, self.scope, analysis)):
                body = self.replayed_step(split, counts, body)
            body.append(ast.Expr(self.use(self.runtime.compact)))
        target = ast.Name(variable(counter), ast.Store())
        made: list[ast.stmt] = [ast.For(target, _load(counts), self.watch(counter) + body, [])]
        if streamed is not None:
            made = self.repeated(
                streamed, unit or self.region(streamed.region, counter), counts, made
            )
        self.integers = outside
        touched = s.mentioned(
            s.root(t.target) for t in s.walk(node.body) if isinstance(t, s.LValue)
        )
        watched = self.watched | analysis.watched[""]
        if whole and watched.isdisjoint(touched) and (found := plan(node, analysis)):
            attempt = self.use(found[0].loop, _load(counts), self.given(*found[1:]))
            done = _assign(list(map(variable, found[0].results)), _load("#results"))
            made = [_assign("#results", attempt), ast.If(_is_none("#results"), made, [done])]
        if self.scope or self.integers:
            return [start, *made]
        length = ast.Expr(self.use(expect, self.use(len, _load(counts))))
        return [start, length, *made, ast.Expr(self.use(expect, ast.Constant(0)))]

    def streams(self, node: s.Streamed, *counter: str) -> tuple[ast.expr, ast.expr]:
        """Functions that give an iteration's arguments, and the arrays that are read and filled."""
        region = node.region
        fed = {s.assigned([read])[0]: self.expression(read.value) for read in node.reads}
        given = _tuple(fed.get(name) or _load(variable(name)) for name in region.inputs)
        tables = [read.value for read in node.reads if isinstance(read.value, s.Index)]
        stores = [x.target for x in s.walk(node.after) if isinstance(x, s.LValue)]
        arrays = _tuple(
            _tuple(self.expression(s.root(x)) for x in elements if isinstance(x, s.Index))
            for elements in (tables, stores)
        )
        return ast.Lambda(_parameters(counter), given), ast.Lambda(_parameters(()), arrays)

    def replayed_step(self, node: s.Streamed, counts: str, body: list[ast.stmt]) -> list[ast.stmt]:
        unit, counter = self.runtime.training_step(node.region, self.scope), node.loop.counters[0]
        attempt = self.use(
            unit.attempt, _load(counts), _load(variable(counter)), *self.streams(node)
        )
        done = [_assign(list(map(variable, node.region.outputs)), _load("#results"))]
        return [
            _assign("#results", attempt),
            ast.If(_is_none("#results"), body, done + self.block(node.after)),
        ]

    def repeated(
        self, node: s.Streamed, unit: RegionUnit, counts: str, otherwise: list[ast.stmt]
    ) -> list[ast.stmt]:
        region, counter = node.region, node.loop.counters[0]
        kept = [counter, *[name for name in region.outputs if name.startswith(s.STREAM)]]
        names = ast.Tuple([ast.Name(variable(name), ast.Store()) for name in kept], ast.Store())
        done = [
            _assign(["#results", "#rows"], _load("#results")),
            _assign(list(map(variable, region.outputs)), _load("#results")),
            ast.For(names, _load("#rows"), self.block(node.after), []),
        ]
        attempt = self.use(unit.repeat, _load(counts), *self.streams(node, counter))
        return [_assign("#results", attempt), ast.If(_is_none("#results"), otherwise, done)]

    def region(self, node: s.Region, counter: str) -> RegionUnit:
        run = self.runtime.define(CodeGenerator(self.runtime, self.scope).region_function(node))
        return self.runtime.region(node, counter, run)

    def region_function(self, node: s.Region) -> ast.FunctionDef:
        outputs = _tuple(_load(variable(name)) for name in node.outputs)
        return self._define(node, node.inputs, [*self.block(node.body), ast.Return(outputs)])

    def call_region(self, node: s.Region, unit: RegionUnit) -> ast.stmt:
        call = self.use(unit.call, *[_load(variable(name)) for name in node.inputs])
        return self.placed(_assign(list(map(variable, node.outputs)), call), node)

    # Expressions

    def expression(self, node: s.AST) -> ast.expr:
        return self.placed(self._expression(node), node)

    def _expression(self, node: s.AST) -> ast.expr:
        match node:
            case s.Number():
                return ast.Constant(node.value)
            case s.Name():
                return _load(variable(node.name))
            case s.Defined() | s.Builtin():
                return _load(self.runtime.constant(self.runtime.routine(node)))
            case s.Negative():
                return ast.UnaryOp(ast.USub(), self.expression(node.operand))
            case s.Binary():
                left, right = self.expression(node.left), self.expression(node.right)
                if node.operator in _COMPARISONS:
                    return ast.Compare(left, [_COMPARISONS[node.operator]()], [right])
                if node.operator == "*" and _factors(node.left) & _factors(node.right):
                    return self.use(values.squared, left, right)
                if node.operator in _OPERATORS:
                    return ast.BinOp(left, _OPERATORS[node.operator](), right)
                return self.use(
                    values.power if node.operator == "**" else values.product, left, right
                )
            case s.Array() | s.Several():
                make = values.stack if isinstance(node, s.Array) else values.Group
                return self.use(make, _tuple(map(self.expression, node.items)))
            case s.Index():
                return ast.Subscript(self.expression(node.array), self.key(node), ast.Load())
            case s.Attribute():
                return self.use(
                    values.attribute, self.expression(node.owner), ast.Constant(node.name)
                )
            case s.Comprehension():
                return self.comprehension(node)
            case s.GradOfCall():
                return self.use(
                    self.runtime.derivative(node),
                    *map(self.expression, (node.callee, *node.arguments)),
                )
            case s.GradOfValue():
                total = partial(derivatives.total, node.place)
                return self.use(total, self.expression(node.value), self.expression(node.variable))
        assert isinstance(node, s.Apply)
        arguments = list(map(self.expression, node.arguments))
        if isinstance(node.callee, s.Defined):
            return ast.Call(_load(function_name(node.callee.name)), arguments, [])
        if isinstance(node.callee, s.Builtin):
            return self.use(self.runtime.routine(node.callee).run, *arguments)
        return self.use(values.call, self.expression(node.callee), *arguments)

    def comprehension(self, node: s.Comprehension) -> ast.expr:
        counts = self.span(node)
        self.integers.append(node.counter)
        element = ast.Lambda(_parameters([node.counter]), self.expression(node.element))
        self.integers.pop()
        if found := plan(node, self.runtime.analysis):
            return self.use(found[0].array, counts, self.given(*found[1:]), element)
        return self.use(values.build, counts, element)

    def key(self, node: s.Index) -> ast.expr:
        keys = [self.placed(self.subscript(k), k) for k in node.subscripts]
        return keys[0] if len(keys) == 1 else _tuple(keys)

    def subscript(self, node: s.AST) -> ast.expr:
        if isinstance(node, s.Slice):
            ends = [
                self.integer(end, values.bound) if end else ast.Constant(None)
                for end in (node.start, node.stop)
            ]
            return self.use(slice, *ends)
        return self.integer(node, values.whole)

    def integer(self, node: s.AST, convert: Callable[[Value], int]) -> ast.expr:
        match node:
            case s.Number(value=int()):
                return self.expression(node)
            case s.Name() if node.name in self.integers:
                return self.expression(node)
        return self.placed(self.use(convert, self.expression(node)), node)
