"""Fitting a model to a table of measurements."""

import math
import weakref
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from ..errors import DataError, SolveError, TraceError
from ..trace.tape import Tape, active
from ..transforms.derivatives import value_and_jacobian
from ..transforms.jit import jit
from . import diagnosis
from .horizon import with_growing_horizon
from .least_squares import Linearisation, Solution, least_squares
from .parameters import Signature, Unknowns
from .problem import Problem
from .progress import Choice, Progress
from .result import FitResult
from .trials import REJECTED, held_warnings
from .uncertainty import uncertainty


def fit(
    model: Callable[..., Any],
    data: Any,
    *,
    start: Mapping[str, Any] | None = None,
    fixed: Mapping[str, Any] | None = None,
    columns: Mapping[str, Any] | None = None,
    y: str | None = None,
    sigma: Any = None,
    progress: Choice = "auto",
) -> FitResult:
    """Fit a model's parameters to measurements, by least squares on exact Jacobians.

    Args:
        model: A function. Its arguments with a number, an array or a `Param` as default are
            parameters, and those with no default are columns of `data`. It returns a dict of
            predictions by column, or one array.
        data: The path of a CSV, TSV or xlsx file, a DataFrame, or a dict of columns. An empty
            cell in a predicted column is a missing value.
        start: Starts by name, in place of the defaults.
        fixed: Values by name at which to hold parameters.
        columns: Headers by name, for inputs and outputs that the table calls something else.
        y: The column to compare a single array with; by default, the only one left.
        sigma: The measurements' standard deviation: a number, an array, a column's name, or a
            dict of those by column. Without it, errors are estimated from the residuals.
        progress: Whether to show progress on standard error; "auto" does so for a long fit.

    Raises:
        DataError: If the arguments, the table or the model's output cannot be used.
        SolveError: If a solve fails at the start. At other points the step is only rejected.
    """
    display = Progress(progress, "Fitting", "SSE")
    signature = Signature(model, start, fixed)
    unknowns = Unknowns(signature)
    problem = Problem(model, signature, data, columns, y, sigma)
    with display, held_warnings() as held:
        residuals = _Residuals(problem, unknowns, held)
        x = unknowns.coordinates(unknowns.start)
        first = residuals.at_start(x)
        scaled = problem.observed if problem.sigma is None else problem.observed / problem.sigma
        search = partial(
            least_squares,
            bounds=(unknowns.coordinates(unknowns.lower), unknowns.coordinates(unknowns.upper)),
            logarithmic=unknowns.log,
            data_norm=math.sqrt(scaled.dot(scaled)),
            report=lambda _, sse: display.update(residuals.evaluations - 1, sse),
        )
        if residuals.jumps and (axis := problem.positions) is not None:
            solution = with_growing_horizon(search, residuals.at_trial, x, first, axis)
        else:
            solution = search(residuals.at_trial, x, first)
        if any(tape() is not None for tape in residuals.tapes):
            # The model may have kept traced values, as in `self.k = k`. Leave it the best ones.
            problem.predictions(unknowns.arguments(unknowns.natural(solution.x)))
        return _result(problem, unknowns, solution, residuals)


class _Residuals:
    """(prediction − measurement) / σ and its Jacobian, in the optimiser's coordinates.

    Only the predictions are traced. Weights and log scales are applied to the plain results.
    """

    jumps = False

    def __init__(self, problem: Problem, unknowns: Unknowns, held: list[Warning]) -> None:
        def predictions(values: Any) -> Any:
            result = problem.predictions(unknowns.arguments(values))
            if (tape := active()) is not None:
                self.jumps = tape.jumps
                self.tapes.append(weakref.ref(tape))
            return result

        def constant(values: np.ndarray) -> Linearisation:
            return predictions(values), np.empty((len(problem.observed), 0))

        self.tapes: list[weakref.ref[Tape]] = []
        self._linearise = jit(value_and_jacobian(predictions)) if unknowns.names else constant
        self._problem, self._unknowns, self._held = problem, unknowns, held
        self._warned: dict[bytes, list[str]] = {}
        self.evaluations = 0
        self._failure = (0, "")

    def _at(self, x: np.ndarray) -> Linearisation:
        self._held.clear()
        self.evaluations += 1
        values = self._unknowns.natural(x)
        predicted, J = self._linearise(values)
        r = predicted - self._problem.observed
        if self._unknowns.any_log:
            J = J * np.where(self._unknowns.log, values, 1.0)
        if (sigma := self._problem.sigma) is not None:
            r, J = r / sigma, J / sigma[:, None]
        if self._held:
            self._warned[x.tobytes()] = list(dict.fromkeys(map(str, self._held)))
        return r, J

    def _fault(self, r: np.ndarray, J: np.ndarray) -> str | None:
        """What is not finite, or is too large to square."""
        if math.isfinite(r.dot(r) + np.vdot(J, J)):
            return None
        if not math.isfinite(r.dot(r)):
            i = int(np.abs(r).argmax())
            return f"the residual is {r[i]:g} ({self._problem.place(i)})"
        i, j = divmod(int(np.abs(J).argmax()), J.shape[1])
        return (
            f"the derivative with respect to {self._unknowns.names[j]} is {J[i, j]:g} "
            f"({self._problem.place(i)})"
        )

    def at_start(self, x: np.ndarray) -> Linearisation:
        try:
            r, J = self._at(x)
        except SolveError as error:
            error.args = (f"The model fails at its start ({self._start()}): {error}",)
            raise
        except (TypeError, ValueError, TraceError) as error:
            self._problem.blame_text(error)
            if isinstance(error, TypeError) and "integer" in str(error):
                raise DataError(
                    f"The model needs an integer ({error}). An argument with a number as its "
                    "default is fitted: hold a count with fixed={NAME: N}, or --fix NAME=N."
                ) from error
            raise
        if fault := self._fault(r, J):
            raise DataError(
                f"The model fails at its start ({self._start()}): {fault}. Choose a start at "
                "which the model and its derivatives are finite."
            )
        return r, J

    def _start(self) -> str:
        pairs = zip(self._unknowns.names, self._unknowns.start, strict=True)
        shown = [f"{name} = {value:g}" for name, value in pairs]
        return ", ".join(shown[:8] + ["..."] * (len(shown) > 8)) or "all fixed"

    def at_trial(self, x: np.ndarray) -> Linearisation | None:
        try:
            r, J = self._at(x)
        except REJECTED as error:
            self._failure = self.evaluations, str(error)
            return None
        if fault := self._fault(r, J):
            self._failure = self.evaluations, fault
            return None
        return r, J

    def recent_failure(self) -> str | None:
        """Why one of the last few trials was rejected, if one was."""
        when, why = self._failure
        return why if when and self.evaluations - when < 5 else None

    def warnings_at(self, x: np.ndarray) -> list[str]:
        return self._warned.get(x.tobytes(), [])


def _result(
    problem: Problem, unknowns: Unknowns, solution: Solution, residuals: _Residuals
) -> FitResult:
    values, r, J = unknowns.natural(solution.x), solution.residuals, solution.jacobian
    if unknowns.any_log:
        J = J / np.where(unknowns.log & (values > 0), values, 1.0)
    n, sse = len(r), float(r.dot(r))
    on_bound = (values == unknowns.lower) | (values == unknowns.upper)
    spread = uncertainty(
        J, sse if problem.sigma is None else None, unknowns.names, values, on_bound
    )
    errors = np.sqrt(spread.covariance.diagonal())

    if problem.sigma is None:  # At the most likely variance, SSE / n.
        nll = n / 2 * (np.log(2 * math.pi * sse / n) + 1)
    else:
        nll = sse / 2 + np.log(problem.sigma).sum() + n / 2 * math.log(2 * math.pi)

    warnings = [
        *diagnosis.unfinished(solution, residuals.recent_failure()),
        *diagnosis.poor(problem, r, sse, spread.dof),
        *spread.warnings,
        *diagnosis.vague(unknowns, values, errors),
        *residuals.warnings_at(solution.x),
        *diagnosis.unmeasured(problem),
        *problem.table.notes,
    ]
    flat = len(values) > 0 and not spread.rank and not np.count_nonzero(J)
    if flat:
        warnings.insert(0, "The fit stalled: no parameter changes the predictions here.")

    params = {name: _plain(value) for name, value in unknowns.arguments(values).items()}
    varied = unknowns.by_name(errors)
    return FitResult(
        params=params,
        stderr={
            name: _plain(varied[name] if name in varied else np.zeros(np.shape(value))[()])
            for name, value in params.items()
        },
        names=unknowns.names,
        covariance=spread.covariance,
        residuals=r,
        sse=sse,
        nll=float(nll),
        dof=spread.dof,
        success=solution.status == "converged" and not flat,
        warnings=warnings,
        fixed=[name for name in params if name not in varied],
        at_bound=[name for name, on in zip(unknowns.names, on_bound.tolist(), strict=True) if on],
        nfev=solution.evaluations,
        columns=problem.columns,
        y=problem.y,
        sigma=None if problem.sigma is None else {str(o.name): o.sigma for o in problem.outputs},
        _model=problem.model,
        _problem=problem,
    )


def _plain(value: Any) -> Any:
    """A Python number, or an array that shares no memory."""
    if isinstance(value, np.ndarray):
        return value.copy()
    return value if isinstance(value, int) else float(value)
