"""Writing results so that a reader, or a crash, never meets half a file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from .errors import DataError

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A name beside `path` for a library to write to. The finished file is moved into place."""
    target = Path(os.path.realpath(Path(path).expanduser()))
    temporary = target.parent / f".retrodict-{os.urandom(6).hex()}.tmp"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        with open(temporary, "rb+") as stream:
            os.fsync(stream.fileno())
        os.replace(temporary, target)
    except OSError as error:
        raise DataError(f"Cannot write {path}: {error.strerror or error}.") from None
    finally:
        with suppress(OSError):
            temporary.unlink()


def save_figure(figure: "Figure", path: str | os.PathLike[str]) -> None:
    """Write a figure atomically, in the format that the suffix names."""
    kind = Path(path).suffix.lower().removeprefix(".") or "png"
    if kind not in figure.canvas.get_supported_filetypes():
        raise DataError(f"Cannot save a plot as {path}. End its name with .png, .svg or .pdf.")
    with replacing(path) as temporary:
        figure.savefig(temporary, format=kind, dpi=130)
