"""Matrix products. A structural zero in either factor drops its term."""

from typing import Any

import numpy as np

from ...graph.operations import times
from ...graph.structure import sum_last
from ..array import Traced, lift
from ..registry import replaces
from .elementwise import COMPLEX, REAL, as_complex


def matmul(a: Any, b: Any) -> Any:
    a, b = lift(a), lift(b)
    if "c" in (a.kind, b.kind):
        real = matmul(a.real, b.real) - matmul(a.imag, b.imag)
        return as_complex(real, matmul(a.real, b.imag) + matmul(a.imag, b.real))
    if a.ndim == 0 or b.ndim == 0 or a.shape[-1] != b.shape[-2 if b.ndim > 1 else 0]:
        raise ValueError(f"matmul: shapes {a.shape} and {b.shape} do not match")
    left, right = a.slots, b.slots
    if b.ndim > 1:
        right = right.swapaxes(-1, -2)
        if a.ndim > 1:
            left, right = left[..., :, None, :], right[..., None, :, :]
    graph = a.tape.graph
    return Traced(a.tape, sum_last(graph, times(graph, left, right)))


REAL["matmul"] = COMPLEX["matmul"] = matmul


@replaces("numpy", "dot")
def _dot(a: Any, b: Any) -> Any:
    a, b = lift(a), lift(b)
    if a.ndim == 0 or b.ndim == 0:
        return a * b
    if b.ndim <= 2:
        return matmul(a, b)
    columns = np.moveaxis(b, -2, 0)
    return matmul(a, columns.reshape(len(columns), -1)).reshape(a.shape[:-1] + columns.shape[1:])
