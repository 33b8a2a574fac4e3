"""Evaluating users' code at an optimiser's trial points, where it may fail or warn."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from ..errors import FailedSolveWarning, GradientWarning, SolveError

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


def _install() -> None:
    _installed.enter_context(warnings.catch_warnings())
    show = warnings.showwarning

    def route(message: Any, category: type[Warning], *place: Any, **options: Any) -> None:
        listeners = _listeners.get(threading.get_ident())
        if listeners and issubclass(category, _HELD):
            listeners[-1].append(message)
        else:
            show(message, category, *place, **options)

    warnings.showwarning = route
    for category in _HELD:
        warnings.simplefilter("always", category)
