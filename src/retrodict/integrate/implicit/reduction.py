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
        self.structure = analysed(self.slopes.rows, self.slopes.columns, explicit)
        c, d, _, solved, states, stages = self.structure
        self.graph = graph = Graph()
        self.t, self.p = graph.symbols(1), graph.symbols(len(residual.inputs[2]))
        self.guess, self.direct = graph.symbols(2 * n), np.flatnonzero(solved >= 0)
        # Row l has the l-th derivatives of the variables, and in `derivatives` of the equations.
        # Those that an explicit equation gives are formulas, and no unknowns.
        self.symbolic = np.arange(d.max() + 2)[:, None] <= d
        self.symbolic[1:, solved[self.direct]] = False
        self.y = np.where(self.symbolic, graph.symbols(*self.symbolic.shape), ZERO)
        self.derivatives = self._differentiated()

        unknown, free, rates = self.symbolic.copy(), self.y[0].copy(), self.y[1].copy()
        self.extra: list[Indices] = []
        self.equations = [self.derivatives[(np.arange(c.max() + 1)[:, None] <= c) & (solved < 0)]]
        for _, given, _, _, constraints in stages:
            if not len(constraints):
                unknown[0, given] = False
                continue
            delta, rate = self._projection(constraints)
            free[given] = graph.symbols(len(given))
            moved = Term(graph, free[given]) + Term(graph, delta[given])
            self.equations.append((Term(graph, self.y[0, given]) - moved).slots)
            rates[given] = plus(graph, rates[given], negative(graph, rate[given]))
        variables = joined([free[states], self.y[unknown], *self.extra])
        inputs = self.t, variables, self.p, self.guess
        self.system = extract(graph, inputs, [rates[states], joined(self.equations), self.y[0]])[0]
        places = np.append(np.flatnonzero(unknown), np.full(len(joined(self.extra)), -1))
        self.guesses = np.where(places < 2 * n, places, -1)

    def _rate_of(self, slots: Indices) -> Indices:
        """The total derivative by time."""
        known = self.symbolic[:-1]
        inputs, seeds = np.append(self.t, self.y[:-1][known]), np.append(ONE, self.y[1:][known])
        return forward(self.graph, 0, inputs, seeds[None], slots)[1][0]

    def _differentiated(self) -> Indices:
        c, solved, graph = self.structure.c, self.structure.solved, self.graph

        def located(block: Block, operands: tuple[Slots, ...]) -> Slots:
            """A table that is continuous may have a slope that is not."""
            is_table = block.op is KNOTS and c.any()
            return graph.repeat(block._replace(op=SEARCH) if is_table else block, operands)

        rows = np.full((c.max() + 1, self.n), ZERO)
        (rows[0],) = self.residual.inline(
            graph, self.t, self.y[:2].ravel(), self.p, rewrite=located
        )
        self.y[1, solved[self.direct]] = negative(graph, rows[0, self.direct])
        for order in range(1, len(rows)):
            more = (c >= order) & (solved < 0)
            rows[order, more] = self._rate_of(rows[order - 1, more])
        return rows

    @cached_property
    def _system_jacobian(self) -> tuple[Indices, Indices]:
        """The entries of J and J′. The guess stands in for the highest derivatives."""
        is_lower = (np.arange(2)[:, None] < self.structure.d).ravel()
        point = np.where(is_lower, self.y[:2].ravel(), self.guess)
        entries = self.slopes.function.inline(self.graph, self.t, point, self.p)[0]
        return (J := entries[self.structure.leading]), self._rate_of(J)

    def _product(self, entries: Indices, vector: Indices) -> Indices:
        rows, columns = (x[self.structure.leading] for x in self.slopes[1:])
        terms = times(self.graph, entries, vector[columns % self.n])
        return sum_runs(self.graph, terms[None], np.bincount(rows))[0]

    def _solution(self, b: Indices, rows: Indices) -> Indices:
        """x with Jx + b = 0 in these rows: by substitution, or else as further equations."""
        graph, J, (_, d, _, solved, *_) = self.graph, self._system_jacobian[0], self.structure
        x, others = np.full(self.n, ZERO), np.setdiff1d(np.arange(self.n), solved)
        x[others] = graph.symbols(len(others))
        self.extra.append(x[others])
        for order in np.unique(d[solved[self.direct]]):
            i = self.direct[d[solved[self.direct]] == order]
            x[solved[i]] = negative(graph, plus(graph, self._product(J, x), b)[i])
        self.equations.append(plus(graph, self._product(J, x), b)[rows[solved[rows] < 0]])
        return x

    def _projection(self, constraints: Indices) -> tuple[Indices, Indices]:
        """δ and δ′ of one stage."""
        every, zero, J_rate = np.arange(self.n), np.full(self.n, ZERO), self._system_jacobian[1]
        delta = self._solution(zero, np.delete(every, constraints))
        return delta, zero if is_zero(J_rate) else self._solution(
            self._product(J_rate, delta), every
        )

    @cached_property
    def _start(self) -> tuple[Function, Function, Indices, list[tuple[int, int]]]:
        """Functions of the derived variables and of (t, states, p): the defining equations with
        their Jacobian, and the constraints. Then the places of both, as orders and indices."""
        c, d, _, solved, states, stages = self.structure
        derived = joined([(d[s.derived] + s.k) * self.n + s.derived for s in stages])
        derived = derived[self.symbolic.ravel()[derived]]
        rows = [(s.k, s.defining[solved[s.defining] < 0]) for s in stages]
        defining = joined([self.derivatives[c[i] + k, i] for k, i in rows])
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
