"""What Numba needs to write C-like loops: structures, pointer arithmetic and kernel calls."""

import ctypes
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numba
import numpy as np
from llvmlite import ir
from llvmlite.ir import IRBuilder, Value
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel.models import RecordModel
from numba.core.typing import Context as TypingContext
from numba.core.typing import Signature
from numba.extending import intrinsic, register_jitable, register_model

from ..kernel import Doubles, Integers, Pointer, S, Structure, T

F = TypeVar("F", bound=Callable[..., object])
_Values = Sequence[Value]
_Intrinsic = tuple[Signature, Callable[..., Value]]  # Its types, and what generates its code.

_OPTIONS = {"error_model": "numpy", "_nrt": False}
_TYPES = {
    "int": types.int64,
    "float": types.float64,
    "Doubles": types.CPointer(types.float64),
    "Singles": types.CPointer(types.float32),
    "Integers": types.CPointer(types.int64),
    "ShortIntegers": types.CPointer(types.int32),
}
_WORD, _INT = ir.IntType(64), ir.IntType(32)
_CLOCK = "_timespec64_get" if os.name == "nt" else "timespec_get"
_SPELL = 0.05  # Seconds between visits to Python.


def loop(function: F) -> F:
    """Let native code call a function. Unlike njit, this compiles it once for all constants."""
    return register_jitable(no_cfunc_wrapper=True, **_OPTIONS)(function)


def entry(function: Callable[[Integers], int]) -> Any:
    return numba.cfunc(types.int64(_TYPES["Integers"]), **_OPTIONS)(function)


class _RecordType(types.Record):
    """A record that may hold pointers, for which NumPy has no dtype."""

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(f"V{self.size}")


register_model(_RecordType)(RecordModel)


def _cast(target: types.Type) -> Callable[[object], Any]:
    """A native function from an address, a pointer or a structure, to the target type there."""

    @intrinsic
    def cast(typing: TypingContext, source: types.Type) -> _Intrinsic:
        def generate(context: BaseContext, builder: IRBuilder, _: Signature, x: _Values) -> Value:
            convert = builder.inttoptr if isinstance(source, types.Integer) else builder.bitcast
            return convert(x[0], context.get_value_type(target))

        return target(types.int64 if isinstance(source, types.Integer) else source), generate

    return cast


def _type_of(kind: str | type[Structure]) -> types.Type:
    if isinstance(kind, str):
        return _TYPES[kind]
    fields = [
        (name, {"type": _type_of(inner), "offset": getattr(kind, name).offset})
        for name, inner in kind.kinds.items()
    ]
    return _RecordType(fields, ctypes.sizeof(kind), True)


def reader(structure: type[S]) -> Callable[[object], S]:
    """A native function from an address or a pointer to the structure there."""
    return _cast(_type_of(structure))


word: Callable[[int], Any] = np.int64  # Numba's `int` would leave a short integer short.
doubles: Callable[[object], Doubles] = _cast(_TYPES["Doubles"])
integers: Callable[[object], Integers] = _cast(_TYPES["Integers"])


@intrinsic
def _at(typing: TypingContext, pointer: types.Type, offset: types.Type) -> _Intrinsic:
    def generate(context: BaseContext, builder: IRBuilder, _: Signature, x: _Values) -> Value:
        return builder.gep(x[0], x[1:])

    return pointer(pointer, types.int64), generate


at: Callable[[Pointer[T], int], Pointer[T]] = _at  # pointer + offset.


def _call(builder: IRBuilder, arguments: Value) -> Value:
    """Call the kernel that an array of arguments starts with."""
    function = ir.FunctionType(_WORD, [arguments.type]).as_pointer()
    handle = builder.inttoptr(builder.load(arguments), function.as_pointer())
    return builder.call(builder.load(handle), [arguments])


@intrinsic
def invoke(typing: TypingContext, handle: types.Type, pointers: types.Type) -> _Intrinsic:
    """Call a kernel with a tuple of pointers or structures."""

    def generate(context: BaseContext, builder: IRBuilder, _: Signature, x: _Values) -> Value:
        rest = cgutils.unpack_tuple(builder, x[1])
        words = [x[0], *[builder.ptrtoint(pointer, _WORD) for pointer in rest]]
        array = cgutils.alloca_once(builder, _WORD, size=len(words))
        for i, word in enumerate(words):
            builder.store(word, builder.gep(array, [_WORD(i)]))
        return _call(builder, array)

    return types.int64(types.int64, pointers), generate


@intrinsic
def reference(typing: TypingContext, value: types.Type) -> _Intrinsic:
    """A pointer to a copy of a number, as Fortran takes it. An integer gets 32 bits."""
    kind = types.float64 if isinstance(value, types.Float) else types.int32

    def generate(context: BaseContext, builder: IRBuilder, _: Signature, x: _Values) -> Value:
        return cgutils.alloca_once_value(builder, context.cast(builder, x[0], value, kind))

    return types.CPointer(kind)(value), generate


@intrinsic
def pass_on(typing: TypingContext, arguments: types.Type) -> _Intrinsic:
    """Call the kernel that these arguments start with."""
    return types.int64(arguments), lambda context, builder, _, x: _call(builder, x[0])


@intrinsic
def clock(typing: TypingContext) -> _Intrinsic:
    """Seconds, from C's `timespec_get`, whose result is whole seconds and then nanoseconds."""

    def generate(context: BaseContext, builder: IRBuilder, _: Signature, x: _Values) -> Value:
        time = cgutils.alloca_once(builder, ir.LiteralStructType([_WORD, _WORD]))
        kind = ir.FunctionType(_INT, [time.type, _INT])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, _CLOCK), [time, _INT(1)])
        whole, rest = (builder.load(cgutils.gep_inbounds(builder, time, 0, i)) for i in (0, 1))
        real = ir.DoubleType()
        nanoseconds = builder.sitofp(builder.trunc(rest, _INT), real)  # A long may have 32 bits.
        return builder.fadd(builder.sitofp(whole, real), builder.fmul(nanoseconds, real(1e-9)))

    return types.float64(), generate


@loop
def overdue(since: float) -> bool:
    """Whether Python, which alone notices Ctrl-C, should run. No result may depend on this."""
    return abs(clock() - since) > _SPELL


@loop
def copy(target: Pointer[T], source: Pointer[T], size: int) -> None:
    for i in range(size):
        target[i] = source[i]


@loop
def fill(target: Pointer[T], value: T, size: int) -> None:
    for i in range(size):
        target[i] = value
