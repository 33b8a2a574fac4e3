"""One layer, as terms of a graph.

With s = v/ε, the flow inside is that at the edge s = 1 times a *shape*. That is the odd cubic which
meets the law sᵃ with its slope. For a head that arrives in a finite time it is instead the line
(s + κ)/(1 + κ), whose bias κ carries v just past zero, so that an event there fires.

ε has the sign of the side that v came from. All switches on v move to the far edge, where v + ε is
zero, so that none chatters while v rests. That sum is the layer's guard.
"""

from dataclasses import replace
from typing import NamedTuple

from ....graph import operations as ops
from ....graph.graph import Indices
from ....graph.operations import FROZEN, Term

# Comparisons across which the model is continuous. The first is latched as a kink, and the other
# not at all.
KINK, UNDER = replace(ops.LT, name="kink"), replace(ops.LT, name="under")


class Layer(NamedTuple):
    head: Term
    width: Term  # These three are its cells, in the order of `native/codes.py`.
    bias: Term
    dead: Term  # 1 if the flow inside is zero instead, for a method that cannot be stiff.

    @classmethod
    def about(cls, head: Term, cells: Indices) -> "Layer":
        return cls(head, *[Term(head.graph, cell) for cell in cells.tolist()])

    @property
    def guard(self) -> Term:
        return self.head + self.width

    def side(self, less: ops.Op = KINK) -> Term:
        """The sign that the model's switches take v to have."""
        return less(0, self.guard) - less(self.guard, 0)

    @property
    def inside(self) -> Term:
        on_its_side = UNDER(0, self.side() * self.width)
        return on_its_side * UNDER(self.head / self.width, 1)

    def shape(self, power: Term | float, two_sided: bool) -> Term:
        """For a flow that goes as this power. A dead layer keeps its slope if it is two-sided."""
        s = self.head / self.width
        smooth = ops.SELECT(
            UNDER(s, -1), power * (s + 1) - 1, s + (1 - power) / 2 * s * (1 - s * s)
        )
        biased, steeper = (s + self.bias) / (1 + self.bias), 2 * s + 1
        shape = ops.SELECT(self.bias, ops.SELECT(UNDER(steeper, biased), steeper, biased), smooth)
        return shape - self.dead * (FROZEN(shape) if two_sided else shape)
