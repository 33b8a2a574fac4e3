"""The cache of traces, by signature and path, as a tracing JIT keeps one.

A *signature* is all that is known to select a trace before it runs, such as the shapes of the
arguments. A *path* is the outcome of each branch, which only a replay shows: a trace's assumptions
raise Stale off its path. Threads may share a cache; a race costs at most one more trace.
"""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from ..graph.function import Function
from ..graph.structure import ASSUME, Node, Stale

MAX_SIGNATURES = 64
MAX_PATHS = 8  # For each signature.

T = TypeVar("T")
R = TypeVar("R")


def may_go_stale(function: Function) -> bool:
    """Whether the function holds for only one path, and raises Stale off it."""
    ops = (block.op for block in function.blocks)
    return any(op is ASSUME or (isinstance(op, Node) and op.may_go_stale) for op in ops)


class BoundedDict(dict[Hashable, T]):
    """A dict that forgets its oldest entries beyond `limit`."""

    def __init__(self, limit: int = MAX_SIGNATURES) -> None:
        self.limit = limit

    def __setitem__(self, key: Hashable, value: T) -> None:
        super().__setitem__(key, value)
        for old in list(self)[: -self.limit] if len(self) > self.limit else ():
            self.pop(old, None)


class Variants(Generic[T]):
    """The traces of one signature, each for a path, with the last to serve first."""

    def __init__(self) -> None:
        self.traces: list[T] = []  # Replaced and never changed, for the sake of other threads.
        self._misses = 0  # Calls since a trace was made or used.
        self._patience = 1

    def replay(self, attempt: Callable[[T], R]) -> R:
        """`attempt` of the first trace for which it does not raise Stale; or else, raise that."""
        traces = self.traces
        for trace in traces:
            try:
                result = attempt(trace)
            except Stale:
                continue
            if trace is not traces[0]:
                self.traces = [trace, *[other for other in traces if other is not trace]]
            self._misses, self._patience = 0, 1
            return result
        raise Stale

    def served(self) -> None:
        """End the wait that `is_due` has built up, as a replay does."""
        self._misses, self._patience = 0, 1

    def is_due(self, warm_up: int = 0) -> bool:
        """Count a call that no trace served, and say whether to trace it.

        The first `warm_up` are not. The wait doubles with each tracing, until a trace serves.
        """
        self._misses += 1
        due = self._misses >= (warm_up + 1) * self._patience
        self._patience *= 1 + due
        return due

    def add(self, trace: T, most: int = MAX_PATHS) -> None:
        self.traces, self._misses = [trace, *self.traces[: most - 1]], 0


class TraceCache(BoundedDict[Variants[T]]):
    """The traces of one function. A new signature starts with none."""

    def __missing__(self, signature: Hashable) -> Variants[T]:
        variants: Variants[T] = Variants()
        self[signature] = variants
        return variants
