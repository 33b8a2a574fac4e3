"""Reading users' text, and writing results so that a reader or a crash never meets half a file."""

import io
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import DataError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")


def read_text(path: Path, most: int) -> str:
    """A file of up to `most` bytes in UTF-8, UTF-16 or Windows-1252, with universal newlines."""
    import chardet

    with path.open("rb") as stream:  # In pieces, since read(most) would reserve that much.
        pieces = islice(iter(lambda: stream.read(1 << 20), b""), most // (1 << 20) + 1)
        content = b"".join(pieces).removesuffix(b"\x1a")  # DOS ends a file with Ctrl-Z.
    if len(content) > most:
        raise DataError(f"{path} is longer than the limit of {most:,} bytes.")
    encoding = chardet.detect(content, max_bytes=most, include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise DataError(f"{path} is not text. Save it as UTF-8.")
    return io.TextIOWrapper(io.BytesIO(content), encoding, errors="replace").read()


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
