"""A model in implicit form, posed to the solver as a semi-explicit DAE of index 1."""

from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...errors import DataError
from ...graph.derivatives import independent
from ...graph.function import Function
from ...graph.graph import CONSTANT, Floats, Indices, joined
from ...graph.structure import Node
from ...trace.array import Array, Traced, asarray, concrete, lift
from ...trace.python.adapt import adapt
from ...trace.symbolic.model import trace_model
from ...trace.tape import Tape, active, recording, refuse
from ...transforms.cache import BoundedDict
from ..model.event import UserFunction
from ..model.tracing import UserModel, as_numbers, trace_function
from ..problem import checked_span
from .charges import Charges
from .reduction import Reduction

_REDUCTIONS: BoundedDict[Reduction] = BoundedDict(32)
_RATES = "", "the rate of ", "the second derivative of "


class _BrokenConstraint(Node):
    """From (t, y, y′, p): how often which equation is differentiated to give it; or −1 twice."""

    size = 2

    def __init__(self, reduction: Reduction) -> None:
        self.reduction = reduction

    def value(self, *operands: Floats) -> Floats:
        t, guess, p = np.split(operands[0], [1, 1 + 2 * self.reduction.n])
        return np.array(self.reduction.broken_constraint(t, guess, p) or (-1, -1), float)


class _Applied:
    """A graph of (t, y, p) as a model's function, which takes plain or traced values."""

    def __init__(self, function: Function, p: Array) -> None:
        self.function, self.p = function, p

    def __call__(self, t: Any, y: Any) -> Array:
        if (tape := active()) is None:
            return self.function([t], y, asarray(self.p))[0]
        slots = (lift(x).flat_slots for x in (t, y, self.p))
        return Traced(tape, self.function.inline(tape.graph, *slots)[0])


def semi_explicit(
    model: UserModel,
    residual: UserFunction,
    t_span: ArrayLike,
    y0: Array,
    rates0: Array | None = None,
    name: Callable[[int], str] = "equation {}".format,
) -> tuple[UserModel, Array, Indices]:
    """The model and the start to solve, and which of the variables y belong to its states.

    `residual(t, y, y′)` gives F. `model` has the events, and their convention of calling.
    """
    n, t0, nested = len(y0), checked_span(t_span)[0], active() is not None
    with recording() as tape:
        if tape.paths is not None:
            raise refuse(
                "implicit equations, or those of index above 1, are solved inside a model or a "
                "step of rd.scan",
                "Use a Python loop, or write them for rd.solve_dae with index 1",
            )
        graph, y0, t0 = tape.graph, lift(y0), lift(t0)
        rates0 = lift(np.zeros(n) if rates0 is None else rates0)
        at = float(t0.peek()), np.append(y0.peek(), rates0.peek())
        if not np.isfinite(at[1]).all():
            raise DataError(f"the initial state must be finite, and is {y0.peek()}.")
        stacked = UserModel(residual, None, [], lambda f, t, y: f(t, y[:n], y[n:]), n)
        F = trace_function(tape, stacked, *at, must_compile=True)
        charges = Charges(tape, F.function, *at, F.parameters)

        def traced(body: Callable[[Traced, Traced], Traced], y: Floats) -> _Applied:
            found = trace_model(tape, body, (at[0], y))
            p = Traced(tape, found.parameters)
            return _Applied(found.function, p if nested and p.level > CONSTANT else p.peek())

        G = traced(lambda t, y: charges.residuals(t, y[:n], y[n:]), at[1])
        if (key := (G.function.key, charges.explicit.tobytes())) not in _REDUCTIONS:
            _REDUCTIONS[key] = Reduction(G.function, charges.explicit)
        reduction, p = _REDUCTIONS[key], lift(G.p).slots
        states, guesses = reduction.structure.states, reduction.guesses
        if not len(states):
            raise DataError("no equation reads y′, so there is nothing to integrate. Use fsolve.")
        guess: Any = np.concatenate([charges.from_variables(x) for x in (y0, rates0)])
        if reduction.structure.c.any():
            _check_start(tape, reduction, joined([t0.flat_slots, guess.slots, p]), name)

        # y itself joins the algebraic variables, unless it is just the state.
        m, is_ode = len(states) + len(guesses), len(states) == n and not reduction.structure.c.any()
        start: Any = np.concatenate(
            [guess[states], np.append(guess, 0.0)[guesses], y0[: n * (not is_ode)]]
        )
        shown, fixed = slice(0, n) if is_ode else slice(m, m + n), graph.constants(guess.peek())

        # The solver measures rounding noise by shaking the constants. A multiplier would absorb
        # that, if the constraints had the very same ones.
        own = p, p.copy()
        constant = graph.levels[p] == CONSTANT
        own[1][constant] = graph.constants(graph.value(p[constant]))
        own[1][~constant] = independent(graph, p[~constant])

        def part(t: Traced, y: Traced, index: int) -> Traced:
            found = reduction.system.inline(graph, t.flat_slots, y.slots[:m], own[index], fixed)
            rate, equations, u = (Traced(tape, slots) for slots in found)
            if index == 0 or is_ode:
                return equations if index else rate
            return lift(np.append(equations, y[shown] - charges.from_variables(u, -1.0)))

        rate, g = (traced(partial(part, index=i), start.peek()) for i in (0, 1))
        charged = traced(lambda t, y: charges.from_variables(y)[states], y0.peek())
        start = start if nested and start.level > CONSTANT else start.peek()

    def call(function: UserFunction, t: object, y: Array, *last: object) -> object:
        if type(function) is _Applied:
            return function(t, y)
        return model.call(function, t, y[shown], *last)

    wrap = partial(_for_states, n=n, charged=charged)  # A DAE's resets give the states already.
    events = [event.with_reset(wrap) if model.n == n else event for event in model.events]
    constraint = g if len(start) > len(states) else None
    auxiliary = len(guesses) * (not is_ode)
    posed = UserModel(rate, constraint, events, call, len(states), itemgetter(shown), auxiliary)
    return posed, start, states


def _check_start(
    tape: Tape, reduction: Reduction, inputs: Indices, name: Callable[[int], str]
) -> None:
    order, row = concrete(Traced(tape, _BrokenConstraint(reduction)(tape.graph, inputs))).astype(
        int
    )
    if order >= 0:
        rate = _RATES[order] if order < len(_RATES) else f"derivative {order} of "
        raise DataError(
            f"the start breaks a constraint: {rate}{name(row)} is not zero there. The index is "
            "above 1, so the states are not free. Give ones that satisfy each constraint, and its "
            "derivatives by time, to seven digits."
        )


def _for_states(reset: UserFunction, n: int, charged: _Applied) -> UserFunction:
    """A reset that gives the states, from one that gives all n variables."""

    def of_states(t: object, *arguments: object) -> object:
        return charged(t, as_numbers(adapt(reset)(t, *arguments), n, "a reset", reset))

    return of_states
