"""SBML's event queue, as states whose rates are zero and the solver's own events on them.

An SBML event is *triggered* when its trigger turns true, and *executed* after its delay, in order
of priority. All triggers are tested again after each execution. Each of these transitions is an
event of the solver, whose guard is 1 while it is due and −1 otherwise. The comparisons in a guard
are switches, which the solver locates and differentiates through. When a reset makes several
transitions due, the solver takes the first in its list, and then looks at all of them again.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..errors import SolveError
from ..graph.graph import Floats, Indices
from .equations import SbmlEquations, rate_of
from .formulas import names_in, number
from .state import SbmlState
from .triggers import LAGGING_TIME

# Each reset returns the whole queue, so the work of tracing grows as the square of its entries.
MAX_ENTRIES = 2_000

# A queue starts with these states. The last value of each trigger follows, and then the entries.
_STARTED, _FAULT, _CULPRIT, _RANDOM, _HEADER = range(5)
_FULL, _BAD_DELAY, _BAD_PRIORITY = 1.0, 2.0, 3.0  # Faults.
# An entry has a status, a time, and the values to assign if those are taken at the trigger.
_STATUS, _TIME, _VALUES = range(3)
_FREE, _WAITING, _READY, _CHOSEN = 0.0, 1.0, 2.0, 3.0

# Relative to the time. The solver takes times within 2⁻⁴⁸ of each other for one instant.
_HALF_INSTANT, _LAG = 2.0**-49, 2.0**-44
# Lehmer's generator (Park & Miller's "minimal standard"), scaled to below 1. It is exact in floats.
_MULTIPLIER, _MODULUS, _SEED = 48271, 1 - 2.0**-31, 1_234_567_891 * 2.0**-31


class Transition(NamedTuple):
    """A step of the queue. Without a `reset` it ends the solve."""

    is_due: Callable[[SbmlState], ArrayLike]
    reset: Callable[[SbmlState], SbmlState] | None


class EventQueue:
    """The layout of a model's queue, and its transitions.

    The entries come in layers, each with room for one pending execution of every event.
    """

    def __init__(self, equations: SbmlEquations) -> None:
        self._events = events = equations.events
        rates = {name: equations.definitions[rate_of(name)] for name in equations.variables}
        moving = {name for name, rate in rates.items() if rate != number(0)}
        self._reads_state = [not moving.isdisjoint(names_in([event.trigger])) for event in events]
        if any(self._reads_state):
            self._rates = equations.evaluator(
                [*rates.values(), *[number(0)] * len(equations.algebraic)]
            )
        evaluator = equations.evaluator
        self._triggers = [evaluator([event.trigger], [LAGGING_TIME]) for event in events]
        self._delays = [evaluator([event.delay or number(0)]) for event in events]
        self._values = [evaluator(event.assignments.values()) for event in events]
        self._assignments = [equations.assignment(list(event.assignments)) for event in events]
        self._priorities = evaluator(event.priority or number(-np.inf) for event in events)
        sizes = [_VALUES + len(e.assignments) * e.use_values_from_trigger_time for e in events]
        self._offsets = np.cumsum([0, *sizes])

    def empty(self) -> Floats:
        if not self._events:
            return np.empty(0)
        triggers = [event.initial_value for event in self._events]
        return np.concatenate([[0, 0, 0, _SEED], triggers, np.zeros(self._offsets[-1])])

    def _entries(self, queue: Floats) -> Indices:
        """Where each entry starts, by layer and event."""
        layers = np.arange(_HEADER + len(self._events), len(queue), self._offsets[-1])
        return layers[:, None] + self._offsets[:-1]

    def _entry(self, start: int, event: int) -> slice:
        return slice(start, start + self._offsets[event + 1] - self._offsets[event])

    def stopped(self, queue: Floats) -> Floats:
        """The queue for a new solve, in which nothing is due until `start`."""
        return np.concatenate([[0.0], queue[1:]]) if self._events else queue

    def start(self, state: SbmlState) -> SbmlState:
        state.queue[_STARTED] = 1.0
        return state

    def enlarged(self, queue: Floats, failed: SbmlState) -> Floats:
        """A queue with twice the room, if that is why a solve failed. Other faults are raised."""
        fault, layers = failed.queue[_FAULT], len(self._entries(queue))
        if fault == _FULL and 2 * layers * len(self._events) <= MAX_ENTRIES:
            return np.concatenate([queue, np.zeros(layers * self._offsets[-1])])
        cause = {
            _FULL: f"has over {layers} executions waiting, which is the limit for this model",
            _BAD_DELAY: "has a delay that is negative or NaN",
            _BAD_PRIORITY: "has a priority that is NaN",
        }[fault]
        label = self._events[int(failed.queue[_CULPRIT])].label
        raise SolveError(f"At t = {failed.t:.9g}, {label} {cause}. Check its formulas.")

    def transitions(self, queue: Floats, t0: float, t1: float) -> list[Transition]:
        """All transitions of a solve from t0 to t1, in the order in which they take precedence."""
        entries, events = self._entries(queue), range(len(self._events))
        scale = abs(t0) - t0 + np.minimum(t1 - t0, 1.0)  # With t added, it is positive.
        return [
            Transition(lambda state: state.queue[_FAULT] != 0, None),
            *[
                Transition(partial(self._flips, i, scale), partial(self._flip, i, scale))
                for i in events
            ],
            *[
                Transition(partial(_has_expired, start), partial(_make_ready, start))
                for i in events
                if self._events[i].delay
                for start in entries[:, i]
            ],
            *[
                Transition(partial(_has_status, entries[:, i], _CHOSEN), partial(self._execute, i))
                for i in events
            ],
            Transition(partial(_can_choose, entries.ravel()), self._choose),
        ]

    def _flips(self, i: int, scale: float, state: SbmlState) -> np.bool_:
        """Whether a trigger differs from its last value."""
        t = _clock(state)
        lagging = np.reshape(t - _LAG * (t + scale), 1)
        (trigger,) = self._triggers[i](state._replace(t=t).inputs(lagging))
        return np.logical_and(
            state.queue[_STARTED], np.logical_xor(trigger, state.queue[_HEADER + i])
        )

    def _flip(self, i: int, scale: float, state: SbmlState) -> SbmlState:
        """A trigger that turns true adds an entry. One that turns false may cancel it."""
        if self._reads_state[i]:
            # A crossing is located to rounding, on either side. Assignments must read the far one.
            beyond = state.y + _HALF_INSTANT * np.abs(state.t) * self._rates(state.inputs())
            state = state._replace(y=np.where(self._flips(i, scale, state), state.y, beyond))
        event, queue, inputs = self._events[i], state.queue, state.inputs()
        queue[_HEADER + i] = rises = queue[_HEADER + i] == 0
        (delay,) = self._delays[i](inputs)
        new = [_WAITING, state.t + delay] if event.delay else [_READY, 0.0]
        new += list(self._values[i](inputs)) if event.use_values_from_trigger_time else []
        unplaced = rises
        for start in self._entries(queue)[:, i]:
            entry, here = self._entry(start, i), unplaced & (queue[start + _STATUS] == _FREE)
            kept = queue[entry] if event.persistent else np.where(rises, queue[entry], 0.0)
            queue[entry], unplaced = np.where(here, new, kept), unplaced & ~here
        fault = np.where(delay >= 0, np.where(unplaced, _FULL, 0.0), _BAD_DELAY)
        return _failing(state, np.where(rises, fault, 0.0), i)

    def _choose(self, state: SbmlState) -> SbmlState:
        """Choose the ready entry of highest priority.

        Equal priorities are ordered at random, as SBML requires. Events without one come last.
        """
        queue, entries = state.queue, self._entries(state.queue)
        ready = queue[entries + _STATUS] == _READY
        priorities = np.where(ready, self._priorities(state.inputs()), -np.inf)
        highest = np.max(priorities)
        tied = np.ravel(ready & (priorities == highest))
        draws = (highest > -np.inf) & (np.sum(tied) > 1)
        random = _MULTIPLIER * queue[_RANDOM] % _MODULUS
        queue[_RANDOM] = np.where(draws, random, queue[_RANDOM])
        chosen = tied & (np.cumsum(tied) == 1 + np.floor(draws * random * np.sum(tied)))
        statuses = entries.ravel() + _STATUS
        queue[statuses] = np.where(chosen, _CHOSEN, queue[statuses])
        undefined = np.any(np.isnan(priorities), axis=0)
        culprit = np.max(undefined * np.arange(len(undefined)))
        return _failing(state, np.where(np.any(undefined), _BAD_PRIORITY, 0.0), culprit)

    def _execute(self, i: int, state: SbmlState) -> SbmlState:
        """Make the assignments of the chosen entry, and free it."""
        queue, values = state.queue, self._values[i](state.inputs())
        for start in self._entries(queue)[:, i]:
            entry, chosen = self._entry(start, i), queue[start + _STATUS] == _CHOSEN
            if self._events[i].use_values_from_trigger_time:
                values = np.where(chosen, queue[entry][_VALUES:], values)
            queue[entry] = np.where(chosen, 0.0, queue[entry])
        return state._replace(y=self._assignments[i](state.inputs(values))[1 : 1 + len(state.y)])


def _clock(state: SbmlState) -> Floats:
    """The time, as guards read it.

    The solver takes a comparison such as t ≥ 0 to be about to happen at its start. This clock is
    wrong until `start` sets it, and that jump has every comparison evaluated exactly.
    """
    return np.where(state.queue[_STARTED], state.t, state.t + 1)


def _has_status(entries: Indices, status: float, state: SbmlState) -> np.bool_:
    return np.any(state.queue[entries + _STATUS] == status)


def _has_expired(start: int, state: SbmlState) -> np.bool_:
    waiting = (state.queue[start + _STATUS] == _WAITING) & (state.queue[_STARTED] != 0)
    return waiting & (_clock(state) >= state.queue[start + _TIME])


def _make_ready(start: int, state: SbmlState) -> SbmlState:
    state.queue[start + _STATUS] = _READY
    return state


def _can_choose(entries: Indices, state: SbmlState) -> np.bool_:
    return _has_status(entries, _READY, state) & ~_has_status(entries, _CHOSEN, state)


def _failing(state: SbmlState, fault: Floats, culprit: Floats | int) -> SbmlState:
    """The state, with this fault noted unless it is zero."""
    state.queue[_FAULT], state.queue[_CULPRIT] = fault, np.where(fault, culprit, 0.0)
    return state
