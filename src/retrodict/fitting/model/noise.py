"""The error model: how measurements scatter round the predictions, by `noise` and `sigma`."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ...errors import DataError, listing
from ...optimize.param import Param
from ...tables.sources import reordered
from ...tables.table import Table
from ...trace.array import asarray
from ...trace.python.adapt import adapt

KINDS = ("normal", "lognormal")
FIT, FUNCTION = "fit", "function"  # A result records a fitted sigma as one of these.
_FORMS = "a number, an array, a column's name, 'fit', a function, or a dict of those by column"


class Formula:
    """A standard deviation with parameters: a function of the prediction, or else one number.

    Attributes:
        defaults: Its parameters, by name.
    """

    def __init__(self, function: Callable[..., Any] | None, column: Any = None) -> None:
        self.function = function
        self.defaults: dict[str, Any] = {f"sigma_{column}": Param(1.0, log=True)}
        if function is None:
            return
        try:
            first, *others = inspect.signature(function).parameters.values()
            if first.default is not first.empty:
                raise ValueError
        except ValueError:
            raise DataError(
                "A function as `sigma` takes the prediction and then its parameters, as in "
                "`lambda prediction, a=0.1, b=0.2: a + b * prediction`."
            ) from None
        self.defaults = {argument.name: argument.default for argument in others}

    def __call__(self, prediction: Any, parameters: Mapping[str, Any]) -> Any:
        own = {name: parameters[name] for name in self.defaults}
        if self.function is None:
            (sigma,) = own.values()
        else:
            sigma = adapt(self.function)(prediction.copy(), **own)
        if isinstance(sigma, str | None) or np.shape(sigma) not in ((), prediction.shape):
            raise DataError(
                "A function as `sigma` must return one number, or one for each of the "
                f"{len(prediction)} predictions that it is given."
            )
        return asarray(sigma) + np.zeros(len(prediction))


class Noise:
    """A fit's `noise` and `sigma`, checked.

    Attributes:
        lognormal: Whether it is the logarithms that scatter normally.
        given: Whether there is a `sigma`. If not, one is estimated from the sum of squares.
        fits: Whether a `sigma` is "fit".
        defaults: The parameters, by name. Those of "fit" are added by `bind`.
    """

    def __init__(self, kind: Any, sigma: Any) -> None:
        self.kind = str(kind).lower().replace("-", "")
        if self.kind not in KINDS:
            raise DataError(f"There is no noise {kind!r}. Choose from {listing(KINDS)}.")
        self.lognormal, self.given, self._sigma = self.kind == KINDS[1], sigma is not None, sigma
        self._each = list(sigma.values()) if isinstance(sigma, Mapping) else [sigma]
        if any(isinstance(each, Param) and each.vary for each in self._each):
            raise DataError(
                "`sigma` is a Param, which would be taken as known. To fit it, pass sigma='fit', "
                "and the Param as start={'sigma_COLUMN': ...}."
            )
        self.fits = any(map(_is_fit, self._each))
        self.has_functions = any(map(callable, self._each))
        self.defaults: dict[str, Any] = {}
        for function in filter(callable, self._each):
            for name, default in Formula(function).defaults.items():
                if repr(self.defaults.setdefault(name, default)) != repr(default):
                    raise DataError(
                        f"Two functions in `sigma` have different defaults for {name!r}. One name "
                        "is one parameter: rename one, or give both the same default."
                    )

    def owns(self, name: Any) -> bool:
        return name in self.defaults or (self.fits and str(name).startswith("sigma_"))

    def columns(self, table: Table) -> list[int]:
        """The columns that hold standard deviations."""
        return [_column(table, s) for s in self._each if isinstance(s, str) and not _is_fit(s)]

    def bind(
        self, table: Table, found: dict[Any, int], measured: list[np.ndarray]
    ) -> list[tuple[np.ndarray | None, Formula | None]]:
        """For each output, its known standard deviations by row, or their formula, or neither."""
        if self.lognormal:
            for column, values in zip(found.values(), measured, strict=True):
                if np.count_nonzero(bad := values <= 0):
                    raise DataError(
                        f"{table.place(column, int(bad.argmax()))}: the value is "
                        f"{values[bad][0]:g}, and log-normal noise needs positive ones. Empty "
                        "the cell to leave it out, or use normal noise with a function as `sigma`."
                    )
        if not self.given:
            return [(None, None)] * len(found)
        given = dict.fromkeys(found.values(), self._sigma)
        if isinstance(self._sigma, Mapping):
            given = {
                found[key] if key in found else _column(table, key): value
                for key, value in self._sigma.items()
            }
            if set(given) != set(found.values()):
                raise DataError(
                    f"`sigma` is given for {listing(self._sigma)}, but the model predicts "
                    f"{listing(found)}. Give one for each of those."
                )
        bound: list[tuple[np.ndarray | None, Formula | None]] = []
        for (name, column), values in zip(found.items(), measured, strict=True):
            if _is_fit(sigma := given[column]) or callable(sigma):
                formula = Formula(sigma) if callable(sigma) else Formula(None, name)
                self.defaults = self.defaults | formula.defaults
                bound.append((None, formula))
            else:
                bound.append((_by_row(table, sigma, column, values), None))
        return bound


def _is_fit(sigma: Any) -> bool:
    return isinstance(sigma, str) and sigma == FIT


def _column(table: Table, name: str) -> int:
    return table.find(name, "which `sigma` names", f"`sigma` is {_FORMS}.")


def _by_row(table: Table, sigma: Any, column: int, measured: np.ndarray) -> np.ndarray:
    if isinstance(sigma, str):
        column = _column(table, sigma)
        values = table.numbers(column)
    else:
        if (
            hasattr(sigma, "iloc")
            and table.index is not None
            and reordered(sigma.index, table.index)
        ):
            raise DataError(
                "`sigma` has the labels of the data's rows in another order. Put it in the table "
                "and name its column, or take .to_numpy() to pair them by position."
            )
        try:
            values = np.broadcast_to(np.array(sigma, dtype=float), measured.shape)
        except (TypeError, ValueError):
            raise DataError(
                f"`sigma` for {table.headers[column]!r} must be a number, a column's name, 'fit', "
                f"a function, or an array with a value for each of the {len(measured)} rows."
            ) from None
    bad = ~((values > 0) & np.isfinite(values)) & ~np.isnan(measured)
    if bad.any():
        row = int(bad.argmax())
        raise DataError(
            f"{table.place(column, row)}: sigma is {values[row]:g}. Every measured "
            "value needs a positive, finite standard deviation."
        )
    return values
