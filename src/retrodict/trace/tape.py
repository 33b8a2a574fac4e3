"""The trace in progress. Nested transforms, and the models of their solvers, share one graph."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import TraceError, user_place
from ..graph.graph import Graph

if TYPE_CHECKING:
    from .branches import Paths


class Tape:
    """A graph, and what tracing needs to know while it is written."""

    def __init__(self) -> None:
        self.graph = Graph()
        self.open = True
        self.derivatives = 0  # How many derivative transforms are running.
        self.replayable = True
        self.refusal: TraceError | None = None
        # Plain arrays that were assigned traced values: by id, the array, its contents, its slots.
        self.shadows: dict[int, tuple[np.ndarray, np.ndarray, np.ndarray]] = {}
        self.promoted = False  # Whether one of them held integers.

        # While a model is traced, with no values for its time and state:
        self.paths: Paths | None = None
        self.unmerged: set[Any] = set()
        self.merged: dict[int, tuple[Any, ...]] = {}
        self.failures: list[tuple[int, str]] = []

    def touch(self, container: Any) -> None:
        """Call before changing an array of slots, a list or a dict."""
        if self.paths is not None:
            self.paths.touch(container)

    def drop_shadows(self, keep: int = 0) -> None:
        while len(self.shadows) > keep:
            array, contents, _ = self.shadows.popitem()[1]
            array[...] = contents


_ACTIVE: ContextVar[Tape | None] = ContextVar("tape", default=None)
active = _ACTIVE.get


def current() -> Tape:
    tape = active()
    assert tape is not None
    return tape


@contextmanager
def recording() -> Iterator[Tape]:
    """The active tape, or else a new one for as long as the context lasts."""
    if (tape := active()) is not None:
        yield tape
        return
    tape = Tape()
    token = _ACTIVE.set(tape)
    try:
        yield tape
    finally:
        tape.open = False
        tape.drop_shadows()
        _ACTIVE.reset(token)


@contextmanager
def suspended() -> Iterator[None]:
    """Run code on plain values, as if nothing were being traced."""
    token = _ACTIVE.set(None)
    try:
        yield
    finally:
        _ACTIVE.reset(token)


OPAQUE = "or wrap the function that needs plain numbers in rd.opaque"


def refuse(cause: str, cure: str, place: str | None = None) -> TraceError:
    """An error at the running line of users' code. It ends the trace even if that code catches it."""
    error = TraceError(f"{place or user_place()}: {cause}. {cure}.")
    if (tape := active()) is not None and tape.refusal is None:
        tape.refusal = error
    return error


@contextmanager
def users_code(tape: Tape) -> Iterator[None]:
    """Raise any refusal that the code inside swallowed, or that NumPy turned into another error."""
    try:
        yield
    except Exception as error:
        refusal, tape.refusal = tape.refusal, None
        if refusal is None or refusal is error:
            raise
        raise refusal from None
    refusal, tape.refusal = tape.refusal, None
    if refusal is not None:
        raise refusal
