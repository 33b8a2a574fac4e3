"""Long calls into a library, on other threads, so that Ctrl-C need not wait for them.

Such a call cannot be stopped. After Ctrl-C it runs to its end unheeded, unless the process ends.
"""

import atexit
import os
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from .parallel import checkpoint, thread_count

R = TypeVar("R")

_PATIENCE = 0.05  # Seconds between checkpoints.
_RUNNING: set[Future[Any]] = set()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_RUNNING.clear)


def aside(calls: Sequence[Callable[[], R]]) -> list[R]:
    """The results of calls that release the GIL, made side by side if there are threads."""
    if len(calls) > 1 and thread_count() == 1:
        return [aside([call])[0] for call in calls]
    futures: list[Future[R]] = [Future() for _ in calls]
    for job in zip(futures, calls, strict=True):
        # An executor's threads would not do, since Python always waits for them before it exits.
        threading.Thread(None, _fulfil, "retrodict-aside", job, daemon=True).start()
    while wait(futures, _PATIENCE).not_done:
        checkpoint()
    return [future.result() for future in futures]


def _fulfil(future: Future[R], call: Callable[[], R]) -> None:
    _RUNNING.add(future)
    try:
        future.set_result(call())
    except BaseException as error:
        future.set_exception(error)
    _RUNNING.remove(future)


def abandon() -> None:
    """End the process at once, as interrupted, if a call is still running."""
    if _RUNNING:
        try:
            sys.stdout.flush()
        finally:
            os._exit(130)


@atexit.register
def _finish() -> None:
    """A normal exit unloads BLAS, which crashes a call that is using it.

    A script that does not catch Ctrl-C ends by the signal instead, and need not wait.
    """
    if hasattr(sys, "ps1") or not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
        try:
            wait(_RUNNING.copy())
        except KeyboardInterrupt:
            abandon()
