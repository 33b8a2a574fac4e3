"""The BLAS operations axpy and dot, as SIMD loops over rows that are padded to whole vectors.

The rows of a front are short, so a remainder loop or a call of BLAS would take most of the time.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.types import Type
from numba.extending import intrinsic

from .state import VECTOR

_VECTOR = ir.VectorType(ir.DoubleType(), VECTOR)
Values = tuple[ir.Value, ...]
_FUSED = ("contract",)


def _at(builder: ir.IRBuilder, pointer: ir.Value, index: ir.Value) -> ir.Value:
    return builder.bitcast(builder.gep(pointer, [index]), _VECTOR.as_pointer())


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
            term = builder.load(_at(builder, source, i), align=8)
            term = builder.fmul(factors, term, flags=_FUSED)
            builder.store(builder.fsub(builder.load(where, align=8), term, flags=_FUSED), where, 8)
        return context.get_dummy_value()

    return types.none(target, types.float64, source, types.int64, types.int64), generate


@intrinsic
def dot(context: Any, a: Type, b: Type, start: Type, end: Type) -> Any:
    """a · b, on the vectors that hold the entries from start to end."""

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Values) -> Any:
        a, b, start, end = arguments
        total = cgutils.alloca_once(builder, _VECTOR)
        builder.store(_VECTOR(None), total)
        with _vectors(builder, start, end) as (i, _):
            term = builder.fmul(*[builder.load(_at(builder, x, i), align=8) for x in (a, b)])
            builder.store(builder.fadd(builder.load(total), term), total)
        sums = builder.load(total)
        lanes = [builder.extract_element(sums, ir.IntType(32)(lane)) for lane in range(VECTOR)]
        while len(lanes) > 1:
            lanes = [*lanes[2:], builder.fadd(*lanes[:2])]
        return lanes[0]

    return types.float64(a, b, types.int64, types.int64), generate
