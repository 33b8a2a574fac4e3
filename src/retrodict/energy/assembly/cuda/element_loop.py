"""The loop over elements as a CUDA kernel, whose text is generated: an element in each thread.

The scatter is by atomic additions, so sums have no fixed order.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from types import ModuleType
from typing import NamedTuple

from ....graph.function import Function
from ....graph.graph import Floats, joined
from ....kernels.cuda.runtime import Launch, cupy, kernel, text_beside
from ....kernels.cuda.source import c_function
from ....linalg.pattern import Rows
from ..connectivity import Projection, RowAccess, ScatterTarget
from ..element_functions import KEPT

_SHARED, _OWN = -1, 0  # In place of a number of rows that a table names.


class _Addresses(NamedTuple):
    """How an element addresses one array, as far as the kernel's text depends on it."""

    width: int
    rows: int
    first: int  # Of the function's results.


def run_on_gpu(
    function: Function,
    count: int,
    inputs: Sequence[RowAccess],
    arrays: Sequence[Floats],
    targets: Sequence[ScatterTarget],
    weight: float,
    project: Projection | None,
) -> None:
    """As `run_elements`. The blocks of a matrix are its rows here, and their places its table."""
    arguments: list[Floats | Rows] = []

    def stream(
        array: Floats, width: int, rows: Rows | None, shared: bool, first: int
    ) -> _Addresses:
        arguments.extend([array] if rows is None else [array, rows])
        arity = _SHARED if shared else _OWN if rows is None else rows.shape[1]
        return _Addresses(width, arity, first)

    reads = [stream(arrays[a.array], a.width, a.indices(True), a.shared, 0) for a in inputs]
    writes = [
        stream(t.values, t.width * t.blocks.height, t.blocks.places, False, 0)
        if t.blocks
        else stream(t.values, t.width, t.rows, t.shared, t.first)
        for t in targets
    ]
    launch = _launcher(cupy(), function, tuple(reads), tuple(writes), project)
    launch(count, float(weight), *arguments)


@lru_cache(KEPT)
def _launcher(
    library: ModuleType,
    function: Function,
    reads: tuple[_Addresses, ...],
    writes: tuple[_Addresses, ...],
    project: Projection | None,
) -> Launch:
    results = joined(function.outputs)
    arguments, lines = ["Long count", "double weight"], []

    def place(name: str, const: str, stream: _Addresses) -> tuple[int, str]:
        """How many numbers an element has in an array, and where its k-th is."""
        width, rows, _ = stream
        arguments.append(f"{const}double* __restrict__ {name}")
        if rows <= 0:
            return width, f"{name}[{'k' if rows == _SHARED else f'e * {width} + k'}]"
        arguments.append(f"const int* __restrict__ {name}_rows")
        row = f"(Long){name}_rows[e * {rows} + k / {width}]"
        return rows * width, f"{name}[{row} * {width} + k % {width}]"

    def each(size: int, statement: str) -> None:
        lines.append(f"#pragma unroll\nfor (int k = 0; k < {size}; k++) {statement};")

    for i, stream in enumerate(reads):
        size, entry = place(f"a{i}", "const ", stream)
        if stream.rows == _SHARED:
            lines.append(f"const double* x{i} = a{i};")
        else:
            lines.append(f"double x{i}[{size}];")
            each(size, f"x{i}[k] = {entry}")
    lines.append(f"double y[{len(results)}];")
    lines.append(f"element({''.join(f'x{i}, ' for i in range(len(reads)))}y);")
    if project:
        order, clamp = math.isqrt(len(results)), str(project.kind == "clamp").lower()
        lines.append(f"project<{order}, {project.block}>(y, {clamp});")
    for i, stream in enumerate(writes):
        size, entry = place(f"b{i}", "", stream)
        term = f"weight * y[{stream.first} + k]"
        if stream.rows == _SHARED:
            each(size, f"add_up(&{entry}, live ? {term} : 0.0)")
        else:
            each(size, f"if (live) atomicAdd(&{entry}, {term})")
    text = [
        text_beside(__file__, "projection.cu") if project else "",
        c_function("element", replace(function, outputs=(results,))),
        f"KERNEL elements({', '.join(arguments)}) {{",
        "const bool live = item() < count;",
        "const Long e = live ? item() : 0;",
        *lines,
        "}\n",
    ]
    return kernel("\n".join(text), "elements")
