"""A method's step, written once for a single state as a graph that calls the model.

Its interpolant, error norm and adjoint are generated from that graph. The kernels do not depend on
the model or on its size.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from ...graph.derivatives import forward, independent, reverse
from ...graph.function import Function, define
from ...graph.graph import ONE, ZERO, Block, Graph, Indices
from ...graph.operations import ABS, MAX, Term
from ...kernels.entrywise import Argument, Call, Place, Row, Scalar, Total, sweep
from ...kernels.kernel import Kernel
from ..native import records as s
from .butcher import Tableau
from .rosenbrock import Rosenbrock

Method = Tableau | Rosenbrock


class _Model(Call):
    """f(t, y) or its ∂/∂t. The adjoint is the model's own, which also adds to the totals."""

    def pull(self, graph: Graph, block: Block, cotangents: Indices, wanted: Any) -> Indices:
        adjoint = Call(self.callee + s.RATE_PULL, scalars=1, accumulates=True)
        return np.array([[ZERO, *adjoint(graph, block.operands[0], cotangents)]])


class _Solve(Call):
    """u = W(t, y)⁻¹ r, of (t, y, r, factors)."""

    def pull(self, graph: Graph, block: Block, cotangents: Indices, wanted: Any) -> Indices:
        adjoint = Call(s.SOLVE_PULL, scalars=1, size=2, accumulates=True)
        pulled = adjoint(graph, block.operands[0][:2], block.results, cotangents)
        return np.array([[ZERO, *pulled, ZERO]])


def _called(call: Call) -> Callable[..., Term]:
    return lambda *xs: Term(xs[0].graph, call(xs[0].graph, *[x.slots for x in xs]).item())


_rate, _drift = _called(_Model(s.RATE, 1)), _called(_Model(s.DRIFT, 1))
_factorise, _solve = _called(Call(s.FACTORISE, 2)), _called(_Solve(s.SOLVE, 1))


def _dot(weights: Sequence[Any], terms: Sequence[Term]) -> Any:
    return sum(float(weight) * term for weight, term in zip(weights, terms, strict=False) if weight)


class _Step:
    """One step from (t, y) to t₁ = t + h."""

    def __init__(self, method: Any, t: Term, h: Term, t1: Term, y: Term) -> None:
        self.method, self.t, self.h, self.t1, self.y = method, t, h, t1, y

    def time(self, c: Any) -> Term:
        return self.t1 if c == 1 else self.t + float(c) * self.h  # t + h may round past the span.

    def take(self, slope: Term) -> tuple[Term, list[Term]]:
        """The new state and the stages, given f(t, y)."""
        raise NotImplementedError

    def pieces(self, stages: list[Term]) -> list[Term]:
        """The vectors of which the interpolant is made."""
        raise NotImplementedError

    @staticmethod
    def interpolate(theta: Term, pieces: list[Term]) -> Term:
        raise NotImplementedError

    def gaps(self, stages: list[Term]) -> dict[int, Term]:
        """The vectors whose norms the loop reads."""
        raise NotImplementedError


class _RungeKutta(_Step):
    def _stage(self, i: int, k: list[Term]) -> Term:
        return self.y + self.h * _dot(self.method.a[i], k)

    def _extend(self, k: list[Term], count: int) -> list[Term]:
        for i in range(len(k), count):
            k = [*k, _rate(self.time(self.method.c[i]), self._stage(i, k))]
        return k

    def take(self, slope: Term) -> tuple[Term, list[Term]]:
        k = self._extend([slope], self.method.last + 1)
        return self._stage(self.method.last, k), k

    def pieces(self, stages: list[Term]) -> list[Term]:
        k = self._extend(stages, len(self.method.c))
        return [self.y, *[self.h * _dot(weights, k) for weights in self.method.dense]]

    @staticmethod
    def interpolate(theta: Term, pieces: list[Term]) -> Term:
        total = pieces[-1]
        for j in reversed(range(len(pieces) - 1)):
            total = pieces[j] + (1 - theta if j % 2 else theta) * total
        return total

    def gaps(self, stages: list[Term]) -> dict[int, Term]:
        errors = [self.h * _dot(weights, stages) for weights in self.method.errors]
        gaps = dict(zip((s.ERROR, s.SECOND_ERROR), errors, strict=False))
        last = self.method.last
        if errors and self.method.c[last - 1] == 1:  # Two stages at one time reveal the stiffness.
            gaps[s.RATE_GAP] = stages[last] - stages[last - 1]
            gaps[s.STATE_GAP] = self._stage(last, stages) - self._stage(last - 1, stages)
        return gaps


class _Rosenbrock(_Step):
    def take(self, slope: Term) -> tuple[Term, list[Term]]:
        m, t, h, y = self.method, self.t, self.h, self.y
        self.factors, drift = _factorise(t, 1 / (m.gamma * h), y), _drift(t, y)
        u: list[Term] = []
        for a, C, c, d in zip(m.a, m.C, m.c, m.d, strict=True):
            f = _rate(self.time(c), y + _dot(a, u)) if u else _rate(t, y)
            u.append(_solve(t, y, d * h * drift + _dot(C, u) * (1 / h) + f, self.factors))
        return y + self.pieces(u)[1], u

    def pieces(self, stages: list[Term]) -> list[Term]:
        change = _dot(self.method.a[-1], stages) + stages[-1]
        return [self.y, change, *[_dot(weights, stages) for weights in self.method.dense]]

    @staticmethod
    def interpolate(theta: Term, pieces: list[Term]) -> Term:
        y, change, k0, k1, k2 = pieces
        return y + theta * (change + (1 - theta) * (k0 + theta * (k1 + theta * k2)))

    def gaps(self, stages: list[Term]) -> dict[int, Term]:
        # On a very stiff problem the step's end is right however long the step, but its inside is
        # not. So the interpolant's defect at the middle, turned into an error by W⁻¹, counts too.
        middle, slope = _with_slope(
            type(self), Term(self.t.graph, self.t.graph.number(0.5)), self.pieces(stages)
        )
        defect = slope * (1 / self.h) - _rate(self.time(0.5), middle)
        return {s.ERROR: stages[-1], s.SECOND_ERROR: _solve(self.t, self.y, defect, self.factors)}


def _with_slope(kind: type[_Step], theta: Term, pieces: list[Term]) -> tuple[Term, Term]:
    """The interpolant, and its derivative by θ."""
    graph = theta.graph
    fresh = independent(graph, np.array([theta.slots]))
    start = len(graph.blocks)
    value = kind.interpolate(Term(graph, fresh.item()), pieces)
    _, slope = forward(graph, start, fresh, np.array([[ONE]]), np.array([value.slots]))
    return value, Term(graph, slope.item())


def _pulled(inputs: list[Term], outputs: list[Term], cotangents: list[Term]) -> list[Term]:
    graph = inputs[0].graph
    x, y, seeds = (
        np.array([term.slots for term in terms]) for terms in (inputs, outputs, cotangents)
    )
    return [Term(graph, slot) for slot in reverse(graph, 0, x, seeds[None], y)[0].tolist()]


def interpolant(method: Method, theta: Term, pieces: list[Term]) -> Term:
    return (_Rosenbrock if isinstance(method, Rosenbrock) else _RungeKutta).interpolate(
        theta, pieces
    )


def piece_count(method: Method) -> int:
    return len(method.dense) + (2 if isinstance(method, Rosenbrock) else 1)


def rows_of_stages(method: Method) -> list[Row]:
    if isinstance(method, Rosenbrock):
        return [Row(s.STAGES + i) for i in range(len(method.c))]
    return [Row(s.RATE_NOW), *[Row(s.STAGES + i) for i in range(method.last - 1)], Row(s.RATE_NEW)]


def step_function(method: Method, kind: int) -> tuple[Function, list[Place]]:
    """One of the functions from STEP to INTERPOLATE_PULL, and its inputs' and outputs' places."""
    steps: type[_Step] = _Rosenbrock if isinstance(method, Rosenbrock) else _RungeKutta
    stage_rows = rows_of_stages(method)
    piece_rows, adjoint_rows = (
        [Row(first + j) for j in range(piece_count(method))]
        for first in (s.PIECES, s.PIECE_ADJOINTS)
    )
    given = Argument(0)
    sources: list[Place] = [Scalar(i) for i in (s.T, s.H, s.T_NEW, s.RTOL, s.THETA)] + [Row(s.Y)]
    rest: dict[int, Sequence[Place]] = {
        s.STEP: [Row(s.TOLERANCE), Row(s.RATE_NOW)],
        s.DENSE: stage_rows,
        s.INTERPOLATE: piece_rows,
        s.SLOPE: piece_rows,
        s.STEP_PULL: [given],
        s.DENSE_PULL: adjoint_rows,
        s.INTERPOLATE_PULL: [*piece_rows, *adjoint_rows, given],
    }
    sources += rest[kind]
    places = list(sources)

    def results(t: Term, h: Term, t1: Term, rtol: Term, theta: Term, y: Term, *rest: Term) -> Any:
        step, rows = steps(method, t, h, t1, y), list(rest)
        if kind == s.STEP:
            new, stages = step.take(rows[1])
            weight = 1 / (rows[0] + rtol * MAX(ABS(y), ABS(new)))
            norms = [(Total(i), gap * weight) for i, gap in step.gaps(stages).items()]
            # The last stage is in the size, with no weight, so that a NaN there rejects the step.
            size = ABS(new) + ABS(stages[-1] - stages[-1])
            sums = [(Total(s.SIZE), size), *[(total, x * x) for total, x in norms]]
            return [(Row(s.Y_NEW), new), *zip(stage_rows, stages, strict=True), *sums]
        if kind == s.DENSE:
            return zip(piece_rows, step.pieces(rows), strict=True)
        if kind == s.INTERPOLATE:
            return [(given, step.interpolate(theta, rows))]
        if kind == s.SLOPE:
            return [(given, _with_slope(steps, theta, rows)[1] * (1 / h))]
        if kind == s.INTERPOLATE_PULL:
            pieces, adjoints = rows[: len(piece_rows)], rows[len(piece_rows) : -1]
            pulled = _pulled(pieces, [step.interpolate(theta, pieces)], rows[-1:])
            return zip(adjoint_rows, map(Term.__add__, adjoints, pulled), strict=True)
        new, stages = step.take(_rate(t, y))
        return [(given, *_pulled([y], [new] if kind == s.STEP_PULL else step.pieces(stages), rows))]

    def body(graph: Graph, *inputs: Indices) -> list[int]:
        outputs = list(results(*[Term(graph, slots.item()) for slots in inputs]))
        places.extend(place for place, _ in outputs)
        return [term.slots for _, term in outputs]

    return define(body, *[1] * len(sources)), places


@cache
def step_kernel(method: Method, kind: int, width: int, apart: bool = False) -> Kernel:
    """A `step_function` for vectors of this width.

    Lanes that are `apart` are members of an ensemble, each with a time and a step of its own.
    """
    spare = s.STAGES + len(rows_of_stages(method))
    kernel, rows = sweep(*step_function(method, kind), width, spare, apart)
    assert rows <= s.ROWS - 3  # The last three are the loop's.
    return kernel
