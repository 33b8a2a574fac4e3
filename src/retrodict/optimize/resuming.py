"""Objectives that write a checkpoint after every step, and carry on from one.

GD and Adam have a small state, which is saved whole. SciPy does not show the state of its
searches, but they are deterministic: given the same values again, they retrace their steps.
"""

import math
from typing import Any

import numpy as np

from ..errors import GradientWarning, SolveError
from ..transforms.trials import REJECTED
from .checkpoint import Checkpoint, digest
from .objective import Objective, Point

MOST_RETRACED = 1000  # Values in x. The file of a search holds a gradient for each evaluation.


def _written(warnings: tuple[Warning, ...]) -> list[tuple[bool, str]]:
    return [(isinstance(warning, GradientWarning), str(warning)) for warning in warnings]


def _revived(warnings: list[tuple[bool, str]]) -> tuple[Warning, ...]:
    return tuple((GradientWarning if ours else RuntimeWarning)(text) for ours, text in warnings)


class _Resumable(Objective):
    """The function is known by its value and gradient at x0, and at the last point saved."""

    def __init__(self, checkpoint: Checkpoint, *arguments: Any) -> None:
        self._checkpoint = checkpoint
        super().__init__(*arguments)
        value, g = self.current.value, self.current.gradient
        self._mark = [value, float(np.abs(g).sum()), float(g @ np.cos(np.arange(len(g))))]
        if checkpoint.saved is not None:
            then = checkpoint.saved["mark"]
            size = np.array([abs(value), self._mark[1], self._mark[1]])
            if np.any(np.abs(np.subtract(then, self._mark)) > 1e-9 * size):
                raise checkpoint.refuse(
                    "it belongs to another problem, whose function has another value or gradient "
                    f"at x0 (the value was {then[0]:.10g}, and is now {value:.10g})"
                )

    def _recognise(self, then: Point) -> None:
        """Refuse the checkpoint unless the function is, at this saved point, what it was."""
        if np.array_equal(then.x, self.start.x):
            return
        evaluations, self.evaluations = self.evaluations, 0  # These are no part of the run.
        try:
            now = Objective._at(self, then.x)
            # One that draws a new batch at each call differs from itself too.
            same = self._alike(now, then) or not self._alike(now, Objective._at(self, then.x))
            change = f"the value was {then.value:.10g}, and is now {now.value:.10g}"
        except REJECTED as error:
            same, change = False, f"it now fails: {error}"
        self.evaluations = evaluations
        if not same:
            raise self._checkpoint.refuse(
                "it belongs to another problem, whose function has another value or gradient at "
                f"the last point saved ({change})"
            )

    def _alike(self, a: Point, b: Point) -> bool:
        """To within what a solver may give on another processor."""
        steepest = np.abs(self.start.gradient).max(initial=0)
        return math.isclose(
            a.value, b.value, rel_tol=1e-6, abs_tol=1e-14 * abs(self.start.value)
        ) and np.allclose(a.gradient, b.gradient, 1e-6, 1e-6 * steepest)


class SavedDescent(_Resumable):
    """Saves the last and the best point, the history, and the method's `memory`."""

    def __init__(self, steps: int, checkpoint: Checkpoint, *arguments: Any) -> None:
        saved = checkpoint.saved
        if saved is not None and (taken := len(saved["history"]) - 1) > steps:
            raise checkpoint.refuse(f"it is at step {taken}, and `steps` is only {steps}")
        super().__init__(checkpoint, *arguments)
        if saved is None:
            self.save()
            return
        self.history, self.evaluations = saved["history"].tolist(), saved["evaluations"]
        self.failure, self.failed_at = saved["failure"], saved["failed_at"] or -math.inf
        self.memory = {name: saved[name] for name in saved["memory"]}
        self.current, self.best = (
            Point(
                saved[f"{which}_x"],
                saved[f"{which}_value"],
                saved[f"{which}_gradient"],
                _revived(saved[f"{which}_warnings"]),
            )
            for which in ("current", "best")
        )
        self._recognise(self.current)

    def save(self) -> None:
        state: dict[str, Any] = {
            "mark": self._mark,
            "history": np.array(self.history),
            "evaluations": self.evaluations,
            "failure": self.failure,
            "failed_at": max(self.failed_at, 0),
            "memory": list(self.memory),
            **self.memory,
        }
        for which, point in (("current", self.current), ("best", self.best)):
            fields = point._asdict() | {"warnings": _written(point.warnings)}
            state |= {f"{which}_{name}": value for name, value in fields.items()}
        self._checkpoint.write(state)


class RetracedSearch(_Resumable):
    """Saves the outcome of every evaluation, and gives those back when the points recur."""

    _outcomes: dict[str, dict[str, Any]] | None = None

    def __init__(self, checkpoint: Checkpoint, *arguments: Any) -> None:
        super().__init__(checkpoint, *arguments)
        saved = checkpoint.saved or {"outcomes": {}, "gradients": (), "steps": 0}
        self._outcomes, self._steps = saved["outcomes"], saved["steps"]
        self._gradients = dict(zip(saved["outcomes"], saved["gradients"], strict=True))
        self._unsaved = self._recognised = checkpoint.saved is None
        self.save()

    def _at(self, x: np.ndarray) -> Point:
        if self._outcomes is None:
            return super()._at(x)
        key = digest(x)
        outcome: dict[str, Any]
        if key in self._outcomes:
            self.evaluations += 1
        else:
            self._end_retracing()
            try:
                point = super()._at(x)
                outcome = {"value": repr(point.value), "warnings": _written(point.warnings)}
            except REJECTED as error:
                point, outcome = self.current, {"failure": str(error) or type(error).__name__}
            self._outcomes[key], self._gradients[key] = outcome, point.gradient
            self._unsaved = True
        outcome = self._outcomes[key]
        if "failure" in outcome:
            raise SolveError(outcome["failure"])
        warnings = _revived(outcome["warnings"])
        return Point(x.copy(), float(outcome["value"]), self._gradients[key], warnings)

    def _end_retracing(self) -> None:
        """Call before anything new is done. Only retracing gives the saved points themselves."""
        if not self._recognised:
            self._recognise(self.current)
            self._recognised = True

    def finish(self) -> None:
        """Save the evaluations that confirmed the end."""
        self._end_retracing()
        self.save()

    def accept(self, point: Point) -> None:
        if len(self.history) > self._steps:
            self._end_retracing()
            super().accept(point)
        else:  # The callback saw this step in an earlier run.
            self._record(point)

    def save(self) -> None:
        if self._unsaved or len(self.history) - 1 > self._steps:
            self._steps, self._unsaved = max(self._steps, len(self.history) - 1), False
            self._checkpoint.write(
                {
                    "mark": self._mark,
                    "steps": self._steps,
                    "outcomes": self._outcomes,
                    "gradients": np.array(list(self._gradients.values())),
                }
            )
