"""The adjoint of one member at a time, for gradients by more numbers than lanes should carry."""

import numpy as np

from ...graph.derivatives import probes
from ...graph.function import define
from ...graph.graph import ZERO, Floats, Indices
from ...runtime.parallel import checkpoint
from ..driver.solver import Plan
from ..native import records as s
from ..sensitivity.adjoint import Adjoint
from ..sensitivity.nodes import Solve
from .native import records as e
from .worker import OWN


class Adjoints:
    """As `Crew`, for cotangents. The plan has no lanes, and `columns` are the numbers wanted."""

    def __init__(
        self, plan: Plan, origin: Indices, shared: Floats, picks: Indices, columns: Indices
    ) -> None:
        self.shared, self.picks, self.outputs = shared, picks, plan.outputs
        # A member's numbers are put in one row: the probes, the shared ones, and its own.
        count = len(columns)

        def placed(index: Indices) -> Indices:
            return 3 * count + np.where(index < OWN, index, index - OWN + len(shared))

        column = columns.searchsorted(origin).clip(max=count - 1)
        wanted = columns[column] == origin
        tangents = np.where(wanted, 1 + column + count * np.arange(3)[:, None], ZERO)
        probed, self.origin = Solve(plan).with_lanes(1 + placed(origin), tangents, 4)
        self.columns, self.probes = 1 + placed(columns), define(lambda *x: [probes(*x)], count)
        first = len(origin) - plan.system.size
        swept = np.concatenate([np.arange(first), first + probed.active])
        self.kept, self.targets = wanted[swept], column[swept][wanted[swept]]
        self.adjoint = Adjoint(probed, quiet=True)

    def __call__(self, own: Floats, cotangents: Floats) -> tuple[Floats, Indices]:
        count, run = len(self.columns), self.adjoint.forward
        results = np.zeros((*cotangents.shape[:2], count))
        summaries = np.empty((len(own), e.SUMMARY), np.int64)
        for row, weights, result, summary in zip(own, cotangents, results, summaries, strict=True):
            checkpoint()
            numbers = np.concatenate([np.zeros(1 + 3 * count), self.shared, row])
            numbers[1 : 1 + 3 * count] = self.probes(numbers[self.columns])[0]
            seeds = np.zeros((len(weights), self.outputs))
            seeds[:, self.picks] = weights
            with np.errstate(all="ignore"):
                sums = self.adjoint(numbers[self.origin], seeds)
                np.add.at(result.T, self.targets, sums[:, self.kept].T)
            state = self.adjoint.ending
            summary[:] = state.status, state.steps, state.doubted
            if state.status >= s.UNDEFINED:
                lost = self.picks >= state.sample * run.plan.system.n
                result[weights[:, lost].any(axis=1)] = np.nan
                result[~weights.any(axis=1)] = 0.0
        return results, summaries
