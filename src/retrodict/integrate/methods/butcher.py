"""Butcher tableaux: an explicit Runge–Kutta method as data, and its order conditions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from math import prod

import numpy as np
from numpy.polynomial import Polynomial

from ...graph.operations import Term
from .method import Method, StepEnd, StepStart, Traits, Weights, combination
from .model_calls import rate

Tree = tuple["Tree", ...]  # A rooted tree is the sorted tuple of its root's subtrees.

_ROUNDING = 1e-12  # Conditions hold to this when the coefficients are rounded to float64.


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Tableau(Method):
    """An explicit Runge–Kutta method, with its error estimates and interpolant.

        kᵢ = f(t + cᵢh, y + h Σⱼ aᵢⱼ kⱼ)

    Row `last` of `a` is the weights b, so that stage's input is the new state and its slope is
    the next step's first. Later stages serve only the interpolant.

    Each vector e of `errors` gives an estimate h Σᵢ eᵢ kᵢ over stages 0 to `last`, and the
    step's error behaves as h^(error_order + 1). Two estimates combine as E₀² / √(E₀² + 0.01 E₁²)
    (Hairer, Nørsett & Wanner 1993, §II.10). A fixed-step method has none.

    Each vector dⱼ of `dense` gives a coefficient Fⱼ = h Σᵢ dⱼᵢ kᵢ of the dense output:

        y(t + θh) = y + θ(F₁ + (1 − θ)(F₂ + θ(F₃ + (1 − θ)(F₄ + …))))

    With stages of its own, that may be wild in a step whose end is accurate: a fast mode that has
    died away allows a very long step, and is amplified inside it. The last Fⱼ shows that, and in a
    sound step it is at most `top_term` tolerances.
    """

    c: Weights
    a: tuple[Weights, ...]
    last: int
    errors: tuple[Weights, ...]
    dense: tuple[Weights, ...]
    top_term: float = np.inf

    @cached_property
    def traits(self) -> Traits:
        return Traits(
            stages=self.last - 1,
            coefficients=1 + len(self.dense),
            step_cost=self.last,
            dense_cost=len(self.c) - self.last - 1,
            stability=self.stability,
            stages_are_rates=True,
        )

    def _state(self, start: StepStart, i: int, k: list[Term]) -> Term:
        return start.y + start.h * combination(self.a[i], k)

    def _rates(self, start: StepStart, k: list[Term], count: int) -> list[Term]:
        """The first so many kᵢ, from those that are known."""
        for i in range(len(k), count):
            k = [*k, rate(start.time(self.c[i]), self._state(start, i, k))]
        return k

    def step(self, start: StepStart) -> StepEnd:
        last, k = self.last, self._rates(start, [start.rate], self.last + 1)
        error, rough, *_ = *[start.h * combination(e, k) for e in self.errors], None, None
        end = StepEnd(self._state(start, last, k), k[1:last], k[last], (), error, rough)
        if error is None or self.c[last - 1] != 1:
            return end
        state_gap = end.y - self._state(start, last - 1, k)
        return end._replace(rate_gap=k[last] - k[last - 1], state_gap=state_gap)

    def dense_output(self, start: StepStart, end: StepEnd) -> list[Term]:
        assert end.rate is not None
        k = self._rates(start, [start.rate, *end.stages, end.rate], len(self.c))
        return [start.y, *[start.h * combination(weights, k) for weights in self.dense]]

    def dense_error(self, coefficients: Sequence[Term]) -> Term:
        return coefficients[-1] * (1 / self.top_term)

    @cached_property
    def stability(self) -> float:
        """The largest L with |R(x)| ≤ 1 on [−L, 0], where R(z) = 1 + Σₖ zᵏ (Aᵏ 1)[last]."""
        powers = [np.ones(len(self.c))]
        for _ in range(self.last):
            powers.append(self._matrix @ powers[-1])
        growth = Polynomial([power[self.last] for power in powers]).trim()
        roots = np.concatenate([Polynomial(growth.coef[1:]).roots(), (growth + 1).roots()])
        return float(min(-x.real for x in roots if x.imag == 0 and x.real < 0))

    def check(self) -> None:
        """Raise ValueError unless the method has exactly the shape and orders that it states.

        Weights w(θ) have order p if w·Φ(τ) = θ^|τ| / γ(τ) for every rooted tree τ with at most
        p vertices (Hairer, Nørsett & Wanner 1993, §II.2 and §II.6).
        """
        for fault in self._faults():
            raise ValueError(f"{self.name}: {fault}")

    def _faults(self) -> Iterator[str]:
        stages = len(self.c)
        if [len(row) for row in self.a] != list(range(stages)):
            yield f"`a` needs {stages} rows, with i entries in row i"
        if not 0 < self.last < stages or self.c[self.last] != 1:
            yield "stage `last` must be at c = 1"
        if any(len(e) != self.last + 1 for e in self.errors):
            yield f"each of `errors` needs {self.last + 1} weights"
        if not self.dense or any(len(d) != stages for d in self.dense):
            yield f"each of `dense` needs {stages} weights"
        for i, (row, c) in enumerate(zip(self.a, self.c, strict=True)):
            if abs(float(sum(row) - c)) > _ROUNDING:
                yield f"row {i} of `a` sums to {float(sum(row))}, not to c = {float(c)}"

        b = self._matrix[self.last]
        if (found := self._order_of(b, 1.0)) != self.order:
            yield f"the step has order {found}, not {self.order}"
        if (found := self._estimate_order()) != self.error_order:
            yield f"the error estimate has order {found}, not {self.error_order}"
        if not np.array_equal(self._interpolant(1.0), b):
            yield "the interpolant does not end at the new state"
        # Each condition is a polynomial in θ, so holding at more points than its degree proves it.
        thetas = np.linspace(0, 1, max(len(self.dense), self.order) + 3)[1:]
        found = min(self._order_of(self._interpolant(theta), theta) for theta in thetas)
        if found != self.dense_order:
            yield f"the interpolant has order {found}, not {self.dense_order}"

    @cached_property
    def _matrix(self) -> np.ndarray:
        return np.array([self._padded(row) for row in self.a])

    def _padded(self, weights: Weights) -> np.ndarray:
        return np.array([*weights, *[0] * (len(self.c) - len(weights))], dtype=float)

    def _interpolant(self, theta: float) -> np.ndarray:
        """The weights b(θ) of the stages in y(t + θh)."""
        weights = np.zeros(len(self.c))
        for j in reversed(range(len(self.dense))):
            weights = (1 - theta if j % 2 else theta) * (self._padded(self.dense[j]) + weights)
        return weights

    def _estimate_order(self) -> int:
        """The order of the combined estimate: E₀² / E₁ behaves as h^(2q₀ − q₁ + 1)."""
        orders = [self._order_of(self._padded(e), 0.0) for e in self.errors]
        return 2 * orders[0] - orders[-1] if orders else 0

    def _order_of(self, weights: np.ndarray, theta: float) -> int:
        """The order to which h Σ wᵢ kᵢ matches y(t + θh) − y, counted up to `order` + 1."""
        for size in range(1, self.order + 2):
            for tree in rooted_trees(size):
                exact = theta**size / density(tree)
                if abs(weights @ self._elementary_weights(tree) - exact) > _ROUNDING:
                    return size - 1
        return self.order + 1

    def _elementary_weights(self, tree: Tree) -> np.ndarray:
        """Φ(τ) of each stage: the product of A Φ(σ) over the root's subtrees σ."""
        factors = (self._matrix @ self._elementary_weights(subtree) for subtree in tree)
        return prod(factors, start=np.ones(len(self.c)))


@cache
def rooted_trees(size: int) -> frozenset[Tree]:
    """Every rooted tree with `size` vertices: a smaller tree with another grafted on its root."""
    if size == 1:
        return frozenset({()})
    return frozenset(
        tuple(sorted((*stock, graft)))
        for part in range(1, size)
        for stock in rooted_trees(size - part)
        for graft in rooted_trees(part)
    )


def density(tree: Tree) -> int:
    """γ(τ): the product over the vertices of the size of the subtree rooted there."""
    return _size(tree) * prod(map(density, tree))


def _size(tree: Tree) -> int:
    return 1 + sum(map(_size, tree))
