"""Discontinuity locking: each jump in a model is latched between the times at which it happens.

Every comparison, floor, remainder and table search that moves with time or the state becomes a
cell of memory and one or two guards. The solver integrates a smooth model, finds where a guard
crosses zero, and only then changes the cell.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...graph import operations as ops
from ...graph.dependence import flow
from ...graph.function import Function, extract, formulas
from ...graph.graph import ZERO, Block, Graph, Indices, Slots, joined, spread
from ...graph.operations import Term
from ...graph.structure import KNOTS, SEARCH, Node, Search, Sum, take
from ..native import codes
from .continuity import continuous
from .domains import past_edges
from .expressions import KINKS, Expressions, leading_to
from .hidden_jumps import BEFORE_POLE, with_open_jumps
from .layers.layer import KINK
from .quotients import at_zero_divisors

TIME, STATE = 1, 2  # Bits: what a slot moves with between events.

# In the state. With more, each step would stop at several, so they are left to step size control.
MAX_KINKS = 100


class GuardFacts(NamedTuple):
    """What never changes about a guard. The loops read these as `GuardTable`."""

    kind: int
    direction: int = 0
    terminal: int = 0  # At which occurrence its event ends the solve, or its switch fails it; or 0.
    cell: int = 0  # Its place in the model's memory.
    acts: bool = False  # Whether its event has a reset.
    time_only: bool = False  # Whether it moves with time, and not with the state.
    kink: bool = False  # Whether the model is continuous across it.
    conditional: bool = False  # Whether its event has a `when`.
    layer: int = 0  # The place of its layer's cells, if it is the guard of a square-root flow.
    bounces: bool = False  # Whether its event may come to rest. See holding/contacts.py.


class Latched(NamedTuple):
    """A model with its jumps latched. Both functions are of (t, y, p), where the cells follow p."""

    # To its outputs, its switches' guards, and for each the value that its cell would take if it
    # were free. With a constraint, a flag before the cells frees them all.
    function: Function
    # To those outputs and guards, with each side held even where it has no value. Then to a value
    # that is zero at each kink that is not latched, and to the positions in such tables.
    held: Function
    switches: list[GuardFacts]  # Those that only find a pole are `terminal`.


def motions(function: Function, moving: np.ndarray) -> np.ndarray:
    """The bits of each slot of a function of (t, y, ...), where `moving` masks y."""
    bits = np.zeros(len(function.values), np.uint8)
    bits[function.inputs[0]], bits[function.inputs[1][moving]] = TIME, STATE
    return flow(function, bits)


def latch(
    function: Function, moving: np.ndarray, first_cell: int, own: tuple[int, int] | None = None
) -> Latched:
    """Latch a function from (t, y, p) to (rate, constraint, ...), where `moving` masks y.

    With `own`, the rates and constraints after so many are variational equations. They jump at the
    model's kinks, so all of those are latched, and still count as kinks.
    """
    function = with_open_jumps(function, motions(function, moving) > 0)
    latcher = _Latcher(function, motions(function, moving), first_cell)
    if own is not None:
        rate, constraint, *guards = function.outputs
        ends = rate[: own[0]], constraint[: own[1]], *guards
        latcher.slopes, latcher.passed[:] = ~leading_to(function, lambda _: (), *ends), False
        latcher.singular = at_zero_divisors(function, latcher.bits > 0)
    return latcher.result()


def _quotients(slots: Expressions) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Three masks, each with what has the same formula, as in abs(u − c)/(u − c).

    They are the factors of divisors; each x in x/|x|, |x|/x or max(x, 0)/x; and what x may enter.
    """
    function, quotients = slots.function, slots.of(ops.DIV) & slots.moving[slots.b]
    if not quotients.any():
        return quotients, quotients, quotients
    hashes = formulas(function, np.arange(len(function.values), dtype=np.uint64))
    divisors = np.isin(hashes, hashes[slots.factors(slots.b[quotients])])
    a, b, ramps = slots.a, slots.b, slots.of(ops.MAX, ops.MIN)
    first = slots.of(ops.ABS) & (divisors | divisors[a]) | ramps & divisors[a] & (b == ZERO)
    signed = np.isin(hashes, hashes[np.append(a[first], b[ramps & divisors[b] & (a == ZERO)])])
    return divisors, signed, slots.factors(np.flatnonzero(quotients))


class _Latcher:
    def __init__(self, function: Function, bits: np.ndarray, first_cell: int) -> None:
        self.function, self.bits, self.first_cell = function, bits, first_cell
        self.graph = Graph()
        self.inputs = [self.graph.symbols(len(slots)) for slots in function.inputs]
        self.loose = self.inputs[-1].item(-1) if len(function.outputs[1]) else ZERO
        self.cells: list[int] = []
        self.guards: list[GuardFacts] = []
        self.values: list[int] = []
        self.free: list[int] = []
        self.known: dict[tuple[object, ...], Term] = {}
        self.nodes: dict[int, Slots] = {}
        self.rows: dict[tuple[int, int], int] = {}  # Each comparison's guard.
        self.kink = self.pole = False
        # What only variational equations read, and the switches that they cannot pass.
        self.slopes, self.singular = np.zeros((2, len(bits)), bool)
        self.gaps: list[Indices] = []
        self.knots: list[Indices] = []
        kinks = [block.span for block in function.blocks if block.op in KINKS]
        self.few_kinks = sum(np.count_nonzero(bits[span] & STATE) for span in kinks) <= MAX_KINKS
        # Comparisons and knots that are kinks of the state, and too many to stop at.
        self.passed = continuous(function, bits & STATE > 0, MAX_KINKS)
        for block in function.blocks:
            if block.op is KNOTS and np.count_nonzero(bits[block.operands[1]] & STATE) > MAX_KINKS:
                self.passed[block.span] = True
        self.compared = leading_to(function, self._compared)
        self.dividing = leading_to(
            function, lambda block: block.operands[1:] * (block.op is ops.DIV)
        )
        self.divisors = self.signed = self.fractions = np.zeros(len(bits), bool)
        if kinks:
            self.divisors, self.signed, self.fractions = _quotients(Expressions(function, bits > 0))

    def _compared(self, block: Block) -> tuple[Slots, ...]:
        if not getattr(block.op, "jumps", isinstance(block.op, Search)):
            return ()
        if not (passed := self.passed[block.span]).any():
            return block.operands
        keys = block.operands[isinstance(block.op, Search) :]
        return tuple([spread(slots, passed.shape)[~passed] for slots in keys])

    def result(self) -> Latched:
        graph, function, inputs = self.graph, self.function, self.inputs
        unlatched = function.inline(graph, *inputs, rewrite=self._as_it_is)
        outputs = function.inline(graph, *inputs, rewrite=self._latched)
        if len(outputs) > 3:
            self._guard_layers(outputs.pop())
        rates = joined([*outputs, np.array(self.values, np.intp)])
        if self.guards and any(map(self._partial, function.blocks)):
            outputs[0] = self._where_defined(outputs[0], unlatched[0])
            if len(outputs[1]):
                rows = self._partial_equations()
                outputs[1][rows] = self._where_defined(outputs[1][rows], unlatched[1][rows])
        cells, *more = (np.array(x, np.intp) for x in (self.cells, self.values, self.free))
        inputs[-1] = np.concatenate([inputs[-1], cells])
        latched = extract(graph, inputs, outputs + more)[0]
        held = replace(latched, outputs=(joined(latched.outputs[:3]), cells[:0], cells[:0]))
        if self.guards or self.gaps or self.knots:
            held, _ = extract(graph, inputs, [rates, joined(self.gaps), joined(self.knots)])
        return Latched(latched, held, self.guards)

    def _guard_layers(self, values: Indices) -> None:
        """Their cells come just before the switches', or a constraint's flag."""
        first = self.first_cell - (self.loose != ZERO) - codes.LAYER_CELLS * len(values)
        for i, value in enumerate(values.tolist()):
            self.kink = True
            self._side(False, Term(self.graph, ZERO), Term(self.graph, value))
            row, cell = self.rows[ZERO, value], first + codes.LAYER_CELLS * i
            self.guards[row] = self.guards[row]._replace(layer=cell)

    def _partial(self, block: Block) -> bool:
        """Whether a block has no value for some operands. sin(t)/t has none at its own switch."""
        op = block.op
        if op is ops.DIV:
            return bool(np.any(self.bits[block.operands[1]])) and self._jumps
        return op.steep or op is ops.POW15 if op.elementwise else not isinstance(op, Sum)

    @property
    def _jumps(self) -> bool:
        return not all(guard.kink for guard in self.guards)

    def _where_defined(self, slots: Indices, own: Indices) -> Indices:
        """A step may reach past a switch, where the side that it holds has no value.

        If the model has its `own` there, the side is carried on past a jump, or else that is taken.
        """

        def if_finite(test: Indices, a: Indices, b: Indices) -> Indices:
            finite = ops.LT(ops.ABS(Term(self.graph, test)), np.inf)
            return ops.choose(self.graph, finite.slots, a, b)

        if self._jumps:
            carried = past_edges(self.graph, slots)
            if not np.array_equal(carried, slots):
                own = if_finite(own, if_finite(carried, carried, own), own)
        return if_finite(slots, slots, own)

    def _partial_equations(self) -> Indices:
        """The constraints that have both a jump and a root or the like. Others may stay linear."""
        bits = np.zeros(len(self.bits), np.uint8)
        for block in self.function.blocks:
            if block.op.elementwise:
                bits[block.span] = (block.op is not ops.DIV and self._partial(block)) + 2 * (
                    block.op in _RULES
                )
        return np.flatnonzero(flow(self.function, bits, True)[self.function.outputs[1]] == 3)

    def _as_it_is(self, block: Block, operands: tuple[Slots, ...]) -> Slots:
        self.nodes[block.start] = results = self.graph.repeat(block, operands)
        return results

    def _latched(self, block: Block, operands: tuple[Slots, ...]) -> Slots:
        op = block.op
        rows: list[tuple[Slots, ...]]
        smooth = np.full(block.size, op in KINKS)
        if isinstance(op, Node) and op.guarded:
            return self.nodes[block.start]  # Foreign code is never called beyond its own branch.
        if op is KINK:
            self.kink = True
            return self._less(False, *[Term(self.graph, slot) for slot in operands]).slots
        if self.passed[block.span].all():
            results = self.graph.repeat(block, operands)
            if op is KNOTS:
                self.knots.append(results)
            else:
                self._leave(block, operands, self.passed[block.span])
            return results
        if (op is ops.MUL or op is ops.DIV or op is ops.NEG) and self.fractions[block.span].any():
            return self.graph.repeat(block, self._with_signs(block, operands))
        if isinstance(op, Search):
            bits = self.bits[block.operands[1]] | np.bitwise_or.reduce(self.bits[block.operands[0]])
            rule, rows = self._search, [(operands[0], x) for x in operands[1].tolist()]
        elif op in _RULES:
            bits = np.zeros(block.size, np.uint8)
            for slots in block.operands:
                bits |= self.bits[slots]
            if op is ops.ABS:  # x/|x| and |x|/x jump.
                smooth &= ~(self.divisors[block.span] | self.divisors[block.operands[0]])
            elif op in KINKS:  # So does max(x, 0)/x.
                a, b = block.operands
                smooth &= ~(self.divisors[a] & (b == ZERO) | self.divisors[b] & (a == ZERO))
            # Carried on past its kink, a divisor such as |x| + ε would pass through zero, and
            # z·|z| = u would have no solution.
            costly = (op is ops.ABS and self.loose != ZERO) or not self.few_kinks
            left = self.dividing[block.span] | (bits != TIME) & costly
            left = left & smooth & (bits > 0) & ~self.compared[block.span] | self.passed[block.span]
            self._leave(block, operands, left)
            bits[left] = 0
            rule = getattr(self, _RULES[op])
            rows = list(block._replace(operands=operands).rows()) if bits.any() else []
        else:
            return self.graph.repeat(block, operands)
        results = spread(self.graph.repeat(block, operands), (block.size,))
        smooth |= self.slopes[block.span]
        for i in np.flatnonzero(bits):
            self.kink = bool(smooth[i])
            self.pole = op is BEFORE_POLE or bool(self.singular[block.start + i])
            results[i] = rule(bits[i] == TIME, *[Term(self.graph, x) for x in rows[i]]).slots
        return results

    def _with_signs(self, block: Block, operands: tuple[Slots, ...]) -> tuple[Slots, ...]:
        """The operands, with each x of an x/|x| kept off zero."""
        changed = list(operands)
        for k, own in enumerate(spread(slots, (block.size,)) for slots in block.operands):
            if len(rows := np.flatnonzero(self.signed[own] & self.fractions[block.span])):
                self.kink = self.pole = False
                slots = spread(operands[k], own.shape)
                for i in rows:
                    x = Term(self.graph, slots.item(i))
                    slots[i] = self._off_zero(self.bits[own[i]] == TIME, x).slots
                changed[k] = slots if block.size > 1 else slots.item()
        return tuple(changed)

    def _off_zero(self, time_only: bool, x: Term) -> Term:
        """A crossing may be found exactly, where the quotient is 0/0. It is then on its side."""
        return ops.SELECT(x, x, -1e-100 * self._side(time_only, x, Term(self.graph, ZERO)))

    def _leave(self, block: Block, operands: tuple[Slots, ...], left: np.ndarray) -> None:
        """Note the kinks of a block that are left to step size control."""
        if left.any():
            a, *b = (Term(self.graph, spread(slots, left.shape)[left]) for slots in operands)
            gaps = a.slots
            if b:
                known = (a.slots == ZERO) | (b[0].slots == ZERO)
                gaps = np.where(known, a.slots + b[0].slots, (a - b[0]).slots)
            self.gaps.append(gaps)

    def _cell(self) -> Term:
        """A new cell. The one after it is for sliding, and holds the step to the other side."""
        self.cells += self.graph.symbols(2).tolist()
        return Term(self.graph, self.cells[-2])

    def _latched_value(self, cell: Term, free: Slots) -> Term:
        return Term(self.graph, ops.choose(self.graph, self.loose, free, cell.slots))

    def _guard(self, kind: int, time_only: bool, value: Term, free: Slots = ZERO) -> None:
        cell = self.first_cell + len(self.cells) - 2
        facts = GuardFacts(kind, 0, int(self.pole), cell, time_only=time_only, kink=self.kink)
        self.guards.append(facts)
        self.values.append(value.slots)
        self.free.append(free)

    def _side(self, time_only: bool, a: Term, b: Term) -> Term:
        """The sign of b − a."""
        flipped = (b.slots, a.slots) in self.known
        key = (b.slots, a.slots) if flipped else (a.slots, b.slots)
        if key not in self.known:
            free = ops.LT(a, b) - ops.LT(b, a)
            self.known[key] = self._latched_value(self._cell(), free.slots)
            self.rows[key] = len(self.guards)
            self._guard(codes.COMPARISON, time_only, b - a)
        if not self.kink:  # It now serves a jump too, and perhaps one that is not at a pole.
            old = self.guards[self.rows[key]]
            terminal = int(self.pole and (old.kink or old.terminal))
            self.guards[self.rows[key]] = old._replace(kink=False, terminal=terminal)
        return -self.known[key] if flipped else self.known[key]

    def _less(self, time_only: bool, a: Term, b: Term) -> Term:
        return ops.LT(0, self._side(time_only, a, b))

    def _at_most(self, time_only: bool, a: Term, b: Term) -> Term:
        return ops.LE(0, self._side(time_only, a, b))

    def _equal(self, time_only: bool, a: Term, b: Term) -> Term:
        if a.slots == b.slots:  # A test for NaN.
            return ops.EQ(a, b)
        return ops.EQ(self._side(time_only, a, b), 0)

    def _max(self, time_only: bool, a: Term, b: Term) -> Term:
        return ops.SELECT(self._less(time_only, a, b), *self._ramp(time_only, b, a))

    def _min(self, time_only: bool, a: Term, b: Term) -> Term:
        return ops.SELECT(self._less(time_only, a, b), *self._ramp(time_only, a, b))

    def _ramp(self, time_only: bool, *sides: Term) -> list[Term]:
        return [x if self.kink or x.slots == ZERO else self._off_zero(time_only, x) for x in sides]

    def _abs(self, time_only: bool, x: Term) -> Term:
        negative = self._less(time_only, x, Term(self.graph, ZERO))
        x = x if self.kink else self._off_zero(time_only, x)
        return ops.SELECT(negative, -x, x)

    def _atan2(self, time_only: bool, y: Term, x: Term) -> Term:
        """The angle, carried on across the cut along the negative x axis."""
        angle, above = ops.ATAN2(y, x), self._at_most(time_only, Term(self.graph, ZERO), y)
        angle = angle + ops.LT(x, 0) * (above - ops.LE(0, angle)) * (2 * np.pi)
        # While y rests at zero, the angle jumps where x passes the origin.
        rests = self._equal(time_only, Term(self.graph, ZERO), y)
        behind = self._less(time_only, ops.SELECT(rests, x, 1), Term(self.graph, ZERO))
        return ops.SELECT(rests * ops.EQ(y, 0), behind * np.pi, angle)

    def _floor(self, time_only: bool, x: Term) -> Term:
        if (key := ("floor", x.slots)) not in self.known:
            k, free = self._cell(), ops.FLOOR(x).slots
            self.known[key] = self._latched_value(k, free)
            self._guard(codes.LOWER, time_only, x - k, free)
            self._guard(codes.UPPER, time_only, k + 1 - x, free)
        return self.known[key]

    def _rint(self, time_only: bool, x: Term) -> Term:
        return self._floor(time_only, x + 0.5)

    def _mod(self, time_only: bool, a: Term, b: Term) -> Term:
        return a - b * self._floor(time_only, a / b)

    def _search(self, time_only: bool, table: Term, x: Term) -> Term:
        graph, knots = self.graph, table.slots
        if (key := ("search", knots.tobytes(), x.slots)) not in self.known:
            k, free = self._cell(), graph.append(SEARCH, (knots, np.array([x.slots])), 1).item()
            below, above = (
                Term(graph, take(graph, knots, np.array([i.slots])).item()) for i in (k - 1, k)
            )
            # Between repeated knots there is no part, so the next one stands in.
            part = graph.append(SEARCH, (knots, np.array([below.slots])), 1).item()
            self.known[key] = self._latched_value(ops.SELECT(k, Term(graph, part), k), free)
            self._guard(codes.LOWER, time_only, ops.SELECT(k, x - below, np.inf), free)
            upper = ops.SELECT(ops.LT(k, len(knots)), above - x, np.inf)
            self._guard(codes.UPPER, time_only, upper, free)
        return self.known[key]


_RULES = {
    ops.LT: "_less",
    BEFORE_POLE: "_less",
    ops.LE: "_at_most",
    ops.EQ: "_equal",
    ops.MAX: "_max",
    ops.MIN: "_min",
    ops.ABS: "_abs",
    ops.ATAN2: "_atan2",
    ops.FLOOR: "_floor",
    ops.RINT: "_rint",
    ops.MOD: "_mod",
}
