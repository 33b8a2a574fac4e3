"""The file from which a killed minimisation resumes.

It is a NumPy .npz archive, whose checksums show damage. Its entry "header" is JSON: the format's
version, the problem that it belongs to, and the state that is not an array.
"""

import hashlib
import json
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import DataError
from ..runtime.files import replacing

FORMAT = 1
_KIND = "retrodict.minimize"


def digest(*arrays: np.ndarray) -> str:
    """A short name for these numbers, the same on every machine."""
    return hashlib.sha256(np.concatenate(arrays).astype("<f8").tobytes()).hexdigest()[:32]


class Unusable(DataError):
    """A checkpoint that cannot be resumed from. It is no failure of the function at a point."""


class Checkpoint:
    """A run's state by name: arrays, and whatever JSON holds.

    Args:
        path: The file. If it exists, it must be a checkpoint of the same problem.
        problem: What must not change between runs, by the name that a message gives it.

    Attributes:
        saved: The state that the file held, or None if there was no file.
    """

    def __init__(self, path: Any, problem: Mapping[str, Any]) -> None:
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise DataError(f"`checkpoint` must be the path of a file, not {path!r}.")
        self._path, self._problem = path, dict(problem)
        self.saved = self._read()

    def refuse(self, cause: str) -> Unusable:
        return Unusable(
            f"Cannot resume from {self._path}: {cause}. The file is left as it is. To start "
            "afresh, delete it or give `checkpoint` another path."
        )

    def write(self, state: Mapping[str, Any]) -> None:
        arrays: dict[str, Any] = {k: v for k, v in state.items() if isinstance(v, np.ndarray)}
        header = {
            "kind": _KIND,
            "format": FORMAT,
            "problem": self._problem,
            "arrays": list(arrays),
            "state": {k: v for k, v in state.items() if k not in arrays},
        }
        with replacing(self._path) as temporary, open(temporary, "wb") as stream:
            np.savez(stream, header=json.dumps(header).encode(), **arrays)

    def _read(self) -> dict[str, Any] | None:
        try:
            stream = Path(self._path).expanduser().open("rb")
        except FileNotFoundError:
            return None
        except OSError as error:
            raise DataError(f"Cannot read {self._path}: {error.strerror or error}.") from None
        try:
            with stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive:
                if zipfile.ZipFile(stream).testzip() is not None:
                    raise zipfile.BadZipFile
                header = json.loads(archive["header"].item())
                if header["kind"] != _KIND:
                    raise KeyError(_KIND)
                if (version := header["format"]) == FORMAT:
                    problem = {name: header["problem"][name] for name in self._problem}
                    state = header["state"] | {name: archive[name] for name in header["arrays"]}
        except Exception:  # zipfile and NumPy answer stray bytes with a dozen kinds of error.
            raise self.refuse("it is damaged, or is no checkpoint of rd.minimize") from None
        if version != FORMAT:
            raise self.refuse(f"it has format {version!r}, which needs a later Retrodict")
        for name, value in self._problem.items():
            if problem[name] != value:
                raise self.refuse(f"it belongs to another problem, which differs in {name}")
        return state
