"""A user's function as optimisers see it: of one flat vector, within bounds, and able to fail."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from ..errors import DataError, SolveError, TraceError, listing
from ..runtime.progress import Progress
from ..trace.array import has_traced
from ..trace.tape import refuse
from ..transforms.derivatives import value_and_grad
from ..transforms.jit import is_jitted, jit
from ..transforms.trees import ravel
from ..transforms.trials import REJECTED, failed_solve
from .checkpoint import Unusable


class Point(NamedTuple):
    x: np.ndarray
    value: float
    gradient: np.ndarray  # Empty for a method that uses none.
    warnings: tuple[Warning, ...]


class Verdict(NamedTuple):
    status: int  # As in SciPy: 0 done, 1 out of steps, 2 stuck, 99 stopped by the callback.
    message: str


CONVERGED = Verdict(0, "Converged.")
STOPPED = Verdict(99, "The callback raised StopIteration.")
UNBOUNDED = Verdict(
    2, "The value keeps falling as x runs away. Check the function's sign, or set bounds."
)


class Objective:
    """Evaluates f, and records the points that an optimiser accepts.

    Attributes:
        start: The point x0.
        current: The last accepted point.
        best: The accepted point with the lowest value.
        history: The value at the start and after each step.
        iterates: If they are wanted, the points themselves.
        failure: Why the last rejected point was rejected.
        failed_at: The length of `history` at that moment.
        memory: The arrays that a descent carries from step to step.
    """

    def __init__(
        self,
        f: Callable[..., Any],
        args: tuple[Any, ...],
        x: np.ndarray,
        unravel: Callable[[np.ndarray], Any],
        differentiate: bool,
        callback: Callable[..., Any] | None,
        display: Progress,
        held: list[Warning],
    ) -> None:
        self._function = _with_gradient(f) if differentiate else f
        self._args, self._unravel, self._differentiate = args, unravel, differentiate
        self._callback, self._display, self._held = callback, display, held
        self._wants_result = callback is not None and _wants_result(callback)
        self.evaluations = 0
        self.memory: dict[str, np.ndarray] = {}
        self.failure, self.failed_at = "", -math.inf
        try:
            self.current = self._at(x)
        except SolveError as error:
            error.args = (f"The function fails at x0: {error}",)
            raise
        if fault := _fault(self.current):
            raise DataError(f"At x0, {fault}. Start where the function is finite and smooth.")
        self._far = 1e50 * max(np.abs(x).max(), 1.0)
        self.start = self.best = self.current
        self.history = [self.current.value]
        self.iterates: list[np.ndarray] | None = None

    def _at(self, x: np.ndarray) -> Point:
        if self.evaluations:
            self._display.update(len(self.history) - 1, self.current.value)
        self._held.clear()
        self.evaluations += 1
        try:
            result = self._function(self._unravel(x.copy()), *self._args)
        except Exception:
            self._raise_failed_solve()  # The cause, if f then tripped over truncated arrays.
            raise
        self._raise_failed_solve()
        if has_traced(result):
            raise refuse(
                "rd.minimize cannot be differentiated or jitted",
                "Call it outside rd.grad and rd.jit, or wrap the call in rd.opaque",
            )
        value, gradient = (result[0], ravel(result[1])[0]) if self._differentiate else (result, ())
        if np.size(value) != 1 or np.asarray(value).dtype.kind not in "fiub":
            raise DataError(
                f"The function to minimise must return one real number, not {value!r:.60}. "
                "For residuals, return the sum of their squares, or use rd.fit."
            )
        return Point(x.copy(), float(np.ravel(value)[0]), np.asarray(gradient), tuple(self._held))

    def _raise_failed_solve(self) -> None:
        """Outside a derivative a failed solve only warns, and f's value then means nothing."""
        if message := failed_solve(self._held):
            raise SolveError(message) from None

    def at_trial(self, x: np.ndarray) -> Point | None:
        """f at a trial point, or None if the point must be rejected."""
        if np.array_equal(x, self.current.x) and len(self.history) == 1:
            return self.current
        try:
            point = self._at(x)
            fault = _fault(point)
        except Unusable:
            raise
        except REJECTED as error:
            fault = str(error).rstrip(".") or type(error).__name__
        if fault is None:
            return point
        self.failure, self.failed_at = fault, len(self.history)
        return None

    @contextmanager
    def probing(self) -> Iterator[None]:
        """Trial points in here only test a result, so their failures do not count against it.

        They may lie where the search never went. If f raises anything there, the test ends.
        """
        failure = self.failure, self.failed_at
        try:
            yield
        except (Unusable, TraceError):
            raise
        except Exception:
            pass
        finally:
            self.failure, self.failed_at = failure

    def _record(self, point: Point) -> None:
        self.current = point
        if point.value <= self.best.value:
            self.best = point
        self.history.append(point.value)
        if self.iterates is not None:
            self.iterates.append(point.x)

    def save(self) -> None:
        """Write the checkpoint, in a run that has one."""

    def accept(self, point: Point) -> None:
        """Record a step. The callback may end the search by raising StopIteration."""
        self._record(point)
        self.save()
        if self._callback is None:
            return
        x = self._unravel(point.x.copy())
        if self._wants_result:
            from scipy.optimize import OptimizeResult

            self._callback(OptimizeResult(x=x, fun=point.value, nit=len(self.history) - 1))
        else:
            self._callback(x)

    def ran_away(self) -> bool:
        fell = self.current.value < -1e100 * max(abs(self.history[0]), 1.0)
        return fell or bool(np.abs(self.current.x).max() > self._far)

    def blocked(self) -> Verdict:
        return Verdict(2, f"Stopped beside points where the function fails: {self.failure}.")


def _with_gradient(f: Callable[..., Any]) -> Callable[..., Any]:
    """If f is jitted, its gradient may be replayed too."""
    return jit(value_and_grad(f)) if is_jitted(f) else value_and_grad(f)


def projected_gradient(point: Point, bounds: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """The gradient, cut to the distance to the bound downhill. SciPy's `gtol` is a limit on it."""
    return np.clip(point.gradient, point.x - bounds[1], point.x - bounds[0])


def _fault(point: Point) -> str | None:
    if not math.isfinite(point.value):
        return f"the value is {point.value}"
    return None if np.isfinite(point.gradient).all() else "the gradient is not finite"


def _wants_result(callback: Callable[..., Any]) -> bool:
    """SciPy's convention: the name of a callback's argument says what it receives."""
    try:
        return list(inspect.signature(callback).parameters) == ["intermediate_result"]
    except ValueError:  # A built-in with no signature.
        return False


def limits(
    x0: Any, x: np.ndarray, bounds: Any, lower: Any, upper: Any
) -> tuple[np.ndarray, np.ndarray]:
    """The bounds on the flat vector `x`, from SciPy's form or from ones shaped like `x0`."""
    if bounds is None:
        low = ravel(_like(x0, lower, -np.inf, "lower"))[0]
        high = ravel(_like(x0, upper, np.inf, "upper"))[0]
    elif lower is not None or upper is not None:
        raise DataError("Give either `bounds`, or `lower` and `upper`, but not both.")
    else:
        try:
            if hasattr(bounds, "lb"):
                low, high = bounds.lb, bounds.ub
            else:
                low = [-np.inf if a is None else a for a, _ in bounds]
                high = [np.inf if b is None else b for _, b in bounds]
            low, high = (np.broadcast_to(np.array(b, float), x.shape) for b in (low, high))
        except (TypeError, ValueError):
            raise DataError(
                f"`bounds` must be a scipy.optimize.Bounds, or a (lower, upper) pair for each of "
                f"the {len(x)} values in x0."
            ) from None
    outside = ~((low <= x) & (x <= high))
    if outside.any():
        i = int(outside.argmax())
        raise DataError(
            f"Value {i} of x0 is {x[i]:g}, outside its bounds [{low[i]:g}, {high[i]:g}]. "
            "Start within them, or widen them."
        )
    return low, high


def _like(template: Any, bound: Any, default: float, place: str) -> Any:
    """`bound` spread over the structure of `template`. What it leaves out is `default`."""
    bound = default if bound is None else bound
    whole = not isinstance(bound, Mapping | list | tuple) and np.ndim(bound) == 0
    if isinstance(template, Mapping):
        if whole:
            bound = dict.fromkeys(template, bound)
        if not isinstance(bound, Mapping) or bound.keys() - template.keys():
            raise DataError(f"`{place}` must be a number, or a dict by {listing(template)}.")
        return {k: _like(v, bound.get(k), default, f"{place}[{k!r}]") for k, v in template.items()}
    if isinstance(template, list | tuple):
        if whole:
            bound = [bound] * len(template)
        if isinstance(bound, Mapping) or len(bound) != len(template):
            raise DataError(f"`{place}` must be a number, or have x0's {len(template)} parts.")
        return tuple(_like(v, bound[i], default, f"{place}[{i}]") for i, v in enumerate(template))
    try:
        if isinstance(bound, list | tuple):
            bound = [default if item is None else item for item in bound]
        return np.broadcast_to(np.array(bound, dtype=float), np.shape(template)).copy()
    except (TypeError, ValueError):
        raise DataError(
            f"`{place}` must be a number, or have the shape {np.shape(template)} as in x0."
        ) from None
