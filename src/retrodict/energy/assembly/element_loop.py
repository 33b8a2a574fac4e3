"""The loop over elements: gather each one's rows, call its compiled function, and scatter-add.

This is the Python side, which shares the elements among threads. `native/element_loop.py` is the
loop itself.
"""

import ctypes
import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ...graph.function import Function
from ...graph.graph import Floats
from ...kernels.cuda.runtime import is_remote
from ...kernels.kernel import Kernel, address, aligned
from ...kernels.loops import native_loop
from ...kernels.machine import simd_width
from ...linalg.pattern import Rows
from ...runtime.parallel import thread_count, together
from . import element_functions as functions
from .connectivity import Projection, RowAccess, ScatterTarget
from .cuda.element_loop import run_on_gpu
from .native.state import ABSOLUTE, BATCH, CLAMPED, EXACT, ElementJob, RowStream

LOOPS = "energy.assembly.native.element_loop"
PROJECTIONS = {None: EXACT, "abs": ABSOLUTE, "clamp": CLAMPED}

_RUN = 8  # A result that all elements add to is first summed over runs of 2⁸ of them.
_WORK_FOR_A_THREAD = 2_000_000  # Operations: about 0.2 ms, several times the cost of waking one.
_WORK_FOR_A_CALL = 200_000_000  # Python then runs again, and sees Ctrl-C.


def run_elements(
    function: Function,
    count: int,
    inputs: Sequence[RowAccess],
    arrays: Sequence[Floats],
    targets: Sequence[ScatterTarget],
    weight: float = 1.0,
    project: Projection | None = None,
) -> None:
    """Add `weight` times the results of `count` elements to the targets.

    With `project`, an element's results are its Hessian, which is made semi-definite first.
    """
    if is_remote(targets[0].values):
        run_on_gpu(function, count, inputs, arrays, targets, weight, project)
        return
    runs = [
        t._replace(values=np.zeros(((count >> _RUN) + 1) * t.width)) if t.shared else t
        for t in targets
    ]
    shape = function, tuple([a.shared for a in inputs]), len(runs), project
    idle = _idle(*shape)
    workers: list[_ElementWorker] = []
    while not workers or len(workers) < workers[0].parts(count):
        try:
            workers.append(idle.pop())
        except IndexError:
            workers.append(_ElementWorker(*shape))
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


@lru_cache(functions.KEPT)
def _idle(*shape: object) -> list["_ElementWorker"]:
    """Workers that are not in use. Making one takes longer than a few hundred elements do."""
    return []


class _ElementWorker:
    """One thread's memory for a function. It holds all that native code points to."""

    def __init__(
        self,
        function: Function,
        shared: tuple[bool, ...],
        writes: int,
        project: Projection | None,
    ) -> None:
        self.code = code = functions.compiled(function, shared)
        self.count = 0
        self.borrowed: object = None  # The arrays of the present call.
        given = sum(len(function.inputs[i]) for i in code.read)
        results = sum(map(len, function.outputs))
        order = math.isqrt(results) if project else 0
        self.work = code.work + 20 * order**3 + 8 * (given + results)
        streams = [RowStream() for _ in range(len(code.read) + writes)]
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
        if project:
            matrix = np.arange(order**2).reshape(order, order)
            entries = functions.by_blocks(matrix, project.block, project.block)
            memory["entries"] = entries.argsort() * code.batch
            memory["work"] = aligned((2 + order**2) * BATCH + order**2)
        kernel = code.make()
        self.job = job = ElementJob(**{name: address(array) for name, array in memory.items()})
        job.reads, job.writes = len(self.reads), writes
        job.kernel, job.lanes, job.batch = kernel.handle, code.lanes, code.batch
        job.projection, job.order = PROJECTIONS[project.kind if project else None], order
        if order:
            job.rotation, job.rotation_lanes = functions.rotation(order).handle, simd_width()
        loop = native_loop(LOOPS, "elements", "the loop over elements")
        self.call = Kernel(loop.address, memory, kernel, state=job).bind()

    def parts(self, count: int) -> int:
        """How many threads so many elements are worth."""
        worth = 1 + count * self.work // _WORK_FOR_A_THREAD
        return 1 if worth == 1 or self.code.calls_python else min(thread_count(), worth)

    def load(
        self,
        inputs: Sequence[RowAccess],
        arrays: Sequence[Floats],
        targets: Sequence[ScatterTarget],
        count: int,
        weight: float,
        part: int,
        parts: int,
    ) -> None:
        """Point the native loop to these arrays, as thread number `part` of `parts`."""
        self.borrowed = inputs, tuple(arrays), targets
        for i, stream in zip(self.code.read, self.reads, strict=True):
            array, width, table, *_ = inputs[i]
            assert len(arrays[array]) >= width * (count if table is None else table.rows)
            _describe(stream, arrays[array], width, None if table is None else table.indices)
        for i, values in self.shared:
            values[:] = arrays[inputs[i].array]
        for target, stream in zip(targets, self.writes, strict=True):
            _describe_target(stream, target, part, parts)
        self.count, self.job.last, self.job.weight = count, 0, weight

    def run(self) -> None:
        job = self.job
        while job.last < (count := self.count):
            job.first = job.last
            job.last = min(job.first + 1 + _WORK_FOR_A_CALL // self.work, count)
            self.call()


def _describe_target(stream: RowStream, target: ScatterTarget, part: int, parts: int) -> None:
    """Also gives the thread its range of rows, to which no other thread adds."""
    _describe(stream, target.values, target.width, target.rows)
    stream.first, stream.shift, stream.columns = target.first, _RUN * target.shared, 0
    count = len(target.values) // target.width
    if (blocks := target.blocks) is not None:
        count = len(blocks.starts) - 1
        stream.columns = blocks.places.shape[1] // stream.arity
        stream.height, stream.by_rows = blocks.height, blocks.by_rows
        stream.point(starts=address(blocks.starts), places=address(blocks.places))
    stream.low, stream.high = count * part // parts, count * (part + 1) // parts


def _describe(stream: RowStream, values: Floats, width: int, rows: Rows | None) -> None:
    assert values.dtype == float
    assert values.flags.c_contiguous
    stream.point(values=address(values), indices=0 if rows is None else address(rows))
    stream.width = width
    stream.indexed, stream.arity = (0, 1) if rows is None else (1, rows.shape[1])
