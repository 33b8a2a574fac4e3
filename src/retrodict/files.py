"""Writing results so that a reader, or a crash, never meets half a file."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from .errors import DataError

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A name beside `path` for a library to write to. The finished file is moved into place.

    A link is followed. A file that is replaced keeps its permissions.
    """
    target = Path(os.path.realpath(Path(path).expanduser()))
    temporary = target.parent / f".retrodict-{os.urandom(6).hex()}.tmp"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.exists():
            temporary.touch(0o600)  # The contents may be private, also while they are written.
        yield temporary
        with open(temporary, "rb+") as stream:
            if target.exists():
                _inherit(temporary, target)
            os.fsync(stream.fileno())
        os.replace(temporary, target)
    except OSError as error:
        raise DataError(f"Cannot write {path}: {error.strerror or error}.") from None
    finally:
        with suppress(OSError):
            temporary.unlink()


def _inherit(new: Path, old: Path) -> None:
    """Give a file the owner, group, mode and access list of the one that it replaces."""
    before = old.stat()
    if hasattr(os, "chown"):
        with suppress(OSError):  # Only a member may set the group, and only root the owner.
            os.chown(new, -1, before.st_gid)
            os.chown(new, before.st_uid, -1)
    with suppress(PermissionError):  # Some file systems, such as FAT, have no permissions.
        shutil.copystat(old, new)
        if new.stat().st_gid != before.st_gid:  # One group's rights must not pass to another.
            new.chmod(stat.S_IMODE(before.st_mode) & ~stat.S_IRWXG)
        os.utime(new)  # `copystat` has also copied the times.


def save_figure(figure: "Figure", path: str | os.PathLike[str]) -> None:
    """Write a figure atomically, in the format that the suffix names."""
    kind = Path(path).suffix.lower().removeprefix(".") or "png"
    if kind not in figure.canvas.get_supported_filetypes():
        raise DataError(f"Cannot save a plot as {path}. End its name with .png, .svg or .pdf.")
    with replacing(path) as temporary:
        figure.savefig(temporary, format=kind, dpi=130)
