"""A solution as a function of time."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from ..errors import DataError
from ..graph.graph import SYMBOLIC, Floats
from ..trace.array import Traced, asarray
from ..trace.library.indexing import look_up

_POINTS = 8  # Enough to reproduce every method's interpolant, whose degree is at most 7.
_ANGLES = np.pi * (np.arange(_POINTS) + 0.5) / _POINTS


class DenseOutput:
    """`sol(t)`: the states at a time, or states by times, anywhere that the solve reached.

    `sample` solves again, which takes the same steps. A plain solution does that once, to keep a
    Chebyshev series for each step; that can drive another model, too.
    """

    def __init__(self, sample: Callable[[Any], Any], steps: Floats, polynomial: bool) -> None:
        self._sample, self._polynomial = sample, polynomial
        self.ts = steps
        self.t_min, self.t_max = steps.min(), steps.max()

    def __repr__(self) -> str:
        return f"<solution from t = {self.ts[0]:g} to {self.ts[-1]:g}>"

    @cached_property
    def _series(self) -> Floats:
        """Coefficients, by step, degree and state."""
        middle, half = (self.ts[1:] + self.ts[:-1]) / 2, np.diff(self.ts) / 2
        values = self._sample((middle[:, None] + half[:, None] * np.cos(_ANGLES)).ravel())
        transform = np.cos(np.outer(np.arange(_POINTS), _ANGLES)) * (2 / _POINTS)
        transform[0] /= 2
        return transform @ values.T.reshape(len(half), _POINTS, -1)

    def __call__(self, t: Any) -> Any:
        t = asarray(t)
        symbolic = isinstance(t, Traced) and t.level == SYMBOLIC
        if not symbolic and (isinstance(t, Traced) or not self._polynomial or len(self.ts) < 2):
            values = self._sample(t.ravel())
            return values.reshape(len(values), *t.shape)
        if not self._polynomial:
            raise DataError(
                "a solution that is being differentiated cannot drive another model. Solve both "
                "as one system."
            )
        slack = 1e-14 * max(abs(self.t_min), abs(self.t_max))
        if not symbolic and not ((t >= self.t_min - slack) & (t <= self.t_max + slack)).all():
            raise DataError(f"the solution covers t from {self.t_min:g} to {self.t_max:g} only.")
        direction, pick = (
            np.sign(self.ts[-1] - self.ts[0]),
            look_up if symbolic else np.ndarray.__getitem__,
        )
        step = np.searchsorted(direction * self.ts[1:-1], direction * t + slack, side="right")
        start, end, series = (
            pick(self.ts[:-1], step),
            pick(self.ts[1:], step),
            pick(self._series, step),
        )
        x = np.expand_dims((2 * t - start - end) / (end - start), -1)
        total = before = 0.0
        for degree in range(_POINTS - 1, 0, -1):  # Clenshaw's recurrence.
            total, before = series[..., degree, :] + 2 * x * total - before, total
        return np.moveaxis(series[..., 0, :] + x * total - before, -1, 0)
