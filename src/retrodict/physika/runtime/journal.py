"""The journal of side effects: what code draws and prints while it is recorded.

The random numbers become inputs of the recording, and the printed lines outputs, so that a replay
draws and prints anew.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...graph.graph import VARIABLE, Indices
from ...trace.array import from_flat
from ...trace.tape import Tape, active
from .display import shown
from .values import Value, copied, is_numeric

Draw = tuple[np.random.Generator, str, int]  # A generator, its method, and how many numbers.


@dataclass
class Journal:
    tape: Tape
    draws: list[Draw] = field(default_factory=list)
    noise: list[Indices] = field(default_factory=list)
    lines: list[Any] = field(default_factory=list)
    complete: bool = True  # False if something has happened that a replay would not repeat.
    rewind: tuple[Any, Any] | None = None  # The generator, and its state before the first draw.


_JOURNAL: ContextVar[Journal | None] = ContextVar("journal", default=None)


@contextmanager
def journaled(tape: Tape) -> Iterator[Journal]:
    """Note the draws and lines on this tape. Afterwards they have yet to happen."""
    token = _JOURNAL.set(journal := Journal(tape))
    try:
        yield journal
    finally:
        _JOURNAL.reset(token)
        if journal.rewind:
            journal.rewind[0].state = journal.rewind[1]


def noise(random: np.random.Generator, method: str, shape: tuple[int, ...]) -> Any:
    """Numbers from the generator's method `random` or `standard_normal`."""
    journal = _JOURNAL.get()
    if journal is not None and journal.rewind is None:
        journal.rewind = random.bit_generator, random.bit_generator.state
    numbers = getattr(random, method)(shape)
    if journal is None:
        return numbers
    count = numbers.size
    if journal.draws and journal.draws[-1][1] == method:  # One draw gives the same numbers as two.
        count += journal.draws.pop()[2]
    journal.draws.append((random, method, count))
    journal.noise.append(journal.tape.graph.source(numbers.ravel(), VARIABLE))
    return from_flat(journal.tape, journal.noise[-1], shape, "f") if active() else numbers


@contextmanager
def attempt(draws: list[Draw]) -> Iterator[None]:
    """Take these draws back, if the replay that makes them fails."""
    if not draws:
        yield
        return
    generator, journal = draws[0][0].bit_generator, _JOURNAL.get()
    state, noted = generator.state, journal and (journal.draws[:], len(journal.noise))
    try:
        yield
    except Exception:
        generator.state = state
        if journal and noted:
            journal.draws[:], journal.noise[noted[1] :] = noted[0], []
        raise


def show(value: Value | str) -> None:
    """Print a value, or a line that is ready."""
    if (journal := _JOURNAL.get()) is None:
        print(value if isinstance(value, str) else shown(value))
    elif is_numeric(value):
        journal.lines.append(copied(value))
    else:
        journal.complete = False
        journal.lines.append(value if isinstance(value, str) else shown(value))
