"""Steady states, with and without conservation laws."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq

import retrodict as rd

both_modes = pytest.mark.parametrize("mode", ["forward", "adjoint"])


def cycle(t, y, k1, k2):
    S, P, E, F, C, D = y
    a, b, c, d = 10 * S * E - C, k1 * C, 8 * P * F - 2 * D, k2 * D
    return [d - a, b - c, b - a, d - c, a - b, c - d]


@both_modes
def test_a_phosphorylation_cycle_with_three_laws(mode):
    # The references are by Newton's method in 40 digits, with the laws written out.
    def rest(p):
        return rd.steady_state(cycle, [p[2], 0, p[3], 0.5, 0, 0], args=p[:2])

    p = np.array([1.5, 1, 2, 0.3])
    state = [0.7044773101, 0.7419652853, 0.07857703814, 0.1678655572, 0.2214229619, 0.3321344428]
    assert_allclose(rest(p), state, 1e-9)
    slopes = [0.6723026538, -1.032664666, 0.4052673813, 3.633398272]
    assert_allclose(rd.grad(lambda p: rest(p)[1], mode=mode)(p), slopes, 1e-7)


def final_size(r):
    return brentq(lambda s: np.log(s / 0.99) - r * (s - 1), 1e-9, 0.9)


# Each is a model with its start, as functions of one number, and the first state at rest.
CASES = {
    "bistable": (lambda k: (lambda t, y: k * y - y**3, [-1e-3]), lambda k: -np.sqrt(k)),
    "picomolar": (lambda k: (lambda t, y: 1e-12 - k * y, [0]), lambda k: 1e-12 / k),
    "at rest": (lambda k: (lambda t, y: k - y, [2.0]), lambda k: k),
    "slow beside fast": (
        lambda k: (lambda t, y: [1e-9 * (k - y[1]), 1e3 * (y[0] - y[1])], [1, 1]),
        lambda k: k,
    ),
    "a law that varies": (
        lambda k: (lambda t, y: [y[1] - y[0], (y[0] - y[1]) / k], [1, 0]),
        lambda k: 1 / (1 + k),
    ),
    "an epidemic": (
        lambda k: (lambda t, y: [-k * y[0] * y[1], (k * y[0] - 1) * y[1]], [0.99, 0.01]),
        final_size,
    ),
    "a late input": (lambda k: (lambda t, y: k * (t > 500) - y, [0]), lambda k: k),
    "ringing": (lambda k: (lambda t, y: [y[1], k - y[0] - 0.02 * y[1]], [0, 0]), lambda k: k),
}


@both_modes
@pytest.mark.parametrize("name", CASES)
def test_closed_forms(name, mode):
    pose, closed = CASES[name]
    found = rd.value_and_grad(lambda k: rd.steady_state(*pose(k))[0], mode=mode)(2.0)
    assert_allclose(found, rd.value_and_grad(closed)(2.0), 1e-6)


def test_second_derivatives_and_jit():
    curvature = rd.jit(rd.hessian(lambda k: rd.steady_state(*CASES["bistable"][0](k))[0]))
    assert_allclose([curvature(1.0), curvature(4.0)], [1 / 4, 1 / 32], 1e-9)


@pytest.mark.parametrize(
    ("rate", "y0", "message"),
    [
        (lambda t, y: [y[1], (1 - y[0] ** 2) * y[1] - y[0]], [2, 0], "oscillates"),
        (lambda t, y: [y[1], -y[0]], [1, 0], "oscillates"),
        (lambda t, y: np.sin(t) - y, [0], "oscillates"),
        (lambda t, y: y, [1], "diverges"),
        (lambda t, y: y**2, [1], "diverges"),
        (lambda t, y: [1e-9, -y[1]], [1, 1], "diverges"),
    ],
)
def test_a_model_that_never_rests_says_why(rate, y0, message):
    with pytest.raises(rd.SolveError, match=message):
        rd.steady_state(rate, y0)
