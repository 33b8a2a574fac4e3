"""The refusal of work that cannot fit in memory, before it starts if that can be foreseen."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import ParamSpec, TypeVar

from ..errors import DataError

P = ParamSpec("P")
R = TypeVar("R")

SURELY_FITS = 64 << 20  # Below this nothing is looked up, so small work pays nothing.

_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By controller, for cgroup v2 and v1: the limit, the use, and the file cache that is part of it.
_FILES = {
    "": ("memory.max", "memory.current", ("active_file", "inactive_file")),
    "memory": (
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
}


class TooLarge(DataError, MemoryError):
    """Work that does not fit in memory."""


def _left_in_groups() -> Iterator[int]:
    """What each limit leaves, from this process's control group up. Linux can drop the cache."""
    with suppress(OSError, ValueError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controller, path = line.split(":", 2)
            if controller not in _FILES:
                continue
            (most, current, cached), group = _FILES[controller], Path(path.lstrip("/"))
            for folder in (_GROUPS / controller / part for part in (group, *group.parents)):
                with suppress(OSError, ValueError):  # No limit is "max", or no file.
                    limit, used = (int((folder / name).read_text()) for name in (most, current))
                    rows = map(str.split, (folder / "memory.stat").read_text().splitlines())
                    yield max(limit - used + sum(int(n) for key, n in rows if key in cached), 0)


def _left_in_process() -> Iterator[int]:
    """What `ulimit -v` and `ulimit -d` leave. They count pages that were never touched too."""
    import psutil

    process = psutil.Process()
    for name, counted in (("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")):
        if hasattr(psutil, name):  # On Linux and FreeBSD.
            limit, _ = process.rlimit(getattr(psutil, name))
            if limit != psutil.RLIM_INFINITY:
                yield max(limit - getattr(process.memory_info(), counted), 0)


def memory_limit() -> int:
    """In bytes: the environment's RETRODICT_MEMORY, in GB, or else what is free."""
    if text := os.environ.get("RETRODICT_MEMORY"):
        try:
            if (limit := int(float(text) * 1e9)) > 0:
                return limit
        except (ValueError, OverflowError):
            pass
        raise DataError(f"RETRODICT_MEMORY is {text!r}. Set it to a number of GB, such as 8.")
    import psutil

    return min([int(psutil.virtual_memory().available), *_left_in_groups(), *_left_in_process()])


def size_text(size: float) -> str:
    unit, scale = ("TB", 1e12) if size >= 1e12 else ("GB", 1e9) if size >= 1e9 else ("MB", 1e6)
    return f"{size / scale:,.1f} {unit}"


def check_memory(size: float, what: str, cure: str) -> None:
    """Raise TooLarge unless `what` can have `size` more bytes."""
    if size > SURELY_FITS and size > (limit := memory_limit()):
        raise TooLarge(
            f"{what} would need {size_text(size)} of memory, and {size_text(limit)} is "
            f"available. {cure}."
        )


def refusal(error: MemoryError) -> TooLarge:
    """Our error for an allocation that failed though no check foresaw it."""
    if isinstance(error, TooLarge):
        return error
    return TooLarge(
        f"There is not enough memory for this: {str(error).rstrip('.') or 'an allocation failed'}. "
        "Ask for fewer times, members or frames, or use a smaller model."
    )


def within_memory(function: Callable[P, R]) -> Callable[P, R]:
    """A public function that answers a failed allocation with our refusal."""

    @wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except MemoryError as error:
            raise refusal(error) from None

    return guarded
