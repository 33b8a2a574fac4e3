"""Rosenbrock (linearly implicit) methods, as data that checks its own order conditions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from ...graph.graph import ZERO
from ...graph.operations import Term
from .butcher import Tree, density, rooted_trees
from .method import Method, StepEnd, StepStart, Traits, Weights, combination
from .model_calls import drift, factorise, rate, solve


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Rosenbrock(Method):
    """A Rosenbrock method, in the transformed variables of Hairer & Wanner (1996), §IV.7.

        (I/(γh) − J) uᵢ = f(t + cᵢh, y + Σⱼ aᵢⱼ uⱼ) + h dᵢ ∂f/∂t + Σⱼ (Cᵢⱼ/h) uⱼ

    The new state is y₁ = y + Σᵢ bᵢ uᵢ, and Σᵢ errorᵢ uᵢ estimates its error. With
    Kᵣ = Σᵢ denseᵣᵢ uᵢ, the dense output is y + θ(y₁ − y + (1 − θ)(K₀ + θ(K₁ + θ(K₂ + …)))).
    """

    gamma: float
    c: Weights
    d: Weights
    a: tuple[Weights, ...]
    C: tuple[Weights, ...]
    b: Weights
    error: Weights
    dense: tuple[Weights, ...]

    @cached_property
    def traits(self) -> Traits:
        stages = len(self.c)
        return Traits(stages, coefficients=2 + len(self.dense), step_cost=stages + 1, stiff=True)

    def step(self, start: StepStart) -> StepEnd:
        t, h, y = start.t, start.h, start.y
        factors, by_time = factorise(t, y, 1 / (float(self.gamma) * h)), drift(t, y)
        u = [solve(t, y, float(self.d[0]) * h * by_time + rate(t, y), factors)]
        for a, C, c, d in [*zip(self.a, self.C, self.c, self.d, strict=True)][1:]:
            f = rate(start.time(c), y + combination(a, u))
            right = float(d) * h * by_time + combination(C, u) * (1 / h) + f
            u.append(solve(t, y, right, factors))
        end = StepEnd(y + combination(self.b, u), u, error=combination(self.error, u))
        # On a very stiff problem the step's end is right however long the step, but its inside is
        # not. So the dense output's defect at the middle, turned into an error by W⁻¹, counts too.
        half = Term(t.graph, t.lift(0.5))
        middle, slope = self.with_slope(half, self.dense_output(start, end))
        defect = slope * (1 / h) - rate(start.time(0.5), middle)
        return end._replace(defect=solve(t, y, defect, factors))

    def dense_output(self, start: StepStart, end: StepEnd) -> list[Term]:
        return [start.y, *[combination(weights, end.stages) for weights in (self.b, *self.dense)]]

    def interpolate(self, theta: Term, coefficients: Sequence[Term]) -> Term:
        y, change, *k = coefficients
        bend = Term(theta.graph, ZERO)
        for term in reversed(k):
            bend = term + theta * bend
        return y + theta * (change + (1 - theta) * bend)

    def check(self) -> None:
        """Raise ValueError unless the method meets the conditions of the orders that it states."""
        stages = len(self.c)
        a, C, dense, (b, estimate, c, d) = (
            np.array([(*row, *[0] * (stages - len(row))) for row in m], float).reshape(-1, stages)
            for m in (self.a, self.C, self.dense, (self.b, self.error, self.c, self.d))
        )
        gamma = np.linalg.inv(np.eye(stages) / float(self.gamma) - C)
        alpha = a @ gamma

        def weights(tree: Tree) -> np.ndarray:
            if len(tree) == 1:
                return (alpha + gamma) @ weights(tree[0])
            return prod((alpha @ weights(branch) for branch in tree), start=np.ones(stages))

        def miss(w: np.ndarray, theta: float, order: int) -> float:
            trees = [(size, tree) for size in range(1, order + 1) for tree in rooted_trees(size)]
            return max(abs(w @ gamma @ weights(t) - theta**size / density(t)) for size, t in trees)

        misses = {
            "c": np.abs(alpha.sum(axis=1) - c).max(),
            "d": np.abs(gamma.sum(axis=1) - d).max(),
            "the step": miss(b, 1.0, self.order),
            "the estimate": miss(estimate, 0.0, self.error_order),
        }
        for x in (0.2, 0.4, 0.6, 0.8):
            bend = x ** np.arange(len(dense)) @ dense
            misses[f"the interpolant at {x}"] = miss(x * (b + (1 - x) * bend), x, self.dense_order)
        for what, size in misses.items():
            if size > 1e-11:
                raise ValueError(f"{self.name}: {what} misses an order condition by {size:.1e}")


# fmt: off
_B = (-7.502846399306121, 2.561846144803919, -11.627539656261098, -0.18268767659942256,
      0.030198172008377946)
RODAS5P = Rosenbrock(
    name="Rodas5P",
    source="Steinebach (2023), BIT Numerical Mathematics 63:27; as in OrdinaryDiffEq.jl",
    order=5,
    error_order=4,
    dense_order=4,
    gamma=0.21193756319429014,
    c=(0, 0.6358126895828704, 0.4095798393397535, 0.9769306725060716, 0.4288403609558664, 1, 1, 1),
    d=(0.21193756319429014, -0.42387512638858027, -0.3384627126235924, 1.8046452872882734,
       2.325825639765069, 0, 0, 0),
    a=(
        (),
        (3.0,),
        (2.849394379747939, 0.45842242204463923),
        (-6.954028509809101, 2.489845061869568, -10.358996098473584),
        (2.8029986275628964, 0.5072464736228206, -0.3988312541770524, -0.04721187230404641),
        _B,
        (*_B, 1),
        (*_B, 1, 1),
    ),
    C=(
        (),
        (-14.155112264123755,),
        (-17.97296035885952, -2.859693295451294),
        (147.12150275711716, -1.41221402718213, 71.68940251302358),
        (165.43517024871676, -0.4592823456491126, 42.90938336958603, -5.961986721573306),
        (24.854864614690072, -3.0009227002832186, 47.4931110020768, 5.5814197821558125,
         -0.6610691825249471),
        (30.91273214028599, -3.1208243349937974, 77.79954646070892, 34.28646028294783,
         -19.097331116725623, -28.087943162872662),
        (37.80277123390563, -3.2571969029072276, 112.26918849496327, 66.9347231244047,
         -40.06618937091002, -54.66780262877968, -9.48861652309627),
    ),
    b=(*_B, 1, 1, 1),  # It is stiffly accurate: the last stage's input, plus that stage's u.
    error=(0, 0, 0, 0, 0, 0, 0, 1),
    dense=(
        (25.948786856663858, -2.5579724845846235, 10.433815404888879, -2.3679251022685204,
         0.524948541321073, 1.1241088310450404, 0.4272876194431874, -0.17202221070155493),
        (-9.91568850695171, -0.9689944594115154, 3.0438037242978453, -24.495224566215796,
         20.176138334709044, 15.98066361424651, -6.789040303419874, -6.710236069923372),
        (11.419903575922262, 2.8879645146136994, 72.92137995996029, 80.12511834622643,
         -52.072871366152654, -59.78993625266729, -0.15582684282751913, 4.883087185713722),
    ),
)
# fmt: on
