"""Entrywise functions as CUDA C: `kernels/entrywise.py` for the vectors of one thread.

The text around one defines the `LENGTH` of a vector, its `LANES`, `EACH` as a loop of i over the
length, `reciprocal` for 1/x of an entry, and the callees.
"""

from collections.abc import Mapping, Sequence

from ...graph.function import Function
from ...graph.graph import ONE, ZERO
from ...graph.operations import DIV, Op
from ..entrywise import InScalars, InSums, KernelCall, Place
from .source import expression, literal


def c_entrywise(
    head: str,
    function: Function,
    places: Sequence[Place],
    spelling: Mapping[Place, str],
    callees: Mapping[int, str],
) -> str:
    """A function with this head. A call is `callee(z, operands..., result)`."""
    inputs, outputs = ([x.item() for x in side] for side in (function.inputs, function.outputs))
    stored = {slot: spelling[place] for slot, place in zip(inputs, places, strict=False)}
    varying = {x for x, place in zip(inputs, places, strict=False) if type(place) is not InScalars}
    targets = list(zip(outputs, places[len(inputs) :], strict=True))
    homes = {slot: spelling[place] for slot, place in targets if type(place) is not InSums}
    formulas: dict[int, tuple[Op, tuple[int, ...]]] = {}
    lines = [f"{head} {{"]

    def value(slot: int, known: set[int]) -> str:
        if slot in stored:
            return stored[slot] + "[i]" * (slot in varying)
        if slot not in formulas:
            return literal(function.values[slot])
        if slot not in known:
            op, operands = formulas[slot]
            known.add(slot)
            given = [value(operand, known) for operand in operands]
            inverts = op is DIV and operands[0] == ONE and slot in varying
            text = f"reciprocal({given[1]})" if inverts else expression(op, given)
            lines.append(f"const double v{slot} = {text};")
        return f"v{slot}"

    def loop(assignments: list[tuple[str, int]]) -> None:
        known: set[int] = set()
        lines.append("EACH {")
        lines.extend([f"{left} {value(slot, known)};" for left, slot in assignments])
        lines.append("}")

    def home(slot: int) -> str:
        if slot in homes and homes[slot] not in stored.values():
            return homes[slot]
        lines.append(f"double r{slot}[LENGTH];")
        return f"r{slot}"

    for block in function.blocks:
        if not isinstance(call := block.op, KernelCall):
            for slot, row in enumerate(block.rows(), block.start):
                formulas[slot] = call, row
                varying |= {slot} if varying.intersection(row) else set()
            continue
        operands = block.operands[0].tolist()
        numbers, vectors = operands[: call.scalars], operands[call.scalars :]
        missing = {slot: home(slot) for slot in dict.fromkeys(vectors) if slot not in stored}
        loop([(f"{row}[i] =", slot) for slot, row in missing.items()])
        stored |= missing | {block.start: home(block.start)}
        varying.add(block.start)
        known: set[int] = set()
        lines.append("{")
        given = [value(slot, known) for slot in numbers] + [stored[slot] for slot in vectors]
        lines.append(f"{callees[call.callee]}(z, {', '.join(given)}, {stored[block.start]});}}")
    last = []
    for slot, place in targets:
        if type(place) is InSums:
            lines.append(f"fill({spelling[place]}, 0.0, LANES);")
            last += [(f"{spelling[place]}[i % LANES] +=", slot)] * (slot != ZERO)
        elif stored.get(slot) != spelling[place]:
            last.append((f"{spelling[place]}[i] =", slot))
    loop(last)
    return "\n".join([*lines, "}\n"])
