"""Turning whatever goes wrong in a command into one message and an exit status."""

import atexit
import os
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import typer

from ..errors import Error, is_library
from ..runtime.interrupts import abandon


@contextmanager
def reported() -> Iterator[None]:
    """Report a failure with status 1, and Ctrl-C with 130, but never a traceback."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            yield
    except BrokenPipeError:
        raise  # The reader has gone; Typer ends quietly.
    except (Exception, SystemExit, KeyboardInterrupt) as error:
        interrupted = _is_interrupt(error)
        print("Interrupted." if interrupted else f"Error: {describe(error)}", file=sys.stderr)
        if interrupted:
            atexit.register(abandon)
        raise typer.Exit(130 if interrupted else 1) from None


def _is_interrupt(error: BaseException | None) -> bool:
    """Native code and imports can wrap Ctrl-C in another error."""
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None


def _show_warning(message: Warning | str, *place: Any, **options: Any) -> None:
    print(f"Warning: {message}", file=sys.stderr)


def describe(error: BaseException) -> str:
    """The cause of an error and, if it arose in users' code, the file, line and statement."""
    if isinstance(error, SyntaxError) and error.filename:
        cause = f"{type(error).__name__}: {error.msg}"
        return _at(error.filename, error.lineno, cause, error.text)
    if isinstance(error, SystemExit):
        cause = "the model's file calls exit(). Put that under `if __name__ == '__main__':`."
    elif isinstance(error, Error):
        cause = str(error)
    else:
        cause = f"{type(error).__name__}: {error}".removesuffix(": ")
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not is_library(frame.filename) and not frame.filename.startswith("<")
    ]
    if not frames or f"{frames[-1].filename}:" in cause:
        return cause
    # The user can act on a line of their own, not on one inside a package that they call.
    own = [frame for frame in frames if f"-packages{os.sep}" not in frame.filename] or frames
    return _at(own[-1].filename, own[-1].lineno, cause, own[-1].line)


def _at(file: str, line: int | None, cause: str, statement: str | None) -> str:
    quoted = f"\n    {statement.strip()}" if statement and statement.strip() else ""
    return f"{file}{f':{line}' if line else ''}: {cause}{quoted}"
