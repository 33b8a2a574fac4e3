"""Assembly of sparse matrices: Hessians and mixed derivatives, in blocks.

The pattern of the fixed connectivities is found once. Dynamic ones widen it as they need.
"""

import copy
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ...graph.function import Function
from ...graph.graph import Floats
from ...kernels.cuda.runtime import namespace, put
from ...linalg.pattern import Rows
from . import element_functions as functions
from .connectivity import BlockPlaces, Projection, RowAccess, ScatterTarget
from .element_loop import run_elements
from .quadrature import add_matrices
from .sparsity import BlockSparse, ElementPattern
from .vectors import Assembly, AssemblyTerm

_SPARE = 16  # Blocks that a pattern may keep from earlier elements, for each present one.


class _Coupling(NamedTuple):
    """Each of `count` elements couples all of its rows to all of its columns."""

    count: int  # type: ignore[assignment]
    rows: tuple[RowAccess, ...]
    columns: tuple[RowAccess, ...]

    def tables(self) -> list[Rows]:
        sides = self.rows, self.columns
        return [np.hstack([access.rows(self.count) for access in side]) for side in sides]


@lru_cache(8)
def _pattern(
    shape: tuple[int, int], couplings: Sequence[_Coupling], square: bool
) -> tuple[ElementPattern, list[Rows]]:
    """With each coupling's rows."""
    tables = [coupling.tables() for coupling in couplings]
    return ElementPattern.of(shape, tables, square), [rows for rows, _ in tables]


class _ElementMatrix(NamedTuple):
    """A term, and the function that gives its element matrix by the inputs at `positions`."""

    term: AssemblyTerm
    positions: functions.Positions
    function: Function
    project: str | None

    @property
    def coupling(self) -> _Coupling:
        columns = tuple(self.term.inputs[i]._replace(array=0) for i in self.positions)
        return _Coupling(self.term.count, self.term.outputs, columns)

    @property
    def reads(self) -> set[int]:
        """The arrays that it depends on."""
        return {self.term.inputs[i].array for i in functions.read_inputs(self.function)}

    def is_constant(self, array: int) -> bool:
        """Whether it is the same for all values of an array, and under any load factor."""
        return array not in self.reads and not (self.term.load or self.term.detection)


class Placement(NamedTuple):
    """The elements of one moment, with their rows and their places in a pattern."""

    pattern: ElementPattern
    parts: list[tuple[_ElementMatrix, Rows, Rows]]


class AssembledJacobian:
    """The derivative of an assembly's one result by one of its arrays.

    If `square`, the result is a gradient by that same array, so that energies give Hessians.
    `pattern` has the blocks of the terms whose connectivity is fixed.
    """

    def __init__(self, assembly: Assembly, array: int, block: tuple[int, int], square: bool):
        self.block = block
        parts = []
        for term in assembly.terms:
            if not (positions := term.positions([array])):
                continue
            symmetric = square and term.conservative
            function = functions.jacobian(term.function, positions, block, symmetric)
            if function.outputs[0].any():
                project = term.project if symmetric else None
                parts.append(_ElementMatrix(term, positions, function, project))
        self._fixed = [part for part in parts if part.term.detection is None]
        self._dynamic = [part for part in parts if part.term.detection is not None]
        shape = assembly.results[0] // block[0], assembly.sizes[array] // block[1]
        self.pattern, self._rows = _pattern(shape, tuple(p.coupling for p in self._fixed), square)
        self.projects = any(part.project for part in parts)
        self.symmetric = square and all(part.term.conservative for part in parts)
        self.constant = all(part.is_constant(array) for part in parts)  # The problem is linear.
        self.reads = set().union(*[part.reads for part in parts])

    def on_gpu(self, pattern: ElementPattern) -> "AssembledJacobian":
        """With its pattern there."""
        moved = copy.copy(self)
        moved.pattern, moved._rows = pattern, [put(rows) for rows in self._rows]
        return moved

    def place(self, arrays: Sequence[Floats], last: ElementPattern | None = None) -> Placement:
        """Find the present elements, and their places.

        The `last` pattern is kept if it has room, since a new one must be ordered again.
        """
        found = [part._replace(term=part.term.at(arrays)) for part in self._dynamic]
        found = [part for part in found if part.term.count]
        tables = [part.coupling.tables() for part in found]
        pattern = last if last and found else self.pattern
        places: list[Any] = [pattern.locate(*pair) for pair in tables]
        if any(each is None for each in places):
            spare = len(pattern.neighbours) - len(self.pattern.neighbours)
            stale = spare > _SPARE * sum(len(rows) for rows, _ in tables)
            pattern = (self.pattern if stale else pattern).widened(tables)
            places = [pattern.locate(*pair) for pair in tables]
        rows = self._rows + [rows for rows, _ in tables]
        parts = zip(self._fixed + found, rows, pattern.places + places, strict=True)
        return Placement(pattern, list(parts))

    def __call__(
        self, arrays: Sequence[Floats], placed: Placement, projected: bool = False, load: float = 1
    ) -> BlockSparse:
        """The matrix, in blocks. Terms that are loads are multiplied by `load`."""
        entries = self._entries(arrays, placed, projected, load, csr=False)
        return placed.pattern.matrix(entries.reshape(-1, *self.block))

    def by_rows(self, arrays: Sequence[Floats], projected: bool) -> sparse.csr_array:
        """The matrix in CSR form."""
        placed = self.place(arrays)
        entries = self._entries(arrays, placed, projected, 1.0, csr=True)
        return placed.pattern.by_rows(entries, self.block)

    def projection(self, arrays: Sequence[Floats], pattern: ElementPattern) -> Floats:
        """What projecting the dynamic terms adds to the entries, in a pattern that has them."""
        found = self.place(arrays, pattern).parts[len(self._fixed) :]
        placed = Placement(pattern, [each for each in found if each[0].project])
        projected, exact = (self._entries(arrays, placed, p, 1.0, False) for p in (True, False))
        return projected - exact

    def _entries(
        self, arrays: Sequence[Floats], placed: Placement, projected: bool, load: float, csr: bool
    ) -> Floats:
        (height, width), pattern = self.block, placed.pattern
        entries = namespace(arrays[0]).zeros(len(pattern.neighbours) * height * width)
        for part, rows, places in placed.parts:
            term, blocks = part.term, BlockPlaces(height, pattern.starts, places, csr)
            target = ScatterTarget(entries, width, rows, blocks=blocks)
            how = Projection(part.project, width) if projected and part.project else None
            given = part.function, term.count, term.inputs, arrays
            weight = load if term.load else 1.0
            left, right = (tuple(a.basis for a in side if a.basis) for side in part.coupling[1:])
            if left:
                add_matrices(*given, (left, right), target, weight, how)
            else:
                run_elements(*given, [target], weight, how)
        return entries
