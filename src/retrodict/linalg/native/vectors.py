"""The BLAS operations axpy and dot, as SIMD loops over rows that are padded to whole vectors.

The rows of a front are short, so a remainder loop or a call of BLAS would take most of the time.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.types import Type
from numba.extending import intrinsic

from ...kernels.native.tools import loop
from .state import VECTOR

_VECTOR = ir.VectorType(ir.DoubleType(), VECTOR)
Values = tuple[ir.Value, ...]
_FUSED = ("contract",)


@loop
def padded(rows: int) -> int:
    return (rows + VECTOR - 1) & -VECTOR


def _at(builder: ir.IRBuilder, pointer: ir.Value, index: ir.Value) -> ir.Value:
    return builder.bitcast(builder.gep(pointer, [index]), _VECTOR.as_pointer())


def _load(builder: ir.IRBuilder, pointer: ir.Value, index: ir.Value, kind: Type) -> ir.Value:
    """A vector of doubles, from a pointer of this kind, which may be to singles."""
    if kind.dtype == types.float64:
        return builder.load(_at(builder, pointer, index), align=8)
    narrow = ir.VectorType(ir.FloatType(), VECTOR).as_pointer()
    where = builder.bitcast(builder.gep(pointer, [index]), narrow)
    return builder.fpext(builder.load(where, align=4), _VECTOR)


def _vectors(builder: ir.IRBuilder, start: ir.Value, end: ir.Value) -> Any:
    first = builder.and_(start, start.type(-VECTOR))
    return cgutils.for_range_slice(builder, first, end, start.type(VECTOR))


@intrinsic
def subtract(context: Any, target: Type, factor: Type, source: Type, start: Type, end: Type) -> Any:
    """target −= factor · source, on the vectors that hold the entries from start to end."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Values) -> Any:
        target, factor, source, start, end = arguments
        factors = _VECTOR(ir.Undefined)
        for lane in range(VECTOR):
            factors = builder.insert_element(factors, factor, ir.IntType(32)(lane))
        with _vectors(builder, start, end) as (i, _):
            where = _at(builder, target, i)
            term = _load(builder, source, i, signature.args[2])
            term = builder.fmul(factors, term, flags=_FUSED)
            builder.store(builder.fsub(builder.load(where, align=8), term, flags=_FUSED), where, 8)
        return context.get_dummy_value()

    return types.none(target, types.float64, source, types.int64, types.int64), generate


@intrinsic
def dot(context: Any, a: Type, b: Type, start: Type, end: Type) -> Any:
    """a · b, on the vectors that hold the entries from start to end.

    It goes from the last to the first, which is the way that backward substitution reads memory.
    """

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Values) -> Any:
        start, end = arguments[2:]
        ends = start, builder.sub(end, end.type(1))
        mirror = builder.add(*[builder.and_(x, x.type(-VECTOR)) for x in ends])
        total = cgutils.alloca_once(builder, _VECTOR)
        builder.store(_VECTOR(None), total)
        with _vectors(builder, start, end) as (i, _):
            i = builder.sub(mirror, i)
            a, b = (_load(builder, arguments[k], i, signature.args[k]) for k in (0, 1))
            term = builder.fmul(a, b)
            builder.store(builder.fadd(builder.load(total), term), total)
        sums = builder.load(total)
        lanes = [builder.extract_element(sums, ir.IntType(32)(lane)) for lane in range(VECTOR)]
        while len(lanes) > 1:
            lanes = [*lanes[2:], builder.fadd(*lanes[:2])]
        return lanes[0]

    return types.float64(a, b, types.int64, types.int64), generate
