"""One pass over all members, in blocks, on threads or on a cluster.

The blocks depend on the job alone, and sums over members are taken block by block in order. So the
results are the same however many threads or workers there are.
"""

from collections.abc import Iterator
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...graph.graph import Floats, Indices
from ...runtime.memory import check_memory
from ...runtime.parallel import in_order, serial_blas, thread_count
from ..driver.plan import SolvePlan
from ..native.layout import VECTORS
from .adjoint import MemberAdjoints
from .gradient_warnings import excused
from .native.records import OWN
from .simd_model import lanes_for
from .worker import Tables, Worker

_BLOCKS = 64  # Unless that would make them larger than:
_BLOCK_MEMBERS, _BLOCK_BYTES = 4096, 4 << 20
_LEAST_BLOCK = 16  # With lanes. Fewer members would leave some empty on the widest processors.
_TASKS_PER_THREAD = 4  # Of a cluster, where a task costs milliseconds.
_TASK_BYTES = 8 << 20  # Dask warns of tasks above 10 MB.

Part = tuple[Floats, Floats | None]  # Some members' own numbers, and their cotangents.
Pulled = tuple[Floats, Floats]  # Some members' sum for the shared numbers, and their own.


@dataclass(eq=False)
class EnsembleJob:
    """What a `Worker` takes. With cotangents, `columns` are the numbers that they are pulled to."""

    plan: SolvePlan
    origin: Indices
    shared: Floats
    picks: Indices
    columns: Indices | None = None
    idle: list[Worker | MemberAdjoints] = field(default_factory=list)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"idle": []}

    def _worker(self) -> Worker | MemberAdjoints:
        with suppress(IndexError):
            return self.idle.pop()
        given = self.plan, self.origin, self.shared, self.picks
        if self.columns is None or self.plan.directions:
            return Worker(*given)
        return MemberAdjoints(*given, self.columns)

    def __call__(self, parts: list[Part]) -> list[tuple[Tables | Pulled, Indices]]:
        """For each block, its results or its pulled cotangents, and its summaries."""
        worker, blocks = self._worker(), list[tuple[Tables | Pulled, Indices]]()
        for own, cotangents in parts:
            with nullcontext() if self.plan.system.small else serial_blas():
                if self.columns is None or cotangents is None:
                    assert isinstance(worker, Worker)
                    blocks.append(worker.tables(own))
                    continue
                products, summaries = worker(own, cotangents)
            split = self.columns.searchsorted(OWN)
            with np.errstate(all="ignore"):
                pulled = products[..., :split].sum(axis=0), products[..., split:].copy()
            blocks.append((pulled, excused(summaries, cotangents, products)))
        self.idle.append(worker)
        return blocks

    def run(
        self, own: Floats, cotangents: Floats | None, client: Any, serial: bool
    ) -> Iterator[tuple[slice, Any, Indices]]:
        """Each block's members, results and summaries, in order."""
        plan, count = self.plan, len(own)
        adjoint = self.columns is not None and not plan.directions
        model = None if adjoint else lanes_for(plan, self.origin)
        numbers = own.shape[1] + len(self.picks) * plan.lanes
        if cotangents is not None and self.columns is not None:
            numbers = own.shape[1] + cotangents.shape[1] * (len(self.picks) + len(self.columns))
        size = min(-(-count // _BLOCKS), _BLOCK_MEMBERS, _BLOCK_BYTES // (8 * numbers))
        size = max(size, _LEAST_BLOCK if model else 1)
        spans = [slice(start, min(start + size, count)) for start in range(0, count, size)]
        parts = [(own[span], None if cotangents is None else cotangents[span]) for span in spans]
        step = 1
        if client is None:
            vector = plan.system.n * plan.lanes
            solve = 2 * plan.outputs + len(self.origin) + sum(VECTORS.values()) * vector
            threads = min(thread_count(), len(parts))
            check_memory(
                8 * threads * (solve * (model.width if model else 1) + 2 * size * numbers),
                f"the ensemble's {threads} threads",
                "Ask for fewer times, or set RETRODICT_THREADS lower",
            )
        else:
            tasks = _TASKS_PER_THREAD * max(sum(client.nthreads().values()), 1)
            step = max(min(len(parts) // tasks, _TASK_BYTES // (8 * numbers * size)), 1)
        groups = [parts[start : start + step] for start in range(0, len(parts), step)]
        alone = serial and client is None
        done = (self(group) for group in groups) if alone else in_order(self, groups, client)
        with closing(done):
            blocks = (block for group in done for block in group)
            for span, block in zip(spans, blocks, strict=True):
                yield span, *block
