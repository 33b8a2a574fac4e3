"""The errors and warnings that users can catch, and how they name places and things."""

import os
import sys
import sysconfig
import warnings
from collections.abc import Callable, Iterable
from functools import cache
from types import FrameType
from typing import Any


class Error(Exception):
    """Base of every error that Retrodict raises."""


class TraceError(Error):
    """Code that cannot be traced. The message names its file and line, and a way to write it."""


class SolveError(Error):
    """A solve that could not be finished."""


class DataError(Error, ValueError):
    """An argument, table or file that cannot be used."""


class MeshError(Error, ValueError):
    """A mesh, a mesh file or an index into a mesh that cannot be used."""


class DeviceError(Error):
    """A device that was asked for, and cannot be used."""


class GradientWarning(UserWarning):
    """A derivative that may not be valid."""


class NonFiniteGradientWarning(GradientWarning):
    """A derivative that is infinite or undefined."""


class Unmatched(DataError):
    """Equations cannot be matched with their unknowns: they are faulty, or of a higher index."""


class FailedSolveWarning(RuntimeWarning):
    """A solve that ended early. Under a derivative, that is a SolveError."""


_PACKAGE = os.path.dirname(__file__) + os.sep
_DEMOS = _PACKAGE + "demos" + os.sep
_STANDARD = sysconfig.get_path("stdlib") + os.sep
_CYTHON = (".pyx", ".pxi", ".pxd")
_LIBRARIES = {"numpy", "scipy", "pandas", "sklearn", "numba"}
_LIBRARIES |= {"matplotlib", "rich", "tqdm", "IPython", "_pytest"}


@cache
def is_library(filename: str) -> bool:
    """Whether a source file belongs to Retrodict, Python or a numerical library, not to a user."""
    if filename.startswith(_PACKAGE):
        return not filename.startswith(_DEMOS)
    folders = (getattr(sys.modules.get(name), "__path__", ()) for name in _LIBRARIES)
    if any(filename.startswith(folder + os.sep) for found in folders for folder in found):
        return True
    if "-packages" + os.sep in filename:  # That folder may lie inside the standard library's.
        return False
    is_cython = filename.startswith(("__pyx", "<stringsource")) or filename.endswith(_CYTHON)
    return is_cython or filename.startswith((_STANDARD, "<frozen "))


def is_ours(function: object) -> bool:
    """Whether Retrodict defines a function or a class."""
    namespace: Any = getattr(function, "__globals__", None)
    is_function = isinstance(namespace, dict)
    module = namespace.get("__name__") if is_function else getattr(function, "__module__", None)
    return str(module).partition(".")[0] == __package__


def user_frame() -> tuple[FrameType, int]:
    """The innermost frame of users' code, and how many frames above the caller it is."""
    frame, depth = sys._getframe(1), 0
    while frame.f_back is not None and is_library(frame.f_code.co_filename):
        frame, depth = frame.f_back, depth + 1
    return frame, depth


def user_place() -> str:
    """The line of users' code that is running, as `file:line`."""
    frame, _ = user_frame()
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line of users' code that is running."""
    warnings.warn(message, category, stacklevel=user_frame()[1] + 1)


def first_few(items: Any, most: int = 5, name: Callable[[Any], str] = str) -> str:
    """A sequence or an array for a message, as in "3, 4 and 9" or "3, 4 and 12 more"."""
    names = [*map(name, items[:most])] + [f"{len(items) - most} more"] * (len(items) > most)
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:]))) or "none"


def listing(names: Iterable[object]) -> str:
    """Names for a message: quoted, and cut short if there are many."""
    return first_few(list(names), 20, repr)
