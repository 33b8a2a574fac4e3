"""Dense output: a solution as a function of time, which is a result's `sol`.

Users pickle these, so the module and its names stay where they are.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..errors import DataError
from ..graph.graph import SYMBOLIC, Floats
from ..runtime.memory import check_memory
from ..trace.array import Traced, asarray
from ..trace.library.numpy.indexing import look_up
from ..trace.symbolic.branches import require

_POINTS = 8  # Enough to reproduce every method's interpolant, whose degree is at most 7.
_ANGLES = np.pi * (np.arange(_POINTS) + 0.5) / _POINTS

Sampler = Callable[[Any], tuple[Any, Any]]  # From times, to those reached and the states there.


def _only_at(time: float, state: Floats, times: Floats) -> tuple[Floats, Floats]:
    reached = times[times == time]
    return reached, state.repeat(len(reached), axis=1)


class DenseOutput:
    """`sol(t)`: the states at a time, or states by times, anywhere that the solve reached.

    `sample` solves again, which takes the same steps. A plain solution does that once, to keep a
    Chebyshev series for each step; that can drive another model, too.
    """

    def __init__(self, sample: Sampler, steps: Any, direction: float, polynomial: bool) -> None:
        self._sample: Sampler | None = sample
        self._steps, self._direction, self._polynomial = steps, direction, polynomial
        self._series: Any = None  # Coefficients, by step, degree and state.

    ts: Any = property(lambda self: asarray(self._steps))
    t_min: Any = property(lambda self: self.ts[0 if self._direction > 0 else -1])
    t_max: Any = property(lambda self: self.ts[-1 if self._direction > 0 else 0])

    def __repr__(self) -> str:
        return f"<solution from t = {self.ts[0]:g} to {self.ts[-1]:g}>"

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the series, and not the model."""
        self.keep(self._sample)
        sample = None
        if self._sample is not None and len(self.ts) < 2:
            sample = partial(_only_at, self.ts[0], self._sample(self.ts)[1])
        return vars(self) | {"_sample": sample, "_steps": self.ts, "_polynomial": True}

    def keep(self, sample: Sampler | None) -> None:
        """Find the series now. They are NaN in a last step that a failed solve cannot sample."""
        if self._series is not None or sample is None or len(self.ts) < 2:
            return
        middle, half = (self.ts[1:] + self.ts[:-1]) / 2, np.diff(self.ts) / 2
        times = (middle[:, None] + half[:, None] * np.cos(_ANGLES)).ravel()
        reached, states = sample(times)
        values = np.full((len(times), len(states)), np.nan)
        values[np.isin(times, reached)] = states.T
        transform = np.cos(np.outer(np.arange(_POINTS), _ANGLES)) * (2 / _POINTS)
        transform[0] /= 2
        self._series = transform @ values.reshape(len(half), _POINTS, -1)

    def __call__(self, t: Any) -> Any:
        t = asarray(t)
        traced = isinstance(t, Traced)
        symbolic = traced and t.level == SYMBOLIC
        if self._sample and not symbolic and (traced or not self._polynomial or len(self.ts) < 2):
            reached, values = self._sample(t.ravel())
            if len(reached) < t.size:
                raise DataError("the solve ended before one of these times.")
            return values.reshape(len(values), *t.shape)
        if not self._polynomial:
            raise DataError(
                "a solution that is being differentiated cannot drive another model. Solve both "
                "as one system."
            )
        slack = 1e-14 * max(abs(self.t_min), abs(self.t_max))
        inside = (t >= self.t_min - slack) & (t <= self.t_max + slack)
        outside = DataError(f"the solution covers t from {self.t_min:g} to {self.t_max:g} only.")
        if traced:
            require(inside, outside)
        elif not inside.all():
            raise outside
        self.keep(self._sample)
        size = 8 * (_POINTS + 4) * self._series.shape[-1] * t.size
        check_memory(size, f"the solution at {t.size:,} times", "Ask for fewer at once")
        direction, pick = self._direction, look_up if traced else np.ndarray.__getitem__
        step = np.searchsorted(direction * self.ts[1:-1], direction * t + slack, side="right")
        start, end, series = (pick(x, step) for x in (self.ts[:-1], self.ts[1:], self._series))
        x = np.expand_dims((2 * t - start - end) / (end - start), -1)
        total = before = 0.0
        for degree in range(_POINTS - 1, 0, -1):  # Clenshaw's recurrence.
            total, before = series[..., degree, :] + 2 * x * total - before, total
        return np.moveaxis(series[..., 0, :] + x * total - before, -1, 0)
