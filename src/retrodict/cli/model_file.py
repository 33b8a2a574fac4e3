"""Loading the user's model from a Python file."""

import linecache
import re
import sys
from collections.abc import Callable
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import Any

from ..errors import DataError
from ..runtime.files import read_text

_MODULE = "__model__"  # Not the file's own name, which may be that of a module in use.
_MAX_BYTES = 100_000_000
_DECLARATION = re.compile(r"(?:.*\n)?[ \t\f]*#.*?coding[:=][ \t]*+(?!utf-?8)", re.IGNORECASE)


def load_model(path: Path) -> Callable[..., Any]:
    """Run the file as a module, able to import its neighbours, and return its `model`."""
    if path.suffix.lower() in (".csv", ".tsv", ".xlsx"):
        raise DataError(f"{path} is a table. The model comes first: retrodict fit MODEL.py DATA.")
    try:
        source = read_text(path, _MAX_BYTES)
        if _DECLARATION.match(source):  # PEP 263 lets a file name any encoding.
            source = decode_source(path.read_bytes())
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None
    file = path.resolve()
    # Tracing and messages look the source up here, and would otherwise read it again as UTF-8.
    lines = [f"{line}\n" for line in source.split("\n")]
    linecache.cache[str(file)] = len(source), None, lines, str(file)
    module = sys.modules[_MODULE] = ModuleType(_MODULE)
    module.__file__ = str(file)
    # Last, so that a neighbour named like a library cannot replace it inside Retrodict.
    sys.path.append(str(file.parent))
    exec(compile(source, str(file), "exec", dont_inherit=True), module.__dict__)
    if not callable(model := getattr(module, "model", None)):
        raise DataError(
            f"{path} defines no function named `model`. Add one, such as "
            "`def model(t, k=0.5): return np.exp(-k * t)`."
        )
    return model
