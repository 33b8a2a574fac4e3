"""The motion along several surfaces at once: switches that slide, and contacts that rest.

    x′ = f + Σ λⱼ dⱼ        Aλ = −r        Aᵢⱼ = ∇cᵢ·dⱼ        rᵢ = ∂cᵢ/∂t + ∇cᵢ·f

f is the rate on the positive side of each surface, and each level cⱼ stays at zero. For a switch,
cⱼ is its guard, dⱼ the jump of the rate across it, and 0 ≤ λⱼ ≤ 1 the share of its negative side.
For a contact, cⱼ is its guard's speed, dⱼ the direction of its impulse, and λⱼ ≥ 0 its load. A
surface lets go when its λ leaves that range.

Filippov's rule mixes the rates of all 2ᵏ corners where k switches meet. That is the one rate above
if their jumps add up, and otherwise a whole set. Which surfaces hold is a linear complementarity
problem, with one solution if A is a P-matrix. So both are checked: the first at a few corners, and
the second by A's diagonal and pivots.

One function serves every set of surfaces, since the model's memory says which hold. A resting
event's cell is its side. A sliding comparison's step has the size 2 + its leader's cell.
"""

from collections.abc import Callable
from functools import cached_property, reduce
from itertools import combinations
from typing import NamedTuple, Protocol

import numpy as np

from ....graph import operations as ops
from ....graph.dependence import flow
from ....graph.function import Function, define
from ....graph.graph import ONE, ZERO, Graph, Indices
from ....graph.operations import ABS, EQ, LE, LT, SELECT, Term
from ....graph.structure import sum_last
from ...events.saltation import directional
from ...native import codes
from ..equations import Equations
from ..switches import GuardFacts
from .contacts import all_of, has_branches, impulse
from .elimination import factorised, solved

_CORNERS = 10  # Beyond those next to the first, so many are checked. For four switches that is all.


class Model(Protocol):
    """What is needed of a `System`."""

    n: int
    size: int
    guards: list[GuardFacts]
    equations: Equations

    def parts(
        self, graph: Graph, t: Indices, x: Indices, p: Indices, order: int
    ) -> tuple[Indices, ...]: ...

    def complete(self, graph: Graph, t: Indices, x: Indices, p: Indices, order: int) -> Indices: ...


class _Balance(NamedTuple):
    """The equations for λ, and their solution. Vectors are a rate and any algebraic variables."""

    active: Indices  # Whether each surface holds,
    live: Indices  # and whether it also acts on its own level.
    sound: Indices  # Whether each contact's reset is an impulse.
    signs: Indices  # Of the rows, so that A's diagonal is positive.
    base: Indices  # f.
    jumps: Indices  # Each dⱼ.
    matrix: Indices
    drift: Indices  # r.
    imposed: Indices  # The part of r that is from time, and from states that no surface pushes.
    factors: Indices
    multipliers: Indices


def _reads(function: Function, sources: Indices, through_jumps: bool) -> np.ndarray:
    """By source and entry of the first output, whether the one changes the other."""
    bits = np.full(len(function.values), frozenset(), object)
    bits[sources] = [frozenset([i]) for i in range(len(sources))]
    pattern = np.zeros((len(sources), len(function.outputs[0])), bool)
    for i, found in enumerate(flow(function, bits, through_jumps)[function.outputs[0]]):
        pattern[list(found), i] = True
    return pattern


def _combined(graph: Graph, weights: Indices, rows: Indices) -> Indices:
    return sum_last(graph, ops.times(graph, weights[:, None], rows).T)


def _sizes(graph: Graph, rows: Indices) -> Indices:
    """The 1-norm of each column."""
    sizes = rows.copy()
    sizes[rows != ZERO] = graph.apply(ABS, rows[rows != ZERO])
    return sum_last(graph, sizes.T)


def _factors(graph: Graph, live: Indices, matrix: Indices) -> Indices:
    """Those of a matrix whose rows and columns that are not live are the identity's."""
    unit = np.eye(len(live), dtype=np.intp)
    columns = ops.choose(graph, live[None], matrix, unit)
    return factorised(graph, ops.choose(graph, live[:, None], columns, unit))


def _cancelling(graph: Graph, live: Indices, factors: Indices, errors: Indices) -> Indices:
    return solved(graph, factors, ops.choose(graph, live, ops.negative(graph, errors), ZERO))


def _locked(graph: Graph, live: Indices, pattern: np.ndarray) -> Indices:
    """Whether the live rows of any matrix of this pattern determine each unknown.

    They do if nothing is left there of a random vector, once it is projected on their null space.
    """
    random = np.random.default_rng(0)
    rows, probe = random.normal(size=pattern.shape) * pattern, 1 + random.random(pattern.shape[1])
    gram, along, slots = (
        np.where(x == 0, ZERO, graph.constants(x)) for x in (rows @ rows.T, rows @ probe, rows)
    )
    weights = _cancelling(graph, live, _factors(graph, live, gram), along)
    left = Term(graph, graph.constants(probe)) + Term(graph, _combined(graph, weights, slots))
    return np.asarray(LT(ABS(left), 1e-8).slots)


class Surfaces:
    """All that may hold a model: its switches, and then its contacts.

    `torn` are the variables that Newton's method finds. It follows them on one side only.
    """

    def __init__(self, model: Model, torn: Indices) -> None:
        self.model, self.torn, guards = model, torn, model.guards
        self.memory = model.equations.parameters
        self.cells = self.memory + np.array([guard.cell for guard in guards])
        moving = [i for i, guard in enumerate(guards) if not guard.time_only]
        self.comparisons = [i for i in moving if guards[i].kind == codes.COMPARISON]
        floors = [i for i in moving if guards[i].kind == codes.LOWER]
        self.switches = [i for i in sorted(self.comparisons + floors) if not guards[i].kink]
        self.contacts = [i for i, guard in enumerate(guards) if guard.bounces]
        self._functions: dict[tuple[object, ...], Function] = {}

    def _defined(self, body: Callable[..., list[Indices]], *key: object) -> Function:
        """A function of (t, x, p), which is built once, and without all that it does not need."""
        if key not in self._functions:
            self._functions[key] = define(body, 1, self.model.n, self.model.size)
        return self._functions[key]

    def _vector(self, order: int) -> Function:
        model = self.model

        def body(graph: Graph, *at: Indices) -> list[Indices]:
            t, x, p = at
            z = model.complete(graph, t, x, p, order)[model.n :]
            return [np.append(model.parts(graph, t, x, p, order)[0], z)]

        return self._defined(body, "vector", order)

    def _guards(self, order: int) -> Function:
        def body(graph: Graph, t: Indices, x: Indices, p: Indices) -> list[Indices]:
            return [self.model.parts(graph, t, x, p, order)[1]]

        return self._defined(body, "guards", order)

    def _levels(self, order: int) -> Function:
        def body(graph: Graph, t: Indices, x: Indices, p: Indices) -> list[Indices]:
            def guards(t: Indices, x: Indices) -> Indices:
                return self._guards(order + 1).inline(graph, t, x, p)[0]

            values = guards(t, x)
            for i in self.switches:
                if self.model.guards[i].kind == codes.LOWER:  # The step is towards the bound.
                    upward = LT(0, Term(graph, p.item(self.cells[i] + 1))).slots
                    values[i] = ops.choose(graph, upward, values.item(i + 1), values.item(i))
            if self.contacts:
                seeds = np.append(ONE, self._vector(order + 1).inline(graph, t, x, p)[0])
                speeds = directional(graph, guards, (t, x), seeds[None])[0]
                values[self.contacts] = speeds[self.contacts]
            return [values[self.switches + self.contacts]]

        return self._defined(body, "levels", order)

    def _impulse(self, k: int, order: int) -> Function:
        """That of the kth contact, into its side."""
        index, row = self.contacts[k], len(self.switches) + k
        part = self.model.equations.events[index].reset
        assert part is not None

        def body(graph: Graph, t: Indices, x: Indices, p: Indices) -> list[Indices]:
            side = Term(graph, p.item(self.cells[index]))
            b, sound = impulse(
                graph,
                x,
                lambda x: self._guards(order).inline(graph, t, x, p)[0][[index]],
                lambda x: self._levels(order).inline(graph, t, x, p)[0][[row]],
                lambda x: part.function.inline(graph, t, x, p[part.columns])[0],
                side * Term(graph, p.item(self.memory)),
                has_branches(part.function),
            )
            return [(side * Term(graph, b)).slots, sound]

        return self._defined(body, "impulse", k, order)

    @cached_property
    def _read(self) -> np.ndarray:
        """By guard, whether it moves with time and with each state."""
        guards = self._guards(1)
        return _reads(guards, np.concatenate(guards.inputs[:2]), False).T

    @cached_property
    def _changed(self) -> np.ndarray:
        """By guard, the entries of the vector that its cell changes."""
        vector = self._vector(1)
        cells, which = np.unique(self.cells, return_inverse=True)
        return _reads(vector, vector.inputs[2][cells], True)[which]

    @cached_property
    def _members(self) -> list[list[int]]:
        """For each switch, the guards that may be its surface: itself, and others of its states."""
        states = [row[1:].tobytes() for row in self._read]
        return [
            [i, *[j for j in self.comparisons if j != i and states[j] == states[i]]]
            for i in self.switches
        ]

    @cached_property
    def _patterns(self) -> np.ndarray:
        rows = [self._changed[members].any(axis=0) for members in self._members]
        return np.array(rows, bool).reshape(-1, self._changed.shape[1])

    @cached_property
    def _colours(self) -> list[list[int]]:
        """Switches that change different entries, so that one evaluation gives all their jumps."""
        colours: list[tuple[list[int], np.ndarray]] = []
        for j, pattern in enumerate(self._patterns):
            free = next((colour for colour in colours if not (colour[1] & pattern).any()), None)
            if free is None:
                colours.append(free := ([], np.zeros_like(pattern)))
            free[0].append(j)
            free[1][pattern] = True
        return [members for members, _ in colours]

    def _follows(self, graph: Graph, p: Indices, guard: int, leader: int) -> Term:
        step = ABS(Term(graph, p.item(self.cells[guard] + 1)))
        if self.model.guards[guard].kind == codes.LOWER:
            return step
        return EQ(step, 2 + self.model.guards[leader].cell)

    def _beyond(self, graph: Graph, p: Indices, chosen: list[int]) -> Indices:
        """p on the negative side of these switches, as far as they hold."""
        other = p.copy()
        for j in chosen:
            for guard in self._members[j]:
                cell, follows = self.cells[guard], self._follows(graph, p, guard, self.switches[j])
                step = follows * Term(graph, p.item(cell + 1))
                other[cell] = ops.plus(graph, other.item(cell), step.slots)
        return other

    def _balance(self, graph: Graph, t: Indices, x: Indices, p: Indices, order: int) -> _Balance:
        n, first, sides = self.model.n, len(self.switches), p[self.cells[self.contacts]]
        held = [self._follows(graph, p, i, i).slots for i in self.switches]
        active = np.append(np.array(held, np.intp), sides)
        signs = np.append(np.full(first, p[self.memory]), sides)
        (base,) = self._vector(order).inline(graph, t, x, p)
        jumps, sound = np.full((len(active), len(base)), ZERO), np.full(len(active), ONE)
        for colour in self._colours:
            (other,) = self._vector(order).inline(graph, t, x, self._beyond(graph, p, colour))
            jump = (Term(graph, other) - Term(graph, base)).slots
            jumps[colour] = np.where(self._patterns[colour], jump, ZERO)
        for k in range(len(self.contacts)):
            jumps[first + k], (sound[first + k],) = self._impulse(k, order).inline(graph, t, x, p)
        jumps = ops.choose(graph, active[:, None], jumps, ZERO)

        def levels(t: Indices, x: Indices) -> Indices:
            return self._levels(order + 1).inline(graph, t, x, p)[0]

        vectors = np.vstack([base, np.where(jumps.any(axis=0), ZERO, base), jumps])[:, :n]
        seeds = np.column_stack([np.append([ONE, ONE], 0 * active), vectors])
        slopes = ops.times(graph, signs, directional(graph, levels, (t, x), seeds))
        (drift, imposed), matrix = slopes[:2], slopes[2:].T
        live = ops.choose(graph, active, LT(0, Term(graph, matrix.diagonal())).slots, ZERO)
        factors = _factors(graph, live, matrix)
        found = _cancelling(graph, live, factors, drift)
        return _Balance(
            active, live, sound, signs, base, jumps, matrix, drift, imposed, factors, found
        )

    def _moved(self, graph: Graph, balance: _Balance, weights: Indices) -> Indices:
        """Σ weightsⱼ dⱼ."""
        jumps = ops.choose(graph, balance.live[:, None], balance.jumps, ZERO)
        return _combined(graph, weights, jumps)

    def _mixed(self, graph: Graph, p: Indices, balance: _Balance) -> Indices:
        # Forces that balance leave rounding. It shows when noise is measured, as in terms.py.
        error = ABS(Term(graph, p.item(self.memory))) - 1
        turns = Term(graph, graph.constants(2 * np.cos(2.4 * np.arange(len(balance.live)))))
        shaken = Term(graph, balance.multipliers) * (1 + error * turns)
        vector = ops.plus(graph, balance.base, self._moved(graph, balance, shaken.slots))
        levels = self._levels(1)
        reads = _reads(levels, np.concatenate(levels.inputs[:2]), False).T
        bound = reads[:, 1:] & balance.jumps[:, : self.model.n].any(axis=0)
        if (bound.sum(axis=1) > 1).any():  # Where the surfaces dictate a rate, no force enters it.
            states = np.flatnonzero(bound.any(axis=0))
            weights = _cancelling(graph, balance.live, balance.factors, balance.imposed)
            locked = _locked(graph, balance.live, bound[:, states])
            dictated = self._moved(graph, balance, weights)[states]
            vector[states] = ops.choose(graph, locked, dictated, vector[states])
        for j, read in enumerate(reads):
            if read.sum() == 1 and not read[0]:  # One state sticks, and its mixture is rounding.
                i = read.argmax() - 1
                vector[i] = ops.choose(graph, balance.live.item(j), ZERO, vector.item(i))
        return vector

    def _corners(self) -> list[list[int]]:
        """Sets of switches at which to check that their jumps add up."""
        count = len(self.switches)
        if self._patterns.sum(axis=0).max() <= 2:
            return []
        if count <= 4:
            return [list(x) for size in range(2, count) for x in combinations(range(count), size)]
        draws = np.random.default_rng(0).random((_CORNERS, count)) < 0.5
        return [np.flatnonzero(row).tolist() for row in draws if row.sum() > 1]

    def _is_unique(self, graph: Graph, at: tuple[Indices, ...], balance: _Balance) -> Term:
        (t, x, p), first = at, len(self.switches)
        pivots, own = (Term(graph, a.diagonal()) for a in (balance.factors, balance.matrix))
        truths = [ops.choose(graph, balance.live, LT(1e-9 * own, pivots).slots, ONE)]
        if first:
            far, cells = p.copy(), np.unique(self.cells[self.switches + self.comparisons])
            far[cells] = ops.plus(graph, p[cells], p[cells + 1])
            corners = [(chosen, self._beyond(graph, p, chosen)) for chosen in self._corners()]
            jumps = balance.jumps[:first]
            sizes = _sizes(graph, jumps)
            allowed = 1e-8 * Term(graph, sizes) + 1e-13 * ABS(Term(graph, balance.base))
            allowed += 1e-13 * Term(graph, sum_last(graph, sizes[None]))
            for chosen, corner in [(list(range(first)), far), *corners]:
                added = ops.plus(graph, balance.base, sum_last(graph, jumps[chosen].T))
                (vector,) = self._vector(0).inline(graph, t, x, corner)
                truths.append(
                    (1 - LT(allowed, ABS(Term(graph, vector) - Term(graph, added)))).slots
                )
        for j, i in enumerate(self.switches):
            # With a contact, the positions must not jump in speed.
            moves = self._read[self.contacts, 1:] & self._changed[i, : self.model.n]
            rivals = balance.active[first:][moves.any(axis=1)]
            rivals = np.array([ONE]) if self._changed[i, self.torn].any() else rivals
            if len(rivals):
                truths.append(
                    EQ(Term(graph, ops.times(graph, rivals, balance.active[[j]])), 0).slots
                )
        return all_of(graph, np.concatenate(truths))

    def _margins(self, graph: Graph, balance: _Balance) -> tuple[Indices, Indices]:
        """How far each surface is from letting go, and whether that is to its positive side."""
        is_switch = np.arange(len(balance.active)) < len(self.switches)
        share, own = Term(graph, balance.multipliers), Term(graph, balance.matrix.diagonal())
        live, pushed = Term(graph, balance.live), _combined(graph, share.slots, balance.matrix.T)
        speed = Term(graph, balance.drift) + Term(graph, pushed)
        # A switch whose jump has vanished stays only while nothing moves it.
        idle = SELECT(EQ(own, 0) * EQ(speed, 0), 1, -1)
        sliding = SELECT(live, 4 * share * (1 - share) + 1e-12, idle)
        resting = SELECT(live * Term(graph, balance.sound), SELECT(share, share, 1), -1)
        margins = np.where(is_switch, sliding.slots, resting.slots)
        positive = SELECT(live, LT(share, 0.5), LE(0, 2 * speed + own))
        return ops.choose(graph, balance.active, margins, ONE), positive.slots

    def vector(self, graph: Graph, t: Indices, x: Indices, p: Indices, order: int) -> Indices:
        """The rate, and then the algebraic variables."""

        def body(graph: Graph, t: Indices, x: Indices, p: Indices) -> list[Indices]:
            return [self._mixed(graph, p, self._balance(graph, t, x, p, order))]

        return self._defined(body, "mixed", order).inline(graph, t, x, p)[0]

    def leaving(self, graph: Graph, t: Indices, x: Indices, p: Indices) -> list[Indices]:
        """The EXIT guard; and once it is negative, ±(1 + a guard that lets go to that side).

        That is 0 if the motion is not unique. The guard is the product of the margins, since their
        least would hide one that dips between two samples.
        """

        def body(graph: Graph, t: Indices, x: Indices, p: Indices) -> list[Indices]:
            balance = self._balance(graph, t, x, p, 0)
            (margins, positive), code = self._margins(graph, balance), Term(graph, ZERO)
            terms = [Term(graph, slot) for slot in margins.tolist()]
            for j, guard in reversed([*enumerate(self.switches + self.contacts)]):
                signed = SELECT(Term(graph, positive.item(j)), guard + 1, -guard - 1)
                code = SELECT(LT(terms[j], 0), signed, code)
            size = ops.MIN(ABS(reduce(Term.__mul__, terms)), 1e100)
            value = SELECT(code, -ops.MAX(size, 1e-300), size)
            unique = self._is_unique(graph, (t, x, p), balance)
            return [np.array([x.slots]) for x in (SELECT(unique, value, -1), unique * code)]

        return self._defined(body, "leaving").inline(graph, t, x, p)

    def loads(self, graph: Graph, t: Indices, x: Indices, p: Indices) -> list[Indices]:
        """Each event's λ: the acceleration that presses it on. NaN if it cannot rest."""
        balance, first = self._balance(graph, t, x, p, 0), len(self.switches)
        rests = Term(graph, balance.live) * Term(graph, balance.sound)
        rests *= self._is_unique(graph, (t, x, p), balance)
        loads = np.full(len(self.model.equations.events), ZERO)
        loads[self.contacts] = SELECT(rests, Term(graph, balance.multipliers), np.nan).slots[first:]
        return [loads]

    def projected(self, graph: Graph, t: Indices, x: Indices, p: Indices) -> list[Indices]:
        """The state with each resting guard at zero, and its speed too, as impulses would leave it.

        An impulse along d moves the positions along Jd, where J is the rate's Jacobian.
        """
        balance, first = self._balance(graph, t, x, p, 1), len(self.switches)

        def undoing(errors: Indices) -> Indices:
            errors = ops.times(graph, balance.signs, errors)
            weights = _cancelling(graph, balance.live, balance.factors, errors)
            return self._moved(graph, balance, weights)

        def of_state(function: Function) -> Callable[[Indices], Indices]:
            return lambda x: function.inline(graph, t, x, p)[0]

        gaps = np.append(np.full(first, ZERO), of_state(self._guards(1))(x)[self.contacts])
        shift = directional(graph, of_state(self._vector(1)), (x,), undoing(gaps)[None])[0]
        placed, levels = ops.plus(graph, x, shift), of_state(self._levels(1))
        kept = np.where(np.arange(len(gaps)) < first, levels(x), ZERO)
        errors = ops.plus(graph, levels(placed), ops.negative(graph, kept))
        return [ops.plus(graph, placed, undoing(errors))]
