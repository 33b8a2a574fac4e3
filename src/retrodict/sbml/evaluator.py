"""Many formulas, computed together by a few array operations (level scheduling).

Common subexpressions are merged, and those of one operator and one depth are computed by one call
of NumPy. So a reaction network is traced in a few dozen calls, whatever its size. Long sums are a
sparse matrix of ones times a vector, which is how the stoichiometric matrix acts.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ..errors import DataError
from ..graph.graph import Floats, Indices
from ..runtime.memory import check_memory
from .formulas import BINARY, UNARY, Definitions, Postfix, Token, fold


class _Subexpression(NamedTuple):
    """Sorted, these come after their operands, and beside those that share their operation."""

    depth: int
    operator: str
    value: float  # Of a number, or of the exponent of a "fixed power".
    operands: tuple[int, ...]  # Other subexpressions; for a symbol, its place among the inputs.


class _ArrayOperation(NamedTuple):
    """One array operation, which fills `rows` of the table of values from other rows."""

    operator: str
    exponent: float
    rows: slice
    operands: Indices  # A row for each operand; for a "sum", each term's sum and then its row.


def _compute(operator: str, *operands: Floats) -> Floats:
    if operator == "where":
        return np.where(*operands)
    return UNARY[operator](*operands) if len(operands) == 1 else BINARY[operator](*operands)


class _Subexpressions:
    """The distinct subexpressions of some formulas, numbered as they are met (value numbering)."""

    def __init__(self, inputs: Sequence[str]) -> None:
        self.places = {name: i for i, name in enumerate(inputs)}
        self.all: list[_Subexpression] = []
        self.numbering: dict[_Subexpression, int] = {}

    def add(self, token: Token, operands: list[int]) -> int:
        new = self._subexpression(token, operands)
        if new not in self.numbering:
            self.numbering[new] = len(self.all)
            self.all.append(new)
        return self.numbering[new]

    def _subexpression(self, token: Token, operands: list[int]) -> _Subexpression:
        if token.name:
            if token.name not in self.places:
                raise DataError(f"{token.name} has no value. Give it one.")
            return _Subexpression(0, "symbol", 0.0, (self.places[token.name],))
        if not operands:
            return _Subexpression(0, "number", token.value, ())
        parts = [self.all[i] for i in operands]
        depth = 1 + max(part.depth for part in parts)
        if token.operator == "plus" and len(parts) > 2:
            return _Subexpression(depth, "sum", 0.0, tuple(operands))
        if all(part.operator == "number" for part in parts):
            with np.errstate(all="ignore"):
                value = _compute(token.operator, *[np.array(part.value) for part in parts])
            return _Subexpression(0, "number", float(value), ())
        if token.operator == "power" and parts[1].operator == "number":  # So that x² is x·x.
            return _Subexpression(depth, "fixed power", parts[1].value, (operands[0],))
        return _Subexpression(depth, token.operator, 0.0, tuple(operands))


class Evaluator:
    """`formulas` as one function of the symbols in `inputs`, on plain or traced arrays."""

    def __init__(
        self, formulas: Sequence[Postfix], definitions: Definitions, inputs: Sequence[str]
    ) -> None:
        found = _Subexpressions(inputs)
        results = fold(formulas, definitions, found.add)

        def kind(i: int) -> tuple[int, bool, str, float]:
            depth, operator, value, _ = found.all[i]
            return depth, operator != "symbol", operator, value if depth else 0.0

        # The table of values has the symbols, the numbers, and then the results of each batch.
        order = sorted(range(len(found.all)), key=kind)
        row_of = np.argsort(order)
        leaves = [found.all[i] for i in order if not found.all[i].depth]
        self._symbols = np.array([x.operands[0] for x in leaves if x.operands], np.intp)
        self._rest = np.array([found.all[i].value for i in order[len(self._symbols) :]])
        self._results = row_of[results]
        self._batches: list[_ArrayOperation] = []
        start = len(leaves)
        for (*_, operator, exponent), group in groupby(order[start:], kind):
            operands = [row_of[list(found.all[i].operands)] for i in group]
            if operator == "sum":
                sums = np.repeat(np.arange(len(operands)), list(map(len, operands)))
                table = np.array([sums, np.concatenate(operands)])
            else:
                table = np.transpose(operands)
            rows = slice(start, start := start + len(operands))
            self._batches.append(_ArrayOperation(operator, exponent, rows, table))

    def __call__(self, inputs: Floats) -> Floats:
        """A row for each formula, from a row for each input. Further axes are those of `inputs`."""
        shape = (len(self._rest), *inputs.shape[1:])
        check_memory(16 * np.prod(shape, dtype=float), "the model's formulas", "Use fewer times")
        values = np.concatenate([inputs[self._symbols], np.broadcast_to(self._rest, shape[::-1]).T])
        with np.errstate(all="ignore"):  # Both sides of a piecewise formula are computed.
            for operator, exponent, rows, operands in self._batches:
                if operator == "sum":
                    np.add.at(values[rows], operands[0], values[operands[1]])
                elif operator == "fixed power":
                    values[rows] = values[operands[0]] ** exponent
                else:
                    values[rows] = _compute(operator, *[values[x] for x in operands])
        return values[self._results]
