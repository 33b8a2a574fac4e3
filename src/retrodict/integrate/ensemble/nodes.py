"""An ensemble as one node of a graph. Its inputs are the shared numbers, then the members' own."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...errors import TraceError
from ...graph.graph import ZERO, Block, Floats, Graph, Indices
from ...graph.structure import Node
from .members import Members
from .native import records as e
from .worker import OWN


@dataclass(frozen=True, eq=False)
class Ensemble(Node):
    """Its results are the members' rows of results, and then their summaries."""

    members: Members
    shared: int
    count: int
    own: int

    @property
    def inputs(self) -> int:
        return self.shared + self.count * self.own

    @property
    def results(self) -> int:
        return self.count * len(self.members.picks)

    @property
    def size(self) -> int:  # type: ignore[override]
        return self.results + self.count * e.SUMMARY

    def split(self, inputs: np.ndarray) -> tuple[Any, Any]:
        """The shared part and the members' rows, along the last axis."""
        own = inputs[..., self.shared : self.inputs]
        return inputs[..., : self.shared], own.reshape(*inputs.shape[:-1], self.count, self.own)

    def _columns(self, mask: Any) -> tuple[Indices, Indices]:
        shared, own = self.split(mask)
        return np.flatnonzero(shared), np.flatnonzero(own.any(axis=0))

    def value(self, *operands: Any) -> Floats:
        y, ends, summaries, _ = self.members.values(*self.split(operands[0]))
        self.members.report(*self.split(operands[0]), summaries)
        return np.concatenate([np.hstack([y, ends]).ravel(), summaries.ravel()])

    def push(self, graph: Graph, block: Block, tangents: Indices) -> Indices:
        common, personal = self._columns(tangents.any(axis=0))
        used = np.flatnonzero(tangents.any(axis=1))
        shared, own = self.split(tangents[used])
        node = _Pushed(self, common, personal, len(used))
        rows = node(graph, block.operands[0], shared[:, common], own[..., personal].swapaxes(0, 1))
        pushed = np.full((len(tangents), self.size), ZERO)
        pushed[used, : self.results] = rows.reshape(len(used), -1)
        return pushed

    def pull(self, graph: Graph, block: Block, cotangents: Indices, wanted: Any) -> Indices:
        rows = len(cotangents)
        given = cotangents[:, : self.results].reshape(rows, self.count, -1).swapaxes(0, 1)
        node = _Pulled(self, *self._columns(wanted), rows)
        return node(graph, block.operands[0], given).reshape(rows, -1)


class _Derivative(Node):
    """From an ensemble's inputs and rows of tangents or cotangents, for the columns that vary."""

    def __init__(self, of: Ensemble, common: Indices, personal: Indices, rows: int) -> None:
        self.of, self.common, self.personal, self.rows = of, common, personal, rows
        self.columns = np.concatenate([common, OWN + personal])
        self.size = rows * (of.results if isinstance(self, _Pushed) else of.inputs)

    def push(self, *arguments: Any) -> Indices:
        raise TraceError(
            "an ensemble has first derivatives only. Take differences of the gradient, or use "
            "rd.solve_ivp for each member."
        )

    pull = push  # type: ignore[assignment]


class _Pushed(_Derivative):
    def value(self, *operands: Any) -> Floats:
        of, rows = self.of, self.rows
        shared, own = np.split(operands[0][of.inputs :], [rows * len(self.common)])
        tangents = (
            shared.reshape(rows, len(self.common)),
            own.reshape(of.count, rows, len(self.personal)),
        )
        return of.members.push(*of.split(operands[0]), self.columns, *tangents).ravel()


class _Pulled(_Derivative):
    def value(self, *operands: Any) -> Floats:
        of = self.of
        cotangents = operands[0][of.inputs :].reshape(of.count, self.rows, -1)
        shared, own = of.members.pull(*of.split(operands[0]), self.columns, cotangents)
        return np.hstack([shared, own.swapaxes(0, 1).reshape(self.rows, -1)]).ravel()
