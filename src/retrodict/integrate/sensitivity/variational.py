"""A model with its variational equations, as a larger model that can be differentiated again.

Its states are x and, for each direction, a tangent ẋ with ẋ′ = f_x ẋ + f_z ż + f_p ṗ. Its
algebraic variables are each ż, with 0 = g_x ẋ + g_z ż + g_p ṗ, and then z. Resets act on the
tangents by their own derivatives, and guards read x and z alone.

Where times move, the tangents jump by the saltation matrix (see events/saltation.py), in two parts:

    arrive    σ = −(h_x ẋ + h_p ṗ) / (h_t + h_x v)    ẋ ← ẋ + v σ
    depart    v ← f(t, x)                             ẋ ← ẋ − v σ    σ ← 0

Here h is the guard. In between, ẋ is the tangent at the crossing's moving time, whose own tangent
is the *shift* σ. Both σ and the velocity v = x′ are states too. v is the tangent in the direction
of time, and is integrated as one: derivatives of a stiff f would multiply the solution's error by
the stiffness.
"""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from ...graph import operations as ops
from ...graph.dependence import flow
from ...graph.derivatives import Steep, forward
from ...graph.function import Function, define, substituted
from ...graph.graph import CONSTANT, ONE, ZERO, Block, Graph, Indices, Slots, joined
from ...graph.operations import Term
from ...graph.structure import sum_last
from ..model.equations import Equations, ModelFunction
from ..model.layers.layer import UNDER
from ..model.quotients import with_signs
from ..model.system import System
from ..native import codes

# What a derivative tests a slope for overflow with. None of these is latched.
_UNLATCHED = {op: replace(op, name=f"unlatched_{op.name}") for op in (ops.ABS, ops.MAX)}
_HUGE = 1e150
_GUARD, _RATE, _CONSTRAINT, _RESET = range(4)


def has_moving_jumps(system: System, active: Indices) -> bool:
    """Whether the state or these parameters decide when any event or jump of the rate happens."""
    latched = system.latched
    bits = np.zeros(len(latched.values), bool)
    bits[latched.inputs[1]] = bits[latched.inputs[2][active]] = True
    return bool(flow(latched, bits)[joined(latched.outputs[2:4])[system.jumps]].any())


class Layout:
    """Where a variational system has what, for so many directions.

    Attributes:
        variables: A row of places in y for the values, each direction, and the velocity if any.
        shift: The places of σ, or none.
        ending: Those of the tangents of the time at which the solve ends, or none.
        n: The number of states. If times move, the last is a mixture of σ: see events/shifts.py.
        seeds: For each direction, the places in p of the active parameters' tangents.
    """

    def __init__(self, base: System, directions: int, active: Indices, moving: bool) -> None:
        self.base, self.directions, self.active, self.moving = base, directions, active, moving
        rows, n, m = 1 + directions + moving, base.n, base.observed - base.n
        self.shift, self.ending = rows * n + np.arange(2 * directions * moving).reshape(2, -1)
        self.n = rows * n + (2 * directions + 1) * moving
        algebraic = np.roll(self.n + np.arange(rows * m).reshape(rows, m), 1, axis=0)
        self.variables = np.hstack([np.arange(rows * n).reshape(rows, n), algebraic])
        self.observed, count = self.n + rows * m, base.equations.parameters
        self.seeds = count + np.arange(directions * len(active)).reshape(directions, -1)

    def equations(self) -> Equations:
        base = self.base.equations
        own = base.own or (self.base.n, self.base.observed - self.base.n)
        events = [
            replace(
                e,
                guard=self._lifted(e.guard, _GUARD),
                reset=e.reset and self._lifted(e.reset, _RESET),
                when=e.when and self._lifted(e.when, _GUARD),
            )
            for e in base.events
        ]
        return replace(
            base,
            parameters=base.parameters + self.seeds.size,
            rate=self._lifted(base.rate, _RATE),
            constraint=base.constraint and self._lifted(base.constraint, _CONSTRAINT),
            events=tuple(events),
            own=own,
        )

    def _lifted(self, part: ModelFunction, role: int) -> ModelFunction:
        """One of the model's functions as the larger model's."""
        varied = np.flatnonzero(np.isin(part.columns, self.active))
        seeds = self.seeds[:, self.active.searchsorted(part.columns[varied])]

        def body(graph: Graph, t: Indices, y: Indices, *rest: Indices) -> list[Indices]:
            (p, tangents), rows = np.split(rest[-1], [len(part.columns)]), y[self.variables]
            (values,) = with_signs(part.function).inline(graph, t, rows[0], *rest[:-1], p)
            if role == _GUARD:
                return [values]
            start, inputs = len(graph.blocks), joined([t, rows[0], p[varied]])
            given = self.rows(y, tangents.reshape(seeds.shape), self.moving and role != _RATE)
            pushed = [forward(graph, 0, inputs, given[: len(seeds)], values, Steep.ZERO_WINS)[1]]
            if self.moving and role != _RESET:
                pushed.append(forward(graph, 0, inputs, given[-1:], values, Steep.DROP)[1])
            found = np.append(values, _unlatched(graph, start, np.concatenate(pushed, axis=None)))
            found = _past_contact(graph, found)
            others = {_RATE: np.full(self.n, ZERO), _RESET: y[: self.n]}.get(role, found)
            return [np.append(found, others[len(found) :])]

        columns = np.append(part.columns, seeds)
        counts = [1] * (len(part.function.inputs) - 3)
        return ModelFunction(define(body, 1, self.observed, *counts, len(columns)), columns)

    def rows(self, y: Indices, seeds: Indices, shifted: bool) -> Indices:
        """The tangents of (t, the variables that y has, parameters): of each direction, and v."""
        places = self.variables[1:, : None if len(y) == self.observed else self.base.n]
        time = np.append(y[self.shift] if shifted else np.full(len(seeds), ZERO), ONE)
        seeds = np.vstack([seeds, np.full(seeds.shape[1], ZERO)])
        return np.column_stack([time[: len(places)], y[places], seeds[: len(places)]])


def _unlatched(graph: Graph, start: int, tangents: Indices) -> Indices:
    def change(block: Block, operands: tuple[Slots, ...], usual: Indices) -> Indices:
        op, last = _UNLATCHED.get(block.op), operands[-1]
        if block.op is ops.LT and graph.level(last) == CONSTANT:
            op = UNDER if np.all(graph.values[last] >= _HUGE) else None
        return usual if op is None else graph.repeat(block._replace(op=op), operands)

    return substituted(graph, start, tangents, change)


def _past_contact(graph: Graph, slots: Indices) -> Indices:
    """The slope of x√x is a root, whose layer reaches just past zero. There x√x needs a value."""

    def change(block: Block, operands: tuple[Slots, ...], usual: Indices) -> Indices:
        if block.op is not ops.POW15:
            return usual
        return ops.SELECT(UNDER(Term(graph, operands[0]), 0), 0, Term(graph, usual)).slots

    return substituted(graph, 0, slots, change)


class VariationalSystem(System):
    """Its resets go on after the guards', with the parts of the tangents' jump."""

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout.equations())
        self.layout, self.shifts = layout, layout.moving
        self.own_layers = any(guard.layer for guard in layout.base.guards)

    def function(self, kind: int, index: int = 0, order: int = 1) -> Function:
        if kind != codes.RESET or (stage := index - len(self.guards)) < 0:
            return super().function(kind, index, order)

        def body(graph: Graph, t: Indices, y: Indices, p: Indices) -> list[Indices]:
            if stage >= codes.ARRIVE:
                guard = self.parts(graph, t, y, p, order + 1)[1][[stage - codes.ARRIVE]]
                return [self._arrived(graph, t, y, p, guard)]
            rate = self.parts(graph, t, y, p, order)[0][: self.layout.base.n]
            return [self._departed(graph, y, Term(graph, rate), stage == codes.END)]

        return define(body, 1, self.n, self.size)

    def _arrived(self, graph: Graph, t: Indices, y: Indices, p: Indices, guard: Indices) -> Indices:
        layout, n = self.layout, self.layout.base.n
        inputs, seeds = joined([t, y[:n], p[layout.active]]), layout.rows(y, p[layout.seeds], False)
        slopes = forward(graph, 0, inputs, seeds, guard, Steep.DROP)[1].ravel()
        shift = (0 - Term(graph, slopes[:-1])) / Term(graph, slopes[-1:])
        arrived = self._moved(graph, y, shift)
        weights = graph.constants(1.5 + np.sin(1 + np.arange(layout.directions) ** 2))
        arrived[layout.shift] = shift.slots
        arrived[-1:] = sum_last(graph, ops.times(graph, weights, shift.slots)[None])
        return arrived

    def _departed(self, graph: Graph, y: Indices, rate: Term, ends: bool) -> Indices:
        """The model need not hold before a dose at the start, or after a terminal event."""
        layout, y = self.layout, y.copy()
        velocity = ops.SELECT(ops.LT(ops.ABS(rate), np.inf), rate, 0)
        y[layout.variables[-1, : layout.base.n]] = velocity.slots
        departed = self._moved(graph, y, -Term(graph, y[layout.shift]))
        if ends:
            departed[layout.ending] = y[layout.shift]
        departed[layout.shift] = departed[-1] = ZERO
        return departed

    def _moved(self, graph: Graph, y: Indices, shift: Term) -> Indices:
        """The states with ẋ + vσ for each ẋ."""
        places, moved = self.layout.variables[:, : self.layout.base.n], y.copy()
        change = ops.times(graph, shift.slots[:, None], y[places[-1]])
        moved[places[1:-1]] = ops.plus(graph, y[places[1:-1]], change)
        return moved


@lru_cache(maxsize=16)
def variational(
    base: System, directions: int, active: tuple[int, ...], moving: bool
) -> VariationalSystem:
    return VariationalSystem(Layout(base, directions, np.array(active, np.intp), moving))
