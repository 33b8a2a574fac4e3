"""The sparse Jacobian of a sum over elements, in blocks, on a pattern that is found once."""

import copy
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ...graph.function import Function
from ...graph.graph import Floats
from ...kernels.cuda.runtime import namespace, put
from . import element_functions as formulas
from .element_loop import Access, Blocks, Rows, Target, run_elements
from .sparsity import Pattern
from .vectors import Assembly, Piece

_SPARE = 16  # Blocks that a pattern may keep from earlier elements, for each present one.


class _Coupling(NamedTuple):
    """Each of `count` elements couples all of its rows to all of its columns."""

    count: int  # type: ignore[assignment]
    rows: tuple[Access, ...]
    columns: tuple[Access, ...]

    def tables(self) -> list[Rows]:
        sides = self.rows, self.columns
        return [np.hstack([access.rows(self.count) for access in side]) for side in sides]


@lru_cache(8)
def _pattern(
    shape: tuple[int, int], couplings: Sequence[_Coupling], square: bool
) -> tuple[Pattern, list[Rows]]:
    """With each coupling's rows."""
    tables = [coupling.tables() for coupling in couplings]
    return Pattern.of(shape, tables, square), [rows for rows, _ in tables]


class _Part(NamedTuple):
    piece: Piece
    positions: formulas.Positions
    function: Function
    project: str | None

    @property
    def coupling(self) -> _Coupling:
        columns = tuple(self.piece.inputs[i]._replace(array=0) for i in self.positions)
        return _Coupling(self.piece.count, self.piece.outputs, columns)


class Placed(NamedTuple):
    """The elements of one moment, with their rows and their places in a pattern."""

    pattern: Pattern
    parts: list[tuple[_Part, Rows, Rows]]


class Jacobian:
    """The derivative of an assembly's one result by one of its arrays.

    If `square`, the result is a gradient by that same array, so that energies give Hessians.
    `pattern` has the blocks of the elements that never change.
    """

    def __init__(self, assembly: Assembly, array: int, block: tuple[int, int], square: bool):
        self.block = block
        parts = []
        for piece in assembly.pieces:
            if not (positions := piece.positions([array])):
                continue
            symmetric = square and piece.conservative
            function = formulas.jacobian(piece.function, positions, block, symmetric)
            if function.outputs[0].any():
                parts.append(
                    _Part(piece, positions, function, piece.project if symmetric else None)
                )
        self._steady = [part for part in parts if part.piece.source is None]
        self._changing = [part for part in parts if part.piece.source is not None]
        shape = assembly.results[0] // block[0], assembly.sizes[array] // block[1]
        self.pattern, self._rows = _pattern(shape, tuple(p.coupling for p in self._steady), square)
        self.projects = any(part.project for part in parts)
        self.symmetric = square and all(part.piece.conservative for part in parts)

    def on_gpu(self, pattern: Pattern) -> "Jacobian":
        """With its pattern there."""
        moved = copy.copy(self)
        moved.pattern, moved._rows = pattern, [put(rows) for rows in self._rows]
        return moved

    def place(self, arrays: Sequence[Floats], last: Pattern | None = None) -> Placed:
        """In the `last` pattern if that has room, since a new one must be analysed again."""
        found = [part._replace(piece=part.piece.at(arrays)) for part in self._changing]
        found = [part for part in found if part.piece.count]
        tables = [part.coupling.tables() for part in found]
        pattern = last if last and found else self.pattern
        places: list[Any] = [pattern.locate(*pair) for pair in tables]
        if any(each is None for each in places):
            spare = len(pattern.neighbours) - len(self.pattern.neighbours)
            stale = spare > _SPARE * sum(len(rows) for rows, _ in tables)
            pattern = (self.pattern if stale else pattern).widened(tables)
            places = [pattern.locate(*pair) for pair in tables]
        rows = self._rows + [rows for rows, _ in tables]
        parts = zip(self._steady + found, rows, pattern.places + places, strict=True)
        return Placed(pattern, list(parts))

    def __call__(
        self, arrays: Sequence[Floats], placed: Placed, projected: bool = False, load: float = 1
    ) -> Any:
        """The matrix, in blocks. Pieces that are loads are multiplied by `load`."""
        entries = self._entries(arrays, placed, projected, load, by_rows=False)
        return placed.pattern.matrix(entries.reshape(-1, *self.block))

    def by_rows(self, arrays: Sequence[Floats], projected: bool) -> Any:
        """The matrix in CSR form."""
        placed = self.place(arrays)
        entries = self._entries(arrays, placed, projected, 1.0, by_rows=True)
        return placed.pattern.by_rows(entries, self.block)

    def projection(self, arrays: Sequence[Floats], pattern: Pattern) -> Floats:
        """What projecting the found elements adds to the entries, in a pattern that has them."""
        found = self.place(arrays, pattern).parts[len(self._steady) :]
        placed = Placed(pattern, [each for each in found if each[0].project])
        projected, exact = (self._entries(arrays, placed, p, 1.0, False) for p in (True, False))
        return projected - exact

    def _entries(
        self, arrays: Sequence[Floats], placed: Placed, projected: bool, load: float, by_rows: bool
    ) -> Floats:
        (height, width), pattern = self.block, placed.pattern
        entries = namespace(arrays[0]).zeros(len(pattern.neighbours) * height * width)
        for (piece, _, function, project), rows, places in placed.parts:
            target = Target(
                entries, width, rows, blocks=Blocks(height, pattern.starts, places, by_rows)
            )
            how, weight = project if projected else None, load if piece.load else 1.0
            run_elements(function, piece.count, piece.inputs, arrays, [target], weight, how)
        return entries
