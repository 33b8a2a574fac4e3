"""Threads for loops over elements, and none for BLAS, whose sums would depend on their number."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

from ..errors import DataError


def thread_count() -> int:
    """The environment's RETRODICT_THREADS, or else the cores that this process may use."""
    if text := os.environ.get("RETRODICT_THREADS"):
        if not text.isdecimal() or int(text) < 1:
            raise DataError(f"RETRODICT_THREADS is {text!r}. Set it to a whole number from 1 up.")
        return int(text)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """One for each process, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(threads, "retrodict")


def together(tasks: Sequence[Callable[[], None]]) -> None:
    """Run the first task in this thread, and the others beside it if there are threads."""
    threads = thread_count() if len(tasks) > 1 else 1
    others = [_pool(os.getpid(), threads).submit(task) for task in tasks[1:] if threads > 1]
    for task in tasks[: len(tasks) - len(others)]:
        task()
    for other in others:
        other.result()


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  Only libraries that are loaded can be found.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


_LOCK = threading.Lock()
_LIMITS: list[Any] = []  # One entry for each caller inside; the first restores the setting.


@contextmanager
def serial_blas() -> Iterator[None]:
    with _LOCK:
        _LIMITS.append(None if _LIMITS else _blas().limit(limits=1))
    try:
        yield
    finally:
        with _LOCK:
            if (limit := _LIMITS.pop()) is not None:
                limit.restore_original_limits()
