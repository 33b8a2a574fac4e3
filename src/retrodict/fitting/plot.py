"""The picture of a fit: for each output, the data and the fitted curve above the residuals."""

import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ..files import save_figure
from .problem import Problem
from .trials import held_warnings

_CURVE_POINTS = 400


def plot_fit(
    problem: Problem, params: Mapping[str, Any], path: str | os.PathLike[str] | None
) -> Figure:
    """Draw the fit, and save it if there is a path."""
    if not problem.outputs:
        problem.predictions(params)
    fitted = _predict(problem, params, problem.inputs, problem.table.length)
    x, label = _abscissa(problem)
    curves = _curves(problem, params, fitted)

    count = len(problem.outputs)
    across = count if count <= 3 else max(math.ceil(math.sqrt(count)), 2)
    down = math.ceil(count / across)
    size = (6.4, 5.2) if count == 1 else (4.2 * across, 4.0 * down)
    if path is None:
        from matplotlib import pyplot

        figure = pyplot.figure(figsize=size, layout="constrained")
    else:
        figure = Figure(figsize=size, layout="constrained")
    grid = figure.add_gridspec(2 * down, across, height_ratios=[3, 1] * down)

    for i, output in enumerate(problem.outputs):
        row, column = divmod(i, across)
        top = figure.add_subplot(grid[2 * row, column])
        bottom = figure.add_subplot(grid[2 * row + 1, column], sharex=top)
        dots: dict[str, Any] = {"marker": "o", "linestyle": "", "color": "C0"}
        dots["markersize"] = 4 if len(x) < 200 else 1.5
        sigma = None if output.sigma is None else np.abs(output.sigma)
        top.errorbar(x, output.measured, sigma, label="measured", **dots)
        if curves is None:
            top.plot(x, fitted[i], "_", markersize=10, color="C1", label="fitted", zorder=3)
        else:
            top.plot(curves[0], curves[1][i], color="C1", label="fitted")
        top.set_ylabel(problem.table.headers[output.column], parse_math=False)
        top.tick_params(labelbottom=False)
        bottom.axhline(0, color="C1", linewidth=1)
        bottom.errorbar(x, fitted[i] - output.measured, sigma, **dots)
        bottom.set_ylabel("fit − data")
        bottom.set_xlabel(label, parse_math=False)
        if x.dtype.kind == "U":
            names = list(dict.fromkeys(x.tolist()))
            bottom.set_xticks(range(len(names)), names, parse_math=False)
        else:
            bottom.locator_params("x", nbins=6)
        if i == 0:
            top.legend(frameon=False)
    if path is not None:
        save_figure(figure, path)
    return figure


def _predict(
    problem: Problem, params: Mapping[str, Any], inputs: Mapping[str, np.ndarray], rows: int
) -> list[np.ndarray]:
    with np.errstate(all="ignore"):
        return problem.split(problem.signature.call(problem.model, {**inputs, **params}), rows)


def _abscissa(problem: Problem) -> tuple[np.ndarray, str]:
    for name, values in problem.inputs.items():
        return values, problem.header(name)
    return np.arange(1, problem.table.length + 1), "row"


def _curves(
    problem: Problem, params: Mapping[str, Any], fitted: list[np.ndarray]
) -> tuple[np.ndarray, list[np.ndarray]] | None:
    """The model on a fine grid, or None if it is not a function of its first column alone."""
    axis = problem.axis
    if axis is None or axis.min() == axis.max():
        return None
    first, *others = problem.inputs
    if any(np.any(problem.inputs[name] != problem.inputs[name][0]) for name in others):
        return None
    grid = np.union1d(np.linspace(axis.min(), axis.max(), _CURVE_POINTS), axis)
    inputs = {name: np.full(len(grid), problem.inputs[name][0]) for name in others}
    try:
        with held_warnings():
            curves = _predict(problem, params, {first: grid, **inputs}, len(grid))
    except Exception:  # A model may accept only the rows that it was written for.
        return None
    at_data = np.searchsorted(grid, axis)
    for curve, values in zip(curves, fitted, strict=True):
        scale = np.abs(values[np.isfinite(values)]).max(initial=0)
        if not np.allclose(curve[at_data], values, rtol=0, atol=1e-3 * scale, equal_nan=True):
            return None
    return grid, curves
