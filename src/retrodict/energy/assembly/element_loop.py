"""Run the function of one element on all elements, and add its results into arrays."""

import ctypes
import hashlib
import math
from collections.abc import Hashable, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...graph.function import Function
from ...graph.graph import Floats
from ...kernels.cuda.runtime import is_remote, namespace, put
from ...kernels.kernel import Kernel, address, aligned
from ...kernels.loops import native_loop
from ...kernels.machine import simd_width
from ...runtime.parallel import thread_count, together
from . import element_functions as formulas
from .cuda.element_loop import run_on_gpu
from .native.state import ABSOLUTE, BATCH, CLAMPED, EXACT, Job, Stream

Rows = NDArray[np.int32]
PROJECTIONS = {None: EXACT, "abs": ABSOLUTE, "clamp": CLAMPED}

_RUN = 8  # A result that all elements add to is first summed over runs of 2⁸ of them.
_WORK_FOR_A_THREAD = 2_000_000  # Operations: about 0.2 ms, several times the cost of waking one.
_WORK_FOR_A_CALL = 200_000_000  # Python then runs again, and sees Ctrl-C.


class Table:
    """Row numbers for each element, which never change. Tables with equal contents are equal."""

    def __init__(self, indices: Any) -> None:
        self.indices: Rows = namespace(indices).array(indices, np.int32, order="C")
        if not is_remote(indices):
            self.indices.flags.writeable = False

    @cached_property
    def rows(self) -> int:
        """How many an array needs."""
        return int(self.indices.max(initial=-1)) + 1

    @cached_property
    def remote(self) -> Rows:
        """The indices, on the GPU."""
        return put(self.indices)

    @cached_property
    def _key(self) -> Hashable:
        return self.indices.shape, hashlib.sha256(self.indices.data).digest()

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
    found: str = ""  # The name of a table that is yet to be found. See `finding.py`.

    def indices(self, remote: bool) -> Rows | None:
        if self.table is None:
            return None
        return self.table.remote if remote else self.table.indices

    def rows(self, count: int) -> Rows:
        if self.table is not None:
            return self.table.indices
        return (np.zeros if self.shared else np.arange)(count, dtype=np.int32)[:, None]


class Blocks(NamedTuple):
    """The layout of a sparse matrix. See `Stream`."""

    height: int
    starts: Rows
    places: Rows
    by_rows: bool


class Target(NamedTuple):
    """Where results are added. Without `rows`, each element has its own, or all share one."""

    values: Floats
    width: int
    rows: Rows | None
    first: int = 0  # Of the function's results.
    shared: bool = False
    blocks: Blocks | None = None

    def describe(self, stream: Any, part: int, parts: int) -> None:
        """For one of `parts` threads."""
        _describe(stream, self.values, self.width, self.rows)
        stream.first, stream.shift, stream.columns = self.first, _RUN * self.shared, 0
        count = len(self.values) // self.width
        if (blocks := self.blocks) is not None:
            count = len(blocks.starts) - 1
            stream.columns = blocks.places.shape[1] // stream.arity
            stream.height, stream.by_rows = blocks.height, blocks.by_rows
            stream.starts, stream.places = address(blocks.starts), address(blocks.places)
        stream.low, stream.high = count * part // parts, count * (part + 1) // parts


def run_elements(
    function: Function,
    count: int,
    inputs: Sequence[Access],
    arrays: Sequence[Floats],
    targets: Sequence[Target],
    weight: float = 1.0,
    project: str | None = None,
) -> None:
    """With `project`, the results are a symmetric matrix, which is projected first."""
    if is_remote(targets[0].values):
        run_on_gpu(function, count, inputs, arrays, targets, weight, project)
        return
    runs = [
        t._replace(values=np.zeros(((count >> _RUN) + 1) * t.width)) if t.shared else t
        for t in targets
    ]
    shape = function, tuple([a.shared for a in inputs]), len(runs), runs[0].width, project
    idle = _idle(*shape)
    workers: list[_Worker] = []
    while not workers or len(workers) < workers[0].parts(count):
        try:
            workers.append(idle.pop())
        except IndexError:
            workers.append(_Worker(*shape))
    try:
        for part, worker in enumerate(workers):  # Here, so that threads do not compete for the GIL.
            worker.load(inputs, arrays, runs, count, weight, part, len(workers))
        together([worker.run for worker in workers])
    finally:
        for worker in workers:
            worker.count = 0  # After Ctrl-C, this ends the other threads.
    for worker in workers:
        worker.borrowed = None
    idle.extend(workers)
    for target, sums in zip(targets, runs, strict=True):
        if target.shared:
            target.values[:] += np.add.reduce(sums.values.reshape(-1, target.width))


@lru_cache(formulas.KEPT)
def _idle(*shape: Any) -> list["_Worker"]:
    """Workers that are not in use. Making one takes longer than a few hundred elements do."""
    return []


class _Worker:
    """One thread's memory for a function. It holds all that native code points to."""

    def __init__(
        self,
        function: Function,
        shared: tuple[bool, ...],
        writes: int,
        width: int,
        project: str | None,
    ) -> None:
        self.code = code = formulas.compiled(function, shared)
        self.count = 0
        self.borrowed: Any = None
        given = sum(len(function.inputs[i]) for i in code.read)
        results = sum(map(len, function.outputs))
        order = math.isqrt(results) if project else 0
        self.work = code.work + 20 * order**3 + 8 * (given + results)
        streams: list[Any] = [Stream() for _ in range(len(code.read) + writes)]
        self.reads, self.writes = streams[: len(code.read)], streams[len(code.read) :]
        sizes = {i: len(slots) for i, slots in enumerate(function.inputs) if shared[i]}
        common = np.zeros(sum(sizes.values()) + 1)
        self.shared = list(
            zip(sizes, np.split(common, np.cumsum([*sizes.values()], dtype=int)), strict=False)
        )
        memory = {
            "streams": np.array([ctypes.addressof(s) for s in streams]),
            "chosen": np.zeros(BATCH, np.int64),
            "given": aligned(given * BATCH),
            "shared": common,
            "results": aligned(results * BATCH),
        }
        if order:
            entries = formulas.by_blocks(np.arange(order**2).reshape(order, order), width, width)
            memory["entries"] = entries.argsort() * code.batch
            memory["work"] = aligned((2 + order**2) * BATCH + order**2)
        kernel = code.make()
        self.job = job = Job(**{name: address(array) for name, array in memory.items()})
        job.reads, job.writes = len(self.reads), writes
        job.kernel, job.lanes, job.batch = kernel.handle, code.lanes, code.batch
        job.projection, job.order = PROJECTIONS[project], order
        if order:
            job.rotation, job.rotation_lanes = formulas.rotation(order).handle, simd_width()
        loop = native_loop(
            "energy.assembly.native.element_loop", "elements", "the loop over elements"
        )
        self.call = Kernel(loop.address, memory, kernel, state=job).bind()

    def parts(self, count: int) -> int:
        """How many threads so many elements are worth."""
        worth = 1 + count * self.work // _WORK_FOR_A_THREAD
        return 1 if worth == 1 or self.code.calls_python else min(thread_count(), worth)

    def load(
        self,
        inputs: Sequence[Access],
        arrays: Sequence[Floats],
        targets: Sequence[Target],
        count: int,
        weight: float,
        part: int,
        parts: int,
    ) -> None:
        self.borrowed = inputs, tuple(arrays), targets
        for i, stream in zip(self.code.read, self.reads, strict=True):
            array, width, table, *_ = inputs[i]
            assert len(arrays[array]) >= width * (count if table is None else table.rows)
            _describe(stream, arrays[array], width, None if table is None else table.indices)
        for i, values in self.shared:
            values[:] = arrays[inputs[i].array]
        for target, stream in zip(targets, self.writes, strict=True):
            target.describe(stream, part, parts)
        self.count, self.job.last, self.job.weight = count, 0, weight

    def run(self) -> None:
        job = self.job
        while job.last < (count := self.count):
            job.first = job.last
            job.last = min(job.first + 1 + _WORK_FOR_A_CALL // self.work, count)
            self.call()


def _describe(stream: Any, values: Floats, width: int, rows: Rows | None) -> None:
    assert values.dtype == float
    assert values.flags.c_contiguous
    stream.values, stream.width = address(values), width
    if rows is None:
        stream.indexed, stream.arity = 0, 1
    else:
        stream.indices, stream.indexed, stream.arity = address(rows), 1, rows.shape[1]
