"""An ensemble as a function of numbers, with its derivatives in both directions.

Its arguments are the `shared` numbers and each member's `own` row. Its results are a row for each
member: the samples by state and time, the last state, and the last time.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...errors import warn
from ...graph.graph import ZERO, Floats, Indices
from ...kernels.cuda.runtime import fetch
from ...runtime.memory import check_memory
from ..driver.plan import SolvePlan
from ..driver.solver import Solver
from ..native import codes
from ..sensitivity.nodes import most_directions, with_lanes
from .gradient_warnings import Doubts, listed
from .jobs import EnsembleJob
from .native.records import OWN, STATUS, SUMMARY
from .simd_model import lanes_for

_MOST_IN_LANES = 60  # By more numbers than this, one adjoint is cheaper than forward passes.
FEWER = "Solve fewer members at a time, or ask for fewer times"
NO_COLUMNS = np.empty(0, np.intp)


class Solved(NamedTuple):
    """Each has a row for each member."""

    y: Any
    ends: Any
    summaries: Any
    slopes: Any = None  # By column and sample.


@dataclass(frozen=True, eq=False)
class Members:
    plan: SolvePlan
    origin: Indices  # For each input of the plan, a shared number, or OWN + a column.
    picks: Indices  # For each result, an output of the plan.
    client: Any
    serial: bool  # Opaque code may not be safe on threads, and would gain nothing from them.
    gpu: int | None = None

    def _run(
        self, job: EnsembleJob, own: Floats, cotangents: Floats | None = None
    ) -> Iterator[Any]:
        return job.run(own, cotangents, self.client, self.serial)

    def alone(self, shared: Floats, own: Floats) -> tuple[Floats, Solver]:
        """The inputs of one member, and its finished solve."""
        origin = np.where(self.origin < OWN, self.origin, self.origin - OWN + len(shared))
        inputs, solver = np.concatenate([shared, own])[origin], Solver(self.plan)
        solver.start(inputs)
        solver.finish()
        return inputs, solver

    def message(self, shared: Floats, own: Floats, status: int) -> str:
        """How a member's solve ended. It is solved again, so that no message need be stored."""
        _, solver = self.alone(shared, own)
        if (solver.status < codes.UNDEFINED) != (status < codes.UNDEFINED):
            if status < codes.UNDEFINED:
                return f"The solve only just succeeded. With other rounding: {solver.outcome()}"
            return (
                "The solve fails only with its derivatives, which may be infinite, as those of a "
                "root are at zero; or only just, so that rounding decides."
            )
        return solver.outcome()

    def values(self, shared: Floats, own: Floats, columns: Indices = NO_COLUMNS) -> Solved:
        """The results, and with them the samples' derivatives by any `columns`."""
        count, split = len(own), len(self.picks) - self.plan.system.n - 1
        y, ends = np.empty((count, split)), np.empty((count, len(self.picks) - split))
        slopes = np.empty((count, len(columns), split))
        summaries = np.zeros((count, SUMMARY), np.int64)
        seeds = self._seeds(columns)
        for rows in self._passes(seeds) if len(columns) else [slice(0, 0)]:
            job = EnsembleJob(*self._with_tangents(seeds[rows]), shared, self.picks)
            for span, results, summary in self._run(job, own):
                slopes[span, rows] = results.sample_slopes
                if rows.start:
                    np.maximum(summary, summaries[span], out=summary)
                else:
                    y[span], ends[span] = results.samples, results.ends
                summaries[span] = summary
        return Solved(y, ends, summaries, slopes)

    def report(self, shared: Floats, own: Floats, summaries: Indices) -> None:
        if len(failed := np.flatnonzero(summaries[:, STATUS] >= codes.UNDEFINED)):
            first = int(failed[0])
            warn(
                f"{listed(failed, len(own))} failed, and are NaN from there on; `success` marks "
                f"the others. Member {first}: "
                + self.message(shared, fetch(own[first]), int(summaries[first, STATUS])),
                RuntimeWarning,
            )

    def _seeds(self, columns: Indices) -> Indices:
        """A direction for each column. The shared numbers begin with 0 and 1."""
        return (columns[:, None] == self.origin).astype(np.intp)

    def _with_tangents(self, tangents: Indices) -> tuple[SolvePlan, Indices]:
        if not len(tangents):
            return self.plan, self.origin
        return with_lanes(self.plan, self.origin, tangents, 1 << len(tangents).bit_length())

    def _passes(self, tangents: Indices) -> list[slice]:
        """The directions of each pass: as many as fit in lanes, or else in a single solve."""
        count, most = len(tangents), most_directions(self.plan)

        def split(most: int) -> list[slice]:
            size = -(-count // -(-count // most))
            return [slice(start, start + size) for start in range(0, count, size)]

        while most > 3 and lanes_for(self.plan, self.origin):
            if lanes_for(*self._with_tangents(tangents[split(most)[0]])):
                return split(most)
            most //= 2
        return split(most_directions(self.plan))

    def push(
        self, shared: Floats, own: Floats, columns: Indices, by_shared: Floats, by_own: Floats
    ) -> Floats:
        """Tangents of the results, by direction and member, from those of the sorted `columns`.

        `by_shared` is by direction and column; `by_own` is by member, direction and column.
        """
        count, directions = by_own.shape[:2]
        check_memory(8 * count * directions * len(self.picks), "the ensemble's derivatives", FEWER)
        common = len(shared) + np.arange(by_shared.size).reshape(by_shared.shape)
        personal = np.arange(np.prod(by_own.shape[1:])).reshape(by_own.shape[1:])
        places = np.hstack([common, OWN + own.shape[1] + personal])
        column = columns.searchsorted(self.origin).clip(max=len(columns) - 1)
        tangents = np.where(columns[column] == self.origin, places[:, column], ZERO)
        shared = np.concatenate([shared, by_shared.ravel()])
        own = np.hstack([own, by_own.reshape(count, np.prod(by_own.shape[1:]))])
        pushed, doubts = np.empty((directions, count, len(self.picks))), Doubts(count)
        for rows in self._passes(tangents):
            job = EnsembleJob(*self._with_tangents(tangents[rows]), shared, self.picks)
            for span, results, summary in self._run(job, own):
                slopes = np.concatenate([results.sample_slopes, results.end_slopes], axis=2)
                pushed[rows, span] = slopes.swapaxes(0, 1)
                doubts.note(span, summary)
        doubts.report(failures=False)  # The transform warns if their NaN reaches its result.
        return pushed

    def _pulls(self, shared: Floats, columns: Indices) -> Iterator[EnsembleJob]:
        most = _MOST_IN_LANES if lanes_for(self.plan, self.origin) else most_directions(self.plan)
        if len(columns) > most:
            yield EnsembleJob(self.plan, self.origin, shared, self.picks, columns)
        elif len(columns):
            seeds = self._seeds(columns)
            for rows in self._passes(seeds):
                plan, origin = self._with_tangents(seeds[rows])
                yield EnsembleJob(plan, origin, shared, self.picks, columns[rows])

    def pull(
        self, shared: Floats, own: Floats, columns: Indices, cotangents: Floats
    ) -> tuple[Floats, Floats]:
        """Cotangents of the shared numbers by row, and of the own ones by member and row.

        Those of the results are by member and row too, and may stop short of the last results.
        Only the `columns` are found.
        """
        count, rows, given = cotangents.shape
        if given < len(self.picks):
            check_memory(8 * count * rows * len(self.picks), "the ensemble's cotangents", FEWER)
            cotangents = np.pad(cotangents, [(0, 0), (0, 0), (0, len(self.picks) - given)])
        check_memory(8 * rows * own.size, "the ensemble's gradient", FEWER)
        by_shared, by_own = np.zeros((rows, len(shared))), np.zeros((count, rows, own.shape[1]))
        doubts = Doubts(count)
        for job in self._pulls(shared, np.intersect1d(columns, self.origin)):
            assert job.columns is not None
            common, personal = np.split(job.columns, [job.columns.searchsorted(OWN)])
            for span, (total, results), summary in self._run(job, own, cotangents):
                with np.errstate(all="ignore"):
                    by_shared[:, common] += total
                by_own[span, :, personal - OWN] = results
                doubts.note(span, summary)
        doubts.report()
        return by_shared, by_own
