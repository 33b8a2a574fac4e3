"""What Numba needs to write C-like loops: structures, pointer arithmetic and kernel calls."""

import ctypes
import os
from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.datamodel.models import RecordModel
from numba.extending import intrinsic, register_jitable, register_model

from ..kernel import Doubles, Integers, Pointer, S, T

F = TypeVar("F", bound=Callable[..., object])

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


class _Structure(types.Record):
    """A record that may hold pointers, for which NumPy has no dtype."""

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(f"V{self.size}")


register_model(_Structure)(RecordModel)


def _cast(target: Any) -> Any:
    @intrinsic
    def cast(context: Any, address: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.inttoptr(arguments[0], context.get_value_type(target))

        return target(types.int64), generate

    return cast


def reader(structure: type[S]) -> Callable[[int], S]:
    """A native function from an address to the structure there."""
    fields = [
        (name, {"type": _TYPES[kind], "offset": getattr(structure, name).offset})
        for name, kind in structure.kinds.items()
    ]
    return _cast(_Structure(fields, ctypes.sizeof(structure), True))


word: Callable[[int], Any] = np.int64  # Numba's `int` would leave a short integer short.
doubles: Callable[[int], Doubles] = _cast(_TYPES["Doubles"])
integers: Callable[[int], Integers] = _cast(_TYPES["Integers"])


@intrinsic
def at(context: Any, pointer: Any, offset: Any) -> Any:
    """pointer + offset."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.gep(arguments[0], arguments[1:])

    return pointer(pointer, types.int64), generate


@intrinsic
def invoke(context: Any, handle: Any, pointers: Any) -> Any:
    """Call a kernel with a tuple of pointers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rest = cgutils.unpack_tuple(builder, arguments[1])
        words = [arguments[0], *[builder.ptrtoint(pointer, _WORD) for pointer in rest]]
        array = cgutils.alloca_once(builder, _WORD, size=len(words))
        for i, word in enumerate(words):
            builder.store(word, builder.gep(array, [_WORD(i)]))
        function = ir.FunctionType(_WORD, [array.type]).as_pointer()
        return builder.call(
            builder.load(builder.inttoptr(words[0], function.as_pointer())), [array]
        )

    return types.int64(types.int64, pointers), generate


@intrinsic
def reference(context: Any, value: Any) -> Any:
    """A pointer to a copy of a number, as Fortran takes it. An integer gets 32 bits."""
    kind = types.float64 if isinstance(value, types.Float) else types.int32

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once_value(builder, context.cast(builder, arguments[0], value, kind))

    return types.CPointer(kind)(value), generate


@intrinsic
def clock(context: Any) -> Any:
    """Seconds, from C's `timespec_get`, whose result is whole seconds and then nanoseconds."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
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
