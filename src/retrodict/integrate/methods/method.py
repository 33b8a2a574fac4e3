"""An integration method: its step, its error estimate, its dense output and its history.

A method is written once, for a single state, on a graph's terms. It reaches the model through
`model_calls.py`. Its kernels for vectors of any length, its forward derivatives, its adjoint and
its CUDA text are all generated from that (`step_kernels.py`).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from fractions import Fraction
from typing import NamedTuple, Protocol

import numpy as np

from ...graph.derivatives import forward, independent
from ...graph.graph import ONE, ZERO, Floats
from ...graph.operations import Term
from ...kernels.kernel import Kernel
from ...kernels.native.arena import Arena
from ..model.system import System
from ..native.records import SolverState

Weights = tuple[float | Fraction, ...]


class Traits(NamedTuple):
    """What the driver must know of a method before it takes a step."""

    stages: int  # How many vectors a step leaves for its dense output.
    coefficients: int  # How many that is made of.
    step_cost: int  # Evaluations of the rate in a step,
    dense_cost: int = 0  # and further ones for its dense output, whose error then counts too.
    history: int = 0  # How many vectors a step hands to the next.
    stiff: bool = False  # Whether it calls `drift`, `factorise` and `solve`.
    stability: float = 0.0  # If explicit, how far it is stable along the negative real axis.
    stages_are_rates: bool = False  # Whether they are all the rates inside a step, in order.
    external: bool = False  # Whether it solves algebraic equations itself, and has no derivatives.


class StepStart(NamedTuple):
    """A step from (t, y) to t_new = t + h. The first four are scalars, and the rest vectors."""

    t: Term
    h: Term
    t_new: Term
    h_before: Term  # The last step. It is 0 at a start or a restart, and then so is the history.
    y: Term
    rate: Term  # f(t, y). Only a method that gives `StepEnd.rate` may read it.
    history: Sequence[Term]

    def time(self, c: float | Fraction) -> Term:
        """t + ch. At the step's end that is t_new itself, since t + h may round past the span."""
        return self.t_new if c == 1 else self.t + float(c) * self.h


class StepEnd(NamedTuple):
    """What a step gives. Each estimate is a vector of errors in y, and the driver takes norms."""

    y: Term
    stages: Sequence[Term]
    rate: Term | None = None  # f(t_new, y), which is then the next step's first stage (FSAL).
    history: Sequence[Term] = ()  # For the next step, if this one is accepted.
    error: Term | None = None  # It behaves as h^(error_order + 1).
    rough_error: Term | None = None  # Of a lower order. It damps the first.
    defect: Term | None = None  # Inside the step. The larger of this and `error` counts.
    rate_gap: Term | None = None  # The difference of two rates at one time, and that of their
    state_gap: Term | None = None  # states. They reveal stiffness.


class MethodStepper(Protocol):
    """One solver's instance of a method that has memory and kernels of its own."""

    kernels: Mapping[int, Kernel]  # By their `codes`. They take the place of generated ones.
    memory: Floats  # All that its later steps depend on. A checkpoint keeps it.


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Method:
    """A subclass states `traits`, `step` and `dense_output`, and holds its coefficients as fields.

    One whose step is no straight-line formula, because it iterates or keeps a Jacobian or a
    factorisation, also has a `stepper`.
    """

    name: str
    source: str
    order: int
    error_order: int  # 0 for a method without an estimate, which takes a fixed step.
    dense_order: int

    @property
    def traits(self) -> Traits:
        raise NotImplementedError

    def step(self, start: StepStart) -> StepEnd:
        raise NotImplementedError

    def dense_output(self, start: StepStart, end: StepEnd) -> list[Term]:
        """The coefficients of the interpolant, from the step's y, stages and rate."""
        raise NotImplementedError

    def dense_error(self, coefficients: Sequence[Term]) -> Term | None:
        """An estimate of the interpolant's error, if that has stages of its own."""
        return None

    def interpolate(self, theta: Term, coefficients: Sequence[Term]) -> Term:
        """y(t + θh) = F₀ + θ(F₁ + (1 − θ)(F₂ + θ(F₃ + …))), which stays well conditioned."""
        total = coefficients[-1]
        for j in reversed(range(len(coefficients) - 1)):
            total = coefficients[j] + (1 - theta if j % 2 else theta) * total
        return total

    def with_slope(self, theta: Term, coefficients: Sequence[Term]) -> tuple[Term, Term]:
        """The interpolant, and its derivative by θ."""
        graph = theta.graph
        fresh = independent(graph, np.array([theta.slots]))
        first = len(graph.blocks)
        value = self.interpolate(Term(graph, fresh.item()), coefficients)
        _, slope = forward(graph, first, fresh, np.array([[ONE]]), np.array([value.slots]))
        return value, Term(graph, slope.item())

    def stepper(self, system: System, arena: Arena[SolverState]) -> MethodStepper | None:
        """Its kernels read `step`, and write `work` and `norms`, as the generated ones do.

        Its STEP may end the step sooner, by setting `step.t_new` and `step.h`.
        """
        return None

    @property
    def has_stepper(self) -> bool:
        return type(self).stepper is not Method.stepper

    def __repr__(self) -> str:
        return f"<method {self.name}>"

    # Kernels are kept by method, and a copy that has travelled to a worker must find them.
    def __hash__(self) -> int:
        return hash(self.name)

    def __eq__(self, other: object) -> bool:
        names = [field.name for field in fields(self)]
        return type(other) is type(self) and all(vars(self)[x] == vars(other)[x] for x in names)


def combination(weights: Weights, vectors: Sequence[Term]) -> Term:
    """Σ wᵢ vᵢ, over as many terms as both have."""
    terms = [float(w) * v for w, v in zip(weights, vectors, strict=False) if w]
    return sum(terms, Term(vectors[0].graph, ZERO))
