"""The saved form of a fit: strict JSON, with a version.

JSON has no numbers that are not finite, so those are the strings "NaN", "Infinity" and
"-Infinity", which `float` in Python and `Number` in JavaScript both read.
"""

import json
import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import DataError

FORMAT = 1


def _encode(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _encode(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_encode(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return value


def _numbers(value: Any) -> Any:
    if isinstance(value, list):
        return np.array([_numbers(item) for item in value], dtype=float)
    return value if isinstance(value, int) else float(value)


def _of_type(kind: type) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        if not isinstance(value, kind):
            raise TypeError(f"expected {kind.__name__}")
        return value

    return check


def _array(value: Any) -> np.ndarray:
    return _numbers(_of_type(list)(value))


def _numbers_by_name(value: Any) -> dict[str, Any]:
    return {name: _numbers(item) for name, item in _of_type(dict)(value).items()}


def _strings(value: Any) -> list[str]:
    return [_of_type(str)(item) for item in _of_type(list)(value)]


# Each saved field of a FitResult, with what reads it back.
_FIELDS: dict[str, Callable[[Any], Any]] = {
    "success": _of_type(bool),
    "warnings": _strings,
    "params": _numbers_by_name,
    "stderr": _numbers_by_name,
    "sse": float,
    "nll": float,
    "dof": _of_type(int),
    "nfev": _of_type(int),
    "fixed": _strings,
    "at_bound": _strings,
    "names": _strings,
    "covariance": lambda rows: _array(rows).reshape(len(rows), len(rows)),
    "residuals": _array,
    "columns": _of_type(dict),
    "y": lambda name: name,
    "sigma": lambda by_name: None if by_name is None else _numbers_by_name(by_name),
}


def dumps(result: Any) -> str:
    """A FitResult as JSON text."""
    fields = {name: _encode(getattr(result, name)) for name in _FIELDS}
    return json.dumps({"format": FORMAT, **fields}, indent=2, allow_nan=False)


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The fields of the FitResult saved in a file."""
    try:
        saved = json.loads(Path(path).expanduser().read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror or error}.") from None
    except ValueError as error:
        raise DataError(f"{path} is not a saved fit: it is not JSON ({error}).") from None
    if not isinstance(saved, dict) or "format" not in saved:
        raise DataError(f"{path} is not a saved fit: it has no 'format'.")
    if saved["format"] != FORMAT:
        raise DataError(
            f"{path} has format {saved['format']!r}, and this version of Retrodict reads format "
            f"{FORMAT}. Upgrade Retrodict."
        )
    fields = {}
    for name, decode in _FIELDS.items():
        try:
            fields[name] = decode(saved[name])
        except (KeyError, TypeError, ValueError):
            raise DataError(
                f"{path} is damaged: {name!r} is missing or malformed. Save the fit again."
            ) from None
    shapes = [{k: np.shape(v) for k, v in fields[name].items()} for name in ("params", "stderr")]
    if shapes[0] != shapes[1] or len(fields["names"]) != len(fields["covariance"]):
        raise DataError(f"{path} is damaged: its parameters and errors differ. Save the fit again.")
    return fields
