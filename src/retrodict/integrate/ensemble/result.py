"""What `solve_ensemble` returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...errors import DataError, TraceError, user_place
from ...graph.graph import Floats, Indices
from ...kernels.cuda.runtime import fetch, is_remote, put, using
from ...runtime.memory import check_memory
from ...trace.array import Traced, concrete
from ...trace.tape import Watch
from ..native import codes
from .cuda.members import contracted
from .gradient_warnings import Doubts, excused
from .members import FEWER, Members, Solved
from .native.records import OWN, STATUS, STEP_COUNT

ARGUMENTS = ("y0", "params")


@dataclass(frozen=True, eq=False)
class ArgumentLayout:
    """The shape of `y0` or `params`, and where its numbers are."""

    shape: tuple[int, ...]
    columns: Indices
    is_own: bool  # Whether each member has a row of it.


@dataclass(frozen=True, eq=False)
class EnsembleInputs:
    """All that it takes to solve the members again."""

    members: Members
    shared: Any
    own: Any
    arguments: dict[str, ArgumentLayout]
    watch: Watch | None


class EnsembleResult:
    """The solutions of an ensemble.

    Attributes:
        t: The sample times, as given.
        y: The samples, shaped (batch, n, times). They are NaN after a member ends or fails.
        t_end, y_end: Where each member ended: at the end of the span, or at a terminal event. For
            one that failed, the time of that and NaN.
    """

    def __init__(
        self, source: EnsembleInputs, t: Floats, solved: Solved, carried: Sequence[str]
    ) -> None:
        """`carried` names the arguments whose derivatives came with the solution."""
        y, ends, self._summaries, slopes = solved
        self._source, self._slopes = source, {}
        for name in carried:
            size = len(source.arguments[name].columns)
            self._slopes[name], slopes = slopes[:, :size], slopes[:, size:]
        self.t, self.y_end, self.t_end = put(t, is_remote(y)), ends[:, :-1], ends[:, -1]
        self.y = y.reshape(*self.y_end.shape, len(t))

    def _summary(self, of: Callable[[Indices], np.ndarray], column: int = STATUS) -> Any:
        """In a trace, only a replay that reads one of these depends on it."""
        with using(self._source.members.gpu):
            found = of(self._summaries[:, column])
        return found if is_remote(found) else concrete(found)

    @cached_property
    def success(self) -> np.ndarray:
        """For each member, whether it reached the end of the span or a terminal event."""
        return self._summary(lambda status: status < codes.UNDEFINED)

    @cached_property
    def status(self) -> np.ndarray:
        """As SciPy's: 0 at the end of the span, 1 at a terminal event, and −1 at a failure."""
        with using(self._source.members.gpu):
            terminated = self._summary(lambda status: status == codes.TERMINATED)
            return np.where(self.success, terminated, -1)

    @cached_property
    def nsteps(self) -> np.ndarray:
        """The steps that each member tried."""
        with using(self._source.members.gpu):
            return self._summary(lambda steps: steps, STEP_COUNT).astype(int)

    def message(self, member: int) -> str:
        """How a member's solve ended; for one that failed, where and why."""
        source, count = self._source, len(self.y)
        if not isinstance(member, int | np.integer) or not -count <= member < count:
            raise DataError(f"there is no member {member!r:.60}. Give one number below {count:,}.")
        given = source.shared, source.own[member], self._summaries[member, STATUS]
        shared, own, status = (concrete(fetch(x)) for x in given)
        return source.members.message(shared, own, status)

    def _plain_source(self, what: str) -> EnsembleInputs:
        if isinstance(self.y, Traced):
            raise TraceError(
                f"{user_place()}: runs.{what} is used inside rd.grad or rd.jit. There, write the "
                "loss in terms of runs.y, and differentiate it with rd.grad or rd.vjp."
            )
        if self._source.watch is not None:
            self._source.watch.verify()
        return self._source

    def _jacobian(self, name: str) -> Floats:
        source = self._plain_source(f"dy_d{name}")
        columns = source.arguments[name].columns
        if not is_remote(self.y):
            check_memory(8 * self.y.size * (1 + len(columns)), f"runs.dy_d{name}", FEWER)
        with using(source.members.gpu):
            if name in self._slopes:  # A copy, since `vjp` must not see what the caller changes.
                slopes, summaries = self._slopes[name].copy(), self._summaries
            else:
                *_, summaries, slopes = source.members.values(source.shared, source.own, columns)
            doubts = Doubts(len(summaries))
            doubts.note(slice(None), summaries)
            doubts.report()
            return slopes.swapaxes(1, 2).reshape(*self.y.shape, len(columns))

    @cached_property
    def dy_dy0(self) -> Floats:
        """Each member's Jacobian by its start, shaped (batch, n, times, n)."""
        return self._jacobian("y0")

    @cached_property
    def dy_dparams(self) -> Floats:
        """Each member's Jacobian by its parameters, shaped (batch, n, times, m)."""
        return self._jacobian("params")

    def vjp(self, cotangent: ArrayLike, *, wrt: str | None = None) -> Any:
        """The gradient of sum(cotangent * y), as (d_y0, d_params), shaped like those arguments.

        An argument that all members share gets the sum over them. With `wrt="y0"` or
        `wrt="params"`, only that gradient is computed and returned.
        """
        source = self._plain_source("vjp")
        if wrt is not None and wrt not in ARGUMENTS:
            raise DataError(f'wrt={wrt!r} is unknown. Choose "y0", "params", or None for both.')
        names = [wrt] if wrt else ARGUMENTS
        with using(source.members.gpu):
            weights = self._weights(cotangent)
            if all(name in self._slopes for name in names):
                doubts = Doubts(len(weights))
                gradients = [self._contracted(name, weights, doubts) for name in names]
                doubts.report()
            else:
                gradients = _pulled(source, [source.arguments[name] for name in names], weights)
        return gradients[0] if wrt else tuple(gradients)

    def _weights(self, cotangent: Any) -> Any:
        """A cotangent as one row for each member, on the same side as `y`."""
        (count, n, times), remote = self.y.shape, is_remote(self.y)
        try:
            stays = remote and is_remote(cotangent)
            weights = cotangent if stays else np.asarray(fetch(cotangent))
            # With other dimensions it would broadcast along the wrong axes.
            if weights.ndim not in (0, 3) or not np.can_cast(weights.dtype, float, "same_kind"):
                raise ValueError
            weights = put(weights, remote).astype(float, copy=False)
            return np.broadcast_to(weights, self.y.shape).reshape(count, 1, n * times)
        except (TypeError, ValueError):
            shape = getattr(cotangent, "shape", None)
            found = f"holds {cotangent.dtype}" if shape == self.y.shape else f"has shape {shape}"
            raise DataError(
                f"the cotangent must be real numbers in the shape of y, {self.y.shape}, and "
                + (f"is {cotangent!r:.60}." if shape is None else f"{found}.")
            ) from None

    def _contracted(self, name: str, weights: Floats, doubts: Doubts) -> Floats:
        """A gradient from a Jacobian that is at hand."""
        slopes, argument = self._slopes[name], self._source.arguments[name]
        with np.errstate(all="ignore"):
            rows = (contracted if is_remote(slopes) else _contracted)(slopes, weights)
            doubts.note(slice(None), excused(self._summaries, weights, rows))
            return (rows if argument.is_own else rows.sum(axis=0)).reshape(argument.shape)

    def __repr__(self) -> str:
        count, n, times = self.y.shape
        failed = count - np.count_nonzero(fetch(self.success))
        return f"<ensemble of {count:,} members, {n} states and {times} times; {failed:,} failed>"


def _contracted(slopes: Floats, weights: Floats) -> Floats:
    rows = np.einsum("bcj,bj->bc", slopes, weights[:, 0])
    if np.isnan(rows).any():  # A zero beats the NaN of a sample that was not reached.
        odd = np.isnan(rows).any(axis=1)
        a, b = slopes[odd], weights[odd]
        rows[odd] = np.where((a == 0) | (b == 0), 0, a * b).sum(axis=2)
    return rows[:, None]


def _pulled(
    source: EnsembleInputs, arguments: list[ArgumentLayout], weights: Floats
) -> list[Floats]:
    columns = np.concatenate([argument.columns for argument in arguments])
    shared, own = source.members.pull(source.shared, source.own, columns, weights)
    remote = is_remote(own)
    return [
        (own if x.is_own else shared)[..., put(x.columns % OWN, remote)].reshape(x.shape)
        for x in arguments
    ]
