"""The trace in progress. Nested transforms, and the models of their solvers, share one graph."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .. import memory
from ..errors import TraceError, user_place
from ..graph.graph import Graph

if TYPE_CHECKING:
    from .branches import Paths


class Shadow(NamedTuple):
    """A plain array that was assigned traced values."""

    owner: np.ndarray
    contents: np.ndarray  # What it held before.
    slots: np.ndarray
    kind: str


class Watch(NamedTuple):
    """Opaque code that derivatives and replays call again, when what it reads may have changed."""

    what: str
    unchanged: Callable[[], bool]

    def verify(self) -> None:
        if not self.unchanged():
            raise TraceError(
                f"{self.what} no longer gives the results that it gave, and has to be called "
                "again. It is random, or something that it reads has changed since, such as a "
                "loop variable, an attribute or a library's setting. Pass that as an argument, "
                "and make any setting inside the opaque function."
            )


class Tape:
    """A graph, and what tracing needs to know while it is written."""

    def __init__(self, graph: Graph | None = None) -> None:
        self.graph = graph or Graph()
        self.open = True
        self.derivatives = 0  # How many derivative transforms are running.
        self.replayable = True
        self.jumps = False  # Whether a guard sets off a reset, so that samples may jump.
        self.schedules: list[Any] = []  # The times of other resets. They do so if they move.
        self.rtols: list[float] = []  # Those of its solves.
        self.refusal: TraceError | None = None
        self.handlers = 0  # How many of users' `try` statements are running.
        self.shadows: dict[int, Shadow] = {}  # By the id of the owner.
        self.promoted = False  # Whether one of them held integers, and now holds floats.
        self.pandas: list[tuple[Any, np.ndarray]] = []  # The index and slots of each Series used.
        self.callbacks = 0  # How many opaque calls the models have made.
        self.watches: list[Watch] = []
        self.tables: dict[int, tuple[np.ndarray, bytes, np.ndarray]] = {}  # Array, contents, slots.
        self.squares: dict[bytes, np.ndarray] = {}  # By the slots of norms, those under the root.

        # While a model is traced, with no values for its time and state:
        self.paths: Paths | None = None
        self.unmerged: set[Any] = set()
        self.restart: BaseException | None = None
        self.aliases: dict[int, tuple[Any, ...]] = {}
        self.joins: dict[int, Any] = {}  # For each merged integer, the region that merged it.
        self.failures: list[tuple[int, str]] = []
        self.streams: dict[int, tuple[Any, str]] = {}  # What it drew values from, and where.

    def touch(self, container: Any) -> None:
        """Call before changing an array of slots, a list, a dict or a closure's cell."""
        if self.paths is not None:
            self.paths.touch(container)

    def touch_plain(self, array: np.ndarray) -> None:
        """Call before writing plain numbers into a plain array."""
        if self.paths is not None and array.dtype.kind in "biufc" and array.flags.writeable:
            self.paths.touch(array, plain=True)
        elif array.flags.writeable:
            self.spoil()

    def spoil(self) -> None:
        """Call before a change that cannot be undone, such as advancing an iterator."""
        if self.paths is not None:
            self.paths.spoiled = True

    def draw(self, stream: Any) -> None:
        """Call before taking a value from a random generator or an iterator."""
        if self.paths is not None:
            self.streams.setdefault(id(stream), (stream, user_place()))

    def drop_shadows(self, keep: int = 0) -> None:
        while len(self.shadows) > keep:
            array, contents, _, _ = self.shadows.popitem()[1]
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
    except MemoryError as error:
        raise memory.refusal(error) from None
    finally:
        tape.open = False
        tape.drop_shadows()
        _ACTIVE.reset(token)


@contextmanager
def using(tape: Tape | None) -> Iterator[None]:
    token = _ACTIVE.set(tape)
    try:
        yield
    finally:
        _ACTIVE.reset(token)


def suspended() -> AbstractContextManager[None]:
    """Run code on plain values, as if nothing were being traced."""
    return using(None)


OPAQUE = "or wrap the function that needs plain numbers in rd.opaque"


def refuse(cause: str, cure: str, place: str | None = None) -> TraceError:
    """An error at the running line of users' code. It ends the trace even if it is caught."""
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
