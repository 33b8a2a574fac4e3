"""If-conversion: two paths through small code, merged into one recording with selects.

A trace that holds such a recording stays valid when its branches flip, as a spiking neuron's do in
each epoch. No value or derivative passes a select from the side not taken, not even NaN.
"""

from copy import copy
from typing import Any

import numpy as np

from ....graph.graph import ONE, ZERO, Block, Graph, Indices, Slots, joined
from ....graph.operations import MAX, choose, times
from ....graph.structure import ASSUME, Sum
from ....transforms.control_flow.call import Call, Subgraph
from ....transforms.control_flow.composite import unknowns
from .recording import Recording, Template

MAX_BLOCKS = 1500  # Of all the paths together, which each replay then evaluates.


class _Unlike(Exception):
    pass


def _expanded(graph: Graph, subgraph: Subgraph, inputs: Indices) -> tuple[Indices, Slots]:
    """The outputs of a subgraph without its assumptions, and whether those hold."""
    holds = [ONE]

    def rewrite(block: Block, operands: tuple[Slots, ...]) -> Slots:
        if len(graph.blocks) > MAX_BLOCKS:
            raise _Unlike
        if block.op is ASSUME:
            for condition in operands[0].tolist():
                holds[0] = times(graph, holds[0], condition)
            return operands[0][:0]
        if isinstance(block.op, Call):
            return block.op.function.inline(graph, operands[0], rewrite=rewrite)[0]
        if not (block.op.elementwise or isinstance(block.op, Sum)):
            raise _Unlike
        return graph.repeat(block, operands)

    (results,) = subgraph.function.inline(graph, inputs[subgraph.read], rewrite=rewrite)
    table = np.concatenate([(ZERO, ONE), inputs, graph.constants(subgraph.constants), results])
    return table[subgraph.layout], holds[0]


def merged(first: Recording, second: Recording) -> Recording | None:
    """None if they are large, change anything, or give results of different forms."""
    if any(trace.writes or trace.fields for trace in (first, second)):
        return None
    graph = Graph()
    inputs = unknowns(graph, len(first.subgraph.inputs))
    outputs: list[Indices] = []

    def part(template: Template, slots: Indices) -> tuple[Indices, Any, str]:
        match template:
            case "scalar" | "array", span, shape, kind:
                return slots[span], shape, kind
            case "constant", int(number) if abs(number) < 2**24:
                return graph.constants([number]), (), "i"
        raise _Unlike

    def both(a: Template, b: Template) -> Template:
        if a[0] == b[0] == "group" and a[1] is b[1] and len(a[2]) == len(b[2]):
            return "group", a[1], list(map(both, a[2], b[2]))
        if a == b and a[0] in ("constant", "leaf", "given", "made"):
            return a
        (x, shape, kind), (y, other_shape, other_kind) = part(a, ours), part(b, theirs)
        if shape != other_shape or (kind != other_kind and "c" in (kind, other_kind)):
            raise _Unlike
        start = sum(map(len, outputs))
        outputs.append(choose(graph, taken, x, y))
        form = shape, kind if kind == other_kind else "f"
        return "array" if shape else "scalar", slice(start, start + len(x)), *form

    try:
        ours, taken = _expanded(graph, first.subgraph, inputs)
        theirs, otherwise = _expanded(graph, second.subgraph, inputs)
        result = both(first.result, second.result)
    except _Unlike:
        return None
    graph.append(ASSUME, (np.array([graph.apply(MAX, taken, otherwise)]),), 0)
    trace = copy(first)
    trace.result, trace.subgraph = result, Subgraph(graph, inputs, joined(outputs))
    return trace
