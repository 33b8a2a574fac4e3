"""The implicit node, under root finders that are defined here, against closed forms."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import optimize
from support import both_modes, close, final

import retrodict as rd
from retrodict.graph.function import Function, extract
from retrodict.graph.graph import SYMBOLIC
from retrodict.trace.array import Traced, lift
from retrodict.trace.tape import active
from retrodict.transforms.implicit import ImplicitNode


@dataclass(eq=False)
class Root(ImplicitNode):
    """SciPy's root of a function of (x, θ). This record is all that a new solver needs."""

    function: Function
    guess: np.ndarray
    size: int

    def residual(self, graph, x, inputs):
        return self.function.inline(graph, x, inputs)[0]

    def solve(self, inputs):
        found = optimize.root(lambda x: self.function(x, inputs)[0], self.guess, tol=1e-14)
        return found.x, found.x


class RootWithSolver(Root):
    """With a linear solver of its own, for the Jacobian of `crossing`."""

    has_linear_solver = True

    def solve_linear(self, tape, b, transposed):
        jacobian = np.array([[tape[1], tape[0]], [1 / tape[1], -tape[0] / tape[1] ** 2]])
        return np.linalg.solve(jacobian.T if transposed else jacobian, b)


def root(f, guess, kind=Root):
    """θ is whatever traced values `f` reads."""
    if (tape := active()) is None:
        return optimize.root(f, guess, tol=1e-14).x
    start, x = len(tape.graph.blocks), tape.graph.source(guess, SYMBOLIC)
    residual = lift(f(Traced(tape, x))).slots
    function, theta = extract(tape.graph, [x], [residual], start=start, level=SYMBOLIC)
    return Traced(tape, kind(function, guess, len(guess))(tape.graph, theta))


def crossing(p, kind=Root):
    """Where a hyperbola meets a line. The Jacobian is not symmetric."""
    return root(lambda x: [x[0] * x[1] - p[0], x[0] / x[1] - p[1] ** 3], np.ones(2), kind)


def crossing_exactly(p):
    return np.sqrt(p[0] * p[1] ** np.array([3, -3]))


P = np.array([2.0, 1.2])
both_kinds = pytest.mark.parametrize("kind", [Root, RootWithSolver])


@both_kinds
@pytest.mark.parametrize("modes", ["f", "a", "ff", "fa", "af", "aa", "faf", "afa"])
def test_derivatives_of_each_order_in_each_mode(kind, modes):
    def derivative(f):
        for letter in modes:
            f = rd.jacobian(f, mode={"f": "forward", "a": "adjoint"}[letter])
        return f

    close(derivative(lambda p: crossing(p, kind))(P), derivative(crossing_exactly)(P), 1e-10)


@both_kinds
def test_a_replayed_hessian_follows_its_argument(kind):
    hessian = rd.jit(rd.hessian(lambda p: crossing(p, kind)))
    for p in (P, P[::-1] * 0.9):
        close(hessian(p), rd.hessian(crossing_exactly)(p), 1e-10)


@both_modes
def test_a_dense_jacobian_that_lapack_factorises(mode):
    def roots(p):
        return root(lambda x: np.cumsum(x**3) - p, np.ones(20))

    def exactly(p):
        return np.diff(p, prepend=0) ** (1 / 3)

    p, total = np.linspace(1, 6, 20) ** 2, lambda f: lambda p: f(p) @ np.arange(20.0)
    close(rd.jacobian(roots, mode=mode)(p), rd.jacobian(exactly)(p), 1e-9, 1e-13)
    hessian = rd.jacobian(rd.grad(total(roots), mode=mode))(p)
    close(hessian, rd.hessian(total(exactly))(p), 1e-9, 1e-13)


@both_modes
def test_a_double_root_has_no_derivative(mode):
    with pytest.warns(rd.GradientWarning, match="not finite"):
        rd.grad(lambda p: root(lambda x: x * x - p, np.zeros(1))[0], mode=mode)(0.0)


def decayed(p, method="RK45"):
    """y′ = −x, where x² = k y. So θ holds the state, which has no value while it is traced."""

    def rate(t, y):
        return -root(lambda x: x * x - p[0] * y, np.ones(1))

    return final(rate, 1.0, p[1:], method=method, rtol=1e-10, atol=1e-12)[0]


def decayed_exactly(p):
    return (np.sqrt(p[1]) - np.sqrt(p[0]) / 2) ** 2


@both_modes
@pytest.mark.parametrize("method", ["RK45", "Radau"])
def test_a_root_inside_a_right_hand_side(mode, method):
    p = np.array([0.7, 2.0])
    value, gradient = rd.value_and_grad(decayed, mode=mode)(p, method)
    close(value, decayed_exactly(p), 1e-9)
    close(gradient, rd.grad(decayed_exactly)(p), 1e-8)


def test_second_derivatives_of_a_root_inside_a_right_hand_side():
    p = np.array([0.7, 2.0])
    close(rd.hessian(decayed)(p), rd.hessian(decayed_exactly)(p), 1e-7)
