"""The saved form of a fit: strict JSON, with a version.

JSON has no numbers that are not finite, so those are the strings "NaN", "Infinity" and
"-Infinity", which `float` in Python and `Number` in JavaScript both read. Its keys
are strings, so values by group are saved by the text of each key, and "groups" lists the keys.
"""

import json
import math
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import DataError
from ...runtime.files import read_text
from ..estimation.covariance import Covariance, Factors
from ..inference.estimate import Estimate
from ..inference.provenance import Sample
from ..inference.small_sample import SmallSample
from ..model.noise import FIT, FUNCTION, KINDS
from ..model.unknowns import elements
from .summary import correlation

FORMAT = 3
_MOST_BYTES = 2 * 10**9
MOST_EXPANDED = 200  # Parameters of a fit with groups whose covariance is saved as a matrix.


def _encode(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Sample | SmallSample):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {str(key): _encode(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_encode(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return value


def _numbers(value: Any) -> Any:
    if isinstance(value, list):
        return np.array([_numbers(item) for item in value], dtype=float)
    return value if isinstance(value, int) else float(value)


def _of_type(kind: Any) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        if not isinstance(value, kind):
            raise TypeError(f"expected {kind}")
        return value

    return check


def _array(value: Any) -> np.ndarray:
    return _numbers(_of_type(list)(value))


def _numbers_by_name(value: Any) -> dict[str, Any]:
    """Values by group stay a dict, to which `read` gives the groups' own keys."""
    return {
        name: _numbers_by_name(item) if isinstance(item, dict) else _numbers(item)
        for name, item in _of_type(dict)(value).items()
    }


def _strings(value: Any) -> list[str]:
    return [_of_type(str)(item) for item in _of_type(list)(value)]


def _optional(decode: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda value: None if value is None else decode(value)


def _sigmas(value: Any) -> dict[str, Any]:
    return {k: s if s in (FIT, FUNCTION) else _array(s) for k, s in _of_type(dict)(value).items()}


def _covariance(saved: Any) -> np.ndarray | Covariance:
    if not isinstance(saved, dict):
        return _array(saved).reshape(len(saved), len(saved))
    owners = _array(saved["owners"]).astype(np.intp)
    W, K = (_array(saved[name]).reshape(len(owners), len(saved[name][0])) for name in "WK")
    on_bound, loose = (_array(saved[k]).reshape(owners.shape) > 0 for k in ("on_bound", "loose"))
    return Covariance(Factors(W, K, owners), on_bound, loose)


def _small_sample(saved: Any) -> SmallSample:
    return SmallSample(*(_array(saved[name]) for name in SmallSample._fields))


def _sample(saved: Any) -> Sample:
    columns, outputs = (_of_type(dict)(saved[name]) for name in Sample._fields)
    return Sample(
        {name: _of_type(list)(cells) for name, cells in columns.items()},
        {name: _array(values) for name, values in outputs.items()},
    )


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
    "covariance": _covariance,
    "residuals": _array,
    "columns": _of_type(dict),
    "y": lambda name: name,
    "sigma": _optional(_sigmas),
    "group": lambda name: name,
    "groups": _optional(lambda keys: [*map(_of_type(str | int | float), _of_type(list)(keys))]),
    "noise": lambda kind: KINDS[KINDS.index(kind)],
    "noise_params": _strings,
    "starts": _array,
    "agreeing": _of_type(int),
    "lower": _optional(_array),
    "upper": _optional(_array),
    "log": _optional(lambda flags: _array(flags) > 0),
}
# Those that the third format added. Each may be null.
_ADDED: dict[str, Callable[[Any], Any]] = {
    "small_sample": _small_sample,
    "sample": _sample,
    "factors": _covariance,
}


def _from_first_format(saved: dict[str, Any]) -> dict[str, Any]:
    """It held one start's fit of one group under normal noise, and did not keep the bounds."""
    absent = dict.fromkeys(("group", "groups", "lower", "upper", "log"))
    added = {"noise": "normal", "noise_params": [], "starts": [saved.get("nll")], "agreeing": 1}
    return saved | absent | added


def _factors(result: Estimate) -> dict[str, Any]:
    finite, on_bound, loose, *_ = result._covariance()
    return finite._asdict() | {"on_bound": on_bound, "loose": loose}


def _is_nearly_singular(covariance: np.ndarray) -> bool:
    """Whether the matrix has rounded away what bands need, as for a line against Unix time."""
    matrix = correlation(covariance)
    matrix = matrix[np.ix_(*[np.isfinite(matrix.diagonal())] * 2)]
    return bool(np.isfinite(matrix).all() and np.any(np.linalg.eigvalsh(matrix) < 1e-10))


def dumps(result: Estimate, sample: Sample | None) -> str:
    """A FitResult as JSON text."""
    fields = {name: getattr(result, name) for name in _FIELDS if name != "covariance"}
    fields |= {"small_sample": result._small_sample, "sample": sample, "factors": None}
    if len(result.names) > MOST_EXPANDED and result.groups is not None:
        fields["covariance"] = _factors(result)
    else:
        fields["covariance"] = result.covariance
        if _is_nearly_singular(result.covariance):
            fields["factors"] = _factors(result)
    fields = {name: _encode(fields[name]) for name in _FIELDS | _ADDED}
    criteria = _encode({"aic": result.aic, "bic": result.bic})  # For other programs to read.
    return json.dumps({"format": FORMAT, **fields, **criteria}, indent=2, allow_nan=False)


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The fields of the FitResult saved in a file."""
    try:
        saved = json.loads(read_text(Path(path).expanduser(), _MOST_BYTES))
    except DataError:
        raise
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror or error}.") from None
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} is not a saved fit: it is not JSON ({error}).") from None
    if not isinstance(saved, dict) or "format" not in saved:
        raise DataError(f"{path} is not a saved fit: it has no 'format'.")
    if saved["format"] == 1:
        saved = _from_first_format(saved)
    if saved["format"] in (1, 2):
        saved |= dict.fromkeys(_ADDED)
    elif saved["format"] != FORMAT:
        raise DataError(
            f"{path} has format {saved['format']!r}, and this version of Retrodict reads "
            f"formats up to {FORMAT}. Upgrade Retrodict."
        )
    fields = {}
    for name, decode in (_FIELDS | {k: _optional(f) for k, f in _ADDED.items()}).items():
        try:
            fields[name] = decode(saved[name])
        except (LookupError, TypeError, ValueError):
            raise DataError(
                f"{path} is damaged: {name!r} is missing or malformed. Save the fit again."
            ) from None
    if (factors := fields.pop("factors")) is not None:
        fields["covariance"] = factors
    fields["_small_sample"], fields["_sample"] = fields.pop("small_sample"), fields.pop("sample")
    if not _consistent(fields):
        raise DataError(f"{path} is damaged: its parameters and errors differ. Save the fit again.")
    for by_name in (fields["params"], fields["stderr"]):
        for name, value in by_name.items():
            if isinstance(value, dict):
                by_name[name] = {key: value[str(key)] for key in fields["groups"]}
    return fields


def _consistent(fields: dict[str, Any]) -> bool:
    values, errors = (
        [label for _, label, _ in elements(fields[name])] for name in ("params", "stderr")
    )
    covariance, keys = fields["covariance"], set(map(str, fields["groups"] or ()))
    listed = [covariance.loose if isinstance(covariance, Covariance) else covariance]
    listed += [fields[name] for name in ("lower", "upper", "log") if fields[name] is not None]
    listed += fields["_small_sample"] or ()
    return (
        sorted(values) == sorted(errors)
        and set(fields["names"]) <= set(values)
        and set(fields["noise_params"]) <= fields["params"].keys()
        and all(len(items) == len(fields["names"]) for items in listed)
        and all(v.keys() == keys for v in fields["params"].values() if isinstance(v, dict))
    )
