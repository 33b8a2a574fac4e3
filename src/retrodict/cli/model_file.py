"""Loading the user's model from a Python file."""

import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from ..errors import DataError

_MODULE = "__model__"  # Not the file's own name, which may be that of a module in use.


def load_model(path: Path) -> Callable[..., Any]:
    """Run the file as a module, able to import its neighbours, and return its `model`."""
    try:
        source = path.read_bytes()
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}.") from None
    if path.suffix.lower() in (".csv", ".tsv", ".xlsx"):
        raise DataError(f"{path} is a table. The model comes first: retrodict fit MODEL.py DATA.")
    if b"\0" in source:
        raise DataError(f"{path} is not Python source. Save it as UTF-8 text.")
    file = path.resolve()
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
