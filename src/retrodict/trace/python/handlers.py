"""Users' exception handlers, which must see what they would see on plain values, and no more."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from traceback import walk_tb
from types import CodeType
from typing import Any

import numpy as np

from ...errors import TraceError, is_library, user_frame
from ...graph.graph import SYMBOLIC, Block, joined
from ..array import Traced, concrete, has_traced
from ..blame import CURE, is_raised_on_purpose, place_of
from ..symbolic.branches import is_finite
from ..tape import OPAQUE, Tape, active, refuse
from .rewrite import HOOKS, is_instrumented


@contextmanager
def handling(code: CodeType | None = None) -> Iterator[None]:
    """Run code whose exceptions users' code may catch, such as the body of a `try`."""
    if (tape := active()) is None:
        yield
        return
    code = code or user_frame()[0].f_code
    tape.handlers += 1
    start, raising = len(tape.graph.blocks), tape.raising
    tape.raising |= "raise" in np.geterr().values() or _awaits_warnings(code)
    try:
        yield
    except Exception as error:
        caught(error)
        raise
    finally:
        tape.handlers -= 1
        raised, tape.raising = tape.raising, raising
    if raised:
        _refuse_floating_point_errors(tape, tape.graph.blocks[start:], code)


def caught(error: Any) -> Any:
    """An exception that a handler is about to see. If tracing caused it, the trace is refused."""
    if (tape := active()) is None:
        pass
    elif isinstance(error, TraceError):
        tape.refusal = tape.refusal or error
    elif isinstance(error, RecursionError | MemoryError):  # Tracing takes more of both.
        refuse(f"tracing this code raised {error!r}", f"Use less of it, {OPAQUE}")
    elif isinstance(error, TypeError) and _is_unjudged(error):
        cause = f"{error!r} may have been raised only because a value is traced"
        refuse(cause, CURE, place_of(error.__traceback__)).__cause__ = error
    return error


def _awaits_warnings(code: CodeType) -> bool:
    """Whether NumPy's warnings are errors, and this code shows that it knows."""
    names = {"Warning", "RuntimeWarning", "simplefilter", "filterwarnings"} & {*code.co_names}
    actions = (
        action for action, _, kind, *_ in warnings.filters if issubclass(RuntimeWarning, kind)
    )
    return bool(names) and "error" in (next(actions, None), *code.co_consts)


def _is_unjudged(error: Exception) -> bool:
    """Whether it comes of code that holds traced values, and whose calls tracing did not see."""
    frames = [frame for frame, _ in walk_tb(error.__traceback__)]
    frames = [frame for frame in frames if not is_library(frame.f_code.co_filename)]
    if not frames or "genuine" in vars(error) or is_raised_on_purpose(error):
        return False
    code = frames[-1].f_code
    is_followed = HOOKS in code.co_freevars or is_instrumented(code)
    return not is_followed and has_traced(dict(frames[-1].f_locals))


def _refuse_floating_point_errors(tape: Tape, blocks: list[Block], code: CodeType) -> None:
    """Traced arithmetic never raises them, so it must not have met one that a handler awaits.

    In the model of a solve inside the `try`, it is the solver that meets them.
    """
    graph = tape.graph
    slots = joined(np.ravel(block.results) for block in blocks if block.op.elementwise)
    known = slots[graph.levels[slots] < SYMBOLIC]
    in_model = tape.paths is not None and len(known) < len(slots)
    if in_model or not concrete(is_finite(Traced(tape, known))).all():
        frame = user_frame()[0]
        raise refuse(
            "NumPy is set to raise FloatingPointError or RuntimeWarning inside a `try`, and traced "
            "arithmetic does not raise it",
            "Test the operand or the result instead, as with np.isfinite",
            f"{code.co_filename}:{frame.f_lineno if frame.f_code is code else code.co_firstlineno}",
        )
