"""Users' exception handlers, which must see what they would see on plain values, and no more."""

from collections.abc import Iterator
from contextlib import contextmanager
from traceback import walk_tb

import numpy as np

from ..errors import TraceError, is_library
from ..graph.graph import CONSTANT, SYMBOLIC, Indices
from .array import has_traced
from .blame import CURE, is_raised_on_purpose, place_of
from .rewrite import HOOKS
from .tape import OPAQUE, Tape, active, refuse


@contextmanager
def handling() -> Iterator[None]:
    """Run code whose exceptions users' code may catch, such as the body of a `try`."""
    if (tape := active()) is None:
        yield
        return
    tape.handlers += 1
    start, raising = tape.graph.size, tape.raising
    tape.raising |= "raise" in np.geterr().values()
    try:
        yield
    except TraceError as error:
        tape.refusal = tape.refusal or error
        raise
    except (RecursionError, MemoryError) as error:  # Tracing takes more of both.
        raise refuse(f"tracing this code raised {error!r}", f"Use less of it, {OPAQUE}") from None
    except TypeError as error:
        if _is_unjudged(error):
            cause = f"{error!r} may have been raised only because a value is traced"
            raise refuse(cause, CURE, place_of(error.__traceback__)) from error
        raise
    finally:
        tape.handlers -= 1
        raised, tape.raising = tape.raising, raising
    if raised:
        _refuse_floating_point_errors(tape, np.arange(start, tape.graph.size))


def _is_unjudged(error: Exception) -> bool:
    """Whether it comes of code that holds traced values, and whose calls tracing did not see."""
    frames = [frame for frame, _ in walk_tb(error.__traceback__)]
    frames = [frame for frame in frames if not is_library(frame.f_code.co_filename)]
    if not frames or "genuine" in vars(error) or is_raised_on_purpose(error):
        return False
    return HOOKS not in frames[-1].f_code.co_freevars and has_traced(dict(frames[-1].f_locals))


def _refuse_floating_point_errors(tape: Tape, slots: Indices) -> None:
    """Traced arithmetic never raises them, so it must not have met one that a handler awaits."""
    graph = tape.graph
    slots = slots[graph.levels[slots] > CONSTANT]
    if graph.level(slots) == SYMBOLIC or not np.isfinite(graph.value(slots)).all():
        raise refuse(
            "NumPy is set to raise FloatingPointError inside a `try`, and traced arithmetic does "
            "not raise it",
            "Test the operand or the result instead, as with np.isfinite",
        )
    tape.replayable = False
