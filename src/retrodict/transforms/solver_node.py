"""A solver as one node of the graph, with its own forward and adjoint rules.

It is what `custom_jvp` and `custom_vjp` are to JAX, or a block to pyadjoint. A subclass states its
mathematics on plain arrays: `solve`, `forward` and `adjoint`. This module turns those into blocks,
and memoises the last solve, so that a derivative finds the solver's *tape* (its factorisation, or
its saved steps) without solving again.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from threading import get_ident
from typing import Generic, NamedTuple, NoReturn, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..errors import TraceError
from ..graph.graph import ZERO, Block, Floats, Graph, Indices
from ..graph.structure import Node

T = TypeVar("T")  # A solver's tape.


class Seeds(NamedTuple):
    """Tangents of a solver's inputs, or cotangents of its results, without structural zeros."""

    values: Floats  # A row for each direction, and a column for each of `columns`.
    columns: Indices  # In rising order.
    width: int  # The number of all columns.

    def dense(self) -> Floats:
        """With all columns."""
        rows = np.zeros((len(self.values), self.width))
        rows[:, self.columns] = self.values
        return rows


@dataclass
class _Memoised(Generic[T]):
    """One solve."""

    key: bytes  # Its inputs.
    tape: T
    results: Floats | None = None  # Until an evaluation of the node has taken them.


class SolverNode(Node, Generic[T]):
    """A subclass sets `size`, and defines `solve`, `forward` and `adjoint`.

    Those rules give first derivatives only. A solver that has better ones overrides `push`,
    `linearise` or `pull`, and still has the memo.

    Each evaluation of the node solves, so that a replay repeats its warnings and its counts of
    work. Only derivatives read the memo. It holds one solve for each thread.
    """

    statuses = 0  # How many of the last results are counts or flags, which have no derivatives.
    first_order_only = "this solver has first derivatives only. Take differences of the gradient."

    def solve(self, inputs: Floats) -> tuple[Floats, T]:
        """The results, and the tape: whatever their derivatives need."""
        raise NotImplementedError

    def forward(self, inputs: Floats, tangents: Seeds) -> Floats:
        """For each row of tangents of the inputs, those of the results before the statuses."""
        raise NotImplementedError

    def adjoint(self, inputs: Floats, cotangents: Seeds, wanted: NDArray[np.bool_]) -> Floats:
        """For each row of cotangents, those of all inputs. Only the `wanted` ones are read."""
        raise NotImplementedError

    def recycle(self, tape: T) -> None:
        """Is given each tape that the memo drops, in case the next solve can use its memory."""

    @contextmanager
    def tape(self, inputs: Floats) -> Iterator[T]:
        """The tape for these inputs: almost always that of the last solve, or else of a new one.

        No other thread has it meanwhile. After an exception, such as Ctrl-C, it is forgotten.
        """
        key = inputs.tobytes()
        # A pullback may be called on another thread than its forward pass was.
        owners = [thread for thread, entry in self._memo.copy().items() if entry.key == key]
        owner = get_ident() if get_ident() in owners or not owners else owners[0]
        entry = self._take(owner, lambda entry: entry.key == key)
        entry = entry or _Memoised(key, self.solve(inputs)[1])
        yield entry.tape
        self._memo[owner] = entry

    def remember(self, inputs: Floats, results: Floats, tape: T) -> None:
        """Let a solve that has been done already stand for the node's next evaluation."""
        self._memo[get_ident()] = _Memoised(inputs.tobytes(), tape, results)

    @cached_property
    def _memo(self) -> dict[int, _Memoised[T]]:
        """The last solve of each thread."""
        return {}

    def _take(self, thread: int, serves: Callable[[_Memoised[T]], bool]) -> _Memoised[T] | None:
        """Remove a thread's entry. One that does not serve is freed before the next solve."""
        if (entry := self._memo.pop(thread, None)) is None or serves(entry):
            return entry
        self.recycle(entry.tape)
        return None

    def value(self, *operands: Floats) -> Floats:
        key = operands[0].tobytes()
        entry = self._take(get_ident(), lambda e: e.results is not None and e.key == key)
        if entry is None or entry.results is None:
            results, tape = self.solve(operands[0])
        else:
            results, tape = entry.results, entry.tape
        self._memo[get_ident()] = _Memoised(key, tape)
        return results

    def push(self, graph: Graph, block: Block, tangents: Indices) -> Indices:
        pushed = self._apply(self.forward, graph, block, tangents, self.size - self.statuses)
        return np.pad(pushed, [(0, 0), (0, self.statuses)], constant_values=ZERO)

    def pull(
        self, graph: Graph, block: Block, cotangents: Indices, wanted: NDArray[np.bool_]
    ) -> Indices:
        seeds = cotangents[:, : self.size - self.statuses]
        return self._apply(partial(self.adjoint, wanted=wanted), graph, block, seeds, len(wanted))

    def derivative(self, rule: Callable[[Floats], Floats], size: int, columns: Indices) -> Node:
        """The node that applies a rule to the inputs and rows of seeds with these columns."""
        return _FirstDerivative(rule, size, self.first_order_only)

    def _apply(
        self,
        rule: Callable[[Floats, Seeds], Floats],
        graph: Graph,
        block: Block,
        seeds: Indices,
        width: int,
    ) -> Indices:
        """Add a block that applies a rule to the rows of seeds that are not all zero."""
        derivatives, rows = np.full((len(seeds), width), ZERO), seeds.any(axis=1)
        if count := int(np.count_nonzero(rows)):
            columns, inputs = np.flatnonzero(seeds.any(axis=0)), len(block.operands[0])
            given = seeds.shape[1]

            def evaluate(flat: Floats) -> Floats:
                return rule(flat[:inputs], Seeds(flat[inputs:].reshape(count, -1), columns, given))

            node = self.derivative(evaluate, count * width, columns)
            slots = node(graph, block.operands[0], seeds[np.ix_(rows, columns)])
            derivatives[rows] = slots.reshape(count, width)
        return derivatives


class _FirstDerivative(Node):
    """A forward or adjoint rule, from a solver's inputs and rows of seeds."""

    def __init__(self, evaluate: Callable[[Floats], Floats], size: int, refusal: str) -> None:
        self.evaluate, self.size, self.refusal = evaluate, size, refusal

    def value(self, *operands: Floats) -> Floats:
        return self.evaluate(operands[0]).ravel()

    def push(self, *arguments: object) -> NoReturn:
        raise TraceError(self.refusal)

    def pull(self, *arguments: object) -> NoReturn:
        raise TraceError(self.refusal)
