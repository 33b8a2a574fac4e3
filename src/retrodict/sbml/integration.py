"""An SBML model's equations and event queue, posed to `solve_ivp` or `solve_dae`."""

from collections.abc import Callable
from functools import partial
from typing import TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from ..errors import FailedSolveWarning, SolveError, first_few, warn
from ..graph.graph import Floats
from ..integrate.dae import solve_dae
from ..integrate.ivp import solve_ivp
from ..integrate.model.event import Event
from ..integrate.result import OdeResult
from ..trace.array import concrete
from ..transforms.trials import held_warnings
from .equations import SbmlEquations, rate_of
from .evaluator import Evaluator
from .events import EventQueue
from .formulas import symbol
from .state import SbmlState

# A switch at the very end of a solve is not crossed, so a model with events goes this much further.
_OVERSHOOT = 1e-10


class SolverOptions(TypedDict, total=False):
    """Those of `solve_ivp`'s options that a model does not decide."""

    method: str
    rtol: float
    atol: ArrayLike
    dt: float | None
    first_step: float | None
    max_step: float
    max_steps: int | None


def _succeeded(solve: Callable[[], OdeResult], legend: str) -> OdeResult:
    """A failed solve is an error here, as there is no `success` in what a model returns."""
    try:
        with held_warnings() as held:
            solution = solve()
            if not solution.success:
                raise SolveError(solution.message)
    except SolveError as error:
        raise SolveError(f"{error} {legend}") from None
    for warning in held:
        if not isinstance(warning, FailedSolveWarning):
            warn(str(warning), type(warning))
    return solution


def consistent(
    residuals: Evaluator, known: Floats, guess: Floats, names: tuple[str, ...]
) -> Floats:
    """The z near `guess` that makes the residuals of (known, z) zero, by a solve of no length."""

    def g(t: float, x: Floats, z: Floats) -> Floats:
        return residuals(np.concatenate([known, z]))

    solve = partial(solve_dae, lambda t, x, z: [0.0], g, (0, 0), [0.0], guess, t_eval=[0.0])
    return _succeeded(solve, f"The algebraic variables z are {first_few(names, 12)}.").z[:, 0]


class Integrator:
    """The solver's states x are the variables that are not algebraic, and then the queue."""

    def __init__(self, equations: SbmlEquations) -> None:
        self._equations, self.queue = equations, EventQueue(equations)
        self._rates = equations.evaluator(symbol(rate_of(name)) for name in equations.variables)
        self._residuals = equations.evaluator(equations.residuals)

    def rates(self, state: SbmlState) -> Floats:
        inputs = state.inputs()
        return np.concatenate([self._rates(inputs), self._residuals(inputs)])

    def advance(
        self, start: SbmlState, times: Floats, **options: Unpack[SolverOptions]
    ) -> SbmlState:
        n, queue = len(self._equations.variables), self.queue.stopped(start.queue)
        while True:
            solution = self._solve(start._replace(queue=queue), times, options)
            m = n + len(queue)
            if solution.status == 0:
                y = solution.y
                z = y[len(y) - len(self._equations.algebraic) :]
                return SbmlState(times, np.concatenate([y[:n], z]), start.constants, y[n:m])
            t, y = concrete((solution.t_events[1][0], solution.y_events[1][0]))
            queue = self.queue.enlarged(queue, start._replace(t=t, queue=y[n:m]))

    def _solve(self, start: SbmlState, times: Floats, options: SolverOptions) -> OdeResult:
        equations, n = self._equations, len(self._equations.variables)
        # The solver needs a state, even if the model has none.
        rest = start.queue if n or equations.events else np.zeros(1)

        def state(t: float, x: Floats, *z: Floats) -> SbmlState:
            return SbmlState(t, np.concatenate([x[:n], *z]), start.constants, x[n:])

        def f(t: float, *y: Floats) -> Floats:
            return np.concatenate([self._rates(state(t, *y).inputs()), np.zeros(len(rest))])

        def g(t: float, *y: Floats) -> Floats:
            return self._residuals(state(t, *y).inputs())

        def guard(is_due: Callable[[SbmlState], ArrayLike], t: float, *y: Floats) -> Floats:
            return np.where(is_due(state(t, *y)), 1.0, -1.0)

        def reset(change: Callable[[SbmlState], SbmlState], t: float, *y: Floats) -> Floats:
            new = change(state(t, *y))
            return np.concatenate([new.y[:n], new.queue])

        t0, end, events = np.ravel(start.t)[0], np.max(times), None
        if equations.events:
            events = [Event.at([t0], partial(reset, self.queue.start))] + [
                Event(partial(guard, is_due), change and partial(reset, change), 1, not change)
                for is_due, change in self.queue.transitions(start.queue, t0, end)
            ]
            end = end + _OVERSHOOT * (abs(end) + abs(t0))
        if np.shape(options.get("atol", 0)) == (len(start.y),):
            atol = np.asarray(options["atol"])
            options = {**options, "atol": np.insert(atol, n, np.ones(len(rest)))}

        span, x0 = (t0, end), np.concatenate([start.y[:n], rest])
        if equations.algebraic:
            solve = partial(solve_dae, f, g, span, x0, start.y[n:])
        else:
            solve = partial(solve_ivp, f, span, x0)
        return _succeeded(partial(solve, t_eval=times, events=events, **options), self._legend())

    def _legend(self) -> str:
        """What the numbers in the solver's messages stand for."""
        equations = self._equations
        legend = f"The first states, from 0, are {first_few(equations.variables, 12)}."
        if equations.algebraic:
            legend += f" The algebraic variables z are {first_few(equations.algebraic, 12)}."
        if equations.events:
            labels = first_few([event.label for event in equations.events], 12)
            legend += f" Events from 2 on are the triggers of {labels}, and then steps of theirs."
        return legend
