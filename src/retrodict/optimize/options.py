"""SciPy's `tol` and `options` of a minimiser, checked."""

import math
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.optimize import OptimizeWarning

from ..errors import DataError, listing, warn

# Those for finite differences and for the old Fortran's printing have nothing to act on.
_IDLE = ("eps", "finite_diff_rel_step", "workers", "iprint")
_OPTIONS = {
    "L-BFGS-B": ("ftol", "gtol", "maxfun", "maxcor", "maxls"),
    "BFGS": ("gtol", "xrtol", "norm", "c1", "c2", "hess_inv0", "return_all"),
    "Nelder-Mead": ("xatol", "fatol", "maxfev", "adaptive", "initial_simplex", "return_all"),
    "GD": ("gtol",),
    "Adam": ("gtol",),
}
_SET_BY_TOL = ("ftol", "gtol", "xatol", "fatol")
TOLERANCES = (*_SET_BY_TOL, "xrtol")
_COUNTS = ("maxiter", "maxfun", "maxfev", "maxcor", "maxls")


def checked_options(method: str, tol: Any, options: Any, size: int) -> dict[str, Any]:
    """The options that were given, with `tol` as each tolerance of the method that was not."""
    if not isinstance(options, Mapping | None):
        raise DataError(
            f"`options` must be a dict such as {{'maxiter': 200}}, not {options!r:.60}."
        )
    known = ("maxiter", "disp", *_OPTIONS[method])
    given = {k: v for k, v in (options or {}).items() if v is not None and k not in _IDLE}
    if unknown := [name for name in given if name not in known]:
        message = f"{method} has no option {listing(unknown)}. Its options are {listing(known)}."
        warn(message, OptimizeWarning)
    if tol is not None:
        given = dict.fromkeys(_SET_BY_TOL, _checked("tol", tol, size)) | given
    checked = {name: _checked(name, given[name], size) for name in known if name in given}
    if not 0 < checked.get("c1", 1e-4) < checked.get("c2", 0.9) < 1:
        raise DataError("The options `c1` and `c2` must have 0 < c1 < c2 < 1.")
    return checked


def _checked(name: str, value: Any, size: int) -> Any:
    number = float(value) if isinstance(value, numbers.Real) else math.nan
    if name in _COUNTS:
        if not number >= 1:
            raise DataError(f"`{name}` must be a positive integer, not {value!r:.60}.")
        return int(min(number, 2**31 - 2))  # Scripts write 1e4, or infinity.
    if name in ("tol", *TOLERANCES, "c1", "c2") and not number >= 0:
        raise DataError(f"`{name}` must be a number from 0 up, not {value!r:.60}.")
    if name == "norm" and not abs(number) > 0:
        raise DataError(f"`norm` must be the order of a norm, such as 2, not {value!r:.60}.")
    if name not in ("hess_inv0", "initial_simplex"):
        return value
    shape = size + (name == "initial_simplex"), size
    try:
        matrix = np.asarray_chkfinite(value, float)
        if matrix.shape != shape:
            raise ValueError
        if name == "hess_inv0":
            np.linalg.cholesky(matrix)
    except (TypeError, ValueError):
        kind = "a positive definite matrix" if name == "hess_inv0" else "finite numbers"
        raise DataError(f"`{name}` must be {kind} of shape {shape}.") from None
    return matrix
