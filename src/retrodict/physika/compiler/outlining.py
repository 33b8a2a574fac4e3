"""Outlining: statements that do the same on every iteration of a loop become a function.

Such a *region* is then traced once, however often it runs. A liveness analysis finds its inputs and
its outputs.
"""

from collections import Counter
from dataclasses import replace
from functools import partial
from itertools import count, groupby
from typing import Any

from .. import syntax as s
from .analysis import ProgramAnalysis, locals_of
from .loop_fission import Fission

_WORTHWHILE = 8  # Operations, in a region that is only a part of its loop.


def outlined(function: s.Def, analysis: ProgramAnalysis) -> s.Def:
    if analysis.watched[function.name] or function.name in analysis.recursive:
        return function
    body = _Outliner(function, analysis).block(function.body, set(function.parameters))
    return replace(function, body=body)


def training_step(loop: s.For, scope: str, analysis: ProgramAnalysis) -> s.Streamed | None:
    """The body of an innermost loop on `grad(y, x)`, as a region with what it reads and records.

    Its outputs are only what the next iteration needs, so the last iteration cannot be left to it.
    """
    reach, inner = analysis.reach(loop.body), list(s.walk(loop.body))
    if not reach.watches or reach.lasting or loop.counters[0] in s.assigned(loop.body):
        return None
    if any(isinstance(x, s.Return | s.Declare) for x in inner):
        return None
    if any(isinstance(x, s.For) and _trains(x, scope, analysis) for x in inner):
        return None
    split = Fission(loop, count(), partial(_appends, analysis=analysis))
    names = s.assigned(split.reads)
    if not split.separate or any(name.startswith(s.CARRIED) for name in names):
        split.reads, split.middle, split.after, names = [], list(loop.body), [], []
    body, assigned = tuple(split.middle), s.assigned(split.middle)
    needed = _needed(body) + [name for name in assigned if name not in _bound(body)]
    if scope:
        own = [*locals_of(analysis.module.functions[scope]), *names]
    else:
        own = [*loop.counters, *assigned, *names]
        needed += analysis.reach(body, s.mentioned(body)).names
    counters = {k for x in inner if isinstance(x, s.For) for k in x.counters}
    if any(name in counters for name in _needed(body)) or counters & _read_later(
        loop, scope, analysis
    ):
        return None
    inputs = tuple(name for name in dict.fromkeys(needed) if name in own and name not in counters)
    outputs = tuple(name for name in assigned if name in inputs or name.startswith(s.STREAM))
    region = s.Region(loop.place, inputs, outputs, (*loop.counters, *outputs), body)
    region.varying = tuple(name for name in region.varying if name in inputs)
    return s.Streamed(loop.place, loop, tuple(split.reads), region, tuple(split.after))


def _read_later(loop: s.For, scope: str, analysis: ProgramAnalysis) -> set[str]:
    """The names that may be read outside a loop over them."""
    distant = () if scope else [x for reach in analysis.reaches.values() for x in reach.names]
    return {*_reads(analysis.bodies[scope]), *distant}


def _trains(loop: s.For, scope: str, analysis: ProgramAnalysis) -> bool:
    """Whether a loop differentiates, and keeps a variable or a field that it has changed."""
    reach, carried = analysis.reach(loop.body), set(s.assigned(loop.body)) & set(_needed(loop.body))
    return reach.watches and (reach.renews or bool(carried & analysis.watched[scope]))


def _bound(nodes: s.ASTs) -> set[str]:
    """The names that these statements are sure to assign."""
    names: set[str] = set()
    for node in nodes:
        if isinstance(node, s.If):
            names |= _bound(node.body) & _bound(node.otherwise)
        elif isinstance(node, s.Bind):
            names.update(s.assigned([node]))
    return names


def _needed(nodes: s.ASTs, known: frozenset[str] = frozenset()) -> list[str]:
    """The names that these statements may read before they assign them."""
    names: list[str] = []
    for node in nodes:
        if isinstance(node, s.If):
            found = [*s.mentioned([node.condition]), *_needed(node.body), *_needed(node.otherwise)]
        elif isinstance(node, s.For):
            found = s.mentioned(filter(None, (node.start, node.stop)))
            found += _needed(node.body, frozenset(node.counters))
        else:
            found = s.mentioned([node])
        names += [name for name in found if name not in known]
        known |= _bound((node,))
    return list(dict.fromkeys(names))


def _reads(nodes: s.ASTs) -> Counter[str]:
    """How often each name is read where it may hold what earlier code left."""
    counts: Counter[str] = Counter()
    for node in nodes:
        if isinstance(node, s.For):
            inside = _reads(node.body)
            del inside[node.counters[0]]
            counts += inside + Counter(s.mentioned(filter(None, (node.start, node.stop))))
        elif isinstance(node, s.If):
            counts += _reads((node.condition, *node.body, *node.otherwise))
        else:
            counts.update(s.mentioned([node]))
    return counts


def _indices(nodes: s.ASTs, changing: set[str]) -> set[str]:
    """The changing names that stand in subscripts."""
    subscripts = [k for node in s.walk(nodes) if isinstance(node, s.Index) for k in node.subscripts]
    return changing.intersection(s.mentioned(subscripts))


def _appends(call: s.Apply, assigned: s.LValue, analysis: ProgramAnalysis) -> bool:
    """Whether a call makes a longer array, and can change nothing else."""
    reach = analysis.reach([call.callee])
    if not _grows(call, assigned, analysis) or reach.names or reach.effects or reach.watches:
        return False
    return not analysis.stores_outside(call.callee)


def _grows(call: s.Apply, assigned: s.LValue, analysis: ProgramAnalysis) -> bool:
    """Whether this looks like `path = append(path, x)`, by a built-in or by its types."""
    if assigned.target not in call.arguments:
        return False
    if isinstance(call.callee, s.Builtin):
        return call.callee.name in ("append", "concat")
    function = analysis.module.functions.get(getattr(call.callee, "name", ""))
    if function is None or function.result is None:
        return False
    kinds = list(function.parameters.values())
    before = kinds[min(call.arguments.index(assigned.target), len(kinds) - 1)].shape
    after = function.result.shape
    return bool(before and after) and before[0] != after[0] and before[1:] == after[1:]


class _Outliner:
    def __init__(self, function: s.Def, analysis: ProgramAnalysis) -> None:
        self.analysis = analysis
        self.locals = set(locals_of(function))
        self.reads = _reads(function.body)
        self.numbers = count()  # For the names of streams.

    def block(self, nodes: s.ASTs, known: set[str]) -> s.ASTs:
        result: list[s.AST] = []
        for node in nodes:
            if isinstance(node, s.If):
                sides = self.block(node.body, known), self.block(node.otherwise, known)
                result.append(s.If(node.place, node.condition, *sides))
            else:
                result.append(self.loop(node, known) if isinstance(node, s.For) else node)
            known = known | _bound((node,))
        return tuple(result)

    def loop(self, node: s.For, known: set[str]) -> s.AST:
        known = known | set(node.counters)
        changing = {*node.counters, *set(s.assigned(node.body)).intersection(_needed(node.body))}
        for _ in range(2):
            for inner in s.walk(node.body):
                if isinstance(inner, s.Bind) and changing.intersection(s.mentioned([inner.value])):
                    changing.update(s.assigned([inner]))
        indices = _indices(node.body, changing)

        streams = self.streams(node, known, changing)
        body: list[s.AST] = []
        for steady, group in groupby(node.body, lambda inner: self.steady(inner, indices)):
            run = tuple(group)
            whole = len(run) == len(node.body)
            worthwhile = whole or self.analysis.weight(run, deep=False) >= _WORTHWHILE
            region = self.region(run, known, changing) if steady and worthwhile else None
            body += [region] if region else self.block(run, known)
            known = known | _bound(run)
        loop = replace(node, body=tuple(body))
        return s.Streamed(node.place, loop, *streams) if streams else loop

    def streams(self, node: s.For, known: set[str], changing: set[str]) -> Any:
        """The parts of the loop as `Streamed` has them, if it can be split so."""
        inner = [x for x in s.walk(node.body) if isinstance(x, s.For)]
        deep = any(isinstance(x, s.For) for loop in inner for x in s.walk(loop.body))
        if deep or node.counters[0] in s.assigned(node.body):
            return None
        split = Fission(node, self.numbers, partial(_appends, analysis=self.analysis))
        middle = tuple(split.middle)
        indices = _indices(middle, changing)
        if not split.separate or not all(self.steady(x, indices) for x in middle):
            return None
        region = self.region(middle, known.union(s.assigned(split.reads)), changing, node.body)
        return region and (tuple(split.reads), region, tuple(split.after))

    def steady(self, statement: s.AST, indices: set[str]) -> bool:
        """Whether a statement can have the same trace on each iteration."""
        for node in s.walk([statement]):
            match node:
                case s.Return() | s.Declare():
                    return False
                case s.Index() if indices.intersection(s.mentioned(node.subscripts)):
                    return False
                case s.Bind(value=s.Apply() as call, targets=[target]) if _grows(
                    call, target, self.analysis
                ):
                    return False
        reach = self.analysis.reach([statement])
        return not (reach.effects or reach.watches or indices.intersection(s.assigned([statement])))

    def region(
        self, run: s.ASTs, known: set[str], changing: set[str], original: s.ASTs = ()
    ) -> s.Region | None:
        needed = [
            name for name in _needed(run) if name in self.locals or name[0] in s.STREAM + s.CARRIED
        ]
        inside = _reads(original or run)
        outputs = [
            n
            for n in s.assigned(run)
            if n in needed or self.reads[n] > inside[n] or n.startswith(s.STREAM)
        ]
        inputs = tuple(dict.fromkeys(needed + [n for n in outputs if n not in _bound(run)]))
        if not known.issuperset(inputs):
            return None
        varying = tuple(name for name in inputs if name in changing)
        return s.Region(run[0].place, inputs, tuple(outputs), varying, self.block(run, known))
