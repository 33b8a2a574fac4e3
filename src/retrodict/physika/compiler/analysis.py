"""Whole-program analysis: the call graph, each function's effects, and the watched variables.

The effects of some code, with those of all that it calls, are its `Reach`. A variable is *watched*
if `grad(y, x)` may differentiate by it; see `runtime/watching.py`.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import reduce

from .. import syntax as s
from ..frontend.lowering import Module
from ..runtime.library import BUILTINS, HIDDEN
from ..runtime.values import PARAMETERS, Reach


def locals_of(function: s.Def) -> list[str]:
    return [*function.parameters, *s.assigned(function.body)]


class ProgramAnalysis:
    def __init__(self, module: Module) -> None:
        self.module = module
        functions = module.functions
        everything = [*module.statements, *functions.values()]
        totals = [node for node in s.walk(everything) if isinstance(node, s.GradOfValue)]
        trains = any(
            isinstance(node, s.Builtin) and BUILTINS.get(node.name, HIDDEN["total"]).reach.watches
            for node in s.walk(everything)
        )
        self.traced = bool(totals) or trains  # Whether the whole program runs in one trace.
        self.watched_fields = self._find_watched_fields() if totals else set()
        self.watched: dict[str, set[str]] = {name: set() for name in ("", *functions)}
        if totals:
            self._find_watched()
        self._own = {name: self._direct(f.body, locals_of(f)) for name, f in functions.items()}
        self.recursive = {name for name in functions if name in self._closure(self._own[name][1])}
        self.reaches = {name: self._merged(*self._own[name]) for name in functions}
        self._weights: dict[str, int] = {}

    def callees(self, node: s.AST) -> list[str]:
        """The functions that a node may name or call."""
        match node:
            case s.Defined() if node.name in self.module.functions:
                return [node.name]
            case s.Attribute():
                suffixes: tuple[str, ...] = (f".{node.name}",)
            case s.Apply(
                callee=s.Builtin(name="train" | "evaluate" | "simulate" | "animate" | "odeint")
            ):
                suffixes = ".λ", ".loss"
            case s.Apply(callee=s.Defined() | s.Builtin()) | s.GradOfCall(callee=s.Defined()):
                return []
            case s.Apply() | s.GradOfCall() | s.GradOfValue():
                suffixes = (".λ",)
            case _:
                return []
        return [name for name in self.module.functions if name.endswith(suffixes)]

    @property
    def bodies(self) -> dict[str, s.ASTs]:
        return {"": self.module.statements} | {k: f.body for k, f in self.module.functions.items()}

    def _find_watched_fields(self) -> set[tuple[str, str]]:
        """The classes and names of the fields that `grad(y, x)` may be asked about."""
        classes, found = self.module.classes, set()
        for scope, body in self.bodies.items():
            for node in s.walk(body):
                if isinstance(node, s.Attribute) and node.name in PARAMETERS:
                    kinds = self._classes(node.owner, scope)
                    found |= {
                        (kind, name)
                        for kind in kinds
                        for name, declared in classes[kind].fields.items()
                        if declared.base == "ℝ"
                    }
                elif isinstance(node, s.GradOfValue):
                    x = s.root(node.variable)
                    if isinstance(x, s.Attribute) and x.name not in PARAMETERS:
                        found |= {(kind, x.name) for kind in self._classes(x.owner, scope)}
        return found

    def _classes(self, owner: s.AST, scope: str) -> list[str]:
        """Those that an instance may be of."""
        if owner == s.Name(owner.place, "this") and "." in scope:
            return [scope.partition(".")[0]]
        body = s.walk(self.bodies[scope])
        values = [
            x.value
            for x in body
            if isinstance(x, s.Bind) and owner in [t.target for t in x.targets]
        ]
        makers = [x.callee for x in values if isinstance(x, s.Apply)]
        names = [
            x.name for x in makers if isinstance(x, s.Defined) and x.name in self.module.classes
        ]
        certain = not scope and isinstance(owner, s.Name) and 0 < len(names) == len(values)
        return names if certain else list(self.module.classes)

    def _find_watched(self) -> None:
        """The variables of `grad(y, x)`, and those that are passed as they are to one of them."""
        bodies = self.bodies
        count = -1
        while count < (count := sum(map(len, self.watched.values()))):
            for scope, body in bodies.items():
                own = locals_of(self.module.functions[scope]) if scope else []
                for node in s.walk(body):
                    for variable in map(s.root, self.differentiated(node)):
                        if isinstance(variable, s.Name):
                            self.watched[scope if variable.name in own else ""].add(variable.name)

    def differentiated(self, node: s.AST) -> Iterable[s.AST]:
        """The variable of a `grad(y, x)`, or the arguments of a call that become one."""
        if isinstance(node, s.GradOfValue):
            yield node.variable
        elif isinstance(node, s.Apply | s.GradOfCall) and not isinstance(node.callee, s.Builtin):
            for name in self.callees(node.callee) + self.callees(node):
                parameters = [p for p in self.module.functions[name].parameters if p != "this"]
                for parameter, argument in zip(parameters, node.arguments, strict=False):
                    if parameter in self.watched[name]:
                        yield argument

    def _direct(self, body: Iterable[s.AST], own: Iterable[str]) -> tuple[Reach, list[str]]:
        body, own = list(body), set(own)
        reach = Reach(tuple(name for name in s.mentioned(body) if name not in own))
        flags: dict[str, bool] = {}
        callees: list[str] = []
        for node in s.walk(body):
            callees += self.callees(node)
            match node:
                case s.Builtin():
                    reach |= (BUILTINS.get(node.name) or HIDDEN[node.name]).reach
                case s.LValue(target=s.Index()):
                    flags["stores"] = True
                case s.LValue(target=s.Attribute(name=name)) | s.Attribute(name="update" as name):
                    flags["stores"] = True
                    if any(name in (field, "update") for _, field in self.watched_fields):
                        flags["effects"] = flags["renews"] = True
                case s.Defined() if any(node.name == kind for kind, _ in self.watched_fields):
                    flags["effects"] = flags["renews"] = True
                case s.GradOfValue():
                    flags["watches"] = flags["loops"] = True
                case s.For() | s.Comprehension() | s.GradOfCall():
                    flags["loops"] = True
        return reach | replace(Reach(), **flags), callees  # type: ignore[arg-type]

    def _closure(self, names: list[str]) -> list[str]:
        found = list(dict.fromkeys(names))
        for name in found:
            found += [other for other in dict.fromkeys(self._own[name][1]) if other not in found]
        return found

    def _merged(self, reach: Reach, callees: list[str]) -> Reach:
        return reduce(Reach.__or__, [self._own[name][0] for name in self._closure(callees)], reach)

    def reach(self, body: Iterable[s.AST], own: Iterable[str] = ()) -> Reach:
        """Of some code, whose names are globals unless they are its `own`."""
        return self._merged(*self._direct(body, own))

    def recurses(self, body: Iterable[s.AST]) -> bool:
        return not self.recursive.isdisjoint(self._closure(self._direct(body, ())[1]))

    def stores_outside(self, callee: s.AST, fields: bool = True) -> bool:
        """Whether a function may assign into an array that it did not make, or else to a field."""
        for name in self._closure(
            self.callees(s.Apply(callee.place, callee, ())) + self.callees(callee)
        ):
            function = self.module.functions[name]
            statements = [node for node in s.walk(function.body) if isinstance(node, s.Bind)]
            shared = set(function.parameters).union(
                s.assigned(x for x in statements if not self._makes(x.value))
            )
            for target in (t.target for x in statements for t in x.targets):
                base = s.root(target)
                if isinstance(target, s.Index | s.Attribute if fields else s.Index) and (
                    not isinstance(base, s.Name) or base.name in shared
                ):
                    return True
        return False

    def _makes(self, value: s.AST) -> bool:
        """Whether an expression cannot be an array that exists already."""
        if isinstance(value, s.Apply):
            if isinstance(value.callee, s.Builtin):
                return True
            function = self.module.functions.get(getattr(value.callee, "name", ""))
            scalars = function is not None and not any(
                t.shape for t in function.parameters.values()
            )
            return (
                scalars
                and isinstance(value.callee, s.Defined)
                and not self.reaches[value.callee.name].names
            )
        return isinstance(value, s.Number | s.Binary | s.Negative | s.Array | s.Comprehension)

    def weight(self, body: Iterable[s.AST], deep: bool = True) -> int:
        """About how many operations are written in the code; with `deep`, in what it calls too."""
        count = 0
        for node in s.walk(body):
            count += isinstance(node, s.Binary | s.Negative | s.Apply | s.GradOfCall)
            if deep and isinstance(node, s.Defined) and node.name in self.module.functions:
                if node.name not in self._weights:
                    self._weights[node.name] = 0
                    self._weights[node.name] = self.weight(self.module.functions[node.name].body)
                count += self._weights[node.name]
        return count
