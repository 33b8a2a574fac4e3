"""A method's kernels: its step with the error norms, its dense output, and their adjoints.

All are generated from the method's formulas for a single state, so they do not depend on the model
or on its size. They treat a vector's derivative lanes as further states.
"""

from collections.abc import Callable, Iterable
from functools import cache

import numpy as np

from ...graph.derivatives import reverse
from ...graph.function import Function, extract
from ...graph.graph import ZERO, Graph
from ...graph.operations import ABS, SELECT, Term
from ...kernels.entrywise import InArgument, InRow, InScalars, InSums, Place, entrywise
from ...kernels.kernel import Kernel
from ...kernels.native.on_terms import on_terms
from ..native import codes
from ..native.formulas import allowed_error
from ..native.layout import FIRST_VECTOR, VECTORS
from ..native.records import Norms, TrialStep
from .method import Method, StepEnd, StepStart
from .model_calls import rate

Results = Iterable[tuple[Place, Term]]
GIVEN = InArgument(0)  # The vector that the caller names.


def row(name: str) -> Place:
    """The place of a field of `Vectors`."""
    return InRow(FIRST_VECTOR[name])


def rows(name: str, count: int) -> list[Place]:
    if count > VECTORS[name]:
        raise ValueError(f"a method needs {count} vectors of `{name}`, of at most {VECTORS[name]}.")
    return [InRow(FIRST_VECTOR[name] + i) for i in range(count)]


class _KernelGraph:
    """One kernel's graph. Reading a place makes it an input."""

    def __init__(self, method: Method) -> None:
        self.method, self.traits, self.graph = method, method.traits, Graph()
        self.inputs: dict[Place, Term] = {}
        t, h, t_new, h_before = map(self.scalar, ("t", "h", "t_new", "h_before"))
        self.history = self.vectors("history", self.traits.history)
        valid = [SELECT(h_before, vector, 0) for vector in self.history]
        self.start = StepStart(t, h, t_new, h_before, self.vector("y"), self.vector("rate"), valid)

    def read(self, place: Place) -> Term:
        if place not in self.inputs:
            self.inputs[place] = Term(self.graph, self.graph.symbols(1).item())
        return self.inputs[place]

    def scalar(self, name: str) -> Term:
        return self.read(InScalars(TrialStep.word_of(name)))

    def vector(self, name: str) -> Term:
        return self.read(row(name))

    def vectors(self, name: str, count: int) -> list[Term]:
        return [*map(self.read, rows(name, count))]

    def norms(self, y_new: Term, **errors: Term | None) -> Results:
        """The weighted sums of squares."""
        limits = self.vector("tolerance"), self.scalar("rtol")
        weight = 1 / on_terms(allowed_error, *limits, self.start.y, y_new)
        for name, error in errors.items():
            scaled = Term(self.graph, ZERO) if error is None else error * weight
            yield InSums(Norms.word_of(name)), scaled * scaled

    def step(self) -> Results:
        end, traits = self.method.step(self.start), self.traits
        yield row("y_new"), end.y
        yield from zip(rows("stages", traits.stages), end.stages, strict=True)
        yield from zip(rows("history_new", traits.history), end.history, strict=True)
        if end.rate is not None:
            yield row("rate_new"), end.rate
        # A NaN in the last rate, which no estimate need read, must reject the step.
        last = end.rate or end.y
        yield InSums(Norms.word_of("size")), ABS(end.y) + ABS(last - last)
        estimates = {name: x for name, x in end._asdict().items() if name in Norms.kinds}
        yield from self.norms(end.y, **estimates)

    def dense(self) -> Results:
        stages = self.vectors("stages", self.traits.stages)
        end = StepEnd(self.vector("y_new"), stages, self.vector("rate_new"))
        coefficients = self.method.dense_output(self.start, end)
        yield from zip(rows("dense", self.traits.coefficients), coefficients, strict=True)
        if self.traits.dense_cost:
            yield from self.norms(end.y, dense_error=self.method.dense_error(coefficients))

    def interpolate(self) -> Results:
        coefficients = self.vectors("dense", self.traits.coefficients)
        yield GIVEN, self.method.interpolate(self.scalar("theta"), coefficients)

    def slope(self) -> Results:
        coefficients = self.vectors("dense", self.traits.coefficients)
        _, slope = self.method.with_slope(self.scalar("theta"), coefficients)
        yield GIVEN, slope * (1 / self.start.h)

    def pulled(self, inputs: list[Term], outputs: list[Term], seeds: list[Term]) -> list[Term]:
        x, y, given = (np.array([x.slots for x in terms]) for terms in (inputs, outputs, seeds))
        cotangents = reverse(self.graph, 0, x, given[None], y)[0]
        return [Term(self.graph, slot) for slot in cotangents.tolist()]

    def interpolate_pull(self) -> Results:
        """Add to the cotangents of the coefficients what that of one point brings."""
        count = self.traits.coefficients
        ((_, point),), totals = self.interpolate(), self.vectors("dense_adjoint", count)
        more = self.pulled(self.vectors("dense", count), [point], [self.read(GIVEN)])
        return zip(rows("dense_adjoint", count), map(Term.__add__, totals, more), strict=True)

    def step_pull(self, dense: bool) -> Results:
        """Take the step again, and pull back to y and the history.

        The cotangents are those of the new history, and of y_new or else the dense output.
        """
        start = self.start._replace(rate=rate(self.start.t, self.start.y))
        end, count = self.method.step(start), self.traits.history
        outputs = self.method.dense_output(start, end) if dense else [end.y]
        seeds = self.vectors("dense_adjoint", len(outputs)) if dense else [self.read(GIVEN)]
        seeds += self.vectors("history_adjoint", count)
        pulled = self.pulled([start.y, *self.history], [*outputs, *end.history], seeds)
        return zip([GIVEN, *rows("history_adjoint", count)], pulled, strict=True)


_BUILDERS: dict[int, Callable[[_KernelGraph], Results]] = {
    codes.STEP: _KernelGraph.step,
    codes.DENSE: _KernelGraph.dense,
    codes.INTERPOLATE: _KernelGraph.interpolate,
    codes.SLOPE: _KernelGraph.slope,
    codes.STEP_PULL: lambda builder: builder.step_pull(dense=False),
    codes.DENSE_PULL: lambda builder: builder.step_pull(dense=True),
    codes.INTERPOLATE_PULL: _KernelGraph.interpolate_pull,
}


@cache
def step_function(method: Method, kind: int) -> tuple[Function, list[Place]]:
    """One of the functions from STEP to INTERPOLATE_PULL, and its inputs' and outputs' places."""
    builder = _KernelGraph(method)
    outputs = dict(_BUILDERS[kind](builder))
    slots = ([term.slots for term in side.values()] for side in (builder.inputs, outputs))
    return extract(builder.graph, *slots)[0], [*builder.inputs, *outputs]


@cache
def step_kernel(method: Method, kind: int, width: int, apart: bool = False) -> Kernel:
    """A `step_function` for SIMD vectors of this width.

    Lanes that are `apart` are members of an ensemble, each with a time and a step of its own.
    """
    first = FIRST_VECTOR["stages"]
    spare = first + method.traits.stages
    kernel, end = entrywise(*step_function(method, kind), width, spare, apart)
    rows("stages", end - first)
    return kernel
