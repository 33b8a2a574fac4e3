"""Loop fission: splits off what a loop reads from tables by its counter, and what it records.

What is left can then be the same on every iteration, like the step of a scan between its xs and ys.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from .. import syntax as s

_SUBSCRIPTS = s.Index | s.Slice | s.Name | s.Number | s.Binary | s.Negative


def _assignment(name: s.Name, value: s.AST) -> s.Bind:
    return s.Bind(value.place, value, (s.LValue(value.place, name),))


def _copy(value: s.AST) -> s.AST:
    return s.Apply(value.place, s.Builtin(value.place, "copy"), (value,))


class Fission:
    """A loop as three: `reads`, `middle` and `after`, none of which needs a later one."""

    def __init__(
        self, loop: s.For, numbers: Iterator[int], appends: Callable[[s.Apply, s.LValue], bool]
    ) -> None:
        (self.counter,), self.numbers = loop.counters, numbers
        targets = [node.target for node in s.walk(loop.body) if isinstance(node, s.LValue)]
        self.stores = [target for target in targets if isinstance(target, s.Index)]
        self.unsteady = {*s.assigned(loop.body), *s.mentioned(map(s.root, self.stores))}
        self.reads: list[s.Bind] = []
        self.middle: list[s.AST] = []
        self.after: list[s.Bind] = []
        self.known: list[tuple[Any, s.Name]] = []  # Elements that a name stands for.

        stores = [
            node.targets[0].target
            for node in loop.body
            if isinstance(node, s.Bind) and len(node.targets) == 1
        ]
        recurrences = [(x, self._previous(x, loop)) for x in stores if self._recurs(x)]
        last = []
        for statement in loop.body:
            match statement:
                case s.Bind(targets=[target]) if self._tabled(target.target):
                    name = self._kept(statement.value)
                    self.after.append(replace(statement, value=name))
                    for stored, previous in recurrences:
                        if stored is target.target and previous is not None:
                            self.known.append((self._element(stored), name))
                            last.append(_assignment(previous, name))
                case s.Bind(value=s.Apply() as call, targets=[target]) if appends(call, target):
                    given = tuple(
                        x if x == target.target else self._kept(x) for x in call.arguments
                    )
                    self.after.append(replace(statement, value=replace(call, arguments=given)))
                case _:
                    self.middle.append(self._fed(statement, True))
        self.middle += last

    @property
    def separate(self) -> bool:
        """Whether anything was taken out, and nothing that is recorded is still read."""
        records = s.mentioned(s.root(statement.targets[0].target) for statement in self.after)
        tables = [read for read in self.reads if s.assigned([read])[0].startswith(s.STREAM)]
        used = s.mentioned([*tables, *self.middle]) + s.assigned(self.middle)
        return bool(self.reads or self.after) and set(records).isdisjoint(used)

    def _name(self, prefix: str, value: s.AST, statements: list[s.Bind] | list[s.AST]) -> s.Name:
        name = s.Name(value.place, f"{prefix}{next(self.numbers)}")
        statements.append(_assignment(name, value))
        return name

    def _tabled(self, node: s.AST) -> bool:
        """Whether this is a part of an array that only the counter moves."""
        if not isinstance(node, s.Index) or not all(
            isinstance(x, _SUBSCRIPTS) for x in s.walk([node])
        ):
            return False
        names = set(s.mentioned([node])).difference(s.mentioned([s.root(node)]))
        return self.counter in names and self.unsteady.isdisjoint(names)

    def _element(self, node: s.AST) -> tuple[str, tuple[Any, ...], int] | None:
        """Of `a[2, k + 1]`: its name, its subscripts with None for the counter, and the offset."""
        if not isinstance(node, s.Index) or not isinstance(node.array, s.Name):
            return None
        fixed: list[int | None] = []
        offset = 0
        for subscript in node.subscripts:
            match subscript:
                case s.Number(value=int(index)) if index >= 0:
                    fixed.append(index)
                    continue
                case s.Binary(operator="+" | "-", right=s.Number(value=int(shift))):
                    offset = shift if subscript.operator == "+" else -shift
                    subscript = subscript.left
            if subscript != s.Name(node.place, self.counter):
                return None
            fixed.append(None)
        return (node.array.name, tuple(fixed), offset) if fixed.count(None) == 1 else None

    def _recurs(self, stored: s.AST) -> bool:
        """Whether the element is stored once in an iteration, and no other store can overlap it."""
        if (element := self._element(stored)) is None:
            return False
        others = [
            self._element(x) for x in self.stores if s.root(x) == s.root(stored) and x is not stored
        ]
        pattern = [index is None for index in element[1]]
        return all(
            x and x[1] != element[1] and [i is None for i in x[1]] == pattern for x in others
        )

    def _previous(self, stored: s.AST, loop: s.For) -> s.Name | None:
        """A name for what the iteration before stored, if the loop reads that."""
        element: Any = self._element(stored)
        before = *element[:2], element[2] - 1
        for node in s.walk(loop.body):
            if self._element(node) == before:
                self.known.append((before, self._name(s.CARRIED, _copy(node), self.reads)))
                return self.known[-1][1]
        return None

    def _fed(self, node: s.AST, certain: bool) -> Any:
        """The node with names for the elements that it reads; from tables only if it must."""
        if isinstance(node, s.LValue | s.Comprehension | s.For):
            return node
        if (name := dict(self.known).get(self._element(node))) is not None:
            return name
        if certain and self._tabled(node) and self.unsteady.isdisjoint(s.mentioned([node])):
            return self._name(s.STREAM, node, self.reads)
        if isinstance(node, s.If):
            return s.mapped(node, lambda part: self._fed(part, certain and part is node.condition))
        return s.mapped(node, lambda part: self._fed(part, certain))

    def _kept(self, value: s.AST) -> s.Name:
        return self._name(s.STREAM, _copy(self._fed(value, True)), self.middle)
