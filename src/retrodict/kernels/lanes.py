"""A small function as machine code for several independent sets of inputs, one in each lane."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from ..graph.function import Function, define
from ..graph.graph import Block, Graph, Indices, Slots
from ..graph.operations import ADD, MUL, Op, Term
from ..graph.structure import Sum, Take
from .elementary import EXPONENT, FORMULAS, LIMITED, TWO_TO
from .emit import Register
from .kernel import Kernel
from .unrolled import Port, Unroller


def across_lanes(
    function: Function, ports: Sequence[Port], width: int, limited: bool = False
) -> Kernel:
    """As `unroll`, for any operation on wide values. No lane's result depends on another lane.

    If `limited`, sines and cosines are faster, and NaN for huge arguments.
    """
    formulas = FORMULAS | LIMITED if limited else FORMULAS

    def body(graph: Graph, *inputs: Indices) -> list[Indices]:
        def rewrite(block: Block, operands: tuple[Slots, ...]) -> Slots:
            if block.op not in formulas:
                return graph.repeat(block, operands)
            return formulas[block.op](*[Term(graph, slots) for slots in operands]).slots

        return function.inline(graph, *inputs, rewrite=rewrite)

    return _LaneUnroller(define(body, *map(len, function.inputs)), ports, width).kernel()


class _LaneUnroller(Unroller):
    def __init__(self, function: Function, ports: Sequence[Port], width: int) -> None:
        super().__init__(function, ports, width)
        self.computed: dict[Hashable, Register] = {}

    def apply(self, op: Op, operands: Sequence[Register], fuse: bool = False) -> Register:
        """Each value is computed once: the rows of a Hessian have much in common."""
        key = op, *(sorted(operands) if op is ADD or op is MUL else operands)
        if key not in self.computed:
            self.computed[key] = self.emit(op, operands, fuse)
        return self.computed[key]

    def emit(self, op: Op, operands: Sequence[Register], fuse: bool) -> Register:
        if op is TWO_TO or op is EXPONENT:
            operands = [self.splat(operand) for operand in operands]
        elif not op.llvm and any(operand.wide for operand in operands):
            return self.by_lane(lambda i: self.apply(op, [self.lane(x, i) for x in operands]))
        return super().apply(op, operands, fuse)

    def lane(self, value: Register, i: int) -> Register:
        if not value.wide:
            return value
        return Register(self.set(f"extractelement {self.vector} {value.name}, i64 {i}"))

    def by_lane(self, scalar: Callable[[int], Register]) -> Register:
        lanes = "poison"
        for i in range(self.width):
            entry = scalar(i).name
            lanes = self.set(f"insertelement {self.vector} {lanes}, double {entry}, i64 {i}")
        return Register(lanes, True)

    def result(self, op: Any, operands: Sequence[int]) -> Register:
        if op.elementwise or isinstance(op, Sum):
            return super().result(op, operands)
        *slots, key = operands
        table, stride, wide = self.table(np.array(slots))
        look_up = self.take if isinstance(op, Take) else self.search
        return self.by_lane(
            lambda i: look_up(
                self.offset(table, i * wide), stride, False, len(slots), self.lane(self.get(key), i)
            )
        )
