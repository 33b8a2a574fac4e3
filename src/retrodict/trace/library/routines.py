"""Library routines on large arrays (BLAS, LAPACK, FFTs), each as one node of the graph."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...graph.derivatives import independent, reverse
from ...graph.graph import ZERO, Block, Graph, Indices, is_zero
from ...graph.structure import TAKE, Node
from ..array import Array, Traced, lift
from ..tape import Tape, current, using

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Routine:
    """A function from real arrays to one real array, with its derivative written in NumPy.

    A rule is given the result, the operands, and then a tangent for each operand (`push`) or the
    result's cotangent (`pull`). Without `pull`, the transpose of `push` is generated. In place of
    a cotangent, `pull` may return a function that gives it, which is called only if it is wanted.
    """

    function: Callable[..., Any]
    push: Callable[..., Any] | None  # None for a result that is piecewise constant.
    pull: Callable[..., tuple[Any, ...]] | None = None
    home: str = ""  # As "module:name", for one that is known by its identity on workers too.

    def __reduce_ex__(self, protocol: Any) -> Any:
        return (resolve_name, (self.home,)) if self.home else super().__reduce_ex__(protocol)

    def __call__(
        self, shape: Shape, *operands: ArrayLike, node: type["RoutineCall"] | None = None
    ) -> Any:
        """The result, of this shape. It is NaN where LAPACK fails."""
        tape, values = current(), [lift(operand) for operand in operands]
        call = (node or RoutineCall)(self, shape, tuple(value.shape for value in values))
        return Traced(tape, call(tape.graph, *[value.slots for value in values]).reshape(shape))


@dataclass(frozen=True)
class RoutineCall(Node):
    routine: Routine
    shape: Shape
    shapes: tuple[Shape, ...]

    @property
    def size(self) -> int:  # type: ignore[override]
        return math.prod(self.shape)

    def split(self, flat: Any) -> list[Any]:
        parts, start = [], 0
        for shape in self.shapes:
            parts.append(flat[start : (start := start + math.prod(shape))].reshape(shape))
        return parts

    def value(self, *operands: Array) -> Any:
        try:
            return np.ravel(self.routine.function(*self.split(operands[0])))
        except np.linalg.LinAlgError:
            return np.nan

    def _applied(
        self, rule: Any, graph: Graph, block: Block, extra: list[Indices], wanted: Any = None
    ) -> Indices:
        tape, result = Tape(graph), np.reshape(block.results, self.shape)
        with using(tape):
            slots = (result, *self.split(block.operands[0]), *extra)
            found = rule(*[Traced(tape, part) for part in slots])
            parts: Any = found if type(found) is tuple else (found,)
            if callable(parts[0]):
                pairs = zip(parts, self.split(wanted), strict=True)
                parts = [part() if mask.any() else np.zeros(mask.shape) for part, mask in pairs]
            return np.concatenate([lift(part).flat_slots for part in parts])

    def push(self, graph: Graph, block: Block, tangents: Indices) -> Indices:
        pushed = np.full((len(tangents), self.size), ZERO)
        for i, row in enumerate(tangents):
            if self.routine.push is not None and not is_zero(row):
                pushed[i] = self._applied(self.routine.push, graph, block, self.split(row))
        return pushed

    def pull(self, graph: Graph, block: Block, cotangents: Indices, wanted: Any) -> Indices:
        pulled = np.full((len(cotangents), len(wanted)), ZERO)
        if self.routine.pull is None:
            probe = pulled[:1].copy()
            probe[0, wanted] = inputs = independent(graph, probe[0, wanted])
            start = len(graph.blocks)
            outputs = self.push(graph, block, probe)[0]
            pulled[:, wanted] = reverse(graph, start, inputs, cotangents, outputs)
            return pulled
        for i, row in enumerate(cotangents):
            if not is_zero(row):
                pulled[i] = self._applied(
                    self.routine.pull, graph, block, [row.reshape(self.shape)], wanted
                )
        return pulled


def linear(x: Any, shape: Shape, function: Callable[[Any], Any], transposed: Any) -> Any:
    """A fixed linear map of `x` to this shape, given with its transpose as plain functions."""
    if is_zero(x.slots):
        return lift(np.zeros(shape))
    routine = Routine(
        function,
        lambda y, x, dx: linear(dx, shape, function, transposed),
        lambda y, x, g: (linear(g, x.shape, transposed, function),),
    )
    return routine(shape, x)


def _scatter(values: Array, index: Array, like: Any) -> Any:
    inside = (index >= 0) & (index < len(like))
    return np.bincount(index[inside].astype(np.intp), values[inside], len(like))


def _nothing(like: Any) -> Any:
    return np.zeros(like.shape)


GATHER: Routine = Routine(
    TAKE.value,
    lambda y, table, index, d, _: GATHER(y.shape, d, index),
    lambda y, table, index, g: (SCATTER(table.shape, g, index, _nothing(table)), _nothing(index)),
)
SCATTER: Routine = Routine(
    _scatter,
    lambda y, values, index, like, d, *_: SCATTER(y.shape, d, index, like),
    lambda y, values, index, like, g: (GATHER(index.shape, g, index), _nothing(index), like),
)
