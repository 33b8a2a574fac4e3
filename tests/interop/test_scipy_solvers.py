"""SciPy's root finders and `quad`, differentiated where users call them."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special
from scipy.integrate import quad
from scipy.optimize import brentq, fsolve

import retrodict as rd

both_modes = pytest.mark.parametrize("mode", ["forward", "adjoint"])


def quadratic(x, k):
    return 1 - x - k * x**2


def exact(k):
    return (np.sqrt(1 + 4 * k) - 1) / (2 * k)


def slope(x, k):
    return -1 - 2 * k * x


FINDERS = {
    "fsolve": lambda k: fsolve(lambda x: quadratic(x, k), [0.4])[0],
    "fsolve in full": lambda k: fsolve(quadratic, 0.4, args=k, full_output=True)[0][0],
    "a loose one": lambda k: brentq(quadratic, 0, 1, args=(k,), xtol=1e-3),
    "a traced bracket": lambda k: (
        optimize.bisect(quadratic, 0, 1 + k, (k,), full_output=True)[1].root
    ),
    "root": lambda k: optimize.root(quadratic, [0.4], args=(k,), method="lm").x[0],
    "root with jac": lambda k: optimize.root(
        lambda x: (quadratic(x, k), [slope(x, k)]), [0.4], jac=True
    ).x[0],
    "root_scalar": lambda k: optimize.root_scalar(quadratic, (k,), bracket=[0, 1]).root,
    "newton": lambda k: optimize.newton(quadratic, 1 / (1 + k), slope, (k,)),
    "many secants": lambda k: optimize.newton(lambda x: quadratic(x, k), np.array([0.4, 0.6]))[1],
    "fixed_point": lambda k: optimize.fixed_point(lambda x: 1 / (1 + k * x), 0.4),
    "two unknowns": lambda k: fsolve(lambda v: [1 - v[0] - k * v[1], v[1] - v[0] ** 2], [1, 1])[0],
    "a branch": lambda k: brentq(lambda x: quadratic(x, k) if x > 0 else 1 - x, -3, 1),
}


@both_modes
@pytest.mark.parametrize("name", FINDERS)
def test_a_root_has_the_implicit_derivative(name, mode):
    assert_allclose(rd.value_and_grad(FINDERS[name], mode=mode)(2.0), (0.5, -1 / 12), 1e-12)


@pytest.mark.parametrize("name", FINDERS)
def test_a_replay_finds_the_root_again_and_second_derivatives_are_exact(name):
    curvature = rd.jit(rd.hessian(FINDERS[name]))
    for k in (2.0, 0.75, 6.0):
        assert_allclose(curvature(k), rd.hessian(exact)(k), 1e-9)


@both_modes
@pytest.mark.parametrize(
    "solve",
    [
        lambda y: brentq(lambda z: z + z**3 - y, -9, 9),
        lambda y: fsolve(lambda z: z + z**3 - y, 1.0)[0],
        lambda y: r.x[0] if (r := optimize.root(lambda z: z + z**3 - y, 1.0)).success else 0.0,
    ],
)
def test_a_root_inside_a_model(solve, mode):
    # y' = −z with z + z³ = y, so ln z + 3z²/2 = 3/2 − t, and dy/dy₀ = z/z₀.
    def last(start):
        return rd.solve_ivp(lambda t, y: [-solve(y[0])], (0, 1), [start]).y[0, -1]

    z = brentq(lambda z: np.log(z) + 1.5 * z * z - 0.5, 0.1, 1)
    assert_allclose(last(2.0), z + z**3, 1e-7)
    assert_allclose(rd.grad(last, mode=mode)(2.0), z, 1e-7)


@both_modes
def test_shooting(mode):
    def speed(w):  # y'' = −w²y from 0 reaches 1 at t = 1.
        def miss(v):
            return rd.solve_ivp(lambda t, y: [y[1], -(w**2) * y[0]], (0, 1), [0, v]).y[0, -1] - 1

        return brentq(miss, 0, 5)

    expected = rd.value_and_grad(lambda w: w / np.sin(w))(1.2)
    assert_allclose(rd.value_and_grad(speed, mode=mode)(1.2), expected, 1e-7)


def test_no_root_is_no_derivative_and_scipys_errors_stay_its_own():
    for f in (
        lambda k: fsolve(lambda x: x**2 + k, 1.0, full_output=True)[0][0],
        lambda k: brentq(lambda x: 1.0 if x > k else -1.0, 0, 3),
    ):
        with pytest.raises(rd.SolveError, match="no simple root"):
            rd.grad(f)(1.0)

    def guarded(k):
        try:
            return brentq(lambda x: x - k, 0, 1)
        except ValueError:
            return k**2

    slope_of = rd.jit(rd.grad(guarded))
    assert [slope_of(k) for k in (0.5, 3.0, 0.25, 4.0)] == [1, 6, 1, 8]


def test_a_call_that_reads_nothing_traced_is_scipys_own():
    calls = []

    def loss(k):
        return k * brentq(lambda x: calls.append(x) or x - 0.3, 0, 1) * quad(math.exp, 0, 1)[0]

    assert_allclose(rd.grad(loss)(1.0), 0.3 * (math.e - 1))
    assert {type(x) for x in calls} == {float}


INTEGRALS = [
    (lambda k: quad(lambda x: np.exp(-k * x), 0, k**2)[0], lambda k: -np.expm1(-(k**3)) / k),
    (lambda k: quad(lambda x, k: x ** (k - 1) * math.exp(-x), 0, np.inf, (k,))[0], special.gamma),
    (lambda k: quad(lambda x: 1e-20 * k / np.sqrt(x), 0, k)[0], lambda k: 2e-20 * k**1.5),
    (
        lambda k: quad(lambda x: k * k * x, 0, np.pi, weight="sin", wvar=1)[0],
        lambda k: np.pi * k * k,
    ),
    (lambda k: quad(lambda x: k + np.sin(k * x), -1, 1)[0], lambda k: 2 * k),
]


@both_modes
@pytest.mark.parametrize(("integral", "closed"), INTEGRALS)
def test_leibniz_rule(integral, closed, mode):
    replayed = rd.jit(rd.value_and_grad(integral, mode=mode))
    for k in (0.7, 1.6):
        assert_allclose(replayed(k), rd.value_and_grad(closed)(k), 1e-8)
    assert_allclose(rd.hessian(integral)(1.6), rd.hessian(closed)(1.6), 1e-7, 1e-12 * closed(1.6))


@pytest.mark.parametrize("end", [5.0, np.inf])
def test_a_jump_that_moves_counts(end):
    def tail(k):
        return quad(lambda x: np.exp(-x) if x > k else 0.0, 0, end)[0]

    assert_allclose(
        rd.value_and_grad(tail)(1.3), (np.exp(-1.3) - np.exp(-end), -np.exp(-1.3)), 1e-8
    )


@both_modes
def test_an_integral_inside_a_model_and_inside_a_root(mode):
    def last(k):  # y' = −k y²/2.
        rate = lambda t, y: [-quad(lambda x: k * x, 0, y[0])[0]]  # noqa: E731
        return rd.solve_ivp(rate, (0, 1), [1.0]).y[0, -1]

    def median(k):
        return brentq(lambda m: quad(lambda x: k * np.exp(-k * x), 0, m)[0] - 0.5, 0, 9)

    assert_allclose(rd.value_and_grad(last, mode=mode)(2.0), (0.5, -0.125), 1e-7)
    assert_allclose(rd.grad(median, mode=mode)(2.0), -np.log(2) / 4, 1e-9)
