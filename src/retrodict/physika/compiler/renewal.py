"""An element or a row that becomes the variable of `grad(y, x)` is a new variable each time.

Were `X[k]` the same variable in every epoch, a slope by it would also pass through all that it had
done to the weights in the epochs before.
"""

from dataclasses import replace
from typing import Any

from .. import syntax as s
from ..frontend.lowering import Module
from .analysis import Analysis


def with_parts_renewed(module: Module) -> Module:
    analysis = Analysis(module)
    if not any(analysis.watched.values()):
        return module
    bodies = {scope: _renewed(scope, body, analysis) for scope, body in analysis.bodies.items()}
    functions = {name: replace(f, body=bodies[name]) for name, f in module.functions.items()}
    return replace(module, statements=bodies[""], functions=functions)


def _renewed(scope: str, body: s.Nodes, analysis: Analysis) -> s.Nodes:
    nodes = list(s.walk(body))
    assignments = [node for node in nodes if isinstance(node, s.Assign)]

    def new(part: s.Node) -> s.Node:
        return s.Call(part.place, s.Builtin(part.place, "renewed"), (part,))

    def alone(part: s.Node, call: s.Call) -> bool:
        """Whether no other argument was computed from the part."""
        others = [x for x in call.arguments if x != part]
        for _ in range(3):
            names = set(s.mentioned(others)).difference(s.mentioned([part]))
            others += [x.value for x in assignments if names.intersection(s.assigned([x]))]
        return part not in s.walk(others)

    def unshared(name: s.Node, array: s.Node, loop: s.Node | None) -> bool:
        """Whether a copy of a row can be told from a view by no assignment."""
        around = s.walk([loop]) if loop else nodes
        if array in _stored(around) or name in _stored(nodes):
            return False
        calls = [x for x in nodes if isinstance(x, s.Call) and name in x.arguments]
        aliased = any(x.value == name for x in assignments)
        return not aliased and not any(analysis.stores_outside(x.callee, False) for x in calls)

    def visit(node: Any, loop: s.Node | None = None) -> s.Node:
        variables = list(analysis.differentiated(node)) if isinstance(node, s.Call) else []
        inside = loop or (node if isinstance(node, s.For) else None)
        made = s.mapped(node, lambda child: visit(child, inside))
        parts = [x for x in variables if isinstance(x, s.Index) and alone(x, node)]
        if parts and not analysis.stores_outside(node.callee, False):
            pairs = zip(node.arguments, made.arguments, strict=True)
            made.arguments = tuple(new(x) if old in parts else x for old, x in pairs)
        match made:
            case s.Assign(value=s.Index() as part, targets=[s.Target(target=s.Name() as name)]):
                if name.name in analysis.watched[scope] and unshared(name, s.root(part), loop):
                    made.value = new(part)
        return made

    return tuple(map(visit, body))


def _stored(nodes: Any) -> list[s.Node]:
    """The arrays whose elements are assigned."""
    targets = [node.target for node in nodes if isinstance(node, s.Target)]
    return [s.root(target) for target in targets if isinstance(target, s.Index)]
