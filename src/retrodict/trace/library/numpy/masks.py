"""Selections by a mask that depends on the state, whose length is unknown while tracing."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike

from ....graph.graph import SYMBOLIC
from ...array import lift
from ...registry import replaces, replaces_method
from ...substitutes import Deferred
from ...symbolic.branches import require
from ...tape import refuse
from ..elementwise import call, clip, truth, where


def _unknown_length() -> Exception:
    return refuse(
        "the length of this selection depends on the time or the state",
        "Keep every entry and choose with np.where, as in np.where(y > 0, y, 0.0)",
    )


class Masked(NDArrayOperatorsMixin, Deferred):
    """whole[mask] along one axis. It is computed on in full, then summed or assigned."""

    def __init__(self, whole: ArrayLike, mask: Any, axis: int = -1) -> None:
        self.whole = lift(whole)
        self.mask = mask
        self.axis = axis  # Counted from the end, as broadcasting does.

    ndim = property(lambda self: self.whole.ndim)
    dtype = property(lambda self: self.whole.dtype)
    real = property(lambda self: self.like(self.whole.real))
    imag = property(lambda self: self.like(self.whole.imag))
    size = property(lambda self: np.sum(self.chosen))

    @property
    def chosen(self) -> Any:
        """The mask, in the shape of `whole`."""
        return np.broadcast_to(self.mask.reshape(-1, *[1] * (-1 - self.axis)), self.whole.shape)

    def like(self, whole: Any) -> "Masked":
        return Masked(whole, self.mask, self.axis)

    def aligned(self, other: Any) -> Any:
        """What stands beside `whole` where `other` stands beside this selection."""
        if not isinstance(other, Masked):
            if np.ndim(other) >= -self.axis and np.shape(other)[self.axis] != 1:
                raise _unknown_length()
            return other
        if other.axis != self.axis or other.mask.shape != self.mask.shape:
            raise _unknown_length()
        if (other.mask.slots != self.mask.slots).any():
            require(other.mask == self.mask, ValueError("two selections have different masks"))
        return other.whole

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        in_place = options.pop("out", (None,))[0]
        if method != "__call__" or options or ufunc.signature or ufunc.nout > 1:
            raise _unknown_length()
        whole = call(ufunc, *map(self.aligned, inputs))
        if in_place is None:
            return self.like(whole)
        self.aligned(in_place)
        in_place.whole[...] = whole
        return in_place

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise _unknown_length()

    def __getitem__(self, key: Any) -> Any:
        """An entry counted from either end, such as the last sample before a time."""
        if type(key) is not int or self.axis != -self.ndim:
            raise _unknown_length()
        step = -1 if key < 0 else 1
        counts = self.mask[::step].cumsum()
        wanted = -key if key < 0 else key + 1
        require(counts[-1] >= wanted, IndexError(f"the selection has no entry {key}"))
        return self.whole[::step][(counts >= wanted).argmax()]

    __iter__ = __len__ = __bool__ = __array__
    shape = property(__array__)

    def __array_function__(
        self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any
    ) -> Any:
        if function is np.clip and args[0] is self:
            return clip(*args, **kwargs)
        if args[0] is not self or not hasattr(Masked, function.__name__):
            raise _unknown_length()
        found = getattr(self, function.__name__)
        return found(*args[1:], **kwargs) if callable(found) else found

    def len(self) -> Any:
        return self.mask.sum() if self.axis == -self.ndim else len(self.whole)

    def copy(self) -> "Masked":
        return self.like(+self.whole)

    def sum(self, axis: int | None = None) -> Any:
        if axis is not None and axis % self.ndim - self.ndim != self.axis:
            raise _unknown_length()
        return where(self.chosen, self.whole, 0).sum(axis)

    def mean(self, axis: int | None = None) -> Any:
        return self.sum(axis) / (self.size if axis is None else self.mask.sum())

    def prod(self) -> Any:
        return where(self.chosen, self.whole, 1).prod()

    def max(self) -> Any:
        require(self.mask.any(), ValueError("the selection is empty, so it has no extreme"))
        return where(self.chosen, self.whole, -np.inf).max()

    def min(self) -> Any:
        return -(-self).max()

    def any(self) -> Any:
        return (self.chosen & truth(self.whole)).any()

    def all(self) -> Any:
        return (~self.chosen | truth(self.whole)).all()


replaces_method(f"{__name__}.Masked", "__array_ufunc__")(
    lambda masked, ufunc, inputs: masked.__array_ufunc__(ufunc, "__call__", *inputs)
)


@replaces("numpy", "nonzero")
def nonzero(a: Any) -> tuple[Any, ...]:
    mask = truth(a)
    if mask.level < SYMBOLIC:
        return np.nonzero(mask.concrete())
    return tuple(Masked(grid.ravel(), mask.flatten()) for grid in np.indices(mask.shape))


replaces("numpy", "flatnonzero")(lambda a: nonzero(lift(a).ravel())[0])
replaces("numpy", "extract")(lambda condition, arr: lift(arr).ravel()[truth(condition).ravel()])
