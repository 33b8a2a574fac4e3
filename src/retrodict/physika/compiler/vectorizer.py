"""The loop vectorizer: finds loops whose iterations are independent, or only add to a sum.

It hoists what is loop-invariant, and leaves the rest to `runtime/replay/vector_loops.py`.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from .. import syntax as s
from ..runtime.library import ELEMENTWISE
from ..runtime.replay.vector_loops import Accumulate, Deopt, Given, VectorLoop
from .analysis import ProgramAnalysis


def plan(
    node: s.For | s.Comprehension, analysis: ProgramAnalysis
) -> tuple[VectorLoop, list[s.AST], list[str]] | None:
    """A plan, the expressions that it is given, and the globals that their functions read."""
    planner = _Planner(analysis)
    try:
        made = planner.loop(node) if isinstance(node, s.For) else planner.array(node)
    except Deopt:
        return None
    if not planner.stored:
        return made, planner.given, []
    read = [s.Name(node.place, name) for name in s.mentioned(planner.given)]
    distant = analysis.reach(planner.given, s.mentioned(planner.given)).names
    return made, [*planner.given, *read], list(distant)


def _inlined(statements: s.ASTs) -> Iterable[s.AST]:
    for node in statements:
        yield from _inlined(node.body) if isinstance(node, s.Region) else (node,)


class _Planner:
    def __init__(self, analysis: ProgramAnalysis) -> None:
        self.analysis = analysis
        self.given: list[s.AST] = []
        self.changing: set[str] = set()  # All that the loop assigns.
        self.ready: set[str] = set()  # Of those, what has its value for this iteration.
        self.arrays: dict[str, s.ASTs] = {}  # The subscripts of each array that it assigns into.
        self.stored: set[str] = set()
        self.sums: list[str] = []

    def array(self, node: s.Comprehension) -> VectorLoop:
        self.changing, self.ready = {node.counter}, {node.counter}
        element = self.stacked(node.element)
        nested = any(isinstance(inner, s.Comprehension) for inner in s.walk([element]))
        return VectorLoop(node.counter, element, len(self.given), cost=8 if nested else 1)

    def loop(self, node: s.For) -> VectorLoop:
        (counter,) = node.counters
        self.changing, self.ready = {counter, *s.assigned(node.body)}, {counter}
        for inner in s.walk(node.body):
            match inner:
                case s.LValue(target=s.Index(array=s.Name(name=name), subscripts=subscripts)):
                    temporary = self.changing.intersection(s.mentioned(subscripts)) - {counter}
                    if self.arrays.setdefault(name, subscripts) != subscripts or temporary:
                        raise Deopt
        body = self.block(node.body, True)
        cost = 2 if any(isinstance(n, s.Apply) for n in s.walk(node.body)) else 1
        return VectorLoop(counter, body, len(self.given), [*sorted(self.ready), *self.sums], cost)

    def block(self, statements: s.ASTs, always: bool) -> s.ASTs:
        return tuple([self.statement(node, always) for node in _inlined(statements)])

    def statement(self, node: s.AST, always: bool) -> s.AST:
        match node:
            case s.If():
                condition, before = self.expression(node.condition), set(self.stored)
                body, after, self.stored = self.block(node.body, False), self.stored, before
                otherwise = self.block(node.otherwise, False)
                self.stored |= after
                return s.If(node.place, condition, body, otherwise)
            case s.Bind(targets=[s.LValue(type=s.Type(base="ℂ" | "ℤ"))]):
                pass
            case s.Bind(targets=[s.LValue(target=s.Name(name=name) as target)]):
                value = node.value
                if name not in self.ready and name not in self.sums:
                    match value:
                        case s.Binary(operator="+" | "-") if value.left == target:
                            self.sums.append(name)
                            sign = 1 if value.operator == "+" else -1
                            term = self.expression(value.right)
                            return Accumulate(node.place, name, self.give(target), sign, term)
                if always and name not in self.sums and not (name in self.ready and self.arrays):
                    value = self.expression(value)
                    self.ready.add(name)
                    return replace(node, value=value)
            case s.Bind(targets=[s.LValue(target=s.Index(array=s.Name(name=name)) as element)]):
                value, stored = self.expression(node.value), self.index(element)
                self.stored.add(name)
                return s.Bind(node.place, value, (s.LValue(node.place, stored),))
        raise Deopt

    def give(self, node: s.AST) -> Given:
        if node not in self.given or isinstance(node, s.Number):  # 1 and 1.0 are equal.
            self.given.append(node)
            return Given(node.place, len(self.given) - 1)
        return Given(node.place, self.given.index(node))

    def steady(self, node: s.AST) -> bool:
        """Whether an expression is the same on every iteration, and may be evaluated once."""
        if any(name in self.changing or name in self.arrays for name in s.mentioned([node])):
            return False
        if any(isinstance(inner, s.Comprehension) for inner in s.walk([node])):
            return False
        calls = [inner for inner in s.walk([node]) if isinstance(inner, s.Apply | s.GradOfCall)]
        if not calls:
            return True
        reach = self.analysis.reach([node])
        named = all(isinstance(call.callee, s.Defined | s.Builtin) for call in calls)
        return named and not (
            reach.effects or reach.stores or reach.watches or self.analysis.recurses([node])
        )

    def stacked(self, node: s.AST) -> Any:
        if not isinstance(node, s.Comprehension):
            return self.expression(node)
        bounds = [node.start, node.stop]
        if not all(self.steady(bound) for bound in bounds if bound):
            raise Deopt
        start, stop = (bound and self.give(bound) for bound in bounds)
        outside = self.changing, self.ready
        self.changing, self.ready = (names | {node.counter} for names in outside)
        element = self.stacked(node.element)
        self.changing, self.ready = outside
        return s.Comprehension(node.place, node.counter, start, stop, element)

    def index(self, node: s.Index) -> s.Index:
        array, subscripts = node.array, node.subscripts
        while isinstance(array, s.Index):
            subscripts = array.subscripts + subscripts
            array = array.array
        if isinstance(array, s.Name) and array.name in self.arrays:
            if subscripts != self.arrays[array.name] or array.name in self.stored | self.changing:
                raise Deopt
        elif not self.steady(array):
            raise Deopt
        return s.Index(node.place, self.give(array), tuple(map(self.expression, subscripts)))

    def expression(self, node: s.AST) -> Any:
        compares = isinstance(node, s.Binary) and node.operator[0] in "<>=!"
        if not isinstance(node, s.Slice) and not compares and self.steady(node):
            return self.give(node)
        match node:
            case s.Name() if node.name in self.ready:
                return node
            case s.Negative() | s.Binary() if getattr(node, "operator", "") != "@":
                return s.mapped(node, self.expression)
            case s.Index():
                return self.index(node)
            case s.Apply(callee=s.Builtin(name=name), arguments=[argument]):
                if name in ELEMENTWISE:
                    return replace(node, arguments=(self.expression(argument),))
                if name in ("sum", "total") and isinstance(argument, s.Comprehension):
                    return replace(node, arguments=(self.stacked(argument),))
        raise Deopt
