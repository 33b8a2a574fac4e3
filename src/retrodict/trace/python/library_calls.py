"""Calls of library code on traced values: by a replacement, or else with care."""

from importlib import import_module
from typing import Any

import numpy as np

from ...errors import Error, TraceError
from ...graph.graph import CONSTANT, SYMBOLIC
from ..array import Traced, attempt, concrete, has_traced, lift, map_traced, see
from ..blame import CURE, is_raised_on_purpose
from ..input_output import is_worldly, package_of
from ..registry import TRACED, is_labelled, method_replacement, replacement, replaces_method
from ..shadows import shadow
from ..substitutes import Deferred
from ..tape import active, refuse, suspended


def _name(function: Any) -> str:
    return getattr(function, "__name__", type(function).__name__)


def call_replacement(traced: Any, plain: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call the replacement of `plain`. It takes `out=` for free, and refuses unknown options."""
    if args and isinstance(args[0], Deferred) and hasattr(type(args[0]), _name(plain)):
        own = getattr(type(args[0]), _name(plain))
        traced = own.fget if isinstance(own, property) else own
    if args and is_labelled(args[0]) and (own := method_replacement(args[0], "__numpy__")):
        traced = own(traced, plain)
    if not hasattr(traced, "calls_back") and not hasattr(traced, "takes_pythons"):
        args = [lift(x) if type(x) is Traced and x.python else x for x in args]
    out = kwargs.pop("out", None)
    result = attempt(traced, plain, *args, **kwargs)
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


def _is_a_search(function: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    is_optimiser = str(getattr(function, "__module__", "")).startswith("scipy.optimize")
    return is_optimiser and any(map(callable, (*args, *kwargs.values())))


def call_foreign(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call library code that knows nothing of tracing, and name it if traced arguments upset it."""
    tape = active()
    if tape is None:
        return function(*args, **kwargs)
    owner = getattr(function, "__self__", function)
    if is_worldly(function):
        tape.interact()
    if (package := package_of(function)) == "pandas" or is_labelled(owner):
        return import_module("..library.pandas", __package__).call(function, args, kwargs)
    given, size = has_traced((args, kwargs)), tape.graph.size
    if not given and type(out := kwargs.get("out", kwargs.get("output"))) is np.ndarray:
        tape.touch_plain(out)
    numerical = isinstance(function, np.ufunc) or package in ("numpy", "scipy", "sklearn")
    earlier = tape.refusal
    try:
        if given and numerical:
            result = _numerical(function, args, kwargs)
        else:
            result = function(*map(see, args), **kwargs)
        if _is_a_search(function, args, kwargs) and has_traced(result):
            raise TypeError("the derivative of its iterations is not that of its result")
        return result
    except Exception as error:
        # Traced values may also have reached it through a function that it calls.
        reached = given or tape.graph.size > size or tape.refusal is not earlier
        ours = isinstance(error, Error) and not isinstance(error, TraceError)
        if not reached or ours or is_raised_on_purpose(error):
            raise
        tape.refusal, name = earlier, _name(function)
        if package == "scipy" and name in ("odeint", "solve_ivp"):
            raise refuse(
                f"SciPy's `{name}` cannot take traced values",
                f"Use rd.{name}, which takes the same arguments",
            ) from error
        raise refuse(f"`{name}` cannot take traced values", CURE) from error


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
