"""A function as straight-line CUDA C. Only numbers reach the text: nothing that a user wrote."""

import math
import struct
from collections.abc import Sequence
from typing import Any

from ...errors import DeviceError
from ...graph.function import Function
from ...graph.operations import MUL
from ...graph.structure import Check, Node, Sum, Take
from ..unrolled import formulas_of

MAX_OPERATIONS = 200_000  # The compiler's time grows faster than the text.
_CURE = 'Pass device="cpu"'


def literal(value: float) -> str:
    if math.isfinite(value):
        return f"({float(value)!r})"
    return f"__longlong_as_double({struct.unpack('q', struct.pack('d', value))[0]}LL)"


def c_function(name: str, function: Function, duals: int = 0) -> str:
    """`void name(const double* input, ..., double* output, ...)`, for one thread.

    It is inlined, so arrays that the caller indexes by constants stay in registers. All loads come
    before any store, so an output may be in the same memory as an input.

    The compiler fuses products with sums. With `duals`, the results are rows of so many numbers,
    and the first of each is a model's value, which rounds as NumPy's does.
    """
    if function.work > MAX_OPERATIONS:
        raise DeviceError(
            f"One thread would run {function.work:,} operations, and the limit on a GPU is "
            f"{MAX_OPERATIONS:,}. {_CURE}."
        )
    if any(isinstance(block.op, Node | Check) for block in function.blocks):
        raise DeviceError(
            "A GPU cannot call rd.opaque, a solver or other Python code from inside a model or "
            f"an energy. Write that part in NumPy. {_CURE} to keep it."
        )
    names = {slot: literal(function.values[slot]) for slot in (0, 1, *function.constants.tolist())}
    lines = []

    def define(slot: int, value: str) -> None:
        lines.append(f"const double v{slot} = {value};")
        names[slot] = f"v{slot}"

    for position, slots in enumerate(function.inputs):
        for i, slot in enumerate(slots.tolist()):
            define(slot, f"in{position}[{i}]")
    tables: dict[tuple[int, ...], str] = {}
    formulas = [formula for block in function.blocks for formula in formulas_of(block)]
    unfused = {x for slots in function.outputs if duals for x in slots[::duals].tolist()}
    for slot, (_, row) in reversed(formulas):
        unfused.update(row if slot in unfused else ())
    for slot, (op, row) in formulas:
        if op is MUL and slot in unfused:
            define(slot, f"__dmul_rn({names[row[0]]}, {names[row[1]]})")
        elif op.elementwise or isinstance(op, Sum):
            define(slot, expression(op, [names[operand] for operand in row]))
        else:
            if (entries := tuple(row[:-1])) not in tables:
                tables[entries] = f"t{slot}"
                listed = ", ".join(names[entry] for entry in entries)
                lines.append(f"const double t{slot}[] = {{{listed}}};")
            look_up = "take" if isinstance(op, Take) else "search"
            define(slot, f"{look_up}({tables[entries]}, {len(entries)}, {names[row[-1]]})")
    for position, slots in enumerate(function.outputs):
        lines += [f"out{position}[{i}] = {names[slot]};" for i, slot in enumerate(slots.tolist())]
    arguments = [f"const double* in{i}" for i in range(len(function.inputs))]
    arguments += [f"double* out{i}" for i in range(len(function.outputs))]
    head = f"__device__ __forceinline__ void {name}({', '.join(arguments)}) {{"
    return "\n".join([head, *lines, "}\n"])


def expression(op: Any, operands: Sequence[str]) -> str:
    if isinstance(op, Sum):
        return " + ".join(operands)
    if not op.c:
        raise DeviceError(f"CUDA has no version of the function {op.name}. {_CURE}.")
    return op.c.format(*operands)
