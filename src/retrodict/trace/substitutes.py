"""What tracing puts in the place of a library's object, such as a spline through traced values."""

from collections.abc import Callable
from typing import Any

from .tape import OPAQUE, active, recording, refuse


class Substitute:
    """It has only some of the original's methods. All that it lacks is refused."""

    def _lacking(self, *args: Any, **kwargs: Any) -> Any:
        raise refuse(
            "this operation is not traced on an object that was built from traced values",
            f"Call the object instead, {OPAQUE}",
        )

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = _lacking
    __pow__ = __neg__ = __getitem__ = __setitem__ = __iter__ = _lacking


class Deferred(Substitute):
    """A traced value that is not a dense array of known shape, and has rules of its own."""

    __array_priority__ = 2000.0
    __pandas_priority__ = 5000


def traced_anywhere(method: Callable[..., Any]) -> Any:
    """Let a substitute's method be called on plain values too, as it is after its trace."""

    def call(self: Substitute, /, *args: Any, **kwargs: Any) -> Any:
        if active() is not None:
            return method(self, *args, **kwargs)
        with recording():
            result = method(self, *args, **kwargs)
            return result.peek() if hasattr(result, "peek") else result

    return call
