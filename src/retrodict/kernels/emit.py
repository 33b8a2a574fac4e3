"""Emission of LLVM IR, as text, for operations on scalars and on explicit vectors of lanes.

Only numbers reach the text: nothing that a user wrote does.
"""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ..graph.operations import ADD, MUL, SUB, Op
from .kernel import Kernel
from .machine import ENTRY, SPECIAL, load


class Register(NamedTuple):
    name: str
    wide: bool = False


def number(value: float) -> Register:
    return Register(f"0x{struct.pack('>d', value).hex()}")


class Emitter:
    """The text of one kernel."""

    def __init__(self, width: int = 1) -> None:
        self.width = width
        self.vector = f"<{width} x double>"
        self.stack: list[str] = []
        self.lines: list[str] = []
        self.declarations: dict[str, None] = {}
        self.block = "start"
        self._count = 0
        self._splats: dict[str, Register] = {}

    def name(self) -> str:
        self._count += 1
        return f"%v{self._count}"

    def set(self, instruction: str) -> str:
        name = self.name()
        self.lines.append(f"{name} = {instruction}")
        return name

    def type(self, wide: bool) -> str:
        return self.vector if wide else "double"

    def kinds(self, wide: bool) -> tuple[str, str]:
        """The type of a mask, and the suffix of an intrinsic's name."""
        return (f"<{self.width} x i1>", f"v{self.width}f64") if wide else ("i1", "f64")

    def reserve(self, kind: str, count: int) -> str:
        name = self.name()
        self.stack.append(f"{name} = alloca {kind}, i64 {count}")
        return name

    def argument(self, position: int) -> str:
        return self.set(f"load ptr, ptr {self.offset('%arguments', position, 'ptr')}")

    def offset(self, pointer: str, index: int | str, kind: str = "double") -> str:
        return self.set(f"getelementptr {kind}, ptr {pointer}, i64 {index}") if index else pointer

    def load(self, pointer: str, index: int | str, wide: bool = False) -> Register:
        where = self.offset(pointer, index)
        return Register(self.set(f"load {self.type(wide)}, ptr {where}, align 8"), wide)

    def store(self, value: Register, pointer: str, index: int | str) -> None:
        where = self.offset(pointer, index)
        self.lines.append(f"store {self.type(value.wide)} {value.name}, ptr {where}, align 8")

    def with_first_lane(self, lanes: str, value: Register) -> Register:
        name = self.set(f"insertelement {self.vector} {lanes}, double {value.name}, i64 0")
        return Register(name, True)

    def splat(self, value: Register) -> Register:
        if value.wide:
            return value
        if not value.name.startswith("%"):
            return Register(f"splat (double {value.name})", True)
        if value.name not in self._splats:
            one = self.with_first_lane("poison", value).name
            everywhere = f"{self.vector} poison, <{self.width} x i32> zeroinitializer"
            name = self.set(f"shufflevector {self.vector} {one}, {everywhere}")
            self._splats[value.name] = Register(name, True)
        return self._splats[value.name]

    def apply(self, op: Op, operands: Sequence[Register], fuse: bool = False) -> Register:
        """`fuse` lets a product and a sum round once. Without it, results are NumPy's own."""
        wide = any(operand.wide for operand in operands)
        names = [(self.splat(operand) if wide else operand).name for operand in operands]
        if not op.llvm:
            assert not wide
            symbol = op.libm or SPECIAL + op.special
            kinds = ["double"] * len(names) + ["i32"] * bool(op.special)
            self.declarations[f"declare double @{symbol}({', '.join(kinds)}) memory(none)"] = None
            passed = ", ".join(map(" ".join, zip(kinds, [*names, "0"], strict=False)))
            return Register(self.set(f"call double @{symbol}({passed})"))
        result = self.name()
        fused = fuse and op in (ADD, SUB, MUL)
        template = op.llvm.replace(" {T}", " contract {T}") if fused else op.llvm
        mask, suffix = self.kinds(wide)
        types = {"T": self.type(wide), "B": mask, "S": suffix, "I": mask.replace("i1", "i64")}
        self.lines.append(template.format(*names, r=result, **types))
        return Register(result, wide)

    @contextmanager
    def loop(self, end: str, step: int = 1) -> Iterator[str]:
        """The body of `for i in range(0, end, step)`, which runs at least once."""
        index, before, splats = self.name(), self.block, dict(self._splats)
        body, self.block = f"body{self._count}", f"after{self._count}"
        self.lines += [
            f"br label %{body}\n{body}:",
            f"{index} = phi i64 [0, %{before}], [{index}.next, %{body}]",
        ]
        yield index
        self._splats = splats
        self.lines += [
            f"{index}.next = add i64 {index}, {step}",
            f"{index}.more = icmp slt i64 {index}.next, {end}",
            f"br i1 {index}.more, label %{body}, label %{self.block}\n{self.block}:",
        ]

    def finish(self, status: str = "0") -> Kernel:
        head = f'define i64 @{ENTRY}(ptr %arguments) nounwind "min-legal-vector-width"="512" {{'
        body = "start:", *self.stack, *self.lines, f"ret i64 {status}"
        text = [*self.declarations, head, *body, "}"]
        return Kernel.of(load("\n".join(text)))
