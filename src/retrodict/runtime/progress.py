"""Progress on standard error, for work that turns out to be long."""

import math
import sys
from datetime import timedelta
from time import monotonic
from typing import Any, Literal, Self

from ..errors import DataError

Choice = bool | Literal["auto"]

PATIENCE = 2.0  # Seconds of work before "auto" shows anything.
_REDRAW = 0.1  # Seconds between updates of a terminal.
_RELOG = 10.0  # Seconds between the lines written to a file or pipe.


class Progress:
    """A live line on a terminal, or an occasional plain line elsewhere.

    Args:
        choice: True shows it from the start, False never, and "auto" once the work has lasted.
        title: What is running.
        quantity: The name of the number being lowered.
        total: The number of steps, if it is known.
        unit: What a step is called.
    """

    def __init__(
        self,
        choice: Choice,
        title: str,
        quantity: str,
        total: int | None = None,
        unit: str = "step",
    ) -> None:
        if choice not in (True, False, "auto"):
            raise DataError(f"`progress` must be True, False or 'auto', not {choice!r}.")
        self._title, self._quantity, self._total, self._unit = title, quantity, total, unit
        self._began = monotonic()
        self._due = self._began + (PATIENCE if choice == "auto" else 0 if choice else math.inf)
        self._live: Any = None
        self._first: tuple[int, float] | None = None  # A resumed run starts at a later step.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._live is not None:
            self._live.stop()

    def update(self, step: int, value: float) -> None:
        now = monotonic()
        if self._first is None:
            self._first = step, now
        if now < self._due or sys.stderr is None:
            return
        of = "" if self._total is None else f" of {self._total}"
        text = f"{self._title}: {self._unit} {step}{of}, {self._quantity} {value:.7g}"
        text += f", {_duration(now - self._began)}"
        if self._total is not None and (timed := step - self._first[0]) > 0:
            text += f", {_duration((now - self._first[1]) / timed * (self._total - step))} left"
        if not sys.stderr.isatty():
            print(text, file=sys.stderr, flush=True)
            self._due = now + _RELOG
            return
        if self._live is None:
            self._open(text)
        self._live.update(self._live.task_ids[0], description=text, completed=step)
        self._due = now + _REDRAW

    def _open(self, text: str) -> None:
        from rich import progress
        from rich.console import Console

        columns = [
            progress.SpinnerColumn(),
            progress.TextColumn("{task.description}", markup=False),
        ]
        if self._total is not None:
            columns.append(progress.BarColumn())
        self._live = progress.Progress(
            *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
        )
        self._live.add_task(text, total=self._total)
        self._live.start()


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 100 else str(timedelta(seconds=round(seconds)))
