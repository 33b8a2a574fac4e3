"""A fit's residuals as evidence that its model and table are still those that were fitted.

A model may read globals, closures and attributes, and any of them may have changed since. So it is
known by what it does: at the fitted values, it must leave the residuals that the result holds.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from ...errors import DataError
from ...graph.graph import Floats
from ...transforms.trials import REJECTED, held_warnings
from ..estimation.local_search import LocalSearch
from ..model.groups import of_group
from ..model.problem import Problem
from ..model.unknowns import Unknowns, elements


def changed(what: str) -> DataError:
    return DataError(
        f"This result is not a fit of {what}. Something that the model reads may have changed "
        "since the fit, such as a global, a loop's variable or an array. Restore it, or fit again. "
        "To use the values with another model on purpose, call that with `result.params`."
    )


class Residuals:
    """A result's residuals in the cells of its table, and the test that they still arise."""

    def __init__(
        self, problem: Problem, params: dict[str, Any], fitted: Floats, weighted: bool
    ) -> None:
        self._problem, self._params, self._fitted = problem, params, fitted
        if len(problem.observed) != len(self._fitted):
            raise DataError(
                f"The fit was of {len(self._fitted)} observations, and these data have "
                f"{len(problem.observed)}. Pass the data that were fitted."
            )
        self._cells = np.full((len(problem.outputs), problem.table.length), np.nan)
        self._cells.ravel()[problem.present] = self._fitted
        # A file cannot hold a function as `sigma`. Without that, only their signs are known.
        self._signs_only = weighted and not problem.noise.given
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
                raise changed(f"this model, which now fails ({error})") from error
        raise changed("this model to these data: the residuals differ")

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
            search = LocalSearch(problem, unknowns, held)
            rows = search.replay(np.array([values[label] for label in unknowns.names]))
            at = search.likelihood.linearise(rows, [])[0]
            if search.replay.left_traced_values:
                problem.bind(self._params)
        moved = np.sort(at.r[: len(self._fitted)]) - np.sort(self._fitted)
        allowed = self._slack + max(search.replay.rtol, 1e-12) * at.data_norm
        return bool(np.linalg.norm(moved) <= allowed)
