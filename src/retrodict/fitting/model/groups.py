"""The experiments or subjects of a table, as one of its columns names them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...errors import DataError, listing
from ...tables.cells import folded
from ...tables.table import Table

_SUMMARIES = ("total", "totals", "sum", "mean", "average")


class Groups:
    """The rows of each group, in the order in which the groups first appear.

    Attributes:
        name: What the user calls the column.
        keys: Each group's label: an int, a float, a bool or a string.
        of_row: The group of each row, as a position in `keys`.
        rows: For each group, its rows.
    """

    def __init__(self, name: Any, table: Table, column: int) -> None:
        self.name, self.column = name, column
        positions: dict[Any, int] = {}
        labels = table.labels(column)
        self.of_row = np.array([positions.setdefault(label, len(positions)) for label in labels])
        self.keys = list(positions)
        order, ends = self.of_row.argsort(kind="stable"), np.bincount(self.of_row).cumsum().tolist()
        self.rows = [order[a:b] for a, b in zip([0, *ends], ends, strict=False)]
        table.notes += self._doubts()

    def _doubts(self) -> list[str]:
        """Labels that are probably slips of the pen, or a spreadsheet's last row."""
        doubts: list[str] = []
        seen: dict[str, str] = {}
        for key, rows in zip(self.keys, self.rows, strict=True):
            if not isinstance(key, str):
                break
            if (other := seen.setdefault(folded(key), key)) != key:
                doubts.append(
                    f"{other!r} and {key!r} were fitted as two groups. If they are one, spell "
                    "them alike."
                )
            elif len(rows) == 1 and folded(key).rstrip(":") in _SUMMARIES:
                doubts.append(f"The row {key!r} was fitted as a group. If it is none, delete it.")
        return doubts[:3]

    def title(self, group: int) -> str:
        return f"{self.name} {self.keys[group]}"


def locate(labels: list[Any], keys: list[Any], what: str, strict: bool = True) -> list[int]:
    """The position of each label among the keys, or −1. 3 and "3" name the same group."""
    positions = {str(key): i for i, key in enumerate(keys)} | {k: i for i, k in enumerate(keys)}
    found = [positions.get(label, positions.get(str(label), -1)) for label in labels]
    if strict and -1 in found:
        raise DataError(
            f"{what} {labels[found.index(-1)]!r}, which is not one of the groups. "
            f"They are {listing(keys)}."
        )
    return found


def of_group(params: Mapping[str, Any], key: Any) -> dict[str, Any]:
    """The values that hold for one group."""
    return {name: v[key] if isinstance(v, dict) else v for name, v in params.items()}
