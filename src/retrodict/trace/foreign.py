"""Calls of library code on traced values: by a replacement, or else with care."""

import sys
from functools import partial
from typing import Any

import numpy as np

from ..errors import Error, TraceError, is_library
from ..graph.graph import CONSTANT, SYMBOLIC
from .array import Deferred, Traced, concrete, has_traced, lift, map_traced, see
from .registry import TRACED, calls_back, replacement, replaces, replaces_method
from .shadows import shadow
from .tape import Tape, active, refuse, suspended

_CURE = "Write it with NumPy's own functions, or wrap the call in rd.opaque"


def _name(function: Any) -> str:
    return getattr(function, "__name__", type(function).__name__)


def call_replacement(traced: Any, plain: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call the replacement of `plain`. It takes `out=` for free, and refuses unknown options."""
    if args and isinstance(args[0], Deferred) and hasattr(type(args[0]), _name(plain)):
        own = getattr(type(args[0]), _name(plain))
        traced = own.fget if isinstance(own, property) else own
    out = kwargs.pop("out", None)
    try:
        result = traced(*args, **kwargs)
    except TypeError as error:
        trace: Any = error.__traceback__
        while trace.tb_next is not None:
            trace = trace.tb_next
        unknown = "keyword argument" in str(error) or "positional argument" in str(error)
        if not (unknown and is_library(trace.tb_frame.f_code.co_filename)):
            raise
        raise refuse(
            f"`{_name(plain)}` is not traced with these options: it {str(error).split('() ')[-1]}",
            "Leave the option out, or wrap the call in rd.opaque",
        ) from None
    return result if out is None else shadow(out).store(result)


@replaces_method(TRACED, "__array_function__")
def _array_function(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    if (traced := replacement(function)) is not None:
        return call_replacement(traced, function, args, dict(kwargs))
    return call_foreign(function, *args, **kwargs)


def _read_only(value: Any) -> Any:
    """Traced arrays reach library code as copies, so a write into one must fail, not be lost."""
    if isinstance(value, np.ndarray):
        value.flags.writeable = False
    return value


def _as_objects(value: Traced) -> Any:
    if value.kind in "bi" and value.level < SYMBOLIC:
        return _read_only(value.concrete())
    if value.kind == "b":
        raise TypeError("an object array of truth values is not summed as one of NumPy's is")
    return _read_only(value.objects())


def _lifted(result: Any) -> Any:
    if type(result) in (tuple, list):
        return type(result)(map(_lifted, result))
    return lift(result) if isinstance(result, np.ndarray) and result.dtype == object else result


def call_foreign(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call library code that knows nothing of tracing, and name it if traced arguments upset it."""
    tape = active()
    if tape is None:
        return function(*args, **kwargs)
    if not has_traced((args, kwargs)):
        if type(out := kwargs.get("out", kwargs.get("output"))) is np.ndarray:
            tape.touch_plain(out)
        return function(*args, **kwargs)
    module = getattr(function, "__module__", None) or type(function).__module__
    numerical = isinstance(function, np.ufunc) or module.partition(".")[0] in ("numpy", "scipy")
    earlier = tape.refusal
    try:
        return (_numerical if numerical else _other)(function, args, kwargs)
    except Exception as error:
        if isinstance(error, Error) and not isinstance(error, TraceError):
            raise
        tape.refusal = earlier
        raise refuse(f"`{_name(function)}` cannot take traced values", _CURE) from error


def _scipys_solver(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """It works on plain values. Traced ones may also reach it through its model's closure."""
    tape = active() or Tape()
    earlier = tape.refusal
    try:
        return call_foreign(getattr(sys.modules["scipy.integrate"], name), *args, **kwargs)
    except Exception as error:
        if tape.refusal is earlier and "dtype('O')" not in str(error):
            raise
        tape.refusal = earlier
        raise refuse(
            f"SciPy's `{name}` cannot take traced values",
            f"Use rd.{name}, which takes the same arguments",
        ) from error


for _solver in ("odeint", "solve_ivp"):
    replaces("scipy.integrate", _solver)(calls_back(partial(_scipys_solver, _solver)))


def _other(function: Any, args: Any, kwargs: Any) -> Any:
    return function(*map(see, args), **kwargs)


def _numerical(function: Any, args: Any, kwargs: Any) -> Any:
    """NumPy or SciPy code: on plain values if no derivative is lost, else on object arrays."""
    values: list[Traced] = []
    map_traced(values.append, (args, kwargs))
    if not values and any(isinstance(arg, Deferred) for arg in args):
        raise TypeError("not a dense array")
    if all(x.level == CONSTANT or (x.kind in "bi" and x.level < SYMBOLIC) for x in values):
        args, kwargs = map_traced(lambda x: _read_only(concrete(x)), (args, kwargs))
        return _lifted(function(*args, **kwargs))
    if any(x.kind == "c" for x in values):
        raise TypeError("an object array does not say that it is complex")
    objects, options = map_traced(_as_objects, (args, kwargs))
    result = _lifted(function(*objects, **options))
    if not has_traced(result) and not isinstance(result, np.ndarray | np.generic | int | tuple):
        raise TypeError("the result keeps traced values where tracing cannot follow them")
    if isinstance(result, Traced) and max(x.level for x in (*values, result)) < SYMBOLIC:
        args, kwargs = map_traced(Traced.peek, (args, kwargs))
        with suspended(), np.errstate(all="ignore"):
            expected = np.asarray(function(*args, **kwargs))
        floor = 1e-9 * np.abs(expected[np.isfinite(expected)]).max(initial=0)
        if result.shape != expected.shape or not np.allclose(
            result.peek(), expected, 1e-7, floor, equal_nan=True
        ):
            raise TypeError("it treats an object array differently from one of numbers")
    return result
