"""A traced model as the functions that the loops call, with all their derivatives generated."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...graph import operations as ops
from ...graph.derivatives import Steep, forward, identity, independent, reverse
from ...graph.function import Function, define, extract
from ...graph.graph import ONE, ZERO, Graph, Indices, Slots
from ...graph.operations import Term
from ...graph.structure import Search
from ...kernels.blas import products_of
from ...kernels.compiler import MAX_UNROLLED, Maker, compiled, compiled_on_duals, is_small, on_duals
from ...kernels.interpreter import interpret
from ..native import records as s
from .equations import Equations, Piece
from .switches import KINKS, MAX_KINKS, STATE, Guard, latch, motions

if TYPE_CHECKING:
    from ..algebraic.variables import Algebra
    from .sparse_jacobian import Matrix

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

    The memory is the direction of time, a count for each event, and the switches' cells. A DAE
    also has a flag before the cells, and after them what Newton's method remembers.
    """

    def __init__(self, equations: Equations) -> None:
        self.equations = equations
        self.n = len(equations.rate.function.outputs[0])
        self.observed = len(equations.rate.function.inputs[1])
        self.verified: set[object] = set()  # Users' functions that are known to match it.
        self.guessed = np.empty(0, np.intp)  # The algebraic variables that the memory ends with.
        self._makers: dict[Hashable, Maker] = {}
        self._matrices: dict[int, Matrix] = {}
        self.sparse = self.n > MAX_DENSE
        events = equations.events
        self.guards = [event.facts._replace(cell=1 + i) for i, event in enumerate(events)]

        def joint(graph: Graph, t: Indices, y: Indices, p: Indices) -> list[Indices]:
            pieces = [equations.rate, equations.constraint]
            rate, constraint = (self._inline(graph, piece, t, y, p) for piece in pieces)
            guards = [self._inline(graph, e.guard, t, y, p, i) for i, e in enumerate(events)]
            return [rate, constraint, np.concatenate([t[:0], *guards])]

        first_cell = 1 + len(events) + (equations.constraint is not None)
        function = define(joint, 1, self.observed, equations.parameters + first_cell)
        moving = np.ones(self.observed, bool)
        moving[: self.n] = function.outputs[0] != ZERO
        self.latched, switches = latch(function, moving, first_cell)
        self.guards += switches
        self.slides = any(not (guard.time_only or guard.kink) for guard in switches)
        self.guards += [Guard(s.EXIT)] * self.slides
        self.guard_facts = np.array(self.guards, np.int64)
        self.size = len(self.latched.inputs[-1])
        self.algebra: Algebra | None = None
        if equations.constraint is not None:
            self.algebra = self._algebra(len(function.inputs[-1]) - 1 if switches else None)
            self.size, self.guessed = self.algebra.size, self.algebra.torn - self.n

        bits = motions(self.latched, moving)
        self.guards_read_state = bool(
            (bits[np.concatenate(self.latched.outputs[2:4])] & STATE).any()
        )
        pieces = [piece.function for piece in (equations.rate, equations.constraint) if piece]
        self.rough = any(_is_rough(piece, moving) for piece in pieces)
        self.small = is_small(self.function(s.RATE) if self.algebra else equations.rate.function)
        self.large = not self.small and (self.sparse or equations.parameters > MAX_UNROLLED)
        # Whether dense layers make a stage dearer to compute again than to keep.
        products = [pair for block in equations.rate.function.blocks for pair in products_of(block)]
        self.product_terms = sum(a.size * len(b.T) for a, b in products)
        self.layered = not self.algebra and bool(products)

    def __reduce__(self) -> tuple[Any, ...]:
        """Only the graphs travel to a worker, which compiles them for its own processor."""
        return system, (self.equations,)

    def _algebra(self, loose: int | None) -> "Algebra":
        from ..algebraic import (
            variables as solver,  # It imports scipy.sparse, which an ODE need not wait for.
        )

        graph = Graph()
        inputs = [graph.symbols(len(slots)) for slots in self.latched.inputs]
        constraint, _ = extract(graph, inputs, self.latched.inline(graph, *inputs)[1:2])
        return solver.Algebra(constraint, self.n, loose, mirrored=self.slides)

    @property
    def memory(self) -> int:
        return self.size - self.equations.parameters

    def _inline(
        self, graph: Graph, piece: Piece | None, t: Any, y: Any, p: Any, event: int = 0
    ) -> Any:
        if piece is None:
            return t[:0]
        count = p[self.equations.parameters + 1 + event :][: len(piece.function.inputs) - 3]
        return piece.function.inline(graph, t, y, *count, p[piece.columns])[0]

    def complete(self, graph: Graph, t: Indices, x: Indices, p: Indices, order: int = 2) -> Indices:
        """All variables, from the states. Here and below, so many derivatives are right."""
        return self.algebra.complete(graph, t, x, p, order) if self.algebra else x

    def prepare(
        self, maker: Maker, function: Function, kind: int, index: int, lanes: int = 1
    ) -> Maker:
        """The kernel to call for `maker`'s, which computes a function of (t, x, ..., p)."""
        algebra, inputs, resets = self.algebra, len(function.inputs), kind == s.RESET
        if algebra is None or not (resets or algebra.is_read_by(function)):
            return maker
        if index and not s.GRADIENT <= kind <= s.RESET_PULL:  # Sliding needs z on both sides.
            maker = algebra.wrap(maker, inputs, lanes, view=self._beyond)
        return algebra.wrap(maker, inputs, lanes, resets)

    def parts(
        self, graph: Graph, t: Indices, x: Indices, p: Indices, order: int = 2
    ) -> tuple[Indices, ...]:
        """The rate, the guards but the last, and what the switches' cells would be if free."""
        y, held = self.complete(graph, t, x, p, order), p[: len(self.latched.inputs[-1])]
        rate, _, events, switches, free = self.latched.inline(graph, t, y, held)
        if self.algebra:  # Where z has no value the solve must fail, even if the rate ignores z.
            rate[:1] = ops.plus(graph, rate[:1], self.algebra.poison(graph, y))
        return rate, np.concatenate([events, switches]), free

    def _beyond(self, graph: Graph, p: Indices) -> Indices:
        """p on the negative side of the surface that the solution slides along."""
        other = self.algebra.mirror(p) if self.algebra else p.copy()
        held = {g.cell for g in self.guards if s.COMPARISON <= g.kind < s.EXIT and not g.time_only}
        for cell in sorted(held):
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
        plus, minus = _pushed(graph, guard, (t, x), np.array([[ONE, *f] for f in rates]))
        return _Sliding(Term(graph, plus), Term(graph, minus), rates, other)

    def moving(
        self, graph: Graph, t: Indices, x: Indices, p: Indices, motion: int, order: int = 2
    ) -> tuple[Indices, ...]:
        """The rate, the guards and the free cells. Sliding ends when one side turns away."""
        rate, guards, free = self.parts(graph, t, x, p, order)
        leaving, side = np.array([graph.number(np.inf)]), np.array([ZERO])
        if motion:
            sliding = self._sliding(graph, t, x, p, motion, order)
            direction = Term(graph, p.item(self.equations.parameters))
            rate = sliding.mixed(*sliding.rates)
            leaving = ops.MIN(direction * sliding.minus, -(direction * sliding.plus)).slots
            side = (direction * (sliding.plus + sliding.minus)).slots
        if self.slides:
            guards, free = np.concatenate([guards, leaving]), np.concatenate([free, side])
        return rate, guards, free

    def function(self, kind: int, index: int = 0, order: int = 1) -> Function:
        """The function behind a kernel, without derivative lanes.

        `index` is the guard for the kinds that belong to one, and otherwise the motion.
        """
        order += kind in (s.DRIFT, s.JACOBIAN, s.CURVATURE)
        event = self.equations.events[index] if kind in (s.ENABLED, s.RESET) else None

        def body(graph: Graph, t: Indices, x: Indices, *rest: Indices) -> Sequence[Slots]:
            p = rest[-1]

            def rate(t: Indices, x: Indices) -> Indices:
                return self.moving(graph, t, x, p, index, order)[0]

            if kind == s.RATE:
                return [rate(t, x)]
            if kind == s.GUARDS:
                return self.moving(graph, t, x, p, index, order)[1:]
            if kind == s.GRADIENT:
                return [self.parts(graph, t, x, p, order)[1][[index]]]
            if kind == s.DRIFT:
                return [_pushed(graph, lambda t: rate(t, x), (t,), identity(1))]
            if kind == s.JACOBIAN:
                return [_pushed(graph, lambda x: rate(t, x), (x,), identity(self.n)).T]
            if kind == s.CURVATURE:
                return [_pushed(graph, lambda x: rate(t, x), (x,), rest[0][None])]
            y = self.complete(graph, t, x, p, order)
            if event is None:
                if index:
                    sliding = self._sliding(graph, t, x, p, index, order)
                    beyond = self.complete(graph, t, x, sliding.beyond, order)
                    y[self.n :] = sliding.mixed(y[self.n :], beyond[self.n :])
                return [y]
            piece = event.reset if kind == s.RESET else event.when
            return [ONE if piece is None else self._inline(graph, piece, t, y, p, index)]

        return define(body, 1, self.n, *[self.n] * (kind == s.CURVATURE), self.size)

    def matrix(self, motion: int, most: float = np.inf) -> "Matrix":
        from .sparse_jacobian import Matrix  # It imports scipy.sparse.

        if motion not in self._matrices:
            self._matrices[motion] = Matrix(self, motion, most)
        return self._matrices[motion]

    @cached_property
    def stiff_cost(self) -> float:
        from .sparse_jacobian import stiff_cost

        return stiff_cost(self)

    def maker(self, kind: int, index: int, lanes: int, active: Indices) -> Maker:
        plain = kind not in _PULLED and kind != s.GRADIENT
        if plain and (lanes == 1 or kind not in _PLAIN_INPUTS):  # So that all runs share it.
            lanes, active = 1, active[:0]
        key = kind, index, lanes, active.tobytes()
        if key not in self._makers:
            self._makers[key] = self._maker(kind, index, lanes, active)
        return self._makers[key]

    def _maker(self, kind: int, index: int, lanes: int, active: Indices) -> Maker:
        if kind == s.ENTRIES:
            return self.matrix(index).entries()
        if kind == s.TANGENT:
            return self.maker(s.CURVATURE, index, 1, active)
        plain = _PLAIN_INPUTS.get(kind)
        lanes = 1 if plain is None else lanes
        order = int(lanes > 1 or kind == s.GRADIENT or kind in _PULLED)
        function = self.function(_PULLED.get(kind, kind), index, order)
        if kind == s.GRADIENT:
            function = gradient_function(function, active)
        elif kind in _PULLED:
            function = _pullback(function, active, with_time=kind in (s.RESET_PULL, s.OBSERVE_PULL))
        if kind in (s.GRADIENT, s.ENABLED, s.RESET, s.RESET_PULL):  # Many, and seldom called.
            function = on_duals(function, lanes, active, ()) if lanes > 1 else function
            maker: Maker = lambda: interpret(function)  # noqa: E731
        elif kind in _PULLED:
            maker = compiled(function, updates=len(function.inputs) - 2)
        else:
            maker = compiled_on_duals(function, lanes, active, plain or ())
        return self.prepare(maker, function, kind, index, lanes)

    def augmented(self, lanes: int, active: Indices) -> "System":
        """The system whose states are these states with their derivatives."""

        def unlatched(graph: Graph, t: Indices, x: Indices, p: Indices) -> list[Indices]:
            return [self._inline(graph, self.equations.rate, t, x, p)]

        function = on_duals(define(unlatched, 1, self.n, self.size), lanes, active, (0,))
        count = len(function.inputs[-1])
        return system(Equations(count, Piece(function, np.arange(count))))


_PULLED = {
    s.RATE_PULL: s.RATE,
    s.DRIFT_PULL: s.DRIFT,
    s.CURVATURE_PULL: s.CURVATURE,
    s.RESET_PULL: s.RESET,
    s.OBSERVE_PULL: s.OBSERVE,
}
# The kernels that take derivative lanes, and which of their inputs do not.
_PLAIN_INPUTS = {s.RATE: (0,), s.DRIFT: (0,), s.CURVATURE: (0, 2), s.RESET: (), s.OBSERVE: ()}


@lru_cache(maxsize=64)
def system(equations: Equations) -> System:
    return System(equations)


def _is_rough(function: Function, moving: np.ndarray) -> bool:
    """Whether it has kinks or knots, which spoil a high order."""
    bits = motions(function, moving)
    return any(
        isinstance(block.op, Search)
        or (block.op is ops.SELECT and block.size > MAX_KINKS and (bits[block.span] & STATE).any())
        or (block.op in KINKS and (bits[block.span] & STATE).any())
        for block in function.blocks
    )


def _pushed(
    graph: Graph, body: Callable[..., Indices], arguments: Sequence[Indices], seeds: Indices
) -> Indices:
    fresh = [independent(graph, slots) for slots in arguments]
    start = len(graph.blocks)
    return forward(graph, start, np.concatenate(fresh), seeds, body(*fresh), Steep.DROP)[1]


# An adjoint may drop infinite slopes: the solve that it reverses carried tangents, and would have
# failed had any of them met one.


def gradient_function(function: Function, active: Indices) -> Function:
    """(t, x, p) to the derivatives of one number by t, x and the active parameters."""

    def body(graph: Graph, t: Indices, x: Indices, p: Indices) -> list[Indices]:
        inputs, (value,) = np.concatenate([t, x, p[active]]), function.inline(graph, t, x, p)
        return [reverse(graph, 0, inputs, identity(1), value, Steep.DROP)]

    return define(body, *map(len, function.inputs))


def _pullback(function: Function, active: Indices, with_time: bool) -> Function:
    """(t, x, ..., cotangent, totals, p) to ([t̄], x̄, totals + p̄)."""

    def body(graph: Graph, *inputs: Indices) -> list[Indices]:
        *arguments, cotangent, totals, p = inputs
        t, x = arguments[0][:with_time], arguments[1]
        (result,) = function.inline(graph, *arguments, p)
        wanted = np.concatenate([t, x, p[active]])
        pulled = reverse(graph, 0, wanted, cotangent[None], result, Steep.DROP)[0]
        by_time, by_state, by_parameter = np.split(pulled, [len(t), len(t) + len(x)])
        return [by_time, by_state, ops.plus(graph, totals, by_parameter)][not with_time :]

    *sizes, size = map(len, function.inputs)
    return define(body, *sizes, len(function.outputs[0]), len(active), size)
