"""Methods that the package does not have, added as a contributor would, and a problem for them."""

from dataclasses import dataclass
from fractions import Fraction as Q

import numpy as np

from retrodict.graph.operations import SELECT
from retrodict.integrate.methods.method import Method, StepEnd, Traits
from retrodict.integrate.methods.model_calls import rate
from retrodict.integrate.methods.rosenbrock import Rosenbrock

RODAS3 = Rosenbrock(
    name="Rodas3",
    source="Sandu et al. (1997), Atmospheric Environment 31:3459",
    order=3,
    error_order=2,
    dense_order=2,
    gamma=0.5,
    c=(0, 0, 1, 1),
    d=(Q(1, 2), Q(3, 2), 0, 0),
    a=((), (0,), (2, 0), (2, 0, 1)),
    C=((), (4,), (1, -1), (1, -1, Q(-8, 3))),
    b=(2, 0, 1, 1),
    error=(0, 0, 0, 1),
    dense=((3, -1, 0, 0),),
)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class AdamsBashforth(Method):
    """Of two steps, which may differ. Its history is the last step's first rate."""

    traits = Traits(stages=0, coefficients=3, step_cost=1, history=1)

    def step(self, start):
        h, f = start.h, start.rate
        bend = SELECT(start.h_before, (f - start.history[0]) / start.h_before, 0)
        y = start.y + h * (f + 0.5 * h * bend)
        f_new = rate(start.t_new, y)
        return StepEnd(y, [], f_new, history=[f], error=start.y + 0.5 * h * (f + f_new) - y)

    def dense_output(self, start, end):
        return [start.y, end.y - start.y, 0.5 * start.h * (start.rate - end.rate)]


AB2 = AdamsBashforth(name="AB2", source="Adams (1883)", order=2, error_order=2, dense_order=2)


def pendulum(t, y, p):
    return [y[1], -p[0] * np.sin(y[0]) - 0.1 * y[1]]


def wall(t, y, p):
    return y[0]


def rebound(t, y, p):
    return [0, -p[1] * y[1]]
