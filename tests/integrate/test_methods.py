"""Observed orders, work counts, and the choice between the explicit and the stiff method."""

from dataclasses import replace

import numpy as np
import pytest
from support import both_modes, close, differences, final

import retrodict as rd
from retrodict.integrate.methods.rosenbrock import RODAS5P


def rate(t, y, k):
    """With y(0) = 1, y = 1 / (1 + k sin t)."""
    return -k * np.cos(t) * y**2


def exact(t, k=0.5):
    return np.array([1 / (1 + k * np.sin(t)), -np.sin(t) / (1 + k * np.sin(t)) ** 2])


@both_modes
@pytest.mark.parametrize(
    ("method", "order", "dense_order", "dt"),
    [
        ("Euler", 1, 1, 0.01),
        ("RK23", 3, 3, 0.02),
        ("RK4", 4, 4, 0.05),
        ("RK45", 5, 5, 0.05),
        ("Tsit5", 5, 5, 0.025),
        ("Rodas5P", 5, 5, 0.05),
        ("DOP853", 8, 8, 0.25),
    ],
)
def test_observed_order_of_state_derivative_and_interpolant(mode, method, order, dense_order, dt):
    def errors(dt, t):
        def sampled(k):
            return rd.solve_ivp(rate, (0, 4), [1], method, t, args=(k,), dt=dt).y[0]

        return np.abs([sampled(0.5), rd.jacobian(sampled, mode=mode)(0.5)] - exact(t)).max(axis=1)

    for t, expected in ((np.arange(1.0, 5), order), (np.linspace(0, 4, 38), dense_order)):
        observed = np.log2(errors(dt, t) / errors(dt / 2, t))
        assert np.all((expected - 0.45 < observed) & (observed < expected + 1.3)), observed


def test_rosenbrock_order_conditions():
    RODAS5P.check()
    with pytest.raises(ValueError, match="misses an order condition"):
        replace(RODAS5P, gamma=RODAS5P.gamma + 1e-8).check()


@both_modes
@pytest.mark.parametrize(
    "method", ["auto", "tsit5", "RK23", "rk45", "DOP853", "Radau", "BDF", "lsoda"]
)
@pytest.mark.parametrize("rtol", [1e-4, 1e-7, 1e-10])
def test_tolerance_governs_state_and_derivative(mode, method, rtol):
    t = np.linspace(0, 6, 13)

    def sampled(k):
        return rd.solve_ivp(rate, (0, 6), [1], method, t, args=(k,), rtol=rtol, atol=rtol).y[0]

    close([sampled(0.5), rd.jacobian(sampled, mode=mode)(0.5)], exact(t), 100 * rtol, 100 * rtol)


@both_modes
@pytest.mark.parametrize("method", ["Euler", "RK4", "Rodas5P"])
def test_fixed_step_derivatives_are_those_of_the_steps(mode, method):
    def sampled(x):
        k, y0, t0, t, t1 = x
        return rd.solve_ivp(rate, (t0, t1), [y0], method, [t, 1.0], args=(k,), dt=0.1).y[0]

    x = np.array([0.5, 1.1, 0.03, 0.77, 1.5])
    close(rd.jacobian(sampled, mode=mode)(x), differences(sampled, x), 1e-7, 1e-8)


def lotka_volterra(t, y):
    return [1.5 * y[0] - y[0] * y[1], -3 * y[1] + y[0] * y[1]]


def robertson(t, y, p=(0.04, 3e7, 1e4)):
    a, b, c = y
    return [-p[0] * a + p[2] * b * c, p[0] * a - p[2] * b * c - p[1] * b**2, p[1] * b**2]


def van_der_pol(t, y):
    return [y[1], 1e3 * (1 - y[0] ** 2) * y[1] - y[0]]


@pytest.mark.parametrize(
    ("model", "y0", "end", "method", "steps", "factorisations"),
    [
        (lotka_volterra, [1, 1], 10, "auto", 85, 0),
        (lotka_volterra, [1, 1], 10, "Tsit5", 290, 0),
        (robertson, [1, 0, 0], 1e4, "auto", 179, 160),
        (robertson, [1, 0, 0], 1e4, "Radau", 182, 182),
        (van_der_pol, [2, 0], 2000, "auto", 1610, 794),
    ],
)
def test_work(model, y0, end, method, steps, factorisations):
    sol = rd.solve_ivp(model, (0, end), y0, method, [end])
    close([sol.nsteps, sol.nlu], [steps, factorisations], 0.05)


@both_modes
@pytest.mark.parametrize("method", ["auto", "Radau"])
def test_robertson_gradient(mode, method):
    def loss(p):
        t = np.logspace(-2, 4, 20)
        return np.sum(
            (rd.solve_ivp(robertson, (0, 1e4), [1, 0, 0], method, t, args=(p,)).y - 1) ** 2
        )

    close(rd.grad(loss, mode=mode)([0.04, 3e7, 1e4]), [-0.55134, 6.2766e-9, -3.7643e-5], 2e-5)


@both_modes
@pytest.mark.parametrize("k", 10.0 ** np.arange(9))
def test_parameters_make_the_problem_stiff(mode, k):
    t = np.linspace(0, 10, 41)

    def solve(k):
        return rd.solve_ivp(
            lambda t, y: -k * (y - np.cos(t)) - np.sin(t), (0, 10), [1], t_eval=t, max_steps=3000
        )

    close(solve(k).y[0], np.cos(t), atol=1e-7)
    close(k * rd.jacobian(lambda k: solve(k).y[0], mode=mode)(k), 0, atol=1e-6)


def test_auto_returns_to_the_explicit_method():
    def rate(t, y):
        return [-1e6 * np.exp(-10 * t) * (y[0] - np.cos(t)), y[2], -y[1]]

    sol = rd.solve_ivp(rate, (0, 300), [1, 1, 0], t_eval=[300])
    close(sol.y[1], np.cos(300), atol=1e-6)
    assert 0 < sol.nlu < sol.nsteps / 3


@both_modes
def test_a_stiff_chain_of_many_states(mode):
    n = 60
    mode_shape = np.sin(np.pi * np.arange(1, n + 1) / (n + 1))
    decay = 2 * (n + 1) ** 2 * (1 - np.cos(np.pi / (n + 1)))

    def heat(d):
        return (
            final(
                lambda t, u: d * (n + 1) ** 2 * np.diff(u, 2, prepend=0, append=0),
                0.2,
                mode_shape,
                method="Radau",
            )
            @ mode_shape
        )

    close(rd.grad(heat, mode=mode)(1.0), -0.2 * decay * np.exp(-0.2 * decay) * (n + 1) / 2)
