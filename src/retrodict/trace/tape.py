"""The trace in progress. Nested transforms, and the models of their solvers, share one graph."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from ..errors import TraceError, user_place
from ..graph.derivatives import dependents
from ..graph.function import needed_blocks
from ..graph.graph import Graph, Indices, Slots, joined
from ..graph.operations import MOD
from ..runtime import memory
from .containers import AttributeCell
from .slots import unpack

Decisions = list[tuple[int, bool]]  # The slot of each condition, and the side that was taken.


class Shadow(NamedTuple):
    """A plain array that was assigned traced values."""

    owner: np.ndarray
    contents: np.ndarray  # What it held before.
    slots: np.ndarray
    kind: str


class Fault(NamedTuple):
    """A function of `math` in a model, which raises in Python where its `result` is not finite."""

    result: int
    reached: int  # Whether the path that calls it is taken.
    text: str


class TextOrigin(NamedTuple):
    """The values that some text was made of, and where."""

    slots: Slots
    place: str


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


class Region(ABC):
    """Code that runs once for each path through it, while its conditions have no values."""

    def __init__(self, outer: "Region | None") -> None:
        self.outer = outer
        self.taken: Decisions = []
        self.touched: dict[int, tuple[Any, Any]] = {}  # Containers, and their contents before.
        self.written: dict[int, tuple[Any, Any]] = {}  # The same, for plain arrays.
        self.spoiled = False  # Whether it has changed what cannot be changed back.

    @abstractmethod
    def decide(self, condition: int) -> bool:
        """The truth of a condition on the path that is being run."""

    @abstractmethod
    def condition(self) -> int:
        """The slot that says whether this path is the one taken."""

    @abstractmethod
    def touch(self, container: object, plain: bool = False) -> None:
        """Save a container's contents, for the next path."""

    @abstractmethod
    def restart(self, site: object) -> BaseException:
        """What to raise so that the trace starts again, with no merge at this site."""


class Tape:
    """A graph, and what tracing needs to know while it is written."""

    def __init__(self, graph: Graph | None = None) -> None:
        self.graph = graph or Graph()
        self.open = True
        self.derivatives: list[Indices] = []  # The inputs of each derivative that is running.
        self.call: object = None  # Stands for the innermost call that is recorded for replays.
        self.replayable = True
        self.pure = False  # Whether to refuse a model that has effects, or must run uncompiled.
        self.jumps = False  # Whether a guard sets off a reset, so that samples may jump.
        self.schedules: list[Any] = []  # The times of other resets. They do so if they move.
        self.rtols: list[float] = []  # Those of its solves.
        self.refusal: TraceError | None = None  # The first, which no handler can take back.
        self.handlers = 0  # How many of users' `try` statements are running.
        self.raising = False  # Whether NumPy has been set to raise errors inside one.
        self.shadows: dict[int, Shadow] = {}  # By the id of the owner.
        self.texts: dict[str, TextOrigin] = {}  # By each number in the text.
        self.written: str | None = None  # Where such text was made that has gone into a file.
        self.muted: list[object] | None = None  # If output is held back, the calls that were.
        self.seeded: dict[int, object] = {}  # The generators that it has made from a seed.
        self.on_close: list[Callable[[], None]] = []  # Each gives some container its plain values.
        self.callbacks = 0  # How many opaque calls the models have made.
        self.watches: list[Watch] = []
        self.tables: dict[int, tuple[np.ndarray, bytes, np.ndarray]] = {}  # Array, contents, slots.
        self.squares: dict[bytes, np.ndarray] = {}  # By the slots of norms, those under the root.
        # If the graph is to be compacted, a weak reference to each traced value, by its id.
        self.live: dict[int, Callable[[], Any]] | None = None

        # While a model is traced, with no values for its time and state:
        self.paths: Region | None = None
        self.unmerged: set[Any] = set()
        self.restart: BaseException | None = None
        self.aliases: dict[int, list[tuple[Any, ...]]] = {}
        self.joins: dict[int, Any] = {}  # For each merged integer, the region that merged it.
        self.failures: list[tuple[int, str]] = []
        self.faults: list[Fault] = []
        self.cells: dict[tuple[int, str], AttributeCell] = {}  # By the owner's id and the name.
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
        """Call before taking a value from a stream; from a library's own, with None."""
        if id(stream) in self.seeded:
            self.spoil()
        elif self.paths is not None:
            self.streams.setdefault(id(stream), (stream, user_place()))
        elif not isinstance(stream, Iterator):  # A snapshot knows of iterators that last.
            self.replayable = False

    def differentiates(self, slots: Slots) -> bool:
        """Whether a derivative that is running would pass through any of these slots."""
        if not self.derivatives:
            return False
        blocks = needed_blocks(self.graph, 0, [slots])[0]
        sloped = [b for b in blocks if b.op is MOD or not getattr(b.op, "jumps", False)]
        return bool(dependents(self.graph.size, sloped, joined(self.derivatives))[slots].any())

    def interact(self) -> None:
        """Call before input or output, which a replay would leave out."""
        if self.pure:
            raise refuse("the model has input or output", "Call it plainly")
        if self.paths is None:
            self.replayable = False

    def close(self) -> None:
        """Give the containers that were assigned traced values those values, as plain ones."""
        shadows = list(self.shadows.values())
        self.drop_shadows()
        for array, _, slots, kind in shadows:
            flat = slots.ravel().view(np.intp)
            array[...] = unpack(self.graph.value(flat), slots.shape, kind)
        for restore in self.on_close:
            restore()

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
        try:
            yield tape
        except TraceError as error:
            tape.refusal = tape.refusal or error
            raise
        return
    tape = Tape()
    token = _ACTIVE.set(tape)
    try:
        yield tape
        tape.close()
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


@contextmanager
def as_plain(tape: Tape) -> Iterator[None]:
    """As `suspended`, and the tape's values act as plain ones meanwhile."""
    before, tape.open = tape.open, False
    try:
        with suspended():
            yield
    finally:
        tape.open = before


OPAQUE = "or wrap the function that needs plain numbers in rd.opaque"


class Truncation(TraceError):
    """The refusal of a float that is assigned into an array of integers."""


def refuse(
    cause: str, cure: str, place: str | None = None, kind: type[TraceError] = TraceError
) -> TraceError:
    """An error at the running line of users' code. It ends the trace even if it is caught."""
    error = kind(f"{place or user_place()}: {cause}. {cure}.")
    if (tape := active()) is not None and tape.refusal is None:
        tape.refusal = error
    return error


@contextmanager
def users_code(tape: Tape) -> Iterator[None]:
    """Raise any refusal that the code inside swallowed, or that NumPy turned into another error."""
    try:
        yield
    except Exception as error:
        if tape.refusal is None or tape.refusal is error:
            raise
        raise tape.refusal from tape.refusal.__cause__
    if tape.refusal is not None:
        raise tape.refusal


@contextmanager
def forgiving(tape: Tape) -> Iterator[None]:
    """For an attempt whose failure the caller makes good: its refusal does not end the trace."""
    earlier, tape.refusal = tape.refusal, None
    try:
        yield
    except Exception:
        tape.refusal = None
        raise
    finally:
        tape.refusal = earlier or tape.refusal
