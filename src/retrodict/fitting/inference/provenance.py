"""A saved result's fingerprint of its model, for when it is loaded with no table."""

from typing import Any, NamedTuple

import numpy as np

from ...graph.graph import Floats
from ...transforms.trials import REJECTED, held_warnings
from ..model.problem import Problem
from .estimate import Estimate
from .prediction import Predictor
from .residuals import changed

_PLACES = np.array([0.23, 0.52, 0.87])  # Of a sample's rows, within each column's range.


class Sample(NamedTuple):
    """What the model gave for three made-up rows. By it a file knows its model, with no table."""

    columns: dict[str, list[Any]]
    outputs: dict[str, Floats]

    @classmethod
    def of(cls, result: Estimate, problem: Problem) -> "Sample | None":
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

    def confirm(self, result: Estimate) -> None:
        """Raise DataError unless the result's model gives the same."""
        try:
            outputs = _outputs(result, self.columns)
        except REJECTED as error:
            raise changed(f"this model, which now fails ({error})") from error
        for name, then in self.outputs.items():
            now = outputs.get(name, np.empty(0))
            allowed = 1e-5 * np.abs(then[np.isfinite(then)]).max(initial=0)  # Solvers may differ.
            if now.shape != then.shape or not np.allclose(now, then, 0, allowed, equal_nan=True):
                raise changed("this model: its predictions differ from those that were saved")


def _outputs(result: Estimate, columns: dict[str, list[Any]]) -> dict[str, Floats]:
    predictor = Predictor(result)
    with held_warnings():
        outputs = predictor.outputs(list(predictor.pieces(columns)))
    return {str(name): values.ravel() for name, values in outputs.items()}
