"""An ensemble as one node of a graph. Its inputs are the shared numbers, then the members' own."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...graph.graph import Floats, Indices
from ...transforms.solver_node import Seeds, SolverNode
from .members import Members
from .native.records import OWN, SUMMARY


@dataclass(eq=False)
class Ensemble(SolverNode[None]):
    """Its results are the members' rows of results, and then their summaries."""

    members: Members
    shared: int
    count: int
    own: int

    first_order_only = (
        "an ensemble has first derivatives only. Take differences of the gradient, or use "
        "rd.solve_ivp for each member."
    )

    def __post_init__(self) -> None:
        self.results, self.statuses = self.count * len(self.members.picks), self.count * SUMMARY
        self.size = self.results + self.statuses

    def split(self, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The shared part and the members' rows, along the last axis."""
        own = inputs[..., self.shared :].reshape(*inputs.shape[:-1], self.count, self.own)
        return inputs[..., : self.shared], own

    def _columns(self, mask: NDArray[np.bool_]) -> tuple[Indices, Indices]:
        shared, own = self.split(mask)
        return np.flatnonzero(shared), np.flatnonzero(own.any(axis=0))

    def solve(self, inputs: Floats) -> tuple[Floats, None]:
        y, ends, summaries, _ = self.members.values(*self.split(inputs))
        self.members.report(*self.split(inputs), summaries)
        return np.concatenate([np.hstack([y, ends]).ravel(), summaries.ravel()]), None

    def forward(self, inputs: Floats, tangents: Seeds) -> Floats:
        common, personal = self._columns(np.isin(np.arange(len(inputs)), tangents.columns))
        shared, own = self.split(tangents.dense())
        given = shared[:, common], own[..., personal].swapaxes(0, 1)
        return self.members.push(*self.split(inputs), np.append(common, OWN + personal), *given)

    def adjoint(self, inputs: Floats, cotangents: Seeds, wanted: NDArray[np.bool_]) -> Floats:
        (common, personal), rows = self._columns(wanted), len(cotangents.values)
        given = cotangents.dense().reshape(rows, self.count, -1).swapaxes(0, 1)
        columns = np.append(common, OWN + personal)
        shared, own = self.members.pull(*self.split(inputs), columns, given)
        return np.hstack([shared, own.swapaxes(0, 1).reshape(rows, -1)])
