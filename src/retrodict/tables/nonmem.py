"""NONMEM's data sets, in which some rows are events and not observations.

The meanings are those of NONMEM's help items EVID and MDV. EVID is 0 for an observation, 1 for a
dose, 2 for another event, 3 for a reset and 4 for a reset with a dose. MDV is 1 where DV is to be
ignored; 100 and 101 also keep a row out of the estimation. A dot in either stands for 0.
"""

from collections.abc import Collection

import numpy as np

from ..errors import DataError
from .cells import is_missing, is_number
from .table import Table


def measurements(table: Table, columns: Collection[int]) -> list[np.ndarray]:
    """The columns that a model predicts, as floats, with NaN wherever nothing was measured."""
    events, dv = _events(table, columns), table.matches("DV")
    for column in set(columns).difference(dv) if dv and events.any() else ():
        cells = table.columns[column][events].tolist()
        if any(is_number(cell) and str(cell).strip("0.,Ee+") for cell in cells):
            table.notes.append(
                f"Values of {table.headers[column]!r} were left out where EVID or MDV says that "
                "DV is no observation. If they are measurements, rename those columns."
            )
    return [table.numbers(column, events | table.repeats(column)) for column in columns]


def _events(table: Table, predicted: Collection[int]) -> np.ndarray:
    """Which rows are not observations."""
    items = {
        name: found[0]
        for name in ("EVID", "MDV", "AMT", "DV", "C")
        if (found := table.matches(name)) and (name == "DV" or found[0] not in predicted)
    }
    if "DV" in items and "C" in items:
        _refuse_commented_rows(table, items["C"])
    flags = {k: np.nan_to_num(table.numbers(items[k])) for k in ("EVID", "MDV") if k in items}
    if "MDV" in flags and (odd := ~np.isin(flags["MDV"], (0, 1, 100, 101))).any():
        raise DataError(
            f"{table.place(items['MDV'], int(odd.argmax()))}: NONMEM's MDV is 0 or 1. Correct it; "
            "or, if this column means something else, rename it."
        )
    if flags:
        return np.any(list(flags.values()), axis=0)
    if "AMT" in items and items.get("DV") in predicted:
        return _doses(table, items["AMT"], items["DV"])
    return np.zeros(table.length, bool)


def _doses(table: Table, amt: int, dv: int) -> np.ndarray:
    """With neither EVID nor MDV, NM-TRAN takes the rows with an amount for doses."""
    dosed = np.nan_to_num(table.numbers(amt)) != 0
    if dosed.all():  # The amount is a covariate.
        return ~dosed
    if (both := np.nan_to_num(table.numbers(dv, ~dosed)) != 0).any():
        raise DataError(
            f"{table.place(dv, int(both.argmax()))}: the row has a dose in AMT, so NONMEM would "
            "ignore this value. Add a column MDV: 0 where DV is a measurement, and 1 elsewhere."
        )
    return dosed


def _refuse_commented_rows(table: Table, column: int) -> None:
    """By custom a C in column C drops its row, but only if the control stream says IGNORE=C."""
    cells = [str(cell).strip() for cell in table.columns[column]]
    if "C" in cells and all(cell in ("C", "0") or is_missing(cell) for cell in cells):
        raise DataError(
            f"{table.place(column, cells.index('C'))}: NONMEM's IGNORE=C would drop the rows that "
            "are marked C. Delete them; or, to fit them too, delete this column."
        )
