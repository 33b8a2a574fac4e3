"""Printed values, and plots."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ...runtime.files import save_figure
from ..errors import Trap
from .values import (
    Bound,
    Group,
    Instance,
    Procedure,
    Value,
    described,
    is_complex,
    numeric,
    plain,
    shape_of,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _text(value: Value, inside: tuple[Instance, ...] = ()) -> str:
    if isinstance(value, Procedure | Bound):
        return (value[0] if isinstance(value, Bound) else value).name
    if isinstance(value, Group):
        return f"[{', '.join(_text(item, inside) for item in value)}]"
    if isinstance(value, Instance):
        fields = [] if value in inside else value.fields.values()
        return f"{value.kind.name}({', '.join(_text(x, (*inside, value)) for x in fields)})"
    value = plain(value)
    if isinstance(value, np.ndarray | np.generic):
        value = value.item() if value.size == 1 else value.tolist()
    try:
        return repr(value)
    except ValueError:
        raise Trap("This integer has too many digits to print.") from None


def shown(value: Value) -> str:
    """A value and its type."""
    if isinstance(value, Instance):
        kind = value.kind.name
    elif isinstance(value, Procedure | Group):
        kind = "list" if type(value) is Group else "function"
    else:
        kind = described(value) if np.prod(shape_of(value)) != 1 else described(value)[0]
    return f"{_text(value)} ∈ {kind}"


def curve(value: Value) -> np.ndarray:
    """Samples by components. Of a matrix, the longer axis is taken to be time."""
    array = np.atleast_1d(plain(numeric(value)))
    if array.ndim > 2:
        raise Trap(f"A vector or a matrix can be plotted, and this is {described(value)}.")
    array = np.abs(array) if is_complex(array) else array
    return array[:, None] if array.ndim == 1 else array.T if len(array) < array.shape[1] else array


def _has_screen() -> bool:
    if sys.platform != "linux":
        return not os.environ.get("SSH_CONNECTION")
    return bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))


class Plots:
    """Figures go to windows, or to numbered files that are named after the program."""

    def __init__(self, stem: str, folder: Path | None) -> None:
        self.stem, self.folder = stem, folder
        self.count = 0

    def _new(self, panels: int = 1) -> tuple[Any, Any]:
        from matplotlib.figure import Figure

        make: Any = Figure
        if self.folder is None and _has_screen():
            from matplotlib import pyplot

            # Matplotlib falls back to files if it finds no toolkit, or cannot open the screen.
            window = pyplot.figure(figsize=(6.4 * panels, 4.4), layout="constrained")
            if window.canvas.required_interactive_framework:
                return window, window.subplots(1, panels)
            pyplot.close(window)
        figure = make(figsize=(6.4 * panels, 4.4), layout="constrained")
        return figure, figure.subplots(1, panels)

    def _finish(self, figure: "Figure") -> None:
        if figure.canvas.required_interactive_framework:
            from matplotlib import pyplot

            pyplot.show()
            return
        self.count += 1
        name = f"{self.stem}{f'-{self.count}' if self.count > 1 else ''}.png"
        save_figure(figure, path := (self.folder or Path.cwd()) / name)
        print(f"The plot is in {path}", file=sys.stderr)

    def trajectories(self, *curves: np.ndarray) -> None:
        figure, axes = self._new()
        names = (
            ["true", "predicted"] if len(curves) == 2 else [str(k + 1) for k in range(len(curves))]
        )
        for k, (name, samples) in enumerate(zip(names, curves, strict=True)):
            for j, column in enumerate(samples.T):
                single = samples.shape[1] == 1
                axes.plot(
                    column,
                    ["-", "--", ":", "-."][k % 4],
                    color=f"C{k if single else j}",
                    alpha=0.45 if k == 0 and len(curves) > 1 and not single else 1,
                    linewidth=3 if k == 0 and len(curves) > 1 else 1.5,
                    label=None if j >= 6 else name if single else f"{name} [{j}]",
                )
        axes.set(xlabel="index", ylabel="value")
        axes.legend(frameon=False)
        self._finish(figure)

    def evolution(self, times: np.ndarray, states: np.ndarray) -> None:
        """States against time and, if there are several, the second against the first."""
        states = np.abs(states) if is_complex(states) else states
        states = states.reshape(len(times), -1)
        figure, axes = self._new(1 + (states.shape[1] > 1))
        history, *phase = np.ravel(axes)
        lines = history.plot(times, states)
        history.legend(lines[:6], [f"x[{j}]" for j in range(len(lines[:6]))], frameon=False)
        history.set(xlabel="time", ylabel="state")
        for plane in phase:
            plane.plot(states[:, 0], states[:, 1], states[0, 0], states[0, 1], "ko")
            plane.set(xlabel="x[0]", ylabel="x[1]")
        self._finish(figure)
