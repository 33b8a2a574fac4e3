"""Taint tracking for text made of traced values: it may be shown, but must not act on a result.

A string cannot carry a derivative, so the tape notes each number that is spelled. Text that holds
one is refused as a key, in a comparison, and by library code that makes anything but text of it.
"""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ..errors import TraceError, user_place
from ..graph.graph import SYMBOLIC, Slots
from .input_output import is_input, is_output, is_saving
from .tape import Tape, TextOrigin, active, refuse

UNKNOWN = "<traced>"  # How a model's time and state are spelled.
_NUMBER = re.compile(rf"{UNKNOWN}|\d*\.\d+|\d+\.(?!\w)|(?<![\w.])\d+(?![\d.])")
_CARRIERS = {"len", "enumerate", "zip", "iter", "reversed", "isinstance", "setattr", "open"}


def spelled(tape: Tape, slots: Slots, text: str) -> str:
    """Note that `text` spells the values in these slots."""
    if tape.derivatives or tape.paths is not None:
        tape.texts |= dict.fromkeys(_NUMBER.findall(text), TextOrigin(slots, user_place()))
    return text


def _strings(value: object) -> Iterator[str]:
    if type(value) is str:
        yield value
    elif type(value) in (tuple, list, dict):
        for item in value.items() if type(value) is dict else value:  # type: ignore[attr-defined]
            yield from _strings(item)


def _origin(tape: Tape, value: object) -> str | None:
    """Where a text in `value` was made of a value that a solver or a derivative would move."""
    for text in _strings(value):
        for slots, place in filter(None, map(tape.texts.get, _NUMBER.findall(text))):
            if tape.graph.level(slots) == SYMBOLIC or tape.differentiates(slots):
                return place
    return None


def _refusal(origin: str) -> TraceError:
    return refuse(
        f"text that was made of a traced value, at {origin}, is used here, and has lost what it "
        "depends on",
        "Use the number itself, also as a key. Wrap a program that needs text in rd.opaque",
    )


def compared(value: Any) -> Any:
    """A value that is compared or looked up."""
    if type(value) in (str, tuple) and (tape := active()) is not None and tape.texts:  # noqa: SIM102
        if origin := _origin(tape, value):
            raise _refusal(origin)
    return value


def reading(tape: Tape, name: object = None) -> None:
    """Call before a file is read. Such text may have gone into it, or into what wrote it."""
    if origin := tape.written or _origin(tape, name):
        raise _refusal(origin)


def call_minding_text(plain: Any, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call the traced form of the library function `plain`."""
    if (tape := active()) is None or not tape.texts:
        return call(*args, **kwargs)
    if tape.written and is_input(plain):
        reading(tape)
    owner = getattr(plain, "__self__", None)
    origin = _origin(tape, (owner if type(owner) is str else None, args, kwargs))
    if origin is None or getattr(plain, "__name__", "") in _CARRIERS:
        return call(*args, **kwargs)
    try:
        if _origin(tape, result := call(*args, **kwargs)):
            return result
    except Exception as error:
        raise _refusal(origin) from error
    raise _refusal(origin)


def _writes_a_file(function: object, options: dict[str, Any]) -> bool:
    stream = getattr(function, "__self__", function) if is_saving(function) else options.get("file")
    return not any(stream is console for console in (None, sys.stdout, sys.stderr))


def show(plain: object, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that prints, logs or draws text, or writes it to a file."""
    if (tape := active()) is None:
        return call(*args, **kwargs)
    if tape.muted is not None and is_output(plain):
        tape.muted.append(plain)
        return None
    tape.interact()
    if _writes_a_file(plain, kwargs):
        before = dict(tape.texts)
        result = call(*args, **kwargs)
        new = [text for text, spelling in tape.texts.items() if before.get(text) is not spelling]
        tape.written = tape.written or _origin(tape, (new, args, kwargs))
        return result
    texts, tape.texts = tape.texts, {}  # What is spelled on the way cannot come back.
    try:
        return call(*args, **kwargs)
    finally:
        tape.texts = texts


@contextmanager
def muted(tape: Tape) -> Iterator[list[object]]:
    """Hold back the output of code that will run again for it, and collect its calls."""
    before, tape.muted = tape.muted, []
    try:
        yield tape.muted
    finally:
        tape.muted = before
