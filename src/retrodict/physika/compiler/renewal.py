"""Renewal: an element or a row that `grad(y, x)` differentiates by is a new variable each time.

Were `X[k]` the same variable in every epoch, a slope by it would also pass through all that it had
done to the weights in the epochs before. So the compiler inserts a copy, like PyTorch's `clone`.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from .. import syntax as s
from ..frontend.lowering import Module
from .analysis import ProgramAnalysis


def with_parts_renewed(module: Module) -> Module:
    analysis = ProgramAnalysis(module)
    if not any(analysis.watched.values()):
        return module
    bodies = {scope: _renewed(scope, body, analysis) for scope, body in analysis.bodies.items()}
    functions = {name: replace(f, body=bodies[name]) for name, f in module.functions.items()}
    return replace(module, statements=bodies[""], functions=functions)


def _renewed(scope: str, body: s.ASTs, analysis: ProgramAnalysis) -> s.ASTs:
    nodes = list(s.walk(body))
    assignments = [node for node in nodes if isinstance(node, s.Bind)]

    def new(part: s.AST) -> s.AST:
        return s.Apply(part.place, s.Builtin(part.place, "renewed"), (part,))

    def alone(part: s.AST, call: s.Apply) -> bool:
        """Whether no other argument was computed from the part."""
        others = [x for x in call.arguments if x != part]
        for _ in range(3):
            names = set(s.mentioned(others)).difference(s.mentioned([part]))
            others += [x.value for x in assignments if names.intersection(s.assigned([x]))]
        return part not in s.walk(others)

    def unshared(name: s.AST, array: s.AST, loop: s.AST | None) -> bool:
        """Whether a copy of a row can be told from a view by no assignment."""
        around = s.walk([loop]) if loop else nodes
        if array in _stored(around) or name in _stored(nodes):
            return False
        calls = [x for x in nodes if isinstance(x, s.Apply) and name in x.arguments]
        aliased = any(x.value == name for x in assignments)
        return not aliased and not any(analysis.stores_outside(x.callee, False) for x in calls)

    def visit(node: Any, loop: s.AST | None = None) -> s.AST:
        variables = list(analysis.differentiated(node)) if isinstance(node, s.Apply) else []
        inside = loop or (node if isinstance(node, s.For) else None)
        made = s.mapped(node, lambda child: visit(child, inside))
        parts = [x for x in variables if isinstance(x, s.Index) and alone(x, node)]
        if parts and not analysis.stores_outside(node.callee, False):
            pairs = zip(node.arguments, made.arguments, strict=True)
            made.arguments = tuple(new(x) if old in parts else x for old, x in pairs)
        match made:
            case s.Bind(value=s.Index() as part, targets=[s.LValue(target=s.Name() as name)]):
                if name.name in analysis.watched[scope] and unshared(name, s.root(part), loop):
                    made.value = new(part)
        return made

    return tuple(map(visit, body))


def _stored(nodes: Iterable[s.AST]) -> list[s.AST]:
    """The arrays whose elements are assigned."""
    targets = [node.target for node in nodes if isinstance(node, s.LValue)]
    return [s.root(target) for target in targets if isinstance(target, s.Index)]
