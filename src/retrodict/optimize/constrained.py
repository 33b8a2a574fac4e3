"""Minimisation under constraints, by SciPy's SLSQP or trust-constr, with generated Jacobians.

SciPy's tolerances are absolute, so the values, the function and each constraint are scaled first.
Success is then judged by the Karush–Kuhn–Tucker (KKT) conditions, of first and of second order
(Nocedal & Wright 2006, ch. 12), and not by why SciPy stopped.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, optimize

from ..errors import DataError, SolveError
from ..graph.graph import Floats
from ..trace.array import asarray
from ..trace.python.adapt import adapt
from ..trace.python.hooks import matmul
from ..transforms.derivatives import jacobian
from ..transforms.jit import is_jitted, jit
from ..transforms.trials import REJECTED, strictly
from .objective import CONVERGED, STOPPED, UNBOUNDED, Objective, Point, Verdict
from .options import TOLERANCES
from .scipy_methods import Bounds, Options, out_of_steps

_FEASIBLE, _STATIONARY = 1e-7, 1e-4  # In scaled units.
_RUNS = 6  # Of SciPy's solver, each from the end of the last.
_MOST_DIRECTIONS = 20  # In which the curvature is tested.


class _Constraint(NamedTuple):
    function: Callable[[Floats], Any]  # Of the flat vector.
    lower: Any
    upper: Any
    replayed: bool = False


def _checked(i: int, given: Any, unravel: Callable[[Floats], Any]) -> _Constraint:
    if isinstance(given, optimize.LinearConstraint):
        return _Constraint(lambda x: matmul(given.A, x), given.lb, given.ub, True)
    if isinstance(given, optimize.NonlinearConstraint):
        f, args, ends = given.fun, (), (given.lb, given.ub)
    elif isinstance(given, Mapping) and str(given.get("type")).lower() in ("eq", "ineq"):
        f, args = given.get("fun"), given.get("args", ())
        ends = 0.0, 0.0 if given["type"].lower() == "eq" else np.inf
    else:
        f = None
    if not callable(f):
        raise DataError(
            f"Constraint {i} must be a LinearConstraint, a NonlinearConstraint, or a dict with a "
            f"function as 'fun' and 'eq' or 'ineq' as 'type', not {given!r:.60}."
        )
    return _Constraint(lambda x: asarray(adapt(f)(unravel(x), *args)).ravel(), *ends, is_jitted(f))


class Constraints:
    """lower ≤ c(x) ≤ upper, from SciPy's forms. A point where they fail gives NaN."""

    def __init__(self, given: Any, unravel: Callable[[Floats], Any], x: Floats) -> None:
        listed = (
            given if isinstance(given, Iterable) and not isinstance(given, Mapping) else [given]
        )
        parts = [_checked(i, part, unravel) for i, part in enumerate(listed)]
        parts = parts or [_Constraint(lambda x: x[:1], -np.inf, np.inf, True)]

        def values(x: Floats) -> Floats:
            return np.concatenate([part.function(x) for part in parts])

        try:
            with strictly():
                sizes = [len(part.function(x.copy())) for part in parts]
        except SolveError as error:
            raise SolveError(f"A constraint fails at x0: {error}") from None
        try:
            self.lower, self.upper = (
                np.concatenate([*map(np.broadcast_to, ends, sizes)])
                for ends in ([p.lower for p in parts], [p.upper for p in parts])
            )
        except ValueError:
            raise DataError(
                f"The constraints give {sizes} numbers, and their bounds differ."
            ) from None
        wrap = jit if all(part.replayed for part in parts) else lambda f: f
        self._functions = values, wrap(jacobian(values))
        self._last: list[tuple[bytes, Floats]] = [(b"", x)] * 2
        if not np.isfinite(self(x)).all():
            raise DataError("At x0, a constraint is not finite. Start where all are.")

    def __call__(self, x: Floats, order: int = 0) -> Floats:
        """c(x), or its Jacobian."""
        if self._last[order][0] != x.tobytes():
            result = np.full((len(self.lower), len(x))[: 1 + order], np.nan)
            with suppress(*REJECTED), strictly():
                result = self._functions[order](x.copy())
            self._last[order] = x.tobytes(), result
        return self._last[order][1]

    def violation(self, x: Floats) -> Floats:
        return np.maximum(np.maximum(self.lower - self(x), self(x) - self.upper), 0)


class _Scaled:
    """The problem in z = x / size, with gradients of about one at the point where it is made."""

    def __init__(self, objective: Objective, c: Constraints, bounds: Bounds, plain: bool) -> None:
        self.objective, self.c, self.bounds = objective, c, bounds
        here, start = objective.current, objective.start
        size = np.maximum(np.abs(here.x), np.abs(start.x))
        size[size < 1e-14 * size.max()] = 0
        # Values of like size share a unit, as those of one curve should.
        size = np.where((size > 0) & (size < 0.01 * size.max()), 10 * size, size.max() or 1.0)
        self.size = np.exp2(np.round(np.log2(size)))
        slopes = [np.abs(point.gradient * self.size).max() for point in (here, start)]
        self.unit = max(slopes[0], 1e-3 * slopes[1], 1e-3 * abs(here.value)) or 1.0
        rows = np.abs(np.nan_to_num(c(here.x, 1)) * self.size).max(axis=1)
        self.rows = np.where(rows > 0, rows, 1.0)
        self.plain = plain  # Whether SciPy sees the user's units, for the user's tolerances.

    def run(self, method: str, x: Floats, options: Options) -> Any:
        objective, c = self.objective, self.c
        tried: dict[bytes, Point | None] = {}
        size, unit, rows = (1.0, 1.0, 1.0) if self.plain else (self.size, self.unit, self.rows)

        def value_and_gradient(z: Floats) -> tuple[float, Floats]:
            tried[z.tobytes()] = point = objective.at_trial(z * size)
            if point is None or not np.isfinite(c(z * size)).all():  # So that the step shrinks.
                here = objective.current
                return (abs(here.value) + 1e3 * self.unit) / unit, here.gradient * size / unit
            return point.value / unit, point.gradient * size / unit

        def accept(z: Floats, *state: object) -> None:
            point = tried.get(z.tobytes()) or objective.at_trial(z * size)
            tried.clear()
            if point is not None and not np.array_equal(point.x, objective.current.x):
                try:
                    objective.accept(point)
                except StopIteration:
                    raise _Stopped from None

        def values(z: Floats) -> Floats:
            found = c(z * size)
            return (found if np.isfinite(found).all() else c(objective.current.x)) / rows

        def slopes(z: Floats) -> Floats:
            return np.nan_to_num(c(z * size, 1)) * size / np.reshape(rows, (-1, 1))

        # SLSQP takes equalities apart from the rest.
        parts = [
            optimize.NonlinearConstraint(
                lambda z, i=i: values(z)[i],
                (c.lower / rows)[i],
                (c.upper / rows)[i],
                lambda z, i=i: slopes(z)[i],
            )
            for i in (
                c.lower == c.upper,
                (c.lower < c.upper) & ((c.lower > -np.inf) | (c.upper < np.inf)),
            )
            if i.any()
        ]
        found = optimize.minimize(
            value_and_gradient,
            x / size,
            jac=True,
            method=method,
            bounds=optimize.Bounds(*np.divide(self.bounds, size)),
            constraints=parts,
            callback=accept,
            options=options,
        )
        accept(found.x)
        return found

    def is_feasible(self, x: Floats) -> bool:
        return bool((self.c.violation(x) <= _FEASIBLE * self.rows).all())

    def _normals(self, x: Floats) -> Floats:
        """The gradients of the constraints and of the bounds."""
        return np.vstack([self.c(x, 1) * self.size / self.rows[:, None], np.eye(len(x))])

    def multipliers(self, point: Point) -> tuple[Floats, float]:
        """The λ with the least ∇f − Aᵀλ, of the right signs where active; and what is left."""
        at, near = np.append(self.c(point.x), point.x), 1e-5 * np.append(self.rows, self.size)
        lower, upper = (
            np.append(*ends) for ends in zip((self.c.lower, self.c.upper), self.bounds, strict=True)
        )
        rows = np.eye(len(at))
        signs = np.vstack([rows[at - lower <= near], -rows[upper - at <= near]])
        gradient = point.gradient * self.size / self.unit
        normals = np.nan_to_num(signs @ self._normals(point.x))
        weights = (
            optimize.nnls(normals.T, gradient, maxiter=30 * len(signs))[0]
            if len(signs)
            else np.empty(0)
        )
        return weights @ signs, float(np.abs(gradient - weights @ normals).max())

    def way_down(self, point: Point, multipliers: Floats) -> Floats | None:
        """A point beside this one, if the Lagrangian curves down along the constraints."""
        binding = (np.abs(multipliers) > _STATIONARY) | np.append(
            self.c.lower == self.c.upper, self.bounds[0] == self.bounds[1]
        )
        normals = self._normals(point.x)
        Z = linalg.null_space(np.vstack([normals[binding], 0 * point.x]))
        mixing = np.random.default_rng(0).normal(
            size=(Z.shape[1], min(Z.shape[1], _MOST_DIRECTIONS))
        )
        Z, changes = np.linalg.qr(Z @ mixing)[0], []
        with self.objective.probing():
            for direction in Z.T:
                if (
                    beside := self.objective.at_trial(x := point.x + 1e-3 * direction * self.size)
                ) is None:
                    return None
                change = (beside.gradient - point.gradient) * self.size / self.unit
                changes.append(Z.T @ (change - multipliers @ (self._normals(x) - normals)) / 1e-3)
        if not changes or len(changes) < Z.shape[1] or not np.isfinite(changes).all():
            return None
        curvatures, directions = np.linalg.eigh((np.array(changes) + np.transpose(changes)) / 2)
        if curvatures[0] > -0.01 * max(curvatures[-1], 1.0):
            return None
        sides = [
            np.clip(point.x + s * self.size * (Z @ directions[:, 0]), *self.bounds)
            for s in (0.05, -0.05)
        ]
        return min(
            sides,
            key=lambda x: (
                (self.c.violation(x) / self.rows).max() - np.abs((x - point.x) / self.size).max()
            ),
        )


class _Stopped(Exception):
    """The callback asks to stop."""


def constrained(
    objective: Objective, method: str, c: Constraints, bounds: Bounds, steps: int, given: Options
) -> Verdict:
    asked, x, settled = bool(given.keys() & TOLERANCES), objective.current.x, None
    tight = (
        {"ftol": 1e-11}
        if method == "SLSQP"
        else {"gtol": 1e-9, "xtol": 1e-12, "barrier_tol": 1e-10}
    )
    for _ in range(_RUNS):
        options = ({} if asked else tight) | given | {"maxiter": steps + 1 - len(objective.history)}
        try:
            found = _Scaled(objective, c, bounds, asked).run(method, x, options)
        except _Stopped:
            return STOPPED
        if objective.ran_away():
            return UNBOUNDED
        end, scaled = objective.current, _Scaled(objective, c, bounds, False)
        multipliers, left = scaled.multipliers(end)
        x = end.x
        if (asked and found.success) or (scaled.is_feasible(x) and left <= _STATIONARY):
            gained = settled is None or end.value < settled - 1e-7 * scaled.unit
            if not gained or (beside := scaled.way_down(end, multipliers)) is None:
                return CONVERGED
            x, settled = beside, end.value
        if len(objective.history) > steps:
            return out_of_steps(steps)
    if not scaled.is_feasible(end.x):
        worst = int((c.violation(end.x) / scaled.rows).argmax())
        return Verdict(
            2,
            f"No point was found that meets the constraints: entry {worst} of them is off by "
            f"{c.violation(end.x)[worst]:.3g}. They may contradict each other, or need another x0.",
        )
    if objective.failed_at >= len(objective.history) - 2:
        return objective.blocked()
    return Verdict(2, f"Stopped short of a minimum. {method} says: {found.message}")
