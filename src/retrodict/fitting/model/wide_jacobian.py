"""The Jacobian of a model with many parameters and many rows, in memory near its own size.

A trace of the whole Jacobian holds a derivative of every intermediate value by every parameter.
Two smaller traces give the same numbers, by being replayed many times:

- If each row's predictions depend on that row's inputs alone, the trace is of one row's gradient.
- Otherwise it is of a batch of the Jacobian's columns, and an argument says which batch.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from ...errors import SolveError
from ...graph.graph import Floats
from ...graph.structure import Node, Stale
from ...runtime.parallel import checkpoint
from ...trace.tape import Tape, current
from ...transforms.derivatives import in_trace, value_and_jacobian
from ...transforms.traces import Trace, record_call
from ...transforms.trials import held_warnings

_BATCH = 2**18  # Derivatives of intermediate values, in the trace of one batch.

Columns = dict[str, Any]
# From parameters, input columns and their length, to each output's predictions, end to end.
Model = Callable[[Any, Columns, int], Any]


def is_wide(parameters: int, rows: int) -> bool:
    """Whether the whole trace may be too large, as it is when each row reads every parameter."""
    return min(parameters, rows) > 64 and parameters**2 * rows > 5e6


def recorded(f: Callable[[list[Any]], Any], arguments: list[Any]) -> tuple[Floats, Trace | None]:
    """What `f` gives for these arguments, and its trace if that can be replayed."""
    traces: list[Trace | None] = []

    def body(tape: Tape) -> Any:
        result, trace = record_call(tape, f, arguments)
        traces.append(trace)
        return result

    return in_trace(body), traces[0]


class WideJacobian:
    """One group's table of predictions, each followed by its derivatives."""

    def __init__(self, columns: Columns, rows: int) -> None:
        self._columns, self._rows = columns, rows
        self._numeric = [name for name, cells in columns.items() if cells.dtype.kind == "f"]
        self._trace: Trace | None = None
        self._batch = 0  # How many columns are taken at once; 0 while rows are taken instead.

    def __call__(self, model: Model, x: Floats) -> Floats:
        if not self._batch:
            with held_warnings():
                if (table := self._by_rows(model, x)) is not None:
                    return table
            size = in_trace(lambda tape: self._size(tape, model, x))
            self._trace, self._batch = None, int(np.clip(_BATCH // size, 1, len(x)))
        return self._by_columns(model, x)

    def _size(self, tape: Tape, model: Model, x: Floats) -> int:
        record_call(tape, lambda leaves: model(leaves[0], self._columns, self._rows), [x])
        return tape.graph.size

    def _by_columns(self, model: Model, x: Floats) -> Floats:
        batch_of, place = np.divmod(np.arange(len(x)), self._batch)

        def linearised(arguments: list[Any]) -> Any:
            x, batch = arguments

            def moved(shift: Any) -> Any:
                return model(x + shift[place] * (batch_of == batch), self._columns, self._rows)

            mode = "forward" if self._batch < len(x) else "auto"
            return np.column_stack(value_and_jacobian(moved, mode=mode)(np.zeros(self._batch)))

        table = np.empty((0, 0))
        for first in range(0, len(x), self._batch):
            checkpoint()
            part, arguments = None, [x, np.array(float(batch_of[first]))]
            if self._trace is not None:
                with suppress(Stale, SolveError):  # The model decides what a failure means.
                    part = self._trace.replay(arguments)
            if part is None:
                part, self._trace = recorded(linearised, arguments)
            if not first:
                table = np.empty((len(part), 1 + len(x)))
                table[:, 0] = part[:, 0]
            table[:, 1 + first : 1 + first + self._batch] = part[:, 1 : 1 + len(x) - first]
        return table

    def _by_rows(self, model: Model, x: Floats) -> Floats | None:
        """None unless one trace serves all rows, and agrees with a call on them all at once."""
        if self._trace is not None and (table := self._replayed(model, x)) is not None:
            return table
        middle = {name: cells[[self._rows // 2]] for name, cells in self._columns.items()}

        def one_row(x: Any, cells: list[Any]) -> Any:
            predicted = model(x, middle | dict(zip(self._numeric, cells, strict=True)), 1)
            if any(isinstance(block.op, Node) for block in current().graph.blocks):
                raise Stale  # A solve or a large product would be repeated for every row.
            return predicted

        def linearised(arguments: list[Any]) -> Any:
            return np.column_stack(value_and_jacobian(one_row)(arguments[0], arguments[1:]))

        try:
            self._trace = recorded(linearised, [x, *map(middle.get, self._numeric)])[1]
            # Equal or zero values, as at many starts, can hide that the rows affect each other.
            nearby = x + 1e-3 * np.where(x, x, 1) * np.abs(np.cos(np.arange(len(x)) ** 2))
            if self._trace is None or self._replayed(model, nearby) is None:
                return None
        except Exception:  # A model need not accept a single row. Its own errors will recur.
            return None
        return self._replayed(model, x)

    def _replayed(self, model: Model, x: Floats) -> Floats | None:
        assert self._trace is not None
        whole = model(x, self._columns, self._rows)
        table = np.empty((len(whole), 1 + len(x)))
        cells = [self._columns[name][:, None] for name in self._numeric]
        try:
            for row in range(self._rows):
                table[row :: self._rows] = self._trace.replay([x, *[c[row] for c in cells]])
        except Stale:
            return None
        finite = np.isfinite(whole)
        rounding = 1e-12 * np.abs(whole[finite]).max(initial=0)
        same = np.allclose(table[:, 0], whole, 1e-9, rounding, equal_nan=True)
        # A zero in the data is exact only as a constant: √(k t) then has the slope 0 at t = 0.
        return table if same and np.isfinite(table.sum(axis=1)[finite]).all() else None
