"""The base of `Call` and `Loop`: a node that runs a graph of its own in native code.

A kernel has memory, so it serves one thread at a time. Kernels that only ever run one after the
other belong to one *workspace*, which has a single kernel for each node. So a body that is called
from a thousand places is built once, and a loop's adjoint finds the checkpoints of its loop.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Generic, Protocol, TypeAlias, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from ...graph.function import Function
from ...graph.graph import VARIABLE, ZERO, Block, Graph, Indices
from ...graph.structure import Node
from ...kernels.kernel import Kernel
from ..cache import may_go_stale

Mask: TypeAlias = NDArray[np.bool_]
K = TypeVar("K", bound="Built")
T = TypeVar("T")

WIDE = 5000  # A function of so many operations is worth compiling, if it runs often.
HOT: ContextVar[bool] = ContextVar("hot", default=False)  # Whether many repeats are to come.


class Built(Protocol):
    """A node's kernel, with whatever drives it."""

    kernel: Kernel


class Workspace:
    """Stands for a set of kernels that never run at the same time."""


_BUILDING: ContextVar[Workspace | None] = ContextVar("building", default=None)
IDLE: list[Workspace] = []  # For calls from Python, each of which borrows one.


@contextmanager
def building(workspace: Workspace) -> Iterator[None]:
    """Put the kernels of nested nodes into this workspace."""
    token = _BUILDING.set(workspace)
    try:
        yield
    finally:
        _BUILDING.reset(token)


def borrowed() -> Workspace:
    """A workspace that no other call is using. Append it to IDLE afterwards."""
    try:
        return IDLE.pop()
    except IndexError:
        return Workspace()


class Composite(Node, Generic[K]):
    """A subclass defines `build`, which makes its kernel, and `linearise` and `pull`."""

    def __init__(self, function: Function, size: int) -> None:
        self.size, self.may_go_stale = size, may_go_stale(function)
        self._kernels: WeakKeyDictionary[Workspace, K] = WeakKeyDictionary()

    def build(self, workspace: Workspace) -> K:
        raise NotImplementedError

    def built(self, workspace: Workspace) -> K:
        if (built := self._kernels.get(workspace)) is None:
            with building(workspace):
                built = self._kernels[workspace] = self.build(workspace)
        return built

    def native_among(self, shared: dict[Hashable, Workspace]) -> Kernel:
        return self.built(_BUILDING.get() or shared.setdefault(Workspace, Workspace())).kernel

    def push(self, graph: Graph, block: Block, tangents: Indices) -> Indices:
        return self.linearise(graph, block, tangents)[1]


def by_sparsity(known: dict[Hashable, T], derive: Callable[..., T], *patterns: Mask) -> T:
    """`derive(*patterns)`, made only once: a derivative for seeds with these nonzero entries."""
    key = tuple([(pattern.shape, pattern.tobytes()) for pattern in patterns])
    if (derivative := known.get(key)) is None:
        derivative = known[key] = derive(*patterns)
    return derivative


def unknowns(graph: Graph, size: int) -> Indices:
    return graph.source(np.zeros(size), VARIABLE)


def seeded(graph: Graph, pattern: Mask) -> Indices:
    """Rows of derivatives that are unknown where the pattern is true, and otherwise zero."""
    seeds = np.full(pattern.shape, ZERO)
    seeds[pattern] = unknowns(graph, int(np.count_nonzero(pattern)))
    return seeds
