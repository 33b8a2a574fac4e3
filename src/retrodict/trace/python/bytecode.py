"""Instrument the bytecode of a function without source, so that it too goes through `hooks`.

That is code from `exec`, a pipe or a plain prompt, and code that pytest has changed. Each
instruction stays as it is, and some of its operands pass through a hook on their way to it.
Bytecode does not show where a branch ends, so the whole function is one region.
"""

import sys
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from inspect import CO_OPTIMIZED
from types import CodeType
from typing import cast

from bytecode import BinaryOp, Bytecode, Instr

from . import hooks
from .handlers import caught
from .rewrite import HOOKS

Hook = Callable[[object], object]

# By instruction, the hook for each operand. The top of the stack has the depth 1.
_OPERANDS: dict[str, dict[int, Hook]] = {
    "LOAD_ATTR": {1: hooks.Attributes},
    "LOAD_METHOD": {1: hooks.Attributes},
    "STORE_ATTR": {1: hooks.Attributes},
    "BINARY_SUBSCR": {2: hooks.Items},
    "STORE_SUBSCR": {2: hooks.Items},
    "DELETE_SUBSCR": {2: hooks.Items},
    "BINARY_SLICE": {3: hooks.Items},
    "STORE_SLICE": {3: hooks.Items},
    "CONTAINS_OP": {1: hooks.Items},
    "COMPARE_OP": {1: hooks.compared, 2: hooks.compared},
    "PUSH_EXC_INFO": {1: caught},
    "GET_ITER": {1: hooks.iterated},
    "MATCH_SEQUENCE": {1: partial(hooks.subject, typed=False)},
}
_LOADS = {"LOAD_FAST", "LOAD_FAST_CHECK", "LOAD_FAST_BORROW", "LOAD_DEREF", "LOAD_NAME"}
_PAIRS = {  # Python 3.13 fuses these.
    "LOAD_FAST_LOAD_FAST": (1, 2),
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": (1, 2),
    "STORE_FAST_LOAD_FAST": (1,),
}
_CALLS = {"CALL", "CALL_KW", "CALL_FUNCTION_EX"}
_PREAMBLES = {"KW_NAMES", "PRECALL"}  # Nothing may come between these and their call.
# A call has the function and a placeholder under its arguments; since 3.13, in that order.
_FUNCTION_FIRST = sys.version_info >= (3, 13)


class _Left:
    """The left side of an operator that has a hook."""

    def __init__(self, value: object) -> None:
        self.value = value

    def __mul__(self, other: object) -> object:
        return hooks.multiply(self.value, other)

    def __matmul__(self, other: object) -> object:
        return hooks.matmul(self.value, other)

    def __mod__(self, other: object) -> object:
        return hooks.modulo(self.value, other)


def _through(hook: Hook, depth: int, at: Instr) -> list[Instr]:
    """Instructions that replace the value at this depth of the stack by the hook's result."""
    make = partial(Instr, location=at.location)
    call = [make(name, 0) for name in ["PRECALL"] * (sys.version_info < (3, 12)) + ["CALL"]]
    # The value stands where a method's instance would. A partial is never taken for a class.
    steps = [make("LOAD_CONST", partial(hook)), make("SWAP", 2), *call]  # type: ignore[arg-type]
    return steps if depth == 1 else [make("SWAP", depth), *steps, make("SWAP", depth)]


def _function_depth(call: Instr, before: str) -> int | None:
    if call.name == "CALL_FUNCTION_EX":  # Its keywords are optional until 3.14.
        count = 1 + (call.arg if type(call.arg) is int else 1)
    else:
        count = cast(int, call.arg) + (call.name == "CALL_KW")
    if not (_FUNCTION_FIRST or count) and before in ("MAKE_FUNCTION", "CALL"):
        return None  # It may be a decorator, whose argument lies where the function would.
    return count + 1 + _FUNCTION_FIRST


def _operands(step: Instr, before: Instr) -> dict[int, Hook]:
    if step.name in _CALLS:
        depth = _function_depth(step, before.name)
        return {} if depth is None else {depth: hooks.callee}
    if step.name == "IS_OP" and before.name == "LOAD_CONST" and type(before.arg) is bool:
        return {2: hooks.truth}
    if step.name == "IS_OP" and not (before.name == "LOAD_CONST" and before.arg is None):
        return {1: hooks.identified, 2: hooks.identified}
    if step.name != "BINARY_OP":
        return _OPERANDS.get(step.name, {})
    operator = BinaryOp(cast(int, step.arg)).name
    if operator.startswith("INPLACE"):
        return {2: hooks.Updated}
    if operator in ("MULTIPLY", "MATRIX_MULTIPLY", "REMAINDER"):
        return {2: _Left}
    return {2: hooks.Items} if operator == "SUBSCR" else {}


def _with_hooks(step: Instr, before: Instr, preamble: list[Instr]) -> Iterator[Instr]:
    for depth, hook in _operands(step, before).items():
        yield from _through(hook, depth, step)
    yield from preamble
    if isinstance(step.arg, CodeType) and step.arg.co_flags & CO_OPTIMIZED:  # Not a class's body.
        step.arg = instrumented(step.arg, step.arg.co_filename)
    is_call = isinstance(step.arg, tuple) and step.arg[:1] == (True,)
    if step.name == "LOAD_SUPER_ATTR" and is_call and not _FUNCTION_FIRST:
        step.arg = (
            False,
            *cast(tuple[bool, bool, str], step.arg)[1:],
        )  # So that it binds its method.
        yield step
        yield Instr("PUSH_NULL", location=step.location)
        yield Instr("SWAP", 2, location=step.location)
        return
    yield step
    is_load = step.name in _LOADS or (step.name == "LOAD_GLOBAL" and not is_call)
    for depth in (1,) if is_load else _PAIRS.get(step.name, ()):
        yield from _through(hooks.read, depth, step)


@lru_cache(maxsize=4096)
def instrumented(code: CodeType, filename: str) -> CodeType:
    """`filename` is only part of the cache's key: code objects from two files can be equal."""
    program = Bytecode.from_code(code)
    steps, before, preamble = list(program), Instr("NOP"), []
    program.clear()
    for step in steps:
        if not isinstance(step, Instr):  # A label, or an end of a `try`.
            program.append(step)
        elif step.name in _PREAMBLES:
            preamble.append(step)
        else:
            program.extend(_with_hooks(step, before, preamble))
            before, preamble = step, []
    new = program.to_code()
    return new.replace(co_consts=(*new.co_consts, HOOKS))
