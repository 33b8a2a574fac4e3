"""The pictures of a fit: data and fitted curves, residuals, the starts, and a profile."""

import math
import os
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from ...graph.graph import Floats
from ...runtime.files import save_figure
from ...transforms.trials import held_warnings
from ..inference.estimate import Estimate
from ..inference.prediction import Piece, Predictor
from ..model.groups import of_group
from ..model.problem import Output, Problem

Destination = str | os.PathLike[str] | None

_CURVE_POINTS: tuple[int, ...] = 12, 50, 400
_PATIENCE = 4.0  # Seconds that the rows of a finer curve may add.
_MOST_PANELS = 24  # Beyond this many, only the groups that fit worst are drawn.


class _Curve(NamedTuple):
    x: Floats
    values: list[Floats]  # For each output.
    bands: list[Any]  # Likewise: a pair, or None.


def _figure(size: tuple[float, float], for_pyplot: bool) -> Figure:
    if not for_pyplot:
        return Figure(figsize=size, layout="constrained")
    from matplotlib import pyplot

    return pyplot.figure(figsize=size, layout="constrained")


def _finished(figure: Figure, path: Destination) -> Figure:
    if path is not None:
        save_figure(figure, path)
    return figure


def plot_fit(result: Estimate, path: Destination) -> Figure:
    """Draw the fit, and save it if there is a path."""
    return _finished(Drawing(result).fits(for_pyplot=path is None), path)


class Drawing:
    """What the pictures of one result share."""

    def __init__(self, result: Estimate) -> None:
        self.result, self.problem = result, (problem := result._bound(to_draw=True))
        result._confirm()
        self.keys = problem.keys or [None]
        self.fitted = np.empty((len(problem.outputs), problem.table.length))
        began = perf_counter()
        for group, rows in enumerate(problem.parts):
            self.fitted[:, rows] = self._predict(group, problem.inputs_of(group), len(rows))
        self._seconds = (perf_counter() - began) / len(problem.parts)
        self.measured = np.array([output.measured for output in problem.outputs])
        self.x, self.label = _abscissa(problem)
        self.lognormal = result.noise == "lognormal"
        with np.errstate(all="ignore"):
            ratio, difference = np.log(self.fitted / self.measured), self.fitted - self.measured
        self.misfit = ratio if self.lognormal else difference
        self.misfit_label = "ln(fit / data)" if self.lognormal else "fit − data"

    def _predict(self, group: int, inputs: dict[str, Any], rows: int) -> list[Floats]:
        problem, params = self.problem, of_group(self.result.params, self.keys[group])
        with np.errstate(all="ignore"):
            return problem.split(problem.signature.call(problem.model, inputs | params), rows)

    def _header(self, output: Output) -> str:
        return self.problem.table.headers[output.column]

    def fits(self, for_pyplot: bool = False) -> Figure:
        return self._one_group(for_pyplot) if len(self.keys) == 1 else self._groups(for_pyplot)

    def _one_group(self, for_pyplot: bool) -> Figure:
        count, curve = len(self.problem.outputs), self._curve(0)
        across = count if count <= 3 else max(math.ceil(math.sqrt(count)), 2)
        down = math.ceil(count / across)
        figure = _figure((6.4, 5.2) if count == 1 else (4.2 * across, 4.0 * down), for_pyplot)
        grid = figure.add_gridspec(2 * down, across, height_ratios=[3, 1] * down)
        for i in range(count):
            row, column = divmod(i, across)
            top = figure.add_subplot(grid[2 * row, column])
            self._draw_fit(top, 0, i, curve)
            top.set_ylabel(self._header(self.problem.outputs[i]), parse_math=False)
            top.tick_params(labelbottom=False)
            self._draw_misfit(figure.add_subplot(grid[2 * row + 1, column], sharex=top), i)
        handles = figure.axes[0].get_legend_handles_labels()
        figure.legend(*handles, loc="outside upper center", ncols=3, frameon=False)
        return figure

    def _groups(self, for_pyplot: bool) -> Figure:
        """A panel for each group and output, above all the residuals."""
        outputs, groups = self.problem.outputs, self.problem.groups
        assert groups is not None
        count, total = len(outputs), len(self.keys)
        size = np.sqrt(np.nansum(self.misfit**2, axis=1, keepdims=True)) + 1e-300
        badness = np.bincount(groups.of_row, np.nansum((self.misfit / size) ** 2, axis=0))
        shown = np.sort(np.argsort(-badness)[: max(_MOST_PANELS // count, 2)])
        across = min(len(shown) * count, 4 if count < 3 else min(count, 6))
        down, below = math.ceil(len(shown) * count / across), math.ceil(count / across)
        figure = _figure((max(3.1 * across, 7), 2.3 * (down + below) + 0.6), for_pyplot)
        above, under = figure.subfigures(2, height_ratios=[down, below], squeeze=False)[:, 0]
        firsts: dict[int, Any] = {}
        for j, group in enumerate(shown.tolist()):
            curve = self._curve(group)
            for i, output in enumerate(outputs):
                place = j * count + i
                axes = above.add_subplot(down, across, place + 1, sharey=firsts.get(i))
                firsts.setdefault(i, axes)
                self._draw_fit(axes, group, i, curve)
                axes.set_title(groups.title(group)[:40], fontsize=10, parse_math=False)
                if count > 1 or place % across == 0:
                    axes.set_ylabel(self._header(output), parse_math=False)
                self._mark(axes, labelled=place >= len(shown) * count - across)
        handles = firsts[0].get_legend_handles_labels()
        part = f"The {len(shown)} of {total} groups that fit worst" if len(shown) < total else None
        figure.legend(*handles, loc="outside upper center", ncols=3, frameon=False, title=part)
        for i, output in enumerate(outputs):
            axes = under.add_subplot(below, min(count, across), i + 1)
            self._draw_misfit(axes, i)
            axes.set_title(f"{self._header(output)}, all groups", fontsize=10, parse_math=False)
        return figure

    def _dots(self, count: int) -> dict[str, Any]:
        return {
            "marker": "o",
            "linestyle": "",
            "color": "C0",
            "markersize": 4 if count < 200 else 1.5,
        }

    def _draw_fit(self, axes: Any, group: int, i: int, curve: _Curve | None) -> None:
        rows, output = self.problem.parts[group], self.problem.outputs[i]
        x, measured = self.x[rows], output.measured[rows]
        bars = None if output.sigma is None else np.abs(output.sigma[rows])
        if bars is not None and self.lognormal:
            bars = measured * np.abs(np.expm1([-bars, bars]))
        axes.errorbar(x, measured, bars, label="measured", **self._dots(len(x)))
        if curve is None:
            fitted = self.fitted[i, rows]
            axes.plot(x, fitted, "_", markersize=10, color="C1", label="fitted", zorder=3)
            return
        axes.plot(curve.x, curve.values[i], color="C1", label="fitted")
        if (band := curve.bands[i]) is not None and np.isfinite(band).any():
            # A wide band is cut off, so that it does not squeeze the data.
            both = np.append(curve.values[i], measured)
            low, high = np.nanmin(both), np.nanmax(both)
            ends = np.clip(band, low - 0.5 * (high - low), high + 0.5 * (high - low))
            style = {"color": "C1", "alpha": 0.2, "linewidth": 0}
            axes.fill_between(curve.x, *ends, label="95% confidence", **style)

    def _draw_misfit(self, axes: Any, i: int) -> None:
        sigma = self.problem.outputs[i].sigma
        axes.axhline(0, color="C1", linewidth=1)
        bars = None if sigma is None else np.abs(sigma)
        axes.errorbar(self.x, self.misfit[i], bars, **self._dots(len(self.x)))
        axes.set_ylabel(self.misfit_label)
        self._mark(axes, labelled=True)

    def _mark(self, axes: Any, labelled: bool) -> None:
        if labelled:
            axes.set_xlabel(self.label, parse_math=False)
        if self.x.dtype.kind == "U":
            names = [axes.xaxis.major.formatter(tick) for tick in axes.get_xticks()]
            axes.set_xticks(axes.get_xticks(), names, parse_math=False)
        else:
            axes.locator_params("x", nbins=6)

    def _curve(self, group: int) -> _Curve | None:
        """The model on a grid, which is coarse if each row is dear, as a solve of its own is."""
        seconds, grids = self._seconds, _CURVE_POINTS
        if seconds * grids[-1] < _PATIENCE * len(self.problem.parts[group]):
            grids = grids[-1:]
        for points in grids:
            began = perf_counter()
            if (found := self._on_grid(group, points)) is None:
                return None
            piece, values = found
            before, seconds = seconds, perf_counter() - began
            if 8 * (seconds - before) > _PATIENCE:
                break
        return _Curve(next(iter(piece.inputs.values())), values, self._bands(piece))

    def _on_grid(self, group: int, points: int) -> tuple[Piece, list[Floats]] | None:
        """None if the model is not a function of its first column alone.

        Rows with nothing measured, such as doses, are kept. The new rows copy the measured ones.
        """
        problem, rows = self.problem, self.problem.parts[group]
        inputs, seen = problem.inputs_of(group), ~np.isnan(self.measured[:, rows]).all(axis=0)
        if problem.axis is None or not seen.any() or np.ptp(axis := problem.axis[rows]) == 0:
            return None
        first, *others = inputs
        if any(len(np.unique(inputs[name][seen])) > 1 for name in others):
            return None
        grid = np.setdiff1d(np.linspace(axis.min(), axis.max(), points), axis)
        x, copied = np.append(axis, grid), np.full(len(grid), seen.argmax())
        order = x.argsort(kind="stable")
        source = np.append(np.arange(len(rows)), copied)[order]
        inputs = {first: x[order]} | {name: inputs[name][source] for name in others}
        try:
            with held_warnings():
                values = self._predict(group, inputs, len(x))
        except Exception:  # A model may accept only the rows that it was written for.
            return None
        at_data = order.argsort()[: len(rows)]
        for curve, fitted in zip(values, self.fitted[:, rows], strict=True):
            scale = np.abs(fitted[np.isfinite(fitted)]).max(initial=0)
            if not np.allclose(curve[at_data], fitted, rtol=0, atol=1e-3 * scale, equal_nan=True):
                return None
        return Piece(self.keys[group], inputs, len(x)), values

    def _bands(self, piece: Piece) -> list[Any]:
        try:
            bands = Predictor(self.result).ends(piece, self.result._quantiles(0.95), False)
        except Exception:  # Its other outputs, which were not fitted, may have no derivative.
            return [None] * len(self.problem.outputs)
        return [bands.get(output.name, bands.get(None)) for output in self.problem.outputs]

    def residuals(self) -> Figure:
        """The residuals against the predictions, and against the quantiles of a normal sample."""
        from scipy.special import ndtri

        problem, r = self.problem, self.result._evidence.in_table_order()
        figure = _figure((10, 3.8), for_pyplot=False)
        left, right = figure.subplots(1, 2)
        cells = np.flatnonzero(problem.present)
        for i, output in enumerate(problem.outputs):
            own = cells // problem.table.length == i
            dots = self._dots(len(r)) | {"color": f"C{i}", "label": f" {self._header(output)}"}
            left.plot(self.fitted.ravel()[cells[own]], r[own], **dots)
        if 1 < len(problem.outputs) <= 10:
            for text in left.legend(frameon=False).get_texts():
                text.set_parse_math(False)
        label = self.misfit_label if self.result.sigma is None else f"({self.misfit_label}) / σ"
        left.axhline(0, color="0.5", linewidth=1)
        left.set(xlabel="prediction", ylabel=label)
        normal = ndtri((np.arange(len(r)) + 0.5) / len(r))
        right.plot(normal, normal * np.sqrt(np.mean(r * r)), color="0.5", linewidth=1)
        right.plot(normal, np.sort(r), **self._dots(len(r)))
        right.set(xlabel="normal quantile", ylabel=f"{label}, in order")
        return figure


def _abscissa(problem: Problem) -> tuple[np.ndarray, str]:
    for name, values in problem.inputs.items():
        return values, problem.header(name)
    return np.arange(1, problem.table.length + 1), "row"


def plot_starts(result: Estimate) -> Figure:
    """Where each start ended, best first. A long flat step is a minimum that many starts find."""
    figure = _figure((7, 3.2), for_pyplot=False)
    axes, ends = figure.subplots(), np.sort(result.starts[np.isfinite(result.starts)])
    rank, same = np.arange(1, len(ends) + 1), result.agreeing
    axes.plot(rank[:same], ends[:same], "o", color="C1", label="at the best minimum")
    if len(ends) > same:
        axes.plot(rank[same:], ends[same:], "o", color="C0", label="elsewhere")
    elif len(ends):
        axes.set_ylim(ends[0] - 1, ends[0] + 1)
    axes.set(xlabel="start, from best to worst", ylabel="negative log-likelihood")
    axes.locator_params("x", integer=True)
    axes.legend(frameon=False)
    return figure


def plot_profile(
    name: str, values: Floats, nll: Floats, threshold: float, level: float, path: Destination
) -> Figure:
    figure = _figure((5.5, 3.8), for_pyplot=path is None)
    axes = figure.subplots()
    axes.plot(values, nll, ".-", label="profile")
    axes.axhline(threshold, color="C1", label=f"{100 * level:.4g}% threshold")
    if 0 < 100 * values[0] < values[-1]:
        axes.set_xscale("log")
    axes.set_xlabel(name, parse_math=False)
    axes.set_ylabel("negative log-likelihood")
    axes.legend(frameon=False)
    return _finished(figure, path)
