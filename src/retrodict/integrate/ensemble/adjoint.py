"""The adjoint of one member at a time, for gradients by more numbers than lanes should carry."""

import numpy as np

from ...graph.derivatives import probes
from ...graph.function import define
from ...graph.graph import ZERO, Floats, Indices
from ...runtime.parallel import checkpoint
from ..driver.plan import SolvePlan
from ..native import codes
from ..sensitivity.adjoint import DiscreteAdjoint
from ..sensitivity.nodes import with_lanes
from .native.records import OWN, SUMMARY


class MemberAdjoints:
    """As `Worker`, for cotangents. The plan has no lanes, and `columns` are the numbers wanted."""

    def __init__(
        self, plan: SolvePlan, origin: Indices, shared: Floats, picks: Indices, columns: Indices
    ) -> None:
        self.shared, self.picks, self.outputs = shared, picks, plan.outputs
        # A member's numbers are put in one row: the probes, the shared ones, and its own.
        count = len(columns)

        def placed(index: Indices) -> Indices:
            return 3 * count + np.where(index < OWN, index, index - OWN + len(shared))

        column = columns.searchsorted(origin).clip(max=count - 1)
        wanted = columns[column] == origin
        tangents = np.where(wanted, 1 + column + count * np.arange(3)[:, None], ZERO)
        probed, self.origin = with_lanes(plan, 1 + placed(origin), tangents, 4)
        self.columns, self.probes = 1 + placed(columns), define(lambda *x: [probes(*x)], count)
        first = len(origin) - plan.system.size
        swept = np.concatenate([np.arange(first), first + probed.active])
        self.kept, self.targets = wanted[swept], column[swept][wanted[swept]]
        self.adjoint = DiscreteAdjoint(probed, quiet=True)

    def __call__(self, own: Floats, cotangents: Floats) -> tuple[Floats, Indices]:
        count, n = len(self.columns), self.adjoint.forward.plan.system.n
        results = np.zeros((*cotangents.shape[:2], count))
        summaries = np.empty((len(own), SUMMARY), np.int64)
        for row, weights, result, summary in zip(own, cotangents, results, summaries, strict=True):
            checkpoint()
            numbers = np.concatenate([np.zeros(1 + 3 * count), self.shared, row])
            numbers[1 : 1 + 3 * count] = self.probes(numbers[self.columns])[0]
            seeds = np.zeros((len(weights), self.outputs))
            seeds[:, self.picks] = weights
            with np.errstate(all="ignore"):
                self.adjoint.solve(numbers[self.origin])
                sums = self.adjoint.pull(seeds)
                np.add.at(result.T, self.targets, sums[:, self.kept].T)
            state = self.adjoint.ending
            summary[:] = state.status, state.steps, self.adjoint.doubted
            if state.status >= codes.UNDEFINED:
                lost = self.picks >= state.sample * n
                result[weights[:, lost].any(axis=1)] = np.nan
                result[~weights.any(axis=1)] = 0.0
        return results, summaries
