"""The time course of an SBML model, as tables and as a plot."""

import csv
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ..graph.graph import Floats
from ..runtime.files import replacing, save_figure
from ..sbml import SbmlModel

CURVE_POINTS = 1001
_MOST_PANELS = 24

Columns = Mapping[str, Floats]


def changing(model: SbmlModel, columns: Columns) -> list[str]:
    """The species, sizes and parameters that change, as the model's formulas mean them."""
    reactions = set(model.reactions)
    names = [name for name in model.symbols.values() if name not in reactions]
    return [name for name in names if not _is_steady(columns[name])] or names


def _is_steady(column: Floats) -> bool:
    """Whether it changes by no more than rounding, as a conserved total does."""
    return np.allclose(column, column[0], rtol=1e-11, atol=0, equal_nan=True)


def _header(names: Sequence[str]) -> list[str]:
    return ["(time)" if "time" in names else "time", *names]


def aligned_table(times: Floats, columns: Columns, names: Sequence[str]) -> str:
    header = _header(names)
    rows = np.column_stack([times, *[columns[name] for name in names]])
    lines = [header, *[[f"{value:.7g}" for value in row] for row in rows]]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.rjust, line, widths)) for line in lines)


def write_table(times: Floats, columns: Columns, path: Path) -> None:
    """An id starts with a letter or an underscore, so no spreadsheet takes it for a formula."""
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(_header(list(columns)))
        writer.writerows(row.tolist() for row in np.column_stack([times, *columns.values()]))


def write_plot(
    times: Floats, columns: Columns, names: Sequence[str], title: str, path: Path
) -> None:
    """A panel for each quantity, since their sizes may differ by many orders."""
    from matplotlib.figure import Figure

    shown = names[:_MOST_PANELS]
    across = min(math.ceil(math.sqrt(len(shown))), 4) or 1
    down = math.ceil(len(shown) / across)
    figure = Figure((max(3.2 * across, 6.4), max(2.2 * down + 0.5, 4.0)), layout="constrained")
    for i, name in enumerate(shown):
        axes = figure.add_subplot(down, across, i + 1)
        axes.plot(times, columns[name])
        axes.set_title(f"{name:.36}", fontsize="medium", parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
        if i + across >= len(shown):
            axes.set_xlabel("time")
    part = f" (the first {len(shown)} of {len(names)} quantities)" if names[len(shown) :] else ""
    figure.suptitle(f"{title:.70}{part}", parse_math=False)
    save_figure(figure, path)
