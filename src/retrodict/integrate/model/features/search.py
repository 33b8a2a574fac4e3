"""The search of a model's graph for the inner values that announce its narrow features.

A rate can be flat and then change only by way of a function that saturates (exp, tanh, erf), a sum
in which one term overtakes a constant one (1 + x², Kⁿ + xⁿ, 1 + eˣ), a high power, or a kink.
"""

from dataclasses import replace
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from ....graph import operations as ops
from ....graph.function import Function, extract, needed_blocks
from ....graph.graph import CONSTANT, ONE, ZERO, Graph, Indices, joined, spread
from ....graph.operations import Term
from ....graph.structure import Sum, sum_runs
from ..expressions import CURVED, LAYERED, OPAQUE, QUOTIENT, Expressions, Mask

_EXPONENTIAL = ops.EXP, ops.EXPM1
# All that happens in these does where the argument is of order one.
_SATURATING = (
    *_EXPONENTIAL, ops.TANH, ops.ERF, ops.ERFC, ops.ATAN, ops.COSH, ops.SINH, ops.ASINH, ops.ERFCX,
    ops.LOG_NDTR, ops.DAWSN, ops.LOG1P,
)  # fmt: skip
_STEEP = ops.SQRT, ops.CBRT, ops.LOG, ops.POW  # Their slopes divide by the first operand.
_HIGH_POWER = 16
_GRID = 24  # More formulas than this, among as many states, are taken for a stencil.


class Kind(IntEnum):
    """What an inner value u tells. Each also has a sharpness n."""

    WINDOW = 0  # The model changes where |u| is within a few 1/n of 1.
    CREST = 1  # It holds exp(u).
    POWER = 2  # It holds uⁿ.
    PHASE = 3  # Another inner value holds sin(u).
    DIP = 4  # It has a kink at u = 0, which u may reach and leave again.
    BEND = 5  # It has a kink at u = 0, among others in the same quantity.
    KINK = 6  # It has a kink at u = 0, and so few such that steps can end on each.
    KNOTS = 7  # u is a position in a table.
    NORM = 8  # It divides by √u, and so jumps if u touches zero.


class Features(NamedTuple):
    inner: Function  # From (t, y, p) to all u, in the order of their kinds, and all n.
    kinds: Indices
    layered: Mask  # Those behind a matrix product, whose slopes would cost too much.
    groups: Indices  # How many bends in a row are in the same quantity.


def find_features(model: Function, moving: Mask) -> Features | None:
    """Those of a function of (t, y, p), in which `moving` masks slots; None if it has none.

    Its last two outputs are for each kink that is not latched a value that is zero there, and the
    positions in tables that are not.
    """
    watched = {*_SATURATING, *_STEEP, ops.DIV, ops.MUL, ops.GAMMAINC, ops.GAMMAINCC}
    if not any(map(len, model.outputs[-2:])) and not any(b.op in watched for b in model.blocks):
        return None
    return _Search(Expressions(model, moving)).result()


class _Search:
    """Arrays of slots are the model's own. Coefficients and terms are in a graph of its copy."""

    def __init__(self, slots: Expressions) -> None:
        self.slots, model = slots, slots.function
        self.found: list[tuple[Kind, Indices, Indices, Indices]] = []
        self.groups = np.empty(0, np.intp)
        self.graph = Graph()
        self.inputs = [self.graph.symbols(len(given)) for given in model.inputs]
        self._placed: Indices | None = None

    def term(self, slots: Indices) -> Term:
        if self._placed is None:  # Most models have no features, and are never copied.
            whole = replace(self.slots.function, outputs=(np.arange(len(self.slots.moving)),))
            (self._placed,) = whole.inline(self.graph, *self.inputs)
        return Term(self.graph, self._placed[slots])

    def add(self, kind: Kind, sources: Indices, u: Term, n: Term | None = None) -> None:
        """Inner values, and for each a slot of the model that it is made from."""
        seen = self.slots.passes[sources] & OPAQUE == 0  # Foreign code is not called any more.
        sharpness = spread(ONE if n is None else n.slots, seen.shape)
        self.found.append((kind, sources[seen], np.ravel(u.slots)[seen], sharpness[seen]))

    def result(self) -> Features | None:
        for search in (
            self._saturations,
            self._powers,
            self._sums,
            self._hyperbolas,
            self._quotients,
            self._kinks,
            self._phases,
        ):
            search()
        if not sum(len(sources) for _, sources, _, _ in self.found):
            return None
        kinds = joined(np.full(len(sources), kind) for kind, sources, _, _ in self.found)
        sources, u, n = map(joined, list(zip(*self.found, strict=True))[1:])
        # A value that several formulas share is followed once.
        labels = np.where(kinds == Kind.BEND, np.arange(len(u)), u)
        kept = np.unique([kinds, labels, n], axis=1, return_index=True)[1]
        inner, _ = extract(self.graph, self.inputs, [u[kept], n[kept]])
        layered = self.slots.passes[sources[kept]] & LAYERED > 0
        return Features(inner, kinds[kept], layered, self.groups)

    def _saturations(self) -> None:
        slots = self.slots
        if len(arguments := slots.a[slots.of(*_SATURATING)]):
            self._window(arguments, np.full(len(arguments), ONE))
        if len(exponents := slots.a[slots.of(*_EXPONENTIAL)]):
            exponents = exponents[slots.powers[1][self._unscaled(exponents, None)] == 1]
            self.add(Kind.CREST, exponents, self.term(exponents))
        if len(powers := np.flatnonzero(slots.of(ops.POW) & slots.moving[slots.b])):
            exponent = self.term(slots.b[powers]) * ops.LOG(self.term(slots.a[powers]))
            self.add(Kind.WINDOW, powers, exponent)
            self.add(Kind.CREST, powers, exponent)
        if len(tails := np.flatnonzero(slots.of(ops.GAMMAINC, ops.GAMMAINCC))):
            shape = self.term(slots.a[tails])  # It is the distribution's mean, and its variance.
            self.add(Kind.WINDOW, tails, (self.term(slots.b[tails]) - shape) / ops.SQRT(shape))

    def _powers(self) -> None:
        slots, (root, power) = self.slots, self.slots.powers
        if len(high := np.flatnonzero(slots.moving & (power > _HIGH_POWER))):
            n = Term(self.graph, self.graph.constants(power[high]))
            self.add(Kind.POWER, high, self.term(root[high]), n)
        if len(raised := np.flatnonzero(slots.of(ops.POW) & ~slots.moving[slots.b])):
            x, n = self._power(raised)
            self.add(Kind.POWER, raised, self.term(x), n)

    def _unscaled(self, values: Indices, k: Indices | None) -> Indices:
        """The values without their constant factors, by which `k` is multiplied in place."""
        slots, values = self.slots, values.copy()
        products, quotients, negated = slots.of(ops.MUL), slots.of(ops.DIV), slots.of(ops.NEG)
        while True:
            a, b, before = slots.a[values], slots.b[values], values.copy()
            for op, chosen, constant, rest in (
                (ops.MUL, products[values] & ~slots.moving[a], a, b),
                (ops.MUL, products[values] & ~slots.moving[b], b, a),
                (ops.DIV, quotients[values] & ~slots.moving[b], b, a),
                (ops.NEG, negated[values], a, a),
            ):
                values[chosen] = rest[chosen]
                if k is not None and chosen.any():
                    by = [] if op is ops.NEG else [self.term(constant[chosen]).slots]
                    k[chosen] = self.graph.apply(op, k[chosen], *by)
            if np.array_equal(values, before):
                return values

    def _power(self, values: Indices) -> tuple[Indices, Term]:
        """Each value as xⁿ, with the greatest constant n that its formula shows."""
        slots, (root, power) = self.slots, self.slots.powers
        x, fixed = root[values], power[values]
        raised = slots.of(ops.POW)[x] & ~slots.moving[slots.b[x]]
        exponent, bases = self.term(np.where(raised, slots.b[x], ONE)), slots.a[x[raised]]
        x[raised], fixed[raised] = root[bases], fixed[raised] * power[bases]
        return x, exponent * Term(
            self.graph, np.where(fixed == 1, ONE, self.graph.constants(fixed))
        )

    def _window(self, values: Indices, k: Indices) -> None:
        """The model changes where the size of k times a value passes 1.

        The inner value is the steadiest root or logarithm of that product.
        """
        slots, graph, k = self.slots, self.graph, k.copy()
        values = self._unscaled(values, k)
        inverted = slots.of(ops.DIV)[values] & ~slots.moving[slots.a[values]]
        k[inverted] = (1 / Term(graph, k[inverted]) / self.term(slots.a[values[inverted]])).slots
        values[inverted] = slots.b[values[inverted]]
        x, n = self._power(self._unscaled(values, k))
        exponential, linear = slots.of(ops.EXP)[x], n.slots == ONE
        for chosen in (exponential, linear & ~exponential, ~(linear | exponential)):
            if not chosen.any():
                continue
            base, factor, power = x[chosen], Term(graph, k[chosen]), Term(graph, n.slots[chosen])
            if chosen is exponential:
                logarithm = power * self.term(slots.a[base]) + ops.LOG(ops.ABS(factor))
                self.add(Kind.WINDOW, base, logarithm)
            elif linear[chosen].all():
                self.add(Kind.WINDOW, base, factor * self.term(base))
            else:
                u = (self.term(base) * ops.POW(ops.ABS(factor), 1 / power)).slots
                pole = slots.of(ops.DIV)[base] & ~slots.moving[slots.a[base]]  # As in (K/t)ⁿ.
                u[pole] = (1 / Term(graph, u[pole])).slots
                self.add(Kind.WINDOW, base, Term(graph, u), ops.MAX(ops.ABS(power), 1))

    def _terms(self, sums: Indices) -> tuple[Indices, Indices, Indices]:
        """Sums multiplied out as far as they are not affine: terms, coefficients and owners."""
        slots, done = self.slots, []
        terms, k, owners = sums, np.full(len(sums), ONE), np.arange(len(sums))
        pairs, long, minus = slots.of(ops.ADD, ops.SUB), slots.of(Sum), slots.of(ops.SUB)
        for depth in range(100, -1, -1):  # A recurrence would double its terms without end.
            terms = self._unscaled(terms, k)
            opens = (slots.passes[terms] > 0) & (depth > 0) & (len(terms) < 4 * len(pairs))
            pair, run = pairs[terms] & opens, long[terms] & opens
            done.append(np.array([terms, k, owners])[:, ~(pair | run)])
            if not (pair | run).any():
                break
            second, subtracted = k[pair], minus[terms[pair]]
            second[subtracted] = self.graph.apply(ops.NEG, second[subtracted])
            summands, places = slots.summands(terms[run])
            k = np.concatenate([k[pair], second, k[run][places]])
            owners = np.concatenate([owners[pair], owners[pair], owners[run][places]])
            terms = np.concatenate([slots.a[terms[pair]], slots.b[terms[pair]], summands])
        table = np.hstack(done)
        terms, k, owners = table[:, table[2].argsort(kind="stable")]
        return terms, k, owners

    def _sums(self) -> None:
        """Sums that are divided by, in which a term that is not affine competes with a constant."""
        slots, graph, moving = self.slots, self.graph, self.slots.moving
        divisors = np.append(slots.b[slots.of(ops.DIV)], slots.a[slots.of(*_STEEP)])
        factors = slots.factors(divisors)
        norms = np.flatnonzero(factors & slots.of(ops.HYPOT) & (moving[slots.a] != moving[slots.b]))
        if len(norms):
            a, b = slots.a[norms], slots.b[norms]
            constant = self.term(np.where(moving[a], b, a))
            self._window(np.where(moving[a], a, b), (1 / constant).slots)
        sums = np.flatnonzero(factors & slots.of(ops.ADD, ops.SUB, Sum))
        if not len(sums := self._off_grid(sums[slots.passes[sums] > 0])):
            return
        terms, k, owners = self._terms(sums)
        parts = np.full(len(terms), ZERO)
        parts[~moving[terms]] = (Term(graph, k) * self.term(terms)).slots[~moving[terms]]
        constant = sum_runs(graph, parts[None], np.bincount(owners))[0]
        nonlinear = moving[terms] & (slots.passes[terms] > 0) & (constant[owners] != ZERO)

        # Squares are the parts of a distance, and count together. Steeper terms count singly.
        inverted = slots.of(ops.DIV)[terms] & ~moving[slots.a[terms]]
        root, power = slots.powers[0][terms], slots.powers[1][terms]
        alone = np.bincount(owners, moving[terms])[owners] == 1
        single = nonlinear & (alone | inverted | (power > 2) | slots.of(ops.POW, ops.EXP)[root])
        if single.any():
            self._window(terms[single], graph.apply(ops.DIV, k[single], constant[owners[single]]))
        if len(rest := np.unique(owners[nonlinear & ~single])):
            self.add(Kind.WINDOW, sums[rest], self.term(sums[rest]) / Term(graph, constant[rest]))

    def _hyperbolas(self) -> None:
        """Divisors K + y, as in Michaelis–Menten kinetics, whose rate is flat until y nears K."""
        slots = self.slots
        sums = slots.factors(slots.b[slots.of(ops.DIV)]) & slots.of(ops.ADD, ops.SUB, Sum)
        if not len(sums := self._off_grid(np.flatnonzero(sums & (slots.passes == 0)))):
            return
        origin = [np.full(len(given), ZERO) for given in self.inputs[:-1]]
        (K,) = replace(slots.function, outputs=(sums,)).inline(self.graph, *origin, self.inputs[-1])
        if (kept := self.graph.levels[K] > CONSTANT).any():
            self.add(Kind.WINDOW, sums[kept], self.term(sums[kept]) / Term(self.graph, K[kept]))

    def _quotients(self) -> None:
        """Those that stay bounded where their divisor vanishes: v/‖v‖, and sin(x)/x."""
        slots, (root, power) = self.slots, self.slots.powers
        divisors = slots.b[slots.of(ops.DIV)]
        if not len(divisors := self._unscaled(divisors[slots.moving[divisors]], None)):
            return
        bases = slots.a[divisors[slots.of(ops.POW)[divisors]]]
        squares = np.append(root[divisors[power[divisors] == 0.5]], bases[power[bases] >= 2])
        squares = self._off_grid(np.unique(squares[slots.passes[squares] & CURVED > 0]))
        if len(squares):
            self.add(Kind.NORM, squares, self.term(squares))
        if len(lengths := self._off_grid(np.unique(divisors[slots.of(ops.HYPOT)[divisors]]))):
            self.add(Kind.NORM, lengths, self.term(lengths))
        angles = slots.a[slots.of(ops.SIN)]
        if len(angles := angles[np.isin(self._unscaled(angles, None), root[divisors])]):
            self.add(Kind.WINDOW, angles, self.term(angles))

    def _off_grid(self, values: Indices) -> Indices:
        """Without the many that mix a grid's cells, as limiters do. Those make no pulses."""
        states = self.slots.function.inputs[1]
        if min(len(values), len(states)) <= _GRID:
            return values
        pointwise = np.isin(self.slots.carrier[values], [*self.slots.function.inputs[0], *states])
        return values if np.count_nonzero(~pointwise) <= _GRID else values[pointwise]

    def _kinks(self) -> None:
        slots = self.slots
        *_, gaps, knots = slots.function.outputs
        if len(knots):
            self.add(Kind.KNOTS, knots, self.term(knots))
        if not len(gaps):
            return
        gaps = np.unique(gaps[slots.passes[gaps] & OPAQUE == 0])
        (t,), states, _ = slots.function.inputs
        kinks = gaps[slots.passes[gaps] & (LAYERED | QUOTIENT) == 0]
        kinks = kinks if len(states) <= _GRID else kinks[slots.carrier[kinks] == t]
        self.add(Kind.KINK, kinks, self.term(kinks))
        dips = self._off_grid(gaps[slots.passes[gaps] > 0])
        self.add(Kind.DIP, dips, self.term(dips))

        # Ramps that are added up, or clipped, are flat beyond two kinks in the same quantity.
        gaps = gaps[slots.passes[slots.carrier[gaps]] & QUOTIENT == 0]
        gaps = gaps[(slots.passes[gaps] & ~slots.passes[slots.carrier[gaps]]) & CURVED == 0]
        gaps = gaps[slots.carrier[gaps].argsort(kind="stable")]
        carriers, counts = np.unique(slots.carrier[gaps], return_counts=True)
        several = counts > 1
        several &= (counts > _GRID) | np.isin(carriers, self._off_grid(carriers[several]))
        bends, self.groups = gaps[np.repeat(several, counts)], counts[several]
        self.add(Kind.BEND, bends, self.term(bends))

    def _phases(self) -> None:
        """An inner value that oscillates cannot be foreseen for more than part of its period."""
        slots = self.slots
        values = joined(u for _, _, u, _ in self.found)
        if len(values) and len(waves := np.flatnonzero(slots.of(ops.SIN, ops.COS, ops.TAN))):
            needed = needed_blocks(self.graph, 0, [values])[1]
            angles = slots.a[waves[needed[self.term(waves).slots]]]
            self.add(Kind.PHASE, angles, self.term(angles))
