"""Forward-mode and reverse-mode automatic differentiation, as further blocks of the same graph.

Both sweeps carry rows of slots, one row for each direction. Where a graph selects, a second set
of rows says whether each derivative is *live*: one that a select has cut off stays zero even when
it meets an infinite or undefined slope.
"""

from collections.abc import Iterable
from enum import Enum, auto
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import TraceError
from ..runtime.memory import check_memory
from .function import needed_blocks, renamed
from .graph import ONE, VARIABLE, ZERO, Block, Graph, Indices, Slots, is_zero
from .operations import (
    ABS,
    COSH,
    DIV,
    EXP,
    EXPM1,
    LOG,
    LT,
    MAX,
    MUL,
    POW,
    SELECT,
    SINH,
    Gate,
    Op,
    Term,
    choose,
    negative,
    plus,
    times,
)
from .structure import Node, Sum, sum_runs


class Steep(Enum):
    """What to make of an infinite slope, as of a root at zero."""

    KEEP = auto()  # 0·∞ is NaN.
    ZERO_WINS = auto()  # 0·∞ is 0: the limit for a state that starts at zero under a root.
    DROP = auto()  # The slope is 0. Right only if the tangent that meets it is known to be 0.


class _Independent(Op):
    def levels(self, size: int, *operands: Any) -> Any:
        return np.maximum(operands[0], VARIABLE)


COPY = _Independent("copy", np.positive, (lambda y, x: 1,), "{r} = bitcast {T} {0} to {T}", c="{0}")


def independent(graph: Graph, slots: Indices) -> Indices:
    """New slots with the same values, to differentiate with respect to."""
    if slots.size == 0:
        return slots
    return graph.append(COPY, (slots.item() if slots.size == 1 else slots.copy(),), slots.size)


_OVERFLOWING = frozenset((EXP, EXPM1, SINH, COSH, POW, DIV))


def edges(block: Block) -> Iterable[tuple[int | None, Slots]]:
    """The operands of an elementwise block, by position. A square has one, with no position."""
    operands = block.operands
    if block.op is MUL and is_zero(operands[0] != operands[1]):
        return [(None, operands[0])]
    return enumerate(operands)


def _fading(graph: Graph, blocks: list[Block], op: Op, causes: frozenset[Op]) -> set[int]:
    """The blocks of `op`, by first slot, whose last operand one of the `causes` may make infinite.

    Their results then fade to zero, as do 1/(1 + exp(x)) for a large x and exp(n log t) at t = 0.
    """
    fading: set[int] = set()
    ops = [block.op for block in blocks if block.op is op or block.op in causes]
    if op in ops[1:] and not causes.isdisjoint(ops):
        large = np.zeros(graph.size, bool)
        for block in blocks:
            if block.op is op and large[block.operands[-1]].any():
                fading.add(block.start)
            if block.op in causes or any(large[slots].any() for slots in block.operands):
                large[block.span] = not isinstance(block.op, Node)
    return fading


def _check_rows(count: int, size: int) -> None:
    """The rows, and as much again for the copies that a sweep takes of parts of them."""
    cure = "Take products with rd.jvp or rd.vjp, or differentiate the work in parts"
    check_memory(16 * count * size, f"Carrying {count:,} derivatives", cure)


class Sweep:
    """The derivatives of a graph's slots, and the chain rule along one edge."""

    def __init__(self, graph: Graph, blocks: list[Block], count: int, steep: Steep) -> None:
        self.graph = graph
        self.count = count
        self.steep = steep
        self.fading = _fading(graph, blocks, DIV, _OVERFLOWING)
        if steep is not Steep.KEEP:  # In a model, where the slope at one instant does not count.
            self.fading |= _fading(graph, blocks, EXP, frozenset((LOG, DIV)))
        self.gated = bool(self.fading) or any(b.op.elementwise and b.op.gated for b in blocks)
        _check_rows(rows := count * (1 + self.gated), graph.size)
        self.rows = np.zeros((rows, graph.size), np.intp)
        self.single = len(self.rows) == 1

    def with_live(self, derivatives: Indices) -> Indices:
        if not self.gated:
            return derivatives
        return np.concatenate([derivatives, np.where(derivatives == ZERO, ZERO, ONE)])

    def read(self, slots: Slots) -> Slots:
        if type(slots) is not int:
            return self.rows[:, slots]
        return self.rows.item(slots) if self.single else self.rows[:, slots : slots + 1]

    def slope(self, block: Block, position: int | None, first: int) -> Term | Gate | float:
        if position is None:
            return 2 * Term(self.graph, block.operands[0])
        formula = block.op.slopes[position]
        if formula is None:
            raise TraceError(
                f"{block.op.name} has no derivative with respect to argument {position + 1}. "
                "Hold that argument fixed, or wrap the function in rd.opaque."
            )
        terms = [Term(self.graph, slots) for slots in (block.results, *block.operands)]
        slope = formula(*terms)
        if first in self.fading and block.op is EXP:
            return Gate(terms[0], factor=slope)
        if position == 1 and first in self.fading:  # The limit is 0, however large the tangent.
            return Gate(MAX(ABS(slope), LT(ABS(terms[2]), 1e150)), factor=slope)
        return slope

    def along(self, block: Block, slope: Term | Gate | float, d: Slots) -> Slots:
        """The derivatives `d` times a slope."""
        graph = self.graph
        if isinstance(slope, Gate):
            sides = (d, ZERO) if slope.when else (ZERO, d)
            d = choose(graph, slope.condition.slots, *sides)
            return d if slope.factor is None else self.along(block, slope.factor, d)
        if slope == 1:
            return d
        value, live = (d[: self.count], d[self.count :]) if self.gated else (d, ONE)
        if isinstance(slope, Term):
            passes = live
            if block.op.elementwise and block.op.steep and self.steep is not Steep.KEEP:
                finite = LT(ABS(slope), np.inf)
                if self.steep is Steep.DROP:
                    slope = SELECT(finite, slope, 0)
                else:
                    passes = choose(graph, finite.slots, ONE, value)
            value = times(graph, value, slope.slots)
            if self.gated or passes is not live:
                value = choose(graph, passes, value, ZERO)
        elif slope == -1:
            value = negative(graph, value)
        else:
            value = times(graph, value, graph.number(slope))
        return np.concatenate([value, np.where(value == ZERO, ZERO, live)]) if self.gated else value

    def add(self, a: Slots, b: Slots) -> Slots:
        if not self.gated:
            return plus(self.graph, a, b)
        a, b = np.broadcast_arrays(a, b)
        certain = (a == ONE) | (b == ONE)
        certain[: self.count] = False
        return plus(self.graph, np.where(certain, ONE, a), np.where(certain, ZERO, b))

    def push(self, block: Block, recomputed: Block) -> None:
        """Set the tangents of a block that is not a node, with slopes from `recomputed`."""
        tangents: Slots = ZERO
        if block.op.elementwise:
            for position, slots in edges(block):
                if not is_zero(d := self.read(slots)):
                    term = self.along(recomputed, self.slope(recomputed, position, block.start), d)
                    tangents = term if tangents is ZERO else self.add(tangents, term)
        elif block.size and not is_zero(d := self.read(block.operands[0])):
            tangents = block.op.push(self.graph, recomputed, d)
        if tangents is not ZERO:
            self.rows[:, block.span] = tangents

    def accumulate(self, slots: Slots, terms: Slots) -> None:
        """Add terms to the derivatives of slots, which may repeat."""
        if type(slots) is int:
            if type(terms) is not int and terms.shape[1] > 1:
                terms = sum_runs(self.graph, terms, np.array(terms.shape[1:]))
            self.rows[:, slots : slots + 1] = self.add(self.read(slots), terms)
            return
        if not (slots[1:] > slots[:-1]).all():
            order = slots.argsort(kind="stable")
            slots, counts = np.unique(slots, return_counts=True)
            terms = sum_runs(self.graph, terms[:, order], counts)
        self.rows[:, slots] = self.add(self.rows[:, slots], terms)


def forward(
    graph: Graph,
    start: int,
    inputs: Indices,
    seeds: Indices,
    outputs: Indices,
    steep: Steep = Steep.KEEP,
) -> tuple[Indices, Indices]:
    """The outputs and their tangents, for each row of tangents of the inputs.

    The inputs are filled before block `start`. A solver gives values and tangents in one pass,
    so what follows it is recomputed from those values, and a replay needs no plain solve.
    """
    blocks, _ = needed_blocks(graph, start, [outputs])
    sweep = Sweep(graph, blocks, len(seeds), steep)
    sweep.rows[:, inputs] = sweep.with_live(seeds)
    names: Indices | None = None
    for old in blocks:
        block = old if names is None else _recomputed(graph, old, names)
        if not isinstance(old.op, Node):
            sweep.push(old, block)
        elif not is_zero(d := sweep.read(old.operands[0])):
            results, tangents = old.op.linearise(graph, block, d[: sweep.count])
            sweep.rows[:, old.span] = sweep.with_live(tangents)
            names = np.arange(sweep.rows.shape[1]) if names is None else names
            names[old.span] = results
    return (outputs if names is None else names[outputs]), sweep.rows[: sweep.count, outputs]


def _recomputed(graph: Graph, block: Block, names: Indices) -> Block:
    """The block, added again if any of its operands has been replaced."""
    operands = renamed(block, names)
    if all(is_zero(new != old) for new, old in zip(operands, block.operands, strict=True)):
        return block
    names[block.span] = graph.repeat(block, operands)
    if block.size == 0:
        block.operands[0][:] = ONE  # The new check takes over.
        return block
    return Block(block.op, operands, names.item(block.start), block.size)


def probes(graph: Graph, slots: Indices) -> Indices:
    """Three tangents in fixed, irregular directions: relative, absolute, and the larger of both."""
    size = ABS(Term(graph, slots))
    turns = np.outer(np.sqrt([2.0, 3.0, 5.0]), 1.0 + np.arange(len(slots)) ** 2) % 2 - 1
    weights = graph.constants(np.copysign(0.5, turns) + turns / 2)
    return times(
        graph, weights, np.array([size.slots, np.full(len(slots), ONE), MAX(size, 1).slots])
    )


def _probe(
    graph: Graph, blocks: list[Block], inputs: Indices, active: NDArray[np.bool_]
) -> Indices:
    """How probes of the inputs move each slot, as far as the last node that asks for them.

    The results of a node count as inputs of their own.
    """
    asking = [i for i, block in enumerate(blocks) if isinstance(block.op, Node) and block.op.probed]
    if not asking:
        return inputs
    sweep = Sweep(graph, blocks[: asking[-1]], 3, Steep.DROP)
    sweep.rows[:, inputs] = sweep.with_live(probes(graph, inputs))
    for block in blocks[: asking[-1]]:
        if not isinstance(block.op, Node):
            sweep.push(block, block)
        elif active[block.start]:
            sweep.rows[:, block.span] = sweep.with_live(probes(graph, np.ravel(block.results)))
    return sweep.rows[:3]


def taped(graph: Graph, start: int, inputs: Indices, outputs: Indices) -> Indices:
    """The outputs, by way of the forward passes that nodes would run for their adjoints anyway.

    As in `forward`, a replay then needs no plain solve.
    """
    if not any(isinstance(block.op, Node) and block.op.tapes for block in graph.blocks[start:]):
        return outputs
    blocks, _ = needed_blocks(graph, start, [outputs])
    active, names = dependents(graph.size, blocks, inputs), np.arange(graph.size)
    probed = _probe(graph, blocks, inputs, active)
    for block in blocks:
        op, operands = block.op, block.operands
        if isinstance(op, Node) and op.tapes and active[block.start]:
            given = block._replace(operands=renamed(block, names))
            names[block.span] = op.taped(graph, given, probed[:, operands[0]])
        else:
            _recomputed(graph, block, names)
    return names[outputs]


def reverse(
    graph: Graph,
    start: int,
    inputs: Indices,
    seeds: Indices,
    outputs: Indices,
    steep: Steep = Steep.KEEP,
) -> Indices:
    """The cotangents of the inputs, for each row of cotangents of the outputs."""
    blocks, _ = needed_blocks(graph, start, [outputs])
    active = dependents(graph.size, blocks, inputs)
    sweep = Sweep(graph, blocks, len(seeds), steep)
    probed = _probe(graph, blocks, inputs, active)
    sweep.accumulate(outputs, sweep.with_live(seeds))
    for block in reversed(blocks):
        if block.size == 0 or is_zero(d := sweep.read(block.results)):
            continue
        op, operands = block.op, block.operands
        if op.elementwise:
            for position, slots in edges(block):
                if active[slots] if type(slots) is int else active[slots].any():
                    sweep.accumulate(
                        slots, sweep.along(block, sweep.slope(block, position, block.start), d)
                    )
        elif (wanted := active[operands[0]]).any():
            d = np.reshape(d, (-1, block.size))
            if isinstance(op, Node):
                moved = probed[:, operands[0]] if op.probed else wanted
                pulled = sweep.with_live(op.pull(graph, block, d[: sweep.count], moved))
            else:
                pulled = op.pull(graph, block, d, wanted)
            sweep.accumulate(operands[0][wanted], pulled[:, wanted])
    return sweep.rows[: sweep.count, inputs]


def dependents(slots: int, blocks: list[Block], inputs: Indices) -> NDArray[np.bool_]:
    """A mask over so many slots, of those that depend on the inputs."""
    active = np.zeros(slots, bool)
    active[inputs] = True
    for op, operands, start, size in blocks:
        if size == 1 and op.elementwise:
            active[start] |= any(active[slot] for slot in operands)
        elif op.elementwise:
            for operand in operands:
                active[start : start + size] |= active[operand]
        elif isinstance(op, Sum):
            active[start : start + size] |= np.logical_or.reduceat(active[operands[0]], op.starts)
        else:
            active[start : start + size] |= active[operands[0]].any()
    return active


def identity(size: int) -> Indices:
    """Seeds for each of `size` directions."""
    _check_rows(size, size)
    return np.eye(size, dtype=np.intp)  # The slots ZERO and ONE.
