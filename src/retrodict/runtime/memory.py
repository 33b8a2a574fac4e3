"""The refusal of work that cannot fit in memory, before it starts."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..errors import DataError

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

    return min([int(psutil.virtual_memory().available), *_left_in_groups()])


def size_text(size: float) -> str:
    unit, scale = ("TB", 1e12) if size >= 1e12 else ("GB", 1e9) if size >= 1e9 else ("MB", 1e6)
    return f"{size / scale:,.1f} {unit}"


def check_memory(size: float, what: str, cure: str) -> None:
    """Raise DataError unless `what` can have `size` more bytes."""
    if size > SURELY_FITS and size > (limit := memory_limit()):
        raise DataError(
            f"{what} would need {size_text(size)} of memory, and {size_text(limit)} is "
            f"available. {cure}."
        )
