"""One local search: the problem as the optimiser sees it, at points where the model may fail."""

import math
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from ...errors import DataError, NonFiniteGradientWarning, SolveError, TraceError
from ...graph.graph import Floats
from ...optimize.least_squares.horizon import with_growing_horizon
from ...optimize.least_squares.levenberg_marquardt import Solution, least_squares
from ...optimize.least_squares.linearisation import Linearisation
from ...optimize.least_squares.schur import FINE_TOLERANCE, RANK_TOLERANCE, rescaled
from ...runtime.parallel import checkpoint
from ...transforms.trials import REJECTED
from ..model.problem import Problem
from ..model.replay import Replay
from ..model.unknowns import Unknowns
from .conditioning import weak_directions_are_real
from .likelihood import Likelihood, Scatter
from .uncertainty import rank

_NOTHING = b"", np.empty(0)


class BadStart(DataError):
    """A start at which the model or its derivatives are not finite."""


class LocalSearch:
    """Residuals and their Jacobian in the optimiser's coordinates, and a descent on them.

    Attributes:
        held: Which unknowns stay where they are.
        evaluations: How many points have been tried.
        tolerance: The least singular value of J that counts, with columns of unit length.
    """

    def __init__(self, problem: Problem, unknowns: Unknowns, warnings: list[Warning]) -> None:
        self.problem, self.unknowns, self._warnings = problem, unknowns, warnings
        self.replay = Replay(problem, unknowns, warnings)
        self.held, self.evaluations, self.tolerance = unknowns.held, 0, RANK_TOLERANCE
        self._warned: dict[bytes, list[str]] = {}
        self._failure = (0, "")
        self._last: tuple[bytes, Floats] = _NOTHING

    @cached_property
    def likelihood(self) -> Likelihood:
        return Likelihood(self.problem, self.unknowns)

    def _rows(self, x: Floats) -> Floats:
        if self._last[0] != (key := b"x" + x.tobytes()):
            checkpoint()
            self._warnings.clear()
            self.evaluations += 1
            self._last = _NOTHING  # So that a large table is freed before the next is made.
            self._last = key, self.replay(self.unknowns.natural(x))
            if self._warnings:  # What is finite is judged here instead, on the measured rows alone.
                kept = [w for w in self._warnings if not isinstance(w, NonFiniteGradientWarning)]
                self._warned[x.tobytes()] = list(dict.fromkeys(map(str, kept)))
        return self._last[1]

    def _scatters(self) -> list[Scatter]:
        return [scatter for scatter in self.likelihood.scatters if not self.held[scatter.unknown]]

    def _at(
        self, x: Floats, sigma: Floats | None = None, whole: bool = False
    ) -> Linearisation | str:
        """The problem at x, or what is not finite there.

        Unless it is wanted `whole`, each σ that has a best value takes that, whatever x holds.
        """
        rows, unknowns = self._rows(x), self.unknowns
        scatters, idle = [] if whole else self._scatters(), self.held
        if scatters:
            idle = idle.copy()
            idle[[scatter.unknown for scatter in scatters]] = True
        at, slopes = self.likelihood.linearise(rows, scatters, sigma)
        if not math.isfinite(at.cost + at.r.dot(at.r) + np.einsum("ij,ij->", slopes, slopes)):
            return self._fault(rows, at.r, slopes)
        if not (unknowns.any_log or np.count_nonzero(idle)):
            return at
        scale = np.where(unknowns.log, unknowns.natural(x), 1.0) * ~idle
        return at._replace(J=rescaled(at.J, scale))

    def _fault(self, rows: Floats, r: Floats, slopes: Floats) -> str:
        """What is not finite, or is too large to square."""
        n, values = len(self.likelihood.observed), rows[:, 0]
        positive = np.arange(len(values)) >= (0 if self.problem.noise.lognormal else n)
        if (bad := positive & (values <= 0)).any():
            i = int(bad.argmax())
            what = f"sigma is {values[i]:g}, and needs a constant term or that cell emptied"
            if i < n:
                what = f"the prediction is {values[i]:g}, which has no logarithm"
        elif not math.isfinite(r.dot(r)):
            i = int(np.abs(r).argmax())
            what = f"the residual is {r[i]:g}"
        else:
            i, j = divmod(int(np.abs(slopes).argmax()), slopes.shape[1])
            group = self.problem.owners[self.likelihood.observation(i)]
            name = self.unknowns.names[self.unknowns.index[group, j]]
            what = f"the derivative with respect to {name} is {slopes[i, j]:g}"
        return f"{what} ({self.problem.place(self.likelihood.observation(i))})"

    def at_start(self, x: Floats, whole: bool = False) -> Linearisation:
        try:
            at = self._at(x, whole=whole)
        except (SolveError, TypeError, ValueError, TraceError) as error:
            explain_start(error, self.problem, self.unknowns, x)
            raise
        if isinstance(at, str):
            raise BadStart(
                f"The model fails at its start ({_shown(self.unknowns, x)}): {at}. Choose a start "
                "at which the model and its derivatives are finite."
            )
        return at

    def at_trial(self, x: Floats, sigma: Floats | None = None) -> Linearisation | None:
        try:
            at = self._at(x, sigma)
        except REJECTED as error:
            at = str(error)
        if isinstance(at, str):
            self._failure = self.evaluations, at
            return None
        return at

    def descend(
        self,
        x: Floats,
        report: Callable[[float], None] = lambda cost: None,
        near: Linearisation | None = None,
    ) -> Solution:
        """The minimum that x leads to. If that is known to be close, `near` is the problem at x."""
        if near is None:
            self.at_start(x)
        lower, upper = self.unknowns.bounds
        if np.count_nonzero(self.held):
            lower, upper = np.where(self.held, x, lower), np.where(self.held, x, upper)
        search = partial(
            least_squares,
            bounds=(lower, upper),
            logarithmic=self.unknowns.log,
            report=lambda _, cost: report(cost),
            local=self.unknowns.local,
            rtol=self.replay.rtol,
        )
        squares = evaluate = self.at_trial
        if near or not self.replay.jumps or (axis := self.problem.positions) is None:
            found = search(evaluate, x, near, tolerance=self.tolerance)
        else:
            if len(self.likelihood.fitted):
                squares = partial(evaluate, sigma=self.sigma(x))
            found = with_growing_horizon(search, evaluate, squares, x, self.at_start(x), axis)
        if found.truncated and self.tolerance > FINE_TOLERANCE:
            failure = self._failure
            if weak_directions_are_real(evaluate, found.x, found.at, (lower, upper)):
                self.tolerance, spent = FINE_TOLERANCE, found.evaluations
                found = search(evaluate, found.x, found.at, tolerance=self.tolerance)
                return found._replace(evaluations=spent + found.evaluations)
            self._failure = failure  # That of a test far away explains nothing.
        return found

    def rank(self, x: Floats, held: np.ndarray, tolerance: float) -> int:
        """How many combinations of the unknowns not `held` move the predictions; 0 if they fail."""
        try:
            rows = self._rows(x)
        except REJECTED:
            return 0
        finite = math.isfinite(np.einsum("ij,ij->", rows, rows))
        return rank(self.likelihood.sensitivities(rows), held, tolerance) if finite else 0

    def sigma(self, x: Floats) -> Floats | None:
        """The standard deviation of each observation."""
        if not len(self.likelihood.fitted):
            return self.likelihood.sigma
        return self.likelihood.spread(self._rows(x), self._scatters())

    def completed(self, x: Floats) -> Floats:
        """x, with the best value of each σ that was not searched for."""
        if not (scatters := self._scatters()):
            return x
        values, rows = self.unknowns.natural(x).copy(), self._rows(x)
        chosen = [scatter.unknown for scatter in scatters]
        values[chosen] = [self.likelihood.best(rows, scatter) for scatter in scatters]
        x = x.copy()
        x[chosen] = self.unknowns.coordinates(values)[chosen]
        return x

    def recent_failure(self) -> str | None:
        """Why one of the last few trials was rejected, if one was."""
        when, why = self._failure
        return why if when and self.evaluations - when < 5 else None

    def warnings_at(self, x: Floats) -> list[str]:
        return self._warned.get(x.tobytes(), [])


def explain_start(error: Exception, problem: Problem, unknowns: Unknowns, x: Floats) -> None:
    """Make an error from the model's first call name its likely cause."""
    if isinstance(error, SolveError):
        error.args = (f"The model fails at its start ({_shown(unknowns, x)}): {error}",)
    elif not isinstance(error, DataError):
        problem.blame(error, unknowns.by_name(unknowns.natural(x)))


def _shown(unknowns: Unknowns, x: Floats) -> str:
    pairs = zip(unknowns.names[:8], unknowns.natural(x), strict=False)
    shown = [f"{name} = {value:g}" for name, value in pairs]
    return ", ".join(shown + ["..."] * (len(x) > 8)) or "all fixed"
