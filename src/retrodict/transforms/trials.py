"""Trial points: running users' code where an optimiser or a sampler may make it fail or warn."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from ..errors import FailedSolveWarning, GradientWarning, SolveError, TraceError, warn

# What a model raises outside its domain: `math.log(-1)` and a singular matrix are ValueErrors.
REJECTED = (SolveError, ArithmeticError, ValueError)

_HELD = (GradientWarning, RuntimeWarning)
_lock = threading.Lock()
_installed = ExitStack()
_listeners: dict[int, list[list[Warning]]] = {}  # By thread; the innermost is last.


@contextmanager
def held_warnings() -> Iterator[list[Warning]]:
    """Collect this thread's warnings about derivatives and solves, and silence NumPy's.

    They mean nothing if the point is then rejected. `warnings.catch_warnings` alone would not do,
    because threads that leave it out of order corrupt the process's filters.
    """
    held: list[Warning] = []
    thread = threading.get_ident()
    with _lock:
        if not _listeners:
            _install()
        _listeners.setdefault(thread, []).append(held)
    try:
        with np.errstate(all="ignore"):
            yield held
    finally:
        with _lock:
            _listeners[thread].pop()
            if not _listeners[thread]:
                del _listeners[thread]
            if not _listeners:
                _installed.close()


def failed_solve(held: list[Warning]) -> str | None:
    """The message of a solve that failed outside a derivative, if one did."""
    return next((str(warning) for warning in held if isinstance(warning, FailedSolveWarning)), None)


@contextmanager
def strictly() -> Iterator[None]:
    """Raise SolveError for a failed solve, which outside a derivative would only warn."""
    with held_warnings() as held:
        try:
            yield
        except Exception as error:  # It may come of the failed solve's short arrays.
            if isinstance(error, TraceError) or not failed_solve(held):
                raise
    if message := failed_solve(held):
        raise SolveError(message)
    for warning in held:
        warn(str(warning), type(warning))


def _install() -> None:
    _installed.enter_context(warnings.catch_warnings())
    show = warnings.showwarning

    def route(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
        listeners = _listeners.get(threading.get_ident())
        if listeners and isinstance(message, _HELD):
            listeners[-1].append(message)
        else:
            show(message, category, *place, **more)

    warnings.showwarning = route
    for category in _HELD:
        warnings.simplefilter("always", category)
