"""A test of continuity: which of a large model's comparisons make no jump, as in upwinding.

Stopping at each of thousands of such kinks would take a step for each, and they add nothing to a
derivative. The test gives the states and all parameters small whole values, at which many
comparisons are ties, and nudges the states both ways. It holds for any parameters, as it must: a
changed number does not change the kernels.

That no rate jumps at such points proves little: a window in time, a quorum or a small factor may
hide the jump at all of them. So each jump is followed through the graph, and counts unless it is
seen to end in a way that does not depend on the point.

Whole values have accidents of their own: exp(u) ties with a whole number only where u is 0, and a
long sum of squares is never small. So in half of the trials such values are *disguised*, as other
functions of the same operands that keep to small whole numbers.
"""

from collections import Counter
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...graph import operations as ops
from ...graph.dependence import flow
from ...graph.derivatives import COPY
from ...graph.function import Function
from ...graph.graph import Block, Floats, Indices, evaluate, spread
from ...graph.structure import Node, Search, Sum
from ...trace.library.numpy.products import Product

Mask: TypeAlias = NDArray[np.bool_]

_NUDGES = 2.0**-36, 2.0**-20  # The second shows, above rounding, a difference of second order.
_SLOPE = 2.0**13  # A change of more than this many nudges is a jump.
_ROUNDING = 1e-14
_ENOUGH, _LEAST, _MAX_TRIALS = 16, 10, 300  # Ties to wait for, and to accept, for each comparison.
_VALUES = np.array([-2.0, -1, 0, 1, 2]), np.array([1.0, 2, 3]), np.array([-1.0, 1, 2])
_LONG = 4  # Terms of a sum.
_WHOLE = ops.ADD, ops.SUB, ops.DIV, ops.NEG, ops.ABS, ops.FROZEN, COPY  # With gates and jumps.


def continuous(function: Function, moving: Mask, many: int) -> Mask:
    """A mask of the comparisons across which no output of (t, y, p) jumps.

    Only blocks in which more than `many` of them are among the `moving` slots are looked at.
    """
    tested = np.zeros(len(moving), bool)
    for block in function.blocks:
        if isinstance(block.op, Node) and not isinstance(block.op, Product):
            return np.zeros_like(tested)  # Foreign code is not called on made-up numbers.
        if (block.op is ops.LT or block.op is ops.LE) and block.size > many:
            moves = moving[block.operands[0]] | moving[block.operands[1]]
            tested[block.span] = moves & (np.count_nonzero(moves) > many)
    while tested.any():
        with np.errstate(all="ignore"):
            passed = _Trials(function, tested).passed()
        if np.array_equal(passed, tested):
            break
        tested = passed  # One that was seldom crossed may have hidden the jump of another.
    return tested


def _softened(function: Function, tested: Mask) -> Mask:
    """Quotients by x + ε or max(x, ε) that no tested comparison reaches.

    They have poles only because ε is made up, so nothing is learnt there.
    """
    given, padded, quotients = np.zeros((3, len(tested)), bool)
    given[function.inputs[2]] = True
    for op, operands, start, size in function.blocks:
        if op is ops.ADD or op is ops.MAX:
            padded[start : start + size] = given[operands[0]] | given[operands[1]]
        elif op is ops.DIV:
            quotients[start : start + size] = padded[operands[1]]
    return quotients & ~flow(function, tested.copy(), through_jumps=True)


class _Trials:
    """A function on both sides of many ties, and which of its values carry a jump."""

    def __init__(self, function: Function, tested: Mask) -> None:
        self.function, self.tested = function, tested
        self.softened = _softened(function, tested)
        self.sides = np.array([function.values, function.values])
        self.jumps, self.small = np.zeros_like(tested), 0.0
        # For each block, how often a jump was scaled by a number that vanishes with the nudge, by
        # one that is merely small, and by one that tells nothing: zero, rounding error or NaN.
        self.vanishing, self.steady, self.blank = Counter[int](), Counter[int](), Counter[int]()
        self.slopes: dict[Any, float] = {}  # Of each operation's disguise in this trial, if any.

    def passed(self) -> Mask:
        function, passed, (before, after) = self.function, np.zeros_like(self.tested), self.sides
        random, (t, y, p) = np.random.default_rng(0), function.inputs
        outputs, slots = np.concatenate(function.outputs), np.flatnonzero(self.tested)
        ties, defined = np.zeros(len(slots), int), np.zeros(len(outputs), int)
        kinds = dict.fromkeys(block.op for block in function.blocks)
        masks = np.zeros_like(passed)
        for block in function.blocks:
            masks[block.operands[0] if block.op is ops.SELECT else []] = True
        for trial in range(_MAX_TRIALS):
            states, numbers = _VALUES[trial % 3], _VALUES[1 + trial % 2]
            size = _NUDGES[trial // 2 % 2]
            point, nudge = random.choice(states, len(y)), size * random.uniform(-1, 1, len(y))
            before[t] = after[t] = random.choice(states) + 0.5
            shut = masks[p] & (random.random(len(p)) < 0.5)
            before[p] = after[p] = np.where(shut, 0, random.choice(numbers, len(p)))
            slopes = zip(kinds, random.choice(_VALUES[1], len(kinds)), strict=True)
            self.slopes = dict(slopes) if trial // 4 % 2 else {}
            before[y], after[y] = point - nudge, point + 2 * nudge  # Unevenly, so that |x| changes.
            self.small = _SLOPE * size
            if not all(map(self._follow, function.blocks)):
                return passed
            change = np.abs(after[outputs] - before[outputs]) / (1 + np.abs(before[outputs]))
            if self.jumps[outputs].any() or (size == _NUDGES[0] and (change > self.small).any()):
                return passed
            ties += before[slots] != after[slots]
            defined += np.isfinite(change)
            if np.quantile(ties, 1e-4) >= _ENOUGH:
                break
        if not (self.steady - self.vanishing) and set(+self.blank) <= set(+self.vanishing):
            passed[slots] = (ties >= _LEAST) & (4 * defined.min() > trial)
        return passed

    def _follow(self, block: Block) -> bool:
        """Evaluate a block and mark its jumps. False if one reaches another switch's guard."""
        op, span, jumps, (before, after) = block.op, block.span, self.jumps, self.sides
        evaluate([block], before)
        evaluate([block], after)
        if self.slopes:
            self._disguise(block)
        if op is ops.DIV:
            low, high = before[block.operands[1]], after[block.operands[1]]
            pole = self.softened[span] & (np.abs(low) <= 100 * np.abs(high - low))
            self.sides[:, span][:, pole] = np.nan
        jumps[span] = False
        if op in (ops.LT, ops.LE, ops.FLOOR, ops.RINT):  # Those that are not tested are held.
            np.copyto(after[span], before[span], where=~self.tested[span])
            jumps[span] = self.tested[span] & (after[span] != before[span])
        if not any(jumps[slots].any() for slots in block.operands):
            return True
        if isinstance(op, Sum):
            terms = block.operands[0]
            largest = np.maximum.reduceat(self._change(terms) * jumps[terms], op.starts)
            reached = np.logical_or.reduceat(jumps[terms], op.starts)
            jumps[span] = reached & ~self._cancel(span, largest)
            return True
        if not op.elementwise:
            jumps[span] = True
            return not isinstance(op, Search)
        operands = [spread(slots, (block.size,)) for slots in block.operands]
        rows = np.flatnonzero(np.any([jumps[slots] for slots in operands], axis=0))
        results = block.start + rows
        jumps[results] = self._remain(block, results, *[slots[rows] for slots in operands])
        return not getattr(op, "jumps", False) or bool(self.tested[results].all())

    def _disguise(self, block: Block) -> None:
        op, sides, slope = block.op, self.sides, self.slopes[block.op]
        results = sides[:, block.span]
        if isinstance(op, Sum | Product):
            long = op.counts > _LONG if isinstance(op, Sum) else True
            results -= long * 5 * np.rint(results[0] / 5)
        elif op is ops.MUL:
            results *= np.where(block.operands[0] == block.operands[1], slope, 1)
        elif op.elementwise and not (op in _WHOLE or op.gated or op.jumps):
            x, *rest = [sides[:, np.atleast_1d(slots)] for slots in block.operands]
            results[:] = slope * x + np.nan_to_num(op.value(0 * x, *rest), posinf=1, neginf=1)

    def _remain(self, block: Block, results: Indices, *operands: Indices) -> Any:
        """Which results jump, where each has an operand that does."""
        op, jumps, a, b = block.op, self.jumps, operands[0], operands[-1]
        if op is ops.ADD or op is ops.SUB:
            return ~self._cancel(results, jumps[a] * jumps[b] * self._change(a))
        if op is ops.MUL or op is ops.DIV:
            factor = np.where(jumps[a], b, a) if op is ops.MUL else a
            shut = self.tested[factor] & (self.sides[0, factor] == 0)
            return jumps[factor] | ~(
                shut | self._vanish(block, self.sides[:, factor], ~jumps[factor])
            )
        return self._selected(block, results, *operands) if op is ops.SELECT else True

    def _selected(
        self, block: Block, results: Indices, condition: Indices, a: Indices, b: Indices
    ) -> Any:
        """A jump ends where the branches meet, or in one that a tested comparison does not take."""
        jumps, sides = self.jumps, self.sides
        crossed, inner = jumps[condition], jumps[a] | jumps[b]
        hidden = self.tested[condition] & ~crossed & ~jumps[np.where(sides[0, condition], a, b)]
        gaps = sides[:, a] - sides[:, b]
        gaps[~(np.abs(gaps) > _ROUNDING * np.abs(sides[:, a]))] = 0
        blank = crossed & ~inner & ~gaps.any(axis=0)
        self.blank[block.start] += int(np.count_nonzero(blank))
        met = self._vanish(block, np.where(inner, sides[:, results], gaps), crossed)
        return ~(hidden | blank | met)

    def _change(self, slots: Indices | slice) -> Floats:
        return np.abs(self.sides[1, slots] - self.sides[0, slots])

    def _cancel(self, sums: Indices | slice, jumps: Floats) -> Mask:
        """Whether jumps of these sizes in the terms are gone from the sums."""
        return self._change(sums) < self.small * jumps

    def _vanish(self, block: Block, pairs: Floats, wanted: Mask) -> Mask:
        """Which of the wanted pairs are as small as the nudge. A zero may be only a shut gate."""
        size = np.abs(pairs).max(axis=0)
        small = wanted & (size > 0) & (size < self.small)
        moves = np.abs(pairs[1] - pairs[0]) > size / 10
        self.vanishing[block.start] += int(np.count_nonzero(small & moves))
        self.steady[block.start] += int(np.count_nonzero(small & ~moves))
        zero = wanted & (size == 0)  # Among very many, a few nudges cancel to the last bit.
        return small | (zero & (100 * np.count_nonzero(zero) < np.count_nonzero(small)))
