"""Tasks on threads or on a Dask cluster, with results that do not depend on where they ran.

BLAS gets no threads, because its sums would depend on their number.
"""

import os
import pickle
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, TypeVar
from uuid import uuid4

from ..errors import DataError

T = TypeVar("T")
R = TypeVar("R")

_TASK = threading.local()  # Inside a task of `in_order`, `abandoned` is set.


def thread_count() -> int:
    """The environment's RETRODICT_THREADS, or else the cores that this process may use.

    Inside a task of `in_order` it is 1: the other cores have tasks of their own.
    """
    if hasattr(_TASK, "abandoned"):
        return 1
    if text := os.environ.get("RETRODICT_THREADS"):
        if not text.isdecimal() or int(text) < 1:
            raise DataError(f"RETRODICT_THREADS is {text!r}. Set it to a whole number from 1 up.")
        return int(text)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(process: int, threads: int, name: str = "retrodict") -> ThreadPoolExecutor:
    """One for each process, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(threads, name)


def together(tasks: Sequence[Callable[[], None]]) -> None:
    """Run the first task in this thread, and the others beside it if there are threads."""
    threads = thread_count() if len(tasks) > 1 else 1
    others = [_pool(os.getpid(), threads).submit(task) for task in tasks[1:] if threads > 1]
    for task in tasks[: len(tasks) - len(others)]:
        task()
    for other in others:
        other.result()


def check_client(client: Any) -> None:
    if client is not None and not all(hasattr(client, name) for name in ("submit", "nthreads")):
        raise DataError(
            f"client must be a dask.distributed.Client, not {client!r:.60}. Pass "
            "Client(cluster) or Client(address), or None for this machine's cores."
        )
    if client is not None and client.status in ("closing", "closed"):
        raise DataError("the Dask client is closed. Use it inside its `with`, or open another.")


def in_order(
    function: Callable[[T], R], items: Iterable[T], client: Any = None
) -> Generator[R, None, None]:
    """`function` of each item, computed on threads or by a Dask client, in the items' order.

    The first task in that order that raises, raises here. Then, at Ctrl-C, and when the generator
    is closed, tasks that have not begun are dropped, and those on threads end at their next
    `checkpoint`. With a client, the function and the items are pickled, and a task whose worker
    dies runs again on another.
    """
    check_client(client)
    items = list(items)
    if client is not None:
        yield from _on_cluster(function, items, client)
    elif len(items) < 2 or (threads := thread_count()) < 2:
        yield from map(function, items)
    else:
        # A pool of their own, so that long tasks never keep those of `together` waiting.
        pool, abandoned = _pool(os.getpid(), threads, "retrodict-task"), threading.Event()
        try:
            yield from pool.map(partial(_as_task, function=function, abandoned=abandoned), items)
        finally:
            abandoned.set()


def checkpoint() -> None:
    """Ends a task whose result is no longer wanted. Ctrl-C itself reaches only the main thread."""
    if hasattr(_TASK, "abandoned") and _TASK.abandoned.is_set():
        raise CancelledError


def _as_task(item: T, function: Callable[[T], R], abandoned: threading.Event | None = None) -> R:
    _TASK.abandoned = abandoned or threading.Event()
    try:
        return function(item)
    finally:
        del _TASK.abandoned


def _on_cluster(function: Callable[[T], R], items: list[T], client: Any) -> Iterator[R]:
    # The function travels once, as the result of a task: scattered data would die with a worker.
    # Closures keep Dask from looking for tasks and keys inside the items.
    def submit(item: T) -> Any:
        return client.submit(lambda f: _as_task(item, f), shared, key=f"retrodict-{uuid4().hex}")

    import cloudpickle  # It comes with Dask.

    try:
        pickled = cloudpickle.dumps(function)
    except (TypeError, pickle.PicklingError) as error:
        raise DataError(
            f"the model cannot be sent to the cluster's workers: {error}. Make that object inside "
            "the function that uses it, or put the function in a module that the workers import."
        ) from None
    shared = client.submit(lambda: pickle.loads(pickled), key=f"retrodict-{uuid4().hex}")
    futures: deque[Any] = deque()
    try:
        futures.extend(map(submit, items))
        while futures:
            yield futures[0].result()
            futures.popleft()
    finally:
        if futures and client.status == "running":
            client.cancel(list(futures))


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  Only libraries that are loaded can be found.
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


_LOCK = threading.Lock()
_LIMITS: list[Any] = []  # One entry for each caller inside; the first restores the setting.


def _release_blas() -> None:
    """From threadpoolctl 3.8, a thread that sets OpenBLAS's limit is the only one that then can."""
    for library in _blas().lib_controllers:
        if hasattr(library, "clear_controlling_thread"):
            library.clear_controlling_thread()


@contextmanager
def serial_blas() -> Iterator[None]:
    with _LOCK:
        _LIMITS.append(None if _LIMITS else _blas().limit(limits=1))
        _release_blas()
    try:
        yield
    finally:
        with _LOCK:
            if (limit := _LIMITS.pop()) is not None:
                limit.restore_original_limits()
                _release_blas()
