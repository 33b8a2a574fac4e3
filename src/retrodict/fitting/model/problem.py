"""A model bound to a table: which columns it reads, and which its outputs are compared with."""

import threading
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ...errors import DataError, listing
from ...tables.nonmem import measurements
from ...tables.selection import check_unused
from ...tables.sources import as_table
from ...tables.times import time_cure
from ...trace.array import asarray
from ...trace.python.adapt import adapt
from ...transforms.trials import held_warnings
from .groups import Groups, of_group
from .noise import Formula, Noise
from .signature import Signature

_SOLE_OUTPUT = "y"  # What `columns` calls the output of a model that returns one array.


class Output(NamedTuple):
    """One of the model's outputs, and the column that it is compared with."""

    name: Any
    column: int
    measured: np.ndarray  # A value for each row; NaN where it is missing.
    sigma: np.ndarray | None  # Likewise, if it is known.
    formula: Formula | None  # What gives it, if it is fitted.


class Problem:
    """The observations, and the model's predictions of them.

    Observations run through the first output's rows, then the second's, leaving out the missing.
    Only the model can say what its outputs are, so `outputs`, `present` and `observed` are set by
    the first call of `evaluate`.

    Attributes:
        inputs: The columns that the model reads, by argument.
        groups: How the rows are parted, if they are.
        parts: The rows of each group; without groups, all rows as one.
        present: Which cells of the outputs' columns, laid end to end, are observations.
        lock: Held while the model runs, since users' code need not bear threads.
    """

    def __init__(
        self,
        model: Callable[..., Any],
        signature: Signature,
        data: Any,
        columns: Mapping[str, Any] | None,
        y: Any,
        group: Any,
        noise: Noise,
    ) -> None:
        if columns is not None and not isinstance(columns, Mapping):
            raise DataError(
                f"`columns` must be a dict such as {{'t': 'Time (min)'}}, not {columns!r}."
            )
        if not isinstance(group, str | int | None):
            raise DataError(f"`group` must be the name of one column, not {group!r:.60}.")
        self.model, self.signature, self.noise = model, signature, noise
        self.columns, self.y, self.lock = dict(columns or {}), y, threading.RLock()
        named: list[Any] = [name for name in (y, group) if name is not None]
        headers: dict[Any, Any] = {name: name for name in (*signature.columns, *named)}
        headers |= self.columns
        first = signature.columns[0] if signature.columns else None
        self.table = as_table(data, [*headers.values()], headers.get(first), headers.get(group))
        self.groups, self.parts = None, [np.arange(self.table.length)]
        if group is not None:
            self.groups = Groups(group, self.table, self._find(group, "is grouped by"))
            self.parts = self.groups.rows
        self._read = {name: self._find(name, "reads") for name in signature.columns}
        self.inputs = {name: self._input(column) for name, column in self._read.items()}
        self.outputs: list[Output] = []
        self._refuse_columns_as_parameters(exact=True)
        if self.axis is not None and np.count_nonzero(empty := np.isnan(self.axis)):
            raise DataError(
                f"{self.table.place(self._read[signature.columns[0]], int(empty.argmax()))}: "
                "the cell is empty, but the model needs it. Fill it in, or delete the row."
            )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, lock=threading.RLock())

    def _input(self, column: int) -> np.ndarray:
        if self.groups is None or column != self.groups.column:
            return self.table.values(column).copy()  # The caller may change the original.
        labels = np.array(self.groups.keys)[self.groups.of_row]
        return labels if labels.dtype.kind in "bU" else labels.astype(float)

    def names_the_group(self, argument: str) -> bool:
        return self.groups is not None and self._read[argument] == self.groups.column

    @property
    def keys(self) -> list[Any] | None:
        return None if self.groups is None else self.groups.keys

    @property
    def owners(self) -> np.ndarray:
        """The group of each observation."""
        if self.groups is None:
            return np.zeros(len(self.observed), np.intp)
        return self.groups.of_row[np.flatnonzero(self.present) % self.table.length]

    @property
    def axis(self) -> np.ndarray | None:
        """The model's first column, if it holds numbers."""
        first = next(iter(self.inputs.values()), None)
        return first if first is not None and first.dtype.kind == "f" else None

    @property
    def positions(self) -> np.ndarray | None:
        """Where each observation is on the axis."""
        return None if self.axis is None else np.tile(self.axis, len(self.outputs))[self.present]

    def header(self, argument: str) -> str:
        """The header of the column that an argument reads."""
        return self.table.headers[self._read[argument]]

    def evaluate(self, arguments: Mapping[str, Any], rows: int) -> list[Any]:
        """For one group's columns and parameters, each output and then each fitted σ."""
        self.adopt(returned := self.signature.call(adapt(self.model), arguments))
        pieces = self.split(returned, rows)
        return pieces + [
            output.formula(piece, arguments)
            for output, piece in zip(self.outputs, pieces, strict=True)
            if output.formula is not None
        ]

    def inputs_of(self, group: int) -> dict[str, np.ndarray]:
        return {name: values[self.parts[group]] for name, values in self.inputs.items()}

    def bind(self, params: Mapping[str, Any]) -> None:
        """Find the outputs, by a plain call of the model on the first group."""
        with held_warnings():
            self.adopt(self.signature.call(self.model, self._first_arguments(params)))

    def _first_arguments(self, params: Mapping[str, Any]) -> dict[str, Any]:
        return self.inputs_of(0) | of_group(params, (self.keys or [None])[0])

    def adopt(self, returned: Any) -> None:
        """Find the outputs from what the model returned, unless they are known."""
        if not self.outputs:
            self._bind(returned)
            self.returned = dict.fromkeys(returned) if isinstance(returned, Mapping) else 0.0

    def split(self, returned: Any, rows: int) -> list[Any]:
        """What the model returned, as one array of `rows` values for each output."""
        pieces = []
        for output in self.outputs:
            value = returned.get(output.name) if isinstance(returned, Mapping) else returned
            if value is None or isinstance(value, str):
                raise DataError(f"The model returned {value!r} for {output.name!r}, not numbers.")
            piece = asarray(value)
            if piece.shape in ((1, rows), (rows, 1)):
                piece = piece.reshape(rows)
            elif piece.shape == ():
                piece = piece + np.zeros(rows)
            elif piece.shape != (rows,):
                raise DataError(
                    f"The model returned shape {piece.shape} for the column "
                    f"{self.table.headers[output.column]!r}, which has {rows} rows"
                    f"{'' if self.groups is None else ' in this group'}. Return one value for "
                    "each row (`t_eval=t` in a solve), and several outputs as a dict."
                )
            pieces.append(piece)
        return pieces

    def place(self, observation: int) -> str:
        """Where an observation is in the table, and any input that its row lacks."""
        output, row = divmod(int(np.flatnonzero(self.present)[observation]), self.table.length)
        empty = [
            self.header(name) for name, cells in self.inputs.items() if cells[row] != cells[row]
        ]
        lack = f", where {listing(empty)} is empty" if empty else ""
        return self.table.place(self.outputs[output].column, row) + lack

    def blame(self, error: Exception, params: Mapping[str, Any]) -> None:
        """Raise a DataError if the model failed on a column of text, or on a count as a float.

        The test is whether it runs with numbers, or an integer, in that argument's place.
        """
        arguments = self._first_arguments(params)

        def runs(changed: Mapping[str, Any]) -> bool:
            try:
                with held_warnings():
                    self.signature.call(self.model, {**arguments, **changed})
            except Exception:
                return False
            return True

        def culprits(stand_ins: dict[str, Any]) -> list[str]:
            if not stand_ins or runs({}):
                return []
            if alone := [name for name, value in stand_ins.items() if runs({name: value})]:
                return alone
            return list(stand_ins) if runs(stand_ins) else []

        texts = [name for name, cells in self.inputs.items() if cells.dtype.kind == "U"]
        for name in culprits(dict.fromkeys(texts, 1.0 + np.arange(len(self.parts[0])))):
            text = str(self.inputs[name][0])
            cure = "If it should hold numbers, write them without units or other marks."
            raise DataError(
                f"{self.table.place(self._read[name], 0)}: {text[:60]!r} is text, and the "
                f"model failed with it ({error}). {time_cure(text, self.header(name)) or cure}"
            ) from error
        whole = {k: int(v) for k, v in arguments.items() if type(v) is float and v.is_integer()}
        if isinstance(error, TypeError) and (counts := culprits(whole)):
            raise DataError(
                f"The model needs an integer ({error}), and {listing(counts)} would be fitted, as "
                "is any argument with a number as its default. Hold a count with "
                "fixed={NAME: N}, or --fix NAME=N."
            ) from error

    def _find(self, name: Any, verb: str) -> int:
        cure = f"Rename one, or map it: columns={{{name!r}: HEADER}}, or --column {name}=HEADER."
        if verb == "reads":
            cure += f" If {name} is a parameter, give it a default value."
        return self.table.find(self.columns.get(name, name), f"which the model {verb}", cure)

    def _bind(self, returned: Any) -> None:
        if hasattr(returned, "iloc") and hasattr(returned, "columns"):
            raise DataError("The model returned a DataFrame. Return a dict of arrays by column.")
        if isinstance(returned, Mapping):
            if self.y is not None and self.y not in returned:
                raise DataError(
                    f"`y` is {self.y!r}, but the model returns {listing(returned)}. A dict's keys "
                    "name its columns; use `columns` to map them to other headers."
                )
            names = list(returned) if self.y is None else [self.y]
            found = {name: self._find(name, "predicts") for name in names}
        elif returned is None:
            found = {}
        else:
            found = dict([self._sole_output()])
        if not found:
            raise DataError("The model returned nothing. Return an array, or a dict by column.")
        known = [*self.inputs, *(returned if isinstance(returned, Mapping) else found)]
        known += [] if self.groups is None else [self.groups.name]
        for name in self.columns:
            if name not in known:
                raise DataError(
                    f"A column is mapped to {name!r}, which the model neither reads nor "
                    f"predicts. The names that can be mapped are {listing(known)}."
                )

        used = [*self._read.values(), *found.values(), *self.noise.columns(self.table)]
        check_unused(self.table, used if self.groups is None else [*used, self.groups.column])
        measured = measurements(self.table, found.values())
        sigmas = self.noise.bind(self.table, found, measured)
        outputs = list(map(Output, found, found.values(), measured, *zip(*sigmas, strict=True)))
        cells = np.concatenate(measured)
        self.present = cells == cells
        self.observed = cells[self.present]
        if not len(self.observed):
            headers = listing(self.table.headers[column] for column in found.values())
            raise DataError(f"{self.table.source} has no values to fit in {headers}.")
        self.outputs = outputs
        self._refuse_columns_as_parameters(exact=False)

    def _sole_output(self) -> tuple[Any, int]:
        """The name and column of the one array that a model returns."""
        if self.y is not None:
            return self.y, self._find(self.y, "predicts")
        if _SOLE_OUTPUT in self.columns and _SOLE_OUTPUT not in self.inputs:
            return _SOLE_OUTPUT, self._find(_SOLE_OUTPUT, "predicts")
        used = [*self._read.values(), *self.noise.columns(self.table)]
        used += [] if self.groups is None else [self.groups.column]
        left = {i: header for i, header in enumerate(self.table.headers) if i not in used}
        if len(left) > 1 and len(set(left.values())) == 1:
            self._find(next(iter(left.values())), "predicts")  # Refuses a repeated header.
        if len(left) != 1:
            choice = f"could be {listing(left.values())}" if left else "is not there"
            raise DataError(
                f"The model returns one array, and the column to compare it with {choice}. "
                "Name it with y=HEADER or --column y=HEADER, or return a dict by column."
            )
        column, header = left.popitem()
        return header, column

    def _refuse_columns_as_parameters(self, exact: bool) -> None:
        """A header that is only like a parameter's name is harmless if it has another use."""
        used = {*self._read.values(), *(output.column for output in self.outputs)}
        used |= set() if self.groups is None else {self.groups.column}
        if not exact and len(used) == len(self.table.headers):
            return
        for name in self.signature.parameters.keys() - self.signature.extra:
            if name in self.table.headers if exact else set(self.table.matches(name)) - used:
                raise DataError(
                    f"{name!r} is both a parameter of the model and a column of "
                    f"{self.table.source}. To read the column, remove the argument's default; "
                    "to keep the parameter, rename one of them."
                )
