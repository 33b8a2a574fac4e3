"""Run the function of one element on all elements, and add its results into arrays."""

import ctypes
import hashlib
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..graph.function import Function
from ..graph.graph import Floats, Indices
from ..kernels.kernel import Kernel, address
from ..kernels.loops import native_loop
from ..kernels.machine import simd_width
from . import formulas
from .native.state import ABSOLUTE, BATCH, CLAMPED, EXACT, Job, Stream
from .threads import thread_count, together

Rows = NDArray[np.int32]
PROJECTIONS = {None: EXACT, "abs": ABSOLUTE, "clamp": CLAMPED}

_RUN = 8  # A result that all elements add to is first summed over runs of 2⁸ of them.
_WORK_FOR_A_THREAD = 2_000_000  # Operations: about 0.2 ms, several times the cost of waking one.
_WORK_FOR_A_CALL = 200_000_000  # Python then runs again, and sees Ctrl-C.


class Table:
    """Row numbers for each element, which never change. Tables with equal contents are equal."""

    def __init__(self, indices: Any) -> None:
        self.indices: Rows = np.array(indices, np.int32, order="C")
        self.indices.flags.writeable = False
        self.rows = int(self.indices.max(initial=-1)) + 1  # How many an array needs.
        self._key = self.indices.shape, hashlib.sha256(self.indices.data).digest()

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Table) and self._key == other._key


class Access(NamedTuple):
    """Which rows of an array an element has: those in a table, its own, or the only one."""

    array: int
    width: int
    table: Table | None = None
    shared: bool = False

    @property
    def arity(self) -> int:
        return 1 if self.table is None else self.table.indices.shape[1]

    def rows(self, count: int) -> Rows:
        if self.table is not None:
            return self.table.indices
        return (np.zeros if self.shared else np.arange)(count, dtype=np.int32)[:, None]


class Target(NamedTuple):
    """Where results are added. Without `rows`, each element has its own, or all share one."""

    values: Floats
    width: int
    entries: Indices  # For each number that an element adds, which of its results that is.
    rows: Rows | None = None
    shared: bool = False


def run_elements(
    function: Function,
    count: int,
    inputs: Sequence[Access],
    arrays: Sequence[Floats],
    targets: Sequence[Target],
    weight: float = 1.0,
    project: str | None = None,
) -> None:
    """With `project`, the results are the upper triangle of a matrix, which is projected first."""
    code = formulas.compiled(function, tuple(access.shared for access in inputs))
    results = sum(map(len, function.outputs))
    order = int((2 * results) ** 0.5) if project else 0
    shared = np.concatenate([*[arrays[access.array] for access in inputs if access.shared], [0.0]])
    sums = [np.zeros((count >> _RUN) + 1 if t.shared else 0).repeat(t.width) for t in targets]
    entries = [(target.entries * code.batch).astype(np.int32).ravel() for target in targets]
    reads = [
        _stream(
            arrays[a.array], a.width, count, a.table and a.table.indices, a.table and a.table.rows
        )
        for a in [inputs[i] for i in code.read]
    ]
    given = sum(stream.arity * stream.width for stream in reads)
    work = (function.work + 20 * order**3) * BATCH // code.batch
    work += 8 * (given + sum(map(len, entries)))
    parts = 1 if code.calls_python else min(thread_count(), 1 + count * work // _WORK_FOR_A_THREAD)
    loop = native_loop("energy.native.elements", "elements", "the loop over elements")

    def share(part: int, alive: object) -> None:
        writes = []
        for target, runs, places in zip(targets, sums, entries, strict=True):
            values = runs if target.shared else target.values
            stream = _stream(values, target.width, 0, target.rows, 0)
            rows = len(values) // target.width
            stream.low, stream.high = rows * part // parts, rows * (part + 1) // parts
            stream.shift, stream.entries = _RUN * target.shared, address(places)
            writes.append(stream)
        kernel, streams = code.make(), [*reads, *writes]
        memory = {
            "streams": np.array([ctypes.addressof(stream) for stream in streams]),
            "chosen": np.zeros(BATCH, np.int64),
            "given": _aligned(given * BATCH),
            "shared": shared,
            "results": _aligned(results * BATCH),
            "work": _aligned((2 + order**2) * BATCH + order**2),
        }
        job: Any = Job(**{name: address(array) for name, array in memory.items()})
        job.reads, job.writes = len(reads), len(writes)
        job.kernel, job.lanes, job.batch = kernel.handle, code.lanes, code.batch
        job.weight, job.projection, job.order = weight, PROJECTIONS[project], order
        job.rotation, job.rotation_lanes = rotation, simd_width()
        call, stride = Kernel(loop.address, state=job).bind(), 1 + _WORK_FOR_A_CALL // work
        for first in range(0, count, stride):
            job.first, job.last = first, min(first + stride, count)
            if not interrupted:
                call()

    rotation = formulas.rotation(order).handle if project else 0
    interrupted = False
    try:  # After Ctrl-C, another thread may still be reading `arrays`, so it holds them.
        together([partial(share, part, (tuple(arrays), inputs)) for part in range(parts)])
    finally:
        interrupted = True
    for target, runs in zip(targets, sums, strict=True):
        if target.shared:
            target.values[:] += runs.reshape(-1, target.width).sum(axis=0)


def _stream(values: Floats, width: int, count: int, rows: Rows | None, needed: int | None) -> Any:
    assert values.dtype == float
    assert values.flags.c_contiguous
    assert len(values) >= width * (count if needed is None else needed)
    stream: Any = Stream()
    stream.values, stream.width, stream.arity = address(values), width, 1
    if rows is not None:
        stream.indices, stream.indexed, stream.arity = address(rows), 1, rows.shape[1]
    return stream


def _aligned(size: int) -> Floats:
    """Memory that starts at a cache line, so that no vector straddles two."""
    memory = np.zeros(size + 8)
    return memory[-address(memory) % 64 // 8 :]
