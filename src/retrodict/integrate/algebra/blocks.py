"""The structure of 0 = g(t, x, z): match equations to unknowns, order them in blocks, and tear.

Duff, Erisman & Reid, Direct Methods for Sparse Matrices (1986), ch. 6; Elmqvist & Otter (1994).
A switch's position is an input of g, so the structure is the union of those of all modes.
"""

from dataclasses import dataclass, replace
from graphlib import TopologicalSorter

import numpy as np
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import connected_components, maximum_bipartite_matching

from ...errors import DataError
from ...graph.function import Function
from ...graph.graph import ONE, Indices
from .sparsity import Mask, as_mask, jacobian, jumps_with, reads

_MAX_ROUNDS = 3  # A longer chain of assignments can amplify rounding, as shooting does.
_MAX_LISTED = 8


@dataclass(frozen=True, eq=False)
class Block:
    """Equations that determine as many unknowns together.

    From the `torn` unknowns, each round of `assignments` gives further ones directly, as blocks of
    one equation. That leaves the `residuals`. A linear block is not torn: all is in those two.
    """

    equations: Indices
    unknowns: Indices
    torn: Indices
    residuals: Indices
    linear: bool = True
    assignments: tuple[list["Block"], ...] = ()

    def __str__(self) -> str:
        return f"{_listed('g', self.equations)} for {_listed('z', self.unknowns)}"


def _listed(name: str, indices: Indices) -> str:
    more = f" and {len(indices) - _MAX_LISTED} more" * (len(indices) > _MAX_LISTED)
    return ", ".join([f"{name}[{i}]" for i in np.sort(indices)[:_MAX_LISTED]]) + more


def _whole(equations: Indices, unknowns: Indices) -> Block:
    return Block(equations, unknowns, unknowns, equations)


def _crowded(pattern: Mask, matched: Indices) -> tuple[Indices, Indices]:
    """Rows that have too few columns between them, and those columns (Dulmage & Mendelsohn 1958).

    `matched` is each row's column in a maximum matching, or −1.
    """
    rows = matched < 0
    while True:
        columns = np.flatnonzero(pattern[rows].any(axis=0))
        reached = rows | np.isin(matched, columns)
        if (reached == rows).all():
            return np.flatnonzero(rows), columns
        rows = reached


def _match(pattern: Mask) -> Indices:
    """The equation for each unknown."""
    equation_of = maximum_bipartite_matching(csr_matrix(pattern), "row")
    if (equation_of >= 0).all():
        return equation_of.astype(np.intp)
    unknown_of = np.full(len(pattern), -1)
    unknown_of[equation_of[equation_of >= 0]] = np.flatnonzero(equation_of >= 0)
    surplus, shared = _crowded(pattern, unknown_of)
    loose, scarce = _crowded(pattern.T, equation_of)
    read = f"only {_listed('z', shared)}" if len(shared) else "no algebraic variable"
    left = f"only {_listed('g', scarce)} is" if len(scarce) else "no equation is"
    raise DataError(
        f"the algebraic equations are structurally singular: {_listed('g', surplus)} can "
        f"determine {read}, and {left} left for {_listed('z', loose)}. Either an equation is "
        "repeated or missing, or the index is above 1. Then differentiate the constraint on x by "
        "time until z appears in it, or use it to eliminate a state."
    )


def _torn(block: Block, curved: Mask, incidence: Mask, pivots: Mask) -> Block:
    """Assign unknowns that appear only linearly, by equations in which their factor is fixed.

    No such division can be by zero, and Newton's iterates for the other unknowns do not change.
    """
    nonlinear = curved.sum(axis=0) > 0
    unknown, unused = ~nonlinear, np.ones(len(nonlinear), bool)
    rounds = []
    for _ in range(_MAX_ROUNDS):
        ready = unused & ((incidence & unknown).sum(axis=1) == 1)
        rows, columns = np.nonzero(pivots & unknown & ready[:, None])
        columns, first = np.unique(columns, return_index=True)
        if not len(columns):
            break
        unknown[columns] = unused[rows[first]] = False
        pairs = zip(block.equations[rows[first], None], block.unknowns[columns, None], strict=True)
        rounds.append([_whole(*pair) for pair in pairs])
    return replace(
        block,
        torn=block.unknowns[unknown | nonlinear],
        residuals=block.equations[unused],
        linear=False,
        assignments=tuple(rounds),
    )


def ordered_blocks(constraint: Function, n: int) -> list[list[Block]]:
    """The blocks of g(t, y, p), in levels. Each reads only the unknowns of earlier levels."""
    z = np.arange(n, len(constraint.inputs[1]))
    slopes, rows, columns = jacobian(constraint, z)
    pattern, pivots = np.zeros((2, len(z), len(z)), bool)
    pattern[rows, columns] = True
    pivots[rows, columns] = np.isin(slopes.outputs[0], [ONE, *slopes.constants])
    equation_of, incidence = _match(pattern), as_mask(reads(constraint, z), len(z))
    needs = incidence[equation_of]
    count, label = connected_components(csr_matrix(needs), connection="strong")

    # Of each equation, the unknowns in which it is not linear, given those of other blocks.
    bends, inside = jumps_with(constraint, z), label[equation_of.argsort()][rows] == label[columns]
    np.bitwise_or.at(bends, rows[inside], reads(slopes, z)[inside])
    curved = as_mask(bends, len(z))

    order = TopologicalSorter({b: set(label[needs[label == b].any(0)]) - {b} for b in range(count)})
    order.prepare()
    levels: list[list[Block]] = []
    while ready := sorted(order.get_ready()):
        order.done(*ready)
        levels.append([])
        for b in ready:
            block = _whole(np.sort(equation_of[label == b]), np.flatnonzero(label == b))
            part = np.ix_(block.equations, block.unknowns)
            if curved[part].any():
                block = _torn(block, curved[part], incidence[part], pivots[part])
            levels[-1].append(block)
    return levels
