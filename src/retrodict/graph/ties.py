"""Nonsmooth derivatives where kinks coincide, as in max(x, 0) + log(1 + exp(−|x|)) at zero.

At a tie, each `max`, `abs` or comparison has a rule for which side's derivative it passes on. Where
several change sides together their kinks may cancel, and the derivative is then right only if all
take the same side. So those are found, and made to agree. It is the lexicographic derivative of
Nesterov (2005), Math. Program. 104, with a direction of its own for each set of kinks.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .function import needed_blocks, substituted
from .graph import CONSTANT, SYMBOLIC, ZERO, Block, Floats, Graph, Indices, Slots, evaluate, spread
from .operations import ABS, EQ, LE, LT, MAX, MIN, MUL, Term
from .structure import ASSUME, Node, sum_runs

# For operands (a, b), the sign of b − a whose side each takes at a tie. For |x| they are (0, x).
_SIDES = {LT: -1, LE: 1, MAX: -1, MIN: -1, ABS: 0}
_NUDGE = 2.0**-27
_ALIKE = 1e-6  # Between the directions of surfaces that are taken for parallel.

Mask = NDArray[np.bool_]


class _Kinks(NamedTuple):
    """An entry for each result of a block that changes sides where a = b."""

    results: Indices
    a: Indices
    b: Indices
    sides: Indices
    compares: Mask


def tie_broken(
    graph: Graph,
    start: int,
    outputs: Indices,
    inputs: Indices | None = None,
    replayed: bool = False,
) -> Indices:
    """The same outputs, from blocks that agree on their sides at each tie.

    With `inputs`, that is at their present values and, if `replayed`, new ties are noticed.
    Without, the blocks are a model's, and it is wherever kinks lie on the same surface.
    """
    found = [block for block in graph.blocks[start:] if block.op in _SIDES]
    if sum(block.size for block in found) < 2:
        return outputs
    kinks = _entries(found)
    if inputs is None:
        if kinks.compares.all():
            return outputs
    elif not replayed and np.count_nonzero(graph.value(kinks.a) == graph.value(kinks.b)) < 2:
        return outputs
    gaps, *moves = _gaps(graph, start, kinks, inputs)
    moving = np.isfinite(gaps) & np.isfinite(moves).all(axis=0) & (moves[0] != 0)
    kinks, gaps = _Kinks(*[column[moving] for column in kinks]), gaps[moving]
    first, second, third = (move[moving] for move in moves)
    rising, pinned = np.sign(first), _deciding(graph, start)[kinks.results] & kinks.compares
    keys = [np.arctan(second / first), np.arctan(third / first)]
    if inputs is None:
        surfaces = _clusters(*keys, np.arcsinh(gaps / first))
        turned = _turned(kinks, rising, surfaces, kinks.compares)
        return _with_sides(graph, start, outputs, kinks.results, turned * ~kinks.compares)
    parallel = _clusters(*keys)
    tied = np.where(gaps == 0, parallel, -1 - np.arange(len(gaps)))
    turned = _turned(kinks, rising, tied, pinned)
    if replayed:
        _guard(graph, kinks, parallel, _turned(kinks, rising, parallel, pinned) != 0, gaps == 0)
    if (turned * kinks.compares).any():  # That changes values, which is right only if none jumps.
        others = _with_sides(graph, start, outputs, kinks.results, turned)
        if np.array_equal(graph.value(others), graph.value(outputs)):
            graph.append(ASSUME, (np.ravel(graph.apply(EQ, others, outputs)),), 0)
            return others
    return _with_sides(graph, start, outputs, kinks.results, turned * ~kinks.compares)


def _entries(blocks: list[Block]) -> _Kinks:
    rows = [
        (np.ravel(b.results), *[spread(x, (b.size,)) for x in (ZERO, *b.operands)[-2:]])
        for b in blocks
    ]
    results, a, b = map(np.concatenate, zip(*rows, strict=True))
    sizes = [block.size for block in blocks]
    return _Kinks(
        results,
        a,
        b,
        np.repeat([_SIDES[block.op] for block in blocks], sizes),
        np.repeat([block.op.jumps for block in blocks], sizes),
    )


def _gaps(graph: Graph, start: int, kinks: _Kinks, inputs: Indices | None) -> list[Floats]:
    """Each b − a, and how it changes under three small moves of the inputs.

    The results of a solver, or of another node, count as inputs of their own.
    """
    level = SYMBOLIC if inputs is None else CONSTANT
    needed, given = needed_blocks(graph, start, [kinks.a, kinks.b], level)
    blocks = [block for block in needed if block.size and not isinstance(block.op, Node)]
    nodes = [np.ravel(block.results) for block in needed if isinstance(block.op, Node)]
    graph.settle()
    values = graph.values[: graph.size].copy()
    if inputs is None:
        evaluate([block for block in needed if not getattr(block.op, "guarded", False)], values)
        inputs = np.flatnonzero(given & (graph.levels[: graph.size] > CONSTANT))
    inputs = np.concatenate([inputs, *nodes])
    point = values[inputs]
    turns = np.random.default_rng(0).uniform([[0.5], [-1.0], [-1.0]], 1, (3, len(inputs)))
    with np.errstate(all="ignore"):
        gaps = [values[kinks.b] - values[kinks.a]]
        for turn in turns:
            values[inputs] = point + _NUDGE * turn * np.where(point == 0, 1, np.abs(point))
            evaluate(blocks, values)
            gaps.append(values[kinks.b] - values[kinks.a] - gaps[0])
    return gaps


def _deciding(graph: Graph, start: int) -> Mask:
    """The truth values that chose a path in Python, alone or in logic with others."""
    mask = np.zeros(graph.size, bool)
    for block in reversed(graph.blocks[start:]):
        if block.op is ASSUME or (block.op in (EQ, MUL, MAX) and mask[block.span].any()):
            for slots in block.operands:
                mask[slots] = True
    return mask


def _clusters(*keys: Floats) -> Indices:
    """A number for each entry, which is the same for those that are alike in all keys."""
    labels = np.zeros(len(keys[0]), np.intp)
    for key in keys:
        order = np.lexsort((key, labels))
        new = (np.diff(key[order], prepend=0) > _ALIKE) | (np.diff(labels[order], prepend=0) != 0)
        labels[order] = new.cumsum()
    return labels


def _turned(kinks: _Kinks, rising: Floats, sets: Indices, pinned: Mask) -> Floats:
    """The side that each kink must take instead of its own, or 0.

    A set moves the way that its comparisons say, first of all those that chose a path in Python.
    """
    sets = np.unique(sets, return_inverse=True)[1]
    wishes, way = kinks.sides * rising, np.zeros(len(sets))
    for voters in (pinned, kinks.compares, np.ones(len(sets), bool)):
        up, down = (np.bincount(sets, voters & (wishes == sign))[sets] > 0 for sign in (1, -1))
        way = np.where(way == 0, np.where(up, 1, -1 * down), way)
    return np.where((way != wishes) & ~pinned, way * rising, 0)


def _guard(graph: Graph, kinks: _Kinks, sets: Indices, turned: Mask, tied: Mask) -> None:
    """Stop a replay at which parallel kinks that disagree are tied, and were not before."""
    watched = np.flatnonzero(np.isin(sets, sets[turned]) & ~tied)
    if len(watched := watched[np.argsort(sets[watched], kind="stable")]):
        labels, counts = np.unique(sets[watched], return_counts=True)
        ties = sum_runs(graph, graph.apply(EQ, kinks.a[watched], kinks.b[watched])[None], counts)
        most = graph.constants(2.0 - np.isin(labels, sets[tied]))
        graph.append(ASSUME, (graph.apply(LT, ties[0], most),), 0)


def _with_sides(
    graph: Graph, start: int, outputs: Indices, results: Indices, sides: Floats
) -> Indices:
    if not sides.any():
        return outputs
    wanted = np.zeros(graph.size)
    wanted[results] = sides

    def turn(block: Block, operands: tuple[Slots, ...], usual: Indices) -> Indices:
        if not (side := wanted[block.span]).any():
            return usual
        a, b = (Term(graph, spread(x, usual.shape)[side != 0]) for x in (operands[0], operands[-1]))
        if block.op is ABS:
            up = side[side != 0] > 0
            a, b = (Term(graph, np.where(up, x.slots, y.slots)) for x, y in ((-a, a), (a, -a)))
        other = LE(a, b) if block.op is LT else LT(a, b) if block.op is LE else None
        usual[side != 0] = (other or (MIN if block.op is MIN else MAX)(b, a)).slots
        return usual

    return substituted(graph, start, outputs, turn)
