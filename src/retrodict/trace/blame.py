"""Whose fault an exception is: that of users' code, or that of tracing.

Users' handlers may only see what their code would raise on plain values too. Anything else, such as
an operation that has no traced form, becomes a refusal, which no handler can take back.
"""

from collections.abc import Callable
from dis import opmap
from types import TracebackType

import numpy as np

from ..errors import Error, GradientWarning, is_library
from .tape import refuse, suspended

CURE = "Write it with NumPy's own functions, or wrap the call in rd.opaque"


def as_python_would(error: Exception) -> Exception:
    """Mark an error that the tracer raises because the code would raise it on plain values."""
    vars(error)["genuine"] = True
    return error


def place_of(trace: TracebackType | None) -> str | None:
    """The innermost line of users' code in a traceback."""
    place = None
    while trace is not None:
        if not is_library(filename := trace.tb_frame.f_code.co_filename):
            place = f"{filename}:{trace.tb_lineno}"
        trace = trace.tb_next
    return place


def is_raised_on_purpose(error: BaseException | None) -> bool:
    """Whether a `raise` or an `assert` in users' code raised this."""
    trace = None if error is None or isinstance(error, Error) else error.__traceback__
    while trace is not None and trace.tb_next is not None:
        trace = trace.tb_next
    if trace is None or is_library((code := trace.tb_frame.f_code).co_filename):
        return False
    return code.co_code[trace.tb_lasti] == opmap["RAISE_VARARGS"]


def blamed(error: Exception, name: str, plainly: Callable[[], object]) -> Exception:
    """What to raise for an error in a traced operation, which `plainly` does on plain values."""
    if (
        isinstance(error, Error | GradientWarning)
        or "genuine" in vars(error)
        or place_of(error.__traceback__)
    ):
        return error
    try:
        with suspended(), np.errstate(all="ignore"):
            plainly()
    except Exception as own:
        if isinstance(own, type(error)) or isinstance(error, type(own)):
            return as_python_would(own)
    refusal = refuse(f"`{name}` is not traced with these options or arguments ({error})", CURE)
    refusal.__cause__ = error
    return refusal
