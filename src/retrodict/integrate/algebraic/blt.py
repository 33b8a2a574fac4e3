"""The block lower triangular (BLT) form of 0 = g(t, x, z): matching, ordering and tearing.

Duff, Erisman & Reid, Direct Methods for Sparse Matrices (1986), ch. 6; Elmqvist & Otter (1994).
A switch's position is an input of g, so the structure is the union of those of all modes.
"""

from dataclasses import dataclass
from graphlib import TopologicalSorter

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import connected_components, maximum_bipartite_matching

from ...errors import DataError, first_few
from ...graph.function import Function
from ...graph.graph import ONE, Indices
from .sparsity import Pairs, jacobian, jumps_with, reads

_MAX_ROUNDS = 3  # A longer chain of assignments can amplify rounding, as shooting does.
_MAX_LEVELS = 200  # Each is a stage, with kernels of its own.
_MAX_LISTED = 8

Mask = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class EquationBlock:
    """Equations that determine as many unknowns together.

    From the `torn` unknowns, each round of `assignments` gives further ones directly, as blocks of
    one equation. That leaves the `residuals`. A linear block is not torn: all is in those two.
    """

    equations: Indices
    unknowns: Indices
    torn: Indices
    residuals: Indices
    linear: bool = True
    assignments: tuple[list["EquationBlock"], ...] = ()

    def __str__(self) -> str:
        return f"{_listed('g', self.equations)} for {_listed('z', self.unknowns)}"


def _listed(name: str, indices: Indices) -> str:
    return first_few(np.sort(indices), _MAX_LISTED, lambda i: f"{name}[{i}]")


def _whole(equations: Indices, unknowns: Indices) -> EquationBlock:
    return EquationBlock(equations, unknowns, unknowns, equations)


def _mask(pairs: Pairs, size: int) -> csr_matrix:
    return csr_matrix((np.ones(len(pairs[0]), bool), pairs), (size, size))


def _crowded(pattern: csr_matrix, matched: Indices) -> tuple[Indices, Indices]:
    """Rows that have too few columns between them, and those columns (Dulmage & Mendelsohn 1958).

    `matched` is each row's column in a maximum matching, or −1.
    """
    rows = matched < 0
    while True:
        columns = np.unique(pattern[rows].indices)
        reached = rows | np.isin(matched, columns)
        if (reached == rows).all():
            return np.flatnonzero(rows), columns
        rows = reached


def _match(pattern: csr_matrix) -> Indices:
    """The equation for each unknown."""
    equation_of = maximum_bipartite_matching(pattern, "row")
    if (equation_of >= 0).all():
        return equation_of.astype(np.intp)
    unknown_of = np.full(len(equation_of), -1)
    unknown_of[equation_of[equation_of >= 0]] = np.flatnonzero(equation_of >= 0)
    surplus, shared = _crowded(pattern, unknown_of)
    loose, scarce = _crowded(pattern.T.tocsr(), equation_of)
    read = f"only {_listed('z', shared)}" if len(shared) else "no algebraic variable"
    left = f"only {_listed('g', scarce)} is" if len(scarce) else "no equation is"
    raise DataError(
        f"the algebraic equations are structurally singular: {_listed('g', surplus)} can "
        f"determine {read}, and {left} left for {_listed('z', loose)}. Either an equation is "
        "repeated or missing, or the index is above 1. Then differentiate the constraint on x by "
        "time until z appears in it, or use it to eliminate a state."
    )


def _rounds(nonlinear: Mask, incidence: Pairs, pivots: Pairs) -> tuple[Indices, Indices]:
    """For each unknown, the equation that assigns it, and in which round; −1 if none does.

    Only unknowns that appear linearly are assigned, by equations in which their factor is fixed.
    No such division can be by zero, and Newton's iterates for the other unknowns do not change.
    """
    size, (rows, columns) = len(nonlinear), pivots
    unknown, unused = ~nonlinear, np.ones(size, bool)
    equations, rounds = np.full((2, size), -1)
    for number in range(_MAX_ROUNDS):
        ready = unused & (np.bincount(incidence[0][unknown[incidence[1]]], minlength=size) == 1)
        able = ready[rows] & unknown[columns]
        assigned, first = np.unique(columns[able], return_index=True)
        equations[assigned], rounds[assigned] = rows[able][first], number
        unknown[assigned] = unused[equations[assigned]] = False
    return equations, rounds


def _torn(block: EquationBlock, assigners: Indices, rounds: Indices) -> EquationBlock:
    unknowns, rounds = block.unknowns, rounds[block.unknowns]
    assignments = [
        [_whole(assigners[j], j) for j in unknowns[rounds == number, None]]
        for number in range(rounds.max() + 1)
    ]
    used = set(assigners[unknowns].tolist())
    residuals = block.equations[[i not in used for i in block.equations.tolist()]]
    torn = unknowns[rounds < 0]
    return EquationBlock(block.equations, unknowns, torn, residuals, False, tuple(assignments))


def _levels(needs: Pairs, size: int) -> tuple[Indices, list[list[int]]]:
    """The block of each unknown, and the blocks level by level. A long chain is one block."""
    count, label = connected_components(_mask(needs, size), connection="strong")
    order: TopologicalSorter[int] = TopologicalSorter(dict.fromkeys(range(count), ()))
    later, earlier = label[needs[0]], label[needs[1]]
    for pair in np.column_stack([later, earlier])[later != earlier].tolist():
        order.add(*pair)
    order.prepare()
    levels = []
    while ready := sorted(order.get_ready()):
        order.done(*ready)
        levels.append(ready)
    return (label, levels) if len(levels) <= _MAX_LEVELS else (0 * label, [[0]])


def ordered_blocks(constraint: Function, n: int) -> list[list[EquationBlock]]:
    """The blocks of g(t, y, p), in levels. Each reads only the unknowns of earlier levels."""
    z = np.arange(n, len(constraint.inputs[1]))
    slopes, rows, columns = jacobian(constraint, z)
    equation_of, incidence = _match(_mask((rows, columns), len(z))), reads(constraint, z)
    unknown_of = equation_of.argsort()
    label, levels = _levels((unknown_of[incidence[0]], incidence[1]), len(z))
    owner = label[unknown_of]  # The block of each equation.

    def inside(rows: Indices, columns: Indices) -> Pairs:
        own = owner[rows] == label[columns]
        return rows[own], columns[own]

    # The unknowns in which their block is not linear, given those of other blocks.
    nonlinear, (entries, read) = np.zeros(len(z), bool), reads(slopes, z)
    own = (owner[rows] == label[columns])[entries]
    nonlinear[inside(rows[entries][own], read[own])[1]] = True
    nonlinear[inside(*jumps_with(constraint, z))[1]] = True
    fixed = np.isin(slopes.outputs[0], [ONE, *slopes.constants])
    assigned = _rounds(nonlinear, inside(*incidence), inside(rows[fixed], columns[fixed]))

    edges = np.bincount(label).cumsum()[:-1]
    parts = [np.split(labels.argsort(kind="stable"), edges) for labels in (owner, label)]
    blocks = [_whole(*part) for part in zip(*parts, strict=True)]
    for b in np.unique(label[nonlinear]):
        blocks[b] = _torn(blocks[b], *assigned)
    return [[blocks[b] for b in level] for level in levels]
