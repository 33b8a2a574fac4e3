"""A fitted model at new inputs: its values, with confidence and prediction bands."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ...errors import DataError, SolveError, listing
from ...graph.graph import Floats, Indices
from ...trace.array import asarray
from ...trace.python.adapt import adapt
from ...transforms.derivatives import value_and_jacobian
from ...transforms.trees import ravel
from ...transforms.trials import held_warnings
from ..model.groups import locate, of_group
from ..model.noise import FIT
from ..model.signature import Signature
from ..model.unknowns import elements
from .estimate import Estimate

Columns = dict[str, np.ndarray]


class Piece(NamedTuple):
    """One call of the model."""

    key: Any  # The group.
    inputs: Columns
    length: int
    place: Any = None  # Its rows among those asked for, if it is one of several.
    source: Any = None  # Its rows in the table, if it reads nothing else.


class Predictor:
    """The model of a result, on columns that the fitted table completes."""

    def __init__(self, result: Estimate) -> None:
        if result._model is None:
            raise DataError("Predicting needs the model: use FitResult.load(path, model).")
        self._result, self._model, self._problem = result, result._model, result._problem
        self._own = {k: v for k, v in result.params.items() if k not in result.noise_params}
        first = {k: next(iter(v.values())) if type(v) is dict else v for k, v in self._own.items()}
        self.signature = Signature(self._model, first, None)

    def _confirmed(self, columns: Mapping[str, Any]) -> list[Piece]:
        """The pieces, once the model is known to be, for their groups, the one that was fitted."""
        pieces = list(self.pieces(columns))
        keys, known = {piece.key for piece in pieces}, self._problem and self._problem.keys
        self._result._confirm([i for i, key in enumerate(known or ()) if key in keys] or [0])
        return pieces

    def pieces(self, columns: Mapping[str, Any]) -> Iterator[Piece]:
        """The calls of the model that these columns ask for."""
        result, problem = self._result, self._problem
        aliases = [] if result.group is None else [str(result.group)]
        aliases += [n for n in self.signature.columns if problem and problem.names_the_group(n)]
        for name in columns:
            if name not in (read := dict.fromkeys([*self.signature.columns, *aliases])):
                raise DataError(f"The model has no column {name!r}. It reads {listing(read)}.")
        given = {name: np.atleast_1d(values) for name, values in columns.items()}
        labels = next((given[name].tolist() for name in aliases if name in given), None)
        if labels == []:
            raise DataError(f"{result.group} is empty. Name a group, or one for each row.")
        given = {name: values for name, values in given.items() if name not in aliases}
        longest = max(map(len, given.values()), default=1)
        if labels is None and problem and problem.groups and longest in (1, problem.table.length):
            labels = [problem.groups.keys[i] for i in problem.groups.of_row]
        differ = any(isinstance(value, dict) for value in result.params.values())
        if labels is None and differ:
            raise DataError(
                f"Each group has its own parameters, so say which, as in "
                f"predict({result.group}={(result.groups or [0])[0]!r}, ...)."
            )
        if labels is None:
            inputs, length = self._filled(given, {} if problem is None else problem.inputs)
            yield Piece(None, inputs, length, None, None if given else slice(None))
            return

        places: dict[Any, list[int]] = {}
        for row, label in enumerate(labels):
            places.setdefault(label, []).append(row)
        if len(labels) > 1 and {len(values) for values in given.values()} - {1, len(labels)}:
            raise DataError(f"Give each column as one value, or as {len(labels)} of them.")
        keys = (result.groups if problem is None else problem.keys) or []
        found = locate(list(places), keys, f"{result.group} is", strict=differ)
        for (label, rows), group in zip(places.items(), found, strict=True):
            key, several = label if group < 0 else keys[group], len(labels) > 1
            part = {k: v[rows] if several and len(v) > 1 else v for k, v in given.items()}
            part |= {name: np.full(len(rows), key) for name in aliases}
            in_table = problem is not None and group >= 0
            known = problem.inputs_of(group) if problem and in_table else {}
            inputs, length = self._filled(part, known)
            source = problem.parts[group] if problem and in_table and not given else None
            yield Piece(key, inputs, length, rows if several else None, source)

    def _filled(self, given: Columns, known: Columns) -> tuple[Columns, int]:
        """A column that is left out is taken whole if the lengths agree, or if it is constant."""
        names = self.signature.columns
        given = {k: v.astype(float) if v.dtype.kind in "iuf" else v for k, v in given.items()}
        sized = [
            *given.values(),
            *[known[name] for name in names[:1] if name in known.keys() - given],
        ]
        rows, inputs = max(map(len, sized), default=1), {}
        for name in names:
            values = given.get(name, known.get(name))
            if values is not None and name not in given and np.all(values == values[0]):
                values = values[:1]
            if values is None or len(values) not in (1, rows):
                raise DataError(f"Give the column {name!r} too, as one value or {rows} of them.")
            inputs[name] = values if len(values) == rows else np.repeat(values, rows, axis=0)
        return inputs, rows

    def values(self, columns: Mapping[str, Any]) -> Any:
        return _unnamed(self.outputs(self._confirmed(columns)))

    def outputs(self, pieces: list[Piece]) -> dict[Any, Floats]:
        found = []
        for piece in pieces:
            returned = self.signature.call(
                self._model, piece.inputs | of_group(self._own, piece.key)
            )
            found.append({k: np.asarray(v, dtype=float) for k, v in _by_name(returned).items()})
        return _joined(pieces, found)

    def band(self, columns: Mapping[str, Any], level: float, with_noise: bool) -> Any:
        quantiles, pieces = self._result._quantiles(level), self._confirmed(columns)
        found = [self.ends(piece, quantiles, with_noise) for piece in pieces]
        low, high = (
            _joined(pieces, [{name: ends[i] for name, ends in one.items()} for one in found])
            for i in (0, 1)
        )
        return _unnamed({name: (low[name], high[name]) for name in low})

    def ends(self, piece: Piece, quantiles: Floats, with_noise: bool) -> dict[Any, Floats]:
        """Each output ∓ some standard deviations, by the delta method.

        Their number is the greatest of the result's `quantiles` for the parameters that matter.
        """
        lognormal, found = self._result.noise == "lognormal", {}
        for name, (value, variance, factor) in self._spread(piece, quantiles).items():
            if with_noise and name is not None and self._result.y not in (None, name):
                continue  # It was not measured, so it has no noise.
            with np.errstate(all="ignore"):
                if lognormal:
                    variance = np.where(variance, variance / value**2, 0)
                if with_noise:
                    sigma, own = self._sigma(name, value, piece)
                    variance = variance + sigma**2
                    where = self._where(own, piece.key)
                    factor = np.maximum(factor, quantiles[where].max(initial=0))
                half = np.multiply.outer([-1, 1], factor * np.sqrt(variance))
                found[name] = np.sort(value * np.exp(half), axis=0) if lognormal else value + half
        return found

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: i for i, name in enumerate(self._result.names)}

    def _where(self, names: Iterable[str], key: Any) -> Indices:
        """For each value of these parameters in a group, its place in `names`, or −1."""
        params = {name: self._result.params[name] for name in names}
        own = {name: {key: v[key]} if isinstance(v, dict) else v for name, v in params.items()}
        return np.array([self._positions.get(k, -1) for _, k, _ in elements(own)], np.intp)

    def _spread(self, piece: Piece, quantiles: Floats) -> dict[Any, tuple[Floats, Floats, Floats]]:
        """Each output's value, its variance from the parameters' errors, and its quantile."""
        result, fixed = self._result, set(self._result.fixed)
        named = {name: value for name, value in self._own.items() if name not in fixed}
        where = self._where(named, piece.key)
        x, unravel = ravel(of_group(named, piece.key))
        arguments = piece.inputs | of_group(self._own, piece.key)

        def outputs(x: Any) -> dict[Any, Any]:
            returned = self.signature.call(adapt(self._model), arguments | unravel(x))
            return {k: _column(asarray(v), piece.length) for k, v in _by_name(returned).items()}

        try:
            with held_warnings():
                values, slopes = value_and_jacobian(outputs)(x)
        except SolveError as error:
            error.args = (f"The fitted model fails on these columns: {error}",)
            raise
        covariance = result._covariance().part(where[where >= 0])
        return {
            name: (
                value,
                covariance.variances(slopes[name][..., where >= 0]),
                np.max((slopes[name] != 0) * quantiles[where], axis=-1, initial=quantiles[-1]),
            )
            for name, value in values.items()
        }

    def _sigma(self, name: Any, prediction: Floats, piece: Piece) -> tuple[Any, Iterable[str]]:
        """An output's standard deviation, and the parameters that it has."""
        result = self._result
        if result.sigma is None:
            return np.sqrt(result.sse / result.dof) if result.dof else np.nan, ()
        label = next(iter(result.sigma)) if name is None else str(name)
        sigma, params = result.sigma[label], of_group(result.params, piece.key)
        if isinstance(sigma, np.ndarray):
            if len(levels := np.unique(sigma[sigma > 0])) == 1:
                return levels[0], ()
            if piece.source is not None:
                return sigma[piece.source], ()
            raise DataError(
                f"`sigma` for {label!r} differs from row to row, so it is not known at new rows. "
                "Use confidence_band, which leaves the noise out."
            )
        if sigma == FIT:
            return params[f"sigma_{label}"], [f"sigma_{label}"]
        output = next(o for o in result._bound().outputs if str(o.name) == label)
        assert output.formula is not None
        return output.formula(prediction, params), output.formula.defaults


def _by_name(returned: Any) -> Mapping[Any, Any]:
    return returned if isinstance(returned, Mapping) else {None: returned}


def _unnamed(outputs: dict[Any, Any]) -> Any:
    return outputs.get(None, outputs)


def _column(value: Any, rows: int) -> Any:
    return (
        value + np.zeros(rows)
        if value.shape == ()
        else value.ravel()
        if value.size == rows
        else value
    )


def _joined(pieces: list[Piece], found: list[dict[Any, Floats]]) -> dict[Any, Floats]:
    """The outputs of several calls, with the rows in the order in which they were asked for."""
    if pieces[0].place is None:
        return found[0]
    total = sum(len(piece.place) for piece in pieces)
    whole = {name: np.full(total, np.nan) for name in found[0]}
    for piece, outputs in zip(pieces, found, strict=True):
        for name, column in whole.items():
            value = _column(outputs[name], len(piece.place))
            if value.shape != (len(piece.place),):
                raise DataError(
                    f"The model returned shape {value.shape} for {len(piece.place)} rows. Give "
                    "every column, or predict for one group at a time."
                )
            column[piece.place] = value
    return whole
