"""A `System`: a traced model as the functions that the loops call, with all their derivatives.

`codes.py` names those functions. Each is generated from the model's graph when it is first needed.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import cache, cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from ...graph import operations as ops
from ...graph.derivatives import identity
from ...graph.function import Function, define, extract
from ...graph.graph import ONE, ZERO, Graph, Indices, Slots
from ...graph.look_ups import long_tables
from ...graph.operations import Term
from ...graph.structure import Search
from ...kernels.blas import products_of
from ...kernels.compiler import (
    MAX_UNROLLED,
    Maker,
    compiled,
    compiled_on_duals,
    is_small,
    on_duals,
    scattering,
)
from ...kernels.interpreter import interpret
from ..events.saltation import crossing_time, directional, flow
from ..native import codes
from .equations import Equations, ModelFunction
from .expressions import KINKS
from .features.search import find_features
from .features.sweep import inner_values, stored, sweep_function
from .holding.contacts import is_bounce
from .holding.surfaces import Surfaces
from .layers.rewriting import with_layers
from .pullbacks import gradient, pullback, scattered_pullback
from .switches import MAX_KINKS, STATE, GuardFacts, latch, motions
from .terms import rounded_numbers, with_shaken_limits
from .undecided import undecided

if TYPE_CHECKING:
    from ..algebraic.variables import AlgebraicVariables

T = TypeVar("T")
MAX_DENSE = 64  # With more states than this, the stiff method's matrix is sparse.


class _Sliding(NamedTuple):
    """The two sides of a switch, on which its guard changes at the rates r₊ ≤ 0 ≤ r₋."""

    plus: Term
    minus: Term
    rates: list[Indices]
    beyond: Indices  # p on the negative side.

    def mixed(self, positive: Indices, negative: Indices) -> Indices:
        """Filippov's rule, (r₋a₊ − r₊a₋) / (r₋ − r₊), for the rate or the algebraic variables."""
        a_plus, a_minus = (Term(self.plus.graph, slots) for slots in (positive, negative))
        share = ops.SELECT(self.minus - self.plus, self.minus / (self.minus - self.plus), 0)
        return (a_minus + share * (a_plus - a_minus)).slots


class System:
    """Functions of (t, x, p), where p is the parameters and then the memory.

    The memory is the direction of time, a count for each event, and the cells of the layers and
    of the switches. A DAE also has a flag before the last, and after them what Newton's
    method remembers.
    """

    def __init__(self, equations: Equations) -> None:
        self.equations = equations
        self.n = len(equations.rate.function.outputs[0])
        self.own = equations.own[0] if equations.own else self.n
        self.shifts = self.own_layers = False  # See sensitivity/variational.py.
        self.observed = len(equations.rate.function.inputs[1])
        self.verified: set[object] = set()  # Users' functions that are known to match it.
        self.guessed = np.empty(0, np.intp)  # The algebraic variables that the memory ends with.
        self._kept: dict[Hashable, Any] = {}
        self.sparse = self.n > MAX_DENSE
        events = equations.events
        self.guards = [
            e.facts._replace(cell=1 + i, bounces=is_bounce(equations, e))
            for i, e in enumerate(events)
        ]

        def joint(graph: Graph, t: Indices, y: Indices, p: Indices) -> list[Indices]:
            parts = [equations.rate, equations.constraint]
            rate, constraint = (self._inline(graph, part, t, y, p) for part in parts)
            guards = [self._inline(graph, e.guard, t, y, p, event=i) for i, e in enumerate(events)]
            return [rate, constraint, np.concatenate([t[:0], *guards])]

        memory = 1 + len(events) + (equations.constraint is not None)
        function = define(joint, 1, self.observed, equations.parameters + memory)
        moving = np.ones(self.observed, bool)
        moving[: self.n] = function.outputs[0] != ZERO
        self.unlatched = function
        by_state = motions(function, moving) & STATE > 0
        function = with_layers(function, by_state, self.n, equations.fractional)
        first_cell = len(function.inputs[-1]) - equations.parameters
        latched, held, switches = latch(function, moving, first_cell, equations.own)
        self.latched = with_shaken_limits(latched, equations.parameters)
        self.features = find_features(held, motions(held, moving) > 0)
        self.inner_size = int(stored(self.features).sum()) if self.features else 0
        # For each guard, whether the states or their rates jump there. Tangents pass no pole.
        jumps = [not (g.terminal or (g.kink and not equations.own)) for g in switches]
        self.jumps = np.array([True] * len(events) + jumps, bool)
        self.guards += [g if equations.own else g._replace(terminal=0) for g in switches]
        self.slides = any(not (guard.time_only or guard.kink) for guard in switches)
        rests = any(guard.bounces for guard in self.guards)
        self.holds = self.slides or rests
        self.guards += [GuardFacts(codes.EXIT, acts=rests)] * self.holds
        self.several = len(self.guards) if self.holds else -1  # The motion of `surfaces`.
        self.guard_table = np.array(self.guards, np.int64).T.copy()
        self.size = self.latched_size = len(self.latched.inputs[-1])  # Of p: all, and that part.
        self.algebra: AlgebraicVariables | None = None
        if equations.constraint is not None:
            self.algebra = self._algebra(len(function.inputs[-1]) - 1 if switches else None)
            self.size, self.guessed = self.algebra.size, self.algebra.torn - self.n

        self.rounded = rounded_numbers(self.latched, equations.parameters, self.holds)
        bits = motions(self.latched, moving)
        guards = np.concatenate(self.latched.outputs[2:4])
        self.guards_read_state = bool((bits[guards] & STATE).any())
        parts = [part.function for part in (equations.rate, equations.constraint) if part]
        self.rough = any(_is_rough(part, moving) for part in parts)
        rate = self.function(codes.RATE) if self.algebra else equations.rate.function
        self.small = is_small(rate)
        self.large = not self.small and (self.sparse or equations.parameters > MAX_UNROLLED)
        # Whether dense layers make a stage dearer to compute again than to keep.
        products = [pair for block in equations.rate.function.blocks for pair in products_of(block)]
        self.product_terms = sum(a.size * len(b.T) for a, b in products)
        self.layered = not self.algebra and bool(products)

    def __reduce__(self) -> tuple[object, ...]:
        """Only the graphs travel to a worker, which compiles them for its own processor."""
        return system, (self.equations,)

    def _algebra(self, loose: int | None) -> "AlgebraicVariables":
        from ..algebraic.variables import AlgebraicVariables  # An ODE need not wait for SciPy.

        graph = Graph()
        inputs = [graph.symbols(len(slots)) for slots in self.latched.inputs]
        constraint, _ = extract(graph, inputs, self.latched.inline(graph, *inputs)[1:2])
        return AlgebraicVariables(constraint, self.n, loose, mirrored=self.slides)

    def kept(self, key: Hashable, build: Callable[[], T]) -> T:
        """Something that is built from this system once, and lives as long as it does."""
        if key not in self._kept:
            self._kept[key] = build()
        return self._kept[key]

    @property
    def memory(self) -> int:
        return self.size - self.equations.parameters

    @cached_property
    def tables(self) -> list[Indices]:
        """The parameters that make up each long table."""
        equations = self.equations
        parts = [equations.rate, equations.constraint]
        parts += [part for e in equations.events for part in (e.guard, e.reset, e.when)]
        return [part.columns[t] for part in parts if part for t in long_tables(part.function)]

    @cached_property
    def surfaces(self) -> Surfaces:
        return Surfaces(self, self.guessed + self.n)

    def varies_table(self, active: Indices) -> bool:
        """`active` has all of a long table, or none of it."""
        return any(table[0] in active for table in self.tables)

    def _inline(
        self, graph: Graph, part: ModelFunction | None, *at: Indices, event: int = 0
    ) -> Indices:
        """One of the model's functions, at (t, y, p)."""
        t, y, p = at
        if part is None:
            return t[:0]
        count = p[self.equations.parameters + 1 + event :][: len(part.function.inputs) - 3]
        return part.function.inline(graph, t, y, *count, p[part.columns])[0]

    def complete(self, graph: Graph, t: Indices, x: Indices, p: Indices, order: int = 2) -> Indices:
        """All variables, from the states. Here and below, so many derivatives are right."""
        return self.algebra.complete(graph, t, x, p, order) if self.algebra else x

    def prepare(
        self, maker: Maker, function: Function, motion: int, lanes: int = 1, resets: bool = False
    ) -> Maker:
        """Wrap the kernel of a function of (t, x, ..., p), so that it first solves for z."""
        algebra, inputs = self.algebra, len(function.inputs)
        if algebra is None or not (resets or algebra.is_read_by(function)):
            return maker
        if motion and motion != self.several:  # Sliding needs z on both sides.
            maker = algebra.wrap(maker, inputs, lanes, view=self._beyond)
        return algebra.wrap(maker, inputs, lanes, resets)

    def parts(
        self, graph: Graph, t: Indices, x: Indices, p: Indices, order: int = 2
    ) -> tuple[Indices, ...]:
        """The rate, the guards but the last, and what the switches' cells would be if free."""
        y = self.complete(graph, t, x, p, order)
        rate, _, events, switches, free = self.latched.inline(graph, t, y, p[: self.latched_size])
        if self.algebra:  # Where z has no value the solve must fail, even if the rate ignores z.
            rate[:1] = ops.plus(graph, rate[:1], self.algebra.poison(graph, y))
        return rate, np.concatenate([events, switches]), free

    def coupled(self, graph: Graph, t: Indices, y: Indices, p: Indices) -> Indices:
        """The rate and then the constraint, where y holds the algebraic variables too."""
        return np.concatenate(self.latched.inline(graph, t, y, p[: self.latched_size])[:2])

    def _beyond(self, graph: Graph, p: Indices) -> Indices:
        """p on the negative side of the surface that the solution slides along."""
        other = self.algebra.mirror(p) if self.algebra else p.copy()
        switches = [g for g in self.guards if codes.COMPARISON <= g.kind < codes.EXIT]
        cells = {guard.cell for guard in switches if not guard.time_only}
        for cell in sorted(cells):
            place = self.equations.parameters + cell
            other[place] = ops.plus(graph, p.item(place), p.item(place + 1))
        return other

    def _sliding(
        self, graph: Graph, t: Indices, x: Indices, p: Indices, motion: int, order: int
    ) -> "_Sliding":
        def guard(t: Indices, x: Indices) -> Indices:
            return self.parts(graph, t, x, p, order + 1)[1][[motion - 1]]

        other = self._beyond(graph, p)
        rates = [self.parts(graph, t, x, side, order)[0] for side in (p, other)]
        plus, minus = directional(graph, guard, (t, x), np.array([[ONE, *f] for f in rates]))
        return _Sliding(Term(graph, plus), Term(graph, minus), rates, other)

    def moving(
        self, graph: Graph, t: Indices, x: Indices, p: Indices, motion: int, order: int = 2
    ) -> tuple[Indices, ...]:
        """The rate, the guards and the free cells. Sliding ends when one side turns away."""
        rate, guards, free = self.parts(graph, t, x, p, order)
        leaving, side = np.array([graph.number(np.inf)]), np.array([ZERO])
        if motion == self.several:
            rate = self.surfaces.vector(graph, t, x, p, order)[: self.n]
            leaving, side = self.surfaces.leaving(graph, t, x, p)
        elif motion:
            sliding = self._sliding(graph, t, x, p, motion, order)
            direction = Term(graph, p.item(self.equations.parameters))
            rate = sliding.mixed(*sliding.rates)
            read = self.function(codes.GRADIENT, motion - 1).outputs[0] != ZERO
            if np.count_nonzero(read) == 1:  # One state sticks, and its mixture is only rounding.
                rate[read[1:]] = ZERO
            leaving = ops.MIN(direction * sliding.minus, -(direction * sliding.plus)).slots
            side = (direction * (sliding.plus + sliding.minus)).slots
        if self.holds:
            guards, free = np.concatenate([guards, leaving]), np.concatenate([free, side])
        return rate, guards, free

    def guard(self, index: int) -> Function:
        """One guard, as a function of (t, x, p) whose first derivatives are right."""

        def body(graph: Graph, t: Indices, x: Indices, p: Indices) -> list[Indices]:
            return [self.parts(graph, t, x, p, 1)[1][[index]]]

        return self.kept(("guard", index), lambda: define(body, 1, self.n, self.size))

    def function(self, kind: int, index: int = 0, order: int = 1) -> Function:
        """The function behind a kernel, without derivative lanes.

        `index` is the guard for the kinds that belong to one, and otherwise the motion.
        """
        if kind == codes.GRADIENT:
            return gradient(self.guard(index))
        if kind in (codes.INNER, codes.SWEEP):
            return self.kept((kind, index), lambda: self._of_features(kind, index))
        if (kind, index) == (codes.ENABLED, self.several):
            return define(self.surfaces.loads, 1, self.n, self.size)
        if (kind, index) == (codes.RESET, self.several - 1):
            return define(self.surfaces.projected, 1, self.n, self.size)
        order += kind in (codes.DRIFT, codes.JACOBIAN, codes.CURVATURE)
        event = self.equations.events[index] if kind in (codes.ENABLED, codes.RESET) else None

        def body(graph: Graph, t: Indices, x: Indices, *rest: Indices) -> Sequence[Slots]:
            p = rest[-1]

            def rate(t: Indices, x: Indices) -> Indices:
                return self.moving(graph, t, x, p, index, order)[0]

            if kind == codes.RATE:
                return [rate(t, x)]
            if kind == codes.GUARDS:
                return self.moving(graph, t, x, p, index, order)[1:]
            if kind == codes.CROSSING_TIME:

                def guard(t: Indices, x: Indices) -> Indices:
                    return self.guard(index).inline(graph, t, x, p)[0]

                return [crossing_time(graph, guard, t, x, rest[0])]
            if kind == codes.DRIFT:
                return [directional(graph, lambda t: rate(t, x), (t,), identity(1))]
            if kind == codes.JACOBIAN:
                return [directional(graph, lambda x: rate(t, x), (x,), identity(self.n)).T]
            if kind == codes.CURVATURE:
                return [directional(graph, lambda x: rate(t, x), (x,), rest[0][None])]
            y = self.complete(graph, t, x, p, order)
            if kind == codes.UNDECIDED:
                given = p[: len(self.unlatched.inputs[-1])]
                return [undecided(graph, self.unlatched, t, y, given).slots]
            if event is None:
                if index == self.several:
                    y[self.n :] = self.surfaces.vector(graph, t, x, p, order)[self.n :]
                elif index:
                    sliding = self._sliding(graph, t, x, p, index, order)
                    beyond = self.complete(graph, t, x, sliding.beyond, order)
                    y[self.n :] = sliding.mixed(y[self.n :], beyond[self.n :])
                return [y]
            part = event.reset if kind == codes.RESET else event.when
            result = ONE if part is None else self._inline(graph, part, t, y, p, event=index)
            if kind == codes.ENABLED and part is not None:
                doubt = undecided(graph, part.function, t, y, p[part.columns])
                result = ops.choose(graph, doubt.slots, graph.number(np.nan), result)
            return [result]

        vectors = 2 if kind in (codes.CURVATURE, codes.CROSSING_TIME) else 1
        return define(body, 1, *[self.n] * vectors, self.size)

    def _of_features(self, kind: int, index: int) -> Function:
        features = self.features
        assert features is not None
        if kind == codes.SWEEP:
            return sweep_function(features, exact=index == codes.EXACT)

        def body(graph: Graph, t: Indices, x: Indices, slope: Indices, p: Indices) -> list[Indices]:
            def inner(t: Indices, x: Indices) -> list[Indices]:
                y = self.complete(graph, t, x, p, 1)
                return features.inner.inline(graph, t, y, p[: self.latched_size])

            return [inner_values(graph, features, inner, t, x, slope)]

        return define(body, 1, self.n, self.n, self.size)

    def maker(self, kind: int, index: int, lanes: int, active: Indices) -> Maker:
        """What makes a kernel, for dual numbers of so many lanes if it takes any."""
        if kind in _PULLED:
            lanes = 1
        elif lanes == 1 or kind not in _PLAIN_INPUTS:  # So that all solvers share it.
            lanes, active = 1, active[:0]
        key = kind, index, lanes, active.tobytes()
        return self.kept(key, lambda: self._maker(kind, index, lanes, active))

    def _maker(self, kind: int, index: int, lanes: int, active: Indices) -> Maker:
        if kind == codes.TANGENT:
            return self.maker(codes.CURVATURE, index, 1, active)
        if kind == codes.SWEEP:
            return compiled(self.function(kind, index))
        if kind in (codes.FLOW, codes.FLOW_PULL):
            return _flow_maker(lanes, pulled=kind == codes.FLOW_PULL)
        function = self.function(_PULLED.get(kind, kind), index, int(lanes > 1 or kind in _PULLED))
        if sparse := kind in _PULLED and self.varies_table(active):
            function = scattered_pullback(function, active, kind in _TIMED_PULLS)
        elif kind in _PULLED:
            function = pullback(function, active, kind in _TIMED_PULLS)
        plain, by_guard = _PLAIN_INPUTS.get(kind, ()), kind in BY_GUARD
        if by_guard:
            function = on_duals(function, lanes, active, plain) if lanes > 1 else function
            maker: Maker = partial(interpret, function)
        elif kind in _PULLED:
            maker = compiled(function, updates=None if sparse else len(function.inputs) - 2)
        else:
            maker = compiled_on_duals(function, lanes, active, plain)
        maker = scattering(maker, function) if sparse else maker
        resets = kind == codes.RESET and index < len(self.guards)
        return self.prepare(maker, function, 0 if by_guard else index, lanes, resets)

    def on_duals(
        self, kind: int, index: int, lanes: int, active: Indices, seeds: Indices | None
    ) -> Function:
        """The function behind a kernel, with the derivatives that it takes written out."""
        if kind == codes.FLOW:
            return on_duals(flow_function(), lanes, active[:0], ())
        function = self.function(kind, index)
        if lanes == 1 or kind not in _PLAIN_INPUTS:
            return function
        return on_duals(function, lanes, active, _PLAIN_INPUTS[kind], seeds)


_PULLED = {
    codes.RATE_PULL: codes.RATE, codes.DRIFT_PULL: codes.DRIFT, codes.RESET_PULL: codes.RESET,
    codes.CURVATURE_PULL: codes.CURVATURE, codes.OBSERVE_PULL: codes.OBSERVE,
    codes.CROSSING_TIME_PULL: codes.CROSSING_TIME, codes.FLOW_PULL: codes.FLOW,
}  # fmt: skip
_TIMED_PULLS = codes.RESET_PULL, codes.OBSERVE_PULL  # They give the time's cotangent too.
# The kernels that take dual numbers, and which of their inputs are plain all the same.
_PLAIN_INPUTS = {
    codes.RATE: (0,), codes.DRIFT: (0,), codes.CURVATURE: (0, 2), codes.CROSSING_TIME: (0,),
    codes.RESET: (), codes.OBSERVE: (), codes.FLOW: (),
}  # fmt: skip
# There is one of these for each guard. They are many and seldom called, so they are not compiled.
BY_GUARD = range(codes.GRADIENT, codes.CROSSING_TIME_PULL + 1)


@lru_cache(maxsize=64)
def system(equations: Equations) -> System:
    return System(equations)


def flow_function() -> Function:
    """(time, x, rate, sign) to the moved x, for one state of any model."""
    return define(lambda graph, t, x, rate, sign: [flow(graph, t, x, rate, sign)], 1, 1, 1, 1)


@cache
def _flow_maker(lanes: int, pulled: bool) -> Maker:
    function, no_parameters = flow_function(), np.empty(0, np.intp)
    if pulled:
        return compiled(pullback(function, no_parameters, with_time=True))
    return compiled_on_duals(function, lanes, no_parameters, ())


def _is_rough(function: Function, moving: np.ndarray) -> bool:
    """Whether it has kinks or knots, which spoil a high order."""
    bits = motions(function, moving)
    return any(
        isinstance(block.op, Search)
        or (block.op is ops.SELECT and block.size > MAX_KINKS and (bits[block.span] & STATE).any())
        or (block.op in KINKS and (bits[block.span] & STATE).any())
        for block in function.blocks
    )
