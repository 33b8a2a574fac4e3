"""Whether a result's model and table are still those that were fitted.

A model may read globals, closures and attributes, and any of them may have changed since. So it is
known by what it does: at the fitted values, it must leave the residuals that the result holds.
"""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...errors import DataError
from ...graph.graph import Floats
from ...transforms.trials import REJECTED, held_warnings
from ..estimation.local_search import Search
from ..model.groups import of_group
from ..model.problem import Problem
from ..model.unknowns import Unknowns, elements
from .prediction import Predictor

if TYPE_CHECKING:
    from ..result import FitResult

_PLACES = np.array([0.23, 0.52, 0.87])  # Of a sample's rows, within each column's range.


def _changed(what: str) -> DataError:
    return DataError(
        f"This result is not a fit of {what}. Something that the model reads may have changed "
        "since the fit, such as a global, a loop's variable or an array. Restore it, or fit again. "
        "To use the values with another model on purpose, call that with `result.params`."
    )


class Residuals:
    """A result's residuals in the cells of its table, and the test that they still arise."""

    def __init__(self, result: "FitResult", problem: Problem) -> None:
        self._problem, self._params, self._fitted = problem, result.params, result.residuals
        if len(problem.observed) != len(self._fitted):
            raise DataError(
                f"The fit was of {len(self._fitted)} observations, and these data have "
                f"{len(problem.observed)}. Pass the data that were fitted."
            )
        self._cells = np.full((len(problem.outputs), problem.table.length), np.nan)
        self._cells.ravel()[problem.present] = self._fitted
        # A file cannot hold a function as `sigma`. Without that, only their signs are known.
        self._signs_only = result.sigma is not None and not problem.noise.given
        self._slack = 0.01 * math.sqrt(np.mean(self._fitted**2))

    def in_table_order(self) -> Floats:
        """A loaded result's table may list its rows in another order than the fit's did."""
        return self._cells.ravel()[self._problem.present]

    def confirm(self, groups: Iterable[int]) -> None:
        """Raise DataError unless the model leaves the residuals that it left in these groups."""
        problem = self._problem
        with held_warnings():
            try:
                if all(map(self._holds, groups)):
                    return
                now = np.empty(self._cells.shape)
                for group, rows in enumerate(problem.parts):
                    now[:, rows] = self._of_group(group)[0]
                if not self._signs_only and self._recur():
                    self._cells = now
                    return
            except REJECTED as error:
                raise _changed(f"this model, which now fails ({error})") from error
        raise _changed("this model to these data: the residuals differ")

    def _of_group(self, group: int) -> tuple[Floats, float]:
        """Its residuals from a plain call of the model, and the norm of what they are part of."""
        problem, rows = self._problem, self._problem.parts[group]
        params = of_group(self._params, (problem.keys or [None])[group])
        pieces = problem.evaluate(problem.inputs_of(group) | params, len(rows))
        fitted = iter(pieces[len(problem.outputs) :])
        predicted = np.array(pieces[: len(problem.outputs)])
        measured = np.array([output.measured[rows] for output in problem.outputs])
        sigma = np.ones(measured.shape)
        for i, output in enumerate(problem.outputs):
            if output.formula is not None or output.sigma is not None:
                sigma[i] = next(fitted) if output.sigma is None else output.sigma[rows]
        if problem.noise.lognormal:
            return np.log(predicted / measured) / sigma, math.sqrt(np.nansum(sigma**-2))
        return (predicted - measured) / sigma, math.sqrt(np.nansum((measured / sigma) ** 2))

    def _holds(self, group: int) -> bool:
        (now, size), then = self._of_group(group), self._cells[:, self._problem.parts[group]]
        now, then = now[then == then], then[then == then]
        if self._signs_only:
            return bool(np.all((now * then > 0) | (np.abs(then) < 10 * self._slack)))
        return bool(np.linalg.norm(now - then) <= self._slack + 1e-12 * size)

    def _recur(self) -> bool:
        """Whether the residuals are the same, in any order, when computed as the fit did.

        A solve that carries derivatives takes other steps than a plain one.
        """
        problem = self._problem
        unknowns = Unknowns(problem.signature, problem.keys)
        values = {label: number for _, label, number in elements(self._params)}
        with held_warnings() as held:
            search = Search(problem, unknowns, held)
            rows = search.replay(np.array([values[label] for label in unknowns.names]))
            at = search.likelihood.linearise(rows, [])[0]
            if search.replay.left_traced_values:
                problem.bind(self._params)
        moved = np.sort(at.r[: len(self._fitted)]) - np.sort(self._fitted)
        allowed = self._slack + max(search.replay.rtol, 1e-12) * at.data_norm
        return bool(np.linalg.norm(moved) <= allowed)


class Sample(NamedTuple):
    """What the model gave for three made-up rows. By it a file knows its model, with no table."""

    columns: dict[str, list[Any]]
    outputs: dict[str, Floats]

    @classmethod
    def of(cls, result: "FitResult", problem: Problem) -> "Sample | None":
        """None if the model has changed already, or takes only the rows that it was written for."""
        columns = {name: cells[:1].tolist() for name, cells in problem.inputs.items()}
        for name, cells in problem.inputs.items():
            if cells.dtype.kind == "f":
                low, high = np.fmin.reduce(cells), np.fmax.reduce(cells)
                columns[name] = np.nan_to_num(low + _PLACES * (high - low)).tolist()
        if problem.groups is not None:
            columns = {k: cells for k, cells in columns.items() if not problem.names_the_group(k)}
            columns[str(problem.groups.name)] = problem.groups.keys[:1]
        try:
            result._confirm([0])
            outputs = _outputs(result, columns)
        except Exception:  # Whatever the model does now, the result must be saved.
            return None
        fitted = {"None", *(str(output.name) for output in problem.outputs)}
        return cls(columns, {name: outputs[name] for name in outputs if name in fitted})

    def confirm(self, result: "FitResult") -> None:
        """Raise DataError unless the result's model gives the same."""
        try:
            outputs = _outputs(result, self.columns)
        except REJECTED as error:
            raise _changed(f"this model, which now fails ({error})") from error
        for name, then in self.outputs.items():
            now = outputs.get(name, np.empty(0))
            allowed = 1e-5 * np.abs(then[np.isfinite(then)]).max(initial=0)  # Solvers may differ.
            if now.shape != then.shape or not np.allclose(now, then, 0, allowed, equal_nan=True):
                raise _changed("this model: its predictions differ from those that were saved")


def _outputs(result: "FitResult", columns: dict[str, list[Any]]) -> dict[str, Floats]:
    predictor = Predictor(result)
    with held_warnings():
        outputs = predictor.outputs(list(predictor.pieces(columns)))
    return {str(name): values.ravel() for name, values in outputs.items()}
