"""Index reduction without drift: differentiation, and projection onto all constraints.

The solver integrates states x̃, from which each evaluation finds a point x = x̃ + δ on the
constraints of each stage. With the system Jacobian J, the rows of Jδ are zero but for those of the
constraints. So δ is the jump that an impulse of the constraint forces would cause: it conserves
momentum or charge, and has no units of its own. It generalises Gear, Gupta & Leimkuhler (1985),
doi:10.1016/0377-0427(85)90008-1. Jδ is held constant, by

    x̃′ = x′ − δ′        J δ′ + J′δ = 0

so x follows the equations exactly, however far x̃ has strayed. Unlike dummy derivatives, this needs
no choice of states that could turn singular.
"""

from functools import cached_property

import numpy as np

from ...graph.derivatives import forward
from ...graph.function import Function, extract
from ...graph.graph import ONE, ZERO, Block, Floats, Graph, Indices, Slots, is_zero, joined
from ...graph.operations import Term, negative, plus, times
from ...graph.structure import KNOTS, SEARCH, sum_runs
from ...transforms.roots import with_jacobian
from ..algebraic.sparsity import jacobian
from .structure import analysed

_SLACK = 1e-6  # How far the numbers of a start may be off, relatively.


class Reduction:
    """Of F(t, (y, y′), p) = 0. A row i with `explicit[i] = j ≥ 0` has the form y′ⱼ + r(t, y).

    Attributes:
        system: From (t, (x̃, z), p, a guess of (y, y′)), to x̃′, the algebraic equations and y.
        guesses: For each z, its place in (y, y′), or −1 if it starts at zero.
    """

    def __init__(self, residual: Function, explicit: Indices) -> None:
        self.n = n = len(residual.outputs[0])
        self.residual, self.slopes = residual, jacobian(residual, np.arange(2 * n))
        self.structure = c, d, _, states, _ = analysed(self.slopes.rows, self.slopes.columns, n)
        self.graph = graph = Graph()
        self.t, self.p = graph.symbols(1), graph.symbols(len(residual.inputs[2]))
        self.guess = graph.symbols(2 * n)
        # Row l has the l-th derivatives of the variables, and in `derivatives` of the equations.
        self.y = np.where(np.arange(d.max() + 2)[:, None] <= d, graph.symbols(d.max() + 2, n), ZERO)
        unknown, direct = self.y != ZERO, np.flatnonzero((explicit >= 0) & ~c.any())
        self.y[1, explicit[direct]], unknown[1, explicit[direct]] = ZERO, False
        self.derivatives = self._differentiated()
        self.y[1, explicit[direct]] = negative(graph, self.derivatives[0, direct])
        needed = np.arange(len(self.derivatives))[:, None] <= c
        needed[0, direct] = False

        free, rates = self.y[0].copy(), self.y[1].copy()
        self.extra: list[Indices] = []
        self.equations = [self.derivatives[needed]]
        for stage in self.structure.stages:
            if len(given := stage.given) and len(stage.constraints):
                free[given] = graph.symbols(len(given))
                drift = self._projection(free, given, stage.constraints)
                rates[given] = plus(graph, rates[given], negative(graph, drift[given]))
            else:
                unknown[0, given] = False
        variables = joined([free[states], self.y[unknown], *self.extra])
        inputs = self.t, variables, self.p, self.guess
        self.system = extract(graph, inputs, [rates[states], joined(self.equations), self.y[0]])[0]
        places = np.append(np.flatnonzero(unknown), np.full(len(joined(self.extra)), -1))
        self.guesses = np.where(places < 2 * n, places, -1)

    def _rate_of(self, slots: Indices) -> Indices:
        """The total derivative by time."""
        known = self.y[:-1] != ZERO
        inputs, seeds = np.append(self.t, self.y[:-1][known]), np.append(ONE, self.y[1:][known])
        return forward(self.graph, 0, inputs, seeds[None], slots)[1][0]

    def _differentiated(self) -> Indices:
        c, graph = self.structure.c, self.graph

        def located(block: Block, operands: tuple[Slots, ...]) -> Slots:
            """A table that is continuous may have a slope that is not."""
            is_table = block.op is KNOTS and c.any()
            return graph.repeat(block._replace(op=SEARCH) if is_table else block, operands)

        rows = np.full((c.max() + 1, self.n), ZERO)
        (rows[0],) = self.residual.inline(
            graph, self.t, self.y[:2].ravel(), self.p, rewrite=located
        )
        for order in range(1, len(rows)):
            rows[order, c >= order] = self._rate_of(rows[order - 1, c >= order])
        return rows

    @cached_property
    def _system_jacobian(self) -> tuple[Indices, Indices]:
        """The entries of J and J′. The highest derivatives have no rates, so the guess stands in."""
        is_lower = (np.arange(2)[:, None] < self.structure.d).ravel()
        point = np.where(is_lower, self.y[:2].ravel(), self.guess)
        entries = self.slopes.function.inline(self.graph, self.t, point, self.p)[0]
        return (J := entries[self.structure.leading]), self._rate_of(J)

    def _product(self, entries: Indices, vector: Indices) -> Indices:
        rows, columns = (x[self.structure.leading] for x in self.slopes[1:])
        terms = times(self.graph, entries, vector[columns % self.n])
        return sum_runs(self.graph, terms[None], np.bincount(rows))[0]

    def _projection(self, free: Indices, given: Indices, constraints: Indices) -> Indices:
        """Add the unknowns and equations of one stage's δ, and return δ′."""
        graph, (J, J_rate) = self.graph, self._system_jacobian
        delta = graph.symbols(self.n)
        self.extra.append(np.delete(delta, given))
        delta[given] = (Term(graph, self.y[0, given]) - Term(graph, free[given])).slots
        self.equations.append(np.delete(self._product(J, delta), constraints))
        if is_zero(J_rate):
            return np.full(self.n, ZERO)
        self.extra.append(rate := graph.symbols(self.n))
        self.equations.append(plus(graph, self._product(J, rate), self._product(J_rate, delta)))
        return rate

    @cached_property
    def _start(self) -> tuple[Function, Function, Indices, list[tuple[int, int]]]:
        """Functions of the derived variables and of (t, states, p): the defining equations with
        their Jacobian, and the constraints. Then the places of both, as orders and indices."""
        c, d, _, states, stages = self.structure
        derived = joined([(d[s.derived] + s.k) * self.n + s.derived for s in stages])
        defining = joined([self.derivatives[c[s.defining] + s.k, s.defining] for s in stages])
        named = [(int(c[i] + s.k), int(i)) for s in stages for i in s.constraints]
        constraints = np.array([self.derivatives[place] for place in named], np.intp)
        inputs = self.y.ravel()[derived], joined([self.t, self.y[0, states], self.p])
        first, second = (extract(self.graph, inputs, [x])[0] for x in (defining, constraints))
        return with_jacobian(first) if len(derived) else first, second, derived, named

    def broken_constraint(self, t: Floats, guess: Floats, p: Floats) -> tuple[int, int] | None:
        """The first that a start breaks, as how often which equation is differentiated."""
        defining, constraints, places, named = self._start
        x, known = np.pad(guess, (0, self.y.size))[places], [t, guess[self.structure.states], p]

        def residuals(known: Floats) -> Floats:
            nonlocal x
            for _ in range(30 * bool(len(x))):
                r, slopes = defining(x, known)
                if not np.isfinite(slopes := slopes.reshape(len(x), -1)).all():
                    break
                x = x - (step := np.linalg.lstsq(slopes, r, 0)[0])
                if not np.abs(step).max() > 1e-12 * np.abs(x).max():
                    break
            return constraints(x, known)[0]

        # A residual counts as zero if a slight change of the numbers could have caused it.
        miss = residuals(numbers := np.concatenate(known))
        shifts = np.random.default_rng(0).normal(0, _SLACK, (3 * bool(miss.any()), len(numbers)))
        allowed = sum(np.abs(residuals(numbers * (1 + shift)) - miss) for shift in shifts)
        return next((named[i] for i in np.flatnonzero(np.abs(miss) > allowed)), None)
